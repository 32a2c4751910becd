"""The multiclass and multilabel accumulators."""

import csv
import json
import pickle
from itertools import cycle

import numpy as np
import pytest

from streampr import MulticlassPRAccumulator, MultilabelPRAccumulator, UndefinedMetricWarning
from tests import oracle
from tests.core.generators import filled, sorted_ap
from tests.oracle import average_precision_score
from tests.support import shared_data

pytestmark = pytest.mark.usefixtures("kernel")
CLASSES = pytest.mark.parametrize("cls", [MulticlassPRAccumulator, MultilabelPRAccumulator])


def make(cls, n=3000, classes=5):
    """Labels as ``cls`` takes them, labels as a matrix, and scores."""
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, n, p=np.arange(1, classes + 1) / np.arange(1, classes + 1).sum())
    matrix = np.eye(classes, dtype=int)[labels]
    if cls is MultilabelPRAccumulator:
        labels = matrix = matrix | (rng.random(matrix.shape) < 0.2)
    return labels, matrix, (rng.normal(size=matrix.shape) + 1.5 * matrix).astype(np.float32)


@CLASSES
@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("max_bins", [64, 3000])
def test_averages_agree_with_scikit_learn(cls, average, weighted, max_bins):
    labels, matrix, scores = make(cls)
    weights = np.random.default_rng(1).random(len(labels)).round(1) if weighted else None
    accumulator = cls(5, max_bins=max_bins)
    accumulator.update(labels, scores, weights)
    exact = average_precision_score(matrix, scores, average=average, sample_weight=weights)
    lower, upper = accumulator.average_precision_bounds(average)
    assert np.all(lower <= exact) and np.all(exact <= upper) and accumulator.is_exact == (max_bins == 3000)
    estimate = accumulator.average_precision(average)
    assert np.all(lower <= estimate) and np.all(estimate <= upper)
    assert np.all(upper - lower < (1e-11 if max_bins == 3000 else 0.35))
    if max_bins == 3000:
        assert estimate == pytest.approx(exact, abs=1e-12)


@CLASSES
def test_each_class_is_a_binary_accumulator_in_any_order(cls):
    labels, matrix, scores = make(cls, n=20_000)
    options = {"max_bins": 256, "pinned_thresholds": [0.3]}
    whole, parts = cls(5, **options), [cls(5, **options) for _ in range(3)]
    whole.update(labels, np.asfortranarray(scores))
    for turn, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(labels)), 70)):
        parts[turn % 3].update(labels[rows], scores[rows])
    assert sum(parts) == whole == pickle.loads(pickle.dumps(whole))
    assert list(whole) == [filled(matrix[:, c], scores[:, c], **options) for c in range(5)]
    whole[-1].update([1], [0.5])
    assert whole.n_positive.tolist() == matrix.sum(axis=0).tolist()


@CLASSES
@pytest.mark.parametrize("weighted", [False, True])
def test_short_batches_of_many_columns_in_any_layout(cls, weighted):
    labels, matrix, scores = make(cls, n=3000, classes=35)
    weights = np.arange(3000) % 3 if weighted else None
    layouts = cycle([np.array, np.asfortranarray, lambda part: np.hstack([part, part])[:, :35]])
    accumulator = cls(35, max_bins=256)
    for rows in np.split(np.arange(3000), np.cumsum([1, 256, 512, 513] * 2)):
        part = next(layouts)(scores[rows[::-1]])[::-1]
        accumulator.update(labels[rows], part, weights[rows] if weighted else None)
    assert list(accumulator) == [filled(matrix[:, c], scores[:, c], weights, max_bins=256) for c in range(35)]


def test_published_values():
    names = ["VF", "F", "M", "L"]
    with shared_data("hpc_cv.csv").open() as file:
        rows = list(csv.DictReader(file))
    batch = [names.index(row["obs"]) for row in rows], [[float(row[name]) for name in names] for row in rows]
    plain, weighted = MulticlassPRAccumulator(4), MulticlassPRAccumulator(4)
    plain.update(*batch)
    weighted.update(*batch, [float(row["weight"]) for row in rows])
    assert plain.average_precision() == pytest.approx(0.6235660786, abs=1e-10)
    assert plain.average_precision("weighted") == pytest.approx(0.7388957372, abs=1e-10)
    assert weighted.average_precision() == pytest.approx(0.6326043567, abs=1e-10)


def test_an_absent_class_stays_out_of_the_mean():
    accumulator = MulticlassPRAccumulator(3)
    with pytest.warns(UndefinedMetricWarning, match="no positives"):
        assert np.isnan(accumulator.average_precision("micro"))
    accumulator.update([0, 1], [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]])
    with pytest.warns(UndefinedMetricWarning, match="macro mean: 2$") as caught:
        assert accumulator.average_precision() == 1
    assert caught[0].filename == __file__
    assert json.loads(json.dumps(accumulator.summary(), allow_nan=False))["class_average_precision"] == [
        1,
        1,
        None,
    ]


