"""Detection against pycocotools, its laws, and its input rules."""

import contextlib
import io
import pickle

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import streampr
from streampr import DetectionAccumulator, InputError, UndefinedMetricWarning
from streampr._histogram import envelope
from tests.support import ROOT, need

SIZES = ("small", "medium", "large")
TWELVE = [
    "map",
    "map_50",
    "map_75",
    *(f"map_{s}" for s in SIZES),
    "mar_1",
    "mar_10",
    "mar_100",
    *(f"mar_{s}" for s in SIZES),
]


def problem(seed, images=12, decimals=None):
    """Boxes on a coarse lattice, so that IoUs tie and meet thresholds, and areas lie on the boundaries."""
    rng = np.random.default_rng(seed)

    def boxes(n):
        return (
            np.c_[rng.integers(0, 4, (n, 2)) * 8, rng.choice([0, 16, 32, 32, 48, 64, 96, 96, 128], (n, 2))]
            * 1.0
        )

    preds, targets = [], []
    for _ in range(images):
        n, m = rng.choice([0, 1, 4, 12]), rng.choice([0, 3, 20, 20, 260], p=[0.15, 0.2, 0.3, 0.3, 0.05])
        truth = {"boxes": boxes(n), "labels": rng.choice([3, 7, 40], n), "iscrowd": rng.random(n) < 0.15}
        truth["area"] = truth["boxes"][:, 2:].prod(axis=1) * rng.choice([1, 1, 0.5], n)
        found = {"boxes": boxes(m), "labels": rng.choice([3, 3, 7, 9], m), "scores": rng.random(m)}
        for index in range(min(n, m)):
            found["boxes"][index] = truth["boxes"][index] + rng.choice([0, 0, 4, 8], 4)
            found["labels"][index] = truth["labels"][index]
        if decimals is not None:
            found["scores"] = found["scores"].round(decimals)
        preds.append(found)
        targets.append(truth)
    return preds, targets


def as_coco(preds, targets):
    def rows(side, *keys):
        for image, each in enumerate(side, 1):
            for index, (box, label) in enumerate(
                zip(each["boxes"].tolist(), each["labels"].tolist(), strict=True)
            ):
                extra = {name: kind(each[key][index]) for key, name, kind in keys}
                yield {"image_id": image, "category_id": label, "bbox": box, **extra}

    annotations = rows(targets, ("area", "area", float), ("iscrowd", "iscrowd", int))
    labels = sorted({label for each in preds + targets for label in each["labels"].tolist()})
    truth = {
        "info": {},
        "images": [{"id": image + 1} for image in range(len(targets))],
        "categories": [{"id": label, "name": f"class {label}"} for label in labels],
        "annotations": [{"id": number, **each} for number, each in enumerate(annotations, 1)],
    }
    return truth, list(rows(preds, ("scores", "score", float)))


def pycocotools(dataset, results, kind="bbox"):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = dataset
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def fed(preds, targets, **options):
    accumulator = DetectionAccumulator(**{"box_format": "xywh", **options})
    accumulator.update(preds, targets)
    return accumulator


def or_minus_one(values):
    return [-1 if value is None else value for value in values]


@pytest.mark.parametrize("seed", range(8))
def test_equals_pycocotools(kernel, seed):
    images = problem(seed)
    accumulator, expected = fed(*images, max_bins=None), pycocotools(*as_coco(*images))
    summary = accumulator.summary()
    assert or_minus_one(summary[key] for key in TWELVE) == pytest.approx(expected.stats, abs=1e-12)
    precision = expected.eval["precision"][..., 0, -1]
    assert or_minus_one(summary["map_per_class"]) == pytest.approx(precision.mean(axis=(0, 1)), abs=1e-12)
    assert summary["map_upper"] - summary["map_lower"] < 1e-12
    at_75 = accumulator.accumulator(3, iou=0.75)
    assert at_75.average_precision("coco101") == pytest.approx(precision[5, :, 0].mean(), abs=1e-12)
    assert at_75.n_positive == summary["n_truths_per_class"][0]


