"""Multiclass models, and rows that were counted elsewhere, on the way in."""

import numpy as np
import pytest

from streampr import InputError, MulticlassPRAccumulator, PRAccumulator, RankingAccumulator
from tests.monitor.common import DAY, HOUR, T0, counted, nonzero, on_both
from tests.support import need, shared_data

pytestmark = on_both
CLASSES = ["cat", "dog", "eel"]
RNG = np.random.default_rng(0)
SCORES, Y = RNG.random((300, 3)), RNG.choice(CLASSES, 300)


def stored(monitor, name="default"):
    window = monitor.window(model=name)
    return {each: window[each] for each in window.classes}


def against_the_rest(y, scores, weight=None, classes=CLASSES):
    return {name: counted(y == name, scores[:, column], weight) for column, name in enumerate(classes)}


def test_the_published_macro_ap_of_hpc_cv_with_late_labels(opened):
    rows, classes = need("pandas").read_csv(shared_data("hpc_cv.csv")), ["VF", "F", "M", "L"]
    opened().log_predictions(rows.index, rows[classes[::-1]], classes=classes, time=T0)
    for weights, published in [(None, 0.6235660786), (rows["weight"], 0.6326043567)]:
        monitor = opened()
        monitor.log_labels(rows.index, rows["obs"], sample_weight=weights)
        macro = np.mean([each.average_precision() for each in stored(monitor).values()])
        assert macro == pytest.approx(published, abs=1e-9)


@pytest.mark.filterwarnings("ignore:this call changed")
def test_labels_come_early_late_and_changed_to_models_with_their_own_order(opened, clock):
    monitor, ids = opened(negative_after="1d", label_timeout="3d"), np.arange(300)
    monitor.log_labels(ids[:100], Y[:100], task="pets")
    monitor.log_predictions(ids, SCORES, classes=CLASSES, time=T0, task="pets", model="v1")
    monitor.log_predictions(ids, SCORES[:, ::-1], classes=CLASSES[::-1], time=T0, task="pets", model="v2")
    monitor.log_labels(ids[50:290], np.roll(Y, 1)[50:290], task="pets")
    clock.now += 2 * DAY
    monitor = opened()
    monitor.log_labels(ids[:290], Y[:290], task="pets")
    assert stored(monitor, "v1") == stored(monitor, "v2") == against_the_rest(Y[:290], SCORES[:290])
    assert monitor.counters()["waiting_predictions"] == 20
    # In one pane they are paired by the join's rows, whose columns must be matched by class.
    result = monitor.compare("v1", "v2", class_name=CLASSES[0])
    assert result["paired"] and result["difference"] == 0
    assert result["baseline_value"] == monitor.report(model="v1", class_name=CLASSES[0])["average_precision"]
    clock.now += DAY
    assert monitor.counters()["expired_predictions"] == 20
    monitor.verify()


def test_class_numbers_that_came_as_binary_labels_and_rows_that_come_labelled(opened):
    monitor, y = opened(), np.searchsorted(CLASSES, Y)
    monitor.log_labels(np.flatnonzero(y < 2), y[y < 2])
    monitor.log_labels(np.flatnonzero(y == 2), y[y == 2], classes=range(3))
    monitor.log_predictions(range(299), SCORES[:299], classes=range(3), time=T0)
    monitor.log_predictions(299, SCORES[299].tolist(), time=T0)
    monitor.update(y, SCORES[:, ::-1], classes=[2, 1, 0], time=T0)
    assert stored(monitor) == against_the_rest(np.tile(y, 2), np.tile(SCORES, (2, 1)), classes=range(3))


def test_rows_of_the_wrong_kind_are_refused(opened):
    monitor = opened()
    monitor.log_predictions(range(300), SCORES, classes=CLASSES)
    for call, message in [
        (lambda: monitor.log_labels([1], ["Cat"]), "'Cat' at row 0: the classes are"),
        (lambda: monitor.log_labels([1], ["cat"], classes=["cat", "fox"]), "not those of task 'default'"),
        (lambda: monitor.log_predictions([1], [[0.5, 0.5]], classes=["a", "b"]), "has the classes"),
        (lambda: monitor.log_predictions([1, 2], [0.5, 0.5]), r"must be \(n, 3\)"),
        (lambda: monitor.log_predictions([1], [0.5], model="binary"), "a task= of its own"),
        (lambda: monitor.log_predictions([1], SCORES[:1], model="new"), r"classes=\[...\]"),
        (lambda: monitor.add(counted([1], [0.5])), "has the classes"),
        (lambda: monitor.add(RankingAccumulator()), "pass a PRAccumulator"),
        (lambda: monitor.add(counted([1], [0.5]), model="b", time=[T0, T0]), "2 values for 1 rows"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert nonzero(monitor) == {"predictions": 300, "waiting_predictions": 300} and len(monitor.models()) == 1


def test_added_accumulators_count_like_their_rows(opened):
    rng, options = np.random.default_rng(0), {"max_bins": 256, "pinned_thresholds": [0.7]}
    monitor, y, score = opened(**options), rng.random(12_000) < 0.3, rng.random(12_000)
    for step, rows in enumerate(np.split(np.arange(12_000), 12)):
        origin = {"time": T0 + step // 4 * 20 * HOUR, "slices": {"odd": step % 2}, "batch_id": step}
        if step % 3:
            counts = counted(y[rows], score[rows], **(options if step % 2 else {"max_bins": None}))
            assert [monitor.add(counts, **origin), monitor.add(counts, **origin)] == [1000, 0]
        else:
            monitor.update(y[rows], score[rows], **origin)
        if step % 5 == 4:
            monitor.upkeep()
    odd = np.arange(12_000) // 1000 % 2 == 1
    assert monitor.window() == counted(y, score, **options) and monitor.report()["n_predictions"] == 12_000
    assert monitor.window(T0, T0 + 2 * DAY, where={"odd": 1}) == counted(y[odd], score[odd], **options)
    assert monitor.drift(reference=counted(y, score, **options))["ks"] < 1e-12
    assert monitor.add(PRAccumulator(), model="empty") == 0 and len(monitor.models()) == 1


def test_an_added_multiclass_accumulator(opened):
    counts = MulticlassPRAccumulator(classes=CLASSES)
    counts.update(Y, SCORES)
    assert (monitor := opened()).add(counts, time=T0) == 300
    assert stored(monitor) == against_the_rest(Y, SCORES)


@pytest.mark.filterwarnings("error")
def test_an_early_minus_one_is_its_own_class_or_a_negative(opened):
    monitor = opened()
    for task in ("mood", "fraud"):
        monitor.log_labels([1], [-1], task=task)
        monitor.log_labels([2, 3], [1, -1], task=task)
    monitor.log_predictions([1, 2, 3], np.eye(3)[[0, 2, 0]], classes=[-1, 0, 1], model="mood", task="mood")
    assert [each["n_positive"] for each in monitor.report(model="mood")["classes"]] == [2, 0, 1]
    monitor.log_predictions([1, 2, 3], [0.1, 0.9, 0.2], task="fraud")
    monitor.log_labels([1, 3], [-1, 1], task="fraud")
    assert monitor.window() == counted([0, 1, 1], [0.1, 0.9, 0.2])
    assert monitor.report()["n_labelled"] == 3 and not monitor.counters()["waiting_predictions"]
