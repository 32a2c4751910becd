"""Labels that come late, first, twice, changed or never."""

import numpy as np
import pytest

from streampr import InputError
from tests.monitor.common import DAY, T0, counted, nonzero, on_both

pytestmark = on_both
IDS, Y, SCORES = ["a", "b", 3], [1, 0, 1], [0.9, 0.6, 0.3]


@pytest.mark.parametrize("labels_first", [False, True])
def test_either_order_across_a_restart_and_89_days(opened, clock, labels_first):
    calls = [
        lambda monitor: monitor.log_predictions(IDS, SCORES, time=T0),
        lambda monitor: monitor.log_labels(IDS, Y),
    ]
    assert calls[labels_first](opened()) == 3
    assert opened().counters()["orphan_labels" if labels_first else "waiting_predictions"] == 3
    clock.now += 89 * DAY
    monitor = opened()
    assert calls[not labels_first](monitor) == 3
    assert [call(monitor) for call in calls] == [0, 0]
    assert monitor.window(T0, T0 + DAY) == counted(Y, SCORES)
    assert nonzero(monitor) == {
        "predictions": 3,
        "labels": 3,
        "repeated_predictions": 3,
        "repeated_labels": 3,
    }


@pytest.mark.parametrize("spelling", ["{:x}", "order-2025-{}", 'a","{}', "\\{}", "\t{}", "ü{}"])
def test_text_ids_of_any_spelling_meet_their_labels(opened, spelling):
    rng, monitor = np.random.default_rng(0), opened()
    ids = np.array([spelling.format(each) for each in rng.integers(2**60, size=573)], object)
    y, score, order = rng.random(573) < 0.5, rng.random(573), rng.permutation(573)
    assert monitor.log_predictions(ids[:300], score[:300], model="other") == 300
    assert monitor.log_labels(ids[order[:280]], ~y[order[:280]]) == 280
    assert monitor.log_predictions(np.tile(ids, 2), np.append(score, -score)) == 573
    with pytest.warns(UserWarning, match="changed 280 labels"):
        assert monitor.log_labels(ids[order], y[order]) == 573
    assert monitor.window() == counted(y, score)
    assert monitor.window(model="other") == counted(y[:300], score[:300])
    monitor.verify()


def test_one_label_serves_every_model_in_its_own_pane(opened):
    monitor = opened()
    monitor.log_predictions(IDS, SCORES, time=T0, model="v1")
    monitor.log_labels(IDS, [0, 0, 1])
    monitor.log_predictions(IDS, SCORES[::-1], time=T0 + DAY, model="v2")
    assert monitor.log_labels(["a", "a"], [0, 1]) == 1
    assert monitor.window(end=T0 + DAY, model="v1") == counted(Y, SCORES)
    assert monitor.window(start=T0 + DAY, model="v2") == counted(Y, SCORES[::-1])
    assert monitor.counters()["changed_labels"] == 1


def test_a_repeat_with_other_values_changes_nothing(opened):
    monitor = opened(retention="1d")
    monitor.log_predictions(IDS, SCORES, time=T0)
    monitor.log_predictions(IDS, [0.1] * 3, slices={"new": "x"})
    monitor.log_labels(IDS, Y)
    assert monitor.window() == counted(Y, SCORES) and monitor.models()[0]["slices"] == {}


def test_coverage_finality_and_expiry(opened, clock):
    monitor = opened(label_timeout="120d")
    monitor.log_predictions(IDS, SCORES, time=T0)
    monitor.log_labels(["a", "stranger"], [1, 0])
    keys = "n_unlabelled", "n_waiting", "n_expired", "label_coverage", "final"
    clock.now += 120 * DAY - 1
    assert [monitor.report()[key] for key in keys] == [2, 2, 0, 1 / 3, False]
    clock.now += 1
    assert [monitor.report()[key] for key in keys] == [2, 0, 2, 1 / 3, True]
    monitor.log_labels(["b"], [0])
    assert monitor.window() == counted([1], [0.9])
    expected = {
        "predictions": 3,
        "labels": 3,
        "expired_predictions": 2,
        "expired_labels": 1,
        "orphan_labels": 1,
    }
    assert nonzero(monitor) == expected
    monitor.update(Y, SCORES)
    assert not monitor.report(last="1h")["final"]


def test_no_label_after_some_days_is_a_negative_until_one_comes(opened, clock):
    monitor = opened(negative_after="30d")
    monitor.log_predictions(IDS, SCORES, time=T0)
    monitor.log_labels(["a"], [1])
    clock.now += 30 * DAY
    assert monitor.window() == counted([1, 0, 0], SCORES) and monitor.report()["n_assumed_negative"] == 2
    monitor = opened(negative_after=None)
    monitor.log_labels(IDS, Y)
    clock.now += 100 * DAY
    report = monitor.report()
    assert monitor.window() == counted(Y, SCORES) and (report["n_assumed_negative"], report["n_expired"]) == (
        0,
        0,
    )
    with pytest.raises(ValueError, match="raise label_timeout"):
        opened(negative_after="91d")


