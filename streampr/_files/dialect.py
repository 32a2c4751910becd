"""Splits delimited text into cells. The csv module would need its process-wide limit on a cell raised."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple


class Record(NamedTuple):
    """Lines ``start`` to ``stop``, counted from 0. If a quote stays open, it stops one past the last line."""

    cells: list[str]
    start: int
    stop: int
    #: Whether every closing quote ends its cell.
    tidy: bool = True


class Dialect:
    """Spaces in front of a cell are no part of it, and a quote counts only at the start of one."""

    def __init__(self, separator: str, quotes: bool = True) -> None:
        self.separator, self.quotes = separator, quotes
        mark = re.escape(separator)
        self._split = re.compile(f"{mark} *").split
        self._doubled = re.compile(rf' *(?:"([^"]*(?:""[^"]*)*)"?)?([^{mark}\n]*)(.?)', re.S)
        self._escaped = re.compile(rf' *(?:"([^"\\]*(?:\\.[^"\\]*)*)"?)?([^{mark}\n]*)(.?)', re.S)

    def _quoted(self, text: str, at: int, line: int, escaped: bool = False) -> tuple[Record, int]:
        """A quote in a cell is doubled, or where that makes no sense follows a backslash, as Spark's do."""
        cells, tidy = [], True
        for cell in (self._escaped if escaped else self._doubled).finditer(text, at):
            inside, rest, border = cell.groups("")
            cells.append(
                (re.sub(r'\\([\\"])', r"\1", inside) if escaped else inside.replace('""', '"')) + rest
            )
            tidy &= '\\"' not in rest if cell[1] is None else not rest.strip(" ")
            if border != self.separator:
                break
        end = cell.end()
        if not (escaped or (tidy and border)) and '\\"' in text[at:end]:
            other = self._quoted(text, at, line, escaped=True)
            if other[0].tidy:
                return other
        return Record(cells, line, line + text.count("\n", at, end) + (not border), tidy), end

    def records(self, text: str, odd: re.Pattern[str] | None = None) -> Iterator[Record]:
        """Every record, or those in front of which ``odd`` matches. The text ends with a line feed."""
        text, at, line = "\n" + text, 1, 0
        while at < len(text):
            if odd:
                if not (found := odd.search(text, at - 1)):
                    return
                line, at = line + text.count("\n", at, found.end()), found.end()
            end = text.index("\n", at) + 1
            if self.quotes and '"' in text[at:end]:
                record, end = self._quoted(text, at, line)
            else:
                record = Record(self._split(text[at : end - 1].lstrip(" ")), line, line + 1)
            yield record
            at, line = end, record.stop
