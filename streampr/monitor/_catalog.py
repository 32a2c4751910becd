"""``Catalog``: a transaction's knowledge of the settings, and of the models with their slots and panes.

It is read once and kept between transactions, in a ``Directory``, for as long as the stamps stay the same.
Readers share one, which nobody changes. A writer has its own, and restamps it before each change.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sortedcontainers import SortedDict, SortedSet

from .._errors import InputValueError
from .._histogram import grid
from .._input import Label
from ._accounts import COUNTERS, Accounts, Labelling, Stamps
from ._backend import Damage, Session, formats
from ._columns import Combination, Slices
from ._models import OVERFLOWED, Model
from ._settings import Settings
from ._sums import Binning

_MAX_BINNINGS = 10_000


@dataclass
class Directory:
    settings: Settings
    models: SortedDict
    binnings: dict[int, Binning]
    #: For each task its number, and its labels if some are more than positive or negative.
    tasks: dict[str, dict[str, Any]]
    #: For each task its ``pos_label`` and the negative label that goes with that.
    negatives: dict[str, list[Any]]
    stamps: dict[str, Stamps] = field(default_factory=dict)


def _read_directory(session: Session) -> Directory:
    # Beside other writers each statement sees more than the last, so what refers comes before its target.
    slots, stored = session.notes("slot"), session.note("monitor", "settings")
    if stored is None:
        raise Damage("its settings are missing")
    numbered = {}
    for name, note in session.notes("model").items():
        number, task, classes = (note, None, None) if isinstance(note, int) else note
        numbered[number] = Model(name, number, task, classes and tuple(classes))
    for key, pairs in slots.items():
        number, slot = map(int, key.split())
        if number not in numbered:
            raise Damage("a slice belongs to no model")
        numbered[number].slots[tuple(map(tuple, pairs))] = slot
    return Directory(
        Settings(**{**stored, "pinned_thresholds": tuple(stored["pinned_thresholds"])}),
        SortedDict({model.name: model for model in numbered.values()}),
        {int(key): Binning(bins, tuple(pins)) for key, (bins, pins) in session.notes("layout").items()},
        session.notes("task"),
        session.notes("negative"),
    )


class Catalog:
    def __init__(self, session: Session, known: Directory | None) -> None:
        self._session, self.accounts = session, Accounts(session)
        self.horizons = self.accounts.horizons
        self.directory = self._current(known)
        self._is_claimed = session.exclusive

    def _current(self, known: Directory | None) -> Directory:
        stamps = {what: self.accounts.stamps(what) for what in ("names", "panes")}
        if known and known.stamps == stamps:
            return known
        panes: dict[int, list[int]] = {}
        for number, pane in self._session.panes():
            if pane >= self.horizon:
                panes.setdefault(number, []).append(pane)
        if not known or known.stamps["names"] != stamps["names"]:
            known = _read_directory(self._session)
        models = {
            name: replace(model, panes=SortedSet(panes.pop(model.number, [])))
            for name, model in known.models.items()
        }
        if panes and self._session.exclusive:
            raise Damage("a pane belongs to no model")
        return replace(known, models=SortedDict(models), stamps=stamps)

    def refresh(self) -> None:
        """Take in what other writers have added. A ``Model`` that the caller holds stays the one in use."""
        if not self._session.exclusive:
            self.accounts.reread_stamps()
            before, self.directory = self.models, self._current(self.directory)
            for name, model in before.items():
                vars(model).update(vars(self.models[name]))
                self.models[name] = model

    def claim(self) -> None:
        """From now until the commit, no other writer adds a name."""
        if not self._is_claimed:
            self._session.lock("names")
            self.refresh()
            self._is_claimed = True

    def restamp(self, what: str = "names") -> None:
        self.directory.stamps = {**self.directory.stamps, what: self.accounts.restamp(what)}

    @property
    def settings(self) -> Settings:
        return self.directory.settings

    @property
    def models(self) -> SortedDict:
        return self.directory.models

    @property
    def horizon(self) -> int:
        return self.horizons.horizon

    def labelling(self, model: Model) -> Labelling:
        return self.accounts.labelling(model.number)

    def counters(self) -> dict[str, int]:
        waiting = sum(self.labelling(model).waiting for model in self.models.values())
        return {**{name: self.accounts.counters[name] for name in COUNTERS}, "waiting_predictions": waiting}

    def put_settings(self, settings: Settings) -> None:
        self.restamp()
        self.directory.settings = settings
        self._session.put_note("monitor", "settings", settings._asdict())

    # Binnings

    @property
    def binning(self) -> Binning:
        return Binning(self.settings.max_bins, self.settings.pinned_thresholds)

    def binning_at(self, number: int) -> Binning:
        if number not in self.directory.binnings:
            raise Damage("a pane's thresholds are missing")
        return self.directory.binnings[number]

    def binning_number(self, binning: Binning) -> int:
        if binning not in self.directory.binnings.values():
            self.claim()
        binnings = self.directory.binnings
        number = next((number for number, each in binnings.items() if each == binning), len(binnings))
        if number not in binnings:
            self.restamp()
            binnings[number] = binning
            self._session.put_note("layout", str(number), binning)
        return number

    def check_room_for(self, binning: Binning) -> None:
        binnings = self.directory.binnings.values()
        if len(binnings) >= _MAX_BINNINGS and binning not in binnings:
            raise InputValueError("the accumulator needs this monitor's max_bins and pinned_thresholds")

    # Models and slices

    def find(self, name: str) -> Model:
        """One without rows, if the name is new."""
        return self.models.get(name) or Model(name, formats.MAX_MODELS)

    def enrol(self, name: str, classes: tuple[Label, ...] | None) -> Model:
        if name not in self.models:
            self.claim()
        if name not in self.models:
            if (ignored := self.settings.ignore_index) in (classes or ()):
                raise InputValueError(f"classes holds {ignored!r}, which is this monitor's ignore_index")
            model = Model(name, 0, None, classes)
            for other in sorted(self.models.values(), key=lambda other: other.number):
                if model.numbers.stop > other.number:
                    model.number = other.numbers.stop
            if model.numbers.stop > formats.MAX_MODELS:
                raise InputValueError(
                    f"model {name!r} would be one too many: a monitor holds {formats.MAX_MODELS:,}, "
                    "where a multiclass model counts once for each class"
                )
            self.put_model(model)
        if set(classes or ()) != set((model := self.models[name]).classes or ()):
            has = f"has the classes {list(model.classes)!r:.200}" if model.classes else "is binary"
            raise InputValueError(f"model {name!r} {has}: log rows of another kind under another name")
        return model

    def put_model(self, model: Model) -> None:
        self.restamp()
        self.models[model.name] = model
        self._session.put_note("model", model.name, [model.number, model.task, model.classes])

    def drop_model(self, model: Model) -> None:
        """It must have no rows and no slots left."""
        self.restamp()
        self._session.drop_note("model", self.models.pop(model.name).name)
        self.accounts.drop_model(model.number)

    def assign_slots(self, model: Model, slices: Slices, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        """The slot of each of these rows. New combinations take the free ones in their order of arrival."""

        def look_up() -> NDArray[np.int64]:
            found = map(model.slots.get, slices.combinations, itertools.repeat(-1))
            return np.fromiter(found, np.int64, len(slices.combinations))[slices.rows[rows]]

        def room() -> int:
            return max(self.settings.max_slices - len(model.slots) + (OVERFLOWED in model.slots), 0)

        slots = look_up()
        if slots.min() < 0 and (room() or OVERFLOWED not in model.slots):
            self.claim()
            places = dict.fromkeys(slices.rows[np.sort(rows[look_up() < 0])].tolist())
            new = list(dict.fromkeys(slices.combinations[place] for place in places))
            taken = {formats.ALL_SLOTS, formats.OVERFLOW_SLOT, *model.slots.values()}
            free = (slot for slot in itertools.count() if slot not in taken)
            added = dict(zip(new[: room()], free, strict=False))
            if len(added) < len(new) and OVERFLOWED not in model.slots:
                added[OVERFLOWED] = formats.OVERFLOW_SLOT
            if added:
                self.restamp()
                model.slots.update(added)
                self._session.add_notes("slot", {f"{model.number} {at}": each for each, at in added.items()})
            slots = look_up()
        return np.where(slots < 0, formats.OVERFLOW_SLOT, slots)

    def release_slot(self, model: Model, combination: Combination) -> None:
        self.restamp()
        self._session.drop_note("slot", f"{model.number} {model.slots.pop(combination)}")

    # Panes

    def note_panes(self, model: Model, panes: NDArray[np.int64]) -> None:
        changes = panes[grid.run_starts(panes)]
        if new := [pane for pane in set(changes.tolist()) if pane not in model.panes]:
            self.restamp("panes")
            model.panes.update(new)
            self._session.add_panes(model.number, new)

    def drop_panes(self, model: Model, start: int, stop: int) -> None:
        self.restamp("panes")
        del model.panes[model.panes.bisect_left(start) : model.panes.bisect_left(stop)]
        self._session.drop_panes(model.number, start, stop)

    def move_horizon(self, horizon: int) -> None:
        self.restamp("panes")
        self.horizons.horizon = horizon
        self.directory.stamps["panes"] = {}
        self.directory = self._current(self.directory)

    def cut_blocks(self) -> set[int]:
        """The blocks from which retention has taken some panes, so that their roll-ups no longer hold."""
        edges = [self.horizons.kept_from, *(edge for _, edge in self.horizons.fences)]
        return {edge // self.settings.block for edge in edges if edge % self.settings.block}
