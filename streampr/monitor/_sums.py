"""``PaneSum``: the sum of some tiles, as a histogram of the labelled rows and one of all scored rows.

The result is the same whether a tile's entries were folded before or are still loose, since a changed label
leaves its score's bin in place and so cannot affect the level.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import reduce
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import (
    MAX_BINS,
    NEGATIVE,
    POSITIVE,
    SKIPPED,
    Histogram,
    Reader,
    Rows,
    State,
    codec,
    merge_states,
    subtract,
)
from ._backend import Damage, formats

Kind = formats.Kind
_CODES = formats.DTYPE_STEP * len(formats.DTYPES)
_STATES_AT_ONCE = 64
_SHORT = 1 << 16
#: The bytes of parts that are held as they came, before they are counted.
ALLOWANCE = 1 << 26


def _table(negative: list[Kind], positive: list[Kind]) -> bytes:
    """For each kind, the class in which it counts."""
    table = np.full(formats.DTYPE_STEP, SKIPPED, np.uint8)
    table[negative], table[positive] = NEGATIVE, POSITIVE
    return table.tobytes()


_NONE = _table([], [])
_LABELLED = _table(
    [Kind.NEGATIVE, Kind.SCORED_NEGATIVE, Kind.TO_NEGATIVE, Kind.ASSUMED],
    [Kind.POSITIVE, Kind.SCORED_POSITIVE, Kind.TO_POSITIVE, Kind.OVERTURNED],
)
_TAKEN_BACK = _table(
    [Kind.TO_POSITIVE, Kind.OVERTURNED, Kind.RETRACTED_NEGATIVE], [Kind.TO_NEGATIVE, Kind.RETRACTED_POSITIVE]
)
_TAKING_BACK = operator.itemgetter(*(kind for kind in Kind if _TAKEN_BACK[kind] != SKIPPED))
_PAIRS = [*map(int, (Kind.NEGATIVE, Kind.SCORED_NEGATIVE, Kind.CONFIRMED, Kind.RETRACTED_NEGATIVE))]
_UNLABELLED = slice(Kind.SCORED, Kind.EXPIRED + 1)
_SCORED = _table([Kind.SCORED, Kind.SCORED_NEGATIVE, Kind.SCORED_POSITIVE], [])


class Binning(NamedTuple):
    max_bins: int | None
    pins: tuple[float, ...]

    @property
    def budget(self) -> int:
        return self.max_bins or MAX_BINS

    def common(self, other: Binning) -> Binning:
        """The smaller budget, and the pins that both have."""
        max_bins = min(filter(None, (self.max_bins, other.max_bins)), default=None)
        return Binning(max_bins, tuple(sorted(set(self.pins) & set(other.pins))))


_EXACT = Binning(None, ())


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


class _Loose:
    """Entries of one form, in a column for each of some piles. All columns are counted in one call."""

    def __init__(self, form: int, columns: list[list[Any]]) -> None:
        entries = np.frombuffer(b"".join(chain.from_iterable(columns)), formats.ENTRY[form])
        self._entries, self._codes, self._columns = entries, entries["code"].tobytes(), None
        codes: NDArray[Any] = np.frombuffer(self._codes, np.uint8)
        if len(columns) > 1:
            sizes = [sum(map(len, pieces)) // entries.itemsize for pieces in columns]
            self._columns = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
            codes = self._columns * _CODES + codes
        counts = np.bincount(codes, minlength=len(columns) * _CODES)
        self._counts = counts.reshape(len(columns), -1, formats.DTYPE_STEP)  # by column, dtype and kind
        self._histograms: dict[Any, tuple[Histogram, list[int]]] = {}
        #: For each column, the number of entries of each kind.
        self.kinds: list[list[int]] = self._counts.sum(axis=1).tolist()

    def count(self, column: int, table: bytes, binning: Binning, adaptive: bool) -> State | None:
        """None if the table skips all of the column's entries."""
        if (key := (table, binning, adaptive)) not in self._histograms:
            self._histograms[key] = self._count_all(*key)
        histogram, sizes = self._histograms[key]
        return histogram.state(column) if sizes[column] else None

    def _count_all(self, table: bytes, binning: Binning, adaptive: bool) -> tuple[Histogram, list[int]]:
        """Also returns the rows of each column."""
        counted = self._counts[:, :, np.frombuffer(table, np.uint8) != SKIPPED].sum(axis=2)
        histogram, entries, keys = Histogram(*binning, len(counted), adaptive), self._entries, self._columns
        for dtype in np.flatnonzero(counted.any(axis=0)).tolist():
            of_dtype = (_NONE * dtype + table).ljust(256, _NONE[:1])
            codes = np.frombuffer(bytearray(self._codes).translate(of_dtype), np.uint8)[:, None]
            scores = entries["score"].astype(np.float64)[:, None]
            weights = (
                entries["weight"].astype(np.float64) if "weight" in (entries.dtype.names or ()) else None
            )
            if adaptive and keys is None and (step := int(counted[0, dtype]) // (2 * binning.budget)) > 1:
                # It sorts every row until it has learned its points, for which a sample will do.
                weighed = None if weights is None else weights[::step].copy()
                histogram.add(
                    Rows(codes[::step].copy(), scores[::step].copy(), formats.DTYPES[dtype], weighed)
                )
                codes[::step] = SKIPPED
            histogram.add(Rows(codes, scores, formats.DTYPES[dtype], weights, columns=keys))
        return histogram, counted.sum(axis=1).tolist()


class _Pile:
    """The parts of one class: as they came, and what has been counted of earlier ones."""

    def __init__(self) -> None:
        self.kinds = [0] * formats.DTYPE_STEP
        self.pieces: dict[int, list[Any]] = {}
        self._loose: list[tuple[_Loose, int]] = []
        #: The binning of each folded part, and the bytes of its two states.
        self.folded: list[tuple[Binning, memoryview, memoryview]] = []
        self.labelled: list[State] = []
        self.taken_back: list[State] = []
        self.scored: list[State] = []

    def take(self, loose: _Loose, column: int) -> None:
        self._loose.append((loose, column))
        new = loose.kinds[column]
        self.kinds = list(map(operator.add, self.kinds, new)) if any(self.kinds) else new

    def loose(self) -> list[tuple[_Loose, int]]:
        while self.pieces:
            form, pieces = self.pieces.popitem()
            self.take(_Loose(form, [pieces]), 0)
        return self._loose

    def count(self, table: bytes, binning: Binning, adaptive: bool) -> list[State]:
        states = [loose.count(column, table, binning, adaptive) for loose, column in self.loose()]
        return [state for state in states if state]

    def exact_taken_back(self) -> list[State]:
        return self.taken_back + self.count(_TAKEN_BACK, _EXACT, False)


def _less(state: State, part: State) -> State:
    try:
        return subtract(state, part)
    except ValueError:
        if part.is_unweighted() and state.is_unweighted():
            raise Damage("a pane lacks a row whose label was changed") from None
    # A far larger weight, taken back earlier, has rounded some of this one away: take what is left of it.
    keys, *sides = part.coarsened(state.level, state.points)
    _, here, there = np.intersect1d(keys, state.keys, return_indices=True)
    positive, negative = (
        np.minimum(side[here], whole[there])
        for side, whole in zip(sides, (state.positive, state.negative), strict=True)
    )
    rest = state._replace(keys=keys[here], positive=positive, negative=negative, omitted=0, missed=0.0)
    rest = rest._replace(positive_squares=part.positive_squares, negative_squares=part.negative_squares)
    return subtract(state, rest._replace(squares=None))


class PaneSum:
    """Takes parts of tiles in any order. It has the smallest of their budgets and the pins they all have.

    A multiclass model has a column for each class, counted against the rest.
    """

    def __init__(
        self, default: Binning, adaptive: bool, columns: int = 1, allowance: int = ALLOWANCE
    ) -> None:
        self.binning, self._adaptive, self._is_empty = default, adaptive, True
        self._piles = [_Pile() for _ in range(columns)]
        self._allowance = self._room = allowance
        self._labelled: dict[int, State] = {}

    def add(self, binning: Binning, form: int, data: Any, column: int = 0) -> None:
        if self._is_empty or binning != self.binning:
            self.binning, self._is_empty = binning if self._is_empty else self.binning.common(binning), False
        pile = self._piles[column]
        if form == formats.FOLDED:
            reader = Reader(data)
            *kinds, size = reader.unpack(formats.FOLDED_HEAD)
            pile.kinds[: len(kinds)] = map(operator.add, pile.kinds, kinds)
            pile.folded.append((binning, reader.take(size), reader.take(reader.remaining)))
        else:
            pile.pieces.setdefault(form, []).append(data)
        self._room -= len(data) + 200
        if self._room < 0:
            self._settle()

    @staticmethod
    def count_together(sums: list[PaneSum]) -> None:
        """Make the short piles of these sums, which take no more parts, the columns of one histogram."""
        alike = defaultdict(list)
        for total in sums:
            for pile in total._piles if total._allowance - total._room < _SHORT * len(total._piles) else ():
                for form in () if pile.folded else pile.pieces:
                    alike[total.binning, form].append(pile)
        for (_, form), piles in alike.items():
            loose = _Loose(form, [pile.pieces.pop(form) for pile in piles])
            for column, pile in enumerate(piles):
                pile.take(loose, column)

    def _settle(self) -> None:
        for column, old in enumerate(self._piles):
            new = self._piles[column] = _Pile()
            new.labelled, new.scored = [self._total(old, _LABELLED)], [self._total(old, _SCORED)]
            new.taken_back, new.kinds = old.exact_taken_back(), old.kinds
        self._room = self._allowance

    def _total(self, pile: _Pile, table: bytes) -> State:
        if not (pile.folded or pile.labelled):
            counted = pile.count(table, self.binning, self._adaptive)
            return counted[0] if len(counted) == 1 else self._merged(counted)
        return self._merged(self._states(pile, table))

    def _states(self, pile: _Pile, table: bytes) -> Iterator[State]:
        earlier, has_learned = pile.scored if (is_scored := table is _SCORED) else pile.labelled, False
        decoded = (codec.decode(Reader(both[is_scored]), *binning) for binning, *both in pile.folded)
        for state in chain(earlier, decoded):
            has_learned |= len(state.learned) > 0
            yield state
        counted = [] if has_learned else pile.count(table, self.binning, self._adaptive)
        if has_learned or any(len(state.learned) for state in counted):
            # Left exact until the merge, which is slower, loose rows rule out none of the others' points.
            counted = pile.count(table, Binning(None, self.binning.pins), self._adaptive)
        yield from counted

    def _merged(self, states: Iterable[State]) -> State:
        states = iter(states)
        some = list(islice(states, _STATES_AT_ONCE))
        if len(some) == 1 and (some[0].max_bins, some[0].pins) == self.binning:
            return some[0]._replace(adaptive=True) if self._adaptive > some[0].adaptive else some[0]
        total = State(*self.binning, adaptive=self._adaptive)
        while some:
            total, some = merge_states([total, *some]), list(islice(states, _STATES_AT_ONCE))
        return total

    def labelled(self, column: int = 0) -> State:
        if column not in self._labelled:
            pile = self._piles[column]
            pile.loose()
            state = self._total(pile, _LABELLED)
            if pile.taken_back or any(_TAKING_BACK(pile.kinds)):
                state = reduce(_less, pile.exact_taken_back(), state)
            omitted = pile.kinds[Kind.OMITTED]
            self._labelled[column] = state if omitted == state.omitted else state._replace(omitted=omitted)
        return self._labelled[column]

    def scored(self, column: int = 0) -> State:
        """Every row that has a score, as a negative. The weight of a label that came later is not in it."""
        coverage = self.coverage()
        if coverage.labelled == coverage.predictions:
            state = self.labelled(column)
            if state.is_unweighted() and not len(state.learned):  # then labels have left no trace in its bins
                return _as_scored(state)
        return self._total(self._piles[column], _SCORED)

    def coverage(self) -> Coverage:
        (pile := self._piles[0]).loose()
        kinds = pile.kinds
        later, at_once, answered, retracted = [kinds[first] + kinds[first + 1] for first in _PAIRS]
        scored, assumed, expired = kinds[_UNLABELLED]
        return Coverage(at_once + scored, at_once + later + assumed - retracted, expired, assumed - answered)

    def folded(self) -> bytes:
        """The first column as one part, of this sum's binning."""
        labelled, kinds = self.labelled(), self._piles[0].kinds.copy()
        kinds[Kind.NEGATIVE] -= kinds[Kind.RETRACTED_NEGATIVE]
        kinds[Kind.POSITIVE] -= kinds[Kind.RETRACTED_POSITIVE]
        return _folded(kinds[: formats.FOLDED_KINDS], labelled, self.scored())


def _folded(kinds: list[int], labelled: State, scored: State) -> bytes:
    data = codec.encode(labelled)
    return formats.FOLDED_HEAD.pack(*kinds, len(data)) + data + codec.encode(scored)


def _as_scored(state: State) -> State:
    return state._replace(
        positive=np.zeros(len(state.keys)),
        negative=state.positive + state.negative,
        missed=0.0,
        omitted=0,
        positive_squares=Fraction(0),
        negative_squares=state.positive_squares + state.negative_squares,
        squares=None,
    )


def count_rows(state: State) -> int:
    """With weights the number is not known, and this is the effective one."""
    squares = state.positive_squares + state.negative_squares
    total = Fraction(float(state.positive.sum() + state.negative.sum()))
    return max(round(total * total / squares), len(state.keys)) if squares else 0


def fold_state(state: State, rows: int, binning: Binning, adaptive: bool) -> tuple[Binning, bytes]:
    """Rows that were counted elsewhere as a folded part, in this binning as far as their bins allow."""
    if not state.level:
        state = state._replace(max_bins=None, pins=binning.pins)
    labelled, scored = (
        merge_states([State(*binning, adaptive=adaptive), each]) for each in (state, _as_scored(state))
    )
    kinds = [0] * formats.FOLDED_KINDS
    kinds[Kind.SCORED_NEGATIVE], kinds[Kind.OMITTED] = rows, state.omitted
    return Binning(labelled.max_bins, labelled.pins), _folded(kinds, labelled, scored)
