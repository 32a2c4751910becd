"""``Queries``: the half of ``Monitor`` that answers questions and checks alerts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .._accumulators import PRAccumulator, from_states, state_of
from .._errors import InputValueError
from .._input import real_number, whole_number
from . import _reports as reports
from ._alerts import Alerts
from ._catalog import Model
from ._columns import Where, as_name, read_where, slice_names
from ._ranges import Range, divide, resolve, whole_panes
from ._references import Period, Reference, period_span, read_reference
from ._reports import Report
from ._rules import AlertRule, read_period
from ._settings import Settings
from ._storage import Storage, View
from ._sums import PaneSum
from ._times import instant, spell_time

Filter = Mapping[str, Any] | None


def _threshold(value: Any) -> float | None:
    if value is not None and not math.isfinite(value := real_number(value, "threshold")):
        raise InputValueError(f"threshold is {value!r}: it must be finite")
    return value


class Queries:
    _storage: Storage
    _alerts: Alerts
    _rules: tuple[AlertRule, ...]
    _clock: Callable[[], float]

    @property
    def _settings(self) -> Settings:
        return self._storage.settings

    @property
    def options(self) -> dict[str, Any]:
        """The options in force, with durations in seconds."""
        return self._settings._asdict()

    @property
    def alert_rules(self) -> tuple[AlertRule, ...]:
        return self._rules

    @contextmanager
    def _query(
        self, start: Any, end: Any, last: Any, model: str, where: Filter, by: tuple[str, ...] = ()
    ) -> Iterator[tuple[View, Model, Where, Range | None, float]]:
        now, name, chosen = self._clock(), as_name(model, "model"), read_where(where)
        with self._storage.snapshot(now) as view:
            found = view.catalog.find(name)
            found.check_names((*chosen, *by))
            yield view, found, chosen, resolve(start, end, last, self._settings.pane, now, found.panes), now

    def _tally(self, view: View, model: Model, where: Where, span: Range | None) -> PaneSum:
        return next(view.panes.read(model, [model.groups(where)[()]], [span or (0, 0)]))

    def window(
        self,
        start: Any = None,
        end: Any = None,
        *,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
    ) -> PRAccumulator:
        """The labelled rows from ``start`` up to ``end``, which lie on pane edges, or of all that is kept.

        ``last`` is whole panes that end with the current one, or at ``end``. ``where`` gives slice names
        a value or a list of values.
        """
        with self._query(start, end, last, model, where) as (view, found, chosen, span, _):
            return from_states(
                PRAccumulator, [self._tally(view, found, chosen, span).labelled()], self._settings.accumulator
            )

    def report(
        self,
        start: Any = None,
        end: Any = None,
        *,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        threshold: float | None = None,
    ) -> Report:
        """The window's ``summary()``, with its confidence interval, label coverage and whether it is final.

        With ``threshold``, also the confusion matrix, precision and recall there.
        """
        threshold = _threshold(threshold)
        with self._query(start, end, last, model, where) as (view, found, chosen, span, now):
            return reports.performance(
                self._tally(view, found, chosen, span), span, self._settings.pane, now, threshold
            )

    def history(
        self,
        start: Any = None,
        end: Any = None,
        *,
        every: Any = None,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        threshold: float | None = None,
    ) -> list[Report]:
        """A ``report()`` for each step of length ``every`` (by default a pane), oldest first."""
        threshold, pane = _threshold(threshold), self._settings.pane
        width = 1 if every is None else whole_panes(every, "every", pane)
        with self._query(start, end, last, model, where) as (view, found, chosen, span, now):
            has_start, has_end = start is not None or last is not None, end is not None or last is not None
            steps = divide(span or (0, 0), width, has_start, has_end, found.panes)
            tallies = view.panes.read(found, [found.groups(chosen)[()]], steps)
            return [
                reports.performance(tally, step, pane, now, threshold)
                for step, tally in zip(steps, tallies, strict=True)
            ]

    def by_slice(
        self,
        by: str | Sequence[str],
        start: Any = None,
        end: Any = None,
        *,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        threshold: float | None = None,
    ) -> list[Report]:
        """A ``report()`` for each value of the slice names ``by`` that has rows, lowest AP first."""
        threshold, pane, names = _threshold(threshold), self._settings.pane, slice_names(by, "by")
        with self._query(start, end, last, model, where, names) as (view, found, chosen, span, now):
            groups = found.groups(chosen, names)
            tallies = view.panes.read(found, list(groups.values()), [span or (0, 0)])
            rows = [
                {
                    "slice": dict(zip(names, values, strict=True)),
                    **reports.performance(tally, span, pane, now, threshold),
                }
                for values, tally in zip(groups, tallies, strict=True)
                if tally
            ]
        return sorted(
            rows, key=lambda row: math.inf if row["average_precision"] is None else row["average_precision"]
        )

    def _reference(self, view: View, reference: Any, model: str, where: Where) -> Reference:
        if isinstance(reference, PRAccumulator):
            return Reference(state := state_of(reference), state)
        span = period_span(read_period(reference), self._settings.pane)
        period, cache = Period(as_name(model, "reference_model"), span, where), view.cache
        # A chart asks for the same reference at every step.
        if cache.get("period") != period:
            cache.update(reference=read_reference(view, period), period=period)
        slices = cache["reference"]
        if slices is None:
            kept = spell_time(view.catalog.horizon * self._settings.pane)
            raise InputValueError(
                f"the reference begins before {kept}, and retention has dropped what lay there: "
                "pass a later period, or a PRAccumulator saved from window()"
            )
        return slices[()]

    def drift(
        self,
        start: Any = None,
        end: Any = None,
        *,
        reference: tuple[Any, Any] | PRAccumulator,
        reference_model: str | None = None,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
    ) -> Report:
        """How far the window's scores, labelled or not, lie from those of a period or of an accumulator."""
        with self._query(start, end, last, model, where) as (view, found, chosen, span, _):
            scored = self._reference(
                view, reference, model if reference_model is None else reference_model, chosen
            ).scored
            return reports.score_drift(
                self._tally(view, found, chosen, span), span, self._settings.pane, scored
            )

    def estimate(
        self,
        start: Any = None,
        end: Any = None,
        *,
        reference: tuple[Any, Any] | PRAccumulator,
        reference_model: str | None = None,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
    ) -> Report:
        """The AP to expect from the window's scores if they are calibrated as in the reference.

        It uses none of the window's labels, and so is blind to concept drift.
        """
        with self._query(start, end, last, model, where) as (view, found, chosen, span, _):
            known = self._reference(
                view, reference, model if reference_model is None else reference_model, chosen
            ).labelled
            return reports.label_free_estimate(
                self._tally(view, found, chosen, span), span, self._settings.pane, known
            )

    def models(self) -> list[Report]:
        """Each model's name, range of time, slice values and waiting predictions."""
        with self._storage.snapshot(self._clock()) as view:
            catalog = view.catalog
            return [
                {
                    "model": model.name,
                    **reports.times(resolve(None, None, None, 1, 0, model.panes), self._settings.pane),
                    "slices": model.slice_values(),
                    "n_slices": len(model.slots),
                    "n_waiting": catalog.labelling(model).waiting,
                    "last_label_time": catalog.labelling(model).last_label,
                }
                for model in catalog.models.values()
            ]

    def counters(self) -> dict[str, int]:
        """Totals since the file was made; ``waiting_predictions`` and ``orphan_labels`` are as of now."""
        with self._storage.snapshot(self._clock()) as view:
            return view.catalog.counters()

    # Alerts

    def check_alerts(self, at: Any = None) -> list[Report]:
        """Judge every rule on its latest whole window before ``at`` (by default now). Returns the changes."""
        now = self._clock()
        moment = now if at is None else instant(at, "at")
        self._storage.catch_up(now)
        with self._storage.writing(exclusive=True) as view:
            return self._alerts.check(view, moment, now)

    def alerts(self) -> list[Report]:
        """The status of each rule and slice, as of the last ``check_alerts``."""
        with self._storage.snapshot(None) as view:
            return self._alerts.statuses(view)

    def alert_events(self, *, after: int = 0, limit: int = 1000) -> list[Report]:
        """The changes of state whose ``id`` is above ``after``, oldest first. The last 10,000 are kept."""
        after, limit = whole_number(after, "after", 0, 2**62), whole_number(limit, "limit", 1, 2**62)
        with self._storage.snapshot(None) as view:
            return view.session.read_log("alert", after, limit)
