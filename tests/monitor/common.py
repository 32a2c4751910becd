"""Times, a clock that tests move, and rows with a known average precision."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from streampr import PRAccumulator

HOUR, DAY = 3600, 86_400
T0 = 1_704_067_200  # 2024-01-01
#: The conformance suite: tests that every back end must pass.
on_both = pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)


class Clock:
    def __init__(self):
        self.now = T0 + 100 * DAY + 1800

    def __call__(self):
        return self.now


def counted(y, score, weight=None, max_bins=4096, **options):
    acc = PRAccumulator(max_bins=max_bins, **options)
    acc.update(y, score, weight)
    return acc


def nonzero(monitor):
    return {name: count for name, count in monitor.counters().items() if count}


@cache
def separation(ap, prevalence):
    """How far apart two unit normals lie if the population's AP is ``ap``."""

    def population_ap(gap):
        def precision(t):
            hits = prevalence * stats.norm.sf(t)
            return stats.norm.pdf(t) * hits / (hits + (1 - prevalence) * stats.norm.sf(t + gap))

        return integrate.quad(precision, -8, 8)[0]

    return optimize.brentq(lambda gap: population_ap(gap) - ap, 0, 8)


def rows_with_ap(rng, ap, positives=500, prevalence=0.1):
    """About that many positives, among rows drawn independently."""
    y = rng.random(round(positives / prevalence)) < prevalence
    return y, (rng.normal(size=len(y)) + separation(ap, prevalence) * y).astype(np.float32)
