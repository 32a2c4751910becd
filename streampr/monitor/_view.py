"""``View``: the monitor as one transaction has it, and how it takes checked rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._histogram import SKIPPED, Floats, check_total
from ._backend import Kind, Session, make_entries, pane_key
from ._catalog import Catalog, Model
from ._columns import IdArray, RowIds, Slices
from ._join import Join
from ._panes import Keys, Panes
from ._rows import OMITTED, Checked

#: Larger calls are taken in slices, which bounds the temporaries. They still commit as one.
_SLICE_ROWS = 50_000

Rows = NDArray[np.intp]


def _in_slices(rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + _SLICE_ROWS] for start in range(0, len(rows), _SLICE_ROWS))


def _with_ids(rows: Rows, ids: RowIds) -> Iterator[tuple[Rows, IdArray]]:
    """Slices whose ids are all numbers or all text."""
    for some in _in_slices(rows):
        is_text = ids.is_text[some]
        for chosen, values in ((some[~is_text], ids.numbers), (some[is_text], ids.texts)):
            if len(chosen):
                yield chosen, values[chosen]


class View:
    def __init__(self, session: Session, catalog: Catalog, cache: dict[Any, Any]) -> None:
        catalog.session = session
        self.session, self.catalog = session, catalog
        self.panes = Panes(session, catalog)
        self.join = Join(session, catalog, self.panes)
        #: For results that hold until the data changes, and are then dropped.
        self.cache = cache

    def _placer(self, model: Model, times: Floats, slices: Slices) -> tuple[Keys, Callable[[Rows], Keys]]:
        """Each row's pane, and a function that gives rows their tiles, making slots and panes as needed."""
        panes = np.floor(times).astype(np.int64) // self.catalog.settings.pane

        def place(rows: Rows) -> Keys:
            self.catalog.note_panes(model, panes[rows])
            return pane_key(model.number, self.catalog.assign_slots(model, slices, rows), panes[rows])

        return panes, place

    def _kept(self, chosen: NDArray[np.bool_], panes: Keys) -> Rows:
        rows = np.flatnonzero(chosen & (panes >= self.catalog.totals.horizon))
        self.catalog.totals.counters["too_old_rows"] += int(np.count_nonzero(chosen)) - len(rows)
        return rows

    def _count_omitted(self, checked: Checked) -> None:
        self.catalog.totals.counters["omitted_rows"] += int(np.count_nonzero(checked.codes == OMITTED))

    def add_predictions(
        self, name: str, ids: RowIds, checked: Checked, times: Floats, slices: Slices, now: float
    ) -> int:
        """A prediction without a score stays out of the panes, where a replay would count it again."""
        model, added = self.catalog.enrol(name), 0
        panes, place = self._placer(model, times, slices)
        for rows, some in _with_ids(self._kept(checked.codes < SKIPPED, panes), ids):

            def place_new(new: Rows, rows: Rows = rows) -> Keys:
                return place(rows[new])

            scores = checked.scores[rows]
            added += self.join.add_predictions(model, some, scores, checked.dtype, place_new, now)
        self._count_omitted(checked)
        return added

    def add_labels(self, ids: RowIds, checked: Checked, now: float) -> int:
        self._count_omitted(checked)
        slices = _with_ids(np.flatnonzero(checked.codes < SKIPPED), ids)
        return sum(self.join.add_labels(some, checked.codes[rows], now) for rows, some in slices)

    def add_labelled(
        self, name: str, checked: Checked, times: Floats, slices: Slices, batch_id: str | None, now: float
    ) -> int:
        model, totals = self.catalog.enrol(name), self.catalog.totals
        panes, place = self._placer(model, times, slices)
        if batch_id is not None and not self.session.add_batch(model.number, batch_id, int(panes.max())):
            totals.counters["repeated_batches"] += 1
            return 0
        added = 0
        for rows in _in_slices(self._kept(checked.codes != SKIPPED, panes)):
            codes = checked.codes[rows]
            counted = codes != OMITTED
            weights = None if checked.weights is None else checked.weights[rows]
            if weights is not None:
                with np.errstate(over="ignore"):
                    totals.weight += float(weights[counted].sum())
                check_total(totals.weight)
            kinds = np.where(counted, Kind.SCORED_NEGATIVE + codes, Kind.OMITTED)
            self.panes.append(place(rows), make_entries(kinds, checked.scores[rows], checked.dtype, weights))
            added += int(np.count_nonzero(counted))
        if added:
            totals.labelling[model.number].last_label = now
        totals.counters["labelled_rows"] += added
        self._count_omitted(checked)
        return added
