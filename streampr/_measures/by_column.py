"""Step AP of every column of a histogram: in one call of the C kernel, but for columns with weights."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats, Histogram, State, store
from .counts import Counts
from .step_ap import Bounded, step_ap

_AP = struct.Struct("3d")
_UNWEIGHTED = store.MEASURES.fields["unweighted"][1]  # type: ignore[index]


class ColumnMeasures(NamedTuple):
    ap: Floats  # (3, columns): estimate, lower bound, upper bound; NaN without positives
    n_positive: Floats
    n_negative: Floats
    omitted: NDArray[np.uint64]
    exact: NDArray[np.bool_]


def measure_columns(histogram: Histogram) -> ColumnMeasures:
    found, columns = histogram.measures(), histogram.columns
    table = (
        np.frombuffer(found, store.MEASURES, columns).copy() if found else np.zeros(columns, store.MEASURES)
    )
    for column in np.flatnonzero(~table["unweighted"]).tolist():
        counts = Counts(histogram.state(column, squares=False))
        totals = counts.n_positive, counts.n_negative, counts.state.omitted
        table[column] = (*step_ap(counts), *totals, not counts.is_open.any(), False, b"")
    ap = np.array([table["estimate"], table["lower"], table["upper"]])
    return ColumnMeasures(ap, *(table[name].copy() for name in ("positive", "negative", "omitted", "exact")))


def first_of(measures: bytes | None) -> Bounded | None:
    """The first column's step AP, if these measures of the kernel's have it."""
    return Bounded(*_AP.unpack_from(measures)) if measures and measures[_UNWEIGHTED] else None


def measure_first(histogram: Histogram) -> Bounded:
    """The first column's step AP. It is remembered, since AP and its bounds are mostly asked for together."""
    return first_of(histogram.measures()) or histogram.remembered(_step_ap_of)


def _step_ap_of(state: State) -> Bounded:
    return step_ap(Counts(state))
