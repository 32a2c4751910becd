"""The counting kernel in NumPy: sort what is buffered, add equal keys, coarsen until the bins fit."""

from __future__ import annotations

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import grid
from .codes import FRACTIONAL, NEGATIVE, OMITTED, POSITIVE
from .grid import Floats, Keys
from .state import SQUARES_BINS

#: Rows that name their column are dealt out when they fill this many bytes.
_MOST_STAGED = 4 << 20


class _Bins(NamedTuple):
    keys: Keys
    positive: Floats
    negative: Floats


class _Sides(NamedTuple):
    """The scores of each class, with their weights if they have any."""

    positive: NDArray[Any]
    negative: NDArray[Any]
    weights: tuple[Floats, Floats] | None


class _Column(NamedTuple):
    """Immutable, so that a call takes effect by one assignment."""

    level: int = 0
    bins: _Bins = _Bins(np.empty(0, np.int64), np.empty(0), np.empty(0))
    pending: tuple[_Sides, ...] = ()
    pending_bytes: int = 0
    hold: bool = False
    own: Keys = grid.NO_PINS
    squared: _Column | None = None
    marks: int = 0
    omitted: int = 0
    squares: tuple[float, float] = (0, 0)

    @property
    def nbytes(self) -> int:
        companion = self.squared.nbytes if self.squared else 0
        return 24 * len(self.bins.keys) + self.pending_bytes + self.own.nbytes + companion

    def noting(self, marks: int, omitted: int, positive: float, negative: float) -> _Column:
        squares = self.squares[0] + positive, self.squares[1] + negative
        return self._replace(marks=self.marks | marks, omitted=self.omitted + omitted, squares=squares)


class _Staged(NamedTuple):
    """Batches of rows that name their column, and what they have in common."""

    batches: tuple[tuple[NDArray[Any], ...], ...]  # columns, codes, scores and perhaps weights
    nbytes: int
    kind: tuple[int, bool, int]  # mark, squared, number of arrays


def _collapse(bins: _Bins) -> _Bins:
    starts = grid.run_starts(bins.keys)
    with np.errstate(over="ignore"):  # of squared weights
        return _Bins(bins.keys[starts], *(np.add.reduceat(side, starts) for side in bins[1:]))


def _as_bins(pending: tuple[_Sides, ...], level: int, pins: Keys) -> list[_Bins]:
    parts = []
    plain = [rows for rows in pending if rows.weights is None]
    for side in (0, 1):
        scores = np.concatenate([np.empty(0, np.float32)] + [rows[side] for rows in plain])
        if len(scores):
            scores.sort()
            keys = grid.bin_keys(grid.to_ordinals(scores), level, pins)
            starts = grid.run_starts(keys)
            counts = np.diff(starts, append=len(keys)).astype(np.float64)
            zeros = np.zeros(len(starts))
            parts.append(_Bins(keys[starts], *((zeros, counts) if side else (counts, zeros))))
    for positive, negative, weights in pending:
        if weights is not None:
            keys = grid.to_ordinals(np.concatenate([positive, negative]))
            parts.append(
                _Bins(
                    grid.bin_keys(keys, level, pins),
                    np.concatenate([weights[0], np.zeros(len(negative))]),
                    np.concatenate([np.zeros(len(positive)), weights[1]]),
                )
            )
    return parts


