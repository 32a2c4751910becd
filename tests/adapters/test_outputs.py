"""How a network's outputs become rows, apart from any framework."""

import numpy as np
import pytest
from scipy.special import logit, softmax

from streampr._outputs import OutputCounter, log_odds
from tests.oracle import average_precision_score

INF = np.inf


def counted(labels, scores, weights=None, task=None, from_logits=True, **options):
    counter = OutputCounter(task, from_logits, options)
    counter.update(np.asarray(labels), np.asarray(scores), weights)
    return counter.accumulator


@pytest.mark.parametrize("classes", [2, 3, 50])
def test_log_odds_is_the_logit_of_softmax(classes):
    logits = 3 * np.random.default_rng(0).normal(size=(200, classes))
    before = logits.copy()
    np.testing.assert_allclose(log_odds(logits), logit(softmax(logits, axis=1)), atol=1e-8)
    assert (logits == before).all()
    assert (log_odds(logits) == np.concatenate([log_odds(row[None]) for row in logits])).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("from_logits", [True, "log_odds"])
def test_confident_logits_do_not_tie(classes, from_logits):
    logits = np.zeros((3, classes), "float32")
    logits[:, 1] = 3000, 2500, 2000
    acc = counted([1, 0, 0], logits, from_logits=from_logits)
    assert (acc if classes == 2 else acc[1]).average_precision() == 1


def test_infinite_and_nan_logits():
    found = log_odds(np.array([[INF, 0, 0], [0, 0, -INF], [0, -INF, -INF], [INF, INF, 0], [0, np.nan, 1]]))
    assert found[:4].tolist() == [[INF, -INF, -INF], [0, 0, -INF], [INF, -INF, -INF], [0, 0, -INF]]
    assert np.isnan(found[4]).all()
    assert counted([1, -100], [[0, 1], [np.nan, 0]], ignore_index=-100).n_positive == 1


@pytest.mark.parametrize(
    ("labels", "scores", "task", "kind", "cells"),
    [
        ((6,), (6, 1), None, "PR", 6),
        ((6, 1), (6,), None, "PR", 6),
        ((6, 1), (6, 2), None, "PR", 6),
        ((6, 5), (6, 5, 1), None, "PR", 30),
        ((6, 5, 4, 1), (6, 5, 4, 1), None, "PR", 120),
        ((6, 5), (6, 5, 2), None, "PR", 30),
        ((6, 5), (6, 5), "binary", "PR", 30),
        ((6,), (6, 2), "multiclass", "Multiclass", 12),
        ((6, 5), (6, 5, 3), None, "Multiclass", 90),
        ((6, 5), (6, 5), None, "Multilabel", 30),
        ((6, 5, 3), (6, 5, 3), "multilabel", "Multilabel", 90),
        ((6, 1), (6, 1), "multilabel", "Multilabel", 6),
    ],
)
def test_shapes_decide_and_a_sample_weight_covers_its_places(labels, scores, task, kind, cells):
    acc = counted(np.ones(labels), np.zeros(scores), np.full(6, 2), task)
    assert type(acc).__name__.startswith(kind) and np.sum(acc.n_positive + acc.n_negative) == 2 * cells


@pytest.mark.parametrize(
    ("labels", "scores", "settings", "message"),
    [
        ((6,), (5, 2), {}, "do not tell the task"),
        ((6, 5, 3), (6, 5, 3), {}, "pass task="),
        ((6,), (6, 3), {"task": "binary"}, "do not fit task='binary'"),
        ((6,), (6, 3), {"task": "multilabel"}, "do not fit"),
        ((6, 3), (6, 3), {"task": "multiclass"}, "not one-hot at row 0"),
        ((6, 2), (6, 2), {"task": "binary"}, "not one-hot at row 0"),
        ((6,), (6, 3), {"pos_label": 1}, "there are 3 classes"),
        ((6,), (6, 2), {"pos_label": 2}, "only the positive class's score"),
        ((6,), (6,), {"weights": np.ones(5)}, "sample_weight has shape"),
        ((6,), (6,), {"task": "regression"}, "task is 'regression'"),
    ],
)
def test_what_does_not_fit_is_refused(labels, scores, settings, message):
    with pytest.raises(ValueError, match=message):
        counted(np.ones(labels), np.zeros(scores), **settings)


def test_two_one_hot_columns_can_be_one_binary_task():
    acc = counted(
        [[0, 1], [1, 0], [0, 1]], [[0.1, 0.9], [0.4, 0.6], [0.7, 0.3]], task="binary", from_logits=False
    )
    assert (acc.average_precision(), acc.n_positive) == (pytest.approx(5 / 6), 2)


def test_a_batch_of_another_width_is_refused():
    counter = OutputCounter(None, True, {})
    counter.update(np.ones((2, 5)), np.ones((2, 5)))
    with pytest.raises(ValueError, match="does not fit the earlier"):
        counter.update(np.ones((2, 4)), np.ones((2, 4)))


@pytest.mark.parametrize("from_logits", [True, False])
def test_pos_label_picks_the_column(from_logits):
    logits = np.random.default_rng(0).normal(size=(50, 2))
    labels, chances = np.arange(50) % 2, softmax(logits, axis=1)
    acc = counted(labels, logits if from_logits else chances, from_logits=from_logits, pos_label=0)
    assert acc.average_precision() == pytest.approx(average_precision_score(labels == 0, chances[:, 0]))
