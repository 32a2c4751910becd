"""CSV, TSV and their kin.

The file is cut into pieces of whole records. Arrow parses the regular ones, several at a time. A piece with
anything unusual (blank or ragged rows, stray quotes) goes through ``Dialect``, which also finds the
line of a bad cell.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from .._errors import InputValueError
from . import spelling
from .arrow import distinct, nested
from .dialect import Record
from .layout import Layout, is_blank
from .table import SAMPLE_ROWS, Block, FileTable, Note, in_order
from .text import MAX_LINE_BYTES, Piece, Text, count_lines

_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average:?|mean:?")
_STRAY = "If quotes are ordinary characters in this file, pass --no-quotes"
_WORKERS = min(pa.cpu_count(), 4)


class DelimitedTable(FileTable):
    def __init__(self, source: str, text: Text, pieces: Iterator[Piece], layout: Layout, note: Note) -> None:
        self.source, self.names = source, layout.names
        self.doubtful_points = layout.dialect.separator == ";"
        self._text, self._dialect, self._note = text, layout.dialect, note
        self._header = [cell.strip() for cell in layout.header or ()]
        #: Empty names at the end come from a separator after the last cell, which rows need not have.
        self._least = max((i + 1 for i, name in enumerate(self.names) if name), default=0)
        first = next(pieces)
        body = first.data.split(b"\n", layout.skip)[layout.skip :]
        first = Piece(b"".join(body), first.line + layout.skip, first.last)
        self._pieces = chain([first], pieces)
        rows = list(islice(self._rows(first), SAMPLE_ROWS))
        self._has_rows = bool(rows) or not first.last
        self._sample = [row.cells for row in rows if not self._fault(row)]
        if rows and not self._sample:
            raise InputValueError(
                f"{source}, line {first.line + rows[0].start}: {self._fault(rows[0])}"
                + f". {_STRAY}" * (rows[0].stop - rows[0].start > 1)
            )
        #: The cells in a regular row.
        self._width = len(self._sample[0]) if self._sample else len(self.names)
        if self._sample and self._is_totals(self._sample[-1]):
            del self._sample[-1]
        if layout.titles:
            note(f"{source}: the header is on line {layout.skip}; the text above it is left out")
        if layout.header and len(layout.header) < len(self.names):
            note(f"{source}: the header is one cell short, so the first column is taken as row names")
        if layout.header is None:
            note(f"{source} has no header: its columns are called 1 to {len(self.names)}")
        elif all(name.isdecimal() for name in self.names):
            note(f"{source}: line {layout.skip} is taken as the header (--header-line 0 makes it a row)")

    def has_rows(self) -> bool:
        return self._has_rows

    def sample(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self._sample]

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        tasks = (partial(self._parse, *piece, columns, numeric) for piece in self._whole_records())
        yield from in_order(tasks, _WORKERS)
        if self._text.unfinished and len(self.names) - 1 in numeric:
            self._note(f"{self.source} has no final line end: if it was cut short, so was its last number")

    # Cutting the file between records

    def _whole_records(self) -> Iterator[tuple[Piece, bool]]:
        """Each piece, and whether its quotes are all where Arrow expects them."""
        held = Piece(b"", 0, False)
        for piece in self._pieces:
            if held.data:
                piece = Piece(held.data + piece.data, held.line, piece.last)
            cut, regular = self._end_of_records(piece)
            if cut == len(piece.data):
                held = Piece(b"", 0, False)
                yield piece, regular
                continue
            whole = Piece(piece.data[:cut], piece.line, False)
            held = Piece(piece.data[cut:], piece.line + count_lines(whole.data), False)
            yield whole, regular
            if piece.last or len(held.data) > MAX_LINE_BYTES:
                raise InputValueError(
                    f"{self.source}, line {held.line}: a quote opens here and is not closed"
                    + (
                        ", so the file may be cut short"
                        if piece.last
                        else f" within {MAX_LINE_BYTES >> 20} MiB"
                    )
                    + f". {_STRAY}"
                )

    def _end_of_records(self, piece: Piece) -> tuple[int, bool]:
        data, separator = piece.data, self._dialect.separator
        if not self._dialect.quotes or b'"' not in data:
            return len(data), True
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == 34)
        borders = np.zeros(256, bool)
        borders[[10, 34, ord(separator)]] = True
        # Index -1 is the last line feed, which serves for the start of the piece.
        if borders[codes[quotes[::2] - 1]].all() and borders[codes[quotes[1::2] + 1]].all():
            ends = np.flatnonzero(codes == 10)
            quoted = np.searchsorted(quotes, ends) % 2 == 1
            cut = int(ends[~quoted].max(initial=-1)) + 1
            if not quoted.any():
                return cut, True
            # Lines that would be whole rows without their quotes need a closer look.
            cells = np.diff(np.searchsorted(np.flatnonzero(codes == ord(separator)), ends), prepend=0) + 1
            whole = cells == self._width
            return cut, not (quoted[:-1] & whole[:-1] & whole[1:]).any()
        lines = piece.lines()
        *_, last = self._dialect.records(data.decode())
        unfinished = lines[last.start :] if last.stop > len(lines) else []
        return len(data) - sum(len(line.encode()) + 1 for line in unfinished), False

    # The fast way

    def _parse(
        self, piece: Piece, regular: bool, columns: Sequence[int], numeric: Mapping[int, str]
    ) -> Block:
        if piece.last:
            piece = self._without_totals(piece)
        if self._dialect.separator == " ":
            regular &= not (b"  " in piece.data or b"\n " in piece.data or piece.data.startswith(b" "))
        if regular and piece.data and max(columns, default=0) < self._width:
            marks = set(numeric.values())
            # A header of numbers would pass for a row, if it came again.
            typed = len(marks) == 1 and not any(
                spelling.readings(self.names[i]) for i in numeric if self._header
            )
            for data in self._with_and_without_blanks(piece.data):
                for floats in (numeric, {}) if typed else ({},):
                    arrays = self._parse_regular(data, columns, floats)
                    if arrays and (floats or not all(map(self._may_hold_filler, arrays, columns))):
                        return Block(arrays, partial(self._place, piece))
        return self._parse_any(piece, columns)

    def _with_and_without_blanks(self, data: bytes) -> Iterator[bytes]:
        yield data
        # With quotes about, a blank line may be part of a cell.
        if b'"' not in data:
            blank = rb"\n[ \t%b]+(?=\n)" % re.escape(self._dialect.separator.encode())
            if len(fewer := re.sub(blank, b"", data)) < len(data):
                yield fewer

    def _parse_regular(
        self, data: bytes, columns: Sequence[int], floats: Mapping[int, str]
    ) -> list[pa.Array] | None:
        # Cells past the header's end must be empty, which is all that the null type takes.
        types = {str(i): pa.float64() if i in floats else pa.string() for i in columns}
        types |= {str(i): pa.null() for i in range(len(self.names), self._width)}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(self._width))),
                    use_threads=False,
                    block_size=len(data) + 1,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._dialect.separator,
                    quote_char=self._dialect.quotes and '"',
                    newlines_in_values=True,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[""] if self._width > len(self.names) else [],
                    decimal_point=next(iter(floats.values()), "."),
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        arrays = [nested(table, [str(i)]) for i in columns]
        return None if any(array.null_count for array in arrays) else arrays

    def _may_hold_filler(self, array: pa.Array, column: int) -> bool:
        """Whether a blank row or the header may be among the rows, to judge by one column."""
        filler = {"", *self._header[max(column - 1, 0) : column + 1]}
        return any(text.strip() in filler or "---" in text for text in distinct(array)[0])

    # The general way

    def _rows(self, piece: Piece) -> Iterator[Record]:
        """The records without blank ones and repeats of the header, as in files joined end to end."""
        header = self._header
        for record in self._dialect.records(piece.data.decode()):
            cells = record.cells
            if is_blank(cells) or (
                header and cells[0].strip() == header[0] and [*map(str.strip, cells)] == header
            ):
                continue
            yield record

    def _place(self, piece: Piece, row: int) -> str:
        return f"line {piece.line + next(islice(self._rows(piece), row, None)).start}"

    def _fault(self, record: Record) -> str | None:
        count, width = len(record.cells), len(self.names)
        if count >= self._least and is_blank(record.cells[width:]):
            return None
        shown = spelling.quoted(self._dialect.separator.join(record.cells))
        cause = (
            "a cell holds an unquoted separator" if count > width else "the row is cut short, or is no row"
        )
        return f"{shown} has {count} cell{'s' * (count > 1)} and the table has {width}: perhaps {cause}"

    def _swallows_rows(self, lines: Sequence[str]) -> bool:
        """Whether a record of several lines seems to be rows that stray quotes have joined."""
        separator = self._dialect.separator
        mark = re.escape(separator)
        cell = rf' *(?:"[^"]*(?:""[^"]*)*"|(?![ "])[^{mark}\n]*)'
        if not re.fullmatch(f"{cell}(?:{mark}{cell})*", "\n".join(line.rstrip(" ") for line in lines)):
            return True
        rows = [line.split(separator) for line in lines if line]
        if any(len(row) != self._width for row in rows):
            return False
        numeric = ([bool(spelling.readings(cell)) for cell in row] for row in rows)
        return any(map(all, zip(*numeric, strict=True)))

    def _parse_any(self, piece: Piece, columns: Sequence[int]) -> Block:
        lines = piece.lines()
        rows: list[list[str]] = []
        broken = {}
        for record in self._rows(piece):
            if record.stop - record.start > 1 and self._swallows_rows(lines[record.start : record.stop]):
                raise InputValueError(
                    f"{self.source}, line {piece.line + record.start}: a quote opens here that joins "
                    f"{record.stop - record.start:,} lines into one row, and it seems to be a stray. {_STRAY}"
                )
            if len(record.cells) != len(self.names) and (fault := self._fault(record)):
                broken[len(rows)] = fault
                rows.append([])
            else:
                rows.append(record.cells)
        arrays = [pa.array([row[i] if i < len(row) else None for row in rows], pa.string()) for i in columns]
        return Block(arrays, partial(self._place, piece), broken)

    def _is_totals(self, cells: Sequence[str]) -> bool:
        column, first = next(((i, cell) for i, cell in enumerate(cells) if cell.strip()), (0, ""))
        return bool(_TOTALS.fullmatch(spelling.fold(first))) and first not in self.sample(column)[:-1]

    def _without_totals(self, piece: Piece) -> Piece:
        end = len(piece.data.rstrip(b"\n" + self._dialect.separator.encode()))
        start = piece.data.rfind(b"\n", 0, end) + 1
        last = piece.data[start:end].decode()
        if last.count('"') % 2 or not self._is_totals(next(self._dialect.records(last + "\n")).cells):
            return piece
        kept = piece._replace(data=piece.data[:start])
        self._note(
            f"{self.source}: line {piece.line + count_lines(kept.data)} is left out, as a row of totals"
        )
        return kept
