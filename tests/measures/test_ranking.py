"""RankingAccumulator: its measures, its merge laws and its input."""

import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streampr
from streampr import PairedRankingAccumulator, PRAccumulator, RankingAccumulator, UndefinedMetricWarning
from tests.measures.samples import random_rows
from tests.oracle import average_precision_score
from tests.support import ROOT, need

QUERIES = [(y, scores, int(y.sum()) + seed % 3) for seed in range(30) for y, scores, _ in [random_rows(seed)]]


def ranked(queries, **options):
    acc = RankingAccumulator(**options)
    for query in queries:
        acc.update(*query)
    return acc


def test_map_equals_scikit_learns_with_unretrieved_documents_as_false_negatives():
    each = [average_precision_score(y, scores) * y.sum() / relevant for y, scores, relevant in QUERIES]
    assert ranked(QUERIES).mean_average_precision() == pytest.approx(np.mean(each), abs=1e-14)


def test_two_queries_by_hand():
    acc = ranked(
        [([1, 0, 1], [0.9, 0.6, 0.3], 4), ([0, 1], [2, 1]), ([0, 0], [2, 1]), ([], [])], ks=[5, 1, 2]
    )
    assert (acc.ks, acc.n_queries, acc.n_queries_without_relevant) == ((1, 2, 5), 2, 2)
    assert acc.mean_average_precision() == pytest.approx((5 / 12 + 1 / 2) / 2)
    assert [acc.precision_at(k) for k in acc.ks] == pytest.approx([0.5, 0.5, 0.3])
    assert [acc.recall_at(k) for k in acc.ks] == [0.125, 0.625, 0.75]
    assert acc.interpolated_precision() == pytest.approx([3 / 4] * 3 + [7 / 12] * 3 + [1 / 4] * 5)
    assert json.loads(json.dumps(acc.summary()))["recall_at"] == {"1": 0.125, "2": 0.625, "5": 0.75}


def test_ties_count_in_expectation_at_k():
    orders = [([0, *order], [5, 4, 3, 2, 1]) for order in itertools.permutations([1, 1, 1, 0])]
    tied, broken = ranked([([0, 1, 1, 1, 0], [2, 1, 1, 1, 1])], ks=[2, 3]), ranked(orders, ks=[2, 3])
    for key in ("precision_at", "recall_at"):
        assert tied.summary()[key] == pytest.approx(broken.summary()[key])
    assert tied.mean_average_precision() == pytest.approx(3 / 5)


def test_nothing_retrieved_scores_zero_and_nothing_relevant_is_undefined():
    assert ranked([([], [], 3)]).mean_average_precision() == 0
    acc = ranked([([0], [0.5])])
    for query in (acc.mean_average_precision, acc.interpolated_precision, lambda: acc.recall_at(5)):
        with pytest.warns(UndefinedMetricWarning, match="no query") as caught:
            assert np.isnan(query()).all()
        assert caught[0].filename == __file__
    assert json.loads(json.dumps(acc.summary(), allow_nan=False))["mean_average_precision"] is None


def test_bytes_are_of_constant_size_and_free_of_order_sharding_and_threads():
    whole, rng = ranked(QUERIES), np.random.default_rng(0)
    shuffled = [(y[o], s[o], n) for y, s, n in QUERIES[::-1] for o in [rng.permutation(len(y))]]
    assert sum(ranked(shuffled[part::4]) for part in range(4)).to_bytes() == whole.to_bytes()
    shared = RankingAccumulator()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda query: shared.update(*query), QUERIES * 10))
    assert shared == sum([whole] * 10) != whole
    assert len(shared.to_bytes()) == len(RankingAccumulator().to_bytes())
    shared.reset()
    assert shared == RankingAccumulator()