class _Binner(NamedTuple):
    """What the columns of a store share."""

    max_bins: int
    pins: Keys

    def of_companion(self) -> _Binner:
        return _Binner(min(self.max_bins or SQUARES_BINS, SQUARES_BINS), grid.NO_PINS)

    def with_rows(
        self,
        column: _Column,
        codes: NDArray[np.uint8],
        scores: NDArray[Any],
        weights: Floats | None,
        room: int,
    ) -> _Column:
        """``room`` is the bytes of pending rows for each bin."""
        positive, negative = np.flatnonzero(codes == POSITIVE), np.flatnonzero(codes == NEGATIVE)
        sides = None if weights is None else (weights[positive], weights[negative])
        rows = _Sides(scores[positive], scores[negative], sides)
        counts = (len(positive), len(negative)) if sides is None else (0, 0)
        column = column.noting(0, int(np.count_nonzero(codes == OMITTED)), *counts)
        if not len(positive) + len(negative):
            return column
        coarse = self.of_companion()
        if sides is not None and column.squared is None:
            column = self.settle(column)
            column = column._replace(squared=coarse.settle(_Column(), column.level, column.bins))
        if column.squared is not None:
            column = column._replace(squared=coarse._buffer(column.squared, _squared(rows), room))
        return self._buffer(column, rows, room)

    def _buffer(self, column: _Column, rows: _Sides, room: int) -> _Column:
        # The constant stands for the arrays' headers, which outweigh a few rows.
        size = 320 + sum(each.nbytes for each in (rows.positive, rows.negative, *(rows.weights or ())))
        column = column._replace(pending=(*column.pending, rows), pending_bytes=column.pending_bytes + size)
        full = column.pending_bytes > max(room * len(column.bins.keys), 1024)
        return self.settle(column) if full else column

    def settle(self, column: _Column, level: int = 0, *others: _Bins) -> _Column:
        points = np.union1d(self.pins, column.own) if len(column.own) else self.pins

        def rebinned(bins: _Bins) -> _Bins:
            return bins._replace(keys=grid.bin_keys(bins.keys, level, points))

        level = max(level, column.level)
        parts = [rebinned(column.bins) if level > column.level else column.bins, *map(rebinned, others)]
        parts += _as_bins(column.pending, level, points)
        keys, positive, negative = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        bins = column.bins
        if len(keys):
            order = np.argsort(keys, kind="stable")
            bins = _collapse(_Bins(keys[order], positive[order], negative[order]))
        if 0 < self.max_bins < len(bins.keys) and (level or not column.hold):
            level = self._fitting_level(bins.keys, level)
            bins = _collapse(rebinned(bins))
        return column._replace(level=level, bins=bins, pending=(), pending_bytes=0)

    def _fitting_level(self, keys: Keys, level: int) -> int:
        def fits(candidate: int) -> bool:
            return len(grid.run_starts(grid.bin_keys(keys, candidate))) <= self.max_bins

        for near in range(level, level + 2 if level else 0):
            if fits(near):
                return near
        return bisect_left(range(grid.MAX_LEVEL), True, level, key=fits)


def _squared(rows: _Sides) -> _Sides:
    """A row whose square vanishes is left out."""
    if rows.weights is None:
        return rows
    with np.errstate(all="ignore"):
        p, n = (side * side for side in rows.weights)
    return _Sides(rows.positive[p > 0], rows.negative[n > 0], (p[p > 0], n[n > 0]))


