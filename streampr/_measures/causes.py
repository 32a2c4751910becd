"""Where a fall came from, and when it began."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from .._histogram import Floats, Keys, State, dtypes, grid, merge_states

_MAX_EDGES = 8192
#: The best of some dozens of places for a step shows a fall of 2.5 standard errors by chance alone.
_CLEAR = 3.5


def _on(edges: Keys, state: State) -> Floats:
    """Positive and negative weight from each edge up to the next, from the top score down."""
    places = len(edges) - np.maximum(np.searchsorted(edges, state.keys, "right"), 1)
    return np.array([np.bincount(places, side, len(edges)) for side in (state.positive, state.negative)])


def _metric(weights: Floats, metric: str, flagged: int) -> float:
    tp, fp = np.cumsum(weights, axis=1)
    with np.errstate(all="ignore"):
        if metric == "average_precision":
            return float(np.nansum(weights[0] * (tp / (tp + fp))) / tp[-1])
        hits, misses = weights[:, :flagged].sum(axis=1)
        return float(hits / (hits + misses if metric == "precision" else tp[-1]))


def contributions(
    whole: State,
    reference: State,
    slices: Iterable[tuple[State, State | None]],
    metric: str = "average_precision",
    threshold: float | None = None,
) -> list[float]:
    """For each slice, what the whole would regain if the slice were as in the reference, at its present size.

    ``slices`` are pairs of the present and the reference. One that the reference lacks is held to the whole
    reference. NaN where the metric is undefined.
    """
    if not (len(whole.keys) and len(reference.keys)):
        return [math.nan for _ in slices]
    edges = merge_states([whole, reference]).keys
    edges, flagged = edges[:: -(-len(edges) // _MAX_EDGES)], 0
    if threshold is not None:
        cut = grid.to_ordinals(dtypes.round_nearest([threshold], whole.dtype))
        edges = np.union1d(edges, cut)
        flagged = int((edges >= cut).sum())
    weights = _on(edges, whole)
    value, regained = _metric(weights, metric, flagged), []
    for now, then in slices:
        present, former = _on(edges, now), _on(edges, then if then and len(then.keys) else reference)
        mended = np.maximum(weights - present, 0) + former * (present.sum() / former.sum())
        regained.append(_metric(mended, metric, flagged) - value)
    return regained


def onset(values: Floats, sizes: Floats, limit: float) -> int | None:
    """The first step of the lower of two levels that fit a series best. Steps with NaN are passed over.

    None if the step is no more than noise, or the series never stood nearer to ``limit`` than to its present
    level: it fell before it begins.
    """
    steps = np.flatnonzero(~np.isnan(values) & (sizes > 0))
    if len(steps) < 2:
        return None
    size, weighed = np.cumsum(sizes[steps]), np.cumsum(sizes[steps] * values[steps])
    before, after = weighed[:-1] / size[:-1], (weighed[-1] - weighed[:-1]) / (size[-1] - size[:-1])
    falls = (before - after) * np.sqrt(size[:-1] * (size[-1] - size[:-1]) / size[-1])
    best = int(falls.argmax())
    misfit = values[steps] - np.where(np.arange(len(steps)) <= best, before[best], after[best])
    noise = math.sqrt(sizes[steps] @ np.square(misfit) / max(len(steps) - 2, 1))
    is_clear = falls[best] > _CLEAR * noise and before[best] > (after[best] + limit) / 2
    return int(steps[best + 1]) if is_clear else None
