"""One process's part of a client: the queue of calls, and the thread that packs them for the sender."""

from __future__ import annotations

import random
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .._wire import Drops, Endpoint, encode
from . import _calls as calls
from ._account import Account
from ._outbox import Outbox
from ._sender import THREAD_NAME, Sender, as_parcels
from ._spool import Parcel, Spool

#: The longest wait for the service when the process ends.
EXIT_SECONDS = 2.0
_POLL_SECONDS = 0.01


class Plan(NamedTuple):
    connect: Callable[[], Endpoint]
    spool: Spool | None
    flush_interval: float
    max_bytes: int


class Courier:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.account = Account()
        self._outbox = Outbox(plan.spool, self.account)
        self._sender = Sender(plan.connect, self._outbox, self.account, plan.flush_interval)
        # Reentrant, as a signal handler or a finaliser may log in the middle of a call.
        self._lock, self._packing = threading.RLock(), threading.RLock()
        self._due = threading.Event()
        self._calls: list[calls.Call] = []
        #: Of every call so far, and of those that have been packed.
        self._rows = self._packed_rows = self._size = self._packed_size = 0
        self._threads = [
            threading.Thread(target=self._run, name="streampr-client-pack", daemon=True),
            threading.Thread(target=self._sender.run, name=THREAD_NAME, daemon=True),
            threading.Thread(target=self._see_worker_out, name="streampr-client-exit", daemon=False),
        ]
        self.closed = False

    def start(self) -> None:
        with self._lock, suppress(RuntimeError):  # no thread to be had: the next call tries again
            while self._threads:
                self._threads[0].start()
                del self._threads[0]

    def _see_worker_out(self) -> None:
        """A worker of ``multiprocessing`` may end without ``atexit``, but it waits for its threads."""
        multiprocessing, main = sys.modules.get("multiprocessing"), threading.main_thread()
        if multiprocessing and multiprocessing.parent_process():
            while main.is_alive() and not self.closed:
                main.join(self._plan.flush_interval)
            self.flush(EXIT_SECONDS)

    def offer(self, call: calls.Call) -> None:
        with self._lock:
            waiting = self._size - self._packed_size
            fits = not self.closed and waiting + self._outbox.size + call.size <= self._plan.max_bytes
            if fits:
                self._calls.append(call)
                self._rows += call.rows
                self._size += call.size
        if not fits:
            reason = "spool_full" if self._outbox.overflows else "queue_full"
            self.drop(reason, call.rows, f"they do not fit into max_bytes, {self._plan.max_bytes:,}")
        elif self._threads:
            self.start()
        if waiting + call.size > self._plan.max_bytes // 8 and not self._due.is_set():
            self._due.set()

    def drop(self, reason: str, rows: int, cause: object) -> None:
        if self.closed:
            self.account.drop("closed", rows, "the client is closed")
            self.account.speak()
        else:
            self.account.drop(reason, rows, cause)
            self.start()

    def _run(self) -> None:
        jitter, reported = random.Random(), 0.0
        while not self.closed:
            self._due.wait(self._plan.flush_interval * jitter.uniform(0.8, 1))
            self._due.clear()
            # In an outage, reports of drops would pile up without end.
            report = self._outbox.size < self._plan.max_bytes // 2 or time.monotonic() > reported + 600
            reported = time.monotonic() if report else reported
            self._pack(report)
            self.account.speak()

    def _pack(self, report: bool) -> None:
        with self._packing:
            with self._lock:
                taken, self._calls, rows, size = self._calls, [], self._rows, self._size
            for alike in calls.group(taken):
                self._pack_alike(alike)
                self._sender.wake()
            self._packed_rows, self._packed_size = rows, size
            if report:
                self._report_drops()

    def _pack_alike(self, alike: list[calls.Call]) -> None:
        left = sum(call.rows for call in alike)

        def on_fault(error: Exception, count: int = 1) -> None:
            nonlocal left
            self.account.drop("bad_row", count, error)
            left -= count

        try:
            for message in calls.as_messages(alike, on_fault):
                for parcel, count in as_parcels(message):
                    self._outbox.put(parcel, count)
                    left -= count
        except Exception as error:  # such as a slice's name: it concerns all of these rows
            on_fault(error, left)

    def _report_drops(self) -> None:
        if drops := self.account.take_unreported():
            self._outbox.put(Parcel(Drops.kind, encode(Drops(drops=drops, batch_id=uuid.uuid4().hex))), 0)
            self._sender.wake()

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout

        def wait_until(is_done: Callable[[], bool]) -> bool:
            while True:
                start = time.monotonic()
                if (done := is_done()) or self.closed or (now := time.monotonic()) >= deadline:
                    return done
                # Listing a long backlog must leave time for sending it.
                time.sleep(min(deadline - now, max(_POLL_SECONDS, 5 * (now - start))))

        def wait_for_parcels(with_rows: bool) -> bool:
            families = {ticket.family for ticket in self._outbox.tickets() if bool(ticket.rows) == with_rows}
            if families and not self.closed:
                self.start()
                self._sender.wake(hurry=True)
            return wait_until(lambda: families.isdisjoint(ticket.family for ticket in self._outbox.tickets()))

        rows = self._rows
        self._due.set()
        if not (wait_until(lambda: self._packed_rows >= rows) and wait_for_parcels(with_rows=True)):
            return False
        with self._packing:
            self._report_drops()
        wait_for_parcels(with_rows=False)
        return True

    def close(self, timeout: float) -> bool:
        if self.closed:
            return not self.counters()["queued"]
        delivered = self.flush(timeout)
        with self._lock:
            self.closed = True
        self._due.set()
        self._sender.stop()
        self._pack(report=False)
        if rows := self._outbox.abandon():
            self.account.drop("closed", rows, "the service had not accepted them when the client was closed")
        self._report_drops()
        self.account.speak(everything=True)
        return delivered and not rows

    def counters(self) -> dict[str, Any]:
        with self._packing:
            queued = self._rows - self._packed_rows + sum(ticket.rows for ticket in self._outbox.tickets())
        drops = self.account.drops()
        return {"queued": queued, "sent": self.account.sent, "dropped": sum(drops.values()), "drops": drops}
