"""``Queries``: the half of ``Monitor`` that answers questions and checks alerts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any, NamedTuple

from .. import MulticlassPRAccumulator, PRAccumulator
from .._accumulators import from_states, states_of
from .._errors import InputTypeError, InputValueError
from .._input import checked_thresholds, real_number, whole_number
from .._measures import defined
from . import _causes, _comparison, _silences, _times
from . import _reports as reports
from ._alerts import Alerts, public
from ._catalog import Model
from ._columns import Where, as_name, as_text, read_where, slice_names
from ._ranges import Range, divide, divide_in_zone, resolve, whole_panes
from ._references import Period, needed_reference, period_span
from ._reports import Report
from ._rules import AlertRule, read_period
from ._samples import Sample, class_names, read_samples
from ._settings import Settings
from ._storage import Storage, View

Filter = Mapping[str, Any] | None
Reference = tuple[Any, Any] | PRAccumulator | MulticlassPRAccumulator


def _threshold(value: Any) -> float | None:
    if value is not None and not math.isfinite(value := real_number(value, "threshold")):
        raise InputValueError(f"threshold is {value!r}: it must be finite")
    return value


class _Question(NamedTuple):
    """A query's checked arguments, and the snapshot that answers it."""

    view: View
    model: Model
    where: Where
    span: Range | None
    class_name: str | None
    now: float

    @property
    def pane(self) -> int:
        return self.view.catalog.settings.pane

    @property
    def names(self) -> tuple[str, ...] | None:
        return class_names(self.model, self.class_name)

    def samples(self, steps: Sequence[Range]) -> Iterator[Sample]:
        return read_samples(self.view, self.model, [self.model.groups(self.where)[()]], steps, self.names)

    def sample(self) -> Sample:
        return next(self.samples([self.span or (0, 0)]))

    def report(self, sample: Sample, span: Range | None, threshold: float | None) -> Report:
        classes = self.names if self.class_name is None else None
        return reports.performance(sample, classes, span, self.pane, self.now, threshold)

    def period(self, reference: Any, model: str | None, by: tuple[str, ...] = ()) -> Period:
        name = self.model.name if model is None else as_name(model, "reference_model")
        return Period(name, period_span(read_period(reference), self.pane), self.where, by)

    def reference(self, reference: Reference, model: str | None) -> Sample:
        if not isinstance(reference, PRAccumulator | MulticlassPRAccumulator):
            return needed_reference(self.view, self.period(reference, model), self.names)[()]
        states, wanted = states_of(reference), self.names or ("",)
        if isinstance(reference, MulticlassPRAccumulator):
            has = [as_text(name, "a class") for name in reference.classes or self.model.classes or ()]
            by_name = dict(zip(has, states, strict=False)) if len(has) == len(states) else {}
            states = [by_name[name] for name in wanted if name in by_name]
        if len(states) != len(wanted):
            raise InputTypeError(f"the reference does not have the classes of model {self.model.name!r}")
        return Sample.of(states, states)


