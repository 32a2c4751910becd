"""The shapes that people's batches have: groups, half precision, segmentation, and a second core."""

import os

import numpy as np
import pytest
import torch

from benchmarks import streams
from benchmarks.figures import race
from benchmarks.test_engine import accumulate, split
from streampr import GroupedPRAccumulator, MulticlassPRAccumulator, PRAccumulator
from streampr._accumulators import many


def packed_sort(labels, scores, groups):
    """Each group's exact AP from one sort. The scores must not be negative."""
    keys = groups.astype(np.uint64) << np.uint64(33)
    keys |= (~scores.view(np.uint32)).astype(np.uint64) << np.uint64(1)
    keys |= labels
    keys.sort()
    hits = np.flatnonzero(keys & np.uint64(1))
    found = keys[hits]
    group = (found >> np.uint64(33)).astype(np.intp)
    starts = np.searchsorted(keys, np.arange(group[-1] + 1, dtype=np.uint64) << np.uint64(33))
    # A positive's ties end with the last copy of its key.
    ends = np.flatnonzero(np.append(found[1:] != found[:-1], True))
    last = np.repeat(ends, np.diff(ends, prepend=-1))
    precision = (last + 1 - np.searchsorted(hits, starts)[group]) / (hits[last] + 1 - starts[group])
    return np.bincount(group, precision) / np.bincount(group)


@pytest.mark.parametrize("size", [65_536, 2**22])
def test_ten_thousand_groups(benchmark, report, size):
    labels, scores = streams.make("calibrated", 2**22)
    groups = np.random.default_rng(0).integers(0, 10_000, 2**22)
    batches = split((labels, scores, groups), size)

    def ours():
        accumulator = GroupedPRAccumulator()
        for y, s, group in batches:
            accumulator.update(y, s, group=group)
        return accumulator.average_precision()

    def keys_alone():
        (groups << 33 | scores.view(np.uint32).astype(np.int64) << 1 | labels).sort()

    assert ours() == pytest.approx(packed_sort(labels, scores, groups).mean(), abs=1e-12)
    mine, peer, bare = race(benchmark, ours, lambda: packed_sort(labels, scores, groups), keys_alone)
    detail = f"{mine / 2**22 * 1e9:.0f} ns a row; {bare / mine:.2f}× packing and sorting with no AP"
    work = f"10,000 groups in 2^22 rows, batches of {size:,}"
    report(work, peer / mine, "× the packed sort", at_least=1, detail=detail)


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "int32", "int64", "1% NaN"])
def test_other_scores_in_small_batches(benchmark, report, kind):
    labels, scores = streams.make("calibrated", 2**20)
    other = {
        "float16": lambda: scores.astype(np.float16),
        "bfloat16": lambda: torch.from_numpy(scores).bfloat16(),
        "int32": lambda: (scores * 1000).astype(np.int32),
        "int64": lambda: (scores * 1e6).astype(np.int64),
        "1% NaN": lambda: np.where(np.random.default_rng(0).random(2**20) < 0.01, np.float32("nan"), scores),
    }[kind]()
    if kind == "bfloat16":
        labels, scores = torch.from_numpy(labels), torch.from_numpy(scores)
    batches, plain = split((labels, other), 256), split((labels, scores), 256)
    ours, peer = race(
        benchmark, lambda: accumulate(batches, nan_policy="omit"), lambda: accumulate(plain), rounds=9
    )
    detail = f"{ours / len(batches) * 1e6:.1f} µs a batch against {peer / len(batches) * 1e6:.1f}"
    report(f"batches of 256, {kind}", ours / peer, "× the time of float32", at_most=1.5, detail=detail)


def test_segmentation(benchmark, report):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(0, 19, (4, 256, 256), generator=generator)
    logits = torch.randn(4, 19, 256, 256, generator=generator)
    scores = logits.scatter_add(1, labels[:, None], torch.full_like(logits[:, :1], 3)).softmax(1).bfloat16()
    labels[torch.rand(labels.shape, generator=generator) < 0.1] = 255
    y, s = streams.make("calibrated", 2**24)
    binary = split((y.astype(np.int64), s))

    def ours():
        accumulator = MulticlassPRAccumulator(19, ignore_index=255)
        for _ in range(8):
            many.update_channels(accumulator, labels, scores)
        return accumulator.average_precision()

    mine, peer = race(benchmark, ours, lambda: accumulate(binary))
    score, row = mine / (8 * scores.numel()) * 1e9, peer / 2**24 * 1e9
    work, detail = "a score of bfloat16 (4, 19, 256, 256), 10% ignored", f"{score:.1f} ns against {row:.1f}"
    report(work, score / row, "× the time of a binary row", at_most=2, detail=detail)


def on_two_cores(benchmark, report, monkeypatch, work, run):
    if (os.cpu_count() or 1) < 2:
        pytest.skip("there is one core")

    def on(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        return run()

    assert on(1) == on(2)
    two, one = race(benchmark, lambda: on(2), lambda: on(1), rounds=7)
    detail = f"{two * 1e3:.0f} ms against {one * 1e3:.0f}"
    report(f"{work}, two cores", one / two, "× one core", at_least=1.6, detail=detail)


def test_one_large_update_on_two_cores(benchmark, report, monkeypatch):
    labels, scores = (np.tile(each, 4) for each in streams.make("calibrated", 2**23))

    def run():
        accumulator = PRAccumulator()
        accumulator.update(labels, scores)
        return accumulator.average_precision()

    on_two_cores(benchmark, report, monkeypatch, "one update of 2^25 rows", run)


@pytest.mark.parametrize(("classes", "rows"), [(100, 50_000), (1000, 25_600)])
def test_many_classes_on_two_cores(benchmark, report, monkeypatch, classes, rows):
    rng = np.random.default_rng(0)
    scores = np.exp(rng.standard_normal((rows, classes), np.float32))
    scores /= scores.sum(axis=1, keepdims=True)
    batches = split((rng.integers(0, classes, rows), scores), 256)

    def run():
        accumulator = MulticlassPRAccumulator(classes)
        for batch in batches:
            accumulator.update(*batch)
        return accumulator.average_precision()

    on_two_cores(
        benchmark, report, monkeypatch, f"{classes:,} classes × {rows:,} rows in batches of 256", run
    )
