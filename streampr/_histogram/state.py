"""``State``: an immutable snapshot of one histogram, which is what queries, merges and bytes work on."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from . import dtypes, grid
from .dtypes import ScoreDtype
from .grid import Floats, Keys

MIN_BINS = 64
MAX_BINS = 2**40
MAX_PINS = 1_000
MAX_WEIGHT = 1e307
MAX_OMITTED = 2**62


#: The budget of the histogram of squared weights.
SQUARES_BINS = 256


def most_learned(max_bins: int) -> int:
    """The points that an adaptive histogram may learn. Each can add two bins."""
    return min(max_bins // 4, 1024)


class Squares(NamedTuple):
    """Each class's sum of squared weights in each *stretch*: a bin of a coarse level, without pins."""

    level: int
    keys: Keys
    positive: Floats
    negative: Floats


class State(NamedTuple):
    """Bins in ascending order of score, none of them empty. Nobody writes to the arrays."""

    max_bins: int | None
    pins: tuple[float, ...] = ()
    level: int = 0
    keys: Keys = np.empty(0, np.int64)
    positive: Floats = np.empty(0)
    negative: Floats = np.empty(0)
    dtype: ScoreDtype | None = None
    fractional: bool = False
    missed: float = 0.0
    omitted: int = 0
    # Sums of squared weights. Fractions neither overflow nor depend on the order of addition.
    positive_squares: Fraction = Fraction(0)
    negative_squares: Fraction = Fraction(0)
    adaptive: bool = False
    #: The grid points that an adaptive histogram has added, ascending. An exact one has none.
    learned: Keys = grid.NO_PINS
    #: None without weights, and where they are not known: see ``with_squares``.
    squares: Squares | None = None

    @property
    def points(self) -> Keys:
        """The grid points beyond those of the level: the pins' and the learned ones."""
        pinned = dtypes.pin_points(self.pins)
        if len(pinned) and len(self.learned):
            return grid.distinct(pinned, self.learned)
        return self.learned if len(self.learned) else pinned

    def is_open(self) -> NDArray[np.bool_]:
        return grid.is_open(self.keys, self.level, self.points)

    def splits(self, points: Keys) -> NDArray[np.bool_]:
        """Which of these points lie inside an open bin that has rows."""
        own = self.points
        keys = grid.bin_keys(points, self.level, own)
        return grid.is_open(keys, self.level, own) & (
            np.searchsorted(self.keys, keys, "right") > np.searchsorted(self.keys, keys)
        )

    def coarsened(self, level: int, points: Keys = grid.NO_PINS) -> tuple[Keys, Floats, Floats]:
        """The keys and the two classes' weights on a grid that splits none of the bins."""
        return _coarsened(self.keys, self.positive, self.negative, level, points)

    def plain(self) -> State:
        """What the same rows leave in any order, and what ``==`` compares."""
        state = self._replace(adaptive=False, learned=grid.NO_PINS, squares=None)
        if not len(self.learned):
            return state
        keys, positive, negative = self.coarsened(self.level, state.points)
        return state._replace(keys=keys, positive=positive, negative=negative)

    def is_unweighted(self) -> bool:
        """Whether every row had weight 1."""
        a, b = self.positive_squares, self.negative_squares
        whole = not self.fractional and a.denominator == b.denominator == 1
        return whole and a.numerator + b.numerator == int(self.positive.sum() + self.negative.sum())

    def with_squares(self, squares: Squares | None) -> State:
        """The state with these squared weights, if it has weights and they account for all of its rows.

        They do not after a merge with a weighted state of format 1, or if a square left the range of floats.
        Whole numbers past 2**53 are left out too, since their sums would depend on the order of the rows.
        """
        without = self._replace(squares=None)
        if squares is None or self.is_unweighted():
            return without
        for side, exact in (
            (squares.positive, self.positive_squares),
            (squares.negative, self.negative_squares),
        ):
            with np.errstate(all="ignore"):
                total = float(side.sum())
            if (
                not total < (1e300 if self.fractional else 2**53)
                or abs(Fraction(total) - exact) * 10**9 > exact
            ):
                return without
        level = max(squares.level, self.level)
        keys, positive, negative = _coarsened(*squares[1:], level)
        own, *weights = self.coarsened(level)
        if not np.array_equal(keys, own) or (np.array([positive, negative])[np.array(weights) == 0]).any():
            return without
        return self._replace(squares=Squares(level, keys, positive, negative))

    def total(self) -> float:
        return float(self.positive.sum()) + float(self.negative.sum()) + self.missed

    def thresholds(self) -> Floats:
        """The smallest value of the scores' dtype in each bin."""
        return dtypes.round_up(grid.to_scores(self.keys), self.dtype)

    def ends(self, where: slice = slice(None)) -> Floats:
        """For open bins, the smallest value of the scores' dtype above the bin."""
        points = grid.point_above(self.keys[where], self.level, self.points)
        return dtypes.round_up(grid.to_scores(points), self.dtype)


def _coarsened(
    keys: Keys, positive: Floats, negative: Floats, level: int, points: Keys = grid.NO_PINS
) -> tuple[Keys, Floats, Floats]:
    keys = grid.bin_keys(keys, level, points)
    starts = grid.run_starts(keys)
    return keys[starts], np.add.reduceat(positive, starts), np.add.reduceat(negative, starts)


def check_total(total: float) -> None:
    if not total <= MAX_WEIGHT:
        raise InputValueError(f"the weights would add up to more than {MAX_WEIGHT:g}: scale them down")
