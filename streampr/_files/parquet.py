"""Parquet, a batch at a time and only the columns asked for. Structs give columns with dotted names."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import repeat, takewhile
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from .._errors import InputValueError
from .arrow import is_plain, is_text, nested, texts
from .table import SAMPLE_ROWS, Block, FileTable, check_width, in_order

_BATCH_CELLS = 1 << 19


def _leaves(fields: Any, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*prefix, field.name))
        else:
            yield (*prefix, field.name)


def _place(first: int, row: int) -> str:
    return f"row {first + row + 1}"


class ParquetTable(FileTable):
    typed = True

    def __init__(self, source: str, file: Any) -> None:
        self.source = source
        with self._explained():
            # Without a buffer, or with pre-buffering, memory would follow the size of a row group.
            self._file = pyarrow.parquet.ParquetFile(
                file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
            self._paths = list(_leaves(self._file.schema_arrow))
        self.names = [".".join(path) for path in self._paths]
        check_width(source, len(self.names))
        #: The share of the rows read so far.
        self.done = 0.0

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputValueError(
                f"{self.source} is cut short or damaged: Parquet says: {str(error).strip()}"
            ) from None

    def _batches(self, columns: Sequence[int], rows: int) -> Iterator[list[pa.Array]]:
        with self._explained():
            for batch in self._file.iter_batches(
                rows, columns=[self.names[i] for i in columns], use_threads=False
            ):
                arrays = [nested(batch, self._paths[i]) for i in columns]
                for array in arrays:
                    array.validate(full=is_text(array.type))
                yield arrays

    def has_rows(self) -> bool:
        return self._file.metadata.num_rows > 0

    def sample(self, column: int) -> list[str]:
        if self.names.count(self.names[column]) > 1:
            return []
        for (array,) in self._batches([column], SAMPLE_ROWS):
            # Casting to text would load Arrow's compute library, which plain numbers never need.
            return (
                ["" if cell is None else str(cell) for cell in array.to_pylist()]
                if is_plain(array.type)
                else texts(array)
            )
        return []

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        batches = self._batches(columns, max(_BATCH_CELLS // max(len(columns), 2), 256))
        first = 0
        with closing(in_order(repeat(lambda: next(batches, [])), 1)) as ahead:
            for arrays in takewhile(bool, ahead):
                yield Block(arrays, partial(_place, first))
                first += len(arrays[0])
                self.done = first / max(self._file.metadata.num_rows, 1)
