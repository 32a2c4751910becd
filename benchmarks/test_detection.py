"""Detection on a problem the size of COCO's validation set, against hotcoco and pycocotools."""

import contextlib
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import detections
from benchmarks.figures import race
from streampr import DetectionAccumulator, from_bytes
from tests.measures.test_detection import TWELVE, pycocotools

IMAGES, BATCH = 5000, 32


def by_image(rows, images):
    return np.split(rows, np.searchsorted(rows[:, 0], np.arange(2, images + 1)))


def as_dicts(truths, found, images=IMAGES):
    preds = [
        {
            "boxes": each[:, 1:5].copy(),
            "scores": each[:, 5].astype(np.float32),
            "labels": each[:, 6].astype(int),
        }
        for each in by_image(found, images)
    ]
    targets = [
        {"boxes": each[:, 1:5].copy(), "iscrowd": each[:, 5].astype(int), "labels": each[:, 6].astype(int)}
        for each in by_image(truths, images)
    ]
    return preds, targets


def stream(preds, targets, accumulator=None, **options):
    accumulator = accumulator or DetectionAccumulator(box_format="xywh", **options)
    for start in range(0, len(preds), BATCH):
        accumulator.update(preds[start : start + BATCH], targets[start : start + BATCH])
    return accumulator


@pytest.fixture(scope="module")
def problem():
    return detections.make(IMAGES)


def test_from_arrays(benchmark, report, problem, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")  # The target is for one core.
    import hotcoco

    dataset, dicts = detections.to_coco(problem[0], problem[1][:0]), as_dicts(*problem)
    batches = []
    for start in range(0, IMAGES, BATCH):
        (first, last), (top, bottom) = (
            np.searchsorted(rows[:, 0], [start + 1, start + BATCH + 1]) for rows in problem
        )
        batches.append(
            (
                dataset[0]["images"][start : start + BATCH],
                dataset[0]["annotations"][first:last],
                problem[1][top:bottom],
            )
        )

    def peer():
        streaming = hotcoco.StreamingEval(dataset[0]["categories"])
        for batch in batches:
            streaming.update(*batch)
        evaluation = streaming.finalize()
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.accumulate()
            evaluation.summarize()
        return evaluation.stats[0]

    assert stream(*dicts).summary()["map"] == pytest.approx(peer(), abs=1e-4)
    ours, theirs = race(benchmark, lambda: stream(*dicts).summary(), peer, rounds=3)
    report(
        "5,000 images in batches of 32, one core",
        theirs / ours,
        "× hotcoco",
        at_least=2,
        detail=f"{ours:.2f} s against {theirs:.2f} s",
    )


HOTCOCO = """
import sys, hotcoco
truth = hotcoco.COCO(sys.argv[1])
evaluation = hotcoco.COCOeval(truth, truth.load_res(sys.argv[2]), "bbox")
evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
"""


@pytest.mark.parametrize("cores", ["all cores", "one core"])
def test_from_files(benchmark, report, problem, tmp_path, monkeypatch, cores):
    for name in "RAYON_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.setenv(name, "1" if cores == "one core" else str(os.cpu_count()))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    paths = tmp_path / "truth.json", tmp_path / "results.json"
    for path, content in zip(paths, detections.to_coco(*problem), strict=True):
        path.write_text(json.dumps(content))

    def run(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    command = run("-m", "streampr", "eval", "--coco-truth", paths[0], "--coco-results", paths[1], "--json")
    ours, theirs = race(benchmark, command, run("-c", HOTCOCO, *paths), rounds=3)
    report(
        f"`eval` on COCO's files, {cores}",
        theirs / ours,
        "× hotcoco",
        at_least=1,
        detail=f"{ours:.2f} s against {theirs:.2f} s",
    )


def test_against_pycocotools(report, problem):
    """The few scores that repeat by chance are first told apart."""
    truths, found = problem[0], problem[1].copy()
    found[:, 5] -= np.arange(len(found)) * 1e-16
    preds, targets = as_dicts(truths, found)
    for each, rows in zip(preds, by_image(found, IMAGES), strict=True):
        each["scores"] = rows[:, 5]
    expected = pycocotools(*detections.to_coco(truths, found))
    classes = expected.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    for name, options, limit in (("exact", {"max_bins": None}, 1e-9), ("default budget", {}, 1e-4)):
        summary = stream(preds, targets, **options).summary()
        errors = (
            np.abs([summary[key] for key in TWELVE] - expected.stats),
            np.abs(summary["map_per_class"] - classes),
        )
        report(f"error of the twelve figures, {name}", errors[0].max(), "", at_most=limit)
        report(f"error of the worst class, {name}", errors[1].max(), "", at_most=limit)


@pytest.mark.parametrize("name", ["two decimals", "bfloat16"])
def test_tied_scores(report, name):
    import ml_dtypes

    truths, found = detections.make(300)
    found[:, 5] = found[:, 5].round(2) if name == "two decimals" else found[:, 5].astype(ml_dtypes.bfloat16)
    summary = stream(*as_dicts(truths, found, 300)).summary()
    expected = pycocotools(*detections.to_coco(truths, found, 300)).stats[0]
    assert summary["map_lower"] <= expected <= summary["map_upper"]
    detail = f"{expected:.4f}, in {summary['map_lower']:.4f} to {summary['map_upper']:.4f}"
    report(
        f"distance from pycocotools, 300 images, {name}", abs(summary["map"] - expected), "", detail=detail
    )


def test_memory(report, problem):
    accumulator, rng, (preds, targets) = (
        DetectionAccumulator(box_format="xywh"),
        np.random.default_rng(0),
        as_dicts(*problem),
    )
    most, sizes = 0, {}
    for times in range(1, 101):
        for each in preds:
            each["scores"] = each["scores"] ** np.float32(np.exp(rng.normal(0, 0.01)))
        sizes[times] = stream(preds, targets, accumulator).nbytes / 2**20
        most = max(most, sizes[times])
    detail = ", ".join(f"{sizes[times]:.0f} MiB at {times * IMAGES:,} images" for times in (1, 10, 100))
    report("most memory for 80 classes", most, "MiB", at_most=64, detail=detail)


@pytest.mark.parametrize("classes", [80, 1200])
def test_saving(benchmark, report, classes):
    """A sync of ranks saves each state, and loads and merges them all."""
    dicts = as_dicts(*detections.make(IMAGES, classes))
    accumulator = stream(*dicts)
    data = accumulator.to_bytes()
    times = race(
        benchmark,
        lambda: stream(*dicts).summary(),
        accumulator.to_bytes,
        lambda: from_bytes(data),
        lambda: accumulator + accumulator,
        rounds=3,
    )
    sizes = f"{accumulator.nbytes / 2**20:.0f} MiB in memory, {len(data) / 2**20:.1f} MiB saved"
    report(f"5,000 images, {classes:,} classes", times[0], "s", detail=sizes)
    for work, seconds in zip(["saving", "loading", "merging"], times[1:], strict=True):
        report(f"{work} that state", seconds, "s")
