"""RollingPRAccumulator: the window equals a PRAccumulator of the latest rows, however they came."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streampr
from streampr import PRAccumulator, RollingPRAccumulator
from tests.measures.samples import filled, random_rows

IN_PANES = 100_001
BOTH = pytest.mark.parametrize("size", [5, IN_PANES])


@pytest.mark.parametrize(
    ("size", "rows"),
    [(1, 50), (7, 200), (1_000, 5_000), (100_000, 230_000), (IN_PANES, 230_000), (2_200_000, 150_000)],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_window_is_the_latest_rows_in_any_batches(size, rows, weighted):
    y, scores, _ = random_rows(0, rows)
    rng = np.random.default_rng(size)
    weights = rng.integers(1, 4, rows) if weighted else None
    options = {"max_bins": 128, "pinned_thresholds": [0.3]}
    acc, stop = RollingPRAccumulator(size, **options), 0

    def part(start, stop):
        return y[start:stop], scores[start:stop], weights[start:stop] if weighted else None

    while stop < rows:
        start, stop = stop, min(stop + int(rng.choice([0, 1, 3, 30, rows // 12, rows // 5])), rows)
        acc.update(*part(start, stop))
        lacking = min(size, stop) - acc.n_rows
        assert 0 <= lacking < (math.ceil(size / 64) if 100_000 < size < stop else 1)
        assert acc.window() == filled(*part(stop - acc.n_rows, stop), **options)
        if rng.random() < 0.2:
            acc = streampr.from_bytes(acc.to_bytes())
    at_once = RollingPRAccumulator(size, **options)
    at_once.update(y, scores, weights)
    assert at_once.to_bytes() == acc.to_bytes()


@pytest.mark.parametrize(
    "options", [{"max_bins": 64}, {"max_bins": 200, "pinned_thresholds": [0.3, 0.5]}, {}]
)
def test_a_window_that_is_asked_for_after_every_small_batch(kernel, options):
    """The scores spread out and draw together, so the level moves both ways. Other kinds of row pass by."""
    rng, size, batches, levels = np.random.default_rng(0), 300, [], []
    acc = RollingPRAccumulator(size, **options)
    for step in range(220):
        n = rng.integers(1, 30)
        scores = 0.5 + rng.normal(size=n) * 10 ** (np.sin(step / 9) * 2 - 1.5)
        scores = scores.round(1 if 90 < step < 120 else 9).astype(np.float64 if step == 40 else np.float32)
        batches += [(rng.random() < 0.3, score, 2 if step == 150 else 1) for score in scores]
        acc.update(*map(np.array, zip(*batches[-n:], strict=True)))
        window, expected = acc.window(), filled(*map(np.array, zip(*batches[-size:], strict=True)), **options)
        assert window.to_bytes() == expected.to_bytes()
        window.update([1], [0.25])
        acc = acc.copy() if step % 70 == 50 else acc
        levels.append(expected._state().level)
    assert not options or ((np.diff(levels) > 0).sum() > 5 and (np.diff(levels) < 0).sum() > 5)


@BOTH
def test_single_rows_equal_a_batch(size):
    y, scores, _ = random_rows(1, 4_000)  # its scores include -0.0
    one_by_one, at_once = RollingPRAccumulator(size), RollingPRAccumulator(size)
    for row in zip(y.tolist(), scores.tolist(), strict=True):
        one_by_one.update(*row)
    at_once.update(y, scores)
    assert one_by_one == at_once
    for row in ((2, 0.5), (1, math.nan), ("1", 0.5)):
        for form in (row, [np.array([each]) for each in row]):
            with pytest.raises(ValueError):
                one_by_one.update(*form)


@BOTH
def test_expired_rows_leave_no_dtype_weight_or_coarsening_behind(size):
    acc = RollingPRAccumulator(size, max_bins=64)
    acc.update(*random_rows(2, 1_000))
    y, scores = np.arange(size + 2_000) % 2, np.full(size + 2_000, 0.7, np.float16)
    acc.update(y, scores)
    assert acc.window() == filled(y[-acc.n_rows :], scores[-acc.n_rows :], max_bins=64)


@BOTH
def test_skipped_rows_take_no_place(size):
    acc = RollingPRAccumulator(size, ignore_index=-1, nan_policy="omit")
    acc.update([1, 0, 1], [0.9, 0.6, 0.3])
    acc.update([-1] * 5 + [0] * 10, [0.95] * 10 + [math.nan] * 5, [1] * 5 + [0] * 5 + [1] * 5)
    acc.update(-1, 0.5)
    summary = acc.summary()
    assert (summary["n_rows"], summary["n_omitted"], summary["size"]) == (3, 5, size)
    assert summary["average_precision"] == pytest.approx(5 / 6)


@BOTH
def test_a_bad_last_row_of_a_long_batch_changes_nothing(size):
    acc = RollingPRAccumulator(size)
    acc.update([1, 1, 1], [0.9, 0.6, 0.3])
    before = acc.to_bytes()
    y, scores, _ = random_rows(0, 300_000)
    with pytest.raises(ValueError, match="overflow"):
        acc.update(y, scores, np.append(np.ones(299_999), 1e307))
    with pytest.raises(ValueError, match="row 299999"):
        acc.update(y, np.append(scores[1:], math.nan))
    assert acc.to_bytes() == before
    acc.update([-1], [0.1])  # the refused batches did not settle the negative label either


@BOTH
def test_nothing_is_shared_with_the_caller_a_window_or_a_copy(size):
    acc, scores = RollingPRAccumulator(size), np.array([0.9, 0.6])
    acc.update([1, 0], scores)
    window, twin = acc.window(), acc.copy()
    scores[:] = 0.3, 0.7
    acc.update([1, 0], scores)
    twin.update(1, 0.99)
    assert [each.average_precision() for each in (acc.window(), window, twin.window())] == [0.75, 1, 1]
    acc.reset()
    assert acc == RollingPRAccumulator(size) and acc.window() == PRAccumulator()


@pytest.mark.parametrize("size", [1_000, IN_PANES])
def test_memory_follows_the_rows_and_stops_at_the_window(size):
    acc = RollingPRAccumulator(size, max_bins=64)
    acc.update([1], [0.5])
    assert acc.nbytes < 4_000
    for _ in range(400):
        acc.update(*random_rows(0, 1_000))
        assert acc.nbytes < (40 * size if size == 1_000 else 500_000)


@pytest.mark.parametrize("size", [100_000, IN_PANES])
def test_threads(size):
    acc, rows = RollingPRAccumulator(size), random_rows(0, 100)

    def work(_):
        acc.update(*rows)
        return acc.summary()["n_rows"]

    with ThreadPoolExecutor(4) as pool:
        assert all(seen % 100 == 0 for seen in pool.map(work, range(100)))
    assert acc.window() == sum([filled(*rows)] * 100)


def test_it_does_not_merge_and_checks_its_size():
    acc = RollingPRAccumulator(3)
    assert not hasattr(acc, "merge")
    for call in (lambda: acc + acc, lambda: PRAccumulator() + acc, lambda: RollingPRAccumulator(1e5)):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(ValueError, match="size is 0"):
        RollingPRAccumulator(0)
