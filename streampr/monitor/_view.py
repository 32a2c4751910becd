"""``View``: the monitor as one transaction has it."""

from __future__ import annotations

from typing import Any

from ._arrivals import verify
from ._backend import Session
from ._catalog import Catalog, Directory
from ._join import Join
from ._panes import Panes
from ._tasks import Tasks
from ._tiles import Tiles


class View:
    def __init__(self, session: Session, known: Directory | None) -> None:
        self.session = session
        #: For results that hold until the data changes. Threads share it.
        self.cache: dict[Any, Any] = {}
        self.load(known)

    def load(self, known: Directory | None) -> None:
        self.catalog = catalog = Catalog(self.session, known)
        self.panes, self.tiles = Panes(self.session, catalog), Tiles(self.session, catalog)
        self.tasks = Tasks(self.session, catalog)
        self.join = Join(self.session, catalog, self.tasks, self.tiles)

    def verify(self) -> None:
        verify(self.session, self.catalog.horizons.expired_through)
