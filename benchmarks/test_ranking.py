"""MAP and NDCG@10 in batches, against a NumPy version, pytrec_eval and torchmetrics."""

import numpy as np
import pytest

from benchmarks.figures import race
from streampr import MultilabelPRAccumulator, RankingAccumulator

DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def problem(queries, documents, relevant):
    """Positive float32 scores, and about so many relevant documents a query."""
    rng = np.random.default_rng(0)
    labels = rng.random((queries, documents), np.float32) < relevant / documents
    labels[:, 0] = True
    return labels, rng.standard_normal(labels.shape, np.float32) + labels * np.float32(1.5) + 10


def batches(size, *arrays):
    return (tuple(each[start : start + size] for each in arrays) for start in range(0, len(arrays[0]), size))


def ours(size, *arrays):
    accumulator = RankingAccumulator(ks=[10])
    for labels, scores, *mask in batches(size, *arrays):
        accumulator.update(labels, scores, mask=mask[0] if mask else None)
    return accumulator.mean_average_precision(), accumulator.ndcg_at(10)


def by_argsort(size, *arrays):
    sums = np.zeros(2)
    for labels, scores, *mask in batches(size, *arrays):
        if mask:
            labels, scores = labels & ~mask[0], np.where(mask[0], -np.inf, scores)
        hits = np.take_along_axis(labels, np.argsort(-scores, axis=1), 1)
        found = hits.cumsum(axis=1, dtype=np.float32)
        relevant = found[:, -1]
        ap = (found * hits / np.arange(1, hits.shape[1] + 1, dtype=np.float32)).sum(axis=1) / relevant
        ndcg = hits[:, :10] @ DISCOUNTS / DISCOUNTS.cumsum()[np.minimum(relevant, 10).astype(int) - 1]
        sums += ap.sum(), ndcg.sum()
    return tuple(sums / len(arrays[0]))


def test_long_lists(benchmark, report):
    import pytrec_eval

    labels, scores = problem(5000, 1000, 30)
    names = [str(document) for document in range(1000)]
    qrels = {str(query): {names[each]: 1 for each in np.flatnonzero(row)} for query, row in enumerate(labels)}
    run = {str(query): dict(zip(names, row, strict=True)) for query, row in enumerate(scores.tolist())}
    assert ours(5000, labels, scores) == pytest.approx(by_argsort(5000, labels, scores), abs=1e-4)
    own, numpy, trec = race(
        benchmark,
        lambda: ours(5000, labels, scores),
        lambda: by_argsort(5000, labels, scores),
        lambda: pytrec_eval.RelevanceEvaluator(qrels, {"map", "ndcg_cut.10"}).evaluate(run),
        rounds=3,
    )
    report(
        "5,000 queries × 1,000 documents", numpy / own, "× NumPy", at_least=3, detail=f"{own * 1e3:.0f} ms"
    )
    report("the same, with its dicts ready", trec / own, "× pytrec_eval", at_least=20)


@pytest.mark.parametrize(("relevant", "dtype"), [(100, "float32"), (300, "float32"), (30, "float64")])
def test_harder_long_lists(benchmark, report, relevant, dtype):
    labels, scores = problem(5000, 1000, relevant)
    scores = scores + np.random.default_rng(1).random(scores.shape, dtype) / 1000
    own, numpy = race(benchmark, lambda: ours(5000, labels, scores), lambda: by_argsort(5000, labels, scores))
    report(
        f"5,000 × 1,000, {relevant} relevant, {dtype}", numpy / own, "× NumPy", detail=f"{own * 1e3:.0f} ms"
    )


def test_short_lists(benchmark, report):
    rows = problem(100_000, 100, 4)
    own, numpy = race(benchmark, lambda: ours(256, *rows), lambda: by_argsort(256, *rows))
    report(
        "100,000 users × 100 items, batches of 256",
        numpy / own,
        "× NumPy",
        at_least=2,
        detail=f"{own * 1e3:.0f} ms",
    )


def test_short_lists_in_torch(benchmark, report):
    """On a fifth of the users, as torchmetrics takes a minute over all."""
    import torch
    from torchmetrics import retrieval

    import streampr.torch

    labels, scores = problem(20_000, 100, 4)
    tensors = (
        *map(torch.from_numpy, (scores, labels)),
        torch.arange(len(labels))[:, None].expand(labels.shape),
    )

    def metrics(module):
        both = module.RetrievalMAP(), module.RetrievalNormalizedDCG(top_k=10)
        for batch in batches(256, *tensors):
            for metric in both:
                metric.update(*batch)
        return [metric.compute() for metric in both]

    own, classes, theirs = race(
        benchmark,
        lambda: ours(256, labels, scores),
        lambda: metrics(streampr.torch),
        lambda: metrics(retrieval),
        rounds=2,
    )
    report("20,000 users × 100 items, batches of 256", theirs / own, "× torchmetrics", at_least=50)
    report("the same with the two torch classes", theirs / classes, "× torchmetrics", at_least=50)


def test_whole_catalogue(benchmark, report):
    labels, scores = problem(4000, 20_000, 10)
    seen = np.random.default_rng(1).random(labels.shape, np.float32) < 0.005
    seen[:, 0] = False
    own, numpy = race(
        benchmark,
        lambda: ours(256, labels, scores, seen),
        lambda: by_argsort(256, labels, scores, seen),
        rounds=2,
    )
    report(
        "4,000 users × 20,000 items, seen items masked",
        numpy / own,
        "× NumPy",
        at_least=5,
        detail=f"{own * 1e3:.0f} ms",
    )


def test_ten_thousand_labels(benchmark, report):
    from scipy.sparse import csr_array

    labels, scores = problem(2048, 10_000, 5)
    dense = list(batches(256, labels, scores))
    sparse = [(csr_array(some), others) for some, others in dense]

    def counted(parts):
        accumulator = MultilabelPRAccumulator(10_000)
        for part in parts:
            accumulator.update(*part)
        return accumulator

    own, other = race(benchmark, lambda: counted(sparse), lambda: counted(dense))
    report("10,000 labels, sparse against dense", other / own, "× the speed", at_least=1)
    size, raw = counted(sparse).nbytes / 2**20, (labels.nbytes + scores.nbytes) / 2**20
    report(
        "its state at 2,048 rows, against the raw rows", size / raw, "×", at_most=1, detail=f"{size:.0f} MiB"
    )
