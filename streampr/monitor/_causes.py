"""Which slices explain a fall, and when it began."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from .._histogram import Floats, merge_states
from .._measures import causes, defined
from ._ranges import Range
from ._references import Period, read_reference
from ._reports import Report
from ._samples import Sample, Scope, Values
from ._times import spell_time
from ._watch import Evidence, Watch

NO_CAUSE: Report = {"onset": None, "leading_slices": [], "cause": None}
#: The onset is sought in this many steps, each of at least a sixteenth of the window and so many positives.
_ONSET_STEPS, _ONSET_POSITIVES = 64, 30
_LEADING = 3
#: A slice leads if its part in the fall exceeds its part in the rows by this share of the rest.
_EXCESS = 0.1


def changes_since(
    slices: Mapping[Values, Sample], reference: Mapping[Values, Sample]
) -> Iterator[tuple[float | None, float | None, float | None]]:
    """Each slice's AP in the reference, its change since, and its contribution."""
    regained = _contributions(slices, reference, "average_precision", None)
    for (values, sample), contribution in zip(slices.items(), regained, strict=True):
        former = reference[values].value() if values in reference else math.nan
        yield defined(former), defined(sample.value() - former), defined(contribution)


def _contributions(
    slices: Mapping[Values, Sample], reference: Mapping[Values, Sample], metric: str, threshold: float | None
) -> list[float]:
    """What the slices together would regain if each were as in the reference. The mean over the classes."""
    if not (slices and reference):
        return [math.nan] * len(slices)
    classes = []
    for column in range(len(next(iter(slices.values())).counts)):
        now, then = (
            {values: each.labelled[column] for values, each in side.items()} for side in (slices, reference)
        )
        wholes = merge_states(list(now.values())), merge_states(list(then.values()))
        pairs = ((state, then.get(values)) for values, state in now.items())
        classes.append(causes.contributions(*wholes, pairs, metric, threshold))
    known = np.isfinite(classes)
    return (
        np.where(known, classes, 0).sum(axis=0) / np.where(known.any(axis=0), known.sum(axis=0), math.nan)
    ).tolist()


def cause_of(watch: Watch, values: Values, evidence: Evidence, limit: float) -> Report:
    """For an alert that fires."""
    scope, steps = watch.scope(values), _steps(watch, evidence)
    if not steps:
        return NO_CAUSE
    figures, sizes = _series(watch, scope, steps, evidence)
    if watch.rule.metric == "n_predictions":
        limit *= (steps[0][1] - steps[0][0]) / watch.panes
    sign = 1 if watch.rule.ceiling is None else -1
    place = causes.onset(sign * figures, sizes, sign * limit)
    onset, leading, words = None if place is None else steps[place][0], [], []
    if onset is not None:
        words.append(f"It began at about {spell_time(onset * watch.pane)}.")
    if watch.needs_labels and watch.rule.baseline is None:
        before = None if onset is None else (steps[0][0], min(onset, watch.span[0]))
        names = [name for name in watch.model.slice_values() if len(scope.where.get(name, ())) != 1]
        found = (_leading(watch, scope, name, before) for name in names)
        leading = max(found, key=lambda each: each[0], default=(0.0, []))[1]
    if leading:
        slices = ((*pair, each["contribution"]) for each in leading for pair in each["slice"].items())
        costs = ("{}={}, which costs {:.3f}".format(*each) for each in slices)
        words.append(f"The drop is mostly in {', and in '.join(costs)}.")
    return {
        "onset": onset and onset * watch.pane,
        "leading_slices": leading,
        "cause": " ".join(words) or None,
    }


def _steps(watch: Watch, evidence: Evidence) -> list[Range]:
    rows = evidence.window.positive_rows if watch.needs_labels else math.inf
    width, stop = math.ceil(watch.panes * max(1 / 16, _ONSET_POSITIVES / max(rows, 1))), watch.span[1]
    first = watch.model.panes[0] if watch.model.panes else stop
    return [step for step in pairwise(range(stop - _ONSET_STEPS * width, stop + 1, width)) if step[1] > first]


def _series(watch: Watch, scope: Scope, steps: list[Range], evidence: Evidence) -> Floats:
    """Each step's figure, and how much it counts."""

    def read(sample: Sample) -> tuple[float, float]:
        figure = watch.figure(Evidence(sample, evidence.reference), 0.25).value
        if watch.needs_labels:
            return figure, sample.n_positive
        return figure, sample.coverage.predictions if evidence.reference else 1

    def of_model(name: str) -> Floats:
        return np.array(list(map(read, scope.of_model(name).series(steps))), float).T

    series = of_model(watch.rule.model)
    if watch.rule.baseline is not None:
        series[0] -= of_model(watch.rule.baseline)[0]
    return series


def _leading(watch: Watch, scope: Scope, name: str, before: Range | None) -> tuple[float, list[Report]]:
    """The few values of one slice name that explain more than their share, and how far the first stands out.

    They are held to the rule's reference or, without one that can still be read, to the time before.
    """
    (view, model, where, _), measured = scope, (watch.rule.metric, watch.rule.threshold)
    then = watch.period and read_reference(view, watch.period._replace(where=where, by=(name,)), watch.names)
    then = then or (before and read_reference(view, Period(model.name, before, where, (name,)), watch.names))
    if not then:
        return 0.0, []
    now = dict(scope.slices((name,), watch.span))
    parts = np.nan_to_num(_contributions(now, then, *measured))
    if not parts.sum() > 0:
        return 0.0, []
    sizes = np.array([sample.labelled[0].total() for sample in now.values()])
    excess = parts / parts.sum() - sizes / sizes.sum()
    stands_out = (excess > _EXCESS * (1 - sizes / sizes.sum()) + 1e-9) & (parts >= parts.max() / 4)
    places, found = [place for place in np.argsort(-parts) if stands_out[place]][:_LEADING], []
    for place in places:
        values = list(now)[place]
        change = now[values].value(*measured) - (
            then[values].value(*measured) if values in then else math.nan
        )
        found.append(
            {"slice": {name: values[0]}, "change": defined(change), "contribution": float(parts[place])}
        )
    return (float(excess[places[0]]) if places else 0.0), found
