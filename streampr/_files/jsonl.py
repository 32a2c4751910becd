"""JSON Lines, or one array of objects. Nested objects give columns with dotted names.

Arrow parses a piece while its values have the types of the sample, with or without quotes. Any other piece
goes through the json module, and its numbers stay text, so that nothing is rounded on the way.
"""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from .._errors import InputValueError
from . import spelling
from .arrow import nested
from .table import SAMPLE_ROWS, Block, FileTable, check_width, in_order
from .text import MAX_LINE_BYTES, Piece, count_lines

_COMMENTS = ("//", "#", "```")
#: Lists in a list, or an object that starts and ends with a list or with numbered rows.
_DOCUMENT = r'\[\s*(\[.*)?\]|\{\s*"[^"]*"\s*:\s*(\[|\{\s*"(\d+|fields)").*[]}]\s*\}'
_SCALAR = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|NaN|-?Infinity"
_name_key = lru_cache(maxsize=4096)(spelling.name_key)


class _Number(str):
    """A JSON number, as it was written."""


_decode = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, strict=False
).decode


def is_json(lines: Sequence[str], source: str) -> bool:
    content = (line.strip() for line in lines if line.strip() and not line.lstrip().startswith(_COMMENTS))
    first = next(content, "")
    if first in ("[", "{") or (len(lines) == 1 and re.fullmatch(_DOCUMENT, first)):
        remedy = "write an object for each row, as to_json(orient='records') does"
        raise InputValueError(f"{source} is a JSON document but no array of rows: {remedy}")
    # Below a title, which is then refused as a bad row.
    later = any(line.startswith('{"') and line.endswith("}") for line in islice(content, 3))
    return later or (first.startswith("{") and first[1:].lstrip().startswith(('"', "'", "}")))


def array_lines(reads: Iterator[bytes], source: str) -> Iterator[bytes]:
    """The items that follow an array's [, each on a line and as it was written."""
    scan, gap = json.JSONDecoder(strict=False).raw_decode, re.compile(r"[\s,\[\]]*").match
    held, items = "", 0
    for data in reads:
        # Latin-1 hands every byte on, wherever a character was cut.
        held, at, lines = held + data.replace(b"\n", b" ").replace(b"\r", b" ").decode("latin-1"), 0, []
        with suppress(ValueError, RecursionError):
            while True:
                start = gap(held, at).end()  # type: ignore[union-attr]
                at = scan(held, start)[1]
                lines.append(held[start:at] + "\n")
        held, items = held[at:], items + len(lines)
        if lines:
            yield "".join(lines).encode("latin-1")
        if len(held) > MAX_LINE_BYTES:
            break
    if held.strip(" \t,`") != "]":
        item = spelling.quoted(held.lstrip(" \t,["))
        raise InputValueError(f"{source}, item {items + 1}: {item} is cut short, or is not valid JSON")


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return f"[{', '.join(_text(item) or 'null' for item in value)}]"
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return None if value is None else json.dumps(value)


def _rows(piece: Piece) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each record's line, and its cells or else what is wrong with it."""
    for number, line in enumerate(piece.lines(), piece.line):
        line = line.strip().removesuffix(",")
        if not line or line.startswith(_COMMENTS):
            continue
        try:
            record = _decode(line)
            yield (
                number,
                _flatten(record) if isinstance(record, dict) else f"{spelling.quoted(line)} is no object",
            )
        except json.JSONDecodeError as error:
            cause = error.msg if line.endswith("}") or line[0] != "{" else "it seems cut short"
            yield number, f"{spelling.quoted(line)} is not valid JSON: {cause} (character {error.colno})"
        except RecursionError:
            yield number, "the JSON is nested too deeply"


def _fields(types: Mapping[tuple[str, ...], pa.DataType]) -> list[tuple[str, pa.DataType]]:
    """Arrow's fields for values at these paths."""
    fields = []
    for name in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == name and path[1:]}
        fields.append((name, pa.struct(_fields(inner)) if inner else types[name,]))
    return fields


