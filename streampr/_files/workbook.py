"""A workbook's sheet as CSV, so that titles, totals and numbers typed as text read as they do there."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from .._errors import InputValueError
from .._optional import needs
from . import spelling
from .sources import Stream, explained
from .spelling import Note


def _typed(cell: Any) -> Any:
    """A sheet stores the id 7 as 7.0."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 1e15 else cell


def _names_columns(sheet: Any, hints: Collection[str]) -> bool:
    rows = islice(sheet.iter_rows(), 50)
    return any(sum(spelling.name_key(str(cell)) in hints for cell in row) > 1 for row in rows)


def sheet_text(stream: Stream, wanted: str | None, hints: Collection[str], note: Note) -> Iterator[bytes]:
    with needs("reading a workbook", extra="cli"):
        import python_calamine as calamine

    with explained(stream.source, "the workbook reader", calamine.CalamineError):
        book = calamine.load_workbook(stream.on_disk())
        names = [name for name in book.sheet_names if wanted is None or name.casefold() == wanted.casefold()]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    if len(sheets) > 1 and len(likely := [each for each in sheets if _names_columns(each, hints)]) == 1:
        note(f"{stream.source}: using --sheet {likely[0].name!r}")
    elif not names or len(likely := sheets) > 1:
        choices = spelling.listed(book.sheet_names)
        raise InputValueError(f"{stream.source}: pass --sheet with one of its sheets, {choices}")
    for sheet in likely:
        rows = sheet.iter_rows()
        while some := list(islice(rows, 1 + 200_000 // sheet.width)):
            text = io.StringIO()
            csv.writer(text, delimiter="\t").writerows(map(_typed, row) for row in some)
            yield text.getvalue().encode()
