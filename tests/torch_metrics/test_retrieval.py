"""The retrieval metrics against torchmetrics', and detection against pycocotools."""

import pickle

import numpy as np
import pytest

from tests.measures.test_detection import TWELVE, as_coco, problem, pycocotools
from tests.support import ROOT, need

torch = need("torch")
theirs = need("torchmetrics.retrieval")
ours = need("streampr.torch")

NAMES = [name for name in ours.__all__ if name.startswith("Retrieval")]
OPTIONS = [
    {},
    {"top_k": 3, "empty_target_action": "pos"},
    {"top_k": 30, "empty_target_action": "skip", "ignore_index": -1},
    {"top_k": 30, "adaptive_k": True, "aggregation": "median"},
]


def rows(name, ignored=False):
    generator = torch.Generator().manual_seed(0)
    indexes, preds = (
        torch.randint(25, (400,), generator=generator) * 7,
        torch.rand(400, generator=generator) + 0.1,
    )
    target = (torch.rand(400, generator=generator) < 0.15).long() * (
        torch.arange(400) % 3 + 1 if "DCG" in name else 1
    )
    return preds, target.masked_fill((torch.arange(400) % 9 == 0) & ignored, -1), indexes


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", OPTIONS)
def test_equals_torchmetrics_with_queries_spread_over_batches_and_states(name, options):
    unknown = {"RetrievalPrecision": (), "RetrievalRPrecision": ("top_k", "adaptive_k")}.get(
        name, ("adaptive_k",)
    )
    options = {key: value for key, value in options.items() if key not in unknown}
    preds, target, indexes = rows(name, "ignore_index" in options)
    peer, first, second = (
        getattr(theirs, name)(**options),
        *(getattr(ours, name)(**options) for _ in range(2)),
    )
    for metric, part in ((first, slice(100)), (first, slice(100, 250)), (second, slice(250, None))):
        expected = peer(preds[part], target[part], indexes[part]).item()
        assert metric(preds[part].double() - 5, target[part], indexes[part]) == pytest.approx(
            expected, abs=1e-6
        )
    first.merge_state(pickle.loads(pickle.dumps(second)))
    assert first.compute() == pytest.approx(peer.compute().item(), abs=1e-6)
    if "aggregation" not in options:
        whole = getattr(ours, name)(whole_queries=True, **options)
        for part in (indexes < 70, indexes >= 70):
            whole.update(preds[part], target[part], indexes[part])
        assert (
            whole.compute() == pytest.approx(peer.compute().item(), abs=1e-6)
            and len(whole.accumulator.to_bytes()) < 200
        )


@pytest.mark.parametrize(
    ("target", "indexes", "message"),
    [
        ([1, 2], [0, 0], "target is 2"),
        ([1, 0], [0.0, 1.0], "whole numbers"),
        ([1, 0], [0], "indexes has shape"),
    ],
)
def test_a_bad_batch_leaves_nothing(target, indexes, message):
    metric = ours.RetrievalMAP()
    with pytest.raises((ValueError, TypeError), match=message):
        metric.update(torch.tensor([0.5, 0.2]), torch.tensor(target), torch.tensor(indexes))
    assert metric.accumulator == ours.RetrievalMAP().accumulator


def test_a_query_with_nothing_relevant_can_be_an_error():
    with pytest.raises(ValueError, match="nothing relevant"):
        ours.RetrievalMRR("error")(torch.rand(2), torch.tensor([1, 0]), torch.tensor([0, 1]))


def test_the_stored_rows():
    metric = ours.RetrievalMAP()
    saved = (ROOT / "tests" / "fixtures" / "retrieval-v2.spr").read_bytes()
    metric.load_state_dict({"accumulator": torch.tensor(list(saved), dtype=torch.uint8)})
    assert metric.compute() == pytest.approx(5 / 6)


def as_tensors(side):
    return [{key: torch.as_tensor(value) for key, value in each.items()} for each in side]


def test_boxes_equal_pycocotools():
    preds, targets = problem(0)
    metric = ours.MeanAveragePrecision("xywh", class_metrics=True)
    metric.update(as_tensors(preds[:5]), as_tensors(targets[:5]))
    assert 0 <= metric(as_tensors(preds[5:]), as_tensors(targets[5:]))["map"] <= 1
    result = pickle.loads(pickle.dumps(metric)).compute()
    assert [result[key] for key in TWELVE] == pytest.approx(
        pycocotools(*as_coco(preds, targets)).stats, abs=1e-6
    )
    assert result["classes"].tolist() == [3, 7, 9, 40] and result["map_per_class"][2] == -1
    plain = ours.MeanAveragePrecision("xywh", average="micro")(as_tensors(preds), as_tensors(targets))
    assert plain["map_per_class"] == -1 and plain["classes"] == 0


def test_masks_equal_pycocotools():
    from pycocotools import mask

    preds, targets = problem(1, 5)
    dataset, results = as_coco(preds, targets)
    y, x = np.indices((160, 160))
    for side, records in ((preds, iter(results)), (targets, iter(dataset["annotations"]))):
        for image in side:
            left, top, width, height = image.pop("boxes").T[..., None, None]
            image["masks"] = (
                (x >= left) & (y >= top) & ((x - left) * height + (y - top) * width < width * height)
            )
            image.pop("area", None)
            for each, record in zip(image["masks"], records, strict=False):
                record |= {"segmentation": mask.encode(np.asfortranarray(each, np.uint8)), "area": each.sum()}
                del record["bbox"]
    dataset["images"] = [each | {"width": 160, "height": 160} for each in dataset["images"]]
    result = ours.MeanAveragePrecision(iou_type="segm")(as_tensors(preds), as_tensors(targets))
    assert [result[key] for key in TWELVE] == pytest.approx(
        pycocotools(dataset, results, "segm").stats, abs=1e-6
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", ["to_sparse", "to_sparse_csr"])
def test_sparse_targets(form):
    preds, target = torch.rand(30, 4), torch.eye(4, dtype=torch.long).repeat(8, 1)[:30]
    dense, sparse = ours.MultilabelAveragePrecision(4), ours.MultilabelAveragePrecision(4)
    assert dense(preds, target) == sparse(preds, getattr(target, form)())
    assert dense.accumulator == sparse.accumulator
