"""``summary`` and the point of best F1 for thousands of small states, in one pass over all their bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._histogram import Floats, State
from .records import OperatingPoint
from .results import defined

#: A larger state is measured as fast by itself.
_MOST_BINS = 2_048

Summarised = tuple[dict[str, Any], OperatingPoint | None]


def summarise(states: Sequence[State], ap: Floats) -> dict[int, Summarised]:
    """By their places, those that are small and exact. All are unweighted, and ``ap`` is (3, states)."""
    found: dict[int, Summarised] = {}
    for dtype in {state.dtype for state in states}:
        places = [
            place
            for place, state in enumerate(states)
            if state.dtype == dtype
            and not (state.level or state.missed)
            and 0 < len(state.keys) <= _MOST_BINS
        ]
        for start in range(0, len(places), 256):
            some = places[start : start + 256]
            found.update(zip(some, _together([states[place] for place in some], ap[:, some]), strict=True))
    return found


def _together(states: list[State], ap: Floats) -> list[Summarised]:
    sizes = np.array([len(state.keys) for state in states])
    starts = np.cumsum(sizes) - sizes
    keys, positive, negative = (
        np.concatenate([getattr(state, name)[::-1] for state in states])
        for name in ("keys", "positive", "negative")
    )
    # The counts are whole numbers, so differences of their running sums are exact.
    tp, fp = (
        sums - np.repeat((sums - own)[starts], sizes)
        for own in (positive, negative)
        for sums in [own.cumsum()]
    )
    n_positive, n_negative = tp[starts + sizes - 1], fp[starts + sizes - 1]
    fn, tn = np.repeat(n_positive, sizes) - tp, np.repeat(n_negative, sizes) - fp
    with np.errstate(invalid="ignore"):
        roc_auc = np.add.reduceat(positive * (tn + negative / 2), starts) / (n_positive * n_negative)
    f1 = 2 * tp / (2 * tp + fp + fn)
    tops = np.flatnonzero(f1 == np.repeat(np.maximum.reduceat(f1, starts), sizes))
    best = tops[np.searchsorted(tops, starts)]
    points = np.array(
        [states[0]._replace(keys=keys[best]).thresholds(), tp[best], fp[best], fn[best], tn[best]]
    )
    figures = np.array([*ap, roc_auc, n_positive, n_negative]).T.tolist()
    return [
        (
            {
                "average_precision": defined(estimate),
                "average_precision_lower": defined(lower),
                "average_precision_upper": defined(upper),
                "exact": True,
                "roc_auc": defined(area),
                "n_positive": ones,
                "n_negative": zeros,
                "n_missed": state.missed,
                "n_omitted": state.omitted,
                "n_bins": len(state.keys),
                "prevalence": ones / (ones + zeros),
                "bounds_note": None,
                "bounds_range": None,
            },
            OperatingPoint(*point, exact=True) if ones else None,  # type: ignore[misc]
        )
        for state, (estimate, lower, upper, area, ones, zeros), point in zip(
            states, figures, points.T.tolist(), strict=True
        )
    ]
