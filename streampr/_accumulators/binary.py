"""``PRAccumulator``: one binary model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from .._errors import InputValueError
from .._input import (
    DEFAULT_MAX_BINS,
    Label,
    NanPolicy,
    Options,
    arguments,
    checked_options,
    real_number,
    whole_number,
)
from .._measures import (
    Counts,
    Curve,
    Interval,
    OperatingPoint,
    areas,
    curve,
    roc,
    step_ap,
    summary,
    warn_undefined,
)
from .._measures import confidence as sampling
from .._measures import prevalence as base_rate
from .._measures import thresholds as by_threshold
from .base import HistogramAccumulator, from_states, new_histogram, state_of, step_ap_of
from .notebook import Displayed


def counts_of(accumulator: HistogramAccumulator, column: int = 0) -> Counts:
    return Counts(state_of(accumulator, column))


def _checked_costs(cost_fp: Any, cost_fn: Any) -> tuple[float, float]:
    if cost_fp is None or cost_fn is None:
        raise InputValueError("give both cost_fp and cost_fn: only their ratio decides the threshold")
    both = real_number(cost_fp, "cost_fp"), real_number(cost_fn, "cost_fn")
    if not (all(0 <= cost < math.inf for cost in both) and any(both)):
        raise InputValueError(
            f"cost_fp is {cost_fp!r} and cost_fn is {cost_fn!r}: each must be finite and 0 or more, "
            "and one above 0"
        )
    return both


def _unless_undefined(value: float, measure: str, cause: str) -> float:
    if math.isnan(value):
        warn_undefined(f"{measure} is undefined, as {cause}; returning NaN", stacklevel=4)
    return value


class PRAccumulator(Displayed, HistogramAccumulator):
    """The precision-recall curve and average precision (AP) of a stream of rows, in bounded memory.

    Results are exact while the distinct scores fit ``max_bins``; beyond that, the AP of the raw rows
    lies inside ``average_precision_bounds()``. It may be shared between threads.

    Args:
        max_bins: The budget of bins, at least 64. None never coarsens.
        pinned_thresholds: Up to 1,000 finite thresholds at which counts stay exact.
        pos_label: The positive label, unless the labels are booleans, {0, 1} or {-1, 1}.
        ignore_index: Rows with this label are skipped.
        nan_policy: ``"raise"`` refuses a batch with a NaN or null; ``"omit"`` skips and counts such rows.
        adaptive: Spend bins where the rows crowd. The bytes then depend on the order of the rows.
    """

    _KIND = "binary"

    def __init__(
        self,
        *,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pinned_thresholds: Sequence[float] = (),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        adaptive: bool = False,
    ) -> None:
        options = checked_options(max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy, adaptive)
        self._start(options, new_histogram(options))

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add rows: all of them or, on an error, none. A higher score means more positive."""
        if self._intake.histogram.try_add_unlocked(y_true, y_score, sample_weight):
            return
        with self._lock:
            if not self._intake.histogram.try_add(y_true, y_score, sample_weight):
                self._update(y_true, y_score, sample_weight)

    def add_missed(self, count: float) -> None:
        """Add positives that never got a score. They are false negatives at every threshold."""
        weight = real_number(count, "count")
        if not 0 <= weight < math.inf:
            raise InputValueError(f"count is {count!r}: it must be finite and not negative")
        with self._lock:
            self._histogram.add_missed(weight)

    @classmethod
    def _allows(cls, columns: int, options: Options) -> bool:
        return columns == 1

    def _counts(self) -> Counts:
        return Counts(self._state())

    def _step_ap(self) -> step_ap.Bounded:
        ap = step_ap_of(self)
        if math.isnan(ap.estimate):
            warn_undefined("average precision is undefined, as there are no positives; returning NaN", 4)
        return ap

    def _counts_with_positives(self, measure: str) -> Counts:
        counts = self._counts()
        if not counts.n_positive:
            warn_undefined(f"{measure} is undefined, as there are no positives; returning NaN", stacklevel=4)
        return counts

    def _counts_with_both_classes(self, measure: str) -> Counts:
        counts = self._counts()
        if not (counts.n_positive and counts.n_negative):
            warn_undefined(
                f"{measure} is undefined without positives and negatives; returning NaN", stacklevel=4
            )
        return counts

    @property
    def n_positive(self) -> float:
        """The weight of all positives, the missed ones included."""
        return self._counts().n_positive

    @property
    def n_negative(self) -> float:
        """The weight of all negatives."""
        return self._counts().n_negative

    @property
    def n_omitted(self) -> int:
        """The rows that ``nan_policy="omit"`` has skipped."""
        return self._state().omitted

    def average_precision(self, method: Literal["step", "voc11", "voc", "coco101"] = "step") -> float:
        """Average precision. NaN with no positives.

        ``"step"`` is the sum over thresholds of the gain in recall times precision, as in scikit-learn.
        Binning makes it an estimate, which lies inside ``average_precision_bounds()``.

        The others first raise each precision to the best at any higher recall. ``"voc"`` takes the area
        under that; ``"voc11"`` and ``"coco101"`` its mean at 11 and 101 recalls. Binning leaves out the
        points inside open bins, so the bounds do not cover these. It can only lower them.
        """
        measure = arguments.chosen(method, areas.AVERAGE_PRECISIONS)
        if method == "step":
            return self._step_ap().estimate
        counts = self._counts_with_positives("average precision")
        return measure(counts) if counts.n_positive else math.nan

    def pr_auc(self, method: Literal["trapezoid", "davis-goadrich"] = "trapezoid") -> float:
        """The area under the curve with its points joined. NaN with no positives.

        ``"trapezoid"`` is scikit-learn's ``auc(recall, precision)``, which flatters tied scores.
        ``"davis-goadrich"`` follows the precision that a mix of two neighbouring thresholds would have.
        Binning makes a tie of each open bin, which can move either way; the bounds on AP do not cover it.
        """
        measure = arguments.chosen(method, areas.PR_AUCS)
        counts = self._counts_with_positives("the area under the curve")
        return measure(counts) if counts.n_positive else math.nan

    def average_precision_bounds(self) -> Interval:
        """Certain bounds on the step AP of the raw rows. They come from binning, not from sampling."""
        return Interval(*self._step_ap()[1:])

    def average_precision_ci(self, confidence: float = 0.95) -> Interval:
        """A confidence interval for the step AP of the population that the rows were drawn from.

        It covers sampling only: what binning can do is in ``average_precision_bounds()``. Rows are taken as
        independent and weights as importances, so scaling all weights changes nothing.
        """
        confidence = arguments.inner_share(confidence, "confidence")
        return sampling.ap_interval(self._counts_with_positives("average precision"), confidence)

    def chance_level(self) -> float:
        """The step AP of scores that are all equal. Binning does not affect it.

        It is the prevalence, or less if positives were missed. NaN with no positives.
        """
        return base_rate.chance_level(self._counts_with_positives("the chance level"))

    def at_prevalence(self, prevalence: float) -> PRAccumulator:
        """A copy with the negatives reweighted so that the positives make up this share of the weight.

        Its AP and precisions compare fairly between periods or slices with different base rates; recall and
        ROC stay as they are. It has the same bins, and bounds of its own. Both classes must be present.
        """
        prevalence = arguments.inner_share(prevalence, "prevalence")
        return from_states(type(self), [base_rate.restate(self._counts(), prevalence)], self._options)

    def roc_auc(self) -> float:
        """The area under the ROC curve. Binning counts the pairs in an open bin as ties; see the bounds."""
        return roc.roc_auc(self._counts_with_both_classes("ROC AUC")).estimate

    def roc_auc_bounds(self) -> Interval:
        """Certain bounds on the ROC AUC of the raw rows."""
        return Interval(*roc.roc_auc(self._counts_with_both_classes("ROC AUC"))[1:])

    def curve(self, max_points: int | None = None) -> Curve:
        """The PR and ROC curves: a point for each bin, or the ``max_points`` that best hold their shape.

        Binning leaves points out and moves none: each is a true point of the raw rows' curve.
        """
        if max_points is not None:
            max_points = whole_number(max_points, "max_points", 2)
        return curve.curve(self._counts(), max_points)

    def at(self, threshold: float) -> OperatingPoint:
        """The confusion matrix for ``score >= threshold``, the threshold rounded to the scores' dtype.

        Inside an open bin it answers for the nearer edge, with ``exact=False``. Pins are always exact.
        """
        threshold = real_number(threshold, "threshold")
        return curve.at(Counts(self._state(near=threshold)), threshold)

    def best_threshold(
        self,
        beta: float = 1.0,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_fpr: float | None = None,
        *,
        cost_fp: float | None = None,
        cost_fn: float | None = None,
    ) -> OperatingPoint | None:
        """The best point that meets every limit given, or None if there is none or no positives.

        Best is by F-beta with no limit, by precision with only ``min_recall``, and otherwise by recall. Ties
        go to the highest threshold. With binning the point is still true and meets the limits on the raw
        rows, but a better one may hide inside an open bin.

        Given what a false positive and a false negative cost, best is cheapest. That may be to flag nothing,
        which is the threshold infinity and needs no positives.
        """
        if not real_number(beta, "beta") >= 0:
            raise InputValueError(f"beta is {beta!r}: it must be 0 or more")
        limits = (
            arguments.limit(min_precision, "min_precision"),
            arguments.limit(min_recall, "min_recall"),
            arguments.limit(max_fpr, "max_fpr"),
        )
        if cost_fp is None and cost_fn is None:
            return by_threshold.best_threshold(self._counts(), float(beta), *limits)
        if beta != 1:
            raise InputValueError(f"beta is {beta!r}, and costs are given too: choose by one or the other")
        return by_threshold.cheapest_threshold(self._counts(), *_checked_costs(cost_fp, cost_fn), *limits)

    def precision_at_k(self, k: int) -> float:
        """Precision in the ``k`` rows with the highest scores, or in all if there are fewer: a review budget.

        With weights, ``k`` is an amount of weight. Where the cut falls inside a bin, tied or open, its rows
        count in proportion; so binning can move the result by at most one open bin's weight over ``k``.
        """
        k = whole_number(k, "k", 1, 2**63)
        return _unless_undefined(
            by_threshold.precision_in_top(self._counts(), k), "precision at k", "there are no rows"
        )

    def mean_precision(self, thresholds: ArrayLike) -> float:
        """The plain mean of precision over those of these thresholds that some row reaches. This is not AP.

        With binning, a threshold inside an open bin counts at the nearer edge, as in ``at``. Pins are exact.
        """
        thresholds = arguments.threshold_array(thresholds)
        mean = by_threshold.mean_precision(self._counts(), thresholds)
        return _unless_undefined(mean, "mean precision", "no row reaches any of the thresholds")

    def integrated_precision(self, low: float, high: float) -> float:
        """The mean of precision over all thresholds from ``low`` to ``high``, which may be any finite range.

        Above the top score precision is undefined, and that part is left out of both integral and length.
        Binning moves each step of the integrand to the middle of its open bin.
        """
        low, high = arguments.finite_range(low, high)
        mean = by_threshold.integrated_precision(self._counts(), low, high)
        return _unless_undefined(mean, "integrated precision", "no row scores above low")

    def summary(self) -> dict[str, Any]:
        """The headline figures as a dict that ``json.dumps`` takes. Undefined values are None."""
        return summary.summary(self._counts())

    def __repr__(self) -> str:
        counts = self._counts()
        return (
            f"<{type(self).__name__}: AP {step_ap.step_ap(counts).estimate:.6g}, {counts.n_positive:,.10g} "
            f"positive, {counts.n_negative:,.10g} negative, {len(counts.positive):,} bins>"
        )
