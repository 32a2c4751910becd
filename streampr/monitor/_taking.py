"""Taking checked rows, inside a transaction: from each row to its model, slot and pane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputValueError
from .._histogram import SKIPPED, Floats, State, check_total
from .._input import OMITTED, Mask
from ._backend import LabelRows, formats
from ._columns import IdArray, RowIds, Slices
from ._join import RowNumbers
from ._journal import Keys
from ._models import Model
from ._rows import Checked, Classes, Decided, class_names, read_labels
from ._sums import count_rows, fold_state
from ._tasks import DEFAULT_TASK
from ._view import View

#: Larger calls are taken in portions, which bounds the temporaries. They still commit as one.
_PORTION = 50_000


class Origin(NamedTuple):
    """Whose rows these are, and when and where they were scored."""

    model: str
    classes: Classes
    times: Floats
    slices: Slices


def _in_portions(rows: RowNumbers, columns: int = 1) -> Iterator[RowNumbers]:
    step = max(_PORTION // columns, 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _with_ids(rows: RowNumbers, ids: RowIds, columns: int = 1) -> Iterator[tuple[RowNumbers, IdArray]]:
    """Portions whose ids are all numbers or all text."""
    for some in _in_portions(rows, columns):
        is_text = ids.is_text[some]
        for chosen, values in ((some[~is_text], ids.numbers), (some[is_text], ids.texts)):
            if len(chosen):
                yield chosen, values[chosen]


class _Placer:
    def __init__(self, view: View, origin: Origin) -> None:
        self._view, self._slices, self._counters = view, origin.slices, view.catalog.accounts.counters
        self.model: Model = view.catalog.enrol(origin.model, origin.classes)
        self._panes = np.floor(origin.times).astype(np.int64) // view.catalog.settings.pane
        #: For each of the model's classes, its column in these rows.
        self.order = [*map((origin.classes or ()).index, self.model.classes or ())] or [0]

    def is_repeated(self, batch_id: str | None) -> bool:
        span = int(self._panes.min()), int(self._panes.max())
        repeated = batch_id is not None and not self._view.session.add_batch(
            self.model.number, batch_id, *span
        )
        self._counters["repeated_batches"] += repeated
        return repeated

    def kept(self, chosen: Mask, each: int = 1) -> RowNumbers:
        rows = np.flatnonzero(chosen & (self._panes >= self._view.catalog.horizon))
        self._counters["too_old_rows"] += (int(np.count_nonzero(chosen)) - len(rows)) * each
        return rows

    def tiles(self, rows: RowNumbers, among: RowNumbers | slice = slice(None)) -> Keys:
        """The tile of each row and class, making slots and panes as needed."""
        catalog, rows = self._view.catalog, rows[among]
        slots = catalog.assign_slots(self.model, self._slices, rows)
        catalog.note_panes(self.model, self._panes[rows])
        return formats.pane_key(
            np.array(self.model.numbers, np.int64), slots[:, None], self._panes[rows, None]
        )

    def count_labelled(self, tiles: Keys, rows: int, weight: float, now: float, each: int = 1) -> None:
        overflowed = formats.slot_of(tiles[:, 0]) == formats.OVERFLOW_SLOT
        self._counters["overflow_rows"] += int(np.count_nonzero(overflowed)) * each
        self._counters["labelled_rows"] += rows
        self._counters["weight"] += weight  # type: ignore[assignment]
        check_total(self._counters["weight"])
        if rows:
            labelling = self._view.catalog.labelling(self.model)
            labelling.last_label = labelling.last_row = now


def _count_omitted(view: View, checked: Checked) -> None:
    view.catalog.accounts.counters["omitted_rows"] += int(np.count_nonzero(checked.fates == OMITTED))


def add_predictions(view: View, origin: Origin, task: str, ids: RowIds, checked: Checked, now: float) -> int:
    """A prediction without a score stays out of the panes, where a replay would count it again."""
    placer, added = _Placer(view, origin), 0
    view.tasks.bind(placer.model, task)
    kept = placer.kept(checked.fates < SKIPPED)
    for rows, some in _with_ids(kept, view.tasks.keys(task, ids), len(placer.order)):
        scores, place = checked.scores[rows][:, placer.order], partial(placer.tiles, rows)
        added += view.join.add_predictions(placer.model, some, scores, checked.dtype, place, now)
    _count_omitted(view, checked)
    return added


def _read_labels(
    view: View, task: str, y_true: Any, rows: int, weights: Any, classes: Classes
) -> tuple[Checked, Classes]:
    """As the task's models take them. Before it has any, labels that are not binary must be classes."""
    options, models = view.catalog.settings.accumulator, view.tasks.models(task)
    if models and classes and set(classes) != set(models[0].classes or ()):
        raise InputValueError(f"classes is {list(classes)!r:.200}, which are not those of task {task!r}")
    if models:
        classes = models[0].classes
    elif not classes and not isinstance(y_true, Decided):
        if view.tasks.labels(task):
            classes = class_names(y_true, options) or None
        elif task != DEFAULT_TASK and options.pos_label is None:
            # As a binary label -1 is stored as 0, which may turn out to be another class.
            classes = names if -1 in (names := class_names(y_true, options)) else None
    try:
        with view.tasks.binary_labels(task) as labels:
            return read_labels(y_true, rows, options, labels, weights, classes), classes
    except InputValueError:
        if models or classes or task == DEFAULT_TASK or not (classes := class_names(y_true, options)):
            raise
    return read_labels(y_true, rows, options, labels, weights, classes), classes


