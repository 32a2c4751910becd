"""Sampling uncertainty, from the histogram alone: how far a measure may lie from its population's value.

Rows are taken as independent draws, and a weight as a row's importance, not as a count of repeats. So
sizes are Kish's effective ones, by class and stretch of scores, and scaling all weights changes nothing.
Every function gives NaN where its measure is undefined.
docs/reference/statistics.md gives the formulas.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from .._histogram import Floats, dtypes
from .counts import Counts
from .records import OperatingPoint
from .results import Interval
from .step_ap import step_ap

#: Up to this many positives the influence function runs low, and a binomial spread is the floor.
FEW_POSITIVES = 100
#: How much of one unseen heavy positive is allowed for. It is set by the coverage in simulations.
_UNSEEN = 0.75
_FEW_ROWS = 30
_UNDEFINED = Interval(math.nan, math.nan)


@lru_cache(maxsize=16)
def normal_quantile(confidence: float) -> float:
    from statistics import NormalDist  # slow to import

    return -NormalDist().inv_cdf((1 - confidence) / 2)


def _expit(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > 0 else math.exp(x) / (1 + math.exp(x))


def _wilson(share: float, size: float, confidence: float) -> Interval:
    if math.isnan(share):
        return _UNDEFINED
    z = normal_quantile(confidence)
    reach = z * math.sqrt(size * share * (1 - share) + z * z / 4)
    lower, upper = ((size * share + z * z / 2 + side) / (size + z * z) for side in (-reach, reach))
    return Interval(min(max(lower, 0.0), share), max(min(upper, 1.0), share))


def effective_positives(counts: Counts) -> float:
    """Kish's effective number of positives. Missed ones are taken to weigh like the others."""
    return counts.n_positive / counts.typical_positive_weight


def positive_rows(counts: Counts) -> float:
    """The same, but summed over stretches, so that a few heavy rows in one do not hide the others."""
    squares = counts.state.squares
    if squares is None:
        return effective_positives(counts)
    weights = counts.state.coarsened(squares.level)[1]
    found = squares.positive > 0
    rows = float((weights[found] / squares.positive[found] * weights[found]).sum())
    return max(rows + counts.state.missed / counts.typical_positive_weight, effective_positives(counts))


def _positive_over_negative(counts: Counts) -> float:
    """What a positive row weighs beside a negative one of like score."""
    if squares := counts.state.squares:
        _, positive, negative = counts.state.coarsened(squares.level)
        both = (squares.positive > 0) & (squares.negative > 0)
        if both.any():
            return float(
                squares.positive[both].sum() / (squares.negative[both] / negative[both] @ positive[both])
            )
    return 1.0


def _unseen_share(counts: Counts) -> float:
    """The share of the positives that one more would have, among the rows that were sampled most thinly.

    The sample may have none there, so the negatives tell what it would weigh. Only its excess over the
    average positive row counts, which is little unless weights follow the score.
    """
    if counts.state.squares is None:
        return 0.0
    heavy = _positive_over_negative(counts) * counts.typical_negative_weight if counts.n_negative else 0.0
    excess = max(max(heavy, counts.typical_positive_weight) - counts.n_positive / positive_rows(counts), 0.0)
    return excess / (counts.n_positive + excess)


def _from_here_down(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]


def _ap_variance(counts: Counts) -> float:
    """The sum over rows of the squared change in AP that each one causes. Rows in one bin count as tied."""
    if counts.moments:
        return min(counts.moments.ap_variance, 0.25)
    total = counts.n_positive
    with np.errstate(under="ignore", over="ignore"):
        predicted = counts.tp + counts.fp
        precision, share, new = counts.tp / predicted, counts.positive / total, counts.positive / predicted
        ap = float((share * precision).sum())
        gain = precision - ap + _from_here_down(new * (counts.fp / predicted))
        loss = _from_here_down(new * precision)
        u_positive, u_negative = (1.0, 1.0) if counts.is_unweighted else counts.typical_weights
        variance = float((share * gain * gain * (u_positive / total)).sum())
        variance += float((counts.negative * loss / total * loss * (u_negative / total)).sum())
        variance += counts.state.missed / total * ap * ap * (counts.typical_positive_weight / total)
    return min(variance, 0.25)


