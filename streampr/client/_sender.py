"""The thread that talks to the service: it sends the oldest parcel until that is acknowledged or refused."""

from __future__ import annotations

import json
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Any

from .._errors import InputError
from .._wire import KINDS, MAX_BODY_BYTES, Endpoint, Message, decode, encode
from . import _splitting as splitting
from ._account import Account
from ._outbox import Outbox
from ._spool import Parcel, Ticket

THREAD_NAME = "streampr-client-send"
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.25, 30.0, 600.0
#: Answers that may concern one parcel alone, which then must not hold up those behind it.
_PASS_OVER = (404, 500)

# httpx would put a line for each of these requests into the application's log.
logging.getLogger("httpx").addFilter(lambda record: record.threadName != THREAD_NAME)


def as_parcels(message: Message) -> list[tuple[Parcel, int]]:
    """With their numbers of rows. There are several only if one body would be too large."""
    body = encode(message)
    if len(body) > MAX_BODY_BYTES and (parts := splitting.halves(message)):
        return [parcel for part in parts for parcel in as_parcels(part)]
    return [(Parcel(message.kind, body), len(message))]


def _fields(body: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}


class Sender:
    def __init__(
        self, connect: Callable[[], Endpoint], outbox: Outbox, account: Account, idle: float
    ) -> None:
        self._connect, self._outbox, self._account, self._idle = connect, outbox, account, idle
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._stopped = False
        self._pause = _FIRST_PAUSE
        self._not_before = 0.0
        #: Families of parcels, each with a refusal that one row alone has met, and that names no row.
        self._hopeless: deque[tuple[str, str | None]] = deque(maxlen=1000)

    def wake(self, hurry: bool = False) -> None:
        """With ``hurry``, a pause after a failure ends too, unless the service has asked for it."""
        self._wake.set()
        if hurry:
            self._pause = _FIRST_PAUSE
            self._hurry.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake(hurry=True)

    def run(self) -> None:
        while not self._stopped:
            try:
                with closing(self._connect()) as endpoint:
                    while not self._stopped:
                        self._wake.clear()
                        if not self._sweep(endpoint):
                            self._wake.wait(self._idle)
            except Exception as error:  # this thread must outlive any fault, or rows would wait for ever
                self._account.complain("sender", f"sending failed, and will be tried again: {error!r}")
                self._back_off()

    def _sweep(self, endpoint: Endpoint) -> bool:
        """Whether anything was tried."""
        tried = False
        for ticket in self._outbox.tickets():
            with self._outbox.claim(ticket) as parcel:
                if parcel is None or self._stopped:
                    continue
                self._hurry.clear()
                tried, failure = True, self._send(endpoint, ticket, parcel)
            if failure is None:
                self._pause = _FIRST_PAUSE
                continue
            self._back_off()
            if failure not in _PASS_OVER:
                break
        return tried

    def _back_off(self) -> None:
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        self._hurry.wait(pause * _jitter.uniform(0.5, 1))
        self._hurry.clear()
        while not self._stopped and (rest := self._not_before - time.monotonic()) > 0:
            time.sleep(min(rest, 0.2))

    def _send(self, endpoint: Endpoint, ticket: Ticket, parcel: Parcel) -> int | None:
        """None once the parcel is done with. Otherwise the status of the answer, or 0 without one."""
        try:
            response, body = endpoint.fetch("POST", f"/v1/{parcel.kind}", parcel.body)
        except OSError as error:
            self._account.complain("service", f"rows are kept for a retry: {error}")
            return 0
        status, answer = response.status_code, _fields(body)
        text = str(answer.get("error", "which is not an answer from streampr"))
        if status == 200 and "received" in answer:
            self._account.sent += ticket.rows
            self._outbox.replace(ticket, [])
        elif status == 413 or (status == 422 and "error" in answer):
            self._refused(ticket, parcel, text if status == 422 else None)
        else:
            self._account.complain(
                "service", f"rows are kept for a retry: the service answered {status}, {text:.300}"
            )
            if (wait := response.headers.get("retry-after", "")).isdecimal():
                self._not_before = time.monotonic() + min(float(wait), _LONGEST_RETRY_AFTER)
            return status
        return None

    def _refused(self, ticket: Ticket, parcel: Parcel, refusal: str | None) -> None:
        """Without a refusal in words, the body was too large for the service or a proxy before it."""
        parts: list[Message] = []
        names_row = bool(refusal and splitting.named_rows(refusal))
        if ticket.rows == 1 and refusal and not names_row:
            self._hopeless.append((ticket.family, refusal))
        if ticket.rows > 1 and (ticket.family, refusal) not in self._hopeless:
            try:
                message = decode(KINDS[parcel.kind], parcel.body)
                parts = splitting.around_fault(message, refusal) if refusal else splitting.halves(message)
            except (InputError, KeyError):
                pass
        if not parts and ticket.rows:
            reason = "bad_row" if names_row else "refused"
            self._account.drop(reason, ticket.rows, refusal or "the request is too large")
        self._outbox.replace(ticket, [parcel for part in parts for parcel in as_parcels(part)])


# Not the global generator, whose sequence belongs to the application.
_jitter = random.SystemRandom()
