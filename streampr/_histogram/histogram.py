"""``Histogram``: a store of bins together with the ledger of everything else that rows leave behind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import dtypes, grid, learning, store
from .codes import FRACTIONAL, SKIPPED
from .dtypes import SCORE_DTYPES, ScoreDtype
from .grid import Floats, Keys
from .ledger import MAX_STORED_SQUARES, Ledger, Pair
from .state import MAX_WEIGHT, Squares, State, check_total

Result = TypeVar("Result")

_MARKS: dict[ScoreDtype | None, int] = {dtype: 1 << bit for bit, dtype in enumerate(SCORE_DTYPES)}
_MARKS[None] = 0
_DTYPES = [
    reduce(dtypes.join, [dtype for dtype, mark in _MARKS.items() if marks & mark], None)
    for marks in range(FRACTIONAL)
]


class Rows(NamedTuple):
    """Checked rows. A score that is not skipped is not NaN, and has a weight above 0.

    There is a score for each column of the histogram, unless the rows are *keyed*: then score ``j`` of row
    ``i`` is for column ``columns[i] + j``, and the code OMITTED takes the place of ``omitted``.
    """

    codes: NDArray[np.uint8]  # (n, k) of NEGATIVE, POSITIVE or SKIPPED
    scores: NDArray[Any]  # (n, k) of float32 or float64
    dtype: ScoreDtype
    weights: Floats | None = None  # (n,), finite
    omitted: NDArray[np.int64] | None = None  # (k,)
    columns: NDArray[Any] | None = None  # (n,) of int32 or int64


def _arrays(bins: store.Bins) -> tuple[int, Keys, Floats, Floats]:
    return bins[0], np.frombuffer(bins[1], np.int64), np.frombuffer(bins[2]), np.frombuffer(bins[3])


class Histogram:
    """One histogram for each column, with the same budget and pins. The caller holds a lock.

    Keyed rows leave each column the dtype and the kind of weights that it would have had alone.
    """

    __slots__ = ("_store", "adaptive", "max_bins", "pins", "try_add", "try_add_unlocked")

    def __init__(
        self, max_bins: int | None, pins: tuple[float, ...] = (), columns: int = 1, adaptive: bool = False
    ) -> None:
        self.max_bins, self.pins, self.adaptive = max_bins, pins, adaptive
        self._use(
            store.new_store(columns, max_bins or 0, dtypes.pin_points(pins), adaptive and bool(max_bins))
        )
        self._store.ledger = Ledger(columns)

    def _use(self, counts: store.Store) -> None:
        self._store = counts
        self.try_add, self.try_add_unlocked = counts.try_add, counts.try_add_unlocked

    def _around(self, counts: store.Store) -> Histogram:
        twin = Histogram.__new__(Histogram)
        twin.max_bins, twin.pins, twin.adaptive = self.max_bins, self.pins, self.adaptive
        twin._use(counts)
        return twin

    def copy(self) -> Histogram:
        return self._around(self._store.copy())

    def blank(self) -> Histogram:
        """A copy without rows, which admits the same batches."""
        counts = self._store.blank()
        counts.ledger = Ledger(self.columns)
        return self._around(counts)

    @property
    def columns(self) -> int:
        return self._store.ledger.columns

    @property
    def adds(self) -> int:
        """A number that rises in the same step as ``add`` or a ``try_add`` takes effect."""
        return self._store.ledger.adds + self._store.tries

    @property
    def nbytes(self) -> int:
        return self._store.nbytes

    def grow(self, columns: int) -> None:
        """Add empty columns, unless there are this many. Keyed rows add those that they name."""
        self._store.grow(columns)
        self._store.ledger = self._store.ledger._replace(columns=max(columns, self.columns))

    # Merging

    @classmethod
    def merged(cls, parts: Sequence[Sequence[State]]) -> Histogram:
        """The sum of parts that each have a state for every column.

        It has the smallest of their budgets and the pins that they all share, and is adaptive if any is.
        """
        firsts = [part[0] for part in parts]
        max_bins = min((state.max_bins for state in firsts if state.max_bins), default=None)
        pins = tuple(sorted(set(firsts[0].pins).intersection(*(state.pins for state in firsts[1:]))))
        result = cls(max_bins, pins, len(parts[0]), any(state.adaptive for state in firsts))
        squares = {}
        for column, states in enumerate(zip(*parts, strict=True)):
            if unstored := result._fill(column, states):
                squares[column] = unstored
        missed = sum(state.missed for state in firsts)
        result._store.ledger = Ledger(len(parts[0]), missed=missed, squares=squares)
        return result

    def _fill(self, column: int, states: Sequence[State]) -> Pair | None:
        """Put the sum into an empty column. Returns its squared weights if the store cannot hold them."""
        counts, level = self._store, max(state.level for state in states)
        check_total(sum(state.total() for state in states))
        budget = self.max_bins if self.adaptive else None
        if budget and level:
            counts.release(column, learning.shared_points(states, budget))
        weighted = any(state.squares for state in states)
        marks, positive, negative = 0, Fraction(0), Fraction(0)
        for state in states:
            counts.absorb(column, level, state.keys, state.positive, state.negative)
            if budget and counts.over():
                counts.release(column, learning.learn(states, budget))
            if weighted:
                bins = state.squares or state
                counts.absorb(column, bins.level, bins.keys, bins.positive, bins.negative, True)
            marks |= _MARKS[state.dtype] | FRACTIONAL * state.fractional
            positive, negative = positive + state.positive_squares, negative + state.negative_squares
        omitted = sum(state.omitted for state in states)
        if marks & FRACTIONAL or max(positive, negative) >= MAX_STORED_SQUARES:
            counts.note(column, marks, omitted, 0, 0)
            return positive, negative
        counts.note(column, marks, omitted, float(positive), float(negative))
        return None

    def absorb(self, column: int, level: int, keys: Keys, positive: Floats, negative: Floats) -> None:
        """Add bins alone, for an owner that reads nothing but ``bins``: see ``stack``."""
        self._store.absorb(column, level, keys, positive, negative)

    # Checked rows

    def add(self, rows: Rows) -> None:
        self.adapt()
        ledger: Ledger = self._store.ledger
        ledger = ledger._replace(adds=ledger.adds + 1)
        if rows.columns is None:
            self._add_dense(rows, ledger)
        else:
            self._add_keyed(rows, rows.columns, ledger)

    def _add_dense(self, rows: Rows, ledger: Ledger) -> None:
        if rows.omitted is not None:
            ledger = ledger._replace(omitted=rows.omitted + (0 if ledger.omitted is None else ledger.omitted))
        if not rows.codes.size or rows.codes.min() == SKIPPED:
            self._store.ledger = ledger
            return
        marks = _MARKS[rows.dtype]
        if rows.weights is not None:
            codes, weights = self._counted(rows.codes.min(axis=1), rows.weights, rows.codes)
            whole = bool((weights == np.floor(weights)).all())
            ledger, marks = ledger.with_dense(codes, weights, whole), marks | FRACTIONAL * (not whole)
        self._store.add(rows.codes, rows.scores, rows.weights, marks, ledger)

    def _add_keyed(self, rows: Rows, columns: NDArray[Any], ledger: Ledger) -> None:
        codes, weights, width = rows.codes.reshape(-1), rows.weights, rows.codes.shape[1]
        if not codes.size:
            self._store.ledger = ledger
            return
        if columns.min() < 0:
            raise IndexError("a row names a negative column")
        ledger = ledger._replace(columns=max(ledger.columns, int(columns.max()) + width))
        if width > 1:
            columns = (columns[:, None] + np.arange(width, dtype=np.int64)).reshape(-1)
            weights = None if weights is None else weights.repeat(width)
        squared = False
        if weights is not None and codes.min() < SKIPPED:
            counted, named, kept = self._counted(codes, weights, codes, columns)
            ledger, squared = ledger.with_keyed(counted, kept, named)
        self._store.grow(ledger.columns)
        self._store.add_keyed(
            codes, rows.scores.reshape(-1), weights, columns, _MARKS[rows.dtype], squared, ledger
        )

    def _counted(
        self, codes: NDArray[np.uint8], weights: Floats, *others: NDArray[Any]
    ) -> list[NDArray[Any]]:
        """The others and then the weights, for the rows that count. Refuses weights that are too large."""
        arrays = [*others, weights]
        if codes.max() >= SKIPPED:
            arrays = [each[codes < SKIPPED] for each in arrays]
        # No stream is long enough for smaller weights than these to reach the limit.
        if arrays[-1].max() > MAX_WEIGHT * 1e-30:
            with np.errstate(over="ignore"):
                check_total(max(map(State.total, self.states()), default=0) + float(arrays[-1].sum()))
        return arrays

    def exchange(self, *codes_and_scores: NDArray[Any]) -> int | None:
        return self._store.exchange(*codes_and_scores)

    def add_missed(self, weight: float) -> None:
        ledger: Ledger = self._store.ledger
        if weight > MAX_WEIGHT * 1e-30:
            check_total(self.state().total() + weight)
        self._store.ledger = ledger._replace(missed=ledger.missed + weight)

    # Unchecked rows: see ``store.Store``

    def admit(self, task: str, positive: int, negative: int, ignored: int, omits: bool) -> None:
        self.adapt()
        self._store.admit(task, positive, negative, ignored, omits)

    def try_add_channels(self, y_true: Any, y_score: Any, weights: Any) -> bool:
        return self._store.try_add_channels(y_true, y_score, weights)

    def try_add_keyed(self, y_true: Any, y_score: Any, keys: Any, first: int = 0, table: Any = None) -> bool:
        """The columns must exist."""
        return self._store.try_add_keyed(y_true, y_score, keys, first, table)

    def adapt(self) -> bool:
        """Let the columns that have overflowed learn their points and coarsen. True if there were any."""
        over = self._store.over() if self.adaptive else ()
        for column in over:
            self._store.release(column, self._learn(column, self.max_bins or 0))
        return bool(over)

    def _learn(self, column: int, budget: int) -> Keys:
        sides = self._store.sample(column, learning.sample_size(budget))
        if sides is None:
            return learning.learn([self._read(column)], budget)
        return learning.learn_from([(np.frombuffer(rows, np.int64), total) for rows, total in sides], budget)

    # Queries

    def state(self, column: int = 0, near: float = np.nan, squares: bool = True) -> State:
        """It is much quicker with ``near``, and then true only at that threshold, or without ``squares``."""
        state = self._read(column, near, squares)
        is_over = not state.level and len(state.keys) > (self.max_bins or len(state.keys))
        return self._read(column) if is_over and self.adapt() else state

    def _read(self, column: int, near: float = np.nan, squares: bool = True) -> State:
        bins, companion, own, marks, omitted, *stored = self._store.read(column, near)
        ledger: Ledger = self._store.ledger
        positive, negative = (Fraction(int(each) if each % 1 == 0 else each) for each in stored)
        if more := ledger.squares.get(column):
            positive, negative = positive + more[0], negative + more[1]
        state = State(
            self.max_bins,
            self.pins,
            *_arrays(bins),
            _DTYPES[marks % FRACTIONAL],
            marks >= FRACTIONAL,
            ledger.missed,
            omitted + (0 if ledger.omitted is None else int(ledger.omitted[column])),
            positive,
            negative,
            self.adaptive,
            np.frombuffer(own, np.int64) if bins[0] and len(own) else grid.NO_PINS,
        )
        return state.with_squares(Squares(*_arrays(companion))) if companion and squares else state

    def bins(self, column: int) -> store.Bins:
        """A small part of ``state``, at a small part of its cost."""
        return self._store.read(column)[0]

    def states(self) -> list[State]:
        return [self.state(column) for column in range(self.columns)]

    def measures(self) -> bytes | None:
        """``store.MEASURES`` of each column, if the kernel can give them. They are kept until a change."""
        memo = self._store.memo or {}
        if None not in memo:
            ledger: Ledger = self._store.ledger
            if ledger.missed or len(ledger.squares) == ledger.columns:
                return None
            found = self._store.measure()
            if self.adaptive and self.adapt():
                found = self._store.measure()
            if found and (ledger.squares or ledger.omitted is not None):
                table = np.frombuffer(found, store.MEASURES).copy()
                table["unweighted"][list(ledger.squares)] = False
                table["omitted"] += (
                    np.uint64(0) if ledger.omitted is None else ledger.omitted.astype(np.uint64)
                )
                found = table.tobytes()
            memo = self._store.memo = {**memo, None: found}
        return memo[None]

    def measure_alone(self, y_true: Any, y_score: Any, weights: Any) -> bytes | None:
        """``measures`` of a batch that is not added, or None if ``try_add`` would decline it."""
        alone = self._store.blank()
        found = alone.try_add(y_true, y_score, weights) and alone.measure()
        return found if found and not (self.adaptive and alone.over()) else None

    def remembered(self, measure: Callable[[State], Result]) -> Result:
        """``measure`` of the first column's state, kept until that changes."""
        memo = self._store.memo or {}
        if measure not in memo:
            memo = self._store.memo = {**memo, measure: measure(self.state())}
        return memo[measure]


def merge_states(states: Sequence[State]) -> State:
    """The sum of one or more states, with the smallest of their budgets and the pins that all share."""
    return Histogram.merged([[state] for state in states]).state()