def ap_standard_error(counts: Counts) -> float:
    """The standard error of the step AP. It is never 0: a sample that ranks perfectly may be luck."""
    if not counts.n_positive:
        return math.nan
    ap, size = step_ap(counts).estimate, positive_rows(counts)
    variance = _ap_variance(counts) + _UNSEEN / 2 * (ap * _unseen_share(counts)) ** 2
    if round(size, 6) <= FEW_POSITIVES:
        variance = max(variance, ap * (1 - ap) / size)
    return max(math.sqrt(variance), (ap or 1.0) / (size + 1))


def ap_interval(counts: Counts, confidence: float = 0.95) -> Interval:
    """A confidence interval around the step AP, symmetric in its logit unless a floor widens it."""
    if not counts.n_positive:
        return _UNDEFINED
    ap = step_ap(counts).estimate
    lower, upper = _interval_around(ap, counts, confidence)
    if unseen := _unseen_share(counts):
        lower = max(
            ap - math.hypot(ap - lower, normal_quantile(confidence) * math.sqrt(_UNSEEN) * ap * unseen), 0.0
        )
    return Interval(lower, upper)


def _interval_around(ap: float, counts: Counts, confidence: float) -> Interval:
    size = positive_rows(counts)
    # A kind of positive that makes up 1 - seen of the population could be absent from the sample.
    seen = ((1 - confidence) / 2) ** (1 / size)
    if ap in (0, 1):
        return Interval(seen, 1.0) if ap else Interval(0.0, 1 - seen)
    centre = math.log(ap / (1 - ap))
    reach = normal_quantile(confidence) * math.sqrt(_ap_variance(counts)) / (ap * (1 - ap))
    lower, upper = min(_expit(centre - reach), ap * seen), max(_expit(centre + reach), ap)
    if round(size, 6) <= FEW_POSITIVES:
        floor = _wilson(ap, size, confidence)
        lower, upper = min(lower, floor.lower), max(upper, floor.upper)
    return Interval(lower, upper)


def _typical_weights_at(counts: Counts, point: OperatingPoint) -> tuple[float, float, float]:
    """The typical weight of the true positives, the false positives and the false negatives."""
    positive = counts.typical_positive_weight if counts.state.positive_squares else counts.typical_weight
    negative = counts.typical_negative_weight if counts.n_negative else counts.typical_weight
    if counts.state.squares is None:
        return positive, negative, positive
    flagged = counts.thresholds >= dtypes.round_nearest(point.threshold, counts.state.dtype)

    def mean(typical: Floats, weights: Floats, otherwise: float) -> float:
        """Drawn towards ``otherwise``, if that is heavier, as far as the rows are few."""
        own = float(typical @ (weights / weights.sum())) if weights.any() else 0.0
        if not own:
            return otherwise
        return own + max(otherwise - own, 0.0) / (1 + float(weights.sum()) / own / _FEW_ROWS)

    u_positive, u_negative = counts.typical_weights
    # Where one side has no rows of a class, those of the other class tell how thinly it was sampled.
    ratio = _positive_over_negative(counts)
    above, below = (mean(u_negative, counts.negative * side, 0.0) for side in (flagged, ~flagged))
    hits = mean(u_positive, counts.positive * flagged, ratio * above or positive)
    misses = mean(u_positive, counts.positive * ~flagged, ratio * below or positive)
    return hits, above or hits / ratio, misses


def precision_size(counts: Counts, point: OperatingPoint) -> float:
    """The unweighted rows whose binomial spread equals that of the precision at this point."""
    if not point.tp + point.fp:
        return 0.0
    # Precision near 1 varies with the negatives that slip in, so their weight is what counts, and conversely.
    hits, false_alarms, _ = _typical_weights_at(counts, point)
    return (point.tp + point.fp) / ((1 - point.precision) * hits + point.precision * false_alarms)


def recall_size(counts: Counts, point: OperatingPoint) -> float:
    """Likewise for the recall."""
    if counts.state.squares is None or not counts.n_positive:
        return effective_positives(counts)
    hits, _, misses = _typical_weights_at(counts, point)
    return counts.n_positive / ((1 - point.recall) * hits + point.recall * misses)


def precision_interval(counts: Counts, point: OperatingPoint, confidence: float = 0.95) -> Interval:
    """Wilson's interval for the precision at a point of these counts."""
    return _wilson(point.precision, precision_size(counts, point), confidence)


def recall_interval(counts: Counts, point: OperatingPoint, confidence: float = 0.95) -> Interval:
    """Wilson's interval for the recall at a point of these counts."""
    return _wilson(point.recall, recall_size(counts, point), confidence)
