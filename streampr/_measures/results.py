"""The values that queries return."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._histogram import Floats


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
