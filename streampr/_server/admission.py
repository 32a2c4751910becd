"""How much work the service takes on at once. The rest is refused with ``Retry-After``, so memory is bounded.

Writes, queries and Prometheus's scrapes each have a lane of their own, and never queue behind one another.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from dataclasses import dataclass

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._wire import MAX_BODY_BYTES, TOO_LARGE
from .guards import holds_no_data

#: What a request weighs beside its body.
_REQUEST_BYTES = 64 << 10
#: Seconds that a request may take to arrive, and then to get its turn.
LONGEST_WAIT = 60.0
#: Its body goes to disk as it comes.
_UPLOAD = "/v1/restore"
_WATCHING = ("/metrics", "/v1/status", "/v1/reload")


@dataclass
class Lane:
    """``turns`` requests are worked on at once, and those that wait with them hold at most ``room`` bytes."""

    turns: asyncio.Semaphore
    room: int
    status: int


class Lanes:
    def __init__(self, writers: int) -> None:
        self.write = Lane(asyncio.Semaphore(writers), 4 * MAX_BODY_BYTES, 429)
        self.query = Lane(asyncio.Semaphore(8), 128 * _REQUEST_BYTES, 503)
        self.watch = Lane(asyncio.Semaphore(4), 32 * _REQUEST_BYTES, 503)
        #: The requests turned away for want of room, by lane.
        self.refused = Counter(write=0, query=0, watch=0)


class Admission:
    """ASGI middleware. It reads the body, since a sender that is slow must not hold a turn."""

    def __init__(self, app: ASGIApp, lanes: Lanes) -> None:
        self._app, self._lanes = app, lanes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or holds_no_data(scope["path"]) or scope["path"] == _UPLOAD:
            return await self._app(scope, receive, send)
        name = "watch" if scope["path"] in _WATCHING else "query" if scope["method"] == "GET" else "write"
        lane, held = getattr(self._lanes, name), 0

        def overloaded() -> HTTPException:
            self._lanes.refused[name] += 1
            reason = "the service is overloaded, and has not processed this request: send it again later"
            return HTTPException(lane.status, reason, {"Retry-After": "1"})

        def hold(size: int) -> None:
            nonlocal held
            if held + size > MAX_BODY_BYTES + _REQUEST_BYTES:
                raise HTTPException(413, TOO_LARGE)
            if size > lane.room:
                raise overloaded()
            held, lane.room = held + size, lane.room - size

        async def read_body() -> Message:
            if int(Headers(scope=scope).get("content-length", 0)) > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            hold(_REQUEST_BYTES)
            body = bytearray()
            with anyio.move_on_after(LONGEST_WAIT):
                while (message := await receive())["type"] == "http.request":
                    hold(len(message.get("body", b"")))
                    body += message.get("body", b"")
                    if not message.get("more_body"):
                        return {"type": "http.request", "body": bytes(body)}
            raise HTTPException(408, "the body was cut short, or came too slowly")

        async def take_turn() -> None:
            with anyio.move_on_after(LONGEST_WAIT):
                await lane.turns.acquire()
                return
            raise overloaded()

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        try:
            try:
                pending = [await read_body()]
                await take_turn()
            except HTTPException as refusal:
                answer = JSONResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)
                # The traceback's frames hold the body, in a cycle that would wait for the collector.
                refusal.__traceback__ = None
                return await answer(scope, receive, send)
            try:
                await self._app(scope, replay, send)
            finally:
                lane.turns.release()
        finally:
            lane.room += held
