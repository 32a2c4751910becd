"""The routes that ask about models. Each turns a request into calls on the monitor, and computes nothing."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

from fastapi import Query, Response

from .. import PRAccumulator
from .._errors import InputValueError
from . import shapes
from .checks import with_link
from .routing import (
    Reference,
    Selection,
    Span,
    TheService,
    as_json,
    check_model,
    new_router,
    number_or_text,
    reads,
)
from .service import Service

MAX_DRIFT_STEPS = 400

router = new_router()

Finite = Annotated[float | None, Query(allow_inf_nan=False)]
Threshold = Annotated[
    float | None, Query(allow_inf_nan=False, description="Default: the model's, from the config file.")
]


def _threshold(service: Service, model: str, given: float | None) -> float | None:
    return service.config.model(model).threshold if given is None else given


def _binary_window(service: Service, span: dict[str, Any]) -> PRAccumulator:
    accumulator = service.monitor.window(**span)
    if not isinstance(accumulator, PRAccumulator):
        raise InputValueError(f"the model {span['model']!r} has a curve for each class: give class_name")
    return accumulator


@reads(router, "/window", shapes.ReportShape)
def window(service: TheService, span: Span, threshold: Threshold = None) -> Response:
    """The metrics of one time window. Without a range, of all stored rows."""
    return as_json(service.monitor.report(**span, threshold=_threshold(service, span["model"], threshold)))


@reads(router, "/history", shapes.HistoryShape)
def history(
    service: TheService,
    span: Span,
    reference: Reference,
    every: Annotated[str | None, Query(description="The step, such as `1d`. Default: one pane.")] = None,
    timezone: Annotated[str | None, Query(description="Such as `Europe/Berlin`, for steps of days.")] = None,
    threshold: Threshold = None,
    drift: Annotated[bool, Query(description="Add each step's score drift and estimated AP.")] = False,
) -> Response:
    """The metrics of each step of a time range."""
    if not drift and any(reference.values()):
        raise InputValueError("a reference is for drift: add drift=true")
    threshold = _threshold(service, span["model"], threshold)
    steps = service.monitor.history(
        **span, every=number_or_text(every), timezone=timezone, threshold=threshold
    )
    if drift:
        if len(steps) > MAX_DRIFT_STEPS:
            raise InputValueError(
                f"drift allows {MAX_DRIFT_STEPS} steps, not {len(steps):,}: give a longer `every`"
            )
        for step in steps:
            within = {**span, "start": step["start"], "end": step["end"], "last": None}
            step["drift"] = service.drift(within, threshold, **reference)
    return as_json({"steps": steps})


@reads(router, "/slices", shapes.SlicesShape)
def slices(
    service: TheService,
    span: Span,
    reference: Reference,
    by: Annotated[list[str], Query(description="A slice name. Repeat it for combinations.")],
    threshold: Threshold = None,
) -> Response:
    """The metrics of each slice. With a reference period, also its contribution to the change in AP."""
    threshold = _threshold(service, span["model"], threshold)
    return as_json({"slices": service.monitor.by_slice(by, **span, **reference, threshold=threshold)})


@reads(router, "/compare", shapes.ComparisonShape)
def compare(
    service: TheService,
    selection: Selection,
    baseline: str,
    candidate: str,
    metric: Annotated[
        str, Query(description="Or `roc_auc`, `precision`, `recall`, `f1`.")
    ] = "average_precision",
    threshold: Threshold = None,
    baseline_threshold: Finite = None,
    candidate_threshold: Finite = None,
    confidence: float = 0.95,
) -> Response:
    """The candidate's metric minus the baseline's, over the period in which both have rows."""
    check_model(service, baseline, "baseline")
    check_model(service, candidate, "candidate")
    thresholds = {}
    for model, own in ((baseline, baseline_threshold), (candidate, candidate_threshold)):
        given = threshold if own is None else own
        chosen = _threshold(service, model, given) if metric in ("precision", "recall", "f1") else given
        if chosen is not None:
            thresholds[model] = chosen
    question: Any = {"metric": metric, "threshold": thresholds or None, "confidence": confidence}
    return as_json(service.monitor.compare(baseline, candidate, **selection, **question))


@reads(router, "/curve", shapes.CurveShape)
def curve(service: TheService, span: Span, max_points: Annotated[int, Query(ge=2)] = 500) -> Response:
    """The precision-recall curve of a window, with the confusion matrix at each point."""
    accumulator = _binary_window(service, span)
    points = dataclasses.asdict(accumulator.curve(max_points))
    return as_json({"average_precision": accumulator.summary()["average_precision"], **points})


@reads(router, "/threshold", shapes.BestThresholdShape)
def best_threshold(
    service: TheService,
    span: Span,
    min_precision: Finite = None,
    min_recall: Finite = None,
    cost_fp: Finite = None,
    cost_fn: Finite = None,
) -> Response:
    """The best threshold of a window: for a minimum precision or recall, for two costs, or else by F1."""
    goal: Any = {
        "min_precision": min_precision,
        "min_recall": min_recall,
        "cost_fp": cost_fp,
        "cost_fn": cost_fn,
    }
    point = _binary_window(service, span).best_threshold(**goal)
    return as_json(
        {"point": point and {name: getattr(point, name) for name in shapes.PointShape.model_fields}}
    )


@reads(router, "/state", None, response_class=Response, responses=shapes.BYTES)
def state(service: TheService, span: Span) -> Response:
    """A window as the bytes of an accumulator, for `streampr.from_bytes` and `streampr show`."""
    return Response(service.monitor.window(**span).to_bytes(), media_type="application/octet-stream")


@reads(router, "/drift", shapes.DriftShape)
def drift(service: TheService, span: Span, reference: Reference, threshold: Threshold = None) -> Response:
    """Score drift and estimated AP, which need no labels. The reference defaults to the config file's."""
    return as_json(service.drift(span, _threshold(service, span["model"], threshold), **reference))


@reads(router, "/alerts", shapes.AlertsShape)
def alerts(service: TheService) -> Response:
    """The state of each rule and slice at the latest check."""
    return as_json({"alerts": service.monitor.alerts()})


@reads(router, "/alerts/events", shapes.EventsShape)
def alert_events(
    service: TheService,
    after: Annotated[int, Query(ge=0, lt=2**53, description="The last id that you have seen.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    """The alerts' changes of state, as the webhook receives them."""
    events = service.monitor.alert_events(after=after, limit=limit)
    return as_json({"events": [with_link(event, service.url) for event in events]})


@reads(router, "/models", shapes.ModelsShape)
def models(service: TheService) -> Response:
    """Each model's time range, slices and settings."""
    found = service.monitor.models()
    return as_json({"models": [{**about, **dict(service.config.model(about["model"]))} for about in found]})
