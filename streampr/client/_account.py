"""What became of a client's rows: the counts, and a log that says each kind of trouble once a minute."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter

from .._wire import DROP_REASONS

log = logging.getLogger("streampr.client")
_QUIET_SECONDS = 60


class Account:
    """Noting trouble never logs, since a handler may block: ``speak`` does."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.sent = 0
        self._drops = dict.fromkeys(DROP_REASONS, 0)
        self._unreported: Counter[str] = Counter()
        self._unsaid: dict[str, tuple[int, str]] = {}
        self._quiet_until: dict[str, float] = {}

    def drops(self) -> dict[str, int]:
        return self._drops.copy()

    def drop(self, reason: str, rows: int, cause: object) -> None:
        with self._lock:
            self._drops[reason] += rows
            self._unreported[reason] += rows
            self._unsaid[reason] = self._unsaid.get(reason, (0, ""))[0] + rows, str(cause)[:500]

    def complain(self, topic: str, text: str) -> None:
        with self._lock:
            self._unsaid[topic] = 0, text

    def take_unreported(self) -> dict[str, int]:
        with self._lock:
            drops, self._unreported = +self._unreported, Counter()
        return dict(drops)

    def speak(self, everything: bool = False) -> None:
        now = time.monotonic()
        with self._lock:
            due = [topic for topic in self._unsaid if everything or now >= self._quiet_until.get(topic, 0)]
            self._quiet_until.update(dict.fromkeys(due, now + _QUIET_SECONDS))
            said = [(topic, *self._unsaid.pop(topic)) for topic in due]
        for topic, rows, text in said:
            log.warning("%s", f"dropped {rows:,} rows ({topic}); the latest cause: {text}" if rows else text)
