"""COCO's AP of one class at every IoU threshold, with bounds that hold for any order of the rows in a bin.

It is the mean, over 101 recalls, of the best precision at that recall or beyond. Precision is highest if a
bin's positives come first and lowest if they come last; the estimate spreads them evenly among its negatives.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._histogram import Floats, Keys, State, grid
from .areas import COCO_RECALLS

_ROUNDING = 1e-13


def coco_ap(matched: Sequence[State], false: State, truths: int) -> tuple[Floats, Floats]:
    """``(3, thresholds)`` of estimate, lower and upper bound; and the recall at each threshold.

    ``matched`` has a state for each threshold. ``false`` holds the rows that are negative at all of them.
    """
    level = max(false.level, *(state.level for state in matched))
    rows = np.repeat(np.arange(len(matched)), [len(state.keys) for state in matched])
    keys = np.concatenate([state.keys[::-1] for state in matched])
    p = np.concatenate([state.positive[::-1] for state in matched])
    n = np.concatenate([state.negative[::-1] for state in matched])
    if not p.any():
        return np.zeros((3, len(matched))), np.zeros(len(matched))
    if level:
        keys = grid.bin_keys(keys, level)
        starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (rows[1:] != rows[:-1])))
        rows, keys, p, n = rows[starts], keys[starts], np.add.reduceat(p, starts), np.add.reduceat(n, starts)
    found, negatives = (np.bincount(rows, side, len(matched)) for side in (p, n))
    found_before = np.cumsum(found) - found
    false_above = np.cumsum(n) - n - (np.cumsum(negatives) - negatives)[rows]
    with_hits = np.flatnonzero(p)
    rows, keys, p, n, false_above = (each[with_hits] for each in (rows, keys, p, n, false_above))
    running = np.cumsum(p)
    hits_above = running - p - found_before[rows]

    always_keys = grid.bin_keys(false.keys, level) if level > false.level else false.keys
    always_from = np.append(np.cumsum(false.negative[::-1])[::-1], 0.0)
    at_or_above, above = (always_from[np.searchsorted(always_keys, keys, side)] for side in ("left", "right"))
    n, false_above = n + at_or_above - above, false_above + above

    def precision(bins: slice | Keys, hit: Floats | float, early: Floats | float) -> Floats:
        """At a bin's ``hit``-th positive, with this share of the bin's negatives before it."""
        hits = hits_above[bins] + hit
        return hits / (hits + false_above[bins] + n[bins] * early)

    every = slice(None)
    last = np.array([precision(every, p, p / (p + 1)), precision(every, p, 1.0), precision(every, p, 0.0)])
    peaks = last.copy()
    np.maximum(peaks[0], precision(every, 1.0, 1 / (p + 1)), out=peaks[0])
    # Laid out a threshold a row and padded with zeros, the best of the later bins is a running maximum.
    places = np.arange(len(p)) - np.searchsorted(rows, rows)
    later = np.zeros((3, len(matched), places.max() + 2))
    later[:, rows, places] = peaks
    later = np.maximum.accumulate(later[..., ::-1], axis=2)[..., ::-1]

    needed = _hits_needed(truths)
    threshold, recall = np.nonzero(needed <= found[:, None])
    bins = np.searchsorted(running, found_before[threshold] + needed[recall])
    best = np.maximum(last[:, bins], later[:, threshold, places[bins] + 1])
    hit = needed[recall] - hits_above[bins]
    np.maximum(best[0], precision(bins, hit, hit / (p[bins] + 1)), out=best[0])
    ap = np.array([np.bincount(threshold, each, len(matched)) for each in best]) / len(needed)
    return np.minimum(ap * [[1], [1 - _ROUNDING], [1 + _ROUNDING]], 1.0), found / truths


def _hits_needed(truths: int) -> Floats:
    """For each of the recalls, the fewest hits whose recall, rounded as a float, reaches it."""
    needed = np.ceil(COCO_RECALLS * truths)
    needed -= (needed - 1) / truths >= COCO_RECALLS
    needed += needed / truths < COCO_RECALLS
    return np.maximum(needed, 1)
