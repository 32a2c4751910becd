"""The measures of one query, each between 0 and 1, from the counts of its ranked documents."""

from __future__ import annotations

import math

import numpy as np

from .._histogram import Floats
from .areas import ELEVEN_RECALLS, interpolated_precision
from .counts import Counts
from .thresholds import hits_in_top

#: Where each measure lies in what ``query_measures`` returns. Precision and recall alternate, k by k.
AP, INTERPOLATED, PRECISIONS, RECALLS = 0, slice(1, 12), slice(12, None, 2), slice(13, None, 2)


def count_measures(ks: tuple[int, ...]) -> int:
    return INTERPOLATED.stop + 2 * len(ks)


def query_measures(counts: Counts, ks: tuple[int, ...]) -> Floats:
    """For a query with something relevant. Places past the last document count as not relevant."""
    measures = np.empty(count_measures(ks))
    # Stored sums hold every bit of this, so it must not depend on the kernel or on how NumPy adds.
    terms = counts.positive * counts.tp / (counts.tp + counts.fp)
    measures[AP] = math.fsum(terms[terms > 0].tolist()) / counts.n_positive
    measures[INTERPOLATED] = interpolated_precision(counts, ELEVEN_RECALLS)
    hits = hits_in_top(counts, ks)
    measures[PRECISIONS] = hits / ks
    measures[RECALLS] = hits / counts.n_positive
    return np.minimum(measures, 1.0)
