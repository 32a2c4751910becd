"""Works out from a delimited file's first lines what separates its cells and where its header is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from .._errors import InputValueError
from . import spelling
from .dialect import Dialect, Record
from .spelling import Note
from .table import ReadOptions, check_width

#: In order of preference: a tab is seldom part of a cell, and a space often is.
SEPARATORS = "\t;|, "
_RECORDS = 200
_CELLS = 20_000


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]
    #: The header's own cells, or None if the columns are known by number.
    header: list[str] | None
    #: The lines before the first row.
    skip: int


def is_blank(cells: Sequence[str]) -> bool:
    """Empty rows, and the rules and fences that come along when a table is copied from Markdown."""
    text = "".join(cells).strip()
    return not text or ("---" in text and not text.strip("-+: ")) or (len(cells) == 1 and text[:3] == "```")


def _used(cells: Sequence[str]) -> int:
    """The width without empty cells at the end."""
    return next((index + 1 for index in reversed(range(len(cells))) if cells[index].strip()), 0)


@lru_cache(maxsize=_CELLS)
def _is_number(cell: str) -> bool:
    return bool(spelling.readings(cell))


class _Trial:
    """The first lines as one separator splits them."""

    def __init__(self, text: str, dialect: Dialect, hints: Collection[str]) -> None:
        self.dialect, self.separator, self._hints = dialect, dialect.separator, hints
        self.rows: list[Record] = []
        cells = 0
        for record in islice((r for r in dialect.records(text) if not is_blank(r.cells)), _RECORDS):
            self.rows.append(record)
            if (cells := cells + len(record.cells)) > _CELLS and len(self.rows) > 3:
                break
        with_numbers = [row.cells for row in self.rows if any(map(_is_number, row.cells[:_CELLS]))]
        pool = with_numbers or [row.cells for row in self.rows]
        # Later rows count for more, since titles come first.
        widths: Counter[int] = Counter()
        for position, row in enumerate(pool):
            widths[len(row)] += len(pool) + 2 * position
        self.width = max(widths, key=lambda width: (width > 1, widths[width]), default=0)
        self._body = [row[:_CELLS] for row in with_numbers if len(row) == self.width]
        self._numeric = [
            column
            for column, cells in enumerate(zip(*self._body, strict=True))
            if 2 * sum(map(_is_number, cells)) >= max(sum(not spelling.is_missing(c) for c in cells), 1)
        ]
        self._filled = max(map(_used, self._body), default=0)
        self.header = self._find_header()

    def merit(self) -> tuple[bool, ...]:
        rows = [row for row in self.rows if not self.header or row.start > self.header.start]
        regular = sum(len(row.cells) == self.width for row in rows)
        hinted = bool(self.header and self._hits(self.header.cells))
        # White space beside a comma only pads it.
        pads = self.separator.isspace() and all(
            row.cells[0].endswith((",", ";")) or "".join(row.cells[1:2]).startswith((",", ";"))
            for row in filter(None, [self.header, *rows])
        )
        return (
            self.width > 1 and not pads,
            bool(self._numeric),
            hinted,
            regular >= 0.8 * len(rows),
            bool(self.header),
        )

    def _hits(self, cells: Sequence[str]) -> int:
        return len({spelling.name_key(cell.lstrip("#")) for cell in cells[:_CELLS]} & set(self._hints))

    def _repeats(self, cells: Sequence[str]) -> bool:
        """Whether some text in this row comes again in its column, as a label does and a name does not."""
        texts = [(i, cell) for i, cell in enumerate(cells[:_CELLS]) if cell.strip() and not _is_number(cell)]
        return any(row != cells and row[i : i + 1] == [cell] for row in self._body for i, cell in texts)

    def _is_numbered_header(self, cells: list[str]) -> bool:
        """Such as "label,0,1,2", or the "0,1" of an unnamed data frame, above fractions."""
        numbers = [cell.strip() for cell in cells if _is_number(cell)]
        if not all(cell.isdecimal() for cell in numbers) or self._repeats(cells):
            return False
        values = list(map(int, numbers))
        fractions = sum(
            not cell.strip().isdecimal() and _is_number(cell) for row in self._body for cell in row
        )
        return (
            len(values) > 1
            and values == sorted(set(values))
            and (len(values) < len(cells) or values == list(range(len(cells))))
            and fractions >= max(len(self._body) - 1, 1) * (len(values) - 1) * 0.8
        )

    def _is_data(self, cells: list[str]) -> bool:
        if len(cells) < self._filled:
            return False
        numbers = sum(_is_number(cells[i]) for i in self._numeric)
        texts = sum(not spelling.is_missing(cells[i]) for i in self._numeric) - numbers
        return numbers > 0 and (numbers > texts or (numbers == texts and not self._hits(cells)))

    def _find_header(self) -> Record | None:
        candidates: list[Record] = []
        data = 0
        for row in self.rows:
            fits = max(self._filled - 1, 2) <= len(row.cells) and _used(row.cells) <= self.width + 1
            if self._is_data(row.cells) and (data or candidates or not self._is_numbered_header(row.cells)):
                # A line of export details, such as "Rows,500", can pass for data.
                data += 1
                if (
                    data > 2
                    or all(map(_is_number, row.cells))
                    or any(self._hits(other.cells) > 1 for other in candidates)
                ):
                    break
            elif all(row.cells != other.cells for other in candidates):
                hits = self._hits(row.cells)
                is_bad_row = any(map(spelling.is_missing, row.cells)) and self._repeats(row.cells)
                if (fits or hits > 1) and (hits or not (data or is_bad_row)):
                    candidates.append(row)

        def merit(row: Record) -> tuple[int, ...]:
            names = {cell for cell in row.cells if not spelling.is_missing(cell)}
            position = row.start if self._numeric else -row.start
            return self._hits(row.cells), not self._repeats(row.cells), len(names), position

        return max(candidates, key=merit, default=None)

    def is_transposed(self) -> bool:
        """Whether the first cell of each row, and not the first row, names what the others hold."""
        rows = [row.cells for row in self.rows if len(row.cells) == self.width]
        firsts = [row[0] for row in rows]
        if len(set(firsts)) < len(rows) or any(map(_is_number, firsts)) or self.width < 3 or len(rows) < 2:
            return False
        if self._hits(rows[0][1:]) or (self.header and self._hits(self.header.cells) > 1):
            return False
        is_wide = self.width > 4 * len(rows) and all(map(_is_number, rows[-1][1:]))
        return self._hits(firsts) > 1 or (is_wide and (not self.header or _is_number(self.header.cells[-1])))

    def lacks_index_name(self, header: Record) -> bool:
        """R writes no header cell above the row names. An unquoted decimal comma also adds a cell."""
        rows = [row.cells for row in self.rows if row.start > header.start]
        return (
            len(header.cells) == self._filled - 1
            and all(len(row) == self.width for row in rows)
            and len({row[0] for row in rows}) == len(rows)
            and (self.separator != "," or any("." in cell and _is_number(cell) for cell in rows[0][1:]))
        )


def find_layout(
    lines: list[str], source: str, options: ReadOptions, hints: Collection[str], note: Note
) -> Layout | None:
    """None if there are only blank lines. ``hints`` are names that a header is likely to hold."""
    separators = options.separator or SEPARATORS
    if declared := re.fullmatch(r'"?sep=([^"\w])"?[,;\s]*', lines[0], re.ASCII | re.I):
        separators, lines = options.separator or declared[1], ["", *lines[1:]]
    if line := options.header_line:
        if line > len(lines) or not lines[line - 1].strip():
            raise InputValueError(f"{source} has no header at line {line}: check --header-line")
        lines = [""] * (line - 1) + lines[line - 1 :]
    present = [mark for mark in separators if any(mark in line for line in lines[: 2 * _RECORDS])]
    text = "\n".join(lines) + "\n"
    dialects = (Dialect(mark, not options.no_quotes) for mark in present or separators[0])
    trial = max((_Trial(text, dialect, hints) for dialect in dialects), key=_Trial.merit)
    if not trial.rows:
        return None
    header, first = trial.header, trial.rows[0]
    if options.header_line is not None:
        header = first if options.header_line else None
    elif re.search(r"^@relation ", text[:100_000], re.I | re.M):
        raise InputValueError(f"{source} is in Weka's ARFF format: save it as CSV")
    elif trial.is_transposed():
        raise InputValueError(f"{source} seems transposed: save a row for each prediction, under a header")
    elif header is None and trial.width == 1:
        # With a digit it is more likely a number or an id.
        is_name = spelling.name_key(first.cells[0]) in hints or not re.search(r"\d", first.cells[0])
        header = first if is_name else None
    check_width(source, trial.width)
    if header is None:
        note(f"{source} has no header: its columns are called 1 to {trial.width}")
        return Layout(trial.dialect, [str(number + 1) for number in range(trial.width)], None, 0)
    names = [" ".join(cell.split()) for cell in header.cells]
    if names[0] == "#" and trial.separator == " " and len(names) > trial.width:
        del names[0]
    names[0] = names[0].removeprefix("# ")
    if trial.lacks_index_name(header):
        names.insert(0, "")
        note(f"{source}: the header is one cell short, so the first column is taken as row names")
    check_width(source, len(names))
    if first.start < header.start:
        note(f"{source}: the header is on line {header.stop}; the text above it is left out")
    if all(name.isdecimal() for name in names):
        note(f"{source}: line {header.stop} is taken as the header (--header-line 0 makes it a row)")
    return Layout(trial.dialect, names, header.cells, header.stop)
