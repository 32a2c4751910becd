"""A made-up stream for the dashboard: two versions of a fraud model that fall in one country, and three
more models, which show biased labels, wide bounds and classes."""

from __future__ import annotations

import time
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from ..monitor import Feed, Monitor
from .config import Config
from .run import serve
from .tasks import log

DAY = 86_400
DAYS = 56
_ROWS_A_DAY = 4_000
_DRIFT_BEGINS = 40
#: Each version's first day, and how far apart it sets fraud and honest payments, in standard deviations.
_VERSIONS = {"fraud-v1": (0, 2.15), "fraud-v2": (10, 2.65)}
_COUNTRIES = {"US": 0.27, "BR": 0.24, "DE": 0.14, "GB": 0.12, "IN": 0.1, "FR": 0.08, "JP": 0.04, "NZ": 0.01}
_PREVALENCE = 0.06
_DISPUTES = {"duplicate": 2.8, "fraud": 2.2, "not received": 1.7, "not as described": 1.2}

Labels = dict[int, list[tuple[Any, Any]]]


def demo_config(now: float) -> Config:
    first = (now // DAY - DAYS + 1) * DAY
    reference = [first + 10 * DAY, first + 24 * DAY]
    judged = {"model": "fraud-v2", "window": "7d", "delay": "2d"}
    at_threshold = {**judged, "threshold": 0.5}
    return Config.model_validate(
        {
            "monitor": {"pane": "1d"},
            "models": {name: {"threshold": 0.5, "reference": reference} for name in _VERSIONS},
            "alerts": [
                {
                    "name": "AP by country",
                    "by": "country",
                    "reference": reference,
                    "tolerance": 0.05,
                    **judged,
                },
                {"name": "Recall floor", "metric": "recall", "floor": 0.55, **at_threshold},
                {"name": "Precision floor", "metric": "precision", "floor": 0.6, **at_threshold},
                {"name": "Beats v1", "baseline": "fraud-v1", **judged},
                {"name": "Feed", "metric": "n_predictions", "model": "fraud-v2"},
                {"name": "Review queue", "floor": 0.5, "model": "aml-review", "window": "7d"},
            ],
        }
    )


def _expit(logit: Any) -> Any:
    return 1 / (1 + np.exp(-logit))


def _payments(monitor: Monitor, rng: np.random.Generator, day: int, times: Any, due: Labels) -> None:
    ids = np.arange(_ROWS_A_DAY) + day * _ROWS_A_DAY
    country = rng.choice(list(_COUNTRIES), len(ids), p=list(_COUNTRIES.values()))
    channel = rng.choice(["web", "app", "terminal"], len(ids), p=[0.5, 0.35, 0.15])
    fraud = rng.random(len(ids)) < _PREVALENCE
    # Fraud in one country learns to look honest, and honest payments there begin to look a little odd.
    drift = np.clip((day - _DRIFT_BEGINS) / 3, 0, 1) * (country == "BR")
    strength = fraud * (1 - 0.5 * drift - 0.1 * (channel == "app")) + ~fraud * 0.2 * drift
    hardness, prior = rng.normal(size=len(ids)), np.log(_PREVALENCE / (1 - _PREVALENCE))
    for model, (first_day, gap) in _VERSIONS.items():
        if day >= first_day:
            scores = _expit(gap * rng.normal(gap * (strength - 0.5) + 0.8 * hardness, 0.6) + prior)
            monitor.log_predictions(
                ids, scores, time=times, model=model, slices={"country": country, "channel": channel}
            )
    delays = np.minimum(rng.gamma(1.6, 2.2, len(ids)).astype(int), 13)
    for delay in np.unique(delays):
        due[day + delay].append((ids[delays == delay], fraud[delays == delay]))
    monitor.log_labels(*map(np.concatenate, zip(*due.pop(day), strict=True)))


def _other_models(monitor: Monitor, rng: np.random.Generator, day: int, times: Any) -> None:
    ids = np.arange(_ROWS_A_DAY) + day * _ROWS_A_DAY
    risky = rng.random(len(ids)) < 0.04
    evidence = rng.normal(2 * risky)
    # Only high scores and a few others are reviewed, and their labels come without weights.
    reviewed = (evidence > 2) | (rng.random(len(ids)) < 0.02)
    monitor.log_predictions(ids, _expit(2 * evidence - 5), time=times, model="aml-review", task="aml")
    monitor.log_labels(ids[reviewed], risky[reviewed], task="aml")
    # A feature breaks and the scores collapse into a band, which the earlier days' bins do not resolve.
    for seen in rng.normal(2 * risky, size=(3, len(ids))):
        scores = 0.5 + 1e-5 * (5 + seen) if day >= DAYS - 3 else _expit(seen - 0.2)
        monitor.update(risky, scores, time=times, model="device-risk")
    kinds = rng.integers(len(_DISPUTES), size=400)
    odds = np.exp(rng.normal(np.diag(list(_DISPUTES.values()))[kinds]))
    disputes: dict[str, Any] = {"time": times[:400], "model": "dispute-router", "classes": list(_DISPUTES)}
    monitor.log_predictions(ids[:400], odds / odds.sum(axis=1, keepdims=True), task="disputes", **disputes)
    monitor.log_labels(ids[:400], np.array(list(_DISPUTES))[kinds], task="disputes")


def fill(monitor: Monitor, now: float) -> None:
    """Play the days in order on the monitor's clock, so that labels and alerts come as they would have."""
    log.info("making %s days of data, which takes a few seconds", DAYS)
    rng = np.random.default_rng(7)
    due: Labels = defaultdict(list)
    for day in range(DAYS):
        start = (now // DAY - DAYS + 1 + day) * DAY
        end = min(start + DAY, now)
        times = rng.uniform(start, end, _ROWS_A_DAY)
        with Feed(monitor).clock(partial(float, end)):
            _payments(monitor, rng, day, times, due)
            if day >= DAYS - 8:
                _other_models(monitor, rng, day, times)
            if day > _DRIFT_BEGINS + 4 and (DAYS - day) % 3 == 1:
                monitor.check_alerts()
    monitor.upkeep()
    monitor.silence("Recall floor", "2d", comment="known: retraining for Brazil")


def serve_demo(host: str, port: int) -> None:
    now = time.time()
    serve(None, host, port, demo_config(now), prepare=lambda monitor: fill(monitor, now))
