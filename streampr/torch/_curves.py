"""Precision-recall curves for the three tasks, with torchmetrics' signatures and layout."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import classification

from .._accumulators import state_of, states_of
from .._errors import InputValueError
from .._histogram import MAX_PINS, Floats, State
from .._input import checked_pins, whole_number
from .._measures import Counts, ascending, warn_undefined
from ._areas import Thresholds
from ._metric import AccumulatorMetric
from ._tasks import BinaryTask, MulticlassTask, MultilabelTask

OneCurve = tuple[Tensor, Tensor, Tensor]
ManyCurves = OneCurve | tuple[list[Tensor], list[Tensor], list[Tensor]]


def _as_pins(thresholds: Thresholds) -> list[float]:
    """In the order given, which is the order of the results."""
    if thresholds is None:
        return []
    if isinstance(thresholds, int | np.integer):
        count = whole_number(thresholds, "thresholds", 2, MAX_PINS)
        return torch.linspace(0, 1, count, dtype=torch.float32, device="cpu").tolist()
    values = thresholds.tolist() if isinstance(thresholds, Tensor | np.ndarray) else thresholds
    if not isinstance(values, list | tuple) or not 0 < len(values) <= MAX_PINS:
        raise InputValueError(
            f"thresholds is {thresholds!r:.80}: it must be a count, or a list or 1-D tensor of 1 to "
            f"{MAX_PINS:,} numbers. None gives the whole curve, also in bounded memory"
        )
    checked_pins(values)
    return [float(value) for value in values]


class _Curve(AccumulatorMetric):
    #: The torchmetrics class whose ``plot`` draws this one. TorchScript refuses a string annotation here.
    _PEER = None  # type: Any

    def _report_at(self, pins: list[float], thresholds: Thresholds) -> None:
        self._pins: Floats | None = np.array(pins) if pins else None
        self._pin_dtype = thresholds.dtype if isinstance(thresholds, Tensor) else None
        if pins and min(pins) >= 0 and max(pins) <= 1 and not isinstance(self, MulticlassTask):
            self._range_warning = (
                "they count as they are, while all the thresholds lie inside it. If these are logits, "
                "pass preds.sigmoid(), or thresholds on their scale"
            )

    def _curves(self, states: list[State]) -> list[ascending.Ascending]:
        counts = [Counts(state) for state in states]
        absent = sum(not each.n_positive for each in counts)
        if absent == len(counts) or (absent and not self._is_step):
            which = "" if absent == len(counts) else f" for {absent} of the {len(counts)} classes"
            warn_undefined(f"recall is undefined{which}, as there are no positives; returning NaN")
        return [ascending.ascending_curve(each, self._pins) for each in counts]

    def _as_tensors(self, curve: ascending.Ascending, state: State) -> OneCurve:
        dtype = self._pin_dtype if self._pins is not None else state.dtype and getattr(torch, state.dtype)
        thresholds = self._as_result(curve.thresholds.copy(), dtype)
        return self._as_result(curve.precision), self._as_result(curve.recall), thresholds

    def _one_curve(self, state: State) -> OneCurve:
        return self._as_tensors(self._curves([state])[0], state)

    def _curve_for_each(self, states: list[State]) -> ManyCurves:
        curves = self._curves(states)
        if self._pins is not None:
            precision, recall, _ = map(np.stack, zip(*curves, strict=True))
            return self._as_tensors(ascending.Ascending(precision, recall, self._pins), states[0])
        tensors = [self._as_tensors(curve, states[0]) for curve in curves]
        precisions, recalls, thresholds = map(list, zip(*tensors, strict=True))
        return precisions, recalls, thresholds

    def plot(self, curve: Any = None, score: Tensor | bool | None = None, ax: Any = None) -> Any:
        """Plot a curve, by default ``compute()``, as torchmetrics does. Returns the figure and the axes."""
        return self._PEER.plot(self, curve, score, ax)


class BinaryPrecisionRecallCurve(BinaryTask, _Curve):
    """The precision-recall curve of any scores, in bounded memory. Every point is a true point.

    Args:
        thresholds: None for a point a bin; or up to 1,000 thresholds to pin and report at, as a list, a
            tensor, or a count to spread evenly over [0, 1].
        ignore_index: Rows with this label are skipped.
        validate_args: Ignored: input is always checked.
        normalization: Ignored: thresholds are on the scale of the scores.
        kwargs: ``max_bins``, ``nan_policy`` and ``pos_label`` of ``PRAccumulator``, and the keywords of
            ``torchmetrics.Metric``.
    """

    _PEER = classification.BinaryPrecisionRecallCurve

    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        normalization: str | None = None,
        **kwargs: Any,
    ) -> None:
        pins = _as_pins(thresholds)
        super().__init__(pins, ignore_index, validate_args, normalization, kwargs)
        self._report_at(pins, thresholds)

    def compute(self) -> OneCurve:
        """Precision, recall and thresholds. The first two end with an extra point, (1, 0)."""
        return self._one_curve(state_of(self.accumulator))


class MulticlassPrecisionRecallCurve(MulticlassTask, _Curve):
    """The precision-recall curve of each class against the rest, in bounded memory.

    Args:
        num_classes: The size of axis 1 of ``preds``.
        thresholds: As in ``BinaryPrecisionRecallCurve``.
        average: None for a curve a class, ``"micro"`` to pool all cells, or ``"macro"`` for the mean recall
            at each precision.
        ignore_index: Rows with this label are skipped.
        validate_args: Ignored: input is always checked.
        from_logits: As in ``MulticlassAveragePrecision``.
        kwargs: As in ``MulticlassAveragePrecision``.
    """

    _PEER = classification.MulticlassPrecisionRecallCurve

    def __init__(
        self,
        num_classes: int,
        thresholds: Thresholds = None,
        average: Literal["micro", "macro"] | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        from_logits: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if average not in (None, "micro", "macro"):
            raise InputValueError(f"average is {average!r}: it must be None, 'micro' or 'macro'")
        pins = _as_pins(thresholds)
        super().__init__(num_classes, pins, ignore_index, validate_args, from_logits, kwargs)
        self._report_at(pins, thresholds)
        self.average = average

    def compute(self) -> ManyCurves:
        """Lists with a tensor a class; with ``thresholds``, tensors with a row a class; or one mean curve."""
        states = states_of(self.accumulator)
        if self.average == "micro":
            return self._one_curve(ascending.pooled(states))
        if self.average == "macro":
            return self._as_tensors(ascending.mean_curve(self._curves(states)), states[0])
        return self._curve_for_each(states)


class MultilabelPrecisionRecallCurve(MultilabelTask, _Curve):
    """The precision-recall curve of each label, for any scores, in bounded memory.

    Args:
        num_labels: The size of axis 1 of ``preds`` and ``target``.
        thresholds: As in ``BinaryPrecisionRecallCurve``.
        ignore_index: Cells with this label are skipped.
        validate_args: Ignored: input is always checked.
        kwargs: As in ``MultilabelAveragePrecision``.
    """

    _PEER = classification.MultilabelPrecisionRecallCurve

    def __init__(
        self,
        num_labels: int,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        pins = _as_pins(thresholds)
        super().__init__(num_labels, pins, ignore_index, validate_args, kwargs)
        self._report_at(pins, thresholds)

    def compute(self) -> ManyCurves:
        """Lists with a tensor a label or, with ``thresholds``, tensors with a row a label."""
        return self._curve_for_each(states_of(self.accumulator))
