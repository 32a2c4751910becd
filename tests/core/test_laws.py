"""The five promises, on random streams and both kernels."""

from functools import cache
from itertools import product

import numpy as np
import pytest

import streampr
from streampr import PRAccumulator
from tests.core.generators import WEIGHTS, as_ranks, filled, random_options, random_rows, take
from tests.oracle import average_precision_score, roc_auc_score

WHOLE = ["none", "whole", "huge whole"]


def cases(count, weights, sizes=(1, 3, 70, 400, 3000)):
    for seed in range(count):
        rng = np.random.default_rng([seed, len(weights)])
        rows = random_rows(rng, rng.choice(sizes), weights)
        yield rng, rows, random_options(rng, rows[1])


def in_batches(rng, rows, options, most=12):
    accumulator = PRAccumulator(**options)
    n = len(rows[0])
    for index in np.split(np.arange(n), np.sort(rng.integers(0, n + 1, rng.integers(0, most)))):
        accumulator.update(*take(rows, index))
        if rng.random() < 2 / most:
            accumulator.summary()
    return accumulator


@cache
def exact_values(weights):
    """Cases with their AP and ROC AUC, which both kernels share."""
    found = []
    for _, rows, options in cases(70, weights, sizes=(1, 3, 70, 400, 1000, 3000)):
        truth, weight = (rows[0] == 1, as_ranks(rows[1])), rows[2]
        has_negatives = (~truth[0] * (1 if weight is None else weight)).any()
        area = roc_auc_score(*truth, sample_weight=weight) if has_negatives else None
        found.append((rows, options, average_precision_score(*truth, sample_weight=weight), area))
    return found


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_exact_values_lie_inside_the_bounds(kernel, weights):
    binned, rng = 0, np.random.default_rng(0)
    for rows, options, exact, area in exact_values(weights):
        accumulator = in_batches(rng, rows, options)
        lower, upper = accumulator.average_precision_bounds()
        assert 0 <= lower <= accumulator.average_precision() <= upper <= 1
        # The margin is for scikit-learn's own rounding, which is absolute.
        assert lower - 1e-15 <= exact <= upper + 1e-15
        if accumulator.is_exact:
            assert accumulator.average_precision() == pytest.approx(exact, abs=1e-12)
        if area is not None:
            lower, upper = accumulator.roc_auc_bounds()
            assert lower <= area <= upper
        binned += not accumulator.is_exact
    assert binned > 10


@pytest.mark.parametrize("weights", WHOLE)
def test_any_order_batching_and_merge_tree_gives_the_same_bytes(kernel, weights):
    for rng, rows, options in cases(40, weights):
        n = len(rows[0])
        shards = np.split(rng.permutation(n), np.sort(rng.integers(0, n, rng.integers(1, 6))))
        parts = [in_batches(rng, take(rows, shard), options) for shard in shards]
        while len(parts) > 1:
            a, b = (parts.pop(rng.integers(len(parts))) for _ in range(2))
            parts.append(a + b if rng.random() < 0.5 else streampr.from_bytes(a.to_bytes()).merge(b))
        assert parts[0].to_bytes() == filled(*rows, **options).to_bytes()


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_kernels_agree_on_long_streams(use_kernel, weights):
    """Long enough for the C kernel's tables to be planned, missed, drained and planned again."""
    for seed, (_, rows, options) in enumerate(cases(24, weights, sizes=(9_000, 40_000))):
        use_kernel("c")
        ours = in_batches(np.random.default_rng(seed), rows, options, most=40)
        bounded = [ours.average_precision(), *ours.average_precision_bounds()]
        use_kernel("numpy")
        reference = filled(*rows, **options)
        if weights in WHOLE:
            assert ours.to_bytes() == reference.to_bytes()
        np.testing.assert_array_equal(ours.curve().thresholds, reference.curve().thresholds)
        np.testing.assert_allclose(ours.curve().tp, reference.curve().tp, rtol=1e-11)
        np.testing.assert_allclose(ours.curve().tn, reference.curve().tn, rtol=1e-11)
        expected = [reference.average_precision(), *reference.average_precision_bounds()]
        np.testing.assert_allclose(bounded, expected, rtol=1e-13 if weights == "none" else 1e-10)


@pytest.mark.parametrize("pins", [(), (0.3,)])
@pytest.mark.parametrize("max_bins", [256, None])
def test_counters_carry_and_batches_of_other_kinds_mix(use_kernel, max_bins, pins):
    rng = np.random.default_rng(0)
    n = 1_300_000
    scores = np.where(rng.random(n) < 0.8, rng.choice([0.0, 0.3, 1.0], n), rng.random(n).round(3))
    labels, weights = rng.random(n) < 0.4, rng.integers(0, 3, n).astype(np.float32)
    results = []
    for name in ("c", "numpy"):
        use_kernel(name)
        accumulator = filled(labels, scores.astype(np.float32), max_bins=max_bins, pinned_thresholds=pins)
        for dtype, weight in ((np.float64, None), (np.float32, weights), (np.float64, None)):
            accumulator.update(labels, scores.astype(dtype), weight)
        results.append(accumulator.to_bytes())
    assert results[0] == results[1]


