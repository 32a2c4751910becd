"""The engine against the fastest thing a user could write: all updates plus one AP, on one core."""

import compileall
import subprocess
import sys
from functools import lru_cache, partial
from itertools import cycle

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import streampr
from benchmarks import streams
from benchmarks.figures import race
from benchmarks.sort import sorted_ap
from streampr import PRAccumulator
from streampr._accumulators import state_of
from streampr._histogram import dtypes, store
from streampr._histogram.numpy_store import NumpyStore

LARGE, BATCH = 2**25, 65_536


@lru_cache(maxsize=2)
def stream(name, rows=LARGE):
    labels, scores = streams.make(name, rows)
    return labels.astype(np.int64), scores


def split(columns, size=BATCH):
    return [
        tuple(each[start : start + size] for each in columns) for start in range(0, len(columns[0]), size)
    ]


def accumulate(batches, **options):
    accumulator = PRAccumulator(**options)
    for batch in batches:
        accumulator.update(*batch)
    return accumulator.average_precision()


def bincount(batches):
    counts = np.zeros(400, np.int64)
    for y, s in batches:
        counts += np.bincount((s * 199).astype(np.intp) * 2 + y, minlength=400)


def against_baseline(benchmark, report, work, target, columns, size=BATCH, **options):
    rows, batches = len(columns[0]), split(columns, size)
    plain = split([each[:rows] for each in stream("calibrated")], size)
    ours, baseline, reading = race(
        benchmark,
        lambda: accumulate(batches, **options),
        lambda: bincount(plain),
        lambda: [each.max() for each in columns],
        rounds=9,
    )
    detail = f"{rows / ours / 1e6:,.0f} M rows/s; {ours / reading:.1f}× the time of only reading"
    report(work, baseline / ours, "× the baseline", at_least=target, detail=detail)


@pytest.mark.parametrize("name", streams.STREAMS)
def test_large_batches(benchmark, report, name):
    stream("calibrated")
    target = 2 if name == "calibrated" else 1
    against_baseline(benchmark, report, f"batches of 65,536, `{name}`", target, stream(name))


@pytest.mark.parametrize(("power", "target"), [(17, 0.5), (20, 1), (22, 2)])
def test_short_streams_against_the_sort(benchmark, report, power, target):
    cases = {name: streams.make(name, 2**power) for name in ("calibrated", "rare", "tiny", "logits")}
    runs = []
    for rows in cases.values():
        assert accumulate(split(rows)) == pytest.approx(sorted_ap(*rows), abs=1e-4)
        runs += [partial(accumulate, split(rows)), partial(sorted_ap, *rows)]
    ours, peer = np.reshape(race(benchmark, *runs, rounds=15 if power < 22 else 7), (-1, 2)).T
    detail = ", ".join(f"`{name}` {ratio:.2g}" for name, ratio in zip(cases, peer / ours, strict=True))
    work = f"2^{power} rows, the worst of four streams"
    report(work, min(peer / ours), "× the sort", at_least=target, detail=detail)


def test_float64(benchmark, report):
    labels, scores = stream("calibrated")
    # The noise fills the lower bits, as a float64 model would.
    scores = scores * (1 - np.random.default_rng(0).random(LARGE) * 2**-24)
    against_baseline(benchmark, report, "batches of 65,536, float64", 0.75, (labels, scores))


def test_weights(benchmark, report):
    weights = np.random.default_rng(0).random(LARGE)
    against_baseline(benchmark, report, "batches of 65,536, weights", 1, (*stream("calibrated"), weights))


def test_pins(benchmark, report):
    work, pins = "batches of 65,536, ten pins", np.linspace(0.05, 0.95, 10)
    against_baseline(benchmark, report, work, 0.75, stream("calibrated"), pinned_thresholds=pins)


