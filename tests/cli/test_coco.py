import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import streampr
from tests.measures.test_detection import TWELVE, as_coco, fed, or_minus_one, problem, pycocotools

EVAL = "eval --coco-truth t.json --coco-results r.json"


def write(truth, results):
    Path("t.json").write_text(json.dumps(truth)), Path("r.json").write_text(json.dumps(results))
    return truth, results


def test_equals_pycocotools(run):
    expected = pycocotools(*write(*as_coco(*problem(0)))).stats
    (record,) = run(f"{EVAL} --json").records
    assert or_minus_one(record[key] for key in TWELVE) == pytest.approx(expected, abs=1e-12)
    assert record["class_names"] == [f"class {label}" for label in record["classes"]]
    lines = run(EVAL).out.splitlines()
    assert [line.split()[-1] for line in lines[:12]] == [
        f"{x:.4f}" if x >= 0 else "undefined" for x in expected
    ]
    assert lines[16].split() == [
        "class",
        "3",
        f"{record['map_per_class'][0]:.4f}",
        str(record["n_truths_per_class"][0]),
    ]
    Path("r.json").write_bytes(gzip.compress(Path("r.json").read_text().encode("utf-16")))
    assert run(f"{EVAL} --json").records == [record]


@pytest.mark.parametrize("extra", [{}, {"note": "}, {"}, {"parts": [{"a": 1}, {"b": 2}]}])
def test_results_are_read_in_pieces_and_in_any_order(run, monkeypatch, extra):
    truth, results = write(*as_coco(*problem(0)))
    expected = run(f"{EVAL} --json").records
    monkeypatch.setattr("streampr._files.coco._PIECE_BYTES", 150)
    results = [each | extra for each in results[::-1]]
    write(truth, [*results, results[0] | {"category_id": 99}])
    outcome = run(f"{EVAL} --json")
    assert outcome.records == expected and "ignoring 1 of" in outcome.err
    write(truth, [*results, results[0] | {"score": "high"}])
    assert f"$[{len(results)}].score" in run(EVAL).error
    Path("r.json").write_text(text := json.dumps(results)[:-1] + "!")
    assert f"(byte {len(text) - 1})" in run(EVAL).error
    write(truth, [*results, results[0] | {"bbox": [1, 1, -1, 1]}])
    assert f"of image {results[0]['image_id']} has" in run(EVAL).error
    write(truth, [])
    assert run(f"{EVAL} --json").records[0]["map"] == 0


def test_ties_show_their_bounds(run):
    expected = pycocotools(*write(*as_coco(*problem(1, decimals=1)))).stats[0]
    lower, upper = map(float, run(EVAL).out.split("certainly ")[1].split(")")[0].split(" to "))
    assert lower <= expected <= upper


def test_each_class_has_its_thresholds_and_curve(run):
    write(*as_coco(*problem(2)))
    table = pd.read_csv(io.StringIO(run(f"{EVAL} --csv --threshold 0.5 --curve c.csv --plot p.svg").out))
    expected = fed(*problem(2), max_bins=None)
    assert table.tp[0] == expected.accumulator(3).at(0.5).tp and table["class"][0] == "class 3"
    assert table.map_per_class[0] == pytest.approx(expected.summary()["map_per_class"][0])
    assert "class 7" in Path("p.svg").read_text() and "class 7" in Path("c.csv").read_text()


def test_states_are_shown_and_merged(run):
    preds, targets = problem(3)
    for name, part in ("a", slice(6)), ("b", slice(6, None)):
        write(*as_coco(preds[part], targets[part]))
        assert run(f"{EVAL} --max-bins 1024 --save {name}").status == 0
    whole = fed(preds, targets, max_bins=1024)
    assert run("merge a b -o sum").status == 0 and streampr.load("sum") == whole
    assert run("show sum --json").records[0].items() >= whole.summary().items()
    assert len(run("show a b").out.splitlines()) == 3
    streampr.DetectionAccumulator().save("empty")
    assert "undefined" in run("show empty").out


def test_refusals(run):
    truth, results = write(*as_coco(*problem(0)))
    assert "go together" in run("eval --coco-truth t.json").error
    assert "--by does not apply" in run(f"{EVAL} --by g").error
    assert "--coco-truth takes a JSON object" in run("eval --coco-truth r.json --coco-results t.json").error
    write(truth, [{**results[0], "image_id": 999}])
    assert "has images that t.json does not list: 999." in run(EVAL).error
    write(truth, [{**results[0], "image_id": "1"}])
    assert "does not list: '1'. That file's ids are 1, 2" in run(EVAL).error


def test_arrow_is_not_loaded(run):
    write(*as_coco(*problem(0)))
    code = "import sys; from streampr._cli import main; sys.exit(main() or 'pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, *EVAL.split()], check=True, capture_output=True)
