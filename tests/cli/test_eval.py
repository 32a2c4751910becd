import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import streampr
from benchmarks.streams import make
from tests.oracle import average_precision_score, precision_recall_curve
from tests.support import shared_data


def close(value):
    return pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "options", "published"),
    [
        ("two_class_example.csv", "--label truth --score Class1 --pos-label Class1", "0.9465570240"),
        ("two_class_example.csv", "--pos-label Class1 --weight weight", "0.9422031682"),
        ("hpc_cv.csv", "--label obs --score VF --score F --score M --score L", "0.6235660786"),
        ("hpc_cv.csv", "", "0.7388957372"),
        ("hpc_cv.csv", "--weight weight", "0.6326043567"),
    ],
)
def test_published_values(run, name, options, published):
    assert published in run(f"eval {options}", shared_data(name)).out


def test_models_side_by_side_in_groups(run, frame):
    records = run("eval a.csv --score old --score new --by fold --weight w --json").records
    assert [(r["group"], r["score"]) for r in records] == [
        (g, s) for g in ("1", "2", "10") for s in ("old", "new")
    ]
    for record in records:
        rows = frame[frame.fold == int(record["group"])]
        expected = average_precision_score(rows.label, rows[record["score"]], sample_weight=rows.w)
        assert record["average_precision"] == close(expected)
    table = run("eval a.csv --score old --score new --by fold --weight w").out.splitlines()
    assert table[6].split()[:3] == ["new", "10", f"{expected:.10f}"]


def test_json_holds_the_summary_and_the_state_is_pythons(run, frame):
    accumulator = streampr.PRAccumulator()
    accumulator.update(frame.label, frame.new)
    (record,) = run("eval a.csv --score new --json --save a.spr").records
    assert record.items() >= accumulator.summary().items()
    assert streampr.load("a.spr") == accumulator


def test_thresholds_are_pinned(run, frame):
    (record,) = run("eval a.csv --score new --max-bins 64 --threshold 0.4321 --threshold 0.7 --json").records
    assert not record["exact"]
    for point, threshold in zip(record["operating_points"], [0.4321, 0.7], strict=True):
        chosen = frame.label[frame.new >= threshold]
        assert [point[key] for key in ("threshold", "tp", "fp", "exact")] == [
            threshold,
            chosen.sum(),
            (1 - chosen).sum(),
            True,
        ]


def test_wide_bounds_are_explained_and_still_hold_as_printed(run):
    y, s = make("fallback", 50_000)
    pd.DataFrame({"label": y, "score": s}).to_parquet("a.parquet")
    out = run("eval a.parquet --max-bins 1024").out
    lower, upper = map(float, out.split("certainly ")[1].split(")")[0].split(" to "))
    assert lower <= average_precision_score(y, s) <= upper
    assert "The bounds are" in out and "--threshold" in out and "--adaptive" in out
    (record,) = run("eval a.parquet --max-bins 1024 --adaptive --json").records
    narrow = record["average_precision_lower"], record["average_precision_upper"]
    assert narrow[0] <= average_precision_score(y, s) <= narrow[1] < narrow[0] + (upper - lower) / 10


@pytest.mark.parametrize(
    ("labels", "columns", "options"),
    [
        (["cat", "Dog", "fox"], ["cat", "dog", "fox"], ""),
        (["cat", "dog", "fox"], [".pred_cat", ".pred_dog", ".pred_fox"], ""),
        ([0, 1, 2], ["0", "1", "2"], ""),
        ([0.0, 1.0, 2.0], ["p0", "p1", "p2"], ""),
        ([1, 2, 3], ["p1", "p2", "p3"], "--score p3 --score p1 --score p2"),
        ([0, 1, 2], ["a", "b", "c"], "--multiclass --score a --score b --score c"),
        ([0, 1, 2], None, ""),
    ],
)
def test_multiclass_files(run, labels, columns, options):
    rng = np.random.default_rng(1)
    y, scores = rng.integers(0, 3, 200), rng.dirichlet([1, 1, 1], 200)
    frame = pd.DataFrame(scores, columns=columns) if columns else pd.DataFrame({"probs": scores.tolist()})
    frame.assign(label=np.array(labels)[y]).to_csv("a.csv", index=False)
    (record,) = run(f"eval a.csv --json {options}").records
    assert record["average_precision"] == close(average_precision_score(np.eye(3)[y], scores))


