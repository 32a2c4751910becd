"""Speed, error and peak memory beside a NumPy sort, scikit-learn, torchmetrics and torcheval.

With STREAMPR_PLOT set to a path, it also draws error against memory there.
"""

import os
import time
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from benchmarks import streams
from benchmarks.figures import race
from benchmarks.processes import in_fresh_process, peak_mib, reset_peak
from benchmarks.sort import sorted_ap
from streampr import MulticlassPRAccumulator, PRAccumulator
from tests import oracle

ROWS, BATCH = 2**22, 65_536


def batches(*columns, size=BATCH):
    return ([each[start : start + size] for each in columns] for start in range(0, len(columns[0]), size))


# Each tool returns its AP and the bytes of its state.


def run_streampr(labels, scores, max_bins=65_536):
    accumulator = PRAccumulator(max_bins=max_bins)
    for batch in batches(labels, scores):
        accumulator.update(*batch)
    return accumulator.average_precision(), accumulator.nbytes


def run_scikit_learn(labels, scores):
    kept = [np.concatenate(column) for column in zip(*batches(labels, scores), strict=True)]
    return average_precision_score(*kept), sum(column.nbytes for column in kept)


def run_sort(labels, scores):
    return sorted_ap(labels.astype(bool), scores), len(labels) + scores.nbytes


def run_metric(metric, labels, scores, size=BATCH):
    import torch

    torch.set_num_threads(1)
    for target, preds in batches(torch.from_numpy(labels), torch.from_numpy(scores), size=size):
        metric.update(preds, target)
    value = metric.compute()
    states = (metric.metric_state if hasattr(metric, "metric_state") else metric.state_dict()).values()
    held = sum(part.nbytes for state in states for part in (state if isinstance(state, list) else [state]))
    return float(value[0] if isinstance(value, tuple) else value), held


def run_torchmetrics(labels, scores, thresholds=None):
    from torchmetrics.classification import BinaryAveragePrecision

    return run_metric(BinaryAveragePrecision(thresholds=thresholds), labels, scores)


def run_torcheval(labels, scores, thresholds=None):
    from torcheval.metrics import BinaryAUPRC, BinaryBinnedAUPRC

    return run_metric(
        BinaryBinnedAUPRC(threshold=thresholds) if thresholds else BinaryAUPRC(), labels, scores
    )


TOOLS = {
    "streampr": run_streampr,
    "the sort": run_sort,
    "scikit-learn": run_scikit_learn,
    "torchmetrics, exact": run_torchmetrics,
    "torchmetrics, 200 thresholds": partial(run_torchmetrics, thresholds=200),
    "torcheval, exact": run_torcheval,
    "torcheval, 200 thresholds": partial(run_torcheval, thresholds=200),
}


def stream(name, rows=ROWS):
    labels, scores = streams.make(name, rows)
    return labels.astype(np.int64), scores


def measure(tool):
    run, calibrated = TOOLS[tool], stream("calibrated")
    run(*(column[:100] for column in calibrated))
    before, times = reset_peak(), []
    for _ in range(3):
        start = time.perf_counter()
        run(*calibrated)
        times.append(time.perf_counter() - start)
    extra = peak_mib() - before
    errors = [
        abs(run(*rows)[0] - oracle.average_precision_score(*rows)) for rows in (calibrated, stream("tiny"))
    ]
    return min(times), extra, errors


@pytest.mark.parametrize("tool", TOOLS)
def test_speed_error_and_memory(benchmark, report, tool):
    seconds, extra, errors = benchmark.pedantic(in_fresh_process, [measure, tool], rounds=1)
    detail = f"peak {extra:.0f} MiB; AP error {errors[0]:.0e} on `calibrated`, {errors[1]:.0e} on `tiny`"
    report(f"2^22 rows, {tool}", ROWS / seconds / 1e6, "M rows/s", detail=detail)


def test_error_on_every_stream(benchmark, report):
    def measure_all():
        figures = {}
        for name in streams.STREAMS:
            rows, accumulator = stream(name, 2_000_000), PRAccumulator()
            accumulator.update(*rows)
            lower, upper = accumulator.average_precision_bounds()
            figures[name] = (
                abs(accumulator.average_precision() - oracle.average_precision_score(*rows)),
                upper - lower,
            )
        return figures

    figures = benchmark.pedantic(measure_all, rounds=1)
    error, width = np.max(
        [each for name, each in figures.items() if name not in streams.CONCENTRATED], axis=0
    )
    report("AP error, worst of eleven ordinary streams", error, "", at_most=1e-5)
    report("width of the bounds, worst of those", width, "", at_most=5e-4)
    for name, limit in (("fallback", 1e-5), ("cluster", None)):
        report(
            f"AP error, `{name}`", figures[name][0], "", at_most=limit, detail=f"width {figures[name][1]:.2g}"
        )


@pytest.mark.skipif(not os.environ.get("STREAMPR_PLOT"), reason="STREAMPR_PLOT names no file")
def test_plot_error_against_memory():
    from matplotlib.figure import Figure

    families = {
        "streampr, 256 to 65,536 bins": [partial(run_streampr, max_bins=4**power) for power in range(4, 9)],
        "torcheval, 50 to 50,000 thresholds": [
            partial(run_torcheval, thresholds=5 * 10**k) for k in range(1, 5)
        ],
        **{
            name: [TOOLS[name]]
            for name in ("torchmetrics, 200 thresholds", "torchmetrics, exact", "scikit-learn")
        },
    }
    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, name in zip(panels, ("calibrated", "saturated", "tiny"), strict=True):
        rows = stream(name, 2_000_000)
        exact = oracle.average_precision_score(*rows)
        for (label, runs), marker in zip(families.items(), "os^Dx", strict=True):
            values, held = np.transpose([run(*rows) for run in runs])
            axes.loglog(held / 1024, np.maximum(abs(values - exact), 1e-10), marker=marker, label=label)
        axes.set(title=f"{name}, 2,000,000 rows", xlabel="memory held (KiB)")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("AP error (exact is drawn at 1e-10)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(os.environ["STREAMPR_PLOT"], dpi=110)


def test_a_thousand_classes(benchmark, report):
    from torchmetrics.classification import MulticlassAveragePrecision

    def make(seed):
        rng = np.random.default_rng(seed)
        labels, scores = rng.integers(0, 1000, 50_000), rng.standard_normal((50_000, 1000), np.float32)
        scores[np.arange(50_000), labels] += 3
        scores = np.exp(scores)
        return labels, scores / scores.sum(axis=1, keepdims=True)

    def feed(accumulator, rows):
        held = 0
        for batch in batches(*rows, size=256):
            accumulator.update(*batch)
            held = max(held, accumulator.nbytes)
        return accumulator.average_precision(), max(held, accumulator.nbytes)

    rows, results = make(0), {}
    ours, peer = race(
        benchmark,
        lambda: results.update(ours=feed(MulticlassPRAccumulator(1000), rows)),
        lambda: results.update(peer=run_metric(MulticlassAveragePrecision(1000), *rows, size=256)),
        rounds=3,
    )
    work = "1,000 classes × 50,000 rows in batches of 256"
    report(work, peer / ours, "× torchmetrics", at_least=10, detail=f"{ours:.2f} s")
    report("its macro AP error", abs(results["ours"][0] - results["peer"][0]), "", at_most=1e-4)
    report("its state, at the largest", results["ours"][1] / 2**20, "MiB", at_most=128)
    longer = MulticlassPRAccumulator(1000)
    later = [feed(longer, make(seed))[1] for seed in range(10)][-1]
    report("its state at ten times the rows", later / results["ours"][1], "× that", at_most=1)
