"""Sparse labels, and the ranking of each row's labels."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score

from streampr import InputError, MultilabelPRAccumulator, RankingAccumulator

rng = np.random.default_rng(0)
LABELS, SCORES = rng.random((40, 9)) < 0.2, rng.random((40, 9)).round(1)
INDICES = [np.flatnonzero(row).tolist() for row in LABELS]


def fed(labels, scores=SCORES, **options):
    accumulator = MultilabelPRAccumulator(scores.shape[1], **options)
    accumulator.update(labels, scores)
    return accumulator


@pytest.mark.parametrize(
    "labels",
    [
        sparse.csr_matrix(LABELS),
        sparse.csc_array(LABELS * 1.0),
        sparse.coo_array(LABELS * 1),
        INDICES,
        [set(row) for row in INDICES],
        [np.array(row[::-1], int) for row in INDICES],
        pd.Series(INDICES),
        pl.Series(INDICES, dtype=pl.List(pl.Int32)),
        pa.array(INDICES),
    ],
)
def test_every_form_counts_as_the_dense_one(kernel, labels):
    assert fed(labels, ks=[2]).to_bytes() == fed(LABELS, ks=[2]).to_bytes()
    assert fed(labels) == fed(LABELS)


def test_rankings_take_sparse_grades():
    dense, compressed = RankingAccumulator(graded=True), RankingAccumulator(graded=True)
    dense.update(LABELS * np.arange(9), SCORES)
    compressed.update(sparse.csr_array(LABELS * np.arange(9)), SCORES)
    assert dense == compressed


def test_a_large_batch_is_never_dense():
    labels, scores = (
        sparse.eye_array(4000, 10_000, format="csr"),
        np.broadcast_to(np.float32(0.5), (4000, 10_000)),
    )
    tracemalloc.start()
    accumulator = fed(labels, scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < labels.shape[0] * labels.shape[1] / 2 and accumulator[3999].n_positive == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0], [9]], "index 9 at row 1"),
        ([[0], [-1]], "index -1 at row 1"),
        ([[0, 1, 0], [1, 0, 0]], "neither 9 labels"),
        ([[0, 1], [1, 0]], "neither 9 labels"),
        ([["a"], []], "whole numbers"),
        ([{0: 1, 1: 0}, {3: 1}], "whole numbers"),
        (sparse.csr_array(np.eye(2, 8)), "shape"),
        (sparse.csr_array(np.eye(2, 9) * 2), "y_true is 2.* at row 0, column 0"),
    ],
)
@pytest.mark.parametrize("ks", [None, [1]])
def test_bad_labels_change_nothing(labels, message, ks):
    accumulator = MultilabelPRAccumulator(9, ks=ks)
    with pytest.raises(InputError, match=message):
        accumulator.update(labels, SCORES[:2])
    assert accumulator == MultilabelPRAccumulator(9, ks=ks)


def test_the_means_over_rows():
    total = fed(LABELS[:1], SCORES[:1], ks=[9]) + pickle.loads(
        pickle.dumps(fed(LABELS[1:], SCORES[1:], ks=[9]))
    )
    some = LABELS.any(axis=1)
    expected = average_precision_score(LABELS[some], SCORES[some], average="samples")
    lower, upper = total.average_precision_bounds("samples")
    assert total.average_precision("samples") == pytest.approx(expected) and lower <= expected <= upper
    assert (
        total.precision_at(9)
        == pytest.approx(LABELS[some].mean())
        == total.metrics()["samples/precision_at/9"]
    )
    assert total == fed(LABELS, ks=[9]) and total.average_precision() == fed(LABELS).average_precision()
    for call, message in (
        (lambda: fed(LABELS).precision_at(1), "with ks"),
        (lambda: total + fed(LABELS), "different ks"),
        (lambda: total.update(LABELS, SCORES, np.ones(40)), "unweighted"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    total.reset()
    assert total == MultilabelPRAccumulator(9, ks=[9])
