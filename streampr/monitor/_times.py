"""Instants and durations in every usual spelling, as seconds. A time without a zone is UTC."""

from __future__ import annotations

import math
import numbers
import re
import warnings
from datetime import date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats
from ._columns import column

DAY = 86_400
EARLIEST = -2_208_988_800  # 1900
LATEST = 32_503_680_000  # 3000
MAX_AHEAD = 366 * DAY
_MAX_DURATION = 36_600 * DAY
_UNITS = {"w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "min": 60, "s": 1}
_TERM = r"(\d{1,12}(?:\.\d{1,12})?) ?(min|[wWdDhHmsS]) ?"
#: A date written as one number, from 202510 to 20251026143000.
_DATE_DIGITS = re.compile(r"(?:19[7-9]|20\d)\d(?:0[1-9]|1[0-2])(?:(?:0[1-9]|[12]\d|3[01])(?:[0-5]\d){0,3})?")
_WRITE_DATES = "write a date as ISO 8601 text, such as '2025-01-31'"
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class TimestampError(InputValueError):
    """Event times that cannot be right."""

    def __init__(self, message: str, rows: int = 1) -> None:
        super().__init__(message)
        self.rows = rows


def duration(value: Any, name: str, least: int = 1) -> int:
    seconds: float | Decimal
    if isinstance(value, str):
        if not re.fullmatch(f"(?:{_TERM}){{1,5}}", value.strip()):
            raise InputValueError(
                f"{name} is {value!r:.80}: write a duration such as '30s', '15m', '1h' or '90d'"
            )
        seconds = sum(Decimal(count) * _UNITS[unit.lower()] for count, unit in re.findall(_TERM, value))
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, np.timedelta64):
        seconds = float(value / np.timedelta64(1, "s"))
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        seconds = _as_float(value)
    else:
        raise InputTypeError(f"{name} is {value!r:.80}: pass a duration such as '1h', seconds or a timedelta")
    if not least <= seconds <= _MAX_DURATION or seconds != int(seconds):
        raise InputValueError(
            f"{name} is {value!r:.80}: it must be whole seconds, from {least} s to 100 years"
        )
    return int(seconds)


def spell_duration(seconds: int) -> str:
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def spell_time(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _from_datetime64(values: NDArray[Any]) -> Floats:
    """Whole seconds and their fraction apart, so that no rounding carries a time over a pane's edge."""
    whole = values.astype("datetime64[s]")
    fraction = np.minimum((values - whole) / np.timedelta64(1, "s"), 0.99999)
    return whole.astype(np.int64) + fraction


def _parse(text: str) -> datetime:
    # Before Python 3.11 fromisoformat takes no Z, and only three or six decimals.
    text = re.sub(r"(?<=:\d\d)\.(\d+)", lambda match: "." + match[1][:6].ljust(6, "0"), text.strip()[:80])
    return datetime.fromisoformat(re.sub(r"(?:[zZ]| UTC)$", "+00:00", text))


def time_zone(value: Any) -> tzinfo:
    if isinstance(value, tzinfo):
        return value
    if not isinstance(value, str):
        raise InputTypeError(f"timezone is {value!r:.80}: pass a name such as 'Europe/Berlin', or a tzinfo")
    try:
        return ZoneInfo(value)
    except (KeyError, ValueError, OSError):
        raise InputValueError(
            f"timezone is {value!r:.80}, which this system does not know: use a name such as 'Europe/Berlin' "
            "(where none is known, install tzdata)"
        ) from None


def day_number(seconds: float, zone: tzinfo) -> int:
    """The date in that zone, counted from 1970."""
    return ((_EPOCH + timedelta(seconds=seconds)).astimezone(zone).date() - _EPOCH.date()).days


def midnight(day: int, zone: tzinfo) -> float:
    return _from_clock((_EPOCH + timedelta(days=day)).replace(tzinfo=None), zone)


def _from_clock(value: datetime, zone: tzinfo) -> float:
    """``zone`` is that of a time which names none."""
    if value.tzinfo is None:
        # A zone of pytz has the right offset only by its own method.
        value = zone.localize(value) if hasattr(zone, "localize") else value.replace(tzinfo=zone)
    return (value - _EPOCH).total_seconds()


def _seconds(value: Any, name: str, place: str = "", zone: tzinfo = timezone.utc) -> float:
    """NaN for a missing time."""
    if isinstance(value, str):
        try:
            value = _parse(value)
        except ValueError:
            raise TimestampError(
                f"{name} is {value!r:.80}{place}: as text, a time is ISO 8601, such as '2025-01-31T12:00:00Z'"
            ) from None
    if isinstance(value, np.datetime64):
        seconds = float(_from_datetime64(np.array([value]))[0])
        if zone is timezone.utc or not EARLIEST <= seconds <= LATEST:
            return seconds
        value = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    if isinstance(value, date):
        if value != value:
            return math.nan
        if not isinstance(value, datetime):
            value = datetime(value.year, value.month, value.day)
        return _from_clock(value, zone)
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool | np.timedelta64):
        return _as_float(value)
    if value is None:
        return math.nan
    raise InputTypeError(f"{name} is {value!r:.80}{place}: pass epoch seconds, a datetime or ISO 8601 text")


