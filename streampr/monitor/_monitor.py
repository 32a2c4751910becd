"""``Monitor``: the public face. It checks arguments, and leaves the work to the storage."""

from __future__ import annotations

import os
import time as clock
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .. import MulticlassPRAccumulator, PRAccumulator
from .._accumulators import states_of
from .._errors import InputTypeError, InputValueError
from .._histogram import Floats
from .._input import Label, NanPolicy, checked_classes, checked_pins
from . import _removal as removal
from . import _taking as taking
from ._alerts import Alerts, checked_rules, fit_to_rules
from ._arrivals import verify
from ._backend import StoreError, formats, is_file, open_backend
from ._backups import write_backup
from ._columns import as_name, read_ids, read_slices, read_where
from ._queries import Filter, Queries
from ._ranges import edge
from ._retention import delete_expired
from ._rows import Classes, count_labels, read_labelled, read_scores
from ._rules import AlertRule
from ._settings import STORED, Settings, checked_settings
from ._storage import Choose, Storage, View
from ._tasks import DEFAULT_TASK
from ._times import TimestampError, event_times

if TYPE_CHECKING:
    from typing_extensions import Self

#: To change this many labels, and this share of the call's, gets a warning if the task has several models.
_MANY_CHANGES, _SHARE_OF_CHANGES = 20, 0.005


def _chooser(given: dict[str, Any], rules: tuple[AlertRule, ...]) -> Choose:
    return lambda stored: fit_to_rules(checked_settings(stored, given), rules)


def _classes(classes: Any) -> Classes:
    return None if classes is None else checked_classes(classes, formats.MAX_MODELS)


def _batch_id(batch_id: Any) -> str | None:
    return None if batch_id is None else as_name(batch_id, "batch_id")


