"""How a measure moves when each group of rows is left out in turn, from the groups' histograms.

Groups are taken as independent, and the rows inside one need not be. They may differ in size and level.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._histogram import MAX_BINS, Floats, Keys, State, merge_states
from .confidence import effective_positives, precision_size, recall_size
from .counts import Counts
from .curve import at, locate
from .roc import roc_auc
from .step_ap import Bounded, step_ap
from .thresholds import rate_at

GROUPS = 32
RANKING_METRICS = ("average_precision", "roc_auc")
THRESHOLD_METRICS = ("precision", "recall", "f1")


class Jackknife(NamedTuple):
    """One model's value of one metric, and what is known of its spread."""

    value: Bounded
    #: The value without each group. NaN where it is then undefined.
    left_out: Floats
    #: Each group's weight of all rows, and of the kind of row that the metric is shortest of.
    weights: Floats
    scarce_weights: Floats
    #: That kind in words, and the effective number of such rows.
    scarce: str
    size: float
    #: Variance that leaving groups out cannot show.
    unseen: float
    #: Equal for two models only if their counts are, and their thresholds.
    fingerprint: int
    #: How far binning is likely to move the value: much less than it can, unless a few bins leave most open.
    crowding: float = math.inf
    #: The part of ``unseen`` that is for rows that the sample lacks. It fades where the groups show a spread.
    floor: float = 0.0


def _value(counts: Counts, metric: str, threshold: float | None) -> Bounded:
    if threshold is not None:
        return rate_at(counts, metric, threshold)
    return step_ap(counts) if metric == "average_precision" else roc_auc(counts)


def _widths(counts: Counts, metric: str) -> Floats:
    """About what each bin leaves open of a ranking metric."""
    widths = counts.positive / counts.n_positive * counts.is_open
    if metric == "roc_auc":
        return widths * (counts.negative / counts.n_negative)
    first = np.maximum(counts.tp + counts.fp_above, math.ulp(0))
    return widths * (counts.tp / first) * (counts.negative / (counts.tp + counts.fp))


def _variance_inside_bins(counts: Counts, metric: str, threshold: float | None) -> float:
    """The most that the order of the rows in open bins would add. In a crowded band it is all there is.

    A row that lies anywhere in its bin moves the value by its share of what the bin leaves open.
    """
    if not counts.is_open.any():
        return 0.0
    if threshold is not None:
        _, lower, upper = rate_at(counts, metric, threshold)
        # The threshold cuts one bin, and the rows there move the value by about 1 / size each.
        size = max(_scarcest(counts, metric, threshold)[1], 1.0)
        return (upper - lower) / (4 * size) if upper > lower else 0.0
    mixed = counts.is_open & (counts.positive > 0) & (counts.negative > 0)
    shares = np.minimum(counts.typical_positive_weight / counts.positive[mixed], 1)
    shares += np.minimum(counts.typical_negative_weight / counts.negative[mixed], 1)
    return float(np.square(_widths(counts, metric)[mixed]) @ shares) / 4


def _scarcest(counts: Counts, metric: str, threshold: float | None) -> tuple[str, float]:
    if threshold is None:
        positives, negatives = effective_positives(counts), counts.n_negative / counts.typical_negative_weight
        return ("negatives", negatives) if negatives < positives else ("positives", positives)
    if metric == "precision":
        return "flagged rows", precision_size(counts, at(counts, threshold))
    return "positives", recall_size(counts, at(counts, threshold))


def _effect_of_a_row(metric: str, value: float) -> float:
    """How far a row on which two models disagree moves their difference, times the number of such rows."""
    if metric in RANKING_METRICS and min(value, 1 - value) > 1e-12:
        # A high ROC AUC rests on a few hard positives. The share is set by the coverage in simulations.
        return 0.1 if metric == "roc_auc" else 0.0
    return {"precision": max(value, 1 - value), "f1": 0.5}.get(metric, 1.0)


