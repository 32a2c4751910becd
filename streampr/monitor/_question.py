"""``Question``: a query's checked arguments on the snapshot that answers it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import MulticlassPRAccumulator, PRAccumulator
from .._accumulators import from_states, states_of
from .._errors import InputTypeError
from . import _reports as reports
from ._causes import changes_since
from ._columns import as_name, as_text
from ._ranges import Range
from ._references import Period, needed_reference, period_span
from ._reports import Report
from ._rules import read_period
from ._samples import Sample, Scope

Reference = tuple[Any, Any] | PRAccumulator | MulticlassPRAccumulator


class Question(NamedTuple):
    scope: Scope
    #: None if no range is given and no rows are kept.
    span: Range | None
    is_of_one_class: bool
    now: float

    @property
    def pane(self) -> int:
        return self.scope.view.catalog.settings.pane

    @property
    def panes(self) -> Range:
        return self.span or (0, 0)

    def accumulator(self) -> PRAccumulator | MulticlassPRAccumulator:
        states, classes = self.scope.sample(self.panes).labelled, self.scope.model.classes
        options = self.scope.view.catalog.settings.accumulator
        if classes:
            options = options._replace(pos_label=None, ignore_index=None)
            if not self.is_of_one_class:
                return from_states(MulticlassPRAccumulator, states, options, classes=classes)
        return from_states(PRAccumulator, states, options)

    def _report(self, sample: Sample, span: Range | None, threshold: float | None) -> Report:
        classes = None if self.is_of_one_class else self.scope.names
        return reports.performance(sample, classes, span, self.pane, self.now, threshold)

    def report(self, threshold: float | None) -> Report:
        return self._report(self.scope.sample(self.panes), self.span, threshold)

    def history(self, steps: Sequence[Range], threshold: float | None) -> list[Report]:
        samples = self.scope.series(steps)
        return [self._report(sample, step, threshold) for step, sample in zip(steps, samples, strict=True)]

    def by_slice(
        self, by: tuple[str, ...], threshold: float | None, reference: Any, reference_model: str | None
    ) -> list[Report]:
        rows, kept = [], {}
        for values, sample in self.scope.slices(by, self.panes):
            if sample.coverage.predictions or sample.labelled[0].omitted:
                named = dict(zip(by, values, strict=True))
                rows.append({"slice": named, **self._report(sample, self.span, threshold)})
                if reference is not None:
                    kept[values] = Sample.of(sample.labelled, [])
        if reference is None:
            return _ascending(rows, "average_precision", 1)
        then = needed_reference(self.scope, self._period(reference, reference_model, by))
        for row, figures in zip(rows, changes_since(kept, then), strict=True):
            row.update(zip(("reference_average_precision", "change", "contribution"), figures, strict=True))
        return _ascending(_ascending(rows, "average_precision", 1), "contribution", -1)

    def drift(self, reference: Reference, model: str | None) -> Report:
        figures = reports.score_drift(self.scope.sample(self.panes), self._reference(reference, model))
        return {**reports.times(self.span, self.pane), **figures}

    def estimate(self, reference: Reference, model: str | None, threshold: float | None) -> Report:
        known = self._reference(reference, model)
        figures = reports.label_free_estimate(self.scope.sample(self.panes), known, threshold)
        return {**reports.times(self.span, self.pane), **figures}

    def _period(self, reference: Any, model: str | None, by: tuple[str, ...] = ()) -> Period:
        name = self.scope.model.name if model is None else as_name(model, "reference_model")
        return Period(name, period_span(read_period(reference), self.pane), self.scope.where, by)

    def _reference(self, reference: Reference, model: str | None) -> Sample:
        if not isinstance(reference, PRAccumulator | MulticlassPRAccumulator):
            return needed_reference(self.scope, self._period(reference, model))[()]
        states, wanted, own = states_of(reference), self.scope.names or ("",), self.scope.model
        if isinstance(reference, MulticlassPRAccumulator):
            has = [as_text(name, "a class") for name in reference.classes or own.classes or ()]
            by_name = dict(zip(has, states, strict=False)) if len(has) == len(states) else {}
            states = [by_name[name] for name in wanted if name in by_name]
        if len(states) != len(wanted):
            raise InputTypeError(f"the reference does not have the classes of model {own.name!r}")
        return Sample.of(states, states)


def _ascending(rows: list[Report], key: str, sign: int) -> list[Report]:
    return sorted(rows, key=lambda row: math.inf if row[key] is None else sign * row[key])
