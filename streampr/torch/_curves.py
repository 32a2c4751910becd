"""The precision-recall curve, the ROC curve and its equal error rate, in torchmetrics' layout."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import classification
from typing_extensions import Unpack

from .._input import Task
from .._measures import Counts, ascending, roc
from ._arguments import CurveAverage, Keywords, Thresholds
from ._classification import ClassificationMetric
from ._metric import result_dtype
from ._tasks import BinaryTask, MulticlassTask, MultilabelTask, for_task

OneCurve = tuple[Tensor, Tensor, Tensor]
ManyCurves = OneCurve | tuple[list[Tensor], list[Tensor], list[Tensor]]


class CurveMetric(ClassificationMetric):
    """What is read off each class's precision-recall curve or, with ``_IS_ROC``, its ROC curve."""

    _IS_ROC = False

    def _curves(self, measure: str, usual: int = 0) -> Iterator[tuple[ascending.Rates, bool]]:
        """Each class's curve, or the pooled one, and whether it is undefined. At the end it warns."""
        states = [ascending.pooled(list(self._states()))] if self.average == "micro" else self._states()
        is_read_off_bins = self._pins is None and not (self._is_step or isinstance(self, _WholeCurve))
        undefined, width = [], 0.0
        for counts in map(Counts, states):
            undefined.append(not counts.n_positive or (self._IS_ROC and not counts.n_negative))
            width = max(width, roc.undecided(counts)) if is_read_off_bins else 0.0
            yield (
                (ascending.roc if self._IS_ROC else ascending.precision_recall)(counts, self._pins),
                undefined[-1],
            )
        needs = "both positives and negatives" if self._IS_ROC else "positives"
        self._warn_of_undefined(np.array(undefined), measure, needs, usual)
        self._warn_of_width(width, "the area under the ROC curve")

    def _filled_curves(self, curves: list[ascending.Rates]) -> list[ascending.Rates]:
        """With ``zero_division``, and with ``average="macro"`` as their one mean."""
        curves = [
            ascending.Rates(self._filled(x), self._filled(y), thresholds) for x, y, thresholds in curves
        ]
        if self.average != "macro":
            return curves
        x, y, thresholds = ascending.mean_curve(curves)
        return [ascending.Rates(x, self._filled(y), thresholds[::-1] if self._IS_ROC else thresholds)]

    def _as_thresholds(self, values: Any, least: torch.dtype | None = None) -> Tensor:
        """In the dtype of the scores, or of the ``thresholds`` given; and ``least`` or wider."""
        scores = self.accumulator.score_dtype
        dtype = (
            self._pin_dtype if self._pins is not None else scores is not None and getattr(torch, str(scores))
        )
        if not dtype:
            return self._as_result(values)
        return (
            torch.from_numpy(np.array(values, np.float64))
            .to(torch.promote_types(dtype, least or dtype))
            .to(self.device)
        )


class _WholeCurve(CurveMetric):
    #: The torchmetrics class whose ``plot`` draws this one. TorchScript refuses a string annotation here.
    _PEER = None  # type: Any

    def _tensors(self) -> Any:
        found = self._curves(*(("ROC", 0) if self._IS_ROC else ("recall", 1)))
        curves = self._filled_curves([curve for curve, _ in found])
        is_one = self._IS_BINARY or self.average is not None
        if self._pins is not None and not is_one:
            x, y, thresholds = map(np.stack, zip(*curves, strict=True))
            curves, is_one = [ascending.Rates(x, y, thresholds[0])], True
        tensors = [(self._as_result(x), self._as_result(y), self._as_thresholds(t)) for x, y, t in curves]
        return tensors[0] if is_one else tuple(map(list, zip(*tensors, strict=True)))

    def compute(self) -> ManyCurves:
        """Two rates and their thresholds, each a list with a tensor for each class.

        With ``thresholds`` the rates are tensors with a row for each class. With ``average`` it is one curve.
        """
        return self._tensors()

    def plot(  # type: ignore[override]
        self, curve: Any = None, score: Tensor | bool | None = None, ax: Any = None
    ) -> Any:
        """Plot a curve, by default ``compute()``, as torchmetrics does. Returns the figure and the axes."""
        return self._PEER.plot(self, curve, score, ax)


