"""A monitor with its settings and background tasks: what the routes and the metrics read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from .._errors import InputValueError
from ..monitor import Monitor
from .checks import Checks
from .config import Config
from .tasks import Task
from .webhook import WebhookSender


@dataclass(frozen=True)
class Service:
    monitor: Monitor
    config: Config
    tasks: dict[str, Task]

    def drift(
        self, span: dict[str, Any], reference: Any = None, reference_model: str | None = None
    ) -> dict[str, Any]:
        """All that can be said of a window before its labels come. The reference defaults to the config's."""
        if reference is None:
            settings = self.config.model(span["model"])
            reference, reference_model = settings.reference, reference_model or settings.reference_model
        if reference is None:
            raise InputValueError(
                f"the model {span['model']!r} has no reference period: set reference in its table under "
                "[models], or give /v1/drift reference_start and reference_end"
            )
        question = {**span, "reference": reference, "reference_model": reference_model}
        return {**self.monitor.estimate(**question), **self.monitor.drift(**question)}


@contextmanager
def running(monitor: Monitor, config: Config) -> Iterator[Service]:
    """Start the tasks that the config asks for, once all their settings are found good."""
    for name, model in config.models.items():
        if model.reference and any(edge % monitor.options["pane"] for edge in model.reference):
            raise ValueError(f"the reference of the model {name!r} must start and end on the edges of panes")
    tasks: list[Task] = [Checks(monitor, config.server.check_every)]
    if config.webhook:
        tasks.append(WebhookSender(monitor, config.webhook))
    if config.kafka:
        from .kafka import KafkaSource

        tasks.append(KafkaSource(monitor, config.kafka))
    with ExitStack() as stack:
        yield Service(monitor, config, {task.name: stack.enter_context(task) for task in tasks})
