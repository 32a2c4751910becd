"""Alert rules, their states and events, and the seeded simulation at a small size."""

import json

import numpy as np
import pytest

from streampr.monitor import AlertRule
from tests.monitor import simulation
from tests.monitor.common import DAY, HOUR, T0, rows_with_ap


def feed(monitor, day, recall, positives=400, **options):
    """A day of rows with exactly this recall at 0.5, and a precision of a half or more."""
    found = round(recall * positives)
    y, score = (
        [1] * positives + [0] * (found + 1),
        [0.9] * found + [0.1] * (positives - found) + [0.6] * found + [0],
    )
    monitor.update(y, score, time=T0 + day * DAY, **options)


def check(monitor, day):
    events = monitor.check_alerts(T0 + (day + 1) * DAY)
    json.dumps([events, monitor.alerts()], allow_nan=False)
    return [(event["previous"], event["state"]) for event in events]


def recall_rule(**options):
    return AlertRule("recall", **{"metric": "recall", "threshold": 0.5, "floor": 0.8, **options})


def test_steady_windows_rarely_fire():
    assert max(simulation.false_alarms(runs=20, windows=15, prevalence=0.2).values()) <= 0.01


def test_a_fall_from_08_to_07_is_caught_within_two_windows():
    assert min(simulation.detections(runs=80, prevalence=0.2).values()) >= 0.9


def test_an_alert_fires_on_strong_evidence_and_does_not_flap_across_restarts(opened):
    changes = []
    for day, recall in enumerate([0.8, 0.75, 0.7, 0.75, 0.7, 0.77, 0.78, 0.75]):
        monitor = opened(alerts=[recall_rule()])
        feed(monitor, day, recall)
        changes += [(day, *change) for change in check(monitor, day)]
        assert check(monitor, day) == []
    assert changes == [(2, "ok", "firing"), (6, "firing", "ok")]
    first, second = monitor.alert_events()
    assert first["reason"] == "Recall at 0.5 is 0.700 (0.628 to 0.763), below the floor, 0.800."
    assert (first["start"], first["end"], first["value"]) == (T0 + 2 * DAY, T0 + 3 * DAY, 0.7)
    assert monitor.alert_events(after=first["id"]) == [second]
    assert monitor.options["pinned_thresholds"] == (0.5,)


def test_too_few_positives_is_a_state_of_its_own_and_does_not_flap(opened):
    monitor, states = opened(alerts=[recall_rule(min_positives=100)]), []
    for day, positives in enumerate([0, 99, 100, 99, 50, 49, 99]):
        feed(monitor, day, 0.1, positives)
        check(monitor, day)
        states.append(monitor.alerts()[0]["state"])
    assert states == ["not_enough_data"] * 2 + ["firing"] * 3 + ["not_enough_data"] * 2
    assert monitor.alerts()[0]["reason"] == "The window has 99 positives, and 100 are needed."


def test_precision_needs_a_row_at_the_threshold(opened):
    monitor = opened(alerts=[recall_rule(metric="precision")])
    feed(monitor, 0, 0)
    feed(monitor, 1, 0.9)
    assert check(monitor, 0) == [] and "no labelled row" in monitor.alerts()[0]["reason"]
    assert check(monitor, 1) == [("not_enough_data", "firing")] and monitor.alerts()[0]["value"] == 0.5


def test_more_slices_need_more_evidence_each(opened):
    monitor = opened(alerts=[recall_rule(by="shop", where={"land": "DE"})])
    for day, shops in enumerate([40, 1]):
        feed(monitor, day, 0.1, slices={"shop": 0, "land": "FR"})
        for shop in range(shops):
            feed(monitor, day, 0.8 if shop else 0.73, slices={"shop": shop, "land": "DE"})
        check(monitor, day)
        assert [each["slice"] for each in monitor.alerts() if each["state"] == "firing"] == [
            {"shop": "0"}
        ] * day


def test_each_slice_is_held_to_its_own_reference_which_outlives_retention(opened):
    period = T0, T0 + DAY
    rules = [
        recall_rule(floor=None, reference=period, by="c", model="v2", reference_model="v1", tolerance=0.05)
    ]
    monitor = opened(retention="3d", alerts=rules)
    for day, model, recalls in [(0, "v1", (0.9, 0.5, 0.9)), (20, "v2", (0.6, 0.5, 0.85, 0.1))]:
        for name, recall in zip("abcd", recalls, strict=False):
            feed(monitor, day, recall, model=model, slices={"c": name})
    monitor = opened(alerts=rules)
    monitor.upkeep()
    assert monitor.window(model="v1").n_bins == 0 and check(monitor, 20) == [(None, "firing")]
    assert [each["state"] for each in monitor.alerts()] == ["firing", "ok", "ok", "not_enough_data"]
    assert [each["limit"] for each in monitor.alerts()[:3]] == pytest.approx([0.85, 0.45, 0.85])
    assert monitor.drift(model="v2", reference=period, reference_model="v1")["n_reference"] == 2123


