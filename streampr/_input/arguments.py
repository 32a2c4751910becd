"""The arguments of queries, checked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats
from .options import real_number

T = TypeVar("T")


def chosen(method: Any, methods: Mapping[str, T]) -> T:
    if not (isinstance(method, str) and method in methods):
        raise InputValueError(f"method is {method!r}: it must be one of {', '.join(map(repr, methods))}")
    return methods[method]


def inner_share(value: Any, name: str) -> float:
    if not 0 < real_number(value, name) < 1:
        raise InputValueError(f"{name} is {value!r}: it must be above 0 and below 1")
    return float(value)


def limit(value: Any, name: str) -> float | None:
    if value is not None and not 0 <= real_number(value, name) <= 1:
        raise InputValueError(f"{name} is {value!r}: it must be from 0 to 1, or None")
    return None if value is None else float(value)


def finite_range(low: Any, high: Any) -> tuple[float, float]:
    if not -math.inf < real_number(low, "low") < real_number(high, "high") < math.inf:
        raise InputValueError(
            f"low is {low!r} and high is {high!r}: they must be finite, with low below high"
        )
    return float(low), float(high)


def threshold_array(values: Any) -> Floats:
    array = np.asarray(list(values) if isinstance(values, Iterator | set) else values)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise InputTypeError(
            f"thresholds is {values!r:.80}: it must be a sequence of numbers, such as [0.3, 0.5]"
        )
    if np.isnan(array).any():
        raise InputValueError(f"thresholds is NaN at position {np.isnan(array).argmax()}: pass numbers")
    return array.astype(np.float64)
