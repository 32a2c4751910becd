"""Whether a figure lies past a limit by more than sampling and binning explain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from . import curve
from .confidence import ap_interval, precision_interval, recall_interval
from .counts import Counts
from .step_ap import step_ap
from .thresholds import rate_at

#: Bounds this near to each other, or within a quarter of the reach of sampling, hold up no verdict.
NARROW = 0.005


class Reading(NamedTuple):
    """A figure, the certain bounds that binning leaves, and how far sampling reaches beyond each."""

    value: float
    least: float
    most: float
    down: float = 0.0
    up: float = 0.0

    @classmethod
    def exactly(cls, value: float) -> Reading:
        return cls(value, value, value)

    @property
    def lower(self) -> float:
        return self.least - self.down

    @property
    def upper(self) -> float:
        return self.most + self.up

    @property
    def width(self) -> float:
        return self.most - self.least

    def less(self, amount: float) -> Reading:
        return self._replace(value=self.value - amount, least=self.least - amount, most=self.most - amount)

    def mirrored(self) -> Reading:
        """For a figure that is worse when it is higher."""
        return Reading(-self.value, -self.most, -self.least, self.up, self.down)


UNKNOWN = Reading.exactly(math.nan)


def measure(counts: Counts, metric: str, threshold: float | None, confidence: float) -> Reading:
    """Average precision, or precision or recall at a threshold."""
    if threshold is None:
        value, least, most = step_ap(counts)
        centre, (lower, upper) = value, ap_interval(counts, confidence)
    else:
        point = curve.at(counts, threshold)
        value, least, most = rate_at(counts, metric, threshold)
        interval = precision_interval if metric == "precision" else recall_interval
        centre, (lower, upper) = getattr(point, metric), interval(counts, point, confidence)
    if math.isnan(centre):
        return UNKNOWN
    return Reading(value, least, most, min(centre - lower, least), min(upper - centre, 1 - most))


def mean(readings: Sequence[Reading]) -> Reading:
    """Over the classes that have a value.

    A row that is taken for another class lowers both, so their errors add with twice the variance that
    independent ones would, though never to more than their mean.
    """
    known = [each for each in readings if not math.isnan(each.value)]
    if not known:
        return UNKNOWN
    value, least, most, down, up = zip(*known, strict=True)
    reaches = (min(math.sqrt(2) * math.hypot(*side), sum(side)) for side in (down, up))
    return Reading(*(total / len(known) for total in (sum(value), sum(least), sum(most), *reaches)))


def verdict(reading: Reading, limit: Reading) -> Literal["below", "undecided", "not below"]:
    """It is undecided if the order of the rows inside the bins would settle it.

    A limit may be a sample too. The two intervals are joined as in Newcombe's interval for a difference:
    the reach of this one upward and of the limit's downward add as squares.
    """
    reach = math.hypot(reading.up, limit.down)
    if reading.most + reach < limit.least:
        return "below"
    is_wide = reading.width + limit.width > max(NARROW, reach / 4)
    return "undecided" if is_wide and reading.least + reach < limit.most else "not below"
