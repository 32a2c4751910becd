"""A database of schema version 1, which every later release must open and go on with.

``python -m tests.monitor.test_fixture FILE`` made it. It is never made again: a new schema gets a new file.
"""

import shutil
import sys

import numpy as np
import pytest

from streampr.monitor import OVERFLOW, AlertRule, Feed, Monitor
from tests.monitor.common import DAY, T0, counted, nonzero
from tests.support import ROOT

RULE = AlertRule(
    "recall", metric="recall", threshold=0.7, reference=(T0, T0 + DAY), model="v1", by="country", delay=0
)
ROWS = np.arange(600)
SCORE = (ROWS * 7919 % 1009 / 1009).astype(np.float32)
Y = ROWS * 31 % 100 < 100 * SCORE
IDS = [1, 2, 3, "a", "b", "ü"]
WAITING = [0.9, 0.8, 0.6, 0.5, 0.3, 0.1]


def make(path):
    options = {"max_bins": 64, "retention": "20d", "negative_after": "5d", "max_slices": 2, "alerts": [RULE]}
    with Monitor(path, **options) as monitor:
        monitor._clock = lambda: T0 + 30 * DAY
        monitor.update(Y, SCORE, time=T0, model="v1", slices={"country": "DE"})
        late = {"time": T0 + 29 * DAY, "model": "v1"}
        monitor.update(Y, SCORE / 2, **late, slices={"country": "DE"}, batch_id="part-17")
        monitor.update([1, 0], [0.5, 0.75], [0.5, 2], **late, slices={"country": ["FR", "IT"]})
        monitor.log_predictions(IDS[::2], WAITING[::2], time=T0 + 28 * DAY, model="v2")
        monitor.check_alerts()
        monitor.upkeep()
        monitor._clock = lambda: T0 + 36 * DAY
        monitor.log_predictions(IDS[1::2], WAITING[1::2], time=T0 + 29 * DAY, model="v2")
        monitor.log_labels([1, "a", "early", 99], [1, 0, 1, 0])
        Feed(monitor).advance("kafka/scores/0", None, 42)
        Feed(monitor).set_aside("kafka", "scores/0/7", "not JSON", b"\xff")


@pytest.fixture
def monitor(tmp_path):
    shutil.copy(ROOT / "tests" / "fixtures" / "monitor-1.db", tmp_path)
    with Monitor(tmp_path / "monitor-1.db", alerts=[RULE]) as monitor:
        monitor._clock = lambda: T0 + 37 * DAY
        monitor.verify()
        yield monitor


def test_it_holds_what_was_written(monitor):
    pinned = {"max_bins": 64, "pinned_thresholds": [0.7]}
    assert monitor.window(model="v1", where={"country": "DE"}) == counted(Y, SCORE / 2, **pinned)
    assert monitor.window(model="v1", where={"country": OVERFLOW}).n_negative == 2
    day = monitor.window(T0 + 29 * DAY, T0 + 30 * DAY, model="v1")
    assert (day.n_positive, day.n_negative) == (Y.sum() + 0.5, (~Y).sum() + 2)
    assert monitor.window(model="v2") == counted([1, 0, 0, 0], [0.9, 0.6, 0.5, 0.3], **pinned)
    assert nonzero(monitor) == {
        "predictions": 6,
        "labels": 4,
        "labelled_rows": 1202,
        "waiting_predictions": 2,
        "orphan_labels": 2,
        "assumed_negatives": 3,
        "overflow_rows": 1,
        "set_aside_messages": 1,
    }
    assert [(event["slice"], event["state"]) for event in monitor.alert_events()] == [
        ({"country": "DE"}, "firing")
    ]
    assert Feed(monitor).positions() == {"kafka/scores/0": 42}
    assert Feed(monitor).messages_set_aside()[0]["payload"] == b"\xff"


def test_it_goes_on(monitor):
    assert monitor.update([1], [0.5], model="v1", batch_id="part-17") == 0
    assert monitor.check_alerts(T0 + 30 * DAY) == []
    assert monitor.alerts()[0]["limit"] == pytest.approx((SCORE[Y] >= 0.7).mean())
    monitor.log_labels(IDS, [1, 0, 1, 1, 0, 1])
    monitor.log_predictions(["early"], [0.4], model="v2")
    expected = counted([1, 0, 1, 1, 0, 1, 1], [*WAITING, 0.4], max_bins=64, pinned_thresholds=[0.7])
    assert monitor.window(model="v2") == expected
    monitor._clock = lambda: T0 + 200 * DAY
    assert monitor.counters()["expired_labels"] == 1


if __name__ == "__main__":
    make(sys.argv[1])
