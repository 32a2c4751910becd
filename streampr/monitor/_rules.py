"""``AlertRule``: what to watch, and how sure to be."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._errors import InputError, InputTypeError, InputValueError
from .._input import real_number, whole_number
from ._columns import as_name, read_where, slice_names
from ._times import duration, instant

#: Each metric, as a reason names it.
METRICS = {
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "estimated_average_precision": "Estimated average precision",
    "ks": "The scores' KS distance",
    "psi": "The scores' PSI",
    "n_predictions": "The number of predictions",
}
LABELLED_METRICS = ("average_precision", "precision", "recall")
DRIFT_METRICS = ("ks", "psi")


def _share(value: Any, name: str) -> float:
    number = real_number(value, name)
    if not 0 <= number <= 1:
        raise InputValueError(f"{name} is {value!r}: it must be from 0 to 1")
    return number


def _amount(value: Any, name: str) -> float:
    number = real_number(value, name)
    if not 0 <= number < math.inf:
        raise InputValueError(f"{name} is {value!r}: it must be 0 or more, and finite")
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
    """An alert that fires when a metric is past its limit by more than sampling and binning explain.

    Pass rules to `Monitor` as `alerts`, and call its `check_alerts`. Each argument is also an attribute,
    with times and durations as seconds.

    Attributes:
        name: Tells the rule apart from others, also across restarts.
        metric: `"average_precision"`, `"precision"` or `"recall"`. Or one that needs no labels:
            `"estimated_average_precision"`, the score drift `"ks"` or `"psi"`, or `"n_predictions"`.
        threshold: For precision and recall, the score from which the model says yes. The monitor pins it.
        floor: The limit, as a number. Give this, `reference` or `baseline`.
        reference: A period `(start, end)`. The limit is each slice's own value then, minus `tolerance`.
        tolerance: How far below the reference or the baseline is still fine.
        reference_model: The model of the reference period, if it is not `model`.
        model: The model to watch.
        where: Only the rows of these slices.
        by: Slice names. Each combination of their values gets an alert of its own.
        window: How much event time is judged, in whole panes.
        delay: How long ago the window ends, to let labels come. By default the monitor's `negative_after`.
        min_positives: With fewer positives, the state is `"not_enough_data"`.
        min_coverage: The same for the share of the window's predictions that have a label.
        false_alarm_rate: The chance that a check starts an alarm in any slice, if all are at their limit.
        stalled_after: If predictions wait this long and no label comes, the state is `"labels_stalled"`.
        ceiling: The limit for score drift, which also needs `reference`.
        baseline: Another model. The limit is its value in the same window, minus `tolerance`.
        class_name: One class of a multiclass model, in place of the mean over all.

    Examples:
        >>> from streampr.monitor import AlertRule, Monitor
        >>> with Monitor(alerts=[AlertRule("quality", floor=0.8)]) as monitor:
        ...     monitor.update([0, 1] * 100, range(200), time="2025-03-01T12:00")
        ...     [event["state"] for event in monitor.check_alerts(at="2025-03-02")]
        200
        ['firing']
    """

    name: str
    _: KW_ONLY
    metric: str = "average_precision"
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
    ceiling: float | None = None
    baseline: str | None = None
    class_name: str | None = None

    def __post_init__(self) -> None:
        name = as_name(self.name, "an alert's name")
        try:
            self._check_choices()
            for field, value in {"name": name, **self._checked_values()}.items():
                object.__setattr__(self, field, value)
        except InputError as error:
            raise type(error)(f"alert {name!r}: {error}") from None

    def _check_choices(self) -> None:
        metric = self.metric
        if not (isinstance(metric, str) and metric in METRICS):
            raise InputValueError(
                f"metric is {metric!r:.80}: it must be one of {', '.join(map(repr, METRICS))}"
            )
        if metric in ("precision", "recall"):
            if self.threshold is None:
                raise InputValueError(f"{metric} needs threshold, the score from which the model says yes")
        elif self.threshold is not None:
            raise InputValueError(
                f"{metric.replace('_', ' ')} has no threshold: leave it out, or choose precision or recall"
            )
        given = {
            name for name in ("floor", "ceiling", "reference", "baseline") if getattr(self, name) is not None
        }
        if metric in DRIFT_METRICS and given != {"reference", "ceiling"}:
            raise InputValueError(
                f"for {metric} give reference, a period, and ceiling, the most drift that is fine"
            )
        if metric == "estimated_average_precision" and given - {"floor"} != {"reference"}:
            raise InputValueError(
                "the estimate needs reference, a labelled period, and may have floor or tolerance"
            )
        if metric == "n_predictions" and given - {"floor"}:
            raise InputValueError("for n_predictions give only floor, the fewest that a window may have")
        if metric in LABELLED_METRICS and (len(given) != 1 or "ceiling" in given):
            raise InputValueError("give either floor, a number, or reference, a period, or baseline, a model")
        has_fixed_limit = bool(given & {"floor", "ceiling"}) or not given
        if (self.tolerance and has_fixed_limit) or (
            self.reference is None and self.reference_model is not None
        ):
            raise InputValueError(
                "tolerance and reference_model go with reference, not with floor or ceiling"
            )

    def _checked_values(self) -> dict[str, Any]:
        checked = {
            "tolerance": _share(self.tolerance, "tolerance"),
            "model": as_name(self.model, "model"),
            "window": duration(self.window, "window"),
            "min_positives": whole_number(self.min_positives, "min_positives", 1),
            "min_coverage": _share(self.min_coverage, "min_coverage"),
            "false_alarm_rate": real_number(self.false_alarm_rate, "false_alarm_rate"),
        }
        if self.metric == "n_predictions":
            checked["floor"] = 1.0
        optional: dict[str, Any] = {
            "threshold": real_number,
            "floor": _amount if self.metric == "n_predictions" else _share,
            "ceiling": _share if self.metric == "ks" else _amount,
            "baseline": as_name,
            "class_name": as_name,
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
        if checked.get("baseline") == checked["model"]:
            raise InputValueError(f"baseline is {self.baseline!r}, the model itself: name the one to beat")
        if not 1e-9 <= self.false_alarm_rate <= 0.1:
            raise InputValueError(
                f"false_alarm_rate is {self.false_alarm_rate!r}: it must be from 1e-9 to 0.1"
            )
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputValueError(f"threshold is {self.threshold!r}: it must be finite")
        return checked