@pytest.mark.parametrize(("decimals", "max_bins"), [(1, None), (2, 1024), (None, 64)])
def test_the_bounds_hold_pycocotools_in_any_order(decimals, max_bins):
    preds, targets = problem(decimals or 0, 60, decimals)
    lower, upper = (accumulator := fed(preds, targets, max_bins=max_bins)).mean_average_precision_bounds()
    assert lower + 1e-6 < accumulator.mean_average_precision() < upper - 1e-6
    for step in (1, -1):
        assert lower <= pycocotools(*as_coco(preds[::step], targets[::step])).stats[0] <= upper


def test_any_order_sharding_or_kernel_gives_the_same_bytes(use_kernel):
    preds, targets = problem(1, 60)
    preds[5]["scores"] = preds[5]["scores"].astype(np.float32)
    whole = fed(preds, targets, max_bins=64)
    figures = whole.metrics()
    use_kernel("numpy")
    shards = [DetectionAccumulator(box_format="xywh", max_bins=bins) for bins in (64, None, 128, 64)]
    for image in np.random.default_rng(0).permutation(60):
        shards[image % 3].update([preds[image]], [targets[image]])
    merged = sum(pickle.loads(pickle.dumps(shard)) for shard in shards[::-1])
    assert merged.to_bytes() == whole.to_bytes() and merged.metrics() == pytest.approx(figures, abs=1e-13)


def test_the_three_formats_and_any_container():
    preds, targets = problem(2)
    expected = fed(preds, targets).summary()
    for name, convert in (
        ("xyxy", lambda b: np.c_[b[:, :2], b[:, :2] + b[:, 2:]]),
        ("cxcywh", lambda b: np.c_[b[:, :2] + b[:, 2:] / 2, b[:, 2:]]),
    ):
        lists = (
            [
                {key: (convert(value) if key == "boxes" else value).tolist() for key, value in each.items()}
                for each in side
            ]
            for side in (preds, targets)
        )
        assert fed(*lists, box_format=name).summary() == expected


def test_tensors_are_read_together_and_keep_their_dtype():
    torch = need("torch")
    preds, targets = problem(2)
    ours, theirs = (
        [{key: torch.tensor(each[key]) for key in each} for each in side] for side in (preds, targets)
    )
    for tensors, arrays in zip(ours, preds, strict=True):
        tensors["scores"] = tensors["scores"].bfloat16().requires_grad_()
        arrays["scores"] = tensors["scores"].detach().float().numpy()
    accumulator = fed(ours, theirs)
    assert accumulator.summary() == fed(preds, targets).summary()
    assert accumulator.accumulator(3).score_dtype == "bfloat16"
    longest = max(range(len(ours)), key=lambda image: len(ours[image]["labels"]))
    ours[longest]["boxes"] = ours[longest]["boxes"][:, :3]
    with pytest.raises(InputError, match=f"image {longest} of the batch.*shape"):
        fed(ours, theirs)


def test_a_refused_batch_leaves_no_classes_behind():
    def image(labels):
        return {"boxes": np.ones((len(labels), 4)), "scores": np.ones(len(labels)), "labels": labels}

    accumulator = fed([image([5])], [image([5])])
    with pytest.raises(InputError, match="100,000 classes"):
        accumulator.update([image(np.arange(100_000))], [image([-1])])
    accumulator.update([image([-(2**50)])], [image([7])])
    assert accumulator.classes == (-(2**50), 5, 7)
    assert streampr.from_bytes(accumulator.to_bytes()).summary()["map_per_class"] == [None, 1, 0]


