"""Why the bounds on AP are wide, when they are, and what narrows them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._histogram import Floats, dtypes
from .counts import Counts
from .step_ap import Bounded, precisions

WIDE = 5e-4
#: Each of many classes has a smaller budget, so its bounds are expected to be wider.
WIDE_AMONG_MANY = 1e-2
_MOST = 0.8


class Cause(NamedTuple):
    low: float
    high: float
    note: str


def _shortest_decimal(low: float, high: float, dtype: dtypes.ScoreDtype | None) -> float:
    """The number in [low, high) with the fewest digits, which is how a constant is usually written."""
    for digits in range(17):
        value = float(f"{low / 2 + high / 2:.{digits}e}")
        if low <= dtypes.round_nearest(value, dtype) < high:
            return value
    return low


def explain_width(counts: Counts, ap: Bounded) -> Cause | None:
    """The fewest neighbouring bins that leave most of the width open, if it exceeds ``WIDE``."""
    if not ap.upper - ap.lower > WIDE:
        return None
    with np.errstate(under="ignore"):
        _, lower, upper = precisions(counts)
        widths = np.maximum(counts.positive / counts.n_positive * (upper - lower), 0)[::-1]
        if not widths.any():
            return None
        running = np.concatenate([[0.0], np.cumsum(widths) / widths.sum()])
    stops = np.searchsorted(running, running[:-1] + _MOST)
    first = int(np.argmin(np.where(stops < len(running), stops - np.arange(len(stops)), len(running))))
    worst = int(widths.argmax())

    def edges(start: int, stop: int) -> tuple[float, float]:
        pair = counts.thresholds[::-1][start], counts.state.ends(slice(stop - 1, stop))[0]
        low, high = np.clip(pair, -sys.float_info.max, sys.float_info.max).tolist()
        return low, high

    low, high = edges(first, int(stops[first]))
    note = (
        f"The bounds are {ap.upper - ap.lower:.2g} wide, mostly because scores from {low:.7g} to {high:.7g} "
        "share bins, and their order inside a bin is unknown. "
    )
    share = widths[worst] / widths.sum()
    if share > 0.1:
        guess = _shortest_decimal(*edges(worst, worst + 1), counts.state.dtype)
        note += (
            f"One bin, at about {guess!r}, causes {share:.0%} of that. If it holds one repeated score, "
            "pin that exact value as a threshold. Otherwise raise max_bins or pass logits."
        )
    else:
        note += "Raise max_bins, or pass logits rather than probabilities."
    if not counts.state.adaptive:
        note += " Where rows crowd, adaptive=True finds the place and spends bins there."
    return Cause(low, high, note)


def note_for_many(ap: Floats, names: Sequence[object] | None, adaptive: bool) -> str | None:
    """For the estimates and bounds of classes or groups, whose mean can hide one that is far off."""
    widths = np.nan_to_num(ap[2] - ap[1])
    wide = np.count_nonzero(widths > WIDE_AMONG_MANY)
    if not wide:
        return None
    worst = int(widths.argmax())
    return (
        f"For {wide:,} of {len(widths):,} the bounds are more than {WIDE_AMONG_MANY:g} wide, as scores share "
        f"bins. The widest are those of {names[worst] if names else worst!r:.80}: {ap[1, worst]:.4g} to "
        f"{ap[2, worst]:.4g}. "
        + ("Raise max_bins." if adaptive else "Raise max_bins or, if scores crowd, pass adaptive=True.")
    )
