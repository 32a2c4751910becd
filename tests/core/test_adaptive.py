"""Adaptive bins narrow the bounds where rows crowd, and keep them true in any order and any merge."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import streampr
from benchmarks import streams
from streampr import (
    GroupedPRAccumulator,
    InputError,
    MulticlassPRAccumulator,
    MultilabelPRAccumulator,
    PRAccumulator,
)
from streampr._accumulators import state_of
from streampr._histogram import codec, envelope, grid, subtract
from tests.core.generators import filled
from tests.support import ROOT


def width(accumulator):
    lower, upper = accumulator.average_precision_bounds()
    return upper - lower


def crowded(rng, n):
    """Pieces of ties, bands and spread scores, some around the grid's special places."""
    pieces = []
    for size in rng.multinomial(n, rng.dirichlet(np.ones(5))):
        centre = rng.choice([0, 0.5, 1, -1, 0.2137, 0.9, 1e-30, 3e8, rng.random()])
        pieces.append(centre + rng.choice([0, 0, 1e-15, 1e-7, 1e-4, 1]) * rng.normal(size=size))
    scores = np.concatenate(pieces)
    scores[rng.integers(n, size=2)] = rng.choice([np.inf, -np.inf, 0.3], 2)
    scores = scores.astype(rng.choice([np.float32, np.float64]))
    return rng.random(n) < 0.05 + 0.9 * np.argsort(np.argsort(scores)) % 300 / 300, scores


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_hold_in_any_order_and_any_merge_tree(kernel, seed):
    rng = np.random.default_rng(seed)
    labels, scores = crowded(rng, 4000)
    weights = rng.integers(1, 4, 4000) if seed % 3 == 0 else np.ones(4000, int)
    options = {"max_bins": 128, "pinned_thresholds": [0.2137, 0.7][: seed % 3]}
    order = [rng.permutation(4000), np.argsort(scores), np.arange(4000)][seed % 4 % 3]
    parts = []
    for shard in np.split(order, np.sort(rng.integers(0, 4000, rng.integers(0, 8)))):
        parts.append(PRAccumulator(adaptive=bool(not parts or rng.random() < 0.85), **options))
        for batch in np.array_split(shard, rng.integers(1, 6)):
            parts[-1].update(labels[batch], scores[batch], weights[batch] if seed % 3 == 0 else None)
            parts[-1] = pickle.loads(pickle.dumps(parts[-1])) if rng.random() < 0.5 else parts[-1]
    while len(parts) > 1:
        parts.append(parts.pop(rng.integers(len(parts))) + parts.pop(rng.integers(len(parts))))
    (total,), exact = parts, filled(labels, scores, weights, max_bins=None)

    # Every bin holds just the rows that its edges say, which is what every bound rests on.
    state = state_of(total)
    for ours, theirs in zip(
        (state.keys, state.positive, state.negative),
        state_of(exact).coarsened(state.level, state.points),
        strict=True,
    ):
        np.testing.assert_array_equal(ours, theirs)
    ranks = np.unique(scores, return_inverse=True)[1]
    for (lower, upper), oracle in (
        (total.average_precision_bounds(), average_precision_score),
        (total.roc_auc_bounds(), roc_auc_score),
    ):
        assert lower <= oracle(labels, ranks, sample_weight=weights) <= upper
    plain = filled(labels, scores, weights, **options)
    assert total == plain and width(total) <= width(plain) + 1e-12
    assert total.n_bins <= 128 + 2 * 32 + 16
    assert streampr.from_bytes(total.to_bytes()).to_bytes() == total.to_bytes()


@pytest.mark.parametrize("name", streams.CONCENTRATED)
def test_crowded_streams_come_out_narrow_also_from_shards(kernel, name):
    labels, scores = streams.make(name, 200_000)
    truth = filled(labels, scores, max_bins=None).average_precision()
    plain = filled(labels, scores, max_bins=4096)
    assert width(plain) > 0.1 and "adaptive=True" in plain.summary()["bounds_note"]
    for shards in (1, 16, 100):
        total = sum(
            filled(labels[i::shards], scores[i::shards], max_bins=4096, adaptive=True) for i in range(shards)
        )
        assert width(total) < 1e-2 and total.average_precision() == pytest.approx(truth, abs=2e-3)
        assert total.pinned_thresholds == () and "adaptive" not in (total.summary()["bounds_note"] or "")


def test_one_row_at_a_time_learns_and_stays_bounded():
    accumulator, rows = PRAccumulator(max_bins=256, adaptive=True), streams.make("fallback", 400_000)
    for label, score in zip(*(each.tolist() for each in rows), strict=True):
        accumulator.update(label, score)
    assert accumulator.nbytes < 1 << 20 and width(accumulator) < 0.02


