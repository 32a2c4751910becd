"""A made-up fraud stream for the dashboard: two model versions, late labels, and drift in one country."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import Any

import numpy as np

from ..monitor import Monitor
from .config import Config
from .run import serve

DAY = 86_400
DAYS = 56
_ROWS_A_DAY = 6_000
_DRIFT_BEGINS = 34
#: Each version's first day, and how far apart it sets fraud and honest payments, in standard deviations.
_VERSIONS = {"fraud-v1": (0, 2.15), "fraud-v2": (10, 2.65)}
_COUNTRIES = {"US": 0.27, "BR": 0.24, "DE": 0.14, "GB": 0.12, "IN": 0.1, "FR": 0.08, "JP": 0.04, "NZ": 0.01}
_PREVALENCE = 0.06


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
                {"name": "Recall floor", "metric": "recall", "floor": 0.62, **at_threshold},
                {"name": "Precision floor", "metric": "precision", "floor": 0.6, **at_threshold},
            ],
        }
    )


def fill(monitor: Monitor, now: float) -> None:
    """Play the days in order on the monitor's clock, so that labels and alerts come as they would have."""
    rng = np.random.default_rng(7)
    due: dict[int, list[tuple[Any, Any]]] = defaultdict(list)
    real_clock = monitor._clock
    for day in range(DAYS):
        start = (now // DAY - DAYS + 1 + day) * DAY
        end = min(start + DAY, now)
        monitor._clock = lambda end=end: end  # type: ignore[misc]
        ids = np.arange(_ROWS_A_DAY) + day * _ROWS_A_DAY
        times = rng.uniform(start, end, len(ids))
        country = rng.choice(list(_COUNTRIES), len(ids), p=list(_COUNTRIES.values()))
        channel = rng.choice(["web", "app", "terminal"], len(ids), p=[0.5, 0.35, 0.15])
        fraud = rng.random(len(ids)) < _PREVALENCE
        # Fraud in one country learns to look honest, and honest payments there begin to look a little odd.
        drift = np.clip((day - _DRIFT_BEGINS) / 12, 0, 1) * (country == "BR")
        strength = fraud * (1 - 0.5 * drift - 0.1 * (channel == "app")) + ~fraud * 0.2 * drift
        hardness = rng.normal(size=len(ids))
        for model, (first_day, gap) in _VERSIONS.items():
            if day >= first_day:
                logit = gap * (rng.normal(gap * (strength - 0.5) + 0.8 * hardness, 0.6)) + np.log(
                    _PREVALENCE / (1 - _PREVALENCE)
                )
                slices = {"country": country, "channel": channel}
                monitor.log_predictions(ids, 1 / (1 + np.exp(-logit)), time=times, model=model, slices=slices)
        delays = np.minimum(rng.gamma(1.6, 2.2, len(ids)).astype(int), 13)
        for delay in np.unique(delays):
            due[day + delay].append((ids[delays == delay], fraud[delays == delay]))
        monitor.log_labels(*map(np.concatenate, zip(*due.pop(day), strict=True)))
        if day >= _DRIFT_BEGINS:
            monitor.check_alerts()
    monitor._clock = real_clock


def serve_demo(host: str, port: int) -> None:
    now = time.time()
    serve(None, host, port, demo_config(now), prepare=lambda monitor: fill(monitor, now))
