"""Panes, ranges, slices, pins and retention."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streampr._accumulators import from_states, state_of
from streampr.monitor import OVERFLOW, Monitor
from tests.monitor.common import DAY, HOUR, T0, counted, nonzero, on_both
from tests.oracle import average_precision_score

B = [1, 0, 1], [0.9, 0.6, 0.3]


def test_the_monitor_imports_nothing_optional():
    code = "import sys, numpy, sortedcontainers; old = set(sys.modules); import streampr.monitor; "
    code += "print(*{name.split('.')[0] for name in set(sys.modules) - old if name[0] != '_'}"
    code += " - sys.stdlib_module_names - {'numpy'})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["streampr"]


def test_a_window_is_a_merge_and_not_an_average():
    with Monitor() as monitor:
        monitor.update([1, 0], [0.9, 0.8], time=T0 + HOUR)
        monitor.update([1, 0], [0.2, 0.1], time=T0 + HOUR - 0.001)
        assert [step["average_precision"] for step in monitor.history()] == [1, 1]
        assert monitor.window().average_precision() == pytest.approx(5 / 6)
        assert monitor.window(T0, T0 + HOUR) == counted([1, 0], [0.2, 0.1])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pane", ["1h", "7h", "1d"])
def test_large_windows_lie_within_their_bounds(opened, pane, weighted):
    rng = np.random.default_rng(0)
    score, times = rng.random(60_000, np.float32), T0 + rng.random(60_000) * 40 * DAY
    y, weight = rng.random(60_000) < score, rng.random(60_000) if weighted else None
    monitor = opened(pane=pane, max_bins=256)
    for rows in np.split(np.arange(60_000), 3):
        monitor.update(y[rows], score[rows], weight if weight is None else weight[rows], time=times[rows])
        monitor.upkeep()
    window = monitor.window()
    lower, upper = window.average_precision_bounds()
    assert lower <= average_precision_score(y, score, sample_weight=weight) <= upper
    # Learned points refine the bins of the plain accumulator.
    plain = from_states(type(window), [state_of(window).plain()])
    assert plain.average_precision() == pytest.approx(
        counted(y, score, weight, 256).average_precision(), 1e-12
    )
    assert window.score_dtype == np.float32


def test_last_ends_with_the_current_pane_or_at_end(opened, clock):
    monitor = opened()
    for hours_ago in range(4):
        monitor.update([1] * 2**hours_ago, [0.5] * 2**hours_ago, time=clock.now - hours_ago * HOUR)
    monitor.update([1] * 16, [0.5] * 16)
    assert monitor.window(last="2h").n_positive == 16 + 1 + 2
    assert monitor.window(last="2h", end=clock.now - 1800).n_positive == 2 + 4
    assert monitor.window(start=clock.now - 1800).n_positive == 17
    assert monitor.window(end=clock.now - 1800).n_positive == 14
    assert [step["n_positive"] for step in monitor.history(last="5h", every="2h")] == [8, 6, 17]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (
            {"start": T0 + 60},
            r"start .* nearest boundaries are 2024-01-01T00:00:00Z \(1704067200\) and 2024-01-01T01:00",
        ),
        ({"end": T0 + 0.5}, "end .* inside a pane of 1h"),
        ({"last": "90m"}, "not whole panes of 1h: use 1h or 2h"),
        ({"start": T0, "last": "1h"}, "start and last are both given"),
        ({"start": T0 + HOUR, "end": T0}, "is after end"),
        ({"start": T0 * 1000}, "looks like milliseconds"),
        ({"where": {"county": "DE"}}, "no slice named 'county': it has 'country'"),
        ({"start": T0, "end": T0 + 500 * DAY}, "12,000 steps, and the limit is 10,000"),
    ],
)
def test_bad_queries(opened, query, message):
    monitor = opened()
    monitor.update(*B, time=T0, slices={"country": "DE"})
    with pytest.raises(ValueError, match=message):
        monitor.history(**query)


def test_history_keeps_gaps_and_survives_a_stray_row(opened):
    monitor = opened()
    assert monitor.history() == [] and monitor.report()["start"] is None and monitor.window().n_bins == 0
    monitor.update(*B, time=[T0 + 5 * HOUR, T0 + 5 * HOUR, T0 + 2 * DAY])
    steps = json.loads(json.dumps(monitor.history(every="1d", threshold=0.7), allow_nan=False))
    assert [(step["start"], step["end"]) for step in steps] == [
        (T0 + n * DAY, T0 + (n + 1) * DAY) for n in range(3)
    ]
    assert [(step["average_precision"], step["recall"]) for step in steps] == [(1, 1), (None, None), (1, 0)]
    monitor.update([1], [0.5], time=-1)
    assert [step["start"] for step in monitor.history()] == [-HOUR, T0 + 5 * HOUR, T0 + 2 * DAY]


@on_both
def test_slices_and_models_are_kept_apart(opened):
    monitor = opened()
    slices = {"country": ["DE", "DE", "FR", "FR", None], "app": [1, 1.0, "1", 2, 2]}
    monitor.update([1, 0, 1, 0, 1], [0.9, 0.1, 0.2, 0.8, 0.5], time=T0, model="v2", slices=slices)
    monitor.update(*B, time=T0 + DAY)
    assert monitor.window() == counted(*B) and monitor.window(model="v3").n_bins == 0
    assert monitor.window(model="v2", where={"app": 1}) == counted([1, 0, 1], [0.9, 0.1, 0.2])
    assert monitor.window(model="v2", where={"app": 2, "country": ["FR", "IT"]}) == counted([0], [0.8])
    ranked = [(each["slice"], each["average_precision"]) for each in monitor.by_slice("country", model="v2")]
    assert ranked == [({"country": "FR"}, 0.5), ({"country": ""}, 1), ({"country": "DE"}, 1)]
    assert len(monitor.by_slice(["country", "app"], model="v2")) == 4
    default, v2 = opened().models()
    assert (default["start"], default["end"], default["slices"]) == (T0 + DAY, T0 + DAY + HOUR, {})
    assert v2["slices"] == {"app": ["1", "2"], "country": ["", "DE", "FR"]}


@on_both
def test_names_stay_text(opened):
    names = ["'); DROP TABLE parts; --", '"\\,%_', "NULL", "{?%s}", "<b>ü🙂</b>\n", "007"]
    monitor = opened()
    for name in names:
        monitor.log_predictions([name], [0.5], model=name, slices={name: name})
    monitor.log_labels(names, [1] * 6)
    monitor = opened()
    assert [monitor.window(model=name, where={name: name}).n_positive for name in names] == [1] * 6


@on_both
def test_combinations_past_the_cap_go_to_a_visible_slice(opened):
    monitor = opened(max_slices=2)
    monitor.log_predictions([5, 4, 3, 2, 1], [0.5] * 5, slices={"user": ["e", "d", "c", "b", "e"]})
    monitor.log_labels(range(6), [1] * 6)
    sizes = {each["slice"]["user"]: each["n_positive"] for each in opened().by_slice("user")}
    assert sizes == {"e": 2, "d": 1, OVERFLOW: 2}
    monitor = opened()
    assert monitor.window().n_positive == 5 and monitor.window(where={"user": OVERFLOW}).n_positive == 2
    assert monitor.counters()["overflow_rows"] == 2


@pytest.mark.parametrize("tidy", [False, True])
@on_both
def test_a_window_keeps_the_pins_that_all_its_panes_have(opened, tidy):
    score = np.random.default_rng(0).random(3000)
    opened(max_bins=128, pinned_thresholds=[0.3, 0.6]).update(score > 0.5, score, time=T0)
    monitor = opened(max_bins=64, pinned_thresholds=[0.6, 0.7])
    monitor.update(score > 0.5, score, time=T0 + HOUR)
    if tidy:
        monitor.upkeep()
    assert monitor.window(T0, T0 + HOUR) == counted(
        score > 0.5, score, None, 128, pinned_thresholds=[0.3, 0.6]
    )
    assert monitor.window(T0 + HOUR).pinned_thresholds == (0.6, 0.7)
    both = np.tile(score, 2)
    for window in (monitor.window(), monitor.window(T0, T0 + DAY)):
        assert window == counted(both > 0.5, both, None, 64, pinned_thresholds=[0.6])


def test_options_are_stored_and_the_pane_is_fixed(opened, tmp_path):
    with pytest.raises(ValueError, match="max_bins"):
        opened(max_bins=1)
    assert not list(tmp_path.iterdir())
    options = opened(pane="15m", retention="2w", pos_label="fraud").options
    assert (options["pane"], options["retention"], options["label_timeout"]) == (900, 14 * DAY, 90 * DAY)
    assert opened().options == options
    with pytest.raises(ValueError, match="this file has panes of 15m"):
        opened(pane="1h")
    assert opened(retention=None).options == {**options, "retention": None}


@on_both
def test_retention_follows_event_time_and_frees_slices(opened):
    monitor = opened(retention="2d", max_slices=4)
    for day in range(30):
        monitor.update(*B, time=T0 + day * DAY + 5 * HOUR, slices={"release": day}, batch_id=day)
    assert [step["start"] for step in monitor.history(every="1d")] == [T0 + day * DAY for day in (27, 28, 29)]
    assert monitor.update(*B, time=T0, batch_id=0) == 0
    assert nonzero(monitor) == {"labelled_rows": 90, "too_old_rows": 3}
    assert monitor.models()[0]["slices"] == {"release": ["27", "28", "29"]}


def test_retention_bounds_the_file(opened, clock, tmp_path):
    rng, sizes = np.random.default_rng(0), []
    for month in range(3):
        monitor = opened(retention="3d", label_timeout="2d")
        for day in range(12 * month, 12 * month + 12):
            clock.now += DAY
            ids = np.arange(2000) + 2000 * day
            monitor.log_predictions(ids, rng.random(2000), time=clock.now - DAY * rng.random(2000))
            monitor.log_labels(ids + 1000, rng.random(2000) < 0.5)
        monitor.close()
        sizes.append((tmp_path / "monitor.db").stat().st_size)
    assert sizes[2] < 1.1 * sizes[0]


@pytest.mark.parametrize(
    ("time", "message"),
    [("2099-01-01", "2099-01-01T00:00:00Z, more than a year ahead"), (T0 * 1000, "looks like milliseconds")],
)
def test_one_bad_timestamp_expires_nothing(opened, clock, time, message):
    monitor = opened(retention="7d")
    monitor.update(*B, time=T0)
    with pytest.raises(ValueError, match=f"time at row 1 is .*{message}"):
        monitor.update(*B, time=[T0, time, T0])
    assert nonzero(monitor) == {"labelled_rows": 3, "refused_timestamps": 1}
    monitor.update([0], [0.1], time=clock.now + 200 * DAY)
    monitor.upkeep()
    assert monitor.window(T0, T0 + DAY) == counted(*B)


@on_both
def test_threads_share_a_monitor(opened):
    rng, monitor = np.random.default_rng(0), opened()
    y, score = rng.random(4000) < 0.5, rng.random(4000)
    calls = []
    for ids in np.split(np.arange(4000), 40):
        calls += [(monitor.log_predictions, ids, score[ids]), (monitor.log_labels, ids, y[ids])] * 2
    calls += [(monitor.window,), (monitor.upkeep,), (monitor.history,)] * 10
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda index: calls[index][0](*calls[index][1:]), rng.permutation(len(calls))))
    assert monitor.window() == counted(y, score)


@on_both
@pytest.mark.parametrize("days", [0.9, 1.1])
def test_a_shortened_retention_warns_and_can_be_undone_for_a_day(opened, clock, days):
    monitor = opened(retention="180d")
    monitor.log_predictions(range(90), [0.5] * 90, time=T0 + np.arange(90) * DAY)
    with pytest.warns(UserWarning, match=r"from '180d' to '6m' \(m is minutes\).*retention='180d' brings"):
        monitor = opened(retention="6m")
    monitor.log_labels(range(90), [1] * 90)
    assert monitor.window().n_positive == 1
    clock.now += days * DAY
    monitor.compact()
    assert opened(retention="180d").window().n_positive == (90 if days < 1 else 1)


@on_both
def test_many_small_slices_share_parts_and_stay_apart(opened):
    rng, monitor = np.random.default_rng(0), opened(max_slices=600, max_bins=64)
    y, score, times = rng.random(60_000) < 0.3, rng.random(60_000), T0 + rng.random(60_000) * 2 * DAY
    shop = np.where(rng.random(60_000) < 0.2, 7, rng.integers(0, 600, 60_000))
    for rows in np.split(np.arange(60_000), 3):
        monitor.upkeep()
        monitor.update(y[rows], score[rows], time=times[rows], slices={"shop": shop[rows]})
    sizes = {each["slice"]["shop"]: each["n_positive"] for each in monitor.by_slice("shop", T0 + HOUR)}
    assert sizes == {str(at): n for at, n in enumerate(np.bincount(shop, y & (times >= T0 + HOUR)))}
    rows = np.isin(shop, [7, 8, 599])
    assert monitor.window(where={"shop": [7, 8, 599]}) == counted(y[rows], score[rows], None, 64)
    assert monitor.delete(where={"shop": [7, 8, 599]}) == rows.sum()
    assert monitor.window() == counted(y[~rows], score[~rows], None, 64)
    assert monitor.models()[0]["n_slices"] == 597


@pytest.mark.parametrize("hours", [1, 72])
def test_a_crowded_band_is_resolved_however_its_rows_were_stored(opened, hours):
    rng = np.random.default_rng(0)
    rank, in_band = rng.random(200_000), rng.random(200_000) < 0.95
    y, score = rng.random(200_000) < rank**4, np.where(in_band, 0.5 + 2e-4 * (rank - 0.5), rank)
    times, truth = T0 + np.linspace(0, hours * HOUR - 1, 200_000), average_precision_score(y, score)
    monitor = opened()
    for step, rows in enumerate(np.split(np.arange(200_000), 10)):
        monitor.update(y[rows], score[rows], time=times[rows], slices={"c": rows % 3})
        if step % 2 == 0:
            monitor.upkeep()
    for window in (
        monitor.window(),
        monitor.window(T0, T0 + 3 * DAY),
        monitor.window(where={"c": [0, 1, 2]}),
    ):
        lower, upper = window.average_precision_bounds()
        assert window == counted(y, score) and lower <= truth <= upper < lower + 0.02
    monitor = opened(adaptive=False)
    monitor.update(y, score, model="plain")
    assert monitor.window(model="plain").to_bytes() == counted(y, score).to_bytes()
