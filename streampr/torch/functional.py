"""The value of one batch in one call, as in ``torchmetrics.functional``.

Each function takes ``preds`` and ``target``, then the arguments of the class of the same name in
``streampr.torch``, and ``sample_weight``. It is exact unless you pass ``max_bins``, and sees only this rank.

Examples:
    >>> import torch
    >>> from streampr.torch.functional import binary_auroc
    >>> binary_auroc(torch.tensor([0.9, 0.6, 0.3]), torch.tensor([1, 0, 1]))
    tensor(0.5000)
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, get_type_hints, overload

from torch import Tensor

from . import _areas, _arguments, _curves, _points
from ._metric import measure_once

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
# fmt: on

_Options = ParamSpec("_Options")
_Value = TypeVar("_Value", covariant=True)


class _Computes(Protocol[_Value]):
    def compute(self) -> _Value: ...


class _Function(Protocol[_Options, _Value]):
    """What editors and type checkers see: the arguments of the class, and the result of its ``compute``."""

    @overload
    def __call__(
        self, preds: Tensor, target: Tensor, *args: _Options.args, **kwargs: _Options.kwargs
    ) -> _Value:
        """The value of these rows alone, by the class of the same name in ``streampr.torch``."""

    @overload
    def __call__(
        self, preds: Tensor, target: Tensor, *args: Any, sample_weight: Any, **kwargs: Any
    ) -> _Value:
        """The same with a weight per sample."""


def _signature(metric: Any) -> inspect.Signature:
    """The batch around the constructor's arguments, as torchmetrics' functions order them."""
    preds, target, weight = list(inspect.signature(metric.update).parameters.values())[1:]
    *options, keywords = (each for each in _arguments.parameters_of(metric) if each.name != "normalization")
    if options[-1].name == "average":  # a keyword of the curves' wrappers, but before ignore_index here
        options.insert(-3, options[-1].replace(kind=preds.kind))
        options.pop()
    hints = get_type_hints(metric.update) | get_type_hints(_arguments.constructor(metric))
    every = preds, target, *options, weight.replace(kind=weight.KEYWORD_ONLY), keywords
    return inspect.Signature(
        [each.replace(annotation=Any if each is keywords else hints[each.name]) for each in every],
        return_annotation=get_type_hints(metric.compute)["return"],
    )


def _function(metric: Callable[_Options, _Computes[_Value]]) -> _Function[_Options, _Value]:
    cls: Any = metric
    signature = _signature(cls)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        preds, target, weights = given.pop("preds"), given.pop("target"), given.pop("sample_weight", None)
        keywords = {"max_bins": None, **given.pop("kwargs", {})}
        return measure_once(
            cls(**given, **keywords).to(getattr(preds, "device", "cpu")), preds, target, weights
        )

    parameters = signature.parameters.values()
    function.__name__ = function.__qualname__ = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
    function.__doc__ = _arguments.described((cls.__doc__ or "").partition("\n")[0], cls, parameters)
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    function.__annotations__["return"] = signature.return_annotation
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


binary_average_precision = _function(_areas.BinaryAveragePrecision)
multiclass_average_precision = _function(_areas.MulticlassAveragePrecision)
multilabel_average_precision = _function(_areas.MultilabelAveragePrecision)
average_precision = _function(_areas.AveragePrecision)
binary_auroc = _function(_areas.BinaryAUROC)
multiclass_auroc = _function(_areas.MulticlassAUROC)
multilabel_auroc = _function(_areas.MultilabelAUROC)
auroc = _function(_areas.AUROC)
binary_precision_recall_curve = _function(_curves.BinaryPrecisionRecallCurve)
multiclass_precision_recall_curve = _function(_curves.MulticlassPrecisionRecallCurve)
multilabel_precision_recall_curve = _function(_curves.MultilabelPrecisionRecallCurve)
precision_recall_curve = _function(_curves.PrecisionRecallCurve)
binary_roc = _function(_curves.BinaryROC)
multiclass_roc = _function(_curves.MulticlassROC)
multilabel_roc = _function(_curves.MultilabelROC)
roc = _function(_curves.ROC)
binary_eer = _function(_curves.BinaryEER)
multiclass_eer = _function(_curves.MulticlassEER)
multilabel_eer = _function(_curves.MultilabelEER)
eer = _function(_curves.EER)
binary_recall_at_fixed_precision = _function(_points.BinaryRecallAtFixedPrecision)
multiclass_recall_at_fixed_precision = _function(_points.MulticlassRecallAtFixedPrecision)
multilabel_recall_at_fixed_precision = _function(_points.MultilabelRecallAtFixedPrecision)
recall_at_fixed_precision = _function(_points.RecallAtFixedPrecision)
binary_precision_at_fixed_recall = _function(_points.BinaryPrecisionAtFixedRecall)
multiclass_precision_at_fixed_recall = _function(_points.MulticlassPrecisionAtFixedRecall)
multilabel_precision_at_fixed_recall = _function(_points.MultilabelPrecisionAtFixedRecall)
precision_at_fixed_recall = _function(_points.PrecisionAtFixedRecall)
binary_specificity_at_sensitivity = _function(_points.BinarySpecificityAtSensitivity)
multiclass_specificity_at_sensitivity = _function(_points.MulticlassSpecificityAtSensitivity)
multilabel_specificity_at_sensitivity = _function(_points.MultilabelSpecificityAtSensitivity)
specificity_at_sensitivity = _function(_points.SpecificityAtSensitivity)
binary_sensitivity_at_specificity = _function(_points.BinarySensitivityAtSpecificity)
multiclass_sensitivity_at_specificity = _function(_points.MulticlassSensitivityAtSpecificity)
multilabel_sensitivity_at_specificity = _function(_points.MultilabelSensitivityAtSpecificity)
sensitivity_at_specificity = _function(_points.SensitivityAtSpecificity)
