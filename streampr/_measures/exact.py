"""The exact curves, step AP and ROC AUC of rows that are all in memory, by sorting.

Unweighted rows need no permutation: sorting the scores' values, and again the positives', is several times
faster than an argsort. Scores are of any real dtype and not NaN. Weights may be negative, but not zero.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats

Mask = NDArray[np.bool_]


class ExactCounts(NamedTuple):
    """The weight at or above each threshold, thresholds ascending."""

    thresholds: NDArray[Any]
    tp: Floats
    fp: Floats

    def precision(self) -> Floats:
        """0 where negative weights cancel what is predicted."""
        predicted = self.tp + self.fp
        return np.divide(self.tp, predicted, out=predicted, where=predicted != 0)


def _run_starts(ascending: NDArray[Any]) -> NDArray[np.intp]:
    starts = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=starts[1:])
    return np.flatnonzero(starts)


def _weighted_counts(positive: Mask, scores: NDArray[Any], weights: Floats) -> ExactCounts:
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order]
    starts, hits = _run_starts(scores), weights * positive[order]
    tp, fp = (np.cumsum(side[::-1])[::-1][starts] for side in (hits, weights - hits))
    return ExactCounts(scores[starts], tp, fp)


def exact_counts(positive: Mask, scores: NDArray[Any], weights: Floats | None) -> ExactCounts:
    """A threshold for each distinct score."""
    if weights is not None:
        return _weighted_counts(positive, scores, weights)
    everything, hits = np.sort(scores), np.sort(scores.compress(positive))
    starts = _run_starts(everything)
    thresholds = everything[starts]
    tp = np.subtract(len(hits), np.searchsorted(hits, thresholds), dtype=np.float64)
    return ExactCounts(thresholds, tp, len(scores) - tp - starts)


def _counts_at_positives(positive: Mask, scores: NDArray[Any]) -> ExactCounts:
    """Only the thresholds that gain recall, which are all that AP needs."""
    hits = np.sort(scores.compress(positive))
    starts = _run_starts(hits)
    thresholds = hits[starts]
    tp = np.subtract(len(hits), starts, dtype=np.float64)
    return ExactCounts(thresholds, tp, len(scores) - tp - np.searchsorted(np.sort(scores), thresholds))


def exact_ap(positive: Mask, scores: NDArray[Any], weights: Floats | None) -> float | None:
    """None if the positives weigh nothing."""
    if weights is None:
        counts = _counts_at_positives(positive, scores)
    else:
        counts = _weighted_counts(positive, scores, weights)
    if not counts.tp[:1].any():
        return None
    gains = counts.tp - np.append(counts.tp[1:], 0.0)
    return max(float((gains * counts.precision()).sum() / counts.tp[0]), 0.0)


def exact_curve(counts: ExactCounts, corners_only: bool) -> tuple[Floats, Floats, NDArray[Any]]:
    """Precision and recall, which end with the extra point (1, 0), and the thresholds.

    With no positives recall is 1. ``corners_only`` keeps only the ends of each run of equal recall.
    """
    if corners_only:
        changes = counts.tp[1:] != counts.tp[:-1]
        kept = np.append(True, changes) | np.append(changes, True)
        counts = ExactCounts(counts.thresholds[kept], counts.tp[kept], counts.fp[kept])
    recall = counts.tp / counts.tp[0] if counts.tp[0] else np.ones(len(counts.tp))
    return np.append(counts.precision(), 1.0), np.append(recall, 0.0), counts.thresholds


def exact_roc(counts: ExactCounts, corners_only: bool) -> tuple[Floats, Floats, Floats]:
    """The false and true positive rates from (0, 0), and descending thresholds from inf.

    A rate whose class weighs nothing is NaN. ``corners_only`` drops the points between two equal steps.
    """
    thresholds, tp, fp = (column[::-1] for column in counts)
    if corners_only and len(tp) > 2:
        kept = np.concatenate([[True], (np.diff(tp, 2) != 0) | (np.diff(fp, 2) != 0), [True]])
        thresholds, tp, fp = thresholds[kept], tp[kept], fp[kept]
    fpr, tpr = (np.append(0.0, side) / (side[-1] if side[-1] > 0 else np.nan) for side in (fp, tp))
    return fpr, tpr, np.append(np.inf, thresholds.astype(np.float64))


def exact_roc_auc(positive: Mask, scores: NDArray[Any]) -> float:
    """Of unweighted rows of both classes: each row of the rarer class finds its place among the others."""
    hits, misses = np.sort(scores.compress(positive)), np.sort(scores.compress(~positive))
    few, others = (hits, misses) if len(hits) <= len(misses) else (misses, hits)
    below = np.searchsorted(others, few)
    tied = np.flatnonzero(others[np.minimum(below, len(others) - 1)] == few)
    halves = 2 * int(below.sum()) + int((np.searchsorted(others, few[tied], "right") - below[tied]).sum())
    pairs = 2 * len(hits) * len(misses)
    return (halves if few is hits else pairs - halves) / pairs
