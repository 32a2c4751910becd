"""torchmetrics' retrieval metrics, measured by the ranking kernel in one call for all queries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from .._accumulators import retrieval
from .._errors import InputTypeError, InputValueError
from .._histogram import POSITIVE, SKIPPED, Floats
from .._input import BinaryLabels, Rules, checked_options, queries, whole_number
from .._measures import means, ranking
from ._metric import AccumulatorMetric

EmptyAction = Literal["neg", "pos", "skip", "error"]
Aggregation = Literal["mean", "median", "min", "max"] | Callable[..., Tensor]


def _rules(ignore_index: int | None) -> Rules:
    return Rules(checked_options(None, (), None, ignore_index, "raise"))


class _RetrievalMetric(AccumulatorMetric):
    higher_is_better = True
    plot_lower_bound, plot_upper_bound = 0.0, 1.0
    _MEASURE: ClassVar[str]

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        top_k: int | None = None,
        aggregation: Aggregation = "mean",
        *,
        whole_queries: bool = False,
        **kwargs: Any,
    ) -> None:
        if empty_target_action not in ("neg", "pos", "skip", "error"):
            raise InputValueError(
                f"empty_target_action is {empty_target_action!r}: it must be 'neg', 'pos', 'skip' or 'error'"
            )
        if not (aggregation in ("mean", "median", "min", "max") or callable(aggregation)):
            raise InputValueError(
                f"aggregation is {aggregation!r}: it must be 'mean', 'median', 'min', 'max' or a function"
            )
        if whole_queries and aggregation != "mean":
            raise InputValueError("whole_queries=True keeps only a sum, so aggregation must be 'mean'")
        top_k = None if top_k is None else whole_number(top_k, "top_k", 1, queries.MAX_DOCUMENTS)
        _rules(ignore_index)
        super().__init__(
            retrieval.Retrieval(f"{self._MEASURE}@{top_k}" if whole_queries else "rows"), **kwargs
        )
        self.empty_target_action, self.ignore_index, self.top_k = empty_target_action, ignore_index, top_k
        self.aggregation, self.whole_queries = aggregation, whole_queries

    def update(self, preds: Tensor, target: Tensor, indexes: Tensor) -> None:
        """Add documents. If it raises an error, none of them has been added.

        Args:
            preds: Each document's score.
            target: Whether each is relevant; for NDCG, its grade. It has the shape of ``preds``.
            indexes: The whole number that identifies each one's query, in that shape too.
        """
        if not isinstance(indexes, Tensor) or indexes.is_floating_point() or indexes.is_complex():
            raise InputTypeError("indexes must be a tensor of whole numbers: the query of each row")
        batch = _rules(self.ignore_index).batch(target, preds)
        if tuple(indexes.shape) != batch.sources[1].shape:
            raise InputValueError(
                f"preds has shape {batch.sources[1].shape} and indexes has shape "
                f"{tuple(indexes.shape)}: they must be equal"
            )
        if not batch.n_rows:
            return
        labels = queries.Grades(None) if self._MEASURE == "ndcg" else BinaryLabels(None, 0)
        rows = batch.read(labels, 0, batch.n_rows)
        codes = rows.codes[:, 0]
        grades = labels.values[:, 0] if isinstance(labels, queries.Grades) else codes == POSITIVE
        columns = (
            indexes.numpy(force=True).reshape(-1).astype(np.int64, copy=False),
            rows.scores[:, 0],
            grades,
        )
        counted = codes != SKIPPED if codes.max() == SKIPPED else None
        documents = retrieval.Documents._make(
            each.copy() if counted is None else each[counted] for each in columns
        )
        if self.whole_queries:
            self.accumulator.add_whole(self._values(documents))
        else:
            self.accumulator.parts.append(documents)

    def _values(self, documents: retrieval.Documents) -> Floats:
        """For each query, NaN if nothing is relevant."""
        found, k = documents.as_queries(self._MEASURE == "ndcg"), self.top_k or queries.MAX_DOCUMENTS
        values, relevant, _ = ranking.measure_queries(found, (k,))
        by_name = {name.partition("@")[0]: values[:, place] for name, place in ranking.columns((k,)).items()}
        with np.errstate(invalid="ignore"):
            return np.where(relevant > 0, self._value(by_name, relevant, np.diff(found.edges)), np.nan)

    def _value(self, at_k: dict[str, Floats], relevant: Any, lengths: Any) -> Floats:
        return at_k[self._MEASURE]

    def compute(self) -> Tensor:
        """The mean, or other ``aggregation``, over the queries of all ranks. It is 0 if none counts."""
        count, empty, total = self.accumulator.whole
        values = self._values(self.accumulator.documents())
        action = self.empty_target_action
        if action == "error" and (empty or np.isnan(values).any()):
            raise InputValueError("a query has nothing relevant, and empty_target_action is 'error'")
        if self.whole_queries:
            counted = count + empty * (action != "skip")
            return self._as_result((total / means.UNIT + empty * (action == "pos")) / max(counted, 1))
        values = values[~np.isnan(values)] if action == "skip" else np.nan_to_num(values, nan=action == "pos")
        if self.aggregation == "mean" or not len(values):
            return self._as_result(values.sum() / max(len(values), 1))
        if callable(self.aggregation):
            return self.aggregation(self._as_result(values), dim=None)
        return getattr(torch, self.aggregation)(self._as_result(values))


class RetrievalMAP(_RetrievalMetric):
    """Mean average precision over queries.

    With ``top_k``, a query's sum is divided by its relevant documents in the top k, as in torchmetrics.
    trec_eval and ``RankingAccumulator`` divide by all of its relevant documents.

    Examples:
        >>> import torch
        >>> from streampr.torch import RetrievalMAP
        >>> scores, relevant = torch.tensor([0.9, 0.2, 0.8, 0.3]), torch.tensor([1, 0, 0, 1])
        >>> RetrievalMAP()(scores, relevant, indexes=torch.tensor([7, 7, 8, 8]))
        tensor(0.7500)
    """

    _MEASURE = "map"

    def _value(self, at_k: dict[str, Floats], relevant: Any, lengths: Any) -> Floats:
        # A tie at the cut-off may leave less than one hit expected, and the rest of the time the value is 0.
        return np.minimum(np.nan_to_num(at_k["map"] / at_k["recall"]) * at_k["hit_rate"], 1.0)


class RetrievalMRR(_RetrievalMetric):
    """Mean reciprocal rank: one over the rank of a query's first relevant document."""

    _MEASURE = "mrr"


