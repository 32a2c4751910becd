"""A file as people really save it reads like the clean one."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streampr._files import FileReader, ReadOptions, TimeColumn, text
from streampr._files.columns import GroupColumn, IdColumn, ScoreColumn, WeightColumn
from streampr._files.labels import LabelColumn
from tests.files.reading import CLEAN, LABELS, SCORES, read, spelled, write

HEAD, BODY = CLEAN.split("\n", 1)
FRAME = pd.DataFrame({"label": np.array(LABELS, int), "score": SCORES})
JSONL = FRAME.to_json(orient="records", lines=True)


def comma(score):
    return repr(score).replace(".", ",")


def saved(save, *args, **options):
    save(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"label": LABELS, "score": SCORES, **columns}), sink, row_group_size=4)
    return sink.getvalue().to_pybytes()


SAME = {
    "clean": CLEAN,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in [";", "\t", "|", " ", ", ", "   ", " ; "]},
    "decimal commas": spelled(score=comma, separator=";"),
    "decimal commas and tabs": spelled(score=comma, separator="\t"),
    "quoted decimal commas": spelled(score=lambda s: f'"{comma(s)}"'),
    "quoted after a space": spelled(score=lambda s: f' "{s}"'),
    "all quoted": FRAME.to_csv(quoting=1, index=False),
    **{code: CLEAN.encode(code) for code in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]},
    "windows-1252": CLEAN.replace("id", "numéro €").encode("cp1252"),
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\r\r\n", ",\n", " \n"]},
    "no final line end": CLEAN.rstrip(),
    "title": "Results, March\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "export details": "Model,xgb\nRows,6\nTarget,churn\n\n" + spelled(lambda y: ["no", "yes"][y]),
    "comments": "# seed 3\n# lr=0.1, depth=4\n" + CLEAN,
    "header in a comment": "# " + spelled(),
    "savetxt": "# " + spelled(lambda y: f"{y:.18e}", lambda s: f"{s:.18e}", " "),
    "two-row header": "row,truth,model\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "markdown table": "".join(
        f"| {line} |\n" for line in f"{HEAD}\n---,:---,---\n{BODY}".replace(",", " | ").splitlines()
    ),
    "semicolons in a text column": CLEAN.replace("id,", "id,text,")
    .replace(",1,", ",;,1,")
    .replace(",0,", ",;,0,"),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "tab and comma": CLEAN.replace(",", "\t,"),
    "fence": f"```csv\n{CLEAN}```\n",
    "blank rows": CLEAN.replace("\n3", "\n\n  \n,,\n3") + ",,\n\n",
    "separator after rows only": f"{HEAD}\n" + BODY.replace("\n", ",\n"),
    "separator after header only": f"{HEAD},\n{BODY}",
    "totals": CLEAN + "Total,1,3.043\n",
    "joined files": CLEAN.replace("\n4", f"\n\ufeff{HEAD}\n4"),
    "pandas index": FRAME.to_csv(),
    "R row names": f"label,score\n{BODY}",
    "header case and spaces": f" ID ,Label, SCORE \n{BODY}",
    "text with line ends": CLEAN.replace("\n2,", '\n"two\nlines, ""quoted""",'),
    "inches": CLEAN.replace("\n2,", '\n5" disk,'),
    **{
        f"labels {yes}": spelled(lambda y, pair=(no, yes): pair[y])
        for no, yes in [
            ("False", "True"),
            ("no", " YES "),
            ("N", "Y"),
            ("0.0", "1.0"),
            ("-1", "+1"),
            ("tensor(0)", "tensor(1.)"),
            ("[0]", "[1]"),
            ("negative", "Positive"),
        ]
    },
    **{
        f"scores {form}": spelled(score=lambda s, form=form: '"' + form.format(s) + '"')
        for form in [
            "{:.1%}",
            "{:E}",
            " +{} ",
            "[{}]",
            "[[{}]]",
            "tensor({})",
            "tensor([{}], device='cuda:0', grad_fn=<SigmoidBackward0>)",
            "np.float64({})",
            "array([{}], dtype=float32)",
            "tf.Tensor({}, shape=(), dtype=float32)",
        ]
    },
    "percent with commas": spelled(score=lambda s: f"{100 * s:.1f}\xa0%".replace(".", ","), separator=";"),
    "gzip": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode("utf-16"), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"a/p.csv": CLEAN, "a/": "", "__MACOSX/a/._p.csv": "x", ".DS_Store": "x"}),
    "zip of Parquet": zipped({"p.parquet": parquet()}),
    "zip of a workbook": zipped({"p.xlsx": saved(FRAME.to_excel)}),
    **{
        f"footer {footer!r}": CLEAN.replace(",", mark) + footer
        for mark, footer in [
            ("|", "(6 rows)\n\n"),
            (" ", "(6 rows)"),
            ("\t", "\n(6 rows affected)\n\nCompletion time: noon\n"),
            (",", "6 rows selected.\n"),
            (",", "Total,3,3.04\nExported by Ana\n"),
        ]
    },
    **{
        f"Spark's {cell}": CLEAN.replace("\n2,", f"\n{cell},")
        for cell in [r'"say \"hi, you\""', r'"5\""', r'"5\", 6\", 7"', '"a \\"b\nc\\\\"', r'"C:\dir\"']
    },
    "joined files, header in capitals": CLEAN.replace("\n4", f"\n{HEAD.upper()}\n4"),
    "json": FRAME.to_json(orient="records"),
    "json, indented": FRAME.assign(é="é\n]")
    .to_json(orient="records", indent=2, force_ascii=False)
    .encode("utf-16"),
    "json, fenced": "// run 3\n```json\n" + FRAME.to_json(orient="records", indent=1) + "\n```\n",
    "json, gzip": gzip.compress(FRAME.to_json(orient="records").encode("utf-8-sig")),
    "xlsx": saved(FRAME.to_excel),
    "xlsx, away from the corner": saved(FRAME.astype({"label": bool}).to_excel, startrow=3, startcol=2),
    "xlsx, numbers as text": saved(FRAME.assign(score=FRAME.score.map(comma)).to_excel),
    # Written by xlwt, pyxlsbwriter and odfpy, each with a sheet of notes in front.
    **{
        path.suffix[1:]: path.read_bytes() for path in sorted(Path(__file__).with_name("workbooks").iterdir())
    },
    "feather": saved(FRAME.to_feather, chunksize=4),
    "arrow stream": saved(pl.from_pandas(FRAME.astype({"label": str})).write_ipc_stream),
    "npy": saved(np.save, FRAME.to_records()),
    "npz": saved(np.savez_compressed, label=LABELS, score=np.array(SCORES, ">f8")[:, None], seed=3),
    "npz, text": saved(np.savez, label=np.where(LABELS, b"yes", b"no"), score=SCORES, more=np.array([{}])),
    "jsonl": JSONL,
    "jsonl, loose": "// run 3\n" + JSONL.replace("\n", ",\r\n\r\n"),
    "jsonl, types change": JSONL.replace("0.6", '"60%"').replace(":1,", ":true,", 1),
    "jsonl, a number in quotes": JSONL.replace("0.913", '"0.913"').replace(":0,", ':"0",', 1),
    "jsonl, a number out of quotes": FRAME.astype(str)
    .to_json(orient="records", lines=True)
    .replace('"0.6"', "0.6"),
    "jsonl, keys change": JSONL.replace("score", "Score", 2),
    "jsonl, lists": "".join(
        json.dumps({"label": y, "score": [s]}) + "\n" for y, s in zip(LABELS, SCORES, strict=True)
    ),
    "jsonl, gzip": gzip.compress(JSONL.encode("utf-8-sig")),
    "parquet": parquet(),
    "parquet, gzip": gzip.compress(parquet()),
    "parquet, float labels": parquet(label=np.array(LABELS, float)),
    "parquet, categories": parquet(label=pa.array([["no", "Yes"][y] for y in LABELS]).dictionary_encode()),
    "parquet, decimals": parquet(score=[Decimal(str(s)) for s in SCORES]),
    "parquet, text": parquet(score=[f"{s:.1%}" for s in SCORES]),
    "parquet, lists": parquet(score=[[s] for s in SCORES]),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_like_the_clean_file(tmp_path, name):
    assert read(write(tmp_path, SAME[name])) == [LABELS, SCORES]


