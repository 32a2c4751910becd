"""Comparisons, root causes, classes, and the rules on them."""

import json

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import f1_score, roc_auc_score

from streampr import MulticlassPRAccumulator
from streampr.monitor import AlertRule, Monitor
from tests.monitor import simulation
from tests.monitor.common import DAY, HOUR, T0, rows_with_ap
from tests.oracle import average_precision_score


def two_models(monitor, panes, by_id, gaps=(2.0, 2.15), rows=6000):
    y, scores, times = simulation.two_models(np.random.default_rng(0), rows, 0.1, 0.98, gaps, panes)
    simulation.log_two(monitor, y, scores, times, by_id)
    return y, scores


@pytest.mark.parametrize(
    ("panes", "by_id", "paired"), [(40, False, True), (1, True, True), (1, False, False)]
)
def test_pairing_finds_a_difference_that_two_intervals_hide(opened, panes, by_id, paired):
    monitor = opened()
    y, scores = two_models(monitor, panes, by_id)
    result = json.loads(json.dumps(monitor.compare("old", "new"), allow_nan=False))
    truth = average_precision_score(y, scores["new"]) - average_precision_score(y, scores["old"])
    assert result["difference"] == pytest.approx(truth, abs=2e-4)
    assert (result["paired"], result["start"], result["end"]) == (paired, T0, T0 + panes * HOUR)
    assert result["verdict"] == ("better" if paired else "no_clear_difference")
    assert (result["p_value"] < 0.05) == (result["lower"] > 0) == paired
    assert monitor.compare("new", "old")["upper"] == pytest.approx(-result["lower"])


@pytest.mark.parametrize(("panes", "by_id"), [(40, False), (1, True), (1, False)])
def test_other_metrics(opened, panes, by_id):
    monitor, cuts = opened(), {"old": 1.5, "new": 1.75}
    y, scores = two_models(monitor, panes, by_id, rows=3000)
    for metric, threshold, oracle in [
        ("roc_auc", None, lambda name: roc_auc_score(y, scores[name])),
        ("f1", cuts, lambda name: f1_score(y, scores[name] >= cuts[name])),
        ("recall", 1.5, lambda name: (scores[name][y] >= 1.5).mean()),
    ]:
        result = monitor.compare("old", "new", metric=metric, threshold=threshold)
        assert result["difference"] == pytest.approx(oracle("new") - oracle("old"))
        assert result["lower"] < result["difference"] < result["upper"] < result["lower"] + 0.2


def test_only_the_panes_that_both_cover_count(opened):
    monitor, rng, shared = opened(pane="1d"), np.random.default_rng(0), []
    for day in range(28):
        y, score = rows_with_ap(rng, 0.85 if day < 23 else 0.5, 40)
        monitor.update(y, score, time=T0 + day * DAY, model="old")
        if day >= 23 or day == 3:
            shared.append((y, score))
            monitor.update(y, score, time=T0 + day * DAY, model="new")
    result = monitor.compare("old", "new")
    assert (result["start"], result["end"]) == (T0 + 3 * DAY, T0 + 28 * DAY)
    assert result["baseline_value"] == pytest.approx(
        average_precision_score(*map(np.concatenate, zip(*shared, strict=True)))
    )
    assert (result["difference"], result["p_value"]) == (0, 1)
    for nothing in (monitor.compare("old", "new", end=T0 + DAY), monitor.compare("old", "unknown")):
        assert (nothing["start"], nothing["difference"], nothing["verdict"]) == (None, None, "cannot_judge")


def test_a_challenger_on_some_of_the_traffic_is_compared_on_its_rows(opened):
    monitor = opened()
    y, score = rows_with_ap(np.random.default_rng(0), 0.6)
    ids, hard = np.arange(len(y)), np.abs(score - 1) < 1
    monitor.log_predictions(ids, score, time=T0, model="old")
    monitor.log_predictions(ids[hard], score[hard], time=T0, model="new")
    monitor.log_labels(ids, y)
    assert monitor.compare("old", "new")["difference"] == 0


