"""The best value of one rate where another is at least so high, and the threshold that gives it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from .._errors import InputValueError
from .._input import Task, real_number
from .._measures import ascending
from ._arguments import Keywords, Thresholds
from ._curves import CurveMetric
from ._metric import result_dtype
from ._tasks import BinaryTask, MulticlassTask, MultilabelTask, for_task

#: torchmetrics' threshold where no point of the ROC curve meets the limit.
_NO_POINT = 1e6


class _BestPoint(CurveMetric):
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    _CHOOSES_THRESHOLD = True
    #: The rate to raise, and the one that has a limit.
    _RATES = "", ""

    def _start(self, given: dict[str, Any]) -> None:
        super()._start(given)
        least = given[name := f"min_{self._RATES[1]}"]
        if not 0 <= real_number(least, name) <= 1:
            raise InputValueError(f"{name} is {least!r}: it must be from 0 to 1")
        setattr(self, name, float(least))

    def _choose(self, curve: ascending.Rates) -> tuple[float, float]:
        # Rates are rounded first, as in torchmetrics, so that both pick the same point at a limit or a tie.
        x, y = (rate[: len(curve.thresholds)].astype(result_dtype()) for rate in curve[:2])
        rates = {"specificity": 1 - x, "sensitivity": y} if self._IS_ROC else {"precision": x, "recall": y}
        merit, limited = (rates[name] for name in self._RATES)
        allowed = limited >= vars(self)[f"min_{self._RATES[1]}"]
        best = ascending.best_point(allowed, merit, *(() if self._IS_ROC else (limited, curve.thresholds)))
        if best is None or not (self._IS_ROC or merit[best]):
            return 0.0, _NO_POINT if self._IS_ROC else math.nan
        return merit[best], curve.thresholds[best]

    def compute(self) -> tuple[Tensor, Tensor]:
        """The best rate and its threshold: scalars, or for many classes a value for each class."""
        curves = self._curves(self._RATES[0])
        points = np.array(
            [(math.nan,) * 2 if undefined else self._choose(curve) for curve, undefined in curves]
        )
        best, thresholds = points[0] if self._IS_BINARY else points.T
        return self._as_result(self._filled(best)), self._as_thresholds(thresholds, least=torch.float32)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one rate or a sequence of them, by default the best. Returns the figure and the axes."""
        return self._plot(self.compute()[0] if val is None else val, ax)


class _AnyRecallAtFixedPrecision(_BestPoint):
    _RATES = "recall", "precision"


class _AnyPrecisionAtFixedRecall(_BestPoint):
    _RATES = "precision", "recall"


class _AnySpecificityAtSensitivity(_BestPoint):
    _RATES, _IS_ROC = ("specificity", "sensitivity"), True


class _AnySensitivityAtSpecificity(_BestPoint):
    _RATES, _IS_ROC = ("sensitivity", "specificity"), True


