"""``Retrieval``: the state of a torch retrieval metric, whose queries may arrive in pieces.

It keeps the rows of queries that may still grow, and a sum over those that were promised whole.
docs/reference/state-format.md gives the stored layout.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats, Reader, grid, require
from .._measures import means, ranking
from .base import Mergeable

if TYPE_CHECKING:
    from typing_extensions import Self

_TOTALS = struct.Struct("<QQQ24s")  # rows; whole queries with and without something relevant; their sum
_STORED = ("<i8", "<f8", "<f8")


class Documents(NamedTuple):
    ids: NDArray[np.int64]
    scores: NDArray[np.floating]
    grades: NDArray[Any]

    def as_queries(self, graded: bool) -> ranking.Rankings:
        in_order = (self.ids[1:] >= self.ids[:-1]).all()
        order = slice(None) if in_order else np.argsort(self.ids, kind="stable")
        ids, scores, grades = (np.ascontiguousarray(each[order]) for each in self)
        edges = np.append(grid.run_starts(ids), len(ids)).astype(np.int64)
        return ranking.Rankings(
            (grades > 0).view(np.uint8), scores, edges, grades.astype(np.float64) if graded else None
        )


class Retrieval(Mergeable):
    """Its metric lets one thread at a time use it."""

    _KIND = "retrieval"

    def __init__(self, measure: str) -> None:
        #: What the sum is of, so that only its like is merged into it.
        self.measure = measure
        self.parts: list[Documents] = []
        self.whole = 0, 0, 0

    def add_whole(self, values: Floats) -> None:
        """A value for each query, NaN where nothing is relevant."""
        known = values[~np.isnan(values)]
        count, empty, total = self.whole
        self.whole = (
            count + len(known),
            empty + len(values) - len(known),
            total + means.exact_sums(known[:, None])[0][0],
        )

    def documents(self) -> Documents:
        none = Documents(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, bool))
        if len(self.parts) != 1:
            self.parts = [Documents(*map(np.concatenate, zip(none, *self.parts, strict=True)))]
        return self.parts[0]

    def merge(self, other: Self) -> Self:
        if not isinstance(other, Retrieval):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a retrieval metric")
        if other.measure != self.measure:
            raise InputValueError(f"cannot merge a state of {other.measure} into one of {self.measure}")
        count, empty, total = (a + b for a, b in zip(self.whole, other.whole, strict=True))
        self.parts, self.whole = self.parts + other.parts, (count, empty, total)
        return self

    def copy(self) -> Self:
        return type(self)(self.measure).merge(self)

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        documents, (count, empty, total) = self.documents(), self.whole
        columns = (each.astype(dtype).tobytes() for each, dtype in zip(documents, _STORED, strict=True))
        totals = _TOTALS.pack(len(documents.ids), count, empty, total.to_bytes(24, "little"))
        return {"measure": self.measure}, b"".join([totals, *columns])

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        require(
            header.keys() == {"measure"} and isinstance(header["measure"], str),
            "its header has the wrong fields",
        )
        rows, count, empty, total = body.unpack(_TOTALS)
        state = cls(header["measure"])
        state.whole = count, empty, int.from_bytes(total, "little")
        require(state.whole[2] <= count * means.UNIT, "its sum exceeds what its queries can give")
        ids, scores, grades = (
            np.frombuffer(body.take(8 * rows), dtype).astype(dtype[1:]) for dtype in _STORED
        )
        sound = (scores == scores) & ((grades == 0) | ((grades >= 1e-100) & (grades <= 1e100)))
        require(sound.all(), "a score or a grade is impossible")
        state.parts = [Documents(ids, scores, grades)]
        return state
