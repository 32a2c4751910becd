"""Columns by name, with two kinds it does not store: ``proba[1]``, and a folder's ``country=DE``."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .names import listed_by_likeness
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
    lists = (items if len(items) == length else [text and f"list {text}"] * length for text, items in cells)
    return pa.array([item for items in lists for item in items], pa.string())


class NamedTable:
    def __init__(self, stored: FileTable, partition: Mapping[str, str]) -> None:
        self.stored, self.source = stored, stored.source
        self._constants = {name: value for name, value in partition.items() if name not in stored.names}
        self.names = [*stored.names, *self._constants]
        self._samples: dict[str, list[str]] = {}
        #: For ``proba[1]``: the stored column, the position, and the length of its lists.
        self._elements: dict[str, tuple[str, int, int]] = {}

    def _places(self, name: str) -> list[int]:
        exact = [place for place, own in enumerate(self.names) if own == name]
        key = spelling.name_key(name)
        return exact or [place for place, own in enumerate(self.names) if spelling.name_key(own) == key]

    def find(self, name: str, option: str | None = None) -> str:
        """The name as the file spells it. An exact one comes before one that differs in case or spaces."""
        if name not in self.names and (element := re.fullmatch(r"(.+)\[\d+\]", name)):
            for place in self._places(element[1]):
                self.elements(self.names[place])
        if self.names.count(name) == 1:
            return name
        if len(found := self._places(name)) == 1:
            return self.names[found[0]]
        places = " and ".join(str(place + 1) for place in found[:5])
        twice = f"columns {places} of {self.source} are both called {name!r}: rename one"
        absent = (
            f"{self.source} has no column {name!r}. Its columns are {listed_by_likeness(self.names, name)}"
        )
        raise InputValueError(f"{option}: " * bool(option) + (twice if found else absent))

    def elements(self, name: str) -> list[str]:
        """``name[0]``, ``name[1]`` and so on, if the column holds lists of one length above 1."""
        lengths = [len(_items(text)) for text in self.sample(name)[:20] if text]
        length = max(lengths, key=lengths.count, default=0)
        if name not in self.stored.names or not 1 < length <= MAX_COLUMNS:
            return []
        names, known = [f"{name}[{position}]" for position in range(length)], set(self.names)
        new = {each: (name, position, length) for position, each in enumerate(names) if each not in known}
        self._elements |= new
        self.names += new
        return names

    def sample(self, name: str) -> list[str]:
        """The first cells of a column that ``find`` gave."""
        if name in self._constants:
            return [self._constants[name]] * len(self.sample(self.names[0]))
        if name in self._elements:
            base, position, length = self._elements[name]
            cells = self.sample(base)[: max(20_000 // length, 5)]
            return ["".join(_items(text)[position : position + 1]) for text in cells]
        if name not in self._samples:
            self._samples[name] = self.stored.sample(self.names.index(name))
        return self._samples[name]

    def blocks(self, names: Sequence[str], numeric: Mapping[str, str]) -> Generator[Block]:
        bases = (self._elements.get(name, (name,))[0] for name in names if name not in self._constants)
        stored = list(dict.fromkeys(bases)) or self.names[:1]
        marks = {self.names.index(name): numeric[name] for name in stored if name in numeric}
        with closing(self.stored.blocks(list(map(self.names.index, stored)), marks)) as blocks:
            for block in blocks:
                rows, arrays, lists = len(block.arrays[0]), dict(zip(stored, block.arrays, strict=True)), {}
                for name in names:
                    if name in self._constants:
                        arrays[name] = pa.repeat(self._constants[name], rows)
                    elif name in self._elements:
                        base, position, length = self._elements[name]
                        if base not in lists:
                            lists[base] = _split(arrays[base], length)
                        arrays[name] = lists[base].take(arrow.from_numpy(np.arange(rows) * length + position))
                if rows:
                    yield block._replace(arrays=[arrays[name] for name in names])
