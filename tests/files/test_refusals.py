"""What is bad, ambiguous or past a limit gets a message that names the cause."""

import gzip
import pickle
import re
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streampr._files.columns import MAX_GROUPS, GroupColumn, ScoreColumn, WeightColumn
from streampr._files.labels import LabelColumn
from streampr._files.table import MAX_COLUMNS
from streampr._files.text import MAX_LINE_BYTES
from tests.files.reading import CLEAN, LABELS, SCORES, read, spelled, write
from tests.files.test_spellings import FRAME, JSONL, SAME, comma, parquet, saved, zipped

BAD_ROWS = {
    "line 4, column 'score', value '6%0': it is not a number": CLEAN.replace("0.6", "6%0"),
    "line 4, column 'score', value 'oops': it is not a number": CLEAN.replace("0.6", "oops"),
    "line 4, column 'score', value '': the value is missing": CLEAN.replace("0.6", ""),
    "line 4, column 'score', value 'nan': the value is missing": CLEAN.replace("0.6", "nan"),
    "line 4, column 'score', value '[0.4 0.6]': it holds several numbers": CLEAN.replace("0.6", "[0.4 0.6]"),
    "line 4, column 'label', value '2': a third label": CLEAN.replace("3,1", "3,2"),
    "line 4, column 'label', value '-1': a third label": CLEAN.replace("3,1", "3,-1"),
    "line 8, column 'label', value 'NA'": "Title\n\n"
    + CLEAN.replace("2,0", '"a\nb",0').replace("3,1", "\n3,NA"),
    "line 4: '3,1,0,6' has 4 cells and the table has 3": CLEAN.replace("0.6", "0,6"),
    "line 4: '3,1' has 2 cells": CLEAN.replace(",0.6", ""),
    "line 3, column 'score', value ''": JSONL.replace("0.6", "null"),
    'line 3: \'{"label":1,"score":0.\' is not valid JSON: it seems cut short': JSONL.replace("0.6}", "0."),
    "line 3: 'null' is no object": JSONL.replace('{"label":1,"score":0.6}', "null"),
    "row 3, column 'score', value ''": parquet(score=[*SCORES[:2], None, *SCORES[3:]]),
    "row 3, column 'label', value ''": parquet(label=[*LABELS[:2], None, *LABELS[3:]]),
}

