"""A measure over many classes. A mean of certain bounds is a certain bound on the mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from .._histogram import Floats, State, merge_states
from .counts import Counts
from .results import defined
from .step_ap import Bounded, step_ap

Average = Literal["macro", "micro", "weighted"]

_POOLED_AT_ONCE = 8


class ClassTable(NamedTuple):
    ap: Floats  # (3, classes): estimate, lower bound, upper bound; of another measure, if that was asked for
    n_positive: Floats
    n_negative: Floats
    omitted: list[int]
    exact: bool
    micro: Bounded | None


def pool(states: Iterable[State]) -> State:
    """All classes as one ranking. Without a budget, exact classes stay exact, in no more bins."""
    parts: list[State] = []
    for seen, state in enumerate(states, 1):
        parts.append(state._replace(max_bins=None))
        # Parts of like size are merged, as digits carry, so that a bin is copied only a few times.
        while seen % _POOLED_AT_ONCE == 0:
            parts[-_POOLED_AT_ONCE:] = [merge_states(parts[-_POOLED_AT_ONCE:])]
            seen //= _POOLED_AT_ONCE
    return merge_states(parts)


def tabulate(
    states: Iterable[State], pooled: bool, measure: Callable[[Counts], Bounded] = step_ap
) -> ClassTable:
    """Reads one class at a time, so that the states are never all in memory beside the histogram."""
    rows, omitted, opened = [], [], []

    def note(state: State) -> State:
        counts = Counts(state)
        rows.append((*measure(counts), counts.n_positive, counts.n_negative))
        omitted.append(state.omitted)
        opened.append(counts.is_open.any())
        return state

    noted = map(note, states)
    micro = measure(Counts(pool(noted))) if pooled else None
    for _ in noted:
        pass
    table = np.array(rows).T
    return ClassTable(table[:3], table[3], table[4], omitted, not any(opened), micro)


def mean(values: Floats, n_positive: Floats, how: Average) -> Floats:
    """Over the last axis, which has an entry for each class. Classes whose value is NaN are left out."""
    # With no class to leave out this takes a quarter of the time, and torch's forward() asks at every step.
    if how == "macro" and values.size and not math.isnan((sums := values.sum(axis=-1)).flat[0]):
        return sums / values.shape[-1]
    present = ~np.isnan(np.atleast_2d(values)[0])
    weights = (
        (n_positive[present] / (n_positive.max(initial=0) or 1)) if how == "weighted" else present[present]
    )
    if not weights.any():
        return np.full(values.shape[:-1], math.nan)
    return (values[..., present] * weights).sum(axis=-1) / weights.sum()


def average(table: ClassTable, how: Average | None) -> Floats:
    """The estimate and the bounds."""
    if how is None:
        return table.ap
    if how == "micro":
        return np.array(table.micro)
    return mean(table.ap, table.n_positive, how)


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
