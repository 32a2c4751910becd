"""The metrics inside torch, torchmetrics and Lightning: collections, wrappers, casts and checkpoints."""

import copy
import inspect
import io
import pickle
import runpy

import pytest

from streampr import PRAccumulator
from tests.oracle import average_precision_score
from tests.support import ROOT, need

torch = need("torch")
torchmetrics = need("torchmetrics")

from torchmetrics import MetricCollection, wrappers  # noqa: E402
from torchmetrics.utilities.exceptions import TorchMetricsUserError  # noqa: E402

from streampr.torch import (  # noqa: E402
    BinaryAUROC,
    BinaryAveragePrecision,
    BinaryPrecisionRecallCurve,
    MulticlassAveragePrecision,
    MulticlassRecallAtFixedPrecision,
    MultilabelAveragePrecision,
)

T = torch.tensor
B = T([0.9, 0.6, 0.3]), T([1, 0, 1])
FIVE_SIXTHS = pytest.approx(5 / 6)


def rows(seed, n=200):
    generator = torch.Generator().manual_seed(seed)
    preds = torch.rand(n, generator=generator)
    return preds, (torch.rand(n, generator=generator) < preds).long()


def exact(*batches):
    preds, target = map(torch.cat, zip(*batches, strict=True))
    return pytest.approx(average_precision_score(target, preds))


def fed(metric, *batches):
    for batch in batches:
        metric.update(*batch)
    return metric


@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_collection_keeps_metrics_with_different_options_apart(call):
    collection = MetricCollection(
        {
            "ap": BinaryAveragePrecision(),
            "of_zeros": BinaryAveragePrecision(pos_label=0),
            "curve": BinaryPrecisionRecallCurve(thresholds=[0.5]),
            "auroc": torchmetrics.classification.BinaryAUROC(),
        }
    ).clone(prefix="val_")
    for epoch in (0, 10):
        batches = [rows(epoch + step) for step in range(3)]
        for preds, target in batches:
            getattr(collection, call)(preds=preds, target=target)
        result = collection.compute()
        assert result["val_ap"].item() == exact(*batches)
        assert result["val_of_zeros"].item() == exact(*((preds, 1 - target) for preds, target in batches))
        assert result["val_curve"][0].shape == (2,)
        collection.reset()


def test_what_copies_only_registered_states_raises():
    with pytest.raises(TorchMetricsUserError, match="RollingPRAccumulator"):
        fed(wrappers.Running(BinaryAveragePrecision()), B).compute()


def test_wrappers_and_arithmetic():
    batches = rows(0), rows(1)
    assert fed(wrappers.MinMaxMetric(BinaryAveragePrecision()), *batches).compute()["max"] == exact(*batches)
    assert 1 - fed(1 - BinaryAveragePrecision(), B).compute() == FIVE_SIXTHS
    wide = [torch.stack(pair, dim=1) for pair in zip(*batches, strict=True)]
    each = [exact(batch) for batch in batches]
    classwise = wrappers.ClasswiseWrapper(MultilabelAveragePrecision(2, average=None), labels=["a", "b"])
    assert [value.item() for value in fed(MetricCollection([classwise]), wide).compute().values()] == each
    assert fed(wrappers.MultioutputWrapper(BinaryAveragePrecision(), 2), wide).compute().tolist() == each
    with torch.random.fork_rng():
        torch.manual_seed(0)
        spread = fed(wrappers.BootStrapper(BinaryAveragePrecision(), 20), *batches).compute()
    assert 0 < spread["std"] < 0.1 and abs(spread["mean"] - exact(*batches).expected) < 0.03
    tracker = wrappers.MetricTracker(BinaryAveragePrecision(), maximize=True)
    for batch in batches:
        tracker.increment()
        tracker.update(*batch)
    assert tracker.compute_all().tolist() == each


def test_forward_goes_through_a_subclass_and_never_reads_the_running_state(monkeypatch):
    class Percent(BinaryAveragePrecision):
        def update(self, preds, target):
            super().update(-preds, target)

        def compute(self):
            return 100 * super().compute()

    metric = fed(Percent(), (-rows(0)[0], rows(0)[1]))
    with monkeypatch.context() as patch:
        patch.setattr(metric.accumulator, "_settle", lambda: pytest.fail("the running state was read"))
        assert metric(-B[0], B[1]).item() / 100 == FIVE_SIXTHS
    assert metric.compute().item() / 100 == exact(rows(0), B)


@pytest.mark.parametrize("cache", [False, True])
def test_no_stale_value_after_loading_or_merging(cache):
    metric = fed(BinaryAveragePrecision(compute_with_cache=cache), rows(0))
    other = fed(BinaryAveragePrecision(), B)
    other.persistent(True)
    assert metric.compute() == exact(rows(0))
    metric.load_state_dict(other.state_dict())
    assert metric.compute() == FIVE_SIXTHS
    for count, incoming in enumerate((other, other.metric_state, other.state_dict()), 2):
        metric.update(*rows(count))
        metric.merge_state(incoming)
        assert metric.compute() == exact(*[B] * count, *map(rows, range(2, count + 1)))
    assert other.compute() == FIVE_SIXTHS
    with pytest.raises(ValueError, match="another streampr BinaryAveragePrecision"):
        metric.merge_state(torchmetrics.classification.BinaryAveragePrecision())


