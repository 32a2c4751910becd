"""``Monitor``: the public face. It checks arguments, and leaves the work to the store."""

from __future__ import annotations

import base64
import os
import time as clock
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .._histogram import Floats
from .._input import BinaryLabels, Label, NanPolicy
from ._alerts import Alerts, checked_rules, fit_to_rules
from ._columns import as_name, read_ids, read_slices
from ._database import Database, StoreError
from ._queries import Filter, Queries
from ._reports import Report
from ._rows import read_labelled, read_labels, read_scores
from ._rules import AlertRule
from ._settings import STORED, Settings, checked_settings
from ._store import Store
from ._times import TimestampError, event_times

if TYPE_CHECKING:
    from typing_extensions import Self

_MAX_PAYLOAD = 1 << 16


class Monitor(Queries):
    """Precision and recall of models in production, by event time and slice, with labels that come late.

    A call that has returned is on disk, and one that fails has changed nothing. A monitor may be shared
    between threads. An option that is left out keeps the value stored in the file, or else the default here.

    Args:
        path: The SQLite file. None keeps everything in memory.
        pane: The grain of event time, ``"1h"`` by default. It is fixed when the file is made.
        max_bins: The budget of bins of a pane and of a window, 4,096 by default.
        pinned_thresholds: Thresholds at which counts stay exact.
        retention: How much event time is kept. None, the default, keeps panes for ever.
        label_timeout: How long a prediction or a label waits for the other, from its arrival: ``"90d"``.
        negative_after: A prediction still without a label after this long counts as a negative.
        max_slices: The combinations of slice values that a model may have, 1,000 by default. The rows of
            further ones go to the slice ``OVERFLOW``.
        pos_label: As for ``PRAccumulator``, like ``ignore_index`` and ``nan_policy``.
        alerts: The rules that ``check_alerts`` judges. They are not stored; their states are.
        read_only: Open the file for queries only, which also works beside a running writer.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        pane: Any = STORED,
        max_bins: int | None = STORED,
        pinned_thresholds: Sequence[float] = STORED,
        retention: Any = STORED,
        label_timeout: Any = STORED,
        negative_after: Any = STORED,
        max_slices: int = STORED,
        pos_label: Label | None = STORED,
        ignore_index: Label | None = STORED,
        nan_policy: NanPolicy = STORED,
        alerts: Sequence[AlertRule] = (),
        read_only: bool = False,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Settings._fields}
        self._rules = rules = checked_rules(alerts)
        self._clock: Callable[[], float] = lambda: clock.time()

        def choose(stored: dict[str, Any]) -> Settings:
            return fit_to_rules(checked_settings(stored, given), rules)

        if path is None or not os.path.exists(path):
            # Checked first, so that a mistake leaves no file behind.
            given = choose({})._asdict()
        database = Database(path, read_only)
        try:
            self._store = Store(database, choose)
            self._alerts = Alerts(self._store, rules)
        except BaseException:
            database.close()
            raise
        # A monitor that is dropped lets go of its lock at once.
        weakref.finalize(self, database.close).atexit = False
        self._store.before_expiry = self._alerts.keep_references
        self._labels = BinaryLabels(self._settings.pos_label)

    def close(self) -> None:
        """Let go of the file. Nothing is lost without it."""
        with self._store.lock:
            self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Monitor of {self._store.database.name!r}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Monitor cannot be copied or pickled: use backup(), or pass a window() instead")

    # Writing

    def _event_times(self, time: Any, rows: int, now: float) -> Floats:
        try:
            return event_times(time, rows, now)
        except TimestampError as error:
            with suppress(StoreError), self._store.writing():
                self._store.catalog.ledger.counters["refused_timestamps"] += error.rows
            raise ValueError(*error.args) from None

    def log_predictions(
        self, ids: Any, y_score: Any, *, time: Any = None, model: str = "default", slices: Filter = None
    ) -> int:
        """Add one model's predictions, to wait for their labels. Returns how many were new.

        ``time`` and each value of ``slices`` are one value or one a row. An id that this model has
        scored already changes nothing.
        """
        now, model, ids = self._clock(), as_name(model, "model"), read_ids(ids)
        rows = len(ids.is_text)
        checked = read_scores(y_score, rows, self._settings.accumulator)
        sliced, times = read_slices(slices, rows), self._event_times(time, rows, now)
        with self._writing(now):
            return self._store.add_predictions(model, ids, checked, times, sliced, now) if rows else 0

    def log_labels(self, ids: Any, y_true: Any) -> int:
        """Add labels for every model, before or after the predictions. Returns the number new or changed."""
        now, ids = self._clock(), read_ids(ids)
        rows = len(ids.is_text)
        with self._store.lock:
            labels = self._labels.copy()
            checked = read_labels(y_true, rows, self._settings.accumulator, labels)
            with self._writing(now):
                added = self._store.add_labels(ids, checked, now)
            self._labels = labels
        return added

    def update(
        self,
        y_true: Any,
        y_score: Any,
        sample_weight: Any = None,
        *,
        time: Any = None,
        model: str = "default",
        slices: Filter = None,
        batch_id: str | int | None = None,
    ) -> int:
        """Add rows that come labelled. Returns their number, or 0 if the model has had this ``batch_id``."""
        now, model = self._clock(), as_name(model, "model")
        batch = None if batch_id is None else as_name(batch_id, "batch_id")
        with self._store.lock:
            labels = self._labels.copy()
            checked = read_labelled(y_true, y_score, sample_weight, self._settings.accumulator, labels)
            rows = len(checked.codes)
            sliced, times = read_slices(slices, rows), self._event_times(time, rows, now)
            with self._writing(now):
                added = self._store.add_labelled(model, checked, times, sliced, batch, now) if rows else 0
            self._labels = labels
        return added

    # The file

    def upkeep(self) -> None:
        """Do now what other calls would do when it fell due: timeouts, retention and tidying."""
        with self._writing(self._clock()):
            self._store.panes.spread()
            self._store.panes.delete_expired()

    def verify(self) -> None:
        """Read the whole file, and raise ``StoreDamagedError`` if its structure or a checksum is wrong."""
        with self._store.reading():
            self._store.verify()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new file."""
        with self._store.lock:
            self._store.database.backup(path)

    # For sources, which commit their progress together with their rows

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """One commit for all calls inside. A call that refuses its input undoes only itself."""
        with self._writing(self._clock()):
            labels = self._labels
            try:
                yield
            except BaseException:
                self._labels = labels
                raise

    def _set_position(self, name: str, value: int) -> None:
        with self._store.writing():
            self._store.database.put_note("position", name, value)

    def _positions(self, prefix: str = "") -> dict[str, int]:
        with self._store.reading():
            return {
                name: at
                for name, at in self._store.database.notes("position").items()
                if name.startswith(prefix)
            }

    def _set_aside(self, source: str, position: str, reason: str, payload: bytes) -> None:
        message = {"time": self._clock(), "source": source, "position": position, "reason": reason}
        with self._store.writing():
            text = base64.b64encode(payload[:_MAX_PAYLOAD]).decode()
            self._store.database.append_log("set aside", {**message, "payload": text})
            self._store.catalog.ledger.counters["set_aside_messages"] += 1

    def _messages_set_aside(self, limit: int = 100) -> list[Report]:
        with self._store.reading():
            messages = self._store.database.read_log("set aside", 0, limit, newest_first=True)
        return [{**message, "payload": base64.b64decode(message["payload"])} for message in messages]
