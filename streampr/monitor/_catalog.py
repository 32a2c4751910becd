"""``Catalog``: what a monitor keeps in memory. Its models, their slices and panes, and the totals.

It mirrors the file. After a transaction is undone, or when another process has written, it is read afresh.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sortedcontainers import SortedDict, SortedSet

from .._errors import InputValueError
from .._input import BinaryLabels
from ._backend import ALL_SLOTS, FIRST_PANE, MAX_MODELS, OVERFLOW_SLOT, Damage, Session
from ._columns import Combination, Slices, Where
from ._settings import Settings
from ._sums import Binning

#: Every slice's value for the rows whose combination of slices came after ``max_slices`` others.
OVERFLOW = "__overflow__"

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
    "expired_predictions",
    "expired_labels",
    "assumed_negatives",
    "overflow_rows",
    "too_old_rows",
    "omitted_rows",
    "refused_timestamps",
    "set_aside_messages",
)


@dataclass
class Labelling:
    """How one model's labels are coming in, by the clock."""

    waiting: int = 0
    last_label: float | None = None
    quiet_since: float | None = None  # the last label, or when predictions began to wait


@dataclass
class Accounts:
    """The figures that most calls change. They are written with every commit."""

    counters: Counter[str] = field(default_factory=Counter)
    labelling: list[Labelling] = field(default_factory=list)  # by model number
    journal_entries: int = 0
    journal_records: int = 0
    # Calls that touch the join are numbered. These are the last one, and how far each timeout has come.
    arrival: int = 0
    assumed_through: int = 0
    expired_through: int = 0
    # Panes before the horizon are gone; those before the second are also deleted.
    horizon: int = FIRST_PANE
    deleted_before: int = FIRST_PANE
    # For each time that retention was lengthened, the last arrival and the horizon until then.
    fences: list[list[int]] = field(default_factory=list)
    weight: float = 0.0


@dataclass
class Model:
    name: str
    number: int
    slots: dict[Combination, int] = field(default_factory=dict)
    panes: SortedSet = field(default_factory=SortedSet)

    def slice_values(self) -> dict[str, list[str]]:
        names = sorted(
            {name for combination in self.slots if combination != _OVERFLOWED for name, _ in combination}
        )
        return {name: sorted({_value(combination, name) for combination in self.slots}) for name in names}

    def check_names(self, names: tuple[str, ...]) -> None:
        known = {name for combination in self.slots for name, _ in combination}
        for name in names:
            if self.panes and name not in known and _OVERFLOWED not in self.slots:
                has = ", ".join(map(repr, sorted(known)[:20])) or "none"
                raise InputValueError(f"model {self.name!r} has no slice named {name!r}: it has {has}")

    def groups(self, where: Where, by: tuple[str, ...] = ()) -> dict[tuple[str, ...], list[int]]:
        """The slots that match, under their values of ``by``. The whole model is also in ``ALL_SLOTS``."""
        if not where and not by:
            return {(): [ALL_SLOTS]}
        groups: SortedDict = SortedDict({} if by else {(): []})
        for combination, slot in self.slots.items():
            if all(_value(combination, name) in values for name, values in where.items()):
                groups.setdefault(tuple(_value(combination, name) for name in by), []).append(slot)
        return groups


_OVERFLOWED: Combination = (("", OVERFLOW),)


def _value(combination: Combination, name: str) -> str:
    return OVERFLOW if combination == _OVERFLOWED else dict(combination).get(name, "")


