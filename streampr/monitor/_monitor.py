"""``Monitor``: the public face. It checks arguments, and leaves the work to the storage."""

from __future__ import annotations

import os
import time as clock
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .._input import Label, NanPolicy
from ._alerts import Alerts, checked_rules, fit_to_rules
from ._backend import Sqlite, StoreError
from ._columns import as_name, read_ids, read_slices
from ._queries import Filter, Queries
from ._rows import read_labelled, read_labels, read_scores
from ._rules import AlertRule
from ._settings import STORED, Settings, checked_settings
from ._storage import Storage
from ._times import TimestampError, event_times
from ._view import View

if TYPE_CHECKING:
    from typing_extensions import Self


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
        backend = Sqlite(path, read_only)
        try:
            self._storage = Storage(backend, choose)
            self._alerts = Alerts(self._storage, rules)
        except BaseException:
            backend.close()
            raise
        # A monitor that is dropped lets go of its lock at once.
        weakref.finalize(self, backend.close).atexit = False
        self._storage.before_expiry = self._alerts.keep_references

    def close(self) -> None:
        """Let go of the file. Nothing is lost without it."""
        self._storage.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Monitor of {self._storage.backend.name!r}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Monitor cannot be copied or pickled: use backup(), or pass a window() instead")

    # Writing

    @contextmanager
    def _taking(self, now: float) -> Iterator[View]:
        self._storage.catch_up(now)
        try:
            with self._storage.writing() as view:
                yield view
                self._storage.apply_retention(view, now)
        except TimestampError as error:
            with suppress(StoreError), self._storage.writing() as view:
                view.catalog.totals.counters["refused_timestamps"] += error.rows
            raise

    def log_predictions(
        self, ids: Any, y_score: Any, *, time: Any = None, model: str = "default", slices: Filter = None
    ) -> int:
        """Add one model's predictions, to wait for their labels. Returns how many were new.

        ``time`` and each value of ``slices`` are one value or one a row. An id that this model has
        scored already changes nothing.
        """
        now, model, ids = self._clock(), as_name(model, "model"), read_ids(ids)
        rows = len(ids.is_text)
        checked, sliced = read_scores(y_score, rows, self._settings.accumulator), read_slices(slices, rows)
        with self._taking(now) as view:
            times = event_times(time, rows, now)
            return view.add_predictions(model, ids, checked, times, sliced, now) if rows else 0

    def log_labels(self, ids: Any, y_true: Any) -> int:
        """Add labels for every model, before or after the predictions. Returns the number new or changed."""
        now, ids = self._clock(), read_ids(ids)
        with self._taking(now) as view, view.catalog.binary_labels() as labels:
            checked = read_labels(y_true, len(ids.is_text), self._settings.accumulator, labels)
            return view.add_labels(ids, checked, now)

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
        with self._taking(now) as view, view.catalog.binary_labels() as labels:
            checked = read_labelled(y_true, y_score, sample_weight, self._settings.accumulator, labels)
            rows = len(checked.codes)
            sliced, times = read_slices(slices, rows), event_times(time, rows, now)
            return view.add_labelled(model, checked, times, sliced, batch, now) if rows else 0

    # The file

    def upkeep(self) -> None:
        """Do now what other calls would do when it fell due: timeouts, retention and tidying."""
        with self._taking(self._clock()) as view:
            view.panes.spread()
            view.panes.delete_expired()

    def verify(self) -> None:
        """Read the whole file, and raise ``StoreDamagedError`` if its structure or a checksum is wrong."""
        with self._storage.snapshot(None) as view:
            view.join.verify()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new file."""
        target = os.path.abspath(os.fsdecode(path))
        if os.path.lexists(target):
            raise FileExistsError(f"{os.fsdecode(path)} exists already: a backup replaces no file")
        temporary = f"{target}.{os.urandom(4).hex()}.tmp"
        try:
            self._storage.backend.copy_to(temporary)
            os.replace(temporary, target)
        finally:
            with suppress(OSError):
                os.unlink(temporary)


def internals(monitor: Monitor) -> tuple[Storage, Callable[[], float]]:
    """For ``Feed``."""
    return monitor._storage, lambda: monitor._clock()


def set_clock(monitor: Monitor, clock: Callable[[], float]) -> Callable[[], float]:
    """Returns the clock that it had."""
    before, monitor._clock = monitor._clock, clock
    return before
