"""Average precision for the three tasks, with torchmetrics' signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from .._accumulators import many
from .._errors import InputValueError
from .._measures import averages
from ._metric import AccumulatorMetric
from ._tasks import BinaryTask, MulticlassTask, MultilabelTask

Average = Literal["micro", "macro", "weighted", "none"] | None
Thresholds = int | Sequence[float] | Tensor | None


class _AveragePrecision(AccumulatorMetric):
    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or a sequence of them, by default ``compute()``. Returns the figure and the axes."""
        return self._plot(val, ax)


class _MeanAveragePrecision(_AveragePrecision):
    def _set_average(self, average: Average) -> None:
        if average not in ("micro", "macro", "weighted", "none", None):
            raise InputValueError(
                f"average is {average!r}: it must be 'macro', 'micro', 'weighted', 'none' or None"
            )
        self.average = average

    def compute(self) -> Tensor:
        """The average, or an AP for each class. Classes without positives are NaN and stay out of means."""
        average = None if self.average == "none" else self.average
        if self._is_step:
            # Most batches lack some classes, and a warning that names them would be new at every step.
            table = many.class_table(self.accumulator, pooled=average == "micro")
            if table.n_positive.any():
                return self._as_result(averages.average(table, average)[0])
        return self._as_result(self.accumulator.average_precision(average))


class BinaryAveragePrecision(BinaryTask, _AveragePrecision):
    """Average precision of any scores, probabilities or logits, in bounded memory.

    Args:
        thresholds: Ignored: the result needs no grid.
        ignore_index: Rows with this label are skipped.
        validate_args: Ignored: input is always checked.
        normalization: Ignored: a sigmoid would change no ranking.
        kwargs: ``max_bins``, ``nan_policy`` and ``pos_label`` of ``PRAccumulator``, and the keywords of
            ``torchmetrics.Metric``.
    """

    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        normalization: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__((), ignore_index, validate_args, normalization, kwargs)

    def compute(self) -> Tensor:
        """The AP of all rows on all ranks. NaN, with a warning, if there are no positives."""
        return self._as_result(self.accumulator.average_precision())


class MulticlassAveragePrecision(MulticlassTask, _MeanAveragePrecision):
    """Average precision of each class against the rest, in bounded memory.

    Args:
        num_classes: The size of axis 1 of ``preds``.
        average: ``"macro"``, ``"weighted"``, ``"micro"``, or ``"none"`` or None for a value a class.
        thresholds: Ignored: the result needs no grid.
        ignore_index: Rows with this label are skipped.
        validate_args: Ignored: input is always checked.
        from_logits: True applies a softmax and False does not. None does not, and warns once if a score
            lies outside [0, 1].
        kwargs: ``max_bins`` and ``nan_policy`` of ``MulticlassPRAccumulator``, and the keywords of
            ``torchmetrics.Metric``.
    """

    plot_legend_name = "Class"

    def __init__(
        self,
        num_classes: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        from_logits: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, (), ignore_index, validate_args, from_logits, kwargs)
        self._set_average(average)


class MultilabelAveragePrecision(MultilabelTask, _MeanAveragePrecision):
    """Average precision of each label, for any scores, in bounded memory.

    Args:
        num_labels: The size of axis 1 of ``preds`` and ``target``.
        average: ``"macro"``, ``"weighted"``, ``"micro"``, or ``"none"`` or None for a value a label.
        thresholds: Ignored: the result needs no grid.
        ignore_index: Cells with this label are skipped.
        validate_args: Ignored: input is always checked.
        kwargs: ``max_bins``, ``nan_policy`` and ``pos_label`` of ``MultilabelPRAccumulator``, and the
            keywords of ``torchmetrics.Metric``.
    """

    plot_legend_name = "Label"

    def __init__(
        self,
        num_labels: int,
        average: Average = "macro",
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_labels, (), ignore_index, validate_args, kwargs)
        self._set_average(average)
