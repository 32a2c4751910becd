from datetime import date, datetime, timedelta, timezone

import pyarrow as pa
import pytest

from streampr._files.times import TimeColumn
from tests.files.reading import read, write
from tests.files.test_spellings import parquet

MOMENT = datetime(2024, 1, 31, 14, 5)


def times(folder, *cells, **options):
    path = write(folder, "when,score\n" + "".join(f'"{cell}",0.5\n' for cell in cells))
    return read(path, TimeColumn("when"), **options)[0]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T14:05:00",
        "2024-01-31 14:05",
        "2024-01-31T14:05:00.000000000Z",
        "2024-01-31 15:05:00+01:00",
        "2024-01-31 08:35:00 -0530",
        "2024-01-31 14:05:00,000 UTC",
        "2024-01-31 09:05 EST",
        "2024/1/31 14:05",
        "31/01/2024 14:05",
        "1/31/24 2:05 PM",
        "1/31/2024, 2:05:00 p.m.",
        "31.01.2024 14:05:00",
        "31-Jan-24 14:05",
        "January 31st, 2024 at 2:05pm",
        "Wed, 31 Jan 2024 14:05:00 GMT",
        "Wed Jan 31 14:05:00 UTC 2024",
        "Wed Jan 31 2024 15:05:00 GMT+0100 (Central European Standard Time)",
        "31/Jan/2024:14:05:00 +0000",
        "20240131T140500Z",
        "20240131140500",
        "1706709900",
        "1706709900.0",
        "1.7067099e9",
        "1706709900000",
        "1706709900000000",
        "1706709900000000000",
    ],
)
def test_spellings(tmp_path, cell):
    assert times(tmp_path, cell) == [MOMENT]


@pytest.mark.parametrize("cell", ["2024-02-01", "20240201", "01.02.2024", "1 Feb 2024", "2/1/2024 12:00 AM"])
def test_days(tmp_path, cell):
    options = {"date_format": "month-first"} if "/" in cell else {}
    assert times(tmp_path, cell, **options) == [datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cell", "message", "form"),
    [
        ("01/02/2024", "day and month could be either way round", "day-first"),
        ("24-02-01", "the year may be first or last", "%y-%m-%d"),
        ("45323", "a spreadsheet's day number", "spreadsheet"),
        ("2024-02-01 00:00 IST", "several meanings", "%Y-%m-%d %H:%M IST"),
    ],
)
def test_what_is_ambiguous_needs_a_format(tmp_path, cell, message, form):
    with pytest.raises(ValueError, match=f"line 2, column 'when', value '{cell}'.*{message}"):
        times(tmp_path, cell, skip_bad_rows=True)
    assert times(tmp_path, cell, date_format=form) == [datetime(2024, 2, 1)]


@pytest.mark.parametrize(("proof", "month"), [("13/02/2024", 2), ("02/13/2024", 1)])
def test_a_date_far_down_settles_the_order(tmp_path, proof, month):
    assert times(tmp_path, *["01/02/2024"] * 100_000, proof)[0].month == month


@pytest.mark.parametrize("cell", ["01/13/2024", "2024-02-30", "soon", "", "14:05", "2024-01-31 25:00"])
def test_bad_cells(tmp_path, cell):
    with pytest.raises(ValueError, match="line 3, column 'when'"):
        times(tmp_path, "13/01/2024", cell)


def test_parquet_types(tmp_path):
    zoned = MOMENT.replace(hour=16, tzinfo=timezone(timedelta(hours=2)))
    for column, expected in [
        (pa.array([MOMENT] * 6, pa.timestamp("ns")), MOMENT),
        (pa.array([zoned] * 6), MOMENT),
        ([1706709900_000] * 6, MOMENT),
        ([1706709900.5] * 6, MOMENT.replace(microsecond=500_000)),
        ([date(2024, 1, 31)] * 6, datetime(2024, 1, 31)),
    ]:
        assert read(write(tmp_path, parquet(when=column)), TimeColumn("when")) == [[expected] * 6]
