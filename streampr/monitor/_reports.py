"""A window's figures as a dict that ``json.dumps`` takes. Undefined values are None."""

from __future__ import annotations

from typing import Any

from .._histogram import State
from .._measures import Counts, confidence, curve, defined, drift, estimate, summary
from ._ranges import Range
from ._sums import PaneSum

Report = dict[str, Any]

_ESTIMATE_NOTE = (
    "An estimate from the scores alone. It assumes that a score still means what it meant in the reference, "
    "so it is blind to concept drift."
)


def times(span: Range | None, pane: int) -> Report:
    return {"start": span and span[0] * pane, "end": span and span[1] * pane}


def performance(tally: PaneSum, span: Range | None, pane: int, now: float, threshold: float | None) -> Report:
    counts, coverage = Counts(tally.labelled()), tally.coverage()
    interval = confidence.ap_interval(counts)
    report = {
        **times(span, pane),
        **summary.summary(counts),
        "average_precision_ci_lower": defined(interval.lower),
        "average_precision_ci_upper": defined(interval.upper),
        "n_predictions": coverage.predictions,
        "n_labelled": coverage.labelled,
        "n_unlabelled": coverage.predictions - coverage.labelled,
        "n_waiting": coverage.waiting,
        "n_expired": coverage.expired,
        "n_assumed_negative": coverage.assumed,
        "label_coverage": coverage.share,
        "final": span is not None and span[1] * pane <= now and not coverage.waiting,
    }
    if threshold is not None:
        point = curve.at(counts, threshold)
        report.update(threshold=point.threshold, threshold_exact=point.exact)
        report.update(
            {name: defined(getattr(point, name)) for name in ("precision", "recall", "tp", "fp", "fn", "tn")}
        )
    return report


def _sizes(tally: PaneSum, span: Range | None, pane: int, reference: State) -> Report:
    weight = reference.total() - reference.missed
    return {**times(span, pane), "n_predictions": tally.coverage().predictions, "n_reference": weight}


def score_drift(tally: PaneSum, span: Range | None, pane: int, reference: State) -> Report:
    figures = drift.score_drift(reference, tally.scored())._asdict()
    return {
        **_sizes(tally, span, pane, reference),
        **{name: defined(value) for name, value in figures.items()},
    }


def label_free_estimate(tally: PaneSum, span: Range | None, pane: int, reference: State) -> Report:
    expected = estimate.expected_performance(reference, tally.scored())
    return {
        **_sizes(tally, span, pane, reference),
        "estimated_average_precision": defined(expected.average_precision),
        "estimated_prevalence": defined(expected.prevalence),
        "is_estimate": True,
        "note": _ESTIMATE_NOTE,
    }
