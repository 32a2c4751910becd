"""Taking rows and ids out of a monitor for good, inside an exclusive transaction."""

from __future__ import annotations

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from .._errors import InputValueError
from ._arrivals import rewrite, waiting_rows, walk
from ._backend import Part, formats
from ._columns import RowIds, Where
from ._journal import own_parts
from ._models import Model
from ._panes import first_tiles
from ._view import View

_ALWAYS = formats.FIRST_PANE, formats.LAST_PANE

Key = Callable[..., Any]


def _parts_of(
    view: View, key: Key, model: Model, slots: Collection[int], start: int, stop: int
) -> Iterator[Part]:
    """With these slots' entries in shared tiles as parts of their own."""
    for stored in view.session.parts(first_tiles(key, model, slots, start), stop - start):
        yield from (part for part in own_parts(stored) if formats.slot_of(part[0]) in slots)


def _used(
    view: View, model: Model, slots: Collection[int], start: int, stop: int
) -> tuple[list[int], list[int]]:
    """The pane tiles that these slots may have entries in: their own, and shared ones."""
    tiles = view.session.tiles(first_tiles(formats.pane_key, model, slots, start), stop - start)
    shared = [tile for tile in tiles if formats.slot_of(tile) >= formats.FIRST_SHARED]
    return list(set(tiles).difference(shared)), shared


def release_slots(view: View, model: Model) -> None:
    """Those that have no entries left. The journal must be empty."""
    unused = {
        slot
        for slot in model.slots.values()
        if not view.session.has_parts(*(formats.pane_key(model.number, slot, pane) for pane in _ALWAYS))
    }
    starts = [
        formats.pane_key(model.number, shared, _ALWAYS[0]) for shared in set(map(formats.shared_slot, unused))
    ]
    for tile, _, form, data in view.session.parts(starts, _ALWAYS[1] - _ALWAYS[0]):
        unused.difference_update(np.unique(formats.unshare(tile, form, data)[0]).tolist())
    for combination in [combination for combination, slot in model.slots.items() if slot in unused]:
        view.catalog.release_slot(model, combination)


def _drop(view: View, key: Key, model: Model, slots: set[int], start: int, stop: int) -> None:
    """The entries of these slots, from their own tiles and from shared ones."""
    session, starts = view.session, first_tiles(key, model, slots, start)
    if slots != {formats.ALL_SLOTS} and slots != set(model.slots.values()):
        shared = [tile for tile in starts if formats.slot_of(tile) >= formats.FIRST_SHARED]
        starts = list(set(starts).difference(shared))
        for tile in session.tiles(shared, stop - start):
            kept = []
            for _, binning, form, data in session.take_parts(tile):
                theirs, entries = formats.unshare(tile, form, data)
                if (rows := ~np.isin(theirs, list(slots))).any():
                    kept.append((tile, binning, form, formats.share(theirs[rows], entries[rows]).tobytes()))
            session.add_parts(kept)
    session.drop_parts(starts, stop - start)


