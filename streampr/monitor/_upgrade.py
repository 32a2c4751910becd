"""From schema 1 to schema 2. It is one transaction, so a file that is cut off in it is still of schema 1."""

from __future__ import annotations

import re
from typing import Any
from uuid import UUID

import numpy as np

from ._arrivals import rewrite, walk
from ._backend import LabelRows, SqliteSession
from ._columns import is_uuid
from ._view import View

_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")


def upgrade(view: View, now: float) -> None:
    """The accounts have been read from the old ledger, and are saved anew with the commit."""
    session = view.session
    session.upgrade_tables()
    session.drop_note("monitor", "ledger")
    view.catalog.restamp()
    view.catalog.restamp("panes")
    found_any = False
    for _, ids in walk(session, 0):
        if pairs := [(key, uuid) for key in ids if (uuid := _respelt(key)) != key]:
            _meet(view, pairs, now)
            found_any = True
    for arrivals, _ in walk(session, 0) if found_any else ():
        rewrite(session, arrivals, lambda ids: sorted(set(map(_respelt, ids))))


def _respelt(key: Any) -> Any:
    """Schema 1 read the 16 bytes of a UUID as UTF-8, with escapes for the invalid ones."""
    if isinstance(key, str) and ("\\x" in key or not key.isascii()):
        data = _ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()), key.encode())
        if is_uuid(data) and data.decode(errors="backslashreplace") == key:
            return str(UUID(bytes=data))
    return key


def _meet(view: View, pairs: list[tuple[str, str]], now: float) -> None:
    """Give the predictions under each spelling the label under the other, and then make the two one."""
    assert isinstance(view.session, SqliteSession)
    spellings = [np.array(each, object) for each in zip(*pairs, strict=True)]

    def look_up(ids: Any) -> tuple[Any, Any]:
        order = np.argsort(ids)
        found, back = view.session.waiting(ids[order]).look_up(), np.argsort(order)
        return found.labels.values[back], found.is_scored[back]

    def orphans() -> int:
        return sum(
            int(np.count_nonzero((labels >= 0) & ~scored)) for labels, scored in map(look_up, spellings)
        )

    (old, _), (new, _) = map(look_up, spellings)
    labels, counters = np.where(new >= 0, new, old), view.catalog.accounts.counters
    counted = {name: counters[name] for name in ("labels", "changed_labels", "too_late_labels")}
    for ids, (held, scored) in [(ids, look_up(ids)) for ids in spellings]:
        if (rows := (labels != held) & (scored | (held >= 0))).any():
            view.join.add_labels(ids[rows], LabelRows.plain(labels[rows]), now)
    before = orphans()
    view.session.respell(pairs)
    counters["orphan_labels"] += orphans() - before
    dict.update(counters, counted)
