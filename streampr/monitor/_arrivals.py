"""The log of *arrivals*: every call that changes waiting rows is numbered, and logged with its time and ids.

Timeouts and deletions walk it, so they need no second index. An id is forgotten with the last arrival that
changed it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._backend import Damage, Session, Waiting

_IDS_AT_ONCE = 30_000

Arrival = tuple[int, float, list[Any]]


def waiting_rows(session: Session, ids: set[Any]) -> list[Waiting]:
    """Those of the numbers and those of the texts, as far as there are any."""
    texts = {key for key in ids if isinstance(key, str)}
    kinds = (ids - texts, np.int64), (texts, object)
    return [session.waiting(np.array(sorted(some), dtype)) for some, dtype in kinds if some]


def walk(session: Session, after: int, until: float = math.inf) -> Iterator[tuple[list[Arrival], set[Any]]]:
    """The arrivals up to that time, a bounded number at a time, and their ids."""
    arrivals: list[Arrival] = []
    ids: set[Any] = set()
    for arrival in session.arrivals(after):
        if arrival[1] > until:
            break
        arrivals.append(arrival)
        ids.update(arrival[2])
        if len(ids) + 10 * len(arrivals) > _IDS_AT_ONCE:
            yield arrivals, ids
            arrivals, ids = [], set()
    if arrivals:
        yield arrivals, ids


def rewrite(session: Session, arrivals: list[Arrival], change: Callable[[list[Any]], list[Any]]) -> None:
    for number, time, ids in arrivals:
        if (changed := change(ids)) != ids:
            session.rewrite_arrival(number, time, changed)


def verify(session: Session, expired_through: int) -> None:
    """Read everything. Ids have no checksum, but each must stand in the log of its last arrival."""
    session.verify()
    logged = 0
    for arrival, _, ids in session.arrivals(0):
        for waiting in waiting_rows(session, set(ids)):
            found = waiting.look_up()
            if not (found.is_scored | found.is_labelled).all():
                raise Damage("a waiting row is missing")
            logged += waiting.count_changed_by(arrival)
    if logged != session.count_changed_after(expired_through):
        raise Damage("a waiting row is not in the log")
