"""Where entries are kept, at a cost that does not depend on how many panes a call touches.

A call appends its entries to a journal, as one record. Once the journal is long it is *spread*: each tile
gets its entries as a new part, and so do the roll-ups of its block, for its slot and for all slots. A tile
with many loose entries is *folded* into two histograms. Reading adds up parts and journal.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._backend import (
    ALL_SLOTS,
    ENTRY,
    FIRST_PANE,
    FOLDED,
    Part,
    Session,
    block_key,
    form_of,
    model_of,
    pane_key,
    slot_of,
    time_of,
)
from ._catalog import Catalog, Model
from ._sums import PaneSum

_JOURNAL_ENTRIES = 400_000
_JOURNAL_RECORDS = 1_000
_MAX_PARTS = 8
_STEPS_AT_ONCE = 64

Keys = NDArray[np.int64]
Entries = NDArray[Any]


def _runs(keys: NDArray[Any]) -> list[int]:
    """Where each run of equal keys starts, and where the last one ends."""
    return [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]


class Panes:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session, self._catalog = session, catalog

    # Writing

    def append(self, tiles: Keys, entries: Entries) -> None:
        if not len(tiles):
            return
        panes, totals = time_of(tiles), self._catalog.totals
        data = tiles.astype("<i8").tobytes() + entries.tobytes()
        self._session.append_journal(int(panes.min()), int(panes.max()), form_of(entries), data)
        totals.journal_entries += len(tiles)
        totals.journal_records += 1
        if totals.journal_entries >= _JOURNAL_ENTRIES or totals.journal_records >= _JOURNAL_RECORDS:
            self.spread()

    @staticmethod
    def _journal(
        records: list[tuple[int, memoryview]], start: int, stop: int
    ) -> Iterator[tuple[Keys, Entries]]:
        """The tiles and entries of these panes, for each form that the journal holds."""
        found: dict[int, tuple[list[memoryview], list[memoryview]]] = {}
        for form, data in records:
            size = len(data) // (8 + ENTRY[form].itemsize) * 8
            tile_bytes, entry_bytes = found.setdefault(form, ([], []))
            tile_bytes.append(data[:size])
            entry_bytes.append(data[size:])
        for form, (tile_bytes, entry_bytes) in found.items():
            tiles = np.frombuffer(b"".join(tile_bytes), "<i8")
            entries = np.frombuffer(b"".join(entry_bytes), ENTRY[form])
            panes = time_of(tiles)
            rows = np.flatnonzero((panes >= start) & (panes < stop))
            if len(rows):
                yield (tiles, entries) if len(rows) == len(tiles) else (tiles[rows], entries.take(rows))

    def spread(self) -> None:
        catalog = self._catalog
        for tiles, entries in self._journal(
            self._session.take_journal(), catalog.totals.horizon, -FIRST_PANE
        ):
            order = np.argsort(tiles, kind="stable")
            tiles, entries = tiles[order], entries.take(order)
            self._add_parts(tiles, entries)
            blocks = time_of(tiles) // catalog.settings.block
            for cut in catalog.cut_blocks():
                rows = np.flatnonzero(blocks != cut)
                tiles, entries, blocks = tiles[rows], entries.take(rows), blocks[rows]
            if len(tiles):
                self._add_parts(block_key(model_of(tiles), slot_of(tiles), blocks), entries)
                wholes = block_key(model_of(tiles), ALL_SLOTS, blocks)
                order = np.argsort(wholes, kind="stable")
                self._add_parts(wholes[order], entries.take(order))
        catalog.totals.journal_entries = catalog.totals.journal_records = 0

    def _add_parts(self, tiles: Keys, entries: Entries) -> None:
        """``tiles`` is sorted."""
        catalog, form, size = self._catalog, form_of(entries), entries.itemsize
        binning, edges = catalog.binning_number(catalog.binning), _runs(tiles)
        keys = tiles[edges[:-1]].tolist()
        held = self._session.part_sizes(keys)
        # About where loose entries begin to take more room than the histograms would.
        most = 2 * (catalog.settings.max_bins or 65_536)
        data, parts = memoryview(entries.view(np.uint8).data), []
        for tile, (start, stop) in zip(keys, pairwise(edges), strict=True):
            piece = data[start * size : stop * size]
            count, loose = held.get(tile, (0, 0))
            if loose + stop - start > most:
                parts.append(self._fold(tile, form, piece))
            elif count >= _MAX_PARTS:
                parts.append(
                    (tile, binning, form, b"".join([*self._session.take_parts(tile, binning, form), piece]))
                )
            else:
                parts.append((tile, binning, form, piece))
        self._session.add_parts(parts)

    def _fold(self, tile: int, form: int, new: memoryview) -> Part:
        total = PaneSum(self._catalog.binning)
        for _, binning, old_form, data in self._session.parts(tile, tile + 1):
            total.add(self._catalog.binning_at(binning), old_form, data)
        total.add(self._catalog.binning, form, new)
        self._session.drop_parts(tile, tile + 1)
        return tile, self._catalog.binning_number(total.binning), FOLDED, total.folded()

    def delete_expired(self) -> None:
        """Free the room of the panes before the horizon, and the slots that have nothing left."""
        catalog, session = self._catalog, self._session
        horizon = catalog.totals.horizon
        if horizon == catalog.totals.deleted_before:
            return
        self.spread()
        for model in catalog.models.values():
            for slot in (ALL_SLOTS, *model.slots.values()):
                for key, stop in ((pane_key, horizon), (block_key, -(-horizon // catalog.settings.block))):
                    span = key(model.number, slot, FIRST_PANE), key(model.number, slot, stop)
                    session.drop_parts(*span)
            for combination, slot in list(model.slots.items()):
                span = pane_key(model.number, slot, FIRST_PANE), block_key(model.number, slot, FIRST_PANE)
                if not session.has_parts(*span):
                    catalog.release_slot(model, combination)
            session.drop_panes(model.number, FIRST_PANE, horizon)
        session.expire_batches(horizon)
        catalog.totals.deleted_before = horizon

    # Reading

    def read(
        self,
        model: Model,
        groups: Sequence[list[int]],
        steps: Sequence[tuple[int, int]],
    ) -> Iterator[PaneSum]:
        """For each group of slots in turn, a total for each step.

        Steps are ascending ranges of panes, with no rows between them.
        """
        if not steps:
            return
        journal, span = [], (max(steps[0][0], self._catalog.horizon), steps[-1][1])
        for tiles, entries in self._journal(self._session.journal(*span), *span):
            rows = np.flatnonzero(model_of(tiles) == model.number)
            if len(groups) > 1:
                rows = rows[np.argsort(tiles[rows], kind="stable")]
            journal.append((tiles[rows], entries.take(rows)))
        for slots in groups:
            pending = [self._select(model, slots, len(groups) > 1, *each) for each in journal]
            for at in range(0, len(steps), _STEPS_AT_ONCE):
                yield from self._read_steps(model, slots, steps[at : at + _STEPS_AT_ONCE], pending)

    @staticmethod
    def _select(
        model: Model, slots: list[int], is_sorted: bool, tiles: Keys, entries: Entries
    ) -> tuple[Keys, Entries]:
        """The panes and entries of these slots."""
        if slots == [ALL_SLOTS]:
            return time_of(tiles), entries
        if is_sorted and slots:
            ends = np.searchsorted(
                tiles, pane_key(model.number, np.array([slots, slots]).T + [0, 1], FIRST_PANE)
            )
            rows = np.concatenate([np.arange(*pair) for pair in ends.tolist()])
        else:
            rows = np.flatnonzero(np.isin(slot_of(tiles), slots))
        return time_of(tiles[rows]), entries.take(rows)

    def _read_steps(
        self,
        model: Model,
        slots: list[int],
        steps: Sequence[tuple[int, int]],
        pending: list[tuple[Keys, Entries]],
    ) -> list[PaneSum]:
        catalog = self._catalog
        sums = [PaneSum(catalog.binning) for _ in steps]
        starts = [start for start, _ in steps]
        pane_spans, block_spans = self._plan(model, steps)
        pane_slots = list(model.slots.values()) if slots == [ALL_SLOTS] else slots
        for key, width, spans, chosen in (
            (pane_key, 1, pane_spans, pane_slots),
            (block_key, catalog.settings.block, block_spans, slots),
        ):
            for slot in chosen:
                for start, stop in spans:
                    for tile, binning, form, data in self._session.parts(
                        key(model.number, slot, start), key(model.number, slot, stop)
                    ):
                        step = bisect_right(starts, time_of(tile) * width) - 1
                        sums[step].add(catalog.binning_at(binning), form, data)
        for panes, entries in pending:
            rows = np.flatnonzero((panes >= steps[0][0]) & (panes < steps[-1][1]))
            if len(rows):
                places = (np.searchsorted(starts, panes[rows], "right") - 1).astype(np.uint8)
                order = np.argsort(places, kind="stable")
                places, chosen_entries = places[order], entries.take(rows[order])
                for start, stop in pairwise(_runs(places)):
                    sums[places[start]].add(
                        catalog.binning, form_of(entries), chosen_entries[start:stop].tobytes()
                    )
        return sums

    def _plan(
        self, model: Model, steps: Sequence[tuple[int, int]]
    ) -> tuple[list[list[int]], list[list[int]]]:
        """Ranges of panes and of blocks that cover what the steps hold, with blocks wherever they fit."""
        block, cut = self._catalog.settings.block, sorted(self._catalog.cut_blocks())
        panes: list[list[int]] = []
        blocks: list[list[int]] = []

        def cover(spans: list[list[int]], width: int, start: int, stop: int) -> None:
            if model.panes.bisect_left(start * width) < model.panes.bisect_left(stop * width):
                if spans and spans[-1][1] == start:
                    start = spans.pop()[0]
                spans.append([start, stop])

        for start, stop in steps:
            start = max(start, self._catalog.totals.horizon)
            for end in (*(each for each in cut if start <= each * block < stop), stop // block):
                first, end = -(-start // block), min(end, stop // block)
                if first < end:
                    cover(panes, 1, start, first * block)
                    cover(blocks, block, first, end)
                    start = end * block
                if end in cut and start < (after := min((end + 1) * block, stop)):
                    cover(panes, 1, start, after)
                    start = after
            cover(panes, 1, start, stop)
        return panes, blocks
