"""The terminal: messages, tables and the progress bar. Text from files cannot send it commands."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .._optional import needs


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def table(rows: Sequence[Sequence[str]], left: int) -> str:
    """The first ``left`` columns are aligned left, and the others right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - _width(cell))
        return cell + gap if column < left else gap + cell

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows)


@contextmanager
def progress(total: float | None) -> Iterator[Callable[[float, int], None]]:
    """Gives a function to call with the bytes and the rows done. It draws on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda done, rows: None
        return
    with needs("the progress bar", extra="cli"):
        from rich import progress as rich
        from rich.console import Console

    columns = [rich.BarColumn(), rich.TaskProgressColumn(), rich.TextColumn("{task.fields[rows]:,} rows")]
    columns.append(rich.TimeRemainingColumn() if total else rich.TimeElapsedColumn())
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total, rows=0)
        yield lambda done, rows: bar.update(task, completed=done, rows=rows)
