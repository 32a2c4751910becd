"""How far two streams' scores lie apart, whatever their labels. Only the order of the scores matters.

Each stream keeps its own bins. Where a bin leaves a share undecided, the one that shows least drift is taken.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._histogram import Floats, Keys, State, grid
from .counts import Counts
from .ranges import last_keys, weight_up_to
from .shortfall import Reading

_BUCKETS = 10
#: Bins that leave more of the distance open than this are worth a word.
_BLUR = 0.02


class Drift(NamedTuple):
    ks: float  # the largest gap between the two cumulative distributions that the bins make certain
    ks_upper: float  # the largest that they allow
    ks_p_value: float
    psi: float  # the population stability index, over the reference's deciles
    js_distance: float  # the root of the Jensen-Shannon divergence in bits, over the same
    noise: float  # the root of 1/n + 1/m, by which sampling moves these

    @property
    def is_blurred(self) -> bool:
        return self.ks_upper - self.ks > _BLUR


def _kolmogorov_tail(x: float) -> float:
    if x < 0.2:
        return 1.0
    return min(max(2 * sum((-1) ** (k - 1) * math.exp(-2 * (k * x) ** 2) for k in range(1, 101)), 0.0), 1.0)


def _bits(shares: Floats, middle: Floats) -> float:
    present = shares > 0
    return float((shares[present] * np.log2(shares[present] / middle[present])).sum())


def _shares_up_to(state: State, ordinals: Keys) -> Floats:
    weight = state.positive + state.negative
    return np.array(weight_up_to(state, ordinals, weight / weight.sum()))


def _buckets(reference: State, current: State) -> tuple[Floats, Floats]:
    """A bucket ends with the bin that completes a decile; a score that holds a decile alone is a bucket."""
    weight, ends = reference.positive + reference.negative, last_keys(reference)
    share = weight / weight.sum()
    deciles = np.searchsorted(np.cumsum(share), np.arange(1, _BUCKETS) / _BUCKETS - 1e-12)
    cuts = np.union1d(ends[deciles], reference.keys[share > 1 / _BUCKETS] - 1)
    old = _shares_up_to(reference, cuts)[0]
    new = np.clip(old, *_shares_up_to(current, cuts))
    old, new = (np.diff(side, prepend=0.0, append=1.0) for side in (old, new))
    old, new = (np.where(side > 1e-12, side, 0.0) for side in (old, new))
    return old[old + new > 0], new[old + new > 0]


def greatest(drifts: Sequence[Drift]) -> Drift:
    """Of several classes: each figure at its worst, with a p-value that allows for their number."""
    ks, ks_upper, _, psi, js_distance, noise = np.max(drifts, axis=0).tolist()
    p_value = min(min(each.ks_p_value for each in drifts) * len(drifts), 1.0)
    return Drift(ks, ks_upper, p_value, psi, js_distance, noise)


def reading(drift: Drift, metric: str, risk: float) -> Reading:
    """``"ks"`` or ``"psi"``, with the reach that sampling exceeds with a chance of ``risk`` at most."""
    if metric == "ks":
        reach = drift.noise * math.sqrt(math.log(2 / risk) / 2)
        return Reading(
            drift.ks, drift.ks, drift.ks_upper, min(reach, drift.ks), min(reach, 1 - drift.ks_upper)
        )
    # The index is a squared distance, to which sampling adds a normal error in each bucket but one.
    root = math.sqrt(drift.psi)
    reach = drift.noise * (math.sqrt(_BUCKETS - 1) + math.sqrt(-2 * math.log(risk)))
    # What the bins hide has no bound. The index is at least four times the squared distance that they allow.
    most = max(drift.psi, 4 * drift.ks_upper**2) if drift.is_blurred else drift.psi
    return Reading(
        drift.psi, drift.psi, most, drift.psi - max(root - reach, 0) ** 2, reach * (2 * root + reach)
    )


def score_drift(reference: State, current: State) -> Drift:
    """NaN throughout if either is empty."""
    if not (len(reference.keys) and len(current.keys)):
        return Drift(*[math.nan] * len(Drift._fields))
    both = reference, current
    edges = grid.distinct(*(keys for state in both for keys in (state.keys, last_keys(state))))
    (old_least, old_most), (new_least, new_most) = (_shares_up_to(state, edges) for state in both)
    ks = float(np.clip(np.maximum(old_least - new_most, new_least - old_most).max(), 0, 1))
    ks_upper = float(np.clip(np.maximum(old_most - new_least, new_most - old_least).max(), ks, 1))
    rows = [(state.total() - state.missed) / Counts(state).typical_weight for state in both]
    noise = math.sqrt(1 / rows[0] + 1 / rows[1])

    old, new = _buckets(reference, current)
    middle = (old + new) / 2
    divergence = (_bits(old, middle) + _bits(new, middle)) / 2
    # An empty bucket counts as half a row of the larger sample, which keeps the index finite.
    old, new = (np.where(side > 0, side, 0.5 / max(*rows, 1)) for side in (old, new))
    psi = float(((new - old) * np.log(new / old)).sum())
    js_distance = math.sqrt(min(max(divergence, 0.0), 1.0))
    return Drift(ks, ks_upper, _kolmogorov_tail(ks / noise), psi, js_distance, noise)
