"""Fuzzes a build of the kernel, and the decoder in front of it, against the NumPy kernel.

Its arguments are the number of examples and a seed. test_sanitized.py builds the kernel and starts it.
"""

import ctypes
import os
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import streampr
from streampr._histogram import store
from streampr._histogram.numpy_store import NumpyStore
from tests.core.generators import random_options, random_rows, resealed, take
from tests.native.columns import run_program

kernel = store.native
examples, first_seed = map(int, sys.argv[1:])
fail_one_in = ctypes.c_uint.in_dll(ctypes.CDLL(kernel.__file__), "fail_one_in")
outcomes = Counter()
os.environ["OMP_NUM_THREADS"] = "3"

steps = st.tuples(
    st.sampled_from(["update"] * 6 + ["bad update", "query", "AP", "merge", "copy", "decode"]),
    st.sampled_from([1, 7, 33, 512, 513, 2500, 9000]),
    st.sampled_from(["none", "none", "whole"]),
    st.sampled_from([1, 1, 3, -1]),
    st.sampled_from([0, 0, 3, 12]),
    st.integers(0, 2),
)


@contextmanager
def failing(one_in):
    fail_one_in.value = one_in
    try:
        yield
    finally:
        fail_one_in.value = 0


def on(native, action, *args, failures=0, **options):
    store.native, store.new_store = (kernel, kernel.Store) if native else (None, NumpyStore)
    with failing(failures):
        return action(*args, **options)


def decode_damaged(data, rng):
    crafted = bytearray(data)
    for _ in range(rng.integers(1, 3)):
        crafted[rng.integers(16, len(data) - 4)] ^= 1 << rng.integers(8)
    with suppress(ValueError):
        loaded = streampr.from_bytes(resealed(bytes(crafted)))
        loaded.summary()
        outcomes["decoded"] += 1


