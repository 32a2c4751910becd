"""The three tasks: each one's accumulator, and how torchmetrics' shapes become its rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import MulticlassPRAccumulator, MultilabelPRAccumulator
from .._accumulators import PRAccumulator
from .._errors import InputTypeError, InputValueError
from ._metric import AccumulatorMetric


def _take_options(kwargs: dict[str, Any], *names: str) -> dict[str, Any]:
    """Take the accumulator's keywords out, and leave those of ``torchmetrics.Metric``."""
    return {name: kwargs.pop(name) for name in ("max_bins", "nan_policy", *names) if name in kwargs}


def _check_tensors(preds: Any, target: Any) -> None:
    for name, value in (("preds", preds), ("target", target)):
        if not isinstance(value, Tensor):
            raise InputTypeError(f"{name} is a {type(value).__name__}: pass a tensor")


def _refuse_shapes(preds: Tensor, target: Tensor, wanted: str) -> InputValueError:
    return InputValueError(
        f"preds has shape {tuple(preds.shape)} and target has shape {tuple(target.shape)}: "
        f"they must be {wanted}"
    )


def _as_rows(cells: Tensor) -> Tensor:
    """``(N, C, ...)`` as ``(rows, C)``."""
    return cells if cells.ndim == 2 else cells.movedim(1, -1).reshape(-1, cells.shape[1])


class BinaryTask(AccumulatorMetric):
    def __init__(
        self,
        pins: Sequence[float],
        ignore_index: int | None,
        validate_args: bool,
        normalization: str | None,
        kwargs: dict[str, Any],
    ) -> None:
        if normalization not in (None, "sigmoid", "softmax"):
            raise InputValueError(f"normalization is {normalization!r}: leave it out, as it does nothing")
        options = _take_options(kwargs, "pos_label")
        empty = PRAccumulator(pinned_thresholds=pins, ignore_index=ignore_index, **options)
        super().__init__(empty, ignore_index, validate_args, **kwargs)

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add scores and labels of one shape, ``(N, ...)``: all of them or, on an error, none."""
        labels: Any = target
        scores: Any = preds
        try:
            # The kernel takes NumPy views at the first attempt, which shows in small batches.
            if preds.is_cpu:
                labels, scores = target.numpy(), (preds.detach() if preds.requires_grad else preds).numpy()
        except (AttributeError, TypeError, RuntimeError):  # not tensors, or ones that NumPy cannot view
            pass
        self.accumulator.update(labels, scores)


class MulticlassTask(AccumulatorMetric):
    def __init__(
        self,
        num_classes: int,
        pins: Sequence[float],
        ignore_index: int | None,
        validate_args: bool,
        from_logits: bool | None,
        kwargs: dict[str, Any],
    ) -> None:
        if not isinstance(from_logits, bool | None):
            raise InputTypeError(f"from_logits is {from_logits!r}: it must be True, False or None")
        options = _take_options(kwargs)
        empty = MulticlassPRAccumulator(
            num_classes, pinned_thresholds=pins, ignore_index=ignore_index, **options
        )
        super().__init__(empty, ignore_index, validate_args, **kwargs)
        self.num_classes = empty.num_classes
        self.from_logits = from_logits
        if from_logits is None:
            self._range_warning = (
                "they count as they are. Softmax changes the ranking within a class, so pass "
                "from_logits=True to apply it, or from_logits=False to keep the scores"
            )

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add scores ``(N, C, ...)`` and class numbers ``(N, ...)``: all of them or, on an error, none."""
        _check_tensors(preds, target)
        if preds.shape[1:2] != (self.num_classes,) or target.shape != preds.shape[:1] + preds.shape[2:]:
            raise _refuse_shapes(preds, target, f"(N, {self.num_classes}, ...) and (N, ...)")
        scores = _as_rows(preds.detach())
        if self.from_logits:
            # In half precision a softmax would tie scores that the logits tell apart.
            scores = scores.contiguous().to(torch.promote_types(scores.dtype, torch.float32)).softmax(dim=1)
        elif self._range_warning and scores.is_cpu and scores.is_floating_point() and len(scores):
            # On a GPU, looking would mean waiting: there compute() warns.
            lowest, highest = scores.aminmax()
            if lowest.item() < 0 or highest.item() > 1:
                self._warn_of_range()
        self.accumulator.update(target.reshape(-1), scores)


class MultilabelTask(AccumulatorMetric):
    def __init__(
        self,
        num_labels: int,
        pins: Sequence[float],
        ignore_index: int | None,
        validate_args: bool,
        kwargs: dict[str, Any],
    ) -> None:
        options = _take_options(kwargs, "pos_label")
        empty = MultilabelPRAccumulator(
            num_labels, pinned_thresholds=pins, ignore_index=ignore_index, **options
        )
        super().__init__(empty, ignore_index, validate_args, **kwargs)
        self.num_labels = empty.num_labels

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add scores and labels, both ``(N, C, ...)``: all of them or, on an error, none."""
        _check_tensors(preds, target)
        if preds.shape[1:2] != (self.num_labels,) or target.shape != preds.shape:
            raise _refuse_shapes(preds, target, f"(N, {self.num_labels}, ...) both")
        self.accumulator.update(_as_rows(target), _as_rows(preds.detach()))
