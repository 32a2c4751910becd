"""How close AP is once scores share bins, on realistic streams and where the arithmetic is hard."""

import itertools
import json
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks import streams
from streampr import PRAccumulator
from streampr._measures.step_ap import mean_precision_over
from tests.core.generators import filled, sorted_ap
from tests.oracle import average_precision_score


@cache
def stream(name, rows=2_000_000):
    labels, scores = streams.make(name, rows)
    return labels, scores, sorted_ap(labels, scores)


def test_the_quick_oracle_is_scikit_learns():
    for name in ("fallback", "forest", "logits"):
        rows = streams.make(name, 5_000)
        assert sorted_ap(*rows) == pytest.approx(average_precision_score(*rows), abs=1e-14)


@pytest.mark.parametrize("name", streams.STREAMS)
def test_streams_of_two_million_rows(name, kernel):
    labels, scores, exact = stream(name)
    accumulator = PRAccumulator()
    for start in range(0, len(labels), 65_536):
        accumulator.update(labels[start : start + 65_536], scores[start : start + 65_536])
        assert accumulator.nbytes <= 8 * 2**20
    lower, upper = accumulator.average_precision_bounds()
    assert lower <= exact <= upper
    assert len(accumulator.to_bytes()) <= 512 * 1024
    assert (accumulator.summary()["bounds_note"] is not None) == (name in streams.CONCENTRATED)
    if name not in streams.CONCENTRATED:
        assert abs(accumulator.average_precision() - exact) <= 1e-5
        assert upper - lower <= 5e-4


@pytest.mark.parametrize("weight", [None, 1e-200, 1e-3, 0.5, 1000.0, 1e200])
def test_a_heavy_tie_is_estimated_as_one_at_any_scale_of_weights(weight):
    labels, scores, exact = stream("fallback", 400_000)
    accumulator = filled(labels, scores, weight and np.full(len(labels), weight))
    assert abs(accumulator.average_precision() - exact) <= 1e-5


def test_wide_bounds_are_explained_and_a_pin_narrows_them():
    labels, scores, exact = stream("fallback")
    summary = json.loads(json.dumps(filled(labels, scores).summary(), allow_nan=False))
    low, high = summary["bounds_range"]
    assert 0.2136 < low < 0.2137 < high < 0.2138
    assert "about 0.2137," in summary["bounds_note"] and "pin" in summary["bounds_note"]
    lower, upper = filled(labels, scores, pinned_thresholds=[0.2137]).average_precision_bounds()
    assert lower <= exact <= upper and upper - lower <= 5e-4


def test_rare_positives_with_fractional_weights():
    labels, scores, _ = stream("rare")
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(labels))
    exact = average_precision_score(labels, scores, sample_weight=weights)
    assert abs(filled(labels, scores, weights).average_precision() - exact) <= 1e-5


def test_clipped_probabilities():
    labels, scores, _ = stream("calibrated")
    scores = np.clip(scores, 0.05, 0.9)
    assert abs(filled(labels, scores).average_precision() - sorted_ap(labels, scores)) <= 1e-5


def test_boosted_trees_on_categorical_data():
    rng = np.random.default_rng(0)
    features = np.minimum(rng.geometric(0.7, (300_000, 10)) - 1, 5)
    effects = rng.normal(size=(10, 6))[np.arange(10), features].sum(axis=1)
    labels = rng.random(len(features)) < 1 / (1 + np.exp(effects.mean() - effects + 1))
    model = HistGradientBoostingClassifier(max_iter=20, random_state=0).fit(
        features[:20_000], labels[:20_000]
    )
    scores = model.predict_proba(features)[:, 1]
    accumulator = filled(labels, scores, max_bins=len(np.unique(scores)) - 1)
    assert not accumulator.is_exact
    assert abs(accumulator.average_precision() - sorted_ap(labels, scores)) <= 2e-5


@pytest.mark.parametrize(("p", "n"), [(1, 0), (1, 1), (3, 2), (2, 4)])
def test_an_open_bin_gives_the_mean_worst_and_best_of_its_orders(kernel, p, n):
    # 64 grid points and one more bin force a level at which the crowd shares that bin.
    others = [(j % 3 == 0, 2.0**j) for j in range(-60, 3)]
    crowd = 1.3 + np.arange(p + n) * 1e-9
    labels, scores = [label for label, _ in others], [score for _, score in others]
    orders = set(itertools.permutations([True] * p + [False] * n))
    values = [average_precision_score([*labels, *order], [*scores, *crowd]) for order in orders]
    accumulator = filled([*labels, *min(orders)], [*scores, *crowd], max_bins=64)
    best = average_precision_score([*labels, *min(orders)], [*scores, *(1.3 + np.array(min(orders)) / 100)])
    assert accumulator.n_bins == 64
    assert accumulator.average_precision() == pytest.approx(np.mean(values), abs=1e-14)
    assert accumulator.average_precision_bounds() == pytest.approx((min(values), best), abs=1e-12)


@pytest.mark.parametrize("above", [0, 1, 63, 64, 200, 10**4, 10**12])
@pytest.mark.parametrize("length", [1, 2, 3, 65, 157, 500])
def test_the_lower_term_keeps_its_digits(above, length):
    for hits in (0, above // 3):
        exact = sum(Fraction(hits + j, above + j) for j in range(1, length + 1)) / length
        arrays = (np.array([float(value)]) for value in (hits, 1, above, length))
        assert mean_precision_over(*arrays, 1)[0] == pytest.approx(float(exact), rel=1e-13, abs=0)


def test_one_positive_under_a_trillion_negatives():
    scores = np.linspace(0.1, 0.4, 1000)
    accumulator = filled(np.arange(1000) == 0, scores, np.where(np.arange(1000) == 999, 1e12, 1), max_bins=64)
    lower, upper = accumulator.average_precision_bounds()
    assert not accumulator.is_exact and lower <= 1 / (1e12 + 999) <= upper
    assert (lower, upper) == pytest.approx((1e-12, 1e-12), rel=1e-8, abs=0)


def test_two_half_weights_are_not_taken_for_one_row():
    scores = np.repeat(np.linspace(0.1, 0.4, 200), 2) + np.tile([0, 1e-9], 200)
    labels, weights = np.repeat(np.arange(200) % 2, 2), np.full(400, 0.5)
    lower, upper = filled(labels, scores, weights, max_bins=64).average_precision_bounds()
    assert lower <= average_precision_score(labels, scores) <= upper


@pytest.mark.parametrize("weight", [5e-324, 1e-300, 1e300])
def test_extreme_weights_neither_overflow_nor_vanish(kernel, weight):
    labels, scores = streams.make("calibrated", 500)
    exact, weights = average_precision_score(labels, scores), np.full(500, weight)
    assert filled(labels, scores, weights).average_precision() == pytest.approx(exact, abs=1e-12)
    binned = filled(labels, scores, weights, max_bins=64)
    lower, upper = binned.average_precision_bounds()
    assert lower <= exact <= upper and lower <= binned.average_precision() <= upper
