"""``Counts``: a state's bins from the top score down, with the running sums that every measure reads."""

from __future__ import annotations

from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats, State, grid, store

if TYPE_CHECKING:
    _once = cached_property
else:

    class _once(cached_property):
        """Without the lock of Python 3.10 and 3.11, which threads share and a forked child may inherit."""

        def __get__(self, instance, owner=None):
            return (
                self if instance is None else instance.__dict__.setdefault(self.attrname, self.func(instance))
            )


def _before(values: Floats) -> Floats:
    """The sum of the entries before each one. Subtracting from a running sum would lose small ones."""
    return np.concatenate([[0.0], np.cumsum(values)])[:-1]


class Moments(NamedTuple):
    """What a summary needs beside AP, from one pass of the C kernel: see ``_native/moments.h``."""

    open_bins: float
    ranked: float
    undecided: float
    ap_variance: float


class Counts:
    """Arrays have one entry a bin, in descending order of score, and are computed on first use."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.positive: Floats = state.positive[::-1]
        self.negative: Floats = state.negative[::-1]
        #: Where ``step_ap`` keeps its result, since several measures start from it.
        self.ap: Any = None

    @_once
    def moments(self) -> Moments | None:
        """None where the NumPy code has to serve."""
        state = self.state
        if (
            not (store.native and self.is_unweighted and self.n_positive + self.n_negative < 2**53)
            or state.missed
        ):
            return None
        return Moments(
            *store.native.moments(state.level, state.keys, state.positive, state.negative, state.points)
        )

    @_once
    def is_open(self) -> NDArray[np.bool_]:
        return self.state.is_open()[::-1]

    @_once
    def thresholds(self) -> Floats:
        return self.state.thresholds()[::-1]

    @_once
    def tp_above(self) -> Floats:
        return _before(self.positive)

    @_once
    def fp_above(self) -> Floats:
        return _before(self.negative)

    @_once
    def tp(self) -> Floats:
        return self.tp_above + self.positive

    @_once
    def fp(self) -> Floats:
        return self.fp_above + self.negative

    @_once
    def fn(self) -> Floats:
        return _before(self.state.positive)[::-1] + self.state.missed

    @_once
    def tn(self) -> Floats:
        return _before(self.state.negative)[::-1]

    @_once
    def _scored_positive(self) -> float:
        return float(self.state.positive.sum())

    @_once
    def n_positive(self) -> float:
        """All positives, the missed ones included."""
        return self._scored_positive + self.state.missed

    @_once
    def n_negative(self) -> float:
        return float(self.state.negative.sum())

    def mean_over_positives(self, values: Floats) -> float:
        """The mean of a value a bin, where missed positives count as 0. Values of 1 give exactly 1."""
        with np.errstate(under="ignore"):
            share = self.positive / self.n_positive
            whole = float(share.sum()) + self.state.missed / self.n_positive
            return min(float((share * values).sum()) / whole, 1.0)

    @_once
    def is_unweighted(self) -> bool:
        """Whether every row had weight 1."""
        return self.state.is_unweighted()

    @_once
    def typical_weight(self) -> float:
        """The sum of squared weights over the sum of weights."""
        if self.is_unweighted:
            return 1.0
        squares = self.state.positive_squares + self.state.negative_squares
        return _quotient(squares, self._scored_positive + self.n_negative)

    @_once
    def typical_positive_weight(self) -> float:
        return 1.0 if self.is_unweighted else _quotient(self.state.positive_squares, self._scored_positive)

    @_once
    def typical_negative_weight(self) -> float:
        return 1.0 if self.is_unweighted else _quotient(self.state.negative_squares, self.n_negative)

    @_once
    def typical_weights(self) -> tuple[Floats, Floats]:
        """The same in each bin, for its positives and its negatives, as far as the state tells."""
        squares = self.state.squares
        if squares is None:
            flat = self.typical_positive_weight, self.typical_negative_weight
            return np.full(len(self.positive), flat[0]), np.full(len(self.positive), flat[1])
        stretches = np.searchsorted(squares.keys, grid.bin_keys(self.state.keys[::-1], squares.level))
        return _spread(squares.positive, stretches, self.positive), _spread(
            squares.negative, stretches, self.negative
        )

    @_once
    def rounding(self) -> float:
        """A relative margin for floating-point error, by which bounds are moved outward."""
        total = self.n_positive + self.n_negative
        if not self.state.fractional and total <= 2**53:
            return 2e-13
        # Sums of such weights are rounded once a row and once a bin.
        rows = min((total - self.state.missed) / self.typical_weight, 2.0**40)
        return 2e-13 + (rows + len(self.positive)) * 2.0**-53


def _spread(squares: Floats, stretches: NDArray[np.intp], weights: Floats) -> Floats:
    """One typical weight for the bins of a stretch, but for those too light to hold such a row."""
    typical, capped = np.ones(len(squares)), np.ones(len(weights))
    with np.errstate(all="ignore"):
        for _ in range(5):
            accounted = np.bincount(stretches, capped * weights, len(squares))
            typical = np.where(accounted > 0, typical * (squares / accounted), 0.0)
            capped = np.minimum(typical[stretches], weights)
    return capped


def _quotient(squares: Fraction, total: float) -> float:
    top, bottom = total.as_integer_ratio()
    return (top and squares.numerator * bottom / (squares.denominator * top)) or 1.0