def _delete_tiles(view: View, model: Model, slots: set[int], start: int, stop: int) -> None:
    catalog, width, every = view.catalog, view.catalog.settings.block, set(model.slots.values())
    touched = {formats.time_of(tile) for tiles in _used(view, model, slots, start, stop) for tile in tiles}
    _drop(view, formats.pane_key, model, slots, start, stop)
    for block in sorted({pane // width for pane in touched}):
        edges = block * width, (block + 1) * width
        _drop(view, formats.block_key, model, slots, block, block + 1)
        _drop(view, formats.block_key, model, {formats.ALL_SLOTS}, block, block + 1)
        if block not in catalog.cut_blocks():
            # The slots' roll-ups come from the panes that they still have, and the whole's from all slots'.
            view.tiles.store(
                (formats.block_key(formats.model_of(tile), formats.slot_of(tile), block), binning, form, data)
                for tile, binning, form, data in _parts_of(view, formats.pane_key, model, slots, *edges)
            )
            view.tiles.store(
                (formats.with_slot(tile, formats.ALL_SLOTS), binning, form, data)
                for tile, binning, form, data in _parts_of(
                    view, formats.block_key, model, every, block, block + 1
                )
            )
    left = {formats.time_of(tile) for tiles in _used(view, model, every, start, stop) for tile in tiles}
    for pane in touched - left:
        catalog.drop_panes(model, pane, pane + 1)


def _delete_records(view: View, doomed: list[tuple[Model, set[int]]], start: int, stop: int) -> None:
    """So that no label reaches the deleted rows, and their ids can be logged anew."""
    counters = view.catalog.accounts.counters
    for arrivals, ids in walk(view.session, 0):
        gone: set[Any] = set()
        for waiting in waiting_rows(view.session, ids):
            held = view.join.look_up(waiting)
            found, tiles = held.found, held.found.records["tile"]
            chosen = np.zeros(len(tiles), bool)
            for model, slots in doomed:
                chosen |= np.isin(found.numbers, model.numbers) & np.isin(formats.slot_of(tiles), list(slots))
            chosen &= (formats.time_of(tiles) >= start) & (formats.time_of(tiles) < stop)
            changed, scored = found.has(chosen), found.has(~chosen)
            gone.update(waiting.ids[~scored & ~found.is_labelled].tolist())
            if changed.any():
                for labelling, count in held.by_model(chosen & held.is_waiting):
                    labelling.waiting -= count
                counters["orphan_labels"] += int(np.count_nonzero(changed & ~scored & found.is_labelled))
                rest: dict[int, bytes] = defaultdict(bytes)
                for row in np.flatnonzero(changed[found.owners] & ~chosen).tolist():
                    rest[found.owners.item(row)] += found.records[row].tobytes()
                waiting.only(changed).replace_records([rest[row] for row in np.flatnonzero(changed).tolist()])
        rewrite(view.session, arrivals, _without(gone))


def _without(gone: set[Any]) -> Callable[[list[Any]], list[Any]]:
    return lambda ids: [key for key in ids if key not in gone]


def delete(view: View, name: str | None, where: Where, start: int | None, stop: int | None) -> int:
    """Returns the number of predictions that were in the panes."""
    catalog = view.catalog
    span = _ALWAYS[0] if start is None else start, _ALWAYS[1] if stop is None else stop
    models = [model for model in catalog.models.values() if name in (None, model.name)]
    known = {known for model in models for combination in model.slots for known, _ in combination}
    # A name that no row has is empty in all of them, so that value would match everything.
    if unknown := [each for each in where.keys() - known if known or "" in where[each]]:
        raise InputValueError(f"there is no slice named {min(unknown)!r}: nothing was deleted")
    view.tiles.spread()
    doomed, rows = [], 0
    for model in models:
        chosen = model.slots_in(where)
        rows += next(view.panes.read(model, [chosen], [span])).coverage().predictions
        # Records of panes that retention has taken may name slots that are free.
        doomed.append((model, set(chosen if where else range(formats.FIRST_SHARED))))
        _delete_tiles(view, model, set(chosen if where else model.slots.values()), *span)
        if not where:
            view.session.drop_batches(model.number, start, span[1])
        for key, copy in view.session.notes("reference").items():
            if not isinstance(copy, dict) or copy["model"] == model.name:
                first, last = copy["span"] if isinstance(copy, dict) else span
                if first < span[1] and span[0] < last:
                    view.session.drop_note("reference", key)
    if doomed:
        _delete_records(view, doomed, *span)
    for model in models:
        release_slots(view, model)
        if not where and span == _ALWAYS:
            catalog.drop_panes(model, *span)
            catalog.drop_model(model)
    catalog.accounts.counters["deleted_rows"] += rows
    return rows


def forget(view: View, ids: RowIds) -> int:
    """Returns how many of the ids the join held, for any task. Their predictions stop waiting."""
    counters, every, found_ids = view.catalog.accounts.counters, set[Any](), set[Any]()
    for task in view.tasks.names():
        keys = dict(zip(view.tasks.keys(task, ids).texts.tolist(), ids.texts.tolist(), strict=True))
        every.update(keys)
        for waiting in waiting_rows(view.session, set(keys)):
            held = view.join.look_up(waiting)
            found_ids.update(
                map(keys.get, waiting.ids[held.found.is_scored | held.found.is_labelled].tolist())
            )
            counters["expired_predictions"] += view.join.end_wait(held, held.is_live, formats.Kind.EXPIRED)
            counters["orphan_labels"] -= int(np.count_nonzero(held.found.is_labelled & ~held.found.is_scored))
            waiting.delete()
    if found_ids:
        for arrivals, _ in walk(view.session, 0):
            rewrite(view.session, arrivals, _without(every))
    _blank_messages(view, [str(key) for key in ids.texts.tolist()])
    counters["forgotten_ids"] += len(found_ids)
    return len(found_ids)


def _blank_messages(view: View, ids: list[str]) -> None:
    """Those that were set aside with one of the ids in them, as it is or as JSON escapes it."""
    if ids and (messages := view.session.read_log("set aside", 0, 2**62)):
        spellings = {
            each
            for key in ids
            for each in (key, json.dumps(key)[1:-1], json.dumps(key, ensure_ascii=False)[1:-1])
        }
        pattern = re.compile(rf"(?<!\d)(?:{'|'.join(map(re.escape, spellings))})(?!\d)".encode())
        for message in messages:
            if pattern.search(
                base64.b64decode(message["payload"]) + b" " + message["reason"].encode(errors="replace")
            ):
                view.session.put_record(
                    "set aside", {**message, "reason": "it held a forgotten id", "payload": ""}
                )
