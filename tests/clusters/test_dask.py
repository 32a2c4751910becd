import os

import pytest

from tests.clusters.contract import ClusterContract, one_process, pa, sample, split
from tests.clusters.engines import dask_client
from tests.support import need

accumulate = need("streampr.dask").accumulate
dask, dd, pd = need("dask"), need("dask.dataframe"), need("pandas")


@pytest.fixture(scope="module")
def client():
    with dask_client(workers=2) as started:
        yield started


@pytest.fixture(autouse=True)
def objects_stay_objects():
    with dask.config.set({"dataframe.convert-string": False}):
        yield


def frame_of(tables, **conversion):
    parts = [table.to_pandas(**conversion) for table in tables]
    return dd.from_map(
        lambda index: parts[index], range(len(parts)), meta=parts[0][:0], enforce_metadata=False
    )


@pytest.mark.usefixtures("client")
class TestOnTwoWorkers(ClusterContract):
    accumulate = staticmethod(accumulate)
    frame = staticmethod(frame_of)


class TestOnThreadsWithArrowColumns(ClusterContract):
    def accumulate(self, frame, **arguments):
        with dask.config.set(scheduler="threads"):
            return accumulate(frame, **arguments)

    def frame(self, tables):
        return frame_of(tables, types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("fault", ["error", "worker dies"])
def test_a_failed_task_is_retried_and_counted_once(client, tmp_path, fault):
    def fail_once(rows):
        if len(rows) == 77:
            (tmp_path / f"attempt {len(os.listdir(tmp_path))}").touch()
            if len(os.listdir(tmp_path)) == 1:
                if fault == "error":
                    raise OSError("the disk went away")
                os._exit(1)
        return rows

    table = sample().select(["label", "score"])
    frame = frame_of(split(table, [1000, 2000, 77]))
    frame = frame.map_partitions(fail_once, meta=frame._meta)
    assert accumulate(frame, label="label", score="score", retries=int(fault == "error")) == one_process(
        table
    )
    assert sorted(os.listdir(tmp_path)) == ["attempt 0", "attempt 1"]


def test_a_persisted_frame_is_counted_and_stays_usable(client):
    table = sample().select(["label", "score"])
    frame = frame_of(split(table, [1000, 2000])).persist()
    assert accumulate(frame) == accumulate(frame) == one_process(table) and len(frame) == len(table)


def test_parquet_with_categories_and_nullable_columns_in_a_deep_tree(client, tmp_path, monkeypatch):
    monkeypatch.setattr("streampr.dask._FAN_IN", 3)
    table = sample()
    rows = table.select(["label", "the `p`", "country"]).to_pandas()
    rows = rows.astype({"label": "boolean", "the `p`": "Float32", "country": "category"})
    rows["country"] = rows["country"].cat.add_categories("never seen")
    with dask.config.set(scheduler="sync"):
        dd.from_pandas(rows, npartitions=10).to_parquet(tmp_path)
    found = accumulate(
        dd.read_parquet(tmp_path), label="label", score="the `p`", by="country", nan_policy="omit"
    )
    assert list(found) == ["", "=1+1", "DE", "FR", None]
    assert sum(found.values()) == one_process(table, "label", "the `p`", nan_policy="omit")


@pytest.mark.parametrize(
    ("columns", "kind", "message"),
    [
        ({"score": [[0.2, 0.3, 0.5]] * 2}, ValueError, "3 values at row 0"),
        ({"score": [[0.2, 0.8], [0.5]]}, ValueError, "1 values at row 1"),
        ({"g": [[1], [2]]}, TypeError, "one plain value a row"),
    ],
)
def test_cells_that_hold_the_wrong_lists(client, columns, kind, message):
    frame = frame_of([pa.table({"label": [0, 1], "score": [0.1, 0.2], "g": [1, 1]} | columns)])
    with pytest.raises(kind, match=message):
        accumulate(frame, label="label", score="score", by="g")


def test_nan_and_null_keys_are_one_group_and_zeros_too(client):
    keys = [float("nan"), None, -0.0, 0.0, 1.5]
    table = pa.table({"label": [1] * 5, "score": [0.5] * 5, "g": keys})
    found = accumulate(
        frame_of([table, table], types_mapper=pd.ArrowDtype), label="label", score="score", by="g"
    )
    assert {key: acc.n_positive for key, acc in found.items()} == {0: 4, 1.5: 2, None: 4}


def test_too_many_groups_are_refused(client):
    table = pa.table({"label": [1] * 100_001, "id": range(100_001)})
    with pytest.raises(ValueError, match="more than 100,000 groups"):
        accumulate(frame_of([table]), label="label", score="id", by="id")
