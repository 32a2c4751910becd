"""What depends on the share of positives alone: the chance level, and a state restated at another share."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from .._errors import InputValueError
from .._histogram import MAX_WEIGHT, State
from .counts import Counts
from .results import ratio


def chance_precision(counts: Counts) -> float:
    """The precision of a random choice among the rows that have a score."""
    scored = float(counts.state.positive.sum())
    return ratio(scored, scored + counts.n_negative)


def chance_level(counts: Counts) -> float:
    """The step AP if every row had the same score: the prevalence, unless positives were missed."""
    reach = ratio(float(counts.state.positive.sum()), counts.n_positive)
    return reach and reach * chance_precision(counts)


def restate(counts: Counts, prevalence: float) -> State:
    """The state with every negative's weight scaled so that the positives make up ``prevalence``."""
    if not (counts.n_positive and counts.n_negative):
        raise InputValueError(
            f"there are no {'negatives' if counts.n_positive else 'positives'}: "
            "restating at another prevalence needs rows of both classes"
        )
    state = counts.state
    wanted = counts.n_positive * (1 - prevalence) / prevalence
    with np.errstate(all="ignore"):
        negative = state.negative / counts.n_negative * wanted
    if not wanted + counts.n_positive <= MAX_WEIGHT or not negative[state.negative > 0].all():
        raise InputValueError(
            f"prevalence is {prevalence!r}: the negatives' weights would leave the float range"
        )
    effective_share = counts.typical_negative_weight / counts.n_negative
    squares = Fraction(effective_share) * Fraction(wanted) ** 2
    restated = state._replace(negative=negative, negative_squares=squares, fractional=True)
    if state.squares is None:
        return restated
    with np.errstate(all="ignore"):
        scaled = state.squares.negative * np.square(np.float64(wanted) / counts.n_negative)
    return restated.with_squares(state.squares._replace(negative=scaled))