@pytest.mark.parametrize("max_bins", [65_536, 4_096])
@pytest.mark.parametrize("name", streams.CONCENTRATED)
def test_points_where_most_rows_fall(benchmark, report, monkeypatch, name, max_bins):
    """The points that adaptive bins learn, given as pins, so that only counting is timed."""
    batches, learner = split(stream(name)), PRAccumulator(max_bins=max_bins, adaptive=True)
    for batch in batches[:4]:
        learner.update(*batch)
    learned = state_of(learner).learned
    monkeypatch.setattr(dtypes, "pin_points", lambda pins: learned if pins else learned[:0])
    ours, plain = race(
        benchmark,
        partial(accumulate, batches, max_bins=max_bins, pinned_thresholds=[0.5]),
        partial(accumulate, batches, max_bins=max_bins),
    )
    work = f"`{name}` in {max_bins:,} bins, with {len(learned):,} learned points"
    report(work, ours / plain, "× the time without", at_most=1.5)


def test_small_batches(benchmark, report):
    columns = [each[: 2**22] for each in stream("calibrated")]
    against_baseline(benchmark, report, "batches of 256", 2, columns, size=256)


def test_one_row_at_a_time(benchmark, report):
    from river.metrics import RollingPRAUC

    rows = list(zip(*(each[:500_000].tolist() for each in stream("calibrated")), strict=True))

    def feed(metric, result):
        for label, score in rows:
            metric.update(label, score)
        result(metric)

    ours, river = race(
        benchmark,
        lambda: feed(PRAccumulator(), PRAccumulator.average_precision),
        lambda: feed(RollingPRAUC(), RollingPRAUC.get),
    )
    detail = f"{ours / len(rows) * 1e9:.0f} ns a row"
    report("one Python float at a time", river / ours, "× river's `RollingPRAUC`", at_least=1, detail=detail)


def test_query_after_a_small_update(benchmark, report):
    labels, scores = stream("calibrated")
    accumulator = PRAccumulator()
    accumulator.update(labels[:2_000_000], scores[:2_000_000])
    batches = cycle(split((labels[-65_536:], scores[-65_536:]), 256))

    def query():
        for _ in range(20):
            accumulator.update(*next(batches))
            accumulator.average_precision()
            accumulator.average_precision_bounds()

    ours, peer = race(
        benchmark, query, lambda: average_precision_score(labels[:BATCH], scores[:BATCH]), rounds=15
    )
    detail = f"{ours / 20 * 1e6:.0f} µs with {accumulator.n_bins:,} bins"
    work = "update of 256, then AP and its bounds"
    report(work, 20 * peer / ours, "× scikit-learn on 65,536 rows", at_least=25, detail=detail)


@pytest.mark.parametrize("name", ["calibrated", "rare"])
def test_threshold_after_a_small_update(benchmark, report, name):
    labels, scores = stream(name, 2**21)
    accumulator = PRAccumulator()
    accumulator.update(labels[:2_000_000], scores[:2_000_000])
    batches = cycle(split((labels[2_000_000:], scores[2_000_000:]), 256))

    def query(ask):
        for _ in range(20):
            accumulator.update(*next(batches))
            ask()

    ours, ap = race(
        benchmark,
        lambda: query(lambda: accumulator.at(0.5)),
        lambda: query(accumulator.average_precision),
        rounds=15,
    )
    detail = f"{ours / 20 * 1e6:.0f} µs with {accumulator.n_bins:,} bins"
    report(
        f"update of 256, then `at(0.5)`, `{name}`", ours / ap, "× the time with AP", at_most=1, detail=detail
    )


def test_numpy_path(benchmark, report, monkeypatch):
    monkeypatch.setattr(store, "native", None)
    monkeypatch.setattr(store, "new_store", NumpyStore)
    columns = [each[: 2**23] for each in stream("calibrated")]
    batches = split(columns)
    ours, peer = race(
        benchmark, lambda: accumulate(batches), lambda: average_precision_score(*columns), rounds=3
    )
    detail = f"{2**23 / ours / 1e6:.0f} M rows/s"
    report("NumPy kernel, batches of 65,536", peer / ours, "× scikit-learn", at_least=3, detail=detail)


def test_import(benchmark, report):
    def seconds(module):
        code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    # An installed package has its bytecode, as NumPy does here.
    compileall.compile_dir(streampr.__path__[0], quiet=1)
    times = []
    benchmark.pedantic(lambda: times.append((seconds("streampr"), seconds("numpy"))), rounds=20)
    ours, numpy = np.min(times, axis=0)
    report("`import streampr`", ours / numpy, "× `import numpy`", at_most=1.3, detail=f"{ours * 1e3:.0f} ms")
