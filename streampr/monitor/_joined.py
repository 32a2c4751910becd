"""The labelled rows that the join still holds, one by one: to pair two models, or to look inside a bin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import Floats, Histogram, Rows, ScoreDtype, State
from ._arrivals import waiting_rows, walk
from ._backend import NO_LABEL, formats
from ._join import Held
from ._models import Model
from ._times import DAY
from ._view import View

_MOST_IDS_SEARCHED = 3_000_000
_BINS = 65_536


class Joined(NamedTuple):
    """A binary model has one class. Several are in the first model's order."""

    labels: NDArray[np.bool_]  # by row and class
    scores: Floats  # by row, model and class
    weights: Floats

    def take(self, rows: NDArray[np.intp]) -> Joined:
        return Joined._make(each[rows] for each in self)

    def state(
        self, model: int, column: int, dtype: ScoreDtype = "float64", threshold: float | None = None
    ) -> State:
        histogram = Histogram(_BINS, () if threshold is None else (threshold,), adaptive=True)
        codes, scores = self.labels[:, column, None].astype(np.uint8), self.scores[:, model, column, None]
        histogram.add(Rows(codes, scores.copy(), dtype, None if (self.weights == 1).all() else self.weights))
        return histogram.state()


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


def joined_rows(
    view: View, models: Sequence[tuple[Model, list[int]]], span: tuple[int, int], limit: int
) -> Joined:
    """Up to ``limit`` rows that all these models scored in their slots. They have the same classes."""
    start, classes = max(span[0], view.catalog.horizon), models[0][0].classes or ()
    orders = np.array([[*map((model.classes or ()).index, classes)] or [0] for model, _ in models])
    pieces = [Joined(np.empty((0, orders.shape[1]), bool), np.empty((0, *orders.shape)), np.empty(0))]
    after, searched = (view.session.first_arrival_since(start * view.catalog.settings.pane - DAY) or 1) - 1, 0
    for arrivals, ids in walk(view.session, after):
        for held in map(view.join.look_up, waiting_rows(view.session, ids)):
            places = np.column_stack([_records(held, *each, start, span[1]) for each in models])
            places, found = places[(places >= 0).all(axis=1)], held.found
            # An id stands in the log several times, and is taken where its last prediction does.
            last, first = found.arrivals[places].max(axis=1), places[:, 0]
            labelled = (held.sides[first] != NO_LABEL) | held.is_assumed[first]
            cells = places[(last >= arrivals[0][0]) & (last <= arrivals[-1][0]) & labelled, :, None] + orders
            weights = found.labels.weights[found.owners[cells[:, 0, 0]]]
            pieces.append(Joined(held.sides[cells[:, 0]] == 1, found.records["score"][cells], weights))
        searched += len(ids)
        if searched > _MOST_IDS_SEARCHED or sum(len(piece.labels) for piece in pieces) >= limit:
            break
    return Joined._make(np.concatenate(each)[:limit] for each in zip(*pieces, strict=True))
