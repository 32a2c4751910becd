"""``Monitor``: opening a database, and the methods that change its rows. They check their arguments."""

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
from ._alerting import Alerting
from ._alerts import checked_rules
from ._backend import StoreError, formats, is_file, open_backend
from ._backups import write_backup
from ._columns import Filter, as_name, read_ids, read_slices, read_where
from ._queries import Queries
from ._ranges import edge
from ._retention import delete_expired
from ._rows import Classes, count_labels, read_labelled, read_scores
from ._rules import AlertRule
from ._settings import STORED, Settings
from ._storage import Storage, settings_for
from ._tasks import DEFAULT_TASK
from ._times import TimestampError, event_times
from ._view import View

if TYPE_CHECKING:
    from typing_extensions import Self

#: To change this many labels, and this share of the call's, gets a warning if the task has several models.
_MANY_CHANGES, _SHARE_OF_CHANGES = 20, 0.005


def _classes(classes: Any) -> Classes:
    return None if classes is None else checked_classes(classes, formats.MAX_MODELS)


def _batch_id(batch_id: Any) -> str | None:
    return None if batch_id is None else as_name(batch_id, "batch_id")


class Monitor(Queries, Alerting):
    """Precision and recall of models in production, by time and slice, with labels that arrive late.

    It joins predictions with their labels by id, and keeps histograms for fixed buckets of event time,
    called panes. A call that has returned is on disk, and one that fails has changed nothing. Threads may
    share a monitor.

    The database stores all options but `alerts` and `read_only`. One that you leave out keeps its stored
    value, or in a new database gets the default given here. A duration is text such as `"15m"` or `"90d"`,
    seconds, or a `timedelta`.

    Args:
        path: A SQLite file, which is created if needed, or a `postgresql://` URL. `None` keeps everything
            in memory.
        pane: The length of a pane, `"1h"` by default. It cannot change later.
        max_bins: The most bins of a pane and of a window, 4,096 by default.
        pinned_thresholds: Scores at which precision and recall stay exact.
        retention: How much event time is kept. `None`, the default, keeps all of it.
        label_timeout: How long after its arrival a prediction or a label waits for the other, `"90d"` by
            default.
        negative_after: A prediction that has no label after this long counts as a negative. Off by default.
        max_slices: The most combinations of slice values for a model, 1,000 by default. The rows of further
            ones go to the slice `OVERFLOW`.
        pos_label: The label of the positive class, as for `PRAccumulator`.
        ignore_index: A label whose rows are skipped, as for `PRAccumulator`.
        nan_policy: What to do with a NaN, as for `PRAccumulator`.
        adaptive: Whether to use finer bins where scores crowd. True by default.
        alerts: The `AlertRule`s that `check_alerts` judges.
        read_only: Open the database for queries only, which also works beside a running writer.

    Examples:
        >>> from streampr.monitor import Monitor
        >>> with Monitor() as monitor:  # pass a file name to keep the rows
        ...     monitor.log_predictions(["a", "b", "c", "d"], [0.9, 0.6, 0.4, 0.1])
        ...     monitor.log_labels(["c", "a", "b"], [1, 1, 0])
        ...     report = monitor.report()
        4
        3
        >>> round(report["average_precision"], 3), report["label_coverage"]
        (0.833, 0.75)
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
        if isinstance(pinned_thresholds, Iterator):  # the options are read more than once
            given["pinned_thresholds"] = checked_pins(pinned_thresholds)
        if path is not None and is_file(path) and not os.path.exists(path):
            settings_for({}, given, rules)  # so that a mistake leaves no file behind
        self._storage = Storage(backend := open_backend(path, read_only))
        try:
            if warning := self._storage.open(given, rules, self._clock()):
                warnings.warn(warning, stacklevel=2)
        except BaseException:
            backend.close()
            raise
        # A monitor that is dropped lets go of its lock at once.
        weakref.finalize(self, backend.close).atexit = False

    @property
    def options(self) -> dict[str, Any]:
        """The options in force, whether given or stored, with durations in seconds."""
        return self._storage.settings._asdict()

    def close(self) -> None:
        """Close the database, so that another writer can open it. No rows are lost without this call."""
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
        """Add one model's predictions, which then wait for their labels.

        Args:
            ids: A whole number, text or UUID for each row. An id that this model has scored already
                changes nothing, so a call can safely be repeated.
            y_score: A score for each row, or for a multiclass model a row of scores.
            time: When the rows were scored, one time or one for each row: epoch seconds, datetimes or
                ISO 8601 text, in UTC unless they name a zone. By default now.
            model: The model's name.
            slices: For each slice name one value, or one for each row, such as `{"country": countries}`.
            task: What the model predicts. Models of the same task share their labels.
            classes: For a multiclass model, the class of each column. Only its first call needs them.

        Returns:
            The number of predictions that were new.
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
        """Add or correct labels, before or after their predictions. They count for every model of the task.

        A label reaches a prediction only within `label_timeout` of that prediction's arrival.

        Args:
            ids: The ids of the predictions.
            y_true: A label for each id. For a multiclass model it is the class.
            sample_weight: If only a sample gets labels, one over the chance that the row was picked: one
                value or one for each row. Without it a correction keeps its weight, and a new label has 1.
                A label of weight 0 is skipped.
            time: When the labels were decided. One that is older than the label held changes nothing, so
                a retry cannot undo a correction.
            task: The task whose models these labels are for.
            classes: The task's classes. They are needed only before its first prediction.

        Returns:
            The number of labels that were new or changed.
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
        """Add rows whose labels are known already, and so need no ids.

        The first three arguments are those of `PRAccumulator.update`. `time`, `model`, `slices` and
        `classes` are those of `log_predictions`.

        Args:
            batch_id: A name for this call, which makes it safe to repeat: a model counts each name once.

        Returns:
            The number of rows counted, which is 0 for a repeated `batch_id`.
        """
        now, name = self._clock(), as_name(model, "model")
        batch, given = _batch_id(batch_id), _classes(classes)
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
        """Add the rows that an accumulator has counted, all to one pane and one slice.

        The other arguments are those of `update`, with a single time and a single value for each slice name.

        Args:
            accumulator: Give it this monitor's `pinned_thresholds` and at least its `max_bins`, or the
                windows that hold it get coarser.

        Returns:
            The number of rows (with weights, their effective number), or 0 for a repeated `batch_id`.
        """
        if not isinstance(accumulator, PRAccumulator | MulticlassPRAccumulator):
            raise InputTypeError(
                f"accumulator is a {type(accumulator).__name__}: "
                "pass a PRAccumulator or a MulticlassPRAccumulator"
            )
        now, name = self._clock(), as_name(model, "model")
        batch, given = _batch_id(batch_id), _classes(classes)
        states, sliced, times = states_of(accumulator), read_slices(slices, 1), self._times(time, 1, now)

        def work(view: View) -> int:
            names = given
            if isinstance(accumulator, MulticlassPRAccumulator):
                known = accumulator.classes or view.catalog.find(name).classes
                names = given or known or tuple(range(len(states)))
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
        """Delete the rows that match all the arguments given. Returns their number.

        Args:
            model: Only this model's rows. By default those of every model.
            where: Only these slices, as for `window`.
            start: Only from this pane boundary on.
            end: Only before this pane boundary.
        """
        name = None if model is None else as_name(model, "model")
        chosen, pane = read_where(where), self._storage.settings.pane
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
        """Erase these ids from every task, and keep their rows in the counts. Returns how many were held.

        No label can reach those rows afterwards. The ids' bytes leave the files with the next `compact`.
        """
        ids = read_ids(ids)
        self._storage.catch_up(self._clock())
        with self._storage.writing(exclusive=True) as view:
            return removal.forget(view, ids)

    # The database

    def upkeep(self) -> None:
        """Do the maintenance now that later calls would do anyway: timeouts, retention and roll-ups."""

        def work(view: View) -> bool:
            view.tiles.spread()
            return view.catalog.horizons.kept_from != view.catalog.horizons.deleted_before

        if self._storage.write(work, self._clock()):
            with self._storage.writing(exclusive=True) as view:
                delete_expired(view)

    def compact(self) -> None:
        """Rewrite the database to free the disk space of what was deleted. Writers wait meanwhile."""
        self.upkeep()
        self._storage.backend.compact()

    def verify(self) -> None:
        """Read the whole database, and raise `StoreDamagedError` if its structure or a checksum is wrong."""
        with self._storage.snapshot(None) as view:
            view.verify()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new SQLite file, also from PostgreSQL and while writers go on.

        The copy opens as a monitor, and `streampr restore` loads it into another database.
        """
        write_backup(self._storage.backend, path)


# For ``Feed``


def internals(monitor: Monitor) -> tuple[Storage, Callable[[], float]]:
    return monitor._storage, lambda: monitor._clock()


def set_clock(monitor: Monitor, clock: Callable[[], float]) -> Callable[[], float]:
    """Returns the clock that it had."""
    before, monitor._clock = monitor._clock, clock
    return before