@pytest.mark.parametrize("by_id", [False, True])
def test_a_challenger_in_the_easier_slice_only_is_no_better(opened, by_id):
    monitor, rng = opened(), np.random.default_rng(0)
    y, easy = rng.random(4000) < 0.2, rng.random(4000) < 0.5
    score, times = rng.normal(y * (1 + 2 * easy)), T0 + rng.random(4000) * 20 * HOUR
    for model, rows in [("old", np.arange(4000)), ("new", np.flatnonzero(easy))]:
        if by_id:
            monitor.log_predictions(rows, score[rows], time=times[rows], model=model)
            monitor.log_labels(rows, y[rows])
        else:
            monitor.update(y[rows], score[rows], time=times[rows], model=model, slices={"easy": easy[rows]})
    result = monitor.compare("old", "new")
    assert (result["difference"], result["verdict"]) == (0, "no_clear_difference")
    assert by_id or result["note"] == "Only the slices that both models scored are compared."


def test_a_rule_watches_the_difference(opened):
    pairs = {"worse": ("old", "new", 0), "tolerated": ("old", "new", 0.1), "better": ("new", "old", 0)}
    monitor = opened(
        alerts=[AlertRule(name, model=a, baseline=b, tolerance=t) for name, (a, b, t) in pairs.items()]
    )
    two_models(monitor, 24, False)
    (event,) = monitor.check_alerts(T0 + DAY)
    assert (event["rule"], event["state"], event["limit"]) == ("worse", "firing", 0)
    assert event["value"] == monitor.compare("new", "old")["difference"]
    assert event["reason"].startswith("Average precision minus that of new is -0.0")


def test_models_of_different_tasks_get_no_verdict(opened):
    monitor = opened(alerts=[AlertRule("rule", model="old", baseline="new")])
    y, scores, times = simulation.two_models(np.random.default_rng(0), 2000, 0.1, 0.9, (1, 3), 24)
    for name, score in scores.items():
        monitor.log_predictions(range(2000), score, time=times, model=name, task=name)
        monitor.log_labels(range(2000), y, task=name)
    result, (event,) = monitor.compare("old", "new"), monitor.check_alerts(T0 + DAY)
    assert result["lower"] > 0 and result["verdict"] == event["state"] == "cannot_judge"
    assert "different tasks, 'old' and 'new'" in result["note"] and "different tasks" in event["reason"]


def fifty_shops(monitor, days, falls_on):
    """Shop 0 has always been poor, and shop 7 falls."""
    rng = np.random.default_rng(0)
    for day in range(days):
        shop, y = rng.integers(50, size=20_000), rng.random(20_000) < 0.2
        gap = np.where(shop == 0, 0.0, np.where((shop == 7) & (day >= falls_on), 0.6, 3.0))
        score = rng.normal(size=len(y)) + gap * (y - 0.5) + 1.5 * (gap == 0.6)
        monitor.update(
            y, score, time=T0 + day * DAY, slices={"shop": shop, "app": rng.integers(2, size=len(y))}
        )


def test_the_slice_that_fell_comes_before_the_one_that_was_always_worst(opened):
    monitor = opened(pane="1d")
    fifty_shops(monitor, 2, 1)
    assert monitor.by_slice("shop", T0 + DAY)[0]["slice"] == {"shop": "0"}
    first, *others = monitor.by_slice("shop", T0 + DAY, reference=(T0, T0 + DAY))
    fall = monitor.report(end=T0 + DAY)["average_precision"] - monitor.report(T0 + DAY)["average_precision"]
    assert first["slice"] == {"shop": "7"} and first["contribution"] == pytest.approx(fall, abs=0.015)
    assert first["change"] == first["average_precision"] - first["reference_average_precision"] < -0.4
    assert max(abs(each["contribution"]) for each in others) < first["contribution"] / 5


def test_a_contribution_is_the_ap_regained_with_the_slices_old_rows_at_its_present_size(opened):
    monitor, rng = opened(), np.random.default_rng(0)
    old, same, new, fresh = (
        rows_with_ap(rng, ap, size) for ap, size in [(0.9, 30), (0.7, 50), (0.3, 60), (0.2, 20)]
    )
    for day, name, rows in [(0, "a", old), (0, "b", same), (1, "a", new), (1, "b", same), (1, "c", fresh)]:
        monitor.update(*rows, time=T0 + day * DAY, slices={"s": name})

    def ap(*parts):
        y, score = map(np.concatenate, zip(*parts, strict=True))
        return average_precision_score(
            y, score, sample_weight=[2 if each is old else 1 for each in parts for _ in each[0]]
        )

    rows = {each["slice"]["s"]: each for each in monitor.by_slice("s", T0 + DAY, reference=(T0, T0 + DAY))}
    assert rows["a"]["contribution"] == pytest.approx(ap(old, same, fresh) - ap(new, same, fresh))
    assert (rows["b"]["contribution"], rows["b"]["change"]) == (pytest.approx(0), 0)
    assert rows["c"]["change"] is None and rows["c"]["contribution"] > 0


