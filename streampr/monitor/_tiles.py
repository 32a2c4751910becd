"""``Tiles``: keeping entries, at a cost that does not follow the panes or the slices that a call touches.

A call appends its entries to a journal, as one record. Once the journal is long it is *spread*: each tile
gets its entries as a new part, and so do the roll-ups of its block, for its slot and for all slots. Slots
with few entries share a part, until it is long. A tile with many loose entries is *folded* into histograms.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ._backend import Part, Session, formats
from ._catalog import Catalog
from ._journal import Entries, Keys, by_key, folded_records, loose_records, own_parts, runs
from ._sums import Binning, PaneSum

_JOURNAL_ENTRIES = 400_000
_JOURNAL_RECORDS = 1_000
_MAX_PARTS = 8
#: A slot with fewer entries for a tile shares it, and a shared tile with more is dealt out to its slots.
_FEW, _MAX_SHARED = 256, 16_384


def _entries(parts: list[Part]) -> int:
    return sum(
        len(data) // formats.ENTRY[form].itemsize for _, _, form, data in parts if form != formats.FOLDED
    )


class Tiles:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session, self._catalog = session, catalog

    def append(self, tiles: Keys, entries: Entries) -> None:
        if len(tiles):
            panes, data = formats.time_of(tiles), tiles.astype("<i8").tobytes() + entries.tobytes()
            self._append(int(panes.min()), int(panes.max()), formats.form_of(entries), data)

    def append_folded(self, tile: int, binning: Binning, data: bytes) -> None:
        head = formats.JOURNAL_HEAD.pack(tile, self._catalog.binning_number(binning))
        self._append(formats.time_of(tile), formats.time_of(tile), formats.FOLDED, head + data)

    def _append(self, first_pane: int, last_pane: int, form: int, data: bytes) -> None:
        counters = self._catalog.accounts.counters
        self._session.append_journal(first_pane, last_pane, form, data)
        counters["journal_entries"] += _size(form, len(data))
        counters["journal_records"] += 1
        if counters["journal_entries"] >= _JOURNAL_ENTRIES or counters["journal_records"] >= _JOURNAL_RECORDS:
            self.spread()

    def spread(self) -> None:
        """It does nothing while another writer is at it."""
        catalog = self._catalog
        if not (self._session.lock("parts", wait=False) and (records := self._session.take_journal())):
            return
        catalog.refresh()
        catalog.accounts.counters["journal_entries"] -= sum(_size(form, len(data)) for form, data in records)
        catalog.accounts.counters["journal_records"] -= len(records)
        span = catalog.horizons.kept_from, formats.LAST_PANE
        width, cut = catalog.settings.block, catalog.cut_blocks()
        parts: list[Part] = []
        for tiles, entries in loose_records(records, *span):
            order = np.argsort(tiles, kind="stable")
            tiles, entries = tiles[order], entries.take(order)
            parts += self._as_parts(tiles, entries)
            blocks = formats.time_of(tiles) // width
            for block in cut:
                rows = np.flatnonzero(blocks != block)
                tiles, entries, blocks = tiles[rows], entries.take(rows), blocks[rows]
            tiles = formats.block_key(formats.model_of(tiles), formats.slot_of(tiles), blocks)
            parts += self._as_parts(tiles, entries)
            head = catalog.binning_number(catalog.binning), formats.form_of(entries)
            wholes = by_key(formats.with_slot(tiles, formats.ALL_SLOTS), entries)
            parts += [(tile, *head, data) for tile, data in wholes]
        for part in folded_records(records, *span):
            parts.append(part)
            if (block := formats.time_of(part[0]) // width) not in cut:
                for slot in (formats.slot_of(part[0]), formats.ALL_SLOTS):
                    parts.append((formats.block_key(formats.model_of(part[0]), slot, block), *part[1:]))
        self.store(parts)

    def _as_parts(self, tiles: Keys, entries: Entries) -> list[Part]:
        """``tiles`` is sorted."""
        binning, form = self._catalog.binning_number(self._catalog.binning), formats.form_of(entries)
        lengths = np.diff(runs(tiles))
        parts: list[Part] = []
        if len(tiles) and lengths.min() < _FEW:
            few = np.repeat(lengths < _FEW, lengths)
            rows, others = np.flatnonzero(few), np.flatnonzero(~few)
            slots = formats.slot_of(tiles[rows])
            keys = formats.with_slot(tiles[rows], formats.shared_slot(slots))
            shared = by_key(keys, formats.share(slots, entries.take(rows)))
            parts = [(tile, binning, form + formats.SHARED, data) for tile, data in shared]
            tiles, entries = tiles[others], entries.take(others)
        return parts + [(tile, binning, form, data) for tile, data in by_key(tiles, entries)]

    def store(self, parts: Iterable[Part]) -> None:
        """Add parts to their tiles, and tidy the tiles that grow too long."""
        pending: dict[int, list[Part]] = defaultdict(list)
        for part in parts:
            pending[part[0]].append(part)
        held = self._session.part_sizes(list(pending))
        crowded = {tile for tile, new in pending.items() if self._is_crowded(new, held.get(tile, (0, 0)))}
        # A fold must see all of its tile's entries, or it could meet a correction without its label.
        dealt = set()
        for shared in {_shared_tile(tile) for tile in crowded if formats.slot_of(tile) != formats.ALL_SLOTS}:
            for part in (*self._session.take_parts(shared), *pending.pop(shared, ())):
                for own in own_parts(part):
                    pending[own[0]].append(own)
                    dealt.add(own[0])
        if dealt:
            held.update(self._session.part_sizes(list(dealt)))
            crowded.update(tile for tile in dealt if self._is_crowded(pending[tile], held.get(tile, (0, 0))))
        rows: list[Part] = []
        for tile, new in pending.items():
            if tile in crowded:
                new = [self._folded(tile, [*self._session.take_parts(tile), *new])]
            elif tile in held and held[tile][0] >= _MAX_PARTS:
                new = _gathered([*self._session.take_parts(tile), *new])
            elif len(new) > 1:
                new = _gathered(new)
            rows += new
        self._session.add_parts(rows)

    def _is_crowded(self, new: list[Part], held: Sequence[int]) -> bool:
        if new[0][2] >= formats.SHARED:
            return held[1] + _entries(new) > _MAX_SHARED
        if held[0] + len(new) > 2 and any(part[2] == formats.FOLDED for part in new):
            return True
        # About where loose entries begin to take more room than the histograms would.
        return held[1] + _entries(new) > 2 * (self._catalog.settings.max_bins or 65_536)

    def _folded(self, tile: int, parts: list[Part]) -> Part:
        catalog = self._catalog
        total = PaneSum(catalog.binning, catalog.settings.adaptive)
        for _, binning, form, data in parts:
            total.add(catalog.binning_at(binning), form, data)
        return tile, catalog.binning_number(total.binning), formats.FOLDED, total.folded()


def _size(form: int, length: int) -> int:
    """The entries in a record of the journal, or as many as would take the room of a folded one."""
    return length // (8 + formats.ENTRY[formats.PLAIN if form == formats.FOLDED else form].itemsize)


def _shared_tile(tile: int) -> int:
    slot = formats.slot_of(tile)
    return tile if slot >= formats.FIRST_SHARED else formats.with_slot(tile, formats.shared_slot(slot))


def _gathered(parts: list[Part]) -> list[Part]:
    """With the loose parts of each binning and form joined."""
    alike = defaultdict(list)
    for tile, binning, form, data in parts:
        if form != formats.FOLDED:
            alike[tile, binning, form].append(data)
    folded = [part for part in parts if part[2] == formats.FOLDED]
    return folded + [(*head, b"".join(pieces)) for head, pieces in alike.items()]
