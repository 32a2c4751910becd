"""From schema 1 to schema 2.

``python -m tests.monitor.test_upgrade FILE`` made the fixture, with the last release of schema 1.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from uuid import UUID

import pytest

from streampr.monitor import Monitor
from tests.monitor.common import DAY, T0, counted, nonzero, on_both
from tests.support import ROOT, need

FIXTURES = ROOT / "tests" / "fixtures"
UUIDS = [UUID(bytes=bytes(range(start, start + 48, 3))) for start in range(110, 116)]
TEXTS, SCORES = list(map(str, UUIDS)), [0.9, 0.8, 0.7, 0.4, 0.3, 0.2]


def make(path):
    arrow = need("pyarrow")
    ids = arrow.array([each.bytes for each in UUIDS], arrow.uuid())
    with Monitor(path, label_timeout="36500d") as monitor:
        monitor._clock = lambda: T0
        monitor.log_predictions(ids[:4], SCORES[:4])
        monitor.log_predictions(TEXTS[4:5], SCORES[4:5])
        monitor.log_predictions(TEXTS[1:2], SCORES[1:2], model="v2")
        monitor.log_labels(TEXTS[:1], [1])
        monitor.log_labels(ids.take([1, 4, 5]), [0, 0, 1])
        assert monitor.window().n_bins == 1


def version(path):
    with closing(sqlite3.connect(path)) as file:
        return file.execute("PRAGMA user_version").fetchone()[0]


def check_uuids(monitor):
    monitor.verify()
    assert (
        monitor.window() == counted([1, 0, 0], [0.9, 0.8, 0.3]) and monitor.window(model="v2").n_negative == 1
    )
    assert nonzero(monitor) == {"predictions": 6, "labels": 4, "waiting_predictions": 2, "orphan_labels": 1}
    assert monitor.log_predictions(TEXTS, SCORES, time=T0) == 1
    assert monitor.log_labels([each.bytes for each in UUIDS], [1, 0, 1, 0, 0, 1], time=T0) == 2
    assert monitor.window().average_precision() == pytest.approx(13 / 18)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_before_any_statement_leaves_the_old_file_or_the_new(tmp_path):
    connect, path, seen = sqlite3.connect, tmp_path / "monitor.db", set()
    for last in itertools.count():
        for file in tmp_path.iterdir():
            file.unlink()
        shutil.copy(FIXTURES / "monitor-1-uuids.db", path)
        if not (child := os.fork()):
            writes = itertools.count()

            def trace(sql, last=last, writes=writes):
                if (not sql.startswith(("SELECT", "PRAGMA")) or "user_version =" in sql) and next(
                    writes
                ) == last:
                    os.kill(os.getpid(), signal.SIGKILL)

            def traced(*arguments, trace=trace, **options):
                connection = connect(*arguments, **options)
                connection.execute("PRAGMA cache_spill = 1")  # so that half-done work reaches the disk
                connection.set_trace_callback(trace)
                return connection

            try:
                sqlite3.connect = traced
                Monitor(path).counters()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        seen.add((status, version(path)))
        with Monitor(path) as monitor:
            check_uuids(monitor)
        if not status:
            break
    assert seen == {(signal.SIGKILL, 1), (signal.SIGKILL, 2), (0, 2)} and last > 20


def test_a_reader_leaves_an_old_file_as_it_is_and_follows_its_upgrade(tmp_path):
    path = shutil.copy(FIXTURES / "monitor-1-uuids.db", tmp_path)
    with Monitor(path, read_only=True) as reader:
        reader.verify()
        assert reader.window() == counted([0], [0.8]) and reader.counters()["orphan_labels"] == 3
        assert version(path) == 1
        Monitor(path).close()
        assert reader.window().n_bins == 3


def test_a_model_with_classes_cannot_take_the_task_of_an_old_model(tmp_path):
    with Monitor(shutil.copy(FIXTURES / "monitor-1-uuids.db", tmp_path)) as monitor:
        with pytest.raises(ValueError, match="give this one a task= of its own"):
            monitor.log_predictions([1], [[0.1, 0.2, 0.7]], classes=["a", "b", "c"], model="router")
        check_uuids(monitor)


def test_an_old_model_that_takes_a_task_is_told_of_its_waiting_predictions(tmp_path):
    with Monitor(shutil.copy(FIXTURES / "monitor-1-uuids.db", tmp_path)) as monitor:
        with pytest.warns(UserWarning, match="2 of its earlier predictions wait"):
            monitor.log_predictions([1], [0.5], task="fraud")
        monitor.log_labels(TEXTS[2:4], [1, 0])
        monitor.log_labels([1], [1], task="fraud")
        assert monitor.report()["label_coverage"] == 1


@on_both
def test_an_old_backup_is_restored(opened, clock, database, tmp_path):
    from streampr.monitor import restore

    clock.now = T0 + DAY
    restore(backup := shutil.copy(FIXTURES / "monitor-1-uuids.db", tmp_path), database)
    check_uuids(opened())
    assert not list(tmp_path.glob("*uuids.db-*")) and version(backup) == 1


if __name__ == "__main__":
    make(sys.argv[1])
