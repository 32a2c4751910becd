"""Dates written as numbers, and days in a time zone."""

from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streampr.monitor import Monitor


@pytest.mark.parametrize(
    "time", [20251026, 20251026.0, np.array([20251026, 20251101]), [1_700_000_000, 20251026], 202510]
)
def test_a_date_as_a_number_is_warned_of(time):
    with Monitor() as monitor, pytest.warns(UserWarning, match="looks like a date.*taken as 1970"):
        assert monitor.update([0, 1], [0.1, 0.9], time=time) == 2


@pytest.mark.parametrize("time", [2025102614, 202510261430, 20251026143000])
def test_a_date_and_hour_as_a_number_is_refused_as_such(time):
    with Monitor() as monitor, pytest.raises(ValueError, match="looks like a date"):
        monitor.log_predictions([1], [0.5], time=time)


def test_a_query_warns_of_a_date_as_a_number():
    with Monitor(pane="1s") as monitor, pytest.warns(UserWarning, match="start is 20251026, which looks"):
        monitor.report(20251026)


@pytest.mark.filterwarnings("error")
def test_seconds_that_only_pass_through_such_numbers_are_not():
    with Monitor() as monitor:
        assert monitor.update([0, 1] * 50, [0.1, 0.9] * 50, time=20251001 + np.arange(100)) == 100


def daily(monitor, *span, **options):
    return [step["n_predictions"] for step in monitor.history(*span, **{"every": "1d", **options})]


@pytest.fixture(scope="module")
def autumn():
    """A row every ten minutes, from 25 to 28 October 2025 in Berlin."""
    with Monitor() as monitor:
        times = np.datetime64("2025-10-24T22:00") + np.arange(438) * np.timedelta64(10, "m")
        monitor.update(np.arange(438) % 2, np.arange(438), time=times)
        yield monitor


@pytest.mark.parametrize(
    "span",
    [
        (),
        ("2025-10-25", "2025-10-28"),
        (np.datetime64("2025-10-25"), date(2025, 10, 28)),
        ("2025-10-25T00:00+02:00", "2025-10-28T00:00+01:00"),
        (None, "2025-10-28"),
    ],
)
@pytest.mark.parametrize("zone", ["Europe/Berlin", ZoneInfo("Europe/Berlin")])
def test_days_follow_the_zones_midnights(autumn, span, zone):
    assert daily(autumn, *span, timezone=zone) == [144, 150, 144]


def test_other_steps_and_ends_in_a_zone(autumn):
    berlin = {"timezone": "Europe/Berlin"}
    assert daily(autumn, "2025-10-25T12:00", "2025-10-27T06:00", **berlin) == [72, 150, 36]
    assert daily(autumn, "2025-10-25", every="2d", **berlin) == [294, 144]
    assert daily(autumn, "2025-10-26", "2025-10-27", every="1h", **berlin) == [6] * 25
    assert daily(autumn, timezone="UTC") == daily(autumn)


@pytest.mark.parametrize(
    ("zone", "words"),
    [
        ("Berlin", "does not know"),
        ("Europe", "does not know"),
        ("", "does not know"),
        (2, "pass a name"),
        ("Asia/Kolkata", "midnight in Asia/Kolkata is .* inside a pane"),
    ],
)
def test_a_zone_that_cannot_serve(autumn, zone, words):
    with pytest.raises((ValueError, TypeError), match=words):
        daily(autumn, timezone=zone)
