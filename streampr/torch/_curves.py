"""The precision-recall curve, the ROC curve and its equal error rate, in torchmetrics' layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import classification

from .._accumulators import states_of
from .._histogram import State
from .._input import Mask, Task
from .._measures import Counts, ascending
from ._metric import result_dtype
from ._tasks import (
    BinaryTask,
    ClassificationMetric,
    Keywords,
    MulticlassTask,
    MultilabelTask,
    Thresholds,
    for_task,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

OneCurve = tuple[Tensor, Tensor, Tensor]
ManyCurves = OneCurve | tuple[list[Tensor], list[Tensor], list[Tensor]]


class CurveMetric(ClassificationMetric):
    """What is read off each class's precision-recall curve or, with ``_IS_ROC``, its ROC curve."""

    _IS_ROC = False

    def _states(self) -> list[State]:
        states = states_of(self.accumulator)
        return [ascending.pooled(states)] if self.average == "micro" else states

    def _curves(
        self, states: list[State], measure: str, usual: int = 0
    ) -> tuple[list[ascending.Rates], Mask]:
        """Each state's curve, and which of them are undefined."""
        curves, undefined = [], np.zeros(len(states), bool)
        for column, counts in enumerate(map(Counts, states)):
            curves.append((ascending.roc if self._IS_ROC else ascending.precision_recall)(counts, self._pins))
            undefined[column] = not counts.n_positive or (self._IS_ROC and not counts.n_negative)
        needs = "both positives and negatives" if self._IS_ROC else "positives"
        self._warn_of_undefined(undefined, measure, needs, usual)
        return curves, undefined

    def _filled_curves(self, curves: list[ascending.Rates]) -> list[ascending.Rates]:
        """With ``zero_division``, and with ``average="macro"`` as their one mean."""
        curves = [
            ascending.Rates(self._filled(x), self._filled(y), thresholds) for x, y, thresholds in curves
        ]
        if self.average != "macro":
            return curves
        x, y, thresholds = ascending.mean_curve(curves)
        return [ascending.Rates(x, self._filled(y), thresholds[::-1] if self._IS_ROC else thresholds)]

    def _as_thresholds(self, values: Any, state: State) -> Tensor:
        """In the dtype of the scores, or of the ``thresholds`` given."""
        dtype = self._pin_dtype if self._pins is not None else state.dtype and getattr(torch, state.dtype)
        if dtype is None:
            return self._as_result(values)
        return torch.from_numpy(np.array(values, np.float64)).to(dtype).to(self.device)


class _WholeCurve(CurveMetric):
    #: The torchmetrics class whose ``plot`` draws this one. TorchScript refuses a string annotation here.
    _PEER = None  # type: Any

    def _tensors(self) -> Any:
        states = self._states()
        curves, _ = self._curves(states, *(("ROC", 0) if self._IS_ROC else ("recall", 1)))
        curves = self._filled_curves(curves)
        is_one = isinstance(self, BinaryTask) or self.average is not None
        if self._pins is not None and not is_one:
            x, y, thresholds = map(np.stack, zip(*curves, strict=True))
            curves, is_one = [ascending.Rates(x, y, thresholds[0])], True
        tensors = [
            (self._as_result(x), self._as_result(y), self._as_thresholds(t, states[0])) for x, y, t in curves
        ]
        return tensors[0] if is_one else tuple(map(list, zip(*tensors, strict=True)))

    def compute(self) -> ManyCurves:
        """Two rates and their thresholds: lists with a tensor a class; with ``thresholds``, tensors with a
        row a class; or with ``average``, one curve."""
        return self._tensors()

    def plot(self, curve: Any = None, score: Tensor | bool | None = None, ax: Any = None) -> Any:
        """Plot a curve, by default ``compute()``, as torchmetrics does. Returns the figure and the axes."""
        return self._PEER.plot(self, curve, score, ax)


