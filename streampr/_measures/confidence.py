"""Sampling uncertainty, from the histogram alone: how far a measure may lie from its population's value.

Rows are taken as independent draws, and a weight as a row's importance, not as a count of repeats. So
sizes are Kish's effective ones, class by class, and scaling all weights changes nothing. Every function
gives NaN where its measure is undefined. docs/measures.md gives the formulas.
"""

from __future__ import annotations

import math

import numpy as np

from .._histogram import Floats
from .counts import Counts
from .results import Interval, OperatingPoint
from .step_ap import step_ap

#: Up to this many positives the influence function runs low, and a binomial spread is the floor.
FEW_POSITIVES = 100
_UNDEFINED = Interval(math.nan, math.nan)


def _z(confidence: float) -> float:
    from statistics import NormalDist  # slow to import

    return -NormalDist().inv_cdf((1 - confidence) / 2)


def _expit(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > 0 else math.exp(x) / (1 + math.exp(x))


def _wilson(share: float, size: float, confidence: float) -> Interval:
    if math.isnan(share):
        return _UNDEFINED
    z = _z(confidence)
    reach = z * math.sqrt(size * share * (1 - share) + z * z / 4)
    lower, upper = ((size * share + z * z / 2 + side) / (size + z * z) for side in (-reach, reach))
    return Interval(min(max(lower, 0.0), share), max(min(upper, 1.0), share))


def effective_positives(counts: Counts) -> float:
    """Kish's effective number of positives. Missed ones are taken to weigh like the others."""
    return counts.n_positive / counts.typical_positive_weight


def _from_here_down(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]


def _ap_variance(counts: Counts) -> float:
    """The sum over rows of the squared change in AP that each one causes. Rows in one bin count as tied."""
    total = counts.n_positive
    with np.errstate(under="ignore", over="ignore"):
        predicted = counts.tp + counts.fp
        precision, share, new = counts.tp / predicted, counts.positive / total, counts.positive / predicted
        ap = float((share * precision).sum())
        gain = precision - ap + _from_here_down(new * (counts.fp / predicted))
        loss = _from_here_down(new * precision)
        of_positives = float((share * gain * gain).sum()) + counts.state.missed / total * ap * ap
        of_negatives = float((counts.negative * loss / total * loss).sum())
    variance = of_positives * (counts.typical_positive_weight / total)
    return min(variance + of_negatives * counts.typical_negative_weight / total, 0.25)


def ap_standard_error(counts: Counts) -> float:
    """The standard error of the step AP. It is never 0: a sample that ranks perfectly may be luck."""
    if not counts.n_positive:
        return math.nan
    ap, size = step_ap(counts).estimate, effective_positives(counts)
    variance = _ap_variance(counts)
    if round(size, 6) <= FEW_POSITIVES:
        variance = max(variance, ap * (1 - ap) / size)
    return max(math.sqrt(variance), (ap or 1.0) / (size + 1))


def ap_interval(counts: Counts, confidence: float = 0.95) -> Interval:
    """A confidence interval around the step AP, symmetric in its logit unless a floor widens it."""
    if not counts.n_positive:
        return _UNDEFINED
    ap, size = step_ap(counts).estimate, effective_positives(counts)
    # A kind of positive that makes up 1 - seen of the population could be absent from the sample.
    seen = ((1 - confidence) / 2) ** (1 / size)
    if ap in (0, 1):
        return Interval(seen, 1.0) if ap else Interval(0.0, 1 - seen)
    centre = math.log(ap / (1 - ap))
    reach = _z(confidence) * math.sqrt(_ap_variance(counts)) / (ap * (1 - ap))
    lower, upper = min(_expit(centre - reach), ap * seen), max(_expit(centre + reach), ap)
    if round(size, 6) <= FEW_POSITIVES:
        floor = _wilson(ap, size, confidence)
        lower, upper = min(lower, floor.lower), max(upper, floor.upper)
    return Interval(lower, upper)


def precision_size(counts: Counts, point: OperatingPoint) -> float:
    """The unweighted rows whose binomial spread equals that of the precision at this point."""
    if not point.tp + point.fp:
        return 0.0
    # Precision near 1 varies with the negatives that slip in, so their weight is what counts, and conversely.
    positive = counts.typical_positive_weight if counts.state.positive_squares else counts.typical_weight
    negative = counts.typical_negative_weight if counts.n_negative else counts.typical_weight
    return (point.tp + point.fp) / ((1 - point.precision) * positive + point.precision * negative)


def precision_interval(counts: Counts, point: OperatingPoint, confidence: float = 0.95) -> Interval:
    """Wilson's interval for the precision at a point of these counts."""
    return _wilson(point.precision, precision_size(counts, point), confidence)


def recall_interval(counts: Counts, point: OperatingPoint, confidence: float = 0.95) -> Interval:
    """Wilson's interval for the recall at a point of these counts."""
    return _wilson(point.recall, effective_positives(counts), confidence)
