"""Ids, times, durations and slices as users hold them, and what is refused."""

import uuid
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pytest

from streampr.monitor import Monitor
from streampr.monitor._rows import Decided
from tests.monitor.common import HOUR, T0, counted, nonzero
from tests.support import need

pandas, polars, pyarrow = need("pandas"), need("polars"), need("pyarrow")
NAN = float("nan")
EDGE = ["2023-12-31T23:59:59.999999", "2024-01-01T00:00:00.000000"]
UTC = pandas.to_datetime(EDGE, utc=True)


@pytest.mark.parametrize(
    "times",
    [
        [T0 - 1, T0],
        np.array([T0 - 1e-6, T0]),
        EDGE,
        ["2024-01-01T00:59:59.9+01:00", "2024-01-01 00:00:00Z"],
        np.array(EDGE, "datetime64[ns]") + np.array([999, 0], "timedelta64[ns]"),
        list(np.array(EDGE, "datetime64[us]")),
        [datetime(2023, 12, 31, 23, 59), date(2024, 1, 1)],
        [datetime(2024, 1, 1, hour, tzinfo=timezone(timedelta(hours=2))) for hour in (1, 2)],
        pandas.Series(UTC.tz_convert("Asia/Tokyo")),
        UTC.tz_convert("America/New_York"),
        list(UTC),
        pandas.Series(EDGE),
        polars.Series(EDGE).str.to_datetime(time_zone="UTC").dt.convert_time_zone("Asia/Tokyo"),
        pyarrow.chunked_array([pyarrow.array(UTC.tz_convert("Asia/Tokyo"))]),
    ],
    ids=lambda times: type(times).__name__,
)
def test_times_fall_on_the_right_side_of_an_edge(times):
    with Monitor() as monitor:
        monitor.update([0, 1], [0.5, 0.5], time=times)
        assert [(step["start"], step["n_positive"]) for step in monitor.history()] == [
            (T0 - HOUR, 0),
            (T0, 1),
        ]


@pytest.mark.parametrize(
    "time", [T0, "2024-01-01", UTC[1], np.datetime64("2024-01-01"), np.float64(T0), date(2024, 1, 1)]
)
def test_one_time_serves_all_rows_and_as_an_edge(time):
    with Monitor() as monitor:
        monitor.update([0, 1], [0.5, 0.5], time=time)
        assert monitor.window(start=time).n_positive == 1 and monitor.window(end=time).n_positive == 0


@pytest.mark.parametrize(
    "pane", ["90m", "1.5h", "1h 30min", 5400, timedelta(minutes=90), np.timedelta64(90, "m")]
)
def test_durations(pane):
    with Monitor(pane=pane) as monitor:
        assert monitor.options["pane"] == 5400


@pytest.mark.parametrize("pane", ["1M", "", "3600", "-1h", 0, 0.5, NAN, 10**400, True, None])
def test_bad_durations(pane):
    with pytest.raises((ValueError, TypeError), match="pane is"):
        Monitor(pane=pane)


@pytest.mark.parametrize(
    "ids",
    [
        ["7", "-8"],
        np.array([7, -8], np.int8),
        np.array([[7.0], [-8.0]]),
        np.array([b"7", b"-8"]),
        (np.int64(7), "-8"),
        pandas.Series([7, -8], dtype="Int64", index=[5, 1]),
        pandas.Series(["7", "-8"], dtype="category"),
        polars.Series(["7", "-8"]),
        pyarrow.array(["7", "-8"]).dictionary_encode(),
    ],
    ids=lambda ids: type(ids).__name__,
)
def test_an_id_or_a_slice_value_is_the_same_in_every_type(ids):
    with Monitor() as monitor:
        monitor.log_predictions(ids, [0.9, 0.1], slices={"shop": ids})
        monitor.log_labels([7, -8], [1, 0])
        assert monitor.window(where={"shop": 7}) == counted([1], [0.9])
        assert monitor.window(where={"shop": "-8"}) == counted([0], [0.1])


