"""The areas under the precision-recall curve other than step AP. Each takes the rows of a bin as tied.

Recall that is never reached, because of missed positives, adds no area. All need at least one positive.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._histogram import Floats
from .counts import Counts
from .curve import precision_and_recall
from .step_ap import mean_precision_over, step_ap

ELEVEN_RECALLS = np.arange(11) / 10
# Ten of these lie one float above their hundredth. They do in pycocotools too, which defines the measure.
COCO_RECALLS = np.linspace(0, 1, 101)


def _envelope(precision: Floats) -> Floats:
    """The best precision at each point or any later one."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def interpolated_precision(counts: Counts, recalls: Floats) -> Floats:
    """The best precision at each of these recalls or beyond, and 0 where it is never reached."""
    precision, recall = precision_and_recall(counts)
    if counts.state.fractional:
        # Three weights of 0.1 among ten must reach a recall of 0.3.
        recalls = np.where(recalls < 1, recalls * (1 - counts.rounding), recalls)
    return np.append(_envelope(precision), 0.0)[np.searchsorted(recall, recalls)]


def _trapezoid(counts: Counts) -> float:
    """Straight lines between the points, starting from precision 1 at recall 0 as scikit-learn does."""
    precision = np.append(1.0, precision_and_recall(counts)[0])
    return counts.mean_over_positives((precision[:-1] + precision[1:]) / 2)


def _davis_goadrich(counts: Counts) -> float:
    """Straight lines between the points' counts, which are hyperbolas in precision and recall."""
    weight, above = counts.positive + counts.negative, counts.tp_above + counts.fp_above
    with np.errstate(under="ignore"):
        rate = counts.positive / weight
    heights = mean_precision_over(counts.tp_above, rate, above, weight, 0)
    return counts.mean_over_positives(np.where(counts.fp > 0, heights, 1.0))


AVERAGE_PRECISIONS: dict[str, Callable[[Counts], float]] = {
    "step": lambda counts: step_ap(counts).estimate,
    "voc11": lambda counts: float(interpolated_precision(counts, ELEVEN_RECALLS).mean()),
    "voc": lambda counts: counts.mean_over_positives(_envelope(precision_and_recall(counts)[0])),
    "coco101": lambda counts: float(interpolated_precision(counts, COCO_RECALLS).mean()),
}
PR_AUCS: dict[str, Callable[[Counts], float]] = {"trapezoid": _trapezoid, "davis-goadrich": _davis_goadrich}
