"""The ``group`` argument: whole numbers or text, numbered from 1 in the order they first come."""

from __future__ import annotations

import numbers
from decimal import Decimal
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .arrays import Source, is_null

Group = int | str
Numbers = NDArray[np.int32]

MAX_GROUPS = 1_000_000
MAX_GROUP_LENGTH = 10_000
MAX_GROUP_BITS = 128
#: In place of the number of a group that is null, masked or not known.
NO_GROUP = 0

_NO_TABLE = 0, np.zeros(1, np.int32)


def as_group(value: Any) -> Group | None:
    """The plain Python value that stands for it, or None if it cannot be a group."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        return str.__str__(value) if len(value) <= MAX_GROUP_LENGTH else None
    if not isinstance(value, numbers.Real | Decimal | np.bool_) or isinstance(value, np.timedelta64):
        return None
    # A larger float may be the rounding of several ids.
    bits = 53 if isinstance(value, float | np.floating) else MAX_GROUP_BITS
    try:
        whole = int(value)  # type: ignore[arg-type]
    except (ValueError, OverflowError):  # NaN or infinite
        return None
    return whole if whole.bit_length() <= bits and whole == value else None


def in_order(groups: list[Group]) -> list[Group]:
    """Numbers come before text."""
    try:
        return sorted(groups)
    except TypeError:
        return sorted(groups, key=lambda group: (isinstance(group, str), group))


class GroupNumbers:
    """It only ever grows, but for ``keep``, which takes back the groups of a batch that was not counted."""

    def __init__(self, groups: list[Group]) -> None:
        self.numbers: dict[Group, int] = dict(zip(groups, count(1)))
        #: A whole number, and the numbers of the groups from there on, as far as they have been looked up.
        #: Its first and last entries are NO_GROUP, and stand for all groups beyond.
        self.table: tuple[int, Numbers] = _NO_TABLE

    @property
    def nbytes(self) -> int:
        """Without the names, which may be of any length."""
        return self.table[1].nbytes + 96 * len(self.numbers)

    def keep(self, first: int) -> None:
        while len(self.numbers) > first:
            self.table = _NO_TABLE
            self.numbers.popitem()

    def _look_up(self, values: NDArray[Any]) -> Numbers:
        start, table = self.table
        return table.take(np.subtract(values, start, dtype=np.int64), mode="clip")

    def read(self, source: Source, start: int, stop: int) -> Numbers:
        """The number of each of these rows' groups. New ones get the next numbers."""
        values = source.read(start, stop)
        if values.dtype.kind not in "biufUSTO":
            raise InputTypeError(f"group has dtype {values.dtype}: a group is a whole number or text")
        if len(values) > 1 and not values.strides[0] and not source.masked:
            return self.read(source, start, start + 1).repeat(len(values))
        absent = source.masked(start, stop) if source.masked else False
        if values.dtype.kind == "f":
            absent = absent | np.isnan(values)
        try:
            if not np.any(absent):
                return self._number(values)
            found = np.zeros(len(values), np.int32)
            found[~absent] = self._number(values[~absent])
            return found
        except TypeError:
            cells = zip(count(start), values.tolist(), np.broadcast_to(absent, len(values)))
            for row, value, is_absent in cells:
                if not (is_absent or is_null(value)) and as_group(value) is None:
                    raise _refusal(value, row) from None
            raise

    def _number(self, values: NDArray[Any]) -> Numbers:
        """Raises ``TypeError`` for a value that is neither a group nor null."""
        if not len(values):
            return np.zeros(0, np.int32)
        if (
            values.dtype.kind in "uf"
            and not _fits_int64(values.dtype)
            and float(np.abs(values).max()) < 2**53
        ):
            whole = values.astype(np.int64)
            values = whole if (whole == values).all() else values
        if not _fits_int64(values.dtype):
            return self._number_each(values.tolist())
        found = self._look_up(values)
        if found.min():
            return found
        if not self._widen(int(values.min()), int(values.max()), len(values)):
            return self._number_each(values.tolist())
        start, table = self.table
        places = np.subtract(values[found == NO_GROUP], start, dtype=np.int64)
        places.sort()
        places = places[np.diff(places, prepend=0) > 0]
        table[places] = self._number_each((places + start).tolist())
        return self._look_up(values)

    def _widen(self, lowest: int, highest: int, rows: int) -> bool:
        """Make the table cover these values, unless they are too far apart for it."""
        start, table = self.table
        stop = start + len(table)
        if start < lowest and highest < stop - 1:
            return True
        first, last = lowest - 1, highest + 2
        if len(table) > 1:
            first, last = min(first, start), max(last, stop)
        if last - first > 1024 + 16 * len(self.numbers) + rows or max(-first, last) > 2**62:
            return False
        # Room to spare, as ids often rise through a stream.
        wider = np.zeros(last - first + (last - first) // 4, np.int32)
        if len(table) > 1:
            wider[start - first : stop - first] = table
        self.table = first, wider
        return True

    def _number_each(self, values: list[Any]) -> Numbers:
        known = self.numbers
        found = np.fromiter(map(known.get, values, repeat(NO_GROUP)), np.int32, len(values))
        if found.min():
            return found
        rows = np.flatnonzero(found == NO_GROUP)
        strangers = values if len(rows) == len(values) else [values[row] for row in rows.tolist()]
        groups: dict[Any, Any] = dict.fromkeys(strangers)
        if _are_plain(groups):
            fresh, named = list(groups), strangers
        else:
            groups = {value: as_group(value) for value in groups if not is_null(value)}
            if None in groups.values():
                raise TypeError("not a group")
            fresh = [group for group in dict.fromkeys(groups.values()) if group not in known]
            named = list(map(groups.get, strangers))
        if len(known) + len(fresh) > MAX_GROUPS:
            raise InputValueError(
                f"there would be more than {MAX_GROUPS:,} groups: is group an id of each row?"
            )
        known.update(zip(fresh, count(len(known) + 1)))
        found[rows] = np.fromiter(map(known.get, named, repeat(NO_GROUP)), np.int32, len(rows))
        return found


def _fits_int64(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "bi" or (dtype.kind == "u" and dtype.itemsize < 8)


def _are_plain(values: dict[Any, Any]) -> bool:
    """Whether ``as_group`` would leave them as they are, found without a call for each."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return max(map(abs, values)) < 2**MAX_GROUP_BITS
    return kinds == {str} and max(map(len, values)) <= MAX_GROUP_LENGTH


def _refusal(value: Any, row: int) -> Exception:
    if isinstance(value, str | bytes):
        return InputValueError(f"group is longer than {MAX_GROUP_LENGTH:,} characters at row {row}")
    if isinstance(value, int):
        return InputValueError(f"group has more than {MAX_GROUP_BITS} bits at row {row}: pass it as text")
    place = f"group is {value!r:.80} at row {row}: a group is a whole number or text"
    if isinstance(value, float) and value.is_integer():
        return InputValueError(f"{place}, and a float this large may have been rounded")
    return (InputValueError if isinstance(value, numbers.Real | Decimal) else InputTypeError)(place)
