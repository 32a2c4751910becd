"""The threshold axis: a scale and a range on which the scores spread out, wherever they crowd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._errors import InputValueError
from .._histogram import Floats
from .._measures import Counts

Scale = Literal["linear", "log", "logit"]

# Inside these limits matplotlib can place ticks and margins.
_DOMAINS: dict[Scale, tuple[float, float]] = {
    "linear": (-1e300, 1e300),
    "log": (1e-200, 1e200),
    "logit": (1e-200, 1 - 1e-12),
}
_TAIL = 0.002  # of each class, left outside the range at each end
_CELLS = 20
_PREFER_LINEAR = 1.5


class Axis(NamedTuple):
    scale: Scale
    low: float
    high: float

    def position(self, scores: Floats) -> Floats:
        """From 0 at the left end to 1 at the right, with scores beyond them at the ends."""
        values = np.append(np.clip(scores, self.low, self.high), [self.low, self.high])
        if self.scale != "linear":
            values = np.log(values / (1 - values) if self.scale == "logit" else values)
        return (values[:-2] - values[-2]) / (values[-1] - values[-2])


def _classes(models: Sequence[Counts]) -> list[tuple[Floats, Floats]]:
    """The scores of each class of each model, descending, and their shares of it."""
    sides = ((counts.thresholds, side) for counts in models for side in (counts.positive, counts.negative))
    return [(scores[side > 0], side[side > 0] / side.sum()) for scores, side in sides if side.any()]


def _fit(scale: Scale, classes: list[tuple[Floats, Floats]], marks: Floats) -> Axis:
    least, most = _DOMAINS[scale]
    ends = marks[(marks >= least) & (marks <= most)].tolist()
    for scores, shares in classes:
        inside = (scores >= least) & (scores <= most)
        if inside.any():
            running = np.cumsum(shares[inside])
            ends += scores[inside][
                np.searchsorted(running, running[-1] * np.array([_TAIL, 1 - _TAIL]))
            ].tolist()
    low, high = min(ends, default=0.5), max(ends, default=0.5)
    if high - low > 1e-11 * max(abs(low), abs(high), 1e-200):
        return Axis(scale, low, high)
    reach = min(low, 1 - low) / 2 if scale == "logit" else abs(low) / 2 or 0.5
    return Axis(scale, low - reach, high + reach)


def _spread(axis: Axis, classes: list[tuple[Floats, Floats]]) -> float:
    """How many cells of the axis the scores fill, in effect."""
    filled = np.zeros(_CELLS + 1)
    for scores, shares in classes:
        filled += np.bincount((axis.position(scores) * _CELLS).astype(np.intp), shares, _CELLS + 1)
    shares = filled[filled > 0] / filled.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def choose_axis(models: Sequence[Counts], scale: Scale | None, marks: Sequence[float]) -> Axis:
    """With no scale given, linear unless another spreads the scores much better. It takes in the marks."""
    if scale not in (None, *_DOMAINS):
        raise InputValueError(f"scale is {scale!r}: it must be 'linear', 'log', 'logit' or None")
    classes, marked = _classes(models), np.array(marks, np.float64)
    if scale or not classes:
        return _fit(scale or "linear", classes, marked)
    linear = _fit("linear", classes, marked)
    if min(scores[-1] for scores, _ in classes) < 0:
        return linear
    other = _fit("logit" if max(scores[0] for scores, _ in classes) <= 1 else "log", classes, marked)
    return other if _spread(other, classes) > _PREFER_LINEAR * _spread(linear, classes) else linear
