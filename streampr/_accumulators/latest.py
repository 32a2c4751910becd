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
    Floats,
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
from .base import encode_states, new_histogram

MAX_EXACT_SIZE = 100_000
PANES = 64
_MAX_WAITING = 1 << 15

#: One row of a stored state. ``positive`` is its code, and ``dtype`` indexes ``SCORE_DTYPES``.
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


class _Fields(NamedTuple):
    """Rows, as an array for each field of ``_ROW``."""

    score: Floats
    weight: Floats
    positive: NDArray[np.uint8]
    dtype: NDArray[np.uint8]

    @classmethod
    def empty(cls, length: int) -> _Fields:
        return cls(np.empty(length), np.empty(length), np.empty(length, np.uint8), np.empty(length, np.uint8))


class LatestRows(NamedTuple):
    """The last ``size`` rows of ``buffer`` before ``stop``. New rows go behind that, where nobody reads."""

    size: int
    options: Options
    buffer: _Fields = _Fields.empty(0)
    stop: int = 0
    #: Rises by the length of every batch.
    seen: int = 0
    #: At least this many of the last rows have one dtype and the weight 1.
    alike: int = 0

    @property
    def n_rows(self) -> int:
        return min(self.stop, self.size)

    @property
    def nbytes(self) -> int:
        return len(self.buffer.score) * _ROW.itemsize

    def plain(self, start: int, stop: int) -> tuple[NDArray[np.uint8], Floats]:
        """The codes and scores of these rows of the window."""
        first = self.stop - self.n_rows
        return self.buffer.positive[first + start : first + stop], self.buffer.score[
            first + start : first + stop
        ]

    def _rows(self) -> _Fields:
        return _Fields._make(each[self.stop - self.n_rows : self.stop] for each in self.buffer)

    def _written(self, count: int, seen: int, *fields: Any) -> LatestRows:
        """With ``count`` more rows. Each field is an array, or one value for them all."""
        buffer, start = self.buffer, self.stop
        if start + count > len(buffer.score):
            start = min(self.n_rows, self.size - count)
            buffer = _Fields.empty(2 * (start + count))
            for field in range(len(buffer)):
                buffer[field][:start] = self.buffer[field][self.stop - start : self.stop]
        score, weight, positive, dtype = fields
        place = slice(start, start + count) if isinstance(score, np.ndarray) else start
        buffer.score[place], buffer.positive[place], buffer.dtype[place] = score + 0.0, positive, dtype
        buffer.weight[place] = 1.0 if weight is None else weight
        alike = count + (self.alike if start and buffer.dtype[start - 1] == dtype else 0)
        if weight is not None and (weight != 1).any():
            alike = 0
        return LatestRows(self.size, self.options, buffer, start + count, self.seen + seen, alike)

    def added(self, rows: Rows) -> LatestRows:
        seen, dtype = len(rows.codes), dtypes.SCORE_DTYPES.index(rows.dtype)
        if seen > self.size:
            rows = take(rows, slice(-self.size, None))
        return self._written(len(rows.codes), seen, rows.scores[:, 0], rows.weights, rows.codes[:, 0], dtype)

    def added_one(self, positive: bool, score: float) -> LatestRows:
        return self._written(1, 1, score, None, positive, _FLOAT64)

    def add_to(self, histogram: Histogram) -> Histogram:
        scores, weights, codes, kinds = self._rows()
        if len(scores):
            alike = self.alike >= len(scores)
            present = np.flatnonzero(np.bincount(kinds[: 1 if alike else None]))
            dtype: Any = reduce(dtypes.join, (dtypes.SCORE_DTYPES[code] for code in present), None)
            scores = scores.astype(np.float64 if dtype == "float64" else np.float32, copy=False)
            unweighted = alike or (weights == 1).all()
            histogram.add(Rows(codes[:, None], scores[:, None], dtype, None if unweighted else weights))
        return histogram

    def encode(self, plain: bool) -> tuple[dict[str, Any], bytes]:
        rows = np.empty(self.n_rows, _ROW)
        for name, values in self._rows()._asdict().items():
            rows[name] = values
        return self.options.header(), _ROW_COUNT.pack(self.n_rows) + rows.tobytes()

    def decoded(self, body: Reader) -> LatestRows:
        (count,) = body.unpack(_ROW_COUNT)
        require(count <= self.size, "it has more rows than its size")
        stored = np.frombuffer(body.take(count * _ROW.itemsize), _ROW)
        rows = _Fields._make(stored[name].astype(_ROW[name].type) for name in _Fields._fields)
        known = (rows.positive <= 1) & (rows.dtype < len(dtypes.SCORE_DTYPES))
        require(known.all(), "a row has an unknown label or dtype")
        with np.errstate(invalid="ignore"):
            in_range = (rows.weight > 0) & (rows.weight <= max_row_weight(self.size))
            require(in_range.all(), "a row's weight is out of range")
            require(not np.isnan(rows.score).any(), "a row's score is NaN")
        for code, dtype in enumerate(dtypes.SCORE_DTYPES):
            scores = rows.score[rows.dtype == code]
            require((dtypes.round_nearest(scores, dtype) == scores).all(), "a score does not fit its dtype")
        alike = np.logical_and.accumulate(((rows.dtype == rows.dtype[-1:]) & (rows.weight == 1))[::-1])
        return self._replace(buffer=rows, stop=count, alike=int(alike.sum()))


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
                full, current, counted = (*full[-PANES:], current.state()), new_histogram(self.options), 0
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
    return LatestPanes(size, options, (), new_histogram(options), 0, _nobody_waiting(options))
