"""What every file format gives the reader: column names, a sample of each, and blocks of raw cells."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import pyarrow as pa

from .._errors import InputValueError

MAX_COLUMNS = 20_000
SAMPLE_ROWS = 1_000
_WORKERS = min(pa.cpu_count(), 4)

T = TypeVar("T")


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about the files. None means that it is worked out from each file."""

    skip_bad_rows: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    no_quotes: bool = False
    sheet: str | None = None
    date_format: str | None = None


class Block(NamedTuple):
    """Some rows of the columns asked for."""

    arrays: list[pa.Array]
    #: Where a row is in its file, such as "line 12". It may be slow.
    place: Callable[[int], str]
    #: Rows that could not be split into cells, and why. Their cells are empty.
    broken: dict[int, str]


class FileTable:
    """One open file."""

    #: The file, as messages call it.
    source: str
    names: list[str]
    #: Whether "1.234" may well mean 1234 here, as in the CSV of spreadsheets that write decimal commas.
    doubtful_points = False
    #: Whether numbers are stored as numbers, and not parsed from text.
    typed = False
    #: Bad rows count.
    has_rows = True

    def sample(self, column: int) -> list[str]:
        """The column's first cells as text."""
        raise NotImplementedError

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        """Every row, once. A column in ``numeric`` may come as floats, parsed with that decimal mark.

        The caller closes the generator, for the reason given at ``in_order``.
        """
        raise NotImplementedError


def check_width(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputValueError(f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def in_order(tasks: Iterable[Callable[[], T]], workers: int = _WORKERS) -> Generator[T]:
    """The tasks' results in order, with a few computed ahead by other threads. Errors keep their turn.

    Close this generator, and each one that wraps it. Closing joins the threads, and if that is left to the
    garbage collector it can happen inside ``threading``'s own lock, which hangs the process.
    """
    pending: deque[Future[T]] = deque()
    failure = None
    with ThreadPoolExecutor(workers) as pool:
        remaining = iter(tasks)
        while True:
            try:
                task = next(remaining, None)
            except (ValueError, OSError) as error:
                task, failure = None, error
            if task is None:
                break
            pending.append(pool.submit(task))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    if failure:
        raise failure