def test_ids_that_only_look_alike_stay_apart():
    ids = [
        7,
        "07",
        "7.0",
        " 7",
        "٧",
        "-0",
        0,
        2**53,
        2**53 + 1,
        2**63 - 1,
        2**63,
        -(2**63),
        2**70,
        uuid.UUID(int=7),
    ]
    with Monitor() as monitor:
        assert monitor.log_predictions(ids, [0.5] * len(ids)) == len(ids)
        assert monitor.log_predictions(np.array([2**63], np.uint64), [0.5]) == 0
        assert monitor.log_predictions(np.array([-(2**63)]), [0.5]) == 0
        assert monitor.log_predictions("07", 0.5) == monitor.log_predictions([], []) == 0
        monitor.log_labels([str(each) for each in ids], [1] * len(ids))
        assert monitor.window().n_positive == len(ids)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [1, None]}, "ids is None at row 1"),
        ({"ids": np.array([1, NAN])}, "ids is .*nan.* at row 1"),
        ({"ids": np.ma.array([1, 2], mask=[0, 1])}, "ids is None at row 1"),
        ({"ids": ["a", ""]}, "ids is '' at row 1"),
        ({"ids": [0.9, 0.1]}, "arguments swapped"),
        ({"ids": np.array([1, 2**24], np.float32)}, "at row 1, which may have been rounded"),
        ({"ids": ["a", "b" * 257]}, "at row 1: the limit is 256 characters"),
        ({"ids": ["a", "a\0b"]}, "at row 1: it holds a NUL"),
        ({"ids": ["a", "\ud800"]}, "not valid Unicode"),
        ({"ids": [(1, 2), (3, 4)]}, "at row 0: it must be text or a number"),
        ({"ids": [1, 2, 3]}, r"ids has 3 values and y_score has shape \(2,\)"),
        ({"y_score": [[0.1, 0.9], [0.9, 0.1]]}, r"y_score\[:, 1\]"),
        ({"y_score": [0.5, NAN]}, "y_score is NaN or null at row 1"),
        ({"time": [T0]}, "time has 1 values for 2 rows"),
        ({"time": [T0, None]}, "time at row 1 is missing"),
        ({"time": np.array([T0, "NaT"], "datetime64[s]")}, "time at row 1 is missing"),
        ({"time": [UTC[0], pandas.NaT]}, "time at row 1 is missing"),
        ({"time": np.array([T0, T0]) * 10**9}, "looks like nanoseconds"),
        ({"time": [T0, -np.inf]}, "before 1900"),
        ({"time": "01/02/2024"}, "ISO 8601"),
        ({"model": None}, "model is None"),
        ({"slices": ["DE", "FR"]}, "pass a dict"),
        ({"slices": {"c": ["DE"] * 3}}, "has 3 values for 2 rows"),
        ({"slices": {"c": ["DE", ["FR"]]}}, "at row 1"),
        ({"slices": {"": "x"}}, "must not be empty"),
        ({"slices": dict.fromkeys(range(17), "x")}, "17 slice names: the limit is 16"),
    ],
)
def test_bad_predictions_leave_nothing(change, message):
    with Monitor() as monitor:
        with pytest.raises((ValueError, TypeError), match=message):
            monitor.log_predictions(**{"ids": [1, 2], "y_score": [0.9, 0.1], **change})
        assert nonzero(monitor).keys() <= {"refused_timestamps"} and monitor.models() == []


def test_labels_follow_the_accumulators_rules():
    options = {"pos_label": "fraud", "ignore_index": "open", "nan_policy": "omit"}
    y, score = ["fraud", "fine", "open", None, "fine"], [0.9, 0.6, 0.5, 0.4, NAN]
    with Monitor(**options) as monitor:
        monitor.update(y, score)
        assert monitor.window() == counted(y, score, **options) and monitor.window().n_omitted == 2
        monitor.log_predictions(range(5), score, model="joined")
        with pytest.raises(ValueError, match="'Fraud' at row 1: a third label"):
            monitor.log_labels([0, 1], ["fraud", "Fraud"])
        monitor.log_labels(range(5), y)
        assert monitor.report(model="joined")["n_waiting"] == 2 and monitor.counters()["omitted_rows"] == 4
        monitor.log_labels([2, 3], Decided(np.array([1, 0], np.uint8)))
        assert monitor.window(model="joined") == counted(y[:2] * 2, score[:4], **options)


