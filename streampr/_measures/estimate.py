"""The AP to expect from scores without labels, if a score still means what it meant in a labelled reference.

An isotonic fit of the reference gives each score a chance of being positive. Every row then counts as that
much of a positive and the rest of a negative. A change in what scores mean cannot be seen this way.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._histogram import Floats, Keys, State
from .counts import Counts
from .step_ap import step_ap


class Expected(NamedTuple):
    average_precision: float
    prevalence: float


def _calibration(reference: State) -> tuple[Keys, Floats]:
    """Ascending keys at which the chance steps up, and the chances: adjacent violators are pooled."""
    steps: list[tuple[int, float, float]] = []
    weights = reference.positive + reference.negative
    for key, positive, weight in zip(
        reference.keys.tolist(), reference.positive.tolist(), weights.tolist(), strict=True
    ):
        while steps and steps[-1][1] / steps[-1][2] >= positive / weight:
            key, more_positive, more_weight = steps.pop()
            positive, weight = positive + more_positive, weight + more_weight
        steps.append((key, positive, weight))
    return np.array([step[0] for step in steps]), np.array([step[1] / step[2] for step in steps])


def expected_performance(reference: State, current: State) -> Expected:
    """NaN throughout unless there are scores and the reference has both classes."""
    if not (reference.positive.any() and reference.negative.any() and len(current.keys)):
        return Expected(math.nan, math.nan)
    keys, chances = _calibration(reference)
    chance = chances[np.maximum(np.searchsorted(keys, current.keys, "right") - 1, 0)]
    weight = current.positive + current.negative
    positive, negative = weight * chance, weight * (1 - chance)
    row = Fraction(Counts(current).typical_weight)
    counts = Counts(
        current._replace(
            positive=positive,
            negative=negative,
            fractional=True,
            positive_squares=row * Fraction(float(positive.sum())),
            negative_squares=row * Fraction(float(negative.sum())),
        )
    )
    return Expected(step_ap(counts).estimate, float(positive.sum() / weight.sum()))
