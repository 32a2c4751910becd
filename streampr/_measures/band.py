"""The band that binning leaves open: the raw rows' stepped precision-recall curve lies inside it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._histogram import Floats
from .counts import Counts


class Band(NamedTuple):
    """Between ``recall[i]`` and ``recall[i + 1]``, precision is from ``lower[i]`` to ``upper[i]``."""

    recall: Floats
    lower: Floats
    upper: Floats


def band(counts: Counts, cells: int) -> Band:
    """The band over even cells of recall. Some positive must have a score."""
    found = np.flatnonzero(counts.positive)
    tp, fp, fp_above = counts.tp[found], counts.fp[found], counts.fp_above[found]
    edges = np.linspace(0, tp[-1], cells + 1)
    # Each piece lies in one bin and one cell, and starts with this much positive weight above it.
    starts = np.union1d(edges[:-1], tp[:-1])
    bins = np.minimum(np.searchsorted(tp, starts, "right"), len(tp) - 1)
    is_open = counts.is_open[found][bins]
    with np.errstate(invalid="ignore", under="ignore"):
        tied = (tp / (tp + fp))[bins]
        positives_first = (tp / (tp + fp_above))[bins]
        negatives_first = np.nan_to_num(starts / (starts + fp[bins]), nan=1.0)
    firsts = np.searchsorted(starts, edges[:-1])
    return Band(
        edges / counts.n_positive,
        np.minimum.reduceat(np.where(is_open, negatives_first, tied), firsts),
        np.maximum.reduceat(np.where(is_open, positives_first, tied), firsts),
    )
