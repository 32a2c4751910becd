"""The XGBoost and LightGBM metrics, in ``train`` and in the estimators."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_classification, make_multilabel_classification

import streampr.lightgbm
import streampr.xgboost
from streampr import InputError
from tests.adapters.conformance import Conformance, Measured
from tests.oracle import average_precision_score
from tests.support import need

xgboost, lightgbm = need("xgboost"), need("lightgbm")

ROUNDS, PATIENCE = 60, 5


class Boosting(Conformance):
    """The scores are the initial margins of a model that adds nothing to them."""

    lacks = frozenset({"text", "classes", "bfloat16"})

    def measure(self, batches, **options):
        columns = zip(*([column.copy() for column in batch] for batch in batches), strict=True)
        labels, scores, weights = [*map(np.concatenate, columns), None][:3]
        metric = self.module.AveragePrecision(**options)
        value = self.train(metric, np.zeros((len(labels), 1)), labels, scores, weights)
        return Measured(value, metric.accumulator)


class TestXGBoost(Boosting):
    module = streampr.xgboost

    def train(self, metric, x, labels, scores, weights):
        log = {}
        xgboost.train(
            {"objective": "binary:logitraw", "disable_default_eval_metric": True, "eta": 0, "nthread": 1},
            xgboost.DMatrix(np.zeros((2, 1)), [0, 1]),
            1,
            evals=[(xgboost.DMatrix(x, labels, weight=weights, base_margin=scores), "rows")],
            custom_metric=metric,
            evals_result=log,
            verbose_eval=False,
        )
        return log["rows"]["aucpr_step"][0]


class TestLightGBM(Boosting):
    module = streampr.lightgbm
    lacks = Boosting.lacks | {"nan"}  # it reads a NaN margin as 0
    objective, training_labels = "binary", [0, 1]

    def test_thresholds_are_inclusive_and_may_pass_nothing(self):
        # With no sigmoid and a mean of 0, the scores are handed over as they are.
        self.objective, self.training_labels = "regression", [0, 0]
        super().test_thresholds_are_inclusive_and_may_pass_nothing()

    def train(self, metric, x, labels, scores, weights):
        log = {}
        lightgbm.train(
            {"objective": self.objective, "metric": "None", "verbose": -1, "num_threads": 1},
            lightgbm.Dataset(np.zeros((2, 1)), self.training_labels),
            1,
            valid_sets=[lightgbm.Dataset(x, labels, weight=weights, init_score=scores)],
            feval=metric,
            callbacks=[lightgbm.record_evaluation(log)],
        )
        return log["valid_0"]["average_precision"][0]


def split(classes):
    """Training rows, and validation rows with weights."""
    if classes == "labels":
        x, y = make_multilabel_classification(900, 8, n_classes=3, random_state=0)
    else:
        x, y = make_classification(900, 8, n_informative=4, n_classes=classes, flip_y=0.2, random_state=0)
    return (x[:600], y[:600]), (x[600:], y[600:], np.arange(300) % 3 + 1.0)


def assert_stopped_at_the_best(best_round, best_score, predict, valid):
    """``predict(n)`` gives the scores after n rounds. Without early stopping there would be ``ROUNDS``."""
    assert 1 < best_round < ROUNDS - PATIENCE
    rounds = range(1, best_round + PATIENCE + 1)
    values = [average_precision_score(valid[1], predict(n), sample_weight=valid[2]) for n in rounds]
    assert np.argmax(values) + 1 == best_round and best_score == pytest.approx(max(values), abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3, "labels"])
@pytest.mark.parametrize("interface", ["train", "estimator"])
def test_xgboost_stops_at_the_best_round(interface, classes):
    (x, y), valid = split(classes)
    metric, rows = streampr.xgboost.AveragePrecision(), xgboost.DMatrix(*valid[:2], weight=valid[2])
    if interface == "train":
        task = (
            {"objective": "multi:softprob", "num_class": 3}
            if classes == 3
            else {"objective": "binary:logistic"}
        )
        stopping = {"custom_metric": metric, "early_stopping_rounds": PATIENCE, "verbose_eval": False}
        booster = xgboost.train(
            {"nthread": 1, **task}, xgboost.DMatrix(x, y), ROUNDS, evals=[(rows, "v")], **stopping
        )
    else:
        model = xgboost.XGBClassifier(
            n_estimators=ROUNDS, eval_metric=metric, early_stopping_rounds=PATIENCE, n_jobs=1
        )
        model = clone(model).fit(x, y, eval_set=[valid[:2]], sample_weight_eval_set=[valid[2]], verbose=False)
        model = pickle.loads(pickle.dumps(model))
        assert model.eval_metric.accumulator is None
        booster = model.get_booster()
    assert_stopped_at_the_best(
        booster.best_iteration + 1,
        booster.best_score,
        lambda n: booster.predict(rows, iteration_range=(0, n)),
        valid,
    )


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("interface", ["train", "estimator"])
def test_lightgbm_stops_at_the_best_round(interface, classes):
    (x, y), valid = split(classes)
    metric, callbacks = (
        streampr.lightgbm.AveragePrecision(),
        [lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    common = {"metric": "None", "verbose": -1, "n_jobs": 1}
    task = {"objective": "multiclass", "num_class": 3} if classes == 3 else {"objective": "binary"}
    if interface == "train":
        rows = lightgbm.Dataset(*valid[:2], weight=valid[2])
        trees = lightgbm.train(
            common | task, lightgbm.Dataset(x, y), ROUNDS, [rows], feval=metric, callbacks=callbacks
        )
    else:
        text = np.array(["a", "b", "c"])
        evaluation = {
            "eval_set": [(valid[0], text[valid[1]])],
            "eval_sample_weight": [valid[2]],
            "eval_metric": metric,
        }
        model = lightgbm.LGBMClassifier(n_estimators=ROUNDS, **common)
        trees = model.fit(x, text[y], callbacks=callbacks, **evaluation).booster_
    # LightGBM drops the rounds after the best.
    whole = lightgbm.train(common | task, lightgbm.Dataset(x, y), trees.best_iteration + PATIENCE)
    best = trees.best_score["valid_0"]["average_precision"]
    assert_stopped_at_the_best(
        trees.best_iteration, best, lambda n: whole.predict(valid[0], num_iteration=n), valid
    )


def test_margins_of_many_classes_and_a_name_that_xgboost_would_minimise():
    margins, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 3
    metric = streampr.xgboost.AveragePrecision(from_logits="log_odds", average="weighted")
    assert metric(y, margins) == pytest.approx(average_precision_score(y, softmax(margins, axis=1)))
    with pytest.raises(InputError, match="XGBoost minimises"):
        streampr.xgboost.AveragePrecision(name="average_precision")
