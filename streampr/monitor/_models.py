"""``Model``: one model's name, task and classes, and the slices and panes in which it has rows."""

from __future__ import annotations

from dataclasses import dataclass, field

from sortedcontainers import SortedDict, SortedSet

from .._errors import InputValueError
from .._input import Label
from ._backend import formats
from ._columns import Combination, Where

#: Every slice's value for the rows whose combination of slices came after ``max_slices`` others.
OVERFLOW = "__overflow__"


@dataclass
class Model:
    name: str
    number: int
    #: None until it logs predictions.
    task: str | None = None
    #: None for a binary model.
    classes: tuple[Label, ...] | None = None
    slots: dict[Combination, int] = field(default_factory=dict)
    panes: SortedSet = field(default_factory=SortedSet)

    @property
    def numbers(self) -> range:
        """Each class is stored as a binary model of its own."""
        return range(self.number, self.number + len(self.classes or [None]))

    def slice_values(self) -> dict[str, list[str]]:
        names = sorted(
            {name for combination in self.slots if combination != OVERFLOWED for name, _ in combination}
        )
        return {name: sorted({_value(combination, name) for combination in self.slots}) for name in names}

    def check_names(self, names: tuple[str, ...]) -> None:
        known = {name for combination in self.slots for name, _ in combination}
        for name in names:
            if self.panes and name not in known and OVERFLOWED not in self.slots:
                has = ", ".join(map(repr, sorted(known)[:20])) or "none"
                raise InputValueError(f"model {self.name!r} has no slice named {name!r}: it has {has}")

    def slots_in(self, where: Where) -> list[int]:
        return self.groups(where)[()]

    def groups(self, where: Where, by: tuple[str, ...] = ()) -> dict[tuple[str, ...], list[int]]:
        """The slots that match, under their values of ``by``. The whole model is also in ``ALL_SLOTS``."""
        if not where and not by:
            return {(): [formats.ALL_SLOTS]}
        groups: SortedDict = SortedDict({} if by else {(): []})
        for combination, slot in self.slots.items():
            if all(_value(combination, name) in values for name, values in where.items()):
                groups.setdefault(tuple(_value(combination, name) for name in by), []).append(slot)
        return groups


OVERFLOWED: Combination = (("", OVERFLOW),)


def _value(combination: Combination, name: str) -> str:
    return OVERFLOW if combination == OVERFLOWED else dict(combination).get(name, "")
