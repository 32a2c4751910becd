"""Spark against an idle pass and its own evaluator, and two threads or workers against one."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pytest

from benchmarks.figures import race
from benchmarks.streams import make
from streampr import PRAccumulator
from tests.clusters.engines import dask_client, spark_session
from tests.oracle import average_precision_score
from tests.support import need

SPARK_ROWS, WARM_UP_ROWS = 20_000_000, 500_000
# Spark's evaluator can take many minutes. Set this higher to wait for its answer.
PEER_SECONDS = int(os.environ.get("SPARK_PEER_SECONDS", 90))
BATCH = 1 << 22


def write_rows(folder, rows):
    """Four Parquet files of rows with 0.1% positives. Returns their true AP."""
    labels, scores = make("rare", rows)
    table = need("pyarrow").table({"label": labels.astype(float), "score": scores.astype(float)})
    folder.mkdir()
    step = rows // 4
    for part in range(4):
        need("pyarrow.parquet").write_table(
            table[part * step : (part + 1) * step], folder / f"{part}.parquet"
        )
    return average_precision_score(labels, scores)


def within(seconds, spark, work):
    """The result of ``work``, or None if its jobs had to be cancelled."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        if wait([running], seconds).done:
            return running.result()
        while not wait([running], 0.1).done:
            spark.sparkContext.cancelAllJobs()
    return None


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """For each size, a DataFrame of Parquet files and its true AP."""
    folder = tmp_path_factory.mktemp("rows")
    exact = {rows: write_rows(folder / str(rows), rows) for rows in (WARM_UP_ROWS, SPARK_ROWS)}
    with spark_session("local[2]", **{"spark.driver.memory": "6g"}) as spark:
        yield {rows: (spark.read.parquet(str(folder / str(rows))), ap) for rows, ap in exact.items()}


def test_spark_against_an_idle_pass(benchmark, report, frames):
    accumulate, values = need("streampr.spark").accumulate, []

    def receive(batches):
        for _ in batches:
            pass
        yield from ()

    def works(frame):
        return (
            lambda: values.append(accumulate(frame).average_precision()),
            lambda: frame.select("label", "score").mapInArrow(receive, "nothing int").collect(),
        )

    for work in works(frames[WARM_UP_ROWS][0]):
        work()
    ours, idle = race(benchmark, *works(frames[SPARK_ROWS][0]), rounds=3)
    report(
        f"Spark local[2], {SPARK_ROWS:,} Parquet rows, against a mapInArrow that does nothing",
        ours / idle,
        "× its time",
        at_most=1.3,
        detail=f"{ours:.1f} s against {idle:.1f} s",
    )
    assert abs(values[-1] - frames[SPARK_ROWS][1]) < 1e-4


def test_spark_against_its_own_evaluator(benchmark, report, frames):
    (small, large), exact = (each[0] for each in frames.values()), {n: ap for n, (_, ap) in frames.items()}
    spark = small.sparkSession
    ours = need("streampr.spark").AveragePrecisionEvaluator(scoreCol="score")
    theirs = need("pyspark.ml.evaluation").BinaryClassificationEvaluator(
        rawPredictionCol="score", metricName="areaUnderPR"
    )
    values = {WARM_UP_ROWS: [ours.evaluate(small), theirs.evaluate(small)], SPARK_ROWS: []}
    mine, peer = race(
        benchmark,
        lambda: values[SPARK_ROWS].insert(0, ours.evaluate(large)),
        lambda: values[SPARK_ROWS].append(within(PEER_SECONDS, spark, lambda: theirs.evaluate(large))),
        rounds=1,
    )
    finished = values[SPARK_ROWS][1] is not None
    peer = min(peer, PEER_SECONDS)
    details = [f"{mine:.1f} s against {peer:.0f} s" + ("" if finished else ", when the peer was stopped")]
    for rows, found in values.items():
        errors = ["unknown" if value is None else f"{abs(value - exact[rows]):.1e}" for value in found]
        details.append(f"at {rows:,} rows (AP {exact[rows]:.3f}), errors {errors[0]} against {errors[1]}")
    report(
        f"Spark local[2], {SPARK_ROWS:,} Parquet rows, against BinaryClassificationEvaluator",
        peer / mine,
        "×" if finished else "× or more",
        at_least=3,
        detail="; ".join(details),
    )
    assert abs(values[SPARK_ROWS][0] - exact[SPARK_ROWS]) < 1e-4


def test_two_threads(benchmark, report, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # or else one thread's large update would use both cores
    batches, repeats = [make("calibrated", BATCH, seed) for seed in range(2)], 40

    def count(batch):
        acc = PRAccumulator()
        for _ in range(repeats):
            acc.update(*batch)
        return acc

    def run(threads):
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(count, batches))

    two, one = race(benchmark, lambda: run(2), lambda: run(1))
    rows = 2 * repeats * BATCH / 1e6
    report(
        f"two threads against one, batches of {BATCH:,}",
        one / two,
        "×",
        at_least=1.6,
        detail=f"{rows / two:,.0f} and {rows / one:,.0f} M rows/s; an accumulator a thread, merged",
    )
    assert run(2) == run(1)


def test_two_dask_workers(benchmark, report, tmp_path):
    dd, pd, accumulate = need("dask.dataframe"), need("pandas"), need("streampr.dask").accumulate
    for seed in range(2):
        labels, scores = make("calibrated", 2 * BATCH, seed)
        pd.DataFrame({"label": labels, "score": scores}).to_parquet(tmp_path / f"{seed}.parquet")
    partitions = 48
    meta = pd.DataFrame({"label": np.empty(0, bool), "score": np.empty(0, "float32")})
    # Arrow's own threads would let one worker use both cores.
    frame = dd.from_map(
        lambda index: pd.read_parquet(tmp_path / f"{index % 2}.parquet", use_threads=False, pre_buffer=False),
        range(partitions),
        meta=meta,
    )
    results = []
    with dask_client(1) as single, dask_client(2) as double:

        def run(client, work=lambda: results.append(accumulate(frame))):
            with client.as_current(), need("dask").config.set(scheduler=client):
                work()

        reading = [partial(run, each, frame.map_partitions(len).compute) for each in (double, single)]
        two, one, read_two, read_one = race(
            benchmark, lambda: run(double), lambda: run(single), *reading, rounds=3
        )
    rows = partitions * 2 * BATCH / 1e6
    report(
        f"two Dask workers against one, {partitions} Parquet partitions of {2 * BATCH:,} rows",
        one / two,
        "×",
        at_least=1.6,
        detail=f"{rows / two:,.0f} and {rows / one:,.0f} M rows/s, reading included; "
        f"reading alone gains {read_one / read_two:.2f}×",
    )
    assert all(result == results[0] for result in results)
