"""The accumulators' locks. A fork waits for all of them, so a child never inherits half an update."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_live: set[weakref.ref[Any]] = set()
_forking = threading.local()


def new_lock() -> threading.RLock:
    lock = threading.RLock()
    _live.add(weakref.ref(lock, _live.discard))
    return lock


def _take_all() -> None:
    held: list[threading.RLock] = []
    _forking.held = held
    waiting = [lock for each in list(_live) if (lock := each()) is not None]
    while waiting:
        # A lock in hand could be blocking the very thread that is being waited for.
        if waiting[-1].acquire(timeout=1 if held else -1):
            held.append(waiting.pop())
        else:
            waiting[:0] = held
            _release_all()


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
