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


class Dialect:
    """Spaces in front of a cell are no part of it, and a quote counts only at the start of one."""

    def __init__(self, separator: str, quotes: bool = True) -> None:
        self.separator, self.quotes = separator, quotes
        mark = re.escape(separator)
        self._split = re.compile(f"{mark} *").split
        self._cell = re.compile(rf' *(?:"([^"]*(?:""[^"]*)*)"?)?([^{mark}\n]*)(.?)', re.S)

    def records(self, text: str) -> Iterator[Record]:
        """Every record, blank ones too. The text ends with a line feed."""
        at = line = 0
        while at < len(text):
            end = text.index("\n", at) + 1
            if self.quotes and '"' in text[at:end]:
                cells = []
                for cell in self._cell.finditer(text, at):
                    cells.append((cell[1] or "").replace('""', '"') + cell[2])
                    if cell[3] != self.separator:
                        break
                end, lines = cell.end(), text.count("\n", at, cell.end()) + (not cell[3])
            else:
                cells, lines = self._split(text[at : end - 1].lstrip(" ")), 1
            yield Record(cells, line, line + lines)
            at, line = end, line + lines