@pytest.mark.parametrize("name", ["xls", "xlsb", "ods"])
def test_a_workbooks_ids_and_times(tmp_path, name):
    ids, times = read(write(tmp_path, SAME[name]), IdColumn("id"), TimeColumn("when"), sheet="Scores")
    assert (ids, str(times[1])) == (list("123456"), "2024-02-02 12:30:00")


@pytest.mark.parametrize("separator", ",;\t ")
def test_without_a_header_columns_have_numbers(tmp_path, separator):
    path, notes = write(tmp_path, spelled(separator=separator, header=None)), []
    assert read(path, LabelColumn("1"), ScoreColumn("2"), notes=notes) == [LABELS, SCORES]
    assert "no header" in notes[0]


def test_a_header_of_numbers_is_no_row_unless_the_user_says_so(tmp_path):
    path, notes = write(tmp_path, spelled(header=("0", "1"))), []
    assert read(path, LabelColumn("0"), ScoreColumn("1"), notes=notes) == [LABELS, SCORES]
    assert "--header-line 0" in notes[0]
    assert read(path, LabelColumn("1"), ScoreColumn("2"), header_line=0) == [[False, *LABELS], [1, *SCORES]]


@pytest.mark.parametrize("name", ["title", "R row names", "totals", "windows-1252", "no final line end"])
def test_what_is_left_out_or_assumed_is_said(tmp_path, name):
    notes = []
    read(write(tmp_path, SAME[name]), notes=notes)
    assert len(notes) == 1


