"""One accumulator for all members of a ``MetricCollection`` that count alike.

torchmetrics shares states only in ``update``: ``forward`` and ``compute`` go to every member, each of which
would count or sync again. Nor does it tell a metric that it is a member. So a metric looks at who is calling.
In a collection's call, the first of a *team* does the work, and leaves it for the others in that ``Round``.
Any other call that would change a shared accumulator first takes a copy, so members never affect each other.
"""

from __future__ import annotations

import inspect
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities.exceptions import TorchMetricsUserError


def calling_collection() -> MetricCollection | None:
    """The collection whose own code called our caller, through ``torch.compiler.disable``."""
    frame: Any = inspect.currentframe()
    frame = frame.f_back.f_back
    while frame.f_back and frame.f_globals["__name__"].startswith("torch."):
        frame = frame.f_back
    return frame.f_locals["self"] if frame.f_globals["__name__"] == MetricCollection.__module__ else None


class Round:
    """One ``update``, ``forward`` or ``compute`` of a collection."""

    __slots__ = ("call", "counted", "merged", "waiting")

    def __init__(self, call: str, names: Any) -> None:
        self.call = call
        self.waiting: set[str] = set(names)
        #: The teams that have counted the batch; in ``forward``, with the accumulator of that batch alone.
        self.counted: dict[int, Any] = {}
        #: For a member's name, the merge over ranks that all of them have agreed it may take.
        self.merged: dict[str, Any] = {}


class Roster:
    """The members of one collection, as they were when the teams were made."""

    def __init__(self, collection: MetricCollection) -> None:
        self.collection = weakref.ref(collection)
        self._live: Any = collection.values(copy_state=False)
        self._all = list(self._live)
        named = collection.items(keep_base=True, copy_state=False)
        self.members = {name: each for name, each in named if isinstance(each, SharingMetric)}
        self.teams: list[list[SharingMetric]] = []
        self.round: Round | None = None
        self.groups: Any = None
        #: The member whose ``update`` serves all, if under those compute groups there is one.
        self.sole_leader: SharingMetric | None = None
        self._followers: dict[str, list[SharingMetric]] = {}

    def has_same_members(self) -> bool:
        return len(self._all) == len(self._live) and all(map(operator.is_, self._all, self._live))

    def followers(self, groups: dict[int, list[str]], leader: str) -> list[SharingMetric]:
        """Those whose ``update`` the collection leaves to ``leader``."""
        if groups is not self.groups:
            self.sole_leader = None
            for first, *others in groups.values():
                strangers = [name for name in others if name not in self.members]
                if first in self.members and strangers:
                    raise TorchMetricsUserError(mixed_group(strangers[0]))
                self._followers[first] = [self.members[name] for name in others if name in self.members]
                if len(self.teams) == 1 and self.members.keys() == {first, *others}:
                    self.sole_leader = self.members[first]
            self.groups = groups
        return self._followers.get(leader, [])


def mixed_group(name: str) -> str:
    return (
        f"{name} gets no rows, as its compute group mixes streampr's metrics with others, which keep another "
        "state. Take them all from streampr.torch, give each kind a group, or leave compute_groups=True"
    )


