"""Feeds the rows of files to accumulators, and gives a result for each model and group."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import GroupedPRAccumulator, MulticlassPRAccumulator, PRAccumulator
from .._accumulators import from_states, grouped, options_of, state_of
from .._errors import InputValueError
from .._histogram import State
from .._measures import summaries
from .results import Result
from .roles import Roles

#: Curves in all: groups times models or classes.
MAX_CURVES = 100_000


def _natural(name: str) -> tuple[Any, ...]:
    """Sorts "fold 2" before "fold 10", and the empty group last."""
    parts = enumerate(re.split(r"(\d+)", name))
    return not name, [int(part) if i % 2 else part.casefold() for i, part in parts], name


def _keys(roles: Roles, group: str | None = None) -> list[dict[str, str]]:
    """Of the results of one group."""
    keys = [{}] if roles.classes else [{"score": column.name} for column in roles.scores]
    return keys if group is None else [{**each, "group": group} for each in keys]


def _restored(kind: Any, states: list[State], like: Any, roles: Roles) -> Any:
    """The rows came as booleans, but a saved state must merge only with one of the same pos_label."""
    return from_states(kind, states, options_of(like)._replace(pos_label=roles.pos_label()))


def _whole(roles: Roles) -> list[Result]:
    options, classes = roles.options(), roles.classes
    models: list[Any] = [
        MulticlassPRAccumulator(len(classes), **options) if classes else PRAccumulator(**options)
        for _ in _keys(roles)
    ]
    for labels, scores, weights, _ in roles.rows():
        for model, values in zip(models, [np.column_stack(scores)] if classes else scores, strict=True):
            model.update(labels, values, weights)
    if roles.pos_label() is not None:
        models = [_restored(PRAccumulator, [state_of(model)], model, roles) for model in models]
    return [Result(*pair, classes, roles.unmatched) for pair in zip(models, _keys(roles), strict=True)]


def _by_group(roles: Roles) -> Iterator[Result]:
    """Each score column has its own groups. That of a class counts its rows against the rest."""
    options, classes, names = roles.options(), roles.classes, roles.group.names
    if classes:
        options["max_bins"] = MulticlassPRAccumulator(len(classes), **options).max_bins
    columns = [GroupedPRAccumulator(**options) for _ in roles.scores]
    for labels, scores, weights, codes in roles.rows():
        if len(names) * len(columns) > MAX_CURVES:
            raise InputValueError(f"--by: groups times score columns may be {MAX_CURVES:,} at most")
        for number, values in enumerate(np.column_stack(scores).T if classes else scores):
            columns[number].update(labels == number if classes else labels, values, weights, group=codes)
    found, states, aps = zip(*map(grouped.group_states, columns), strict=True)
    known = [
        {} if classes or roles.weight else summaries.summarise(*pair)
        for pair in zip(states, aps, strict=True)
    ]
    for place, code in sorted(enumerate(found[0]), key=lambda each: _natural(names[each[1]])):
        own = [column[place] for column in states]
        for number, keys in enumerate(_keys(roles, names[code])):
            kind, parts = (MulticlassPRAccumulator, own) if classes else (PRAccumulator, [own[number]])
            make = partial(_restored, kind, parts, columns[0], roles)
            yield Result(make, keys, classes, roles.unmatched, known[number].get(place))


def evaluate(roles: Roles) -> list[Result]:
    return list(_by_group(roles)) if roles.group else _whole(roles)
