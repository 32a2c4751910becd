"""Precision along the threshold axis and down the ranking, and the choice of a threshold."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._histogram import Floats
from .counts import Counts
from .curve import locate, point_after, precision_and_recall
from .results import OperatingPoint, fbeta_terms, ratio


def best_threshold(
    counts: Counts, beta: float, min_precision: float | None, min_recall: float | None, max_fpr: float | None
) -> OperatingPoint | None:
    """The rates are computed as ``OperatingPoint`` does, so the point meets the limits to the bit."""
    if not (counts.n_positive and len(counts.tp)):
        return None
    tp, fp, fn = counts.tp, counts.fp, counts.fn
    with np.errstate(invalid="ignore", under="ignore"):
        precision, recall = tp / (tp + fp), tp / (tp + fn)
        allowed = (precision >= (min_precision or 0)) & (recall >= (min_recall or 0))
        if max_fpr is not None:
            allowed &= (fp == 0) | (fp / (fp + counts.tn) <= max_fpr)
        if min_precision is not None or max_fpr is not None:
            merit = tp
        elif min_recall is not None:
            merit = precision
        else:
            merit = np.nan_to_num(np.divide(*fbeta_terms(tp, fp, fn, beta)))
            # Equal F-scores of different counts can come out a few floats apart.
            merit = merit >= merit.max() * (1 - 1e-15)
    if not allowed.any():
        return None
    best = int(np.where(allowed, merit, -1).argmax())
    return point_after(counts, best + 1, float(counts.thresholds[best]))


def mean_precision(counts: Counts, thresholds: Floats) -> float:
    """The mean over those thresholds that some row reaches. NaN if there is none."""
    bins = locate(counts, thresholds)[0]
    bins = bins[bins > 0]
    return ratio(float(precision_and_recall(counts)[0][bins - 1].sum()), len(bins))


def integrated_precision(counts: Counts, low: float, high: float) -> float:
    """The mean height of precision over the part of [low, high] that some row reaches. NaN if none is."""
    with np.errstate(invalid="ignore", under="ignore"):
        # The threshold above which each bin is no longer predicted positive: for an open one, its middle.
        middles = counts.thresholds / 2 + counts.state.ends()[::-1] / 2
        edges = np.where(counts.is_open & np.isfinite(middles), middles, counts.thresholds)
        edges = np.append(np.clip(edges, low, high), low)
        lengths = -np.diff(edges if math.isfinite(high - low) else edges / 2)
        if not lengths.any():
            return math.nan
        return float(np.average(precision_and_recall(counts)[0], weights=lengths / lengths.max()))


def hits_in_top(counts: Counts, ks: Sequence[float]) -> Floats:
    """The positive weight in the top k of weight. A bin that k cuts gives its share: the mean over orders."""
    return np.interp(ks, np.append(0.0, counts.tp + counts.fp), np.append(0.0, counts.tp))


def precision_in_top(counts: Counts, k: int) -> float:
    """Precision in the top k of weight, or in all the rows if they weigh less. NaN with no rows."""
    taken = min(float(k), float(counts.tp[-1] + counts.fp[-1])) if len(counts.tp) else 0.0
    return ratio(min(float(hits_in_top(counts, [taken])[0]), taken), taken)