# What follows only spells out torchmetrics' signatures.
# fmt: off
class BinaryRecallAtFixedPrecision(BinaryTask, _AnyRecallAtFixedPrecision):
    """The highest recall at a precision of ``min_precision`` or more, and its threshold."""

    def __init__(
        self, min_precision: float, thresholds: Thresholds = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MulticlassRecallAtFixedPrecision(MulticlassTask, _AnyRecallAtFixedPrecision):
    """Each class's highest recall at a precision of ``min_precision`` or more, and its threshold."""

    def __init__(
        self, num_classes: int, min_precision: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MultilabelRecallAtFixedPrecision(MultilabelTask, _AnyRecallAtFixedPrecision):
    """Each label's highest recall at a precision of ``min_precision`` or more, and its threshold."""

    def __init__(
        self, num_labels: int, min_precision: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class RecallAtFixedPrecision(_AnyRecallAtFixedPrecision):
    """For the given ``task``: the highest recall at ``min_precision`` or more, and its threshold."""

    def __new__(
        cls, task: Task, min_precision: float, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, ignore_index: int | None = None, validate_args: bool = True,
        **kwargs: Unpack[Keywords],
    ) -> RecallAtFixedPrecision:
        return for_task(RecallAtFixedPrecision, locals())


class BinaryPrecisionAtFixedRecall(BinaryTask, _AnyPrecisionAtFixedRecall):
    """The highest precision at a recall of ``min_recall`` or more, and its threshold."""

    def __init__(
        self, min_recall: float, thresholds: Thresholds = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MulticlassPrecisionAtFixedRecall(MulticlassTask, _AnyPrecisionAtFixedRecall):
    """Each class's highest precision at a recall of ``min_recall`` or more, and its threshold."""

    def __init__(
        self, num_classes: int, min_recall: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MultilabelPrecisionAtFixedRecall(MultilabelTask, _AnyPrecisionAtFixedRecall):
    """Each label's highest precision at a recall of ``min_recall`` or more, and its threshold."""

    def __init__(
        self, num_labels: int, min_recall: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class PrecisionAtFixedRecall(_AnyPrecisionAtFixedRecall):
    """For the given ``task``: the highest precision at ``min_recall`` or more, and its threshold."""

    def __new__(
        cls, task: Task, min_recall: float, thresholds: Thresholds = None, num_classes: int | None = None,
        num_labels: int | None = None, ignore_index: int | None = None, validate_args: bool = True,
        **kwargs: Unpack[Keywords],
    ) -> PrecisionAtFixedRecall:
        return for_task(PrecisionAtFixedRecall, locals())


class BinarySpecificityAtSensitivity(BinaryTask, _AnySpecificityAtSensitivity):
    """The highest specificity at a sensitivity of ``min_sensitivity`` or more, and its threshold."""

    def __init__(
        self, min_sensitivity: float, thresholds: Thresholds = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MulticlassSpecificityAtSensitivity(MulticlassTask, _AnySpecificityAtSensitivity):
    """Each class's highest specificity at a sensitivity of ``min_sensitivity`` or more, and its threshold."""

    def __init__(
        self, num_classes: int, min_sensitivity: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MultilabelSpecificityAtSensitivity(MultilabelTask, _AnySpecificityAtSensitivity):
    """Each label's highest specificity at a sensitivity of ``min_sensitivity`` or more, and its threshold."""

    def __init__(
        self, num_labels: int, min_sensitivity: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class SpecificityAtSensitivity(_AnySpecificityAtSensitivity):
    """For the given ``task``: the highest specificity at ``min_sensitivity`` or more, and its threshold."""

    def __new__(
        cls, task: Task, min_sensitivity: float, thresholds: Thresholds = None,
        num_classes: int | None = None, num_labels: int | None = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> SpecificityAtSensitivity:
        return for_task(SpecificityAtSensitivity, locals())


class BinarySensitivityAtSpecificity(BinaryTask, _AnySensitivityAtSpecificity):
    """The highest sensitivity at a specificity of ``min_specificity`` or more, and its threshold."""

    def __init__(
        self, min_specificity: float, thresholds: Thresholds = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MulticlassSensitivityAtSpecificity(MulticlassTask, _AnySensitivityAtSpecificity):
    """Each class's highest sensitivity at a specificity of ``min_specificity`` or more, and its threshold."""

    def __init__(
        self, num_classes: int, min_specificity: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class MultilabelSensitivityAtSpecificity(MultilabelTask, _AnySensitivityAtSpecificity):
    """Each label's highest sensitivity at a specificity of ``min_specificity`` or more, and its threshold."""

    def __init__(
        self, num_labels: int, min_specificity: float, thresholds: Thresholds = None,
        ignore_index: int | None = None, validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())


class SensitivityAtSpecificity(_AnySensitivityAtSpecificity):
    """For the given ``task``: the highest sensitivity at ``min_specificity`` or more, and its threshold."""

    def __new__(
        cls, task: Task, min_specificity: float, thresholds: Thresholds = None,
        num_classes: int | None = None, num_labels: int | None = None, ignore_index: int | None = None,
        validate_args: bool = True, **kwargs: Unpack[Keywords],
    ) -> SensitivityAtSpecificity:
        return for_task(SensitivityAtSpecificity, locals())
