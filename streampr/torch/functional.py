"""torchmetrics' functions for the classes of ``streampr.torch``, whose arguments and keywords they take.

A function has all its rows at once, so it is exact unless it is given ``max_bins``. It also takes
``sample_weight``, and never syncs.
"""

from __future__ import annotations

from typing import Any, Literal

from torch import Tensor
from typing_extensions import Unpack

from .._input import Task
from . import _areas, _curves, _points
from ._areas import Average
from ._curves import ManyCurves, OneCurve
from ._metric import measure_once
from ._tasks import Keywords, Thresholds


class _FunctionKeywords(Keywords, total=False):
    sample_weight: Tensor | None


# fmt: off
__all__ = [
    "auroc", "average_precision", "binary_auroc", "binary_average_precision", "binary_eer",
    "binary_precision_at_fixed_recall", "binary_precision_recall_curve", "binary_recall_at_fixed_precision",
    "binary_roc", "binary_sensitivity_at_specificity", "binary_specificity_at_sensitivity", "eer",
    "multiclass_auroc", "multiclass_average_precision", "multiclass_eer",
    "multiclass_precision_at_fixed_recall", "multiclass_precision_recall_curve",
    "multiclass_recall_at_fixed_precision", "multiclass_roc", "multiclass_sensitivity_at_specificity",
    "multiclass_specificity_at_sensitivity", "multilabel_auroc", "multilabel_average_precision",
    "multilabel_eer", "multilabel_precision_at_fixed_recall", "multilabel_precision_recall_curve",
    "multilabel_recall_at_fixed_precision", "multilabel_roc", "multilabel_sensitivity_at_specificity",
    "multilabel_specificity_at_sensitivity", "precision_at_fixed_recall", "precision_recall_curve",
    "recall_at_fixed_precision", "roc", "sensitivity_at_specificity", "specificity_at_sensitivity",
]


def _once(make: Any, preds: Tensor, target: Tensor, kwargs: dict[str, Any], **arguments: Any) -> Any:
    weights = kwargs.pop("sample_weight", None)
    metric = make(**arguments, **{"max_bins": None, **kwargs})
    return measure_once(metric.to(getattr(preds, "device", "cpu")), preds, target, weights)


