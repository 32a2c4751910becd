"""The torch metrics on the CPU, against torchmetrics and torcheval. Times cover updates and one compute."""

import statistics
import time
import tracemalloc

import pytest
import torch
from torcheval import metrics as torcheval
from torchmetrics import Metric, MetricCollection
from torchmetrics import classification as torchmetrics

import streampr.torch
from benchmarks import streams
from benchmarks.figures import race
from streampr import PRAccumulator


def batches(count, size, name="calibrated", device="cpu"):
    labels, scores = (torch.from_numpy(array).to(device) for array in streams.make(name, count * size))
    return list(zip(scores.split(size), labels.long().split(size), strict=True))


def epoch(make, data, call="update"):
    def run():
        metric = make()
        step = metric if call == "forward" else metric.update
        for preds, target in data:
            step(preds, target)
        return metric.compute()

    return run


@pytest.mark.parametrize("count", [2000, 10_000])
def test_small_batches(benchmark, report, count):
    """A short epoch shows what the first coarsenings and the compute cost, a long one the update itself."""
    data = batches(count, 256)
    works = [
        epoch(make, data)
        for make in (
            streampr.torch.BinaryAveragePrecision,
            torchmetrics.BinaryAveragePrecision,
            torcheval.BinaryAUPRC,
        )
    ]
    assert abs(works[0]() - works[1]()) < 1e-4
    ours, *peers = (seconds / len(data) * 1e6 for seconds in race(benchmark, *works))
    for name, theirs, target in zip(
        ("torchmetrics", "torcheval"), peers, (15 if count == 2000 else 10, None), strict=True
    ):
        detail = f"{ours:.1f} µs a batch against {theirs:.0f}"
        report(
            f"torch metric, CPU, {count:,} batches of 256",
            theirs / ours,
            f"× {name}",
            at_least=target,
            detail=detail,
        )


def test_tensors_given_to_an_accumulator(benchmark, report):
    tensors = batches(2000, 256)
    arrays = [(preds.numpy(), target.numpy()) for preds, target in tensors]

    def feed(data):
        acc = PRAccumulator()
        for scores, labels in data:
            acc.update(labels, scores)
        return acc.average_precision()

    ours, plain = race(benchmark, lambda: feed(tensors), lambda: feed(arrays))
    detail = f"{plain / len(arrays) * 1e6:.1f} µs for NumPy arrays"
    report(
        "PRAccumulator, CPU tensors, batches of 256", ours / len(tensors) * 1e6, "µs a batch", detail=detail
    )


def logits(rows, classes):
    generator = torch.Generator().manual_seed(0)
    target = torch.randint(0, classes, (rows,), generator=generator)
    preds = torch.randn(rows, classes, generator=generator)
    preds[torch.arange(rows), target] += 2
    return list(zip(preds.split(256), target.split(256), strict=True))


@pytest.mark.parametrize(
    ("classes", "rows", "target"), [(10, 50_000, 6), (100, 50_000, 12), (1000, 25_600, 15)]
)
def test_many_classes(benchmark, report, classes, rows, target):
    data, values = logits(rows, classes), []
    works = [
        epoch(lambda: streampr.torch.MulticlassAveragePrecision(classes, from_logits=True), data),
        epoch(lambda: torchmetrics.MulticlassAveragePrecision(classes), data),
    ]
    works = [lambda work=work: values.append(work()) for work in works]
    ours, theirs = race(benchmark, *works, rounds=5 if classes == 10 else 2)
    assert max(values) - min(values) < 1e-4
    work = f"torch metric, CPU, {classes:,} classes of logits, {rows:,} rows in batches of 256"
    report(
        work, theirs / ours, "× torchmetrics", at_least=target, detail=f"{ours:.3f} s against {theirs:.2f}"
    )


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "int32", "1% NaN"])
def test_other_scores(benchmark, report, kind):
    def recast(preds):
        if kind == "1% NaN":
            return preds.masked_fill(torch.rand(len(preds)) < 0.01, torch.nan)
        return (preds * 1000 if kind == "int32" else preds).to(getattr(torch, kind))

    plain = batches(2000, 256)
    other = [(recast(preds), target) for preds, target in plain]
    works = [
        epoch(lambda: streampr.torch.BinaryAveragePrecision(nan_policy="omit"), data)
        for data in (other, plain)
    ]
    ours, usual = race(benchmark, *works)
    report(f"torch metric, CPU, batches of 256, {kind}", ours / usual, "× the time of float32", at_most=1.5)


