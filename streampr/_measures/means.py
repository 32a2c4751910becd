"""Means over queries of values from 0 to 1: exact sums, a confidence interval, and a paired comparison.

Sums are whole numbers, so the order of the queries does not show in them.
"""

from __future__ import annotations

import math
import operator
from fractions import Fraction

import numpy as np

from .._histogram import Floats, store
from .records import Comparison
from .results import Interval
from .student import t_quantile, two_sided_p

#: A sum counts in units of one over this, and a sum of squares in units of one over ``SQUARE_UNIT``.
UNIT, SQUARE_UNIT = 2**128, 2**43
FEW_QUERIES = 25
#: So many numbers of 43 bits add up exactly as floats.
_AT_ONCE = 1024


def exact_sums(values: Floats) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sum of each column, and of its squares. A value is cut into parts of 43 bits.

    Squares are rounded up, so that values too small to show cannot pass for having no spread.
    """
    sums, squares = [0] * values.shape[1], [0] * values.shape[1]
    for start in range(0, len(values), _AT_ONCE):
        parts, some = np.zeros((4, values.shape[1])), np.ascontiguousarray(values[start : start + _AT_ONCE])
        (store.native.sum_parts if store.native else _sum_parts)(some, parts)
        high, middle, low, squared = parts.astype(np.int64).tolist()
        sums = [old + (a << 85) + (b << 42) + c for old, a, b, c in zip(sums, high, middle, low, strict=True)]
        squares = list(map(operator.add, squares, squared))
    return tuple(sums), tuple(squares)


def _sum_parts(values: Floats, sums: Floats) -> None:
    with np.errstate(under="ignore"):
        rest, high = np.modf(values * 2.0**43)
        rest, middle = np.modf(rest * 2.0**43)
        sums += np.sum([high, middle, np.floor(rest * 2.0**42), np.ceil(values * 2.0**43 * values)], axis=1)


def _standard_error(total: int, squares: int, count: int) -> float:
    spread = Fraction(squares, SQUARE_UNIT) - Fraction(total, UNIT) ** 2 / count
    return math.sqrt(max(float(spread), 0.0) / (count - 1) / count)


def _interval(total: int, squares: int, count: int, confidence: float, least: float) -> Interval:
    """Student's, with room for a kind of query that the sample lacks, even if it has no spread."""
    if count < 2:
        return Interval(least, 1.0) if count else Interval(math.nan, math.nan)
    mean = total / (count * UNIT)
    reach = t_quantile(confidence, count - 1) * _standard_error(total, squares, count)
    unseen = 1 - ((1 - confidence) / 2) ** (1 / count)
    if least < 0:  # differences, of which an unseen one is taken to be no larger than those seen
        reach = max(reach, unseen * math.sqrt(squares / SQUARE_UNIT / count))
        return Interval(max(mean - reach, least), min(mean + reach, 1.0))
    # The values above 0 say how high an unseen one may be.
    high = min(squares / SQUARE_UNIT / (total / UNIT), 1 - mean) if total else 1.0
    return Interval(max(mean - max(reach, unseen * mean), 0.0), min(mean + max(reach, unseen * high), 1.0))


def mean_interval(total: int, squares: int, count: int, confidence: float) -> Interval:
    return _interval(total, squares, count, confidence, 0.0)


def compare_means(
    names: tuple[str, str], totals: tuple[int, int], squares: int, count: int, metric: str, confidence: float
) -> Comparison:
    """A paired t-test. ``squares`` sums the squared differences of the queries."""
    total = totals[1] - totals[0]
    first, second, difference = (each / (count * UNIT) if count else math.nan for each in (*totals, total))
    lower, upper = _interval(total, squares, count, confidence, -1.0)
    p_value = 1.0 if count else math.nan
    if count > 1 and total:
        error = _standard_error(total, squares, count)
        p_value = two_sided_p(difference / error, count - 1) if error else 0.0
        # Even if every query agrees, that happens by chance this often.
        p_value = max(p_value, 2.0 ** (1 - min(count, 1000)))
        if p_value > 1 - confidence:
            lower, upper = min(lower, 0.0), max(upper, 0.0)
    note = (
        f"There are only {count} queries, and a sure verdict needs {FEW_QUERIES}."
        if count < FEW_QUERIES
        else None
    )
    return Comparison(difference, lower, upper, p_value, metric, confidence, names, (first, second), note)
