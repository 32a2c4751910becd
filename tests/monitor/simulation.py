"""Seeded streams through a real monitor's alerts: how often they fire without cause, how soon with one."""

import numpy as np
from scipy import optimize

from streampr.monitor import AlertRule, Monitor
from tests.monitor.common import DAY, HOUR, T0, rows_with_ap, separation

LIMITS = ("floor", "reference")


def run(rng, aps, *, slices=1, checks=1, prevalence=0.1, reference_windows=1):
    """For each limit and each window after the reference, whether any slice fired at any of its checks.

    Slice 0 has the given APs, window by window; the others stay at 0.8. Each has 500 positives a window.
    The floor is the steady stream's own AP, and the reference by default one window: the hardest cases.
    """
    rules = [AlertRule("floor", by="s", floor=0.8), AlertRule("reference", by="s", reference=(T0, T0 + DAY))]
    firing = {name: np.zeros(len(aps), bool) for name in LIMITS}
    with Monitor(pane=DAY // checks, alerts=rules) as monitor:
        for day, ap in enumerate([0.8, *aps]):
            for value in range(slices):
                positives = 500 if day else 500 * reference_windows
                y, score = rows_with_ap(rng, 0.8 if value else ap, positives, prevalence)
                monitor.update(y, score, time=T0 + (day + rng.random(len(y))) * DAY, slices={"s": value})
            if day % 8 == 7:
                monitor.upkeep()
            for check in range(1, checks + 1 if day else 0):
                monitor.check_alerts(T0 + day * DAY + check * DAY // checks)
                for status in monitor.alerts():
                    firing[status["rule"]][day - 1] |= status["state"] == "firing"
    return firing


def false_alarms(runs, windows, seed=0, **options):
    """The share of steady windows with an alarm, for each limit. Every run has a reference of its own."""
    rng = np.random.default_rng(seed)
    results = [run(rng, [0.8] * windows, **options) for _ in range(runs)]
    return {name: float(np.mean([each[name] for each in results])) for name in LIMITS}


def detections(runs, seed=0, **options):
    """The share of falls from 0.8 to 0.7 that are caught within two windows, for each limit."""
    rng = np.random.default_rng(seed)
    results = [run(rng, [0.7, 0.7], **options) for _ in range(runs)]
    return {name: float(np.mean([each[name].any() for each in results])) for name in LIMITS}


def two_models(rng, rows, prevalence, correlation, gaps, panes):
    """Labels, both models' scores of the same rows, and their times over this many hours."""
    y, shared, own = rng.random(rows) < prevalence, rng.normal(size=rows), rng.normal(size=rows)
    noises = shared, correlation * shared + np.sqrt(1 - correlation**2) * own
    scores = {name: noise + gap * y for name, noise, gap in zip(("old", "new"), noises, gaps, strict=True)}
    return y, scores, T0 + rng.random(rows) * panes * HOUR


def log_two(monitor, y, scores, times, by_id):
    for name, score in scores.items():
        if by_id:
            monitor.log_predictions(np.arange(len(y)), score, time=times, model=name)
        else:
            monitor.update(y, score, time=times, model=name)
    if by_id:
        monitor.log_labels(np.arange(len(y)), y)


def population_ap(gap):
    return optimize.brentq(lambda ap: separation(ap, 0.1) - gap, 0.2, 0.99)


def comparisons(runs, positives, correlation, panes, by_id, gaps=(2.0, 2.2), seed=0):
    """The share of intervals that hold the true difference, and their mean width over the right one."""
    rng = np.random.default_rng(seed)
    truth, results = population_ap(gaps[1]) - population_ap(gaps[0]), []
    for _ in range(runs):
        with Monitor() as monitor:
            log_two(monitor, *two_models(rng, positives * 10, 0.1, correlation, gaps, panes), by_id)
            result = monitor.compare("old", "new")
        results.append([result[key] for key in ("difference", "lower", "upper")])
    difference, lower, upper = np.transpose(results)
    return float(np.mean((lower <= truth) & (truth <= upper))), float(
        np.mean(upper - lower) / (3.92 * difference.std())
    )
