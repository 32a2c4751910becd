import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampr
from tests.oracle import average_precision_score
from tests.support import shared_data

JOIN = "eval s.csv --labels l.csv --json"


@pytest.fixture
def split(frame):
    """The frame with ids, as scores in s.csv, and as labels in another order in l.csv."""
    frame = frame.assign(id=[f"r{number}" for number in range(len(frame))])
    frame[["id", "new", "fold"]].to_csv("s.csv", index=False)
    frame[["w", "label", "id"]].sample(frac=1, random_state=0).to_csv("l.csv", index=False)
    return frame


def ap(rows, **options):
    return pytest.approx(average_precision_score(rows.label, rows.new, **options))


def test_published_files(run):
    scores, labels = (shared_data(f"car_loan_analysis{end}.csv.gz") for end in ("", "_target"))
    both = pd.read_csv(scores).merge(pd.read_csv(labels), on="id")
    (record,) = run("eval --json --labels", labels, scores).records
    assert record["average_precision"] == pytest.approx(
        average_precision_score(both.repaid, both.y_pred_proba)
    )


def test_weights_and_groups_come_from_either_file(run, split, tmp_path, monkeypatch):
    (folder := tmp_path / "it's temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    for record in run(f"{JOIN} --id id --weight w --by fold").records:
        rows = split[split.fold == int(record["group"])]
        assert record["average_precision"] == ap(rows, sample_weight=rows.w)
    assert not list(folder.iterdir())


def test_the_state_is_that_of_one_file(run, split):
    split = split.assign(id=np.arange(600), new=split.new.astype("f4"))
    split[["id", "new"]].to_parquet("s.parquet")
    Path("l").write_bytes(gzip.compress(split[["id", "label"]][::-1].to_json(orient="records").encode()))
    assert run("eval s.parquet --labels l --save a.spr").status == 0
    accumulator = streampr.PRAccumulator()
    accumulator.update(split.label, split.new)
    assert streampr.load("a.spr") == accumulator


def test_ids_without_a_partner_are_reported_on_both_sides(run, split):
    split[["id", "new"]][:500].to_csv("s.csv")
    split[["id", "label"]][30:].to_csv("l.csv")
    outcome = run(JOIN)
    (record,) = outcome.records
    assert record["average_precision"] == ap(split[30:500])
    assert (record["n_unmatched_scores"], record["n_unmatched_labels"]) == (30, 100)
    assert "s.csv has 30 ids, such as 'r0', with no label; l.csv has 100 ids, such as 'r500'" in outcome.err


@pytest.mark.parametrize("options", ["", "--by fold"])
def test_only_ambiguous_duplicates_are_refused(run, split, options):
    expected = run(f"{JOIN} {options}").records
    pd.concat([split, split[:9]])[["id", "label"]].to_csv("l.csv")
    assert run(f"{JOIN} {options}").records == expected
    pd.concat([split, split[7:8].assign(label=1 - split.label)])[["id", "label"]].to_csv("l.csv")
    assert "l.csv has 1 id, 'r7', in rows that differ" in run(f"{JOIN} {options}").error
    pd.concat([split, split[3:5]])[["id", "new", "fold"]].to_csv("s.csv")
    assert "s.csv has 2 ids, such as 'r3', in more than one row" in run(f"{JOIN} {options}").error


def test_an_id_may_be_scored_once_in_each_group(run, split):
    split.melt("id", ["old", "new"], "model", "score").to_csv("s.csv")
    new, old = run(f"{JOIN} --by model").records
    assert (new["average_precision"], old["n_positive"]) == (ap(split), split.label.sum())


def test_without_headers_each_file_has_its_own_numbers(run, split):
    split[["id", "new"]].to_csv("s.csv", header=False, index=False)
    split[["id", "label"]][::-1].to_csv("l.csv", header=False, index=False)
    assert run(f"{JOIN} --id 1 --label 2 --score 2").records[0]["average_precision"] == ap(split)
    split[["label", "id"]].to_csv("l.csv", index=False)
    assert run(f"{JOIN} --id 1 --id id").records[0]["average_precision"] == ap(split)


def test_files_without_ids_pair_by_position_only_on_request(run, split):
    np.save("s.npy", split.new), np.save("l.npy", split.label), np.save("short.npy", split.label[1:])
    command = "eval s.npy --json --labels"
    assert run(command, "l.npy", "--same-order").records[0]["average_precision"] == ap(split)
    assert "has 600 rows and short.npy has 599" in run(command, "short.npy", "--same-order").error
    assert "--same-order" in run(command, "l.npy").error


def test_classes_and_confidences_join_too(run):
    Path("s.csv").write_text("id,cat,dog,fox\n1,.8,.1,.1\n2,.3,.4,.3\n3,.4,.1,.5\n4,.3,.5,.2\n")
    Path("l.csv").write_text("id,label\n4,cat\n3,fox\n2,dog\n1,cat\n")
    assert run(JOIN).records[0]["class_average_precision"] == [0.75, 0.5, 1]
    Path("s.csv").write_text("id,pred,confidence\n1,1,.9\n2,1,.8\n3,1,.7\n4,0,.6\n5,0,.95\n6,0,.8\n")
    Path("l.csv").write_text("id,label\n6,1\n5,0\n4,0\n3,1\n2,0\n1,1\n")
    assert "--predicted 'pred'" in run(JOIN).error
    assert run(f"{JOIN} --predicted pred").records[0]["average_precision"] == pytest.approx(34 / 45)


def test_refusals(run, split):
    assert "name the second with --labels" in run("eval s.csv --id id").error
    assert "would be overwritten" in run(f"{JOIN} --curve l.csv").error
    Path("l.csv").write_text("id,label\nr1,1\n,0\nr2,0\n")
    assert "l.csv, line 3, column 'id'" in run(JOIN).error
    assert run(f"{JOIN} --skip-bad-rows").records[0]["n_unmatched_scores"] == 598
    Path("l.csv").write_text("id,label\nR1,1\n")
    assert "no id is in both files" in run(JOIN).error
