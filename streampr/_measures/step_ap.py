"""Step average precision, with bounds that hold whatever the order of the rows inside each open bin.

Each bin adds its positive weight times the mean precision at which its positives are found. In an
open bin that is highest if the positives come first, tied, and lowest if they come last, one by one.
docs/reference/accuracy.md gives the formulas.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .._histogram import Floats, store
from .counts import Counts

# _native/step_ap.h and step_ap.c have the same constants.
_SERIES_BELOW = 1 / 64
_DIRECT_TERMS = 64
_HARMONIC = np.concatenate([[0.0], np.cumsum(1 / np.arange(1, _DIRECT_TERMS + 1))])
_HEAVY_FACTOR, _HEAVY_ROWS, _NEIGHBOURS = 8, 30, 9


class Bounded(NamedTuple):
    """An estimate, and certain bounds on the value that the raw rows would give."""

    estimate: float
    lower: float
    upper: float


def _harmonic_sum(start: Floats, count: Floats) -> Floats:
    """The sum of 1 / (start + j) for j from 1 to count, in whole numbers."""
    end = start + count
    near = _HARMONIC[np.minimum(end, _DIRECT_TERMS).astype(np.intp)]
    near -= _HARMONIC[np.minimum(start, _DIRECT_TERMS).astype(np.intp)]
    low, high = np.maximum(start, _DIRECT_TERMS), np.maximum(end, _DIRECT_TERMS)
    a, b = 1 / low, 1 / high
    aa, bb = a * a, b * b
    series = 1 / 2 - (a + b) * (1 / 12 - (aa + bb) / 120 + (aa * aa + aa * bb + bb * bb) / 252)
    return near + np.log1p((high - low) * a) - (high - low) * a * b * series


def mean_precision_over(
    hits: Floats, rate: Floats | float, above: Floats, length: Floats, step: int
) -> Floats:
    """The mean of (hits + rate * j) / (above + j) over j up to ``length``.

    With ``step`` 1, j is a whole number from 1; with 0 it runs continuously from 0. The mean is the value
    at the middle j plus a correction for the bend, a form in which nothing cancels or overflows.
    """
    with np.errstate(all="ignore"):
        # The floor keeps half of the smallest weight from being 0.
        middle = np.maximum((length + step) / 2, math.ulp(0))
        centre = above + middle
        central = hits / centre + rate * (middle / centre)
        span, unit = np.square(length / centre), np.square(step / centre)
        third = (3 * span * span - 18 * span * unit + 31 * unit * unit) / 1344
        bend = (span - unit) * (1 / 12 + (3 * span - 7 * unit) / 240 + third)
        far = np.flatnonzero(length > _SERIES_BELOW * centre)
        start, count = above[far], length[far]
        total = _harmonic_sum(start, count) if step else np.log1p(np.minimum(count / start, 1e300))
        bend[far] = centre[far] / count * total - 1
        return central + (central - rate) * bend


def _is_heavy(weight: Floats, typical: float) -> NDArray[np.bool_]:
    """Which of the open bins so outweigh their neighbours that they are likely one repeated score."""
    heavy = np.zeros(len(weight), bool)
    groups = sliding_window_view(weight, min(_NEIGHBOURS, len(weight)))
    candidates = np.flatnonzero(
        weight / _HEAVY_FACTOR > weight.min() + typical * (_HEAVY_ROWS / _HEAVY_FACTOR)
    )
    around = groups[np.clip(candidates - _NEIGHBOURS // 2, 0, len(groups) - 1)]
    median = np.sort(around, axis=1)[:, (groups.shape[1] - 1) // 2]
    heavy[candidates] = (weight[candidates] - _HEAVY_ROWS * typical) / _HEAVY_FACTOR > median
    return heavy


def _estimate(counts: Counts, hits: Floats, above: Floats, p: Floats, n: Floats) -> Floats:
    """The mean precision of open bins' positives, averaged over the orders of their rows."""
    m = p + n
    if counts.is_unweighted:
        rate = (p - 1) / np.maximum(m - 1, 1)
        return mean_precision_over(hits + 1 - rate, rate, above, m, 1)
    # Weight comes in rows, and a row counts towards its own precision: a fluid mix alone runs low.
    middle = above + n / 2
    lumps = (hits + p) / (middle + p) - mean_precision_over(hits, 1.0, middle, p, 0)
    return (
        mean_precision_over(hits, p / m, above, m, 0)
        + np.minimum(counts.typical_positive_weight, p) / p * lumps
    )


def precisions(counts: Counts) -> tuple[Floats, Floats, Floats]:
    """For each bin, the estimated, lowest and highest mean precision of its positives."""
    estimate = counts.tp / (counts.tp + counts.fp)
    lower, upper = estimate.copy(), estimate.copy()
    opened = np.flatnonzero(counts.is_open)
    if len(opened):
        heavy = _is_heavy(counts.positive[opened] + counts.negative[opened], counts.typical_weight)
        # Above the first negative, precision is 1 in any order.
        found = (counts.positive[opened] > 0) & (counts.fp[opened] > 0)
        opened, heavy = opened[found], heavy[found]
        p, n, hits = counts.positive[opened], counts.negative[opened], counts.tp_above[opened]
        above = hits + counts.fp_above[opened]
        upper[opened] = (hits + p) / (above + p)
        lower[opened] = mean_precision_over(hits, 1.0, above + n, p, int(not counts.state.fractional))
        estimate[opened] = np.where(heavy, estimate[opened], _estimate(counts, hits, above, p, n))
    return estimate, lower, upper


def step_ap(counts: Counts) -> Bounded:
    """NaN throughout if there are no positives."""
    if counts.ap is None:
        counts.ap = _step_ap(counts)
    return counts.ap


def _means_by_kernel(counts: Counts) -> list[float] | None:
    state, total = counts.state, counts.n_positive
    if not store.native or (counts.is_unweighted and total + counts.n_negative >= 2**53):
        return None
    bins = state.level, *map(np.ascontiguousarray, (state.keys, state.positive, state.negative)), state.points
    if counts.is_unweighted:
        return [value / total for value in store.native.step_ap(*bins)[:3]]
    weighing = total, counts.typical_weight, counts.typical_positive_weight, not state.fractional
    *sums, shares = store.native.step_ap(*bins, weighing)
    return [min(value / (shares + state.missed / total), 1.0) for value in sums]


def _step_ap(counts: Counts) -> Bounded:
    if not counts.n_positive:
        return Bounded(math.nan, math.nan, math.nan)
    with np.errstate(under="ignore"):
        estimate, lower, upper = _means_by_kernel(counts) or map(
            counts.mean_over_positives, precisions(counts)
        )
    estimate = min(max(estimate, lower), upper, 1.0)
    return Bounded(estimate, lower * (1 - counts.rounding), min(upper * (1 + counts.rounding), 1.0))
