"""Checking the alert rules: from each slice's window to its state, and from changes of state to events.

An alert fires when the evidence is strong and clears only when it has become weak, so it does not flap.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._errors import InputTypeError, InputValueError
from .._histogram import State
from .._input import checked_pins
from .._measures import Counts, defined, shortfall
from ._columns import read_where
from ._ranges import Range, whole_panes
from ._references import Period, Values, keep_reference, period_span, read_reference
from ._reports import Report, times
from ._rules import AlertRule
from ._settings import Settings
from ._storage import Storage, View
from ._sums import Coverage
from ._times import spell_duration, spell_time

MAX_RULES = 1_000
OK, FIRING, NOT_ENOUGH_DATA, LABELS_STALLED = "ok", "firing", "not_enough_data", "labels_stalled"
#: A firing alert clears once the limit is within about 1.3 standard errors.
_CLEARING_RISK = 0.1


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


class Watch(NamedTuple):
    """A rule, with its times in the panes of one monitor."""

    rule: AlertRule
    panes: int
    period: Period | None

    @classmethod
    def of(cls, rule: AlertRule, pane: int) -> Watch:
        try:
            period = None
            if rule.reference is not None:
                span = period_span(rule.reference, pane)
                period = Period(
                    rule.reference_model or rule.model, span, read_where(rule.where), tuple(rule.by or ())
                )
            return cls(rule, whole_panes(spell_duration(rule.window), "window", pane), period)
        except InputValueError as error:
            raise InputValueError(f"alert {rule.name!r}: {error}") from None


def fit_to_rules(settings: Settings, rules: tuple[AlertRule, ...]) -> Settings:
    """The settings with the rules' thresholds pinned, if the rules suit their pane."""
    for rule in rules:
        Watch.of(rule, settings.pane)
    thresholds = {rule.threshold for rule in rules if rule.threshold is not None}
    return settings._replace(pinned_thresholds=checked_pins(thresholds.union(settings.pinned_thresholds)))


class _Slice(NamedTuple):
    counts: Counts
    coverage: Coverage
    reference: Counts | None
    before: Report  # the last status, or nothing


