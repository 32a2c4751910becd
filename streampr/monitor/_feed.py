"""``Feed``: what a source of rows, such as the service, needs of a monitor beyond its public methods."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._input import BinaryLabels, Label
from ._monitor import Monitor, internals, set_clock
from ._rows import Decided, read_labels

_MAX_PAYLOAD = 1 << 16


class Feed:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._storage, self._clock = internals(monitor)
        #: Of the database, without any password.
        self.name = self._storage.backend.name

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One commit for all of this thread's calls inside. A call that fails undoes only itself."""
        self._storage.catch_up(self._clock())
        with self._storage.writing():
            yield

    @contextmanager
    def clock(self, clock: Callable[[], float]) -> Iterator[None]:
        before = set_clock(self._monitor, clock)
        try:
            yield
        finally:
            set_clock(self._monitor, before)

    def decided(self, y_true: Any, rows: int, pos_label: Label) -> Decided:
        """Labels that come with a ``pos_label`` of their own, to be passed as ``y_true``."""
        options = self._storage.settings.accumulator
        if options.ignore_index == pos_label:
            options = options._replace(ignore_index=None)
        return Decided(read_labels(y_true, rows, options, BinaryLabels(pos_label)).codes)

    def positions(self, prefix: str = "") -> dict[str, int]:
        with self._storage.snapshot(None) as view:
            return {
                name: at for name, at in view.session.notes("position").items() if name.startswith(prefix)
            }

    def set_position(self, name: str, value: int) -> None:
        with self._storage.writing() as view:
            view.session.put_note("position", name, value)

    def set_aside(self, source: str, position: str, reason: str, payload: bytes) -> None:
        message = {"time": self._clock(), "source": source, "position": position, "reason": reason}
        with self._storage.writing() as view:
            text = base64.b64encode(payload[:_MAX_PAYLOAD]).decode()
            view.session.append_log("set aside", {**message, "payload": text})
            view.catalog.totals.counters["set_aside_messages"] += 1

    def messages_set_aside(self, limit: int = 100) -> list[dict[str, Any]]:
        with self._storage.snapshot(None) as view:
            messages = view.session.read_log("set aside", 0, limit, newest_first=True)
        return [{**message, "payload": base64.b64decode(message["payload"])} for message in messages]