UNREADABLE = [
    ("has no rows", ""),
    ("has no rows", "label,score\n\n"),
    ("has no column 'score'. Its columns are 'id', 'label', 'p'", CLEAN.replace("score", "p")),
    ("columns 1 and 3 of", CLEAN.replace("id", "score")),
    ("cut short or damaged: gzip", gzip.compress(CLEAN.encode())[:-5]),
    ("cut short or damaged: zstd", pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-5]),
    ("cut short or damaged: Parquet", parquet()[:-20]),
    ("cut short, or is not utf-16", CLEAN.encode("utf-16")[:-1]),
    ("line 8: a quote opens here and is not closed", CLEAN + '7,1,"0.4'),
    (
        "line 3: a quote opens here that joins 3 lines",
        CLEAN.replace("\n2,", '\n"a,').replace("\n4,", '\n"b,'),
    ),
    (
        "line 3: a quote opens here that joins 3 lines",
        CLEAN.replace("\n2,", '\n"a,').replace("\n4,", '\nb",'),
    ),
    ("has 3 cells and the table has 2", spelled(score=comma)),
    ("value '1,234': it could be a fraction or thousands", 'label,score\n1,"1,234"\n0,"2,500"\n'),
    ("value '1.234': it could be a fraction or thousands", "label;score\n1;1.234\n0;2.500\n"),
    ("value '1.234': it could be a fraction or thousands", "label;score\n1;0,5\n0;0.25\n1;1.234\n"),
    ("holds 'cat', 'dog': pass --pos-label", spelled(lambda y: ["dog", "cat"][y])),
    ("are --label and --score swapped?", spelled(header=("score", "label"))),
    ("a float cannot hold it exactly", parquet(score=[2**53 + 1] * 6)),
    ("is a JSON document but no array of rows", FRAME.to_json()),
    ("is a JSON document but no array of rows", FRAME.to_json(orient="split", indent=1)),
    ("is a JSON document but no array of rows", FRAME.to_json(orient="split")),
    ("is a JSON document but no array of rows", FRAME.to_json(orient="values")),
    ('item 6: \'{"label":1,"score":0.\' is cut short', FRAME.to_json(orient="records")[:-4]),
    ("item 7: '' is cut short", FRAME.to_json(orient="records")[:-1]),
    ("seems transposed", FRAME.T.to_csv()),
    ("seems transposed", FRAME.T.to_csv(header=False, sep="\t")),
    (
        "Weka's ARFF",
        "% a comment\n@RELATION a\n@ATTRIBUTE label {0,1}\n@ATTRIBUTE score REAL\n@DATA\n1,0.9\n0,0.2\n",
    ),
    ("line 8: another header, 'id', 'score', 'label'", CLEAN + "id,score,label\n7,1,0\n8,0.5,1\n"),
    ("line 8: another header", CLEAN + "y_prob,y_true,id\n1,0,7\n"),
    ("line 8: another header", CLEAN + "id,fold,label,score\n7,1,0,0.5\n"),
    ("line 8: another header", CLEAN + "score,fold,label\n1,7,0\n"),
    ("line 8: another header", spelled() + "p,y\n1,0\n"),
    ("seems transposed", "churn" + ",1,0" * 6 + "\nxgb" + ",0.9,0.2" * 6),
    ("is (2, 6): save (rows, columns)", saved(np.save, FRAME.to_numpy().T)),
    ("holds Python objects, which are pickles", saved(np.save, np.array([{}]))),
    ("cut short or damaged: NumPy", saved(np.save, FRAME.to_records())[:-3]),
    ("cut short or damaged: Arrow", saved(FRAME.to_feather)[:-30]),
    ("is a zip of 2 files, not one: 'a.csv', 'b.csv'", zipped({"a.csv": CLEAN, "b.csv": CLEAN})),
    ("line 4: another header", "label,p0,score\n1,0.1,0.9\n0,0.8,0.2\nscore,label,p0\n1,0,0\n"),
    ("there are 20 classes", "label,score\n" + "".join(f"{i % 20},0.9\n" for i in range(100))),
    ("there are 20 classes", "label,score\n" + "".join(f"{i // 5 + 1},0.9\n" for i in range(100))),
    ("there are 20 classes", "label,score\n" + "".join(f"kind {i % 20},0.9\n" for i in range(100))),
    ("is a pickle", pickle.dumps(FRAME)),
    ("value '60': the column mixes percentages with bare numbers", "label,score\n1,90%\n0,60\n"),
    ("value '2': labels other than", "label,score\n2,0.9\n1,0.6\n"),
    ("has no column 'label'", "1,0.9\n0,0.2\nlabel,score\n1,0.3\n0,0.5\n"),
    ("cut short or damaged: zip", b"PK\x03\x04" + bytes(50)),
    ("is not text", bytes(range(256))),
]


@pytest.mark.parametrize("message", BAD_ROWS)
def test_a_bad_row_is_named_or_on_request_skipped(tmp_path, message):
    path = write(tmp_path, BAD_ROWS[message])
    with pytest.raises(ValueError, match=re.escape(f"{path}, {message}")):
        read(path)
    assert read(path, skip_bad_rows=True) == [LABELS[:2] + LABELS[3:], SCORES[:2] + SCORES[3:]]


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(("message", "content"), UNREADABLE, ids=[message for message, _ in UNREADABLE])
def test_a_doubt_about_the_file_is_never_skipped(tmp_path, message, content, skip):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(write(tmp_path, content), skip_bad_rows=skip)


@pytest.mark.parametrize("first", ["NA,NA", "yes,oops", "maybe,"])
def test_a_bad_first_row_is_not_taken_for_a_title_or_header(tmp_path, first):
    body = spelled(lambda y: ["no", "yes"][y], header=None)
    with pytest.raises(ValueError, match="line 2"):
        read(write(tmp_path, f"churn,m\n{first}\n{body}"), LabelColumn("churn"), ScoreColumn("m"))


def test_stray_quotes_can_be_ordinary_characters(tmp_path):
    path = write(tmp_path, CLEAN.replace("\n2,", '\n"a,').replace("\n4,", '\nb",').replace(",", "\t"))
    assert read(path, no_quotes=True) == [LABELS, SCORES]


@pytest.mark.parametrize("weight", ["-1", "inf"])
def test_weights_are_finite_and_not_negative(tmp_path, weight):
    with pytest.raises(ValueError, match="line 3, column 'w'.*finite and not negative"):
        read(write(tmp_path, f"w,score\n1,0.5\n{weight},0.5\n"), WeightColumn("w"))


