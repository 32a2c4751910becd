"""Taking rows back out of a state. The bins that remain are true, but the level never gets finer again."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from . import grid
from .grid import Floats
from .state import Squares, State

_ROUNDING = 1e-9
_NOT_COUNTED = "cannot take back rows that were never counted"


def _less(whole: Floats, part: Floats, rounded: bool) -> Floats:
    """What rounding alone leaves of a weight is taken as nothing."""
    rest = whole - part
    if rounded:
        rest[np.abs(rest) <= _ROUNDING * part] = 0.0
    if (rest < 0).any():
        raise ValueError(_NOT_COUNTED)
    return rest


def _possible_squares(squares: Fraction, side: Floats, fractional: bool) -> Fraction:
    """Rounding, or a row taken back in other pieces than it came in, must not leave an impossible sum."""
    total = Fraction(float(side.sum()))
    if squares <= 0:
        squares = total * total / max(int(np.count_nonzero(side)), 1) if fractional else total
        # The byte format holds only denominators that are powers of two.
        squares = Fraction(squares.numerator, 1 << squares.denominator.bit_length() - 1)
    return min(squares if fractional else max(squares, total), total * total)


def subtract(state: State, part: State) -> State:
    """``state`` without the rows of ``part``, or ``ValueError`` if it does not hold them.

    ``part`` must be exact (level 0), or at least as fine as ``state``, extra points included.
    """
    points = state.points
    if part.level > state.level or (part.level and part.splits(points).any()):
        raise ValueError("cannot take back rows that are binned more coarsely than the state")
    keys = grid.bin_keys(part.keys, state.level, points)
    places = np.searchsorted(state.keys, keys)
    if (
        (places == len(state.keys)).any()
        or (state.keys[places] != keys).any()
        or part.omitted > state.omitted
    ):
        raise ValueError(_NOT_COUNTED)
    fractional = state.fractional or part.fractional
    rounded = fractional or state.total() > 2**53
    positive, negative = (
        _less(whole, np.bincount(places, taken, len(whole)).astype(np.float64), rounded)
        for whole, taken in ((state.positive, part.positive), (state.negative, part.negative))
    )
    kept = positive + negative > 0
    rest = state._replace(
        learned=state.learned if kept.any() else grid.NO_PINS,
        level=state.level if kept.any() else 0,
        keys=state.keys[kept],
        positive=positive[kept],
        negative=negative[kept],
        fractional=fractional,
        missed=float(_less(np.array([state.missed]), np.array([part.missed]), rounded)[0]),
        omitted=state.omitted - part.omitted,
        positive_squares=_possible_squares(
            state.positive_squares - part.positive_squares, positive, fractional
        ),
        negative_squares=_possible_squares(
            state.negative_squares - part.negative_squares, negative, fractional
        ),
    )
    return rest.with_squares(_less_squares(state.squares, part, rest))


def _less_squares(squares: Squares | None, part: State, rest: State) -> Squares | None:
    if squares is None:
        return None
    # Without weights a part is its own squares. For a part that is neither, the sums will not add up.
    taken = part.squares or part
    if taken.level > squares.level:
        return None
    places = np.searchsorted(squares.keys, grid.bin_keys(taken.keys, squares.level))
    keys, *weights = rest.coarsened(squares.level)
    kept = np.searchsorted(squares.keys, keys)
    sides = (
        np.where(weight > 0, np.maximum(whole - np.bincount(places, less, len(whole)), 0)[kept], 0.0)
        for whole, less, weight in zip(squares[2:], (taken.positive, taken.negative), weights, strict=True)
    )
    return Squares(squares.level, keys, *sides)
