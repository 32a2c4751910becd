"""Dates written as numbers, and days in a time zone."""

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
