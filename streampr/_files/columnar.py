"""Formats that store typed columns, a batch at a time. Structs give columns with dotted names."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice, repeat, takewhile
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .sources import ZIP, Stream, explained
from .spelling import Note
from .table import SAMPLE_ROWS, Block, FileTable, check_width, in_order

_BATCH_CELLS = 1 << 19
_OBJECTS = "it holds Python objects, which are pickles and could run any code: save numbers or astype(str)"


def _leaves(fields: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in fields:
        path = (*prefix, field.name)
        yield from _leaves(field.type, path) if pa.types.is_struct(field.type) else [path]


def _place(first: int, row: int) -> str:
    return f"row {first + row + 1}"


class ColumnarTable(FileTable):
    """``read(rows, names)`` gives batches of up to that many rows, with at least those columns."""

    typed = True

    def __init__(
        self, stream: Stream, form: str, schema: pa.Schema, rows: int, read: Callable[..., Iterable[Any]]
    ) -> None:
        self.source, self._stream, self._form, self._read = stream.source, stream, form, read
        self._paths, self._rows, self.has_rows = list(_leaves(schema)), rows, rows > 0
        self.names = [".".join(path) for path in self._paths]
        check_width(self.source, len(self.names))

    def _batches(self, columns: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        with explained(self.source, self._form, pa.ArrowException):
            for batch in self._read(rows, [self.names[i] for i in columns]):
                arrays = [arrow.nested(batch, self._paths[i]) for i in columns]
                for array in arrays:
                    array.validate(full=not arrow.is_plain(array.type))
                yield arrays

    def sample(self, column: int) -> list[str]:
        if self.names.count(self.names[column]) > 1:
            return []
        for (array,) in self._batches([column], SAMPLE_ROWS):
            if arrow.is_plain(array.type):  # A cast would load Arrow's compute library, which is slow.
                return ["" if cell is None else str(cell) for cell in array.to_pylist()]
            return arrow.texts(array)
        return []

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        batches = self._batches(columns, max(_BATCH_CELLS // max(len(columns), 2), 256))
        first = 0
        with closing(in_order(repeat(lambda: next(batches, [])), 1)) as ahead:
            for arrays in takewhile(bool, ahead):
                yield Block(arrays, partial(_place, first), {})
                first += len(arrays[0])
                self._stream.share = first / self._rows


def parquet_table(stream: Stream) -> ColumnarTable:
    from pyarrow.parquet import ParquetFile

    with explained(stream.source, "Parquet", pa.ArrowException):
        # Without a buffer, or with pre-buffering, memory would follow the size of a row group.
        file = ParquetFile(
            stream.on_disk(), buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
        )

        def read(rows: int, names: list[str]) -> Any:
            return file.iter_batches(rows, columns=names, use_threads=False)

        return ColumnarTable(stream, "Parquet", file.schema_arrow, file.metadata.num_rows, read)


def feather_table(stream: Stream) -> ColumnarTable | None:
    """Arrow's own format, as a file (Feather) or as a stream (as Hugging Face's datasets are saved)."""

    def batches() -> Iterator[Any]:
        with pa.OSFile(os.fsencode(stream.path())) as file:
            if stream.start.startswith(b"ARROW1"):
                indexed = pa.ipc.open_file(file)
                yield from filter(len, map(indexed.get_batch, range(indexed.num_record_batches)))
            else:
                yield from filter(len, pa.ipc.open_stream(file))

    def read(rows: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in chain(first, islice(batches(), 1, None)):
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))

    with explained(stream.source, "Arrow", pa.ArrowException):
        first, rows = list(islice(batches(), 1)), sum(map(len, batches()))
        return ColumnarTable(stream, "Arrow", first[0].schema, rows, read) if first else None


def _cells(array: Any) -> pa.Array:
    """A row of several values is a list."""
    flat = array.ravel().astype(str if array.dtype.kind == "S" else array.dtype.newbyteorder("="), copy=False)
    cells = arrow.from_numpy(flat) if flat.dtype.kind in "biuf" else pa.array(flat)
    return pa.FixedSizeListArray.from_arrays(cells, array.shape[1]) if len(flat) > len(array) else cells


def _saved_arrays(stream: Stream, note: Note) -> dict[str, Any]:
    if stream.start.startswith(ZIP):
        saved, arrays = np.load(stream.on_disk(), allow_pickle=False), {}
        for name in saved.files:
            try:
                arrays[name] = np.asarray(saved[name])
            except ValueError as error:
                note(f"{stream.source}: left out {name!r}: {_OBJECTS if 'pickle' in str(error) else error}")
        return arrays
    if b"'|O'" in stream.start.partition(b"\n")[0]:
        raise InputValueError(f"{stream.source}: {_OBJECTS}")
    whole = np.atleast_1d(np.load(stream.path(), mmap_mode="r", allow_pickle=False))
    if whole.ndim > 2 or len(whole) < whole.shape[-1]:
        raise InputValueError(f"{stream.source} is {whole.shape}: save (rows, columns), and not transposed")
    fields = {name: whole[name] for name in whole.dtype.names or ()}
    return fields or {str(number): cells for number, cells in enumerate(np.atleast_2d(whole.T), 1)}


def numpy_table(stream: Stream, note: Note) -> ColumnarTable:
    """An .npz has a column for each array, and an .npy for each field, or by number for each column."""
    with explained(stream.source, "NumPy", SyntaxError, TokenError):
        arrays = {name: array for name, array in _saved_arrays(stream, note).items() if array.ndim in (1, 2)}
    length = max(map(len, arrays.values()), default=0)
    if short := [name for name, array in arrays.items() if len(array) < length]:
        note(f"{stream.source}: left out {spelling.listed(short)}, with fewer than {length:,} rows")

    def read(rows: int, names: list[str]) -> Iterator[Any]:
        for start in range(0, length, rows):
            yield {name: _cells(arrays[name][start : start + rows]) for name in names}

    schema = pa.schema((name, pa.null()) for name in arrays if name not in short)
    return ColumnarTable(stream, "NumPy", schema, length, read)