def test_models_named_0_and_1_are_not_classes(run, frame):
    frame.rename(columns={"old": "model_0", "new": "model_1"}).to_csv("a.csv")
    assert len(run("eval a.csv --score model_0 --score model_1 --json").records) == 2


def test_skipped_rows_are_counted_in_their_group(run):
    Path("a.csv").write_text("label,score,g\n1,0.9,a\n0,oops,a\n0,0.2,a\n1,0.5,b\n,0.4,b\n2,0.4,b\n")
    outcome = run("eval a.csv --by g --skip-bad-rows --json")
    assert [(r["n_positive"] + r["n_negative"], r["n_omitted"]) for r in outcome.records] == [(2, 1), (1, 2)]
    assert "skipped 3 bad rows. The first: a.csv, line 3, column 'score', value 'oops'" in outcome.err


def test_no_positives_is_undefined_and_not_zero(run):
    Path("a.csv").write_text("label,score\n0,0.7\n0,0.2\n")
    outcome = run("eval a.csv --json")
    assert outcome.records[0]["average_precision"] is None
    assert "undefined" in outcome.err and "undefined" in run("eval a.csv").out


def test_curves_as_csv_and_json(run, frame):
    precision, recall, thresholds = (
        each[:600][::-1] for each in precision_recall_curve(frame.label, frame.new)
    )
    for name in "c.csv", "c.json", "c.jsonl":
        assert run("eval a.csv --score new --curve", name).status == 0
    table = pd.read_csv("c.csv").rename(columns={"threshold": "thresholds"})
    for curve in table, json.loads(Path("c.json").read_text())[0], json.loads(Path("c.jsonl").read_text()):
        assert list(curve["thresholds"]) == close(thresholds)
        assert (list(curve["precision"]), list(curve["recall"])) == (close(precision), close(recall))


def test_infinite_scores_give_valid_json(run):
    Path("a.csv").write_text("label,score\n1,inf\n0,0.5\n0,-inf\n")
    assert run("eval a.csv --json --curve c.json").records[0]["best_f1"]["threshold"] == "Infinity"
    assert json.loads(Path("c.json").read_text())[0]["thresholds"] == ["Infinity", 0.5, "-Infinity"]


def test_users_text_stays_text(run):
    groups = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "a;=1", "\x1b[2Jx", "../up", "$x^$", "-1.5"]
    pd.DataFrame({"label": 1, "=score": 0.5, "g": groups}).to_csv("a.csv")
    outcome = run("eval a.csv --by g --csv --curve c.csv --plot p.svg --save states")
    for text in outcome.out, Path("c.csv").read_text():
        rows = list(csv.DictReader(io.StringIO(text)))
        assert {row["group"] for row in rows} == {"'" + g for g in groups[:4]} | set(groups[4:])
        assert {row["score"] for row in rows} == {"'=score"}
        assert '"a;=1"' in text
    assert "\x1b" not in run("eval a.csv --by g").out
    assert len(list(Path("states").glob("*.spr"))) == len(groups)
    ElementTree.parse("p.svg")


def test_results_as_csv(run, frame):
    table = pd.read_csv(io.StringIO(run("eval a.csv --score old --score new --threshold 0.5 --csv").out))
    assert table.average_precision[1] == close(average_precision_score(frame.label, frame.new))
    assert table.tp[0] == frame.label[frame.old >= 0.5].sum()


