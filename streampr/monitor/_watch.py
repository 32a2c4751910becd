"""``Watch``: one rule on one snapshot. It reads each slice's rows, and from them the figure and its limit."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from .._errors import InputValueError
from .._measures import comparison, drift, shortfall
from ._columns import read_where
from ._comparison import Pairing, check_comparable, pair_up
from ._joined import joined_rows
from ._ranges import Range
from ._references import read_reference, rule_in_panes
from ._reports import drift_of, expected_of
from ._rules import LABELLED_METRICS, AlertRule
from ._samples import Sample, Scope, Values, class_names, columns_of, nothing
from ._view import View

_WITNESS_PANES, _WITNESS_ROWS = 4, 20_000


class Evidence(NamedTuple):
    """All that one slice is judged on."""

    window: Sample
    reference: Sample | None = None
    pairing: Pairing | None = None


class Watch:
    def __init__(self, view: View, rule: AlertRule, at: float) -> None:
        settings = view.catalog.settings
        self.view, self.rule, self.pane, self._at = view, rule, settings.pane, at
        self.model, self.by = view.catalog.find(rule.model), tuple(rule.by or ())
        self.names = class_names(self.model, rule.class_name)
        self.panes, self.period = rule_in_panes(rule, settings.pane)
        self.needs_labels = rule.metric in LABELLED_METRICS
        self.delay = (settings.negative_after or 0) * self.needs_labels if rule.delay is None else rule.delay
        self.span = self.span_after(self.delay)

    def span_after(self, delay: int) -> Range:
        stop = int((self._at - delay) // self.pane)
        return stop - self.panes, stop

    def scope(self, values: Values = ()) -> Scope:
        """The rule's rows, or those of one of its slices."""
        own = {name: (value,) for name, value in zip(self.by, values, strict=False)}
        return Scope(self.view, self.model, {**read_where(self.rule.where), **own}, self.names)

    @cached_property
    def mismatch(self) -> str | None:
        """A name in the rule that the rows do not have: it is misspelt, or they have yet to come."""
        rule, models = self.rule, self.view.catalog.models
        names = [name for name in (rule.model, rule.reference_model, rule.baseline) if name is not None]
        for name in names:
            if name not in models:
                return f"There is no model named {name!r}."
        try:
            self.model.check_names((*(rule.where or ()), *self.by))
            for name in names:
                check_comparable(models[name], self.model)
                columns_of(models[name], self.names)
        except InputValueError as error:
            return f"The {error}."
        return None

    # Reading

    def read(self, span: Range) -> dict[Values, Evidence]:
        # A rule without slices still has a status, or nothing would show that it watches nothing.
        groups = self.model.groups(self.scope().where, self.by) or {(): []}
        if self.mismatch:
            return {values: Evidence(nothing(1)) for values in groups}
        return {
            values: Evidence(sample, self._reference(values), self._pairing(values, span))
            for values, sample in zip(groups, self.scope().read(groups.values(), [span]), strict=True)
        }

    @cached_property
    def _references(self) -> dict[Values, Sample]:
        return (read_reference(self.view, self.period, self.names) if self.period else None) or {}

    def _reference(self, values: Values) -> Sample | None:
        return self._references.get(values, nothing(len(self.names or "1"))) if self.period else None

    def _pairing(self, values: Values, span: Range) -> Pairing | None:
        rule = self.rule
        if rule.baseline is None:
            return None
        return pair_up(
            self.scope(values), rule.baseline, span, rule.metric, [rule.threshold] * 2, thrifty=True
        )

    def with_ties(self, evidence: Evidence) -> Evidence:
        """For wide bounds: bins count as one repeated score where finer rows of the model show that."""
        window, reference, pairing = evidence

        def witnesses() -> Iterator[Sample]:
            yield from filter(None, (window, reference))
            yield from self._newest_panes
            yield self._joined_rows

        return (
            evidence
            if pairing
            else Evidence(window.with_ties(witnesses), reference and reference.with_ties(witnesses))
        )

    @cached_property
    def _newest_panes(self) -> list[Sample]:
        newest = islice(reversed(self.model.panes), _WITNESS_PANES)
        return [self.scope()._replace(where={}).sample((pane, pane + 1)) for pane in newest]

    @cached_property
    def _joined_rows(self) -> Sample:
        joined = joined_rows(self.view, [(self.model, self.model.slots_in({}))], self.span, _WITNESS_ROWS)
        states = [joined.state(0, column) for column in columns_of(self.model, self.names)]
        return Sample.of(states, states)

    # The figure

    def figure(self, evidence: Evidence, risk: float) -> shortfall.Reading:
        """``risk`` is that of sampling past the interval on one side."""
        rule, level, (window, reference, pairing) = self.rule, 1 - 2 * risk, evidence
        if self.mismatch:
            return shortfall.UNKNOWN
        if pairing:
            found = comparison.difference(*pairing.spreads)
            (lower, upper), least, most = found.interval(level), found.least, found.most
            return shortfall.Reading(found.estimate, least, most, least - lower, upper - most)
        if self.needs_labels:
            return window.measure(rule.metric, rule.threshold, level)
        if reference is None:
            return shortfall.Reading.exactly(window.coverage.predictions)
        if rule.ceiling is not None:
            return drift.reading(drift_of(window, reference), rule.metric, risk / len(window.scored))
        return shortfall.mean(
            [each.average_precision for each in expected_of(window, reference, None, level)]
        )

    def limit(self, evidence: Evidence, risk: float) -> shortfall.Reading:
        rule = self.rule
        for fixed in (rule.floor, rule.ceiling, None if rule.baseline is None else 0.0 - rule.tolerance):
            if fixed is not None:
                return shortfall.Reading.exactly(fixed)
        if evidence.reference is None:
            return shortfall.UNKNOWN
        limit = evidence.reference.measure(rule.metric, rule.threshold, 1 - 2 * risk).less(rule.tolerance)
        # The estimate's own interval already has the reference's sampling error.
        return limit if self.needs_labels else limit._replace(down=0.0, up=0.0)
