"""Average precision over many classes. A mean of certain bounds is a certain bound on the mean."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from .._histogram import Floats, State, merge_states
from .counts import Counts
from .results import defined
from .step_ap import Bounded, step_ap

Average = Literal["macro", "micro", "weighted"]

_POOLED_AT_ONCE = 8


class ClassTable(NamedTuple):
    ap: Floats  # (3, classes): estimate, lower bound, upper bound
    n_positive: Floats
    n_negative: Floats
    omitted: list[int]
    exact: bool
    micro: Bounded | None


def tabulate(states: Iterable[State], pooled: bool) -> ClassTable:
    """Reads one class at a time, so that the states are never all in memory beside the histogram."""
    rows, omitted, exact = [], [], True
    pool: list[State] = []
    for seen, state in enumerate(states, 1):
        counts = Counts(state)
        rows.append((*step_ap(counts), counts.n_positive, counts.n_negative))
        omitted.append(state.omitted)
        exact = exact and not counts.is_open.any()
        if pooled:
            # Without a budget, exact classes stay exact, and the pool has no more bins than they have.
            pool.append(state._replace(max_bins=None))
            # Parts of like size are merged, as digits carry, so that a bin is copied only a few times.
            while seen % _POOLED_AT_ONCE == 0:
                pool[-_POOLED_AT_ONCE:] = [merge_states(pool[-_POOLED_AT_ONCE:])]
                seen //= _POOLED_AT_ONCE
    micro = None
    if pooled:
        micro = step_ap(Counts(merge_states(pool)))
    table = np.array(rows).T
    return ClassTable(table[:3], table[3], table[4], omitted, exact, micro)


def average(table: ClassTable, how: Average | None) -> Floats:
    """The estimate and the bounds. Classes without positives are left out."""
    if how is None:
        return table.ap
    if how == "micro":
        return np.array(table.micro)
    present = table.n_positive > 0
    if not present.any():
        return np.full(3, math.nan)
    weights = table.n_positive[present] / table.n_positive.max() if how == "weighted" else None
    return np.average(table.ap[:, present], axis=1, weights=weights)


def summary(table: ClassTable, one_class_a_row: bool) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    hows: dict[Average, str] = {"macro": "", "micro": "micro_", "weighted": "weighted_"}
    for how, prefix in hows.items():
        for suffix, value in zip(("", "_lower", "_upper"), average(table, how).tolist(), strict=True):
            figures[f"{prefix}average_precision{suffix}"] = defined(value)
    return {
        **figures,
        "exact": table.exact,
        "n_classes": len(table.omitted),
        "n_omitted": table.omitted[0] if one_class_a_row else sum(table.omitted),
        "class_average_precision": [defined(value) for value in table.ap[0].tolist()],
        "class_n_positive": table.n_positive.tolist(),
        "class_n_negative": table.n_negative.tolist(),
    }