class Catalog:
    def __init__(self, session: Session) -> None:
        self.session, self._negative = session, None
        stored = session.note("monitor", "settings")
        totals = session.note("monitor", "ledger")
        if stored is None or totals is None:
            raise Damage("its settings are missing")
        self.settings = Settings(**{**stored, "pinned_thresholds": tuple(stored["pinned_thresholds"])})
        self.totals = Accounts(**totals)
        self.totals.counters = Counter(totals["counters"])
        self.totals.labelling = [Labelling(*each) for each in totals["labelling"]]
        self._binnings = {
            int(number): Binning(max_bins, tuple(pins))
            for number, (max_bins, pins) in session.notes("layout").items()
        }
        numbered = {number: Model(name, number) for name, number in session.notes("model").items()}
        try:
            for key, pairs in session.notes("slot").items():
                number, slot = map(int, key.split())
                numbered[number].slots[tuple((name, value) for name, value in pairs)] = slot
            for number, pane in session.panes():
                if pane >= self.totals.horizon:
                    numbered[number].panes.add(pane)
        except KeyError:
            raise Damage("a slice or a pane belongs to no model") from None
        if len(numbered) != len(self.totals.labelling):
            raise Damage("a model is missing")
        self.models: SortedDict = SortedDict({model.name: model for model in numbered.values()})

    @staticmethod
    def create(session: Session, settings: Settings) -> None:
        session.put_note("monitor", "settings", settings._asdict())
        session.put_note("monitor", "ledger", vars(Accounts()))

    def save(self) -> None:
        labelling = [[each.waiting, each.last_label, each.quiet_since] for each in self.totals.labelling]
        self.session.put_note("monitor", "ledger", {**vars(self.totals), "labelling": labelling})

    def change_settings(self, settings: Settings) -> None:
        """The journal must be empty, since its entries have the binning of the settings."""
        totals, old = self.totals, self.settings.retention
        if old is not None and (settings.retention is None or settings.retention > old):
            totals.fences.append([totals.arrival, totals.horizon])
            totals.horizon = totals.deleted_before = FIRST_PANE
        self.settings, self._negative = settings, None
        self.session.put_note("monitor", "settings", settings._asdict())

    @property
    def horizon(self) -> int:
        return self.totals.horizon

    def labelling(self, model: Model) -> Labelling:
        return self.totals.labelling[model.number]

    def counters(self) -> dict[str, int]:
        waiting = sum(labelling.waiting for labelling in self.totals.labelling)
        return {**{name: self.totals.counters[name] for name in COUNTERS}, "waiting_predictions": waiting}

    @contextmanager
    def binary_labels(self) -> Iterator[BinaryLabels]:
        """The negative that goes with a ``pos_label`` is stored, so that no later run takes another."""
        pos_label, stored = self.settings.pos_label, self.session.note("negative", "default")
        if stored and stored[0] == pos_label and stored[1] != self.settings.ignore_index:
            self._negative = stored[1]
        labels = BinaryLabels(pos_label, self._negative)
        yield labels
        if labels.negative != self._negative and pos_label is not None:
            self.session.put_note("negative", "default", [pos_label, labels.negative])
        self._negative = labels.negative

    # Binnings

    @property
    def binning(self) -> Binning:
        return Binning(self.settings.max_bins, self.settings.pinned_thresholds)

    def binning_at(self, number: int) -> Binning:
        if number not in self._binnings:
            raise Damage("a pane's thresholds are missing")
        return self._binnings[number]

    def binning_number(self, binning: Binning) -> int:
        number = next(
            (number for number, each in self._binnings.items() if each == binning), len(self._binnings)
        )
        if number not in self._binnings:
            self._binnings[number] = binning
            self.session.put_note("layout", str(number), binning)
        return number

    # Models and slices

    def find(self, name: str) -> Model:
        """One without rows, if the name is new."""
        return self.models.get(name) or Model(name, len(self.models))

    def enrol(self, name: str) -> Model:
        if name not in self.models:
            if len(self.models) == MAX_MODELS:
                raise InputValueError(f"model {name!r} would be one too many: a monitor holds {MAX_MODELS:,}")
            self.session.put_note("model", name, len(self.models))
            self.models[name] = Model(name, len(self.models))
            self.totals.labelling.append(Labelling())
        return self.models[name]

    def assign_slots(self, model: Model, slices: Slices, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        """The slot of each of these rows. New combinations take the free ones in their order of arrival."""
        places = slices.rows[rows]
        slots = np.array([model.slots.get(combination, -1) for combination in slices.combinations], np.int64)
        new = slices.rows[np.sort(rows[slots[places] < 0])]
        if len(new):
            taken = {ALL_SLOTS, OVERFLOW_SLOT, *model.slots.values()}
            free = (slot for slot in range(len(taken) + len(new)) if slot not in taken)
            for place in dict.fromkeys(new.tolist()):
                combination = slices.combinations[place]
                full = len(model.slots) - (_OVERFLOWED in model.slots) >= self.settings.max_slices
                if full and combination not in model.slots:
                    combination = _OVERFLOWED
                if combination not in model.slots:
                    model.slots[combination] = slot = OVERFLOW_SLOT if full else next(free)
                    self.session.put_note("slot", f"{model.number} {slot}", combination)
                slots[place] = model.slots[combination]
        slots = slots[places]
        self.totals.counters["overflow_rows"] += int(np.count_nonzero(slots == OVERFLOW_SLOT))
        return slots

    def release_slot(self, model: Model, combination: Combination) -> None:
        self.session.drop_note("slot", f"{model.number} {model.slots.pop(combination)}")

    # Panes and retention

    def note_panes(self, model: Model, panes: NDArray[np.int64]) -> None:
        changes = panes[np.diff(panes, prepend=FIRST_PANE) != 0]
        new = [pane for pane in set(changes.tolist()) if pane not in model.panes]
        model.panes.update(new)
        self.session.add_panes(model.number, new)

    def due_horizon(self, now: float) -> int:
        """Retention counts back from the newest pane with rows that the clock has reached."""
        horizon, settings = self.totals.horizon, self.settings
        if settings.retention is not None:
            for model in self.models.values():
                for newest in model.panes.irange(maximum=now // settings.pane, reverse=True):
                    horizon = max(horizon, newest + -settings.retention // settings.pane)
                    break
        return horizon

    def move_horizon(self, horizon: int) -> None:
        self.totals.horizon = horizon
        for model in self.models.values():
            del model.panes[: model.panes.bisect_left(horizon)]

    def cut_blocks(self) -> set[int]:
        """The blocks from which retention has taken some panes, so that their roll-ups no longer hold."""
        horizons = [self.totals.horizon, *(horizon for _, horizon in self.totals.fences)]
        return {horizon // self.settings.block for horizon in horizons if horizon % self.settings.block}
