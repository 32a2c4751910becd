"""``View``: the monitor as one transaction has it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats
from ._arrivals import waiting_rows, walk
from ._backend import NO_LABEL, Session, formats
from ._catalog import Catalog, Directory
from ._join import Held, Join
from ._models import Model
from ._panes import Panes
from ._tasks import Tasks
from ._tiles import Tiles
from ._times import DAY

_MOST_IDS_SEARCHED = 3_000_000


class Joined(NamedTuple):
    """Labelled rows that two models have scored. With classes, the columns are in the first's order."""

    labels: NDArray[np.int64]  # 0 or 1, or a place among the classes
    first: Floats
    second: Floats
    weights: Floats | None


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

    def joined(
        self, a: Model, slots_a: list[int], b: Model, slots_b: list[int], span: tuple[int, int], limit: int
    ) -> Joined:
        """Up to ``limit`` of the rows that both models scored in these panes, and the join still holds."""
        start, columns = max(span[0], self.catalog.horizon), len(a.numbers)
        pieces = [(np.empty(0, np.int64), np.empty((0, columns)), np.empty((0, columns)), np.empty(0))]
        after = (self.session.first_arrival_since(start * self.catalog.settings.pane - DAY) or 1) - 1
        comparable, searched = set(a.classes or ()) == set(b.classes or ()), 0
        order = (
            [b.classes.index(name) for name in a.classes] if comparable and a.classes and b.classes else [0]
        )
        for arrivals, ids in walk(self.session, after) if comparable else ():
            for held in map(self.join.look_up, waiting_rows(self.session, ids)):
                here, there = (
                    self._records(held, *each, start, span[1]) for each in ((a, slots_a), (b, slots_b))
                )
                both = (here >= 0) & (there >= 0)
                here, there, found = here[both], there[both], held.found
                # An id stands in the log several times, and is taken where its second prediction does.
                last = np.maximum(found.arrivals[here], found.arrivals[there])
                labelled = (held.sides[here] != NO_LABEL) | held.is_assumed[here]
                rows = (last >= arrivals[0][0]) & (last <= arrivals[-1][0]) & labelled
                here, there = here[rows, None] + np.arange(columns), there[rows, None] + order
                positive, scores = held.sides[here] == 1, found.records["score"]
                labels = positive.argmax(axis=1) if a.classes else positive[:, 0].astype(np.int64)
                pieces.append((labels, scores[here], scores[there], found.labels.weights[both][rows]))
            searched += len(ids)
            if searched > _MOST_IDS_SEARCHED or sum(len(piece[0]) for piece in pieces) >= limit:
                break
        labels, first, second, weights = (np.concatenate(each)[:limit] for each in zip(*pieces, strict=True))
        if not a.classes:
            first, second = first[:, 0], second[:, 0]
        return Joined(labels, first, second, None if (weights == 1).all() else weights)

    @staticmethod
    def _records(held: Held, model: Model, slots: list[int], start: int, stop: int) -> NDArray[np.int64]:
        """For each id the place of the model's first record, if it is of these slots and panes, or -1."""
        tiles = held.found.records["tile"]
        panes = formats.time_of(tiles)
        chosen = held.is_live & (formats.model_of(tiles) == model.number) & (panes >= start) & (panes < stop)
        if slots != [formats.ALL_SLOTS]:
            chosen &= np.isin(formats.slot_of(tiles), slots)
        places = np.full(len(held.found.labels.values), -1, np.int64)
        places[held.found.owners[chosen]] = np.flatnonzero(chosen)
        return places
