"""Checking the alert rules: each slice's stored status, and from changes of state to events."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from .._errors import InputTypeError, InputValueError
from . import _silences as silences
from ._causes import NO_CAUSE, cause_of
from ._reports import Report, times
from ._rules import AlertRule
from ._storage import Storage
from ._verdicts import CANNOT_JUDGE, FIRING, LABELS_STALLED, NOT_ENOUGH_DATA, judge, obstacles
from ._view import View
from ._watch import Watch

MAX_RULES = 1_000
#: Someone is told when an alert begins in one of these states, and when it is removed in one.
_ALARMS = (FIRING, LABELS_STALLED, CANNOT_JUDGE)
#: A cause takes many windows to find. If more slices than this fall at one check, the rest get theirs later.
_CAUSES_AT_ONCE = 10
_OF_THE_RULE = (
    "model",
    "metric",
    "threshold",
    "class_name",
    "baseline",
    "where",
    "reference",
    "reference_model",
)
#: Stored with a status, but not shown: it has fired and not cleared; its window overlaps the last one; the
#: state that was last announced; the end of the window in which its cause was sought.
_PRIVATE = ("latched", "sliding", "told", "explained")


def checked_rules(rules: Any) -> tuple[AlertRule, ...]:
    rules = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    if len(rules) > MAX_RULES:
        raise InputValueError(f"alerts has {len(rules):,} rules: the limit is {MAX_RULES:,}")
    names = set()
    for rule in rules:
        if not isinstance(rule, AlertRule):
            raise InputTypeError(f"alerts holds {rule!r:.80}: pass a list of AlertRule")
        if rule.name in names:
            raise InputValueError(f"two alerts are named {rule.name!r}: each needs a name of its own")
        names.add(rule.name)
    return rules


def public(status: Report, in_force: list[Report]) -> Report:
    shown = {name: value for name, value in status.items() if name not in _PRIVATE}
    # Those that an earlier release stored lack some keys.
    lacking: dict[str, Any] = {**dict.fromkeys((*_OF_THE_RULE, *NO_CAUSE)), "leading_slices": []}
    return {**shown, **lacking, **shown, "silenced_until": silences.silenced_until(status, in_force)}


def check(storage: Storage, at: float, now: float) -> list[Report]:
    """Judge every rule on a snapshot, and only then hold up writers to store and log the changes."""
    with storage.snapshot(now) as view:
        seen, rules = view.session.notes("alert"), storage.rules
        found = {rule.name: _check_rule(view, rule, seen.get(rule.name, []), at, now) for rule in rules}
    events = []
    with storage.writing(exclusive=True) as view:
        stored, in_force = view.session.notes("alert"), silences.in_force(view, now)
        for name in {**found, **stored}:
            # Otherwise another check came between, and has told of the same changes.
            if stored.get(name) == seen.get(name):
                events += _record(view, name, stored.get(name, []), found.get(name), in_force, now)
    return events


def _identity(status: Report) -> tuple[Any, ...]:
    return status["model"], *status["slice"].items()


def _told(status: Report) -> str | None:
    return status.get("told", status.get("state"))


def _record(
    view: View, name: str, old: list[Report], new: list[Report] | None, in_force: list[Report], now: float
) -> list[Report]:
    """Store one rule's statuses, and log what has changed since each was last announced."""
    before, changes = {_identity(status): status for status in old}, []
    for status in new or ():
        status["told"] = previous = _told(before.pop(_identity(status), {}))
        if silences.silenced_until(status, in_force) is None:
            status["told"] = status["state"]
            if status["state"] != previous and (previous or status["state"] in _ALARMS):
                changes.append((status, previous))
    # An alarm whose slice or rule is gone must still be seen to end.
    reason = "The rule was removed." if new is None else "The slice has no rows any more."
    ended = {"state": NOT_ENOUGH_DATA, "reason": reason, "since": now, "checked": now, **NO_CAUSE}
    changes += [
        ({**status, **ended}, _told(status)) for status in before.values() if _told(status) in _ALARMS
    ]
    if new is None:
        view.session.drop_note("alert", name)
    else:
        view.session.put_note("alert", name, new)
    return [
        view.session.append_log("alert", {**public(status, []), "previous": previous, "time": now})
        for status, previous in changes
    ]


def _check_rule(view: View, rule: AlertRule, old: list[Report], at: float, now: float) -> list[Report]:
    watch = Watch(view, rule, at)
    slices, window = watch.read(watch.span), times(watch.span, watch.pane)
    named = {values: dict(zip(watch.by, values, strict=False)) for values in slices}
    known = {_identity(status): status for status in old}
    before = {values: known.get((rule.model, *named[values].items()), {}) for values in slices}
    in_the_way = obstacles(watch, slices, {values: last.get("state") for values, last in before.items()}, now)
    # The risk of a false alarm is shared among the slices that can be judged. A window that slides on
    # by less than its length looks at the same rows again, and so gets half.
    last = old[0] if old else {"end": window["start"]}
    sliding = last["sliding"] if last["end"] == window["end"] else last["end"] > window["start"]
    risk = rule.false_alarm_rate / max(list(in_the_way.values()).count(None), 1) / (2 if sliding else 1)
    about = json.loads(json.dumps({name: getattr(rule, name) for name in _OF_THE_RULE}))
    statuses, causes_left = [], _CAUSES_AT_ONCE
    for values, evidence in slices.items():
        last = before[values]
        status = judge(watch, evidence, in_the_way[values], risk, last.get("latched", False))
        explained = last.get("explained") if status["state"] == FIRING else None
        cause = NO_CAUSE if explained is None else {name: last[name] for name in NO_CAUSE}
        if status["state"] == FIRING and causes_left and (explained is None or explained <= window["start"]):
            found, explained = cause_of(watch, values, evidence, status["limit"]), window["end"]
            # An onset that now lies before all the steps is still known from the last time.
            cause = found if found["onset"] is not None or cause["onset"] is None else cause
            causes_left -= 1
        statuses.append(
            {
                "rule": rule.name,
                **about,
                "slice": named[values],
                **status,
                **cause,
                "n_positive": evidence.window.n_positive,
                "label_coverage": evidence.window.coverage.share,
                **window,
                "since": last["since"] if last.get("state") == status["state"] else now,
                "checked": now,
                "sliding": sliding,
                "explained": explained,
            }
        )
    return statuses
