"""What a request must pass before any route sees it: Host, Origin, the token and the size of its body.

The Host check stops a web page from reaching a loopback service through a name that it controls, and the
Origin check stops one from writing to it. Refusals are made on the headers, before the body is read.
"""

from __future__ import annotations

import hmac
import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._wire import MAX_BODY_BYTES, TOO_LARGE, is_loopback

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")

_RESPONSE_HEADERS = {
    # The chart library writes style elements. Nothing may be loaded from, or sent to, another site.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def host_name(authority: str) -> str | None:
    """The name or address in ``name:port``, or None if it is not of that form."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match["v6"] or match["name"].removesuffix(".")) if match else None


def _holds_no_data(path: str) -> bool:
    return path in ("/", "/healthz") or path.startswith("/static/")


class Guards:
    """ASGI middleware. ``allowed_hosts`` are the names, beside loopback, by which the service is known."""

    def __init__(self, app: ASGIApp, token: str | None, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._token = token
        self._allowed = {host.lower() for host in allowed_hosts}
        self._allowed_names = {host_name(host) for host in self._allowed} - {None}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        answer = self._app
        if refusal := self._refusal(scope):
            status, reason = refusal
            answer = JSONResponse(
                {"error": reason}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
            )
        await answer(scope, receive_counted, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not self._is_our_host(host_name(host), scope):
            return 403, f"Host {host!r:.100} is not this service: add it to allowed_hosts in [server]"
        origin = headers.get("origin")
        if origin is not None and not self._is_our_origin(origin.lower(), host):
            return 403, f"Origin {origin!r:.100} is another site, and may not use this service"
        if not _holds_no_data(scope["path"]) and not self._has_token(headers.get("authorization", "")):
            return 401, "the token is missing or wrong: send the header 'Authorization: Bearer TOKEN'"
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, TOO_LARGE
        return None

    def _is_our_host(self, name: str | None, scope: Scope) -> bool:
        arrived_at = (scope.get("server") or ("",))[0].removeprefix("::ffff:")
        return name is not None and (is_loopback(name) or name == arrived_at or name in self._allowed_names)

    def _is_our_origin(self, origin: str, host: str) -> bool:
        # Another port is another site. A proxy may rewrite Host, so the allowed hosts count too.
        scheme, _, authority = origin.partition("://")
        return scheme in ("http", "https") and (authority == host or authority in self._allowed)

    def _has_token(self, authorization: str) -> bool:
        if self._token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            given.strip().encode(), self._token.encode()
        )
