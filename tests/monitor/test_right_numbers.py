"""Wide bounds, heavy ties and biased labels: a right verdict, or none and the reason."""

import numpy as np
import pytest
from scipy import stats

from streampr.monitor import AlertRule
from tests.monitor.common import DAY, T0, rows_with_ap
from tests.oracle import average_precision_score

FIRST_DAY = T0, T0 + DAY
#: A smaller budget makes a band of fewer rows as hard as 200,000 are at the default.
SMALL = {"max_bins": 512}


def judged(monitor, day):
    monitor.upkeep()
    events = monitor.check_alerts(T0 + (day + 1) * DAY)
    return {each["rule"]: each for each in monitor.alerts()}, events


def band(rng, centre=0.5, ap=0.7, rows=20_000):
    """95% of the scores lie within 1e-4 of the centre."""
    y, z = rows_with_ap(rng, ap, rows // 10)
    inside = centre + 1e-4 * np.tanh(z.astype(np.float64) / 3)
    return y, np.where(rng.random(len(y)) < 0.95, inside, stats.norm.cdf(z - 1))


def fallback(rng, ap=0.8, rows=40_000):
    y, z = rows_with_ap(rng, ap, rows // 10)
    return y, np.where(rng.random(len(y)) < 0.6, 0.2137, stats.norm.cdf(z - 2))


def test_a_narrow_band_is_resolved(opened):
    monitor = opened(alerts=[AlertRule("ap", floor=0.6)])
    y, score = band(np.random.default_rng(0), rows=200_000)
    monitor.update(y, score, time=T0 + np.linspace(0, DAY - 1, len(y)))
    status = judged(monitor, 0)[0]["ap"]
    assert status["state"] == "ok"
    assert status["value"] == pytest.approx(average_precision_score(y, score), abs=0.005)


@pytest.mark.parametrize("centre", [0.5, 0.3])
def test_a_band_that_is_not_resolved_gets_no_verdict_and_someone_is_told(opened, centre):
    rules = [AlertRule("floor", floor=0.6), AlertRule("reference", reference=FIRST_DAY)]
    monitor, rng = opened(alerts=rules, adaptive=False, **SMALL), np.random.default_rng(0)
    for day, ap in enumerate([0.7, 0.11]):
        y, score = band(rng, centre, ap)
        monitor.update(y, score, time=T0 + day * DAY)
    statuses, events = judged(monitor, 1)
    for status in statuses.values():
        assert status["state"] != "ok"
        assert status["lower"] < average_precision_score(y, score) < status["upper"]
    assert statuses["reference"]["state"] == "cannot_judge"
    assert "may be anything from" in statuses["reference"]["reason"] and len(events) == 2
    assert judged(monitor, 0)[0]["floor"]["state"] == "cannot_judge"


def test_a_threshold_inside_a_heavy_bin_of_old_panes_gets_no_verdict(opened):
    monitor = opened(adaptive=False, **SMALL)
    monitor.update(*band(np.random.default_rng(0), 0.3), time=T0)
    monitor.upkeep()
    monitor = opened(alerts=[AlertRule("recall", metric="recall", threshold=0.3, floor=0.5)])
    assert judged(monitor, 0)[0]["recall"]["state"] == "cannot_judge"


@pytest.mark.parametrize(("ap", "state"), [(0.8, "ok"), (0.7, "firing")])
def test_heavy_ties_are_still_judged_against_a_reference_in_old_panes(opened, ap, state):
    rng, monitor = np.random.default_rng(0), opened(adaptive=False, **SMALL)
    before = fallback(rng)
    monitor.update(*before, time=T0)
    monitor.upkeep()
    rules = [
        AlertRule("ap", reference=FIRST_DAY),
        AlertRule("ks", metric="ks", reference=FIRST_DAY, ceiling=0.1),
    ]
    monitor = opened(adaptive=True, alerts=rules)
    monitor.update(*fallback(rng, ap), time=T0 + DAY)
    statuses, _ = judged(monitor, 1)
    assert (statuses["ap"]["state"], statuses["ks"]["state"]) == (state, "ok")
    assert statuses["ap"]["limit"] == pytest.approx(average_precision_score(*before), abs=1e-3)
    assert (
        "assumes that the rows of the reference in the bin of 0.2137 are all tied" in statuses["ap"]["reason"]
    )


def test_the_joins_rows_vouch_for_ties_where_all_panes_are_coarse(opened):
    y, score = fallback(np.random.default_rng(0))
    truth = average_precision_score(y, score)
    rules = [AlertRule("low", floor=truth - 0.03), AlertRule("high", floor=truth + 0.04)]
    monitor = opened(adaptive=False, alerts=rules, **SMALL)
    monitor.log_predictions(np.arange(len(y)), score, time=T0)
    monitor.log_labels(np.arange(len(y)), y)
    statuses, _ = judged(monitor, 0)
    assert (statuses["low"]["state"], statuses["high"]["state"]) == ("ok", "firing")


def test_a_band_in_old_panes_is_not_taken_for_a_tie(opened):
    rng, monitor = np.random.default_rng(0), opened(adaptive=False, **SMALL)
    monitor.update(*band(rng, 0.3, 0.7), time=T0)
    monitor.upkeep()
    monitor = opened(adaptive=True, alerts=[AlertRule("ap", reference=FIRST_DAY)])
    monitor.update(*band(rng, 0.3, 0.3), time=T0 + DAY)
    assert judged(monitor, 1)[0]["ap"]["state"] == "cannot_judge"


@pytest.mark.parametrize("adaptive", [True, False])
def test_a_band_that_moves_is_seen_or_said_to_be_hidden(opened, adaptive):
    rule = AlertRule("ks", metric="ks", reference=FIRST_DAY, ceiling=0.2)
    monitor, rng = opened(adaptive=adaptive, **SMALL, alerts=[rule]), np.random.default_rng(0)
    (y, old), (_, new) = band(rng, 0.3), band(rng, 0.3001)
    monitor.update(y, old, time=T0)
    monitor.log_predictions(np.arange(len(new)), new, time=T0 + DAY)
    state = judged(monitor, 1)[0]["ks"]["state"]
    drift, truth = monitor.drift(T0 + DAY, reference=FIRST_DAY), stats.ks_2samp(old, new).statistic
    estimate = monitor.estimate(T0 + DAY, reference=FIRST_DAY)
    assert drift["ks"] - 1e-9 <= truth <= drift["ks_upper"] + 1e-9
    if adaptive:
        assert (drift["ks"], drift["drift_note"], state) == (pytest.approx(truth, abs=0.02), None, "firing")
    else:
        assert "drift cannot be seen" in drift["drift_note"] and state == "cannot_judge"
        assert (
            estimate["estimated_average_precision_upper"] - estimate["estimated_average_precision_lower"]
            > 0.5
        )


def reviewed(opened, weighted):
    """All high scores get a label, and 1% of the rest."""
    rng = np.random.default_rng(1)
    y, score = rows_with_ap(rng, 0.335, 1000, 0.01)
    cut = float(np.quantile(score, 0.99))
    rules = [
        AlertRule("recall", metric="recall", threshold=cut, floor=0.8),
        AlertRule("precision", metric="precision", threshold=cut, floor=0.2),
    ]
    monitor, chance = opened(alerts=rules), np.where(score >= cut, 1, 0.01)
    picked = np.flatnonzero(rng.random(len(y)) < chance)
    monitor.log_predictions(np.arange(len(y)), score, time=T0)
    monitor.log_labels(picked, y[picked], **({"sample_weight": 1 / chance[picked]} if weighted else {}))
    truth = {"average_precision": average_precision_score(y, score), "recall": (score[y] >= cut).mean()}
    return monitor.report(threshold=cut), judged(monitor, 0)[0], truth


def test_labels_picked_by_score_get_no_verdict(opened):
    report, statuses, _ = reviewed(opened, weighted=False)
    assert report["labels_biased"] and report["recall"] > 0.9
    assert {each["state"] for each in statuses.values()} == {"cannot_judge"}
    assert "labels are biased" in statuses["recall"]["reason"]


def test_weights_make_up_for_it(opened):
    report, statuses, truth = reviewed(opened, weighted=True)
    assert not report["labels_biased"]
    for name, value in truth.items():
        assert report[f"{name}_ci_lower"] < value < report[f"{name}_ci_upper"]
    assert (statuses["precision"]["state"], statuses["recall"]["state"]) == ("ok", "firing")


@pytest.mark.parametrize(
    ("chance", "weight", "biased"),
    [
        (lambda rank, y: 0.3 + 0 * rank, None, False),
        (lambda rank, y: 0.005 + 0 * rank, None, False),
        (lambda rank, y: np.where(rank > 0.99, 1, 0.5), None, True),
        (lambda rank, y: np.where(rank > 0.99, 0, 1), None, True),  # blocked, so never known
        (lambda rank, y: np.where(y, 1, 0.3), None, True),  # chargebacks come first
        (lambda rank, y: 0.01 + 0.5 * rank**8, lambda chance: 1 / chance, False),
        (lambda rank, y: 0.01 + 0.5 * rank**8, lambda chance: 0.001 / chance, False),
        (lambda rank, y: 0.01 + 0.5 * rank**8, lambda chance: chance**-0.5, True),
    ],
)
def test_which_ways_of_labelling_are_biased(opened, chance, weight, biased):
    rng, monitor = np.random.default_rng(0), opened()
    y, score = rows_with_ap(rng, 0.6, 2000)
    chances = chance(stats.rankdata(score) / len(y), y)
    picked = np.flatnonzero(rng.random(len(y)) < chances)
    monitor.log_predictions(np.arange(len(y)), score, time=T0)
    monitor.log_labels(picked, y[picked], **({"sample_weight": weight(chances[picked])} if weight else {}))
    assert monitor.report()["labels_biased"] is biased


def test_labels_later_than_the_delay_name_the_one_that_would_do(opened, clock):
    rng, today = np.random.default_rng(0), clock.now // DAY * DAY
    monitor = opened(alerts=[AlertRule("ap", floor=0.6)])
    y, score = rows_with_ap(rng, 0.21, 2000)
    times = np.sort(rng.uniform(today - 10 * DAY, clock.now, len(y)))
    monitor.log_predictions(np.arange(len(y)), score, time=times)
    known = np.flatnonzero(times < clock.now - 3 * DAY)
    monitor.log_labels(known, y[known])
    (event,) = monitor.check_alerts()
    assert event["state"] == "cannot_judge" and event["reason"].endswith("Set delay to '3d'.")
    assert monitor.check_alerts() == []
    assert opened(alerts=[AlertRule("ap", floor=0.6, delay="3d")]).check_alerts()[0]["state"] == "firing"
