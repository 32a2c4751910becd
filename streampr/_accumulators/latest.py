"""The two ways to remember the latest rows: the rows themselves, or a histogram for each pane of them.

``added(rows)`` returns the longer memory and leaves what the old one holds as it is, so the caller commits
a batch by one assignment. The caller holds a lock.

docs/reference/state-format.md gives their stored layouts.
"""

from __future__ import annotations

import struct
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import (
    MAX_WEIGHT,
    NEGATIVE,
    POSITIVE,
    Histogram,
    Reader,
    Rows,
    State,
    codec,
    dtypes,
    require,
)
from .._input import Options
from .._measures import Counts
from .base import encode_states

MAX_EXACT_SIZE = 100_000
PANES = 64
_MAX_WAITING = 1 << 15

#: One row, in memory and in a stored state. ``dtype`` indexes ``SCORE_DTYPES``.
_ROW = np.dtype([("score", "<f8"), ("weight", "<f8"), ("positive", "u1"), ("dtype", "u1")])
_FLOAT64 = dtypes.SCORE_DTYPES.index("float64")
_ROW_COUNT = struct.Struct("<Q")
_PANE_COUNTS = struct.Struct("<BQ")  # full panes, rows in the current one


def max_row_weight(size: int) -> float:
    """With no row heavier than this, no window's weights can overflow."""
    return MAX_WEIGHT / (4 * size)


def take(rows: Rows, which: Any) -> Rows:
    weights = None if rows.weights is None else rows.weights[which]
    return Rows(rows.codes[which], rows.scores[which], rows.dtype, weights)


def _new_histogram(options: Options) -> Histogram:
    return Histogram(options.max_bins, options.pinned_thresholds)


class LatestRows(NamedTuple):
    """The last ``size`` rows of ``buffer[:stop]``. New rows go behind ``stop``, where nobody reads."""

    size: int
    options: Options
    buffer: NDArray[Any] = np.empty(0, _ROW)
    stop: int = 0

    @property
    def n_rows(self) -> int:
        return min(self.stop, self.size)

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes

    def _rows(self) -> NDArray[Any]:
        return self.buffer[self.stop - self.n_rows : self.stop]

    def _with_room(self, count: int) -> tuple[NDArray[Any], int]:
        """A buffer, and the place in it from which ``count`` more rows fit."""
        if self.stop + count <= len(self.buffer):
            return self.buffer, self.stop
        kept = min(self.n_rows, self.size - count)
        buffer = np.empty(2 * (kept + count), _ROW)
        # As bytes, since NumPy copies records field by field.
        buffer[:kept].view(np.uint8)[:] = self.buffer[self.stop - kept : self.stop].view(np.uint8)
        return buffer, kept

    def added(self, rows: Rows) -> LatestRows:
        if len(rows.codes) > self.size:
            rows = take(rows, slice(-self.size, None))
        buffer, start = self._with_room(len(rows.codes))
        new = buffer[start : start + len(rows.codes)]
        new["score"] = rows.scores[:, 0] + 0.0
        new["weight"] = 1.0 if rows.weights is None else rows.weights
        new["positive"] = rows.codes[:, 0] == POSITIVE
        new["dtype"] = dtypes.SCORE_DTYPES.index(rows.dtype)
        return LatestRows(self.size, self.options, buffer, start + len(new))

    def added_one(self, positive: bool, score: float) -> LatestRows:
        buffer, start = self._with_room(1)
        buffer[start] = (score + 0.0, 1.0, positive, _FLOAT64)
        return LatestRows(self.size, self.options, buffer, start + 1)

    def add_to(self, histogram: Histogram) -> Histogram:
        rows = self._rows()
        if len(rows):
            present = (dtypes.SCORE_DTYPES[code] for code in np.flatnonzero(np.bincount(rows["dtype"])))
            dtype: Any = reduce(dtypes.join, present, None)
            codes = np.where(rows["positive"], np.uint8(POSITIVE), np.uint8(NEGATIVE))
            weights = None if (rows["weight"] == 1).all() else rows["weight"].astype(np.float64)
            histogram.add(Rows(codes[:, None], rows["score"].astype(np.float64)[:, None], dtype, weights))
        return histogram

    def states(self) -> list[State]:
        return self.add_to(_new_histogram(self.options)).states()

    def encode(self, plain: bool) -> tuple[dict[str, Any], bytes]:
        return self.options.header(), _ROW_COUNT.pack(self.n_rows) + self._rows().tobytes()

    def decoded(self, body: Reader) -> LatestRows:
        (count,) = body.unpack(_ROW_COUNT)
        require(count <= self.size, "it has more rows than its size")
        rows = np.frombuffer(bytearray(body.take(count * _ROW.itemsize)), _ROW)
        known = (rows["positive"] <= 1) & (rows["dtype"] < len(dtypes.SCORE_DTYPES))
        require(known.all(), "a row has an unknown label or dtype")
        with np.errstate(invalid="ignore"):
            in_range = (rows["weight"] > 0) & (rows["weight"] <= max_row_weight(self.size))
            require(in_range.all(), "a row's weight is out of range")
            require(not np.isnan(rows["score"]).any(), "a row's score is NaN")
        for code, dtype in enumerate(dtypes.SCORE_DTYPES):
            scores = rows["score"][rows["dtype"] == code]
            require((dtypes.round_nearest(scores, dtype) == scores).all(), "a score does not fit its dtype")
        return self._replace(buffer=rows, stop=count)


