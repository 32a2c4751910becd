"""However a read ends, its threads end with it.

Left to the garbage collector, they would be joined from wherever it happens to run. If that is a thread
that is just starting, the process hangs for good.
"""

import gc
import json
import threading
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from streampr._files.columns import ScoreColumn
from streampr._files.reader import FileReader
from streampr._files.table import ReadOptions
from streampr._files.times import TimeColumn
from tests.files.reading import read

ROWS = 12_000


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("streampr._files.text.PIECE_BYTES", 1 << 14)
    monkeypatch.setattr("streampr._files.columnar._BATCH_CELLS", 1 << 11)


@pytest.fixture(scope="module", params=["csv", "jsonl", "parquet"])
def path(request, tmp_path_factory):
    """Several blocks. The last date settles the order, and the second 'bad' cell is no number."""
    columns = {
        "when": ["01/02/2024"] * (ROWS - 1) + ["13/02/2024"],
        "score": [0.5] * ROWS,
        "bad": ["0.5", "high"] + ["0.5"] * (ROWS - 2),
    }
    path = tmp_path_factory.mktemp("threads") / f"rows.{request.param}"
    if request.param == "jsonl":
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        save = pyarrow.csv.write_csv if request.param == "csv" else pyarrow.parquet.write_table
        save(pa.table(columns), path)
    return path


@pytest.fixture
def new_threads():
    before = set(threading.enumerate())
    gc.disable()
    yield lambda: set(threading.enumerate()) - before
    gc.enable()


def test_after_looking_ahead_for_the_order_of_dates(path, new_threads):
    assert read(path, TimeColumn("when"))[0][0].month == 2
    assert not new_threads()


def test_while_the_error_of_a_bad_row_is_kept(path, new_threads):
    with pytest.raises(ValueError) as kept:
        read(path, TimeColumn("when"), ScoreColumn("bad"))
    assert not new_threads()
    assert "'high'" in str(kept.value)


def test_after_an_interrupt_between_chunks(path, new_threads):
    with suppress(KeyboardInterrupt), FileReader([str(path)], ReadOptions(), print, ["score"]) as reader:
        chunks = reader.read([ScoreColumn("score")])
        assert len(next(chunks)) < ROWS and new_threads()
        raise KeyboardInterrupt
    assert not new_threads()
