"""``PRAccumulator``: one binary model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from .. import _measures as measures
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
from .._measures import Bounded, Counts, Interval, warn_undefined
from .base import HistogramAccumulator, from_states, new_histogram, state_of, step_ap_of
from .notebook import Displayed

if TYPE_CHECKING:
    from .._measures import Curve, OperatingPoint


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
    """Average precision (AP) and the precision-recall curve of a binary classifier, from a stream of rows.

    Call `update` with each batch of labels and scores, and ask for a result at any time. Scores may have
    any range, and memory does not grow with the stream: a few MiB at the default settings.

    Rows are counted in bins. While there are at most `max_bins` distinct scores, each has a bin of its own
    and every result is exact. Beyond that, neighbouring scores share bins: AP is then an estimate, and
    `average_precision_bounds()` gives a range that is guaranteed to hold the exact value.

    Accumulators of different workers add up with `+`, `sum()` or `merge`, to the same result in any order.
    They can be saved, pickled, compared with `==` and shared between threads.

    Args:
        max_bins: The most bins to keep, 64 or more. With `None` every result is exact, but memory grows
            with the number of distinct scores.
        pinned_thresholds: Up to 1,000 thresholds at which `at()` stays exact, however many scores there are.
        pos_label: The label of the positive class. Not needed for booleans, {0, 1} or {-1, 1}.
        ignore_index: A label whose rows are skipped, such as the -100 of padding.
        nan_policy: What to do about a NaN or null in a row. `"raise"` raises `InputError`; `"omit"` skips
            the row and counts it in `n_omitted`.
        adaptive: Put extra bins where scores crowd together, which narrows the bounds if many scores are
            nearly equal. The estimate then depends slightly on the order of the rows.

    Examples:
        >>> from streampr import PRAccumulator
        >>> acc = PRAccumulator()
        >>> acc.update([1, 0, 1], [0.9, 0.8, 0.7])
        >>> acc.update([0, 0, 1], [0.4, 0.3, 0.2])
        >>> round(acc.average_precision(), 3)
        0.722
        >>> acc.at(0.75).precision
        0.5
        >>> acc.best_threshold().threshold
        0.7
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
        """Add a batch of rows, or a single row.

        The arguments may be lists, NumPy or JAX arrays, tensors on any device, or pandas, Polars or Arrow
        columns. They must have the same shape, and are paired by position. Masked values are skipped.

        Args:
            y_true: The label of each row.
            y_score: The score of each row, where higher means more likely positive. Probabilities, logits
                and any other numbers are all used as they are.
            sample_weight: The weight of each row, 0 or more. By default 1.

        Raises:
            InputError: If any row is wrong. The message names it, and no row of the batch is added.
        """
        if self._intake.histogram.try_add_unlocked(y_true, y_score, sample_weight):
            return
        with self._lock:
            if not self._intake.histogram.try_add(y_true, y_score, sample_weight):
                self._update(y_true, y_score, sample_weight)

    def add_missed(self, count: float) -> None:
        """Add positives that never got a score, such as objects that a detector did not find.

        They are false negatives at every threshold, so they lower recall and AP.

        Args:
            count: Their number, or their total weight.
        """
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

    def _step_ap(self) -> Bounded:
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
        """The number of positives, or their total weight, including those from `add_missed`."""
        return self._counts().n_positive

    @property
    def n_negative(self) -> float:
        """The number of negatives, or their total weight."""
        return self._counts().n_negative

    @property
    def n_omitted(self) -> int:
        """The number of rows that `nan_policy="omit"` has skipped."""
        return self._state().omitted

    def average_precision(self, method: Literal["step", "voc11", "voc", "coco101"] = "step") -> float:
        """The average precision of all rows so far. Without positives it is NaN, with a warning.

        Args:
            method: `"step"` is scikit-learn's AP: the sum over thresholds of precision times the gain in
                recall. The others first raise each precision to the best at any higher recall. `"voc"` is
                the area under that curve; `"voc11"` and `"coco101"` are its mean at 11 and 101 recalls.
                Shared bins can only lower those three, and `average_precision_bounds` does not cover them.
        """
        if isinstance(method, str) and method == "step":
            return self._step_ap().estimate
        measure = arguments.chosen(method, measures.areas.AVERAGE_PRECISIONS)
        counts = self._counts_with_positives("average precision")
        return measure(counts) if counts.n_positive else math.nan

    def pr_auc(self, method: Literal["trapezoid", "davis-goadrich"] = "trapezoid") -> float:
        """The area under the precision-recall curve with its points joined. NaN without positives.

        Most uses want `average_precision` instead. Scores that share a bin count as tied here, and
        `average_precision_bounds` does not cover this area.

        Args:
            method: `"trapezoid"` joins them with straight lines, like scikit-learn's
                `auc(recall, precision)`, and is too high where scores tie. `"davis-goadrich"` follows the
                precision that a mix of two neighbouring thresholds would have.
        """
        measure = arguments.chosen(method, measures.areas.PR_AUCS)
        counts = self._counts_with_positives("the area under the curve")
        return measure(counts) if counts.n_positive else math.nan

    def average_precision_bounds(self) -> Interval:
        """The lowest and highest step AP that the rows can have, whatever their order inside shared bins.

        The exact AP of these rows is guaranteed to lie in this range. If it is wide, `summary()` says why.
        For the uncertainty that comes from having only a sample, see `average_precision_ci`.
        """
        return Interval(*self._step_ap()[1:])

    def average_precision_ci(self, confidence: float = 0.95) -> Interval:
        """A confidence interval for the step AP of the population that the rows were drawn from.

        It assumes independent rows, and leaves out the effect of shared bins. A weight is taken as a row's
        importance, not as a number of repeats, so scaling all weights changes nothing. To tell two models
        apart on the same rows, use `PairedPRAccumulator`.

        Args:
            confidence: How often such an interval should hold the population's AP, between 0 and 1.
        """
        confidence = arguments.inner_share(confidence, "confidence")
        return measures.confidence.ap_interval(self._counts_with_positives("average precision"), confidence)

    def chance_level(self) -> float:
        """The step AP of a model that gives every row the same score. NaN without positives.

        It is the share of positives among the rows, or less after `add_missed`.
        """
        return measures.prevalence.chance_level(self._counts_with_positives("the chance level"))

    def at_prevalence(self, prevalence: float) -> PRAccumulator:
        """A copy with the negatives reweighted, as if positives made up this share of the rows.

        AP and precision depend on the share of positives, so use this to compare periods or groups in which
        it differs. Recall and the ROC curve stay the same. Both classes must be present.

        Args:
            prevalence: The share of positives, between 0 and 1.
        """
        prevalence = arguments.inner_share(prevalence, "prevalence")
        return from_states(
            type(self), [measures.prevalence.restate(self._counts(), prevalence)], self._options
        )

    def roc_auc(self) -> float:
        """The area under the ROC curve, or NaN unless both classes are present.

        Scores that share a bin count as tied. `roc_auc_bounds` says how much that can matter.
        """
        return measures.roc.roc_auc(self._counts_with_both_classes("ROC AUC")).estimate

    def roc_auc_bounds(self) -> Interval:
        """A range that is guaranteed to hold the exact ROC AUC of the rows."""
        return Interval(*measures.roc.roc_auc(self._counts_with_both_classes("ROC AUC"))[1:])

    def curve(self, max_points: int | None = None) -> Curve:
        """The precision-recall and ROC curves, with a point for each bin.

        Every point is exact. Shared bins only leave out the points inside them.

        Args:
            max_points: Keep at most this many points, chosen to preserve the curves' shape.
        """
        if max_points is not None:
            max_points = whole_number(max_points, "max_points", 2)
        return measures.curve.curve(self._counts(), max_points)

    def at(self, threshold: float) -> OperatingPoint:
        """The confusion matrix, precision and recall when rows with `score >= threshold` are flagged.

        The threshold is first rounded to the scores' dtype. If it falls inside a shared bin, the result is
        for the nearer edge of that bin and has `exact=False`. A pinned threshold is always exact.
        """
        threshold = real_number(threshold, "threshold")
        return measures.curve.at(Counts(self._state(near=threshold)), threshold)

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
        """The threshold with the best F-score, the lowest cost, or the best result within given limits.

        | given | chooses |
        |---|---|
        | nothing, or `beta` | the highest F-score |
        | only `min_recall` | the highest precision |
        | `min_precision` or `max_fpr` | the highest recall |
        | `cost_fp` and `cost_fn` | the lowest cost. That may be to flag nothing: `threshold=inf` |

        Ties go to the highest threshold. The point is exact and meets every limit, but a slightly better
        one may lie inside a shared bin.

        Args:
            beta: How many times as much recall matters as precision. The default gives F1.
            min_precision, min_recall: The least that is acceptable, from 0 to 1.
            max_fpr: The highest acceptable false positive rate.
            cost_fp, cost_fn: What a false positive and a false negative cost. Only their ratio matters.

        Returns:
            The point at that threshold. `None` if no threshold meets the limits or, without costs, if
            there are no positives.
        """
        if not real_number(beta, "beta") >= 0:
            raise InputValueError(f"beta is {beta!r}: it must be 0 or more")
        limits = (
            arguments.limit(min_precision, "min_precision"),
            arguments.limit(min_recall, "min_recall"),
            arguments.limit(max_fpr, "max_fpr"),
        )
        if cost_fp is None and cost_fn is None:
            return measures.thresholds.best_threshold(self._counts(), float(beta), *limits)
        if beta != 1:
            raise InputValueError(f"beta is {beta!r}, and costs are given too: choose by one or the other")
        return measures.thresholds.cheapest_threshold(
            self._counts(), *_checked_costs(cost_fp, cost_fn), *limits
        )

    def precision_at_k(self, k: int) -> float:
        """The precision of the `k` rows with the highest scores, or of all rows if there are fewer.

        With weights, `k` is an amount of weight. If the cut falls among tied scores or inside a shared bin,
        those rows count in proportion, which can move the result by at most that bin's weight over `k`.
        """
        k = whole_number(k, "k", 1, 2**63)
        return _unless_undefined(
            measures.thresholds.precision_in_top(self._counts(), k), "precision at k", "there are no rows"
        )

    def mean_precision(self, thresholds: ArrayLike) -> float:
        """The plain mean of the precisions at these thresholds. This is not AP.

        Thresholds above every score are left out. One inside a shared bin moves to its edge, as in `at`.
        """
        thresholds = arguments.threshold_array(thresholds)
        mean = measures.thresholds.mean_precision(self._counts(), thresholds)
        return _unless_undefined(mean, "mean precision", "no row reaches any of the thresholds")

    def integrated_precision(self, low: float, high: float) -> float:
        """The mean precision over all thresholds from `low` to `high`.

        The part of the range above the highest score is left out, since precision is undefined there. The
        rows of a shared bin are taken to lie in its middle.
        """
        low, high = arguments.finite_range(low, high)
        mean = measures.thresholds.integrated_precision(self._counts(), low, high)
        return _unless_undefined(mean, "integrated precision", "no row scores above low")

    def summary(self) -> dict[str, Any]:
        """The main results as a dict that `json.dumps` accepts, with `None` for what is undefined.

        | key | value |
        |---|---|
        | `average_precision`, `roc_auc` | as from the methods of these names |
        | `average_precision_lower`, `average_precision_upper` | the bounds |
        | `exact` | `is_exact` |
        | `n_positive`, `n_negative`, `n_missed`, `n_omitted`, `n_bins` | counts |
        | `prevalence` | the share of positives |
        | `bounds_note`, `bounds_range` | if the bounds are wide: what to do, and the scores that cause it |
        """
        return measures.summary.summary(self._counts())

    def __repr__(self) -> str:
        counts = self._counts()
        ap = measures.step_ap.step_ap(counts).estimate
        return (
            f"<{type(self).__name__}: AP {ap:.6g}, {counts.n_positive:,.10g} "
            f"positive, {counts.n_negative:,.10g} negative, {len(counts.positive):,} bins>"
        )
