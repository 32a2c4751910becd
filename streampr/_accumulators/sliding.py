"""The histogram of a rolling window, kept between queries so that a query pays only for what has changed.

It always equals the one that the window's rows would make afresh. The owner holds a lock.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from .._histogram import Histogram, State, merge_states, store
from .base import new_histogram
from .latest import LatestPanes, LatestRows

#: Counting afresh is as quick once this share of the window is new.
_MOST_NEW = 1 / 8


class _Counted(NamedTuple):
    window: LatestRows
    histogram: Histogram
    level: int
    #: At least this many rows must leave before the next finer level can fit the budget.
    spare: int = 0


def _afresh(window: LatestRows) -> _Counted:
    histogram = window.add_to(new_histogram(window.options))
    return _Counted(window, histogram, histogram.state(near=0.0).level)


def _slid(before: _Counted, window: LatestRows) -> _Counted | None:
    """Changes the histogram in place. None if it cannot be brought up to date, which may spoil it."""
    old, rows, added = before.window.n_rows, window.n_rows, window.seen - before.window.seen
    # Rows of another dtype or with weights would leave a trace.
    if added > rows * _MOST_NEW or window.alike < old + added or not store.native:
        return None
    gone = old + added - rows
    level = before.histogram.exchange(*before.window.plain(0, gone), *window.plain(rows - added, rows))
    spare = before.spare - gone if level == before.level else 0
    if level and spare <= 0:
        finer = store.native.bins_at_level(np.sort(window.plain(0, rows)[1]), level - 1)
        spare = finer - (window.options.max_bins or 0)
    return (
        None if level is None or (level and spare <= 0) else _Counted(window, before.histogram, level, spare)
    )


class Sliding:
    def __init__(self) -> None:
        self._counted: _Counted | None = None
        #: Full panes, and their sum.
        self._panes: tuple[list[State], list[State]] = [], []

    @property
    def nbytes(self) -> int:
        counted = self._counted.histogram.nbytes if self._counted else 0
        return counted + sum(3 * state.keys.nbytes for state in self._panes[1])

    def histogram(self, window: LatestRows | LatestPanes) -> Histogram:
        """One that the caller may keep. ``window`` is a later form of that in the last call."""
        return self._of_rows(window) if isinstance(window, LatestRows) else self._of_panes(window)

    def _of_rows(self, window: LatestRows) -> Histogram:
        # Taken out while it changes, so that Ctrl-C cannot leave half of a change here.
        counted, self._counted = self._counted, None
        if counted and counted.window.seen != window.seen:
            counted = _slid(counted, window)
        self._counted = counted = counted or _afresh(window)
        return counted.histogram.copy()

    def _of_panes(self, window: LatestPanes) -> Histogram:
        *full, current = window.states()
        if len(full) != len(self._panes[0]) or any(map(operator.is_not, full, self._panes[0])):
            self._panes = full, [merge_states(full)]
        return Histogram.merged([[state] for state in (*self._panes[1], current)])
