"""The join of predictions and labels by id, in either order: what each new row and each timeout means.

Every call that changes waiting rows is an *arrival*, numbered and logged with its time and ids. Timeouts walk
that log, so they need no second index, and whether a prediction is assumed negative or has expired follows
from its arrival's number. An id is forgotten with the last arrival that changed it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats
from ._catalog import Catalog, Labelling, Model
from ._cells import Kind, make_entries, model_of, time_of
from ._columns import IdArray
from ._database import Damage, Database, seal, unseal
from ._panes import Keys, Panes
from ._waiting import NO_LABEL, Found, Waiting, count_changed_after

_SWEEP_BYTES = 1 << 19

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]


def _distinct(ids: IdArray, keep_last: bool) -> Rows:
    """One row for each id, in the order of the ids, so that each page of a table is visited once."""
    if ids.dtype == object:
        order = np.array(sorted(range(len(ids)), key=ids.tolist().__getitem__))
    else:
        order = np.argsort(ids, kind="stable")
    ordered = ids[order]
    changes = ordered[1:] != ordered[:-1]
    return order[np.concatenate([changes, [True]] if keep_last else [[True], changes])]


def _dtype(ids: list[Any]) -> type:
    return object if isinstance(ids[0], str) else np.int64


def _count(mask: Any) -> int:
    return int(np.count_nonzero(mask))


class Join:
    def __init__(self, database: Database, catalog: Catalog, panes: Panes) -> None:
        self._database, self._catalog, self._panes = database, catalog, panes

    def _arrive(self, waiting: Waiting, now: float) -> int:
        self._catalog.ledger.arrival = arrival = self._catalog.ledger.arrival + 1
        row = arrival, now, seal(waiting.json.encode(), arrival, float(now))
        self._database.execute("INSERT INTO arrivals VALUES (?, ?, ?)", row)
        return arrival

    def _emit(self, found: Found, chosen: Mask, kinds: Any) -> None:
        """Tell the panes of the chosen records, unless retention has taken them."""
        ledger, panes = self._catalog.ledger, time_of(found.records["cell"])
        chosen = chosen & (panes >= ledger.horizon)
        for arrival, horizon in ledger.fences:
            chosen &= (panes >= horizon) | (found.arrivals > arrival)
        rows = np.flatnonzero(chosen)
        entries = make_entries(kinds, found.records["score"], found.dtypes)
        self._panes.append(found.records["cell"][rows], entries.take(rows))

    def _by_model(self, found: Found, chosen: Mask) -> Iterator[tuple[Labelling, int]]:
        counts = np.bincount(model_of(found.records["cell"][chosen])).tolist()
        return ((self._catalog.ledger.labelling[model], count) for model, count in enumerate(counts) if count)

    def add_predictions(
        self,
        model: Model,
        ids: IdArray,
        scores: Floats,
        dtype: int,
        place: Callable[[Rows], Keys],
        now: float,
    ) -> int:
        """``place`` gives the cells of the rows that turn out to be new. Returns their number."""
        counters = self._catalog.ledger.counters
        rows = _distinct(ids, keep_last=False)
        waiting = Waiting(self._database, ids[rows])
        found = waiting.look_up()
        new = np.ones(len(rows), bool)
        new[found.owners[model_of(found.records["cell"]) == model.number]] = False
        rows, labels = rows[new], found.labels[new]
        counters["repeated_predictions"] += len(ids) - len(rows)
        if not len(rows):
            return 0
        waiting, cells = waiting.only(new), place(rows)
        waiting.add_predictions(cells, scores[rows], dtype, self._arrive(waiting, now))
        kinds = np.where(labels == NO_LABEL, Kind.SCORED, Kind.SCORED_NEGATIVE + labels)
        self._panes.append(cells, make_entries(kinds, scores[rows], dtype))

        labelling, unlabelled = self._catalog.ledger.labelling[model.number], _count(labels == NO_LABEL)
        if unlabelled < len(rows):
            labelling.last_label = labelling.quiet_since = now
        elif not labelling.waiting:
            labelling.quiet_since = now
        labelling.waiting += unlabelled
        counters["predictions"] += len(rows)
        counters["orphan_labels"] -= _count((found.labels != NO_LABEL) & ~found.is_scored)
        return len(rows)

    def add_labels(self, ids: IdArray, labels: NDArray[np.uint8], now: float) -> int:
        """Returns the number of labels that are new or changed. Of one id's labels, the last counts."""
        ledger = self._catalog.ledger
        rows = _distinct(ids, keep_last=True)
        waiting, labels = Waiting(self._database, ids[rows]), labels[rows]
        found = waiting.look_up()
        news, known = labels != found.labels, found.labels != NO_LABEL
        ledger.counters["repeated_labels"] += len(ids) - _count(news)
        if not news.any():
            return 0
        waiting = waiting.only(news)
        waiting.set_labels(labels[news], self._arrive(waiting, now))

        arrivals, changed = found.arrivals, known[found.owners]
        served = news[found.owners] & (arrivals > ledger.expired_through)
        assumed = arrivals <= ledger.assumed_through
        kinds = np.where(changed, Kind.TO_NEGATIVE, np.where(assumed, Kind.CONFIRMED, Kind.NEGATIVE))
        self._emit(found, served, kinds + labels[found.owners])
        for labelling, _ in self._by_model(found, served):
            labelling.last_label = labelling.quiet_since = now
        for labelling, answered in self._by_model(found, served & ~changed & ~assumed):
            labelling.waiting -= answered
        ledger.counters["labels"] += _count(~known)
        ledger.counters["changed_labels"] += _count(news & known)
        ledger.counters["orphan_labels"] += _count(~known & ~found.is_scored)
        return _count(news)

    # Timeouts

    def _is_due(self, after: int, deadline: float) -> bool:
        sql = "SELECT time <= ? FROM arrivals WHERE arrival > ? ORDER BY arrival LIMIT 1"
        return bool(self._database.value(sql, deadline, after))

    def due_sweep(self, now: float) -> Callable[[], None] | None:
        """The next step of the timeouts, if one is due. A step is of bounded size."""
        ledger, settings = self._catalog.ledger, self._catalog.settings
        assumed, patience = max(ledger.assumed_through, ledger.expired_through), settings.negative_after
        if patience is not None and self._is_due(assumed, now - patience):
            return lambda: self._assume(assumed, now - patience)
        if self._is_due(ledger.expired_through, now - settings.label_timeout):
            return lambda: self._expire(ledger.expired_through, now - settings.label_timeout)
        return None

    def _next_arrivals(self, after: int, deadline: float) -> tuple[int, list[Waiting]]:
        """The last of the arrivals that one step takes, and their ids."""
        ids: dict[type, set[Any]] = {}
        through, size = after, 0
        cursor = self._database.execute("SELECT * FROM arrivals WHERE arrival > ? ORDER BY arrival", (after,))
        for arrival, time, data in cursor:
            logged = unseal(data, arrival, time)
            if time > deadline or size > _SWEEP_BYTES:
                break
            listed = json.loads(bytes(logged))
            ids.setdefault(_dtype(listed), set()).update(listed)
            through, size = arrival, size + len(data)
        cursor.close()
        return through, [Waiting(self._database, np.array(sorted(each), kind)) for kind, each in ids.items()]

    def _end_wait(self, waiting: Waiting, after: int, through: int, kind: Kind, counter: str) -> Found:
        ledger, found = self._catalog.ledger, waiting.look_up()
        unanswered = (found.arrivals > max(after, ledger.assumed_through)) & (found.arrivals <= through)
        unanswered &= found.labels[found.owners] == NO_LABEL
        self._emit(found, unanswered, kind)
        for labelling, count in self._by_model(found, unanswered):
            labelling.waiting -= count
            ledger.counters[counter] += count
        return found

    def _assume(self, after: int, deadline: float) -> None:
        through, groups = self._next_arrivals(after, deadline)
        for waiting in groups:
            self._end_wait(waiting, after, through, Kind.ASSUMED, "assumed_negatives")
        self._catalog.ledger.assumed_through = through

    def _expire(self, after: int, deadline: float) -> None:
        ledger = self._catalog.ledger
        through, groups = self._next_arrivals(after, deadline)
        for waiting in groups:
            found = self._end_wait(waiting, after, through, Kind.EXPIRED, "expired_predictions")
            orphans = waiting.forget(found, through)
            ledger.counters["orphan_labels"] -= orphans
            ledger.counters["expired_labels"] += orphans
        self._database.execute("DELETE FROM arrivals WHERE arrival <= ?", (through,))
        ledger.expired_through = through

    def verify(self) -> None:
        """Ids have no checksum of their own, but each must stand in the log of its last arrival."""
        logged = 0
        for arrival, time, data in self._database.execute("SELECT * FROM arrivals"):
            listed = json.loads(bytes(unseal(data, arrival, time)))
            waiting = Waiting(self._database, np.array(listed, _dtype(listed)))
            found = waiting.look_up()
            if not (found.is_scored | (found.labels != NO_LABEL)).all():
                raise Damage("a waiting row is missing")
            logged += waiting.count_changed_by(arrival)
        if logged != count_changed_after(self._database, self._catalog.ledger.expired_through):
            raise Damage("a waiting row is not in the log")
