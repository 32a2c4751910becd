"""Taking rows back out of a state."""

import numpy as np
import pytest

import streampr
from streampr import PRAccumulator
from streampr._accumulators import from_states
from streampr._histogram.subtract import subtract
from tests.oracle import average_precision_score


def counted(y, score, weight=None, **options):
    acc = PRAccumulator(**options)
    acc.update(y, score, weight)
    return acc


def without(acc, part):
    rest = from_states(PRAccumulator, [subtract(acc._state(), part._state())])
    return streampr.from_bytes(rest.to_bytes())


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    score = rng.random(2000)
    return rng.random(2000) < score, score, rng.random(2000)


def test_exact_rows_leave_no_trace(rows):
    y, score, _ = rows
    assert without(counted(y, score), counted(y[:700], score[:700])) == counted(y[700:], score[700:])


@pytest.mark.parametrize("weighted", [False, True])
def test_coarse_bins_stay_true(rows, weighted):
    y, score, weight = rows
    weight = weight if weighted else np.ones(2000)
    whole = counted(y, score, weight, max_bins=64, pinned_thresholds=[0.7])
    rest = without(whole, counted(y[:700], score[:700], weight[:700]))
    lower, upper = rest.average_precision_bounds()
    assert lower <= average_precision_score(y[700:], score[700:], sample_weight=weight[700:]) <= upper
    assert rest.at(0.7).tp == pytest.approx((weight * y * (score >= 0.7))[700:].sum())
    nothing = without(whole, counted(y[::-1], score[::-1], weight[::-1]))
    assert (nothing.n_bins, nothing.n_positive, nothing.n_negative) == (0, 0, 0)


@pytest.mark.parametrize(("y", "score"), [([1], [0.3]), ([0], [0.9]), ([1, 1], [0.9, 0.9]), ([1], [2.0])])
def test_rows_that_were_never_counted_are_refused(y, score):
    with pytest.raises(ValueError, match="never counted"):
        without(counted([1, 0], [0.9, 0.6]), counted(y, score))


def test_a_coarser_part_is_refused(rows):
    y, score, _ = rows
    with pytest.raises(ValueError, match="more coarsely"):
        without(counted(y, score), counted(y, score, max_bins=64))