class LatestPanes(NamedTuple):
    """The current pane, and as many full ones as fit ``size`` beside it.

    Panes are cut by the count of rows from the start of the stream, so batching does not show. The current
    one is the ``counted`` rows in ``current`` plus the ``waiting`` ones, which spare small batches a copy.
    """

    size: int
    options: Options
    full: tuple[State, ...]
    current: Histogram
    counted: int
    waiting: LatestRows

    @property
    def pane_rows(self) -> int:
        return -(-self.size // PANES)

    @property
    def filled(self) -> int:
        return self.counted + self.waiting.stop

    @property
    def n_rows(self) -> int:
        return self.filled + len(self._unexpired()) * self.pane_rows

    @property
    def nbytes(self) -> int:
        arrays = (array for state in self.full for array in (state.keys, state.positive, state.negative))
        return self.current.nbytes + self.waiting.nbytes + sum(array.nbytes for array in arrays)

    def _unexpired(self) -> tuple[State, ...]:
        return self.full[-((self.size - self.filled) // self.pane_rows) :]

    def _can_wait(self, count: int) -> bool:
        return self.waiting.stop + count <= _MAX_WAITING and self.filled + count < self.pane_rows

    def _settled(self, full: tuple[State, ...], current: Histogram, counted: int) -> LatestPanes:
        return LatestPanes(
            self.size, self.options, full[-PANES:], current, counted, _nobody_waiting(self.options)
        )

    def added(self, rows: Rows) -> LatestPanes:
        if self._can_wait(len(rows.codes)):
            return LatestPanes(*self[:-1], self.waiting.added(rows))
        full, current, counted = self.full, self.waiting.add_to(self.current.copy()), self.filled
        start = 0
        while start < len(rows.codes):
            part = take(rows, slice(start, start + self.pane_rows - counted))
            current.add(part)
            start, counted = start + len(part.codes), counted + len(part.codes)
            if counted == self.pane_rows:
                full, current, counted = (*full[-PANES:], current.state()), _new_histogram(self.options), 0
        return self._settled(full, current, counted)

    def added_one(self, positive: bool, score: float) -> LatestPanes:
        if self._can_wait(1):
            return LatestPanes(*self[:-1], self.waiting.added_one(positive, score))
        code = POSITIVE if positive else NEGATIVE
        return self.added(Rows(np.array([[code]], np.uint8), np.array([[score]]), "float64"))

    def states(self) -> list[State]:
        return [*self._unexpired(), self.waiting.add_to(self.current.copy()).state()]

    def encode(self, plain: bool) -> tuple[dict[str, Any], bytes]:
        states = self.states()
        header, body = encode_states(states, self.options, plain)
        return header, _PANE_COUNTS.pack(len(states) - 1, self.filled) + body

    def decoded(self, body: Reader) -> LatestPanes:
        count, filled = body.unpack(_PANE_COUNTS)
        fits = filled < self.pane_rows and count * self.pane_rows + filled <= self.size
        require(fits, "it has more rows than its size")
        states = []
        for rows in [self.pane_rows] * count + [filled]:
            state = codec.decode(body, self.options.max_bins, self.options.pinned_thresholds)
            require(not (state.missed or state.omitted or state.adaptive), "a pane holds what no rows give")
            total = state.total()
            possible = len(state.keys) <= rows and (
                total == rows if Counts(state).is_unweighted else total > 0
            )
            require(possible, "a pane does not hold its count of rows")
            require(total <= 2 * rows * max_row_weight(self.size), "a pane's weights are out of range")
            states.append(state)
        return self._settled(tuple(states[:-1]), Histogram.merged([states[-1:]]), filled)


def _nobody_waiting(options: Options) -> LatestRows:
    return LatestRows(_MAX_WAITING, options)


def empty_window(size: int, options: Options) -> LatestRows | LatestPanes:
    if size <= MAX_EXACT_SIZE:
        return LatestRows(size, options)
    return LatestPanes(size, options, (), _new_histogram(options), 0, _nobody_waiting(options))
