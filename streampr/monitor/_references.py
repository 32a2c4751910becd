"""Reference periods. Those of the alert rules are copied before retention takes their panes."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from .._accumulators import PRAccumulator, from_bytes, from_states, state_of
from .._histogram import State
from ._columns import Where
from ._ranges import Range, edge
from ._storage import View
from ._sums import PaneSum

Values = tuple[str, ...]


class Period(NamedTuple):
    model: str
    span: Range
    where: Where
    by: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()[:32]


class Reference(NamedTuple):
    labelled: State
    scored: State


def period_span(times: tuple[float, float], pane: int) -> Range:
    return edge(times[0], "the reference's start", pane), edge(times[1], "the reference's end", pane)


def _encode(state: State) -> str:
    return base64.b64encode(from_states(PRAccumulator, [state]).to_bytes()).decode()


def _decode(text: str) -> State:
    return state_of(from_bytes(base64.b64decode(text)))


def _from_panes(view: View, period: Period) -> Iterator[tuple[Values, PaneSum]]:
    model = view.catalog.find(period.model)
    groups = model.groups(period.where, period.by)
    return zip(groups, view.panes.read(model, list(groups.values()), [period.span]), strict=True)


def read_reference(view: View, period: Period) -> dict[Values, Reference] | None:
    """Each slice's rows in the period. None if retention has cut it and there is no copy."""
    copy = view.session.note("reference", period.key)
    if copy is not None:
        return {tuple(values): Reference(*map(_decode, states)) for values, *states in copy}
    if period.span[0] < view.catalog.horizon:
        return None
    return {values: Reference(each.labelled(), each.scored()) for values, each in _from_panes(view, period)}


def keep_reference(view: View, period: Period, horizon: int) -> None:
    """Copy the period if moving the horizon here is about to cut it."""
    if view.catalog.horizon <= period.span[0] < horizon:
        slices = read_reference(view, period) or {}
        if any(len(reference.scored.keys) for reference in slices.values()):
            copy = [(values, *map(_encode, reference)) for values, reference in slices.items()]
            view.session.put_note("reference", period.key, copy)
