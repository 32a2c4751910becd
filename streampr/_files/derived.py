"""Columns by name, with two kinds it does not store: ``proba[1]``, and a folder's ``country=DE``."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .table import MAX_COLUMNS, Block, FileTable

_LIST = re.compile(r"[\w.]*\(?\[+([^\[\]]*)\]+(?:,[^\[\]]*)?\)?")


def _items(text: str) -> list[str]:
    """The items of "[0.4, 0.6]", "[0.4 0.6]" or "tensor([0.4, 0.6])"."""
    match = _LIST.fullmatch(text.strip())
    return match[1].replace(",", " ").split() if match else []


def _split(array: pa.Array, length: int) -> pa.Array:
    """All the items end to end, ``length`` for each cell. A cell of another length gives itself each time."""
    if (items := arrow.flattened(array, length)) is not None:
        return items
    cells = ((text, _items(text)) for text in arrow.texts(array))
    flat = [
        item
        for text, items in cells
        for item in (items if len(items) == length else [text and f"list {text}"] * length)
    ]
    return pa.array(flat, pa.string())


class DerivedTable(FileTable):
    def __init__(self, stored: FileTable, partition: Mapping[str, str]) -> None:
        self._stored = stored
        self.source, self.doubtful_points = stored.source, stored.doubtful_points
        self.typed = stored.typed
        self.names = list(stored.names)
        self._samples: dict[int, list[str]] = {}
        self._constants: dict[int, str] = {}
        #: For ``proba[1]``: the stored column, the position, and the length of its lists.
        self._elements: dict[int, tuple[int, int, int]] = {}
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._register(index, name)
        for name, value in partition.items():
            if name not in self._exact:
                self._constants[self._add(name)] = value

    def _register(self, index: int, name: str) -> None:
        self._exact.setdefault(name, []).append(index)
        self._folded.setdefault(spelling.name_key(name), []).append(index)

    def _add(self, name: str) -> int:
        self.names.append(name)
        self._register(len(self.names) - 1, name)
        return len(self.names) - 1

    def find(self, name: str, option: str | None = None) -> int:
        """An exact name comes first, and then one that differs in case or spaces."""
        if name not in self._exact and (element := re.fullmatch(r"(.+)\[\d+\]", name)):
            for index in self._folded.get(spelling.name_key(element[1]), []):
                self.elements(index)
        found = self._exact.get(name) or self._folded.get(spelling.name_key(name), [])
        if len(found) == 1:
            return found[0]
        prefix = f"{option}: " if option else ""
        if found:
            places = " and ".join(str(index + 1) for index in found[:5])
            raise InputValueError(
                f"{prefix}columns {places} of {self.source} are both called {name!r}: rename one"
            )
        raise InputValueError(
            f"{prefix}{self.source} has no column {name!r}. Its columns are {spelling.listed(self.names, 30)}"
        )

    def elements(self, column: int) -> list[str]:
        lengths = [len(_items(text)) for text in self.sample(column)[:20] if text]
        length = max(lengths, key=lengths.count, default=0)
        if column >= len(self._stored.names) or not 1 < length <= MAX_COLUMNS:
            return []
        names = [f"{self.names[column]}[{position}]" for position in range(length)]
        for position, name in enumerate(names):
            if name not in self._exact:
                self._elements[self._add(name)] = column, position, length
        return names

    def sample(self, column: int) -> list[str]:
        if column not in self._samples:
            if column in self._constants:
                self._samples[column] = [self._constants[column]] * len(self.sample(0))
            elif column in self._elements:
                stored, position, length = self._elements[column]
                cells = self.sample(stored)[: max(20_000 // length, 5)]
                self._samples[column] = ["".join(_items(text)[position : position + 1]) for text in cells]
            else:
                self._samples[column] = self._stored.sample(column)
        return self._samples[column]

    def blocks(self, columns: Sequence[int], numeric: Mapping[int, str]) -> Generator[Block]:
        bases = (self._elements.get(i, (i,))[0] for i in columns if i not in self._constants)
        stored = {column: index for index, column in enumerate(dict.fromkeys(bases))} or {0: 0}
        marks = {i: numeric[i] for i in stored if i in numeric}
        with closing(self._stored.blocks(list(stored), marks)) as blocks:
            for block in blocks:
                rows = len(block.arrays[0])
                arrays, lists = [], {}
                for column in columns:
                    if column in self._constants:
                        arrays.append(pa.repeat(self._constants[column], rows))
                    elif column in self._elements:
                        base, position, length = self._elements[column]
                        if base not in lists:
                            lists[base] = _split(block.arrays[stored[base]], length)
                        arrays.append(lists[base].take(np.arange(position, rows * length, length)))
                    else:
                        arrays.append(block.arrays[stored[column]])
                yield replace(block, arrays=arrays)
