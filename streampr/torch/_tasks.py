"""The three tasks: each one's accumulator, and how torchmetrics' shapes and logits become its rows."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from .. import MulticlassPRAccumulator, MultilabelPRAccumulator, PRAccumulator
from .._errors import InputTypeError, InputValueError
from .._outputs import FromLogits, log_odds
from ._arguments import CommonKeywords, CurveAverage, Keywords, Thresholds
from ._classification import ClassificationMetric, Tensors


def _widened(logits: Tensor) -> Tensor:
    """In half precision, probabilities would tie that the logits tell apart."""
    logits = logits.detach() if logits.requires_grad else logits
    return logits if logits.dtype in (torch.float32, torch.float64) else logits.float()


def _spread(weights: Any, places: Sequence[int]) -> Any:
    """A weight for each sample as one for each place in it."""
    if isinstance(weights, Tensor) and len(places) > 1 and weights.shape == places[:1]:
        return weights.reshape(-1, *[1] * (len(places) - 1)).expand(places)
    return weights


def _check_shapes(preds: Any, target: Any, classes: int, one_label: bool) -> None:
    if not (isinstance(preds, Tensor) and isinstance(target, Tensor)):
        name, value = ("target", target) if isinstance(preds, Tensor) else ("preds", preds)
        raise InputTypeError(f"{name} is a {type(value).__name__}: pass a tensor")
    shape = tuple(preds.shape)
    if shape[1:2] != (classes,) or target.shape != (shape[:1] + shape[2:] if one_label else shape):
        raise InputValueError(
            f"preds has shape {shape} and target has shape {tuple(target.shape)}: they must be "
            f"(N, {classes}, ...) {'and (N, ...)' if one_label else 'both'}"
        )


def _row_weights(weights: Any, preds: Tensor) -> Any:
    if weights is None or preds.ndim == 2:
        return weights
    places = preds.shape[:1] + preds.shape[2:]
    weights = _spread(weights, places)
    if not isinstance(weights, Tensor) or weights.shape != places:
        raise InputValueError(f"sample_weight must be a tensor of shape ({places[0]},) or {tuple(places)}")
    return weights


class BinaryTask(ClassificationMetric):
    _IS_BINARY = True

    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        normalization: str | None = None,
        **kwargs: Unpack[Keywords],
    ) -> None:
        if normalization not in (None, "sigmoid", "softmax"):
            raise InputValueError(f"normalization is {normalization!r}: leave it out, as it does nothing")
        self._start(locals())

    def _new_accumulator(self, given: dict[str, Any], **options: Any) -> PRAccumulator:
        return PRAccumulator(**options)

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> Tensors:
        if self.from_logits is True:
            preds = _widened(torch.as_tensor(preds)).sigmoid()
        return target, preds, None if sample_weight is None else _spread(sample_weight, np.shape(target))

    def _add(self, target: Tensor, scores: Tensor, weights: Tensor | None) -> None:
        self.accumulator.update(target, scores, weights)


class MulticlassTask(ClassificationMetric):
    plot_legend_name = "Class"  # type: str | None
    _OPTIONS = ("max_bins", "adaptive", "nan_policy")

    def __init__(
        self,
        num_classes: int,
        thresholds: Thresholds = None,
        average: CurveAverage = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        from_logits: FromLogits = None,
        **kwargs: Unpack[CommonKeywords],
    ) -> None:
        self._start(locals())

    def _new_accumulator(self, given: dict[str, Any], **options: Any) -> MulticlassPRAccumulator:
        return MulticlassPRAccumulator(given["num_classes"], **options)

    def _start(self, given: dict[str, Any]) -> None:
        super()._start(given)
        self.num_classes: int = self.accumulator.num_classes
        self._is_suspect = False
        if self.from_logits is None:
            self._range_warning = (
                "they count as they are. Softmax changes the ranking within a class, so pass "
                "from_logits=True to apply it, or from_logits=False to keep the scores"
            )

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> Tensors:
        _check_shapes(preds, target, self.num_classes, one_label=True)
        weights = _row_weights(sample_weight, preds)
        if self.from_logits:
            if preds.ndim > 2:  # along another axis, equal logits need not give equal probabilities
                preds, target = preds.movedim(1, -1).flatten(0, -2), target.reshape(-1)
                weights = None if weights is None else weights.reshape(-1)
            is_exact = self.from_logits == "log_odds"
            preds = torch.from_numpy(log_odds(preds)) if is_exact else self._softmax(_widened(preds))
        elif self._range_warning and preds.is_floating_point() and preds.numel():
            lowest, highest = self._extremes(preds.detach())
            if lowest < 0 or highest > 1:
                self._warn_of_range()
        return target, preds, weights

    def _extremes(self, scores: Tensor) -> tuple[float, float]:
        """NaN on a GPU, where looking would mean waiting. There ``compute`` looks."""
        if scores.is_cpu and scores.element_size() > 1:
            lowest, highest = scores.aminmax()
            return lowest.item(), highest.item()
        self.__dict__["_is_suspect"] = True
        return math.nan, math.nan

    def _softmax(self, logits: Tensor) -> Tensor:
        if logits.is_cpu and logits.numel():
            chances = logits.softmax(dim=1)
            lowest, highest = self._extremes(chances)
            if lowest > 0 and highest < 1:
                return chances
            self.__dict__["_is_suspect"] = True
            if not math.isnan(highest):
                return chances
        # An infinite logit would make NaN of its row. The largest finite one gives the limit.
        self.__dict__["_is_suspect"], largest = True, torch.finfo(logits.dtype).max
        return logits.clamp(-largest, largest).softmax(dim=1)


class MultilabelTask(ClassificationMetric):
    plot_legend_name = "Label"  # type: str | None

    def __init__(
        self,
        num_labels: int,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Unpack[Keywords],
    ) -> None:
        self._start(locals())

    def _new_accumulator(self, given: dict[str, Any], **options: Any) -> MultilabelPRAccumulator:
        return MultilabelPRAccumulator(given["num_labels"], **options)

    def _start(self, given: dict[str, Any]) -> None:
        super()._start(given)
        self.num_labels: int = self.accumulator.num_labels

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> Tensors:
        _check_shapes(preds, target, self.num_labels, one_label=False)
        scores = _widened(preds).sigmoid() if self.from_logits is True else preds
        return target, scores, _row_weights(sample_weight, preds)


def for_task(measure: type, given: dict[str, Any]) -> Any:
    """The metric that a ``task=`` wrapper stands for: the class beside it with the task before its name."""
    arguments = {**given, **given["kwargs"]}
    task = str(getattr(given["task"], "value", given["task"])).lower()
    if task not in ("binary", "multiclass", "multilabel"):
        raise InputValueError(f"task is {given['task']!r}: pass 'binary', 'multiclass' or 'multilabel'")
    chosen = getattr(sys.modules[measure.__module__], task.title() + measure.__name__)
    taken = inspect.signature(chosen.__init__).parameters
    for name in ("num_classes", "num_labels", "average", "max_fpr"):
        value = arguments.get(name)
        if name not in taken:
            if arguments.pop(name, None) is not None and name == "max_fpr":
                warnings.warn(f"max_fpr is ignored with task={task!r}, as in torchmetrics", stacklevel=3)
        elif name.startswith("num_") and value is None:
            raise InputValueError(f"task={task!r} needs {name}")
    return chosen(**{name: arguments[name] for name in arguments.keys() - {"cls", "task", "kwargs"}})
