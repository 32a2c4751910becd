"""CSV, TSV and their kin.

The file is cut into pieces of whole records, and Arrow parses several at a time. Where it cannot, ``Dialect``
reads the odd lines (blank or ragged rows, stray quotes), and Arrow gets the piece with those mended.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from .._errors import InputValueError
from . import names, spelling
from .arrow import distinct, nested
from .dialect import Record
from .layout import Layout, is_blank
from .spelling import Note
from .table import SAMPLE_ROWS, Block, FileTable, in_order
from .text import MAX_LINE_BYTES, Piece, Text, count_lines

_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average:?|mean:?")
_ROW_COUNT = re.compile(
    r"[(\[]?[\d,]+ (?:rows?|records?|row\(s\))(?: (?:affected|selected|returned|in set|x \d).*)?[)\].]?", re.I
)
_NUMERAL = re.compile(r"[-+ ]*[.,]?\d[-+\d.,eE% ]*")
_STRAY = "If quotes are ordinary characters in this file, pass --no-quotes"


class DelimitedTable(FileTable):
    def __init__(self, text: Text, pieces: Iterator[Piece], layout: Layout, note: Note) -> None:
        self.source, self.names = text.source, layout.names
        self._text, self._dialect, self._note = text, layout.dialect, note
        self._separator = layout.dialect.separator
        self.doubtful_points = self._separator == ";"
        self._header = [cell.strip() for cell in layout.header or ()]
        self._keys = [*map(spelling.name_key, self._header)]
        #: Empty names at the end come from a separator after the last cell, which rows need not have.
        self._least = max((i + 1 for i, name in enumerate(self.names) if name), default=0)
        first = next(pieces)
        body = first.data.split(b"\n", layout.skip)[layout.skip :]
        first = Piece(b"".join(body), first.line + layout.skip, first.last)
        self._pieces = chain([first], pieces)
        self._top = b"" if first.last else first.data
        rows = list(islice(self._rows(first._replace(data=self._split_footer(first)[0])), SAMPLE_ROWS))
        self.has_rows = bool(rows) or not first.last
        self._sample = [row.cells for row in rows if not self._fault(row.cells)]
        if rows and not self._sample:
            fault = self._fault(rows[0].cells) + f". {_STRAY}" * (rows[0].stop - rows[0].start > 1)
            raise self._error(first.line + rows[0].start, fault)
        #: The cells in a regular row.
        self._width = max(len(self._sample[0]) if self._sample else len(self.names), 1)

    def _error(self, line: int, fault: str) -> InputValueError:
        return InputValueError(f"{self.source}, line {line}: {fault}")

    def sample(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self._sample]

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        self._width = max(self._width, max(columns) + 1)
        # A header of numbers would pass for a row, if it came again.
        numbered = self._header and any(spelling.readings(self.names[i]) for i in numeric)
        floats = {} if numbered or len(set(numeric.values())) > 1 else numeric
        yield from in_order(partial(self._parse, *piece, columns, floats) for piece in self._whole_records())
        if self._text.unfinished and len(self.names) - 1 in numeric:
            self._note(f"{self.source} has no final line end: if it was cut short, so was its last number")

    # Cutting the file between records

    def _whole_records(self) -> Iterator[tuple[Piece, bool]]:
        """Each piece, and whether its quotes are all where Arrow expects them."""
        held, line = b"", 0
        for piece in self._pieces:
            piece = Piece(held + piece.data, line, piece.last) if held else piece
            cut, regular = self._end_of_records(piece.data)
            whole, held = piece.data[:cut], piece.data[cut:]
            yield Piece(whole, piece.line, piece.last and not held), regular
            line = piece.line + count_lines(whole) if held else 0
            if held and (piece.last or len(held) > MAX_LINE_BYTES):
                why = (
                    "the file may be cut short" if piece.last else f"the limit is {MAX_LINE_BYTES >> 20} MiB"
                )
                raise self._error(line, f"a quote opens here and is not closed: {why}. {_STRAY}")

    def _end_of_records(self, data: bytes) -> tuple[int, bool]:
        if not self._dialect.quotes or b'"' not in data:
            return len(data), True
        codes = np.frombuffer(data, np.uint8)
        quotes, ends = np.flatnonzero(codes == 34), np.flatnonzero(codes == 10)
        borders = np.zeros(256, bool)
        borders[[10, 34, ord(self._separator)]] = True
        # Index -1 is the last line feed, which serves for the start of the piece.
        if borders[codes[quotes[::2] - 1]].all() and borders[codes[quotes[1::2] + 1]].all():
            quoted = np.searchsorted(quotes, ends) % 2 == 1
            cut = int(ends[~quoted].max(initial=-1)) + 1
            if not quoted.any():
                return cut, True
            # Lines that would be whole rows without their quotes need a closer look.
            marks = np.searchsorted(np.flatnonzero(codes == ord(self._separator)), ends)
            whole = np.diff(marks, prepend=0) + 1 == self._width
            if b'\\"' not in data:
                return cut, not (quoted[:-1] & whole[:-1] & whole[1:]).any()
        for record in self._odd_records(data):
            if record.stop > len(ends):
                return int(ends[record.start - 1]) + 1 if record.start else 0, False
        return len(data), False

    # Parsing

    def _parse(self, piece: Piece, regular: bool, columns: Sequence[int], floats: Mapping[int, str]) -> Block:
        data, footer = self._split_footer(piece)
        if footer:
            self._note(f"{self.source}: line {piece.line + count_lines(data)} is left out, as {footer}")
        if self._separator == " " and b'"' in data:
            regular &= not (b"  " in data or b"\n " in data or data.startswith(b" "))
        elif self._separator == " ":
            while b"  " in data:
                data = data.replace(b"  ", b" ")
            data = data.replace(b"\n ", b"\n").removeprefix(b" ")
        piece = piece._replace(data=data)
        if regular:
            with suppress(pa.ArrowInvalid):
                arrays = self._arrays(data, columns, floats)
                # Neither a blank row nor a header gives a float.
                sure = any(array.type == pa.float64() for array in arrays)
                sure = sure or not all(map(self._may_hold_filler, arrays))
                if sure and not any(array.null_count for array in arrays):
                    return Block(arrays, partial(self._place, piece), {})
        data, broken = self._mended(piece)
        return Block(self._arrays(data, columns, floats), partial(self._place, piece), broken)

    def _arrays(self, data: bytes, columns: Sequence[int], floats: Mapping[int, str]) -> list[pa.Array]:
        # Cells past the header's end must be empty, which is all that the null type takes.
        types = {str(i): pa.float64() if i in floats else pa.string() for i in columns}
        types |= {str(i): pa.null() for i in range(len(self.names), self._width)}
        numbers, mark = list(map(str, range(self._width))), next(iter(floats.values()), ".")
        convert = {"column_types": types, "include_columns": list(types), "decimal_point": mark}
        quote = self._dialect.quotes and '"'
        try:
            table = csv.read_csv(
                pa.BufferReader(data + b"\n" * (not data)),
                csv.ReadOptions(column_names=numbers, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=self._separator, quote_char=quote, newlines_in_values=True),
                csv.ConvertOptions(**convert, null_values=[""], check_utf8=False),
            )
        except pa.ArrowInvalid:
            if not floats:
                raise
            return self._arrays(data, columns, {})
        return [nested(table, [str(i)]) for i in columns]

    def _may_hold_filler(self, array: pa.Array) -> bool:
        """Whether a blank row or a header may be among the rows, to judge by one column."""
        texts, cells = distinct(array)
        rare = np.bincount(cells).min(initial=3) < 3
        return rare or any(spelling.name_key(text) in {"", *self._keys} or "---" in text for text in texts)

    def _odd_records(self, data: bytes) -> Iterator[Record]:
        """All but those of one line that has the right cells and a digit, and starts unlike the header."""
        mark = re.escape(self._separator)
        quoted = self._dialect.quotes and b'"' in data
        cell = rf'(?:[^{mark}"\n]*|"[^"\n]*(?:""[^"\n]*)*")' if quoted else rf"[^{mark}\n]*"
        cell = "(?! )" * (mark == "\\ ") + cell
        used = min(self._width, len(self.names))
        starts = "|".join(map(re.escape, self._header[:50])) or "(?!)"
        start = rf'(?=.*\d)(?! *"?(?i:{starts})"? *[{mark}\n])'
        if not any(name[:1].isdecimal() for name in self._header):
            start = rf"(?:(?=\d)|{start})"  # A short cut, which halves the time.
        # A pattern that is written out runs faster than a repeated group.
        cells = mark.join([cell] * used) if used <= 50 else rf"{cell}(?:{mark}{cell}){{{used - 1}}}"
        row = rf"{start}{cells}{mark * (self._width - used)}\n"
        return self._dialect.records(data.decode(), re.compile(rf"\n(?!{row}|\Z)"))

    def _mended(self, piece: Piece) -> tuple[bytes, dict[int, str]]:
        """The rows as Arrow takes them, and the faults of those that had to be emptied."""
        lines, broken, dropped = piece.lines(), {}, 0
        for record in self._odd_records(piece.data):
            cells, start, stop, _ = record
            if stop - start > 1 and (not record.tidy or self._swallows_rows(lines[start:stop])):
                fault = f"a quote opens here that joins {stop - start:,} lines into one row"
                raise self._error(piece.line + start, f"{fault}, and it seems to be a stray. {_STRAY}")
            lines[start:stop] = [""] * (stop - start)
            if self._is_row(cells):
                if self._is_header(cells):
                    fault = f"another header, {spelling.listed(cells, 6)}, starts a table with other columns"
                    raise self._error(piece.line + start, f"{fault}: name each file by itself")
                if fault := self._fault(cells):
                    broken[start - dropped], cells = fault, []
                cells = [*cells[: len(self.names)], *[""] * self._width][: self._width]
                quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells)
                lines[start] = self._separator.join(quoted if self._dialect.quotes else cells) or "\xa0"
            dropped += stop - start - bool(lines[start])
        return "\n".join(lines).encode(), broken

    def _is_row(self, cells: list[str]) -> bool:
        """Neither blank nor the header again, as in files joined end to end."""
        keys = map(spelling.name_key, cells)
        is_header = len(cells) == len(self._keys) and all(map(str.__eq__, keys, self._keys))
        return not (is_header or is_blank(cells))

    def _is_header(self, cells: list[str]) -> bool:
        """Whether most cells are this header's, or in a table of numbers are named like its kind."""
        if not self._keys or any(_NUMERAL.fullmatch(cell) and cell not in self._header for cell in cells):
            return False
        texts = {spelling.name_key(cell) for cell in cells if cell.strip()}
        usual = names.ROLES if any(map(spelling.readings, [*self._sample, ()][0])) else frozenset()
        known = [text for text in texts if text in self._keys or names.mentions(text, usual)]
        return len(known) >= max(len(texts) / 2, 2) and not all(map(spelling.readings, known))

    def _rows(self, piece: Piece) -> Iterator[Record]:
        return (record for record in self._dialect.records(piece.data.decode()) if self._is_row(record.cells))

    def _place(self, piece: Piece, row: int) -> str:
        return f"line {piece.line + next(islice(self._rows(piece), row, None)).start}"

    def _fault(self, cells: list[str]) -> str:
        count, width = len(cells), len(self.names)
        if count >= self._least and is_blank(cells[width:]):
            return ""
        shown = f"{spelling.quoted(self._separator.join(cells))} has {count} cell{'s' * (count > 1)}"
        cause = "a cell holds an unquoted separator" if count > width else "it is cut short, or is no row"
        return f"{shown} and the table has {width}: perhaps {cause}"

    def _swallows_rows(self, lines: Sequence[str]) -> bool:
        """Whether a record of several lines seems to be rows that stray quotes have joined."""
        rows = [line.split(self._separator) for line in lines if line]
        if any(len(row) != self._width for row in rows):
            return False
        return any(all(map(spelling.readings, column)) for column in zip(*rows, strict=True))

    def _has_cell(self, data: bytes, cell: str) -> bool:
        """A label or a group may be called "mean", but then other rows have it too."""
        border = f"[\n{re.escape(self._separator)}]"
        return bool(re.search(f'{border} *"?{re.escape(cell)}"?{border}', "\n" + data.decode()))

    def _split_footer(self, piece: Piece) -> tuple[bytes, str]:
        """The piece without the lines that end the file and are no rows, and what those are."""
        data, footer = piece.data, ""
        for _ in range(5 * piece.last):
            end = len(data.rstrip(b"\n " + self._separator.encode()))
            above = data[: data.rfind(b"\n", 0, end) + 1]
            line = data[len(above) : end].decode()
            cells = next(self._dialect.records(line + "\n")).cells
            first = next((cell for cell in cells if cell.strip()), "")
            if line.count('"') % 2:
                break
            is_remark = len(cells) < self._least and " " in line.strip() and not self._text.unfinished
            is_remark &= not any(map(spelling.readings, cells))
            if _TOTALS.fullmatch(spelling.fold(first)) and not self._has_cell(self._top + above, first):
                data, footer = above, "a row of totals"
            elif above and (is_remark or _ROW_COUNT.fullmatch(line.strip(' "'))):
                data, footer = above, f"a footer: {spelling.quoted(line)}"
            else:
                break
        return data, footer
