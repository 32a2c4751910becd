"""Comparing histograms that need not share a grid, by the range of scores that each bin covers."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .._histogram import Floats, Keys, State, grid

#: One score stands for a bin if it has this share of a witness's rows there, and at least so many of them.
_TIE_SHARE, _TIE_ROWS = 0.9, 30
#: Bins with less of a histogram's weight leave too little open to be worth an assumption.
_HEAVY_SHARE = 0.002


def last_keys(state: State) -> Keys:
    """The ordinal of the highest score that each bin can hold."""
    if not state.level:
        return state.keys
    return np.where(state.is_open(), grid.point_above(state.keys, state.level, state.points) - 1, state.keys)


def weight_up_to(state: State, ordinals: Keys, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The least and the most weight that can lie at or below each of these scores."""
    running = np.append(0.0, np.cumsum(state.positive + state.negative if weights is None else weights))
    surely, perhaps = (np.searchsorted(keys, ordinals, "right") for keys in (last_keys(state), state.keys))
    return running[surely], running[perhaps]


def with_ties(state: State, witnesses: Iterable[State]) -> tuple[State, list[float]]:
    """The state with heavy open bins taken as one repeated score, and those scores, heaviest first.

    Counts cannot tell one repeated score from a narrow band of scores. A witness can: it is other rows of
    the same model, in finer bins. A bin is closed only if nearly all of a witness's rows there are tied.
    """
    weight, keys, ends = state.positive + state.negative, state.keys.copy(), last_keys(state)
    heavy = np.flatnonzero((ends > keys) & (weight > _HEAVY_SHARE * weight.sum()))
    unsettled, closed = set(heavy.tolist()), []
    for witness in witnesses if unsettled else ():
        seen, seen_ends = witness.positive + witness.negative, last_keys(witness)
        row = float(witness.positive_squares + witness.negative_squares) / (float(seen.sum()) or 1.0)
        for place in sorted(unsettled):
            first, stop = (
                np.searchsorted(seen_ends, keys[place]),
                np.searchsorted(witness.keys, ends[place], "right"),
            )
            there = seen[first:stop]
            if not there.any() or there.sum() < _TIE_ROWS * row:
                continue
            top = first + int(there.argmax())
            if seen[top] < _TIE_SHARE * there.sum():
                unsettled.remove(place)
            elif seen_ends[top] == witness.keys[top]:
                unsettled.remove(place)
                keys[place] = witness.keys[top]
                closed.append(place)
        if not unsettled:
            break
    ties = keys[sorted(closed, key=lambda place: -weight[place])]
    return state._replace(keys=keys, learned=np.union1d(state.learned, ties)), grid.to_scores(ties).tolist()
