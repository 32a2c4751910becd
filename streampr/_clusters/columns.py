"""Arrow and pandas columns of one batch: as arrays, as the positive class's scores, and as group numbers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._outputs import positive_column

MAX_GROUPS = 100_000


def as_plain(column: Any) -> Any:
    """A NumPy array, which is counted fastest, if that loses nothing. Otherwise the column as it is."""
    if isinstance(column, pa.Array):
        kind = column.type
        simple = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
        return column.to_numpy(zero_copy_only=False) if simple and not column.null_count else column
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return as_plain(_as_arrow(column))


def _as_arrow(column: Any) -> Any:
    try:
        array = column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputTypeError(f"a column's values are not of one type: {error}") from None
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def positive_scores(column: Any, pos_label: Any) -> Any:
    """Where each cell holds a score for each of two classes, or just one, the positive class's."""
    if isinstance(column, np.ndarray):
        cells = column if column.dtype == object else ()
        first = next((cell for cell in cells if not isinstance(cell, float | None)), None)
        if not isinstance(first, list | tuple | np.ndarray):
            return column
        column = _as_arrow(column)
    if not hasattr(column.type, "value_field"):
        return column
    lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
    width = int(lengths[(lengths >= 0).argmax()])
    wrong = (lengths >= 0) & ((lengths != width) | (width not in (1, 2)))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputValueError(
            f"y_score has {lengths[row]} values at row {row}: every vector must hold one score, or every "
            "vector two. For one class of many, pass that class's score and a boolean label"
        )
    return as_plain(pc.list_element(column, positive_column(pos_label) if width == 2 else 0))


def check_group_count(groups: int, names: Sequence[Hashable]) -> None:
    if groups > MAX_GROUPS:
        raise InputValueError(f"by={list(names)} makes more than {MAX_GROUPS:,} groups: use a coarser column")


def number_groups(
    columns: Sequence[Any], names: Sequence[Hashable]
) -> tuple[list[tuple[Hashable, ...]], NDArray[np.int64]]:
    """The keys, and each row's place among them. Null and NaN are both the key None."""
    arrays = [_as_arrow(column) for column in columns]
    codes = np.zeros(len(arrays[0]), np.int64)
    for index, (array, name) in enumerate(zip(arrays, names, strict=True)):
        if pa.types.is_nested(array.type):
            raise InputTypeError(f"column {name!r} has type {array.type}: by needs one plain value a row")
        if pa.types.is_null(array.type):
            continue
        encoded = array.dictionary_encode(null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        if index:
            codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
        check_group_count(int(codes.max()) + 1, names)
    examples = np.empty(int(codes.max()) + 1, np.intp)
    examples[codes] = np.arange(len(codes))
    parts = [array.take(examples).to_pylist() for array in arrays]
    return [tuple(part if part == part else None for part in key) for key in zip(*parts, strict=True)], codes