@pytest.mark.parametrize("from_logits", [None, False])
def test_segmentation(benchmark, report, from_logits):
    generator = torch.Generator().manual_seed(0)
    preds = torch.randn(2, 19, 256, 256, generator=generator).softmax(1).bfloat16()
    target = torch.randint(0, 20, (2, 256, 256), generator=generator)
    data, long = [(preds, target.masked_fill(target == 19, 255))] * 8, batches(256, 65_536)
    ours, binary = race(
        benchmark,
        epoch(
            lambda: streampr.torch.MulticlassAveragePrecision(19, ignore_index=255, from_logits=from_logits),
            data,
        ),
        epoch(streampr.torch.BinaryAveragePrecision, long),
        rounds=3,
    )
    score, row = ours / (8 * preds.numel()) * 1e9, binary / 2**24 * 1e9
    work = f"torch metric, CPU, bfloat16 (2, 19, 256, 256), from_logits={from_logits}"
    report(
        work, score / row, "× the time of a binary row", at_most=2, detail=f"{score:.1f} ns against {row:.1f}"
    )


@pytest.mark.parametrize("classes", [None, 10])
def test_forward(benchmark, report, classes):
    def make():
        task = "multiclass" if classes else "binary"
        return streampr.torch.AveragePrecision(task, num_classes=classes, from_logits=bool(classes))

    data = logits(50_000, classes) if classes else batches(2000, 256)
    forward, update = (
        each / len(data) * 1e6 for each in race(benchmark, epoch(make, data, "forward"), epoch(make, data))
    )
    work = f"forward() on 256 rows, {f'{classes} classes' if classes else 'binary'}"
    report(work, forward / update, "× update()", at_most=4, detail=f"{forward:.0f} µs against {update:.1f}")


def curve_metrics(module, count):
    limited = module.BinaryRecallAtFixedPrecision(0.9), module.BinarySpecificityAtSensitivity(0.9)
    members = [module.BinaryAveragePrecision(), module.BinaryAUROC(), *limited, module.BinaryEER()]
    return MetricCollection(members[:count])


class Idle(Metric):
    """It does nothing, and all of its kind make one compute group."""

    def __init__(self):
        super().__init__()
        self.add_state("nothing", torch.zeros(()))

    def update(self, preds, target):
        pass

    def compute(self):
        return self.nothing


def test_a_collection_against_torchmetrics(benchmark, report):
    data = batches(2000, 256)
    works = [epoch(lambda each=each: curve_metrics(each, 3), data) for each in (streampr.torch, torchmetrics)]
    torch.testing.assert_close(works[0](), works[1](), rtol=0, atol=1e-3)
    ours, theirs = race(benchmark, *works, rounds=3)
    work = "collection of AP, AUROC and recall at fixed precision, 2,000 batches of 256"
    report(work, theirs / ours, "× torchmetrics", at_least=5, detail=f"{ours:.3f} s against {theirs:.2f}")


def test_five_metrics_cost_what_one_does(benchmark, report):
    data = batches(2000, 256)
    makers = [lambda count=count: curve_metrics(streampr.torch, count) for count in (5, 1)]
    idle = [lambda count=count: MetricCollection({str(n): Idle() for n in range(count)}) for count in (5, 1)]
    five, one, idle_five, idle_one = race(benchmark, *(epoch(make, data) for make in makers + idle))
    detail = f"{five:.3f} and {one:.3f} s; doing nothing, {idle_five:.3f} and {idle_one:.3f}"
    # An idle metric's wrapper costs about what our whole update does, so only the four added ones come off.
    ratio = (five - (idle_five - idle_one)) / one
    report(
        "five metrics in a collection, less its overhead",
        ratio,
        "× the time of one",
        at_most=1.5,
        detail=detail,
    )

    def memory(make, call):
        tracemalloc.start()
        collection = make()
        for batch in data[:600]:
            getattr(collection, call)(*batch)
        python = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        held = {id(each.accumulator): each.accumulator.nbytes for each in collection.values()}
        return python + sum(held.values())

    for call in ("update", "forward"):
        five, one = (memory(make, call) for make in makers)
        report(f"five metrics in a collection, by {call}()", five / one, "× the memory of one", at_most=1.1)


def test_forward_stays_flat(benchmark, report):
    data = batches(1000, 256)

    def first_and_last_steps(metric):
        times = []
        for batch in data:
            start = time.perf_counter()
            metric(*batch)
            times.append(time.perf_counter() - start)
        return statistics.median(times[:100]) * 1e3, statistics.median(times[-100:]) * 1e3

    first, last = benchmark.pedantic(lambda: first_and_last_steps(streampr.torch.BinaryAveragePrecision()))
    peer = first_and_last_steps(torchmetrics.BinaryAveragePrecision())
    detail = f"{first:.2f} to {last:.2f} ms a step; torchmetrics {peer[0]:.2f} to {peer[1]:.2f}"
    report("forward(), last 100 of 1,000 steps", last / first, "× the first 100", at_most=1.2, detail=detail)
