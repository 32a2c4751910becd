import copy
import datetime
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import streampr
from streampr import PRAccumulator
from tests.adapters.conformance import B, Conformance, Measured
from tests.oracle import average_precision_score
from tests.support import need

AveragePrecision = need("streampr.river").AveragePrecision
anomaly, datasets, evaluate, linear_model, metrics, utils = (
    need(f"river.{name}") for name in ("anomaly", "datasets", "evaluate", "linear_model", "metrics", "utils")
)


def filled(labels, scores, **options):
    metric = AveragePrecision(**options)
    for row in zip(labels, scores, strict=True):
        metric.update(*row)
    return metric


def stream(rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < 0.5
    return labels.tolist(), (rng.normal(size=rows) + labels).tolist()


class TestConformance(Conformance):
    """Each row is also added a second time and taken back, so that ``revert`` meets every case."""

    lacks = frozenset({"classes"})

    def measure(self, batches, pos_label=True, **options):
        metric = AveragePrecision(pos_val=pos_label, **options)
        for batch in batches:
            again = []
            for row in zip(*(column.tolist() for column in batch), strict=True):
                metric.update(*row)
                if len(again) < 100:
                    metric.update(*row)
                    again.append(row)
            for row in again:
                metric.revert(*row)
        return Measured(metric.get(), metric.accumulator)


@pytest.mark.parametrize("kind", ["classifier", "detector"])
def test_progressive_validation_matches_scikit_learn(kind):
    model = (
        linear_model.LogisticRegression()
        if kind == "classifier"
        else anomaly.HalfSpaceTrees(2, 4, 50, seed=0)
    )
    rows = list(datasets.Phishing().take(300))
    steps = list(evaluate.iter_progressive_val_score(rows, model, AveragePrecision(), yield_predictions=True))
    scores = [step["Prediction"][True] if kind == "classifier" else step["Prediction"] for step in steps]
    expected = average_precision_score([y for _, y in rows], scores)
    assert steps[-1]["AveragePrecision"].get() == pytest.approx(expected)
    assert not AveragePrecision().works_with(linear_model.LinearRegression())


def test_it_behaves_as_a_river_metric():
    both = metrics.Accuracy() + AveragePrecision(pos_val="y", max_bins=100)
    for label, score in zip("yny", B[1], strict=True):
        both.update(label, {"y": score, "n": 1 - score})
    assert both.get() == pytest.approx([1 / 3, 5 / 6])
    assert repr(both[1]) == "AveragePrecision: 83.33%"
    fresh = both[1].clone()
    assert fresh.accumulator == PRAccumulator(pos_label="y", max_bins=100)
    fresh.update("y", {"n": 1.0})
    assert fresh.accumulator.curve().thresholds.tolist() == [0] and fresh.is_better_than(both[1])


@pytest.mark.parametrize("every", [1, 7, 150])
def test_a_rolling_window_that_fits_the_budget_stays_exact(every):
    labels, scores = stream(300)
    rolling = utils.Rolling(AveragePrecision, window_size=64, max_bins=64, pinned_thresholds=[0.5])
    for end, row in enumerate(zip(labels, scores, strict=True), 1):
        rolling.update(*row, w=1 + end % 3)
        if end % every == 0:
            window = slice(max(end - 64, 0), end)
            expected = PRAccumulator(max_bins=64, pinned_thresholds=[0.5])
            expected.update(labels[window], scores[window], 1 + np.arange(1, 301)[window] % 3)
            assert rolling.accumulator == expected


def test_a_window_beyond_the_budget_stays_inside_its_bounds():
    labels, scores = stream(3000)
    rolling = utils.Rolling(AveragePrecision, window_size=500, max_bins=64)
    for end, row in enumerate(zip(labels, scores, strict=True), 1):
        rolling.update(*row)
        if end % 600 == 0:
            acc = rolling.accumulator
            lower, upper = acc.average_precision_bounds()
            assert lower <= average_precision_score(labels[end - 500 : end], scores[end - 500 : end]) <= upper
            assert acc.n_positive + acc.n_negative == 500 and acc.n_bins <= 64 and upper - lower < 0.3


def test_rounding_of_weights_neither_refuses_a_row_nor_leaves_a_bin():
    labels, scores = stream(2000)
    scores = np.round(scores).tolist()
    weights = (10 ** np.random.default_rng(1).uniform(-4, 6, 2000)).tolist()
    rolling = utils.Rolling(AveragePrecision, window_size=20)
    for end, row in enumerate(zip(labels, scores, weights, strict=True), 1):
        rolling.update(*row)
        if end % 100 == 0:
            y, s, w = (column[end - 20 : end] for column in (labels, scores, weights))
            assert rolling.get() == pytest.approx(average_precision_score(y, s, sample_weight=w))
            assert streampr.from_bytes(rolling.accumulator.to_bytes()).n_bins == len(set(s))


def test_time_rolling():
    rolling = utils.TimeRolling(AveragePrecision, period=datetime.timedelta(days=3))
    for day, row in enumerate(zip([0, 0, *B[0]], [0.99, 0.95, *B[1]], strict=True), 1):
        rolling.update(*row, t=datetime.datetime(2024, 1, day))
    assert rolling.get() == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    "row",
    [(1, 0.5), (0, 0.9), (1, 0.6), (1, 0.9, 2.0), (1, 0.9, -1.0), (7, 0.6), (1, math.nan), (0, 0.1)],
    ids=str,
)
def test_a_row_that_is_not_held_cannot_be_reverted(row):
    metric = filled([*B[0], 0], [*B[1], 0.1])
    metric.revert(0, 0.1)
    with pytest.raises(ValueError, match="no such row|not negative|third label|NaN"):
        metric.revert(*row)
    assert metric.accumulator == filled(*B).accumulator


def test_copies_and_pickles_hold_pending_reverts():
    metric = filled([*B[0], 0], [*B[1], 0.95])
    metric.revert(0, 0.95)
    for twin in (copy.deepcopy(metric), pickle.loads(pickle.dumps(metric))):
        assert twin.get() == pytest.approx(5 / 6)
        twin.revert(0, 0.6)
        assert twin.get() == 1
    assert metric.get() == pytest.approx(5 / 6)


def test_the_first_pickle_format_still_opens():
    metric = pickle.loads((Path(__file__).parents[1] / "fixtures" / "river-metric-1.pickle").read_bytes())
    assert (metric.get(), metric.pos_val, metric.max_bins) == (pytest.approx(5 / 6), "y", 100)
    metric.revert("n", 0.6)
    assert metric.get() == 1


def test_adaptive_bins_last_through_reverts_clones_and_pickles():
    rng = np.random.default_rng(0)
    scores = np.where(rng.random(3000) < 0.5, 0.3, rng.random(3000))
    labels = rng.random(3000) < scores
    metric = AveragePrecision(max_bins=256, adaptive=True).clone()
    for row, (label, score) in enumerate(zip(labels.tolist(), scores.tolist(), strict=True)):
        metric.update(label, score)
        if row >= 2000:
            metric.revert(labels[row - 2000], scores[row - 2000])
    metric = pickle.loads(pickle.dumps(metric))
    lower, upper = metric.accumulator.average_precision_bounds()
    assert metric.adaptive and upper - lower < 0.03
    assert lower <= average_precision_score(labels[1000:], scores[1000:]) <= upper
