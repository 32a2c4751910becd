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
from .base import Mergeable, check_same
from .guarded import Guarded
from .locks import new_lock
from .notebook import Displayed
from .query_totals import QueryTotals, checked_ks, column_of, measured

if TYPE_CHECKING:
    from typing_extensions import Self

LABEL_OPTIONS = ("pos_label", "ignore_index", "nan_policy")
_AT_K = {
    "precision_at": "precision",
    "recall_at": "recall",
    "mean_average_precision_at": "map",
    "ndcg_at": "ndcg",
    "hit_rate_at": "hit_rate",
}


class RankingAccumulator(Displayed, Guarded, Mergeable):
    """MAP, NDCG, MRR, hit rate, precision and recall, averaged over queries as trec_eval defines them.

    Use it for search and recommendation. Memory is constant and every result is exact. Queries without a
    relevant document are counted, and left out of every mean. Documents with equal scores are one threshold
    in AP; the other measures take the mean over all their orders.

    Args:
        ks: The cut-offs for the measures at k, up to 1,000 of them. Only these can be asked for later.
        pos_label, ignore_index, nan_policy: As in `PRAccumulator`.
        graded: Whether `y_true` holds relevance grades instead of two labels. Any grade above 0 is relevant,
            and NDCG uses the grade as the gain.

    Examples:
        >>> from streampr import RankingAccumulator
        >>> ranking = RankingAccumulator(ks=[1, 2])
        >>> ranking.update([[1, 0, 0], [0, 1, 0]], [[0.9, 0.5, 0.1], [0.8, 0.6, 0.2]])  # two queries
        >>> ranking.mean_average_precision(), ranking.hit_rate_at(1), round(ranking.ndcg_at(2), 3)
        (0.75, 0.5, 0.815)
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
        """Remove all queries and keep the options."""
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
        """Add a batch of queries, each with all its documents. On an error, nothing is added.

        Args:
            y_true, y_score: The relevance and the score of each retrieved document. The shape
                `(queries, documents)` is a batch; `(n,)`, `(n, 1)` and `(1, n)` are one query. `y_true` may
                also be sparse, or a set of column numbers per query.
            n_relevant: Per query, the number of all its relevant documents, if some were not retrieved.
                With `query`, either a mapping by id or values in the order in which the queries first appear.
            query: The query id of each row, a whole number or text, for flat rows of several queries.
            mask: Booleans that are True for documents to leave out, such as padding or items already seen.
            unretrieved: Instead of `n_relevant`: per query, the grades of the relevant documents that were
                not retrieved. NDCG needs these with `graded=True`.
        """
        batch = queries.query_batch(self._options, y_true, y_score, n_relevant, query, mask, unretrieved)
        with self._lock:
            totals, labels = self._totals, self._labels.copy()
            for measures, omitted in measured(batch, labels, self._ks):
                totals = totals.plus(QueryTotals.of(measures, self._ks, omitted))
            self._totals, self._labels = totals, labels.copy()

    def merge(self, other: Self) -> Self:
        """Add the queries of `other`, which is unchanged, and return this accumulator.

        `ks`, `pos_label` and `graded` must match.
        """
        if not isinstance(other, RankingAccumulator):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        check_same("ks", self._ks, other._ks)
        check_same("pos_label", self._options.pos_label, other._options.pos_label)
        check_same("graded", self._graded, other._graded)
        with self._lock:
            self._totals = self._totals.plus(other._totals)
        return self

    @property
    def ks(self) -> tuple[int, ...]:
        """The cut-offs, in ascending order."""
        return self._ks

    @property
    def n_queries(self) -> int:
        """The number of queries in the means: those with a relevant document."""
        return self._totals.queries

    @property
    def n_queries_without_relevant(self) -> int:
        """The number of queries without a relevant document, which are left out of the means."""
        return self._totals.without_relevant

    @property
    def n_omitted(self) -> int:
        """The number of documents that `nan_policy="omit"` has skipped."""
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
        """MAP: the mean of each query's average precision.

        Args:
            k: One of `ks`. Only the top k documents then add to a query's sum, which is still divided by the
                number of all its relevant documents, as in trec_eval's `map_cut`.
        """
        return self._mean("map", k)

    def ndcg_at(self, k: int) -> float:
        """NDCG at `k`, one of `ks`: the sum of grade / log2(rank + 1), as a share of the best possible."""
        return self._mean("ndcg", k)

    def mean_reciprocal_rank(self, k: int | None = None) -> float:
        """MRR: the mean of one over the rank of each query's first relevant document.

        Args:
            k: One of `ks`. A query then counts as 0 if its top k has no relevant document.
        """
        return self._mean("mrr", k)

    def hit_rate_at(self, k: int) -> float:
        """The share of queries with a relevant document in the top `k`, one of `ks`."""
        return self._mean("hit_rate", k)

    def r_precision(self) -> float:
        """The mean precision in the top R, where R is the query's number of relevant documents."""
        return self._mean("r_precision")

    def precision_at(self, k: int) -> float:
        """The mean share of the top `k`, one of `ks`, that is relevant. A shorter list also divides by k."""
        return self._mean("precision", k)

    def recall_at(self, k: int) -> float:
        """The mean share of a query's relevant documents that is in its top `k`, one of `ks`."""
        return self._mean("recall", k)

    def interpolated_precision(self) -> Floats:
        """Eleven values, for recall 0, 0.1, ... 1: the mean of the best precision at that recall or more."""
        return self._holding("interpolated precision", ranking.AP, 4).means()[ranking.INTERPOLATED]

    def confidence_interval(self, metric: str = "map", confidence: float = 0.95) -> Interval:
        """A `(lower, upper)` interval for a measure's mean in the population that the queries come from.

        Args:
            metric: `"map"`, `"mrr"` or `"r_precision"`; or `map`, `ndcg`, `mrr`, `hit_rate`, `precision` or
                `recall` with one of `ks`, as in `"ndcg@10"`.
            confidence: The chance that such an interval holds the true value.
        """
        confidence, place = arguments.inner_share(confidence, "confidence"), column_of(metric, self._ks)
        totals = self._holding(f"the interval of {metric}", ranking.all_columns(self._ks) - 1, 4)
        return means.mean_interval(totals.sums[place], totals.squares[place], totals.queries, confidence)

    def summary(self) -> dict[str, Any]:
        """All measures and counts, in a dict that `json.dumps` accepts. An undefined value is `None`.

        A measure at k, such as `ndcg_at`, is a dict with the cut-offs, as text, for keys.
        """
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
        header = {"ks": self._ks, **{name: getattr(self._options, name) for name in LABEL_OPTIONS}}
        if totals.squares or self._graded:
            header |= {"graded": self._graded, "measures": len(totals.sums)}
        return header, totals.encode()

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        fields = {"ks", *LABEL_OPTIONS}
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
