"""Points of the curve. Each is exact: a recount with ``score >= threshold`` gives the same."""

from __future__ import annotations

import heapq
import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from .._histogram import Floats, State, dtypes, grid
from .counts import Counts
from .records import Curve, OperatingPoint


def _outline(points: Floats, size: int) -> NDArray[np.intp]:
    """Both ends of a path, and then again and again the point farthest from the outline so far."""
    kept = [0, points.shape[1] - 1]
    gaps: list[tuple[float, int, int, int]] = []

    def note_gap(start: int, stop: int) -> None:
        if stop - start > 1:
            chord = points[:, stop] - points[:, start]
            offsets = points[:, start + 1 : stop] - points[:, start, None]
            along = np.clip(chord @ offsets / (chord @ chord or 1.0), 0, 1)
            distance = np.square(offsets - np.outer(chord, along)).sum(axis=0)
            # The small term halves straight stretches, which keeps the splits balanced.
            distance += 1e-18 * np.minimum(np.arange(1, stop - start), np.arange(stop - start - 1, 0, -1))
            farthest = int(distance.argmax())
            heapq.heappush(gaps, (-distance[farthest], start, start + 1 + farthest, stop))

    note_gap(*kept)
    while len(kept) < size:
        _, start, split, stop = heapq.heappop(gaps)
        kept.append(split)
        note_gap(start, split)
        note_gap(split, stop)
    return np.sort(kept)


def precision_and_recall(counts: Counts) -> tuple[Floats, Floats]:
    with np.errstate(invalid="ignore", under="ignore"):
        return counts.tp / (counts.tp + counts.fp), counts.tp / (counts.tp[-1:] + counts.state.missed)


def curve(counts: Counts, max_points: int | None = None) -> Curve:
    with np.errstate(invalid="ignore", under="ignore"):
        rates = [*precision_and_recall(counts), counts.fp / counts.fp[-1:]]
        columns = [counts.thresholds, counts.tp, counts.fp, counts.fn, counts.tn, *rates]
        if max_points is None or max_points >= len(counts.tp):
            return Curve(*(column.copy() for column in columns))
        kept = _outline(np.nan_to_num(rates), max_points)
    return Curve(*(column[kept] for column in columns))


def point_after(counts: Counts, bins: int, threshold: float, exact: bool = True) -> OperatingPoint:
    """The point at which the top ``bins`` bins are predicted positive."""
    if not bins:
        return OperatingPoint(threshold, 0.0, 0.0, counts.n_positive, counts.n_negative, exact)
    tp, fp, fn, tn = (float(sums[bins - 1]) for sums in (counts.tp, counts.fp, counts.fn, counts.tn))
    return OperatingPoint(threshold, tp, fp, fn, tn, exact)


def locate(counts: Counts, thresholds: Floats) -> tuple[NDArray[np.intp], Floats, NDArray[np.bool_]]:
    """For each threshold: how many bins it predicts positive, where it then stands, and whether it stayed.

    One that falls inside an open bin moves to the nearer edge.
    """
    rounded = dtypes.round_nearest(thresholds, counts.state.dtype)
    ascending = counts.thresholds[::-1]
    below = np.searchsorted(ascending, rounded)
    bins, standing, exact = len(ascending) - below, thresholds.copy(), np.ones(len(thresholds), bool)
    inside = np.flatnonzero(below)
    inside = inside[counts.is_open[bins[inside]]]
    start = ascending[below[inside] - 1]
    end = counts.state._replace(keys=counts.state.keys[below[inside] - 1]).ends()
    cut = rounded[inside] < end
    inside, start, end = inside[cut], start[cut], end[cut]
    with np.errstate(over="ignore"):
        down = rounded[inside] - start <= end - rounded[inside]
    bins[inside] += down
    standing[inside], exact[inside] = np.where(down, start, end), False
    return bins, standing, exact


@lru_cache(maxsize=32)
def _ordinal(threshold: float, dtype: dtypes.ScoreDtype | None) -> int:
    return int(grid.to_ordinals(dtypes.round_nearest([threshold], dtype))[0])


@lru_cache(maxsize=32)
def _own_bin(
    threshold: float, dtype: dtypes.ScoreDtype | None, level: int, points: tuple[int, ...]
) -> tuple[int, bool, float, bool]:
    """The key of the threshold's bin, and what ``locate`` says if that bin has rows. No other bin matters."""
    around = np.array(points, np.int64)
    keys = grid.bin_keys(np.array([_ordinal(threshold, dtype)], np.int64), level, around)
    alone = State(None, (), level, keys, np.ones(1), np.ones(1), dtype, learned=around)
    bins, standing, exact = locate(Counts(alone), np.array([threshold], np.float64))
    return int(keys[0]), bool(bins[0]), float(standing[0]), bool(exact[0])


def at(counts: Counts, threshold: float) -> OperatingPoint:
    if math.isnan(threshold):
        raise InputValueError("threshold is NaN: pass a number")
    state, points = counts.state, counts.state.points
    after = points.searchsorted(_ordinal(threshold, state.dtype), "right")
    around = tuple(points[max(after - 1, 0) : after + 1].tolist())
    key, predicted, edge, exact = _own_bin(threshold, state.dtype, state.level, around)
    below = int(state.keys.searchsorted(key))
    if below < len(state.keys) and state.keys[below] == key:
        below += not predicted
    else:
        exact = True
    standing = float(threshold) if exact else edge
    sides = state.positive[below:], state.negative[below:], state.positive[:below], state.negative[:below]
    tp, fp, fn, tn = (float(np.add.reduce(side)) for side in sides)
    if state.fractional or tp + fp + fn + tn >= 2**53:
        # Such sums depend on their order, and must equal those of the curve.
        return point_after(counts, len(state.keys) - below, standing, exact)
    return OperatingPoint(standing, tp, fp, fn + state.missed, tn, exact)