def _arrays(data: bytes, types: Mapping[tuple[str, ...], pa.DataType]) -> list[pa.Array] | None:
    # Anything but an object at the start is for the json module to name.
    with suppress(pa.ArrowInvalid):
        if data.startswith(b"{"):
            schema = pa.schema(_fields(types))
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            arrays = [nested(table, path) for path in types]
            odd = any(array.null_count or pa.types.is_struct(array.type) for array in arrays)
            return None if odd or len(table) != count_lines(data) else arrays
    return None


def _mended(data: bytes, types: Mapping[tuple[str, ...], pa.DataType]) -> bytes:
    """With the values under these keys in or out of quotes, as their types need."""
    for path, kind in types.items():
        key = re.escape(json.dumps(path[-1]))
        odd, quotes = (f"({_SCALAR})", '"') if kind == pa.string() else (f'"({_SCALAR})"', "")
        data = re.sub(f"({key} *: *){odd}".encode(), rf"\1{quotes}\2{quotes}".encode(), data)
    return data


class JsonTable(FileTable):
    def __init__(self, source: str, pieces: Iterator[Piece], unit: str) -> None:
        first = next(pieces)
        self.source, self._pieces = source, chain([first], pieces)
        self._start, self._unit = first.data, unit
        rows = list(islice(_rows(first), SAMPLE_ROWS))
        self._sample = [row for _, row in rows if isinstance(row, dict)]
        if not self._sample:
            raise InputValueError(f"{source}, {unit} {rows[0][0]}: {rows[0][1]}")
        # Spellings of a key that never share a record are one column.
        self.names = []
        known: set[str] = set()
        for row in self._sample:
            if not known.issuperset(row):
                absent = {_name_key(name) for name in self.names if name not in row}
                self.names += [key for key in row if key not in known and _name_key(key) not in absent]
                known.update(row)
                check_width(source, len(self.names))

    def _cell(self, row: dict[str, Any], column: int) -> Any:
        name = self.names[column]
        if name in row:
            return row[name]
        key = _name_key(name)
        return next(
            (row[other] for other in row if _name_key(other) == key and other not in self.names), None
        )

    def sample(self, column: int) -> list[str]:
        return [_text(self._cell(row, column)) or "" for row in self._sample]

    def _type(self, column: int, numeric: bool) -> pa.DataType:
        cells = [row[self.names[column]] for row in self._sample[:9] if self.names[column] in row]
        cell = max(cells, key=lambda cell: [*map(type, cells)].count(type(cell)), default=None)
        if isinstance(cell, _Number):
            # Other floats stay text, for they may be ids.
            return pa.float64() if numeric or set(self.sample(column)) <= {"0.0", "1.0"} else pa.int64()
        return pa.bool_() if isinstance(cell, bool) else pa.string()

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        # A dot is a step down, unless the file has it inside a key.
        paths = [
            (name,) if json.dumps(name).encode() in self._start else tuple(name.split("."))
            for name in (self.names[i] for i in columns)
        ]
        types = {path: self._type(i, i in numeric) for path, i in zip(paths, columns, strict=True)}
        return in_order(partial(self._parse, piece, columns, types) for piece in self._pieces)

    def _parse(
        self, piece: Piece, columns: Sequence[int], types: dict[tuple[str, ...], pa.DataType]
    ) -> Block:
        def place(row: int) -> str:
            return f"{self._unit} {next(islice(_rows(piece), row, None))[0]}"

        if arrays := _arrays(piece.data, types) or _arrays(_mended(piece.data, types), types):
            return Block(arrays, place, {})
        rows = [row for _, row in _rows(piece)]
        cells = (
            [None if isinstance(row, str) else _text(self._cell(row, i)) for row in rows] for i in columns
        )
        broken = {index: row for index, row in enumerate(rows) if isinstance(row, str)}
        return Block([pa.array(texts, pa.string()) for texts in cells], place, broken)
