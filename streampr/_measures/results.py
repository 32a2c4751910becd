"""The values that queries return."""

from __future__ import annotations

import math
import warnings
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from .._histogram import Floats
from .._optional import needs


class UndefinedMetricWarning(UserWarning):
    """A measure has no value for the rows seen so far, and is reported as NaN."""


def warn_undefined(message: str, stacklevel: int = 3) -> None:
    warnings.warn(message, UndefinedMetricWarning, stacklevel=stacklevel)


def defined(value: float) -> float | None:
    return None if math.isnan(value) else value


class Interval(NamedTuple):
    lower: float
    upper: float


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def fbeta_terms(tp: Any, fp: Any, fn: Any, beta: float) -> tuple[Any, Any]:
    """The numerator and denominator of F-beta, for numbers or arrays."""
    if not beta >= 0:
        raise ValueError(f"beta is {beta!r}: it must be 0 or more")
    share = 1 / (1 + float(beta) * float(beta))
    return tp, tp + share * fp + (1 - share) * fn


@dataclass(frozen=True, eq=False)
class Curve:
    """Counts and rates at descending thresholds. A row is predicted positive if ``score >= threshold``."""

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
        return self.fbeta(1.0)

    def fbeta(self, beta: float) -> Floats:
        """At each threshold, the F-score that counts recall ``beta`` times as much as precision."""
        with np.errstate(invalid="ignore", under="ignore"):
            return np.divide(*fbeta_terms(self.tp, self.fp, self.fn, beta))


@dataclass(frozen=True)
class OperatingPoint:
    """The confusion matrix at ``threshold``, which is the one asked for if ``exact``."""

    threshold: float
    tp: float
    fp: float
    fn: float
    tn: float
    exact: bool

    @property
    def precision(self) -> float:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float:
        return ratio(self.tp, self.tp + self.fn)

    @property
    def fpr(self) -> float:
        return ratio(self.fp, self.fp + self.tn)

    @property
    def f1(self) -> float:
        return self.fbeta(1.0)

    def fbeta(self, beta: float) -> float:
        """The F-score that counts recall ``beta`` times as much as precision."""
        return ratio(*fbeta_terms(self.tp, self.fp, self.fn, beta))

    def cost(self, *, cost_fp: float, cost_fn: float) -> float:
        """What all the errors cost, at these prices for a false positive and a false negative."""
        return cost_fp * self.fp + cost_fn * self.fn


METRIC_WORDS = {"average_precision": "AP", "roc_auc": "ROC AUC", "f1": "F1"}


@dataclass(frozen=True)
class Comparison:
    """The second of ``names`` minus the first, in ``metric``. ``str()`` gives it as a sentence.

    The interval and the p-value allow for binning wherever that matters. ``note`` is any reason for doubt.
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
        """The fields as a dict that ``json.dumps`` takes. Undefined values are None."""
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
