"""``Together``: histograms and a record beside them, which take a batch all at once or not at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .._histogram import Histogram, Rows

Record = TypeVar("Record")
#: Adds a batch to the histogram with this index.
Step = Callable[[int], object]


class Together(Generic[Record]):
    """Once the first histogram has a batch, all get it, even after Ctrl-C. The owner holds a lock."""

    def __init__(self, histograms: Sequence[Histogram], record: Record) -> None:
        self._histograms, self._record = histograms, record
        self._unfinished: tuple[Step, list[int], Record] | None = None

    def add(self, rows: Sequence[Rows], record: Record) -> None:
        """Give each histogram its checked rows, and replace the record."""
        self.attempt(lambda index: self._histograms[index].add(rows[index]), record)

    def attempt(self, step: Step, record: Record) -> bool:
        """The same by a step that may add nothing to the first histogram, which calls it all off."""
        histograms = self.read()[0]
        adds = [histogram.adds for histogram in histograms]
        try:
            self._unfinished = step, adds, record
            step(0)
            taken = histograms[0].adds != adds[0]
            if taken:
                for index in range(1, len(adds)):
                    step(index)
                self._record = record
            self._unfinished = None
        except BaseException:
            # Now, while the caller's arrays are as they were.
            self.read()
            raise
        return taken

    def read(self) -> tuple[Sequence[Histogram], Record]:
        if self._unfinished:
            step, adds, record = self._unfinished
            if self._histograms[0].adds != adds[0]:
                for index in range(1, len(adds)):
                    if self._histograms[index].adds == adds[index]:
                        step(index)
                self._record = record
            self._unfinished = None
        return self._histograms, self._record
