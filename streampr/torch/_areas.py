"""Areas under a curve: average precision and AUROC."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from torch import Tensor
from typing_extensions import Unpack

from .._accumulators import batch_step_ap, counts_of, many, step_ap_of
from .._errors import InputValueError
from .._input import Task, real_number
from .._measures import Bounded, ascending, averages, roc
from .._outputs import FromLogits
from ._tasks import (
    BinaryTask,
    ClassificationMetric,
    CommonKeywords,
    Keywords,
    MulticlassTask,
    MultilabelTask,
    Thresholds,
    for_task,
)

Average = Literal["micro", "macro", "weighted", "none"] | None


class _Area(ClassificationMetric):
    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    _USES_THRESHOLDS = False
    _AVERAGES = ("macro", "micro", "weighted", "none", None)
    #: For warnings: the measure's name, and the rows that it needs.
    _WORDS = "", ""

    def _bounded(self) -> Bounded:
        """Of a binary task."""
        raise NotImplementedError

    def _table(self, pooled: bool) -> averages.ClassTable:
        raise NotImplementedError

    def compute(self) -> Tensor:
        """The value for all rows on all ranks: a scalar or, with no ``average``, one for each class.

        What is undefined is NaN, with a warning, and stays out of means; or else it is ``zero_division``.
        """
        how: Any = None if self.average == "none" else self.average
        if isinstance(self, BinaryTask) or how == "micro":
            value, lower, upper = averages.average(self._table(True), how) if how else self._bounded()
            undefined = np.array([math.isnan(value)])
        else:
            table = self._table(False)
            value, lower, upper = self._filled(table.ap)
            undefined = np.isnan(table.ap[0])
            if how:
                value, lower, upper = averages.mean(self._filled(table.ap), table.n_positive, how)
            if how == "weighted" and not undefined.all():
                undefined &= table.n_positive > 0
        self._warn_of_undefined(undefined, *self._WORDS)
        if not self._is_step:
            self._warn_of_width(np.nan_to_num(upper - lower).max(), self._WORDS[0])
        return self._as_result(self._filled(value))

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or a sequence of them, by default ``compute()``. Returns the figure and the axes."""
        return self._plot(val, ax)


class _AnyAveragePrecision(_Area):
    _WORDS = "average precision", "positives"

    def _bounded(self) -> Bounded:
        return step_ap_of(self.accumulator)

    def _table(self, pooled: bool) -> averages.ClassTable:
        return many.class_table(self.accumulator, pooled)


class _AnyAUROC(_Area):
    _WORDS = "AUROC", "both positives and negatives"

    def _table(self, pooled: bool) -> averages.ClassTable:
        return averages.tabulate(self._states(), pooled, roc.roc_auc)


class _MulticlassArea(MulticlassTask):
    def __init__(
        self,
        num_classes: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        from_logits: FromLogits = None,
        **kwargs: Unpack[CommonKeywords],
    ) -> None:
        """
        Args:
            num_classes: The size of axis 1 of ``preds``.
            average: ``"macro"``, ``"weighted"``, ``"micro"``, or ``"none"`` or None for a value a class.
            from_logits: True applies a softmax, ``"log_odds"`` ranks as one that never rounds would, and
                False takes scores as they are. None does too, and warns once if one lies outside [0, 1].
            thresholds, ignore_index, validate_args, kwargs: As for the binary task.
        """
        super().__init__(
            num_classes, None, None, ignore_index, validate_args, from_logits=from_logits, **kwargs
        )
        self._set_average(average)


class _MultilabelArea(MultilabelTask):
    def __init__(
        self,
        num_labels: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Unpack[Keywords],
    ) -> None:
        """
        Args:
            num_labels: The size of axis 1 of ``preds`` and ``target``.
            average: ``"macro"``, ``"weighted"``, ``"micro"``, or ``"none"`` or None for a value a label.
            thresholds, ignore_index, validate_args, kwargs: As for the binary task.
        """
        super().__init__(num_labels, None, ignore_index, validate_args, **kwargs)
        self._set_average(average)


class BinaryAveragePrecision(BinaryTask, _AnyAveragePrecision):
    """Average precision of any scores, probabilities or logits, in bounded memory."""

    def _quick_step(self, args: tuple[Any, ...]) -> Tensor | None:
        cls = type(self)
        if (
            len(args) != 2
            or self.from_logits
            or cls.update is not BinaryTask.update
            or cls.compute is not _Area.compute
        ):
            return None
        preds, target = args
        found = batch_step_ap(self.accumulator, target, preds)
        if found is None or math.isnan(found.estimate):
            return None
        self.accumulator.update(target, preds)
        return self._as_result(found.estimate)


class MulticlassAveragePrecision(_MulticlassArea, _AnyAveragePrecision):
    """Average precision of each class against the rest, in bounded memory."""


class MultilabelAveragePrecision(_MultilabelArea, _AnyAveragePrecision):
    """Average precision of each label, for any scores, in bounded memory."""


class BinaryAUROC(BinaryTask, _AnyAUROC):
    """The area under the ROC curve of any scores, in bounded memory.

    With ``max_fpr`` it is the area up to that false positive rate, scaled so that chance still gives 0.5.
    """

    # fmt: off
    def __init__(
        self, max_fpr: float | None = None, thresholds: Thresholds = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        if max_fpr is not None and not 0 < real_number(max_fpr, "max_fpr") <= 1:
            raise InputValueError(f"max_fpr is {max_fpr!r}: it must be above 0 and at most 1, or None")
        super().__init__(thresholds, ignore_index, validate_args, **kwargs)
        self.max_fpr = max_fpr
    # fmt: on

    def _bounded(self) -> Bounded:
        counts = counts_of(self.accumulator)
        if self.max_fpr is None or self.max_fpr == 1 or not (counts.n_positive and counts.n_negative):
            return roc.roc_auc(counts)
        fpr, tpr, _ = ascending.roc(counts)
        area, margin = (
            roc.partial_area(fpr, tpr, float(self.max_fpr)),
            roc.undecided(counts, float(self.max_fpr)),
        )
        return Bounded(area, area - margin / 2, area + margin / 2)


class MulticlassAUROC(_MulticlassArea, _AnyAUROC):
    """The area under the ROC curve of each class against the rest, in bounded memory."""


class MultilabelAUROC(_MultilabelArea, _AnyAUROC):
    """The area under the ROC curve of each label, for any scores, in bounded memory."""


# fmt: off
class AveragePrecision(_AnyAveragePrecision):
    """The binary, multiclass or multilabel average precision, as ``task`` says."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, average: Average = "macro", ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> AveragePrecision:
        return for_task(
            locals(), BinaryAveragePrecision, MulticlassAveragePrecision, MultilabelAveragePrecision
        )


class AUROC(_AnyAUROC):
    """The binary, multiclass or multilabel area under the ROC curve, as ``task`` says."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, average: Average = "macro", max_fpr: float | None = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> AUROC:
        return for_task(locals(), BinaryAUROC, MulticlassAUROC, MultilabelAUROC)