class _ManyROC(_WholeCurve):
    _IS_ROC = True

    def plot(
        self, curve: Any = None, score: Any = None, ax: Any = None, labels: list[str] | None = None
    ) -> Any:
        """Plot the curves, by default ``compute()``, with ``labels`` as their names."""
        peer: Any = classification.MulticlassROC
        return peer.plot(self, curve, score, ax, labels)


class _AnyEER(CurveMetric):
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    _IS_ROC = True

    def compute(self) -> Tensor:
        """The mean of the false positive and false negative rates where they are nearest, for each class."""
        curves, _ = self._curves(self._states(), "EER", 1)
        if self.average == "macro":
            curves = self._filled_curves(curves)
        dtype = result_dtype()
        rates = [ascending.equal_error_rate(fpr.astype(dtype), tpr.astype(dtype)) for fpr, tpr, _ in curves]
        return self._as_result(
            self._filled(rates[0] if isinstance(self, BinaryTask) or self.average else rates)
        )

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or a sequence of them, by default ``compute()``. Returns the figure and the axes."""
        return self._plot(val, ax)


class BinaryPrecisionRecallCurve(BinaryTask, _WholeCurve):
    """The precision-recall curve of any scores, in bounded memory. Every point is a true point."""

    _PEER = classification.BinaryPrecisionRecallCurve

    def compute(self) -> OneCurve:
        """Precision, recall and ascending thresholds. The first two end with an extra point, (1, 0)."""
        return self._tensors()


class MulticlassPrecisionRecallCurve(MulticlassTask, _WholeCurve):
    """Precision, recall and thresholds of each class against the rest, in bounded memory."""

    _PEER, plot_legend_name = classification.MulticlassPrecisionRecallCurve, None


class MultilabelPrecisionRecallCurve(MultilabelTask, _WholeCurve):
    """Precision, recall and thresholds of each label, for any scores, in bounded memory."""

    _PEER, plot_legend_name = classification.MultilabelPrecisionRecallCurve, None


class BinaryROC(BinaryTask, _WholeCurve):
    """The ROC curve of any scores, in bounded memory. Every point is a true point."""

    _IS_ROC, _PEER = True, classification.BinaryROC

    def compute(self) -> OneCurve:
        """The false positive rate, the true positive rate and descending thresholds."""
        return self._tensors()


class MulticlassROC(MulticlassTask, _ManyROC):
    """False and true positive rates and thresholds of each class against the rest, in bounded memory."""


class MultilabelROC(MultilabelTask, _ManyROC):
    """False and true positive rates and thresholds of each label, for any scores, in bounded memory."""


class BinaryEER(BinaryTask, _AnyEER):
    """The equal error rate of any scores, in bounded memory."""


class MulticlassEER(MulticlassTask, _AnyEER):
    """The equal error rate of each class against the rest, or of their average curve, in bounded memory."""


class MultilabelEER(MultilabelTask, _AnyEER):
    """The equal error rate of each label, for any scores, in bounded memory."""


# fmt: off
class PrecisionRecallCurve(_WholeCurve):
    """The binary, multiclass or multilabel precision-recall curve, as ``task`` says."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, ignore_index: int | None = None, validate_args: bool = True,
        *, average: Literal["micro", "macro"] | None = None, **kwargs: Unpack[Keywords],
    ) -> PrecisionRecallCurve:
        return for_task(
            locals(), BinaryPrecisionRecallCurve, MulticlassPrecisionRecallCurve,
            MultilabelPrecisionRecallCurve,
        )


class ROC(_WholeCurve):
    """The binary, multiclass or multilabel ROC curve, as ``task`` says."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, ignore_index: int | None = None, validate_args: bool = True,
        *, average: Literal["micro", "macro"] | None = None, **kwargs: Unpack[Keywords],
    ) -> ROC:
        return for_task(locals(), BinaryROC, MulticlassROC, MultilabelROC)


class EER(_AnyEER):
    """The binary, multiclass or multilabel equal error rate, as ``task`` says."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, average: Literal["micro", "macro"] | None = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> EER:
        return for_task(locals(), BinaryEER, MulticlassEER, MultilabelEER)