@pytest.mark.parametrize("limit", [{"floor": 0.91}, {"reference": (T0, T0 + 2 * DAY)}])
def test_an_event_names_the_onset_and_the_leading_slice(opened, limit):
    monitor = opened(pane="1d", alerts=[AlertRule("ap", window="2d", **limit)])
    fifty_shops(monitor, 6, 3)
    (event,) = monitor.check_alerts(T0 + 6 * DAY)
    assert event["onset"] == T0 + 3 * DAY
    assert [each["slice"] for each in event["leading_slices"]] == [{"shop": "7"}]
    assert event["cause"].startswith(
        "It began at about 2024-01-04T00:00:00Z. The drop is mostly in shop=7, which costs 0.0"
    )
    assert monitor.check_alerts(T0 + 6 * DAY) == [] and monitor.alerts()[0]["cause"] == event["cause"]


def test_a_fall_everywhere_blames_no_slice_and_a_model_that_was_never_good_has_no_onset(opened):
    monitor = opened(pane="1d", alerts=[AlertRule("fell", floor=0.7), AlertRule("never", floor=0.95)])
    rng = np.random.default_rng(0)
    for day, ap in enumerate([0.75, 0.75, 0.75, 0.65]):
        y, score = rows_with_ap(rng, ap, 3000)
        monitor.update(y, score, time=T0 + day * DAY, slices={"shop": rng.integers(4, size=len(y))})
    fell, never = monitor.check_alerts(T0 + 4 * DAY)
    assert (fell["onset"], fell["leading_slices"], never["onset"]) == (T0 + 3 * DAY, [], None)


def test_rules_that_need_no_labels(opened):
    reference = {"reference": (T0, T0 + DAY)}
    rules = [
        AlertRule("ks", metric="ks", ceiling=0.05, **reference),
        AlertRule("psi", metric="psi", ceiling=0.05, **reference),
        AlertRule("estimate", metric="estimated_average_precision", tolerance=0.02, **reference),
        AlertRule("floor", metric="estimated_average_precision", floor=0.45, **reference),
        AlertRule("feed", metric="n_predictions"),
    ]
    monitor, rng, changes = opened(alerts=rules, negative_after="30d"), np.random.default_rng(0), []
    for day, spread in enumerate([2, 2, 2, 1, None]):
        if spread:
            ids, score = np.arange(10_000) + day * 10_000, rng.normal(-3, spread, 10_000)
            monitor.log_predictions(ids, score, time=T0 + (day + rng.random(len(ids))) * DAY)
        if not day:
            monitor.log_labels(ids, rng.random(len(ids)) < special.expit(score))
        events = monitor.check_alerts(T0 + (day + 1) * DAY)
        changes.append({each["rule"]: each["onset"] for each in events if each["state"] == "firing"})
    near = [pytest.approx(T0 + day * DAY, abs=2 * HOUR) for day in range(5)]
    assert changes == [
        {},
        {},
        {},
        dict.fromkeys(["ks", "psi", "estimate", "floor"], near[3]),
        {"feed": near[4]},
    ]
    (feed,) = (each for each in monitor.alerts() if each["rule"] == "feed")
    assert feed["reason"] == "The number of predictions is 0, below the floor, 1."