class Alerts:
    def __init__(self, storage: Storage, rules: tuple[AlertRule, ...]) -> None:
        self._watches = [Watch.of(rule, storage.settings.pane) for rule in rules]

    def keep_references(self, view: View, horizon: int) -> None:
        for watch in self._watches:
            if watch.period:
                keep_reference(view, watch.period, horizon)
            if watch.period and watch.period.by:  # drift() and estimate() ask for the slices together
                keep_reference(view, watch.period._replace(by=()), horizon)

    def statuses(self, view: View) -> list[Report]:
        return [_public(status) for statuses in view.session.notes("alert").values() for status in statuses]

    def check(self, view: View, at: float, now: float) -> list[Report]:
        """Judge every rule, store the statuses, and log and return the changes."""
        database = view.session
        stored, events = database.notes("alert"), []
        for watch in self._watches:
            before = {_identity(status): status for status in stored.pop(watch.rule.name, ())}
            statuses = self._check_rule(view, watch, before, at, now)
            database.put_note("alert", watch.rule.name, statuses)
            changes = [(status, before.pop(_identity(status), {}).get("state")) for status in statuses]
            events += changes + _retired(before.values(), "The slice has no rows any more.", now)
        for name, statuses in stored.items():
            database.drop_note("alert", name)
            events += _retired(statuses, "The rule was removed.", now)
        return [
            database.append_log("alert", {**_public(status), "previous": previous, "time": now})
            for status, previous in events
            if status["state"] != previous and (previous or status["state"] in (FIRING, LABELS_STALLED))
        ]

    def _check_rule(
        self, view: View, watch: Watch, before: dict[Any, Report], at: float, now: float
    ) -> list[Report]:
        rule, catalog = watch.rule, view.catalog
        delay = (catalog.settings.negative_after or 0) if rule.delay is None else rule.delay
        stop = int((at - delay) // catalog.settings.pane)
        span = stop - watch.panes, stop
        slices = self._read_slices(view, watch, span, before)
        mismatch = self._mismatch(view, rule)
        shortages = {values: mismatch or _shortage(rule, each) for values, each in slices.items()}
        window = times(span, catalog.settings.pane)
        # The risk of a false alarm is shared among the slices that can be judged. A window that slides on
        # by less than its length looks at the same rows again, and so gets half.
        last = next(iter(before.values()), None)
        sliding = last is not None and (
            last["sliding"] if last["end"] == window["end"] else last["end"] > window["start"]
        )
        judged = sum(reason is None for reason in shortages.values())
        risk = rule.false_alarm_rate / max(judged, 1) / (2 if sliding else 1)
        stall, statuses = self._stall(view, rule, now), []
        for values, each in slices.items():
            verdict, firing = _judge(rule, each, risk), each.before.get("latched", False)
            if stall or shortages[values]:
                state, reason = (LABELS_STALLED, stall) if stall else (NOT_ENOUGH_DATA, shortages[values])
            else:
                firing = verdict.is_below or (firing and _judge(rule, each, _CLEARING_RISK).is_below)
                state, reason = FIRING if firing else OK, _explain(rule, verdict, firing)
            figures = {name: defined(getattr(verdict, name)) for name in ("value", "lower", "upper", "limit")}
            statuses.append(
                {
                    "rule": rule.name,
                    "model": rule.model,
                    "metric": rule.metric,
                    "threshold": rule.threshold,
                    "slice": dict(zip(rule.by or (), values, strict=False)),
                    "state": state,
                    "reason": reason,
                    **figures,
                    "n_positive": each.counts.n_positive,
                    "label_coverage": each.coverage.share,
                    **window,
                    "since": each.before["since"] if each.before.get("state") == state else now,
                    "checked": now,
                    "latched": firing,
                    "sliding": sliding,
                }
            )
        return statuses

    def _read_slices(
        self, view: View, watch: Watch, span: Range, before: dict[Any, Report]
    ) -> dict[Values, _Slice]:
        rule = watch.rule
        model, by = view.catalog.find(rule.model), tuple(rule.by or ())
        # A rule without slices still has a status, or nothing would show that it watches nothing.
        groups = model.groups(read_where(rule.where), by) or {(): []}
        references = (read_reference(view, watch.period) if watch.period else None) or {}
        slices = {}
        for values, tally in zip(groups, view.panes.read(model, list(groups.values()), [span]), strict=True):
            reference = None
            if watch.period:
                reference = Counts(references[values].labelled if values in references else State(None))
            last = before.get((rule.model, *zip(by, values, strict=False)), {})
            slices[values] = _Slice(Counts(tally.labelled()), tally.coverage(), reference, last)
        return slices

    def _mismatch(self, view: View, rule: AlertRule) -> str | None:
        """A name in the rule that the rows do not have: it is misspelt, or they have yet to come."""
        for name in (rule.model, rule.reference_model):
            if name is not None and name not in view.catalog.models:
                return f"There is no model named {name!r}."
        try:
            view.catalog.models[rule.model].check_names((*(rule.where or ()), *(rule.by or ())))
        except InputValueError as error:
            return f"The {error}."
        return None

    def _stall(self, view: View, rule: AlertRule, now: float) -> str | None:
        model = view.catalog.models.get(rule.model)
        if model is None or rule.stalled_after is None:
            return None
        labelling = view.catalog.labelling(model)
        if (
            not labelling.waiting
            or labelling.quiet_since is None
            or now - labelling.quiet_since < rule.stalled_after
        ):
            return None
        since = spell_time(int(labelling.quiet_since))
        return f"No label has come since {since}, and {labelling.waiting:,} predictions wait for one."


def _judge(rule: AlertRule, each: _Slice, risk: float) -> shortfall.Judgement:
    limit = each.reference or rule.floor or 0.0
    return shortfall.judge(each.counts, rule.metric, rule.threshold, limit, rule.tolerance, risk)


def _identity(status: Report) -> tuple[Any, ...]:
    return status["model"], *status["slice"].items()


def _public(status: Report) -> Report:
    return {name: value for name, value in status.items() if name not in ("latched", "sliding")}


def _retired(statuses: Iterable[Report], reason: str, now: float) -> list[tuple[Report, str]]:
    """An alarm whose slice or rule is gone must still be seen to end."""
    ended = {"state": NOT_ENOUGH_DATA, "reason": reason, "since": now, "checked": now}
    return [
        ({**each, **ended}, each["state"]) for each in statuses if each["state"] in (FIRING, LABELS_STALLED)
    ]


def _shortage(rule: AlertRule, each: _Slice) -> str | None:
    """Why the slice cannot be judged. One that is being judged stays so down to half of the minimum."""
    slack = 0.5 if each.before.get("state") in (OK, FIRING) else 1.0
    for whose, counts in (("window", each.counts), ("reference", each.reference)):
        if counts is not None:
            positives, flagged = shortfall.sample_size(counts, rule.threshold)
            if positives < rule.min_positives * slack:
                return f"The {whose} has {positives:,.0f} positives, and {rule.min_positives:,} are needed."
            if rule.metric == "precision" and not flagged:
                return f"The {whose} has no labelled row with a score of {rule.threshold:g} or more."
    share = each.coverage.share or 0.0
    if share < rule.min_coverage * (0.9 if slack < 1 else 1):
        return (
            f"{share:.1%} of the window's predictions have a label, and {rule.min_coverage:.1%} are needed."
        )
    return None


def _explain(rule: AlertRule, verdict: shortfall.Judgement, firing: bool) -> str:
    what = rule.metric.replace("_", " ").capitalize() + (
        "" if rule.threshold is None else f" at {rule.threshold:g}"
    )
    limit = (
        "the floor"
        if rule.reference is None
        else "the reference" + " less its tolerance" * bool(rule.tolerance)
    )
    how = "below" if verdict.is_below else "not yet back at" if firing else "not clearly below"
    return (
        f"{what} is {verdict.value:.3f} ({verdict.lower:.3f} to {verdict.upper:.3f}), "
        f"{how if verdict.value < verdict.limit else 'at or above'} {limit}, {verdict.limit:.3f}."
    )
