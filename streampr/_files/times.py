"""Time columns, as ``datetime64[us]`` in UTC. A time without a zone is UTC.

Whether 01/02/2024 is in January is never guessed: another date in the column has to show it, or the user.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from itertools import chain

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .columns import Checked, FileColumn, Unclear, any_or_none

_ORDERS = ("day-first", "month-first")
_NEVER = np.iinfo(np.int64).min
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6  # years 1 to 9999
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august"]
_MONTHS += ["september", "october", "november", "december"]
#: Names with one meaning, and their hours east of UTC. CST and IST, for instance, have several.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_CLOCK = re.compile(
    r"(?:(?<=\d)[t:_]|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? *(?P<half>[ap]\.?m\b\.?)?"
    r" *(?P<zone>[a-z]{1,4}\b)? *(?P<offset>[+-]\d\d?(?::?\d\d)?)?(?: *\(.*\)|\[.*\])?"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _]?(\d\d)(\d\d)(\d\d)(?=$|[.z+-]))?(?=$|\D)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_TWO_ORDERS = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")


class _Doubt(Exception):
    pass


class _NoOrder(_Doubt):
    pass


def _proven_order(texts: Iterable[str]) -> str | None:
    for text in texts:
        if (match := _TWO_ORDERS.match(_WEEKDAY.sub("", text.strip().lower()))) is not None:
            first, second = int(match[1]), int(match[3])
            if min(first, second) <= 12 < max(first, second) <= 31:
                return _ORDERS[second > first]
    return None


def _date(text: str, order: str | None) -> tuple[int, int, int]:
    parts = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    if len(parts) != 3:
        raise ValueError
    if named := [part for part in parts if part.isalpha()]:
        (month,) = (n for n, name in enumerate(_MONTHS, 1) if len(named[0]) > 2 and name.startswith(named[0]))
        first, last = (part for part in parts if part.isdigit())
        year, day = (first, last) if len(first) == 4 else (last, first)
    elif len(parts[0]) == 4:
        year, month, day = parts[0], int(parts[1]), parts[2]
    elif match := _TWO_ORDERS.fullmatch(text.strip()):
        if len(parts[2]) == 2 and match[2] == "-" and order is None:
            raise _NoOrder("the year may be first or last: pass --date-format, such as %y-%m-%d or day-first")
        # Nobody who writes dots puts the month first.
        order = order or ("day-first" if match[2] == "." or int(parts[0]) == int(parts[1]) else None)
        if order is None:
            raise _NoOrder(
                "day and month could be either way round: pass --date-format day-first or month-first"
            )
        year, month, day = parts[2], int(parts[order == "day-first"]), parts[order != "day-first"]
    else:
        raise ValueError
    if len(year) not in (2, 4):
        raise ValueError
    return int(year) + (0 if len(year) == 4 else 2000 if int(year) < 69 else 1900), month, int(day)


def _offset(clock: re.Match[str]) -> timedelta:
    if offset := clock["offset"]:
        digits = offset[1:].replace(":", "")
        hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
        return int(offset[0] + "1") * timedelta(hours=int(hours), minutes=int(minutes))
    if clock["zone"] and clock["zone"] not in _ZONES:
        raise _Doubt(
            f"the time zone {clock['zone'].upper()} is unknown or has several meanings: write an offset"
        )
    return timedelta(hours=_ZONES[clock["zone"] or "utc"])


def _written(text: str, order: str | None) -> datetime:
    text = _WEEKDAY.sub("", text)
    if compact := _COMPACT.match(text):
        clock_text = " {}:{}:{}".format(*compact.groups()[3:]) if compact[4] else ""
        text = "{}-{}-{}".format(*compact.groups()[:3]) + clock_text + text[compact.end() :]
    # In a web server's 31/Jan/2024:10:00:00, the clock starts after the year.
    clock = _CLOCK.search(text)
    if clock is None:
        return datetime(*_date(text, order), tzinfo=timezone.utc)
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * clock["half"].startswith("p")
    micro = int((clock["fraction"] or "").ljust(6, "0")[:6])
    day = _date(f"{text[: clock.start()]} {text[clock.end() :]}", order)
    return datetime(
        *day, hour, int(clock["minute"]), int(clock["second"] or 0), micro, timezone(_offset(clock))
    )


def _counted(value: Decimal, form: str | None) -> int:
    """Since 1970 in seconds, or by their size in milliseconds, microseconds or nanoseconds."""
    if form == "spreadsheet":
        # To the millisecond, which is all that such a float can hold.
        return round((value - 25_569) * 86_400_000) * 1_000
    if form != "epoch" and 20_000 <= value < 80_000:
        raise _Doubt(
            "it may be a spreadsheet's day number or seconds: pass --date-format spreadsheet or epoch"
        )
    return int(value * 10**6 / 1_000 ** sum(abs(value) >= 10**digits for digits in (11, 14, 17)))


def _microseconds(text: str, form: str | None) -> int:
    """``_NEVER`` for what is no time."""
    text = text.strip()
    try:
        if form and "%" in form:
            moment = datetime.strptime(text, form)
            return (moment.replace(tzinfo=moment.tzinfo or timezone.utc) - _EPOCH) // _MICROSECOND
        if len(text) > 100:
            return _NEVER
        text = spelling.fold(text)
        text = text.removesuffix(".0") if _COMPACT.fullmatch(text.removesuffix(".0")) else text
        is_number = re.fullmatch(r"-?\d+([.,]\d*)?(e\+?\d\d?)?", text, re.ASCII)
        if is_number and (form == "epoch" or not _COMPACT.fullmatch(text)):
            value = _counted(Decimal(text.replace(",", ".")), form)
            return value if _FIRST <= value < _LAST else _NEVER
        return (_written(text, form if form in _ORDERS else None) - _EPOCH) // _MICROSECOND
    except (ValueError, OverflowError):
        return _NEVER


def looks_like_times(texts: Sequence[str], numbers_too: bool) -> bool:
    def is_time(text: str) -> bool:
        try:
            if spelling.readings(text):
                return numbers_too and _microseconds(text, None) > 10**14
            return any(_microseconds(text, order) != _NEVER for order in _ORDERS)
        except _Doubt:
            return numbers_too

    return 2 * sum(map(is_time, texts[:20])) > len(texts[:20])


class TimeColumn(FileColumn):
    def start(self) -> None:
        self._form = self.setting.options.date_format
        if self._form and "%" not in self._form and self._form not in (*_ORDERS, "epoch", "spreadsheet"):
            raise InputValueError(
                f"--date-format is {self._form!r}: it must be day-first, month-first, epoch, spreadsheet, "
                "or a strptime pattern such as '%d/%m/%Y %H:%M'"
            )

    def read(self, array: pa.Array) -> Checked:
        values = self._read_at_once(array)
        if values is None:
            texts, cells = arrow.distinct(array)
            values = np.array([self._read_one(index, texts, cells) for index in range(len(texts))], np.int64)[
                cells
            ]
        return values.view("datetime64[us]"), any_or_none(values == _NEVER)

    def _read_at_once(self, array: pa.Array) -> np.ndarray | None:
        """Arrow's own times, ISO 8601 and whole epoch seconds."""
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False)
            values = arrow.values(array.view(pa.int64()))
            missing = arrow.nulls(array)
            return values if missing is None else np.where(missing, _NEVER, values)
        if self._form not in (None, "epoch", *_ORDERS) or array.null_count:
            return None
        text = arrow.as_text(array)
        for kind in pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64():
            try:
                text.slice(0, 1).cast(kind)
                values = arrow.values(text.cast(kind).view(pa.int64()))
            except pa.ArrowInvalid:
                continue
            if kind != pa.int64():
                return values
            for scale in 1, 1_000, 1_000_000:
                if 10**8 * scale <= values.min() and values.max() < 10**10 * scale:
                    return values * (10**6 // scale)
        return None

    def _read_one(self, index: int, texts: list[str], cells: np.ndarray) -> int:
        try:
            try:
                return _microseconds(texts[index], self._form)
            except _NoOrder:
                if re.match(r"\d\d-\d\d?-\d\d(?!\d)", texts[index].strip()):
                    raise
                with closing(self.setting.look_ahead()) as arrays:
                    further = (text for array in arrays for text in arrow.distinct(array)[0])
                    self._form = _proven_order(chain(texts, further))
                if self._form:
                    self.setting.note(f"column {self.name!r}: the dates show that they are {self._form}")
                return _microseconds(texts[index], self._form)
        except _Doubt as doubt:
            raise Unclear(int(np.argmax(cells == index)), str(doubt)) from None

    def problem(self, text: str) -> str:
        if spelling.is_missing(text):
            return super().problem(text)
        return f"it is not a date or time ({self._form or '--date-format takes a strptime pattern'})"
