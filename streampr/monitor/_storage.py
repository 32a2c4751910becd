"""``Storage``: transactions, the catalog kept in step with them, and what the passing of time brings."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ._backend import Backend, Session, StoreFullError
from ._catalog import Catalog
from ._settings import Settings
from ._view import View as View


class Storage:
    def __init__(self, backend: Backend, choose: Callable[[dict[str, Any]], Settings]) -> None:
        """``choose`` makes this run's settings from the stored ones."""
        self.backend, self.read_only = backend, backend.read_only
        #: Called with the new horizon, while the panes before it can still be read.
        self.before_expiry: Callable[[View, int], None] = lambda view, horizon: None
        self._lock = threading.RLock()
        self._catalog: Catalog | None = None
        self._session: Session | None = None
        self._cache: dict[Any, Any] = {}
        with backend.reading() as session:
            stored, is_new = session.note("monitor", "settings"), session.is_new()
        settings = choose(stored or {})
        if is_new:
            with backend.writing() as session:
                Catalog.create(session, settings)
        check = not (is_new or self.read_only) and backend.is_small()
        with self.snapshot(None) as view:
            if check:
                view.join.verify()
        if settings != self.settings and not self.read_only:
            with self.writing() as view:
                view.panes.spread()
                view.panes.delete_expired()
                view.catalog.change_settings(settings)
            self.settings = settings

    def _view(self, session: Session) -> View:
        if self._catalog is None or self.read_only:
            self._catalog, self._cache = Catalog(session), {}
            self.settings: Settings = self._catalog.settings
        return View(session, self._catalog, self._cache)

    @contextmanager
    def snapshot(self, now: float | None) -> Iterator[View]:
        """For queries, after whatever is due by ``now``. They also work on a full disk."""
        self.backend.check_usable(write=False)
        with self._lock:
            if now is not None:
                with suppress(StoreFullError):
                    self.catch_up(now)
            if self._session:
                yield self._view(self._session)
            else:
                with self.backend.reading() as session:
                    yield self._view(session)

    @contextmanager
    def writing(self, exclusive: bool = False) -> Iterator[View]:
        """All or nothing. One inside another is undone alone, and commits with the outermost."""
        self.backend.check_usable(write=True)
        with self._lock:
            outer = self._session
            try:
                with outer.savepoint() if outer else self.backend.writing() as begun:
                    session = self._session = outer or begun
                    yield self._view(session)
                    self._view(session).catalog.save()  # afresh, if one inside this was undone
            except BaseException:
                self._catalog = None
                raise
            finally:
                self._session, self._cache = outer, {}

    def catch_up(self, now: float) -> None:
        """Apply the timeouts and the retention that are due, each step in a transaction of its own."""
        while not self.read_only:
            with self.snapshot(None) as view:
                if not view.join.due_sweep(now) and view.catalog.due_horizon(now) == view.catalog.horizon:
                    return
            with self.writing() as view:
                step = view.join.due_sweep(now)
                step() if step else self.apply_retention(view, now)

    def apply_retention(self, view: View, now: float) -> None:
        catalog = view.catalog
        horizon, block = catalog.due_horizon(now), catalog.settings.block
        if horizon > catalog.horizon:
            self.before_expiry(view, horizon)
            catalog.move_horizon(horizon)
            if horizon // block > catalog.totals.deleted_before // block:
                view.panes.delete_expired()
