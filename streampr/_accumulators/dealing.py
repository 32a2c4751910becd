"""Dealing rows into the groups of a comparison, by a hash of their unit or of their number.

The hash is part of the byte format, as stored states must go on taking a unit's rows into the same group.
"""

from __future__ import annotations

import numbers
import re
import zlib
from decimal import Decimal
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError
from .._input import Source, find_nulls
from .._measures import jackknife

Groups = NDArray[np.int32]

_SHIFT = np.uint64(65 - jackknife.GROUPS.bit_length())
_BLOCK = 1 << 16
_WHOLE_NUMBER = re.compile(rb"-?[0-9]{1,40}")


def hashed(keys: NDArray[Any]) -> Groups:
    mixed = np.multiply(keys, np.uint64(0x9E37_79B9_7F4A_7C15), dtype=np.uint64, casting="unsafe")
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8_FEB8_6659_FD93)
    mixed >>= _SHIFT
    return mixed.astype(np.int32)


@lru_cache(maxsize=64)
def group_of(number: int) -> int:
    return int(hashed(np.array([number % 2**64], np.uint64))[0])


@cache
def _first_block() -> Groups:
    return hashed(np.arange(_BLOCK))


def groups_of_rows(start: int, count: int) -> Groups:
    """For the rows numbered from ``start``. Every block of rows is dealt like the first, to other groups."""
    if (place := start % _BLOCK) + count <= _BLOCK:
        return _first_block()[place : place + count] ^ np.int32(group_of(start // _BLOCK))
    edges = [start, *range(start - place + _BLOCK, start + count, _BLOCK), start + count]
    return np.concatenate([groups_of_rows(first, last - first) for first, last in pairwise(edges)])


def _as_number(unit: Any) -> int | None:
    """Text that spells a whole number is that number, since one file may be read as either."""
    if isinstance(unit, str | UUID):
        unit = (unit if isinstance(unit, str) else str(unit)).encode(errors="surrogatepass")
    if isinstance(unit, bytes):
        return int(unit) % 2**64 if _WHOLE_NUMBER.fullmatch(unit) else zlib.crc32(unit)
    is_number = isinstance(unit, numbers.Real | Decimal | np.bool_) and not isinstance(unit, np.timedelta64)
    return int(unit) % 2**64 if is_number and abs(unit) < 1e60 and unit == int(unit) else None


def groups_of_units(source: Source, start: int, stop: int) -> tuple[Groups, bool]:
    """For these rows of a column of units, and whether none is null or masked."""
    units = source.read(start, stop)
    nulls = source.masked(start, stop) if source.masked else None
    # Looking for nulls among objects is slow, and text is none.
    if (
        not (units.dtype == object and set(map(type, units)) == {str})
        and (found := find_nulls(units)) is not None
    ):
        nulls = found if nulls is None else nulls | found
    if nulls is not None:
        units = units.copy()
        units[nulls] = 0
    if units.dtype.kind == "f" and float(np.abs(units).max()) < 2**63 and (units == np.floor(units)).all():
        units = units.astype(np.int64)
    if units.dtype.kind not in "biu":
        units = _as_numbers(list(units) if units.dtype.kind in "mM" else units.tolist(), start)
    return hashed(units), nulls is None


def _as_numbers(units: list[Any], start: int) -> NDArray[np.uint64]:
    try:
        known = {unit: _as_number(unit) for unit in dict.fromkeys(units)}
        return np.fromiter(map(known.__getitem__, units), np.uint64, len(units))
    except TypeError:
        row = list(map(_as_number, units)).index(None)
        raise InputTypeError(
            f"unit is {units[row]!r:.80} at row {start + row}: a unit is a whole number or text"
        ) from None
