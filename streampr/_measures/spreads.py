"""What a comparison takes in place of one histogram's jackknife: where rows have no groups, or classes."""

from __future__ import annotations

import math

import numpy as np

from . import confidence, curve
from .counts import Counts
from .jackknife import Jackknife, jackknife
from .step_ap import Bounded


def _variance(counts: Counts, metric: str, threshold: float | None) -> float:
    """Of one model's value, for independent rows."""
    if metric == "average_precision":
        return confidence.ap_standard_error(counts) ** 2
    if threshold is None:  # DeLong's, from each row's share of the other class that it outranks
        variance = 0.0
        sides = counts.positive / counts.n_positive, counts.negative / counts.n_negative
        sizes = confidence.effective_positives(counts), counts.n_negative / counts.typical_negative_weight
        for own, other, size in zip(sides, sides[::-1], sizes, strict=True):
            beaten = np.cumsum(other) - other / 2
            variance += float(own @ np.square(beaten - own @ beaten)) / size
        return variance
    point = curve.at(counts, threshold)
    sizes = confidence.precision_size(counts, point), confidence.recall_size(counts, point)
    if metric != "f1":
        rate = getattr(point, metric)
        return rate * (1 - rate) / (sizes[metric == "recall"] or math.nan)
    # F1 is 2J / (1 + J), where J is the share of true positives among all but the true negatives.
    share = point.f1 / (2 - point.f1)
    return 4 * share * (1 - share) / (1 + share) ** 4 / max(sizes)


def unpaired(counts: Counts, metric: str, threshold: float | None) -> Jackknife:
    """Groups that show no spread, so that all of it is the model's own variance."""
    alone, many = jackknife(counts.state, [], metric, threshold), np.ones(1000)
    variance = (
        0.0
        if math.isnan(alone.value.estimate)
        else _variance(counts, metric, threshold) + 0.5 / max(alone.size, 1) ** 2
    )
    return alone._replace(left_out=0 * many, weights=many, scarce_weights=many, unseen=variance)


def macro(classes: list[Jackknife], paired: bool) -> Jackknife:
    """The mean over the classes that have a value."""
    known = [each for each in classes if not math.isnan(each.value.estimate)]
    if len(known) < 2:
        return (known or classes)[0]
    # A class whose positives all lie in one group has no value without it. It then counts as a miss.
    left_out = np.mean([np.nan_to_num(each.left_out) for each in known], axis=0)
    return Jackknife(
        Bounded(*np.mean([each.value for each in known], axis=0).tolist()),
        left_out,
        known[0].weights,
        np.sum([each.scarce_weights for each in known], axis=0),
        known[0].scarce,
        sum(each.size for each in known),
        sum(each.unseen for each in known) / len(known) ** 2 * (1 if paired else 2),
        hash(tuple(each.fingerprint for each in known)),
        sum(each.crowding for each in known) / len(known),
        sum(each.floor for each in known) / len(known) ** 2,
    )
