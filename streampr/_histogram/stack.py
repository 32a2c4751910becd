"""``Stack``: the bins of many columns end to end, which are read, merged and stored without a ``State`` each.

It serves histograms of unweighted rows without pins, of which a detection state has 44 for each class.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from . import codec, grid, store
from .dtypes import ScoreDtype
from .envelope import Reader, require
from .grid import Floats, Keys
from .histogram import Histogram
from .state import State

Column = tuple[Keys, Floats, Floats]


class Stack(NamedTuple):
    """Column c has the level ``levels[c]``, and the bins from ``edges[c]`` to ``edges[c + 1]``."""

    levels: Keys
    edges: Keys
    keys: Keys
    positive: Floats
    negative: Floats

    @classmethod
    def of(cls, columns: Sequence[store.Bins]) -> Stack:
        levels, *arrays = zip(*columns, strict=True) if columns else [()] * 4
        keys, positive, negative = (np.frombuffer(b"".join(each)) for each in arrays)
        edges = np.cumsum([0, *(memoryview(each).nbytes for each in arrays[0])], dtype=np.int64) // 8
        return cls(np.array(levels, np.int64), edges, keys.view(np.int64), positive, negative)

    @classmethod
    def read(cls, histogram: Histogram, columns: Keys) -> Stack:
        return cls.of(list(map(histogram.bins, columns.tolist())))

    def add_to(self, histogram: Histogram, columns: Keys) -> None:
        """``columns`` has the histogram's column for each of these."""
        filled = np.flatnonzero(np.diff(self.edges))
        places = columns[filled], self.levels[filled], self.edges[filled], self.edges[filled + 1]
        for column, level, start, stop in zip(*(each.tolist() for each in places), strict=True):
            histogram.absorb(
                column, level, self.keys[start:stop], self.positive[start:stop], self.negative[start:stop]
            )

    def column(self, column: int) -> Column:
        own = slice(*self.edges[column : column + 2])
        return self.keys[own], self.positive[own], self.negative[own]

    def state(self, column: int, max_bins: int | None, dtype: ScoreDtype | None) -> State:
        keys, positive, negative = self.column(column)
        state = State(max_bins, (), int(self.levels[column]), keys, positive, negative)
        return state._replace(
            dtype=dtype if len(keys) else None,
            positive_squares=Fraction(positive.sum()),
            negative_squares=Fraction(negative.sum()),
        )

    def binned(self, levels: Keys) -> Keys:
        """The keys, binned again at each column's level unless that is 0. Some may then repeat."""
        if not levels.any():
            return self.keys
        keys, of_keys = self.keys.copy(), levels.astype(np.uint8).repeat(np.diff(self.edges))
        for level in set(levels.tolist()) - {0}:
            places = np.flatnonzero(of_keys == level)
            keys[places] = grid.bin_keys(keys[places], level)
        return keys

    def positives(self) -> Floats:
        """Of each column."""
        return np.diff(np.append(0, np.cumsum(self.positive))[self.edges])

    def encode(self) -> bytes:
        return b"".join(
            [
                self.levels.astype(np.uint8).tobytes(),
                codec.pack_varints(np.diff(self.edges)),
                codec.pack_keys(self.keys),
                codec.pack_counts(self.positive, self.negative, False),
            ]
        )

    @classmethod
    def decode(cls, reader: Reader, columns: int, max_bins: int | None) -> Stack:
        levels = np.frombuffer(reader.take(columns), np.uint8).astype(np.int64)
        require(levels.max(initial=0) <= (grid.MAX_LEVEL if max_bins else 0), "its level is impossible")
        lengths = codec.read_varints(reader, columns)
        most = min(reader.remaining, max_bins or reader.remaining)
        require(lengths.max(initial=0) <= most, "it has more bins than its budget")
        edges = np.append(0, np.cumsum(lengths)).astype(np.int64)
        keys = codec.read_keys(reader, int(edges[-1]))
        stack = cls(levels, edges, keys, *codec.read_counts(reader, len(keys), False))
        rising = np.concatenate([[True], keys[1:] > keys[:-1], [True]])
        rising[edges] = True
        in_range = keys.min(initial=0) >= -grid.INFINITY and keys.max(initial=0) <= grid.INFINITY
        require(in_range and rising.all(), "its bins are out of order")
        require((stack.binned(levels) == keys).all(), "a bin is not on the grid")
        rows = stack.positive + stack.negative
        require(rows.all() and rows.sum() <= 2**53, "a bin's count is impossible")
        return stack
