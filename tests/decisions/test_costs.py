"""Thresholds by cost, against trying every one; and a curve as a data frame."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streampr import Curve, InputError, PRAccumulator
from tests.measures.samples import filled


def test_flagging_nothing_can_be_cheapest():
    acc = filled([0, 1, 0, 1], [0.9, 0.8, 0.7, 0.1])
    point = acc.best_threshold(cost_fp=10, cost_fn=1)
    assert point == acc.at(math.inf) and point.cost(cost_fp=10, cost_fn=1) == 2
    assert acc.best_threshold(cost_fp=1, cost_fn=10).threshold == 0.1
    assert acc.best_threshold(cost_fp=1.7e308, cost_fn=1.7e307) == point
    assert acc.best_threshold(cost_fp=10, cost_fn=1, min_recall=0.5).threshold == 0.8
    assert acc.best_threshold(cost_fp=10, cost_fn=1, min_precision=0.9) is None


def test_edge_cases():
    costs = {"cost_fp": 10, "cost_fn": 1}
    point = filled([0, 1], [math.inf, 0.5]).best_threshold(**costs)
    assert (point.threshold, point.fp) == (0.5, 1)
    assert filled([0], [0.5]).best_threshold(**costs).threshold == math.inf
    assert PRAccumulator().best_threshold(**costs) is None
    # 0.3 against 3 times 0.1 is a tie, which goes to the higher threshold.
    assert filled([1, 1, 1, 0], [1, 1, 1, 1]).best_threshold(cost_fp=0.3, cost_fn=0.1).threshold == math.inf


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_is_cheaper(seed):
    rng = np.random.default_rng(seed)
    y, scores, weights = rng.random(200) < 0.3, rng.normal(size=200), rng.integers(1, 5, 200)
    scores = (scores + y).round(1)
    cost_fp, cost_fn = rng.permutation([rng.integers(0, 9), rng.integers(1, 9)]).tolist()
    acc = filled(y, scores, weights)
    acc.add_missed(3)
    costs = {
        threshold: cost_fp * weights[~y & (scores >= threshold)].sum()
        + cost_fn * (3 + weights[y & (scores < threshold)].sum())
        for threshold in [math.inf, *np.unique(scores)[::-1]]
    }
    point = acc.best_threshold(cost_fp=cost_fp, cost_fn=cost_fn)
    assert point.threshold == min(costs, key=costs.get)
    assert point.cost(cost_fp=cost_fp, cost_fn=cost_fn) == min(costs.values())


@pytest.mark.parametrize(
    "bad",
    [
        {"cost_fn": None},
        {"cost_fp": -1},
        {"cost_fp": math.nan},
        {"cost_fn": 0},
        {"cost_fn": "1"},
        {"beta": 2},
    ],
)
def test_bad_costs_are_refused(bad):
    with pytest.raises(InputError, match="cost"):
        filled([1], [0.5]).best_threshold(**{"cost_fp": 0, "cost_fn": 1} | bad)


@pytest.mark.parametrize("frame", [Curve.to_pandas, lambda curve: pl.DataFrame(vars(curve))])
def test_a_curve_becomes_a_frame_in_one_call(frame):
    curve = filled([1, 0, 1], [0.9, 0.6, 0.3]).curve()
    table = frame(curve)
    assert list(table.columns) == ["thresholds", "tp", "fp", "fn", "tn", "precision", "recall", "fpr"]
    assert list(table["thresholds"]) == [0.9, 0.6, 0.3] and list(table["recall"]) == [0.5, 0.5, 1]


def test_a_curve_is_one_value_to_pandas_and_numpy():
    curve = filled([1, 0, 1], [0.9, 0.6, 0.3]).curve()
    assert pd.DataFrame([curve, curve])["recall"].map(list).tolist() == [[0.5, 0.5, 1]] * 2
    assert pd.DataFrame({"model": ["old", "new"], "curve": curve})["curve"].tolist() == [curve, curve]
    assert len(curve) == 3 and np.array([curve, curve]).shape == (2,)