class _ManyROC(_WholeCurve):
    _IS_ROC = True

    def plot(  # type: ignore[override]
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
        curves: Iterable[ascending.Rates] = (curve for curve, _ in self._curves("EER", 1))
        if self.average == "macro":
            curves = self._filled_curves(list(curves))
        dtype = result_dtype()
        rates = [ascending.equal_error_rate(fpr.astype(dtype), tpr.astype(dtype)) for fpr, tpr, _ in curves]
        return self._as_result(self._filled(rates[0] if self._IS_BINARY or self.average else rates))


class BinaryPrecisionRecallCurve(BinaryTask, _WholeCurve):
    """The precision-recall curve, as ``(precision, recall, thresholds)`` with ascending thresholds.

    With more distinct scores than ``max_bins`` the curve has fewer points, and each of them is still exact.
    """

    _PEER = classification.BinaryPrecisionRecallCurve

    def compute(self) -> OneCurve:
        """Precision, recall and ascending thresholds. The first two end with an extra point, (1, 0)."""
        return self._tensors()


class MulticlassPrecisionRecallCurve(MulticlassTask, _WholeCurve):
    """The precision-recall curve of each class against the rest, as ``(precision, recall, thresholds)``."""

    _PEER, plot_legend_name = classification.MulticlassPrecisionRecallCurve, None


class MultilabelPrecisionRecallCurve(MultilabelTask, _WholeCurve):
    """The precision-recall curve of each label, as ``(precision, recall, thresholds)``."""

    _PEER, plot_legend_name = classification.MultilabelPrecisionRecallCurve, None


class BinaryROC(BinaryTask, _WholeCurve):
    """The ROC curve, as ``(false positive rate, true positive rate, thresholds)``.

    With more distinct scores than ``max_bins`` the curve has fewer points, and each of them is still exact.
    """

    _IS_ROC, _PEER = True, classification.BinaryROC

    def compute(self) -> OneCurve:
        """The false positive rate, the true positive rate and descending thresholds."""
        return self._tensors()


class MulticlassROC(MulticlassTask, _ManyROC):
    """The ROC curve of each class against the rest: false and true positive rates, and thresholds."""


class MultilabelROC(MultilabelTask, _ManyROC):
    """The ROC curve of each label: false and true positive rates, and thresholds."""


class BinaryEER(BinaryTask, _AnyEER):
    """The equal error rate: where the false positive rate meets the false negative rate."""


class MulticlassEER(MulticlassTask, _AnyEER):
    """The equal error rate of each class against the rest, or of their average curve."""


class MultilabelEER(MultilabelTask, _AnyEER):
    """The equal error rate of each label."""


# fmt: off
class PrecisionRecallCurve(_WholeCurve):
    """The precision-recall curve for the given ``task``, as ``(precision, recall, thresholds)``."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, ignore_index: int | None = None, validate_args: bool = True,
        *, average: CurveAverage = None, **kwargs: Unpack[Keywords],
    ) -> PrecisionRecallCurve:
        return for_task(PrecisionRecallCurve, locals())


class ROC(_WholeCurve):
    """The ROC curve for the given ``task``: false and true positive rates, and thresholds."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, ignore_index: int | None = None, validate_args: bool = True,
        *, average: CurveAverage = None, **kwargs: Unpack[Keywords],
    ) -> ROC:
        return for_task(ROC, locals())


class EER(_AnyEER):
    """The equal error rate for the given ``task``."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, average: CurveAverage = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> EER:
        return for_task(EER, locals())
