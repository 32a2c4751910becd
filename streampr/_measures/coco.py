"""COCO's AP of each class at every IoU threshold, with bounds that hold for any order of the rows in a bin.

It is the mean, over 101 recalls, of the best precision at that recall or beyond. Precision is highest if a
bin's positives come first and lowest if they come last; the estimate spreads them evenly among its negatives.
"""

from __future__ import annotations

import numpy as np

from .._histogram import Floats, Keys, stack, store
from .areas import COCO_RECALLS

_ROUNDING = 1e-13


def coco_ap(matched: stack.Stack, false: stack.Stack, truths: Keys) -> tuple[Floats, Floats]:
    """``(3, classes, thresholds)`` of estimate, lower and upper bound; and ``(classes, thresholds)`` recalls.

    Each class has truths, a column of ``matched`` for each threshold, and a column of ``false`` with the rows
    that are negative at all of them.
    """
    levels = np.maximum(false.levels, matched.levels.reshape(len(truths), -1).max(axis=1))
    thresholds = len(matched.levels) // len(truths)
    matched, false = (
        each._replace(keys=each.binned(np.where(own > each.levels, own, 0)))
        for each, own in ((matched, levels.repeat(thresholds)), (false, levels))
    )
    sums, needed = np.empty((len(truths), thresholds, 4)), _hits_needed(truths[:, None])
    if store.native:
        store.native.coco_ap(*matched[1:], *false[1:], needed, sums)
    else:
        for own, threshold in np.ndindex(sums.shape[:2]):
            bins = matched.column(own * thresholds + threshold), false.column(own)
            sums[own, threshold] = _sum_precisions(*bins, needed[own])
    ap = sums[..., :3] * (np.array([1, 1 - _ROUNDING, 1 + _ROUNDING]) / len(COCO_RECALLS))
    return np.minimum(np.moveaxis(ap, -1, 0), 1.0), sums[..., 3] / truths[:, None]


def _sum_precisions(matched: stack.Column, false: stack.Column, needed: Floats) -> list[float]:
    """The three sums over the recalls, and the hits. Keys may repeat."""
    keys, positive, negative = map(np.concatenate, zip(matched, false, strict=True))
    places = np.unique(-keys, return_inverse=True)[1]
    p, n = np.bincount(places, positive), np.bincount(places, negative)
    p, n, misses = (each[p > 0] for each in (p, n, np.cumsum(n) - n))
    hits = np.cumsum(p)
    reached = needed[needed <= p.sum()]
    bins = np.searchsorted(hits, reached)
    last = hits / (hits + misses + n * [p / (p + 1), np.ones(len(p)), np.zeros(len(p))])
    peaks = np.append(last, np.zeros((3, 1)), axis=1)
    peaks[0, :-1] = np.maximum(last[0], (hits - p + 1) / (hits - p + 1 + misses + n / (p + 1)))
    best = np.maximum(last[:, bins], np.maximum.accumulate(peaks[:, ::-1], axis=1)[:, ::-1][:, bins + 1])
    early = (n / (p + 1))[bins] * (reached - (hits - p)[bins])
    best[0] = np.maximum(best[0], reached / (reached + misses[bins] + early))
    return [*best.sum(axis=1), p.sum()]


def _hits_needed(truths: Keys) -> Floats:
    """For each of the recalls, the fewest hits whose recall, rounded as a float, reaches it."""
    needed = np.ceil(COCO_RECALLS * truths)
    needed -= (needed - 1) / truths >= COCO_RECALLS
    needed += needed / truths < COCO_RECALLS
    return np.maximum(needed, 1)
