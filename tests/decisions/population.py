"""Two models whose true metrics are known, on rows that may come in units."""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from streampr import PairedPRAccumulator
from tests.measures.populations import true_ap

THRESHOLD = 1.0


class Population(NamedTuple):
    """Scores are standard normal with this correlation, and the positives' are raised by ``separations``.

    A unit's rows share their label and half the variance of each model's score.
    """

    positives: int
    correlation: float
    unit_rows: int = 1
    separations: tuple[float, float] = (1.5, 1.6)
    prevalence: float = 0.1

    def draw(self, rng):
        units = round(self.positives / self.prevalence / self.unit_rows)
        unit = np.arange(units).repeat(self.unit_rows)
        y = (rng.random(units) < self.prevalence)[unit]
        noise = rng.standard_normal((2, len(y)))
        if self.unit_rows > 1:
            noise = (noise + rng.standard_normal((2, units))[:, unit]) / 2**0.5
        noise[1] = self.correlation * noise[0] + (1 - self.correlation**2) ** 0.5 * noise[1]
        scores = {name: noise[i] + self.separations[i] * y for i, name in enumerate(("old", "new"))}
        return y, scores, unit + rng.integers(2**40)

    def truth(self, metric):
        def value(separation):
            recall = norm.sf(THRESHOLD - separation)
            tp, fp = self.prevalence * recall, (1 - self.prevalence) * norm.sf(THRESHOLD)
            rates = {
                "precision": tp / (tp + fp),
                "recall": recall,
                "f1": 2 * tp / (tp + fp + self.prevalence),
            }
            if metric == "average_precision":
                return true_ap(self.prevalence, separation)
            return rates.get(metric, norm.cdf(separation / 2**0.5))

        return value(self.separations[1]) - value(self.separations[0])


def paired(y, scores, weights=None, unit=None, **options):
    pair = PairedPRAccumulator(list(scores), **options)
    pair.update(y, scores, weights, unit=unit)
    return pair


def compared(pair, metric="average_precision", **options):
    threshold = None if metric in ("average_precision", "roc_auc") else THRESHOLD
    return pair.compare("old", "new", metric=metric, threshold=threshold, **options)
