"""TensorBoard: an accumulator's curve in the PR Curves tab, through a ``SummaryWriter``.

The tab stores no thresholds: it labels the points of any curve with even steps from 0 to 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import MulticlassPRAccumulator, MultilabelPRAccumulator
from ._accumulators import PRAccumulator
from ._errors import InputTypeError, InputValueError
from ._input import whole_number
from ._measures import warn_undefined

__all__ = ["add_pr_curve"]

_MAX_POINTS = 127  # the most that the writers record in a curve's metadata
_FIELDS = ("tp", "fp", "tn", "fn", "precision", "recall")


def add_pr_curve(
    writer: Any,
    tag: str,
    accumulator: PRAccumulator | MulticlassPRAccumulator | MultilabelPRAccumulator,
    global_step: int | None = None,
    *,
    max_points: int = _MAX_POINTS,
    even_thresholds: bool = False,
    class_names: Sequence[str] | None = None,
    walltime: float | None = None,
) -> None:
    """Write an accumulator's curve to the PR Curves tab. With no positives, it warns and writes nothing.

    Args:
        writer: The ``SummaryWriter`` of ``torch.utils.tensorboard`` or of tensorboardX.
        tag, global_step, walltime: As for the writer's own ``add_pr_curve``.
        accumulator: With many classes, each gets a curve tagged ``tag/class``.
        max_points: How many points to write, from 2 to 127.
        even_thresholds: By default the points are those that best keep the curve's shape, and the
            threshold in TensorBoard's tooltip is only a point's position among them, not a score. True takes
            evenly spaced thresholds on [0, 1]: the tooltip is then right, but detail between them is lost.
        class_names: Names for the tags, in place of the classes' numbers.
    """
    if not hasattr(writer, "add_pr_curve_raw"):
        raise InputTypeError(f"writer is a {type(writer).__name__}: pass a SummaryWriter")
    max_points = whole_number(max_points, "max_points", 2, _MAX_POINTS)
    tables, undefined = {}, []
    for name, part in _by_tag(tag, accumulator, class_names):
        if part.n_positive and part.n_bins:
            tables[name] = (
                _at_even_thresholds(part, max_points) if even_thresholds else _shape(part, max_points)
            )
        else:
            undefined.append(name)
    if undefined:
        warn_undefined(f"no curve is written for {undefined!r:.400}, as there are no positives or no scores")
    for name, table in tables.items():
        _scale_small_counts(table)
        writer.add_pr_curve_raw(name, *table, global_step, num_thresholds=table.shape[1], walltime=walltime)


def _by_tag(tag: str, accumulator: Any, class_names: Sequence[str] | None) -> Any:
    if isinstance(accumulator, PRAccumulator):
        if class_names is not None:
            raise InputValueError("class_names is for an accumulator with many classes")
        return [(tag, accumulator.copy())]
    if not isinstance(accumulator, MulticlassPRAccumulator | MultilabelPRAccumulator):
        raise InputTypeError(
            f"accumulator is a {type(accumulator).__name__}: pass a binary, multiclass or multilabel "
            "accumulator, such as metric.accumulator or rolling.window()"
        )
    names = [f"{tag}/{name}" for name in (range(len(accumulator)) if class_names is None else class_names)]
    if not len(names) == len(set(names)) == len(accumulator):
        raise InputValueError(f"class_names must hold {len(accumulator)} different names, one for each class")
    return zip(names, accumulator, strict=True)


def _shape(accumulator: PRAccumulator, points: int) -> Any:
    curve = accumulator.curve(points)
    return np.array([getattr(curve, field)[::-1] for field in _FIELDS])


def _at_even_thresholds(accumulator: PRAccumulator, points: int) -> Any:
    highest, lowest = accumulator.curve().thresholds[[0, -1]]
    if lowest < 0 or highest > 1:
        raise InputValueError(
            f"even_thresholds needs scores in [0, 1], but they run from {lowest:g} to {highest:g}: omit it"
        )
    found = [accumulator.at(index / (points - 1)) for index in range(points)]
    # The tab drops the points that predict nothing positive, whose precision is NaN.
    return np.array([[getattr(point, field) for point in found] for field in _FIELDS])


def _scale_small_counts(table: Any) -> None:
    """The tab cuts counts to whole numbers and drops points that then have none, as tiny weights would."""
    largest = table[:2].max(axis=0)
    least, most = largest[largest > 0].min(), table[:4].max()
    if least < 1:
        power = min(math.ceil(-math.log10(least)), 15 - math.ceil(math.log10(most)), 300)
        table[:4] *= 10.0 ** max(power, 0)