def test_scores_keep_their_dtype_through_the_join():
    with Monitor(pinned_thresholds=[0.7]) as monitor:
        monitor.log_predictions([1, 2, 3], np.array([0.7, -np.inf, -0.0], np.float32))
        monitor.log_labels([1, 2, 3], [1, 0, 0])
        assert monitor.window().at(0.7).tp == 1 and monitor.window().n_negative == 2


def test_the_number_of_models_and_the_total_weight_are_limited(monkeypatch):
    monkeypatch.setattr("streampr.monitor._backend.formats.MAX_MODELS", 1)
    with Monitor() as monitor:
        monitor.update([1], [0.5], [9e306])
        with pytest.raises(ValueError, match="scale them down"):
            monitor.update([1], [0.5], [9e306], slices={"c": "x"})
        with pytest.raises(ValueError, match="one too many"):
            monitor.update([1], [0.5], model="second")
        assert monitor.window().n_positive == 9e306 and monitor.models()[0]["slices"] == {}


def test_an_empty_batch_may_mix_columns_and_single_slice_values(opened):
    monitor, slices = opened(), {"country": [], "site": "web"}
    assert monitor.log_predictions([], [], slices=slices) == monitor.update([], [], slices=slices) == 0
    assert monitor.models() == []


def test_true_and_1_are_two_slices_also_within_one_batch(opened):
    monitor = opened()
    monitor.update([1] * 5, [0.5] * 5, slices={"flag": [1, True, False, 0, 1.0]})
    counts = {each["slice"]["flag"]: each["n_positive"] for each in monitor.by_slice("flag")}
    assert counts == {"1": 2, "true": 1, "false": 1, "0": 1}


def test_the_intervals_of_pandas_cut_are_slices(opened):
    monitor, bands = opened(), pandas.cut(pandas.Series([5, 50, 500]), [0, 10, 100])
    monitor.update([1, 1, 1], [0.5] * 3, slices={"amount": bands})
    assert monitor.models()[0]["slices"] == {"amount": ["", "(0, 10]", "(10, 100]"]}
    assert monitor.window(where={"amount": bands[0]}).n_positive == 1


def test_the_negative_label_outlasts_the_run(opened):
    opened(pos_label="fraud").update(["fraud", "ok"], [0.9, 0.1])
    monitor = opened()
    with pytest.raises(ValueError, match="'Fraud' at row 0: a third label"):
        monitor.update(["Fraud"], [0.9])
    assert monitor.update(["ok"], [0.2]) == 1
    assert opened(ignore_index="ok").update(["fine"], [0.2]) == 1


def test_a_misspelt_positive_does_not_become_the_negative_label(opened):
    monitor = opened(pos_label="fraud")
    for typo in ("Fraud", "fraud\r", '"fraud"'):
        with pytest.raises(ValueError, match="looks like pos_label"):
            monitor.log_labels([1, 2], ["fraud", typo])
    for usual in ("ok", "not_fraud", "unfraud"):
        monitor.log_labels(1, usual, task=usual)
    with pytest.warns(UserWarning, match="'fruad'.*typo for pos_label"):
        monitor.log_labels(1, "fruad")
    with pytest.raises(ValueError, match="If 'fruad' was a typo, set ignore_index to it"):
        monitor.log_labels(2, "ok")
    assert opened(ignore_index="fruad").log_labels(2, "ok") == 1


UUIDS = [uuid.UUID(bytes=each) for each in (b"0123456789abcdef", bytes(16), bytes(range(120, 136)))]
ARROW_UUIDS = pyarrow.array([each.bytes for each in UUIDS], pyarrow.uuid())


@pytest.mark.parametrize(
    "ids",
    [
        ARROW_UUIDS,
        pyarrow.chunked_array([ARROW_UUIDS]),
        pandas.Series(pandas.arrays.ArrowExtensionArray(ARROW_UUIDS)),
        [ARROW_UUIDS[0].as_py(), *(each.bytes for each in UUIDS[1:])],
    ],
    ids=lambda ids: type(ids).__name__,
)
def test_arrow_uuids_join_their_text(ids):
    with Monitor() as monitor:
        monitor.log_predictions(ids, [0.9, 0.6, 0.3])
        monitor.log_labels(list(map(str, UUIDS)), [1, 0, 1])
        assert monitor.window() == counted([1, 0, 1], [0.9, 0.6, 0.3])
