"""Labels for every row above a cut, and for an audit of 1% of the rest, with the population's AP."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

AUDIT = 0.01


class Review(NamedTuple):
    rows: int
    prevalence: float
    separation: float
    cut: float

    def draw(self, rng):
        """Only the labelled rows: their labels, scores and weights."""
        parts = []
        for label, share in ((1, self.prevalence), (0, 1 - self.prevalence)):
            below = ndtr(self.cut - label * self.separation)
            for low, high, rate in ((below, 1, 1), (0, below, AUDIT)):
                count = rng.poisson(self.rows * share * (high - low) * rate)
                z = label * self.separation + ndtri(rng.uniform(low, high, count))
                parts.append((np.full(count, label), expit(2 * z - 5), np.full(count, 1 / rate)))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def average_precision(self):
        recall = (np.arange(100_000) + 0.5) / 100_000
        false_rate = ndtr(ndtri(recall) - self.separation)
        return np.mean(
            self.prevalence * recall / (self.prevalence * recall + (1 - self.prevalence) * false_rate)
        )
