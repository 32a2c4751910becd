import numpy as np
import pandas as pd
import pytest

from streampr._cli import main
from streampr.monitor import Monitor
from tests.oracle import average_precision_score

from .harness import DAY, MARCH, TOKEN, in_process, scored_rows

N = 24_000
LABELS, SCORES = scored_rows(N)
FRAME = pd.DataFrame(
    {
        "id": [f"{row:06}" for row in range(N)],
        "timestamp": pd.to_datetime(MARCH + np.arange(N) % 2 * DAY + 7, unit="s"),
        "p": SCORES,
        "outcome": np.where(LABELS, "fraud", "honest"),
        "country": np.where(np.arange(N) % 3, "DE", "NA"),
        "version": np.where(np.arange(N) < 5000, "v1", "v2"),
        "w": 1 + np.arange(N) % 3,
    }
)
LABEL = ["--label", "outcome", "--pos-label", "fraud"]


def expected(rows=slice(None), **options):
    return pytest.approx(average_precision_score(LABELS[rows], SCORES[rows], **options), abs=1e-12)


@pytest.fixture
def backfill(tmp_path, capsys):
    def backfill(frame, *args, name="rows.csv", status=0):
        path = tmp_path / name
        frame.to_parquet(path) if name.endswith("parquet") else frame.to_csv(path, index=False)
        assert main(["backfill", str(path), "--db", str(tmp_path / "m.db"), *map(str, args)]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return backfill


def report(tmp_path, **span):
    with Monitor(tmp_path / "m.db") as monitor:
        return monitor.report(**span)


def test_labels_from_csv_join_predictions_from_parquet(tmp_path, backfill):
    assert backfill(FRAME[::-1], *LABEL) == "labels: 24,000 read, 24,000 new or changed\n"
    backfill(FRAME, "--score", "p", "--slice", "Country", "--model-column", "version", name="p.parquet")
    span = {"model": "v2", "where": {"Country": "NA"}, "start": MARCH, "end": MARCH + DAY}
    assert report(tmp_path, **span)["average_precision"] == expected(slice(5004, None, 6))
    assert report(tmp_path, model="v1")["average_precision"] == expected(slice(5000))


def test_rows_without_ids_count_once_when_loaded_twice(tmp_path, backfill):
    args = ["--score", "p", *LABEL, "--weight", "w"]
    assert backfill(FRAME, *args) == "rows: 24,000 read, 24,000 new or changed\n"
    assert backfill(FRAME, *args, name="renamed.csv") == "rows: 24,000 read, 0 new or changed\n"
    assert report(tmp_path)["average_precision"] == expected(sample_weight=FRAME.w)
    assert report(tmp_path)["n_positive"] == FRAME.w[LABELS == 1].sum()


def test_equal_batches_in_one_file_all_count(tmp_path, backfill):
    backfill(pd.DataFrame({"y": [1] * 30_000, "s": 0.5}), "--score", "s", "--label", "y")
    assert report(tmp_path)["n_positive"] == 30_000


def test_a_prediction_with_an_empty_label_waits(tmp_path, backfill):
    backfill(
        FRAME.assign(outcome=FRAME.outcome.mask(FRAME.index >= 6000)), "--id", "id", "--score", "p", *LABEL
    )
    window = report(tmp_path)
    assert (window["average_precision"], window["n_waiting"]) == (expected(slice(6000)), N - 6000)


@pytest.mark.parametrize("args", [LABEL, ["--label", "repaid"]])
def test_the_monitors_positive_label_holds_unless_another_is_given(tmp_path, backfill, args):
    (tmp_path / "c.toml").write_text("[monitor]\npos_label = 0")
    backfill(FRAME.assign(repaid=1 - LABELS), "--score", "p", *args, "--config", tmp_path / "c.toml")
    assert report(tmp_path)["average_precision"] == expected()


@pytest.mark.parametrize(
    "column, value, words", [("p", "high", "line 24001"), ("timestamp", "2099-01-01 00:00:00", "2099")]
)
def test_a_bad_last_row_leaves_the_database_as_it_was(tmp_path, backfill, column, value, words):
    backfill(FRAME[:10], "--score", "p")
    frame = FRAME.astype(str)
    frame.loc[N - 1, column] = value
    assert words in backfill(frame, "--score", "p", status=2)
    assert report(tmp_path)["n_predictions"] == 10


@pytest.mark.parametrize(
    "args, words",
    [
        ([], "--score for predictions"),
        (["--score", "prob"], "'prob'"),
        ([*LABEL, "--model", "v1"], "from its prediction"),
        (["--score", "p", "--weight", "w"], "--weight is for labelled rows"),
        (["--score", "p", "--class", "a", "--class", "b"], "one --score for each --class"),
    ],
)
def test_a_mistaken_command_makes_no_database(tmp_path, backfill, args, words):
    assert words in backfill(FRAME[:10], *args, status=2)
    assert not (tmp_path / "m.db").exists()


def test_a_running_service_is_filled_through_its_url(tmp_path, backfill, capsys, monkeypatch):
    args = ["--score", "p", *LABEL, "--slice", "country"]
    (tmp_path / "token").write_text(TOKEN)
    with in_process(tmp_path, "[monitor]\npos_label = 0\n[server]\ntoken_file = 'token'") as service:
        assert "--url" in backfill(FRAME, *args, status=2)
        command = ["backfill", str(tmp_path / "rows.csv"), *args, "--url", service.url]
        assert main(command) == 2 and "STREAMPR_TOKEN" in capsys.readouterr().err
        monkeypatch.setenv("STREAMPR_TOKEN", TOKEN)
        assert main(command) == 0
        service.http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert service.get("window", end="2024-03-02")["average_precision"] == expected(slice(0, None, 2))
    assert ", 0 new" in backfill(FRAME, *args)


@pytest.mark.parametrize("ids", [[], ["--id", "id"]])
@pytest.mark.parametrize(
    ("positive", "negative", "ignored"), [("fraud", "honest", "pending"), (1, 0, -1), (1, -1, 0)]
)
def test_the_monitors_ignored_label_is_no_negative(tmp_path, backfill, ids, positive, negative, ignored):
    Monitor(tmp_path / "m.db", pos_label=positive, ignore_index=ignored).close()
    outcomes = [ignored] * 30 + [positive] * 2 + [negative] * 3
    backfill(FRAME[:35].assign(outcome=outcomes), "--score", "p", "--label", "outcome", *ids)
    found = report(tmp_path)
    assert (found["n_positive"], found["n_negative"], found["n_unlabelled"]) == (2, 3, 30 if ids else 0)


def test_a_warning_of_the_monitor_is_one_plain_line(tmp_path, backfill, capsys):
    backfill(FRAME[:3], "--score", "p")
    FRAME[3:6].to_csv(path := tmp_path / "later.csv", index=False)
    (config := tmp_path / "c.toml").write_text('[monitor]\nretention = "36500d"')
    args = [path, "--db", tmp_path / "m.db", "--score", "p", "--config", config]
    assert main(["backfill", *map(str, args)]) == 0
    (said,) = (line for line in capsys.readouterr().err.splitlines() if "retention" in line)
    assert said.startswith("streampr: warning: retention has been shortened from None to '36500d'")
