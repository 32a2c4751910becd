"""The area under the ROC curve: the share of positive-negative pairs in the right order, a tie being half."""

from __future__ import annotations

import math

import numpy as np

from .._histogram import Floats
from .counts import Counts
from .step_ap import Bounded


def roc_auc(counts: Counts) -> Bounded:
    """NaN throughout unless both classes are present. An open bin leaves its own pairs undecided."""
    if not (counts.n_positive and counts.n_negative):
        return Bounded(math.nan, math.nan, math.nan)
    if counts.moments and (pairs := counts.n_positive * counts.n_negative) < 2**52:  # so the sums are exact
        area, margin = counts.moments.ranked / pairs, counts.moments.undecided / pairs
    else:
        with np.errstate(under="ignore"):
            negatives = counts.tn + counts.fp
            halves = counts.negative / negatives / 2
            area = counts.mean_over_positives(counts.tn / negatives + halves)
        margin = counts.mean_over_positives(halves * counts.is_open)
    margin += counts.rounding
    return Bounded(area, max(area - margin, 0.0), min(area + margin, 1.0))


def partial_area(fpr: Floats, tpr: Floats, max_fpr: float) -> float:
    """The area under a curve from (0, 0), up to a ``max_fpr`` below 1, scaled so that chance gives 0.5 and a
    perfect ranking 1 (McClish, 1989)."""
    inside = int(np.searchsorted(fpr, max_fpr, "right"))
    crossing = slice(inside - 1, inside + 1)
    x = np.append(fpr[:inside], max_fpr)
    y = np.append(tpr[:inside], np.interp(max_fpr, fpr[crossing], tpr[crossing]))
    mean_height = float((np.diff(x) / max_fpr * (y[1:] + y[:-1])).sum()) / 2
    return 0.5 + (mean_height - max_fpr / 2) / (2 - max_fpr)


def undecided(counts: Counts, max_fpr: float = 1.0) -> float:
    """At most how far the orders inside open bins can move the area up to ``max_fpr``, on its scale."""
    if not (counts.state.level and counts.n_positive and counts.n_negative):
        return 0.0
    with np.errstate(under="ignore"):
        room = np.maximum(max_fpr - counts.fp_above / counts.n_negative, 0)
        widths = np.minimum(counts.negative / counts.n_negative, room) * counts.is_open
    return counts.mean_over_positives(widths) / (max_fpr * (2 - max_fpr))
