"""What a comparison says, against scikit-learn on the raw rows and SciPy's t. Coverage is in benchmarks/."""

import json
import math
import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks.streams import make
from streampr import Comparison, InputError, UndefinedMetricWarning
from streampr._accumulators import dealing, state_of
from streampr._measures import Counts, comparison, jackknife, thresholds
from tests.decisions.population import THRESHOLD, Population, compared, paired
from tests.measures.samples import filled

pytestmark = pytest.mark.filterwarnings("error")

ORACLES = {
    "average_precision": metrics.average_precision_score,
    "roc_auc": metrics.roc_auc_score,
    "precision": lambda y, s, **weights: metrics.precision_score(y, s >= THRESHOLD, **weights),
    "recall": lambda y, s, **weights: metrics.recall_score(y, s >= THRESHOLD, **weights),
    "f1": lambda y, s, **weights: metrics.f1_score(y, s >= THRESHOLD, **weights),
}


def drawn(*population, seed=0):
    return Population(*population).draw(np.random.default_rng(seed))


@pytest.mark.parametrize("metric", ORACLES)
def test_the_result_is_that_of_leaving_out_each_group_of_raw_rows(metric):
    y, scores, _ = drawn(300, 0.5)
    scores["new"] = scores["new"].round(1)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    groups = dealing.groups_of_rows(0, len(y))

    def difference(kept):
        old, new = (ORACLES[metric](y[kept], s[kept], sample_weight=weights[kept]) for s in scores.values())
        return new - old

    result = compared(paired(y, scores, weights), metric, confidence=0.9)
    estimate = difference(slice(None))
    error = math.sqrt(31 * np.var([difference(groups != group) for group in range(32)]))
    assert result.difference == pytest.approx(estimate, abs=1e-12)
    # Unequal groups cost a few degrees of freedom, and a rate at a threshold allows for unseen rows.
    assert result.upper - estimate == pytest.approx(stats.t.isf(0.05, 28) * error, rel=0.02)
    assert result.lower + result.upper == pytest.approx(2 * estimate)
    assert result.p_value == pytest.approx(2 * stats.t.sf(abs(estimate) / error, 28), abs=0.01)


def test_the_interval_ends_at_zero_at_the_confidence_that_the_p_value_gives():
    rows = drawn(1000, 0.9)[:2]
    pair = paired(*rows)
    result, reverse = compared(pair), pair.compare("new", "old")
    assert (reverse.lower, reverse.upper, reverse.p_value) == (-result.upper, -result.lower, result.p_value)
    assert compared(pair, confidence=1 - result.p_value).lower == pytest.approx(0, abs=1e-8)
    # Bins that cannot change the verdict cost no width. At the edge they can.
    binned = paired(*rows, max_bins=4096)
    assert compared(binned).lower == pytest.approx(result.lower, abs=3e-4) and not binned["old"].is_exact
    risk = compared(binned).p_value * 1.01
    with pytest.warns(UserWarning, match="could change the verdict"):
        edge = compared(binned, confidence=1 - risk)
    assert edge.lower < 0 and edge.p_value > risk


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("positives", [100, 9000])
def test_identical_scores_differ_by_nothing(metric, positives):
    y, scores, _ = drawn(positives, 0)
    result = compared(paired(y, {"old": scores["old"], "new": scores["old"].copy()}), metric)
    assert (result.difference, result.lower, result.upper, result.p_value) == (0, 0, 0, 1)


def test_repeated_rows_add_no_confidence_if_they_share_a_unit():
    y, scores, unit = drawn(100, 0.5)
    once = compared(paired(y, scores, unit=unit))
    y, scores, unit = y.repeat(20), {name: s.repeat(20) for name, s in scores.items()}, unit.repeat(20)
    repeated, naive = compared(paired(y, scores, unit=unit)), compared(paired(y, scores))
    assert (repeated.lower, repeated.upper) == pytest.approx((once.lower, once.upper))
    assert naive.upper - naive.lower < (once.upper - once.lower) / 3


