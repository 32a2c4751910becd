"""A column whose values are not what its name or type suggests never gives a confident wrong number."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.oracle import average_precision_score
from tests.support import need

ROWS = "1,1,.9\n0,1,.8\n1,1,.7\n0,0,.6\n0,0,.95\n1,0,.8\n"
WORDS = ROWS.replace("1,", "spam,").replace("0,", "ham,")


def scored(rows=3_000):
    rng = np.random.default_rng(0)
    p = rng.random(rows)
    y, side = (rng.random(rows) < p).astype(int), (p >= 0.5).astype(int)
    return pd.DataFrame({"label": y, "pred": side, "confidence": np.maximum(p, 1 - p)}), p


@pytest.mark.parametrize(
    ("content", "options", "column"),
    [
        ("true_label,pred_label,confidence\n" + ROWS, "", "pred_label"),
        ("true_label,pred_label,confidence\n" + ROWS, "--score confidence", "pred_label"),
        ("true_label,pred_label,confidence\n" + WORDS, "--pos-label spam", "pred_label"),
        ("truth,label,score\n" + WORDS, "--label truth --score score --pos-label spam", "label"),
        ("y,bert,p\n" + ROWS, "", "bert"),
        ("y,pred,conf\n1,1,90\n0,1,80\n1,1,70\n0,0,60\n0,0,95\n1,0,80\n", "", "pred"),
        (ROWS, "--label 1 --score 3", "2"),
    ],
)
def test_the_confidence_in_the_predicted_class(run, content, options, column):
    Path("a.csv").write_text(content)
    assert f"--predicted {column!r}" in run(f"eval a.csv {options}").error
    (record,) = run(f"eval a.csv {options} --predicted {column} --json").records
    assert record["average_precision"] == pytest.approx(34 / 45)
    assert run(f"eval a.csv {options} --predicted none --json").records[0]["average_precision"] < 0.6


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("order", ["label", "pred", "confidence"])
def test_a_confidence_is_noticed_in_a_sorted_file(run, order, ascending):
    frame, p = scored()
    frame.sort_values(order, ascending=ascending).to_csv("a.csv")
    assert "--predicted 'pred'" in run("eval a.csv").error
    (record,) = run("eval a.csv --predicted pred --json").records
    assert record["average_precision"] == pytest.approx(average_precision_score(frame.label, p))


def test_true_scores_are_not_taken_for_confidences(run):
    frame, p = scored()
    frame = frame.assign(confidence=p)
    rival = frame.assign(pred=frame.label).sort_values("confidence", ascending=False)
    alerts = frame[p > 0.5].rename(columns={"confidence": "score"})
    for table in (
        frame,
        frame.sort_values("pred", ascending=False),
        rival,
        alerts,
        alerts.assign(pred=alerts.score > 0.7),
    ):
        table.to_csv("a.csv")
        expected = average_precision_score(table.label, table.iloc[:, 2])
        assert run("eval a.csv --json").records[0]["average_precision"] == pytest.approx(expected)
    frame.to_csv("a.csv")
    assert "leave --predicted out" in run("eval a.csv --predicted pred").error


def test_a_confidence_without_its_predictions(run):
    scored()[0].drop(columns="pred").to_csv("a.csv")
    assert "pass --score 'confidence'" in run("eval a.csv").error
    outcome = run("eval a.csv --score confidence")
    assert outcome.status == 0 and "may be the confidence in the predicted class" in outcome.err


@pytest.mark.parametrize("rows", [6, 2_000])
@pytest.mark.parametrize(
    "name", ["line", "shuffled", "batch", "age", "price", "cutoff", "prediction_id", "created"]
)
def test_a_column_that_is_no_score_is_not_guessed(run, name, rows):
    rng, line = np.random.default_rng(0), np.arange(rows) + 1
    columns = {
        "line": line,
        "shuffled": rng.permutation(rows * 50)[:rows],
        "batch": line // 2,
        "age": rng.integers(18, 90, rows),
        "price": rng.gamma(2, 30, rows).round(2),
        "cutoff": 0.5,
        "prediction_id": line + 100,
        "created": 1.7e9 + line / 3,
    }
    pd.DataFrame({name: columns[name], "label": line > rows / 2}).to_csv("a.csv", index=False)
    assert "pass --score" in run("eval a.csv").error
    assert run("eval a.csv --score", name).status == 0


def test_scores_on_any_scale_are_guessed_if_they_go_with_the_labels(run):
    frame, p = scored()
    for values in (1000 * p).astype(int), 100 * p, np.log(p / (1 - p)):
        frame[["label"]].assign(xgb=values).to_csv("a.csv")
        assert run("eval a.csv --json").records[0]["score"] == "xgb"


@pytest.mark.parametrize("classes", [3, 20])
def test_many_classes_with_only_the_top_confidence(run, classes):
    frame, _ = scored(200)
    frame.assign(label=np.arange(200) % classes, pred=np.arange(200) // 2 % classes).to_csv("a.csv")
    error = run("eval a.csv").error
    assert "--multiclass" in error and "--skip-bad-rows" not in error
    assert classes == 3 or "20 classes" in run("eval a.csv --skip-bad-rows").error


def test_likely_columns_are_listed_first(run):
    frame, p = scored(300)
    flags = np.random.default_rng(1).integers(0, 2, (300, 40))
    pd.DataFrame(flags).add_prefix("f").assign(churned=frame.label, score=p).to_csv("a.csv")
    assert "the candidates are 'churned', " in run("eval a.csv").error
    assert "Its columns are 'churned', " in run("eval a.csv --label churn").error


def test_other_ways_to_write_a_confidence(run):
    frame, p = scored(300)
    expected = pytest.approx(average_precision_score(frame.label, p))
    for table in (
        frame.assign(confidence=np.log(frame.confidence)),
        frame.assign(pred="LABEL_" + frame.pred.astype(str)),
    ):
        table.to_csv("a.csv")
        assert "--predicted 'pred'" in run("eval a.csv").error
        assert run("eval a.csv --predicted pred --json").records[0]["average_precision"] == expected
    frame.assign(pred=frame.pred.astype(str).where(frame.index % 50 > 0, "unsure")).to_csv("a.csv")
    assert "--predicted 'pred'" in run("eval a.csv --score confidence").error


def test_arrays_as_numpy_saves_them(run):
    frame, p = scored(300)
    np.savez("a.npz", frame.label, np.c_[1 - p, p])
    assert run("eval a.npz --json").records[0]["score"] == "arr_1[1]"
    y, scores = np.arange(300) % 4, np.random.default_rng(0).dirichlet([1] * 4, 300)
    np.save("y.npy", y), np.save("p.npy", scores)
    (record,) = run("eval p.npy --labels y.npy --same-order --json").records
    assert record["average_precision"] == pytest.approx(average_precision_score(np.eye(4)[y], scores))


def test_backfill_reads_what_eval_reads(run):
    monitor, (frame, p) = need("streampr.monitor"), scored(300)
    need("fastapi")
    frame.to_excel("a.xlsx")
    command = "backfill a.xlsx --db m.db --label label --score confidence"
    assert "--predicted 'pred'" in run(command).error
    assert run(f"{command} --predicted pred").status == 0
    with monitor.Monitor("m.db") as opened:
        assert opened.window().average_precision() == pytest.approx(average_precision_score(frame.label, p))
