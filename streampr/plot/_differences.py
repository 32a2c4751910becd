"""The plot of a comparison: each model's difference from the baseline, with its interval."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from .. import PairedPRAccumulator
from .._errors import InputTypeError, InputValueError
from .._measures import METRIC_WORDS, Comparison
from ._canvas import GREY, new_axes
from ._models import plain_text

MAX_ROWS = 100
_COLOURS = {1: "C0", 0: GREY, -1: "C1"}


def _draw(ax: Axes, row: int, result: Comparison) -> str:
    """Returns the figures for the right edge."""
    if math.isnan(result.difference):
        return "undefined"
    colour = _COLOURS[(result.lower > 0) - (result.upper < 0)]
    ax.plot(
        [result.lower, result.upper], [row, row], "|:" if result.note else "|-", color=colour, linewidth=2
    )
    ax.plot([result.difference], [row], "o", color=colour, markerfacecolor="white" if result.note else colour)
    digits = max(3, -math.floor(math.log10((result.upper - result.lower) / 10 or 1)))
    figures = f"{result.difference:+.{digits}f} ({result.lower:+.{digits}f} to {result.upper:+.{digits}f})"
    return figures + (f"\n{result.note.partition(':')[0]}" if result.note else "")


def comparison(
    pair: Any,
    *,
    baseline: str | None = None,
    metric: str = "average_precision",
    threshold: float | Mapping[str, float] | None = None,
    confidence: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot each model's difference from a baseline with its confidence interval, and return the axes.

    An interval that does not include 0 is coloured. One that is in doubt is dotted, with the reason.

    Args:
        pair: A `PairedPRAccumulator`.
        baseline: The model to compare the others with. By default the first.
        metric, threshold, confidence: As in `PairedPRAccumulator.compare`.
        ax: The axes to draw on. By default a new figure is made.
    """
    if not isinstance(pair, PairedPRAccumulator):
        raise InputTypeError(f"pair is a {type(pair).__name__}: pass a PairedPRAccumulator")
    if len(pair) > MAX_ROWS + 1:
        raise InputValueError(f"cannot plot more than {MAX_ROWS} models against a baseline")
    baseline = pair.models[0] if baseline is None else baseline
    names = [name for name in pair if name != baseline]
    options: dict[str, Any] = {"metric": metric, "threshold": threshold, "confidence": confidence}
    results = [pair.compare(baseline, name, **options) for name in names]
    ax = ax or new_axes(figsize=(7.5, 1.2 + 0.5 * len(names)))
    ax.axvline(0, color=GREY, linewidth=1)
    figures = [_draw(ax, row, result) for row, result in enumerate(results)]
    ax.set_yticks(range(len(names)), map(plain_text, names))
    ax.secondary_yaxis("right").set_yticks(range(len(names)), figures, fontsize="small")
    what = f"{METRIC_WORDS.get(metric, metric)} minus that of {plain_text(baseline)}"
    ax.set(xlabel=f"{what}, with {100 * confidence:.10g}% interval", ylim=(len(names) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=6)
    ax.grid(True, axis="x", color="0.92")
    ax.set_axisbelow(True)
    return ax
