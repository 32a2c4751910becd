"""``PairedRankingAccumulator``: several rankers of the same queries, and whether they really differ."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Reader, require
from .._input import Label, NanPolicy, arguments, queries
from .._measures import Comparison, means, ranking
from .base import Mergeable, check_same
from .guarded import Guarded
from .locks import new_lock
from .notebook import Displayed
from .paired import checked_names
from .query_totals import QueryTotals, column_of, measured, pack_squares, plus, read_squares
from .ranking import LABEL_OPTIONS, RankingAccumulator, parts_of, with_totals

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_RANKERS = 32


class _Rankers(NamedTuple):
    totals: list[QueryTotals]
    #: For each pair of rankers, the sums of the queries' squared differences.
    squares: list[tuple[int, ...]]

    def plus(self, other: _Rankers) -> _Rankers:
        return _Rankers(
            list(map(QueryTotals.plus, self.totals, other.totals)),
            list(map(plus, self.squares, other.squares)),
        )


class PairedRankingAccumulator(Displayed, Guarded, Mergeable):
    """Compares rankers on the same queries, and says whether one is really better.

    The comparison is query by query, so it detects much smaller differences than separate confidence
    intervals do. `pair[name]` is a copy of one ranker's results, as a `RankingAccumulator`.

    Args:
        models: The names of 2 to 32 rankers.
        ks, pos_label, ignore_index, nan_policy, graded: As in `RankingAccumulator`.

    Examples:
        >>> from streampr import PairedRankingAccumulator
        >>> pair = PairedRankingAccumulator(["old", "new"])
        >>> for _ in range(30):
        ...     pair.update([1, 0], {"old": [0.4, 0.6], "new": [0.7, 0.3]})
        >>> result = pair.compare("old", "new", metric="mrr")
        >>> result.difference, result.p_value < 0.05
        (0.5, True)
    """

    _KIND = "paired ranking"

    def __init__(
        self,
        models: Sequence[str],
        *,
        ks: Sequence[int] = (1, 5, 10, 100),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        graded: bool = False,
    ) -> None:
        self._names = checked_names(models, MAX_RANKERS)
        self._blank = RankingAccumulator(
            ks=ks, pos_label=pos_label, ignore_index=ignore_index, nan_policy=nan_policy, graded=graded
        )
        self._graded = graded
        self._pairs = list(combinations(range(len(self._names)), 2))
        self._lock = new_lock()
        self.reset()

    def reset(self) -> None:
        """Remove all queries and keep the options."""
        with self._lock:
            self._options, self._labels, empty = parts_of(self._blank)
            self._rankers = _Rankers([empty] * len(self._names), [empty.squares] * len(self._pairs))

    def update(
        self,
        y_true: Any,
        y_score: Mapping[str, Any],
        n_relevant: Any = None,
        *,
        query: Any = None,
        mask: Any = None,
        unretrieved: Any = None,
    ) -> None:
        """Add a batch of queries as `RankingAccumulator.update` does, but with `y_score` a dict by ranker.

        If the rankers retrieved different documents, pass `y_true`, `query`, `mask` and `unretrieved` as such
        dicts too. Every ranker needs the same queries, in the same order.
        """
        if not isinstance(y_score, Mapping) or y_score.keys() != set(self._names):
            raise InputValueError(
                f"y_score must be a dict with the scores of each of {list(self._names)!r:.500}"
            )

        def own(value: Any, name: str) -> Any:
            return value[name] if isinstance(value, Mapping) and value.keys() == y_score.keys() else value

        batches = [
            queries.query_batch(
                self._options,
                own(y_true, name),
                y_score[name],
                n_relevant,
                *(own(each, name) for each in (query, mask, unretrieved)),
            )
            for name in self._names
        ]
        with self._lock:
            labels, ks = self._labels.copy(), self._blank.ks
            found = [list(measured(batch, labels, ks)) for batch in batches]
            if any(found):
                self._rankers, self._labels = self._rankers.plus(self._summed(batches, found)), labels.copy()

    def _summed(
        self, batches: list[queries.QueryBatch], found: list[list[tuple[ranking.QueryMeasures, int]]]
    ) -> _Rankers:
        ids = [(len(batch.edges), None if batch.ids is None else list(batch.ids)) for batch in batches]
        if any(each != ids[0] for each in ids):
            raise InputValueError(
                "the rankers have different queries: each needs the same ones, in one order"
            )
        if any(
            measures.values.shape[1] < ranking.all_columns(self._blank.ks)
            for each in found
            for measures, _ in each
        ):
            raise InputValueError(f"ks and the queries reach past rank {ranking.MAX_RANK:,}")
        whole = [
            ranking.QueryMeasures(*map(np.concatenate, zip(*(measures for measures, _ in each), strict=True)))
            for each in found
        ]
        for name, measures in zip(self._names, whole, strict=True):
            if (wrong := np.flatnonzero(measures.relevant != whole[0].relevant)).size:
                raise InputValueError(
                    f"{self._names[0]!r} has {whole[0].relevant[wrong[0]]} relevant "
                    f"documents{batches[0].name(wrong[0])} and "
                    f"{name!r} has {measures.relevant[wrong[0]]}: pass n_relevant, which counts them "
                    "all, retrieved or not"
                )
        omitted = [sum(count for _, count in each) for each in found]
        return _Rankers(
            [
                QueryTotals.of(measures, self._blank.ks, count)
                for measures, count in zip(whole, omitted, strict=True)
            ],
            [means.exact_sums(abs(whole[b].values - whole[a].values))[1] for a, b in self._pairs],
        )

    def _place(self, name: str) -> int:
        if name not in self._names:
            raise InputValueError(f"there is no ranker {name!r:.80}: they are {list(self._names)!r:.500}")
        return self._names.index(name)

    def __getitem__(self, name: str) -> RankingAccumulator:
        """A copy of one ranker's results."""
        return with_totals(self._blank, self._rankers.totals[self._place(name)])

    def _compared(self, a: int, b: int, metric: str, confidence: float) -> Comparison:
        (totals, squares), place = self._rankers, column_of(metric, self._blank.ks)
        squared = squares[self._pairs.index((min(a, b), max(a, b)))][place] if a != b else 0
        sums, names = (totals[a].sums[place], totals[b].sums[place]), (self._names[a], self._names[b])
        return means.compare_means(names, sums, squared, totals[a].queries, metric, confidence)

    def compare(
        self, baseline: str, candidate: str, *, metric: str = "map", confidence: float = 0.95
    ) -> Comparison:
        """Return the candidate's mean minus the baseline's, with a confidence interval and a p-value.

        It is a paired t-test over the queries that have a relevant document. Fewer than 25 give a warning.

        Args:
            baseline, candidate: Two of the rankers' names.
            metric, confidence: As in `RankingAccumulator.confidence_interval`.
        """
        result = self._compared(
            self._place(baseline),
            self._place(candidate),
            metric,
            arguments.inner_share(confidence, "confidence"),
        )
        if result.note:
            warnings.warn(result.note, stacklevel=2)
        return result

    def summary(self) -> dict[str, Any]:
        """A dict with each ranker's `summary()`, and the comparison of each one's MAP with the first's."""
        with self._lock:
            return {
                "n_queries": self._rankers.totals[0].queries,
                "models": {name: self[name].summary() for name in self._names},
                "comparisons": [
                    self._compared(0, other, "map", 0.95).as_dict() for other in range(1, len(self._names))
                ],
            }

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {list(self._names)!r:.200}, {self._rankers.totals[0].queries:,} "
            "queries>"
        )

    def merge(self, other: Self) -> Self:
        """Add the queries of `other` and return this accumulator. The rankers and options must match."""
        if not isinstance(other, PairedRankingAccumulator):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        check_same("models", self._names, other._names)
        self._blank.copy().merge(other._blank)  # which checks the options
        with self._lock:
            self._rankers = self._rankers.plus(other._rankers)
        return self

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        (totals, squares), options = self._rankers, self._options
        header = {"models": self._names, "ks": self._blank.ks, "graded": self._graded}
        header |= {name: getattr(options, name) for name in LABEL_OPTIONS}
        return header, b"".join([*map(QueryTotals.encode, totals), *map(pack_squares, squares)])

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        accumulator = cls(**header)
        ks = accumulator._blank.ks
        require(len(header) == 6 and list(ks) == list(header["ks"]), "its header has the wrong fields")
        totals = [QueryTotals.decode(body, ks, False) for _ in accumulator._names]
        require(len({each.queries for each in totals}) == 1, "its rankers have different queries")
        squares = [read_squares(body, len(totals[0].sums), totals[0].queries) for _ in accumulator._pairs]
        accumulator._rankers = _Rankers(totals, squares)
        return accumulator
