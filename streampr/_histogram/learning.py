"""Adaptive bins: the extra grid points that a histogram learns, and those that outlast a merge.

Until its first overflow a histogram is exact, so any points can be added to its grid. They only ever split
bins and never sway the level, so no choice made here can make a count or a bound untrue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from . import grid
from .grid import Floats, Keys
from .state import State, most_learned

#: Nothing is learned unless ``_crowding`` is expected to exceed this over the budget, or 2%.
_CROWDED = 60
#: The rows of each class that are looked at, for each point that may be learned.
_SAMPLE = 4
#: So few positives say little about where the later ones will fall.
_FEW = 100
_BINADE = 2.0**52

#: For the positives and the negatives: the ascending ordinals of evenly spaced rows, and the weight of all.
Sample = Sequence[tuple[Keys, float]]


def sample_size(max_bins: int) -> int:
    return max(_SAMPLE * most_learned(max_bins), 2048)


def learn(states: Sequence[State], max_bins: int) -> Keys:
    """The points that would keep apart the repeated scores and the crowded bands of these exact states."""
    return learn_from(_sample(states, sample_size(max_bins)), max_bins)


def learn_from(sample: Sample, max_bins: int) -> Keys:
    room = most_learned(max_bins)
    scores, positive, negative, rows = _tallied(sample)
    if len(scores) < 2:
        return grid.NO_PINS
    level = _final_level(scores, max_bins)
    if _crowding(grid.bin_keys(scores, level), level, positive, negative, rows) < min(
        _CROWDED / max_bins, 0.02
    ):
        return grid.NO_PINS
    share = positive / (positive.sum() + _FEW) + negative / (negative.sum() + _FEW)
    repeated = np.flatnonzero((positive + negative > 2) & (share * 4 * room > share.sum()))
    repeated = repeated[np.argsort(-share[repeated], kind="stable")[: room // 2]]
    whole = share.sum()
    share[repeated] = 0
    # Between quantiles take the coarsest point of the grid, on which other shards and panes will agree.
    count = int((room - len(repeated)) * min(2 * share.sum() / whole, 1))
    running = np.cumsum(share)
    ends = grid.distinct(scores[np.searchsorted(running, np.arange(count + 1) / (count + 1) * running[-1])])
    points = grid.distinct(scores[repeated], grid.coarsest_between(ends[:-1], ends[1:]))
    return points[grid.is_open(points, min(level + 3, grid.MAX_LEVEL))]


def _sample(states: Sequence[State], size: int) -> Sample:
    keys = np.concatenate([state.keys for state in states]) if len(states) > 1 else states[0].keys
    sample = []
    for sides, squares in (
        ([state.positive for state in states], sum(state.positive_squares for state in states)),
        ([state.negative for state in states], sum(state.negative_squares for state in states)),
    ):
        running = np.cumsum(np.concatenate(sides) if len(sides) > 1 else sides[0])
        total = float(running[-1]) if len(running) else 0.0
        count = max(min(size, round(Fraction(total) ** 2 / squares)), 1) if total and squares else 0
        picked = keys[np.searchsorted(running, (np.arange(count) + 0.5) / max(count, 1) * total)]
        sample.append((np.sort(picked) if len(states) > 1 else picked, total))
    return sample


def _tallied(sample: Sample) -> tuple[Keys, Floats, Floats, tuple[float, float]]:
    """The different scores, each class's rows on them, and what a row of each class weighs, at most 1."""
    rows = np.concatenate([picked for picked, _ in sample])
    order = np.argsort(rows, kind="stable")  # which merges the two runs
    starts = grid.run_starts(rows[order])
    edges = np.append(starts, len(rows))
    positive = np.diff(np.append(0, np.cumsum(order < len(sample[0][0])))[edges]).astype(np.float64)
    units = [total / max(len(picked), 1) for picked, total in sample]
    most = max(units) or 1
    return rows[order[starts]], positive, np.diff(edges) - positive, (units[0] / most, units[1] / most)


def _final_level(scores: Keys, max_bins: int) -> int:
    """Where a long stream of such scores will end: it fills the gaps between them, and hits grid points."""
    covered = float(np.minimum(np.diff(grid.positions(scores)), _BINADE).sum())
    return min(max(math.ceil(math.log2(2 * covered / max_bins + 1)), 1), grid.MAX_LEVEL)


def _crowding(
    keys: Keys, level: int, positive: Floats, negative: Floats, units: tuple[float, float]
) -> float:
    """How much of a row's rank is left open by the others in its bin: among all rows, or for a positive
    among those at or above it, whichever is more on average."""
    starts = grid.run_starts(keys)
    p, n = np.add.reduceat(positive, starts), np.add.reduceat(negative, starts)
    is_open = grid.is_open(keys[starts], level)
    hits, weight = p * units[0], p * units[0] + n * units[1]
    hits_above, above = np.cumsum(hits[::-1])[::-1], np.cumsum(weight[::-1])[::-1]
    with np.errstate(all="ignore"):
        of_all = (weight * weight - hits * units[0] - n * units[1] ** 2) / above[0] ** 2
        of_positives = p / (p.sum() + _FEW) * (weight - units[0]) / above * (1 - hits_above / above / 2)
    return float(max(np.nansum(of_all[is_open]), np.nansum(of_positives[is_open & (n > 0)])))


def shared_points(states: Sequence[State], max_bins: int) -> Keys:
    """The points for the sum of states that are not all exact: those that split no bin of any of them."""
    exact = [state for state in states if not state.level]
    offered = [state.learned for state in states]
    if sum(len(state.keys) for state in exact) > most_learned(max_bins):
        offered.append(learn(exact, max_bins))
    points = grid.distinct(*offered)
    for state in states:
        if state.level and len(points):
            points = points[~state.splits(points)]
    if len(points) > most_learned(max_bins):
        points = np.sort(points[np.argsort(-_weight_around(points, states))[: most_learned(max_bins)]])
    return points


def _weight_around(points: Keys, states: Sequence[State]) -> Floats:
    """For each point, the weight from the point before it up to the point after it."""
    between = np.zeros(len(points) + 1)
    for state in states:
        places = np.searchsorted(points, state.keys, "right")
        between += np.bincount(places, state.positive + state.negative, len(between))
    return between[:-1] + between[1:]
