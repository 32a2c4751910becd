"""``Accounts``: the figures that most calls change, read at the start of every transaction.

Each writer adds its changes to the note of its own *lane*, so writers never queue for them, and the figures
are the sums over all lanes. A lane also has *stamps*, which change whenever it changes the catalog: a catalog
in memory holds as long as all of them stay the same.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from ._backend import Damage, Session, formats

COUNTERS = (
    "predictions",
    "labels",
    "labelled_rows",
    "waiting_predictions",
    "orphan_labels",
    "repeated_predictions",
    "repeated_labels",
    "repeated_batches",
    "changed_labels",
    "too_late_labels",
    "outdated_labels",
    "expired_predictions",
    "expired_labels",
    "assumed_negatives",
    "overflow_rows",
    "too_old_rows",
    "omitted_rows",
    "refused_timestamps",
    "set_aside_messages",
    "deleted_rows",
    "forgotten_ids",
)


_TIMES = "last_label", "quiet_since", "last_row"

Stamps = dict[str, str]


@dataclass
class Labelling:
    """How one model's rows are coming in, by the clock."""

    waiting: int = 0
    last_label: float | None = None
    quiet_since: float | None = None  # the last label, or when predictions began to wait
    last_row: float | None = None


@dataclass
class Horizons:
    """How far the timeouts and retention have come. Only exclusive transactions change it."""

    # The last arrivals whose predictions count as negatives, and have expired.
    assumed_through: int = 0
    expired_through: int = 0
    # Panes before the horizon are hidden. Those before the second are no longer kept up, and those before the
    # third are deleted.
    horizon: int = formats.FIRST_PANE
    kept_from: int = formats.FIRST_PANE
    deleted_before: int = formats.FIRST_PANE
    # For each time that retention was lengthened, the last arrival and the first pane kept until then.
    fences: list[list[int]] = field(default_factory=list)
    # Until when hidden panes are kept, after retention was shortened. 0 until they are first hidden.
    grace: float | None = None


def _from_schema_1(ledger: dict[str, Any]) -> dict[str, Any]:
    names = "assumed_through", "expired_through", "horizon", "deleted_before", "fences"
    stamp = str(ledger)  # it kept no stamps, but no call that changes the catalog leaves it the same
    more = {name: ledger[name] for name in ("journal_entries", "journal_records", "weight")}
    return {
        "horizons": {**{name: ledger[name] for name in names}, "kept_from": ledger["horizon"]},
        "lane 0": {
            "names": stamp,
            "panes": stamp,
            "counters": {**ledger["counters"], **more},
            "models": {str(number): [*each, None] for number, each in enumerate(ledger["labelling"])},
        },
    }


class Accounts:
    def __init__(self, session: Session) -> None:
        self._session, self._own = session, f"lane {session.lane}"
        self._lanes = session.notes("state")
        #: Whether they were read from a file of schema 1.
        self.is_old = not self._lanes
        if self.is_old and (ledger := session.note("monitor", "ledger")):
            self._lanes = _from_schema_1(ledger)
        if "horizons" not in self._lanes:
            raise Damage("its counters are missing")
        self._stored_horizons = self._lanes.pop("horizons")
        self.horizons = Horizons(**self._stored_horizons)
        self.counters: Counter[str] = Counter()
        for lane in self._lanes.values():
            self.counters.update(lane["counters"])
        self._stored_counters = dict(self.counters)
        self._labelling: dict[int, Labelling] = {}
        self._is_restamped = False

    @staticmethod
    def create(session: Session) -> None:
        session.put_note("state", "horizons", vars(Horizons()))

    def _lane(self) -> dict[str, Any]:
        return self._lanes.setdefault(self._own, {"names": "", "panes": "", "counters": {}, "models": {}})

    def _stored_labelling(self, number: int) -> Labelling:
        rows = [row for lane in self._lanes.values() if (row := lane["models"].get(str(number)))]
        waiting, *times = zip([0, None, None, None], *rows, strict=True)
        return Labelling(
            sum(waiting), *(max((t for t in each if t is not None), default=None) for each in times)
        )

    def labelling(self, number: int) -> Labelling:
        if number not in self._labelling:
            self._labelling[number] = self._stored_labelling(number)
        return self._labelling[number]

    def stamps(self, what: str) -> Stamps:
        """``what`` is "names", which covers the settings, models, slots, tasks and binnings, or "panes"."""
        return {key: lane[what] for key, lane in self._lanes.items() if lane[what]}

    def restamp(self, what: str) -> Stamps:
        self._lane()[what], self._is_restamped = os.urandom(8).hex(), True
        return self.stamps(what)

    def reread_stamps(self) -> None:
        """Take in what other writers have committed since this transaction began."""
        for key, lane in self._session.notes("state").items():
            if key not in ("horizons", self._own):
                stamps = {what: lane[what] for what in ("names", "panes")}
                self._lanes.setdefault(key, {"counters": {}, "models": {}}).update(stamps)

    def drop_model(self, number: int) -> None:
        self._labelling.pop(number, None)
        for key, lane in self._lanes.items():
            if lane["models"].pop(str(number), None):
                self._session.put_note("state", key, lane)

    def save(self) -> None:
        """Write what has changed since the last time, if anything has."""
        lane, changed = self._lane(), self._is_restamped or dict(self.counters) != self._stored_counters
        own: dict[str, Any] = defaultdict(int, lane["counters"])
        for name, count in self.counters.items():
            if count != self._stored_counters.get(name, 0):
                own[name] += count - self._stored_counters.get(name, 0)
        lane["counters"], self._stored_counters = own, dict(self.counters)
        for number, now in self._labelling.items():
            if now != (before := self._stored_labelling(number)):
                row, changed = lane["models"].setdefault(str(number), [0, None, None, None]), True
                row[0] += now.waiting - before.waiting
                for place, name in enumerate(_TIMES, 1):
                    if getattr(now, name) != getattr(before, name):
                        row[place] = getattr(now, name)
        if changed:
            self._session.put_note("state", self._own, lane)
            self._is_restamped = False
        if self.is_old or vars(self.horizons) != self._stored_horizons:
            self._session.put_note("state", "horizons", vars(self.horizons))
            self._stored_horizons, self.is_old = dict(vars(self.horizons)), False
