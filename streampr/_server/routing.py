"""What the routes under ``/v1`` share: how one is declared, and how a range, a filter and a body are read."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer

from .._errors import InputValueError
from .._wire import Message, decode, strict_json
from .service import Service
from .shapes import ErrorShape

_WHERE = re.compile(r"where\[(.*)\]", re.DOTALL)
_WHERE_PARAMETER = {
    "name": "where",
    "in": "query",
    "style": "deepObject",
    "explode": True,
    "schema": {"type": "object", "additionalProperties": {"type": "string"}},
    "description": "`where[country]=DE` keeps one slice. Repeat it for several values or names.",
}


def new_router() -> APIRouter:
    return APIRouter(
        prefix="/v1",
        # The guards check the token. This only describes it.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={
            code: {"model": ErrorShape, "description": "An error, with its cause."} for code in ("4XX", "5XX")
        },
        generate_unique_id_function=lambda route: route.name,
    )


def as_json(value: Any) -> Response:
    return Response(strict_json(value), media_type="application/json")


def number_or_text(text: str | None) -> float | str | None:
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d*)?", text) else text


async def _service(request: Request) -> Service:
    return request.app.state.service


TheService = Annotated[Service, Depends(_service)]


def check_model(service: Service, model: str, parameter: str = "model") -> None:
    names = service.feed.model_names()
    if names and model not in names:
        raise HTTPException(
            404, f"there is no model {model!r:.80}: give {parameter} as one of {names!r:.500}"
        )


async def _selection(
    request: Request,
    start: Annotated[str | None, Query(description="Epoch seconds or ISO 8601, on a pane boundary.")] = None,
    end: Annotated[str | None, Query(description="Like `start`, but exclusive.")] = None,
    last: Annotated[str | None, Query(description="A duration such as `7d`, up to now or `end`.")] = None,
    class_name: Annotated[str | None, Query(description="One class of a multiclass model.")] = None,
) -> dict[str, Any]:
    where: dict[str, list[str]] = {}
    for key, value in request.query_params.multi_items():
        if match := _WHERE.fullmatch(key):
            where.setdefault(match[1], []).append(value)
    times = {"start": number_or_text(start), "end": number_or_text(end), "last": number_or_text(last)}
    return {**times, "where": where or None, "class_name": class_name}


Selection = Annotated[dict[str, Any], Depends(_selection)]


def _span(service: TheService, selection: Selection, model: str = "default") -> dict[str, Any]:
    check_model(service, model)
    return {**selection, "model": model}


async def _reference(
    reference_start: str | None = None, reference_end: str | None = None, reference_model: str | None = None
) -> dict[str, Any]:
    if (reference_start is None) != (reference_end is None):
        raise InputValueError("give both reference_start and reference_end, or neither")
    period = number_or_text(reference_start), number_or_text(reference_end)
    return {"reference": None if reference_start is None else period, "reference_model": reference_model}


Span = Annotated[dict[str, Any], Depends(_span)]
Reference = Annotated[dict[str, Any], Depends(_reference)]

#: The query parameters behind each argument of a route that stands for several, or for none.
_SELECTION = ("start", "end", "last", "class_name", "where[NAME]")
_BEHIND = {
    "service": (),
    "request": (),
    "selection": _SELECTION,
    "span": ("model", *_SELECTION),
    "reference": ("reference_start", "reference_end", "reference_model"),
}


def reads(router: APIRouter, path: str, shape: Any, **options: Any) -> Callable[[Any], Any]:
    """A GET route. It refuses parameters that it does not have: a misspelt filter must not be ignored."""

    def declare(route: Any) -> Any:
        known = [name for each in inspect.signature(route).parameters for name in _BEHIND.get(each, (each,))]
        filters = "where[NAME]" in known

        async def check_names(request: Request) -> None:
            for key in request.query_params:
                if filters and _WHERE.fullmatch(key):
                    continue
                if key not in known:
                    there_are = ", ".join(known) or "none"
                    raise InputValueError(
                        f"{key!r:.80} is not a parameter of this route, which has {there_are}"
                    )
                if key != "by" and len(request.query_params.getlist(key)) > 1:
                    raise InputValueError(f"{key} is given more than once")

        extra = {"parameters": [_WHERE_PARAMETER]} if filters else None
        checks = [Depends(check_names)]
        return router.get(path, response_model=shape, dependencies=checks, openapi_extra=extra, **options)(
            route
        )

    return declare


def check_writable(request: Request, service: Service, destroys: bool = False) -> None:
    if service.read_only:
        raise HTTPException(
            405, "this service runs with --read-only: send it to one that writes", {"Allow": "GET"}
        )
    if destroys and not service.config.server.allow_destructive:
        raise HTTPException(
            403, "this route destroys data, so it is disabled: set allow_destructive = true in [server]"
        )
    if request.query_params:
        raise InputValueError("this route has no parameters: every field goes in the body")


def writes(
    router: APIRouter, kind: type[Message], shape: Any, name: str, destroys: bool = False
) -> Callable[[Callable[[Service, Any], Any]], None]:
    """A POST route, whose function gets the body as a message of this kind and returns the answer."""

    def declare(route: Callable[[Service, Any], Any]) -> None:
        async def receive(request: Request, service: TheService) -> Response:
            check_writable(request, service, destroys)
            if (
                request.headers.get("content-type", "").partition(";")[0].strip().lower()
                != "application/json"
            ):
                raise HTTPException(415, "send JSON, with the header 'Content-Type: application/json'")
            if request.headers.get("content-encoding", "identity") != "identity":
                raise HTTPException(415, "send the body uncompressed")
            body = await request.body()
            # Parsing a large batch would hold up every other request.
            return as_json(await run_in_threadpool(lambda: route(service, decode(kind, body))))

        schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
        schema["title"] = kind.kind.capitalize()  # generated clients name a class after it
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        router.post(
            f"/{kind.kind}",
            name=name,
            description=kind.__doc__,
            response_model=shape,
            openapi_extra={"requestBody": body},
        )(receive)

    return declare
