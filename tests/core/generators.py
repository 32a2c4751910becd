"""Seeded rows in the shapes that break histograms."""

import struct
import zlib

import numpy as np

from streampr import PRAccumulator

EDGES = [
    0.0,
    -0.0,
    0.5,
    1.0,
    -1.0,
    np.inf,
    -np.inf,
    5e-324,
    -5e-324,
    1e-40,
    1.7e308,
    -1.7e308,
    1 - 2**-53,
    0.5 - 2**-54,
]


def _any_bits(rng, n):
    return np.nan_to_num(rng.integers(-(2**63), 2**63, n).view(np.float64), nan=0.25)


SHAPES = [
    lambda rng, n: rng.random(n),
    lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-3, 4),
    lambda rng, n: 1 / (1 + np.exp(-rng.normal(size=n) * 15)),
    lambda rng, n: (
        rng.choice([0.5, 1.0, -3.0, 0.3, 0.0]) + rng.normal(size=n) * 10.0 ** rng.integers(-13, -2)
    ),
    lambda rng, n: np.round(rng.random(n), rng.integers(1, 4)),
    lambda rng, n: np.clip(rng.normal(0.5, 0.4, n), rng.choice([0, 0.01]), rng.choice([1, 0.99])),
    lambda rng, n: np.sort(rng.normal(size=n) * 3),
    lambda rng, n: np.exp(rng.normal(size=n) * 3 + rng.choice([-88, 88])),
    _any_bits,
]

WEIGHTS = {
    "none": lambda rng, n: None,
    "whole": lambda rng, n: rng.integers(0, 5, n).astype(np.float64),
    "huge whole": lambda rng, n: np.floor(10 ** rng.uniform(0, 10, n)),
    "fractional": lambda rng, n: rng.random(n) * 10.0 ** rng.integers(-8, 8),
    "skewed": lambda rng, n: 10 ** rng.uniform(-12, 12, n),
}


def random_rows(rng, n, weights="none"):
    with np.errstate(all="ignore"):
        scores = SHAPES[rng.integers(len(SHAPES))](rng, n)
        if rng.random() < 0.4:
            scores = np.where(rng.random(n) < rng.choice([0.02, 0.5]), rng.choice(EDGES, n), scores)
        scores = scores.astype(rng.choice([np.float16, np.float32, np.float32, np.float64, np.float64]))
    ranks = np.argsort(np.argsort(scores)) / n
    labels = rng.random(n) < rng.choice([0.02, 0.3, 1.0]) * ranks ** rng.choice([0, 1, 4])
    weight = WEIGHTS[weights](rng, n)
    labels[0] = True
    if weight is not None:
        weight[0] = weight.max() or 1
    return (
        labels.astype(rng.choice([bool, np.int8, np.int32, np.int64, np.float32, np.float64])),
        scores,
        weight,
    )


def random_options(rng, scores):
    finite = scores[np.isfinite(scores)].astype(np.float64)
    pins = [*rng.choice(finite, 3), 0.7] if len(finite) and rng.random() < 0.4 else []
    return {"max_bins": [64, 64, 100, 1000, 65_536, None][rng.integers(6)], "pinned_thresholds": pins}


def take(rows, index):
    return [None if column is None else column[index] for column in rows]


def filled(*rows, **options):
    accumulator = PRAccumulator(**options)
    accumulator.update(*rows)
    return accumulator


def as_ranks(scores):
    """The same order and ties in finite numbers, which scikit-learn needs."""
    return np.unique(scores, return_inverse=True)[1]


def sorted_ap(labels, scores):
    """The exact step AP of unweighted rows, where there are so many that scikit-learn takes seconds."""
    hits, rows = np.sort(scores[labels]), np.sort(scores)
    return np.mean((len(hits) - hits.searchsorted(hits)) / (len(rows) - rows.searchsorted(hits)))


def resealed(data):
    """The bytes with a length and a checksum that fit, as someone crafting a state would make them."""
    content = data[:8] + struct.pack("<Q", len(data)) + data[16:-4]
    return content + struct.pack("<I", zlib.crc32(content))