def add_labels(
    view: View,
    task: str,
    ids: RowIds,
    y_true: Any,
    weights: Any,
    times: Floats | None,
    classes: Classes,
    now: float,
) -> int:
    keys = view.tasks.keys(task, ids)
    checked, classes = _read_labels(view, task, y_true, len(ids.is_text), weights, classes)
    labels = LabelRows.plain(view.tasks.numbers(task, classes)[checked.places] if classes else checked.places)
    labels.weights[:] = np.nan if weights is None else checked.weights
    if times is not None:
        labels.times[:] = times
    _count_omitted(view, checked)
    portions = _with_ids(np.flatnonzero(checked.fates < SKIPPED), keys)
    return sum(view.join.add_labels(some, labels.take(rows), now) for rows, some in portions)


def add_labelled(view: View, origin: Origin, checked: Checked, batch_id: str | None, now: float) -> int:
    placer, added, fates = _Placer(view, origin), 0, checked.fates
    if placer.is_repeated(batch_id):
        return 0
    for rows in _in_portions(placer.kept(fates != SKIPPED), len(placer.order)):
        counted, tiles, weights, weight = fates[rows] != OMITTED, placer.tiles(rows), None, 0.0
        if checked.weights is not None:
            weights = checked.weights[rows].repeat(len(placer.order))
            with np.errstate(over="ignore"):
                weight = float(checked.weights[rows[counted]].sum())
        placer.count_labelled(tiles, count := int(np.count_nonzero(counted)), weight, now)
        codes, scores = (each[rows][:, placer.order] for each in (checked.codes, checked.scores))
        kinds = np.where(counted[:, None], formats.Kind.SCORED_NEGATIVE + codes, formats.Kind.OMITTED)
        view.tiles.append(
            tiles.ravel(), formats.make_entries(kinds.ravel(), scores.ravel(), checked.dtype, weights)
        )
        added += count
    _count_omitted(view, checked)
    return added


def add_states(view: View, origin: Origin, states: Sequence[State], batch_id: str | None, now: float) -> int:
    """``origin`` has one row, which stands for all."""
    catalog, placer, rows = view.catalog, _Placer(view, origin), count_rows(states[0])
    if placer.is_repeated(batch_id) or not len(kept := placer.kept(np.ones(1, bool), rows)):
        return 0
    tiles = placer.tiles(kept)
    placer.count_labelled(tiles, rows, max(state.total() for state in states), now, rows)
    catalog.accounts.counters["omitted_rows"] += states[0].omitted
    for tile, column in zip(tiles[0].tolist(), placer.order, strict=True):
        binning, data = fold_state(states[column], rows, catalog.binning, catalog.settings.adaptive)
        catalog.check_room_for(binning)
        view.tiles.append_folded(tile, binning, data)
    return rows
