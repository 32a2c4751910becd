"""The confidence interval follows weights that depend on the score."""

import pickle

import numpy as np
import pytest

import streampr
from benchmarks.sampled import Review
from streampr import MulticlassPRAccumulator, PRAccumulator
from streampr._accumulators import counts_of, state_of
from streampr._measures import confidence
from tests.core.generators import filled
from tests.support import ROOT

REVIEW = Review(100_000, 0.01, 2.1, 2.5)
RELEASED = ROOT / "tests" / "fixtures" / "audited-v1.spr"
#: What release 1 gives for that state, which holds ``REVIEW.draw`` of seed 0.
RELEASED_INTERVAL = (0.12187518616205616, 0.5940594035474625)


def test_coverage_and_width():
    rng = np.random.default_rng(0)
    samples = [filled(*REVIEW.draw(rng)) for _ in range(300)]
    lower, upper = np.array([each.average_precision_ci() for each in samples]).T
    truth, spread = REVIEW.average_precision(), np.std([each.average_precision() for each in samples])
    assert 0.92 <= np.mean((lower <= truth) & (truth <= upper)) <= 0.98
    assert np.mean(upper - lower) == pytest.approx(3.92 * spread, rel=0.15)


def test_an_audit_that_found_no_positive_is_not_taken_as_proof():
    labels, scores, weights = REVIEW.draw(np.random.default_rng(0))
    accumulator = filled(np.where(weights > 1, 0, labels), scores, weights)
    assert accumulator.average_precision_ci().lower < 0.7 * accumulator.average_precision()


def test_precision_among_reviewed_rows_rests_on_their_number():
    labels, scores, weights = REVIEW.draw(np.random.default_rng(0))
    accumulator = filled(labels, scores, weights)
    size = confidence.precision_size(counts_of(accumulator), accumulator.at(0.5))
    assert size == pytest.approx((weights == 1).sum(), rel=0.3)


def test_any_batching_sharding_or_kernel_gives_the_same_bytes(use_kernel):
    labels, scores, weights = REVIEW.draw(np.random.default_rng(1))
    for max_bins in (64, 65_536):
        use_kernel("c")
        whole = filled(labels, scores, weights, max_bins=max_bins)
        for kernel in ("c", "numpy"):
            use_kernel(kernel)
            reviewed = filled(labels[weights == 1], scores[weights == 1], max_bins=max_bins)
            audited = labels[weights > 1], scores[weights > 1], weights[weights > 1]
            merged = pickle.loads(pickle.dumps(filled(*audited, max_bins=max_bins))) + reviewed
            reviewed.update(*audited)
            assert merged.to_bytes() == reviewed.to_bytes() == whole.to_bytes()
    assert state_of(whole).squares and whole.to_bytes()[6] == 2


def test_each_class_has_its_own():
    labels, scores, weights = REVIEW.draw(np.random.default_rng(1))
    many = MulticlassPRAccumulator(2)
    many.update(labels, np.c_[1 - scores, scores], weights)
    assert many[1].average_precision_ci() == filled(labels, scores, weights).average_precision_ci()


def test_weights_of_one_keep_the_first_format():
    labels, scores, _ = REVIEW.draw(np.random.default_rng(0))
    assert filled(labels, scores, np.ones(len(labels))).to_bytes() == filled(labels, scores).to_bytes()
    assert filled(labels, scores).to_bytes()[6] == 1


def test_a_released_state_keeps_its_bytes_and_its_interval(kernel):
    rows = REVIEW.draw(np.random.default_rng(0))
    old, new = streampr.load(RELEASED), filled(*rows, max_bins=256)
    assert old == new and old.to_bytes() == RELEASED.read_bytes()
    assert old.average_precision_ci() == pytest.approx(RELEASED_INTERVAL, rel=1e-12)
    assert np.diff(new.average_precision_ci()) < 0.75 * np.diff(RELEASED_INTERVAL)
    updated = old + PRAccumulator()
    updated.update(*rows)
    assert (old + new).to_bytes() == updated.to_bytes() == (old + old).to_bytes()
