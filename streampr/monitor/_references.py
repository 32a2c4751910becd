"""Reference periods. Those of the alert rules are copied before retention takes their panes."""

from __future__ import annotations

import base64
import hashlib
import json
from typing import Any, NamedTuple

from .._accumulators import PRAccumulator, from_bytes, from_states, state_of
from .._errors import InputValueError
from .._histogram import State
from ._columns import Where, read_where
from ._ranges import Range, edge, whole_panes
from ._rules import AlertRule
from ._samples import Sample, Scope, Values, class_names, columns_of
from ._times import spell_duration, spell_time
from ._view import View

_COPY_VERSION = 2


class Period(NamedTuple):
    model: str
    span: Range
    where: Where
    by: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()[:32]


def period_span(times: tuple[float, float], pane: int) -> Range:
    return edge(times[0], "the reference's start", pane), edge(times[1], "the reference's end", pane)


def rule_in_panes(rule: AlertRule, pane: int) -> tuple[int, Period | None]:
    """The length of the rule's window, and its reference."""
    try:
        period = None
        if rule.reference is not None:
            model, span = rule.reference_model or rule.model, period_span(rule.reference, pane)
            period = Period(model, span, read_where(rule.where), tuple(rule.by or ()))
        return whole_panes(spell_duration(rule.window), "window", pane), period
    except InputValueError as error:
        raise InputValueError(f"alert {rule.name!r}: {error}") from None


def _encode(states: list[State]) -> list[str]:
    return [base64.b64encode(from_states(PRAccumulator, [state]).to_bytes()).decode() for state in states]


def _from_copy(copy: Any, columns: list[int]) -> dict[Values, Sample]:
    def decode(texts: list[str]) -> list[State]:
        return [state_of(from_bytes(base64.b64decode(texts[column]))) for column in columns]

    # Version 1 was the bare list, with one state on each side.
    slices = copy["slices"] if isinstance(copy, dict) else [(values, [a], [b]) for values, a, b in copy]
    return {tuple(values): Sample.of(decode(labelled), decode(scored)) for values, labelled, scored in slices}


def read_reference(view: View, period: Period, names: tuple[str, ...] | None) -> dict[Values, Sample] | None:
    """Each slice's rows in the period. None if retention has cut it and there is no copy."""
    model, copy = view.catalog.find(period.model), view.session.note("reference", period.key)
    if names is None and model.classes:
        raise InputValueError(f"model {model.name!r} has classes, so it is no reference for a binary one")
    if copy is not None:
        return _from_copy(copy, columns_of(model, names))
    if period.span[0] < view.catalog.horizon:
        return None
    return {
        values: Sample.of(each.labelled, each.scored, each.coverage)
        for values, each in Scope(view, model, period.where, names).slices(period.by, period.span)
    }


def needed_reference(scope: Scope, period: Period) -> dict[Values, Sample]:
    """Likewise for a query. A chart asks for the same one at every step, so the last is kept."""
    view, names = scope.view, scope.names
    asked, slices = view.cache.get("reference", (None, None))
    if asked != (period, names):
        slices = read_reference(view, period, names)
        view.cache["reference"] = (period, names), slices
    if slices is None:
        kept = spell_time(view.catalog.horizon * view.catalog.settings.pane)
        raise InputValueError(
            f"the reference begins before {kept}, and retention has dropped what lay there: "
            "pass a later period, or to drift() and estimate() an accumulator saved from window()"
        )
    return slices


def keep_reference(view: View, rule: AlertRule, horizon: int) -> None:
    """Copy the rule's period if moving the horizon here is about to cut it."""
    sliced = rule_in_panes(rule, view.catalog.settings.pane)[1]
    if sliced is None or not view.catalog.horizon <= sliced.span[0] < horizon:
        return
    # drift() and estimate() ask for the slices together.
    for period in [sliced, sliced._replace(by=())] if sliced.by else [sliced]:
        slices = read_reference(view, period, class_names(view.catalog.find(period.model))) or {}
        if any(len(each.scored[0].keys) for each in slices.values()):
            states = [
                (values, _encode(each.labelled), _encode(each.scored)) for values, each in slices.items()
            ]
            copy = {"version": _COPY_VERSION, "model": period.model, "span": period.span, "slices": states}
            view.session.put_note("reference", period.key, copy)
