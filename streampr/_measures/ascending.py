"""Curves as torchmetrics lays them out, with the first rate ascending or nearly so, and points read off them.

A curve has a point for each bin, or for each of the pinned thresholds that are asked for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import MAX_BINS, Floats, State, dtypes, merge_states
from .counts import Counts


class Rates(NamedTuple):
    """Precision and recall, or the false and the true positive rate."""

    x: NDArray[Any]
    y: NDArray[Any]
    thresholds: Floats


def _at(counts: Counts, pins: Floats | None) -> tuple[Floats, Floats, Floats]:
    """True positives, false positives and thresholds: ascending, or in the order of the pins."""
    thresholds, tp, fp = counts.thresholds[::-1], counts.tp[::-1], counts.fp[::-1]
    if pins is None:
        return tp, fp, thresholds
    first = np.searchsorted(thresholds, dtypes.round_nearest(pins, counts.state.dtype))
    return np.append(tp, 0.0)[first], np.append(fp, 0.0)[first], pins


def precision_recall(counts: Counts, pins: Floats | None = None) -> Rates:
    """Thresholds ascend, and the rates end with an extra point of precision 1 and recall 0."""
    tp, fp, thresholds = _at(counts, pins)
    with np.errstate(invalid="ignore", under="ignore"):
        return Rates(np.append(tp / (tp + fp), 1.0), np.append(tp / counts.n_positive, 0.0), thresholds)


def roc(counts: Counts, pins: Floats | None = None) -> Rates:
    """Thresholds descend. Without pins it starts at (0, 0), with threshold 1, or inf if a score exceeds 1."""
    tp, fp, thresholds = (column[::-1] for column in _at(counts, pins))
    if pins is None:
        top = math.inf if (thresholds[:1] > 1).any() else 1.0
        tp, fp, thresholds = np.append(0.0, tp), np.append(0.0, fp), np.append(top, thresholds)
    # Over the running sums' own ends, so that the last point is (1, 1) with any weights.
    with np.errstate(invalid="ignore", under="ignore"):
        return Rates(fp / counts.fp[-1:].sum(), tp / (counts.tp[-1:].sum() + counts.state.missed), thresholds)


def pooled(states: Sequence[State]) -> State:
    """All classes as one ranking, with their budgets together."""
    budget = states[0].max_bins and min(states[0].max_bins * len(states), MAX_BINS)
    return merge_states([state._replace(max_bins=budget) for state in states])


def mean_curve(curves: Sequence[Rates]) -> Rates:
    """torchmetrics' macro curve: at every x that a class reaches, the mean of the classes' y.

    A class's y is read off the line through its points k - 1 and k, where k of its x are at most that one.
    That interpolates where x ascends, and may extrapolate elsewhere. Undefined curves stay out of the mean.
    """
    x = np.sort(np.concatenate([curve.x for curve in curves]))
    present = [c for c in curves if len(c.y) > 1 and not (np.isnan(c.y[0]) or np.isnan(c.x[-1]))]
    total = np.zeros(len(x))
    with np.errstate(all="ignore"):
        for xs, ys, _ in present:
            steps = np.diff(xs)
            slopes = np.where(steps == 0, 0.0, np.diff(ys) / steps)
            line = np.clip(np.searchsorted(np.sort(xs), x, "right") - 1, 0, len(steps) - 1)
            total += ys[line] + slopes[line] * (x - xs[line])
        y = total / len(present)
    return Rates(x, y, np.sort(np.concatenate([curve.thresholds for curve in curves])))


def equal_error_rate(fpr: NDArray[Any], tpr: NDArray[Any]) -> float:
    """The mean of the two error rates at the first point where they are nearest. NaN if there is none."""
    misses = 1 - tpr
    nearest = np.nan_to_num(np.abs(fpr - misses), nan=math.inf).argmin()
    return float(fpr[nearest] + misses[nearest]) / 2


def best_point(allowed: NDArray[np.bool_], *merits: NDArray[Any]) -> int | None:
    """The allowed point of the highest merit. Each further merit breaks ties, and then the first wins."""
    places = np.flatnonzero(allowed & ~np.isnan(merits[0]))
    if not len(places):
        return None
    for merit in merits:
        values = merit[places]
        places = places[values == values.max()]
    return int(places[0])
