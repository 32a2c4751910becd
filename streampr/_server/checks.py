"""The periodic check of timeouts, retention and alerts."""

from typing import Any

from ..monitor import Monitor
from .tasks import Task, log


class Checks(Task):
    """Expires what is due and judges the alert rules."""

    name = "checks"

    def __init__(self, monitor: Monitor, every: float) -> None:
        super().__init__()
        self._monitor, self._every = monitor, every

    def step(self) -> float:
        self._monitor.upkeep()
        for event in self._monitor.check_alerts():
            log.info("%s", describe(event))
        return self._every


def describe(event: dict[str, Any]) -> str:
    """An alert's change of state, on one line."""
    subject = "".join(f", {name}={value}" for name, value in event["slice"].items())
    state = event["state"].replace("_", " ")
    return " ".join(f"[{state}] {event['rule']} (model {event['model']}{subject}): {event['reason']}".split())