def test_nothing_is_learned_on_an_ordinary_stream():
    assert not len(
        state_of(filled(*streams.make("calibrated", 50_000), max_bins=4096, adaptive=True)).learned
    )


def test_a_late_band_leaves_true_bounds_that_say_so():
    early, late = streams.make("calibrated", 20_000), streams.make("cluster", 200_000)
    accumulator = filled(*early, max_bins=256, adaptive=True)
    accumulator.average_precision()
    accumulator.update(*late)
    lower, upper = accumulator.average_precision_bounds()
    assert lower <= average_precision_score(*map(np.concatenate, zip(early, late, strict=True))) <= upper
    assert accumulator.summary()["bounds_note"]


def test_each_class_and_group_learns_its_own(kernel):
    columns = [streams.make(name, 30_000) for name in ("fallback", "calibrated", "cluster")]
    labels, scores = (np.column_stack(each) for each in zip(*columns, strict=True))
    widths = []
    for adaptive in (False, True):
        many = MultilabelPRAccumulator(3, max_bins=1024, adaptive=adaptive)
        groups = GroupedPRAccumulator(max_bins=1024, adaptive=adaptive)
        many.update(labels, scores)
        groups.update(labels.ravel(), scores.ravel(), group=np.tile([0, 1, 2], 30_000))
        for each in (many, groups):
            assert adaptive or "adaptive=True" in each.summary()["bounds_note"]
        widths.append(
            [width(each[place]) for each in (many, groups, many.copy(), groups + groups) for place in (0, 2)]
        )
    assert min(widths[0]) > 0.1 and max(widths[1]) < 0.03


def test_the_option_survives_and_spreads():
    rows = streams.make("fallback", 20_000)
    for accumulator in (
        PRAccumulator(max_bins=256) + PRAccumulator(adaptive=True),
        MulticlassPRAccumulator(2, max_bins=256, adaptive=True)[0],
    ):
        accumulator = pickle.loads(pickle.dumps(accumulator))
        accumulator.reset()
        accumulator.update(*rows)
        assert width(accumulator) < 0.02 and accumulator.to_bytes()[6] == 2
    with pytest.raises(InputError, match="adaptive"):
        PRAccumulator(adaptive="no")


def test_rows_can_be_taken_back():
    labels, scores = streams.make("cluster", 20_000)
    weights = 1 + (scores < 0.3) * 9
    whole = state_of(filled(labels, scores, weights, max_bins=256, adaptive=True))
    first, rest = (
        state_of(filled(labels[each], scores[each], weights[each], max_bins=None))
        for each in (slice(5000), slice(5000, None))
    )
    left = subtract(whole, first)
    np.testing.assert_array_equal(left.positive, rest.coarsened(whole.level, whole.points)[1])
    assert left.squares.positive.sum() == rest.positive_squares


def test_the_coarsest_point_between_two_scores():
    low, high = grid.to_ordinals([[-1, 0.3, 0.2, 0.6, 0.9, -0.3, 3], [2, 0.7, 0.3, 0.8, 0.95, -0.2, 3.5]])
    assert grid.to_scores(grid.coarsest_between(low, high)).tolist() == [
        0,
        0.5,
        0.25,
        0.75,
        0.9375,
        -0.25,
        3.5,
    ]


def test_the_second_format():
    stored = streampr.load(ROOT / "tests" / "fixtures" / "adaptive-weighted-v2.spr")
    labels, scores = streams.make("fallback", 2000)
    plain = filled(labels, scores, 1 + (scores < 0.5) * 9, max_bins=64)
    assert stored == plain and width(stored) < 0.1 < width(plain) and state_of(stored).squares


def test_damage_under_a_good_checksum_is_refused_or_harmless():
    stored = streampr.load(ROOT / "tests" / "fixtures" / "adaptive-weighted-v2.spr")
    header, body = {"kind": "binary", **stored._encode()[0]}, codec.encode(state_of(stored))
    refused = 0
    for place in range(len(body)):
        damaged = body[:place] + bytes([body[place] ^ 1 << place % 8]) + body[place + 1 :]
        try:
            loaded = streampr.from_bytes(envelope.pack(header, damaged, 2))
        except ValueError:
            refused += 1
        else:
            assert all(
                0 <= each <= 1
                for each in (*(loaded + stored).average_precision_bounds(), *loaded.average_precision_ci())
            )
    assert refused > len(body) / 3