class Monitor(Queries):
    """Precision and recall of models in production, by event time and slice, with labels that come late.

    A call that has returned is on disk, and one that fails has changed nothing. A monitor may be shared
    between threads. An option that is left out keeps the value that is stored, or else the default here.

    Args:
        path: The SQLite file, or a ``postgresql://`` URL. None keeps everything in memory.
        pane: The grain of event time, ``"1h"`` by default. It is fixed when the file is made.
        max_bins: The budget of bins of a pane and of a window, 4,096 by default.
        pinned_thresholds: Thresholds at which counts stay exact.
        retention: How much event time is kept. None, the default, keeps panes for ever.
        label_timeout: How long a prediction or a label waits for the other, from its arrival: ``"90d"``.
        negative_after: A prediction still without a label after this long counts as a negative.
        max_slices: The combinations of slice values that a model may have, 1,000 by default. The rows of
            further ones go to the slice ``OVERFLOW``.
        pos_label: As for ``PRAccumulator``, like ``ignore_index`` and ``nan_policy``.
        adaptive: Spend bins where rows crowd, as ``PRAccumulator`` can. True by default.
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
        adaptive: bool = STORED,
        alerts: Sequence[AlertRule] = (),
        read_only: bool = False,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Settings._fields}
        rules = checked_rules(alerts)
        self._clock: Callable[[], float] = lambda: clock.time()
        choose = _chooser(given, rules)
        if path is None or (is_file(path) and not os.path.exists(path)):
            # Checked first, so that a mistake leaves no file behind.
            choose = _chooser(choose({})._asdict(), rules)
        elif isinstance(pinned_thresholds, Iterator):  # the options are checked twice
            given["pinned_thresholds"] = checked_pins(pinned_thresholds)
        self._storage = Storage(backend := open_backend(path, read_only))
        try:
            warning = self._storage.open(choose, self._clock())
            self._watch(rules)
            if warning:
                warnings.warn(warning, stacklevel=2)
        except BaseException:
            backend.close()
            raise
        # A monitor that is dropped lets go of its lock at once.
        weakref.finalize(self, backend.close).atexit = False

    def _watch(self, rules: tuple[AlertRule, ...]) -> None:
        self._alerts = Alerts(self._storage, rules)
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

    # Taking rows

    def _times(self, time: Any, rows: int, now: float) -> Floats:
        try:
            return event_times(time, rows, now)
        except TimestampError as error:
            with suppress(StoreError), self._storage.writing() as view:
                view.catalog.accounts.counters["refused_timestamps"] += error.rows
            raise

    def log_predictions(
        self,
        ids: Any,
        y_score: Any,
        *,
        time: Any = None,
        model: str = "default",
        slices: Filter = None,
        task: str = "default",
        classes: Sequence[Label] | None = None,
    ) -> int:
        """Add one model's predictions, to wait for the labels of its task. Returns how many were new.

        ``time`` and each value of ``slices`` are one value or one a row. An id that this model has
        scored already changes nothing. A multiclass model has a column of scores for each of ``classes``,
        which only its first call must give.
        """
        now, name, task, ids = self._clock(), as_name(model, "model"), as_name(task, "task"), read_ids(ids)
        rows, given = len(ids.is_text), _classes(classes)
        sliced, times = read_slices(slices, rows), self._times(time, rows, now)

        def work(view: View) -> int:
            origin = taking.Origin(name, given or view.catalog.find(name).classes, times, sliced)
            checked = read_scores(y_score, rows, view.catalog.settings.accumulator, origin.classes)
            return taking.add_predictions(view, origin, task, ids, checked, now) if rows else 0

        return self._storage.write(work, now)

    def log_labels(
        self,
        ids: Any,
        y_true: Any,
        *,
        sample_weight: Any = None,
        time: Any = None,
        task: str = "default",
        classes: Sequence[Label] | None = None,
    ) -> int:
        """Add labels for the task's models, before or after their scores. Returns the number new or changed.

        ``sample_weight`` is for sampled labels: one over the chance that the row was picked. ``time`` is when
        the label was given: one that is older than the label held changes nothing. Each is one value or one a
        row. ``classes`` is for class names that come before the task's first prediction.
        """
        now, task, ids, given = self._clock(), as_name(task, "task"), read_ids(ids), _classes(classes)
        times = None if time is None else self._times(time, len(ids.is_text), now)

        def work(view: View) -> tuple[int, int]:
            counters = view.catalog.accounts.counters
            before = counters["changed_labels"]
            added = taking.add_labels(view, task, ids, y_true, sample_weight, times, given, now)
            if (changed := counters["changed_labels"] - before) < _MANY_CHANGES:
                return added, 0
            return added, changed if len(view.tasks.models(task)) > 1 else 0

        added, changed = self._storage.write(work, now)
        if changed >= max(_MANY_CHANGES, _SHARE_OF_CHANGES * len(ids.is_text)):
            warnings.warn(
                f"this call changed {changed:,} labels, for every model of task {task!r}. If these models "
                "predict different things for the same ids, give each its own task=",
                stacklevel=2,
            )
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
        classes: Sequence[Label] | None = None,
    ) -> int:
        """Add rows that come labelled. Returns their number, or 0 if the model has had this ``batch_id``."""
        now, name, batch, given = (
            self._clock(),
            as_name(model, "model"),
            _batch_id(batch_id),
            _classes(classes),
        )
        y_true, rows = count_labels(y_true)
        sliced, times = read_slices(slices, rows), self._times(time, rows, now)

        def work(view: View) -> int:
            found, options = view.catalog.find(name), view.catalog.settings.accumulator
            origin = taking.Origin(name, given or found.classes, times, sliced)
            with view.tasks.binary_labels(found.task or DEFAULT_TASK) as labels:
                checked = read_labelled(y_true, y_score, sample_weight, options, labels, origin.classes)
            return taking.add_labelled(view, origin, checked, batch, now) if rows else 0

        return self._storage.write(work, now)

    def add(
        self,
        accumulator: PRAccumulator | MulticlassPRAccumulator,
        *,
        time: Any = None,
        model: str = "default",
        slices: Filter = None,
        batch_id: str | int | None = None,
        classes: Sequence[Label] | None = None,
    ) -> int:
        """Add labelled rows that were counted elsewhere, all in one pane and one slice.

        Returns their number (with weights, the effective one), or 0 if the model has had this ``batch_id``.
        """
        if not isinstance(accumulator, PRAccumulator | MulticlassPRAccumulator):
            raise InputTypeError(
                f"accumulator is a {type(accumulator).__name__}: "
                "pass a PRAccumulator or a MulticlassPRAccumulator"
            )
        now, name, batch, given = (
            self._clock(),
            as_name(model, "model"),
            _batch_id(batch_id),
            _classes(classes),
        )
        states, sliced, times = states_of(accumulator), read_slices(slices, 1), self._times(time, 1, now)

        def work(view: View) -> int:
            names = given
            if isinstance(accumulator, MulticlassPRAccumulator):
                names = (
                    names
                    or accumulator.classes
                    or view.catalog.find(name).classes
                    or tuple(range(len(states)))
                )
            if len(names or [None]) != len(states):
                raise InputValueError(
                    f"there are {len(names or ()):,} classes, and the accumulator has {len(states):,}"
                )
            is_empty = not any(state.total() or state.omitted for state in states)
            origin = taking.Origin(name, names and tuple(names), times, sliced)
            return 0 if is_empty else taking.add_states(view, origin, states, batch, now)

        return self._storage.write(work, now)

    # Taking them out

    def delete(
        self, *, model: str | None = None, where: Filter = None, start: Any = None, end: Any = None
    ) -> int:
        """Remove for good the rows that match all that is given. Returns their number.

        Without ``model`` it is those of every model. ``start`` and ``end`` lie on pane edges.
        """
        name, chosen, pane = (
            None if model is None else as_name(model, "model"),
            read_where(where),
            self._settings.pane,
        )
        first = None if start is None else edge(start, "start", pane)
        stop = None if end is None else edge(end, "end", pane)
        if name is None and not chosen and first is None and stop is None:
            raise InputValueError("delete() needs a model, where, start or end: it would remove everything")
        if first is not None and stop is not None and first > stop:
            raise InputValueError("start is after end")
        self._storage.catch_up(self._clock())
        with self._storage.writing(exclusive=True) as view:
            return removal.delete(view, name, chosen, first, stop)

    def forget(self, ids: Any) -> int:
        """Remove these ids, of every task, and keep the counts. Returns how many of them were held.

        Their bytes leave the files with the next ``compact()``.
        """
        ids = read_ids(ids)
        self._storage.catch_up(self._clock())
        with self._storage.writing(exclusive=True) as view:
            return removal.forget(view, ids)

    # The database

    def upkeep(self) -> None:
        """Do now what other calls would do when it fell due: timeouts, retention and tidying."""

        def work(view: View) -> bool:
            view.tiles.spread()
            return view.catalog.horizons.kept_from != view.catalog.horizons.deleted_before

        if self._storage.write(work, self._clock()):
            with self._storage.writing(exclusive=True) as view:
                delete_expired(view)

    def compact(self) -> None:
        """Rewrite the database, to give back the room of what was removed. Writers wait meanwhile."""
        self.upkeep()
        self._storage.backend.compact()

    def verify(self) -> None:
        """Read everything, and raise ``StoreDamagedError`` if its structure or a checksum is wrong."""
        with self._storage.snapshot(None) as view:
            verify(view.session, view.catalog.horizons.expired_through)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new SQLite file, from any database and beside its writers."""
        write_backup(self._storage.backend, path)


# For ``Feed``


def internals(monitor: Monitor) -> tuple[Storage, Callable[[], float]]:
    return monitor._storage, lambda: monitor._clock()


def set_clock(monitor: Monitor, clock: Callable[[], float]) -> Callable[[], float]:
    """Returns the clock that it had."""
    before, monitor._clock = monitor._clock, clock
    return before


def reconfigure(
    monitor: Monitor, alerts: Any, options: dict[str, Any], first: Callable[[], None] | None = None
) -> None:
    """``first`` runs in the same transaction."""
    rules, storage, warning = checked_rules(alerts), monitor._storage, None
    choose = _chooser(options, rules)
    if storage.read_only and not first:
        choose(storage.settings._asdict())
    else:
        with storage.writing(exclusive=True):
            if first:
                first()
            warning = storage.configure(choose)
    monitor._watch(rules)
    if warning:
        warnings.warn(warning, stacklevel=3)
