"""Random programs for one column, run on the C store and the NumPy store, which must agree to the byte."""

from collections import Counter
from contextlib import nullcontext, suppress

import numpy as np

from streampr._histogram import grid, store
from streampr._histogram.numpy_store import NumpyStore
from tests.core.generators import random_rows

POOL = 30_000
SIZES = [1, 7, 100, 513, 2_500, 9_000, 9_000, 20_000]


def draw_pool(rng):
    labels, scores, _ = random_rows(rng, POOL)
    scores = scores.astype(np.float32 if scores.itemsize < 8 else np.float64)
    middle = scores[rng.integers(POOL)]
    with np.errstate(all="ignore"):
        band = middle * (1 + rng.normal(size=POOL) * 10.0 ** rng.integers(-9, -1))
        # A tie, a narrow band, or neither.
        scores = np.where(rng.random(POOL) < rng.choice([0, 0, 0.02, 0.6]), middle, scores)
        scores = np.where(rng.random(POOL) < rng.choice([0, 0, 0.9]), band.astype(scores.dtype), scores)
    return labels.astype(np.int64), scores


def draw_points(rng, scores):
    """On scores, just beside them, and on a finer level of the grid."""
    finite = grid.to_ordinals(np.append(scores[np.isfinite(scores)], np.float64(0.3)))
    points = rng.choice(finite, rng.choice([0, 3, 40, 600]))
    points = np.where(rng.random(len(points)) < 0.1, points + rng.integers(-1, 2, len(points)), points)
    return np.unique(grid.point_at_or_below(points, rng.choice([0, 0, 31, 37])))


def content(counts):
    bins, squared, own, *_ = counts.read(0)
    return [each and (each[0], *map(bytes, each[1:])) for each in (bins, squared)], bytes(own)


def check_measures(ours, reference, pins):
    measured = np.frombuffer(ours.measure(), store.MEASURES)[0]
    # A copy, as the C store is best tested with its rows still pending.
    settled = ours.copy()
    assert content(settled) == content(reference)
    if measured["unweighted"] and measured["positive"]:
        assert np.frombuffer(settled.measure(), store.MEASURES)[0] == measured
        (level, keys, positive, negative), _, own, *_ = reference.read(0)
        assert (measured["positive"], measured["negative"]) == (positive.sum(), negative.sum())
        assert measured["exact"] == (not grid.is_open(keys, level, np.union1d(pins, own)).any())


def run_program(kernel, seed, failing=lambda one_in: nullcontext()):
    """``failing(n)`` is a context in which one allocation in n fails. Returns what happened, counted."""
    rng, seen = np.random.default_rng(seed), Counter()
    pools = [draw_pool(rng) for _ in range(2)]
    max_bins, hold = int(rng.choice([64, 300, 3000, 8000, 0])), bool(rng.random() < 0.4)
    pins = draw_points(rng, pools[0][1]) if rng.random() < 0.3 else grid.NO_PINS
    ours, reference = kernel.Store(1, max_bins, pins, hold), NumpyStore(1, max_bins, pins, hold)
    ours.admit("binary", 1, 0, -100, False)
    weighing = rng.choice([0, 0, 0.2, 1])
    for _ in range(rng.integers(2, 12)):
        index = rng.integers(0, POOL, rng.choice(SIZES))
        labels, scores = (each[index] for each in pools[int(rng.random() < 0.1)])
        labels[rng.random(len(index)) < rng.choice([0, 0, 0.01, 0.9])] = -100
        weights = rng.integers(1, 5, len(index)).astype(float) if rng.random() < weighing else None
        spoilt = rng.random() < 0.2
        if spoilt:
            labels[-1], scores[-1] = 1, np.nan
        with failing(rng.choice([0, 0, 3, 12])):
            added = ours.try_add(labels, scores, weights)
        assert not (added and spoilt)
        seen["counted" if added else "refused" if spoilt else "declined"] += 1
        if added:
            codes = np.where(labels < 0, 2, labels).astype(np.uint8)
            reference.add(codes[:, None], scores[:, None], weights, 0, None)
        if ours.over():
            points = draw_points(rng, pools[0][1])
            ours.release(0, points)
            reference.release(0, points)
            seen["released"] += 1
        action = rng.integers(10)
        with suppress(MemoryError), failing(rng.choice([0, 3])):
            ours = ours.copy() if action == 0 else ours
            (ours.read(0) if action == 1 else ours.measure() if action == 2 else None)
    check_measures(ours, reference, pins)
    return seen
