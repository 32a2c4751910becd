"""Student's t distribution, for any degrees of freedom above 0, whole or not."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import count

# Beyond this the distribution is normal to seven digits, and lgamma's rounding would cost more than that.
_MOST_DEGREES = 1e7


def _beta_share(x: float, rest: float, a: float, b: float) -> float:
    """The regularised incomplete beta function by its continued fraction. ``rest`` is 1 - x, unrounded."""
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta_share(rest, x, b, a)
    if not x:
        return 0.0
    fraction, above, below = 1.0, 1.0, 0.0
    for step in count(1):
        half = step // 2
        term = -(a + half) * (a + b + half) if step % 2 else half * (b - half)
        term *= x / ((a + step - 1) * (a + step))
        above, below = 1 + term / above, 1 / (1 + term * below)
        fraction *= above * below
        if abs(above * below - 1) < 1e-15:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) / (a * fraction)


def two_sided_p(t: float, degrees: float) -> float:
    """The chance of a value at least as far from 0 as ``t``."""
    square, degrees = t * t, min(degrees, _MOST_DEGREES)
    if not (square < math.inf and degrees > 0):
        return 0.0 if square == math.inf else math.nan
    return _beta_share(degrees / (degrees + square), square / (degrees + square), degrees / 2, 0.5)


@lru_cache(maxsize=64)
def t_quantile(confidence: float, degrees: float) -> float:
    """The t for which a share ``confidence`` of the distribution lies between -t and t."""
    low, high = 0.0, 2.0
    while two_sided_p(high, degrees) > 1 - confidence:
        low, high = high, high * high
    while high - low > 1e-12 * max(high, 1):
        middle = (low + high) / 2
        low, high = (middle, high) if two_sided_p(middle, degrees) > 1 - confidence else (low, middle)
    return high
