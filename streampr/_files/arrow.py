"""Arrow arrays as NumPy and as text.

The common paths read the buffers themselves, because pyarrow's own conversions import pandas if it is
installed, which takes longer than a small file does.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
types = pa.types


def nested(columns: Any, path: Sequence[str]) -> pa.Array:
    """The array at this path, from a table or a batch down through its structs."""
    array = columns[path[0]]
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    for name in path[1:]:
        array = array.flatten()[array.type.get_field_index(name)]
    return array


def is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def is_plain(kind: pa.DataType) -> bool:
    """Whether ``values`` takes it."""
    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)


def _bits(buffer: pa.Buffer, array: pa.Array) -> Mask:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def values(array: pa.Array) -> NDArray[Any]:
    """Booleans, integers or floats, read-only. What stands in the place of a null is arbitrary."""
    kind = array.type
    if types.is_boolean(kind):
        return _bits(array.buffers()[1], array)
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    size = kind.bit_width // 8
    return np.frombuffer(array.buffers()[1], f"{letter}{size}", len(array), array.offset * size)


def from_numpy(cells: NDArray[Any]) -> pa.Array:
    data = np.packbits(cells, bitorder="little") if cells.dtype == bool else np.ascontiguousarray(cells)
    return pa.Array.from_buffers(pa.from_numpy_dtype(cells.dtype), len(cells), [None, pa.py_buffer(data)])


def kept(cells: Any, mask: Mask) -> Any:
    """Some cells of a NumPy or an Arrow array."""
    return cells[mask] if isinstance(cells, np.ndarray) else cells.filter(from_numpy(mask))


def nulls(array: pa.Array) -> Mask | None:
    return ~_bits(array.buffers()[0], array) if array.null_count else None


def flattened(array: pa.Array, length: int) -> pa.Array | None:
    """The items end to end, if every cell is a list of this length."""
    kind = array.type
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if not is_list or array.null_count:
        return None
    import pyarrow.compute

    return array.flatten() if (values(pyarrow.compute.list_value_length(array)) == length).all() else None


def characters(array: pa.Array) -> NDArray[np.uint8] | None:
    """The cells of a string array as bytes, if each is one byte long."""
    if not types.is_string(array.type) or array.null_count:
        return None
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int32, len(array) + 1, array.offset * 4)
    if starts[-1] - starts[0] != len(array) or (starts[1:] == starts[:-1]).any():
        return None
    return np.frombuffer(data, np.uint8, len(array), int(starts[0]))


def as_text(array: pa.Array) -> pa.Array:
    """Any cells as strings, with lists and structs in JSON."""
    if is_text(array.type):
        return array
    if types.is_dictionary(array.type):
        return as_text(array.dictionary).take(array.indices)
    try:
        return array.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.array(map(_written, array.to_pylist()), pa.string())


def _written(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=str)
    return None if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)


def texts(array: pa.Array) -> list[str]:
    """A null is an empty text."""
    return [text or "" for text in as_text(array).to_pylist()]


def distinct(array: pa.Array) -> tuple[list[str], NDArray[Any]]:
    """The different texts, in order of first appearance, and the index of each cell's among them."""
    if not (
        is_text(array.type) or types.is_integer(array.type) or array.type in (pa.float32(), pa.float64())
    ):
        array = as_text(array)
    encoded = array.dictionary_encode(null_encoding="encode")
    return texts(encoded.dictionary), values(encoded.indices)
