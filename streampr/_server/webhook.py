"""Posts each change of an alert's state, in order and at least once, across failures and restarts."""

from __future__ import annotations

import html
import re
from urllib.parse import urlsplit

from .._errors import InputValueError
from .._wire import Endpoint, strict_json
from ..monitor import Monitor
from .checks import describe, with_link
from .config import WebhookSection, expand
from .tasks import Task

_CURSOR = "webhook"
#: The receiver has read this event and will never take it. Every other failure is tried again.
_REFUSED = (400, 413, 422)


class WebhookSender(Task):
    name = "webhook"
    longest_retry = 60.0

    def __init__(self, monitor: Monitor, settings: WebhookSection, dashboard: str) -> None:
        super().__init__(monitor)
        self._text_only, self._dashboard = settings.format == "text", dashboard
        url = expand(settings.url)
        headers = {name: expand(value).strip() for name, value in settings.headers.items()}
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise InputValueError(f"the header {name!r} in [webhook] must be printable ASCII on one line")
        self._receiver = Endpoint(url, "url in [webhook]", headers, timeout=10)
        parts = urlsplit(url)
        self._secrets = re.findall(r"[^\s/&=]{8,}", " ".join([parts.path, parts.query, *headers.values()]))
        if _CURSOR not in self.feed.positions(_CURSOR):
            # A new webhook is not told of the past.
            latest = 0
            while events := self.monitor.alert_events(after=latest):
                latest = events[-1]["id"]
            self.feed.advance(_CURSOR, None, latest)

    def close(self) -> None:
        self._receiver.close()

    def step(self) -> float:
        # It is missing only from a restored backup, whose events are news to this receiver.
        cursor = self.feed.positions(_CURSOR).get(_CURSOR)
        events = self.monitor.alert_events(after=cursor or 0, limit=1)
        for event in events:
            event = with_link(event, self._dashboard)
            # Chat services show ``text``, and read these three characters as markup.
            text = f"{html.escape(describe(event), quote=False)} {event['link']}"
            body = strict_json({"text": text} if self._text_only else {"text": text, **event})
            refusal = self._post(body)
            with self.feed.transaction():
                if self.feed.advance(_CURSOR, cursor, event["id"]) and refusal:
                    self.feed.set_aside("webhook", str(event["id"]), refusal, body)
            hint = "" if self._text_only else ' (a chat service may need format = "text" in [webhook])'
            self.warning = refusal and f"event {event['id']} was rejected{hint}: {refusal}"
        return 0 if events else 0.5

    def _post(self, body: bytes) -> str | None:
        """The reason, if the event is refused for good."""
        response, answer = self._receiver.fetch("POST", body=body)
        if response.status_code < 300:
            return None
        said = answer.decode(errors="replace")
        for secret in self._secrets:  # error pages tend to repeat the request
            said = said.replace(secret, "***")
        reason = f"the receiver answered with status {response.status_code}"
        if said := " ".join(said.split())[:300]:
            reason += f": {said!r}"
        if response.status_code not in _REFUSED:
            raise ConnectionError(reason)
        return reason
