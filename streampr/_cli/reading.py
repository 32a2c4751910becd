"""The options that say how to read files, and a reader that reports to the terminal."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .._optional import needs
from .console import progress, say

if TYPE_CHECKING:
    from .._files import FileReader

_MOST_NOTES = 20
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


def _separator(text: str) -> str:
    separator = _SEPARATORS.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise argparse.ArgumentTypeError(f"{text!r} is not one ASCII character, tab or space")
    return separator


def _decimal(text: str) -> str:
    if text not in _MARKS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither point nor comma")
    return _MARKS[text]


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a text encoding, such as cp1251") from None
    return text


def _line(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a line number")
    return int(text)


def add_label_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label", metavar="COL", help="the column of true labels (default: the obvious one)")
    parser.add_argument("--pos-label", metavar="V", help="the positive label, unless it is 1, true or yes")


def add_options(parser: argparse.ArgumentParser, *, times: bool = False) -> None:
    add = parser.add_argument_group("reading (worked out from each file unless given)").add_argument
    add("--skip-bad-rows", action="store_true", help="skip and count rows with a missing or unreadable cell")
    add("--separator", type=_separator, metavar="CHAR", help="between cells: a character, tab or space")
    add("--decimal", type=_decimal, metavar="MARK", help="the decimal mark: point or comma")
    add("--encoding", type=_encoding, metavar="NAME", help="for text that is not Unicode or Windows-1252")
    add("--header-line", type=_line, metavar="N", help="the header's line, or 0 if there is none")
    add("--no-quotes", action="store_true", help="read a double quote as an ordinary character")
    if times:
        formats = "day-first, month-first, epoch, spreadsheet, or a strptime pattern"
        add("--date-format", metavar="FORMAT", help=formats)


class Notes:
    """Prints what was assumed: each note once, and not thousands of them for thousands of files."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, note: str) -> None:
        if note not in self._said and len(self._said) <= _MOST_NOTES:
            self._said.add(note)
            say(f"note: {note if len(self._said) <= _MOST_NOTES else 'further notes are not shown'}")


def require_pyarrow() -> None:
    with needs("reading files", extra="cli"):
        import pyarrow  # noqa: F401


@contextmanager
def opened(paths: Sequence[str], args: argparse.Namespace) -> Iterator[FileReader]:
    require_pyarrow()
    from .._files import FileReader, ReadOptions

    stated = {name: value for name, value in vars(args).items() if name in ReadOptions.__dataclass_fields__}
    options = ReadOptions(**stated)
    given = (getattr(args, name, None) or [] for name in ("label", "score", "weight", "by", "id", "time"))
    hints = [name for each in given for name in ([each] if isinstance(each, str) else each)]
    with FileReader(paths, options, Notes(), hints) as reader, progress(reader.total_bytes) as advance:
        reader.on_progress = lambda done: advance(done, reader.rows)
        yield reader
    if reader.skipped:
        rows = "1 bad row" if reader.skipped == 1 else f"{reader.skipped:,} bad rows. The first"
        say(f"note: skipped {rows}: {reader.first_skipped}")