def test_a_silence_holds_events_back_until_it_ends(opened, clock):
    rules = [AlertRule("feed", metric="n_predictions", by="c", window="1h")]
    monitor = opened(alerts=rules)

    def next_hour(*countries):
        monitor.update([1] * len(countries), [0.5] * len(countries), slices={"c": countries})
        clock.now += HOUR
        return [(each["slice"]["c"], each["previous"], each["state"]) for each in monitor.check_alerts()]

    assert next_hour("DE", "FR", "US") == []
    silence = monitor.silence("feed", "150m", where={"c": ["DE", "FR"]}, comment="moving the queue")
    monitor = opened(alerts=rules)
    assert monitor.silences() == [silence]
    assert next_hour() == [("US", "ok", "firing")]
    assert [(each["state"], each["silenced_until"]) for each in monitor.alerts()] == [
        ("firing", silence["end"])
    ] * 2 + [("firing", None)]
    assert next_hour("FR") == []
    assert next_hour("FR") == [("DE", "ok", "firing")] and monitor.silences() == []
    second = monitor.silence("feed", "1d")
    assert next_hour("DE", "FR", "US") == []
    assert [monitor.unsilence(each["id"]) for each in (silence, second, second)] == [False, True, False]
    assert len(monitor.check_alerts()) == 2
    for arguments, words in [(("fed", "1h"), "no alert rule named"), (("feed", "soon"), "write a duration")]:
        with pytest.raises(ValueError, match=words):
            monitor.silence(*arguments)
    with pytest.raises(ValueError, match="where names 'shop'"):
        monitor.silence("feed", "1h", where={"shop": 1})


def test_classes_may_be_numbers(opened):
    monitor = opened()
    monitor.log_predictions([1, 2, 3], np.eye(3), classes=range(3))
    monitor.log_labels([1, 2, 3], [0, 1, 1])
    assert monitor.window(class_name=0).n_positive == monitor.report(class_name="0")["n_positive"] == 1
    assert monitor.drift(reference=monitor.window())["ks"] == 0


def test_a_multiclass_model_gives_the_macro_ap_or_one_class():
    rng, classes, reference = np.random.default_rng(0), ["cat", "dog", "fox"], (T0, T0 + DAY)
    rules = [
        AlertRule("macro", reference=reference),
        AlertRule("fox", reference=reference, class_name="fox"),
        AlertRule("cat", reference=reference, class_name="cat"),
        AlertRule("typo", floor=0.5, class_name="cow"),
        AlertRule("drift", metric="ks", reference=reference, ceiling=0.05),
    ]
    with Monitor(alerts=rules, retention="2d") as monitor:
        for day, fox in [(0, 2.0), (5, 0.5)]:
            y, ids = rng.integers(3, size=3000), np.arange(3000) + day * 3000
            scores = rng.normal(size=(3000, 3)) + np.eye(3)[y] * [2, 2, fox]
            logged = {"time": T0 + day * DAY, "slices": {"s": ids % 2}}
            monitor.log_predictions(ids, scores, classes=classes, **logged)
            monitor.log_predictions(ids, scores[:, ::-1], classes=classes[::-1], model="same", **logged)
            monitor.log_labels(ids, np.array(classes)[y])
        each = [average_precision_score(y == place, scores[:, place]) for place in range(3)]
        report, window = monitor.report(threshold=1), monitor.window()
        assert isinstance(window, MulticlassPRAccumulator) and window.classes == tuple(classes)
        assert report["average_precision"] == pytest.approx(np.mean(each)) == window.average_precision()
        assert report["average_precision_ci_lower"] < np.mean(each) < report["average_precision_ci_upper"]
        assert (report["n_predictions"], report["n_positive"]) == (3000, 3000)
        assert [one["average_precision"] for one in report["classes"]] == pytest.approx(each)
        assert monitor.report(class_name="fox", threshold=1)["recall"] == report["classes"][2]["recall"]
        assert monitor.window(class_name="dog") == window[1]
        assert monitor.compare("default", "same")["difference"] == 0
        assert monitor.drift(model="same", reference=window)["ks"] == 0
        assert monitor.by_slice("s", reference=(T0 + 5 * DAY, T0 + 6 * DAY))[0][
            "contribution"
        ] == pytest.approx(0)
        monitor.check_alerts(T0 + 6 * DAY)
        states = {status["rule"]: status["state"] for status in monitor.alerts()}
        assert states == {
            "macro": "firing",
            "fox": "firing",
            "cat": "ok",
            "typo": "not_enough_data",
            "drift": "firing",
        }
        with pytest.raises(ValueError, match="no class named 'cow': it has 'cat', 'dog', 'fox'"):
            monitor.report(class_name="cow")
