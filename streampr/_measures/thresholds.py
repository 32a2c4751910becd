"""Precision along the threshold axis and down the ranking, and the choice of a threshold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats
from .counts import Counts
from .curve import locate, point_after, precision_and_recall
from .records import OperatingPoint, fbeta_terms
from .results import ratio
from .step_ap import Bounded


def _within_limits(
    tp: Floats, fp: Floats, fn: Floats, tn: Floats, limits: Sequence[float | None]
) -> NDArray[np.bool_]:
    """The rates are computed as ``OperatingPoint`` does, so a point meets the limits to the bit."""
    min_precision, min_recall, max_fpr = limits
    allowed = np.ones(len(tp), bool)
    with np.errstate(invalid="ignore", under="ignore"):
        if min_precision:
            allowed &= tp / (tp + fp) >= min_precision
        if min_recall:
            allowed &= tp / (tp + fn) >= min_recall
        if max_fpr is not None:
            allowed &= (fp == 0) | (fp / (fp + tn) <= max_fpr)
    return allowed


def best_threshold(
    counts: Counts, beta: float, min_precision: float | None, min_recall: float | None, max_fpr: float | None
) -> OperatingPoint | None:
    if not (counts.n_positive and len(counts.tp)):
        return None
    tp, fp, fn = counts.tp, counts.fp, counts.fn
    allowed = _within_limits(tp, fp, fn, counts.tn, (min_precision, min_recall, max_fpr))
    with np.errstate(invalid="ignore", under="ignore"):
        if min_precision is not None or max_fpr is not None:
            merit = tp
        elif min_recall is not None:
            merit = tp / (tp + fp)
        else:
            merit = np.nan_to_num(np.divide(*fbeta_terms(tp, fp, fn, beta)))
            # Equal F-scores of different counts can come out a few floats apart.
            merit = merit >= merit.max() * (1 - 1e-15)
    if not allowed.any():
        return None
    best = int(np.where(allowed, merit, -1).argmax())
    return point_after(counts, best + 1, float(counts.thresholds[best]))


def cheapest_threshold(
    counts: Counts, cost_fp: float, cost_fn: float, *limits: float | None
) -> OperatingPoint | None:
    """Flagging nothing is a candidate too, as the threshold infinity, unless a score reaches that."""
    if not len(counts.tp):
        return None
    thresholds = np.append(math.inf, counts.thresholds)
    tp, fp = np.append(0.0, counts.tp), np.append(0.0, counts.fp)
    fn, tn = np.append(counts.n_positive, counts.fn), np.append(counts.n_negative, counts.tn)
    allowed = _within_limits(tp, fp, fn, tn, limits)
    allowed[0] &= thresholds[1] < math.inf
    if not allowed.any():
        return None
    larger = max(cost_fp, cost_fn)
    with np.errstate(under="ignore"):
        costs = np.where(allowed, cost_fp / larger * fp + cost_fn / larger * fn, math.inf)
        # Equal costs of different counts can come out a few floats apart.
        best = int((costs <= costs.min() * (1 + 1e-15)).argmax())
    return point_after(counts, best, float(thresholds[best]))


def rate_at(counts: Counts, metric: str, threshold: float) -> Bounded:
    """Precision, recall or F1, with certain bounds: a threshold in an open bin may flag any of its rows."""
    (bins,), (standing,), (exact,) = locate(counts, np.array([threshold], np.float64))
    rate = getattr(point_after(counts, bins, threshold), metric)
    if exact:
        return Bounded(rate, rate, rate)
    bins -= standing <= threshold
    few, many = point_after(counts, bins, threshold), point_after(counts, bins + 1, threshold)
    corners = replace(few, fp=many.fp), replace(many, fp=few.fp)
    rates = [value for corner in corners if not math.isnan(value := getattr(corner, metric))] or [math.nan]
    # The nearer edge may flag nothing, though the raw rows can have a precision there.
    return Bounded(getattr(many, metric) if math.isnan(rate) else rate, min(rates), max(rates))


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
