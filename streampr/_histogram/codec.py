"""One ``State`` as compact bytes. Equal states give equal bytes, and only a possible state decodes.

docs/reference/state-format.md gives the layout.
No general compressor is used: its output would vary with its version.
"""

from __future__ import annotations

import math
import struct
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from . import dtypes, grid
from .envelope import Reader, require
from .grid import Floats, Keys
from .state import MAX_OMITTED, MAX_WEIGHT, SQUARES_BINS, Squares, State, most_learned

_FIXED = struct.Struct("<BBBQQd")  # level, dtype, flags, bins, omitted, missed
_SQUARES = struct.Struct("<hH")  # power of two, bytes of the odd factor
_FRACTIONAL, _FLOAT_COUNTS, _ADAPTIVE, _SQUARED = 1, 2, 4, 8
_LEARNED = struct.Struct("<H")
STORED_DTYPES = (None, *dtypes.SCORE_DTYPES)
_FIRST_HALF = -grid.INFINITY >> 1
_NO_STEP = 63
_SMALL = 15


def pack_varints(values: NDArray[np.int64]) -> bytes:
    """Base-128 digits, the first of every value, then the second of those that have one, and so on."""
    planes = []
    while len(values):
        more = values > 0x7F
        planes.append(((values & 0x7F).astype(np.uint8) | more.view(np.uint8) << 7).tobytes())
        values = values[more] >> 7
    return b"".join(planes)


def read_varints(reader: Reader, count: int, depth: int = 9) -> NDArray[np.int64]:
    plane = np.frombuffer(reader.take(count), np.uint8)
    values = (plane & 0x7F).astype(np.int64)
    more = np.flatnonzero(plane > 0x7F)
    if len(more):
        require(depth > 1, "a number is too long")
        values[more] |= read_varints(reader, len(more), depth - 1) << 7
    return values


def pack_keys(keys: Keys) -> bytes:
    """Each key's lowest bit, and the step of its other bits as an odd number times a power of two.

    Steps count modulo 2**63, so keys may also fall.
    """
    steps = np.diff(keys >> 1, prepend=_FIRST_HALF) & (2**63 - 1)
    powers = np.where(steps, np.frexp(steps & -steps)[1] - 1, _NO_STEP)
    rest = steps >> powers >> 1
    heads = powers | (keys & 1) << 6 | (rest > 0) << 7
    return heads.astype(np.uint8).tobytes() + pack_varints(rest[rest > 0])


def read_keys(reader: Reader, count: int) -> Keys:
    heads = np.frombuffer(reader.take(count), np.uint8)
    powers = (heads & 63).astype(np.int64)
    steps = (powers != _NO_STEP).astype(np.int64)
    long = np.flatnonzero(heads > 0x7F)
    steps[long] |= read_varints(reader, len(long)) << 1
    return (np.cumsum(steps << powers) + _FIRST_HALF) << 1 | (heads >> 6 & 1)


def pack_counts(positive: Floats, negative: Floats, as_floats: bool) -> bytes:
    """Unless as floats, four bits for each count, and what exceeds them as a varint."""
    if as_floats:
        return np.concatenate([positive, negative]).astype("<f8").tobytes()
    sides = positive.astype(np.int64), negative.astype(np.int64)
    heads = np.minimum(sides[0], _SMALL) << 4 | np.minimum(sides[1], _SMALL)
    rest = (pack_varints(side[side >= _SMALL] - _SMALL) for side in sides)
    return heads.astype(np.uint8).tobytes() + b"".join(rest)


def read_counts(reader: Reader, count: int, as_floats: bool) -> list[Floats]:
    if as_floats:
        return list(np.frombuffer(reader.take(16 * count), "<f8").astype(np.float64).reshape(2, -1))
    heads = np.frombuffer(reader.take(count), np.uint8)
    sides = []
    for small in (heads >> 4, heads & _SMALL):
        side = small.astype(np.float64)
        large = np.flatnonzero(small == _SMALL)
        side[large] += read_varints(reader, len(large))
        sides.append(side)
    return sides


def _pack_squares(value: Fraction) -> bytes:
    zeros = (value.numerator & -value.numerator).bit_length() - 1 if value else 0
    odd = value.numerator >> zeros
    size = (odd.bit_length() + 7) // 8
    return _SQUARES.pack(zeros - value.denominator.bit_length() + 1, size) + odd.to_bytes(size, "little")


def _read_squares(reader: Reader) -> Fraction:
    power, size = reader.unpack(_SQUARES)
    require(abs(power) <= 2400 and size <= 600, "a sum of squared weights is out of range")
    odd = int.from_bytes(reader.take(size), "little")
    return Fraction(odd << power) if power >= 0 else Fraction(odd, 1 << -power)


