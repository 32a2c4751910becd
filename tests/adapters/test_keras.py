"""Keras fixes its backend on import, so the last test runs this file again on the other one."""

import functools
import itertools
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

from streampr import PRAccumulator
from tests.adapters.conformance import Conformance, Measured
from tests.oracle import average_precision_score
from tests.support import ROOT, need

os.environ.setdefault("KERAS_BACKEND", "torch")
keras = need("keras")
adapter = need("streampr.keras")
accumulate, Callback = adapter.accumulate, adapter.AveragePrecisionCallback

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 4)).astype("float32")
Y = (X[:, 0] + rng.normal(size=100) > 0).astype("int32")
CLASSES = np.arange(100) % 4
WEIGHTS = rng.integers(4, size=100).astype("float32")


class Echo(keras.Model):
    """Its output is its input, while it trains a weight that has no effect."""

    def __init__(self, dtype="float32"):
        super().__init__(dtype=dtype, autocast=False)
        self.idle = self.add_weight(shape=(), dtype="float32")
        self.compile("sgd")

    def call(self, x):
        return x

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return self.idle * 0.0


@pytest.fixture(scope="module")
def echo():
    return shared_echo()


shared_echo = functools.cache(Echo)


class TestConformance(Conformance):
    def measure(self, batches, **options):
        data = ((scores, labels, *weights) for labels, scores, *weights in batches)
        callback = Callback(data, steps=100, **options)
        history = shared_echo().fit(X[:1], Y[:1], callbacks=[callback], verbose=0).history
        return Measured(history["val_average_precision"][0], callback.accumulator)


class Dataset(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = slice(30 * index, 30 * index + 30)
        return X[rows, 0], Y[rows], WEIGHTS[rows]


def loader():
    torch = need("torch")
    rows = torch.utils.data.TensorDataset(*map(torch.tensor, (X[:, 0], Y, WEIGHTS)))
    return torch.utils.data.DataLoader(rows, batch_size=30)


@pytest.mark.parametrize(
    "data",
    [
        lambda: (X[:, 0], Y, WEIGHTS),
        lambda: [X[:, :1], Y[:, None], WEIGHTS[:, None]],
        lambda: tuple(
            need("pandas").Series(column, index=range(100, 0, -1)) for column in (X[:, 0], Y, WEIGHTS)
        ),
        lambda: tuple(map(keras.ops.convert_to_tensor, (X[:, 0], Y, WEIGHTS))),
        lambda: [Dataset()[index] for index in range(4)],
        Dataset,
        loader,
    ],
    ids=["arrays", "columns", "pandas", "tensors", "list", "PyDataset", "DataLoader"],
)
def test_every_kind_of_data_gives_the_same_bytes(echo, data):
    expected = PRAccumulator()
    expected.update(Y, X[:, 0], WEIGHTS)
    assert accumulate(echo, data(), batch_size=30) == expected


@pytest.mark.parametrize("one_hot", [False, True])
def test_class_logits_rank_as_softmax(echo, one_hot):
    labels = np.eye(4)[CLASSES] if one_hot else CLASSES[:, None]
    acc = accumulate(echo, (X, labels, WEIGHTS), from_logits=True, task="multiclass" if one_hot else None)
    expected = average_precision_score(CLASSES, softmax(X, axis=1), sample_weight=WEIGHTS)
    assert acc.average_precision() == pytest.approx(expected)


def test_logits_are_never_guessed(echo):
    with pytest.warns(UserWarning, match="from_logits=True") as caught:
        acc = accumulate(echo, (X, CLASSES))
    assert sum("from_logits" in str(each.message) for each in caught) == 1
    assert acc.average_precision() == pytest.approx(average_precision_score(np.eye(4)[CLASSES], X))
    with pytest.raises(ValueError, match="need task="):
        accumulate(echo, (X, np.eye(4)[CLASSES]), from_logits=True)


@pytest.mark.parametrize("output", ["second", 1])
@pytest.mark.parametrize("labels", [{"first": 1 - Y, "second": Y}, [1 - Y, Y]], ids=["by name", "by place"])
def test_several_inputs_and_outputs(output, labels):
    inputs = [keras.Input((1,)), keras.Input((1,))]
    names = "first", "second"
    model = keras.Model(
        inputs, [keras.layers.Identity(name=n)(x) for n, x in zip(names, inputs, strict=True)]
    )
    data = [X[:, 1:2], X[:, :1]], labels
    value = accumulate(model, data, output=output, batch_size=100).average_precision()
    assert value == pytest.approx(average_precision_score(Y, X[:, 0]))
    with pytest.raises(ValueError, match=r"pass output=, one of \['first', 'second'\]"):
        accumulate(model, data, batch_size=100)


def test_every_name_and_steps(echo):
    endless = itertools.cycle([(X[:, 0], Y)])
    callback = Callback(endless, steps=3, every=2, name="ap")
    history = echo.fit(X[:1], Y[:1], epochs=5, callbacks=[callback], verbose=0).history
    assert history["ap"] == [pytest.approx(average_precision_score(Y, X[:, 0]))] * 2
    assert history["ap_lower"][0] <= history["ap"][0] <= history["ap_upper"][0]
    assert callback.accumulator.n_positive == 3 * Y.sum()


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (X, {}, r"pass \(x, y\)"),
        ((X, Y[:5]), {}, r"different numbers of rows: \[5, 100\]"),
        ((X, None), {}, "no labels"),
        (iter([(X, Y)]), {}, "first epoch would use up"),
        ((X, Y), {"max_bins": 1}, "max_bins"),
        ((X, Y), {"batchsize": 1}, "batchsize"),
        ((X, Y), {"average": None}, "average"),
    ],
)
def test_bad_settings_are_refused_before_training(data, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Callback(data, **settings)


def test_the_example_stops_early_at_the_best_epoch():
    example = runpy.run_path(str(ROOT / "examples" / "early_stopping.py"))
    values = example["history"].history["val_average_precision"]
    assert len(values) == np.argmax(values) + 3 < 50
    x, y = example["validation"]
    assert average_precision_score(y, example["model"].predict_on_batch(x)) == pytest.approx(max(values))


def test_the_same_on_jax():
    if keras.backend.backend() == "jax":
        pytest.skip("this is the run on JAX")
    need("jax")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    run = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | {"KERAS_BACKEND": "jax", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout[-4000:]