def test_scaling_the_weights_changes_nothing():
    y, scores, _ = drawn(200, 0.5)
    weights = np.random.default_rng(0).uniform(1, 3, len(y))
    for metric in ("average_precision", "f1"):
        results = [compared(paired(y, scores, weights * scale), metric) for scale in (1, 1e-200, 1e200)]
        assert [result.upper for result in results] == pytest.approx([results[0].upper] * 3, rel=1e-4)


def test_each_model_may_have_its_own_threshold():
    y, scores, _ = drawn(300, 0.5)
    pair = paired(y, {"old": scores["old"], "new": 10 * scores["new"]})
    result = pair.compare("old", "new", metric="f1", threshold={"old": 1, "new": 10, "retired": 0.2})
    assert result == compared(paired(y, scores), "f1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "accuracy"}, "must be one of 'average_precision'"),
        ({"metric": "f1"}, "needs a threshold for 'old'"),
        ({"metric": "f1", "threshold": {"old": 1}}, "needs a threshold for 'new'"),
        ({"metric": "f1", "threshold": math.nan}, "needs a threshold"),
        ({"metric": "f1", "threshold": "0.5"}, "must be a number"),
        ({"threshold": 0.5}, "leave threshold out"),
        ({"confidence": 95}, "below 1"),
        ({"candidate": "newer"}, r"no model 'newer'.*\['old', 'new'\]"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        paired([1], {"old": [1], "new": [1]}).compare(**{"baseline": "old", "candidate": "new"} | arguments)


def test_too_little_data_gives_a_warning_and_no_confidence():
    with pytest.warns(UserWarning, match="Too few positives.*in effect 1,"):
        result = compared(paired([1, 0, 0], {"old": [1, 2, 3], "new": [3, 2, 1]}))
    assert (result.lower, result.upper, result.p_value) == (-1, 1, 1)
    y, scores, unit = drawn(1000, 0.5)
    with pytest.warns(UserWarning, match="Too few units"):
        assert compared(paired(y, scores, unit="everyone")).p_value == 1
    with pytest.warns(UserWarning, match="Too few units"):
        compared(paired(y, scores, unit=unit % 10))
    with pytest.warns(UserWarning, match="Too few flagged rows"):
        paired(y, scores).compare("old", "new", metric="precision", threshold=4)
    with pytest.warns(UserWarning, match="Too few negatives"):
        compared(paired(np.arange(len(y)) > 5, scores), "roc_auc")


def test_models_that_happen_to_agree_on_every_row_may_still_differ():
    y = np.arange(500) < 50
    pair = paired(y, {"old": y + np.linspace(0, 0.5, 500), "new": y + np.linspace(0.5, 0, 500)})
    for metric in ("average_precision", "recall"):
        result = compared(pair, metric)
        assert result.difference == pytest.approx(0) and result.upper > 2 / 50


def test_a_high_roc_auc_allows_for_a_hard_positive_that_the_sample_lacks():
    y, scores, _ = drawn(60, 0.995, 1, (4.0, 4.1))
    result = compared(paired(y, scores), "roc_auc")
    assert max(result.values) < 1 and result.upper - result.difference > 0.2 / y.sum()


def test_an_undefined_metric_is_nan():
    for pair in (paired([], {"old": [], "new": []}), paired([0], {"old": [1], "new": [2]})):
        with pytest.warns(UndefinedMetricWarning, match="cannot be compared by AP. old has no positives"):
            result = compared(pair)
        assert np.isnan([result.difference, result.lower, result.upper, result.p_value]).all()
        assert json.loads(json.dumps(pair.summary(), allow_nan=False))["comparisons"][0]["p_value"] is None
    with pytest.warns(UndefinedMetricWarning, match="new has no flagged rows"):
        compared(paired([1], {"old": [2], "new": [0]}), "precision")


@pytest.mark.parametrize("metric", ["average_precision", "roc_auc", "f1"])
def test_the_interval_holds_what_coarse_bins_hide(metric):
    y, scores, _ = drawn(2000, 0.9)
    # The same order in a narrow band, with outliers that take up the bins.
    scores["new"] = THRESHOLD + 0.3 + (scores["old"] - THRESHOLD) * 1e-9
    scores["new"][:100] = np.random.default_rng(0).normal(size=100)
    threshold = {"old": THRESHOLD, "new": THRESHOLD + 0.3} if metric == "f1" else None
    exact = paired(y, scores).compare("old", "new", metric=metric, threshold=threshold)
    with pytest.warns(UserWarning, match="Binning could change the verdict"):
        coarse = paired(y, scores, max_bins=64).compare("old", "new", metric=metric, threshold=threshold)
    assert abs(coarse.difference - exact.difference) > 0.05
    assert coarse.lower < exact.lower < exact.upper < coarse.upper and coarse.p_value == 1


def test_groups_that_are_too_coarse_for_a_band_do_not_narrow_the_interval():
    y, scores, _ = drawn(8000, 0)
    crowded = {name: 0.3 + s.round(2) * 1e-9 for name, s in scores.items()}
    for each in crowded.values():
        each[:40_000:4] = np.arange(10_000) / -10_000
    y = np.append(y, np.zeros(120_000, bool))
    crowded = {name: np.append(s, -1 - np.arange(120_000) % 10_000 / 1e4) for name, s in crowded.items()}
    pair = paired(y, crowded)
    found, expected = compared(pair), compared(paired(y, crowded, max_bins=None))
    assert pair["old"].is_exact and found.difference == expected.difference
    assert 0.85 < (found.upper - found.lower) / (expected.upper - expected.lower) < 2


@pytest.mark.parametrize("metric", ["precision", "recall", "f1"])
def test_the_bounds_at_a_threshold_hold(metric):
    y, scores = make("logits", 3000)
    coarse, exact = Counts(state_of(filled(y, scores, max_bins=64))), filled(y, scores)
    for threshold in np.linspace(scores.min() - 1, scores.max(), 150):
        _, lower, upper = thresholds.rate_at(coarse, metric, threshold)
        assert lower <= getattr(exact.at(threshold), metric) <= upper


def test_many_groups_of_any_size_and_level_are_joined():
    y, scores, _ = drawn(600, 0.5)
    edges = np.sort(np.append(np.random.default_rng(0).integers(len(y), size=90), [0, 0, len(y)]))
    sides = []
    for each in scores.values():
        panes = [
            state_of(filled(y[a:b], each[a:b], max_bins=128)) for a, b in zip(edges, edges[1:], strict=False)
        ]
        sides.append(jackknife.jackknife(state_of(filled(y, each)), panes, "average_precision"))
    found, expected = comparison.compare_models(("a", "b"), *sides, "AP"), compared(paired(y, scores))
    assert found.difference == expected.difference
    assert found.upper - found.lower == pytest.approx(expected.upper - expected.lower, rel=0.4)


def test_the_sentence():
    def sentence(difference, lower, upper, p_value, note=None):
        values = 0.502, 0.502 + difference
        result = Comparison(difference, lower, upper, p_value, "f1", 0.95, ("old", "new"), values, note)
        assert pickle.loads(pickle.dumps(result)) == result
        return str(result)

    assert sentence(0.017, 0.006, 0.028, 0.0031) == (
        "new is better than old: F1 0.519 against 0.502, a difference of +0.017 "
        "(95% interval +0.006 to +0.028, p = 0.0031)."
    )
    assert sentence(-0.1, -0.2, -2e-5, 0.04, "Too few.").startswith("new seems worse than old: F1 0.40200")
    assert sentence(0, 0, 0, 1).startswith("No clear difference between new and old")
