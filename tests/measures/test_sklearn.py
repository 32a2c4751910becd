"""streampr.sklearn against scikit-learn: its own tests, and random comparison, as they are weak on values."""

import inspect
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as theirs
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import streampr.sklearn as ours
from tests.oracle import widened
from tests.support import ROOT

AP, CURVE, AUC, ROC = ours.__all__


def test_scikit_learns_own_tests_pass(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.measures.sklearn_plugin", "--pyargs"]
    command += ["sklearn.metrics.tests.test_ranking", "sklearn.metrics.tests.test_common"]
    others = "dcg or lrap or ranking_loss or label_ranking or coverage or top_k or det_curve"
    chosen = f"(test_ranking or average_precision or precision_recall_curve or roc_) and not ({others})"
    command += ["--assert=plain", "-k", chosen]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout[-5_000:] + run.stderr
    assert int(re.search(r"called streampr.sklearn: (\d+)", run.stdout)[1]) >= 150


def test_the_arithmetic_is_not_scikit_learns():
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        ours.average_precision_score([0, 1, 2], np.eye(3), sample_weight=[1, 2, 3])
        ours.precision_recall_curve([0, 1], [0.1, 0.2])
        ours.roc_auc_score([0, 1, 2], np.eye(3), multi_class="ovo")
        ours.roc_curve([0, 1], [0.1, 0.2])
    finally:
        sys.setprofile(None)
    assert ours.__file__ in files
    assert not [file for file in files if file.startswith(os.path.dirname(theirs.__file__))]


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    mine, other = (inspect.signature(getattr(module, name)).parameters.values() for module in (ours, theirs))
    assert [(p.name, p.kind, p.default) for p in mine] == [(p.name, p.kind, p.default) for p in other]


def assert_same(name, y_true, y_score, **kwargs):
    """The same values, types and warnings, or an error from both. Returns whether there were values."""
    results, wide = [], widened(y_score)
    for module, scores in ((ours, y_score), (theirs, wide)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = getattr(module, name)(y_true, scores, **kwargs)
            except (ValueError, TypeError, ZeroDivisionError, NotImplementedError):
                results.append(None)
                continue
        if name == CURVE and scores is not y_score:
            result = (*result[:2], result[2].astype(np.asarray(y_score).dtype))
        parts = result if isinstance(result, tuple) else (result,)
        results.append(
            (parts, {str(each.message) for each in caught if issubclass(each.category, UserWarning)})
        )
    mine, other = results
    assert (mine is None) == (other is None)
    if mine:
        assert mine[1] == other[1]
        for a, b in zip(mine[0], other[0], strict=True):
            if isinstance(b, np.ndarray):
                assert (a.dtype, a.shape) == (b.dtype, b.shape)
            else:
                assert type(a) is float
            np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-10, atol=1e-12)
    return bool(mine)


def draw_scores(rng, shape):
    scores = rng.normal(size=shape).round(rng.choice([0, 1, 12]))
    dtype = rng.choice(["f8", "f4", "f2", ">f8", "i8", "u1", "?"])
    return (np.abs(scores) if dtype == "u1" else scores).astype(dtype)


def draw_weights(rng, rows):
    kinds = [
        None,
        None,
        rng.random(rows),
        rng.integers(0, 3, rows),
        rng.choice([-1, 0.5, 2], rows).astype("f4"),
    ]
    return kinds[rng.integers(len(kinds))]


def test_random_binary_rows():
    rng, compared = np.random.default_rng(0), 0
    for _ in range(160):
        rows = int(rng.choice([1, 2, 5, 40, 600]))
        codes = [[0, 1], [-1, 1], [False, True], [0.0, 1.0], [1, 2], ["no", "yes"]][rng.integers(6)]
        y = np.array(codes)[(rng.random(rows) < rng.choice([0, 0.1, 0.5, 1])).astype(int)]
        scores, options = draw_scores(rng, rows), {"sample_weight": draw_weights(rng, rows)}
        if rng.random() < 0.5:
            options["pos_label"] = codes[rng.integers(2)]
        wrap = [np.asarray, np.ndarray.tolist, lambda array: array[:, None]][rng.integers(3)]
        compared += assert_same(AP, wrap(y), wrap(scores), **options)
        compared += assert_same(CURVE, wrap(y), wrap(scores), drop_intermediate=rng.random() < 0.5, **options)
        if rows > 1:
            compared += assert_same(
                ROC, wrap(y), wrap(scores), drop_intermediate=rng.random() < 0.5, **options
            )
            weights, most = options["sample_weight"], [None, 0.3, 1][rng.integers(3)]
            if weights is None or weights.min() >= 0 < weights.max():
                compared += assert_same(AUC, wrap(y), wrap(scores), sample_weight=weights, max_fpr=most)
    assert compared > 420


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", "samples", None])
def test_random_multiclass_and_multilabel_rows(average):
    rng, compared = np.random.default_rng(1), 0
    for case in range(18):
        rows, classes = int(rng.choice([6, 25])), int(rng.integers(3, 6))
        y = rng.permutation(np.arange(rows) % classes)
        y = [y * 3 - 2, np.array(list("edcba"))[y], (rng.random((rows, classes)) < 0.2).astype(int)][case % 3]
        weights = draw_weights(rng, rows)
        compared += assert_same(
            AP, y, draw_scores(rng, (rows, classes)), average=average, sample_weight=weights
        )
        scores = rng.dirichlet(np.ones(classes), 4)[rng.integers(4, size=rows)]
        options = {"multi_class": ["ovr", "ovo"][case % 2], "max_fpr": 0.4 if case % 6 == 2 else None}
        weights = None if weights is None or case % 2 else np.abs(weights) + 1
        compared += assert_same(AUC, y, scores, average=average, sample_weight=weights, **options)
    assert compared > 18


@pytest.mark.parametrize("name", ours.__all__)
@pytest.mark.parametrize(
    ("y", "scores", "options", "valid"),
    [
        (pd.Series([1, 0, 1], dtype="Int64"), pd.Series([3, 2, 1], dtype="Float64"), {}, True),
        (pd.Series([True, False, True], dtype="boolean"), pd.Series([3, 2, 1], index=[7, 5, 6]), {}, True),
        (pd.Series(["a", "b", "a"], dtype="category"), [3, 2, 1], {"pos_label": "a"}, True),
        (pd.Series(["a", "b", "a"]), pd.DataFrame([3, 2, 1]), {"pos_label": "a"}, True),
        (np.array([1, 0, 1]), np.array([2**62 + 1, 2**62, 0]), {}, True),
        ([1, 0], [0.0, -0.0], {}, True),
        (np.array([0.5, 1.0]), [2, 1], {}, False),
        (np.array([0.0, np.nan]), [2, 1], {}, False),
        (np.array([0.0, np.inf]), [2, 1], {}, False),
        ([1, 0], [np.inf, 1], {}, False),
        ([1, 0], [2, 1, 0], {}, False),
        ([1, 0], np.eye(2), {}, False),
        ([1, 0], [2, 1], {"sample_weight": [0, 0]}, False),
        ([1, 0], [2, 1], {"sample_weight": [1, np.nan]}, False),
        ([1, 0], [2, 1], {"pos_label": [1]}, False),
        ([0, 1, 2], np.ones(3), {}, False),
        (1, 0.5, {}, False),
    ],
)
def test_other_containers_and_bad_input(name, y, scores, options, valid):
    if name == AUC:
        valid |= "pos_label" in options
        options = {key: value for key, value in options.items() if key != "pos_label"}
    assert assert_same(name, y, scores, **options) == valid


@pytest.mark.parametrize("how", ["ovr", "ovo"])
def test_labels_name_columns_without_rows(how):
    scores = np.random.default_rng(0).dirichlet(np.ones(4), 6)
    for y in (list("abdabd"), list("adadad")):
        assert assert_same(AUC, y, scores, labels=list("abcd"), multi_class=how, average="weighted")
    assert not assert_same(AUC, y, 2 * scores, labels=list("abcd"), multi_class=how)


def test_one_class_against_the_rest_and_no_rows():
    assert assert_same(CURVE, [0, 1, 2, 2], [1, 4, 3, 2], pos_label=2)
    for name in ours.__all__:
        with pytest.raises(ValueError, match="empty|0 sample"):
            getattr(ours, name)([], [])


def test_it_serves_as_a_scorer():
    x, y = make_classification(200, random_state=0)
    scorer = theirs.make_scorer(ours.average_precision_score, response_method="decision_function")
    mine, other = (
        cross_val_score(LogisticRegression(), x, y, scoring=s) for s in (scorer, "average_precision")
    )
    assert mine == pytest.approx(other, abs=1e-12)
