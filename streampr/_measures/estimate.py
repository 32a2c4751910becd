"""The AP to expect from scores without labels, if a score still means what it meant in a labelled reference.

An isotonic fit of the reference gives each score a chance of being positive. Every row then counts as that
much of a positive and the rest of a negative. A change in what scores mean cannot be seen this way.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._histogram import Floats, Keys, State, grid
from .confidence import ap_interval, normal_quantile
from .counts import Counts
from .curve import at
from .ranges import last_keys
from .shortfall import UNKNOWN, Reading
from .step_ap import step_ap

_DRAWS = 200


class Expected(NamedTuple):
    average_precision: Reading = UNKNOWN
    prevalence: float = math.nan
    precision: float = math.nan
    recall: float = math.nan


class _Fit(NamedTuple):
    """Ascending keys at which the chance steps up, and the reference's weights from each to the next."""

    keys: Keys
    positive: Floats
    weight: Floats

    def steps_of(self, keys: Keys) -> Keys:
        return np.maximum(np.searchsorted(self.keys, keys, "right") - 1, 0)


def _isotonic(reference: State) -> _Fit:
    """Adjacent violators are pooled, a whole run of them at a time."""
    fit = _Fit(reference.keys, reference.positive, reference.positive + reference.negative)
    while not (rises := np.diff(fit.positive / fit.weight, prepend=-1.0) > 0).all():
        starts = np.flatnonzero(rises)
        fit = _Fit(
            fit.keys[starts], np.add.reduceat(fit.positive, starts), np.add.reduceat(fit.weight, starts)
        )
    return fit


def _chances(fit: _Fit, reference: State, current: State) -> Floats:
    """A bin that spans several steps of the fit takes their mean over the reference's rows there."""
    chances, weight = fit.positive / fit.weight, reference.positive + reference.negative
    running = [
        np.append(0.0, np.cumsum(each)) for each in (weight * chances[fit.steps_of(reference.keys)], weight)
    ]
    ends = last_keys(current)
    lowest, highest = (chances[fit.steps_of(keys)] for keys in (current.keys, ends))
    first, stop = reference.keys.searchsorted(current.keys), reference.keys.searchsorted(ends, "right")
    positive, rows = (each[stop] - each[first] for each in running)
    return np.clip(positive / np.where(rows > 0, rows, math.inf), lowest, highest)


def _error_of_fit(fit: _Fit, row: float, current: State) -> float:
    """The standard error that the reference's few labels give the estimate, by drawing each step's chance."""
    weight = np.bincount(fit.steps_of(current.keys), current.positive + current.negative, len(fit.keys))[::-1]
    seen = fit.positive[::-1] / row, (fit.weight - fit.positive)[::-1].clip(0) / row
    positive = weight * np.random.default_rng(0).beta(seen[0] + 0.5, seen[1] + 0.5, (_DRAWS, len(weight)))
    midway = (positive.cumsum(axis=1) - positive / 2) / np.maximum(weight.cumsum() - weight / 2, math.ulp(0))
    return float(((positive * midway).sum(axis=1) / positive.sum(axis=1)).std())


def _optimism(fit: _Fit, reference: State) -> float:
    """How far the fit flatters the reference's own AP, by following the luck of its few labels."""
    weight = reference.positive + reference.negative
    positive = weight * (fit.positive / fit.weight)[fit.steps_of(reference.keys)]
    fitted = Counts(reference._replace(positive=positive, negative=weight - positive))
    ties = (each.mean_over_positives(each.tp / (each.tp + each.fp)) for each in (fitted, Counts(reference)))
    return max(next(ties) - next(ties), 0.0)


def _as_coarse_as(reference: State, expected: State) -> State:
    """Inside an open bin of the reference, nothing tells which scores are the positive ones."""
    below = np.maximum(np.searchsorted(reference.keys, expected.keys, "right") - 1, 0)
    inside = (reference.keys[below] <= expected.keys) & (expected.keys <= last_keys(reference)[below])
    keys = np.where(inside, reference.keys[below], expected.keys)
    starts = grid.run_starts(keys)
    positive, negative = (np.add.reduceat(side, starts) for side in (expected.positive, expected.negative))
    return expected._replace(
        keys=keys[starts],
        positive=positive,
        negative=negative,
        level=reference.level,
        pins=reference.pins,
        learned=reference.learned,
    )


def expected_performance(
    reference: State, current: State, threshold: float | None = None, confidence: float = 0.95
) -> Expected:
    """NaN throughout unless there are scores and the reference has both classes."""
    if not (reference.positive.any() and reference.negative.any() and len(current.keys)):
        return Expected()
    fit, weight = _isotonic(reference), current.positive + current.negative
    positive = weight * _chances(fit, reference, current)
    negative, row = weight - positive, Fraction(Counts(current).typical_weight)
    counts = Counts(
        current._replace(
            positive=positive,
            negative=negative,
            fractional=True,
            positive_squares=row * Fraction(float(positive.sum())),
            negative_squares=row * Fraction(float(negative.sum())),
            squares=None,
        )
    )
    ap, coarse = step_ap(counts), step_ap(Counts(_as_coarse_as(reference, counts.state)))
    lower, upper = ap_interval(counts, confidence)
    of_fit = normal_quantile(confidence) * _error_of_fit(fit, Counts(reference).typical_weight, current)
    least, most = min(ap.lower, coarse.lower), max(ap.upper, coarse.upper)
    down, up = (math.hypot(end - ap.estimate, of_fit) for end in (lower, upper))
    down += _optimism(fit, reference)
    reading = Reading(ap.estimate, least, most, min(down, least), min(up, 1 - most))
    point = None if threshold is None else at(counts, threshold)
    rates = () if point is None else (point.precision, point.recall)
    return Expected(reading, float(positive.sum() / weight.sum()), *rates)
