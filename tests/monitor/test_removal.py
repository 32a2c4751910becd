"""Deleting, forgetting, compacting, and restoring backups."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from streampr import InputError
from streampr.monitor import AlertRule, Feed, Monitor, StoreDamagedError, StoreLockedError, restore
from tests.monitor import writer
from tests.monitor.common import DAY, T0, counted, nonzero, on_both

B = [1, 0, 1], [0.9, 0.6, 0.3]


@on_both
def test_a_deleted_model_leaves_nothing_and_can_be_logged_anew(opened):
    monitor = opened()
    for model in ("v1", "v2"):
        monitor.log_predictions("abc", 0.5, time=T0, model=model, slices={"c": "x"})
        monitor.update(*B, time=T0, model=model, batch_id=1)
    for arguments in [{}, {"where": {"typo": "x"}}, {"start": T0 + 1}, {"start": T0 + DAY, "end": T0}]:
        with pytest.raises(InputError):
            monitor.delete(**arguments)
    assert monitor.delete(model="v3") == 0 and monitor.delete(model="v1") == 4
    monitor = opened()
    assert [each["model"] for each in monitor.models()] == ["v2"]
    assert monitor.update(*B, time=T0, model="v3", batch_id=1) == 3
    monitor.log_labels("abc", 1)
    assert monitor.window(model="v3") == counted(*B) and monitor.window(model="v2").n_positive == 3
    assert monitor.counters()["waiting_predictions"] == 0
    monitor.verify()


@on_both
def test_a_deleted_period_takes_only_the_batches_wholly_in_it_again(opened):
    monitor = opened()
    times = {"inside": T0 + DAY, "across": [T0, T0, T0 + DAY]}
    for name, time in times.items():
        monitor.update(*B, time=time, batch_id=name)
    assert monitor.delete(start=T0 + DAY) == 4 and monitor.models()[0]["end"] == T0 + 3600
    assert [monitor.update(*B, time=time, batch_id=name) for name, time in times.items()] == [3, 0]


@on_both
def test_forgotten_ids_are_nowhere_after_compact(opened, database, request):
    monitor, secret = opened(), ["ann@example.org", "zoë-7731", 8_123_456_789_012]
    ids = [*secret, *(f"user-{number}" for number in range(2000))]
    for task in ("default", "churn"):
        monitor.log_predictions(ids, np.linspace(0, 1, len(ids)), time=T0, model=task, task=task)
        monitor.log_labels(ids[1:], [1] * (len(ids) - 1), task=task)
    Feed(monitor).set_aside("kafka", "t/0/1", "ids is 'ann@example.org'", b'{"id": "zo\\u00eb-7731"}')
    Feed(monitor).set_aside("kafka", "t/0/2", "not JSON", b"{")
    before = monitor.window()

    def on_disk():
        if isinstance(database, Path):
            files = list(database.parent.iterdir())
        else:
            server = request.getfixturevalue("postgres")
            with server.psycopg.connect(database, autocommit=True) as connection:
                connection.execute("CHECKPOINT")
            files = list(Path(server.data, "base").rglob("*/[0-9]*"))
        data = b"".join(file.read_bytes() for file in files)
        spellings = [
            *(str(each).encode() for each in secret),
            *(secret[2].to_bytes(6, e) for e in ("big", "little")),
        ]
        return [each for each in spellings if each in data]

    assert len(on_disk()) >= 3
    assert monitor.forget([*secret, "stranger"]) == 3
    monitor.compact()
    assert on_disk() == [] and monitor.window() == before and monitor.report()["final"]
    assert [each["payload"] for each in Feed(monitor).messages_set_aside()] == [b"{", b""]
    monitor.verify()


def test_compact_gives_the_room_back(opened, database):
    monitor = opened()
    monitor.log_predictions(range(50_000), np.arange(50_000.0))
    monitor.compact()
    size = database.stat().st_size
    monitor.delete(model="default")
    monitor.compact()
    assert sum(file.stat().st_size for file in database.parent.iterdir()) < size / 10


@on_both
def test_a_backup_goes_to_any_database_and_back_whole(opened, database, tmp_path):
    calls, rule = list(writer.calls(rows=100))[:22], AlertRule("ap", floor=0.9, min_positives=1, window="6h")
    with Monitor(alerts=[rule], **writer.OPTIONS) as original:
        for call in calls[:13]:
            call(original)
        original.log_labels([5, "late"], [1, 0], sample_weight=3, time=T0)
        [event] = original.check_alerts(1.7e9 + DAY)
        Feed(original).advance("kafka/t/0", None, 7)
        original.backup(tmp_path / "first.db")
        opened().update(*B, model="replaced")
        opened().close()
        restore(tmp_path / "first.db", database)
        with Monitor(database, read_only=True) as reader:
            reader.backup(tmp_path / "second.db")
        with Monitor(database) as there, Monitor(tmp_path / "second.db") as back:
            for monitor in (original, there, back):
                for call in calls:
                    call(monitor)
                assert monitor.log_labels([5, "late"], [0, 1], time=T0 - 1) == 0
                assert writer.contents(monitor) == writer.contents(original) and len(monitor.models()) == 1
                assert monitor.alert_events() == [event] and Feed(monitor).positions() == {"kafka/t/0": 7}
                monitor.verify()
            assert there.check_alerts()[0]["id"] > 10**12


@on_both
def test_an_open_monitor_is_restored_all_or_nothing(opened, tmp_path):
    monitor, reader = opened(), opened(read_only=True)
    monitor.update(*B, time=T0)
    monitor.backup(tmp_path / "backup.db")
    monitor.update(*B, time=T0, model="later")
    damaged = (tmp_path / "backup.db").read_bytes().replace(np.float64(0.9).tobytes(), bytes(8))
    (tmp_path / "damaged.db").write_bytes(damaged)
    with pytest.raises(StoreDamagedError, match="damaged.db"):
        Feed(monitor).restore(tmp_path / "damaged.db")
    assert len(reader.models()) == 2
    Feed(monitor).restore(tmp_path / "backup.db")
    assert len(reader.models()) == 1 and nonzero(monitor) == {"labelled_rows": 3}


def test_restore_after_a_crash_heeds_no_stale_wal_and_keeps_a_damaged_file(opened, database, tmp_path):
    monitor, backup, crashed = opened(), tmp_path / "backup.db", tmp_path / "crashed.db"
    monitor.update(*B)
    monitor.backup(backup)
    monitor.log_predictions(range(5000), np.arange(5000.0))
    with pytest.raises(StoreLockedError):
        restore(backup, database)
    for damage in (False, True):
        for suffix in ("", "-wal", "-lock"):
            shutil.copy(f"{database}{suffix}", f"{crashed}{suffix}")
        if damage:
            wal = Path(f"{crashed}-wal")
            crashed.write_bytes(b"noise" * 1000)
            wal.write_bytes(wal.read_bytes()[:20])
        restore(backup, crashed)
        with Monitor(crashed) as restored:
            assert nonzero(restored) == {"labelled_rows": 3}
        assert bool(list(tmp_path.glob("crashed.db.damaged-*"))) == damage
    (tmp_path / "rows.csv").write_text("id,label\n" * 100)
    with pytest.raises(StoreDamagedError):
        restore(backup, tmp_path / "rows.csv")
    with pytest.raises(InputError, match="the database itself"):
        restore(backup, backup)


def test_an_empty_value_of_a_misspelt_slice_deletes_nothing(opened):
    monitor = opened()
    monitor.update([0, 1], [0.1, 0.2])
    with pytest.raises(ValueError, match="no slice named 'contry'"):
        monitor.delete(where={"contry": ""})
    assert monitor.report()["n_labelled"] == 2
