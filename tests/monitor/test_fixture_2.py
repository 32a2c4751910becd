"""A database of schema version 2, which every later release must open and go on with.

``python -m tests.monitor.test_fixture_2 FILE`` made it. It is never made again.
"""

import shutil
import sys

import numpy as np
import pytest

from streampr import MulticlassPRAccumulator, PRAccumulator
from streampr._accumulators import state_of
from streampr.monitor import Feed, Monitor, restore
from tests.monitor.common import DAY, T0, on_both
from tests.support import ROOT

ROWS = np.arange(600)
SCORE = 0.5 + (ROWS * 7919 % 1009 / 1009) ** 3 * np.where(ROWS % 10, 1e-4, 0.4)
Y, WEIGHT = ROWS * 31 % 100 < ROWS * 7919 % 1009 / 10, 1 + ROWS % 3
CLASSES, SCORES = ["cat", "dog", "eel"], [[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]


def counted(y, score, weight=None):
    counts = PRAccumulator(max_bins=256, pos_label="fraud")
    counts.update(np.where(y, "fraud", "ok"), score, weight)
    return counts


def make(path):
    with Monitor(path, max_bins=256, pos_label="fraud") as monitor:
        monitor._clock = lambda: T0 + DAY
        monitor.update(np.where(Y, "fraud", "ok"), SCORE, WEIGHT, time=T0, slices={"c": "DE"}, batch_id=1)
        monitor.log_predictions([1, "b", 3], SCORES, classes=CLASSES, time=T0, model="pets", task="pets")
        monitor.log_labels([1, "b"], ["cat", "cat"], task="pets", time=T0)
        monitor.log_predictions([1, 2], [0.9, 0.2], time=T0, model="v2", slices={"c": ["DE", "FR"]})
        monitor.log_labels([1, 2], ["ok", "ok"], sample_weight=[4, 1])
        monitor.log_labels([1], ["fraud"], sample_weight=10, time=T0 + 9)
        monitor.upkeep()
        monitor.add(counted(Y, SCORE), time=T0, model="added")
        Feed(monitor).count({"dropped": 3}, "first")
        monitor._storage.backend.compact()


@on_both
def test_it_holds_what_was_written_and_goes_on(opened, clock, database, tmp_path):
    fixture, clock.now = shutil.copy(ROOT / "tests" / "fixtures" / "monitor-2.db", tmp_path), T0 + 2 * DAY
    shutil.move(fixture, database) if database == tmp_path / "monitor.db" else restore(fixture, database)
    (monitor := opened()).verify()
    assert monitor.window(where={"c": "DE"}) == counted(Y, SCORE, WEIGHT)
    assert len(state_of(monitor.window()).learned)
    assert monitor.window(model="added") == counted(Y, SCORE)
    assert monitor.log_labels([1], ["ok"], time=T0) == monitor.update(["ok"], [0.5], batch_id=1) == 0
    assert monitor.window(model="v2") == counted([1, 0], [0.9, 0.2], [10, 1])
    monitor.log_labels(["b", 3], ["dog", "eel"], task="pets")
    expected = MulticlassPRAccumulator(classes=CLASSES, max_bins=256)
    expected.update(CLASSES, SCORES)
    assert monitor.window(model="pets") == expected and not Feed(monitor).count({"dropped": 3}, "first")
    with pytest.raises(ValueError, match="a third label"):
        monitor.log_labels([1], ["Fraud"])


if __name__ == "__main__":
    make(sys.argv[1])