class NumpyStore:
    """See ``store.Store``."""

    tries = 0

    def __init__(self, columns: int, max_bins: int, pins: Keys, hold: bool = False) -> None:
        self._binner, self._empty = _Binner(max_bins, pins), _Column(hold=hold)
        self.memo: Any = None
        #: A call takes effect by one assignment: of this, or of an entry in its list.
        self._content: tuple[list[_Column], _Staged | None, Any] = ([self._empty] * columns, None, None)

    @property
    def ledger(self) -> Any:
        return self._content[2]

    @ledger.setter
    def ledger(self, ledger: Any) -> None:
        self.memo, self._content = None, (*self._content[:2], ledger)

    @property
    def nbytes(self) -> int:
        columns, staged, _ = self._content
        return sum(column.nbytes for column in columns) + (staged.nbytes if staged else 0)

    def grow(self, columns: int) -> None:
        self._content[0].extend([self._empty] * (columns - len(self._content[0])))

    def add(
        self, codes: NDArray[np.uint8], scores: NDArray[Any], weights: Floats | None, marks: int, ledger: Any
    ) -> None:
        room = 24 if codes.shape[1] == 1 else 6
        columns = [
            self._binner.with_rows(
                column.noting(marks, 0, 0, 0), codes[:, index], scores[:, index], weights, room
            )
            for index, column in enumerate(self._columns())
        ]
        self.memo, self._content = None, (columns, None, ledger)

    def add_keyed(
        self,
        codes: NDArray[np.uint8],
        scores: NDArray[Any],
        weights: Floats | None,
        columns: NDArray[Any],
        mark: int,
        squared: bool,
        ledger: Any,
    ) -> None:
        batch = tuple(each.copy() for each in (columns, codes, scores, weights) if each is not None)
        kind, staged = (mark, squared, len(batch)), self._content[1]
        if staged is None or staged.kind != kind or staged.nbytes > _MOST_STAGED:
            self._columns()
            staged = _Staged((), 0, kind)
        nbytes = staged.nbytes + sum(4096 + each.nbytes for each in batch)
        self.memo, self._content = (
            None,
            (self._content[0], _Staged((*staged.batches, batch), nbytes, kind), ledger),
        )

    def _columns(self) -> list[_Column]:
        """With the staged rows dealt out."""
        columns, staged, ledger = self._content
        if staged is None:
            return columns
        columns, (mark, squared, _) = list(columns), staged.kind
        keys, *arrays = map(np.concatenate, zip(*staged.batches, strict=True))
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, grid.run_starts(keys[order])[1:]):
            codes, scores, *given = (each[rows] for each in arrays)
            weights = given[0] if given else None
            marks, squares = mark if codes.min() <= POSITIVE else 0, [0.0, 0.0]
            for place, code in enumerate((POSITIVE, NEGATIVE) if given else ()):
                side = given[0][codes == code]
                marks |= FRACTIONAL * bool((side != np.floor(side)).any())
                squares[place] = float(side @ side) if squared else 0.0
            column = columns[keys[rows[0]]].noting(marks, 0, *squares)
            columns[keys[rows[0]]] = self._binner.with_rows(column, codes, scores, weights, 6)
        self._content = columns, None, ledger
        return columns

    def admit(self, task: str, positive: int, negative: int, ignored: int, omits: bool) -> None:
        """Nothing to note: this kernel takes checked rows only."""

    def try_add(self, y_true: Any, y_score: Any, weights: Any) -> bool:
        return False

    try_add_unlocked = try_add_channels = try_add

    def try_add_keyed(
        self, y_true: Any, y_score: Any, keys: Any, first: int = 0, table: Any = None, /
    ) -> bool:
        return False

    def absorb(
        self,
        column: int,
        level: int,
        keys: Keys,
        positive: Floats,
        negative: Floats,
        squared: bool = False,
        /,
    ) -> None:
        old, bins = self._columns()[column], _Bins(keys, positive, negative)
        if squared:
            companion = self._binner.of_companion().settle(old.squared or _Column(), level, bins)
            self._put(column, old._replace(squared=companion))
        else:
            self._put(column, self._binner.settle(old, level, bins))

    def note(self, column: int, marks: int, omitted: int, positive: float, negative: float) -> None:
        self._put(column, self._columns()[column].noting(marks, omitted, positive, negative))

    def release(self, column: int, points: Keys) -> None:
        self._put(column, self._binner.settle(self._columns()[column]._replace(hold=False, own=points)))

    def _put(self, index: int, column: _Column) -> None:
        self.memo, self._content[0][index] = None, column

    def read(self, column: int, near: float = np.nan, /) -> tuple[Any, Any, Keys, int, int, float, float]:
        found = self._columns()[column]
        if found.pending:
            found = self._binner.settle(found)
        if found.squared and found.squared.pending:
            found = found._replace(squared=self._binner.of_companion().settle(found.squared))
        self._content[0][column] = found
        companion = found.squared and (found.squared.level, *found.squared.bins)
        return (found.level, *found.bins), companion, found.own, found.marks, found.omitted, *found.squares

    def sample(self, column: int, size: int, /) -> None:
        return None

    def over(self) -> list[int]:
        budget = self._binner.max_bins
        return [
            index
            for index, column in enumerate(self._content[0] if self._empty.hold else ())
            if column.hold and not column.level and 0 < budget < len(column.bins.keys)
        ]

    def exchange(self, *codes_and_scores: NDArray[Any]) -> None:
        return None

    def measure(self) -> None:
        return None

    def copy(self) -> NumpyStore:
        twin = self.blank()
        twin._content = (list(self._content[0]), *self._content[1:])
        return twin

    def blank(self) -> NumpyStore:
        twin = NumpyStore(len(self._content[0]), *self._binner, self._empty.hold)
        twin.ledger = self.ledger
        return twin
