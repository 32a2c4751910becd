"""Killed processes, full disks, second writers, damaged files, and transactions."""

import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from streampr.monitor import (
    Feed,
    Monitor,
    StoreDamagedError,
    StoreError,
    StoreFullError,
    StoreLockedError,
    _tiles,
)
from tests.monitor import writer
from tests.monitor.common import DAY, T0, counted, nonzero, on_both
from tests.support import ROOT

B = [1, 0, 1], [0.9, 0.6, 0.3]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")


def start_writer(path, *arguments):
    command = [sys.executable, "-m", "tests.monitor.writer", str(path), *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def prefixes():
    """What a monitor holds before the first call, and after each."""
    with Monitor(**writer.OPTIONS) as monitor:
        states = [writer.contents(monitor)]
        for call in writer.calls():
            call(monitor)
            states.append(writer.contents(monitor))
    return states


def test_kill_9_loses_no_returned_call_and_a_replay_gives_the_same_counts(tmp_path, prefixes):
    path, rng, acknowledged = tmp_path / "killed.db", random.Random(0), 0
    for attempt in range(5):
        with start_writer(path) as process:
            # Each run replays from the start, and dies a little further on, in the middle of a call.
            for _ in range(1 + 7 * attempt):
                done = int(process.stdout.readline())
            time.sleep(rng.random() * 0.02)
            process.kill()
            acknowledged = max(acknowledged, done, *map(int, process.stdout.read().split()))
        with Monitor(path) as monitor:
            monitor.verify()
            assert writer.contents(monitor) in prefixes[acknowledged : acknowledged + 2]
    with start_writer(path) as process:
        process.communicate()
    with Monitor(path) as monitor:
        assert writer.contents(monitor) == prefixes[-1]


@posix
@pytest.mark.parametrize("limit", [300_000, 1_500_000])
def test_a_file_that_cannot_grow_gives_a_clear_error_and_the_monitor_goes_on(tmp_path, prefixes, limit):
    with start_writer(tmp_path / "full.db", limit) as process:
        lines = process.communicate()[0].splitlines()
    [message] = [line for line in lines if not line.isdigit()]
    assert "full.db: the disk is full" in message and process.returncode == 0
    with Monitor(tmp_path / "full.db") as monitor:
        assert writer.contents(monitor) == prefixes[-1]


def test_every_commit_waits_for_the_disk_and_only_large_calls_lengthen_the_wal(tmp_path, monkeypatch):
    monkeypatch.undo()
    with Monitor(tmp_path / "monitor.db") as monitor:
        for rows, pages in [(5000, 16_000), (5, 1000)]:
            monitor.log_predictions(range(rows), np.zeros(rows), model=f"of {rows}")
            with monitor._storage.writing() as view:
                pragmas = [
                    view.session.value(f"PRAGMA {name}") for name in ("synchronous", "wal_autocheckpoint")
                ]
            assert pragmas == [2, pages]


def test_queries_work_on_a_full_disk_although_timeouts_are_due(opened, clock):
    monitor = opened(negative_after="1d")
    monitor.update(*B)
    monitor.log_predictions(range(5000), np.arange(5000.0))
    with monitor._storage.writing() as view:
        database = view.session
    database.execute(f"PRAGMA max_page_count = {database.value('PRAGMA page_count')}")
    clock.now += DAY
    with pytest.raises(StoreFullError, match="make room"):
        monitor.update(*B)
    assert monitor.window() == counted(*B)
    database.execute("PRAGMA max_page_count = 1000000")
    assert monitor.window().n_negative == 5001


def test_a_second_writer_is_refused_and_a_reader_is_not(opened, tmp_path):
    monitor = opened()
    (tmp_path / "link.db").symlink_to(tmp_path / "monitor.db")
    with pytest.raises(StoreLockedError, match="another writer.*read_only=True"):
        Monitor(tmp_path / "link.db", pinned_thresholds=[0.5])
    code = f"from streampr.monitor import Monitor; Monitor({str(tmp_path / 'monitor.db')!r})"
    assert (
        "StoreLockedError"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
    reader = opened(read_only=True)
    for model in ("v1", "v2"):
        monitor.update(*B, model=model, slices={"c": model})
        assert reader.window(model=model, where={"c": model}) == counted(*B)
        monitor.upkeep()
    with pytest.raises(StoreError, match="read_only=True"):
        reader.update(*B)
    monitor.close()
    with pytest.raises(StoreError, match="is closed"):
        monitor.window()
    assert opened().window(model="v2") == reader.window(model="v2")


def test_a_monitor_that_is_dropped_lets_go_of_its_file(tmp_path):
    Monitor(tmp_path / "monitor.db").update(*B)
    assert Monitor(tmp_path / "monitor.db").window() == counted(*B)


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "rows.csv").write_text("id,label\n" * 100)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE users (name)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        with pytest.raises(StoreDamagedError, match="not a streampr monitor"):
            Monitor(path)
    for path, options, message in [
        (tmp_path, {}, "is a folder"),
        (tmp_path / "no" / "such.db", {}, "folder does not exist"),
        (tmp_path / "such.db", {"read_only": True}, "does not exist"),
    ]:
        with pytest.raises(StoreError, match=message):
            Monitor(path, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_later_schema_asks_for_an_upgrade(opened, tmp_path):
    opened().close()
    with closing(sqlite3.connect(tmp_path / "monitor.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(StoreError, match="schema version 3.*upgrade streampr"):
        opened()


def test_damage_gives_an_error_or_the_right_answer(tmp_path):
    calls = list(writer.calls(rows=150))[:12]
    with Monitor(tmp_path / "sound.db", **writer.OPTIONS) as monitor:
        for number, call in enumerate(calls[:-2]):
            call(monitor)
            if number == 6:
                monitor.upkeep()
        monitor.backup(tmp_path / "copy.db")
        for call in calls:
            call(monitor)
        expected = writer.contents(monitor)
    sound, rng, refused = (tmp_path / "copy.db").read_bytes(), random.Random(0), 0
    for attempt in range(100):
        data, at = bytearray(sound), rng.randrange(1, len(sound))
        if attempt % 10 == 0:
            del data[at:]
        else:
            size = min(rng.choice([1, 1, 40, 4096]), len(data) - at)
            data[at : at + size] = bytes(byte ^ rng.randrange(1, 256) for byte in data[at : at + size])
        path = tmp_path / "damaged" / "monitor.db"
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        path.write_bytes(data)
        try:
            with Monitor(path) as monitor:
                for call in calls:
                    call(monitor)
                assert writer.contents(monitor) == expected, (attempt, at)
        except StoreDamagedError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 33


@pytest.mark.parametrize("table", ["journal", "parts"])
def test_a_changed_byte_in_a_pane_is_noticed_on_reading(opened, tmp_path, table):
    monitor = opened()
    monitor.update(*B, time=T0)
    if table == "parts":
        monitor.upkeep()
    monitor.close()
    path = tmp_path / "monitor.db"
    path.write_bytes(path.read_bytes().replace(np.float64(0.9).tobytes(), np.float64(0.1).tobytes()))
    with pytest.raises(StoreDamagedError, match="checksum"):
        opened()
    reader = opened(read_only=True)
    assert reader.counters()["labelled_rows"] == 3
    with pytest.raises(StoreDamagedError, match="checksum"):
        reader.window()


def test_a_backup_replaces_no_file(opened, tmp_path):
    with pytest.raises(FileExistsError):
        opened().backup(tmp_path / "monitor.db")


@on_both
def test_an_interrupt_in_the_middle_of_a_call_leaves_nothing(opened, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monitor = opened()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_tiles.Tiles, "append", interrupt)
        monitor.log_predictions([1, 2, 3], B[1], model="v2", slices={"c": "x"})
    assert monitor.models() == [] and nonzero(monitor) == {}
    assert monitor.log_predictions([1, 2, 3], B[1], model="v2") == 3


@on_both
def test_a_source_commits_its_position_with_its_rows(opened):
    monitor = opened()
    with pytest.raises(RuntimeError), Feed(monitor).transaction():
        monitor.update(*B, model="undone")
        Feed(monitor).advance("kafka/t/0", None, 1)
        raise RuntimeError
    with Feed(monitor).transaction():
        monitor.update(*B)
        with pytest.raises(ValueError):
            monitor.update([1, 1], [0.5, 0.5], [9e306, 9e306], model="refused")
        Feed(monitor).set_aside("kafka", "t/0/1", "too heavy", b"\xff")
        Feed(monitor).advance("kafka/t/1", None, 2)
    monitor = opened()
    assert [each["model"] for each in monitor.models()] == ["default"] and monitor.window() == counted(*B)
    assert Feed(monitor).positions("kafka/") == {"kafka/t/1": 2}
    assert [each["payload"] for each in Feed(monitor).messages_set_aside()] == [b"\xff"]
