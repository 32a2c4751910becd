"""NannyML's car-loan data and the AP that it publishes for each chunk of 5,000 rows."""

import numpy as np
import pandas as pd
import pytest

from ..monitor.test_car_loan import ANALYSIS, REFERENCE
from ..support import shared_data
from .harness import run, serving

#: Rows are almost nine minutes apart, so every chunk begins in a pane of its own.
CONFIG = '[monitor]\npane = "5m"'


def read(name):
    return pd.read_csv(shared_data(f"car_loan_{name}.csv.gz"))


def shuffled_and_partly_repeated(frame):
    return pd.concat([frame, frame.sample(frac=0.2, random_state=0)]).sample(frac=1, random_state=1)


def chunk_values(service, frame):
    starts = [moment.floor("5min").isoformat() for moment in pd.to_datetime(frame.timestamp[::5000])]
    end = pd.Timestamp(frame.timestamp.iloc[-1]).floor("5min") + pd.Timedelta("5min")
    spans = zip(starts, [*starts[1:], end.isoformat()], strict=True)
    windows = [service.get("window", start=start, end=end) for start, end in spans]
    assert {(window["n_labelled"], window["label_coverage"]) for window in windows} == {(5000, 1)}
    return [window["average_precision"] for window in windows]


def test_through_the_routes_with_a_kill_before_the_labels(tmp_path):
    predictions, labels = read("analysis"), shuffled_and_partly_repeated(read("analysis_target"))
    # Ten panes will do here: the backfill has one for each row.
    predictions["timestamp"] = np.repeat(predictions.timestamp[::5000].to_numpy(), 5000)
    with serving(tmp_path, CONFIG) as service:
        for rows in np.array_split(np.arange(len(predictions)), 5):
            part = predictions.iloc[rows]
            service.send("predictions", id=part.id, score=part.y_pred_proba, time=part.timestamp)
        service.kill()
    with serving(tmp_path, CONFIG) as service:
        for rows in np.array_split(np.arange(len(labels)), 3):
            service.send("labels", id=labels.id.iloc[rows], label=labels.repaid.iloc[rows])
        assert chunk_values(service, predictions) == pytest.approx(ANALYSIS, abs=5e-7)


def test_through_the_backfill(tmp_path):
    shuffled_and_partly_repeated(read("analysis_target")).to_parquet(tmp_path / "labels.parquet")
    (tmp_path / "c.toml").write_text(CONFIG)
    for args in (
        [shared_data("car_loan_reference.csv.gz"), "--score", "y_pred_proba", "--label", "repaid"],
        [shared_data("car_loan_analysis.csv.gz"), "--score", "y_pred_proba"],
        [tmp_path / "labels.parquet", "--label", "repaid"],
    ):
        result = run("backfill", *args, "--db", tmp_path / "m.db", "--config", tmp_path / "c.toml")
        assert result.returncode == 0, result.stderr
    assert result.stdout == "labels: 60,000 read, 50,000 new or changed\n"
    with serving(tmp_path) as service:
        assert chunk_values(service, read("reference")) == pytest.approx(REFERENCE, abs=5e-7)
        assert chunk_values(service, read("analysis")) == pytest.approx(ANALYSIS, abs=5e-7)