def encode(state: State) -> bytes:
    """Everything but the budget and the pins, which the caller stores."""
    largest = max(state.positive.max(initial=0), state.negative.max(initial=0))
    as_floats = state.fractional or largest > 2**53
    flags = _FRACTIONAL * state.fractional | _FLOAT_COUNTS * bool(as_floats)
    flags |= _ADAPTIVE * state.adaptive | _SQUARED * (state.squares is not None)
    dtype = STORED_DTYPES.index(state.dtype)
    parts = [
        _FIXED.pack(state.level, dtype, flags, len(state.keys), state.omitted, state.missed),
        _pack_squares(state.positive_squares),
        _pack_squares(state.negative_squares),
        pack_keys(state.keys),
        pack_counts(state.positive, state.negative, as_floats),
    ]
    if state.adaptive:
        parts += [_LEARNED.pack(len(state.learned)), pack_keys(state.learned)]
    if squares := state.squares:
        parts += [bytes([squares.level]), pack_counts(squares.positive, squares.negative, as_floats)]
    return b"".join(parts)


def decode(reader: Reader, max_bins: int | None, pins: tuple[float, ...]) -> State:
    level, dtype, flags, count, omitted, missed = reader.unpack(_FIXED)
    require(level <= (grid.MAX_LEVEL if max_bins else 0), "its level is impossible")
    require(dtype < len(STORED_DTYPES) and flags < 2 * _SQUARED, "it has an unknown dtype or flag")
    require(omitted <= MAX_OMITTED and 0 <= missed < math.inf, "a count of rows is out of range")
    # A pin has four grid points, and each can split an open bin in three.
    room = most_learned(max_bins) if max_bins and level and flags & _ADAPTIVE else 0
    require(
        max_bins is None or count <= max_bins + 8 * len(pins) + 2 * room, "it has more bins than its budget"
    )
    squares = _read_squares(reader), _read_squares(reader)
    keys = read_keys(reader, count)
    as_floats = bool(flags & _FLOAT_COUNTS)
    positive, negative = read_counts(reader, count, as_floats)
    fractional = bool(flags & _FRACTIONAL)
    state = State(
        max_bins,
        pins,
        level,
        keys,
        positive,
        negative,
        STORED_DTYPES[dtype],
        fractional,
        missed,
        omitted,
        *squares,
    )
    if flags & _ADAPTIVE:
        (n_learned,) = reader.unpack(_LEARNED)
        require(n_learned <= room, "it has learned more points than it may")
        state = state._replace(adaptive=True, learned=read_keys(reader, n_learned))
        require(_are_in_order(state.learned), "its learned points are out of order")
    with np.errstate(all="ignore"):
        _check_bins(state)
        _check_weights(state)
        return _read_stretches(reader, state, as_floats) if flags & _SQUARED else state


def _read_stretches(reader: Reader, state: State, as_floats: bool) -> State:
    (level,) = reader.take(1)
    require(state.level <= level <= grid.MAX_LEVEL, "the level of its squared weights is impossible")
    keys = state.coarsened(level)[0]
    require(len(keys) <= SQUARES_BINS, "its squared weights have more bins than their budget")
    sides = read_counts(reader, len(keys), as_floats)
    state = state.with_squares(Squares(level, keys, *sides))
    require(state.squares and not np.signbit(sides).any(), "its squared weights do not add up")
    return state


def _are_in_order(keys: Keys) -> bool:
    in_range = not len(keys) or (keys[0] >= -grid.INFINITY and keys[-1] <= grid.INFINITY)
    return bool(in_range and (keys[1:] > keys[:-1]).all())


def _check_bins(state: State) -> None:
    keys = state.keys
    if not len(keys):
        return
    require(state.dtype, "it has bins but no dtype")
    require(_are_in_order(keys), "its bins are out of order")
    # The lowest score that a bin could hold must fall into that bin.
    lowest = keys if state.dtype == "float64" else grid.to_ordinals(state.thresholds())
    on_grid = grid.bin_keys(lowest, state.level, state.points) == keys
    require(on_grid.all(), "a bin is not on the grid")
    if state.max_bins and len(keys) > state.max_bins:
        unpinned = len(np.unique(grid.bin_keys(keys, state.level)))
        require(unpinned <= state.max_bins, "it has more bins than its budget")


def _check_weights(state: State) -> None:
    require(state.total() <= 2 * MAX_WEIGHT, "its weights are not finite")
    require((state.positive + state.negative > 0).all(), "a bin is empty")
    for side, squares in ((state.positive, state.positive_squares), (state.negative, state.negative_squares)):
        require(not np.signbit(side).any(), "a weight is negative")
        require(state.fractional or (side == np.floor(side)).all(), "a whole-number weight has a fraction")
        total = Fraction(float(side.sum()))
        # The factor 2 leaves room for rounding in either sum.
        possible = squares <= 2 * total * total and (squares > 0) == (total > 0)
        require(possible and (state.fractional or 2 * squares >= total), "its squared weights are impossible")
