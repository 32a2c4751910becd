"""The one reader of prediction files: any number of them, in any format, as chunks of checked arrays.

A row is handed on, or refused with its file, line, column and value, or on request skipped and counted.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._errors import InputValueError
from . import arrow, spelling
from .columns import FileColumn, Setting, Unclear
from .delimited import DelimitedTable
from .derived import DerivedTable
from .jsonl import JsonTable, is_json
from .layout import find_layout
from .names import USUAL
from .sources import InputFile, find_sources, open_stream
from .table import Block, FileTable, Note, ReadOptions
from .text import Text


class Chunk:
    """The good rows of one block: ``chunk[column]`` is an array."""

    def __init__(self, values: dict[FileColumn, NDArray[Any]], bad: arrow.Mask | None) -> None:
        self._all, self._bad = values, bad
        self._good = values if bad is None else {column: cells[~bad] for column, cells in values.items()}

    def __getitem__(self, column: FileColumn) -> NDArray[Any]:
        return self._good[column]

    def __len__(self) -> int:
        return len(next(iter(self._good.values())))

    def skipped(self, column: FileColumn) -> NDArray[Any]:
        """The skipped rows' values, which mean something only for a column that has no bad cells."""
        return self._all[column][slice(0) if self._bad is None else self._bad]


class _File:
    """An open source. ``table`` is None if it has nothing in it."""

    def __init__(self, source: InputFile, options: ReadOptions, hints: Collection[str], note: Note) -> None:
        self.source = source
        with ExitStack() as stack:
            stream = stack.enter_context(open_stream(source))
            self.is_regular = source.path != "-" and os.path.isfile(source.path)
            self.done: Callable[[], float] = lambda: stream.stored.position
            table: FileTable | None = None
            if stream.start.startswith(b"PAR1") and not stream.start[4:5].isalnum():
                from .parquet import ParquetTable

                path = source.path
                if stream.codec or not self.is_regular:
                    # Parquet's index is at its end, so a pipe has to be laid on disk first.
                    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input")
                    with open(path, "wb") as copy:
                        shutil.copyfileobj(stream, copy)
                file = stack.enter_context(pa.OSFile(os.fsencode(path)))
                table = parquet = ParquetTable(source.name, file)
                size = os.path.getsize(source.path) if self.is_regular else 0
                self.done = lambda: parquet.done * size
            else:
                text = Text(stream, source.name, options.encoding, note)
                rest = iter(text)
                first = next((piece for piece in rest if piece.data.strip()), None)
                if first is not None:
                    if not first.last and len(first.data) < 1 << 18:
                        # So that a very long first line has company.
                        second = next(rest)
                        first = first._replace(data=first.data + second.data, last=second.last)
                    lines, pieces = first.lines(), chain([first], rest)
                    if is_json(lines, source.name):
                        table = JsonTable(source.name, pieces)
                    elif layout := find_layout(lines, source.name, options, hints):
                        table = DelimitedTable(source.name, text, pieces, layout, note)
            self.table = DerivedTable(table, source.partition) if table and table.has_rows() else None
            self.close = stack.pop_all().close


