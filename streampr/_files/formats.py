"""Tells a file's format by its content, and opens it as a table."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from .._errors import InputValueError
from . import columnar, spelling
from .delimited import DelimitedTable
from .derived import NamedTable
from .jsonl import JsonTable, array_lines, is_json
from .layout import find_layout
from .sources import ZIP, InputFile, Stream, archive, explained, open_stream
from .spelling import Note
from .table import FileTable, ReadOptions
from .text import Text, decoded
from .workbook import sheet_text

_JSON_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(?://|#|```).*\n\s*){0,100}\[(?=\s*\{)")


def _text_table(text: Text, options: ReadOptions, hints: Collection[str], note: Note) -> FileTable | None:
    rest = iter(text)
    if (first := next((piece for piece in rest if piece.data.strip()), None)) is None:
        return None
    if not first.last and len(first.data) < 1 << 18:
        # So that a very long first line has company.
        second = next(rest)
        first = first._replace(data=first.data + second.data, last=second.last)
    lines, pieces = first.lines(), chain([first], rest)
    if is_json(lines, text.source):
        return JsonTable(text.source, pieces, "line")
    layout = find_layout(lines, text.source, options, hints, note)
    return layout and DelimitedTable(text, pieces, layout, note)


def _table(stream: Stream, options: ReadOptions, hints: Collection[str], note: Note) -> FileTable | None:
    start, source, is_workbook = stream.start, stream.source, stream.start.startswith(b"\xd0\xcf\x11\xe0")
    if start.startswith(b"PAR1") and not start[4:5].isalnum():
        return columnar.parquet_table(stream)
    if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return columnar.feather_table(stream)
    if start.startswith(b"\x93NUMPY"):
        return columnar.numpy_table(stream, note)
    if start.startswith(ZIP):
        found, names = archive(stream)
        if names and all(name.endswith(".npy") for name in names):
            return columnar.numpy_table(stream, note)
        if not (is_workbook := "xl/workbook" in " ".join(names) or "content.xml" in names):
            raise InputValueError(
                f"{source} is a zip of {len(names)} files, not one: {spelling.listed(names)}"
            )
        with explained(source, "zip"):
            if damaged := found.testzip():  # Which also holds each part to its stated size.
                raise OSError(f"{damaged} does not match its checksum")
    if is_workbook:
        text = Text(source, sheet_text(stream, options.sheet, hints, note), note)
        return _text_table(text, replace(options, separator="\t", no_quotes=False), hints, note)
    rest = decoded(stream, options.encoding)
    first = next(rest, b"")
    if array := _JSON_ARRAY.match(first):
        lines = array_lines(chain([first[array.end() :]], rest), source)
        return JsonTable(source, iter(Text(source, lines, note)), "item")
    return _text_table(Text(source, chain([first], rest), note), options, hints, note)


@contextmanager
def open_table(
    file: InputFile, options: ReadOptions, hints: Collection[str], note: Note
) -> Iterator[tuple[NamedTable | None, Stream]]:
    """The table, or None if it has no rows, and the stream, which knows how much has been read."""
    with open_stream(file) as stream:
        table = _table(stream, options, hints, note)
        yield NamedTable(table, file.partition) if table and table.has_rows else None, stream
