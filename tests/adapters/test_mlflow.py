"""``metrics()`` of every accumulator, through a real MLflow store in a folder."""

import numpy as np
import pytest

import streampr
from tests.support import need

B = [1, 0, 1, 0, 0, 1], [0.9, 0.8, 0.7, 0.4, 0.3, 0.2]


def fed(accumulator, *batch, **named):
    accumulator.update(*batch, **named)
    return accumulator


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "MLFLOW_ALLOW_FILE_STORE"):
            patch.setenv(name, "true")
        mlflow = need("mlflow")
        mlflow.set_tracking_uri(tmp_path_factory.mktemp("mlflow").as_uri())
        mlflow.set_experiment("streampr")
        yield mlflow


def two_columns():
    return np.column_stack([np.subtract(1, B[1]), B[1]])


@pytest.mark.parametrize(
    ("make", "key", "expected"),
    [
        (lambda: fed(streampr.PRAccumulator(), *B), "average_precision", 13 / 18),
        (lambda: fed(streampr.PRAccumulator(), [0], [0.5]), "average_precision", None),
        (lambda: streampr.PRAccumulator(), "n_positive", 0),
        (lambda: fed(streampr.MulticlassPRAccumulator(2), B[0], two_columns()), "roc_auc", 5 / 9),
        (lambda: streampr.MultilabelPRAccumulator(2), "roc_auc", None),
        (lambda: fed(streampr.GroupedPRAccumulator(), *B, group="a|b"), "average_precision", 13 / 18),
        (
            lambda: fed(
                streampr.PairedPRAccumulator(["v1 (old)", "<new>"]), B[0], {"v1 (old)": B[1], "<new>": B[1]}
            ),
            "",
            None,
        ),
        (lambda: fed(streampr.RollingPRAccumulator(6), *B), "roc_auc", 5 / 9),
        (lambda: fed(streampr.RankingAccumulator(), *B), "precision_at/5", 2 / 5),
    ],
)
def test_what_is_logged_reads_back(client, make, key, expected):
    figures = make().metrics("val/")
    with client.start_run() as run:
        client.log_metrics(figures, step=1)
    stored = client.get_run(run.info.run_id).data.metrics
    assert stored == figures and {type(value) for value in figures.values()} == {float}
    assert stored.get(f"val/{key}") == pytest.approx(expected)