@pytest.mark.parametrize(
    ("pos_label", "message"), [("spma", "neither is --pos-label"), ("spam", "a third label")]
)
def test_skipping_never_drops_a_whole_class(tmp_path, pos_label, message):
    path = write(tmp_path, "label,score\n" + "spam,0.5\nham,0.5\nunknown,0.5\nunknown,0.5\n" * 5)
    with pytest.raises(ValueError, match=message):
        read(path, LabelColumn("label", pos_label), skip_bad_rows=True)


def test_zero_is_the_negative_even_if_minus_one_is_commoner(tmp_path):
    path = write(tmp_path, "label,score\n" + "-1,0.5\n" * 9 + "1,0.9\n0,0.1\n")
    assert read(path, skip_bad_rows=True) == [[True, False], [0.9, 0.1]]


def test_a_file_given_twice(tmp_path):
    with pytest.raises(ValueError, match="would count twice"):
        read([write(tmp_path, CLEAN), tmp_path])


def test_limits(tmp_path):
    with pytest.raises(ValueError, match="line 8: a line may have 16 MiB"):
        read(write(tmp_path, gzip.compress(CLEAN.encode() + b"1" * 2 * MAX_LINE_BYTES, 1)))
    with pytest.raises(ValueError, match="20,001 columns, and the limit is 20,000"):
        read(write(tmp_path, "a," * MAX_COLUMNS + "b\n" + "1," * MAX_COLUMNS + "1\n"))
    path = write(tmp_path, "g,score\n" + "".join(f"{g},0.5\n" for g in range(MAX_GROUPS + 1)))
    with pytest.raises(ValueError, match="line 10002, column 'g'.*more than 10,000 different values"):
        read(path, GroupColumn("g"))


def test_a_long_line_within_the_limit(tmp_path):
    assert read(write(tmp_path, CLEAN.replace("\n1,", "\n" + "word " * 220_000 + ","))) == [LABELS, SCORES]


@pytest.mark.parametrize(
    ("content", "limit"),
    [(zipped({"a.csv": CLEAN}), 16), (saved(FRAME.to_excel), 1), (saved(np.savez, score=SCORES), 1)],
    ids=["zip", "xlsx", "npz"],
)
def test_an_archive_past_its_limit_is_refused_unread(tmp_path, monkeypatch, content, limit):
    size = content.index(b"PK\1\2") + 24
    monkeypatch.setattr("streampr._files.sources.MAX_ZIPPED_BYTES", 2 << 30)
    stated = content[:size] + struct.pack("<I", 3 << 30) + content[size + 4 :]
    with pytest.raises(ValueError, match=f"unpacks to more than its limit, {min(limit, 2)} GiB"):
        read(write(tmp_path, stated))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    traps, notes = np.array([Trap()] * 6), []
    for content in pickle.dumps(Trap()), saved(np.save, traps), saved(np.savez, label=traps, score=SCORES):
        with pytest.raises(ValueError, match="pickle|has no column 'label'"):
            read(write(tmp_path, content), notes=notes)
    assert "left out 'label': it holds Python objects" in notes[0]


def test_the_sheet_is_the_obvious_one_or_is_named(tmp_path):
    def book(**sheets):
        with pd.ExcelWriter(path := tmp_path / "a.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, startrow=2)
        return path

    assert read(book(about=pd.DataFrame({"by": ["Ana"]}), test=FRAME)) == [LABELS, SCORES]
    path = book(train=FRAME.assign(score=[0.5, "x", 0, 0, 0, 0]), test=FRAME)
    assert read(path, sheet="Test") == [LABELS, SCORES]
    with pytest.raises(ValueError, match="line 5, column 'score', value 'x'"):
        read(path, sheet="train")
    for sheet in None, "other":
        with pytest.raises(ValueError, match="pass --sheet with one of its sheets, 'train', 'test'"):
            read(path, sheet=sheet)


def test_a_folder_gives_none_of_the_formats_that_must_be_named(tmp_path):
    write(tmp_path, CLEAN)
    for name in "xlsx", "npz", "feather":
        write(tmp_path, SAME[name], f"other.{name}")
    write(tmp_path, SAME["zip"], "other.csv.zip")
    assert read(tmp_path) == [LABELS, SCORES]
