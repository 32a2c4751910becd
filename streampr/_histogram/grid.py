"""The nested grids on the score axis. They are part of the byte format and never change.

A float64 is handled as its *ordinal*: the int64 that counts floats from zero, so that order is kept
and the next float is one more. A bin's *key* is the ordinal of the lowest float64 in it: the grid
point itself for a point bin, one more for the open bin above. Binning a key again at a coarser
level gives the coarser bin, which is all that coarsening needs.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Keys = NDArray[np.int64]

MAX_LEVEL = 62
HALF = 0x3FE0_0000_0000_0000
ONE = 0x3FF0_0000_0000_0000
INFINITY = 0x7FF0_0000_0000_0000
_MAGNITUDE = 0x7FFF_FFFF_FFFF_FFFF

NO_PINS: Keys = np.empty(0, np.int64)


def to_ordinals(scores: ArrayLike) -> Keys:
    bits = np.asarray(scores, np.float64).view(np.int64)
    sign = bits >> 63
    return ((bits & _MAGNITUDE) ^ sign) - sign


def to_scores(ordinals: Keys) -> Floats:
    return np.copysign(np.abs(ordinals).view(np.float64), ordinals)


def _round_down(ordinals: Keys, level: int) -> Keys:
    return ordinals & -(1 << level)


def _round_up(ordinals: Keys, level: int) -> Keys:
    return np.minimum(_round_down(ordinals, level), INFINITY - (1 << level)) + (1 << level)


def _folded(ordinals: Keys) -> tuple[NDArray[np.intp], Keys]:
    """Where the scores in [0.5, 1) are, and their ordinals after subtracting 1, which is exact."""
    where = np.flatnonzero((ordinals >= HALF) & (ordinals < ONE))
    return where, -(1 - ordinals[where].view(np.float64)).view(np.int64)


def _unfold(ordinals: Keys) -> Keys:
    return (1 - (-np.maximum(ordinals, -HALF)).view(np.float64)).view(np.int64)


def point_at_or_below(ordinals: Keys, level: int, pins: Keys = NO_PINS) -> Keys:
    if level == 0:
        return ordinals
    points = _round_down(ordinals, level)
    where, folded = _folded(ordinals)
    points[where] = _unfold(_round_down(folded, level))
    if level > 52:
        points = np.maximum(points, np.where(ordinals >= ONE, ONE, -INFINITY))
        points[ordinals == INFINITY] = INFINITY
    if len(pins):
        below = np.concatenate([[-INFINITY], pins])[np.searchsorted(pins, ordinals, "right")]
        points = np.maximum(points, below)
    return points


def point_above(ordinals: Keys, level: int, pins: Keys = NO_PINS) -> Keys:
    """The next grid point, which is where an open bin ends."""
    points = _round_up(ordinals, level)
    points[(ordinals < HALF) & (points > HALF)] = HALF
    points[_round_down(ordinals, level) >= INFINITY - (1 << level)] = INFINITY
    where, folded = _folded(ordinals)
    # Close to 1 the grid is finer than the floats, and every float is a grid point.
    points[where] = np.maximum(_unfold(_round_up(folded, level)), ordinals[where] + 1)
    above = np.concatenate([pins, [INFINITY]])[np.searchsorted(pins, ordinals, "right")]
    return np.minimum(points, above)


def bin_keys(ordinals: Keys, level: int, pins: Keys = NO_PINS) -> Keys:
    points = point_at_or_below(ordinals, level, pins)
    return points + (points != ordinals)


def is_open(keys: Keys, level: int, pins: Keys = NO_PINS) -> NDArray[np.bool_]:
    return point_at_or_below(keys, level, pins) != keys


def run_starts(keys: Keys) -> NDArray[np.intp]:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])


def distinct(*parts: Keys) -> Keys:
    """Ascending. It is several times quicker than ``np.unique``, which hashes."""
    keys = np.sort(np.concatenate(parts))
    return keys[run_starts(keys)]


def positions(ordinals: Keys) -> Floats:
    """Roughly where the scores lie on an axis along which the points of each level are evenly spaced."""
    places = ordinals.astype(np.float64)
    places[ordinals >= ONE] += float(2 * HALF - ONE)
    where, folded = _folded(ordinals)
    places[where] = folded + float(2 * HALF)
    return places


def coarsest_between(low: Keys, high: Keys) -> Keys:
    """For each pair, the point above ``low`` and at most ``high`` that stays on the grid the longest."""

    def roundest(low: Keys, high: Keys) -> Keys:
        differing = (low ^ high) & _MAGNITUDE
        for shift in (1, 2, 4, 8, 16, 32):
            differing |= differing >> shift
        return high & ~(differing >> 1)

    points = roundest(low, high)
    where = np.flatnonzero((low >= HALF) & (high < ONE))
    points[where] = _unfold(roundest(_folded(low[where])[1], _folded(high[where])[1]))
    for fixed in (ONE, HALF, 0):
        points[(low < fixed) & (high >= fixed)] = fixed
    return points
