"""Background work. A task repeats one step on its own thread, and outlives any failure of that step.

Of the replicas on one database, one leads each task and the others stand by.
"""

from __future__ import annotations

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from ..monitor import Feed, Monitor, StoreError

log = logging.getLogger("streampr")


class Task:
    """It runs inside a ``with`` block. ``error`` is the failure that it has not yet got past."""

    name: str
    longest_retry = 5.0

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.feed = monitor, Feed(monitor)
        self.error: str | None = None
        #: Set by a step that went through although part of its work could not be done.
        self.warning: str | None = None
        self.last_success: float | None = None
        self.leading = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"streampr-{self.name}", daemon=True)

    def step(self) -> float:
        """Do what is due, and return the seconds to wait before the next step."""
        raise NotImplementedError

    def stand_by(self) -> None:
        """Called in place of ``step`` while another replica leads."""

    def leads(self) -> bool:
        return self.feed.leads(self.name)

    def close(self) -> None:
        """Let go of what the constructor took."""

    def __enter__(self) -> Task:
        self._thread.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stopping.set()
        self._thread.join()
        self.close()
        with suppress(StoreError):
            if self.leading:
                self.feed.resign(self.name)

    def _turn(self) -> float:
        self.leading = self.leads()
        if self.leading:
            return self.step()
        self.stand_by()
        self.warning = None
        return 1.0

    def _run(self) -> None:
        wait, retry = 0.0, 0.5
        while not self._stopping.wait(wait):
            try:
                wait, retry = self._turn(), 0.5
            except Exception as error:
                reason = str(error) or repr(error)
                if reason != self.error:
                    ours = not isinstance(error, OSError)
                    log.error("%s failed and will try again: %s", self.name, reason, exc_info=ours)
                self.error = reason
                wait, retry = retry, min(2 * retry, self.longest_retry)
            else:
                if self.warning != self.error:
                    log.warning("%s: %s", self.name, self.warning or "works again")
                self.error, self.last_success = self.warning, time.time()
