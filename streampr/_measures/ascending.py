"""Curves as torchmetrics lays them out: thresholds ascending, and a last point of precision 1, recall 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._histogram import MAX_BINS, Floats, State, dtypes, merge_states
from .counts import Counts


class Ascending(NamedTuple):
    precision: Floats
    recall: Floats
    thresholds: Floats


def ascending_curve(counts: Counts, pins: Floats | None = None) -> Ascending:
    """A point for each bin, or for each of these pinned thresholds in the order given."""
    thresholds = counts.thresholds[::-1]
    tp, fp = counts.tp[::-1], counts.fp[::-1]
    if pins is not None:
        first = np.searchsorted(thresholds, dtypes.round_nearest(pins, counts.state.dtype))
        tp, fp, thresholds = np.append(tp, 0.0)[first], np.append(fp, 0.0)[first], pins
    with np.errstate(invalid="ignore", under="ignore"):
        return Ascending(np.append(tp / (tp + fp), 1.0), np.append(tp / counts.n_positive, 0.0), thresholds)


def pooled(states: Sequence[State]) -> State:
    """All classes as one ranking, with their budgets together."""
    budget = states[0].max_bins and min(states[0].max_bins * len(states), MAX_BINS)
    return merge_states([state._replace(max_bins=budget) for state in states])


def mean_curve(curves: Sequence[Ascending]) -> Ascending:
    """torchmetrics' macro curve: at every precision that a class reaches, the mean of the classes' recalls.

    A class's recall at precision x is read off the line through its points k - 1 and k, where k of its
    precisions are at most x. That interpolates where precision rises with the threshold, and may
    extrapolate elsewhere. Classes without positives stay out of the mean.
    """
    precision = np.sort(np.concatenate([curve.precision for curve in curves]))
    present = [curve for curve in curves if len(curve.recall) > 1 and not np.isnan(curve.recall[0])]
    total = np.zeros(len(precision))
    with np.errstate(all="ignore"):
        for xs, ys, _ in present:
            steps = np.diff(xs)
            slopes = np.where(steps == 0, 0.0, np.diff(ys) / steps)
            line = np.clip(np.searchsorted(np.sort(xs), precision, "right") - 1, 0, len(steps) - 1)
            total += ys[line] + slopes[line] * (precision - xs[line])
        recall = total / len(present)
    return Ascending(precision, recall, np.sort(np.concatenate([curve.thresholds for curve in curves])))
