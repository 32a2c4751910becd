"""The options that say how to read files, and a reader that reports to the terminal."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from .._errors import InputValueError
from .._histogram import MAX_BINS, MIN_BINS
from .._optional import needs
from .console import progress, say

if TYPE_CHECKING:
    from .._files import FileReader
    from .roles import Roles

FILE_HELP = (
    "CSV, JSON, Parquet, Feather, Excel or NumPy, plain or compressed; a folder; or - for standard input"
)
_TABLE_OPTIONS = (
    "label pos_label score weight by unit multiclass max_bins adaptive threshold cost_fp cost_fn curve "
    "labels id same_order separator decimal header_line no_quotes skip_bad_rows sheet predicted"
)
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


def _max_bins(text: str) -> int:
    digits = text.replace("_", "").replace(",", "")
    if not (digits.isdecimal() and MIN_BINS <= int(digits) <= MAX_BINS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {MIN_BINS} to {MAX_BINS:,}")
    return int(digits)


def add_column_options(parser: argparse.ArgumentParser, about_scores: str) -> None:
    """What ``labelled`` acts on."""
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help=FILE_HELP)
    add("--score", action="append", default=[], metavar="COL", help=about_scores)
    add("--label", metavar="COL", help="the column of true labels (default: found by its name and values)")
    add("--pos-label", metavar="V", help="the positive label, unless it is 1, true or yes")
    add("--weight", metavar="COL", help="a column of row weights")
    add("--max-bins", type=_max_bins, metavar="N", help="the most bins per curve (default: 65,536)")
    add("--adaptive", action="store_true", help="use finer bins where scores are dense, for narrower bounds")
    add = parser.add_argument_group("labels in another file").add_argument
    add(
        "--labels", action="append", default=[], metavar="FILE", help="the file or folder that has the labels"
    )
    add(
        "--id",
        action="append",
        default=[],
        metavar="COL",
        help="the column to join by; twice if the names differ",
    )
    add("--same-order", action="store_true", help="pair the rows by their position, for files without ids")


def add_options(parser: argparse.ArgumentParser, *, times: bool = False, scores: bool = True) -> None:
    add = parser.add_argument_group("reading (detected from each file unless given)").add_argument
    add("--skip-bad-rows", action="store_true", help="skip and count rows with a missing or unreadable cell")
    add("--separator", type=_separator, metavar="CHAR", help="between cells: a character, tab or space")
    add("--decimal", type=_decimal, metavar="MARK", help="the decimal mark: point or comma")
    add("--encoding", type=_encoding, metavar="NAME", help="for text that is not Unicode or Windows-1252")
    add("--header-line", type=_line, metavar="N", help="the header's line, or 0 if there is none")
    add("--no-quotes", action="store_true", help="read a double quote as an ordinary character")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    if scores:
        about = (
            "the column of predicted classes, if the score is the confidence in those; 'none' if it is not"
        )
        add("--predicted", metavar="COL", help=about)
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


def refuse_options(args: argparse.Namespace, mode: str, but: str = "") -> None:
    """Those that are for tables, with files of another kind."""
    for name in _TABLE_OPTIONS.split():
        if getattr(args, name, None) not in (None, False, []) and name not in but.split():
            raise InputValueError(f"--{name.replace('_', '-')} does not apply to {mode}")


def require_pyarrow() -> None:
    with needs("reading files", extra="cli"):
        import pyarrow  # noqa: F401


@contextmanager
def _readers(inputs: Sequence[Sequence[str]], args: argparse.Namespace) -> Iterator[list[FileReader]]:
    require_pyarrow()
    from .._files import ReadOptions
    from .confidence import PredictionReader

    stated = {name: value for name, value in vars(args).items() if name in ReadOptions.__dataclass_fields__}
    given = (
        getattr(args, name, None) or [] for name in ("label", "score", "weight", "by", "unit", "id", "time")
    )
    hints = [name for each in given for name in ([each] if isinstance(each, str) else each)]
    readers: list[Any] = []
    with ExitStack() as stack:
        note = Notes()
        for paths in inputs:
            readers.append(stack.enter_context(PredictionReader(paths, ReadOptions(**stated), note, hints)))
            readers[-1].args = args
        sizes = [reader.total_bytes for reader in readers]
        advance = stack.enter_context(progress(None if None in sizes else sum(sizes)))
        for index, reader in enumerate(readers):
            before = sum(filter(None, sizes[:index]))
            reader.on_progress = lambda done, before=before: advance(
                before + done, sum(r.rows for r in readers)
            )
        yield readers
    for reader in readers:
        if reader.skipped:
            rows = "1 bad row" if reader.skipped == 1 else f"{reader.skipped:,} bad rows. The first"
            say(f"note: skipped {rows}: {reader.first_skipped}")


@contextmanager
def opened(paths: Sequence[str], args: argparse.Namespace) -> Iterator[FileReader]:
    with _readers([paths], args) as (reader,):
        yield reader


@contextmanager
def labelled(args: argparse.Namespace) -> Iterator[Roles]:
    """The columns of FILE and ``--labels``."""
    if (args.id or args.same_order) and not args.labels:
        raise InputValueError("--id and --same-order join two files: name the second with --labels")
    if len(args.id) > (0 if args.same_order else 2):
        raise InputValueError("give --id once, or once for each of the two files, or else --same-order")
    if "-" in args.files and "-" in args.labels:
        raise InputValueError("only one of FILE and --labels can be standard input")
    with _readers([args.files, args.labels] if args.labels else [args.files], args) as readers:
        from .roles import Roles

        yield Roles(readers, args)
