"""A window's figures as a dict that ``json.dumps`` takes. Undefined values are None."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._measures import Counts, confidence, curve, defined, drift, estimate, shortfall, summary
from ._ranges import Range
from ._samples import Sample

Report = dict[str, Any]

_ESTIMATE_NOTE = (
    "An estimate from the scores alone. It assumes that a score still means what it meant in the reference, "
    "so it is blind to concept drift."
)
_MEANS = ("average_precision", "average_precision_lower", "average_precision_upper", "roc_auc", "prevalence")
_SUMS = ("n_positive", "n_negative", "n_missed", "n_bins")


def times(span: Range | None, pane: int) -> Report:
    return {"start": span and span[0] * pane, "end": span and span[1] * pane}


def _of_one_class(counts: Counts, threshold: float | None) -> Report:
    report = summary.summary(counts)
    intervals = {"average_precision": confidence.ap_interval(counts)}
    if threshold is not None:
        point = curve.at(counts, threshold)
        report.update(threshold=point.threshold, threshold_exact=point.exact)
        for name in ("precision", "recall", "tp", "fp", "fn", "tn"):
            report[name] = defined(getattr(point, name))
        intervals["precision"] = confidence.precision_interval(counts, point)
        intervals["recall"] = confidence.recall_interval(counts, point)
    for name, (lower, upper) in intervals.items():
        report[f"{name}_ci_lower"], report[f"{name}_ci_upper"] = defined(lower), defined(upper)
    return report


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None and not math.isnan(value)]
    return sum(known) / len(known) if known else None


def _of_all_classes(sample: Sample, classes: Sequence[str], threshold: float | None) -> Report:
    """The keys of a binary report, as means and sums over the classes, and each class's own."""
    each = [
        {"class_name": name, **_of_one_class(counts, threshold)}
        for name, counts in zip(classes, sample.counts, strict=True)
    ]
    macro = sample.measure("average_precision", None, 0.95)
    widest = max(
        each, key=lambda one: (one["average_precision_upper"] or 0) - (one["average_precision_lower"] or 0)
    )
    return {
        **{key: _mean([one[key] for one in each]) for key in _MEANS},
        **{key: sum(one[key] for one in each) for key in _SUMS},
        "average_precision_ci_lower": defined(macro.value - macro.down),
        "average_precision_ci_upper": defined(macro.value + macro.up),
        "exact": all(one["exact"] for one in each),
        "n_omitted": each[0]["n_omitted"],
        "bounds_note": widest["bounds_note"] and f"Class {widest['class_name']}: {widest['bounds_note']}",
        "bounds_range": widest["bounds_range"],
        "classes": each,
    }


def performance(
    sample: Sample,
    classes: Sequence[str] | None,
    span: Range | None,
    pane: int,
    now: float,
    threshold: float | None,
) -> Report:
    """``classes`` are those of a report on all of a multiclass model."""
    coverage = sample.coverage
    return {
        **times(span, pane),
        **(
            _of_all_classes(sample, classes, threshold)
            if classes
            else _of_one_class(sample.counts[0], threshold)
        ),
        "n_predictions": coverage.predictions,
        "n_labelled": coverage.labelled,
        "n_unlabelled": coverage.predictions - coverage.labelled,
        "n_waiting": coverage.waiting,
        "n_expired": coverage.expired,
        "n_assumed_negative": coverage.assumed,
        "label_coverage": coverage.share,
        "labels_biased": sample.bias is not None,
        "final": span is not None and span[1] * pane <= now and not coverage.waiting,
    }


def drift_of(sample: Sample, reference: Sample) -> drift.Drift:
    return drift.greatest(list(map(drift.score_drift, reference.scored, sample.scored)))


def expected_of(
    sample: Sample, reference: Sample, threshold: float | None = None, confidence: float = 0.95
) -> list[estimate.Expected]:
    pairs = zip(reference.labelled, sample.scored, strict=True)
    return [estimate.expected_performance(known, scored, threshold, confidence) for known, scored in pairs]


def score_drift(sample: Sample, reference: Sample) -> Report:
    found = drift_of(sample, reference)
    note = (
        "Many scores share a bin, where drift cannot be seen: the KS distance may be anything from "
        f"{found.ks:.3f} to {found.ks_upper:.3f}, and the other figures may be too low. "
        "If it is one repeated score, pin that."
    )
    return {
        "n_predictions": sample.coverage.predictions,
        "n_reference": reference.scored_weight,
        **{
            name: defined(getattr(found, name))
            for name in ("ks", "ks_upper", "ks_p_value", "psi", "js_distance")
        },
        "drift_note": note if found.is_blurred else None,
    }


def label_free_estimate(sample: Sample, reference: Sample, threshold: float | None) -> Report:
    expected, known = expected_of(sample, reference, threshold), reference.labelled[0]
    ap = shortfall.mean([each.average_precision for each in expected])
    rates = ("prevalence",) if threshold is None else ("prevalence", "precision", "recall")
    return {
        "n_predictions": sample.coverage.predictions,
        "n_reference": known.total() - known.missed,
        "estimated_average_precision": defined(ap.value),
        "estimated_average_precision_lower": defined(ap.lower),
        "estimated_average_precision_upper": defined(ap.upper),
        **{f"estimated_{name}": _mean([getattr(each, name) for each in expected]) for name in rates},
        **({} if threshold is None else {"threshold": threshold}),
        "reference_labels_biased": reference.bias is not None,
        "is_estimate": True,
        "note": _ESTIMATE_NOTE,
    }