def test_a_nan_or_an_ignored_label_takes_a_multiclass_row():
    accumulator = MulticlassPRAccumulator(2, ignore_index=-100, nan_policy="omit")
    accumulator.update([0, -100, 1, 1], [[0.9, 0.1], [np.nan, 0.5], [np.nan, 0.3], [0.2, 0.8]])
    assert accumulator.n_omitted == 1
    assert accumulator.n_positive.tolist() == accumulator.n_negative.tolist() == [1, 1]


def test_a_nan_or_an_ignored_label_takes_a_multilabel_cell():
    accumulator = MultilabelPRAccumulator(2, ignore_index=-100, nan_policy="omit")
    accumulator.update(
        [[1, -100], [0, 1], [1, 1]], [[0.9, np.nan], [np.nan, 0.5], [0.2, 0.8]], [1, 2, np.nan]
    )
    assert accumulator.n_omitted == 3 and [each.n_omitted for each in accumulator] == [2, 1]
    assert accumulator.n_positive.tolist() == [1, 2] and accumulator.n_negative.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("cls", "batch", "message"),
    [
        (MulticlassPRAccumulator, ([0, 2], np.eye(2)), "is 2 at row 1.*0 to 1"),
        (MulticlassPRAccumulator, ([0, -1], np.eye(2)), "is -1 at row 1"),
        (MulticlassPRAccumulator, ([0, 0.5], np.eye(2)), "swapped"),
        (MulticlassPRAccumulator, (["a", "b"], np.eye(2)), "class numbers"),
        (MulticlassPRAccumulator, ([0, 1], np.eye(2, 3)), r"\(n, 2\)"),
        (MulticlassPRAccumulator, (np.eye(2), np.eye(2)), "y_true has shape"),
        (MulticlassPRAccumulator, ([0, 1], [[0, 1], [1, np.nan]]), "row 1, column 1"),
        (MultilabelPRAccumulator, ([0, 1], np.eye(2)), "y_true has shape"),
        (MultilabelPRAccumulator, ([[0, 1], [2, 0]], np.eye(2)), "row 1, column 0.*ignore_index"),
        (MultilabelPRAccumulator, (np.eye(2), np.eye(2), np.eye(2)), "sample_weight has shape"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(cls, batch, message):
    accumulator = cls(2)
    with pytest.raises((ValueError, TypeError), match=message):
        accumulator.update(*batch)
    assert accumulator == cls(2)


@CLASSES
def test_the_default_budget_and_mismatched_merges(cls):
    assert [cls(classes).max_bins for classes in (2, 1000, 20_000)] == [65_536, 4194, 256]
    with pytest.raises(ValueError, match="class counts"):
        cls(2).merge(cls(3))


def test_the_micro_average_of_exact_classes_is_exact_however_many_scores_they_have():
    labels, matrix, scores = make(MulticlassPRAccumulator, n=15_000, classes=75)
    accumulator = MulticlassPRAccumulator(75)
    accumulator.update(labels, scores)
    assert accumulator.is_exact
    assert len(np.unique(scores)) > 2**20
    expected = sorted_ap(matrix.ravel() == 1, scores.ravel())
    assert accumulator.average_precision_bounds("micro") == pytest.approx((expected, expected), abs=1e-12)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
def test_roc_auc_agrees_with_scikit_learn(average):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 900, p=[0.6, 0.3, 0.1])
    hot = np.eye(3, dtype=int)[labels]
    scores = rng.normal(size=(900, 3)) + hot
    expected = oracle.roc_auc_score(hot, scores, average=average)
    exact, coarse = MulticlassPRAccumulator(3), MultilabelPRAccumulator(3, max_bins=64)
    exact.update(labels, scores)
    coarse.update(hot, scores)
    assert exact.roc_auc(average) == pytest.approx(expected, abs=1e-12)
    lower, upper = coarse.roc_auc_bounds(average)
    assert np.all(lower < expected) and np.all(expected < upper)


def test_a_class_with_one_label_has_no_roc_auc():
    labels = MultilabelPRAccumulator(2)
    labels.update([[1, 1]], [[0.5, 0.5]])
    with pytest.warns(UndefinedMetricWarning, match="none of the classes has both"):
        assert np.isnan(labels.roc_auc())
    assert "roc_auc" not in labels.metrics()
    labels.update([[0, 1]], [[0.1, 0.5]])
    with pytest.warns(UndefinedMetricWarning, match="stay out of the macro mean: 1") as caught:
        assert labels.roc_auc() == 1
    assert caught[0].filename == __file__
    assert labels.metrics("val/")["val/roc_auc"] == 1


def test_a_program_may_keep_its_own_names_in_classes():
    accumulator = MulticlassPRAccumulator(2)
    accumulator.classes = ["cat", "dog"]
    accumulator.update([0, 1], np.eye(2))
    assert accumulator.classes == ["cat", "dog"] and accumulator.average_precision() == 1
