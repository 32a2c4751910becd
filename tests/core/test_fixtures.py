"""States and pickles of format version 1 open whole. The files are never written again."""

import pickle

import numpy as np
import pytest

import streampr
from streampr import MulticlassPRAccumulator, MultilabelPRAccumulator, PRAccumulator
from tests.core.generators import as_ranks
from tests.oracle import average_precision_score
from tests.support import ROOT

# Plain arithmetic, which unlike a random generator is the same in every version of NumPy.
INDEX = np.arange(1500)
SCORES = np.concatenate([[-np.inf, 0, 0.7, 1, np.inf], (INDEX[5:] * 7919 % 1499) / 499 - 1])
LABELS = INDEX * 31 % 17 / 17 + np.clip(SCORES, -1, 2) / 4 > 0.7
WEIGHTS = (1 + INDEX % 7) / 4


def binary():
    accumulator = PRAccumulator(
        max_bins=64, pinned_thresholds=[0.7], pos_label="y", ignore_index="?", nan_policy="omit"
    )
    accumulator.update(np.where(LABELS, "y", "n"), SCORES.astype(np.float32))
    accumulator.update(["?", "y"], np.float32([0.1, np.nan]))
    accumulator.add_missed(3)
    return accumulator, average_precision_score(LABELS, as_ranks(SCORES)) * LABELS.sum() / (LABELS.sum() + 3)


def weighted():
    accumulator = PRAccumulator(max_bins=None)
    accumulator.update(LABELS[:100], SCORES[:100], WEIGHTS[:100])
    return accumulator, average_precision_score(
        LABELS[:100], as_ranks(SCORES[:100]), sample_weight=WEIGHTS[:100]
    )


def multiclass():
    accumulator, labels = MulticlassPRAccumulator(3, max_bins=128), INDEX[:500] % 3
    accumulator.update(labels, SCORES.reshape(-1, 3))
    return accumulator, average_precision_score(labels, as_ranks(SCORES).reshape(-1, 3))


def multilabel():
    accumulator, scores = MultilabelPRAccumulator(2), SCORES[:100].astype(np.float16)
    accumulator.update(LABELS[:100].reshape(-1, 2), scores.reshape(-1, 2))
    return accumulator, average_precision_score(LABELS[:100].reshape(-1, 2), as_ranks(scores).reshape(-1, 2))


@pytest.mark.parametrize("make", [binary, weighted, multiclass, multilabel])
def test_a_version_1_state_equals_its_rows(kernel, make):
    fresh, exact = make()
    path = ROOT / "tests" / "fixtures" / f"{make.__name__}-v1.spr"
    loaded = streampr.load(path)
    lower, upper = loaded.average_precision_bounds()
    assert loaded == fresh and loaded + fresh == fresh + fresh and lower <= exact <= upper
    # Weighted rows now leave a histogram of squared weights too, which == ignores.
    assert (loaded if make is weighted else fresh).to_bytes() == path.read_bytes()


def test_a_version_1_pickle():
    loaded = pickle.loads((ROOT / "tests" / "fixtures" / "results-v1.pickle").read_bytes())
    fresh, _ = binary()
    assert loaded["accumulator"] == fresh and loaded["point"] == fresh.at(0.7)
    assert loaded["bounds"] == pytest.approx(fresh.average_precision_bounds())
