"""``RankingAccumulator``: means over queries, in constant memory.

Each query's measures are added as whole multiples of 2^-128. Such sums are exact, so the bytes depend
only on which queries were seen. docs/format.md gives the stored layout.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats, Histogram, Reader, State, require
from .._input import BinaryLabels, Label, NanPolicy, Rules, Source, checked_options, whole_number
from .._measures import Counts, defined, ranking, warn_undefined
from .base import Mergeable
from .guarded import Guarded
from .intake import Intake
from .locks import new_lock
from .notebook import Displayed

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_KS = 1_000
MAX_DOCUMENTS = 2**53
_UNIT = 2**128
_SUM_BYTES = 24
_COUNTS = struct.Struct("<5Q")
_LABEL_OPTIONS = ("pos_label", "ignore_index", "nan_policy")


class _Totals(NamedTuple):
    sums: tuple[int, ...]
    queries: int = 0
    without_relevant: int = 0
    relevant: int = 0
    relevant_retrieved: int = 0
    omitted: int = 0

    def plus(self, other: _Totals) -> _Totals:
        total = _Totals(
            tuple(map(operator.add, self.sums, other.sums)), *map(operator.add, self[1:], other[1:])
        )
        if max(total[1:]) >= 2**64:
            raise InputValueError("the count of queries or documents would reach 2**64")
        return total

    def means(self) -> Floats:
        return np.array([total / (self.queries * _UNIT) if self.queries else math.nan for total in self.sums])


def _checked_ks(values: Any) -> tuple[int, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputTypeError(f"ks is {values!r}: it must be a sequence of whole numbers, such as [10]")
    ks = [whole_number(k, "a k in ks", 1, MAX_DOCUMENTS) for k in islice(values, MAX_KS + 1)]
    if len(ks) > MAX_KS:
        raise InputValueError(f"ks has more than {MAX_KS:,} values")
    return tuple(sorted(set(ks)))


def _looks_graded(labels: Source) -> bool:
    values = labels.read(0, labels.size)
    return values.dtype.kind in "iuf" and bool(np.isin(values, (2, 3, 4)).any())


class RankingAccumulator(Displayed, Guarded, Mergeable):
    """Mean average precision, and precision and recall at k, over a stream of queries.

    Nothing is binned: every result is exact. Documents with equal scores are one threshold in AP, and
    count in expectation at k. Queries with nothing relevant stay out of every mean, and are counted.

    Args:
        ks: Up to 1,000 cut-offs for ``precision_at`` and ``recall_at``.
        pos_label, ignore_index, nan_policy: As in ``PRAccumulator``.
    """

    _KIND = "ranking"

    def __init__(
        self,
        *,
        ks: Sequence[int] = (1, 5, 10, 100),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
    ) -> None:
        self._ks = _checked_ks(ks)
        self._options = checked_options(None, (), pos_label, ignore_index, nan_policy)
        self._nothing = _Totals((0,) * ranking.count_measures(self._ks))
        self._lock = new_lock()
        self.reset()

    def reset(self) -> None:
        """Forget every query and keep the options."""
        with self._lock:
            self._totals, self._labels = self._nothing, BinaryLabels(self._options.pos_label)

    def update(self, y_true: Any, y_score: Any, n_relevant: int | None = None) -> None:
        """Add one whole query: the relevance and the score of each document retrieved for it.

        ``n_relevant`` counts all its relevant documents, retrieved or not; those that were not are false
        negatives. By default all were retrieved. For graded relevance pass ``grades > 0``.
        """
        if n_relevant is not None:
            n_relevant = whole_number(n_relevant, "n_relevant", 0, MAX_DOCUMENTS)
        labels = Source(y_true, "y_true")
        if sum(length != 1 for length in labels.shape) > 1:
            raise InputValueError(f"y_true has shape {labels.shape}: update takes one query at a time")
        with self._lock:
            query = Intake(Rules(self._options), Histogram(None), self._labels)
            try:
                query.add(query.rules.batch(labels, y_score))
            except InputValueError as error:
                if self._options.pos_label is None and _looks_graded(labels):
                    raise InputValueError(f"{error}. For graded relevance, pass y_true > 0") from None
                raise
            added = self._totals_of(query.histogram.state(), n_relevant)
            self._totals, self._labels = self._totals.plus(added), query.labels

    def _totals_of(self, state: State, n_relevant: int | None) -> _Totals:
        found = int(state.positive.sum())
        relevant = found if n_relevant is None else n_relevant
        if relevant < found:
            raise InputValueError(
                f"n_relevant is {relevant}, but y_true has {found} relevant documents: "
                "it must count them all, retrieved or not"
            )
        if not relevant:
            return self._nothing._replace(without_relevant=1, omitted=state.omitted)
        measures = ranking.query_measures(Counts(state._replace(missed=float(relevant - found))), self._ks)
        sums = tuple(map(int, (measures * float(_UNIT)).tolist()))
        return _Totals(sums, 1, 0, relevant, found, state.omitted)

    def merge(self, other: Self) -> Self:
        """Add the queries of ``other``, which stays as it is. ``ks`` and ``pos_label`` must match."""
        if not isinstance(other, RankingAccumulator):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        mine, theirs = ((each._ks, each._options.pos_label) for each in (self, other))
        if mine != theirs:
            raise InputValueError(
                f"cannot merge accumulators with different ks or pos_label: {mine} and {theirs}"
            )
        with self._lock:
            self._totals = self._totals.plus(other._totals)
        return self

    @property
    def ks(self) -> tuple[int, ...]:
        """The cut-offs, ascending."""
        return self._ks

    @property
    def n_queries(self) -> int:
        """The queries in the means: those with something relevant."""
        return self._totals.queries

    @property
    def n_queries_without_relevant(self) -> int:
        """The queries that are left out of the means."""
        return self._totals.without_relevant

    @property
    def n_omitted(self) -> int:
        """The documents that ``nan_policy="omit"`` has skipped."""
        return self._totals.omitted

    def _means(self, measure: str) -> Floats:
        totals = self._totals
        if not totals.queries:
            warn_undefined(f"{measure} is undefined, as no query has a relevant document; returning NaN", 4)
        return totals.means()

    def _place(self, k: int) -> int:
        if whole_number(k, "k", 1) not in self._ks:
            raise InputValueError(f"k is {k!r}, but only ks={self._ks!r:.200} are kept: add it to ks")
        return self._ks.index(k)

    def mean_average_precision(self) -> float:
        """The mean over queries of their step AP."""
        return float(self._means("mean average precision")[ranking.AP])

    def precision_at(self, k: int) -> float:
        """The mean of the relevant documents in the top k over k, also where fewer were retrieved."""
        place = self._place(k)
        return float(self._means("precision at k")[ranking.PRECISIONS][place])

    def recall_at(self, k: int) -> float:
        """The mean share of a query's relevant documents that is in its top k."""
        place = self._place(k)
        return float(self._means("recall at k")[ranking.RECALLS][place])

    def interpolated_precision(self) -> Floats:
        """For recall 0, 0.1, ... 1, the mean of each query's best precision at that recall or beyond."""
        return self._means("interpolated precision")[ranking.INTERPOLATED]

    def summary(self) -> dict[str, Any]:
        """Every figure, as a dict that ``json.dumps`` takes. Undefined values are None."""
        totals = self._totals
        means = [defined(mean) for mean in totals.means().tolist()]
        ks = [str(k) for k in self._ks]
        return {
            "mean_average_precision": means[ranking.AP],
            "precision_at": dict(zip(ks, means[ranking.PRECISIONS], strict=True)),
            "recall_at": dict(zip(ks, means[ranking.RECALLS], strict=True)),
            "interpolated_precision": means[ranking.INTERPOLATED],
            "n_queries": totals.queries,
            "n_queries_without_relevant": totals.without_relevant,
            "n_relevant": totals.relevant,
            "n_relevant_retrieved": totals.relevant_retrieved,
            "n_omitted": totals.omitted,
        }

    def __repr__(self) -> str:
        totals = self._totals
        return f"<{type(self).__name__}: MAP {totals.means()[ranking.AP]:.6g}, {totals.queries:,} queries>"

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        totals = self._totals
        header = {"ks": self._ks, **{name: getattr(self._options, name) for name in _LABEL_OPTIONS}}
        sums = b"".join(total.to_bytes(_SUM_BYTES, "little") for total in totals.sums)
        return header, _COUNTS.pack(*totals[1:]) + sums

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        require(header.keys() == {"ks", *_LABEL_OPTIONS}, "its header has the wrong fields")
        accumulator = cls(**header)
        require(list(accumulator._ks) == list(header["ks"]), "its ks are out of order")
        counts = body.unpack(_COUNTS)
        sums = tuple(int.from_bytes(body.take(_SUM_BYTES), "little") for _ in accumulator._nothing.sums)
        totals = accumulator._totals = _Totals(sums, *counts)
        require(
            max(totals.queries, totals.relevant_retrieved)
            <= totals.relevant
            <= totals.queries * MAX_DOCUMENTS,
            "its counts of queries and documents disagree",
        )
        scoring = min(totals.queries, totals.relevant_retrieved)
        require(max(sums) <= scoring * _UNIT, "a sum exceeds what its queries can give")
        falling, rising = list(sums[ranking.INTERPOLATED]), list(sums[ranking.RECALLS])
        in_order = falling == sorted(falling, reverse=True) and rising == sorted(rising)
        require(in_order, "its precision rises with recall, or its recall falls with k")
        return accumulator