class RetrievalNormalizedDCG(_RetrievalMetric):
    """Normalised discounted cumulative gain. Targets are the gains, and may not be negative."""

    _MEASURE = "ndcg"


class RetrievalRecall(_RetrievalMetric):
    """The share of a query's relevant documents that is in its top k."""

    _MEASURE = "recall"


class RetrievalHitRate(_RetrievalMetric):
    """The share of queries with a relevant document in the top k."""

    _MEASURE = "hit_rate"


class RetrievalPrecision(_RetrievalMetric):
    """The share of a query's top k documents that is relevant."""

    _MEASURE = "precision"

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        top_k: int | None = None,
        adaptive_k: bool = False,
        aggregation: Aggregation = "mean",
        *,
        whole_queries: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            empty_target_action, ignore_index, top_k, aggregation, whole_queries=whole_queries, **kwargs
        )
        self.adaptive_k = adaptive_k

    def _value(self, at_k: dict[str, Floats], relevant: Any, lengths: Any) -> Floats:
        if self.top_k and not self.adaptive_k:
            return at_k["precision"]
        return np.minimum(at_k["recall"] * relevant / np.minimum(lengths, self.top_k or np.inf), 1.0)


class RetrievalRPrecision(_RetrievalMetric):
    """Precision in the top R, where R is the query's number of relevant documents."""

    _MEASURE = "r_precision"

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        aggregation: Aggregation = "mean",
        *,
        whole_queries: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            empty_target_action, ignore_index, None, aggregation, whole_queries=whole_queries, **kwargs
        )
