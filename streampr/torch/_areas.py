"""Areas under a curve: average precision and AUROC."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from torch import Tensor
from typing_extensions import Unpack

from .._accumulators import batch_step_ap, counts_of, many, step_ap_of
from .._errors import InputValueError
from .._input import Task, real_number
from .._measures import Bounded, ascending, averages, roc
from .._outputs import FromLogits
from ._arguments import Average, CommonKeywords, Keywords, Thresholds
from ._classification import ClassificationMetric
from ._tasks import BinaryTask, MulticlassTask, MultilabelTask, for_task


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
        """The value for the rows of all ranks: a scalar, or with ``average=None`` one for each class.

        An undefined value is NaN, with a warning, and is left out of means, unless ``zero_division`` is set.
        """
        how: Any = None if self.average == "none" else self.average
        if self._IS_BINARY or how == "micro":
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


# fmt: off
class _MulticlassArea(MulticlassTask):
    def __init__(
        self, num_classes: int, average: Average = "macro", thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, *, from_logits: FromLogits = None,
        **kwargs: Unpack[CommonKeywords],
    ) -> None:
        self._start(locals())


class _MultilabelArea(MultilabelTask):
    def __init__(
        self, num_labels: int, average: Average = "macro", thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())
# fmt: on


class BinaryAveragePrecision(BinaryTask, _AnyAveragePrecision):
    """Average precision (AP) of a binary classifier, from probabilities, logits or any other scores.

    AP sums up the precision-recall curve: it is the mean precision at the score of each positive row.

    Examples:
        >>> import torch
        >>> from streampr.torch import BinaryAveragePrecision
        >>> metric = BinaryAveragePrecision()
        >>> metric.update(torch.tensor([2.2, 0.4]), torch.tensor([1, 0]))
        >>> metric.update(torch.tensor([-0.8]), torch.tensor([1]))
        >>> metric.compute()
        tensor(0.8333)
    """

    def _quick_step(self, args: tuple[Any, ...]) -> Tensor | None:
        cls = type(self)
        if (
            len(args) != 2
            or self.from_logits
            or not self._has_own_update()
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
    """Average precision of each class against the rest, by default as their mean.

    Pass ``from_logits=True`` for logits, since softmax changes the ranking within a class.

    Examples:
        >>> import torch
        >>> from streampr.torch import MulticlassAveragePrecision
        >>> metric = MulticlassAveragePrecision(3, average=None, from_logits=True)
        >>> logits = torch.tensor([[2.0, 0, 0], [3, 1, 0], [0, 2, 1], [0, 0, 4]])
        >>> metric(logits, torch.tensor([0, 1, 1, 2]))
        tensor([0.5000, 1.0000, 1.0000])
    """


class MultilabelAveragePrecision(_MultilabelArea, _AnyAveragePrecision):
    """Average precision of each label, by default as their mean. Logits need no sigmoid."""


class BinaryAUROC(BinaryTask, _AnyAUROC):
    """The area under the ROC curve: the chance that a positive row scores above a negative one."""

    # fmt: off
    def __init__(
        self, max_fpr: float | None = None, thresholds: Thresholds = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        if max_fpr is not None and not 0 < real_number(max_fpr, "max_fpr") <= 1:
            raise InputValueError(f"max_fpr is {max_fpr!r}: it must be above 0 and at most 1, or None")
        self._start(locals())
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
    """The area under the ROC curve of each class against the rest, by default as their mean."""


class MultilabelAUROC(_MultilabelArea, _AnyAUROC):
    """The area under the ROC curve of each label, by default as their mean."""


# fmt: off
class AveragePrecision(_AnyAveragePrecision):
    """Average precision for the given ``task``."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, average: Average = "macro", ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> AveragePrecision:
        return for_task(AveragePrecision, locals())


class AUROC(_AnyAUROC):
    """The area under the ROC curve for the given ``task``."""

    def __new__(
        cls, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, average: Average = "macro", max_fpr: float | None = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> AUROC:
        return for_task(AUROC, locals())
