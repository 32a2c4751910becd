"""``Panes``: reading windows, as the sum of their tiles' parts and of what the journal still holds."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._backend import Part, Session, formats
from ._catalog import Catalog
from ._journal import Entries, Keys, by_key, folded_records, loose_records
from ._models import Model
from ._sums import ALLOWANCE, Binning, PaneSum

_SUMS_AT_ONCE = 256
_SHARED_AT_ONCE = 1 << 22

Steps = Sequence[tuple[int, int]]


class _Sheet:
    """A sum for each of some groups and steps. No slot is in two of the groups."""

    def __init__(self, catalog: Catalog, model: Model, groups: list[list[int]], steps: Steps) -> None:
        self._catalog, self._model, self._steps = catalog, model, steps
        self._starts = [start for start, _ in steps]
        #: For each slot, the place of its group's first sum, or -1.
        self._places = np.full(1 << 16, -1, np.int16)
        for place, slots in enumerate(groups):
            self._places[slice(None) if slots == [formats.ALL_SLOTS] else slots] = place * len(steps)
        count, columns = len(groups) * len(steps), len(model.numbers)
        options = catalog.binning, catalog.settings.adaptive, columns, 2 * ALLOWANCE // (count + 1)
        self.sums = [PaneSum(*options) for _ in range(count)]

    def add_part(self, part: Part, width: int) -> None:
        """A shared one only if the sheet is of all slots."""
        tile, binning, form, data = part
        if form >= formats.SHARED:
            form, data = formats.without_slots(form, data)
        pane, column = formats.time_of(tile) * width, formats.model_of(tile) - self._model.number
        place = self._places.item(formats.slot_of(tile))
        if place >= 0 and self._starts[0] <= pane < self._steps[-1][1]:
            total = self.sums[place + bisect_right(self._starts, pane) - 1]
            total.add(self._catalog.binning_at(binning), form, data, column)

    def add_entries(self, tiles: Keys, entries: Entries, binning: Binning, width: int) -> None:
        places, panes = self._places[formats.slot_of(tiles)], formats.time_of(tiles) * width
        rows = np.flatnonzero((places >= 0) & (panes >= self._starts[0]) & (panes < self._steps[-1][1]))
        keys: NDArray[np.integer] = places[rows]
        if len(self._starts) > 1:
            keys += (np.searchsorted(self._starts, panes[rows], "right") - 1).astype(np.int16)
        if self._model.classes:
            keys = keys + (formats.model_of(tiles[rows]) - self._model.number) * len(self.sums)
        for key, data in by_key(keys, entries if len(rows) == len(entries) else entries.take(rows)):
            column, place = divmod(key, len(self.sums))
            self.sums[place].add(binning, formats.form_of(entries), data, column)

    def add_shared(self, parts: list[Part], width: int) -> None:
        for binning, form in {part[1:3] for part in parts}:
            keys, pieces = zip(
                *((part[0], part[3]) for part in parts if part[1:3] == (binning, form)), strict=True
            )
            tiles = np.repeat(keys, [len(piece) // formats.ENTRY[form].itemsize for piece in pieces])
            slots, entries = formats.unshare(tiles, form, b"".join(pieces))
            self.add_entries(
                formats.with_slot(tiles, slots), entries, self._catalog.binning_at(binning), width
            )


def _apart(groups: Sequence[list[int]], most: int) -> Iterator[list[list[int]]]:
    """The groups in their order, as many at a time as have no slot in common."""
    some: list[list[int]] = []
    taken: set[int] = set()
    for slots in groups:
        if some and (
            len(some) == most or formats.ALL_SLOTS in (*slots[:1], *some[0][:1]) or taken & set(slots)
        ):
            yield some
            some, taken = [], set()
        some.append(slots)
        taken.update(slots)
    if some:
        yield some


class Panes:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session, self._catalog = session, catalog

    def read(self, model: Model, groups: Sequence[list[int]], steps: Steps) -> Iterator[PaneSum]:
        """For each group of slots in turn, a sum for each step.

        Steps are ascending ranges of panes, with no rows between them.
        """
        if not steps:
            return
        span, journal = (max(steps[0][0], self._catalog.horizon), steps[-1][1]), []
        records = self._session.journal(*span)
        for tiles, entries in loose_records(records, *span):
            numbers = formats.model_of(tiles)
            rows = np.flatnonzero((numbers >= model.number) & (numbers < model.numbers.stop))
            journal.append((tiles, entries) if len(rows) == len(tiles) else (tiles[rows], entries.take(rows)))
        folded = [
            part for part in folded_records(records, *span) if formats.model_of(part[0]) in model.numbers
        ]
        del records
        for some in _apart(groups, max(_SUMS_AT_ONCE // len(steps), 1)):
            for at in range(0, len(steps), _SUMS_AT_ONCE):
                sheet = _Sheet(self._catalog, model, some, few := steps[at : at + _SUMS_AT_ONCE])
                self._add_parts(sheet, model, [slot for slots in some for slot in slots], few)
                for tiles, entries in journal:
                    sheet.add_entries(tiles, entries, self._catalog.binning, 1)
                for part in folded:
                    sheet.add_part(part, 1)
                PaneSum.count_together(sheet.sums)
                yield from sheet.sums

    def _add_parts(self, sheet: _Sheet, model: Model, slots: list[int], steps: Steps) -> None:
        pane_spans, block_spans = self._plan(model, steps)
        pane_slots = list(model.slots.values()) if (is_whole := slots == [formats.ALL_SLOTS]) else slots
        for key, width, spans, chosen in (
            (formats.pane_key, 1, pane_spans, pane_slots),
            (formats.block_key, self._catalog.settings.block, block_spans, slots),
        ):
            for start, stop in spans:
                shared, size = [], 0
                for part in self._session.parts(first_tiles(key, model, chosen, start), stop - start):
                    if is_whole or part[2] < formats.SHARED:
                        sheet.add_part(part, width)
                        continue
                    shared.append(part)
                    if (size := size + len(part[3])) > _SHARED_AT_ONCE:
                        sheet.add_shared(shared, width)
                        shared, size = [], 0
                sheet.add_shared(shared, width)

    def _plan(self, model: Model, steps: Steps) -> tuple[list[list[int]], list[list[int]]]:
        """Ranges of panes and of blocks that cover what the steps hold, with blocks wherever they fit."""
        block, cut, horizon = self._catalog.settings.block, self._catalog.cut_blocks(), self._catalog.horizon
        held = list(model.panes.irange(max(steps[0][0], horizon), steps[-1][1] - 1))
        panes: list[list[int]] = []
        blocks: list[list[int]] = []
        for start, stop in steps:
            at, first = bisect_left(held, start), max(start, horizon)
            spans: list[list[int]] = []
            while at < len(held) and held[at] < stop:
                number, before = held[at] // block, spans
                edges = number * block, (number + 1) * block
                if first <= edges[0] and edges[1] <= stop and number not in cut:
                    spans, span = blocks, [number, number + 1]
                else:
                    spans, span = panes, [max(edges[0], first), min(edges[1], stop)]
                # A range passes over what has no rows, unless that may be a roll-up which no longer holds.
                if spans and (spans[-1][1] == span[0] or (spans is before and not cut)):
                    span[0] = spans.pop()[0]
                spans.append(span)
                at = bisect_left(held, edges[1], at)
        return panes, blocks


def first_tiles(key: Callable[..., Any], model: Model, slots: Collection[int], start: int) -> list[int]:
    """The key at this pane or block of each class and slot, and of the tiles that these slots share."""
    own = np.fromiter(slots, np.int64, len(slots))
    shared = np.unique(formats.shared_slot(own[own != formats.ALL_SLOTS]))
    numbers = np.array(model.numbers, np.int64)[:, None]
    return key(numbers, np.concatenate([np.sort(own), shared]), start).ravel().tolist()