@pytest.mark.parametrize("weights", ["none", "whole", "fractional"])
def test_every_point_equals_a_recount(kernel, weights):
    inexact = 0
    for rng, (labels, scores, weight), options in cases(30, weights, sizes=(5, 300, 1000)):
        accumulator = filled(labels, scores, weight, **options)
        weight = np.ones(len(labels)) if weight is None else weight
        positive, negative = weight * (labels == 1), weight * (labels != 1)
        curve = accumulator.curve()
        above = scores.astype(np.float64) >= curve.thresholds[:, None]
        assert len(curve) == accumulator.n_bins and (curve.thresholds[1:] < curve.thresholds[:-1]).all()
        recount = [above @ positive, above @ negative, ~above @ positive, ~above @ negative]
        np.testing.assert_allclose([curve.tp, curve.fp, curve.fn, curve.tn], recount, rtol=1e-12)
        for threshold in [*options["pinned_thresholds"], *rng.choice(scores, 10).tolist(), -np.inf, np.inf]:
            point = accumulator.at(threshold)
            with np.errstate(over="ignore"):
                chosen = scores >= scores.dtype.type(point.threshold)
            np.testing.assert_allclose(
                [point.tp, point.fp], [chosen @ positive, chosen @ negative], rtol=1e-12
            )
            assert point.exact == (point.threshold == threshold)
            assert point.exact or threshold not in options["pinned_thresholds"]
            inexact += not point.exact
    assert inexact > 10


def test_the_level_is_the_finest_that_fits_and_pins_do_not_move_it(kernel):
    for _, rows, options in cases(60, "none"):
        budget, distinct = options["max_bins"] or 2**30, len(np.unique(rows[1]))
        plain = filled(*rows, max_bins=options["max_bins"])
        assert plain.n_bins <= budget and plain.is_exact == (distinct <= budget)
        assert filled(*rows, **options)._state().level == plain._state().level


@pytest.mark.parametrize(
    ("kernel", "size"),
    [*product(["c", "numpy"], [10, 5_000, 270_000]), ("c", 1_100_000)],
    indirect=["kernel"],
)
@pytest.mark.parametrize(
    ("column", "value"), [(0, 2), (0, -1), (1, np.nan), (2, -1), (2, np.inf), (2, np.nan)]
)
def test_a_failed_update_changes_nothing(kernel, size, column, value):
    rng = np.random.default_rng(size)
    accumulator = filled([0, 1], [0.2, 0.4], [1.0, 2.0], max_bins=64)
    before = accumulator.to_bytes()
    rows = [rng.integers(0, 2, size), rng.normal(size=size), np.ones(size)]
    rows[column][-1] = value
    with pytest.raises(ValueError, match=f"row {size - 1}"):
        accumulator.update(*rows)
    assert accumulator.to_bytes() == before


@pytest.mark.parametrize("digits", [1, 6])
def test_a_bad_row_at_the_end_of_a_long_batch_changes_nothing(kernel, digits):
    rng = np.random.default_rng(0)
    scores = np.where(
        rng.random(900_000) < 0.7, rng.choice([0.3, 0.5], 900_000), rng.random(900_000).round(digits)
    )
    labels, options = rng.random(900_000) < 0.1, {"max_bins": 256, "pinned_thresholds": [0.3]}
    accumulator = filled(labels, scores, **options)
    with pytest.raises(ValueError, match="row 899999"):
        accumulator.update(labels, np.concatenate([scores[:-100], rng.normal(size=99) * 1e9, [np.nan]]))
    accumulator.update(labels, scores)
    assert accumulator == filled(labels, scores, np.ones(900_000), **options) + filled(
        labels, scores, **options
    )


def test_many_single_rows_equal_one_batch(kernel):
    labels, scores, _ = random_rows(np.random.default_rng(3), 3000)
    accumulator = PRAccumulator(max_bins=300)
    for label, score in zip(labels.astype(int).tolist(), scores.tolist(), strict=True):
        accumulator.update(label, score)
    for label, score in ((2, 0.5), (2**70, 0.5), (-1, 0.5), (1, np.nan)):
        with pytest.raises(ValueError, match="row 0"):
            accumulator.update(label, score)
    assert accumulator == filled(labels, scores.astype(np.float64), max_bins=300)


def test_merging_keeps_the_smaller_budget(kernel):
    rows = random_rows(np.random.default_rng(1), 2000)
    small, large = (
        filled(*take(rows, slice(900)), max_bins=64),
        filled(*take(rows, slice(900, None)), max_bins=None),
    )
    assert small + large == large + small == sum([large, small]) == filled(*rows, max_bins=64)
    assert large.max_bins is None and large.merge(small).max_bins == 64


@pytest.mark.parametrize("options", [{"pinned_thresholds": [0.5]}, {"pos_label": 0}])
def test_a_mismatched_merge_changes_neither(options):
    a, b = filled([0, 1], [0.1, 0.2]), filled([0, 1], [0.3, 0.4], **options)
    before = a.to_bytes(), b.to_bytes()
    with pytest.raises(ValueError, match=next(iter(options))):
        a.merge(b)
    with pytest.raises(TypeError, match="MultilabelPRAccumulator"):
        a.merge(streampr.MultilabelPRAccumulator(1))
    assert (a.to_bytes(), b.to_bytes()) == before


@pytest.mark.parametrize("late", [np.float32, np.float64])
@pytest.mark.parametrize("rare", [0.25, 1e-40, np.inf])
def test_tied_float32_scores_are_not_confused_with_their_neighbours(kernel, rare, late):
    rng = np.random.default_rng(0)
    tied = np.float32([*np.arange(-40, 40) / 30, -0.0, rare])
    near = np.concatenate([tied, np.nextafter(tied.astype(late), late(-9)), late([1e-44, -np.inf, 3e38])])
    batches = [rng.choice(tied, 5000) for _ in range(8)] + [rng.choice(near, 5000)]
    accumulator = PRAccumulator()
    for scores in batches:
        accumulator.update(np.ones(5000, int), scores)
    values, counts = np.unique(np.concatenate(batches), return_counts=True)
    assert accumulator.n_bins == len(values)
    assert [accumulator.at(value).tp for value in values[::-1]] == np.cumsum(counts[::-1]).tolist()
