"""``Storage``: transactions, the catalog kept between them, and what the passing of time brings."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from .._input import checked_pins
from . import _retention as retention
from ._accounts import Accounts
from ._backend import Backend, Conflict, Session, StoreFullError
from ._catalog import Directory
from ._references import keep_reference, rule_in_panes
from ._rules import AlertRule
from ._settings import Settings, checked_settings
from ._upgrade import upgrade
from ._view import View

Result = TypeVar("Result")
AlertRules = tuple[AlertRule, ...]

#: Seconds: how often to look whether other writers have made something due; how long a writer waits to be
#: alone for that, and how long it then leaves it to others; and how late it may be beside other writers.
_LOOK_EVERY, _PATIENCE, _BACK_OFF, _SLACK = 60, 2, 20, 1


def settings_for(stored: dict[str, Any], options: dict[str, Any], rules: AlertRules) -> Settings:
    settings = checked_settings(stored, options)
    for rule in rules:
        rule_in_panes(rule, settings.pane)
    thresholds = {rule.threshold for rule in rules if rule.threshold is not None}
    return settings._replace(pinned_thresholds=checked_pins(thresholds.union(settings.pinned_thresholds)))


class Storage:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.read_only = backend, backend.read_only
        #: Their thresholds are pinned, and their references outlast retention.
        self.rules: AlertRules = ()
        #: As the last transaction found them.
        self.settings = Settings()
        self._local = threading.local()
        self._for_readers: Directory | None = None
        self._for_writers: list[Directory] = []
        self._cache: tuple[Any, dict[Any, Any]] = None, {}
        #: Between these times of the clock, nothing falls due.
        self._quiet = 0.0, -math.inf

    def open(self, options: dict[str, Any], rules: AlertRules, now: float) -> str | None:
        """Returns a warning, if there is one."""
        with self.backend.reading() as session:
            stored, is_new = session.note("monitor", "settings"), session.is_new()
        settings, self.rules = settings_for(stored or {}, options, rules), rules
        if is_new:
            with self.backend.writing(exclusive=True) as session:
                if session.is_new():
                    session.upgrade_tables()
                    session.put_note("monitor", "settings", settings._asdict())
                    Accounts.create(session)
        check = not (is_new or self.read_only) and self.backend.is_small()
        with self.snapshot(None) as view:
            if check:
                view.verify()
            if self.read_only or (settings == self.settings and not view.catalog.accounts.is_old):
                return None
        with self.writing(exclusive=True) as view:
            if view.catalog.accounts.is_old:
                upgrade(view, now)
            return self.configure(options, rules)

    def configure(self, options: dict[str, Any], rules: AlertRules) -> str | None:
        """As ``open``, when it is open already."""
        warning = None
        with self.snapshot(None) if self.read_only else self.writing(exclusive=True) as view:
            settings = settings_for(view.catalog.settings._asdict(), options, rules)
            self._quiet = 0.0, -math.inf
            if settings != view.catalog.settings and not self.read_only:
                warning = retention.change_settings(view, settings)
        self.rules = rules
        return warning

    # Transactions

    def _open_view(self) -> View | None:
        """This thread's writing transaction."""
        view = getattr(self._local, "view", None)
        if view and self._local.is_stale:
            view.load(view.catalog.directory)
            self._local.is_stale = False
        return view

    @contextmanager
    def snapshot(self, now: float | None) -> Iterator[View]:
        """For queries. What is due by ``now`` comes first, unless that would wait or the disk is full."""
        self.backend.check_usable(write=False)
        if now is not None:
            with suppress(StoreFullError):
                self.catch_up(now, patience=0)
        if view := self._open_view():
            view.cache = {}
            yield view
            return
        with self.backend.reading() as session:
            view = View(session, self._for_readers)
            self._for_readers, self.settings = view.catalog.directory, view.catalog.settings
            version = view.catalog.directory.stamps, view.catalog.accounts.counters["commits"]
            if (cache := self._cache)[0] != version:
                cache = self._cache = version, {}
            view.cache = cache[1]
            yield view

    @contextmanager
    def writing(self, exclusive: bool = False, patience: float | None = None) -> Iterator[View]:
        """All or nothing. One inside another is undone alone, and commits with the outermost."""
        self.backend.check_usable(write=True)
        if view := self._open_view():
            if exclusive and not view.session.exclusive:
                raise RuntimeError("this call cannot be made inside a transaction that other writers share")
            view.catalog.accounts.save()
            try:
                with view.session.savepoint():
                    yield view
                    self._save(commits=0)
            except BaseException:
                self._local.is_stale = True
                raise
            return
        try:
            with self.backend.writing(exclusive, patience) as session:
                self._local.view = view = View(session, self._spare_directory())
                self._local.is_stale = False
                yield view
                self._save(commits=1)
            self.settings = view.catalog.settings
        except BaseException:
            self._quiet = 0.0, -math.inf
            raise
        finally:
            self._local.view = None
            if view:  # If it has changes that were undone, its stamps give it away.
                self._for_writers.append(view.catalog.directory)

    def _spare_directory(self) -> Directory | None:
        try:
            return self._for_writers.pop()
        except IndexError:
            return None

    def _save(self, commits: int) -> None:
        if view := self._open_view():
            view.catalog.accounts.counters["commits"] += commits
            view.catalog.accounts.save()

    def write(self, work: Callable[[View], Result], now: float) -> Result:
        """A transaction that takes rows. If it keeps losing to other writers, it is made without them."""
        self.catch_up(now)
        is_nested, attempt = self._open_view() is not None, 0
        while True:
            try:
                with self.writing(exclusive=attempt >= 2) as view:
                    result = work(view)
                    if retention.is_due(view.catalog, now):
                        self._quiet = 0.0, -math.inf
                        if view.session.exclusive:
                            self._apply_retention(view, now)
                    return result
            except Conflict:
                if is_nested or (attempt := attempt + 1) > 3:
                    raise

    def replace_with(self, source: Session, now: float) -> None:
        """Events go on from the clock's milliseconds, which no lost database's numbers can have reached."""
        with self.writing(exclusive=True) as view:
            session = view.session
            numbers = {kind: session.next_number(kind) for kind in ("alert", "set aside")}
            session.replace_with(source)
            for kind, number in numbers.items():
                session.put_note(
                    "least number", kind, max(number, session.next_number(kind), int(now * 1000))
                )
            view.load(None)
            session.skip_arrivals(max(session.last_arrival(), view.catalog.horizons.expired_through))
            view.catalog.restamp()
            self.configure({}, self.rules)

    # What time brings

    def catch_up(self, now: float, patience: float = _PATIENCE) -> None:
        """Apply the timeouts and the retention that are due, each step in a transaction of its own."""
        self.backend.check_usable(write=False)
        slack = _SLACK if patience and self.backend.is_shared else 0
        if self.read_only or self._quiet[0] <= now < self._quiet[1] + slack:
            return
        if (view := self._open_view()) and not view.session.exclusive:
            return
        while True:
            with self.snapshot(None) as view:
                due, catalog = view.join.next_timeout(now), view.catalog
                if due > now and not retention.is_due(catalog, now):
                    next_pane = (now // catalog.settings.pane + 1) * catalog.settings.pane
                    self._quiet = (
                        now,
                        min(due, next_pane, catalog.horizons.grace or math.inf, now + _LOOK_EVERY),
                    )
                    return
            try:
                with self.writing(exclusive=True, patience=patience) as view:
                    if not view.join.sweep(now):
                        self._apply_retention(view, now)
            except Conflict:
                if patience:
                    self._quiet = now, now + _BACK_OFF
                return

    def _apply_retention(self, view: View, now: float) -> None:
        horizon = retention.due_horizon(view.catalog, now)
        if horizon > view.catalog.horizon:
            view.cache = {}
            for rule in self.rules:
                keep_reference(view, rule, horizon)
        retention.advance(view, horizon, now)