def test_reset_leaves_a_held_accumulator_alone():
    metric = fed(BinaryAveragePrecision(max_bins=100), B)
    held = metric.accumulator
    metric.reset()
    assert held.average_precision() == FIVE_SIXTHS and metric.accumulator == PRAccumulator(max_bins=100)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_copies_are_independent(duplicate):
    metric = fed(BinaryAveragePrecision(), B)
    twin = fed(duplicate(metric), rows(0))
    assert metric.compute() == FIVE_SIXTHS and twin.compute() == exact(B, rows(0))
    assert (metric.update_count, twin.update_count) == (1, 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_casting_the_model_rounds_nothing(dtype):
    curve = BinaryPrecisionRecallCurve(thresholds=[0.123, 0.7])
    model = torch.nn.ModuleList([fed(BinaryAveragePrecision(), rows(0)), fed(curve, rows(0))])
    before = [metric.compute() for metric in model]
    model.to(dtype).type(dtype)
    model[0].set_dtype(dtype)
    torch.testing.assert_close([metric.compute() for metric in model], before, rtol=0, atol=0)


def test_autocast_gradients_inference_and_deterministic_mode():
    layer, metric = torch.nn.Linear(4, 3), MulticlassAveragePrecision(3, from_logits=True)
    features, target = torch.randn(90, 4), torch.arange(90) % 3
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast("cpu"):
            logits = layer(features)
            step = metric(logits, target)
            with torch.inference_mode():
                metric.update(logits, target)
    finally:
        torch.use_deterministic_algorithms(False)
    assert logits.dtype == torch.bfloat16 and step.dtype == torch.float32 and not step.requires_grad
    expected = average_precision_score(torch.eye(3)[target], logits.detach().float().softmax(1))
    assert step == pytest.approx(expected) and metric.compute() == pytest.approx(expected)


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(T(2.0))
        self.ap = BinaryAveragePrecision()

    def forward(self, preds):
        return preds * self.scale


def test_inside_a_compiled_step():
    model = Scorer()

    @torch.compile(backend="eager")
    def step(preds, target):
        model.ap.update(model(preds), target)
        return model.ap(model(preds), target)

    assert [step(*rows(seed)).item() for seed in range(3)] == [exact(rows(seed)) for seed in range(3)]
    assert model.ap.compute() == exact(*map(rows, range(3))) and model.ap.update_count == 6


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "metric",
    [BinaryAveragePrecision(), BinaryPrecisionRecallCurve(5), MulticlassRecallAtFixedPrecision(3, 0.5)],
    ids=str,
)
def test_a_model_that_holds_one_can_be_scripted(metric):
    model = Scorer()
    model.ap = metric
    assert torch.jit.script(model)(T(3.0)) == 6


# Checkpoints


def test_a_checkpoint_loads_with_weights_only_and_resumes():
    model = Scorer()
    model.ap.update(*rows(0))
    assert list(model.state_dict()) == ["scale"]
    model.ap.persistent(True)
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    resumed = Scorer()
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert fed(resumed.ap, B).accumulator == fed(model.ap, B).accumulator
    model.load_state_dict({"scale": T(1.0)})
    assert model.ap.compute() == exact(rows(0), B)