def _is_date_digits(seconds: float) -> bool:
    return bool(_DATE_DIGITS.fullmatch(f"{seconds:.15g}"))


def _warn_of_dates(seconds: Floats, name: str) -> None:
    """Up to eight digits, a date written as a number is also a valid time in 1970."""
    early = seconds[seconds < 1e8]
    if len(early) and _is_date_digits(early[0]) and all(map(_is_date_digits, np.unique(early))):
        taken = f"but a number is epoch seconds, so it is taken as {spell_time(early[0])}"
        warnings.warn(
            f"{name} is {early[0]:.0f}, which looks like a date, {taken}: {_WRITE_DATES}", stacklevel=4
        )


def _fault(seconds: float, latest: float) -> str:
    if math.isnan(seconds):
        return "missing"
    if _is_date_digits(seconds):
        return f"{seconds:.0f}, which looks like a date and not like epoch seconds ({_WRITE_DATES})"
    for unit, scale in (("milliseconds", 1e3), ("microseconds", 1e6), ("nanoseconds", 1e9)):
        if 1e8 < seconds / scale <= min(latest, 1e10):
            return f"{seconds:.0f}, which looks like {unit} (divide by {scale:,.0f} for seconds)"
    if seconds < EARLIEST:
        return "before 1900"
    if seconds < LATEST:
        return f"{spell_time(seconds)}, more than a year ahead of the clock"
    return f"{seconds:g} epoch seconds, beyond the year 3000"


def instant(value: Any, name: str, zone: tzinfo = timezone.utc) -> float:
    seconds = _seconds(value, name, zone=zone)
    if not EARLIEST <= seconds <= LATEST:
        raise InputValueError(f"{name} is {_fault(seconds, LATEST)}")
    _warn_of_dates(np.array([seconds]), name)
    return seconds


def event_times(value: Any, rows: int, now: float) -> Floats:
    """A time for each row, from none, one or one a row."""
    if getattr(getattr(value, "dtype", None), "tz", None):
        value = getattr(value, "array", value).tz_convert(None)
    values = column(now if value is None else value, "time", rows)
    if isinstance(values, list) and set(map(type, values)) <= {float}:
        values = np.array(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        seconds = values.astype(np.float64)
    elif isinstance(values, np.ndarray) and values.dtype.kind == "M":
        seconds = _from_datetime64(values)
    else:
        seconds = np.array([_seconds(each, "time", f" at row {row}") for row, each in enumerate(values)])
    seconds = np.broadcast_to(seconds, rows)
    wrong = ~((seconds >= EARLIEST) & (seconds <= now + MAX_AHEAD))
    if wrong.any():
        row = int(wrong.argmax())
        raise TimestampError(
            f"time at row {row} is {_fault(float(seconds[row]), now + MAX_AHEAD)}: "
            "fix or drop the row; nothing of this batch was counted",
            int(wrong.sum()),
        )
    _warn_of_dates(seconds, "time")
    return seconds
