"""The periodic check of timeouts, retention and alerts, and the words and the link of its events."""

from __future__ import annotations

from typing import Any

from ..monitor import Monitor
from .tasks import Task, log


class Checks(Task):
    name = "checks"

    def __init__(self, monitor: Monitor, every: float, read_only: bool) -> None:
        super().__init__(monitor)
        self._every, self._read_only = every, read_only

    def leads(self) -> bool:
        return not self._read_only and super().leads()

    def stand_by(self) -> None:
        if self._read_only:
            self.feed.model_names()  # so that /healthz tells whether the database answers

    def step(self) -> float:
        self.monitor.upkeep()
        for event in self.monitor.check_alerts():
            log.info("%s", describe(event))
        return self._every


def describe(event: dict[str, Any]) -> str:
    """An alert's change of state, on one line."""
    subject = "".join(f", {name}={value}" for name, value in event["slice"].items())
    state = event["state"].replace("_", " ")
    words = f"[{state}] {event['rule']} (model {event['model']}{subject}): {event['reason']}"
    return " ".join(f"{words} {event.get('cause') or ''}".split())


def with_link(event: dict[str, Any], url: str) -> dict[str, Any]:
    """The dashboard at ``url`` opens an event's own view."""
    return {**event, "link": f"{url}/?event={event['id']}"}
