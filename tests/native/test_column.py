"""One column of the C kernel: raw rows, splits, holds and squared weights."""

from collections import Counter

import numpy as np
import pytest

from streampr import PRAccumulator
from streampr._accumulators import counts_of, state_of
from streampr._histogram import grid, store
from streampr._histogram.numpy_store import NumpyStore
from streampr._measures import Counts, curve, step_ap
from tests.core.generators import EDGES, filled, random_options, random_rows
from tests.native.columns import check_measures, run_program
from tests.support import unavailable


@pytest.fixture
def native():
    return store.native or unavailable("the C kernel")


def fed(kernel, labels, scores, max_bins, size=65_536, pins=grid.NO_PINS):
    ours, reference = kernel.Store(1, max_bins, pins, False), NumpyStore(1, max_bins, pins)
    for start in range(0, len(labels), size):
        rows = labels[start : start + size, None].astype(np.uint8), scores[start : start + size, None]
        for counts in (ours, reference):
            counts.add(*rows, None, 0, None)
    return ours, reference


def test_random_programs(native):
    seen = sum((run_program(native, seed) for seed in range(40)), Counter())
    assert min(seen[each] for each in ("counted", "refused", "released")) > 0


@pytest.mark.parametrize("n", [1, 2, 5, 16, 17, 33, 128, 129, 256, 257, 400, 5000])
def test_rows_in_any_order_are_sorted(native, n):
    rng = np.random.default_rng(n)
    rising = np.sort(rng.normal(size=n)).astype(np.float32)
    pipe, infinite = np.concatenate([rising[::2], rising[1::2][::-1]]), np.where(rising > -1, np.inf, -np.inf)
    for scores in (
        rising,
        rising[::-1],
        pipe,
        rng.permutation(rising),
        np.round(pipe),
        infinite.astype("f4"),
    ):
        check_measures(*fed(native, rng.random(n) < 0.3, scores, 0), grid.NO_PINS)


@pytest.mark.parametrize("centre", [0.0, 2.0**-126, 0.25, 0.5, 1.0, 2.0, -2.0, 3.4e38, -3.4e38])
def test_the_level_of_raw_rows_around_the_seams_of_the_grid(native, centre):
    rng = np.random.default_rng(0)
    ordinal = int(np.float32(abs(centre)).view(np.int32))
    for reach in (2**9, 2**16, 2**24, 2**29):
        near = np.clip(ordinal + np.append(rng.integers(-reach, reach, 1500), 0), -0x7F800000, 0x7F800000)
        scores = np.copysign(np.abs(near).astype(np.int32).view(np.float32), near * (centre or 1))
        for max_bins in (200, 1400):
            rows = rng.random(len(near)) < 0.1, scores.astype(np.float32)
            check_measures(*fed(native, *rows, max_bins), grid.NO_PINS)


