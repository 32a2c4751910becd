"""The ASGI application: the routes, the dashboard's files, ``/metrics`` and ``/healthz``, behind the guards.

Every refusal is ``{"error": "..."}``. One with ``Retry-After`` may succeed if it is sent again.
"""

from __future__ import annotations

import importlib.resources
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from .._errors import InputError
from .._version import __version__
from .._wire import strict_json
from ..monitor import StoreError, StoreFullError
from . import intake_routes, operation_routes, query_routes, shapes
from .admission import Admission, Lanes
from .guards import Guards
from .metrics import Exporter
from .service import Service

_STATIC = Path(__file__).parent / "static"
_PLOTLY = Path(str(importlib.resources.files("plotly")), "package_data/plotly.min.js")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
#: FastAPI would report to OpenTelemetry if the environment asked for it.
_NO_TELEMETRY: Any = dict.fromkeys(["auto_configure", "tracing", "metrics", "logs", "operation_spans"], False)


def create_server(service: Service) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            _create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=75,  # longer than clients and load balancers wait, so that they close first
            timeout_graceful_shutdown=10,
        )
    )


def _create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="streampr",
        summary="Precision and recall of models in production.",
        version=__version__,
        # FastAPI's pages of documentation load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry=_NO_TELEMETRY,
    )
    app.state.service = service
    for routes in (intake_routes, query_routes, operation_routes):
        app.include_router(routes.router)
    # SQLite takes one write at a time. More threads would only take time from the queries.
    lanes = Lanes(writers=4 if service.feed.name.startswith("postgresql://") else 1)
    app.add_middleware(Admission, lanes=lanes)
    app.add_middleware(Guards, service=service)
    for kind in (HTTPException, RequestValidationError, InputError, StoreError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(Exception, _refuse)
    _add_dashboard(app)
    exporter = Exporter(service, lanes.refused)

    @app.get("/metrics", operation_id="metrics", response_class=Response)
    def metrics() -> Response:
        """Gauges and counters in Prometheus's text format."""
        return Response(exporter.text(), media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.get(
        "/healthz", operation_id="health", responses={c: {"model": shapes.HealthShape} for c in (200, 503)}
    )
    async def health() -> Response:
        """200, or 503 while the periodic check of the database and the alerts fails. It needs no token."""
        failing = service.tasks["checks"].error is not None
        return JSONResponse({"status": "failing" if failing else "ok"}, 503 if failing else 200)

    return app


def _add_dashboard(app: FastAPI) -> None:
    files = {path.name: path for path in _STATIC.iterdir() if path.suffix in _MEDIA_TYPES}
    files["plotly.min.js"] = _PLOTLY

    @app.get("/static/{name}", include_in_schema=False)
    async def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        caching = {"Cache-Control": "max-age=86400" if name == "plotly.min.js" else "no-cache"}
        return FileResponse(files[name], media_type=_MEDIA_TYPES[files[name].suffix], headers=caching)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return await static("index.html")


async def _refuse(request: Request, error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, reason, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, reason = 422, f"{fault['loc'][1]}: {fault['msg']}"
    elif isinstance(error, InputError):
        status, reason = 422, str(error)
    elif isinstance(error, StoreError):
        status, reason = 507 if isinstance(error, StoreFullError) else 503, str(error)
        headers = {"Retry-After": "5"}
    elif isinstance(error, ClientDisconnect):
        status, reason = 400, "the body was cut short"
    else:
        status, reason = 500, "an internal error: the service's log has the details"
    return Response(strict_json({"error": reason}), status, headers, "application/json")
