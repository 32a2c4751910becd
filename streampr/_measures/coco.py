"""COCO's AP of one class at every IoU threshold, with bounds that hold for any order of the rows in a bin.

It is the mean, over 101 recalls, of the best precision at that recall or beyond. Precision is highest if a
bin's positives come first and lowest if they come last; the estimate spreads them evenly among its negatives.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._histogram import Floats, Keys, State, grid, store
from .areas import COCO_RECALLS

_ROUNDING = 1e-13


def coco_ap(matched: Sequence[State], false: State, truths: int) -> tuple[Floats, Floats]:
    """``(3, thresholds)`` of estimate, lower and upper bound; and the recall at each threshold.

    ``matched`` has a state for each threshold. ``false`` holds the rows that are negative at all of them.
    """
    level = max(false.level, *(state.level for state in matched))
    lengths = np.array([len(state.keys) for state in matched], np.int64)
    keys, positive, negative = map(
        np.concatenate, zip(*((s.keys, s.positive, s.negative) for s in matched), strict=True)
    )
    bins = grid.bin_keys(keys, level) if level else keys, positive, negative
    always = (
        grid.bin_keys(false.keys, level) if level > false.level else false.keys,
        false.positive,
        false.negative,
    )
    sums = np.empty((len(matched), 4))
    (store.native.coco_ap if store.native else _sum_precisions)(
        *bins, *always, lengths, _hits_needed(truths), sums
    )
    ap = sums[:, :3] * (np.array([1, 1 - _ROUNDING, 1 + _ROUNDING]) / len(COCO_RECALLS))
    return np.minimum(ap.T, 1.0), sums[:, 3] / truths


def _sum_precisions(
    keys: Keys,
    positive: Floats,
    negative: Floats,
    false_keys: Keys,
    _: Floats,
    false: Floats,
    lengths: Keys,
    needed: Floats,
    sums: Floats,
) -> None:
    """For each threshold's run of keys, which may repeat: the three sums over the recalls, and the hits."""
    for out, stop, length in zip(sums, np.cumsum(lengths), lengths, strict=True):
        own = slice(stop - length, stop)
        places = np.unique(-np.append(keys[own], false_keys), return_inverse=True)[1]
        n = np.bincount(places, np.append(negative[own], false))
        p = np.bincount(places[:length], positive[own], len(n))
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
        out[:] = *best.sum(axis=1), p.sum()


def _hits_needed(truths: int) -> Floats:
    """For each of the recalls, the fewest hits whose recall, rounded as a float, reaches it."""
    needed = np.ceil(COCO_RECALLS * truths)
    needed -= (needed - 1) / truths >= COCO_RECALLS
    needed += needed / truths < COCO_RECALLS
    return np.maximum(needed, 1)
