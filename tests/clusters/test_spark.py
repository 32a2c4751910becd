import os
import runpy
from pathlib import Path

import numpy as np
import pytest

from streampr.monitor import Monitor
from tests.clusters.contract import ClusterContract, one_process, pa, sample, split
from tests.clusters.engines import spark_session
from tests.oracle import average_precision_score
from tests.server.harness import MARCH, in_process
from tests.support import ROOT, need

adapter = need("streampr.spark")
accumulate, Evaluator = adapter.accumulate, adapter.AveragePrecisionEvaluator
Vectors = need("pyspark.ml.linalg").Vectors
functions = need("pyspark.sql.functions")
types = need("pyspark.sql.pandas.types")


@pytest.fixture(scope="module")
def spark():
    """Two cores, and two attempts for each task. The other settings make tiny jobs start sooner."""
    java = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.driver.extraJavaOptions": java,
        "spark.executorEnv.PYTHONPATH": str(ROOT),
        "spark.python.daemon.module": "tests.clusters.spark_daemon",
        "spark.sql.shuffle.partitions": 4,
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    }
    with spark_session("local[2,2]", **settings) as session:
        yield session


def frame_of(spark, tables):
    def rows(batches):
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from tables[index].to_batches()

    return spark.range(len(tables), numPartitions=len(tables)).mapInArrow(
        rows, types.from_arrow_schema(tables[0].schema)
    )


class TestContract(ClusterContract):
    accumulate = staticmethod(accumulate)

    @pytest.fixture(autouse=True)
    def session(self, spark):
        self.frame = lambda tables: frame_of(spark, tables)


def test_a_task_that_fails_halfway_is_retried_and_counted_once(spark, tmp_path):
    def fail_once(batches):
        from pyspark import TaskContext

        task = TaskContext.get()
        for index, batch in enumerate(batches):
            if index == 30 and task.partitionId() == 1:
                (tmp_path / f"attempt {task.attemptNumber()}").touch()
                if not task.attemptNumber():
                    raise OSError("the disk went away")
            yield batch

    rows = spark.range(700_000, numPartitions=2).selectExpr("id % 3 = 0 AS label", "id / 8 AS score")
    found = accumulate(rows.mapInArrow(fail_once, rows.schema), label="label", score="score")
    assert sorted(os.listdir(tmp_path)) == ["attempt 0", "attempt 1"]
    index = np.arange(700_000)
    assert found == one_process({"label": index % 3 == 0, "score": index / 8})


def test_rows_are_read_once_and_only_states_are_shuffled(spark):
    context = spark.sparkContext
    context.setJobGroup("states", "")
    rows = spark.range(400_000, numPartitions=4).selectExpr("rand(1) < 0.5 AS label", "rand(9) AS score")
    assert accumulate(rows, label="label", score="score", max_bins=500).n_bins > 200
    context._jsc.sc().listenerBus().waitUntilEmpty()
    tracker, store = context.statusTracker(), context._jsc.sc().statusStore()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup("states"))
    stages = [store.lastStageAttempt(stage) for job in jobs for stage in job.stageIds]
    assert sum(stage.inputRecords() for stage in stages) == 400_000
    assert sum(stage.shuffleWriteRecords() for stage in stages) == 4
    assert sum(stage.shuffleWriteBytes() for stage in stages) < 40_000


def test_vectors_dense_sparse_and_null_and_expressions(spark):
    rows = [
        (2, Vectors.dense(0.1, 0.9)),
        (1, Vectors.sparse(2, {1: 0.6})),
        (2, Vectors.sparse(2, {0: 1.0})),
        (0, None),
    ]
    frame = spark.createDataFrame(rows, ["kind", "p"]).coalesce(1).select(functions.struct("*").alias("row"))
    found = accumulate(frame, label=functions.col("row.kind") == 2, score="row.p", nan_policy="omit")
    assert found == one_process({"label": [1, 0, 1, 0], "score": [0.9, 0.6, 0, None]}, nan_policy="omit")


def test_a_stream_is_refused(spark):
    with pytest.raises(ValueError, match="foreachBatch"):
        accumulate(spark.readStream.format("rate").load(), label="value", score="value")