def binary_average_precision(
    preds: Tensor, target: Tensor, thresholds: Thresholds = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """The average precision."""
    return _once(_areas.BinaryAveragePrecision, **locals())


def multiclass_average_precision(
    preds: Tensor, target: Tensor, num_classes: int, average: Average = "macro",
    thresholds: Thresholds = None, ignore_index: int | None = None, validate_args: bool = True,
    **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """Each class's average precision."""
    return _once(_areas.MulticlassAveragePrecision, **locals())


def multilabel_average_precision(
    preds: Tensor, target: Tensor, num_labels: int, average: Average = "macro", thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """Each label's average precision."""
    return _once(_areas.MultilabelAveragePrecision, **locals())


def average_precision(
    preds: Tensor, target: Tensor, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
    num_labels: int | None = None, average: Average = "macro", ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """The binary, multiclass or multilabel average precision, as ``task`` says."""
    return _once(_areas.AveragePrecision, **locals())


def binary_auroc(
    preds: Tensor, target: Tensor, max_fpr: float | None = None, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """The area under the ROC curve."""
    return _once(_areas.BinaryAUROC, **locals())


def multiclass_auroc(
    preds: Tensor, target: Tensor, num_classes: int, average: Average = "macro",
    thresholds: Thresholds = None, ignore_index: int | None = None, validate_args: bool = True,
    **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """Each class's area under the ROC curve."""
    return _once(_areas.MulticlassAUROC, **locals())


def multilabel_auroc(
    preds: Tensor, target: Tensor, num_labels: int, average: Average = "macro", thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """Each label's area under the ROC curve."""
    return _once(_areas.MultilabelAUROC, **locals())


def auroc(
    preds: Tensor, target: Tensor, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
    num_labels: int | None = None, average: Average = "macro", max_fpr: float | None = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """The binary, multiclass or multilabel area under the ROC curve, as ``task`` says."""
    return _once(_areas.AUROC, **locals())


def binary_precision_recall_curve(
    preds: Tensor, target: Tensor, thresholds: Thresholds = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> OneCurve:
    """The precision, recall and thresholds."""
    return _once(_curves.BinaryPrecisionRecallCurve, **locals())


def multiclass_precision_recall_curve(
    preds: Tensor, target: Tensor, num_classes: int, thresholds: Thresholds = None,
    average: Literal["micro", "macro"] | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> ManyCurves:
    """Each class's precision, recall and thresholds."""
    return _once(_curves.MulticlassPrecisionRecallCurve, **locals())


def multilabel_precision_recall_curve(
    preds: Tensor, target: Tensor, num_labels: int, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> ManyCurves:
    """Each label's precision, recall and thresholds."""
    return _once(_curves.MultilabelPrecisionRecallCurve, **locals())


def precision_recall_curve(
    preds: Tensor, target: Tensor, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
    num_labels: int | None = None, average: Literal["micro", "macro"] | None = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> ManyCurves:
    """The binary, multiclass or multilabel precision, recall and thresholds, as ``task`` says."""
    return _once(_curves.PrecisionRecallCurve, **locals())


def binary_roc(
    preds: Tensor, target: Tensor, thresholds: Thresholds = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> OneCurve:
    """The false positive rate, true positive rate and thresholds."""
    return _once(_curves.BinaryROC, **locals())


def multiclass_roc(
    preds: Tensor, target: Tensor, num_classes: int, thresholds: Thresholds = None,
    average: Literal["micro", "macro"] | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> ManyCurves:
    """Each class's false positive rate, true positive rate and thresholds."""
    return _once(_curves.MulticlassROC, **locals())


def multilabel_roc(
    preds: Tensor, target: Tensor, num_labels: int, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> ManyCurves:
    """Each label's false positive rate, true positive rate and thresholds."""
    return _once(_curves.MultilabelROC, **locals())


def roc(
    preds: Tensor, target: Tensor, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
    num_labels: int | None = None, average: Literal["micro", "macro"] | None = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> ManyCurves:
    """For any ``task``: the false positive rate, true positive rate and thresholds."""
    return _once(_curves.ROC, **locals())


def binary_eer(
    preds: Tensor, target: Tensor, thresholds: Thresholds = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """The equal error rate."""
    return _once(_curves.BinaryEER, **locals())


def multiclass_eer(
    preds: Tensor, target: Tensor, num_classes: int, thresholds: Thresholds = None,
    average: Literal["micro", "macro"] | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """Each class's equal error rate."""
    return _once(_curves.MulticlassEER, **locals())


def multilabel_eer(
    preds: Tensor, target: Tensor, num_labels: int, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """Each label's equal error rate."""
    return _once(_curves.MultilabelEER, **locals())


def eer(
    preds: Tensor, target: Tensor, task: Task, thresholds: Thresholds = None, num_classes: int | None = None,
    num_labels: int | None = None, average: Literal["micro", "macro"] | None = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> Tensor:
    """The binary, multiclass or multilabel equal error rate, as ``task`` says."""
    return _once(_curves.EER, **locals())


def binary_recall_at_fixed_precision(
    preds: Tensor, target: Tensor, min_precision: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The highest recall at a precision of ``min_precision`` or more, and its threshold."""
    return _once(_points.BinaryRecallAtFixedPrecision, **locals())


def multiclass_recall_at_fixed_precision(
    preds: Tensor, target: Tensor, num_classes: int, min_precision: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each class's highest recall at a precision of ``min_precision`` or more, and its threshold."""
    return _once(_points.MulticlassRecallAtFixedPrecision, **locals())


def multilabel_recall_at_fixed_precision(
    preds: Tensor, target: Tensor, num_labels: int, min_precision: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each label's highest recall at a precision of ``min_precision`` or more, and its threshold."""
    return _once(_points.MultilabelRecallAtFixedPrecision, **locals())


def recall_at_fixed_precision(
    preds: Tensor, target: Tensor, task: Task, min_precision: float, thresholds: Thresholds = None,
    num_classes: int | None = None, num_labels: int | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The binary, multiclass or multilabel recall at fixed precision, as ``task`` says."""
    return _once(_points.RecallAtFixedPrecision, **locals())


def binary_precision_at_fixed_recall(
    preds: Tensor, target: Tensor, min_recall: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The highest precision at a recall of ``min_recall`` or more, and its threshold."""
    return _once(_points.BinaryPrecisionAtFixedRecall, **locals())


def multiclass_precision_at_fixed_recall(
    preds: Tensor, target: Tensor, num_classes: int, min_recall: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each class's highest precision at a recall of ``min_recall`` or more, and its threshold."""
    return _once(_points.MulticlassPrecisionAtFixedRecall, **locals())


def multilabel_precision_at_fixed_recall(
    preds: Tensor, target: Tensor, num_labels: int, min_recall: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each label's highest precision at a recall of ``min_recall`` or more, and its threshold."""
    return _once(_points.MultilabelPrecisionAtFixedRecall, **locals())


def precision_at_fixed_recall(
    preds: Tensor, target: Tensor, task: Task, min_recall: float, thresholds: Thresholds = None,
    num_classes: int | None = None, num_labels: int | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The binary, multiclass or multilabel precision at fixed recall, as ``task`` says."""
    return _once(_points.PrecisionAtFixedRecall, **locals())


def binary_specificity_at_sensitivity(
    preds: Tensor, target: Tensor, min_sensitivity: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The highest specificity at a sensitivity of ``min_sensitivity`` or more, and its threshold."""
    return _once(_points.BinarySpecificityAtSensitivity, **locals())


def multiclass_specificity_at_sensitivity(
    preds: Tensor, target: Tensor, num_classes: int, min_sensitivity: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each class's highest specificity at a sensitivity of ``min_sensitivity`` or more, and its threshold."""
    return _once(_points.MulticlassSpecificityAtSensitivity, **locals())


def multilabel_specificity_at_sensitivity(
    preds: Tensor, target: Tensor, num_labels: int, min_sensitivity: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each label's highest specificity at a sensitivity of ``min_sensitivity`` or more, and its threshold."""
    return _once(_points.MultilabelSpecificityAtSensitivity, **locals())


def specificity_at_sensitivity(
    preds: Tensor, target: Tensor, task: Task, min_sensitivity: float, thresholds: Thresholds = None,
    num_classes: int | None = None, num_labels: int | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The binary, multiclass or multilabel specificity at sensitivity, as ``task`` says."""
    return _once(_points.SpecificityAtSensitivity, **locals())


def binary_sensitivity_at_specificity(
    preds: Tensor, target: Tensor, min_specificity: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The highest sensitivity at a specificity of ``min_specificity`` or more, and its threshold."""
    return _once(_points.BinarySensitivityAtSpecificity, **locals())


def multiclass_sensitivity_at_specificity(
    preds: Tensor, target: Tensor, num_classes: int, min_specificity: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each class's highest sensitivity at a specificity of ``min_specificity`` or more, and its threshold."""
    return _once(_points.MulticlassSensitivityAtSpecificity, **locals())


def multilabel_sensitivity_at_specificity(
    preds: Tensor, target: Tensor, num_labels: int, min_specificity: float, thresholds: Thresholds = None,
    ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """Each label's highest sensitivity at a specificity of ``min_specificity`` or more, and its threshold."""
    return _once(_points.MultilabelSensitivityAtSpecificity, **locals())


def sensitivity_at_specificity(
    preds: Tensor, target: Tensor, task: Task, min_specificity: float, thresholds: Thresholds = None,
    num_classes: int | None = None, num_labels: int | None = None, ignore_index: int | None = None,
    validate_args: bool = True, **kwargs: Unpack[_FunctionKeywords],
) -> tuple[Tensor, Tensor]:
    """The binary, multiclass or multilabel sensitivity at specificity, as ``task`` says."""
    return _once(_points.SensitivityAtSpecificity, **locals())