class SharingMetric(Metric):
    """A metric whose ``accumulator`` may be that of its team."""

    def __init__(self, accumulator: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.accumulator = accumulator
        self._stand_alone()

    def _stand_alone(self) -> None:
        """Start, also from a pickle, without a roster. The next call of a collection makes one."""
        self._roster: Roster | None = None
        self._caller: MetricCollection | None = None
        self._name, self._team = "", 0
        self._is_shared: bool = self.__dict__.get("_is_shared", False)
        #: False unless it is known that no compute group keeps the rows from this metric.
        self._gets_rows: bool = self.__dict__.get("_gets_rows", False)
        #: The one registered state. A collection makes a compute group of those whose tokens are equal.
        self._token: torch.Tensor
        if "_token" not in self.__dict__:
            self.add_state("_token", torch.tensor(math.nan, device="cpu"))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_roster": None, "_caller": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._stand_alone()

    def __setattr__(self, name: str, value: Any) -> None:
        # A collection sets these on every member at every batch, and Module's checks cost more than a count.
        if name in ("_computed", "_token", "_update_count"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _recipe(self) -> Any:
        """Equal for two metrics only if they count any batch alike. None never shares."""
        return None

    @torch.compiler.disable
    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """A collection calls this just before a member's ``update`` or ``forward``."""
        self.__dict__["_caller"] = calling_collection()
        return super()._filter_kwargs(**kwargs) if kwargs else kwargs

    def _own_accumulator(self) -> None:
        if self._is_shared:
            self.accumulator, self._is_shared = self.accumulator.copy(), False

    def _take_turn(self, collection: MetricCollection, call: str) -> Round:
        roster = self._roster
        if roster is None or roster.collection() is not collection:
            roster = self._make_teams(collection)
        current = roster.round
        # Members are called in a fixed order, so one that has had its turn begins the next round.
        if current is None or current.call != call or self._name not in current.waiting:
            if not self._is_current(roster):
                roster = self._make_teams(collection)
            current = Round(call, roster.members)
        current.waiting.discard(self._name)
        roster.round = current if current.waiting else None
        return current

    @staticmethod
    def _is_current(roster: Roster) -> bool:
        for team in roster.teams:
            shared = team[0].accumulator
            for member in team:
                if member.accumulator is not shared or member._roster is not roster:
                    return False
        return roster.has_same_members()

    @staticmethod
    def _make_teams(collection: MetricCollection) -> Roster:
        roster, groups = Roster(collection), collection.compute_groups.values()
        for member in roster.members.values():
            team = next((team for team in roster.teams if groups and team[0]._counts_like(member)), None)
            if team is None:
                roster.teams.append(team := [])
            team.append(member)
        for number, team in enumerate(roster.teams):
            team[0]._own_accumulator()  # an earlier team may have had others in it
            token = torch.tensor(float(number), device="cpu")
            for member in team:
                member.accumulator, member._is_shared = team[0].accumulator, len(team) > 1
                member._roster, member._team, member._token = roster, number, token
        led_by_others = {name for group in groups if group[0] not in roster.members for name in group}
        for name, member in roster.members.items():
            member._name, member._gets_rows = name, name not in led_by_others
        return roster

    def _counts_like(self, other: SharingMetric) -> bool:
        recipe = self._recipe()
        if recipe is None or recipe != other._recipe():
            return False
        if self.accumulator is other.accumulator or (self._is_empty() and other._is_empty()):
            return True
        return self.accumulator == other.accumulator

    def _is_empty(self) -> bool:
        """True only if it is. It spares comparing bytes after every reset."""
        return False

    def _update_team(self, update: Callable[..., None], args: Any, kwargs: Any) -> None:
        """Count a batch once for this metric's team, and once for each other team in its compute group."""
        collection, self.__dict__["_caller"] = self._caller, None
        if collection is None:
            self._own_accumulator()
            return update(*args, **kwargs)
        roster = self._roster
        if (
            roster
            and roster.sole_leader is self
            and roster.collection() is collection
            and roster.groups is collection.compute_groups
            and self._is_current(roster)
        ):  # the usual case, in which nobody else is called and so no round is needed
            roster.round = None
            return update(*args, **kwargs)
        counted = self._take_turn(collection, "update").counted
        assert self._roster is not None
        for member in (self, *self._roster.followers(collection.compute_groups, self._name)):
            if member._team not in counted:
                type(member).update(member, *args, **kwargs)
                counted[member._team] = None

    def _may_share_sync(self, current: Round | None) -> list[str]:
        """The names of the teammates that are still to be called, and would sync the same way."""
        if current is None or self._roster is None:
            return []
        return [
            member._name
            for member in self._roster.teams[self._team]
            if member._name in current.waiting
            and (member.process_group, member.dist_sync_fn) == (self.process_group, self.dist_sync_fn)
        ]
