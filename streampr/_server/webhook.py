"""Posts each change of an alert's state, in order and at least once, across failures and restarts."""

from __future__ import annotations

import html
import re

from ..monitor import Feed, Monitor
from .answers import to_json
from .config import Webhook, expand
from .outbound import checked_url, fetch
from .tasks import Task, describe

_CURSOR = "webhook"
#: The receiver has read this event and will never take it. Every other failure is tried again.
_REFUSED = (400, 413, 422)


class WebhookSender(Task):
    name = "webhook"

    def __init__(self, monitor: Monitor, settings: Webhook) -> None:
        super().__init__()
        self._monitor = monitor
        self._url = checked_url(expand(settings.url), "url in [webhook]")
        self._headers = {name: expand(value).strip() for name, value in settings.headers.items()}
        for name, value in self._headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} in [webhook] must be printable ASCII on one line")
        if _CURSOR not in Feed(monitor).positions(_CURSOR):
            # A new webhook is not told of the past.
            latest = 0
            while events := monitor.alert_events(after=latest):
                latest = events[-1]["id"]
            Feed(monitor).set_position(_CURSOR, latest)

    def step(self) -> float:
        monitor = self._monitor
        events = monitor.alert_events(after=Feed(monitor).positions(_CURSOR)[_CURSOR], limit=1)
        for event in events:
            # Chat services show ``text``, and read these three characters as markup.
            body = to_json({"text": html.escape(describe(event), quote=False), **event})
            status, _ = fetch(self._url, body, self._headers, timeout=10)
            reason = f"the receiver answered with status {status}"
            if status >= 300 and status not in _REFUSED:
                raise ConnectionError(reason)
            with Feed(monitor).transaction():
                if status in _REFUSED:
                    Feed(monitor).set_aside("webhook", str(event["id"]), reason, body)
                Feed(monitor).set_position(_CURSOR, event["id"])
        return 0 if events else 0.5
