"""Whether the chance of having a label depends on the score, with no weights that make up for it.

Unbiased labels cover the same share of the predictions above and below any score. That is tested at cuts
that halve the tails again and again, since a review queue takes the top percent and leaves the rest alike.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._histogram import Floats, State, grid
from .counts import Counts
from .ranges import weight_up_to

#: The likelihood-ratio statistic of five standard errors, which chance gives less than once in 10,000.
_EVIDENCE = 25.0
#: Coverages nearer to each other than this move a recall by at most 0.013.
_ALIKE = 0.95
_TAILS = 0.5 ** (np.arange(2, 41) / 2)
_CUTS = np.append(_TAILS[::-1], 1 - _TAILS[1:])


class Bias(NamedTuple):
    """The score at which labels differ most clearly, and their weight for each prediction on either side."""

    score: float
    below: float
    above: float


def _deviance(seen: Floats, trials: Floats, rate: float) -> Floats:
    """Over both sides of each cut."""
    counts = np.concatenate([seen, trials - seen])
    expected = np.maximum(np.concatenate([trials * rate, trials * (1 - rate)]), 1e-300)
    return 2 * (counts * np.log(np.maximum(counts, 1e-300) / expected)).sum(axis=0)


def label_bias(labelled: Counts, scored: State) -> Bias | None:
    """None unless the evidence is strong and the difference matters."""
    state, running = labelled.state, (scored.positive + scored.negative).cumsum()
    if len(running) < 2 or not len(state.keys):
        return None
    weights, everything, unit = (
        (state.positive + state.negative).cumsum(),
        running[-1],
        labelled.typical_weight,
    )
    places = running[:-2].searchsorted(everything * _CUTS)
    cuts, rows, rate = scored.keys[places + 1] - 1, running[places], weights[-1] / everything
    chance = min(rate / unit, 1.0)
    # The statistic is at most twice Pearson's, which is quick and settles nearly every window.
    reached = state.keys.searchsorted(cuts, "right")
    excess = (weights[reached - 1] * (reached > 0) - rows * rate) / unit
    if (
        excess * excess <= rows * (everything - rows) * (_EVIDENCE / 2 * chance * (1 - chance) / everything)
    ).all():
        return None
    # Where a cut falls inside a bin of the labelled rows, that bin is split in the fairest way.
    below = np.clip(rows * rate, *weight_up_to(state, cuts))
    labels, trials = np.array([below, weights[-1] - below]), np.array([rows, everything - rows])
    with np.errstate(all="ignore"):
        shares = labels / trials
        evidence = _deviance(np.clip(labels / unit, 0, trials), trials, chance)
    evidence = np.where(shares.min(axis=0) < _ALIKE * shares.max(axis=0), evidence, 0.0)
    at = int(evidence.argmax())
    if not evidence[at] > _EVIDENCE:
        return None
    return Bias(float(grid.to_scores(cuts + 1)[at]), *shares[:, at].tolist())
