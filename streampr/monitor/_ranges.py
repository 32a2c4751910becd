"""What ``start``, ``end``, ``last`` and ``every`` mean, in panes. A range leaves out its second pane."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import tzinfo
from typing import Any

from sortedcontainers import SortedSet

from .._errors import InputValueError
from ._times import DAY, day_number, duration, instant, midnight, spell_duration, spell_time

MAX_STEPS = 10_000

Range = tuple[int, int]


def edge(value: Any, name: str, pane: int) -> int:
    seconds = instant(value, name)
    before, rest = divmod(seconds, pane)
    if rest:
        edges = (f"{spell_time(each * pane)} ({each * pane})" for each in (int(before), int(before) + 1))
        raise InputValueError(
            f"{name} is {spell_time(seconds)}, which is inside a pane of {spell_duration(pane)}: "
            f"the nearest boundaries are {' and '.join(edges)}"
        )
    return int(before)


def whole_panes(value: Any, name: str, pane: int) -> int:
    count, rest = divmod(duration(value, name), pane)
    if rest:
        nearest = " or ".join(spell_duration(each * pane) for each in (count, count + 1) if each)
        raise InputValueError(
            f"{name} is {value!r}, which is not whole panes of {spell_duration(pane)}: use {nearest}"
        )
    return count


def resolve(start: Any, end: Any, last: Any, pane: int, now: float, kept: SortedSet) -> Range | None:
    """An end that is left open is that of the panes kept. None if both are, and nothing is kept."""
    first = None if start is None else edge(start, "start", pane)
    stop = None if end is None else edge(end, "end", pane)
    if last is not None:
        if first is not None:
            raise InputValueError("start and last are both given: last counts back from end, or from now")
        stop = int(now // pane) + 1 if stop is None else stop
        return stop - whole_panes(last, "last", pane), stop
    if first is None:
        if stop is None:
            return (kept[0], kept[-1] + 1) if kept else None
        return min(kept[0], stop) if kept else stop, stop
    if stop is None:
        return first, max(kept[-1] + 1, first) if kept else first
    if first > stop:
        raise InputValueError(f"start, {spell_time(first * pane)}, is after end, {spell_time(stop * pane)}")
    return first, stop


def divide(span: Range, width: int, has_start: bool, has_end: bool, kept: Iterable[int]) -> list[Range]:
    """Steps of ``width`` panes from a given start, else up to a given end, else aligned to the epoch."""
    first, stop = span
    origin = first if has_start else first - (first - stop * has_end) % width
    starts: Any = range(origin, stop, width) if first < stop else ()
    if len(starts) > MAX_STEPS and not (has_start or has_end):
        # One stray row from long ago must not rule out a history of the rest.
        starts = SortedSet(pane - pane % width for pane in kept)
    if len(starts) > MAX_STEPS:
        raise InputValueError(
            f"this history would have {len(starts):,} steps, and the limit is {MAX_STEPS:,}: "
            "pass a longer every, or a shorter range"
        )
    return [(start, min(start + width, stop) if has_end else start + width) for start in starts]


def divide_in_zone(
    span: Range, width: int, has_start: bool, has_end: bool, kept: Iterable[int], pane: int, zone: tzinfo
) -> list[Range]:
    """Likewise, but steps of whole days run from midnight to midnight in ``zone``."""
    first, stop = span
    if width * pane % DAY or first == stop:
        return divide(span, width, has_start, has_end, kept)
    days = day_number(first * pane, zone), day_number(stop * pane - 1, zone) + 1
    steps = divide(
        days, width * pane // DAY, has_start, has_end, (day_number(each * pane, zone) for each in kept)
    )
    edges = [[edge(midnight(day, zone), f"midnight in {zone}", pane) for day in step] for step in steps]
    ends = (
        (max(start, first) if has_start else start, min(end, stop) if has_end else end)
        for start, end in edges
    )
    return [(start, end) for start, end in ends if start < end]
