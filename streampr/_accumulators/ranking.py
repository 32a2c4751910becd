"""``RankingAccumulator``: means over queries, in constant memory. Their order does not show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats, Reader, require
from .._input import (
    BinaryLabels,
    Label,
    NanPolicy,
    Options,
    arguments,
    checked_options,
    queries,
    whole_number,
)
from .._measures import Interval, defined, means, ranking, warn_undefined
from .base import Mergeable
from .guarded import Guarded
from .locks import new_lock
from .notebook import Displayed
from .query_totals import QueryTotals, checked_ks, column_of, measured

if TYPE_CHECKING:
    from typing_extensions import Self

_LABEL_OPTIONS = ("pos_label", "ignore_index", "nan_policy")
_AT_K = {
    "precision_at": "precision",
    "recall_at": "recall",
    "mean_average_precision_at": "map",
    "ndcg_at": "ndcg",
    "hit_rate_at": "hit_rate",
}


class RankingAccumulator(Displayed, Guarded, Mergeable):
    """MAP, NDCG, MRR, hit rate, precision and recall over a stream of queries, as trec_eval defines them.

    Nothing is binned: every result is exact. Documents with equal scores are one threshold in AP, and
    otherwise count as the mean over their orders. Queries with nothing relevant stay out of every mean, and
    are counted.

    Args:
        ks: Up to 1,000 cut-offs, for the measures at k.
        graded: Whether ``y_true`` holds grades, which are NDCG's gains. Any grade above 0 is relevant.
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
        graded: bool = False,
    ) -> None:
        if not isinstance(graded, bool):
            raise InputTypeError(f"graded is {graded!r}: it must be True or False")
        if graded and pos_label is not None:
            raise InputValueError(
                "pos_label does not go with graded=True, where every grade above 0 is relevant"
            )
        self._ks, self._graded = checked_ks(ks), graded
        self._options = checked_options(None, (), pos_label, ignore_index, nan_policy)
        self._lock = new_lock()
        self.reset()

    def reset(self) -> None:
        """Forget every query and keep the options."""
        labels = (queries.Grades if self._graded else BinaryLabels)(self._options.pos_label)
        with self._lock:
            self._totals, self._labels = QueryTotals.empty(self._ks), labels

    def update(
        self,
        y_true: Any,
        y_score: Any,
        n_relevant: Any = None,
        *,
        query: Any = None,
        mask: Any = None,
        unretrieved: Any = None,
    ) -> None:
        """Add whole queries: all of them or, on an error, none.

        Args:
            y_true, y_score: The relevance and the score of each retrieved document. ``(n,)``, ``(n, 1)`` and
                ``(1, n)`` are one query, and ``(queries, documents)`` is a batch.
            n_relevant: For each query, all its relevant documents, retrieved or not; those that were not are
                false negatives. With ``query``, a mapping by id, or in the order of the queries' first rows.
            query: For flat rows of several queries, each row's id: a whole number or text.
            mask: Booleans, True for documents to leave out, such as padding or items already seen.
            unretrieved: In place of ``n_relevant``, the grades of each query's documents that were not
                retrieved, which NDCG needs.
        """
        batch = queries.query_batch(self._options, y_true, y_score, n_relevant, query, mask, unretrieved)
        with self._lock:
            totals, labels = self._totals, self._labels.copy()
            for measures, omitted in measured(batch, labels, self._ks):
                totals = totals.plus(QueryTotals.of(measures, self._ks, omitted))
            self._totals, self._labels = totals, labels.copy()

    def merge(self, other: Self) -> Self:
        """Add the queries of ``other``, which is unchanged. ``ks``, ``pos_label``, ``graded`` must match."""
        if not isinstance(other, RankingAccumulator):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        mine, theirs = ((each._ks, each._options.pos_label, each._graded) for each in (self, other))
        if mine != theirs:
            raise InputValueError(
                f"cannot merge accumulators with different ks, pos_label or graded: {mine} and {theirs}"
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

    def _holding(self, measure: str, place: int, stacklevel: int) -> QueryTotals:
        totals = self._totals
        if place >= len(totals.sums):
            raise InputValueError(
                f"{measure} was not kept: some of these queries come from a state of format version 1, "
                f"which did not have it, or need ranks beyond {ranking.MAX_RANK:,}"
            )
        if not totals.queries:
            warn_undefined(
                f"{measure} is undefined, as no query has a relevant document; returning NaN", stacklevel
            )
        return totals

    def _mean(self, name: str, k: int | None = None) -> float:
        if k is not None and whole_number(k, "k", 1) not in self._ks:
            raise InputValueError(f"k is {k!r}, but only ks={self._ks!r:.200} are kept: add it to ks")
        name = name if k is None else f"{name}@{int(k)}"
        place = column_of(name, self._ks)
        return float(self._holding(name, place, 5).means()[place])

    def mean_average_precision(self, k: int | None = None) -> float:
        """The mean over queries of their step AP. With ``k``, only the top k documents add to it, and the
        divisor is still all relevant ones."""
        return self._mean("map", k)

    def ndcg_at(self, k: int) -> float:
        """The mean of the top k's gain, each grade over log2(rank + 1), as a share of the best possible."""
        return self._mean("ndcg", k)

    def mean_reciprocal_rank(self, k: int | None = None) -> float:
        """The mean of one over the rank of the first relevant document, or of 0 if none is in the top k."""
        return self._mean("mrr", k)

    def hit_rate_at(self, k: int) -> float:
        """The share of queries with a relevant document in the top k."""
        return self._mean("hit_rate", k)

    def r_precision(self) -> float:
        """The mean precision in the top R, where R is the query's number of relevant documents."""
        return self._mean("r_precision")

    def precision_at(self, k: int) -> float:
        """The mean of the relevant documents in the top k over k, also where fewer were retrieved."""
        return self._mean("precision", k)

    def recall_at(self, k: int) -> float:
        """The mean share of a query's relevant documents that is in its top k."""
        return self._mean("recall", k)

    def interpolated_precision(self) -> Floats:
        """For recall 0, 0.1, ... 1, the mean of each query's best precision at that recall or beyond."""
        return self._holding("interpolated precision", ranking.AP, 4).means()[ranking.INTERPOLATED]

    def confidence_interval(self, metric: str = "map", confidence: float = 0.95) -> Interval:
        """For the mean of the population that the queries were drawn from.

        ``metric`` is ``"map"``, ``"mrr"`` or ``"r_precision"``; or one of ``map``, ``ndcg``, ``mrr``,
        ``hit_rate``, ``precision`` and ``recall`` with a cut-off, as in ``"ndcg@10"``.
        """
        confidence, place = arguments.inner_share(confidence, "confidence"), column_of(metric, self._ks)
        totals = self._holding(f"the interval of {metric}", ranking.all_columns(self._ks) - 1, 4)
        return means.mean_interval(totals.sums[place], totals.squares[place], totals.queries, confidence)

    def summary(self) -> dict[str, Any]:
        """Every figure, as a dict that ``json.dumps`` takes. What is undefined or not kept is None."""
        totals, places = self._totals, ranking.columns(self._ks)
        found = [defined(mean) for mean in totals.means().tolist()] + [None] * len(places)
        return {
            "mean_average_precision": found[ranking.AP],
            "mean_reciprocal_rank": found[places["mrr"]],
            "r_precision": found[places["r_precision"]],
            **{key: {str(k): found[places[f"{name}@{k}"]] for k in self._ks} for key, name in _AT_K.items()},
            "interpolated_precision": found[ranking.INTERPOLATED],
            "n_queries": totals.queries,
            "n_queries_without_relevant": totals.without_relevant,
            "n_relevant": totals.relevant,
            "n_relevant_retrieved": totals.relevant_retrieved,
            "n_omitted": totals.omitted,
        }

    def __repr__(self) -> str:
        totals = self._totals
        return f"<{type(self).__name__}: MAP {totals.means()[ranking.AP]:.6g}, {totals.queries:,} queries>"

    def __eq__(self, other: object) -> bool:
        """By the options, and the measures that both have kept."""
        if not isinstance(other, RankingAccumulator):
            return super().__eq__(other)
        mine, theirs = ((each._ks, each._options, each._graded, each._totals[2:]) for each in (self, other))
        pairs = zip(self._totals[:2], other._totals[:2], strict=True)
        return mine == theirs and all(a[: len(b)] == b[: len(a)] for a, b in pairs)

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        totals = self._totals
        header = {"ks": self._ks, **{name: getattr(self._options, name) for name in _LABEL_OPTIONS}}
        if totals.squares or self._graded:
            header |= {"graded": self._graded, "measures": len(totals.sums)}
        return header, totals.encode()

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        fields = {"ks", *_LABEL_OPTIONS}
        require(header.keys() in (fields, {*fields, "graded", "measures"}), "its header has the wrong fields")
        count = header.pop("measures", None)
        accumulator = cls(**header)
        ks = accumulator._ks
        require(list(ks) == list(header["ks"]), "its ks are out of order")
        require(
            count in (None, ranking.first_columns(ks), ranking.all_columns(ks)),
            "its count of measures is impossible",
        )
        accumulator._totals = QueryTotals.decode(body, ks, count != ranking.all_columns(ks))
        return accumulator


def parts_of(accumulator: RankingAccumulator) -> tuple[Options, BinaryLabels, QueryTotals]:
    """The options, a copy of the guard against a third label, and the totals."""
    with accumulator._lock:
        return accumulator._options, accumulator._labels.copy(), accumulator._totals


def with_totals(accumulator: RankingAccumulator, totals: QueryTotals) -> RankingAccumulator:
    """A copy that holds these totals in place of its own."""
    twin = accumulator.copy()
    twin._totals = totals
    return twin
