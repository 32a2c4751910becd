"""``Queries``: the methods of ``Monitor`` that report on its rows. They check their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any

from .._errors import InputValueError
from .._input import checked_thresholds, real_number
from . import _comparison, _times
from ._columns import Filter, as_name, read_where, slice_names
from ._question import Question, Reference
from ._ranges import divide, divide_in_zone, resolve, whole_panes
from ._reports import Report, times
from ._samples import Scope, class_names
from ._storage import Storage


def _threshold(value: Any) -> float | None:
    if value is not None and not math.isfinite(value := real_number(value, "threshold")):
        raise InputValueError(f"threshold is {value!r}: it must be finite")
    return value


class Queries:
    _storage: Storage
    _clock: Callable[[], float]

    @contextmanager
    def _ask(
        self, span: tuple[Any, Any, Any], model: str, where: Filter, class_name: Any, by: tuple[str, ...] = ()
    ) -> Iterator[Question]:
        now, name, chosen = self._clock(), as_name(model, "model"), read_where(where)
        class_name = None if class_name is None else as_name(class_name, "class_name")
        with self._storage.snapshot(now) as view:
            found = view.catalog.find(name)
            found.check_names((*chosen, *by))
            panes = resolve(*span, view.catalog.settings.pane, now, found.panes)
            scope = Scope(view, found, chosen, class_names(found, class_name))
            yield Question(scope, panes, class_name is not None, now)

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
        """Return the labelled rows of a time range as an accumulator, which is a copy.

        The other queries choose their rows with the same arguments. An unknown model or slice value gives
        an empty window.

        Args:
            start: The first event time, on a pane boundary: epoch seconds, a datetime or ISO 8601 text.
                By default that of the oldest rows.
            end: The time at which the range ends, itself left out. By default after the newest rows.
            last: In place of `start`, a duration such as `"7d"`: whole panes that end with the current
                one, or at `end`.
            model: The model whose rows these are.
            where: For each slice name a value or a list of values, such as `{"country": ["DE", "FR"]}`.
            class_name: For a multiclass model, one class to count against the rest.

        Returns:
            A `PRAccumulator`, or a `MulticlassPRAccumulator` for a multiclass model without `class_name`.
        """
        with self._ask((start, end, last), model, where, class_name) as question:
            return question.accumulator()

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
        """Return the figures of the rows that `window` would choose, as a dict that `json.dumps` takes.

        It has the keys of the accumulator's `summary()`, the 95% confidence interval of average precision,
        the `label_coverage`, whether `labels_biased` by the score, and whether the window is `final`.
        Undefined values are `None`.

        Args:
            threshold: Adds precision, recall and the confusion matrix at this score.
        """
        threshold = _threshold(threshold)
        with self._ask((start, end, last), model, where, class_name) as question:
            return question.report(threshold)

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
        """Return a `report` for each step of a time range, oldest first, for up to 10,000 steps.

        Args:
            every: The length of a step, in whole panes, such as `"1d"`. By default one pane.
            timezone: A name such as `"Europe/Berlin"`. Steps of days then run between its midnights, and
                a `start` or `end` that names no zone is in this one.
        """
        threshold, pane = _threshold(threshold), self._storage.settings.pane
        width = 1 if every is None else whole_panes(every, "every", pane)
        zone = None if timezone is None else _times.time_zone(timezone)
        if zone is not None:
            start = None if start is None else _times.instant(start, "start", zone)
            end = None if end is None else _times.instant(end, "end", zone)
        has_start, has_end = start is not None or last is not None, end is not None or last is not None
        with self._ask((start, end, last), model, where, class_name) as question:
            plan = question.panes, width, has_start, has_end, question.scope.model.panes
            steps = divide(*plan) if zone is None else divide_in_zone(*plan, pane, zone)
            return question.history(steps, threshold)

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
        """Return a `report` for each slice that has rows, with its `slice`, lowest average precision first.

        Args:
            by: One slice name or several.
            reference: An earlier period, `(start, end)`. Each report then has its `change` in average
                precision since, and its `contribution`: what the whole would regain if this slice were as
                it was. The largest contribution comes first.
            reference_model: The model of the reference period, if it is not `model`.
        """
        threshold, names = _threshold(threshold), slice_names(by, "by")
        if reference is None and reference_model is not None:
            raise InputValueError("reference_model goes with reference, a period")
        with self._ask((start, end, last), model, where, class_name, names) as question:
            return question.by_slice(names, threshold, reference, reference_model)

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
        """Tell whether one model is better than another, on the panes and slices in which both have rows.

        Args:
            baseline: The model to beat.
            candidate: The model that is meant to be better.
            metric: `"average_precision"`, `"roc_auc"`, `"precision"`, `"recall"` or `"f1"`.
            threshold: For the last three: one score, or a dict with one for each model.
            confidence: The level of the confidence interval.

        Returns:
            A dict with the `difference` (candidate minus baseline), its interval from `lower` to `upper`,
            a `p_value`, a `verdict`, whether the rows could be `paired`, and a `note` on any doubt.
        """
        names = as_name(baseline, "baseline"), as_name(candidate, "candidate")
        thresholds = [_threshold(each) for each in checked_thresholds(metric, threshold, names)]
        if not 0 < (level := real_number(confidence, "confidence")) < 1:
            raise InputValueError(f"confidence is {confidence!r}: it must be between 0 and 1")
        with self._ask((start, end, last), names[1], where, class_name) as question:
            return _comparison.compare(question.scope, names[0], question.panes, metric, thresholds, level)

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
        """Measure how far a window's scores have moved from those of a reference. It needs no labels.

        Args:
            reference: A period `(start, end)` of the same slices, or an accumulator, such as that of the
                validation set.
            reference_model: The model of the reference period, if it is not `model`.

        Returns:
            A dict with the Kolmogorov-Smirnov distance `ks`, the population stability index `psi` and the
            Jensen-Shannon distance `js_distance`.
        """
        with self._ask((start, end, last), model, where, class_name) as question:
            return question.drift(reference, reference_model)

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
        """Estimate a window's average precision from its scores alone, before its labels come.

        It assumes that each score is positive as often as it was in the reference, so it cannot see
        concept drift.

        Args:
            reference: A labelled period or an accumulator, as for `drift`.
            threshold: Adds the estimated precision and recall at this score.

        Returns:
            A dict with `estimated_average_precision`, and its 95% interval under `_lower` and `_upper`.
        """
        threshold = _threshold(threshold)
        with self._ask((start, end, last), model, where, class_name) as question:
            return question.estimate(reference, reference_model, threshold)

    def models(self) -> list[Report]:
        """Return a dict for each model: its name, task, classes, time range, slices and waiting rows."""
        with self._storage.snapshot(self._clock()) as view:
            return [
                {
                    "model": model.name,
                    "task": model.task,
                    "classes": model.classes and list(model.classes),
                    **times(resolve(None, None, None, 1, 0, model.panes), view.catalog.settings.pane),
                    "slices": model.slice_values(),
                    "n_slices": len(model.slots),
                    "n_waiting": view.catalog.labelling(model).waiting,
                    "last_label_time": view.catalog.labelling(model).last_label,
                }
                for model in view.catalog.models.values()
            ]

    def counters(self) -> dict[str, int]:
        """Return how many rows have come since the database was made, and how many were repeated or dropped.

        `waiting_predictions` and `orphan_labels` are not totals, but the numbers that wait now.
        """
        with self._storage.snapshot(self._clock()) as view:
            return view.catalog.counters()