class FileReader:
    """A context manager. ``hints`` are the column names that the user gave, which help to find the header."""

    def __init__(
        self, paths: Sequence[str], options: ReadOptions, note: Note, hints: Collection[str] = ()
    ) -> None:
        self.note, self._options = note, options
        self._hints = USUAL | {spelling.name_key(name) for name in hints if not name.isdecimal()}
        self._sources = find_sources(paths, note)
        self._sizes = {s.path: os.path.getsize(s.path) for s in self._sources if os.path.isfile(s.path)}
        #: The stored size of all the files, unless one is a pipe.
        self.total_bytes = sum(self._sizes.values()) if len(self._sizes) == len(self._sources) else None
        #: The rows handed on, the rows skipped, and what was wrong with the first of those.
        self.rows = self.skipped = 0
        self.first_skipped: str | None = None
        #: Called with the bytes read so far.
        self.on_progress: Callable[[float], None] = lambda done: None
        self._files = self._open_each()
        self._first = next(self._files, None) or self._refuse_empty()
        self._reading: Any = None

    def __enter__(self) -> FileReader:
        return self

    def __exit__(self, *error: object) -> None:
        if self._reading:
            self._reading.close()
        self._files.close()

    def _refuse_empty(self) -> NoReturn:
        what = self._sources[0].name if len(self._sources) == 1 else "the input"
        raise InputValueError(f"{what} has no rows")

    def _open_each(self) -> Any:
        for source in self._sources:
            with closing(_File(source, self._options, self._hints, self.note)) as file:
                if file.table:
                    yield file
                elif len(self._sources) > 1:
                    self.note(f"{source.name} has no rows")

    # The first file stands for all when columns are chosen.

    @property
    def source(self) -> str:
        return self._first.table.source

    @property
    def names(self) -> list[str]:
        return self._first.table.names

    def find(self, name: str, option: str | None = None) -> str:
        """The column's name as the file spells it."""
        return self.names[self._first.table.find(name, option)]

    def sample(self, name: str) -> list[str]:
        return self._first.table.sample(self._first.table.find(name))

    def elements(self, name: str) -> list[str]:
        """``name[0]``, ``name[1]`` and so on, if the column holds lists of one length above 1."""
        return self._first.table.elements(self._first.table.find(name))

    def read(self, columns: Sequence[FileColumn]) -> Iterator[Chunk]:
        """Every row of every file. It can be called once."""
        self._reading = self._read(columns)
        return self._reading

    def _read(self, columns: Sequence[FileColumn]) -> Iterator[Chunk]:
        before = 0
        for file in chain([self._first], self._files):
            table = file.table
            places = [table.find(column.name) for column in columns]
            marks = [
                column.start(
                    Setting(table, place, self._options, self.note, partial(self._look_ahead, file, column))
                )
                for column, place in zip(columns, places, strict=True)
            ]
            wanted = list(dict.fromkeys(places))
            numeric = {
                place: mark
                for place, mark in zip(places, marks, strict=True)
                if mark and places.count(place) == 1
            }
            with closing(table.blocks(wanted, numeric)) as blocks:
                for block in blocks:
                    if len(block.arrays[0]):
                        arrays = [block.arrays[wanted.index(place)] for place in places]
                        yield self._check(table, block, dict(zip(columns, arrays, strict=True)))
                    self.on_progress(before + file.done())
            before += self._sizes.get(file.source.path, 0)
        if self.skipped and not self.rows:
            raise InputValueError(f"every row is bad. The first: {self.first_skipped}")
        if not self.rows:
            self._refuse_empty()

    def _look_ahead(self, file: _File, column: FileColumn) -> Generator[pa.Array]:
        """This file first, and then the others, which are likely to be written the same way."""
        for source in sorted(self._sources, key=lambda source: source != file.source):
            if source.path != "-" and source.path in self._sizes:
                with closing(_File(source, self._options, self._hints, lambda note: None)) as again:
                    if again.table:
                        with closing(again.table.blocks([again.table.find(column.name)], {})) as blocks:
                            yield from (block.arrays[0] for block in blocks)

    def _check(self, table: DerivedTable, block: Block, arrays: dict[FileColumn, pa.Array]) -> Chunk:
        def describe(column: FileColumn, row: int, reason: str | None = None) -> str:
            text = arrow.texts(arrays[column].slice(row, 1))[0]
            return (
                f"{table.source}, {block.place(row)}, column {column.name!r}, value {spelling.quoted(text)}: "
                f"{reason or column.problem(text)}"
            )

        values, faults = {}, {}
        for column, array in arrays.items():
            try:
                values[column], cells = column.read(array)
            except Unclear as unclear:
                raise InputValueError(describe(column, unclear.row, unclear.reason)) from None
            if cells is not None:
                faults[column] = cells
        bad = None
        if faults or block.broken:
            bad = np.zeros(len(block.arrays[0]), bool)
            bad[list(block.broken)] = True
            for cells in faults.values():
                bad |= cells
            if self.first_skipped is None:
                row = int(bad.argmax())
                if row in block.broken:
                    self.first_skipped = f"{table.source}, {block.place(row)}: {block.broken[row]}"
                else:
                    self.first_skipped = describe(next(c for c in faults if faults[c][row]), row)
            if not self._options.skip_bad_rows:
                raise InputValueError(f"{self.first_skipped} (--skip-bad-rows skips and counts such rows)")
            self.skipped += int(bad.sum())
        chunk = Chunk(values, bad)
        self.rows += len(chunk)
        return chunk


Reader = FileReader