def test_options_override_the_guesses(tmp_path):
    path = write(tmp_path, 'label:score\nметка:балл\n1:"1.234\n'.replace('"', "").encode("cp1251"))
    options = {"separator": ":", "decimal": ",", "encoding": "cp1251", "header_line": 2}
    assert read(path, LabelColumn("Метка"), ScoreColumn("балл"), **options) == [[True], [1234]]


@pytest.mark.parametrize(
    "content",
    [
        'score,w\n0.5,"1,234"\n0.5,"1,234.5"\n',
        'score,w\n0.5,"1,234"\n0.5,1234.5\n',
        "score;w\n0,5;1.234\n0,5;1\xa0234,5\n",
    ],
)
def test_thousands_follow_the_decimal_mark_that_other_cells_prove(tmp_path, content):
    assert read(write(tmp_path, content), WeightColumn("w")) == [[1234, 1234.5]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_column_changes_type_many_pieces_in(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(text, "PIECE_BYTES", 1 << 14)
    first, later = ("1,1\n0,0\n", 'True,0.25\n no ,"61%"\n1.0,"0,5"\n')
    if suffix == "jsonl":
        first = '{"label":1,"score":1}\n{"label":0,"score":0}\n'
        later = '{"label":true,"score":0.25}\n{"label":"no","score":"61%"}\n{"label":1.0,"score":"0,5"}\n'
    labels, scores = read(write(tmp_path, "label,score\n" * (suffix == "csv") + first * 50_000 + later))
    assert (len(labels), sum(labels), sum(scores[:-3])) == (100_003, 50_002, 50_000)
    assert (labels[-3:], scores[-3:]) == ([True, False, True], [0.25, 0.61, 0.5])


@pytest.mark.parametrize("size", range(64, 80))
def test_pieces_may_end_anywhere(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "PIECE_BYTES", size)
    rows = '1,0.5,"é\r\n""x"",\r\n"\r\n0,0.25, "a\r\nb"\r\n' * 20
    path = write(tmp_path, ("label,score,text\r\n" + rows).encode("utf-16" if size % 2 else "utf-8"))
    assert read(path) == [[True, False] * 20, [0.5, 0.25] * 20]
    with pytest.raises(ValueError, match="line 102, column 'score'"):
        read(write(tmp_path, "label,score,text\r\n" + rows + "1,x,\r\n" + rows))


def test_folders_formats_and_column_orders_mix(tmp_path):
    write(tmp_path, CLEAN, "country=DE/a.csv")
    write(tmp_path, FRAME[["score", "label"]].to_csv(sep="\t"), "country=DE/b.TSV")
    write(tmp_path, parquet(), "country=S%C3%A3o/part-0.snappy.parquet")
    for name in ["_SUCCESS", ".a.csv.crc", "README.md", "empty.csv"]:
        write(tmp_path, "", name)
    country, notes = GroupColumn("country"), []
    labels, scores, codes = read(tmp_path, LabelColumn("label"), ScoreColumn("score"), country, notes=notes)
    assert (labels, scores) == (LABELS * 3, SCORES * 3)
    assert country.texts(codes).tolist() == ["DE"] * 12 + ["São"] * 6
    assert ["README.md" in notes[0], "empty.csv has no rows" in notes[1], len(notes)] == [True, True, 2]


def test_nested_columns_and_list_elements(tmp_path):
    rows = [{"label": y, "out": {"p": [1 - s, s]}} for y, s in zip(LABELS, SCORES, strict=True)]
    files = [
        "".join(json.dumps(row) + "\n" for row in rows),
        parquet(out=[row["out"] for row in rows]),
        spelled(score=lambda s: f"[{1 - s} {s}]", header=("label", "out.p")),
    ]
    for content in files:
        assert read(write(tmp_path, content), LabelColumn("label"), ScoreColumn("out.p[1]")) == [
            LABELS,
            SCORES,
        ]


def test_ids_are_exact_text(tmp_path):
    big = 2**64 + 1
    assert read(write(tmp_path, f"id,score\n007,1\n {big},1\n1e3,1\nNA,1\n"), IdColumn("id")) == [
        ["007", str(big), "1e3", "NA"]
    ]
    assert read(write(tmp_path, f'{{"id":7}}\n{{"id":{big}}}\n{{"id":1.10}}\n'), IdColumn("id")) == [
        ["7", str(big), "1.10"]
    ]
    assert read(write(tmp_path, parquet(id=np.arange(6) + 1e12)), IdColumn("id"))[0][1] == "1000000000001"


def test_ids_that_were_turned_into_floats_get_a_note(tmp_path):
    notes = []
    assert read(write(tmp_path, "id,score\n12.0,1\n"), IdColumn("id"), notes=notes) == [["12.0"]]
    assert "saved as floats" in notes[0]


@pytest.mark.parametrize("row", ["1,{}\n", '1,"[{}]"\n', '{{"label": 1, "score": {}}}\n'])
def test_integers_that_a_float_rounds_get_a_note(tmp_path, row):
    for number, expected in (2**53 - 1, 0), (-(2**53) - 1, 1), (2**63 + 1, 1), (3.4e38, 0):
        notes, header = [], "" if "label" in row else "label,score\n"
        _, scores = read(write(tmp_path, header + row.format(number) * 2), notes=notes)
        assert scores == [float(number)] * 2
        assert sum("nearest float" in note for note in notes) == expected


def test_groups_ignore_spelling_but_not_case(tmp_path):
    groups, notes = GroupColumn("g"), []
    cells = ["é", " e\u0301", "1", "1.0", "NA", "", "na"]
    (codes,) = read(write(tmp_path, "g,score\n" + "".join(f"{g},0.5\n" for g in cells)), groups, notes=notes)
    assert (codes, groups.names) == ([0, 0, 1, 1, 2, 3, 4], ["é", "1", "NA", "", "na"])
    assert "'NA', 'na' look alike" in notes[0]


@pytest.mark.parametrize(
    ("cells", "pos_label"),
    [
        (["Spam", "ham", " SPAM"], "spam"),
        (["F", "N", "f"], "F"),
        (["2", "1", "2.0"], "2"),
        (["True", "0", "yes"], "1"),
        (["0", "1", "no"], "0"),
    ],
)
def test_a_stated_positive_label(tmp_path, cells, pos_label):
    path = write(tmp_path, "label,score\n" + "".join(f"{cell},0.5\n" for cell in cells))
    assert read(path, LabelColumn("label", pos_label)) == [[True, False, True]]


def test_optional_labels(tmp_path):
    path = write(tmp_path, "label,score\n1,0.5\n,0.5\n0,0.5\nNA,0.5\n,\n")
    assert read(path, LabelColumn("label", allow_empty=True)) == [[1, -1, 0, -1]]


def test_an_ignored_label_is_never_the_negative(tmp_path):
    path = write(tmp_path, "label,score\n" + "pending,0.5\n" * 3 + "fraud,0.5\nok,0.5\n")
    assert read(path, LabelColumn("label", "fraud", ignored="Pending")) == [[-1, -1, -1, 1, 0]]


@pytest.mark.parametrize(
    ("content", "groups"),
    [
        ("g,score\nEspaña,0.5\n".encode("cp1252"), ["España"]),
        ("g,score\nŁódź,0.5\n".encode() + "España,0.5\n".encode("cp1252"), ["Łódź", "España"]),
        (b"\0" * 5000 + b"\ng,score\na,0.5\n", ["a"]),
        *(("имя,g,score\n1,Łódź,0.5\n".encode(code), ["Łódź"]) for code in ("utf-16-le", "utf-16-be")),
    ],
)
def test_text_keeps_its_letters(tmp_path, content, groups):
    read(write(tmp_path, content), column := GroupColumn("g"))
    assert column.names == groups


def test_reading_changes_no_setting_of_the_process(tmp_path):
    path = write(tmp_path, CLEAN.replace("\n1,", '\n"' + "word " * 50_000 + '" too,'))
    code = (
        "import csv, sys, pyarrow as pa; from streampr._cli import main\n"
        "settings = lambda: (csv.field_size_limit(), csv.list_dialects(), pa.cpu_count())\n"
        "before = settings(); sys.exit(main(sys.argv[1:]) or settings() != before)"
    )
    subprocess.run([sys.executable, "-c", code, "eval", path], check=True)


def test_chunks_end_where_they_did_in_the_first_release(tmp_path):
    """Backfill knows rows without ids by their batch, so other borders would count them twice."""
    path = write(tmp_path, "label,score,text\r\n" + '1,0.5,"a\r\nb"\r\n0,0.25,é\r\n' * 100_000)
    with FileReader([str(path)], ReadOptions(), print) as reader:
        assert [len(chunk) for chunk in reader.read([ScoreColumn("score")])] == [83884, 83886, 32230]
