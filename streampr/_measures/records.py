"""The dataclasses that queries return. They are slow to define, so ``import streampr`` leaves them out."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .._errors import InputValueError
from .._histogram import Floats
from .._optional import needs
from .results import METRIC_WORDS, defined, pickled_by_name, ratio


def fbeta_terms(tp: Any, fp: Any, fn: Any, beta: float) -> tuple[Any, Any]:
    """The numerator and denominator of F-beta, for numbers or arrays."""
    if not beta >= 0:
        raise InputValueError(f"beta is {beta!r}: it must be 0 or more")
    share = 1 / (1 + float(beta) * float(beta))
    return tp, tp + share * fp + (1 - share) * fn


@pickled_by_name
@dataclass(frozen=True, eq=False)
class Curve:
    """Counts and rates at each threshold, from the highest down. Rows with `score >= threshold` are flagged.

    Each attribute is a NumPy array of length `len(curve)`. Plot `precision` against `recall` for the
    precision-recall curve, and `recall` against `fpr` for the ROC curve.

    Attributes:
        thresholds: In descending order.
        tp: True positives: flagged and positive.
        fp: False positives: flagged, but negative.
        fn: False negatives: not flagged, but positive.
        tn: True negatives: not flagged, and negative.
        precision: The share of the flagged rows that are positive.
        recall: The share of the positives that are flagged.
        fpr: The false positive rate: the share of the negatives that are flagged.
    """

    thresholds: Floats
    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats
    precision: Floats
    recall: Floats
    fpr: Floats

    def __len__(self) -> int:
        return len(self.thresholds)

    def to_pandas(self) -> Any:
        """A pandas data frame with a row for each threshold. For other libraries, pass them `vars(curve)`."""
        with needs("Curve.to_pandas", package="pandas"):
            import pandas
        return pandas.DataFrame(vars(self))

    @property
    def f1(self) -> Floats:
        """The F1 score at each threshold."""
        return self.fbeta(1.0)

    def fbeta(self, beta: float) -> Floats:
        """At each threshold, the F-score in which recall matters `beta` times as much as precision."""
        with np.errstate(invalid="ignore", under="ignore"):
            return np.divide(*fbeta_terms(self.tp, self.fp, self.fn, beta))


@pickled_by_name
@dataclass(frozen=True)
class OperatingPoint:
    """The confusion matrix when rows with `score >= threshold` are flagged. Undefined rates are NaN.

    Attributes:
        threshold: The threshold that these counts are for.
        tp: True positives: flagged and positive.
        fp: False positives: flagged, but negative.
        fn: False negatives: not flagged, but positive.
        tn: True negatives: not flagged, and negative.
        exact: False if the threshold that was asked for lay inside a shared bin, and `threshold` is the
            nearer edge of that bin.
    """

    threshold: float
    tp: float
    fp: float
    fn: float
    tn: float
    exact: bool

    @property
    def precision(self) -> float:
        """The share of the flagged rows that are positive."""
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float:
        """The share of the positives that are flagged."""
        return ratio(self.tp, self.tp + self.fn)

    @property
    def fpr(self) -> float:
        """The false positive rate: the share of the negatives that are flagged."""
        return ratio(self.fp, self.fp + self.tn)

    @property
    def f1(self) -> float:
        """The F1 score: the harmonic mean of precision and recall."""
        return self.fbeta(1.0)

    def fbeta(self, beta: float) -> float:
        """The F-score in which recall matters `beta` times as much as precision."""
        return ratio(*fbeta_terms(self.tp, self.fp, self.fn, beta))

    def cost(self, *, cost_fp: float, cost_fn: float) -> float:
        """The total cost of the errors, given that of one false positive and of one false negative."""
        return cost_fp * self.fp + cost_fn * self.fn


@pickled_by_name
@dataclass(frozen=True)
class Comparison:
    """How two models differ. `print()` gives the verdict as a sentence.

    The candidate is better if `lower > 0`, and worse if `upper < 0`.

    Attributes:
        difference: The candidate's value minus the baseline's.
        lower: The lower end of its confidence interval, which is widened where shared bins matter.
        upper: The upper end.
        p_value: Two-sided, for the hypothesis that the models are equally good.
        metric: The name of what was compared.
        confidence: The interval's level, such as 0.95.
        names: The baseline's and the candidate's.
        values: The metric of each.
        note: A reason to doubt the result, such as too few positives, or `None`.
    """

    difference: float
    lower: float
    upper: float
    p_value: float
    metric: str
    confidence: float
    names: tuple[str, str]
    values: tuple[float, float]
    note: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """The attributes as a dict that `json.dumps` accepts, with `None` for what is undefined."""
        plain = {name: value if value == value else None for name, value in asdict(self).items()}
        values = list(map(defined, self.values))
        return {**plain, "names": list(self.names), "values": values}

    def __str__(self) -> str:
        (first, second), metric = self.names, METRIC_WORDS.get(self.metric, self.metric)
        note = f" {self.note}" if self.note else ""
        if math.isnan(self.difference):
            return f"{second} and {first} cannot be compared by {metric}.{note}"
        verdict = f"No clear difference between {second} and {first}"
        if self.lower > 0 or self.upper < 0:
            side = "better" if self.lower > 0 else "worse"
            verdict = f"{second} {'seems' if note else 'is'} {side} than {first}"
        # Enough digits to tell the ends from each other, and from 0.
        sizes = (self.upper - self.lower) / 10, abs(self.lower), abs(self.upper)
        digits = min(max(3, *(-math.floor(math.log10(size or 1)) for size in sizes)), 9)
        difference, lower, upper = (f"{x:+.{digits}f}" for x in (self.difference, self.lower, self.upper))
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        return (
            f"{verdict}: {metric} {self.values[1]:.{digits}f} against {self.values[0]:.{digits}f}, "
            f"a difference of {difference} ({100 * self.confidence:.10g}% interval {lower} to {upper}, "
            f"{p_value}).{note}"
        )
