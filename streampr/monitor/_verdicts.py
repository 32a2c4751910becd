"""From one slice's evidence to its state and the reason: what stands in the way, or else the verdict.

An alert fires when the evidence is strong and clears only when it has become weak, so it does not flap.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._measures import defined, shortfall
from ._reports import Report
from ._rules import DRIFT_METRICS, METRICS, AlertRule
from ._samples import Sample, Values, total_coverage
from ._times import spell_duration, spell_time
from ._watch import Evidence, Watch

STATES = OK, FIRING, NOT_ENOUGH_DATA, LABELS_STALLED, CANNOT_JUDGE = (
    "ok",
    "firing",
    "not_enough_data",
    "labels_stalled",
    "cannot_judge",
)
#: A firing alert clears once the limit is within about 1.3 standard errors.
_CLEARING_RISK = 0.1
#: The delays that a reason may name, in hours.
_DELAYS = (1, 2, 3, 6, 12, *(24 * days for days in (1, 2, 3, 4, 5, 7, 10, 14, 21, 30, 45, 60, 90)))
#: A window has had its labels when it has this share of the most that any window has.
_MATURE = 0.9


class Obstacle(NamedTuple):
    state: str
    reason: str


def obstacles(
    watch: Watch, slices: dict[Values, Evidence], states: dict[Values, str | None], now: float
) -> dict[Values, Obstacle | None]:
    """Why each slice cannot be judged. ``states`` are those of the last check."""
    if stall := _stall(watch, now):
        return dict.fromkeys(slices, Obstacle(LABELS_STALLED, stall))
    found = {
        values: _obstacle(watch, each, states[values] in (OK, FIRING)) for values, each in slices.items()
    }
    if any(found.values()) and (better := _better_delay(watch, slices)):
        delay, advice = better
        earlier = watch.read(watch.span_after(delay))
        for values, obstacle in found.items():
            if obstacle and not _obstacle(watch, earlier[values], states[values] == CANNOT_JUDGE):
                shortage = f"{obstacle.reason} " if obstacle.state == NOT_ENOUGH_DATA else ""
                found[values] = Obstacle(CANNOT_JUDGE, shortage + advice)
    return found


def _stall(watch: Watch, now: float) -> str | None:
    patience, catalog = watch.rule.stalled_after, watch.view.catalog
    if patience is None or not watch.needs_labels or watch.rule.model not in catalog.models:
        return None
    labelling = catalog.labelling(watch.model)
    if not labelling.waiting or labelling.quiet_since is None or now - labelling.quiet_since < patience:
        return None
    since = spell_time(int(labelling.quiet_since))
    return f"No label has come since {since}, and {labelling.waiting:,} predictions wait for one."


def _obstacle(watch: Watch, evidence: Evidence, is_judged: bool) -> Obstacle | None:
    labelled = {"window": evidence.window} if watch.needs_labels else {}
    if evidence.pairing:
        labelled["baseline"] = evidence.pairing.samples[0]
    if evidence.reference and watch.rule.metric not in DRIFT_METRICS:
        labelled["reference"] = evidence.reference
    if shortage := watch.mismatch or _shortage(watch, evidence, labelled, is_judged):
        return Obstacle(NOT_ENOUGH_DATA, shortage)
    if evidence.pairing and evidence.pairing.objection:
        return Obstacle(CANNOT_JUDGE, evidence.pairing.objection)
    for whose, sample in labelled.items():
        if bias := sample.bias:
            return Obstacle(
                CANNOT_JUDGE,
                f"The {whose}'s labels are biased: they stand for {bias.above:.1%} of the predictions with "
                f"a score of {bias.score:.4g} or more, and {bias.below:.1%} of the rest. If they are a "
                "sample, give each its sample_weight.",
            )
    return None


def _shortage(watch: Watch, evidence: Evidence, labelled: dict[str, Sample], is_judged: bool) -> str | None:
    """A slice that is being judged stays so down to half of the minimum."""
    rule, coverage = watch.rule, evidence.window.coverage
    least, needed = rule.min_positives * (0.5 if is_judged else 1), f"and {rule.min_positives:,} are needed"
    for whose, sample in labelled.items():
        if sample.positive_rows < least:
            return f"The {whose} has {sample.positive_rows:,.0f} positives, {needed}."
        if rule.metric == "precision" and math.isnan(sample.value(rule.metric, rule.threshold)):
            return f"The {whose} has no labelled row with a score of {rule.threshold:g} or more."
    if watch.needs_labels:
        if (share := coverage.share or 0.0) < rule.min_coverage * (0.9 if is_judged else 1):
            needed = f"and {rule.min_coverage:.1%} are needed"
            return f"{share:.1%} of the window's predictions have a label, {needed}."
    elif reference := evidence.reference:
        for whose, rows in (("window", coverage.predictions), ("reference", reference.scored_weight)):
            if rows < least:
                return f"The {whose} has {rows:,.0f} predictions, {needed}."
        if labelled and not any(counts.n_negative for counts in reference.counts):
            return "The reference has no negatives."
    return None


def _better_delay(watch: Watch, slices: dict[Values, Evidence]) -> tuple[int, str] | None:
    """The least delay at which a window has nearly all the labels that it will get, and that in words."""
    present = total_coverage([each.window for each in slices.values()])
    if not watch.needs_labels or present.waiting <= (1 - _MATURE) * present.predictions:
        return None
    shares = {
        delay: watch.scope().sample(watch.span_after(delay)).coverage.share or 0.0
        for delay in sorted({-(-hours * 3600 // watch.pane) * watch.pane for hours in _DELAYS})
        if delay > watch.delay and watch.span_after(delay)[1] > watch.model.panes[0]
    }
    most = max(shares.values(), default=0.0)
    if present.labelled >= _MATURE * most * present.predictions:
        return None
    enough = min(max(_MATURE * most, watch.rule.min_coverage), most)
    delay = next(delay for delay, share in shares.items() if share >= enough)
    return delay, (
        f"Labels come later than the rule's delay: {present.share:.0%} of this window has one, and "
        f"{shares[delay]:.0%} of that of {spell_duration(delay)} ago. Set delay to '{spell_duration(delay)}'."
    )


def judge(watch: Watch, evidence: Evidence, obstacle: Obstacle | None, risk: float, latched: bool) -> Report:
    """``latched`` is whether the alert has fired and not cleared, whatever obstacles came between."""

    def weigh(evidence: Evidence, risk: float) -> tuple[shortfall.Reading, shortfall.Reading, str]:
        figure, limit = watch.figure(evidence, risk), watch.limit(evidence, risk)
        sides = (figure, limit) if watch.rule.ceiling is None else (figure.mirrored(), limit.mirrored())
        return figure, limit, shortfall.verdict(*sides)

    def decide(evidence: Evidence) -> tuple[shortfall.Reading, shortfall.Reading, str, str]:
        figure, limit, strict = weigh(evidence, risk)
        return figure, limit, strict, weigh(evidence, _CLEARING_RISK)[2] if latched else strict

    figure, limit, strict, verdict = decide(evidence)
    if obstacle:
        state, reason = obstacle
    else:
        if figure.width + limit.width > shortfall.NARROW:
            figure, limit, strict, verdict = decide(evidence := watch.with_ties(evidence))
        state = {"below": FIRING, "undecided": CANNOT_JUDGE, "not below": OK}[verdict]
        latched = latched if state == CANNOT_JUDGE else state == FIRING
        reason = _explain(watch.rule, state, strict == "below", figure, limit) + _assumed(evidence)
    figures = {"value": figure.value, "lower": figure.lower, "upper": figure.upper, "limit": limit.value}
    known = {name: defined(each) for name, each in figures.items()}
    return {"state": state, "reason": reason, **known, "latched": latched}


def _explain(
    rule: AlertRule, state: str, is_clear: bool, figure: shortfall.Reading, limit: shortfall.Reading
) -> str:
    what = METRICS[rule.metric] + ("" if rule.threshold is None else f" at {rule.threshold:g}")
    what += "" if rule.class_name is None else f" of class {rule.class_name}"
    what += "" if rule.baseline is None else f" minus that of {rule.baseline}"
    fixed = {"the floor": rule.floor, "the ceiling": rule.ceiling, "the limit": rule.baseline}
    reference = "the reference" + " minus the tolerance" * bool(rule.tolerance)
    name = next((name for name, given in fixed.items() if given is not None), reference)
    if state == CANNOT_JUDGE:
        ends = " to ".join(dict.fromkeys(f"{end:.3f}" for end in (limit.least, limit.most)))
        return (
            f"So many scores share a bin that their order decides. {what} may be anything from "
            f"{figure.least:.3f} to {figure.most:.3f}, and {name} is {ends}. Turn adaptive on, "
            "raise max_bins, or pin a score that is repeated."
        )
    past, within, is_past = "below", "at or above", figure.value < limit.value
    if rule.ceiling is not None:
        past, within, is_past = "above", "at or below", figure.value > limit.value
    how = past if is_clear else "not yet back at" if state == FIRING else f"not clearly {past}"
    how = how if is_past else within
    if rule.metric == "n_predictions":
        return f"{what} is {figure.value:,.0f}, {how} {name}, {limit.value:,.0f}."
    interval = f"{figure.lower:.3f} to {figure.upper:.3f}"
    return f"{what} is {figure.value:.3f} ({interval}), {how} {name}, {limit.value:.3f}."


def _assumed(evidence: Evidence) -> str:
    samples = {"window": evidence.window, "reference": evidence.reference}
    tied = {whose: sample.ties for whose, sample in samples.items() if sample and sample.ties}
    if not tied:
        return ""
    first, *others = dict.fromkeys(score for ties in tied.values() for score in ties)
    more = f", and likewise in {len(others):,} more bins" if others else ""
    return (
        f" This assumes that the rows of the {' and the '.join(tied)} in the bin of {first:.7g} "
        f"are all tied at that score, as the model's other rows there are{more}."
    )
