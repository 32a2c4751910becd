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

    def is_open(self) -> NDArray[np.bool_]:
        return grid.is_open(self.keys, self.level, dtypes.pin_points(self.pins))

    def total(self) -> float:
        return float(self.positive.sum()) + float(self.negative.sum()) + self.missed

    def thresholds(self) -> Floats:
        """The smallest value of the scores' dtype in each bin."""
        return dtypes.round_up(grid.to_scores(self.keys), self.dtype)

    def ends(self, where: slice = slice(None)) -> Floats:
        """For open bins, the smallest value of the scores' dtype above the bin."""
        points = grid.point_above(self.keys[where], self.level, dtypes.pin_points(self.pins))
        return dtypes.round_up(grid.to_scores(points), self.dtype)


def check_total(total: float) -> None:
    if not total <= MAX_WEIGHT:
        raise InputValueError(f"the weights would add up to more than {MAX_WEIGHT:g}: scale them down")
