"""Whether the chance of having a label depends on the score, with no weights that make up for it.

Unbiased labels cover the same share of the predictions above and below any score. That is tested at cuts
that halve the tails again and again, since a review queue takes the top percent and leaves the rest alike.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._histogram import Floats, State, grid
from .counts import Counts
from .ranges import last_keys, weight_up_to

#: The likelihood-ratio statistic of five standard errors, which chance gives less than once in 10,000.
_EVIDENCE = 25.0
#: Coverages nearer to each other than this move a recall by at most 0.013.
_ALIKE = 0.95
_TAILS = 0.5 ** (np.arange(2, 41) / 2)


class Bias(NamedTuple):
    """The score at which labels differ most clearly, and their weight for each prediction on either side."""

    score: float
    below: float
    above: float


def _deviance(seen: Floats, trials: Floats, rate: float) -> Floats:
    total = np.zeros(len(seen))
    for count, expected in ((seen, trials * rate), (trials - seen, trials * (1 - rate))):
        present = count > 0
        total[present] += 2 * count[present] * np.log(count[present] / np.maximum(expected[present], 1e-300))
    return total


def label_bias(labelled: Counts, scored: State) -> Bias | None:
    """None unless the evidence is strong and the difference matters."""
    running = np.cumsum(scored.positive + scored.negative)
    total = float(labelled.positive.sum()) + labelled.n_negative
    if len(running) < 2 or not total:
        return None
    places = np.unique(np.searchsorted(running, running[-1] * np.append(_TAILS, 1 - _TAILS)))
    places = np.unique(np.minimum(places, len(running) - 2))
    cuts, rate = last_keys(scored)[places], total / running[-1]
    rows = running[places], running[-1] - running[places]
    # Where a cut falls inside a bin of the labelled rows, that bin is split in the fairest way.
    below = np.clip(rows[0] * rate, *weight_up_to(labelled.state, cuts))
    labels, unit = (below, total - below), labelled.typical_weight
    evidence = sum(
        _deviance(np.minimum(weight / unit, trials), trials, min(rate / unit, 1.0))
        for weight, trials in zip(labels, rows, strict=True)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = labels[0] / rows[0], labels[1] / rows[1]
    evidence = np.where(np.minimum(*shares) < _ALIKE * np.maximum(*shares), evidence, -math.inf)
    at = int(evidence.argmax())
    if not evidence[at] > _EVIDENCE:
        return None
    return Bias(float(grid.to_scores(cuts)[at]), float(shares[0][at]), float(shares[1][at]))
