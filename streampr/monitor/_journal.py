"""The records of the journal, and the sorting of entries by where they belong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._histogram import grid
from ._backend import Part, formats

Keys = NDArray[np.int64]
Entries = NDArray[Any]


def runs(keys: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal keys starts, and where the last one ends."""
    return np.append(grid.run_starts(keys), len(keys))


def by_key(keys: NDArray[Any], entries: Entries) -> Iterator[tuple[int, memoryview]]:
    """Each key that there is, and the bytes of its entries."""
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        keys, entries = keys[order], entries.take(order)
    if len(keys):
        edges, data = runs(keys), entries.view(np.uint8).data
        ends = (edges * entries.itemsize).tolist()
        yield from zip(
            keys[edges[:-1]].tolist(), map(data.__getitem__, map(slice, ends, ends[1:])), strict=True
        )


def loose_records(
    records: list[tuple[int, memoryview]], start: int, stop: int
) -> Iterator[tuple[Keys, Entries]]:
    """The tiles and entries of these panes, for each form that the records have."""
    for form in (formats.PLAIN, formats.WEIGHTED):
        dtype = formats.ENTRY[form]
        halves = [(data, len(data) // (8 + dtype.itemsize) * 8) for each, data in records if each == form]
        if halves:
            tiles = np.frombuffer(b"".join([data[:size] for data, size in halves]), "<i8")
            entries = np.frombuffer(b"".join([data[size:] for data, size in halves]), dtype)
            panes = formats.time_of(tiles)
            rows = np.flatnonzero((panes >= start) & (panes < stop))
            if len(rows):
                yield (tiles, entries) if len(rows) == len(tiles) else (tiles[rows], entries.take(rows))


def folded_records(records: list[tuple[int, memoryview]], start: int, stop: int) -> Iterator[Part]:
    for form, data in records:
        if form == formats.FOLDED:
            tile, binning = formats.JOURNAL_HEAD.unpack_from(data)
            if start <= formats.time_of(tile) < stop:
                yield tile, binning, form, data[formats.JOURNAL_HEAD.size :]


def own_parts(part: Part) -> Iterator[Part]:
    """A shared part as the parts of its slots' own tiles, or any other as it is."""
    tile, binning, form, data = part
    if form < formats.SHARED:
        yield part
    else:
        slots, entries = formats.unshare(tile, form, data)
        for own, piece in by_key(formats.with_slot(tile, slots), entries):
            yield own, binning, form - formats.SHARED, piece
