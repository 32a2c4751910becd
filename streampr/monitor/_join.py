"""The join of predictions and labels by id, in either order: what each new row and each timeout means.

Whether a prediction is assumed negative or has expired follows from the number of its arrival. Ids that
another writer changes between the look-up and the write are taken again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats
from .._input import Mask
from ._accounts import Labelling
from ._arrivals import waiting_rows, walk
from ._backend import NO_LABEL, NO_TIME, Found, LabelRows, Session, Waiting, formats
from ._catalog import Catalog
from ._columns import IdArray
from ._journal import Keys, runs
from ._models import Model
from ._tasks import Tasks
from ._tiles import Tiles

Kind = formats.Kind
RowNumbers = NDArray[np.intp]


def _distinct(ids: IdArray, keep_last: bool, times: Floats | None = None) -> RowNumbers:
    """One row for each id, in the order of the ids, so that each page of a table is visited once."""
    if len(ids) == 1:
        return np.zeros(1, np.intp)
    if ids.dtype == object:
        # Random ids nearly always differ in their first eight letters, which sort far quicker as a number.
        with suppress(UnicodeEncodeError):
            heads = ids.astype("S8").view(">u8").astype(np.uint64)
            if len(runs(heads[order := np.argsort(heads)])) > len(ids):
                return order
    order = np.arange(len(ids)) if times is None else np.argsort(times, kind="stable")
    if ids.dtype == object:
        order = np.array(sorted(order.tolist(), key=ids.tolist().__getitem__))
    else:
        order = order[np.argsort(ids[order], kind="stable")]
    edges = runs(ids[order])
    return order[edges[1:] - 1 if keep_last else edges[:-1]]


def _count(mask: Any) -> int:
    return int(np.count_nonzero(mask))


class Held:
    """What was found of some ids, with what it means for each record."""

    def __init__(self, found: Found, catalog: Catalog, tasks: Tasks) -> None:
        self.found, self._catalog, self._tasks = found, catalog, tasks
        self._numbers, arrivals = found.numbers, found.arrivals
        self._models = tasks.owners(self._numbers)
        self.sides = self.sides_of(found.labels)
        #: Whether a label can still reach it.
        self.is_live = arrivals > catalog.horizons.expired_through
        is_binary = np.zeros(formats.MAX_MODELS, bool)
        is_binary[[model.number for model in self._models if not model.classes]] = True
        self.is_binary = is_binary[self._numbers]
        #: Whether it counted as a negative, if no label had come by then.
        self.is_assumed = (arrivals <= catalog.horizons.assumed_through) & self.is_binary

    @property
    def is_waiting(self) -> Mask:
        return self.is_live & (self.sides == NO_LABEL) & ~self.is_assumed

    def sides_of(self, labels: LabelRows) -> NDArray[np.int8]:
        return self._tasks.sides(self._models, self._numbers, labels.values[self.found.owners])

    def by_model(self, chosen: Mask) -> Iterator[tuple[Labelling, int]]:
        counts = np.bincount(self._numbers[chosen], minlength=formats.MAX_MODELS)
        for model in self._models:
            if count := counts.item(model.number):
                yield self._catalog.labelling(model), count


class Join:
    def __init__(self, session: Session, catalog: Catalog, tasks: Tasks, tiles: Tiles) -> None:
        self._session, self._catalog, self._tasks, self._tiles = session, catalog, tasks, tiles
        self._counters, self._horizons = catalog.accounts.counters, catalog.horizons

    def look_up(self, waiting: Waiting) -> Held:
        return Held(waiting.look_up(), self._catalog, self._tasks)

    def _arrive(self, waiting: Waiting, now: float) -> int:
        return self._session.add_arrival(self._horizons.expired_through, now, waiting)

    def _emit(self, found: Found, chosen: Mask, kinds: Any, weights: Floats | None = None) -> None:
        """Tell the panes of the chosen records, unless retention has taken them."""
        if not chosen.any():
            return
        panes = formats.time_of(found.records["tile"])
        chosen = chosen & (panes >= self._horizons.kept_from)
        for arrival, horizon in self._horizons.fences:
            chosen &= (panes >= horizon) | (found.arrivals > arrival)
        rows = np.flatnonzero(chosen)
        entries = formats.make_entries(kinds, found.records["score"], found.dtypes, weights)
        self._tiles.append(found.records["tile"][rows], entries.take(rows))

    def add_predictions(
        self,
        model: Model,
        ids: IdArray,
        scores: Floats,
        dtype: int,
        place: Callable[[RowNumbers], Keys],
        now: float,
    ) -> int:
        """``place`` gives the tiles of the rows that turn out to be new. Returns their number.

        Scores and tiles have a column for each class.
        """
        rows, added = _distinct(ids, keep_last=False), 0
        while len(rows):
            waiting = self._session.waiting(ids[rows])
            found = waiting.look_up()
            new = ~found.has(found.numbers == model.number)
            if not new.any():
                break
            rows, waiting = rows[new], waiting.only(new)
            tiles, arrival = place(rows), self._arrive(waiting, now)
            records = formats.make_records(tiles.ravel(), scores[rows].ravel(), dtype, arrival)
            written = waiting.add_predictions(records, arrival)
            new[new] = written
            self._count_predictions(
                model, tiles[written], scores[rows[written]], dtype, found.labels.take(new), now
            )
            self._counters["orphan_labels"] -= _count(new & found.is_labelled & ~found.is_scored)
            rows, added = rows[~written], added + _count(written)
        self._counters["predictions"] += added
        self._counters["repeated_predictions"] += len(ids) - added
        return added

    def _count_predictions(
        self, model: Model, tiles: Keys, scores: Floats, dtype: int, labels: LabelRows, now: float
    ) -> None:
        rows, columns = tiles.shape
        self._counters["overflow_rows"] += _count(formats.slot_of(tiles[:, 0]) == formats.OVERFLOW_SLOT)
        tiles, scores, weights = tiles.ravel(), scores.ravel(), labels.weights.repeat(columns)
        sides = self._tasks.sides([model], formats.model_of(tiles), labels.values.repeat(columns))
        labelled = sides != NO_LABEL
        weighted = labelled & (weights != 1)
        kinds = np.where(labelled & ~weighted, Kind.SCORED_NEGATIVE + sides, Kind.SCORED)
        self._tiles.append(tiles, formats.make_entries(kinds, scores, dtype))
        if weighted.any():
            entries = formats.make_entries(Kind.NEGATIVE + sides, scores, dtype, weights)
            self._tiles.append(tiles[weighted], entries[weighted])
        labelling, unlabelled = self._catalog.labelling(model), _count(~labelled) // columns
        if unlabelled < rows:
            labelling.last_label = labelling.quiet_since = now
        elif not labelling.waiting:
            labelling.quiet_since = now
        labelling.waiting += unlabelled
        labelling.last_row = now

    def add_labels(self, ids: IdArray, labels: LabelRows, now: float) -> int:
        """Returns the number that are new or changed. Of one id's labels the latest counts, or the last.

        A weight of NaN stands for that of the label held, or else 1.
        """
        is_timed = labels.times[0] != NO_TIME
        rows, added = _distinct(ids, keep_last=True, times=labels.times if is_timed else None), 0
        self._counters["repeated_labels"] += len(ids) - len(rows)
        while len(rows):
            waiting, given = self._session.waiting(ids[rows]), labels.take(rows)
            held = self.look_up(waiting)
            old = held.found.labels
            np.copyto(given.weights, old.weights, where=np.isnan(given.weights))
            differs = (given.values != old.values) | (given.weights != old.weights)
            if not is_timed:  # a correction without a time must not lose to a retry of what it corrected
                given.times[:] = np.where(
                    differs & (old.times != NO_TIME), np.maximum(old.times, now), old.times
                )
            news, lost = differs & (given.times >= old.times), np.zeros(len(rows), bool)
            if (write := news | (given.times > old.times)).any():
                waiting = waiting.only(write)
                lost[write] = ~waiting.set_labels(given.take(write), self._arrive(waiting, now))
            self._counters["repeated_labels"] += _count(~differs & ~lost)
            self._counters["outdated_labels"] += _count(differs & ~news)
            rows, added = rows[lost], added + self._count_labels(held, given, news & ~lost, now)
        return added

    def _count_labels(self, held: Held, given: LabelRows, news: Mask, now: float) -> int:
        found, sides, had = held.found, held.sides_of(given), held.sides != NO_LABEL
        served = news[found.owners] & held.is_live & (sides != NO_LABEL)
        weights = given.weights[found.owners]
        old_weights = np.where(had, found.labels.weights[found.owners], 1.0)
        weighted = served & ((weights != 1) | (old_weights != 1))
        kinds = np.where(had, Kind.TO_NEGATIVE, np.where(held.is_assumed, Kind.CONFIRMED, Kind.NEGATIVE))
        self._emit(found, served & ~weighted & (sides != held.sides), kinds + sides)
        if weighted.any():
            # The new label comes first, so that its score's bin is never empty.
            self._emit(found, weighted, Kind.NEGATIVE + sides, weights)
            retracted = Kind.RETRACTED_NEGATIVE + (held.sides == 1)
            self._emit(found, weighted & (had | held.is_assumed), retracted, old_weights)
            self._emit(found, weighted & ~had & held.is_assumed, Kind.CONFIRMED)
        for labelling, _ in held.by_model(served):
            labelling.last_label = labelling.quiet_since = now
        for labelling, answered in held.by_model(served & held.is_waiting):
            labelling.waiting -= answered
        known, scored = found.is_labelled, found.is_scored
        too_late = news & scored & ~found.has(held.is_live)
        self._counters["too_late_labels"] += _count(too_late)
        self._counters["labels"] += _count(news & ~known & ~too_late)
        self._counters["changed_labels"] += _count(news & known & ~too_late)
        self._counters["orphan_labels"] += _count(news & ~known & ~scored)
        return _count(news & ~too_late)

    # Timeouts, in exclusive transactions

    def _timeouts(self) -> Iterator[tuple[Callable[[int, float], None], int, int]]:
        """Each timeout's step, the last arrival that it has taken, and its seconds."""
        horizons, settings = self._horizons, self._catalog.settings
        if settings.negative_after is not None:
            yield (
                self._assume,
                max(horizons.assumed_through, horizons.expired_through),
                settings.negative_after,
            )
        yield self._expire, horizons.expired_through, settings.label_timeout

    def next_timeout(self, now: float) -> float:
        """When the next one is due, or would be for a row that came now."""
        due = math.inf
        for _, after, seconds in self._timeouts():
            time = self._session.next_arrival_time(after)
            due = min(due, (now if time is None else time) + seconds)
        return due

    def sweep(self, now: float) -> bool:
        """Take one step of bounded size, if one is due."""
        for step, after, seconds in self._timeouts():
            time = self._session.next_arrival_time(after)
            if time is not None and time + seconds <= now:
                step(after, max(now - seconds, time))
                return True
        return False

    def end_wait(self, held: Held, chosen: Mask, kind: Kind) -> int:
        """Returns the number of predictions among the chosen records that were waiting."""
        chosen, ended = chosen & held.is_waiting, 0
        self._emit(held.found, chosen, kind)
        for labelling, count in held.by_model(chosen):
            labelling.waiting -= count
            ended += count
        return ended

    def _assume(self, after: int, deadline: float) -> None:
        arrivals, ids = next(walk(self._session, after, deadline))
        for held in map(self.look_up, waiting_rows(self._session, ids)):
            due = held.is_binary & (held.found.arrivals <= arrivals[-1][0])
            self._counters["assumed_negatives"] += self.end_wait(held, due, Kind.ASSUMED)
        self._horizons.assumed_through = arrivals[-1][0]

    def _expire(self, after: int, deadline: float) -> None:
        arrivals, ids = next(walk(self._session, after, deadline))
        through = arrivals[-1][0]
        for waiting in waiting_rows(self._session, ids):
            held = self.look_up(waiting)
            self._counters["expired_predictions"] += self.end_wait(
                held, held.found.arrivals <= through, Kind.EXPIRED
            )
            orphans = waiting.expire(held.found, through)
            self._counters["orphan_labels"] -= orphans
            self._counters["expired_labels"] += orphans
        self._session.drop_arrivals(through)
        self._horizons.expired_through = through
