"""Whatever array the caller holds, read as NumPy a portion at a time. It is never changed or copied whole."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._histogram import ScoreDtype

_WHOLE_FLOATS = 2**53
_NESTED = (list, tuple, deque)
_MAX_AXES = 64


class Source:
    """An argument of ``update``: its shape, and its values in row-major order."""

    __slots__ = ("_is_bfloat16", "_read", "masked", "name", "plain", "shape", "size")

    def __init__(self, value: Any, name: str) -> None:
        self.name = name
        #: The whole argument as an ordinary array, if it is one and says all there is to say.
        self.plain: NDArray[Any] | None = None
        self.masked: Callable[[int, int], NDArray[Any]] | None = None
        self._is_bfloat16 = False
        self._read: Callable[[int, int], NDArray[Any]]
        library = type(value).__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow") and len(getattr(value, "shape", (0,))) == 1:
            self._open_series(value, library)
        else:
            self._open_array(value)
        self.size: int = math.prod(self.shape)

    @staticmethod
    def of(value: Any, name: str) -> Source:
        return value if isinstance(value, Source) else Source(value, name)

    def _open_series(self, series: Any, library: str) -> None:
        dtype = getattr(series, "dtype", None)
        is_matrix = library == "polars" and type(dtype).__name__ == "Array" and not series.null_count()
        if hasattr(series, "as_py"):
            self._open_array(series.as_py())
        elif not hasattr(series, "__len__") or isinstance(dtype, np.dtype) or is_matrix:
            self._open_array(series)
        else:
            rows = getattr(series, "iloc", series)
            self.shape: tuple[int, ...] = (len(series),)
            self._read = lambda start, stop: _from_series(rows[start:stop], library)
            self._open_lists()

    def _open_lists(self) -> None:
        """If the values are themselves lists, they become the second axis. A null is a row of nulls."""
        read, rows, name = self._read, self.shape[0], self.name
        first = _first_not_null(read, rows)
        if not _is_list(first):
            return
        width = len(first)
        may_have_masks = self.plain is not None and _holds_masks(self.plain, name)
        self.shape, self.plain = (rows, width), None

        def read_cells(start: int, stop: int, masks: bool = False) -> NDArray[Any]:
            top = start // (width or 1)
            lists = read(top, -(-stop // (width or 1)))
            return _stacked(lists, width, name, top, masks).reshape(-1)[
                start - top * width : stop - top * width
            ]

        self._read = read_cells
        if may_have_masks:
            self.masked = lambda start, stop: read_cells(start, stop, masks=True)

    def _open_array(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.Tensor):
            value = value.detach()
            if value.dtype == torch.bfloat16:
                value, self._is_bfloat16 = value.view(torch.int16), True
            elif value.is_floating_point() and value.element_size() == 1:  # which NumPy lacks
                value = value.cpu().float()
            value = value.numpy(force=True)
        elif type(value) is not np.ndarray and np.ma.isMaskedArray(value):
            self.masked = _slicer(np.ma.getmaskarray(value))
            value = value.data
        elif isinstance(value, _NESTED) and _holds_masks(value, self.name):
            self.masked = _slicer(_as_array(_unpacked(value, np.ma.getmaskarray), self.name))
            value = _unpacked(value, np.ma.getdata)
        array = _as_array(value, self.name)
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
            array, self._is_bfloat16 = array.view(np.int16), True
        self.shape = array.shape
        self._read = _slicer(array)
        if self.masked is None and not self._is_bfloat16:
            self.plain = array
            if array.dtype == object and array.ndim == 1:
                self._open_lists()

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = self._read(start, stop)
        if values.dtype.kind == "V" and values.dtype.name.startswith("float"):  # JAX's 8-bit floats
            return values.astype(np.float32)
        return (values.astype(np.int32) << 16).view(np.float32) if self._is_bfloat16 else values

    def score_dtype(self, values: NDArray[Any]) -> ScoreDtype:
        if self._is_bfloat16:
            return "bfloat16"
        if values.dtype.kind == "f" and values.itemsize <= 4:
            return "float32" if values.itemsize == 4 else "float16"
        return "float64"


def for_kernel(value: Any) -> Any:
    """A CPU tensor as a DLPack capsule, which the C kernel reads with any release of torch."""
    torch = sys.modules.get("torch")
    if (
        not torch
        or type(value) not in (torch.Tensor, torch.nn.Parameter)
        or not value.is_cpu
        or value.is_neg()
    ):
        return value
    try:
        return torch.utils.dlpack.to_dlpack(value.detach() if value.requires_grad else value)
    except (RuntimeError, BufferError):  # such as a sparse one
        return value


def _slicer(array: NDArray[Any]) -> Callable[[int, int], NDArray[Any]]:
    array = array.squeeze()
    if array.ndim < 2 or array.flags.c_contiguous:
        flat = array.reshape(-1)
        return lambda start, stop: flat[start:stop]
    width = array[0].size

    def read(start: int, stop: int) -> NDArray[Any]:
        if width > stop - start:
            return array.flat[start:stop]
        first = start // width
        return array[first : -(-stop // width)].reshape(-1)[start - first * width : stop - first * width]

    return read


def _may_have_rounded(array: NDArray[Any]) -> bool:
    return array.dtype == np.float64 and bool((np.abs(array) >= _WHOLE_FLOATS).any())


def _as_array(value: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, RuntimeError) as error:
        raise InputValueError(f"{name} cannot be read as an array: {error}") from error
    # NumPy finds one type for a list by rounding large integers, or by writing NaN and numbers as text.
    if isinstance(value, Sequence) and (array.dtype.kind == "U" or _may_have_rounded(array)):
        return np.array(value, object)
    if array.dtype == object and not array.ndim and hasattr(value, "__iter__"):
        raise InputTypeError(f"{name} is a {type(value).__name__}: pass a list or a dense array")
    return array


def _from_series(series: Any, library: str) -> NDArray[Any]:
    """Nulls come out as NaN or None."""
    if library == "pyarrow" and hasattr(series.type, "value_type") and hasattr(series.type, "index_type"):
        series = series.cast(series.type.value_type)
    if "list_view" in str(getattr(series, "dtype" if library != "pyarrow" else "type", "")):
        # Arrow converts a slice of these to the wrong rows, unless it is copied first.
        arrow = sys.modules["pyarrow"]
        series = arrow.concat_arrays(arrow.table([series], ["lists"])[0].chunks)
    if library == "polars" and str(series.dtype).endswith("Int128"):  # which NumPy lacks
        return np.array(series.to_list(), object)
    array = np.asarray(series)
    if array.ndim != 1:
        return np.fromiter(array, object, len(array))
    if _may_have_rounded(array):
        return np.array(series.to_pylist() if library == "pyarrow" else list(series), object)
    return array


def _holds_masks(values: Any, name: str, depth: int = 1) -> bool:
    """Whether there is a masked array in these nested lists, whose mask NumPy would drop."""
    if depth > _MAX_AXES:
        raise InputValueError(f"{name} cannot be read as an array: its lists are nested too deeply")
    kinds = set(map(type, values))
    if "numpy.ma" in sys.modules and any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    return any(issubclass(kind, _NESTED) for kind in kinds) and any(
        _holds_masks(each, name, depth + 1) for each in values if isinstance(each, _NESTED)
    )


def _unpacked(value: Any, part: Callable[[Any], Any]) -> Any:
    if isinstance(value, _NESTED):
        return [_unpacked(each, part) for each in value]
    # The constant ``masked`` is a float64, and must not widen the others.
    return part(np.ma.array(False, mask=True) if value is np.ma.masked else value)[()]


def _is_list(value: Any) -> bool:
    return isinstance(value, _NESTED) or getattr(value, "ndim", 0) > 0


def _first_not_null(read: Callable[[int, int], NDArray[Any]], rows: int) -> Any:
    """None as soon as the values turn out not to be objects."""
    start = 0
    while start < rows and (values := read(start, stop := min(2 * start + 1, rows))).dtype == object:
        for value in values:
            if _is_list(value) or not is_null(value):
                return value
        start = stop
    return None


def _stacked(lists: NDArray[Any], width: int, name: str, first_row: int, masks: bool) -> NDArray[Any]:
    rows = list(lists)
    for row, cells in enumerate(rows):
        if not _is_list(cells) and is_null(cells):
            rows[row] = np.full(width, np.nan, np.float16)  # the narrowest, so as not to widen the others
        elif not _is_list(cells) or len(cells) != width:
            raise InputValueError(
                f"{name} is {cells!r:.80} at row {first_row + row}: the others are lists of {width:,}"
            )
    source = Source(rows, name)
    if source.size != len(rows) * width:
        raise InputValueError(f"{name} holds lists of lists: it needs one flat list for each row")
    if masks:
        return source.masked(0, source.size) if source.masked else np.zeros(source.size, bool)
    return source.read(0, source.size)


def is_null(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except (TypeError, ArithmeticError):  # pandas.NA has no truth value, and a signalling Decimal NaN raises
        return True
    except ValueError:  # an array in a cell, which is refused later
        return False


def find_nulls(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Where the NaNs and nulls are, if there are any."""
    if values.dtype.kind == "f":
        found = np.isnan(values)
    elif values.dtype.kind in "OT":
        found = np.fromiter(map(is_null, values.flat), bool, values.size).reshape(values.shape)
    else:
        return None
    return found if found.any() else None
