"""Background work. A task repeats one step on its own thread, and outlives any failure of that step."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any

log = logging.getLogger("streampr")

_LONGEST_RETRY = 60.0


class Task:
    """It runs inside a ``with`` block. ``error`` is the failure that it has not yet got past."""

    name: str

    def __init__(self) -> None:
        self.error: str | None = None
        #: Set by a step that went through although part of its work could not be done.
        self.warning: str | None = None
        self.last_success: float | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"streampr-{self.name}", daemon=True)

    def step(self) -> float:
        """Do what is due, and return the seconds to wait before the next step."""
        raise NotImplementedError

    def __enter__(self) -> Task:
        self._thread.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        wait, retry = 0.0, 0.5
        while not self._stopping.wait(wait):
            try:
                wait, retry = self.step(), 0.5
            except Exception as error:
                if str(error) != self.error:
                    expected = isinstance(error, OSError)
                    log.error("%s failed and will try again: %s", self.name, error, exc_info=not expected)
                self.error = str(error)
                wait, retry = retry, min(2 * retry, _LONGEST_RETRY)
            else:
                if self.warning != self.error:
                    log.warning("%s: %s", self.name, self.warning or "works again")
                self.error, self.last_success = self.warning, time.time()
