"""The parcels that the service has not acknowledged: in the spool if it has room, and else in memory."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ._account import Account
from ._spool import DamagedError, NewerVersionError, Parcel, Spool, Ticket

# The bytes of a parcel's ticket and tuples.
_OVERHEAD = 400


class Outbox:
    def __init__(self, spool: Spool | None, account: Account) -> None:
        self._spool, self._account = spool, account
        self._lock = threading.RLock()
        self._held: dict[Ticket, Parcel] = {}
        self._foreign: set[Ticket] = set()
        #: The bytes in memory, and whether any are there for want of room in the spool.
        self.size, self.overflows = 0, False

    def tickets(self) -> list[Ticket]:
        """Oldest first. Those of every process that shares the spool are among them."""
        with self._lock:
            return sorted({*self._held, *(self._spool.tickets() if self._spool else ())} - self._foreign)

    def put(self, parcel: Parcel, rows: int) -> None:
        self._put(Ticket.of(parcel, rows), parcel, limited=True)

    def _put(self, ticket: Ticket, parcel: Parcel, limited: bool) -> None:
        if self._spool:
            try:
                self._spool.put(ticket, parcel, limited)
                self.overflows = False
                return
            except OSError as error:
                self.overflows = True
                self._account.complain(
                    "spool", f"rows wait in memory, since the spool cannot be written: {error}"
                )
        with self._lock:
            self._held[ticket] = parcel
            self.size += ticket.size + _OVERHEAD

    @contextmanager
    def claim(self, ticket: Ticket) -> Iterator[Parcel | None]:
        """None if it is not for this process to send."""
        parcel = self._held.get(ticket)
        with ExitStack() as stack:
            if parcel is None and self._spool:
                try:
                    parcel = stack.enter_context(self._spool.claim(ticket))
                except FileNotFoundError:
                    pass
                except DamagedError as error:
                    with suppress(OSError):
                        self._spool.remove(ticket, damaged=True)
                        self._account.drop("spool_damaged", ticket.rows, f"a file in the spool: {error}")
                except (NewerVersionError, OSError) as error:
                    self._foreign.add(ticket)
                    self._account.complain("foreign", f"a file in the spool was skipped: {error}")
            yield parcel

    def replace(self, ticket: Ticket, parts: list[tuple[Parcel, int]]) -> None:
        """Put parcels with their numbers of rows in the place of one. Should the process die, both stay."""
        with self._lock:
            for parcel, rows in parts:
                self._put(Ticket.of(parcel, rows, ticket.family), parcel, limited=False)
            if self._held.pop(ticket, None):
                self.size -= ticket.size + _OVERHEAD
            elif self._spool:
                with suppress(FileNotFoundError):
                    self._spool.remove(ticket)

    def abandon(self) -> int:
        """Forget what is only in memory, and return its rows."""
        with self._lock:
            held, self._held, self.size = self._held, {}, 0
        return sum(ticket.rows for ticket in held)
