"""The routes under ``/v1``. Each turns a request into calls on the monitor, and computes nothing."""

from __future__ import annotations

import dataclasses
import re
import time
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer

from .._errors import InputValueError
from .._version import __version__
from .._wire import KINDS, Message, decode, strict_json
from ..monitor import Feed
from . import shapes
from .intake import apply
from .service import Service

MAX_DRIFT_STEPS = 400

_WHERE = re.compile(r"where\[(.*)\]", re.DOTALL)
_WHERE_PARAMETER = {
    "name": "where",
    "in": "query",
    "style": "deepObject",
    "explode": True,
    "schema": {"type": "object", "additionalProperties": {"type": "string"}},
    "description": "`where[country]=DE` keeps one slice. Repeat it for several values or names.",
}
_SPAN_NAMES = ("start", "end", "last", "model")

router = APIRouter(
    prefix="/v1",
    # The guards check the token. This only describes it.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={code: {"model": shapes.ErrorShape, "description": "Refused"} for code in ("4XX", "5XX")},
    generate_unique_id_function=lambda route: route.name,
)


def _json(value: Any) -> Response:
    return Response(strict_json(value), media_type="application/json")


def _number_or_text(text: str | None) -> float | str | None:
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d*)?", text) else text


async def _service(request: Request) -> Service:
    return request.app.state.service


TheService = Annotated[Service, Depends(_service)]


def _span(
    request: Request,
    service: TheService,
    start: Annotated[str | None, Query(description="Epoch seconds or ISO 8601, on a pane's edge.")] = None,
    end: Annotated[str | None, Query(description="Likewise; not itself in the window.")] = None,
    last: Annotated[str | None, Query(description="Such as `7d`; ends now, or at `end`.")] = None,
    model: str = "default",
) -> dict[str, Any]:
    names = [about["model"] for about in service.monitor.models()]
    if names and model not in names:
        raise HTTPException(404, f"there is no model {model!r:.80}: give model as one of {names!r:.500}")
    where: dict[str, list[str]] = {}
    for key, value in request.query_params.multi_items():
        if match := _WHERE.fullmatch(key):
            where.setdefault(match[1], []).append(value)
    times = {"start": _number_or_text(start), "end": _number_or_text(end), "last": _number_or_text(last)}
    return {**times, "model": model, "where": where or None}


Span = Annotated[dict[str, Any], Depends(_span)]
Threshold = Annotated[
    float | None, Query(allow_inf_nan=False, description="By default the model's, from the config file.")
]


def _reads(path: str, answer: Any, *names: str, span: bool = True, **options: Any) -> Any:
    """A GET route that refuses parameters other than ``names``: a misspelt filter must not be ignored."""
    known = (*_SPAN_NAMES, *names) if span else names

    async def check_names(request: Request) -> None:
        for key in request.query_params:
            if span and _WHERE.fullmatch(key):
                continue
            if key not in known:
                there_are = ", ".join((*known, "where[NAME]") if span else known) or "none"
                raise InputValueError(f"{key!r:.80} is not a parameter of this route, which has {there_are}")
            if key != "by" and len(request.query_params.getlist(key)) > 1:
                raise InputValueError(f"{key} is given more than once")

    extra = {"parameters": [_WHERE_PARAMETER]} if span else None
    return router.get(
        path, response_model=answer, dependencies=[Depends(check_names)], openapi_extra=extra, **options
    )


def _writes(kind: type[Message]) -> None:
    def write(service: Service, body: bytes) -> Response:
        message = decode(kind, body)
        return _json({"received": len(message), "changed": apply(message, service.monitor)})

    async def receive(request: Request, service: TheService) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "send JSON, with the header 'Content-Type: application/json'")
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "send the body uncompressed")
        if request.query_params:
            raise InputValueError("this route has no parameters: every field goes in the body")
        # Parsing a large batch would hold up every other request.
        return await run_in_threadpool(write, service, await request.body())

    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    router.post(
        f"/{kind.kind}",
        name=f"send_{kind.kind}",
        description=kind.__doc__,
        response_model=shapes.ReceiptShape,
        openapi_extra={"requestBody": body},
    )(receive)


for _kind in KINDS.values():
    _writes(_kind)


def _threshold(service: Service, span: dict[str, Any], given: float | None) -> float | None:
    return service.config.model(span["model"]).threshold if given is None else given


@_reads("/window", shapes.ReportShape, "threshold")
def window(service: TheService, span: Span, threshold: Threshold = None) -> Response:
    """The figures of one window. With no range, it is all that is kept."""
    return _json(service.monitor.report(**span, threshold=_threshold(service, span, threshold)))


