"""What two models are compared by: a metric, and the thresholds that it needs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InputValueError
from .options import real_number


def checked_thresholds(metric: Any, threshold: Any, names: Sequence[str]) -> list[float | None]:
    """The threshold of each of these models, from one for all or a dict. None if the metric takes none."""
    from .._measures import jackknife  # which ``import streampr`` need not wait for

    metrics = (*jackknife.RANKING_METRICS, *jackknife.THRESHOLD_METRICS)
    if not (isinstance(metric, str) and metric in metrics):
        raise InputValueError(f"metric is {metric!r:.80}: it must be one of {', '.join(map(repr, metrics))}")
    if metric in jackknife.RANKING_METRICS:
        if threshold is not None:
            raise InputValueError(
                f"{metric} covers all thresholds: leave threshold out, or choose the metric "
                "'precision', 'recall' or 'f1'"
            )
        return [None] * len(names)
    thresholds: list[float | None] = []
    for name in names:
        value = threshold.get(name) if isinstance(threshold, Mapping) else threshold
        if value is None or math.isnan(value := real_number(value, "threshold")):
            raise InputValueError(f"{metric} needs a threshold for {name!r}: one number, or a dict by model")
        thresholds.append(value)
    return thresholds
