"""Whether one model is better than another: the difference in a metric, its interval and its p-value.

The interval is Student's, on the spread of the differences with one group left out. Where binning matters,
it is moved outward by all that binning leaves open. docs/reference/statistics.md gives the formulas.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._histogram import Floats
from .jackknife import Jackknife
from .records import Comparison
from .results import Interval
from .student import t_quantile, two_sided_p
from .width import WIDE

#: Below these effective numbers a result has a note.
FEW_ROWS = 30
FEW_GROUPS = 12
# Bounds are moved outward by a margin for rounding, which is no doubt about the verdict.
_ROUNDING = 1e-9


class Difference(NamedTuple):
    """Second minus first, with certain bounds on it and its sampling error. Both may be 0."""

    estimate: float
    least: float
    most: float
    standard_error: float
    #: The effective number of independent groups, and Student's degrees of freedom.
    groups: float
    degrees: float

    def without_binning(self) -> Difference:
        return self._replace(least=self.estimate, most=self.estimate)

    def interval(self, confidence: float) -> Interval:
        reach = self.standard_error
        if 0 < reach < math.inf:
            reach *= t_quantile(confidence, self.degrees)
        return Interval(*np.clip([self.least - reach, self.most + reach], -1, 1).tolist())

    def p_value(self) -> float:
        """Two-sided, for the difference within the bounds that is nearest to 0."""
        if math.isnan(self.estimate):
            return math.nan
        distance = max(self.least, -self.most, 0.0)
        if not distance or self.standard_error == math.inf:
            return 1.0
        return two_sided_p(distance / self.standard_error, self.degrees) if self.standard_error else 0.0


def effective_number(weights: Floats) -> float:
    """Kish's: groups of unequal weight tell as much as this many equal ones."""
    with np.errstate(under="ignore"):
        return 1 / float(np.square(weights / weights.sum()).sum()) if weights.any() else 0.0


def difference(first: Jackknife, second: Jackknife) -> Difference:
    """The two have the same groups. The standard error is infinite if those cannot show a spread."""
    estimate = second.value.estimate - first.value.estimate
    least, most = second.value.lower - first.value.upper, second.value.upper - first.value.lower
    changes = (second.left_out - first.left_out)[(first.weights > 0) | (second.weights > 0)]
    groups = min(effective_number(each.scarce_weights) for each in (first, second))
    # The jackknife errs on the wide side, which makes up for groups that are unequal by chance alone.
    degrees = min(len(changes) - 1, 1.6 * (groups - 1))
    same = first.fingerprint == second.fingerprint and not changes.any()
    if most - least < (2 * WIDE if same else _ROUNDING):
        least = most = estimate
    if np.isnan(changes).any() or groups < 1.1:
        return Difference(estimate, least, most, math.inf, groups, degrees)
    floor = first.floor + second.floor
    variance = math.hypot(
        (len(changes) - 1) * float(changes.var()) + first.unseen + second.unseen - floor, floor
    )
    return Difference(estimate, least, most, 0.0 if same else math.sqrt(variance), groups, degrees)


def _too_few(first: Jackknife, second: Jackknife, found: Difference, unit: str) -> str | None:
    scarcest = min(first, second, key=lambda each: each.size)
    if round(scarcest.size, 6) < FEW_ROWS:
        return (
            f"Too few {scarcest.scarce} to trust the interval: in effect {scarcest.size:.3g}, "
            f"where at least {FEW_ROWS} are needed."
        )
    if found.groups < FEW_GROUPS or found.standard_error == math.inf:
        return (
            f"Too few {unit} to trust the interval: the {scarcest.scarce} lie in about "
            f"{max(found.groups, 1):.0f} independent groups, where at least {FEW_GROUPS} are needed."
        )
    return None


def _too_coarse(first: Jackknife, second: Jackknife, found: Difference, confidence: float) -> str | None:
    # The verdicts that the raw rows could give lie between those at the two bounds.
    ends = [found._replace(least=end, most=end).interval(confidence) for end in (found.least, found.most)]
    undecided = len({(end.lower > 0, end.upper < 0) for end in ends}) > 1
    likely = min(math.hypot(first.crowding, second.crowding), found.most - found.least)
    if not undecided and likely <= max((ends[0].upper - ends[0].lower) / 10, _ROUNDING):
        return None
    return (
        f"Binning {'could change the verdict' if undecided else 'widens the interval'}: it leaves the "
        f"difference anywhere from {found.least:+.3g} to {found.most:+.3g}. "
        "Use adaptive bins or more bins, and pin the threshold if there is one."
    )


def compare_models(
    names: tuple[str, str],
    first: Jackknife,
    second: Jackknife,
    metric: str,
    confidence: float = 0.95,
    groups_are: str = "units",
) -> Comparison:
    """NaN throughout if the metric is undefined for either model. ``groups_are`` words the note."""
    found = difference(first, second)
    if math.isnan(found.estimate):
        index = 0 if math.isnan(first.value.estimate) else 1
        note = f"{names[index]} has no {(first, second)[index].scarce}."
    else:
        coarse = _too_coarse(first, second, found, confidence)
        note = " ".join(filter(None, [_too_few(first, second, found, groups_are), coarse]))
        found = found if coarse else found.without_binning()
    values = first.value.estimate, second.value.estimate
    interval = found.interval(confidence)
    return Comparison(
        found.estimate, *interval, found.p_value(), metric, confidence, names, values, note or None
    )
