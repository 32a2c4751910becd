"""The exact curve and step AP of rows that are all in memory, by sorting.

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
    predicted: Floats

    def precision(self) -> Floats:
        """0 where negative weights cancel what is predicted."""
        return np.divide(self.tp, self.predicted, out=np.zeros(len(self.tp)), where=self.predicted != 0)


def _run_starts(ascending: NDArray[Any]) -> NDArray[np.intp]:
    starts = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=starts[1:])
    return np.flatnonzero(starts)


def _weighted_counts(positive: Mask, scores: NDArray[Any], weights: Floats) -> ExactCounts:
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order]
    starts, hits = _run_starts(scores), weights * positive[order]
    tp, fp = (np.cumsum(side[::-1])[::-1][starts] for side in (hits, weights - hits))
    return ExactCounts(scores[starts], tp, tp + fp)


def exact_counts(positive: Mask, scores: NDArray[Any], weights: Floats | None) -> ExactCounts:
    """A threshold for each distinct score."""
    if weights is not None:
        return _weighted_counts(positive, scores, weights)
    everything, hits = np.sort(scores), np.sort(scores.compress(positive))
    starts = _run_starts(everything)
    thresholds = everything[starts]
    tp = np.subtract(len(hits), np.searchsorted(hits, thresholds), dtype=np.float64)
    return ExactCounts(thresholds, tp, np.subtract(len(scores), starts, dtype=np.float64))


def _counts_at_positives(positive: Mask, scores: NDArray[Any]) -> ExactCounts:
    """Only the thresholds that gain recall, which are all that AP needs."""
    hits = np.sort(scores.compress(positive))
    starts = _run_starts(hits)
    thresholds = hits[starts]
    predicted = np.subtract(len(scores), np.searchsorted(np.sort(scores), thresholds), dtype=np.float64)
    return ExactCounts(thresholds, np.subtract(len(hits), starts, dtype=np.float64), predicted)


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
        counts = ExactCounts(counts.thresholds[kept], counts.tp[kept], counts.predicted[kept])
    recall = counts.tp / counts.tp[0] if counts.tp[0] else np.ones(len(counts.tp))
    return np.append(counts.precision(), 1.0), np.append(recall, 0.0), counts.thresholds
