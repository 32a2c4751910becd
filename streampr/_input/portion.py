"""The input rules: one portion of a batch becomes checked ``Rows``, or an error that names the row.

The order is fixed. Masked and ignored rows go first, then NaNs and nulls are refused or omitted, then
rows of weight zero go, and only the rows that remain need a valid label.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._histogram import SKIPPED, Floats, Rows
from .arrays import Source, find_nulls
from .options import Options

Mask = NDArray[np.bool_]


def equals(labels: NDArray[Any], value: Any) -> Mask:
    """Labels of one kind, text or number, never equal a value of the other."""
    kind = labels.dtype.kind
    if kind == "b" and type(value) is int and value in (0, 1):  # which NumPy would compare as int64
        return np.asarray(labels == bool(value))
    if kind == "S" and isinstance(value, str):
        value = value.encode()
    if kind != "O" and (kind in "UST") != isinstance(value, str | bytes):
        return np.zeros(labels.shape, bool)
    if kind in "bf" and abs(value) > 2048:
        if _is_too_large(value):
            return np.zeros(labels.shape, bool)
        labels = labels.astype(np.float64)
    return np.asarray(labels == value, bool)


class Portion:
    """Rows ``start`` to ``stop`` of the arguments, as arrays with one column or one for each class."""

    def __init__(
        self,
        sources: Sequence[Source],
        rows: int,
        start: int,
        stop: int,
        options: Options,
        beside: Source | None = None,
    ) -> None:
        weighted = len(sources) > 2
        sources = [*sources, beside] if beside else sources
        self._start = start
        #: The cells that do not count, if there are any.
        self.skipped: Mask | None = None
        #: Those of them that ``nan_policy="omit"`` skipped.
        self.omitted: Mask | None = None
        arrays = []
        for source in sources:
            width = source.size // rows
            arrays.append(source.read(start * width, stop * width).reshape(-1, width))
            if source.masked:
                self._skip(source.masked(start * width, stop * width).reshape(-1, width))
        self.labels, scores = arrays[:2]
        self._shape = scores.shape
        self._dtype = sources[1].score_dtype(scores)
        if self.labels.dtype.kind not in "biufUSTO":
            raise InputTypeError(
                f"y_true has dtype {self.labels.dtype}: labels are numbers, booleans or strings"
            )

        nulls = [find_nulls(array) for array in arrays]
        if nulls[0] is not None and self.labels.dtype.kind != "f":
            self.labels = np.where(nulls[0], np.array(None), self.labels.astype(object))
        if self.labels.dtype == object and bytes in set(map(type, self.labels.flat)):
            self.labels = _decoded(self.labels)
        if options.ignore_index is not None:
            ignored = equals(self.labels, options.ignore_index)
            self._skip(ignored if nulls[0] is None else ignored & ~nulls[0])
        self._handle_nulls(sources, nulls, options)
        self._weights = self._check_weights(arrays[2]) if weighted else None
        self._scores = self.as_floats(scores, "y_score", exactly=True)

    def rows(self, positive: Mask) -> Rows:
        codes = positive.view(np.uint8)
        if self.skipped is not None:
            codes = np.where(self.skipped, np.uint8(SKIPPED), codes)
        omitted = None if self.omitted is None else self.omitted.sum(axis=0, dtype=np.int64)
        return Rows(codes, self._scores, self._dtype, self._weights, omitted)

    def counted(self, cells: Mask) -> Mask:
        """Those of the cells that are not skipped. A cell that stands for a row counts if any of it does."""
        if self.skipped is None:
            return cells
        if cells.shape[1] < self.skipped.shape[1]:
            return cells & ~self.skipped.all(axis=1, keepdims=True)
        return cells & ~self.skipped

    def first(self, cells: Mask, values: NDArray[Any]) -> tuple[Any, str]:
        """The value at the first of these cells, and its place in words."""
        row, column = divmod(int(cells.argmax()), cells.shape[1])
        place = f"row {self._start + row}" + (f", column {column}" if cells.shape[1] > 1 else "")
        return values.item(row, column), place

    def _refuse(
        self, cells: Mask, values: NDArray[Any], name: str, remedy: str, kind: type = InputValueError
    ) -> NoReturn:
        value, place = self.first(cells, values)
        raise kind(f"{name} is {value!r:.80} at {place}: {remedy}")

    def _skip(self, cells: Mask) -> None:
        if cells.any():
            self.skipped = cells if self.skipped is None else self.skipped | cells

    def _handle_nulls(self, sources: Sequence[Source], nulls: list[Mask | None], options: Options) -> None:
        for source, found in zip(sources, nulls, strict=True):
            if found is None or not (cells := self.counted(found)).any():
                continue
            if options.nan_policy == "raise":
                raise InputValueError(
                    f"{source.name} is NaN or null at {self.first(cells, cells)[1]}: "
                    "fix the row, or pass nan_policy='omit' to skip and count such rows"
                )
            if self.labels.shape[1] == 1:
                cells = np.asarray(cells.any(axis=1, keepdims=True))
            cells = self.counted(np.broadcast_to(cells, self._shape))
            self.omitted = cells if self.omitted is None else self.omitted | cells
            self._skip(cells)

    def _check_weights(self, values: NDArray[Any]) -> Floats:
        weights = self.as_floats(values, "sample_weight", exactly=False).astype(np.float64, copy=False)
        if not (weights.min() > 0 and weights.max() < np.inf):
            bad = self.counted((weights < 0) | (weights == np.inf))
            if bad.any():
                self._refuse(bad, weights, "sample_weight", "weights must be finite and not negative")
            self._skip(weights == 0)
        return weights[:, 0]

    def as_floats(self, values: NDArray[Any], name: str, exactly: bool) -> NDArray[Any]:
        kind = values.dtype.kind
        if kind == "f" and values.itemsize <= 8:
            # Fields of packed records are not aligned, which the kernel needs.
            return values.astype(
                np.float64 if values.itemsize == 8 else np.float32, copy=not values.flags.aligned
            )
        if kind not in "biufO":
            hint = "; are y_true and y_score swapped?" if name == "y_score" and kind in "UST" else ""
            raise InputTypeError(f"{name} has dtype {values.dtype}: it must hold real numbers{hint}")
        counted = self.counted(np.ones(values.shape, bool))
        if kind == "O":
            values = np.where(counted, values, 0)
            wrong = ~_each(values, lambda value: isinstance(value, numbers.Real | Decimal | np.bool_))
            if wrong.any():
                self._refuse(wrong, values, name, "it must hold real numbers", InputTypeError)
            rounded = _each(values, _is_too_long if exactly else _is_too_large)
        elif kind == "f":
            with np.errstate(over="ignore", under="ignore"):
                rounded = counted & exactly & (values.astype(np.float64) != values)
        else:
            rounded = (
                counted
                & exactly
                & ((values > 2**53) | (values < -(2**53)) if values.itemsize == 8 else False)
            )
            rounded[rounded] = _each(values[rounded], _is_too_long)
        if rounded.any():
            self._refuse(
                rounded, values, name, "float64 cannot hold it exactly; convert to float64 to round it"
            )
        with np.errstate(over="ignore", under="ignore"):
            return values.astype(np.float64)


def _decoded(labels: NDArray[Any]) -> NDArray[Any]:
    """Bytes as text. Arrays of objects hold them when they come from HDF5, TensorFlow or a binary column."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels.flat)
    return np.fromiter(text, object, labels.size).reshape(labels.shape)


def _each(values: NDArray[Any], test: Any) -> Mask:
    return np.fromiter(map(test, values.flat), bool, values.size).reshape(values.shape)


def _is_too_large(value: Any) -> bool:
    return isinstance(value, numbers.Integral | Fraction) and int(value).bit_length() > 1023


def _is_too_long(value: Any) -> bool:
    return _is_too_large(value) or (isinstance(value, numbers.Integral) and float(value) != int(value))