@seed(first_seed)
@settings(max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.integers(0, 2**32),
    st.sampled_from([64, 300, 3000, None]),
    st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.floats(0, 1), max_size=3),
    st.sampled_from(["", "Grouped", "Multilabel", "Multiclass"]),
    st.sampled_from([2, 2, 17]),
    st.lists(steps, min_size=4, max_size=14),
)
def fuzz(source, max_bins, pins, kind, columns, program):
    many = kind.startswith("Multi")

    def create():
        options = {"max_bins": max_bins, "pinned_thresholds": pins, "ignore_index": -100}
        return getattr(streampr, f"{kind}PRAccumulator")(*[columns] * many, **options)

    rng = np.random.default_rng(source)
    pools = [random_rows(rng, 9000, "whole") for _ in range(2)]
    ours, reference = on(True, create), on(False, create)
    for action, size, weights, stride, failures, pool in program:
        index = rng.integers(0, 9000, (size * abs(stride), columns) if many else size * abs(stride))
        labels, scores, weight = (column[index][::stride] for column in pools[pool // 2])
        labels = rng.integers(0, columns, size) if kind == "Multiclass" else labels
        labels = np.where(rng.random(labels.shape) < 0.1, -100, labels.astype(int)) if pool == 1 else labels
        weight = None if weights == "none" else weight[:, 0] if many else weight
        keys = {"group": rng.integers(0, columns, size) ** 2} if kind == "Grouped" else {}
        try:
            if action == "update":
                on(True, ours.update, labels, scores, sample_weight=weight, failures=failures, **keys)
                on(False, reference.update, labels, scores, sample_weight=weight, **keys)
                outcomes["counted"] += 1
            elif action == "bad update":
                labels[-1], scores[-1] = 1, np.nan
                with suppress(ValueError):
                    on(True, ours.update, labels, scores, sample_weight=weight, failures=failures, **keys)
                outcomes["refused"] += 1
            elif action == "AP":
                on(True, ours.average_precision, failures=failures)
            elif action == "merge":
                on(True, ours.merge, ours, failures=failures)
                on(False, reference.merge, reference)
            elif action == "copy":
                ours = on(True, ours.copy, failures=failures)
            elif action == "decode":
                on(True, decode_damaged, ours.to_bytes(), rng)
            else:
                on(True, ours.summary, failures=failures)
        except MemoryError:
            outcomes["out of memory"] += 1
    assert ours.to_bytes() == reference.to_bytes()


def count_on_threads():
    """A batch long enough for forks of the column, which once have a companion."""
    rng = np.random.default_rng(first_seed)
    labels, scores = rng.random(2**21) < 0.3, rng.random(2**21, np.float32)
    for weights in (None, np.full(5000, 2.0)):
        ours, reference = (on(native, streampr.PRAccumulator, max_bins=500) for native in (True, False))
        for each in (ours, reference):
            each.update(labels[:5000], scores[:5000], weights)
        reference.update(labels, scores)
        for failures in (30, 300, 0):
            with suppress(MemoryError):
                on(True, ours.update, labels, scores, failures=failures)
                break
        assert ours.to_bytes() == reference.to_bytes()


def rank_and_match(source):
    """Rankings and boxes, with scores of any kind."""
    rng = np.random.default_rng(source)
    shape = rng.integers(0, 4), rng.choice([0, 2, 17, 600, 1500])
    scores = random_rows(rng, 6000, "whole")[1]
    grades = rng.integers(1, 4, shape) * (rng.random(shape) < rng.random())
    ranked = grades, scores[: grades.size].reshape(shape)
    extras = {"mask": rng.random(shape) < 0.1, "unretrieved": [[2] * row for row in range(shape[0])]}

    def objects(count):
        boxes, labels = rng.integers(0, 5, (count, 4)) * 24, rng.integers(0, 2, count)
        return {
            "boxes": boxes,
            "labels": labels,
            "scores": rng.choice(scores, count),
            "iscrowd": rng.random(count) < 0.1,
        }

    images = [[objects(rng.choice([0, 3, 60])) for _ in range(3)] for _ in range(2)]

    def results():
        ranking = streampr.RankingAccumulator(ks=[1, 9, 2**53], graded=True)
        boxes = streampr.DetectionAccumulator(box_format="xywh", iou_thresholds=[0, 0.5], max_bins=64)
        ranking.update(*ranked, **extras)
        boxes.update(*images)
        return (ranking.to_bytes(), boxes.to_bytes()), boxes.metrics()

    check_both_kernels(results)


def roll_pair_and_learn(source):
    """A window that is asked after each batch, two models with and without units, and adaptive bins."""
    rng = np.random.default_rng(source)
    labels, scores, weights = random_rows(rng, 6000, rng.choice(["none", "none", "whole"]))
    options = {**random_options(rng, scores), "max_bins": int(rng.choice([64, 300, 3000]))}
    size, units = int(rng.choice([1, 50, 2000])), rng.integers(0, 90, 6000) if source % 2 else None
    batches = np.split(np.arange(6000), np.sort(rng.choice(np.r_[1:6000, 3000:3100], 12)))

    def results():
        window = streampr.RollingPRAccumulator(size, **options)
        pair = streampr.PairedPRAccumulator(["a", "b"], **options)
        adaptive, figures = streampr.PRAccumulator(adaptive=True, **options), {}
        for number, batch in enumerate(batches):
            y, s, w, unit = take((labels, scores, weights, units), batch)
            window.update(y, s, w)
            pair.update(y, {"a": s, "b": s[::-1]}, w, unit=unit)
            adaptive.update(y, s, w)
            figures |= window.metrics(str(number))
        return (window.to_bytes(), pair.to_bytes(), adaptive == adaptive.copy()), figures | pair.metrics()

    check_both_kernels(results)


def check_both_kernels(results):
    for failures in (20, 300):
        with suppress(MemoryError):
            on(True, results, failures=failures)
    ours, reference = on(True, results), on(False, results)
    assert ours[0] == reference[0] and ours[1] == pytest.approx(reference[1])


fuzz()
count_on_threads()
for example in range(examples // 2):
    rank_and_match(1000 * first_seed + example)
for example in range(examples // 4):
    roll_pair_and_learn(1000 * first_seed + example)
store.native = kernel
for program in range(examples):
    outcomes += run_program(kernel, 1000 * first_seed + program, failing)
assert set(outcomes) == {"counted", "refused", "declined", "released", "out of memory", "decoded"}, outcomes
print(outcomes)
