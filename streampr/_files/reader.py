"""The one reader of prediction files: any number of them, in any format, as chunks of checked arrays.

A row is handed on, or refused with its file, line, column and value, or on request skipped and counted.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .columns import FileColumn, Setting, Unclear
from .derived import NamedTable
from .formats import open_table
from .names import USUAL
from .sources import InputFile, Stream, find_files
from .spelling import Note
from .table import Block, ReadOptions


class Chunk:
    """The good rows of one block: ``chunk[column]`` is an array."""

    def __init__(self, values: dict[FileColumn, Any], bad: arrow.Mask | None = None) -> None:
        self._all, self._bad = values, bad
        self._good = (
            values if bad is None else {column: arrow.kept(cells, ~bad) for column, cells in values.items()}
        )

    def __getitem__(self, column: FileColumn) -> Any:
        return self._good[column]

    def __setitem__(self, column: FileColumn, values: Any) -> None:
        self._good[column] = values

    def __len__(self) -> int:
        return len(next(iter(self._good.values())))

    def skipped(self, column: FileColumn) -> Any:
        """The skipped rows' values, which mean something only for a column that has no bad cells."""
        return self._all[column][slice(0) if self._bad is None else self._bad]


class FileReader(ExitStack):
    """A context manager. ``hints`` are the column names that the user gave, which help to find the header."""

    def __init__(
        self, paths: Sequence[str], options: ReadOptions, note: Note, hints: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.note, self._options = note, options
        self._hints = USUAL | {spelling.name_key(name) for name in hints if not name.isdecimal()}
        self._files = find_files(paths, note)
        self._sizes = {f.path: os.path.getsize(f.path) for f in self._files if f.is_regular}
        #: The stored size of all the files, unless one is a pipe.
        self.total_bytes = sum(self._sizes.values()) if len(self._sizes) == len(self._files) else None
        #: The rows handed on, the rows skipped, and what was wrong with the first of those.
        self.rows = self.skipped = 0
        self.first_skipped: str | None = None
        #: Called with the bytes read so far.
        self.on_progress: Callable[[float], None] = lambda done: None
        self._empty = f"{self._files[0].name if len(self._files) == 1 else 'the input'} has no rows"
        tables = self.enter_context(closing(self._open_each(self._files, note)))
        if (first := next(tables, None)) is None:
            raise InputValueError(self._empty)
        self._tables, table = chain([first], tables), first[1]
        # The first file stands for all when columns are chosen.
        self.source, self.names = table.source, table.names
        self.find, self.sample, self.elements = table.find, table.sample, table.elements

    def _open_each(
        self, files: list[InputFile], note: Note
    ) -> Generator[tuple[InputFile, NamedTable, Stream]]:
        for file in files:
            with open_table(file, self._options, self._hints, note) as (table, stream):
                if table:
                    yield file, table, stream
                elif len(files) > 1:
                    note(f"{file.name} has no rows")

    def read(self, columns: Sequence[FileColumn]) -> Iterator[Chunk]:
        """Every row of every file. It can be called once."""
        return self.enter_context(closing(self._read(columns)))

    def _read(self, columns: Sequence[FileColumn]) -> Generator[Chunk]:
        before = 0
        for file, table, stream in self._tables:
            names, numeric = [table.find(column.name) for column in columns], {}
            for column, name in zip(columns, names, strict=True):
                look_ahead = partial(self.look_ahead, column.name, file)
                column.setting = Setting(table, name, self._options, self.note, look_ahead)
                if (mark := column.start()) and names.count(name) == 1:
                    numeric[name] = mark
            size = self._sizes.get(file.path, 0)
            with closing(table.blocks(names, numeric)) as blocks:
                for block in blocks:
                    yield self._check(table.source, block, dict(zip(columns, block.arrays, strict=True)))
                    self.on_progress(before + (size and stream.done(size)))
            before += size
        if not self.rows:
            all_bad = f"every row is bad. The first: {self.first_skipped}"
            raise InputValueError(all_bad if self.skipped else self._empty)

    def look_ahead(self, name: str, first: InputFile | None = None) -> Generator[pa.Array]:
        """Reads a column apart, from the top of each file that is no pipe. Close it after use."""
        files = sorted((file for file in self._files if file.is_regular), key=lambda file: file != first)
        with closing(self._open_each(files, lambda note: None)) as tables:
            for _, table, _ in tables:
                with closing(table.blocks([table.find(name)], {})) as blocks:
                    yield from (block.arrays[0] for block in blocks)

    def _check(self, source: str, block: Block, arrays: dict[FileColumn, pa.Array]) -> Chunk:
        def describe(column: FileColumn, row: int, reason: str | None = None) -> str:
            text = arrow.texts(arrays[column].slice(row, 1))[0]
            cell = f"{source}, {block.place(row)}, column {column.name!r}, value {spelling.quoted(text)}"
            return f"{cell}: {reason or column.problem(text)}"

        values, faults = {}, {}
        for column, array in arrays.items():
            try:
                values[column], cells = column.read(array)
            except Unclear as unclear:
                raise InputValueError(describe(column, *unclear.args)) from None
            if cells is not None and (cells := column.unexcused(array, cells)).any():
                faults[column] = cells
        bad = None
        if faults or block.broken:
            bad = np.any([np.zeros(len(block.arrays[0]), bool), *faults.values()], axis=0)
            bad[list(block.broken)] = True
            if self.first_skipped is None:
                if (row := int(bad.argmax())) in block.broken:
                    self.first_skipped = f"{source}, {block.place(row)}: {block.broken[row]}"
                else:
                    self.first_skipped = describe(next(c for c in faults if faults[c][row]), row)
            if not self._options.skip_bad_rows:
                raise InputValueError(f"{self.first_skipped} (--skip-bad-rows skips and counts such rows)")
            self.skipped += int(bad.sum())
        chunk = Chunk(values, bad)
        self.rows += len(chunk)
        return chunk
