"""The input rules of ``portion.py`` for one portion of tensors, applied on their device.

This only accepts or declines. A portion with a bad value, or with anything that a device cannot count
exactly, is left to the host, which alone refuses rows and words the reason.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._histogram import Floats, ScoreDtype, device_table
from .arrays import Source
from .labels import BinaryLabels
from .options import Options

NARROW: dict[torch.dtype, ScoreDtype] = {
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
}
# Squares of weights in this range neither overflow nor vanish.
_LIGHTEST, _HEAVIEST = 1e-100, 1e100


class Declined(Exception):
    """The portion is for the host."""


class TensorSource(Source):
    """An argument on a device. Only the part that is read travels to the host."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor, name: str) -> None:
        self._tensor, self.name, self.shape, self.size = tensor, name, tuple(tensor.shape), tensor.numel()
        self.plain = self.masked = None

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Only whole rows of a two-dimensional tensor are ever asked for."""
        width = self.shape[1]
        return Source(self._tensor[start // width : stop // width].cpu(), self.name).read(0, stop - start)

    def score_dtype(self, values: NDArray[Any]) -> ScoreDtype:
        return NARROW.get(self._tensor.dtype, "float64")


@lru_cache(maxsize=64)
def _holds(dtype: torch.dtype, value: Any) -> bool:
    if not isinstance(value, int) or abs(value) > 2**53:
        raise Declined
    return torch.tensor(value, device="cpu").to(dtype).item() == value


def _equals(labels: Tensor, value: Any) -> Tensor:
    """A bare ``==`` would wrap the value into the labels' dtype, so that uint8 156 equalled -100."""
    return labels == value if _holds(labels.dtype, value) else torch.zeros_like(labels, dtype=torch.bool)


def _within(cells: Tensor, counted: Tensor | None) -> Tensor:
    return cells if counted is None else cells & counted


def _require_none(cells: Tensor) -> None:
    if cells.any():
        raise Declined


def _find_nulls(labels: Tensor, scores: Tensor, weights: Tensor | None) -> Tensor:
    """In the shape of the labels: with one label a row, a NaN concerns the whole row."""
    nulls = scores.isnan()
    if labels.shape != scores.shape:
        nulls = nulls.any(dim=1, keepdim=True)
    for other in (labels, weights):
        if other is not None and other.is_floating_point():
            nulls |= other.isnan()
    return nulls


def _binary_sides(
    labels: Tensor, counted: Tensor | None, known: BinaryLabels, show_row: Callable[[int], Any]
) -> tuple[Tensor, Tensor]:
    positive = _equals(labels, known.positive)
    negative = _within(~positive, counted)
    if known.negative is None and negative.any():
        show_row(int(negative.any(dim=1).to(torch.uint8).argmax()))
    if known.negative is not None:
        _require_none(negative & ~_equals(labels, known.negative))
    return _within(positive, counted), negative


def _class_sides(labels: Tensor, counted: Tensor | None, classes: int) -> tuple[Tensor, Tensor]:
    wide = (
        labels.long() if not labels.is_floating_point() else labels if labels.itemsize > 2 else labels.float()
    )
    positive = wide == torch.arange(classes, device=labels.device)
    _require_none(_within(~positive.any(dim=1, keepdim=True), counted))
    return _within(positive, counted), _within(~positive, counted)


def _weigh(weights: Tensor, sides: tuple[Tensor, Tensor]) -> tuple[bool, Floats]:
    """Whether a counted weight is fractional, and each class's sums of squared weights."""
    used = torch.where((sides[0] | sides[1]).any(dim=1, keepdim=True), weights, 1.0)
    _require_none((used < _LIGHTEST) | (used > _HEAVIEST))
    fractional = bool((used != used.floor()).any())
    squares = torch.stack([torch.where(side, used.square(), 0.0).sum(dim=0) for side in sides]).cpu().numpy()
    if not fractional and squares.max() >= 2**53:
        raise Declined
    return fractional, squares


def check_rows(
    labels: Tensor,
    scores: Tensor,
    weights: Tensor | None,
    options: Options,
    known: BinaryLabels,
    show_row: Callable[[int], Any],
) -> device_table.DeviceRows:
    """The arguments have one column or one for each class. Raises ``Declined``.

    ``show_row`` lets the host see one row, from which ``known`` learns the stream's negative label.
    """
    scores = scores.float()
    counted = None if options.ignore_index is None else ~_equals(labels, options.ignore_index)
    nulls = _within(_find_nulls(labels, scores, weights), counted)
    omitted: Any = 0
    if nulls.any():
        if options.nan_policy == "raise":
            raise Declined
        omitted = nulls.sum(dim=0).cpu().numpy().astype(np.int64)
        counted = _within(~nulls, counted)
    if weights is not None:
        try:
            weights = weights.double()
        except TypeError:  # Apple's GPUs have no float64
            raise Declined from None
        counted = _within(weights != 0, counted)
    if labels.shape == scores.shape:
        sides = _binary_sides(labels, counted, known, show_row)
    else:
        sides = _class_sides(labels, counted, scores.shape[1])
    fractional, squares = (False, None) if weights is None else _weigh(weights, sides)
    return device_table.DeviceRows(*sides, scores, weights, fractional, squares, omitted)