def test_label_options_and_more_scores_than_any_budget():
    query = ["y", "?", "n", "y", "y"], [0.9, 0.8, 0.6, 0.3, math.nan]
    acc = ranked([query], pos_label="y", ignore_index="?", nan_policy="omit")
    assert (acc.mean_average_precision(), acc.n_omitted) == (pytest.approx(5 / 6), 1)
    with pytest.raises(ValueError, match="third label"):
        acc.copy().update(["maybe"], [0.5])
    y, scores, _ = random_rows(0, 300_000)
    assert ranked([(y, scores)]).mean_average_precision() == pytest.approx(
        average_precision_score(y, scores), abs=1e-12
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda acc: acc.update([1, 1], [2, 1], 1), ValueError, "n_relevant is 1, but y_true has 2"),
        (lambda acc: acc.update([1], [2], 1.5), TypeError, "n_relevant"),
        (lambda acc: acc.update([1, 0], [2, math.nan]), ValueError, "row 1"),
        (lambda acc: acc.update([1, 2], [2, 1]), ValueError, "y_true is 2.*graded"),
        (lambda acc: acc.update([1, 0], [2]), ValueError, "shape"),
        (lambda acc: acc.update(*np.ones((2, 2, 2, 2))), ValueError, "pass one query, or"),
        (lambda acc: acc.update([[1], [1, 0]], [[1], [1, 0]]), ValueError, "pad queries"),
        (lambda acc: acc.update(np.eye(2), [[1, 2], [math.nan, 1]]), ValueError, "query 1, document 0"),
        (lambda acc: acc.update(np.eye(2), np.eye(2), [1, 0]), ValueError, "n_relevant is 0 for query 1"),
        (lambda acc: acc.update(np.eye(2), np.eye(2), 1), ValueError, "1 values for 2 queries"),
        (lambda acc: acc.update(np.eye(2), np.eye(2), mask=np.eye(2)), TypeError, "must be boolean"),
        (lambda acc: acc.update(np.eye(2), np.eye(2), mask=[True, False]), ValueError, "mask has shape"),
        (lambda acc: acc.update([1, 0], [2, 1], query=["a", None]), ValueError, "null at row 1"),
        (lambda acc: acc.update([1, 0], [2, 1], query=[0.5, 1]), ValueError, "query is 0.5"),
        (lambda acc: acc.update([1, 0], [2, 1], {"a": 1}, query=["a", "b"]), ValueError, "query 'b'"),
        (lambda acc: acc.update([1], [2], unretrieved=[-1]), ValueError, "not negative"),
        (lambda acc: RankingAccumulator(graded=True).update([-1], [2]), ValueError, "clip them"),
        (lambda acc: acc.merge(RankingAccumulator(graded=True)), ValueError, "graded"),
        (lambda acc: acc.confidence_interval("ndcg@7"), ValueError, "ndcg@10"),
        (lambda acc: acc.precision_at(7), ValueError, r"ks=\(1, 5, 10, 100\)"),
        (lambda acc: acc.merge(ranked(QUERIES[:1], ks=[1])), ValueError, "different ks"),
        (lambda acc: acc.merge(PRAccumulator()), TypeError, "cannot merge a PRAccumulator"),
        (lambda acc: RankingAccumulator(ks=10), TypeError, "sequence"),
        (lambda acc: RankingAccumulator(ks=[0]), ValueError, "ks"),
        (lambda acc: RankingAccumulator(ks=itertools.count(1)), ValueError, "more than 1,000"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    acc = ranked(QUERIES[:2])
    with pytest.raises(error, match=message):
        call(acc)
    assert acc == ranked(QUERIES[:2])


@pytest.mark.parametrize("dtype", [bool, np.int8, ">i4", np.uint64])
def test_later_batches_follow_the_rules_of_the_first(dtype):
    """Once the negative label is known, plain batches skip those rules."""
    labels, scores = np.array([[1, 0, 0, 1]] * 2, dtype)[:, ::-1], np.arange(16.0).reshape(2, 8)[:, ::2]
    acc = ranked([(labels, scores)] * 2)
    assert acc == ranked([(labels, scores)]) + ranked([(labels.tolist(), scores.astype(">f4"))])
    with pytest.raises(ValueError, match="NaN or null at query 0, document 0"):
        acc.update(labels, np.where(labels, np.nan, scores))
    with pytest.raises(ValueError, match="third label"):
        acc.update(-labels.astype(np.int8), scores)


def matrix(seed, documents, levels=None, dtype=np.float64):
    rng = np.random.default_rng(seed)
    grades = rng.integers(1, 4, (12, documents)) * (rng.random((12, documents)) < rng.random((12, 1)) ** 2)
    scores = rng.normal(size=grades.shape) + grades / 2
    return (
        grades,
        (np.round(scores * levels) if levels else scores).astype(dtype),
        rng.random(grades.shape) < 0.2,
    )


@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize(
    ("documents", "levels", "dtype"),
    [(3, 1, int), (40, 1, np.float32), (700, 30, float), (700, None, np.float32)],
)
def test_both_kernels_and_every_form_of_batch_give_the_same_bytes(
    use_kernel, graded, documents, levels, dtype
):
    grades, scores, mask = matrix(documents, documents, levels, dtype)
    labels, mask[0], stored = grades / 3 if graded else grades > 0, True, set()
    others = [[2.5, 0, 1][: query % 4] for query in range(12)]
    order = np.random.default_rng(0).permutation(mask.size)
    ids = np.repeat([f"q{query}" for query in range(12)], documents)
    for name in ("c", "numpy"):
        use_kernel(name)
        whole, flat, single = (RankingAccumulator(ks=(1, 2, 10, 2000), graded=graded) for _ in range(3))
        whole.update(labels, scores, mask=mask, unretrieved=others)
        rows = (each.ravel()[order] for each in (labels, scores, ids, mask))
        flat.update(
            next(rows),
            next(rows),
            query=next(rows),
            mask=next(rows),
            unretrieved={f"q{query}": each for query, each in enumerate(others)},
        )
        for query, kept in enumerate(~mask):
            single.update(labels[query, kept, None], scores[query, kept, None], unretrieved=others[query])
        stored |= {each.to_bytes() for each in (whole, flat, single)}
    assert len(stored) == 1 and whole.n_queries_without_relevant >= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("close", [0, 6, 300])
def test_both_kernels_place_many_hits_alike_among_awkward_scores(use_kernel, dtype, close):
    """Some float64 scores are equal only as float32, by rounding, overflow or underflow."""
    rng, stored = np.random.default_rng(close), set()
    scores = rng.normal(size=(6, 600))
    scores[:, :close] = scores[:, 300 : 300 + close] * (1 + rng.integers(-1, 2, (6, close)) * 1e-12)
    scores[3:, -8:] = [0.0, -0.0, np.inf, -np.inf, 1e-60, -1e-60, 1e60, 2e60]
    labels, mask = rng.random(scores.shape) < 0.4, rng.random(scores.shape) < 0.1
    with np.errstate(all="ignore"):
        scores = scores.astype(dtype)
    for name in ("c", "numpy"):
        use_kernel(name)
        acc = RankingAccumulator()
        acc.update(labels, scores, mask=mask)
        stored.add(acc.to_bytes())
    assert len(stored) == 1


@pytest.mark.parametrize("documents", [4, 150, 1200])
def test_equals_pytrec_eval(kernel, documents):
    grades, scores, unfound = matrix(0, documents)
    acc = RankingAccumulator(graded=True)
    acc.update(
        grades,
        scores,
        mask=unfound,
        unretrieved=[row[gone] for row, gone in zip(grades, unfound, strict=True)],
    )
    qrels = {
        str(q): {str(d): grade for d, grade in enumerate(row)}
        for q, row in enumerate(grades.tolist())
        if any(row)
    }
    run = {
        q: {str(d): s for d, s in enumerate(scores[int(q)].tolist()) if not unfound[int(q), d]} for q in qrels
    }
    ours = {
        "map": acc.mean_average_precision(),
        "recip_rank": acc.mean_reciprocal_rank(),
        "Rprec": acc.r_precision(),
    }
    at_k = {
        "map_cut": acc.mean_average_precision,
        "ndcg_cut": acc.ndcg_at,
        "success": acc.hit_rate_at,
        "P": acc.precision_at,
        "recall": acc.recall_at,
    }
    wanted = {*ours, *(f"{name}.1,5,10,100" for name in at_k)}
    ours |= {f"{name}_{k}": measure(k) for name, measure in at_k.items() for k in acc.ks}
    theirs = need("pytrec_eval").RelevanceEvaluator(qrels, wanted).evaluate(run).values()
    assert ours == pytest.approx(
        {name: np.mean([query[name] for query in theirs]) for name in ours}, abs=1e-12
    )


def test_ties_count_as_the_mean_over_their_orders(kernel):
    tied, broken = (RankingAccumulator(ks=[1, 2, 3, 9], graded=True) for _ in range(2))
    tied.update([0, 3, 1, 0, 0, 2], [2, 1, 1, 1, 1, 0])
    orders = np.array([[0, *order, 2] for order in itertools.permutations([3, 1, 0, 0])])
    broken.update(orders, np.tile(-np.arange(6), (24, 1)))
    for key in ("ndcg_at", "hit_rate_at", "mean_reciprocal_rank", "r_precision"):
        assert tied.summary()[key] == pytest.approx(broken.summary()[key])
    assert tied.mean_reciprocal_rank(2) == pytest.approx(1 / 4)
    assert (
        tied.mean_average_precision(9)
        == tied.mean_average_precision()
        == pytest.approx((2 * 2 / 5 + 3 / 6) / 3)
    )
    assert tied.mean_average_precision(3) == pytest.approx(2 / 5 / 3)


def test_unknown_grades_get_a_warning():
    acc = RankingAccumulator(graded=True)
    with pytest.warns(UserWarning, match="unretrieved="):
        acc.update([2], [0.5], n_relevant=2)
    assert acc.ndcg_at(5) == pytest.approx(2 / (2 + 1 / math.log2(3)))


def test_a_released_state_merges_and_says_what_it_did_not_keep():
    path = ROOT / "tests" / "fixtures" / "ranking-v1.spr"
    old = streampr.load(path)
    assert old.to_bytes() == path.read_bytes()
    total = ranked([([1], [1])], ks=(1, 2)) + old
    assert (
        total.mean_average_precision() == pytest.approx(23 / 36) and total.summary()["ndcg_at"]["1"] is None
    )
    for query in (
        total.mean_reciprocal_rank,
        total.confidence_interval,
        lambda: total.mean_average_precision(1),
    ):
        with pytest.raises(ValueError, match="was not kept.*version 1"):
            query()


def test_the_interval_and_the_comparison_are_students():
    from scipy import stats

    rng = np.random.default_rng(0)
    labels = np.c_[np.ones(200), rng.random((200, 19)) < 0.1]
    old = rng.normal(size=labels.shape) + labels
    scores = {"old": old, "new": old + 0.3 * rng.normal(size=labels.shape) + 0.1 * labels}
    each = {
        name: [average_precision_score(*query) for query in zip(labels, values, strict=True)]
        for name, values in scores.items()
    }
    halves = [PairedRankingAccumulator(["old", "new"]) for _ in range(2)]
    for half, rows in zip(halves, (slice(90), slice(90, None)), strict=True):
        half.update(labels[rows], {name: values[rows] for name, values in scores.items()})
    pair = halves[0] + streampr.from_bytes(halves[1].to_bytes())
    result, expected = pair.compare("old", "new"), stats.ttest_rel(each["new"], each["old"])
    assert (result.lower, result.upper, result.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert pair["old"].confidence_interval() == pytest.approx(
        tuple(stats.ttest_1samp(each["old"], 0).confidence_interval())
    )
    assert pair["new"] == ranked([(labels, scores["new"])]) and json.dumps(pair.summary())
    same = pair.compare("old", "old", metric="ndcg@10")
    assert (same.difference, same.p_value) == (0, 1)


def test_few_queries_give_no_false_confidence():
    pair = PairedRankingAccumulator(["a", "b"])
    pair.update([[1, 0]] * 3, {"a": [[0, 1]] * 3, "b": [[1, 0]] * 3})
    with pytest.warns(UserWarning, match="only 3 queries"):
        result = pair.compare("a", "b")
    assert result.lower <= 0 < result.difference and result.p_value == 0.25
    assert pair["b"].confidence_interval().lower < 0.5


def test_rankers_that_retrieved_different_documents():
    pair, rows = (
        PairedRankingAccumulator(["a", "b"]),
        ({"a": [1, 0], "b": [1, 1, 0]}, {"a": [2, 1], "b": [3, 2, 1]}),
    )
    with pytest.raises(ValueError, match="pass n_relevant"):
        pair.update(*rows)
    with pytest.raises(ValueError, match="different queries"):
        pair.update(*rows, query={"a": [1, 1], "b": [2, 2, 2]})
    pair.update(*rows, n_relevant=2)
    assert [pair[name].mean_average_precision() for name in "ab"] == [0.5, 1] and pair["a"].n_queries == 1


@pytest.mark.parametrize("name", ["ranking-v2", "paired-ranking-v2"])
def test_the_second_format(name):
    stored = streampr.load(ROOT / "tests" / "fixtures" / f"{name}.spr")
    expected = ranked([([0, 2, 1], [3, 2, 1])], ks=[2], graded=True)
    assert (stored if name == "ranking-v2" else stored["b"]).to_bytes() == expected.to_bytes()


def test_a_difference_too_small_to_square_is_not_taken_as_sure():
    labels, old = np.arange(5000) == 3000, -np.arange(5000.0)
    pair = PairedRankingAccumulator(["old", "new"])
    for query in range(30):
        pair.update(labels, {"old": old, "new": old + 1.5 * labels * (query == 0)})
    result = pair.compare("old", "new")
    assert result.lower < 0 < result.difference and result.p_value > 0.3


def test_pandas_pairs_by_name_and_sparse_forms_serve_as_labels_and_masks():
    import pandas as pd
    from scipy.sparse import csr_array

    by_id = RankingAccumulator()
    by_id.update([1, 0, 0, 1], [0.9, 0.1, 0.9, 0.1], pd.Series({"a": 10, "b": 1}), query=["b", "b", "a", "a"])
    assert by_id.mean_average_precision() == pytest.approx(0.525)
    rows = np.array([[1, 0, 0], [0, 1, 0]]), np.array([[2, 3, 1], [1, 2, 3]]), np.eye(2, 3, 1, bool)
    labels, scores, mask = (pd.DataFrame(each, columns=list("abc")) for each in rows)
    for y_true, y_score, seen in (
        (labels, scores[list("bca")], mask[list("cab")]),
        ([{0}, {1}], rows[1], csr_array(rows[2])),
    ):
        acc = RankingAccumulator()
        acc.update(y_true, y_score, mask=seen)
        assert (acc.mean_average_precision(), acc.n_queries) == (1, 2)
