"""Two models over the panes that both cover. The groups that pair them are panes, or the join's own rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._errors import InputValueError
from .._histogram import ScoreDtype, merge_states
from .._measures import comparison, defined, jackknife, shortfall, spreads
from ._joined import Joined, joined_rows
from ._models import Model
from ._ranges import Range
from ._reports import Report, times
from ._samples import Sample, Scope, columns_of, nothing, total_coverage

#: From this many groups of panes, Student's interval is within a tenth of the one that rows would give.
_ENOUGH_PANES = 16
#: With fewer than five, which are never quite equal, it is so wide that pairing gains nothing.
_FEWEST_PANES = 4.5
_MAX_JOINED = 500_000
#: The join's rows serve if they are this share of the labelled rows of the model that has fewer.
_JOINED_SHARE = 0.95


class _Contender(NamedTuple):
    scope: Scope
    slots: list[int]
    threshold: float | None


class Pairing(NamedTuple):
    """The baseline first. ``span`` is None if they share no rows."""

    span: Range | None
    samples: tuple[Sample, Sample]
    spreads: tuple[jackknife.Jackknife, jackknife.Jackknife]
    paired: bool
    #: How the rows that were compared fall short of being the same.
    caveat: str | None = None
    #: Why no difference between them would mean anything.
    objection: str | None = None


def check_comparable(baseline: Model, candidate: Model) -> None:
    if baseline.panes and candidate.panes and set(baseline.classes or ()) != set(candidate.classes or ()):
        raise InputValueError(f"models {baseline.name!r} and {candidate.name!r} do not have the same classes")


def _shared_runs(first: Model, second: Model, span: Range, block: int) -> list[Range]:
    """About 32 runs of the panes that both have. No run holds a pane that only one has."""
    panes = [set(model.panes.irange(span[0], span[1] - 1)) for model in (first, second)]
    shared = panes[0] & panes[1]
    width = -(-len(shared) // jackknife.GROUPS)
    width = -(-width // block) * block if 2 * width > block else width  # whole roll-ups are cheaper to read
    runs: list[Range] = []
    last = None
    for pane in sorted(panes[0] | panes[1]):
        group = pane // width if pane in shared else None
        if group is not None:
            runs.append((runs.pop()[0] if group == last else pane, pane + 1))
        last = group
    return runs


def _read_runs(side: _Contender, runs: list[Range]) -> list[Sample]:
    steps, wanted = list(pairwise(sorted({edge for run in runs for edge in run}))), set(runs)
    samples = side.scope.read([side.slots], steps)
    return [sample for step, sample in zip(steps, samples, strict=True) if step in wanted]


def _sum(samples: list[Sample], columns: int) -> Sample:
    if not samples:
        return nothing(columns)
    return Sample(
        lambda: list(map(merge_states, zip(*(each.labelled for each in samples), strict=True))),
        lambda: list(map(merge_states, zip(*(each.scored for each in samples), strict=True))),
        total_coverage(samples),
    )


def _of_joined(
    rows: Joined, side: int, column: int, dtype: ScoreDtype, metric: str, threshold: float | None
) -> jackknife.Jackknife:
    groups = np.random.default_rng(0).integers(jackknife.GROUPS, size=len(rows.labels))
    parts = [rows.take(np.flatnonzero(groups == group)) for group in range(jackknife.GROUPS)]
    whole, *states = (each.state(side, column, dtype, threshold) for each in (rows, *parts))
    return jackknife.jackknife(whole, states, metric, threshold)


def _in_shared_slices(sides: Sequence[_Contender], span: Range) -> list[_Contender] | None:
    """Without the slice values in which only one model has rows. None if there are none such."""
    view, models = sides[0].scope.view, [side.scope.model for side in sides]
    slots = [
        set(model.slots.values() if side.slots == model.slots_in({}) else side.slots)
        for side, model in zip(sides, models, strict=True)
    ]
    kept = list(map(set, slots))
    for name in models[0].slice_values().keys() & models[1].slice_values().keys():
        with_rows = []
        for model, own in zip(models, slots, strict=True):
            groups = {
                value: sorted(own.intersection(some)) for value, some in model.groups({}, (name,)).items()
            }
            found = zip(groups.items(), view.panes.read(model, list(groups.values()), [span]), strict=True)
            with_rows.append({value: some for (value, some), total in found if total.coverage().predictions})
        for place, own_values in enumerate(with_rows):
            for value in own_values.keys() - with_rows[1 - place].keys():
                kept[place].difference_update(own_values[value])
    if kept == slots:
        return None
    return [side._replace(slots=sorted(own)) for side, own in zip(sides, kept, strict=True)]


def pair_up(
    candidate: Scope,
    baseline: str,
    span: Range,
    metric: str,
    thresholds: Sequence[float | None],
    thrifty: bool = False,
) -> Pairing:
    """``thrifty`` searches the join only if panes cannot serve."""
    scopes = candidate.of_model(baseline), candidate
    sides = [_Contender(scope, scope.slots, cut) for scope, cut in zip(scopes, thresholds, strict=True)]
    pairing, tasks = _pair(sides, span, metric, thrifty), [each.view.tasks.of(each.model) for each in scopes]
    if None in tasks or tasks[0] == tasks[1]:
        return pairing
    return pairing._replace(
        objection=f"The models belong to different tasks, {tasks[0]!r} and {tasks[1]!r}, so they are "
        "measured against different labels."
    )


def _pair(sides: Sequence[_Contender], span: Range, metric: str, thrifty: bool) -> Pairing:
    view, (first, second) = sides[0].scope.view, (side.scope.model for side in sides)
    runs = _shared_runs(first, second, span, view.catalog.settings.block)
    read = zip(runs, *(_read_runs(side, runs) for side in sides), strict=True)
    kept = [(run, pair) for run, *pair in read if all(each.coverage.predictions for each in pair)]
    shared = (kept[0][0][0], kept[-1][0][1]) if kept else None
    columns = columns_of(first, sides[0].scope.names)
    groups = [[pair[side] for _, pair in kept] for side in (0, 1)]
    samples = _sum(groups[0], len(columns)), _sum(groups[1], len(columns))
    panes = min(comparison.effective_number(np.array([each.n_positive for each in side])) for side in groups)

    fewer, more = sorted(each.coverage.predictions for each in samples)
    rows_differ = fewer < _JOINED_SHARE * more
    if shared and fewer != more and (narrowed := _in_shared_slices(sides, shared)):
        pairing = _pair(narrowed, shared, metric, thrifty)
        return pairing._replace(
            caveat=pairing.caveat or "Only the slices that both models scored are compared."
        )

    joined = None
    if shared and (rows_differ or panes < (_FEWEST_PANES if thrifty else _ENOUGH_PANES)):
        needed = _JOINED_SHARE * min(each.coverage.labelled for each in samples)
        if 0 < needed <= _MAX_JOINED:
            joined = joined_rows(
                view, [(side.scope.model, side.slots) for side in sides], shared, _MAX_JOINED
            )
        joined = joined if joined is not None and len(joined.labels) >= needed else None
    paired = joined is not None or panes >= _FEWEST_PANES

    def spread(side: int, place: int) -> jackknife.Jackknife:
        counts, threshold = samples[side].counts[place], sides[side].threshold
        if joined is not None:
            return _of_joined(
                joined, side, columns[place], counts.state.dtype or "float64", metric, threshold
            )
        if paired:
            return jackknife.jackknife(
                counts.state, [each.labelled[place] for each in groups[side]], metric, threshold
            )
        return spreads.unpaired(counts, metric, threshold)

    baseline, candidate = (
        spreads.macro([spread(side, place) for place in range(len(columns))], paired) for side in (0, 1)
    )
    caveat = "The models scored different rows, so this is fair only if the traffic was split at random."
    return Pairing(
        shared, samples, (baseline, candidate), paired, caveat if rows_differ and joined is None else None
    )


def compare(
    candidate: Scope,
    baseline: str,
    span: Range,
    metric: str,
    thresholds: Sequence[float | None],
    level: float,
) -> Report:
    catalog, models = candidate.view.catalog, (baseline, candidate.model.name)
    catalog.find(baseline).check_names(tuple(candidate.where))
    check_comparable(catalog.find(baseline), candidate.model)
    pairing = pair_up(candidate, baseline, span, metric, thresholds)
    found = comparison.compare_models(models, *pairing.spreads, metric, level, "panes")
    difference = comparison.difference(*pairing.spreads)
    notes = [pairing.objection, found.note, pairing.caveat]
    biased = any(sample.bias for sample in pairing.samples)
    verdict = "better" if found.lower > 0 else "worse" if found.upper < 0 else "no_clear_difference"
    unbinned = difference.without_binning().interval(level)
    hidden_by_bins = difference.most - difference.least > max(
        shortfall.NARROW, (unbinned.upper - unbinned.lower) / 4
    )
    too_few = not min(round(each.size, 6) for each in pairing.spreads) >= comparison.FEW_ROWS
    is_hidden = verdict == "no_clear_difference" and hidden_by_bins
    if biased or pairing.objection or too_few or math.isnan(found.difference) or is_hidden:
        verdict = "cannot_judge"
    if unknown := [name for name in models if name not in catalog.models]:
        notes = [f"There is no model named {unknown[-1]!r}."]
    elif pairing.span is None:
        notes = ["The two models have no rows in the same panes and slices here."]
    elif biased:
        notes.append(
            "The labels are biased: which rows have one depends on the score, which can favour either model."
        )
    elif not pairing.paired and not math.isnan(found.difference):
        notes.append(
            "There are too few panes, and no joined rows, to pair them: a small difference may be missed."
        )
    return {
        **times(pairing.span, catalog.settings.pane),
        "baseline": models[0],
        "candidate": models[1],
        "metric": metric,
        "baseline_value": defined(found.values[0]),
        "candidate_value": defined(found.values[1]),
        **{name: defined(getattr(found, name)) for name in ("difference", "lower", "upper", "p_value")},
        "paired": pairing.paired,
        "labels_biased": biased,
        "verdict": verdict,
        "note": " ".join(filter(None, notes)) or None,
    }
