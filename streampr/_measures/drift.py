"""How far two streams' scores lie apart, whatever their labels. Only the order of the scores matters."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._histogram import Floats, State, merge_states
from .counts import Counts

_BUCKETS = 10


class Drift(NamedTuple):
    ks: float  # the largest gap between the two cumulative distributions, over the bins' edges
    ks_p_value: float
    psi: float  # the population stability index, over the reference's deciles
    js_distance: float  # the root of the Jensen-Shannon divergence in bits, over the same


def _as_one_class(state: State, positive: bool) -> State:
    weight, nothing = state.positive + state.negative, np.zeros(len(state.keys))
    squares = state.positive_squares + state.negative_squares
    return state._replace(
        positive=weight if positive else nothing,
        negative=nothing if positive else weight,
        positive_squares=squares * positive,
        negative_squares=squares * (not positive),
        missed=0.0,
    )


def _kolmogorov_tail(x: float) -> float:
    if x < 0.2:
        return 1.0
    return min(max(2 * sum((-1) ** (k - 1) * math.exp(-2 * (k * x) ** 2) for k in range(1, 101)), 0.0), 1.0)


def _bits(shares: Floats, middle: Floats) -> float:
    present = shares > 0
    return float((shares[present] * np.log2(shares[present] / middle[present])).sum())


def score_drift(reference: State, current: State) -> Drift:
    """NaN throughout if either is empty."""
    if not (len(reference.keys) and len(current.keys)):
        return Drift(*[math.nan] * 4)
    # As the two classes of one histogram, they share a grid.
    both = Counts(merge_states([_as_one_class(reference, True), _as_one_class(current, False)]))
    old, new = both.state.positive / both.n_positive, both.state.negative / both.n_negative
    old_rows, new_rows = (
        both.n_positive / both.typical_positive_weight,
        both.n_negative / both.typical_negative_weight,
    )
    below = np.cumsum(old)
    ks = min(float(np.abs(below - np.cumsum(new)).max()), 1.0)

    # A bucket ends with the bin that completes a decile; a score that holds a decile alone is a bucket.
    ends = np.searchsorted(below, np.arange(1, _BUCKETS) / _BUCKETS - 1e-12) + 1
    starts = np.unique(np.concatenate([[0], ends, np.flatnonzero(old > 1 / _BUCKETS)]))
    old, new = (np.add.reduceat(side, starts[starts < len(below)]) for side in (old, new))
    middle = (old + new) / 2
    divergence = (_bits(old, middle) + _bits(new, middle)) / 2
    # An empty bucket counts as half a row of the larger sample, which keeps the index finite.
    old, new = (np.where(side > 0, side, 0.5 / max(old_rows, new_rows, 1)) for side in (old, new))
    return Drift(
        ks,
        _kolmogorov_tail(ks * math.sqrt(old_rows * new_rows / (old_rows + new_rows))),
        float(((new - old) * np.log(new / old)).sum()),
        math.sqrt(min(max(divergence, 0.0), 1.0)),
    )
