import io
from pathlib import Path

import pandas as pd
import pytest

import streampr
from tests.oracle import average_precision_score

COMPARE = "compare a.csv --score old --score new"


def paired(frame, weights=None, unit=None, **options):
    pair = streampr.PairedPRAccumulator(["old", "new"], **options)
    pair.update(frame.label, frame[["old", "new"]], weights, unit=unit)
    return pair


def test_the_answer_is_a_sentence(run, frame):
    out = run(COMPARE).out
    assert out == f"{paired(frame).compare('old', 'new')}\n" and out.startswith("new is better than old")
    old, new = (average_precision_score(frame.label, frame[name]) for name in ("old", "new"))
    (record,) = run(f"{COMPARE} --json").records
    assert record["lower"] < record["difference"] == pytest.approx(new - old)
    assert record["difference"] < record["upper"] and record["p_value"] < 0.01


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ("--confidence 0.9", {"confidence": 0.9}),
        ("--metric ROC-AUC", {"metric": "roc_auc"}),
        ("--metric f1 --threshold 0.5", {"metric": "f1", "threshold": 0.5}),
        (
            "--metric recall --threshold .5 --threshold new=.3",
            {"metric": "recall", "threshold": {"old": 0.5, "new": 0.3}},
        ),
    ],
)
def test_units_weights_and_metrics(run, frame, options, asked):
    frame.assign(user=frame.index // 3).to_csv("a.csv")
    expected = paired(frame, frame.w, frame.index // 3).compare("old", "new", **asked)
    (record,) = run(f"{COMPARE} --unit user --weight w --json {options}").records
    for key in "difference", "lower", "upper", "p_value":
        assert record[key] == pytest.approx(getattr(expected, key))


def test_more_models_labels_apart_and_a_plot(run, frame):
    frame = frame.assign(id=frame.index, same=frame.old, user=frame.index // 2)
    frame[["id", "old", "new", "same"]].to_parquet("s.parquet")
    frame[["id", "label", "user"]][::-1].to_excel("l.xlsx")
    words = "--score old --score new --score same --unit user --plot p.svg --json"
    new, same = run(f"compare s.parquet --labels l.xlsx {words}").records
    assert new["lower"] == pytest.approx(paired(frame, unit=frame.user).compare("old", "new").lower)
    assert (same["difference"], same["p_value"]) == (0, 1) and "same" in Path("p.svg").read_text()


def test_doubts_are_said(run, frame):
    assert "Too few units" in run(f"{COMPARE} --unit fold").out
    assert "Too few units" in run(f"{COMPARE} --unit fold --json").err
    frame.assign(label=0).to_csv("a.csv")
    assert run(f"{COMPARE} --json").records[0]["difference"] is None


def test_states_are_shown_and_merged(run, frame):
    frame = frame.assign(label=frame.label.map({0: "ok", 1: "fraud"}), user=frame.index // 2)
    for name, rows in ("a", frame[:200]), ("b", frame[200:]):
        rows.to_csv("a.csv")
        assert run(f"{COMPARE} --pos-label fraud --unit user --skip-bad-rows --save {name}").status == 0
    pair = paired(frame, unit=frame.user, pos_label="fraud", nan_policy="omit")
    assert run("merge a b -o sum").status == 0 and streampr.load("sum") == pair
    assert str(pair.compare("old", "new")) in " ".join(run("show sum --plot p.svg --curve c.csv").out.split())
    assert run("show sum --json").records[0]["models"] == pair.summary()["models"]
    table = pd.read_csv(io.StringIO(run("show sum --csv --threshold 0.5").out))
    assert (list(table.model), table.tp[1]) == (["old", "new"], pair["new"].at(0.5).tp)
    assert table.average_precision[1] == pytest.approx(pair["new"].average_precision())
    assert run("show a b").out.count("better") == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare a.csv --score old", "two or more models"),
        (f"{COMPARE} --threshold 0.5", "goes with --metric"),
        (f"{COMPARE} --metric f1", "needs one --threshold"),
        (f"{COMPARE} --metric f1 --threshold old=0.5", "for each --score"),
        (f"{COMPARE} --metric f1 --threshold 0.5 --threshold nwe=0.5", "for each --score"),
        (f"{COMPARE} --metric ndcg@10", "must be one of"),
        (f"{COMPARE} --confidence 95", "between 0 and 1"),
        (f"{COMPARE} --save a.csv", "would be overwritten"),
    ],
)
def test_bad_input_gets_one_message(run, frame, command, message):
    assert message in run(command).error
