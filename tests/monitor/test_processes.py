"""Other processes and other users: the writer's lock, forks, and readers that may not write."""

import inspect
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import pytest

from streampr.monitor import AlertRule, Feed, Monitor, StoreError
from tests.monitor.common import counted

B = [1, 0, 1], [0.9, 0.6, 0.3]
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and locks of descriptors"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


def in_a_child(work):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("second", "says"),
    [
        ("from streampr.monitor import Monitor; Monitor(path).close()", "StoreLockedError"),
        ("from streampr.monitor import Monitor; Monitor(path, read_only=True).close()", ""),
        ("import sqlite3; db = sqlite3.connect(path); db.execute('SELECT 1 FROM notes'); db.close()", ""),
    ],
    ids=["writer", "reader", "sqlite"],
)
def test_copying_the_folder_loses_neither_the_lock_nor_rows(tmp_path, second, says):
    path = tmp_path / "live" / "monitor.db"
    path.parent.mkdir()

    def write_and_die():
        monitor = Monitor(path)
        monitor.update(*B)
        shutil.copytree(path.parent, tmp_path / "copy")
        ran = subprocess.run([sys.executable, "-c", f"path = {str(path)!r}; {second}"], capture_output=True)
        assert says.encode() in ran.stderr and bool(ran.returncode) == bool(says)
        monitor.update([1] * 100, [0.5] * 100)
        os._exit(0)

    in_a_child(write_and_die)
    with Monitor(path) as monitor:
        assert monitor.window().n_positive == 102


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_child_forked_during_a_call_gets_an_error_and_harms_nothing(tmp_path, in_memory):
    monitor, inside, forked = (
        Monitor(None if in_memory else tmp_path / "m.db"),
        *map(threading.Semaphore, (0, 0)),
    )

    def write():
        with Feed(monitor).transaction():
            monitor.update(*B)
            inside.release()
            forked.acquire()

    def use():
        for call in (monitor.window, monitor.counters, monitor.upkeep, lambda: monitor.update(*B)):
            with pytest.raises(StoreError, match="open it after forking"):
                call()
        monitor.close()

    (thread := threading.Thread(target=write)).start()
    inside.acquire()
    try:
        in_a_child(use)
    finally:
        forked.release()
        thread.join()
    assert monitor.window() == counted(*B)


def test_a_forked_child_does_not_keep_the_lock(tmp_path):
    monitor, (wait, done) = Monitor(tmp_path / "monitor.db"), os.pipe()
    if not (child := os.fork()):
        os.read(wait, 1)
        os._exit(0)
    try:
        monitor.close()
        Monitor(tmp_path / "monitor.db").close()
    finally:
        os.write(done, b"x")
        os.waitpid(child, 0)


@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_reader_that_may_not_write_opens_a_backup_and_leaves_no_files(folder_mode):
    with tempfile.TemporaryDirectory() as name, Monitor() as monitor:
        path = Path(name, "backup.db")
        monitor.update(*B)
        monitor.backup(path)
        expected = monitor.window()
        with Monitor(path) as writer:  # which leaves it in WAL mode
            assert writer.window() == expected
        before = sorted(os.listdir(name))
        path.chmod(0o444)
        os.chmod(name, folder_mode)

        def read():
            if os.geteuid() == 0:
                os.setuid(65534)
            with Monitor(path, read_only=True) as reader:
                assert reader.window() == expected

        in_a_child(read)
        assert sorted(os.listdir(name)) == before


def test_the_classes_have_source_and_a_rule_is_pickled_under_a_public_name():
    assert all(inspect.getsource(each) for each in (Monitor, AlertRule, StoreError))
    data = pickle.dumps(rule := AlertRule("ap", floor=0.5, by="country"))
    assert pickle.loads(data) == rule and b"._" not in data