@pytest.mark.parametrize(
    ("source", "damage", "message"),
    [
        (BinaryAveragePrecision(), lambda state: state[:-1], "damaged"),
        (BinaryAveragePrecision(), lambda state: "text", "it is a str"),
        (BinaryPrecisionRecallCurve(thresholds=3), lambda state: state, "pinned_thresholds"),
        (MulticlassAveragePrecision(3), lambda state: state, "MulticlassPRAccumulator"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(source, damage, message):
    source.persistent(True)
    metric = fed(BinaryAveragePrecision(), B)
    with pytest.raises(RuntimeError, match=f"accumulator does not fit .*{message}"):
        metric.load_state_dict({"accumulator": damage(source.state_dict()["accumulator"])})
    assert metric.compute() == FIVE_SIXTHS


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("way", ["save", "async_save"])
def test_a_distributed_checkpoint_loads_into_a_state_of_another_size(tmp_path, way):
    checkpoint = need("torch.distributed.checkpoint")
    model, resumed = Scorer(), Scorer()
    for each in (model, resumed):
        each.ap.persistent(True)
    model.ap.update(*rows(0))
    done = getattr(checkpoint, way)({"model": model.state_dict()}, checkpoint_id=tmp_path)
    if way == "async_save":
        done.result()
    state = {"model": resumed.state_dict()}
    checkpoint.load(state, checkpoint_id=tmp_path)
    resumed.load_state_dict(state["model"])
    assert resumed.ap.accumulator == model.ap.accumulator
    assert copy.deepcopy(model.state_dict())["ap.accumulator"].dtype == torch.uint8


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_the_first_release_loads():
    """It holds each state as a plain tensor: one larger than the model's present state, and one smaller."""
    model = torch.nn.ModuleDict({"large": BinaryAveragePrecision(), "small": BinaryAveragePrecision()})
    for metric in model.values():
        fed(metric, rows(1, 20)).persistent(True)
    need("torch.distributed.checkpoint").load(
        {"model": model}, checkpoint_id=ROOT / "tests/fixtures/torch-distributed-checkpoint-1"
    )
    ramp = torch.arange(200) / 200, torch.arange(200) % 2
    assert model["large"].compute() == exact(ramp) and model["small"].compute() == FIVE_SIXTHS


def test_the_committed_checkpoint_opens():
    model = torch.nn.ModuleDict(
        {
            "binary": BinaryAveragePrecision(),
            "curve": BinaryPrecisionRecallCurve(thresholds=[0.5]),
            "multiclass": MulticlassAveragePrecision(2, average=None),
            "multilabel": MultilabelAveragePrecision(2, average=None),
        }
    )
    model.load_state_dict(torch.load(ROOT / "tests/fixtures/torch-checkpoint-v1.pt", weights_only=True))
    values = {name: metric.compute() for name, metric in model.items()}
    expected = {
        "binary": T(5 / 6),
        "curve": (T([0.5, 1]), T([0.5, 0]), T(0.5)),
        "multiclass": T([1 / 2, 5 / 6]),
        "multilabel": T([1 / 3, 5 / 6]),
    }
    torch.testing.assert_close(values, expected)


def test_released_pickles_open_and_go_on():
    stored = pickle.loads((ROOT / "tests/fixtures/torch-metrics-1.pickle").read_bytes())
    metrics = stored["metrics"]
    torch.testing.assert_close({name: each.compute() for name, each in metrics.items()}, stored["values"])
    held = T([0.9, 0.8, 0.7, 0.4, 0.3, 0.2]), T([1, 0, 1, 0, 0, 1])
    assert metrics["binary"](*B) == FIVE_SIXTHS and list(metrics["binary"].state_dict()) == ["accumulator"]
    assert fed(metrics["collection"], B).compute()["a"] == metrics["binary"].compute() == exact(held, B)
    logits = T([[0.0, 1], [0, -1]]), T([1, 0])
    assert metrics["multiclass"](*logits).tolist() == [1, 1]
    for metric in metrics.values():
        metric.reset()


def test_pickles_name_no_private_module_and_the_source_can_be_read():
    assert b"streampr.torch._" not in pickle.dumps(MetricCollection([BinaryAveragePrecision()]))
    assert inspect.getsource(BinaryAveragePrecision).startswith("class BinaryAveragePrecision")


@pytest.mark.filterwarnings("ignore")
def test_lightning_logs_steps_and_epochs_and_resumes(tmp_path):
    lightning = need("lightning")
    batches = [rows(seed) for seed in range(4)]
    steps = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(T(0.0))
            self.train_ap, self.lifetime = BinaryAveragePrecision(), BinaryAveragePrecision()
            self.lifetime.persistent(True)
            self.validation = MetricCollection({"val_ap": BinaryAveragePrecision(), "val_auc": BinaryAUROC()})
            self.steps = self.validation.clone(prefix="train_")

        def training_step(self, batch):
            self.train_ap(*batch)
            self.lifetime.update(*batch)
            self.steps(*batch)
            self.log_dict(self.steps, on_step=True, on_epoch=True)
            assert self.steps.val_ap.accumulator is self.steps.val_auc.accumulator
            self.log("ap", self.train_ap, on_step=True, on_epoch=True)
            return self.bias**2

        def on_train_batch_end(self, *_):
            steps.append(self.trainer.callback_metrics["ap_step"].item())

        def validation_step(self, batch):
            self.validation.update(*batch)
            self.log_dict(self.validation)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(epochs, **resume):
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, precision="bf16-mixed", **quiet)
        loaders = (torch.utils.data.DataLoader(part, batch_size=None) for part in (batches, batches[2:]))
        trainer.fit(Model(), *loaders, **resume)
        assert trainer.callback_metrics["ap_epoch"] == exact(*batches)
        assert trainer.callback_metrics["val_ap"] == exact(*batches[2:])
        assert trainer.callback_metrics["train_val_auc_epoch"] == fed(BinaryAUROC(), *batches).compute()
        assert trainer.callback_metrics["val_auc"] == fed(BinaryAUROC(), *batches[2:]).compute()
        assert not trainer.model.train_ap.update_called
        return trainer

    fit(2).save_checkpoint(tmp_path / "last.ckpt")
    assert steps == [exact(batch) for batch in batches] * 2
    torch.load(tmp_path / "last.ckpt", weights_only=True)
    resumed = fit(3, ckpt_path=tmp_path / "last.ckpt").model
    assert resumed.lifetime.accumulator == fed(BinaryAveragePrecision(), *batches * 3).accumulator


def test_the_example_learns_and_agrees_with_scikit_learn(capsys):
    with torch.random.fork_rng():
        runpy.run_path(str(ROOT / "examples" / "train_torch.py"))
    ours, theirs = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert ours == pytest.approx(theirs, abs=1e-9) and ours > 0.7
