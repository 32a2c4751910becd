"""``Tally``: the sum of some cells, as a histogram of the labelled rows and one of all scored rows.

The result is the same whether a cell's entries were folded before or are still loose, since a changed label
leaves its score's bin in place and so cannot affect the level.
"""

from __future__ import annotations

import struct
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import (
    NEGATIVE,
    POSITIVE,
    SKIPPED,
    Histogram,
    Reader,
    Rows,
    State,
    codec,
    dtypes,
    merge_states,
    subtract,
)
from ._cells import DTYPE_STEP, ENTRY, FOLDED, WEIGHTED, Kind, form_of
from ._database import Damage

_HEAD = struct.Struct(f"<{len(Kind)}qI")  # entries of each kind, bytes of the labelled state
_CODES = DTYPE_STEP * len(dtypes.SCORE_DTYPES)
_LOOSE_BYTES = 1 << 22
_LOOSE_STATES = 64


def _table(negative: list[Kind], positive: list[Kind]) -> NDArray[np.uint8]:
    """For each code, the class in which it counts."""
    table = np.full(DTYPE_STEP, SKIPPED, np.uint8)
    table[negative], table[positive] = NEGATIVE, POSITIVE
    return np.tile(table, len(dtypes.SCORE_DTYPES))


_LABELLED = _table(
    [Kind.NEGATIVE, Kind.SCORED_NEGATIVE, Kind.TO_NEGATIVE, Kind.ASSUMED],
    [Kind.POSITIVE, Kind.SCORED_POSITIVE, Kind.TO_POSITIVE, Kind.OVERTURNED],
)
_TAKEN_BACK = _table([Kind.TO_POSITIVE, Kind.OVERTURNED], [Kind.TO_NEGATIVE])
_SCORED = _table([Kind.SCORED, Kind.SCORED_NEGATIVE, Kind.SCORED_POSITIVE], [])


class Layout(NamedTuple):
    max_bins: int | None
    pins: tuple[float, ...]


class Coverage(NamedTuple):
    """Counts of rows, whatever their weights."""

    predictions: int
    labelled: int
    expired: int
    assumed: int

    @property
    def waiting(self) -> int:
        return self.predictions - self.labelled - self.expired

    @property
    def share(self) -> float | None:
        return self.labelled / self.predictions if self.predictions else None


def _count(
    entries: NDArray[Any], present: NDArray[np.intp], table: NDArray[np.uint8], layout: Layout
) -> State:
    codes = present[table[present] != SKIPPED].tolist()
    dtype = reduce(dtypes.join, {dtypes.SCORE_DTYPES[code // DTYPE_STEP] for code in codes}, None)
    if dtype is None:
        return State(*layout)
    classes = table.take(entries["code"])
    if len(codes) < len(present):
        rows = np.flatnonzero(classes != SKIPPED)
        entries, classes = entries.take(rows), classes.take(rows)
    weights = entries["weight"].astype(np.float64) if form_of(entries) == WEIGHTED else None
    histogram = Histogram(*layout)
    histogram.add(Rows(classes[:, None], entries["score"].astype(np.float64)[:, None], dtype, weights))
    return histogram.state()


def _sum(states: list[State], layout: Layout) -> State:
    if len(states) == 1 and (states[0].max_bins, states[0].pins) == layout:
        return states[0]
    return merge_states([State(*layout), *states])


class Tally:
    """Takes parts of cells in any order. It has the smallest of their budgets and the pins they all have."""

    def __init__(self, default: Layout, with_scores: bool) -> None:
        self._default = default
        self._layouts: set[Layout] = set()
        self._kinds = np.zeros(len(Kind), np.int64)
        self._loose: dict[int, list[Any]] = {}
        self._loose_bytes = 0
        self._labelled: list[State] = []
        self._taken_back: list[State] = []
        self._scored: list[State] | None = [] if with_scores else None

    def __bool__(self) -> bool:
        return bool(self._layouts)

    @property
    def layout(self) -> Layout:
        if len(self._layouts) < 2:
            return next(iter(self._layouts), self._default)
        max_bins = min((layout.max_bins for layout in self._layouts if layout.max_bins), default=None)
        return Layout(max_bins, tuple(sorted(set.intersection(*(set(each.pins) for each in self._layouts)))))

    def add(self, layout: Layout, form: int, data: bytes | memoryview) -> None:
        self._layouts.add(layout)
        if form != FOLDED:
            self._loose.setdefault(form, []).append(data)
            self._loose_bytes += len(data) + 200
            if self._loose_bytes > _LOOSE_BYTES:
                self._count_loose()
        else:
            reader = Reader(data)
            *kinds, size = reader.unpack(_HEAD)
            self._kinds += kinds
            self._labelled.append(codec.decode(Reader(reader.take(size)), *layout))
            if self._scored is not None:
                self._scored.append(codec.decode(reader, *layout))
        if len(self._labelled) > _LOOSE_STATES:
            self._labelled = [_sum(self._labelled, self.layout)]
            self._scored = self._scored and [_sum(self._scored, self.layout)]

    def _count_loose(self) -> None:
        for form, pieces in self._loose.items():
            entries = np.frombuffer(b"".join(pieces), ENTRY[form])
            codes = np.bincount(entries["code"], minlength=_CODES)
            self._kinds += codes.reshape(-1, DTYPE_STEP).sum(axis=0)[: len(Kind)]
            present = np.flatnonzero(codes)
            self._labelled.append(_count(entries, present, _LABELLED, self.layout))
            taken_back = _count(entries, present, _TAKEN_BACK, Layout(None, ()))
            if len(taken_back.keys):
                self._taken_back.append(taken_back)
            if self._scored is not None:
                self._scored.append(_count(entries, present, _SCORED, self.layout))
        self._loose, self._loose_bytes = {}, 0

    def labelled(self) -> State:
        self._count_loose()
        state = _sum(self._labelled, self.layout)
        for part in self._taken_back:
            try:
                state = subtract(state, part)
            except ValueError:
                raise Damage("a pane lacks a row whose label was changed") from None
        self._labelled, self._taken_back = [state], []
        return state._replace(omitted=int(self._kinds[Kind.OMITTED]))

    def scored(self) -> State:
        """Every row that has a score, as a negative."""
        assert self._scored is not None
        self._count_loose()
        return _sum(self._scored, self.layout)

    def coverage(self) -> Coverage:
        self._count_loose()
        count = self._kinds.tolist()
        at_once = count[Kind.SCORED_NEGATIVE] + count[Kind.SCORED_POSITIVE]
        return Coverage(
            predictions=at_once + count[Kind.SCORED],
            labelled=at_once + count[Kind.NEGATIVE] + count[Kind.POSITIVE] + count[Kind.ASSUMED],
            expired=count[Kind.EXPIRED],
            assumed=count[Kind.ASSUMED] - count[Kind.CONFIRMED] - count[Kind.OVERTURNED],
        )

    def folded(self) -> bytes:
        """Everything as one part, of this tally's layout."""
        labelled = codec.encode(self.labelled())
        return _HEAD.pack(*self._kinds.tolist(), len(labelled)) + labelled + codec.encode(self.scored())
