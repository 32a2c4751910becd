import io
import itertools
import json
import os
import signal
from pathlib import Path

import pandas as pd
import pytest

import streampr
from streampr._accumulators.retrieval import Retrieval

Y, S = [1, 0, 1], [0.9, 0.6, 0.3]
WIDE = [[0.7, 0.3], [0.4, 0.6], [0.2, 0.8]]
KINDS = {
    "binary": (streampr.PRAccumulator, Y, S),
    "multiclass": (lambda: streampr.MulticlassPRAccumulator(2, pinned_thresholds=[0.5]), Y, WIDE),
    "multilabel": (lambda: streampr.MultilabelPRAccumulator(2), [[1, 0], [0, 1], [1, 1]], WIDE),
    "ranking": (streampr.RankingAccumulator, Y, S),
    "rolling": (lambda: streampr.RollingPRAccumulator(5), Y, S),
}


def saved(kind, path, updates=1):
    make, *rows = KINDS[kind]
    accumulator = make()
    for _ in range(updates):
        accumulator.update(*rows)
    accumulator.save(path)
    return accumulator


@pytest.mark.parametrize("kind", KINDS)
def test_show(run, kind):
    summary = saved(kind, "a.spr").summary()
    assert run("show a.spr --json").records[0].items() >= json.loads(json.dumps(summary)).items()
    headline = summary.get("average_precision") or summary["mean_average_precision"]
    assert f"{headline:.4f}"[:5] in run("show a.spr --plot p.svg").out.splitlines()[0]
    assert repr(headline) in run("show a.spr --csv").out
    assert Path("p.svg").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_show_an_empty_state(run, kind):
    saved(kind, "a.spr", updates=0)
    assert "undefined" in run("show a.spr").out


def test_show_all_classes_together(run):
    for kind in KINDS:
        saved(kind, kind)
    out = run("show", *KINDS).out
    assert all(f"\n{kind} " in out for kind in KINDS)


def test_show_says_when_a_threshold_is_not_exact(run, frame):
    run("eval a.csv --score new --max-bins 64 --save a.spr")
    assert "nearest edge" in run("show a.spr --threshold 0.4321").out


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "rolling"])
def test_merge(run, kind):
    saved(kind, "a.spr"), saved(kind, "b.spr", updates=2)
    assert run("merge a.spr b.spr --output a.spr").status == 0
    assert streampr.load("a.spr") == saved(kind, "c.spr", updates=3)


def test_groups_merge_into_the_whole(run, frame):
    run("eval a.csv --score new --by fold --save folds")
    run("eval a.csv --score new --save whole.spr")
    run("merge --output sum.spr", *Path("folds").iterdir())
    assert Path("sum.spr").read_bytes() == Path("whole.spr").read_bytes()


def test_a_refused_merge_writes_nothing(run, frame):
    saved("ranking", "ranking"), saved("rolling", "rolling")
    run("eval a.csv --score new --save ones")
    run("eval a.csv --score new --pos-label 0 --save zeros")
    Path("cut").write_bytes(Path("ones").read_bytes()[:-1])
    for other, message in [
        ("ranking", "cannot merge"),
        ("rolling", "order"),
        ("zeros", "pos_label"),
        ("cut", "damaged"),
    ]:
        error = run("merge --output out ones", other).error
        assert other in error and message in error
    assert not Path("out").exists()


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("call", [2, 5])
def test_an_interrupted_save_leaves_all_states_or_none(run, frame, monkeypatch, exists, call):
    if exists:
        Path("folds").mkdir()
    calls, replace = itertools.count(1), os.replace

    def interrupted(*paths):
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    # A shell's background jobs start with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    status = run("eval a.csv --score new --by fold --save folds").status
    signal.signal(signal.SIGINT, inherited)
    assert status == (130 if exists or call == 2 else 0)
    assert len(list(Path().rglob("*.spr"))) == (0 if call == 2 else 3)
    assert not list(Path().rglob(".streampr*"))


def test_groups_are_shown_and_merged(run, frame):
    for name, rows in ("a", frame[:200]), ("b", frame[200:]), ("whole", frame):
        groups = streampr.GroupedPRAccumulator()
        groups.update(rows.label, rows.new, group=rows.fold)
        groups.save(name)
    assert run("merge a b -o sum").status == 0 and streampr.load("sum") == groups
    assert run("show sum --json").records[0].items() >= groups.summary().items()
    lines = run("show sum --cost-fp 1 --cost-fn 1 --curve c.csv --plot p.svg").out.splitlines()
    assert f"{groups.average_precision():.10f}" in lines[0]
    assert lines[7].split()[:2] == ["10", f"{groups[10].average_precision():.10f}"]
    table = pd.read_csv(io.StringIO(run("show sum --threshold 0.5 --csv").out))
    assert dict(zip(table.group, table.tp, strict=True)) == {name: groups[name].at(0.5).tp for name in groups}
    assert set(pd.read_csv("c.csv").group) == {1, 2, 10} and len(run("show a b").out.splitlines()) == 3


def test_named_classes_are_shown_by_name(run):
    accumulator = streampr.MulticlassPRAccumulator(classes=["cat", "dog"])
    accumulator.update(["dog", "cat", "dog"], WIDE)
    accumulator.save("a.spr")
    assert "\ndog " in run("show a.spr").out


def test_a_torch_metrics_rows_are_refused_by_name(run):
    Retrieval("map").save("a.spr")
    assert "a.spr holds the rows of a torch retrieval metric" in run("show a.spr").error
