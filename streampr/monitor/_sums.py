"""``PaneSum``: the sum of some tiles, as a histogram of the labelled rows and one of all scored rows.

The result is the same whether a tile's entries were folded before or are still loose, since a changed label
leaves its score's bin in place and so cannot affect the level.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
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
from ._backend import (
    DTYPE_STEP,
    DTYPES,
    ENTRY,
    FOLDED,
    FOLDED_HEAD,
    FOLDED_KINDS,
    WEIGHTED,
    Damage,
    Kind,
    form_of,
)

_CODES = DTYPE_STEP * len(DTYPES)
_LOOSE_BYTES = 1 << 22
_LOOSE_STATES = 64


def _table(negative: list[Kind], positive: list[Kind]) -> NDArray[np.uint8]:
    """For each code, the class in which it counts."""
    table = np.full(DTYPE_STEP, SKIPPED, np.uint8)
    table[negative], table[positive] = NEGATIVE, POSITIVE
    return np.tile(table, len(DTYPES))


_LABELLED = _table(
    [Kind.NEGATIVE, Kind.SCORED_NEGATIVE, Kind.TO_NEGATIVE, Kind.ASSUMED],
    [Kind.POSITIVE, Kind.SCORED_POSITIVE, Kind.TO_POSITIVE, Kind.OVERTURNED],
)
_TAKEN_BACK = _table([Kind.TO_POSITIVE, Kind.OVERTURNED], [Kind.TO_NEGATIVE])
_SCORED = _table([Kind.SCORED, Kind.SCORED_NEGATIVE, Kind.SCORED_POSITIVE], [])


class Binning(NamedTuple):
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
    entries: NDArray[Any], present: NDArray[np.intp], table: NDArray[np.uint8], binning: Binning
) -> State:
    codes = present[table[present] != SKIPPED].tolist()
    dtype = reduce(dtypes.join, {DTYPES[code // DTYPE_STEP] for code in codes}, None)
    if dtype is None:
        return State(*binning)
    classes = table.take(entries["code"])
    if len(codes) < len(present):
        rows = np.flatnonzero(classes != SKIPPED)
        entries, classes = entries.take(rows), classes.take(rows)
    weights = entries["weight"].astype(np.float64) if form_of(entries) == WEIGHTED else None
    histogram = Histogram(*binning)
    histogram.add(Rows(classes[:, None], entries["score"].astype(np.float64)[:, None], dtype, weights))
    return histogram.state()


def _sum(states: list[State], binning: Binning) -> State:
    if len(states) == 1 and (states[0].max_bins, states[0].pins) == binning:
        return states[0]
    return merge_states([State(*binning), *states])


class PaneSum:
    """Takes parts of tiles in any order. It has the smallest of their budgets and the pins they all have."""

    def __init__(self, default: Binning) -> None:
        self._default = default
        self._binnings: set[Binning] = set()
        self._kinds = np.zeros(FOLDED_KINDS, np.int64)
        self._loose: dict[int, list[Any]] = {}
        self._loose_bytes = 0
        self._labelled: list[State] = []
        self._taken_back: list[State] = []
        self._scored: list[State] = []
        self._unscored: list[Callable[[], State]] = []

    def __bool__(self) -> bool:
        return bool(self._binnings)

    @property
    def binning(self) -> Binning:
        if len(self._binnings) < 2:
            return next(iter(self._binnings), self._default)
        max_bins = min((binning.max_bins for binning in self._binnings if binning.max_bins), default=None)
        return Binning(
            max_bins, tuple(sorted(set.intersection(*(set(each.pins) for each in self._binnings))))
        )

    def add(self, binning: Binning, form: int, data: bytes | memoryview) -> None:
        self._binnings.add(binning)
        if form != FOLDED:
            self._loose.setdefault(form, []).append(data)
            self._loose_bytes += len(data) + 200
            if self._loose_bytes > _LOOSE_BYTES:
                self._count_loose()
        else:
            reader = Reader(data)
            *kinds, size = reader.unpack(FOLDED_HEAD)
            self._kinds += kinds
            self._labelled.append(codec.decode(Reader(reader.take(size)), *binning))
            self._unscored.append(lambda: codec.decode(reader, *binning))
        if len(self._labelled) > _LOOSE_STATES:
            self._labelled = [_sum(self._labelled, self.binning)]

    def _count_loose(self) -> None:
        for form, pieces in self._loose.items():
            entries = np.frombuffer(b"".join(pieces), ENTRY[form])
            codes = np.bincount(entries["code"], minlength=_CODES)
            self._kinds += codes.reshape(-1, DTYPE_STEP).sum(axis=0)[:FOLDED_KINDS]
            present = np.flatnonzero(codes)
            self._labelled.append(_count(entries, present, _LABELLED, self.binning))
            taken_back = _count(entries, present, _TAKEN_BACK, Binning(None, ()))
            if len(taken_back.keys):
                self._taken_back.append(taken_back)
            self._unscored.append(partial(_count, entries, present, _SCORED, self.binning))
        self._loose, self._loose_bytes = {}, 0

    def labelled(self) -> State:
        self._count_loose()
        state = _sum(self._labelled, self.binning)
        for part in self._taken_back:
            try:
                state = subtract(state, part)
            except ValueError:
                raise Damage("a pane lacks a row whose label was changed") from None
        self._labelled, self._taken_back = [state], []
        return state._replace(omitted=int(self._kinds[Kind.OMITTED]))

    def scored(self) -> State:
        """Every row that has a score, as a negative."""
        self._count_loose()
        while self._unscored:
            some, self._unscored = self._unscored[:_LOOSE_STATES], self._unscored[_LOOSE_STATES:]
            self._scored = [_sum([*self._scored, *(count() for count in some)], self.binning)]
        return _sum(self._scored, self.binning)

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
        """Everything as one part, of this total's binning."""
        labelled = codec.encode(self.labelled())
        return FOLDED_HEAD.pack(*self._kinds.tolist(), len(labelled)) + labelled + codec.encode(self.scored())