class Queries:
    _storage: Storage
    _alerts: Alerts
    _clock: Callable[[], float]

    @property
    def _settings(self) -> Settings:
        return self._storage.settings

    @property
    def options(self) -> dict[str, Any]:
        """The options in force, with durations in seconds."""
        return self._settings._asdict()

    @contextmanager
    def _ask(
        self,
        start: Any,
        end: Any,
        last: Any,
        model: str,
        where: Filter,
        class_name: Any,
        by: tuple[str, ...] = (),
    ) -> Iterator[_Question]:
        now, name, chosen = self._clock(), as_name(model, "model"), read_where(where)
        class_name = None if class_name is None else as_name(class_name, "class_name")
        with self._storage.snapshot(now) as view:
            found = view.catalog.find(name)
            found.check_names((*chosen, *by))
            span = resolve(start, end, last, self._settings.pane, now, found.panes)
            yield _Question(view, found, chosen, span, class_name, now)

    def window(
        self,
        start: Any = None,
        end: Any = None,
        *,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        class_name: Any = None,
    ) -> Any:
        """The labelled rows from ``start`` up to ``end``, which lie on pane edges, or of all that is kept.

        ``last`` is whole panes that end with the current one, or at ``end``. ``where`` gives slice names
        a value or a list of values. It is a ``PRAccumulator``, or for a multiclass model a
        ``MulticlassPRAccumulator``, unless ``class_name`` picks one class against the rest.
        """
        with self._ask(start, end, last, model, where, class_name) as question:
            states, classes = question.sample().labelled, question.model.classes
        options = self._settings.accumulator
        if classes is None:
            return from_states(PRAccumulator, states, options)
        options = options._replace(pos_label=None, ignore_index=None)
        if class_name is None:
            return from_states(MulticlassPRAccumulator, states, options, classes=classes)
        return from_states(PRAccumulator, states, options)

    def report(
        self,
        start: Any = None,
        end: Any = None,
        *,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        threshold: float | None = None,
        class_name: Any = None,
    ) -> Report:
        """The window's ``summary()``, with its confidence interval, label coverage and whether it is final.

        With ``threshold``, also the confusion matrix, precision and recall there.
        """
        threshold = _threshold(threshold)
        with self._ask(start, end, last, model, where, class_name) as question:
            return question.report(question.sample(), question.span, threshold)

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
        class_name: Any = None,
        timezone: str | tzinfo | None = None,
    ) -> list[Report]:
        """A ``report()`` for each step of length ``every`` (by default a pane), oldest first.

        Steps of days follow the midnights of ``timezone``, which is also the zone of times that name none.
        """
        threshold, pane = _threshold(threshold), self._settings.pane
        width = 1 if every is None else whole_panes(every, "every", pane)
        zone = None if timezone is None else _times.time_zone(timezone)
        if zone is not None:
            start, end = (
                each if each is None else _times.instant(each, name, zone)
                for name, each in (("start", start), ("end", end))
            )
        with self._ask(start, end, last, model, where, class_name) as question:
            has_start, has_end = start is not None or last is not None, end is not None or last is not None
            plan = question.span or (0, 0), width, has_start, has_end, question.model.panes
            steps = divide(*plan) if zone is None else divide_in_zone(*plan, pane, zone)
            return [
                question.report(sample, step, threshold)
                for step, sample in zip(steps, question.samples(steps), strict=True)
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
        class_name: Any = None,
        reference: tuple[Any, Any] | None = None,
        reference_model: str | None = None,
    ) -> list[Report]:
        """A ``report()`` for each value of the slice names ``by`` that has rows, lowest AP first.

        With a ``reference`` period, each has its ``change`` in AP since then, and its ``contribution``: the
        AP that the whole would regain if this slice were as it was. The largest contribution comes first.
        """
        threshold, names = _threshold(threshold), slice_names(by, "by")
        if reference is None and reference_model is not None:
            raise InputValueError("reference_model goes with reference, a period")
        with self._ask(start, end, last, model, where, class_name, names) as question:
            view, groups = question.view, question.model.groups(question.where, names)
            samples = read_samples(
                view, question.model, groups.values(), [question.span or (0, 0)], question.names
            )
            rows, kept = [], {}
            for values, sample in zip(groups, samples, strict=True):
                if sample.coverage.predictions or sample.labelled[0].omitted:
                    rows.append(
                        {
                            "slice": dict(zip(names, values, strict=True)),
                            **question.report(sample, question.span, threshold),
                        }
                    )
                    if reference is not None:
                        kept[values] = Sample.of(sample.labelled, [])
            if reference is None:
                return _ascending(rows, "average_precision", 1)
            then = needed_reference(view, question.period(reference, reference_model, names), question.names)
        for row, values, regained in zip(rows, kept, _causes.contributions(kept, then), strict=True):
            former = defined(then[values].value()) if values in then else None
            present = row["average_precision"]
            row["reference_average_precision"] = former
            row["change"] = None if former is None or present is None else present - former
            row["contribution"] = defined(regained)
        return _ascending(_ascending(rows, "average_precision", 1), "contribution", -1)

    def compare(
        self,
        baseline: str,
        candidate: str,
        start: Any = None,
        end: Any = None,
        *,
        last: Any = None,
        where: Filter = None,
        metric: str = "average_precision",
        threshold: float | Mapping[str, float] | None = None,
        class_name: Any = None,
        confidence: float = 0.95,
    ) -> Report:
        """The candidate's metric less the baseline's, over the panes of the range in which both have rows.

        ``metric`` may also be ``"roc_auc"``, or ``"precision"``, ``"recall"`` or ``"f1"`` at ``threshold``,
        which is one number or a dict by model.
        """
        names = as_name(baseline, "baseline"), as_name(candidate, "candidate")
        thresholds = [_threshold(each) for each in checked_thresholds(metric, threshold, names)]
        if not 0 < (level := real_number(confidence, "confidence")) < 1:
            raise InputValueError(f"confidence is {confidence!r}: it must be between 0 and 1")
        with self._ask(start, end, last, names[1], where, class_name) as question:
            models = question.view.catalog.find(names[0]), question.model
            models[0].check_names(tuple(question.where))
            _comparison.check_comparable(*models)
            first, second = (
                _comparison.Contender(model, model.groups(question.where)[()], cut)
                for model, cut in zip(models, thresholds, strict=True)
            )
            pairing = _comparison.pair_up(
                question.view, (first, second), question.span or (0, 0), question.names, metric
            )
            result = _comparison.report(pairing, names, metric, level, question.pane)
            for name in names:
                if name not in question.view.catalog.models:
                    result["note"] = f"There is no model named {name!r}."
            return result

    def drift(
        self,
        start: Any = None,
        end: Any = None,
        *,
        reference: Reference,
        reference_model: str | None = None,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        class_name: Any = None,
    ) -> Report:
        """How far the window's scores, labelled or not, lie from those of a period or of an accumulator."""
        with self._ask(start, end, last, model, where, class_name) as question:
            figures = reports.score_drift(question.sample(), question.reference(reference, reference_model))
            return {**reports.times(question.span, question.pane), **figures}

    def estimate(
        self,
        start: Any = None,
        end: Any = None,
        *,
        reference: Reference,
        reference_model: str | None = None,
        last: Any = None,
        model: str = "default",
        where: Filter = None,
        threshold: float | None = None,
        class_name: Any = None,
    ) -> Report:
        """The AP to expect from the window's scores if they are calibrated as in the reference.

        With ``threshold``, also the precision and recall. It uses none of the window's labels, and so is
        blind to concept drift.
        """
        threshold = _threshold(threshold)
        with self._ask(start, end, last, model, where, class_name) as question:
            known = question.reference(reference, reference_model)
            figures = reports.label_free_estimate(question.sample(), known, threshold)
            return {**reports.times(question.span, question.pane), **figures}

    def models(self) -> list[Report]:
        """Each model's name, task, classes, range of time, slice values and waiting predictions."""
        with self._storage.snapshot(self._clock()) as view:
            return [
                {
                    "model": model.name,
                    "task": model.task,
                    "classes": model.classes and list(model.classes),
                    **reports.times(resolve(None, None, None, 1, 0, model.panes), self._settings.pane),
                    "slices": model.slice_values(),
                    "n_slices": len(model.slots),
                    "n_waiting": view.catalog.labelling(model).waiting,
                    "last_label_time": view.catalog.labelling(model).last_label,
                }
                for model in view.catalog.models.values()
            ]

    def counters(self) -> dict[str, int]:
        """Totals since the file was made; ``waiting_predictions`` and ``orphan_labels`` are as of now."""
        with self._storage.snapshot(self._clock()) as view:
            return view.catalog.counters()

    # Alerts

    @property
    def alert_rules(self) -> tuple[AlertRule, ...]:
        return self._alerts.rules

    def check_alerts(self, at: Any = None) -> list[Report]:
        """Judge every rule on its latest whole window before ``at`` (by default now). Returns the changes."""
        now = self._clock()
        return self._alerts.check(now if at is None else _times.instant(at, "at"), now)

    def alerts(self) -> list[Report]:
        """The status of each rule and slice, as of the last ``check_alerts``."""
        with self._storage.snapshot(None) as view:
            return self._alerts.statuses(view, self._clock())

    def alert_events(self, *, after: int = 0, limit: int = 1000) -> list[Report]:
        """The changes of state whose ``id`` is above ``after``, oldest first. The last 10,000 are kept."""
        after, limit = whole_number(after, "after", 0, 2**62), whole_number(limit, "limit", 1, 2**62)
        with self._storage.snapshot(None) as view:
            return [public(event, []) for event in view.session.read_log("alert", after, limit)]

    def silence(self, rule: str, duration: Any, *, where: Filter = None, comment: str = "") -> Report:
        """For a time, log no events of this rule, or of its slices in ``where``. Returns the silence.

        The rule is still judged. When the silence ends, one event tells of each state that has changed.
        """
        now, name, chosen = self._clock(), as_name(rule, "rule"), read_where(where)
        rules = {each.name: tuple(each.by or ()) for each in self.alert_rules}
        if name not in rules:
            raise InputValueError(f"there is no alert rule named {name!r}: there are {list(rules)!r:.500}")
        if unknown := [each for each in chosen if each not in rules[name]]:
            raise InputValueError(
                f"where names {unknown[0]!r}, but alert {name!r} is by {list(rules[name])!r}"
            )
        silence = {
            "rule": name,
            "where": {key: list(values) for key, values in chosen.items()},
            "comment": as_text(comment, "comment"),
            "start": now,
            "end": now + _times.duration(duration, "duration"),
        }
        with self._storage.writing(exclusive=True) as view:
            return _silences.add(view, silence, now)

    def silences(self) -> list[Report]:
        """The silences that have not ended, oldest first."""
        with self._storage.snapshot(None) as view:
            return _silences.in_force(view, self._clock())

    def unsilence(self, id: int) -> bool:
        """End a silence early. Returns whether it was in force."""
        number = whole_number(id, "id", 0, 2**62)
        with self._storage.writing(exclusive=True) as view:
            return _silences.remove(view, number, self._clock())


def _ascending(rows: list[Report], key: str, sign: int) -> list[Report]:
    return sorted(rows, key=lambda row: math.inf if row[key] is None else sign * row[key])