@_reads("/history", shapes.HistoryShape, "every", "threshold", "drift")
def history(
    service: TheService,
    span: Span,
    every: Annotated[str | None, Query(description="Such as `1d`; by default one pane.")] = None,
    threshold: Threshold = None,
    drift: Annotated[bool, Query(description="Add drift from the configured reference.")] = False,
) -> Response:
    """The figures of each step of a range."""
    threshold = _threshold(service, span, threshold)
    steps = service.monitor.history(**span, every=_number_or_text(every), threshold=threshold)
    if drift:
        if len(steps) > MAX_DRIFT_STEPS:
            raise InputValueError(
                f"drift takes up to {MAX_DRIFT_STEPS} steps, not {len(steps):,}: raise every"
            )
        for step in steps:
            step["drift"] = service.drift({**span, "start": step["start"], "end": step["end"], "last": None})
    return _json({"steps": steps})


@_reads("/slices", shapes.SlicesShape, "by", "threshold")
def slices(
    service: TheService,
    span: Span,
    by: Annotated[list[str], Query(description="A slice name. Repeat it for combinations.")],
    threshold: Threshold = None,
) -> Response:
    """The figures of each slice of a window, worst first."""
    threshold = _threshold(service, span, threshold)
    return _json({"slices": service.monitor.by_slice(by, **span, threshold=threshold)})


@_reads("/curve", shapes.CurveShape, "max_points")
def curve(service: TheService, span: Span, max_points: Annotated[int, Query(ge=2)] = 500) -> Response:
    """The precision-recall curve of a window, with the confusion matrix at each point."""
    accumulator = service.monitor.window(**span)
    points = dataclasses.asdict(accumulator.curve(max_points))
    return _json({"average_precision": accumulator.summary()["average_precision"], **points})


@_reads(
    "/state",
    None,
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def state(service: TheService, span: Span) -> Response:
    """A window as the bytes of a `PRAccumulator`, for `streampr.from_bytes` and `streampr show`."""
    return Response(service.monitor.window(**span).to_bytes(), media_type="application/octet-stream")


@_reads("/drift", shapes.DriftShape, "reference_start", "reference_end", "reference_model")
def drift(
    service: TheService,
    span: Span,
    reference_start: str | None = None,
    reference_end: str | None = None,
    reference_model: str | None = None,
) -> Response:
    """Score drift and an estimate of AP, which need no labels. The reference defaults to the config's."""
    if (reference_start is None) != (reference_end is None):
        raise InputValueError("give both reference_start and reference_end, or neither")
    reference = (_number_or_text(reference_start), _number_or_text(reference_end))
    return _json(service.drift(span, None if reference_start is None else reference, reference_model))


@_reads("/alerts", shapes.AlertsShape, span=False)
def alerts(service: TheService) -> Response:
    """The state of each rule and slice at the latest check."""
    return _json({"alerts": service.monitor.alerts()})


@_reads("/alerts/events", shapes.EventsShape, "after", "limit", span=False)
def alert_events(
    service: TheService,
    after: Annotated[int, Query(ge=0, lt=2**53, description="The last id that you have seen.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    """The changes of state, as the webhook gets them."""
    return _json({"events": service.monitor.alert_events(after=after, limit=limit)})


@_reads("/models", shapes.ModelsShape, span=False)
def models(service: TheService) -> Response:
    """Each model's kept range, slices and settings."""
    found = service.monitor.models()
    for about in found:
        settings = service.config.model(about["model"])
        about.update(threshold=settings.threshold, reference=settings.reference)
    return _json({"models": found})


@_reads("/status", shapes.StatusShape, span=False)
def status(service: TheService) -> Response:
    """The monitor's options and counters, and the health of the background tasks."""
    tasks = {name: {"error": t.error, "last_success": t.last_success} for name, t in service.tasks.items()}
    about = {"options": service.monitor.options, "counters": service.monitor.counters(), "tasks": tasks}
    return _json({"version": __version__, "time": time.time(), **about})


@_reads("/set-aside", shapes.SetAsideShape, "limit", span=False)
def set_aside(service: TheService, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
    """Kafka messages that could not be counted, and events that the webhook's receiver refused."""
    messages = Feed(service.monitor).messages_set_aside(limit)
    for message in messages:
        message["payload"] = message["payload"].decode(errors="backslashreplace")
    return _json({"messages": messages})
