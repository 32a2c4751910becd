"""What a request must pass before any route sees it: Host, Origin and the token.

The Host check stops a web page from reaching a loopback service through a name that it controls, and the
Origin check stops one from writing to it. Refusals are made on the headers, before the body is read.
"""

from __future__ import annotations

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._wire import is_loopback
from .config import host_name
from .service import Service

_RESPONSE_HEADERS = {
    # The chart library writes style elements. Nothing may be loaded from, or sent to, another site.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
#: These give ids and raw rows, and the read-only token is for totals.
_WITH_ROWS = ("/v1/backup", "/v1/set-aside")


def holds_no_data(path: str) -> bool:
    return path in ("/", "/healthz") or path.startswith("/static/")


def has_token(headers: Headers, token: str | None) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return token is None or (
        scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
    )


class Guards:
    """ASGI middleware. It asks the service for its hosts and tokens each time, as a reload changes them."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        answer, headers = self._app, Headers(scope=scope)
        if refusal := self._foreign(scope, headers) or self._unauthorised(scope, headers):
            status, reason = refusal
            answer = JSONResponse(
                {"error": reason}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
            )
        await answer(scope, receive, send_with_headers)

    def _foreign(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        allowed = self._service.config.server.hosts
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host_name(host)
        arrived_at = (scope.get("server") or ("",))[0].removeprefix("::ffff:")
        if name is None or not (is_loopback(name) or name == arrived_at or name in map(host_name, allowed)):
            return 403, f"Host {host!r:.100} is not this service: add it to allowed_hosts in [server]"
        if origin is not None:
            # Another port is another site. A proxy may rewrite Host, so the allowed hosts count too.
            scheme, _, authority = origin.lower().partition("://")
            if scheme not in ("http", "https") or authority not in (host, *allowed):
                return 403, f"Origin {origin!r:.100} is another site, and may not use this service"
        return None

    def _unauthorised(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        tokens = self._service.tokens
        if holds_no_data(scope["path"]) or (tokens.full and has_token(headers, tokens.full)):
            return None
        if tokens.reading and has_token(headers, tokens.reading):
            reads = scope["method"] == "GET" and scope["path"] not in _WITH_ROWS
            return None if reads else (403, "this route needs the full token, not the read-only one")
        if any(tokens):
            return 401, "the token is missing or wrong: send the header 'Authorization: Bearer TOKEN'"
        return None
