"""The measures of each query in a batch, all between 0 and 1.

Documents of one score are a *tie*. A tie is one threshold in AP. Where a cut-off falls inside it, and in
NDCG and the reciprocal rank, it counts as the mean over its orders. Stored sums hold every bit of these, so
``_native/ranking.c`` rounds just as this does.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import POSITIVE, SKIPPED, Floats, store
from .areas import ELEVEN_RECALLS

Integers = NDArray[np.int64]

AP, INTERPOLATED = 0, slice(1, 12)
#: NDCG is not given past this rank, for want of a table of discounts.
MAX_RANK = 1 << 26
_AT_K = ("map", "ndcg", "hit_rate", "mrr")
_NONE = np.empty(0)


class Rankings(NamedTuple):
    """Checked documents in contiguous arrays. Query q has those from ``edges[q]`` to ``edges[q + 1]``."""

    codes: NDArray[np.uint8]
    scores: NDArray[np.floating]
    edges: Integers
    grades: Floats | None = None
    #: All relevant documents of each query, retrieved or not. By default, those that are known.
    relevant: Integers | None = None
    #: The grades of relevant documents that were not retrieved, and their edges.
    unretrieved: tuple[Floats, Integers] | None = None


class QueryMeasures(NamedTuple):
    values: Floats  # (queries, measures), as ``columns`` says. Zeros where nothing is relevant
    relevant: Integers
    retrieved: Integers


def first_columns(ks: tuple[int, ...]) -> int:
    """How many measures a state of format 1 has."""
    return INTERPOLATED.stop + 2 * len(ks)


def all_columns(ks: tuple[int, ...]) -> int:
    return first_columns(ks) + 2 + len(_AT_K) * len(ks)


@lru_cache(maxsize=16)
def columns(ks: tuple[int, ...]) -> dict[str, int]:
    """Where each measure lies, by a name such as ``"mrr"`` or ``"ndcg@10"``. The order is stored."""
    names = [f"{name}@{k}" for k in ks for name in ("precision", "recall")] + ["mrr", "r_precision"]
    names += [f"{name}@{k}" for k in ks for name in _AT_K]
    return {"map": AP, **{name: place for place, name in enumerate(names, INTERPOLATED.stop)}}


@lru_cache(maxsize=2)
def _discounts(bits: int) -> Floats:
    """The sum of 1 / log2(rank + 1) up to each rank. NumPy's own logarithm differs between processors."""
    logarithms = np.fromiter(map(math.log2, range(2, 2 + (1 << bits))), np.float64, 1 << bits)
    return np.concatenate([[0.0], np.cumsum(1 / logarithms)])


def measure_queries(queries: Rankings, ks: tuple[int, ...]) -> QueryMeasures:
    """A query with more relevant documents than ``relevant`` gets zeros, for the caller to refuse."""
    codes, scores, edges, grades, relevant, unretrieved = queries
    counts = np.empty((len(edges) - 1, 2), np.int64)
    counts[:, 0] = -1 if relevant is None else relevant
    values = np.empty((len(counts), all_columns(ks)))
    deepest = max(ks, default=1)
    if deepest > 1024:
        longest = np.diff(edges if unretrieved is None else edges + unretrieved[1]).max(initial=1)
        deepest = min(deepest, int(max(longest, counts[:, 0].max(initial=0))))
    discounts = _discounts(max((deepest - 1).bit_length(), 10) if deepest <= MAX_RANK else 10)
    if store.native:
        others, cuts = unretrieved or (_NONE, _NONE), np.array(ks, np.float64)
        # An empty array would say that there are no grades.
        gains = _NONE if grades is None else grades if len(grades) else np.ones(1)
        store.native.measure_queries(codes, scores, gains, edges, *others, cuts, discounts, counts, values)
    else:
        for query in range(len(counts)):
            _measure_query(queries, query, ks, discounts, counts[query], values[query])
    return QueryMeasures(values[:, : None if deepest <= MAX_RANK else first_columns(ks)], *counts.T)


def _measure_query(
    queries: Rankings, query: int, ks: tuple[int, ...], discounts: Floats, counts: Integers, out: Floats
) -> None:
    rows = slice(*queries.edges[query : query + 2])
    codes, scores = queries.codes[rows], queries.scores[rows]
    is_hit = codes == POSITIVE
    grades = np.ones(is_hit.sum()) if queries.grades is None else queries.grades[rows][is_hit]
    others = (
        queries.unretrieved[0][slice(*queries.unretrieved[1][query : query + 2])]
        if queries.unretrieved
        else _NONE
    )
    counts[:] = len(grades) + len(others) if counts[0] < 0 else counts[0], len(grades)
    out[:], relevant = 0, float(counts[0])
    if not len(grades) or relevant < len(grades) + len(others):
        return
    ordered = np.sort(-scores[codes < SKIPPED])
    tied, places, hits = np.unique(-scores[is_hit], return_inverse=True, return_counts=True)
    above, ends = (np.searchsorted(ordered, tied, side).astype(np.float64) for side in ("left", "right"))
    size, found = ends - above, np.cumsum(hits, dtype=np.float64)
    gain = np.array(list(map(math.fsum, np.split(grades[np.argsort(places)], np.cumsum(hits)[:-1]))))
    best = _NONE if queries.grades is None else -np.sort(-np.append(grades, others))

    def discounted(after: Any, last: Any) -> Floats:
        first, second = (np.minimum(each, len(discounts) - 1).astype(np.intp) for each in (after, last))
        return discounts[second] - discounts[first]

    precisions, gains = hits * found / ends, gain / size * discounted(above, ends)
    ideal = best * discounted(np.arange(len(best)) + 0.0, np.arange(len(best)) + 1.0)

    def top(k: float) -> tuple[float, float, float]:
        """The hits, the sum of their precisions and the discounted gain."""
        t = int(np.searchsorted(ends, k, "right"))
        sums = found[t - 1] if t else 0.0, math.fsum(precisions[:t]), math.fsum(gains[:t])
        if t == len(ends) or above[t] >= k:
            return sums
        share = hits[t] / size[t] * (k - above[t])
        return (
            sums[0] + share,
            sums[1] + share * found[t] / ends[t],
            sums[2] + gain[t] / size[t] * discounted(above[t], k),
        )

    # The chance that the first tie's first places hold no hit, and the reciprocal rank that they earn.
    left = size[0] - np.arange(size[0] - hits[0] + 1)
    none = np.cumprod(np.append(1.0, (left - hits[0]) / left))
    reciprocal = np.cumsum(np.append(0.0, none[:-1] * hits[0] / left / (ends[0] - left + 1)))

    place = columns(ks)
    out[AP], out[place["mrr"]] = top(math.inf)[1] / relevant, reciprocal[-1]
    out[place["r_precision"]] = top(relevant)[0] / relevant
    envelope = np.maximum.accumulate((found / ends)[::-1])[::-1]
    out[INTERPOLATED] = np.append(envelope, 0.0)[np.searchsorted(found / relevant, ELEVEN_RECALLS)]
    for k in ks:
        in_top, precision, dcg = top(float(k))
        most = math.fsum(ideal[:k]) + discounted(min(k, len(best)), min(k, relevant))
        reached = int(min(max(k - above[0], 0), len(left)))
        figures = (
            in_top / k,
            in_top / relevant,
            precision / relevant,
            dcg / most,
            1 - none[reached],
            reciprocal[reached],
        )
        out[[place[f"{name}@{k}"] for name in ("precision", "recall", *_AT_K)]] = figures
    np.minimum(out, 1.0, out=out)