def test_the_evaluator_takes_weights_and_falls_back_on_raw_predictions(spark):
    table = sample(500)
    frame = frame_of(spark, split(table, [100])).selectExpr(
        "label", "w", "array(-score, score) AS rawPrediction"
    )
    expected = average_precision_score(table["label"], table["score"], sample_weight=table["w"])
    evaluator = Evaluator()
    assert evaluator.evaluate(frame, {evaluator.weightCol: "w"}) == pytest.approx(expected)
    with pytest.raises(ValueError, match="score is 'probability'"):
        Evaluator(scoreCol="probability").evaluate(frame)
    with pytest.raises(ValueError, match="max_bins"):
        evaluator.setParams(maxBins=1)
    assert evaluator.isLargerBetter() and not evaluator.isSet("maxBins")


def test_cross_validator_picks_the_better_model_and_saves(spark, tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "cross_validation.py"))
    search = example["search"]
    assert search.bestModel.getRegParam() == 0.01 and search.avgMetrics[1] > 3 * search.avgMetrics[0]
    search.save(str(tmp_path / "search"))
    evaluator = type(search).load(str(tmp_path / "search")).getEvaluator()
    predictions = search.transform(example["rows"])
    labels, vectors = zip(*predictions.select("label", "probability").collect(), strict=True)
    expected = average_precision_score(labels, [vector[1] for vector in vectors])
    assert evaluator.evaluate(predictions) == pytest.approx(expected)


def test_an_evaluator_saved_by_the_first_release_still_loads(spark):
    evaluator = Evaluator.load(str(Path(__file__).parents[1] / "fixtures" / "spark-evaluator-1"))
    values = {param.name: value for param, value in evaluator.extractParamMap().items()}
    assert values == {"scoreCol": "p", "labelCol": "y", "weightCol": "w", "maxBins": 100, "nanPolicy": "omit"}


def test_a_stream_restarted_from_its_checkpoint_counts_each_row_once(spark, tmp_path):
    """The first run dies after the sink has had the second micro-batch, and before Spark has noted that."""
    table, batches = sample(900).select(["label", "score", "country"]), []
    table = table.append_column(
        "at", pa.array((MARCH + np.arange(900) * 11) * 10**6, pa.timestamp("us", "UTC"))
    )
    (tmp_path / "rows").mkdir()
    for index, part in enumerate(split(table, [400])):
        need("pyarrow.parquet").write_table(part, tmp_path / "rows" / f"{index}.parquet")
    stream = spark.readStream.schema(types.from_arrow_schema(table.schema)).option("maxFilesPerTrigger", 1)

    def run(monitor):
        sink = adapter.MonitorSink(monitor, time="at", slices="country")

        def write(frame, batch):
            sink(frame, batch)
            batches.append(batch)
            if batches == [0, 1]:
                raise OSError("the driver went away")

        writer = stream.parquet(str(tmp_path / "rows")).writeStream.foreachBatch(write)
        writer.trigger(availableNow=True).start(
            checkpointLocation=str(tmp_path / "checkpoint")
        ).awaitTermination()

    with Monitor(tmp_path / "m.db") as monitor, pytest.raises(Exception, match="the driver went away"):
        run(monitor)
    expected = Monitor()
    expected.update(table["label"], table["score"], time=table["at"], slices={"country": table["country"]})
    with Monitor(tmp_path / "m.db") as monitor:
        run(monitor)
        assert batches == [0, 1, 1] and monitor.window() == expected.window()
        for start in range(MARCH, MARCH + 10_000, 3600):
            for where in ({"country": "DE"}, {"country": "=1+1"}):
                found = monitor.window(start, start + 3600, where=where)
                assert found == expected.window(start, start + 3600, where=where) and found.n_negative


def test_the_sink_reaches_a_service_through_a_client(spark):
    frame = spark.range(6, numPartitions=1).selectExpr(
        "id % 2 AS label", "id / 10 AS score", f"{MARCH}.5 + id AS at"
    )
    with in_process() as service, need("streampr.client").Client(service.url) as client:
        with pytest.raises(ValueError, match="give the service's pane"):
            adapter.MonitorSink(client, time="at")
        with pytest.raises(ValueError, match="give MonitorSink a name"):
            adapter.MonitorSink(client)(frame, 0)
        adapter.MonitorSink(client, time="at", pane="1h", name="job")(frame, 7)
        assert service.get("window", start=MARCH, end=MARCH + 3600)["n_positive"] == 3
        client.update(0, [0.9, 0.1], model="many", classes=[0, 1])
        assert client.flush(60)
        with pytest.raises(RuntimeError, match="did not take micro-batch 8"):
            adapter.MonitorSink(client, model="many", name="job")(frame, 8)
