"""``Feed``: what a source of rows, such as the service, needs of a monitor beyond its public methods."""

from __future__ import annotations

import base64
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import InputTypeError
from .._input import BinaryLabels, Label
from ._alerts import checked_rules
from ._backend import formats
from ._backups import opened_backup
from ._columns import as_name
from ._monitor import Monitor, internals, set_clock
from ._rows import Decided, read_labels
from ._settings import Settings

_MAX_PAYLOAD = 1 << 16
_COUNT = "count "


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

    def reconfigure(self, *, alerts: Any = None, **options: Any) -> None:
        """As if the monitor were opened anew with these. On an error nothing changes."""
        if unknown := options.keys() - Settings._fields:
            raise InputTypeError(f"{min(unknown)!r} is not an option of a monitor")
        rules = self._storage.rules if alerts is None else checked_rules(alerts)
        if warning := self._storage.configure(options, rules):
            warnings.warn(warning, stacklevel=2)

    def restore(self, backup: str | os.PathLike[str]) -> None:
        """Replace everything, options included, with a backup's content, in one transaction."""
        with opened_backup(backup) as source:
            self._storage.replace_with(source, self._clock())

    def model_names(self) -> list[str]:
        with self._storage.snapshot(None) as view:
            return list(view.catalog.models)

    def has_shortened_retention(self) -> bool:
        """Whether the day is still running in which a longer retention brings the hidden rows back."""
        with self._storage.snapshot(None) as view:
            return view.catalog.horizons.grace is not None and view.catalog.settings.retention is not None

    def leads(self, name: str) -> bool:
        """Whether this is the one monitor of the database that does the job of this name. It never waits."""
        return self._storage.backend.leads(name)

    def resign(self, name: str) -> None:
        self._storage.backend.resign(name)

    def count(self, counts: dict[str, int], batch_id: str | None = None) -> bool:
        """Add to counters of the source's own. False if it has had this ``batch_id``."""
        with self._storage.writing() as view:
            pane = int(self._clock() // view.catalog.settings.pane)
            if batch_id is not None and not view.session.add_batch(
                formats.MAX_MODELS, as_name(batch_id, "batch_id"), pane, pane
            ):
                return False
            view.catalog.accounts.counters.update({_COUNT + name: count for name, count in counts.items()})
            return True

    def counts(self) -> dict[str, int]:
        with self._storage.snapshot(None) as view:
            counters = view.catalog.accounts.counters.items()
            return {name.removeprefix(_COUNT): count for name, count in counters if name.startswith(_COUNT)}

    def decided(self, y_true: Any, rows: int, pos_label: Label) -> Decided:
        """Labels that come with a ``pos_label`` of their own, to be passed as ``y_true``."""
        options = self._storage.settings.accumulator
        if options.ignore_index == pos_label:
            options = options._replace(ignore_index=None)
        return Decided(read_labels(y_true, rows, options, BinaryLabels(pos_label)).fates)

    def positions(self, prefix: str = "") -> dict[str, int]:
        with self._storage.snapshot(None) as view:
            return {
                name: at for name, at in view.session.notes("position").items() if name.startswith(prefix)
            }

    def advance(self, name: str, expected: int | None, value: int) -> bool:
        """Set the position if it is as expected, and keep other writers from it until the commit."""
        with self._storage.writing() as view:
            view.session.lock(f"position {name}")
            if is_as_expected := view.session.note("position", name) == expected:
                view.session.put_note("position", name, value)
            return is_as_expected

    def set_aside(self, source: str, position: str, reason: str, payload: bytes) -> None:
        message = {"time": self._clock(), "source": source, "position": position, "reason": reason}
        with self._storage.writing() as view:
            text = base64.b64encode(payload[:_MAX_PAYLOAD]).decode()
            view.session.append_log("set aside", {**message, "payload": text})
            view.catalog.accounts.counters["set_aside_messages"] += 1

    def messages_set_aside(self, limit: int = 100) -> list[dict[str, Any]]:
        with self._storage.snapshot(None) as view:
            messages = view.session.read_log("set aside", 0, limit, newest_first=True)
        return [{**message, "payload": base64.b64decode(message["payload"])} for message in messages]
