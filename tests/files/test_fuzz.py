"""Seeded fuzzing: any mix of spellings reads right, and any damage gives a result or a message."""

import csv
import io
import math
from unittest import mock

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streampr._cli import choose
from streampr._errors import InputValueError
from streampr._files import spelling, text
from streampr._files.columns import GroupColumn, IdColumn, ScoreColumn, WeightColumn
from streampr._files.dialect import Dialect
from streampr._files.labels import LabelColumn
from streampr._files.reader import FileReader
from streampr._files.table import ReadOptions
from streampr._files.times import TimeColumn
from tests.files.reading import read, write
from tests.files.test_spellings import SAME

seeded = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
one_of = st.sampled_from

NOTES = st.text(one_of(list('ab ,;|\t"\n€é#{')), max_size=8)
ROWS = st.lists(st.tuples(st.booleans(), st.integers(0, 10_000), NOTES), min_size=1, max_size=25)
SCORE_FORMS = ["{}", "{:.4f}", "{:.4e}", "{:.2%}", " {} "]


@seeded
@given(ROWS, st.data())
def test_any_mix_of_spellings(tmp_path, rows, data):
    def pick(*choices):
        return data.draw(one_of(choices))

    separator, mark = pick(*",;\t|"), pick(".", ",")
    form = pick(*SCORE_FORMS, *(["tensor({})", "[{}]"] if mark == "." else []))
    words = pick(("0", "1"), ("False", "True"), ("no", " Yes"), ("0.0", "1.0"), ("-1", "1"))
    names = pick(("label", "score", "text"), ("Churn ", "Model A", "remark"))
    order = data.draw(st.permutations(range(3)))
    table = [names, *((words[y], form.format(n / 10_000).replace(".", mark), note) for y, n, note in rows)]
    table = [[row[i] for i in order] for row in table]
    if pick(False, True):
        table = [[str(number - 1) if number else "", *row] for number, row in enumerate(table)]
    for _ in range(pick(0, 0, 2)):
        table.insert(data.draw(st.integers(1, len(table))), pick([], [""] * len(table[0])))
    titles = pick(
        [], [["Results"], []], [["Exported by", "Ana"], ["Rows", "25"]], [["Q1, 2024; final", "", ""]]
    )
    out = io.StringIO()
    writer = csv.writer(
        out, delimiter=separator, quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), lineterminator="\n"
    )
    writer.writerows(titles + table)
    content = (
        out.getvalue()
        .replace("\n", pick("\n", "\r\n", "\r"))
        .encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    )

    expected = [[y for y, _, _ in rows], [n / 10_000 for _, n, _ in rows]]
    with mock.patch.object(text, "PIECE_BYTES", pick(1 << 20, 200)):
        assert read(write(tmp_path, content), LabelColumn(names[0]), ScoreColumn(names[1])) == expected


JUNK = st.binary(max_size=3) | one_of(
    [b'"', b"\n", b",", b";", b"\r", b"{", b"[", b"\0", b"null\n", b"e999", b"\xff\xfe"]
)


@settings(seeded, max_examples=300)
@given(
    one_of(list(SAME)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), JUNK), min_size=1, max_size=3),
    st.booleans(),
)
def test_damage_gives_a_result_or_a_message(tmp_path, name, edits, skip):
    content = bytearray(SAME[name].encode() if isinstance(SAME[name], str) else SAME[name])
    for share, length, junk in edits:
        start = int(share * len(content))
        content[start : start + length] = junk
    path = write(tmp_path, bytes(content))
    try:
        with FileReader([str(path)], ReadOptions(skip_bad_rows=skip), lambda note: None) as reader:
            label = choose.label(reader, None)
            score = ScoreColumn(choose.score(reader, choose.Truth(reader, label), None))
            for chunk in reader.read([LabelColumn(label), score, GroupColumn(label), IdColumn(label)]):
                assert not any(map(math.isnan, chunk[score]))
            assert reader.rows > 0
    except ValueError as error:
        # Not a subclass that slipped through from a library.
        assert type(error) in (InputValueError, choose.NoChoice)
        assert str(path) in str(error)


CELLS = st.lists(
    one_of([*"0123456789.,-+e% []()/:", "tensor(", "inf", "Jan", "2024", "pm", "²", "٣"]), max_size=9
)


@seeded
@given(st.lists(CELLS.map("".join), min_size=1, max_size=20), one_of(".,"))
def test_arrow_and_python_read_a_number_alike(tmp_path, cells, mark):
    path = write(tmp_path, "id,score\n0,1\n" + "".join(f'0,"{cell}"\n' for cell in cells))
    expected = [found[mark] for found in map(spelling.readings, cells) if mark in found]
    # Weights, unlike scores, may mix percentages with any numbers.
    expected = [value for value in expected if 0 <= value < math.inf]
    assert read(path, WeightColumn("score"), decimal=mark, skip_bad_rows=True, header_line=1) == [
        [1, *expected]
    ]


@seeded
@given(CELLS.map("".join))
def test_any_cell_is_a_time_or_gets_a_message(tmp_path, cell):
    try:
        (times,) = read(write(tmp_path, f'id,when\n1,"{cell}"\n'), TimeColumn("when"), header_line=1)
    except ValueError as error:
        assert "line 2, column 'when'" in str(error)
    else:
        assert 1 <= times[0].year <= 9999


@settings(seeded, max_examples=300)
@given(st.text(one_of(list('a ,"\n')), max_size=20), one_of(", "))
def test_cells_are_split_as_by_the_csv_module(content, separator):
    lines = io.StringIO(content + "\n")
    expected = [row or [""] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    assert [record.cells for record in Dialect(separator).records(content + "\n")] == expected
