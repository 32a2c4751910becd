"""``QueryTotals``: what measured queries leave behind.

docs/reference/state-format.md gives the stored layout.
"""

from __future__ import annotations

import math
import operator
import struct
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats, Reader, require
from .._input import BinaryLabels, queries, whole_number
from .._measures import means, ranking

MAX_KS = 1_000
_SUM_BYTES, _SQUARE_BYTES = 24, 16
_COUNTS = struct.Struct("<5Q")


def checked_ks(values: Any) -> tuple[int, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputTypeError(f"ks is {values!r}: it must be a sequence of whole numbers, such as [10]")
    ks = [whole_number(k, "a k in ks", 1, queries.MAX_DOCUMENTS) for k in islice(values, MAX_KS + 1)]
    if len(ks) > MAX_KS:
        raise InputValueError(f"ks has more than {MAX_KS:,} values")
    return tuple(sorted(set(ks)))


def plus(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """Of the measures that both have."""
    return tuple(map(operator.add, first, second))


def pack_squares(squares: Iterable[int]) -> bytes:
    return b"".join(each.to_bytes(_SQUARE_BYTES, "little") for each in squares)


def read_squares(body: Reader, count: int, n_queries: int) -> tuple[int, ...]:
    squares = tuple(int.from_bytes(body.take(_SQUARE_BYTES), "little") for _ in range(count))
    require(
        max(squares, default=0) <= n_queries * means.SQUARE_UNIT,
        "a sum of squares exceeds what its queries can give",
    )
    return squares


class QueryTotals(NamedTuple):
    """Those of format 1 have only its measures and no squares, and so has any sum with them."""

    sums: tuple[int, ...]
    squares: tuple[int, ...]
    queries: int = 0
    without_relevant: int = 0
    relevant: int = 0
    relevant_retrieved: int = 0
    omitted: int = 0

    @classmethod
    def empty(cls, ks: tuple[int, ...]) -> QueryTotals:
        zeros = (0,) * ranking.all_columns(ks)
        return cls(zeros, zeros)

    @classmethod
    def of(cls, measures: ranking.QueryMeasures, ks: tuple[int, ...], omitted: int) -> QueryTotals:
        values, relevant, retrieved = measures
        count = int(np.count_nonzero(relevant))
        sums, squares = means.exact_sums(values)
        counts = count, len(values) - count, sum(relevant.tolist()), int(retrieved.sum()), omitted
        return cls(sums, squares if len(sums) == ranking.all_columns(ks) else (), *counts)

    def plus(self, other: QueryTotals) -> QueryTotals:
        counts = plus(self[2:], other[2:])
        if max(counts) >= 2**64:
            raise InputValueError("the count of queries or documents would reach 2**64")
        return QueryTotals(plus(self.sums, other.sums), plus(self.squares, other.squares), *counts)

    def means(self) -> Floats:
        return np.array(
            [total / (self.queries * means.UNIT) if self.queries else math.nan for total in self.sums]
        )

    def encode(self) -> bytes:
        sums = b"".join(total.to_bytes(_SUM_BYTES, "little") for total in self.sums)
        return _COUNTS.pack(*self[2:]) + sums + pack_squares(self.squares)

    @classmethod
    def decode(cls, body: Reader, ks: tuple[int, ...], is_first_format: bool) -> QueryTotals:
        counts = body.unpack(_COUNTS)
        width = ranking.first_columns(ks) if is_first_format else ranking.all_columns(ks)
        sums = tuple(int.from_bytes(body.take(_SUM_BYTES), "little") for _ in range(width))
        totals = cls(sums, read_squares(body, 0 if is_first_format else width, counts[0]), *counts)
        possible = (
            max(totals.queries, totals.relevant_retrieved)
            <= totals.relevant
            <= totals.queries * queries.MAX_DOCUMENTS
        )
        require(possible, "its counts of queries and documents disagree")
        require(
            max(sums) <= min(totals.queries, totals.relevant_retrieved) * means.UNIT,
            "a sum exceeds what its queries can give",
        )
        falling, rising = (
            list(sums[ranking.INTERPOLATED]),
            [sums[ranking.columns(ks)[f"recall@{k}"]] for k in ks],
        )
        in_order = falling == sorted(falling, reverse=True) and rising == sorted(rising)
        require(in_order, "its precision rises with recall, or its recall falls with k")
        return totals if totals.queries else cls(*cls.empty(ks)[:2], *counts)


def measured(
    batch: queries.QueryBatch, labels: BinaryLabels, ks: tuple[int, ...]
) -> Iterator[tuple[ranking.QueryMeasures, int]]:
    """The measures of the batch's queries, some at a time, and the documents omitted among them."""
    for first, some, omitted in batch.portions(labels):
        measures = ranking.measure_queries(some, ks)
        if some.relevant is not None:
            known = measures.retrieved + (np.diff(some.unretrieved[1]) if some.unretrieved else 0)
            if (wrong := np.flatnonzero(some.relevant < known)).size:
                raise InputValueError(
                    f"n_relevant is {some.relevant[wrong[0]]}{batch.name(first + wrong[0])}, but y_true has "
                    f"{known[wrong[0]]} relevant documents: it must count them all, retrieved or not"
                )
            if some.grades is not None and (some.relevant > known).any():
                warnings.warn(
                    "n_relevant counts documents whose grades are unknown. They are taken to have grade 1, "
                    "so NDCG may be too high: pass their grades as unretrieved=",
                    stacklevel=4,
                )
        yield measures, omitted


def column_of(measure: Any, ks: tuple[int, ...]) -> int:
    place = ranking.columns(ks).get(measure) if isinstance(measure, str) else None
    if place is None:
        raise InputValueError(
            f"the measure is {measure!r:.80}: it must be 'map', 'mrr' or 'r_precision'; or 'map', 'ndcg', "
            "'mrr', 'hit_rate', 'precision' or 'recall' with a cut-off, as in 'ndcg@10'. Only "
            f"ks={ks!r:.200} are kept"
        )
    return place