def test_given_ious(kernel):
    from pycocotools import mask

    preds, targets = problem(3)
    ious = [
        mask.iou(ours["boxes"], theirs["boxes"], theirs["iscrowd"])
        for ours, theirs in zip(preds, targets, strict=True)
    ]
    expected = fed(preds, targets).summary()
    for each in preds + targets:
        sides = each.pop("boxes")[:, 2:]
        each.setdefault("area", sides.prod(axis=1))
    sized, unsized = DetectionAccumulator(), DetectionAccumulator()
    sized.update(preds, targets, ious=ious)
    assert sized.summary() == expected
    unsized.update(
        [{"scores": each["scores"], "labels": each["labels"]} for each in preds], targets, ious=ious
    )
    assert unsized.summary() == {
        key: None if key.endswith(SIZES) else value for key, value in expected.items()
    }


def test_other_caps_and_thresholds():
    images = problem(4)
    summary, usual = (
        fed(*images, iou_thresholds=0.75, max_detections=300).summary(),
        fed(*images, max_detections=[1, 10, 300]).summary(),
    )
    assert summary["map"] == summary["map_75"] == usual["map_75"] and summary["map_50"] is None
    assert [key for key in summary if key[:3] == "mar" and key[-1].isdigit()] == [
        "mar_1",
        "mar_10",
        "mar_300",
    ]


def test_nothing_to_find():
    accumulator = fed(
        [{"boxes": [[0, 0, 1, 1]], "scores": [0.5], "labels": [2]}], [{"boxes": [], "labels": []}]
    )
    with pytest.warns(UndefinedMetricWarning, match="no ground truth"):
        assert np.isnan(accumulator.mean_average_precision())
    assert accumulator.summary()["map_per_class"] == [None] and "1 images" in repr(accumulator)
    assert DetectionAccumulator().copy().summary()["map"] is None
    assert "True objects" in accumulator._repr_html_()


@pytest.mark.parametrize(
    ("side", "change", "message"),
    [
        (0, {"boxes": [[0, 0, np.nan, 1]]}, "not finite"),
        (1, {"boxes": [[5, 0, 1, 1]]}, "inverted"),
        (0, {"scores": [0.5, 0.4]}, r"shape \(2,\)"),
        (0, {"scores": [np.nan]}, "not a number"),
        (0, {"scores": None}, "no 'scores'"),
        (0, {"scores": np.ma.array([0.5], mask=True)}, "masked"),
        (1, {"boxes": [0, 0, 1, 1]}, r"must be \(1, 4\)"),
        (1, {"labels": [0.5]}, "whole number"),
        (1, {"labels": ["cat"]}, "must hold numbers"),
        (1, {"labels": [[1]]}, r"must be \(1,\)"),
        (1, {"area": [-1]}, "negative"),
        (1, {"iscrowd": [2]}, "neither 0 nor 1"),
    ],
)
def test_a_bad_image_is_named_and_nothing_is_counted(side, change, message):
    good = {"boxes": [[0, 0, 1, 1]], "scores": [0.5], "labels": [1]}
    batch = [good, good], [good, good]
    batch[side][1] = good | change
    accumulator = DetectionAccumulator()
    with pytest.raises(InputError, match=f"image 1 of the batch.*{message}"):
        accumulator.update(*batch)
    assert accumulator == DetectionAccumulator()


@pytest.mark.parametrize("name", ["detection-v2", "detection-stacked-v2"])
def test_the_stored_layouts(name):
    expected = fed(*problem(0, 4), iou_thresholds=[0.5, 0.75])
    assert streampr.load(ROOT / "tests" / "fixtures" / f"{name}.spr") == expected


def test_damage_under_a_good_checksum_is_refused_or_harmless():
    header, body = fed(*problem(0, 2), iou_thresholds=0.5)._encode()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(120):
        damaged = bytearray(body)
        damaged[rng.integers(len(body))] = rng.integers(256)
        try:
            figures = streampr.from_bytes(
                envelope.pack({"kind": "detection", **header}, bytes(damaged), 2)
            ).summary()
        except ValueError:
            refused += 1
        else:
            assert all(figures[key] is None or 0 <= figures[key] <= 1 for key in TWELVE)
    assert refused > 50
