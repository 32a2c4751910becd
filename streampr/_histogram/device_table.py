"""The counting kernel in torch operations: a table of bins that stays on the device of its rows.

The device knows only enough of the grid to replace each float32 score by a *stand-in*: a score that shares
its bin at the host's level, and so at every later one. Equal stand-ins are added up. The host bins them as
it would any scores and alone decides on the level, which is why the bytes are those of the CPU path.

Nothing here needs float64 unless rows have weights, and nothing is refused in deterministic mode.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import dtypes, grid
from .dtypes import ScoreDtype
from .grid import Floats, Keys
from .state import Squares, State

# Bit patterns of float32.
_HALF_EXPONENT, _EXPONENT, _MAGNITUDE = 0x3F00_0000, 0x7F80_0000, 0x7FFF_FFFF
_FRACTION_BITS = 23
#: Up to this level every normal float32 is a grid point.
_EXACT_LEVEL = 52 - _FRACTION_BITS
#: Fewer entries than this are not worth sorting together yet.
_LOOSE_ENTRIES = 1 << 20


def _ordered(bits: Tensor) -> Tensor:
    """Float32 bits as integers in the order of their values, and back again."""
    return bits ^ ((bits >> 31) & _MAGNITUDE)


class DeviceGrid:
    """The host's levels, one for each column, and its pins, in the form that the device uses."""

    def __init__(self, levels: Sequence[int], pins: tuple[float, ...], device: torch.device) -> None:
        self.device = device
        dropped = np.clip(np.array(levels) - _EXACT_LEVEL, 1, _FRACTION_BITS)
        # The highest dropped bit stays, to tell an open bin from the grid point at its edge.
        masks = ((1 << (dropped - 1)) - 1).astype(np.int32)
        self._is_exact = not masks.any()
        self._mask = int(masks[0]) if len(masks) == 1 else torch.from_numpy(masks).to(device)
        self._edges = None
        if pins:
            points = dtypes.round_up(grid.to_scores(dtypes.pin_points(pins)), "float32").astype(np.float32)
            starts = _ordered(torch.from_numpy(points.view(np.int32))).numpy()
            edges = np.unique(np.concatenate([[-_MAGNITUDE], starts, starts + 1, [_MAGNITUDE]]))
            self._edges = torch.from_numpy(edges.astype(np.int32)).to(device)

    def stand_ins(self, scores: Tensor) -> Tensor:
        """The bits of a stand-in for each of the ``(n, columns)`` float32 scores."""
        bits = scores.view(torch.int32)
        if self._is_exact:
            return bits
        folded = (bits >= _HALF_EXPONENT) & (scores < 1)
        moved = torch.where(folded, (scores - 1).view(torch.int32), bits)
        # If any dropped bit is set, the sum carries into the highest of them: the middle of the open bin.
        moved = (moved & self._mask).add_(self._mask).bitwise_or_(moved).bitwise_and_(~self._mask)
        moved = torch.where(folded, (moved.view(torch.float32) + 1).view(torch.int32), moved)
        # The grid is finer among subnormal numbers than their bits suggest, so they stand for themselves.
        moved = torch.where((bits & _EXPONENT) == 0, bits, moved)
        if self._edges is None:
            return moved
        # A stand-in must stay on its score's side of every pin.
        above = torch.searchsorted(self._edges[1:-1], _ordered(bits).contiguous(), right=True)
        return _ordered(_ordered(moved).clamp(self._edges[above], (self._edges[1:] - 1)[above]))


class DeviceRows(NamedTuple):
    """Checked rows. The masks and the scores are ``(n, columns)``."""

    positive: Tensor
    negative: Tensor
    scores: Tensor
    weights: Tensor | None  # (n, 1) of float64
    fractional: bool
    squares: Floats | None  # (2, columns): each class's sum of squared weights
    omitted: NDArray[np.int64] | int


class _Part(NamedTuple):
    """One class's weight for each key: a stand-in's bits, with the column above them if there are several."""

    keys: Tensor
    weights: Tensor  # (n, 1) of counts, or (n, 2) of weights and their squares


def _add_up(keys: Tensor, weights: Tensor | None) -> _Part:
    """The device's sums are checked by other operations than made them, and redone on the host if wrong."""
    if weights is None:
        distinct, counts = torch.unique(keys, return_counts=True)
        part = _Part(distinct, counts[:, None])
        # The sums of the keys may wrap round, and do so alike.
        sound = (counts.sum() == len(keys)) & ((distinct * counts).sum() == keys.sum())
    else:
        distinct, places = torch.unique(keys, return_inverse=True)
        part = _Part(
            distinct, weights.new_zeros(len(distinct), weights.shape[1]).index_add_(0, places, weights)
        )
        error = (part.weights.sum(dim=0) - weights.sum(dim=0)).abs()
        allowed = weights.sum(dim=0) * 1e-9 if weights.is_floating_point() else 0
        sound = (distinct[places] == keys).all() & (error <= allowed).all()
    if sound & (distinct[1:] > distinct[:-1]).all():
        return part
    warnings.warn(f"{keys.device} added rows up wrongly, so the host does it", RuntimeWarning, stacklevel=1)
    on_host, inverse = np.unique(keys.cpu().numpy(), return_inverse=True)
    columns = [None] if weights is None else weights.cpu().numpy().T
    sums = torch.from_numpy(np.stack([np.bincount(inverse, each) for each in columns], axis=1))
    return _Part(torch.from_numpy(on_host).to(keys.device), sums.to(keys.device, part.weights.dtype))