def _joined(states: Sequence[State]) -> State:
    """With the largest budget, so that nothing is coarser than it has to be."""
    return merge_states([state._replace(max_bins=MAX_BINS) for state in states])


def _stretches(pooled: Counts, threshold: float | None) -> Keys:
    """The keys that part the scores into as few stretches as the metric can tell apart, ascending."""
    keys = pooled.state.keys
    if threshold is not None:
        flagged = locate(pooled, np.array([threshold]))[0][0]
        return np.array([keys[-flagged] if flagged else np.iinfo(np.int64).max])
    found = pooled.state.positive > 0
    return keys[1:][found[1:] | found[:-1]]


def _tabulate(groups: Sequence[State], edges: Keys) -> Floats:
    """The positives and the negatives of each group in each stretch, from the top score down."""
    table = np.zeros((2, len(groups), len(edges) + 1))
    for index, group in enumerate(groups):
        places = len(edges) - np.searchsorted(edges, group.keys, "right")
        for side, weights in enumerate((group.positive, group.negative)):
            table[side, index] = np.bincount(places, weights, len(edges) + 1)
    return table


def _values(metric: str, positive: Floats, negative: Floats, missed: Floats) -> Floats:
    """The metric of each row of a table. A stretch counts as tied, which is near enough for a spread."""
    total = positive.sum(axis=1) + missed
    if metric in THRESHOLD_METRICS:
        tp, fp = positive[:, 0], negative[:, 0]
        return tp / {"precision": tp + fp, "recall": total, "f1": (tp + fp + total) / 2}[metric]
    fp = negative.cumsum(axis=1)
    if metric == "roc_auc":
        heights = 1 - (fp - negative / 2) / fp[:, -1:]
    else:
        tp = positive.cumsum(axis=1)
        heights = tp / np.maximum(tp + fp, math.ulp(0))
    return np.einsum("ij,ij->i", positive, heights) / total


@np.errstate(invalid="ignore", under="ignore", over="ignore")
def jackknife(
    whole: State, groups: Sequence[State], metric: str, threshold: float | None = None
) -> Jackknife:
    """``groups`` hold the rows of ``whole``. More than ``GROUPS`` are joined in runs of neighbours."""
    if len(groups) > GROUPS:
        edges = [len(groups) * index // GROUPS for index in range(GROUPS + 1)]
        groups = [_joined(groups[start:stop]) for start, stop in pairwise(edges)]
    counts = Counts(whole)
    value = _value(counts, metric, threshold)
    scarce, size = _scarcest(counts, metric, threshold)
    left_out, scarce_weights = np.full(len(groups), math.nan), np.zeros(len(groups))
    unseen = floor = 0.0
    if groups and not math.isnan(value.estimate):
        pooled = Counts(_joined(groups)) if any(state.level for state in (whole, *groups)) else counts
        missed = np.array([group.missed for group in groups])
        table = _tabulate(groups, _stretches(pooled, threshold))
        positive, negative = table.sum(axis=1, keepdims=True) - table
        left_out = _values(metric, positive, negative, missed.sum() - missed)
        kinds = {"positives": table[0], "negatives": table[1], "flagged rows": table[:, :, 0].T}
        scarce_weights = kinds[scarce].sum(axis=1)
        unseen = _variance_inside_bins(pooled, metric, threshold)
        # Two models may disagree on rows so rare that the sample has none: count half of one for each.
        floor = min(_effect_of_a_row(metric, value.estimate) / size, 2.0) ** 2 / 2 if size else 0.0
    weights = np.array([group.total() for group in groups])
    fingerprint = hash(
        (threshold, *(side.tobytes() for side in (whole.keys, whole.positive, whole.negative)))
    )
    crowding = value.upper - value.lower
    if threshold is None and crowding > 1e-9:
        crowding = float(np.linalg.norm(_widths(counts, metric)))
    return Jackknife(
        value, left_out, weights, scarce_weights, scarce, size, unseen + floor, fingerprint, crowding, floor
    )
