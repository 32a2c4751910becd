"""A monitor with its settings and background tasks: what the routes and the metrics read."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._errors import InputError, InputValueError
from ..monitor import Feed, Monitor, StoreError
from .checks import Checks
from .config import Config, load_config
from .tasks import Task, log
from .webhook import WebhookSender


class Service:
    """Its tasks run inside a ``with`` block. A reload replaces all of its settings or none.

    Args:
        address: The URL that it listens at.
        config_path: The file that ``reload`` reads.
        exposed: Other machines can reach it, so it must have a token.
    """

    def __init__(
        self,
        monitor: Monitor,
        config: Config,
        address: str,
        *,
        config_path: str | None = None,
        exposed: bool = False,
        read_only: bool = False,
    ) -> None:
        self.monitor, self.feed, self.read_only = monitor, Feed(monitor), read_only
        self.config, self.tokens = config, config.tokens(exposed, read_only)
        #: Why the last reload was refused.
        self.config_error: str | None = None
        self.tasks: dict[str, Task] = {}
        self._address, self._config_path, self._exposed = address, config_path, exposed
        self._built_from: dict[str, Any] = {}
        self._changing = threading.Lock()

    @property
    def url(self) -> str:
        """Where people find the dashboard."""
        return self.config.server.url(self._address)

    def __enter__(self) -> Service:
        with self._changing:
            self._configure(self.config, just_opened=True)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._changing.acquire()  # for good: no reload may start tasks again
        for task in self.tasks.values():
            task.__exit__()

    def reload(self) -> None:
        with self._changing:
            try:
                config = self.config if self._config_path is None else load_config(self._config_path)
                self._configure(config)
            except (InputError, OSError, ModuleNotFoundError) as error:
                self.config_error = str(error)
                log.error("the config was not reloaded, and the old one still applies: %s", error)
                raise error if isinstance(error, StoreError) else InputValueError(str(error)) from None
            self.config_error = None
            log.info("the config was reloaded")

    def restore(self, backup: Path) -> None:
        """The backup brings its own options, which the config then overrides as at a start."""
        with self._changing:
            self.feed.restore(backup)
            self._configure(self.config)

    def _configure(self, config: Config, just_opened: bool = False) -> None:
        config.check_panes(self.monitor.options["pane"])
        if "retention" not in config.monitor and self.feed.has_shortened_retention():
            log.warning(
                "retention was shortened to %s s, and still applies although the config file omits it. "
                "Older rows will be deleted within a day: to keep them, set retention in [monitor]",
                self.monitor.options["retention"],
            )
        tokens, wanted = config.tokens(self._exposed, self.read_only), self._wanted_tasks(config)
        with ExitStack() as undo:
            new = {}
            for name, (make, *settings) in wanted.items():
                # New rules are judged at once. The other tasks go on undisturbed if they can.
                if name == Checks.name or settings != self._built_from.get(name):
                    new[name] = make(self.monitor, *settings)
                    undo.callback(new[name].close)
            if not (just_opened or self.read_only):
                config.reconfigure(self.monitor)
            undo.pop_all()
        self.config, self.tokens = config, tokens
        for name, task in self.tasks.items():
            if name in new or name not in wanted:
                task.__exit__()
        self.tasks = {name: new[name].__enter__() if name in new else self.tasks[name] for name in wanted}
        self._built_from = {name: settings for name, (_, *settings) in wanted.items()}

    def _wanted_tasks(self, config: Config) -> dict[str, tuple[Any, ...]]:
        """Each task's class and settings."""
        wanted: dict[str, tuple[Any, ...]] = {
            Checks.name: (Checks, config.server.check_every, self.read_only)
        }
        if config.webhook and not self.read_only:
            wanted[WebhookSender.name] = WebhookSender, config.webhook, config.server.url(self._address)
        if config.kafka and not self.read_only:
            from .kafka import KafkaSource

            wanted[KafkaSource.name] = KafkaSource, config.kafka
        return wanted

    def drift(
        self,
        span: dict[str, Any],
        threshold: float | None,
        reference: Any = None,
        reference_model: str | None = None,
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
        return {**self.monitor.estimate(**question, threshold=threshold), **self.monitor.drift(**question)}
