"""What the caller passed, as a list of named snapshots, and the points to mark on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import (
    GroupedPRAccumulator,
    MulticlassPRAccumulator,
    MultilabelPRAccumulator,
    PairedPRAccumulator,
    RankingAccumulator,
    RollingPRAccumulator,
)
from .._accumulators import PRAccumulator, counts_of, states_of
from .._errors import InputTypeError, InputValueError
from .._input import arguments
from .._measures import Counts, OperatingPoint, curve, thresholds

Threshold = float | Sequence[float] | Literal["best"] | None

MAX_CURVES = 10_000
_MAX_NAME = 60


class Subject(NamedTuple):
    name: str  # safe to use as a label
    data: Any  # Counts, or the summary of a RankingAccumulator

    def label(self, detail: str) -> str:
        return f"{self.name}: {detail}" if self.name else detail


def plain_text(name: str) -> str:
    """Text that matplotlib shows as it is: no formula, nothing that breaks an SVG, never hidden."""
    if len(name) > _MAX_NAME:
        name = f"{name[: _MAX_NAME // 2]}…{name[-_MAX_NAME // 2 + 1 :]}"
    name = "".join(char if char.isprintable() else " " for char in name).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + name if name.startswith("_") else name


def _expand(name: str, accumulator: Any, rankings: bool) -> Iterator[Subject]:
    if isinstance(accumulator, RollingPRAccumulator):
        accumulator = accumulator.window()
    if isinstance(accumulator, PRAccumulator):
        yield Subject(name, counts_of(accumulator))
    elif isinstance(accumulator, MulticlassPRAccumulator | MultilabelPRAccumulator):
        word = "class" if isinstance(accumulator, MulticlassPRAccumulator) else "label"
        classes = getattr(accumulator, "classes", range(len(accumulator)))
        for key, state in zip(classes, states_of(accumulator), strict=False):
            shown = plain_text(key) if isinstance(key, str) else f"{word} {key}"
            yield Subject(f"{name}{name and ', '}{shown}", Counts(state))
    elif isinstance(accumulator, GroupedPRAccumulator | PairedPRAccumulator):
        parts: Any = accumulator
        for key in parts:
            yield Subject(f"{name}{name and ', '}{plain_text(str(key))}", counts_of(parts[key]))
    elif isinstance(accumulator, RankingAccumulator):
        if not rankings:
            raise InputTypeError("a RankingAccumulator keeps no thresholds: only pr_curve can draw it")
        yield Subject(name, accumulator.summary())
    else:
        raise InputTypeError(
            f"cannot plot a {type(accumulator).__name__}: pass an accumulator, or a dict of them by name"
        )


def snapshots(accumulators: Any, rankings: bool = False) -> list[Subject]:
    named = accumulators if isinstance(accumulators, Mapping) else {"": accumulators}
    if not named:
        raise InputValueError("there is nothing to plot: the dict of accumulators is empty")
    many = GroupedPRAccumulator | PairedPRAccumulator | MulticlassPRAccumulator | MultilabelPRAccumulator
    if sum(len(each) if isinstance(each, many) else 1 for each in named.values()) > MAX_CURVES:
        raise InputValueError(
            f"cannot plot more than {MAX_CURVES:,} curves: choose some, as in {{'cat': acc[3]}}"
        )
    return [model for name, each in named.items() for model in _expand(plain_text(str(name)), each, rankings)]


def checked_threshold(threshold: Threshold) -> list[float] | None:
    """The thresholds to mark, or None for each model's best."""
    if isinstance(threshold, str):
        if threshold != "best":
            raise InputValueError(f"threshold is {threshold!r}: it must be a number, several, 'best' or None")
        return None
    return [] if threshold is None else arguments.threshold_array(np.atleast_1d(threshold)).tolist()


class Marks(NamedTuple):
    """The operating points of one model, each with its entry in the legend, and a note for the model's."""

    points: list[tuple[OperatingPoint, str]]
    note: str = ""


def _short_threshold(counts: Counts, point: OperatingPoint) -> str:
    """The fewest digits with which a reader who copies the threshold gets the point that is drawn."""
    for digits in range(3, 17):
        rounded = float(f"{point.threshold:.{digits}g}")
        near = curve.at(counts, rounded)
        if abs(near.precision - point.precision) + abs(near.recall - point.recall) < 0.002:
            return f"{rounded:.{max(digits, 6)}g}"
    return repr(point.threshold)


def marks(counts: Counts, wanted: list[float] | None) -> Marks:
    if wanted is not None:
        points = [(curve.at(counts, threshold), f"{threshold:.12g}") for threshold in wanted]
        return Marks([(point, f"threshold {'' if point.exact else 'near '}{text}") for point, text in points])
    best = thresholds.best_threshold(counts, 1.0, None, None, None)
    return Marks([(best, "best F1")], f", best F1 at {_short_threshold(counts, best)}") if best else Marks([])
