"""What can be said before labels come: score drift, and the estimate of AP."""

import json

import numpy as np
import pytest
from scipy import spatial, special, stats
from sklearn.isotonic import IsotonicRegression

from tests.monitor.common import DAY, T0, counted
from tests.oracle import average_precision_score

FIRST_DAY = T0, T0 + DAY


def fill(monitor, old, new, y=None):
    monitor.log_predictions(range(len(old)), old, time=T0)
    if y is not None:
        monitor.log_labels(range(len(old)), y)
    monitor.log_predictions(range(len(old), len(old) + len(new)), new, time=T0 + DAY)
    return monitor


@pytest.mark.parametrize("shift", [0, 0.1, 1])
def test_drift_agrees_with_scipy(opened, shift):
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=2000), rng.normal(shift, size=1500)
    drift = fill(opened(), old, new).drift(T0 + DAY, reference=FIRST_DAY)
    ks = stats.ks_2samp(old, new).statistic
    edges = np.sort(old)[199:-1:200]
    before, after = (
        np.bincount(np.searchsorted(edges, each), minlength=10) / len(each) for each in (old, new)
    )
    assert drift["ks"] == pytest.approx(ks)
    assert drift["ks_p_value"] == pytest.approx(special.kolmogorov(ks * np.sqrt(2000 * 1500 / 3500)))
    assert drift["psi"] == pytest.approx(stats.entropy(before, after) + stats.entropy(after, before))
    assert drift["js_distance"] == pytest.approx(spatial.distance.jensenshannon(before, after, 2))
    assert (drift["n_reference"], drift["n_predictions"]) == (2000, 1500)


def test_drift_on_coarse_bins_ignores_which_rows_have_labels(opened):
    rng = np.random.default_rng(0)
    old, new = rng.beta(1, 9, 100_000), rng.beta(1, 8, 30_000)
    monitor = fill(opened(), old, new)
    drift = monitor.drift(T0 + DAY, reference=FIRST_DAY)
    assert drift["ks"] == pytest.approx(stats.ks_2samp(old, new).statistic, abs=1e-3)
    monitor.log_labels(100_000 + np.flatnonzero(new > 0.2), new[new > 0.2] > 0.3)
    monitor.upkeep()
    assert monitor.drift(T0 + DAY, reference=FIRST_DAY) == drift
    assert monitor.drift(T0 + DAY, reference=counted(old > 0.5, old)) == drift


@pytest.mark.parametrize("new", [0.1, 0.9])
def test_a_constant_score_that_moves_is_full_drift(opened, new):
    drift = fill(opened(), [0.5] * 100, [new] * 100).drift(T0 + DAY, reference=FIRST_DAY)
    assert (drift["ks"], drift["js_distance"]) == (1, 1) and 5 < drift["psi"] < 20


@pytest.mark.parametrize("spread", [1, 2, 3])
def test_the_estimate_follows_a_shift_of_the_inputs_and_is_blind_to_concept_drift(opened, spread):
    rng = np.random.default_rng(0)
    old, new = rng.normal(-3, 2, 100_000), rng.normal(-3, spread, 100_000)
    y_old, y_new = (rng.random(100_000) < special.expit(each) for each in (old, new))
    monitor = fill(opened(), 5 * old + 1, 5 * new + 1, y_old)  # scores that are no probabilities
    estimate = monitor.estimate(T0 + DAY, reference=FIRST_DAY)
    assert estimate["estimated_average_precision"] == pytest.approx(
        average_precision_score(y_new, new), abs=0.015
    )
    chances = IsotonicRegression(out_of_bounds="clip").fit(old, y_old).predict(new)
    assert estimate["estimated_prevalence"] == pytest.approx(chances.mean(), rel=0.01)
    assert estimate["is_estimate"] and "blind to concept drift" in estimate["note"]
    monitor.log_labels(range(100_000, 200_000), rng.permutation(y_new))
    assert monitor.estimate(T0 + DAY, reference=FIRST_DAY) == estimate


def test_the_estimate_has_an_interval_and_rates_at_a_threshold(opened):
    rng = np.random.default_rng(0)
    old, new = rng.normal(-3, 2, 30_000), rng.normal(-2.5, 2.5, 20_000)
    y_old, y_new = (rng.random(len(each)) < special.expit(each) for each in (old, new))
    estimate = fill(opened(), old, new, y_old).estimate(T0 + DAY, reference=FIRST_DAY, threshold=0)
    lower, upper = (estimate[f"estimated_average_precision_{end}"] for end in ("lower", "upper"))
    assert lower < average_precision_score(y_new, new) < upper < lower + 0.08
    assert estimate["estimated_precision"] == pytest.approx(y_new[new >= 0].mean(), abs=0.025)
    assert estimate["estimated_recall"] == pytest.approx((new[y_new] >= 0).mean(), abs=0.025)


@pytest.mark.filterwarnings("ignore:retention has been shortened")
def test_nothing_to_compare_gives_none_and_a_lost_reference_an_error(opened):
    monitor = fill(opened(), [0.1, 0.9], [0.5])
    results = monitor.drift(T0 + 2 * DAY, reference=FIRST_DAY), monitor.estimate(reference=FIRST_DAY)
    json.dumps(results, allow_nan=False)
    assert results[0]["ks"] is None and results[1]["estimated_average_precision"] is None
    monitor.log_labels([0, 1], [0, 1])
    assert monitor.estimate(reference=FIRST_DAY)["estimated_average_precision"] == pytest.approx(1)
    with pytest.raises(ValueError, match="retention has dropped"):
        opened(retention="1h").drift(reference=FIRST_DAY)
