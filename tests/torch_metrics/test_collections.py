"""Members of a MetricCollection share one accumulator, and never each other's rows."""

import pickle
import random

import pytest

from tests.support import need

torch = need("torch")
torchmetrics = need("torchmetrics")

from torchmetrics import MetricCollection, wrappers  # noqa: E402
from torchmetrics.utilities.exceptions import TorchMetricsUserError  # noqa: E402

import streampr.torch as ours  # noqa: E402
from streampr import InputError, PRAccumulator  # noqa: E402

B = torch.tensor([0.9, 0.8, 0.7, 0.4, 0.3, 0.2]), torch.tensor([1, 0, 1, 0, 0, 1])
OF_B = {"ap": pytest.approx(13 / 18), "auroc": pytest.approx(5 / 9)}
GROUPS = [True, [["ap", "auroc", "eer"]], [["eer", "ap"], ["auroc"]]]


def rows(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(12, generator=generator), torch.randperm(12, generator=generator) % 2


def members():
    return {"ap": ours.BinaryAveragePrecision(), "auroc": ours.BinaryAUROC(), "eer": ours.BinaryEER()}


def accumulators(collection):
    return len({id(member.accumulator) for member in collection.values()})


def counted(*batches):
    accumulator = PRAccumulator()
    for preds, target in batches:
        accumulator.update(target, preds)
    return accumulator


@pytest.mark.parametrize("groups", GROUPS, ids=str)
@pytest.mark.parametrize("call", ["update", "forward"])
def test_one_count_serves_all_through_clones_resets_and_checkpoints(call, groups):
    collection = MetricCollection(members(), compute_groups=groups).clone(prefix="val_")

    def feed(*batches):
        for batch in batches:
            getattr(collection, call)(*batch)
            assert accumulators(collection) == 1

    feed(rows(0), rows(0))
    assert call == "forward" or groups is not True or len(collection.compute_groups) == 1
    for duplicate in (lambda each: each.clone(), lambda each: pickle.loads(pickle.dumps(each))):
        original, collection = collection, duplicate(collection)
        assert accumulators(collection) == 1
        before = original["ap"].accumulator.copy()
        feed(rows(1))
        assert original["ap"].accumulator == before
    collection.persistent(True)
    saved, collection = collection.state_dict(), MetricCollection(members(), compute_groups=groups)
    collection.load_state_dict(saved)
    feed(rows(2))
    assert collection["auroc"].accumulator == counted(*map(rows, (0, 0, 1, 1, 2)))
    collection.reset()
    feed(B)
    assert {name: collection.compute()[name] for name in OF_B} == OF_B


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("groups", [*GROUPS, False], ids=str)
def test_any_mix_of_calls_gives_each_member_its_own_rows(groups):
    choose = random.Random(0).choice
    for _ in range(8):
        collection = MetricCollection(members(), compute_groups=groups)
        held = {name: [] for name in members()}
        for _ in range(15):
            action = choose(["update", "forward"] * 3 + ["reset", "merge", "clone", "bad"])
            name, batch = choose([None, None, None, *held]), rows(choose([0, 0, 1]))
            target, names = (collection, list(held)) if name is None else (collection[name], [name])
            if action == "clone":
                collection = collection.clone()
            elif action == "bad":
                with pytest.raises(InputError, match="target is"):
                    getattr(target, choose(["update", "forward"]))(batch[0], batch[1] + 5)
            elif action == "reset":
                target.reset()
                held.update({each: [] for each in names})
            elif action != "merge" or name:
                if action == "merge":
                    target.merge_state({"accumulator": counted(batch)})
                elif (value := getattr(target, action)(*batch)) is not None and name is None:
                    assert value["auroc"] == pytest.approx(counted(batch).roc_auc())
                held.update({each: [*held[each], batch] for each in names})
            assert {name: each.accumulator for name, each in collection.items()} == {
                name: counted(*batches) for name, batches in held.items()
            }
        assert collection.compute().keys() == held.keys()


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize("explicit", [False, True])
def test_what_counts_otherwise_keeps_its_own_rows_in_any_group(call, explicit):
    class Reversed(ours.BinaryAUROC):
        def update(self, preds, target):
            super().update(-preds, target)

    metrics = {**members(), "zeros": ours.BinaryAUROC(pos_label=0), "reversed": Reversed()}
    collection = MetricCollection(metrics, compute_groups=[list(metrics)] if explicit else True)
    for _ in range(3):
        getattr(collection, call)(*B)
    result = collection.compute()
    assert result["zeros"] == result["reversed"] == pytest.approx(4 / 9) and accumulators(collection) == 3
    assert all(member.accumulator.n_positive == 9 for member in collection.values())


def test_collections_that_see_the_same_batch_stay_apart_and_members_may_join():
    shared = ours.BinaryAUROC()
    first = MetricCollection({"ap": ours.BinaryAveragePrecision(), "auroc": shared})
    second = MetricCollection({"ap": ours.BinaryAveragePrecision(), "auroc": shared, "eer": ours.BinaryEER()})
    for collection in (first, second, first):
        collection(*B)
    first.add_metrics({"eer": ours.BinaryEER()})
    first(*B)
    held = [[each.accumulator.n_positive / 3 for each in part.values()] for part in (first, second)]
    assert held == [[3, 4, 1], [1, 4, 1]]


@pytest.mark.parametrize("order", [["ap", "auroc"], ["auroc", "ap"]])
def test_a_group_with_one_of_torchmetrics_names_the_cause(order):
    metrics = {"ap": ours.BinaryAveragePrecision(), "auroc": torchmetrics.classification.BinaryAUROC()}
    collection = MetricCollection(metrics, compute_groups=[order])
    with pytest.raises(TorchMetricsUserError, match="compute group mixes streampr's metrics with others"):
        collection.update(*B)
        collection.compute()


def test_many_classes_with_weights_beside_torchmetrics_own():
    generator = torch.Generator().manual_seed(0)
    logits, target, weights = (
        torch.randn(60, 3, generator=generator),
        torch.arange(60) % 3,
        torch.arange(60.0),
    )

    def make():
        options = {"task": "multiclass", "num_classes": 3}
        each = wrappers.ClasswiseWrapper(ours.AUROC(average=None, from_logits=True, **options))
        pair = ours.AveragePrecision(from_logits=True, **options), ours.AUROC(from_logits=True, **options)
        return [*pair, each, torchmetrics.F1Score(**options), torchmetrics.Accuracy(**options)]

    together, apart = (MetricCollection(make(), compute_groups=groups) for groups in (True, False))
    for collection in (together, apart):
        for call in (collection.update, collection, collection.update):
            call(logits, target, sample_weight=weights)
    assert together.compute() == apart.compute()
    assert sorted(map(len, together.compute_groups.values())) == [1, 2, 2]
    assert together["MulticlassAUROC"].accumulator.n_positive.sum() == 3 * weights.sum()


def test_inside_a_compiled_step():
    collection = MetricCollection(members())

    @torch.compile(backend="eager")
    def step(preds, target):
        collection.update(preds * 1, target)
        return collection(preds * 1, target)

    assert [step(*B)["ap"] for _ in range(3)] == [OF_B["ap"]] * 3
    assert accumulators(collection) == 1 and collection["eer"].accumulator == counted(*[B] * 6)