@pytest.mark.parametrize("tied", [0, 45, 400])
def test_raw_rows_give_the_ap_of_their_bins_with_a_heavy_one_too(native, tied):
    rng = np.random.default_rng(tied)
    for max_bins in (400, 3000):
        scores = np.append(rng.uniform(0.1, 0.4, 4000 - tied), [0.2137] * tied).astype(np.float32)
        check_measures(*fed(native, rng.random(4000) < 0.3, scores, max_bins), grid.NO_PINS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("centre", [0.2137, 0.9137, -5.3])
def test_counters_of_pinned_ties_and_bands_wrap_round(native, dtype, centre):
    rng = np.random.default_rng(0)
    spread = rng.choice([0, 1e-6, 0.1], 400_000, p=[0.8, 0.1, 0.1])
    scores = (centre + spread * rng.normal(size=len(spread))).astype(dtype)
    pins = np.unique(grid.to_ordinals(scores[:2000]))
    check_measures(*fed(native, rng.random(len(scores)) < 0.02, scores, 500, pins=pins), pins)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_pin_among_the_largest_scores_splits_its_bin(native, sign):
    rng = np.random.default_rng(0)
    powers = np.where(rng.random(30_000) < 0.3, 1023, rng.integers(980, 1023, 30_000))
    scores, pins = sign * np.ldexp(1 + rng.random(30_000), powers), grid.to_ordinals(np.r_[sign * 1.5e308])
    check_measures(*fed(native, rng.random(30_000) < 0.3, scores, 64, 5000, pins), pins)


@pytest.mark.parametrize("dtype", [np.int64, np.int8])
@pytest.mark.parametrize(("label", "score"), [(-100, 0.3), (1, np.nan), (77, 0.3), (-1, 0.3)])
def test_rows_counted_before_an_odd_one_is_found_count_once_or_not_at_all(native, dtype, label, score):
    """Ties make counters wrap round meanwhile, and the pin blocks one."""
    rng = np.random.default_rng(0)
    options = {"max_bins": 500, "pinned_thresholds": [0.7001], "ignore_index": -100, "nan_policy": "omit"}
    ours, clean = PRAccumulator(**options), PRAccumulator(**options)
    for turn in range(600):
        labels = (rng.random(1024) < 0.02).astype(dtype)
        scores = np.where(rng.random(1024) < 0.15, 0.3001, rng.random(1024)).astype(np.float32)
        odd = rng.integers(1024)
        if turn > 20:
            spoiled = labels.copy(), scores.copy()
            spoiled[0][odd], spoiled[1][odd] = label, score
            labels, scores = np.delete(labels, odd), np.delete(scores, odd)
            if label in (77, -1):
                with pytest.raises(ValueError, match=str(label)):
                    ours.update(*spoiled)
        ours.update(*(spoiled if turn > 20 and label not in (77, -1) else (labels, scores)))
        clean.update(labels, scores)
    for part in ("keys", "positive", "negative"):
        assert np.array_equal(getattr(state_of(ours), part), getattr(state_of(clean), part))


@pytest.mark.parametrize(("rows", "most"), [(1, 300), (100, 1100), (20_000, 2**17)])
def test_a_new_column_takes_a_few_bytes_a_row(native, rows, most):
    rng = np.random.default_rng(0)
    ours, _ = fed(native, rng.random(rows) < 0.1, rng.random(rows, np.float32), 4096, size=10 + rows // 80)
    ours.measure()
    assert ours.nbytes <= most


def test_few_different_scores_do_not_stay_raw(native):
    rng = np.random.default_rng(0)
    ours, _ = fed(native, rng.random(50_000) < 0.1, rng.integers(0, 100, 50_000).astype("f4"), 65_536, 256)
    assert ours.nbytes < 20_000


@pytest.mark.parametrize("prevalence", [0, 0.01, 0.5, 1])
def test_a_held_column_is_sampled_from_its_raw_rows(native, prevalence):
    rng = np.random.default_rng(0)
    labels, scores = rng.random(40_000) < prevalence, rng.normal(size=40_000).round(4).astype(np.float32)
    ours = native.Store(1, 4096, grid.NO_PINS, True)
    ours.add(labels[:, None].view(np.uint8), scores[:, None], None, 0, None)
    assert ours.over() == [0]
    for (picked, total), side in zip(ours.sample(0, 1000), (labels, ~labels), strict=True):
        rows, count = grid.to_ordinals(np.sort(scores[side])), min(side.sum(), 1000)
        assert total == len(rows)
        assert picked == rows[(2 * np.arange(count) + 1) * total // max(2 * count, 1)].tobytes()
    assert len(ours.read(0)[0][1]) == 8 * len(np.unique(scores))
    assert (ours.over(), ours.sample(0, 1000)) == ([0], None)


@pytest.mark.parametrize("scale", [1, 3e15, 1e-3, 1e-320, 1e290])
def test_the_ap_of_weighted_bins_is_numpys(native, monkeypatch, scale):
    rng = np.random.default_rng(0)
    for case in range(20):
        labels, scores, weights = random_rows(rng, 1500, ["whole", "fractional"][case % 2])
        scores[: case % 3 * 200] = scores[0]
        accumulator = filled(labels, scores, weights * scale, **random_options(rng, scores))
        accumulator.add_missed(case % 4 * scale)
        ours = step_ap.step_ap(Counts(state_of(accumulator)))
        with monkeypatch.context() as patch:
            patch.setattr(store, "native", None)
            assert ours == pytest.approx(step_ap.step_ap(Counts(state_of(accumulator))), 1e-13, nan_ok=True)


@pytest.mark.parametrize("seed", range(12))
def test_a_threshold_read_from_the_bins_near_it_is_a_point_of_the_whole_curve(kernel, seed):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng, 2000, ["none", "whole", "fractional"][seed % 3])
    accumulator = filled(*rows, **random_options(rng, rows[1]), adaptive=seed % 4 == 0)
    scores = rng.choice(rows[1], 12).astype(np.float64)
    thresholds = np.concatenate([scores, np.nextafter(scores, 9), scores * (1 - 2.0**-12), EDGES])
    points = [accumulator.at(threshold) for threshold in thresholds]
    counts = counts_of(accumulator)
    located = zip(*curve.locate(counts, thresholds), strict=True)
    assert points == [curve.point_after(counts, *each) for each in located]