def _with_squares(weights: Tensor) -> Tensor:
    return torch.stack([weights, weights * weights], dim=1)


def _joined(parts: tuple[_Part, ...]) -> _Part:
    return parts[0] if len(parts) == 1 else _add_up(*map(torch.cat, zip(*parts, strict=True)))


class DeviceTable(NamedTuple):
    """Rows of one score dtype, all with weights or all without. It is immutable, like a ``State``."""

    columns: int
    dtype: ScoreDtype
    positive: tuple[_Part, ...] = ()
    negative: tuple[_Part, ...] = ()
    #: How many entries were left when equal keys were last added up.
    distinct: int = 0
    fractional: bool = False
    #: As in ``DeviceRows``, but of Fractions. Without weights, the counts themselves say it.
    squares: NDArray[np.object_] | None = None
    omitted: NDArray[np.int64] | int = 0

    @property
    def nbytes(self) -> int:
        return sum(part.keys.nbytes + part.weights.nbytes for part in self.positive + self.negative)

    def add(self, rows: DeviceRows, on: DeviceGrid) -> DeviceTable:
        keys = on.stand_ins(rows.scores)
        if self.columns > 1:
            keys = keys + (torch.arange(self.columns, device=on.device) * 2**32 + 2**31)
        weights = None if rows.weights is None else rows.weights.expand_as(keys)
        new = [
            _add_up(
                keys.masked_select(side),
                None if weights is None else _with_squares(weights.masked_select(side)),
            )
            for side in (rows.positive, rows.negative)
        ]
        squares: Any = self.squares
        if rows.squares is not None:
            squares = np.frompyfunc(Fraction, 1, 1)(rows.squares) + (0 if squares is None else squares)
        table = self._replace(
            positive=(*self.positive, new[0]),
            negative=(*self.negative, new[1]),
            fractional=self.fractional or rows.fractional,
            squares=squares,
            omitted=self.omitted + rows.omitted,
        )
        entries = sum(len(part.keys) for part in table.positive + table.negative)
        loose = entries > max(2 * self.distinct, _LOOSE_ENTRIES) or len(table.positive) > 64
        return table._compacted() if loose else table

    def _compacted(self) -> DeviceTable:
        positive, negative = _joined(self.positive), _joined(self.negative)
        distinct = len(positive.keys) + len(negative.keys)
        return self._replace(positive=(positive,), negative=(negative,), distinct=distinct)

    def states(self, max_bins: int | None, pins: tuple[float, ...]) -> list[State]:
        """The table on the host, for ``Histogram.merged``: each stand-in as a score of its own."""
        table = self._compacted()
        sides = [self._by_column(table.positive[0]), self._by_column(table.negative[0])]
        omitted = np.broadcast_to(self.omitted, self.columns).tolist()
        empty = State(
            max_bins, pins, dtype=self.dtype if table.distinct else None, fractional=self.fractional
        )
        states = []
        for column, ((positives, p), (negatives, n)) in enumerate(zip(*sides, strict=True)):
            keys, places = np.unique(np.concatenate([positives, negatives]), return_inverse=True)
            squares = (p.sum(), n.sum()) if self.squares is None else self.squares[:, column]
            sums = [
                [np.bincount(where, each, len(keys)).astype(np.float64) for each in side.T]
                for where, side in ((places[: len(p)], p), (places[len(p) :], n))
            ]
            states.append(
                empty._replace(
                    keys=keys,
                    positive=sums[0][0],
                    negative=sums[1][0],
                    squares=None if self.squares is None else Squares(0, keys, sums[0][1], sums[1][1]),
                    omitted=omitted[column],
                    positive_squares=Fraction(squares[0]),
                    negative_squares=Fraction(squares[1]),
                )
            )
        return states

    def _by_column(self, part: _Part) -> list[tuple[Keys, Floats]]:
        keys, weights = part.keys.cpu().numpy(), part.weights.cpu().numpy().astype(np.float64)
        cuts = np.searchsorted(keys, np.arange(1, self.columns, dtype=np.int64) << 32)
        if self.columns > 1:
            keys = ((keys & 0xFFFF_FFFF) - 2**31).astype(np.int32)
        ordinals = grid.to_ordinals(keys.view(np.float32))
        return list(zip(np.split(ordinals, cuts), np.split(weights, cuts), strict=True))
