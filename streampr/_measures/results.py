"""What the results of all queries are made of: intervals, undefined values, and their pickles."""

from __future__ import annotations

import copyreg
import math
import sys
import warnings
from typing import Any, NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)

METRIC_WORDS = {"average_precision": "AP", "roc_auc": "ROC AUC", "f1": "F1"}


def _result(name: str, *fields: Any) -> Any:
    return getattr(sys.modules["streampr"], name)(*fields)


# Pickles call it ``streampr._result``, and so outlast any private module.
_result.__module__ = "streampr"
unpickled = _result


def pickled_by_name(cls: Class) -> Class:
    def reduce(result: Any) -> tuple[Any, ...]:
        return _result, (cls.__name__, *(getattr(result, field) for field in result.__match_args__))

    copyreg.pickle(cls, reduce)
    return cls


class UndefinedMetricWarning(UserWarning):
    """Warns that a result is NaN because the rows so far do not define it, like AP without positives."""


def warn_undefined(message: str, stacklevel: int = 3) -> None:
    warnings.warn(message, UndefinedMetricWarning, stacklevel=stacklevel)


def defined(value: float) -> float | None:
    return None if math.isnan(value) else value


@pickled_by_name
class Interval(NamedTuple):
    """A range of values: guaranteed bounds, or a confidence interval. It unpacks as `lower, upper`.

    Attributes:
        lower: The lowest value in the range.
        upper: The highest.
    """

    lower: float
    upper: float


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
