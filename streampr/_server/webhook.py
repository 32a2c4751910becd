"""Posts each change of an alert's state, in order and at least once, across failures and restarts."""

from __future__ import annotations

import html
import re

from .._wire import Endpoint, strict_json
from ..monitor import Feed, Monitor
from .checks import describe
from .config import WebhookSection, expand
from .tasks import Task

_CURSOR = "webhook"
#: The receiver has read this event and will never take it. Every other failure is tried again.
_REFUSED = (400, 413, 422)


class WebhookSender(Task):
    name = "webhook"

    def __init__(self, monitor: Monitor, settings: WebhookSection) -> None:
        super().__init__()
        self._monitor, self._feed = monitor, Feed(monitor)
        headers = {name: expand(value).strip() for name, value in settings.headers.items()}
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} in [webhook] must be printable ASCII on one line")
        self._receiver = Endpoint(expand(settings.url), "url in [webhook]", headers, timeout=10)
        if _CURSOR not in self._feed.positions(_CURSOR):
            # A new webhook is not told of the past.
            latest = 0
            while events := monitor.alert_events(after=latest):
                latest = events[-1]["id"]
            self._feed.set_position(_CURSOR, latest)

    def step(self) -> float:
        events = self._monitor.alert_events(after=self._feed.positions(_CURSOR)[_CURSOR], limit=1)
        for event in events:
            # Chat services show ``text``, and read these three characters as markup.
            body = strict_json({"text": html.escape(describe(event), quote=False), **event})
            status = self._receiver.fetch("POST", body=body)[0].status_code
            reason = f"the receiver answered with status {status}"
            if status >= 300 and status not in _REFUSED:
                raise ConnectionError(reason)
            with self._feed.transaction():
                if status in _REFUSED:
                    self._feed.set_aside("webhook", str(event["id"]), reason, body)
                self._feed.set_position(_CURSOR, event["id"])
        return 0 if events else 0.5