@pytest.mark.parametrize("kind", ["pr", "roc", "threshold"])
def test_plots(run, frame, kind):
    assert run(f"eval a.csv --score old --score new --plot-kind {kind} --plot p.SVG").status == 0
    assert "new" in Path("p.SVG").read_text()
    assert run(f"eval a.csv --score new --threshold 0.5 --plot-kind {kind} --plot p.png").status == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval", "name a FILE"),
        ("eval b.csv", "b.csv: No such file"),
        ("eval a.csv", "pass --score COLUMN; the candidates are 'old', 'new'"),
        ("eval a.csv --score nwe", "--score: a.csv has no column 'nwe'. Its columns are 'label', 'old'"),
        ("eval a.csv --score new --score NEW", "must be different columns"),
        ("eval a.csv --label new --score label", "swapped"),
        ("eval a.csv --score new --pos-label yes!", "neither is --pos-label 'yes!'"),
        ("eval a.csv --score new --max-bins 3", "from 64 to"),
        ("eval a.csv --score new --threshold nan", "not a finite number"),
        ("eval a.csv --score new --plot p.gif", ".png, .svg"),
        ("eval a.csv --score new --plot none/p.png", "its folder does not exist"),
        ("eval a.csv --score new --curve a.csv", "would be overwritten"),
        ("eval a.csv --score new --save .", "must name a file"),
        ("eval a.csv --score new --multiclass", "a --score for each class"),
        ("eval a.csv --encoding klingon", "not a text encoding"),
        ("eval a.csv --score new --cost-fp 1", "go together"),
        ("eval a.csv --score new --cost-fp -1 --cost-fn 1", "is negative"),
        ("eval --qrels a.csv", "go together"),
        ("eval --qrels q --run r --by g", "--by does not apply"),
        ("show a.csv", "a.csv: not a streampr state"),
    ],
)
def test_bad_input_gets_one_message(run, frame, command, message):
    assert message in run(command).error


def test_a_negative_threshold_may_have_an_exponent(run, tmp_path):
    (tmp_path / "m.csv").write_text("label,score\n1,-0.000001\n0,-0.5\n1,-3\n")
    (record,) = run("eval m.csv --threshold -1e-05 --threshold -.5 --json").records
    assert {point["threshold"]: point["fp"] for point in record["operating_points"]} == {-1e-05: 0, -0.5: 1}


def test_the_threshold_of_least_cost(run, frame):
    Path("b.csv").write_text("label,score\n0,.9\n1,.8\n0,.7\n1,.1\n")
    command = "eval b.csv --cost-fp 10 --cost-fn 1 --threshold 0.8"
    points = run(f"{command} --json").records[0]["operating_points"]
    assert [(p["threshold"], p["cost"], p["least_cost"]) for p in points] == [
        (0.8, 11, False),
        ("Infinity", 2, True),
    ]
    assert run(command).out.split()[-5:] == ["2", "least", "cost:", "flag", "nothing"]
    table = pd.read_csv(
        io.StringIO(run("eval a.csv --score new --by fold --cost-fp 1 --cost-fn 3 --csv").out)
    )
    for row in table.itertuples():
        y, s = frame[frame.fold == row.group][["label", "new"]].to_numpy().T
        assert row.cost == min(((s >= t) * (1 - y) + 3 * (s < t) * y).sum() for t in s)


def test_classes_in_groups_give_the_states_of_pythons(run):
    rng = np.random.default_rng(2)
    y, scores, group = rng.integers(0, 3, 300), rng.dirichlet([1, 1, 1], 300), rng.integers(0, 4, 300)
    scores[7, 1] = np.nan
    pd.DataFrame(scores).add_prefix("p").assign(label=y, g=group).to_parquet("a.parquet")
    assert run("eval a.parquet --by g --skip-bad-rows --save states").status == 0
    for name in range(4):
        accumulator = streampr.MulticlassPRAccumulator(3, nan_policy="omit")
        accumulator.update(y[group == name], scores[group == name])
        assert streampr.load(f"states/{name}.spr") == accumulator


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_each_of_many_groups_has_the_record_of_its_rows_alone(run, dtype):
    rng = np.random.default_rng(3)
    sizes = np.append(rng.integers(1, 12, 300), [70, 3_000])
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    y, s = rng.random(len(group)) < 0.4, np.append(rng.normal(size=len(group) - 9).round(1), [np.inf] * 9)
    s = np.where(group >= 300, rng.random(len(group)), s).astype(dtype)
    pd.DataFrame({"label": y, "score": s, "g": group}).to_parquet("a.parquet")
    records = run("eval a.parquet --by g --max-bins 64 --json").records
    assert len(records) == len(sizes)
    for name, record in enumerate(records):
        alone = streampr.PRAccumulator(max_bins=64)
        alone.update(y[group == name], s[group == name])
        best, point = record.pop("best_f1"), alone.best_threshold() if alone.n_positive else None
        expected = {"score": "score", "group": str(name), **alone.summary()}
        assert record.pop("bounds_range") == expected.pop("bounds_range")
        assert list(record) == list(expected) and record == pytest.approx(expected, abs=1e-15)
        assert (best and [float(best[key]) for key in vars(point)]) == (point and [*vars(point).values()])
