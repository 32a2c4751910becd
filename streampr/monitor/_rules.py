"""``AlertRule``: what to watch, and how sure to be."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._errors import InputError, InputTypeError, InputValueError
from .._input import real_number, whole_number
from .._measures import shortfall
from ._columns import as_name, read_where, slice_names
from ._times import duration, instant


def _share(value: Any, name: str) -> float:
    number = real_number(value, name)
    if not 0 <= number <= 1:
        raise InputValueError(f"{name} is {value!r}: it must be from 0 to 1")
    return number


def read_period(value: Any) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputTypeError(f"reference is {value!r:.80}: a period is a pair, (start, end)")
    start, end = instant(value[0], "the reference's start"), instant(value[1], "the reference's end")
    if start >= end:
        raise InputValueError(f"reference is {value!r}: its start must be before its end")
    return start, end


@dataclass(frozen=True)
class AlertRule:
    """An alert that fires when a metric is below its limit by more than sampling explains.

    Once made, a rule holds its times and durations as seconds.

    Args:
        name: Tells the rule apart from others, also across restarts.
        metric: ``"average_precision"``, ``"precision"`` or ``"recall"``.
        threshold: The deployed threshold, for precision and recall. The monitor pins it.
        floor: The limit, as a number. Give this or ``reference``.
        reference: A period ``(start, end)``: the limit is each slice's own value then, less ``tolerance``.
        tolerance: How far below the reference is still fine.
        reference_model: The model whose period it is, if not ``model``.
        model: The model to watch.
        where: Only rows of these slices.
        by: Slice names: one alert for each of their combinations.
        window: How much event time is judged, in whole panes.
        delay: How long ago the window ends, to let labels come. By default the monitor's ``negative_after``.
        min_positives: With fewer positives, the state is ``"not_enough_data"``.
        min_coverage: Likewise for the share of the window's predictions that have a label.
        false_alarm_rate: The chance that a check starts an alarm in any slice, if all are at their limit.
        stalled_after: If predictions wait this long and no label comes, the state is ``"labels_stalled"``.
    """

    name: str
    _: KW_ONLY
    metric: shortfall.Metric = "average_precision"
    threshold: float | None = None
    floor: float | None = None
    reference: tuple[Any, Any] | None = None
    tolerance: float = 0.0
    reference_model: str | None = None
    model: str = "default"
    where: Mapping[str, Any] | None = None
    by: str | Sequence[str] | None = None
    window: Any = "1d"
    delay: Any = None
    min_positives: int = 50
    min_coverage: float = 0.0
    false_alarm_rate: float = 0.0015
    stalled_after: Any = "7d"

    def __post_init__(self) -> None:
        name = as_name(self.name, "an alert's name")
        try:
            self._check_choices()
            for field, value in {"name": name, **self._checked_values()}.items():
                object.__setattr__(self, field, value)
        except InputError as error:
            raise type(error)(f"alert {name!r}: {error}") from None

    def _check_choices(self) -> None:
        if self.metric not in shortfall.METRICS:
            raise InputValueError(
                f"metric is {self.metric!r:.80}: it must be one of {', '.join(map(repr, shortfall.METRICS))}"
            )
        if self.metric == "average_precision" and self.threshold is not None:
            raise InputValueError(
                "average precision has no threshold: leave it out, or choose precision or recall"
            )
        if self.metric != "average_precision" and self.threshold is None:
            raise InputValueError(f"{self.metric} needs threshold, the score from which the model says yes")
        if (self.floor is None) == (self.reference is None):
            raise InputValueError("give either floor, a number, or reference, a period")
        if self.reference is None and (self.tolerance or self.reference_model is not None):
            raise InputValueError("tolerance and reference_model go with reference, not with floor")

    def _checked_values(self) -> dict[str, Any]:
        checked = {
            "tolerance": _share(self.tolerance, "tolerance"),
            "model": as_name(self.model, "model"),
            "window": duration(self.window, "window"),
            "min_positives": whole_number(self.min_positives, "min_positives", 1),
            "min_coverage": _share(self.min_coverage, "min_coverage"),
            "false_alarm_rate": real_number(self.false_alarm_rate, "false_alarm_rate"),
        }
        optional: dict[str, Any] = {
            "threshold": real_number,
            "floor": _share,
            "reference": lambda value, _: read_period(value),
            "reference_model": as_name,
            "where": lambda value, _: read_where(value),
            "by": slice_names,
            "delay": lambda value, field: duration(value, field, least=0),
            "stalled_after": duration,
        }
        for field, check in optional.items():
            if getattr(self, field) is not None:
                checked[field] = check(getattr(self, field), field)
        if not 1e-9 <= self.false_alarm_rate <= 0.1:
            raise InputValueError(
                f"false_alarm_rate is {self.false_alarm_rate!r}: it must be from 1e-9 to 0.1"
            )
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputValueError(f"threshold is {self.threshold!r}: it must be finite")
        return checked
