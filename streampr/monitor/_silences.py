"""Silences. They are stored, so that they outlast a restart and hold for every replica."""

from __future__ import annotations

from .._errors import InputValueError
from ._reports import Report
from ._view import View

MAX_SILENCES = 1_000


def _stored(view: View, now: float) -> tuple[int, list[Report]]:
    note = view.session.note("silence", "all") or {"last_id": 0, "silences": []}
    return note["last_id"], [silence for silence in note["silences"] if silence["end"] > now]


def _store(view: View, last_id: int, silences: list[Report]) -> None:
    view.session.put_note("silence", "all", {"version": 1, "last_id": last_id, "silences": silences})


def in_force(view: View, now: float) -> list[Report]:
    return _stored(view, now)[1]


def add(view: View, silence: Report, now: float) -> Report:
    last_id, silences = _stored(view, now)
    if len(silences) >= MAX_SILENCES:
        raise InputValueError(f"there are {len(silences):,} silences, which is the limit: end some first")
    silence = {"id": last_id + 1, **silence}
    _store(view, last_id + 1, [*silences, silence])
    return silence


def remove(view: View, number: int, now: float) -> bool:
    last_id, silences = _stored(view, now)
    others = [silence for silence in silences if silence["id"] != number]
    _store(view, last_id, others)
    return len(others) < len(silences)


def silenced_until(status: Report, silences: list[Report]) -> float | None:
    ends = (
        silence["end"]
        for silence in silences
        if silence["rule"] == status["rule"]
        and all(status["slice"].get(name) in values for name, values in silence["where"].items())
    )
    return max(ends, default=None)
