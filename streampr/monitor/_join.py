"""The join of predictions and labels by id, in either order: what each new row and each timeout means.

Every call that changes waiting rows is an *arrival*, numbered and logged with its time and ids. Timeouts walk
that log, so they need no second index, and whether a prediction is assumed negative or has expired follows
from its arrival's number. An id is forgotten with the last arrival that changed it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats
from ._backend import (
    NO_LABEL,
    Damage,
    Found,
    Kind,
    Session,
    Waiting,
    make_entries,
    make_records,
    model_of,
    time_of,
)
from ._catalog import Catalog, Labelling, Model
from ._columns import IdArray
from ._panes import Keys, Panes

_SWEEP_IDS = 30_000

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
    def __init__(self, session: Session, catalog: Catalog, panes: Panes) -> None:
        self._session, self._catalog, self._panes = session, catalog, panes

    def _arrive(self, waiting: Waiting, now: float) -> int:
        self._catalog.totals.arrival = arrival = self._catalog.totals.arrival + 1
        self._session.add_arrival(arrival, now, waiting)
        return arrival

    def _emit(self, found: Found, chosen: Mask, kinds: Any) -> None:
        """Tell the panes of the chosen records, unless retention has taken them."""
        totals, panes = self._catalog.totals, time_of(found.records["tile"])
        chosen = chosen & (panes >= totals.horizon)
        for arrival, horizon in totals.fences:
            chosen &= (panes >= horizon) | (found.arrivals > arrival)
        rows = np.flatnonzero(chosen)
        entries = make_entries(kinds, found.records["score"], found.dtypes)
        self._panes.append(found.records["tile"][rows], entries.take(rows))

    def _by_model(self, found: Found, chosen: Mask) -> Iterator[tuple[Labelling, int]]:
        counts = np.bincount(model_of(found.records["tile"][chosen])).tolist()
        return ((self._catalog.totals.labelling[model], count) for model, count in enumerate(counts) if count)

    def add_predictions(
        self,
        model: Model,
        ids: IdArray,
        scores: Floats,
        dtype: int,
        place: Callable[[Rows], Keys],
        now: float,
    ) -> int:
        """``place`` gives the tiles of the rows that turn out to be new. Returns their number."""
        counters = self._catalog.totals.counters
        rows = _distinct(ids, keep_last=False)
        waiting = self._session.waiting(ids[rows])
        found = waiting.look_up()
        new = np.ones(len(rows), bool)
        new[found.owners[model_of(found.records["tile"]) == model.number]] = False
        rows, labels = rows[new], found.labels[new]
        counters["repeated_predictions"] += len(ids) - len(rows)
        if not len(rows):
            return 0
        waiting, tiles = waiting.only(new), place(rows)
        arrival = self._arrive(waiting, now)
        waiting.add_predictions(make_records(tiles, scores[rows], dtype, arrival), arrival)
        kinds = np.where(labels == NO_LABEL, Kind.SCORED, Kind.SCORED_NEGATIVE + labels)
        self._panes.append(tiles, make_entries(kinds, scores[rows], dtype))

        labelling, unlabelled = self._catalog.totals.labelling[model.number], _count(labels == NO_LABEL)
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
        totals = self._catalog.totals
        rows = _distinct(ids, keep_last=True)
        waiting, labels = self._session.waiting(ids[rows]), labels[rows]
        found = waiting.look_up()
        news, known = labels != found.labels, found.labels != NO_LABEL
        totals.counters["repeated_labels"] += len(ids) - _count(news)
        if not news.any():
            return 0
        waiting = waiting.only(news)
        waiting.set_labels(labels[news], self._arrive(waiting, now))

        arrivals, changed = found.arrivals, known[found.owners]
        served = news[found.owners] & (arrivals > totals.expired_through)
        assumed = arrivals <= totals.assumed_through
        kinds = np.where(changed, Kind.TO_NEGATIVE, np.where(assumed, Kind.CONFIRMED, Kind.NEGATIVE))
        self._emit(found, served, kinds + labels[found.owners])
        for labelling, _ in self._by_model(found, served):
            labelling.last_label = labelling.quiet_since = now
        for labelling, answered in self._by_model(found, served & ~changed & ~assumed):
            labelling.waiting -= answered
        totals.counters["labels"] += _count(~known)
        totals.counters["changed_labels"] += _count(news & known)
        totals.counters["orphan_labels"] += _count(~known & ~found.is_scored)
        return _count(news)

    # Timeouts

    def _is_due(self, after: int, deadline: float) -> bool:
        time = self._session.next_arrival_time(after)
        return time is not None and time <= deadline

    def due_sweep(self, now: float) -> Callable[[], None] | None:
        """The next step of the timeouts, if one is due. A step is of bounded size."""
        totals, settings = self._catalog.totals, self._catalog.settings
        assumed, patience = max(totals.assumed_through, totals.expired_through), settings.negative_after
        if patience is not None and self._is_due(assumed, now - patience):
            return lambda: self._assume(assumed, now - patience)
        if self._is_due(totals.expired_through, now - settings.label_timeout):
            return lambda: self._expire(totals.expired_through, now - settings.label_timeout)
        return None

    def _next_arrivals(self, after: int, deadline: float) -> tuple[int, list[Waiting]]:
        """The last of the arrivals that one step takes, and their ids."""
        ids: dict[type, set[Any]] = {}
        through, size = after, 0
        for arrival, time, listed in self._session.arrivals(after):
            if time > deadline or size > _SWEEP_IDS:
                break
            ids.setdefault(_dtype(listed), set()).update(listed)
            through, size = arrival, size + len(listed) + 10
        return through, [self._session.waiting(np.array(sorted(each), kind)) for kind, each in ids.items()]

    def _end_wait(self, waiting: Waiting, after: int, through: int, kind: Kind, counter: str) -> Found:
        totals, found = self._catalog.totals, waiting.look_up()
        unanswered = (found.arrivals > max(after, totals.assumed_through)) & (found.arrivals <= through)
        unanswered &= found.labels[found.owners] == NO_LABEL
        self._emit(found, unanswered, kind)
        for labelling, count in self._by_model(found, unanswered):
            labelling.waiting -= count
            totals.counters[counter] += count
        return found

    def _assume(self, after: int, deadline: float) -> None:
        through, groups = self._next_arrivals(after, deadline)
        for waiting in groups:
            self._end_wait(waiting, after, through, Kind.ASSUMED, "assumed_negatives")
        self._catalog.totals.assumed_through = through

    def _expire(self, after: int, deadline: float) -> None:
        totals = self._catalog.totals
        through, groups = self._next_arrivals(after, deadline)
        for waiting in groups:
            found = self._end_wait(waiting, after, through, Kind.EXPIRED, "expired_predictions")
            orphans = waiting.expire(found, through)
            totals.counters["orphan_labels"] -= orphans
            totals.counters["expired_labels"] += orphans
        self._session.drop_arrivals(through)
        totals.expired_through = through

    def verify(self) -> None:
        """Read everything. Ids have no checksum, but each must stand in the log of its last arrival."""
        self._session.verify()
        logged = 0
        for arrival, _, listed in self._session.arrivals(0):
            waiting = self._session.waiting(np.array(listed, _dtype(listed)))
            found = waiting.look_up()
            if not (found.is_scored | (found.labels != NO_LABEL)).all():
                raise Damage("a waiting row is missing")
            logged += waiting.count_changed_by(arrival)
        if logged != self._session.count_changed_after(self._catalog.totals.expired_through):
            raise Damage("a waiting row is not in the log")