def test_a_batch_id_makes_update_repeatable_for_each_model(opened):
    assert opened().update(Y, SCORES, batch_id="part-17") == 3
    monitor = opened()
    with pytest.raises(ValueError, match="NaN"):
        monitor.update(Y, [float("nan")] * 3, model="v2", batch_id="part-17")
    assert [monitor.update(Y, SCORES, model=model, batch_id="part-17") for model in ("default", "v2")] == [
        0,
        3,
    ]
    assert monitor.window() == monitor.window(model="v2") == counted(Y, SCORES)


def test_a_retry_cannot_undo_a_correction(opened, clock):
    monitor = opened()
    monitor.log_predictions(IDS, SCORES, time=T0)
    assert monitor.log_labels(IDS, [0, 0, 0], time=T0) == 3
    assert monitor.log_labels(["a", "a"], [1, 0], time=[T0 + 2, T0 + 1]) == 1
    assert monitor.log_labels("b", 0, time=T0 + 5) == monitor.log_labels("b", 1, time=T0 + 4) == 0
    assert monitor.log_labels(3, 1) == 1
    assert opened().log_labels(IDS, [0, 0, 0], time=T0) == 0
    assert (monitor := opened()).window() == counted(Y, SCORES) and monitor.counters()["outdated_labels"] == 3
    monitor.verify()


def test_a_correction_after_the_timeout_is_counted_as_too_late(opened, clock):
    monitor = opened(label_timeout="10d")
    monitor.log_predictions(IDS, SCORES, time=T0)
    clock.now += 5 * DAY
    monitor.log_labels(IDS, Y)
    clock.now += 6 * DAY
    assert monitor.log_labels(IDS, [0, 0, 1]) == 0 and monitor.window() == counted(Y, SCORES)
    assert nonzero(monitor) == {"predictions": 3, "labels": 3, "repeated_labels": 2, "too_late_labels": 1}


@pytest.mark.parametrize("labels_first", [False, True])
def test_a_label_has_its_weight_and_a_prediction_counts_once(opened, labels_first):
    monitor = opened()
    calls = [
        lambda: monitor.log_predictions(IDS, SCORES, time=T0),
        lambda: monitor.log_labels(IDS, Y, sample_weight=[1, 100, 2.5]),
    ]
    assert [calls[labels_first](), calls[not labels_first]()] == [3, 3]
    assert monitor.window() == counted(Y, SCORES, [1, 100, 2.5]) and monitor.report()["n_labelled"] == 3
    assert monitor.log_labels(IDS, [0, 0, 1], sample_weight=2.5) == 2
    assert monitor.window() == counted([0, 0, 1], SCORES, [2.5] * 3) and monitor.report()["n_labelled"] == 3
    for weight, message in [(-1, "not negative"), (1e13, "at most 1e"), ([1, 2], "one value for each row")]:
        with pytest.raises(InputError, match=message):
            monitor.log_labels(IDS, Y, sample_weight=weight)


def test_a_correction_or_a_retry_without_a_weight_keeps_the_one_held(opened):
    monitor = opened()
    monitor.log_predictions(IDS, SCORES, time=T0)
    monitor.log_labels(["a", "b"], [0, 0], sample_weight=[100, 5])
    assert monitor.log_labels(IDS, Y) == 2 and monitor.window() == counted(Y, SCORES, [100, 5, 1])
    assert monitor.log_labels(IDS, Y, sample_weight=1) == 2 and monitor.window() == counted(Y, SCORES)


def test_a_huge_weight_that_is_taken_back_breaks_nothing(opened):
    monitor = opened(max_bins=64)
    monitor.log_predictions(range(200), [0.5] * 200, time=T0)
    monitor.log_labels(range(2), [1, 1], sample_weight=[0.1, 1e12])
    monitor.log_labels(1, 0, sample_weight=1)
    monitor.upkeep()
    monitor.log_labels(0, 0, sample_weight=1)
    assert (monitor.window().n_positive, monitor.window().n_negative) == (pytest.approx(0, abs=1e-3), 2)


def test_a_label_serves_the_models_of_its_task_only(opened):
    monitor = opened()
    monitor.log_labels(IDS, [0, 1, 0], task="churn")
    for name in ("fraud", "churn"):
        monitor.log_predictions(IDS, SCORES, time=T0, model=name, task=name)
    monitor.log_predictions(["\uffff1:a", "\uffff2:a"], [0.5, 0.5], time=T0)
    monitor = opened()
    monitor.log_labels(["a", "b", "3"], Y, task="fraud")
    assert monitor.window(model="fraud") == counted(Y, SCORES) and monitor.window().n_bins == 0
    assert monitor.window(model="churn") == counted([0, 1, 0], SCORES)
    with pytest.raises(InputError, match="'churn' belongs to task 'churn', not 'default'"):
        monitor.log_predictions([9], [0.5], model="churn")


def test_unrelated_models_that_overwrite_their_labels_get_a_warning(opened):
    monitor, ids = opened(), range(1000)
    for name in ("fraud", "churn"):
        monitor.log_predictions(ids, [0.5] * 1000, model=name)
    monitor.log_labels(ids, [row % 50 == 0 for row in ids])
    with pytest.warns(UserWarning, match="changed 40 labels.*task="):
        monitor.log_labels(ids, [row % 50 == 1 for row in ids])
