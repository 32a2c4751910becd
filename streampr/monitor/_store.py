"""``Store``: the file, the catalog, the panes and the join, kept in step through every transaction."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._histogram import SKIPPED, Floats, check_total
from ._catalog import Catalog, Model
from ._cells import Kind, make_entries, pane_key
from ._columns import IdArray, Ids, Slices
from ._database import Database, StoreFullError, seal
from ._join import Join
from ._panes import Keys, Panes
from ._rows import OMITTED, Checked
from ._settings import Settings

#: Larger calls are taken in slices, which bounds the temporaries. They still commit as one.
_SLICE_ROWS = 50_000
#: Up to this many bytes, reading the whole file takes a fraction of a second.
_VERIFIED_ON_OPENING = 8_000_000

Rows = NDArray[np.intp]


def _in_slices(rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + _SLICE_ROWS] for start in range(0, len(rows), _SLICE_ROWS))


def _with_ids(rows: Rows, ids: Ids) -> Iterator[tuple[Rows, IdArray]]:
    """Slices whose ids are all numbers or all text."""
    for some in _in_slices(rows):
        is_text = ids.is_text[some]
        for chosen, values in ((some[~is_text], ids.numbers), (some[is_text], ids.texts)):
            if len(chosen):
                yield chosen, values[chosen]


class Store:
    def __init__(self, database: Database, choose: Callable[[dict[str, Any]], Settings]) -> None:
        """``choose`` makes this run's settings from the stored ones."""
        self.database = database
        self.lock = threading.RLock()
        #: Called with the new horizon, while the panes before it can still be read.
        self.before_expiry: Callable[[int], None] = lambda horizon: None
        self._stale = True
        self._version = None
        #: For results that hold until the file changes, and are then dropped.
        self.cache: dict[str, Any] = {}
        with database.transaction(write=False):
            stored = database.note("monitor", "settings")
            is_new = stored is None and not database.value("SELECT count(*) FROM notes")
        settings = choose(stored or {})
        if is_new:
            with database.transaction(write=True):
                Catalog.create(database, settings)
        with self.reading():
            unchanged = settings == self.catalog.settings
            if not (is_new or database.read_only) and database.size() <= _VERIFIED_ON_OPENING:
                self.verify()
        if not (unchanged or database.read_only):
            with self.writing():
                self.panes.spread()
                self.panes.delete_expired()
                self.catalog.change_settings(settings)

    def _refresh(self) -> None:
        if self.database.read_only:
            self.database.value("SELECT 1 FROM notes LIMIT 1")  # fixes the snapshot
            version = self.database.value("PRAGMA data_version")
            self._stale, self._version = self._stale or version != self._version, version
        if self._stale:
            self.catalog = Catalog(self.database)
            self.panes = Panes(self.database, self.catalog)
            self.join = Join(self.database, self.catalog, self.panes)
            self.cache.clear()
            self._stale = False

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self.lock, self.database.transaction(write=False):
            self._refresh()
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.lock:
            try:
                with self.database.transaction(write=True):
                    self._refresh()
                    yield
                    self._refresh()  # in case a transaction inside this one was undone
                    self.catalog.save()
            except BaseException:
                self._stale = True
                raise
            finally:
                self.cache.clear()

    def verify(self) -> None:
        self.database.verify()
        self.join.verify()

    # What time brings

    def catch_up(self, now: float) -> None:
        """Apply the timeouts and the retention that are due, each step in a transaction of its own."""
        with self.lock:
            while not self.database.read_only:
                with self.reading():
                    step = self.join.due_sweep(now)
                    if step is None and self.catalog.due_horizon(now) == self.catalog.ledger.horizon:
                        return
                with self.writing():
                    step() if step else self._apply_retention(now)

    @contextmanager
    def up_to_date(self, now: float) -> Iterator[None]:
        """For queries, which must also work on a full disk."""
        with self.lock:
            with suppress(StoreFullError):
                self.catch_up(now)
            with self.reading():
                yield

    def _apply_retention(self, now: float) -> None:
        catalog = self.catalog
        horizon, block = catalog.due_horizon(now), catalog.settings.block
        if horizon > catalog.ledger.horizon:
            self.before_expiry(horizon)
            catalog.move_horizon(horizon)
            if horizon // block > catalog.ledger.deleted_before // block:
                self.panes.delete_expired()

    # Taking checked rows, inside a transaction

    def _placer(self, model: Model, times: Floats, slices: Slices) -> tuple[Keys, Callable[[Rows], Keys]]:
        """Each row's pane, and a function that gives rows their cells, making slots and panes as needed."""
        panes = np.floor(times).astype(np.int64) // self.catalog.settings.pane

        def place(rows: Rows) -> Keys:
            self.catalog.note_panes(model, panes[rows])
            return pane_key(model.number, self.catalog.assign_slots(model, slices, rows), panes[rows])

        return panes, place

    def _kept(self, chosen: NDArray[np.bool_], panes: Keys) -> Rows:
        rows = np.flatnonzero(chosen & (panes >= self.catalog.ledger.horizon))
        self.catalog.ledger.counters["too_old_rows"] += int(np.count_nonzero(chosen)) - len(rows)
        return rows

    def _count_omitted(self, checked: Checked) -> None:
        self.catalog.ledger.counters["omitted_rows"] += int(np.count_nonzero(checked.codes == OMITTED))

    def add_predictions(
        self, name: str, ids: Ids, checked: Checked, times: Floats, slices: Slices, now: float
    ) -> int:
        """A prediction without a score stays out of the panes, where a replay would count it again."""
        model, added = self.catalog.enrol(name), 0
        panes, place = self._placer(model, times, slices)
        for rows, some in _with_ids(self._kept(checked.codes < SKIPPED, panes), ids):

            def place_new(new: Rows, rows: Rows = rows) -> Keys:
                return place(rows[new])

            scores = checked.scores[rows]
            added += self.join.add_predictions(model, some, scores, checked.dtype, place_new, now)
        self._count_omitted(checked)
        self._apply_retention(now)
        return added

    def add_labels(self, ids: Ids, checked: Checked, now: float) -> int:
        self._count_omitted(checked)
        slices = _with_ids(np.flatnonzero(checked.codes < SKIPPED), ids)
        return sum(self.join.add_labels(some, checked.codes[rows], now) for rows, some in slices)

    def add_labelled(
        self, name: str, checked: Checked, times: Floats, slices: Slices, batch_id: str | None, now: float
    ) -> int:
        model, ledger = self.catalog.enrol(name), self.catalog.ledger
        panes, place = self._placer(model, times, slices)
        if batch_id is not None:
            batch = model.number, batch_id, int(panes.max())
            sql = "INSERT OR IGNORE INTO batches VALUES (?, ?, ?, ?)"
            if not self.database.execute(sql, (*batch, seal(b"", *batch))).rowcount:
                ledger.counters["repeated_batches"] += 1
                return 0
        added = 0
        for rows in _in_slices(self._kept(checked.codes != SKIPPED, panes)):
            codes = checked.codes[rows]
            counted = codes != OMITTED
            weights = None if checked.weights is None else checked.weights[rows]
            if weights is not None:
                with np.errstate(over="ignore"):
                    ledger.weight += float(weights[counted].sum())
                check_total(ledger.weight)
            kinds = np.where(counted, Kind.SCORED_NEGATIVE + codes, Kind.OMITTED)
            self.panes.append(place(rows), make_entries(kinds, checked.scores[rows], checked.dtype, weights))
            added += int(np.count_nonzero(counted))
        if added:
            ledger.labelling[model.number].last_label = now
        ledger.counters["labelled_rows"] += added
        self._count_omitted(checked)
        self._apply_retention(now)
        return added