def test_labels_stalled_and_low_coverage(opened, clock):
    monitor = opened(alerts=[AlertRule("ap", floor=0.5, window="7d", stalled_after="2d", min_coverage=0.5)])
    y, score = rows_with_ap(np.random.default_rng(0), 0.8)
    monitor.log_predictions(range(len(y)), score)

    def state_after(seconds):
        clock.now += seconds
        monitor.check_alerts()
        return monitor.alerts()[0]["state"]

    assert state_after(2 * DAY - 1) == "not_enough_data"
    monitor.log_labels(["of another stream"], [1])
    assert state_after(1) == "labels_stalled" and "5,000 predictions wait" in monitor.alerts()[0]["reason"]
    monitor.log_labels(range(2000), y[:2000])
    assert state_after(HOUR) == "not_enough_data" and "40.0% of" in monitor.alerts()[0]["reason"]
    monitor.log_labels(range(len(y)), y)
    assert state_after(3 * DAY) == "ok"


def test_the_window_waits_for_assumed_negatives(opened, clock):
    monitor = opened(negative_after="10d", alerts=[recall_rule(), AlertRule("now", floor=0.5, delay=0)])
    monitor.check_alerts()
    ends = {each["rule"]: each["end"] for each in monitor.alerts()}
    assert ends == {"now": clock.now - 1800, "recall": clock.now - 1800 - 10 * DAY}


def test_an_alarm_ends_with_its_rule(opened):
    monitor = opened(alerts=[recall_rule()])
    feed(monitor, 0, 0.1)
    assert check(monitor, 0) == [(None, "firing")]
    monitor = opened()
    assert check(monitor, 0) == [("firing", "not_enough_data")] and monitor.alerts() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": None}, "either floor"),
        ({"reference": (T0, T0 + DAY)}, "either floor"),
        ({"floor": 80}, "floor is 80: it must be from 0 to 1"),
        ({"metric": "f1"}, "metric is 'f1'"),
        ({"threshold": None}, "recall needs threshold"),
        ({"metric": "average_precision"}, "has no threshold"),
        ({"tolerance": 0.1}, "go with reference"),
        ({"floor": None, "reference": "January"}, "a period is a pair"),
        ({"floor": None, "reference": (T0, T0)}, "before its end"),
        ({"floor": None, "reference": (T0 + 1, T0 + DAY)}, "nearest boundaries"),
        ({"window": "90m"}, "not whole panes"),
        ({"false_alarm_rate": 0}, "false_alarm_rate is 0"),
        ({"false_alarm_rate": "0.01"}, "must be a number"),
        ({"min_positives": 0}, "at least 1"),
        ({"by": ["c", "c"]}, "twice"),
        ({"baseline": "v1"}, "either floor"),
        ({"floor": None, "baseline": "default"}, "the model itself"),
        ({"metric": "ks", "threshold": None}, "give reference, a period, and ceiling"),
        ({"metric": "estimated_average_precision", "threshold": None}, "needs reference"),
        ({"metric": "n_predictions", "threshold": None, "floor": -1}, "0 or more"),
    ],
)
def test_bad_rules_change_nothing(opened, options, message):
    before = opened().options
    with pytest.raises((ValueError, TypeError), match=f"alert 'recall': .*{message}"):
        opened(alerts=[recall_rule(**options)])
    assert opened().options == before


def test_rules_need_names_of_their_own(opened):
    with pytest.raises(ValueError, match="two alerts are named 'recall'"):
        opened(alerts=[recall_rule(), recall_rule()])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "contry"}, "no slice named 'contry': it has 'country'"),
        ({"where": {"contry": "DE"}}, "no slice named 'contry': it has 'country'"),
        ({"by": "country", "model": "v9"}, "no model named 'v9'"),
        ({"floor": None, "reference": (T0, T0 + DAY), "reference_model": "v0"}, "no model named 'v0'"),
        ({"by": "country", "where": {"country": "FR"}}, "0 positives"),
    ],
)
def test_a_rule_that_matches_no_rows_says_so(opened, options, words):
    monitor = opened(alerts=[recall_rule(**options)])
    feed(monitor, 0, 0.9, slices={"country": "DE"})
    assert check(monitor, 0) == []
    (status,) = monitor.alerts()
    assert status["state"] == "not_enough_data" and words in status["reason"]


def test_a_rule_by_slice_gives_way_to_its_slices_when_they_come(opened):
    monitor = opened(alerts=[recall_rule(by="country")])
    assert check(monitor, 0) == [] and [each["slice"] for each in monitor.alerts()] == [{}]
    feed(monitor, 1, 0.5, slices={"country": "DE"})
    assert check(monitor, 1) == [(None, "firing")]
    assert [each["slice"] for each in monitor.alerts()] == [{"country": "DE"}]
