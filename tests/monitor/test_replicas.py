"""Readers beside writers, and several writers on PostgreSQL."""

import random
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from streampr import InputError
from streampr.monitor import AlertRule, Feed, Monitor, StoreError, _tiles
from tests.monitor import replica
from tests.monitor.common import DAY, HOUR, T0, counted, on_both
from tests.oracle import average_precision_score
from tests.postgres import PASSWORD
from tests.support import ROOT

B = [1, 0, 1], [0.9, 0.6, 0.3]


@pytest.fixture
def replicas(postgres):
    """Four monitors that started together on an empty database."""
    url, rule = postgres.new_url(), AlertRule("ap", floor=0.9, min_positives=1, window="1h")
    monitors = at_once([lambda: Monitor(url, alerts=[rule])] * 4)
    yield monitors
    for monitor in monitors:
        monitor.close()


def at_once(calls):
    start = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (start.wait(), call())[1], calls))


@on_both
def test_readers_and_writers_do_not_wait_for_each_other(opened, clock):
    monitor = opened(negative_after="1d")
    monitor.log_predictions([1], [0.5], time=T0)
    with ThreadPoolExecutor(1) as other:
        with Feed(monitor).transaction():
            monitor.update(*B, time=T0, model="new")
            clock.now += DAY  # a timeout is due, which the reader must leave to a writer
            assert other.submit(monitor.counters).result(20)["labelled_rows"] == 0
        with monitor._storage.snapshot(None) as view:
            other.submit(lambda: (monitor.update(*B, time=T0, model="new"), monitor.upkeep())).result(20)
            [total] = view.panes.read(view.catalog.find("new"), [[0]], [(0, 10**6)])
            assert total.coverage().predictions == 3
    assert monitor.report(model="new")["n_predictions"] == 6


def test_killed_writers_and_a_crash_of_the_server_leave_the_counts_of_the_rows(postgres):
    url, rng = postgres.new_url(), random.Random(0)
    crashed = threading.Event()

    def supervise(writer):
        done = 0
        for last in (random.Random(writer).randrange(6, 30), None):
            command = [sys.executable, "-m", "tests.monitor.replica", url, str(writer), str(max(done - 2, 0))]
            with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
                for done in map(int, process.stdout):
                    if writer == 0 and done > 15 and not crashed.is_set():
                        crashed.set()
                        postgres.crash()
                        postgres.start()
                    if last and done >= last:
                        time.sleep(rng.random() * 0.03)
                        process.kill()
                        break
        return process.returncode

    assert at_once([lambda writer=writer: supervise(writer) for writer in range(4)]) == [0] * 4
    _, y, score, _, shop = replica.rows()
    with Monitor(url) as monitor:
        monitor.verify()
        for model in ("v0", "v1", "v2"):
            window = monitor.window(model=model)
            assert window == counted(y, score, max_bins=None)
            assert window.average_precision() == pytest.approx(average_precision_score(y, score), abs=1e-12)
        assert monitor.window(model="v1", where={"shop": 7}) == counted(
            y[shop == 7], score[shop == 7], max_bins=None
        )
        expected = {"predictions": 4800, "labels": 2400, "labelled_rows": 2400, "waiting_predictions": 0}
        assert {**expected, "orphan_labels": 0}.items() <= monitor.counters().items() and crashed.is_set()


@pytest.mark.filterwarnings("ignore:this call changed")
def test_every_snapshot_adds_up_while_replicas_write_time_out_and_delete(postgres, clock, monkeypatch):
    monkeypatch.setattr(_tiles, "_JOURNAL_ENTRIES", 300)
    url, options = (
        postgres.new_url(),
        {"negative_after": "1d", "label_timeout": "3d", "max_bins": 64, "max_slices": 9},
    )

    def work(seed):
        rng = np.random.default_rng(seed)
        with Monitor(url, **options) as monitor:
            monitor._clock = clock
            for _ in range(25):
                clock.now += 3 * HOUR
                ids, action, name = rng.integers(0, 600, 80), rng.random(), f"v{rng.integers(3)}"
                if action < 0.45:
                    origin = {"time": T0 + rng.random(80) * DAY, "slices": {"c": rng.integers(0, 12, 80)}}
                    monitor.log_predictions(ids, rng.random(80), model=name, **origin)
                elif action < 0.92:
                    monitor.log_labels(ids, rng.random(80) < 0.5, sample_weight=rng.choice([1, 2]))
                else:
                    monitor.delete(model=name) if action < 0.96 else monitor.forget(ids)
                with monitor._storage.snapshot(None) as view:
                    rows = 0
                    for model in view.catalog.models.values():
                        [total] = view.panes.read(model, [[0]], [(0, 10**6)])
                        assert total.coverage().waiting == view.catalog.labelling(model).waiting
                        assert total.labelled().total() >= total.coverage().labelled
                        rows += total.coverage().predictions
                    counters = view.catalog.counters()
                    assert rows == counters["predictions"] - counters["deleted_rows"]
            monitor.verify()

    at_once([lambda seed=seed: work(seed) for seed in range(4)])
    with Monitor(url) as monitor:  # on the real clock, by which everything has timed out
        assert monitor.counters()["waiting_predictions"] == monitor.counters()["orphan_labels"] == 0


def test_a_label_that_comes_while_its_prediction_is_uncommitted_meets_it(replicas):
    first, second = replicas[:2]
    first.log_predictions([0], [0.1], time=T0)
    with ThreadPoolExecutor(1) as other:
        with Feed(first).transaction():
            first.log_predictions([1, 2, 3], B[1], time=T0)
            assert other.submit(second.log_predictions, [9], [0.5], time=T0).result(20) == 1
            labels = other.submit(second.log_labels, [1, 2, 3, 4], [*B[0], 1])
            time.sleep(0.2)
            assert not labels.done()
        assert labels.result(20) == 4
    assert first.window() == counted(*B) and first.counters()["orphan_labels"] == 1
    first.verify()


def test_each_alert_change_and_each_message_counts_once(replicas):
    def consume(monitor):
        feed = Feed(monitor)
        while (offset := feed.positions().get("kafka/t/0")) != 20:
            with feed.transaction():
                if feed.advance("kafka/t/0", offset, (offset or 0) + 1):
                    monitor.update([0, 1, 0], B[1], time=T0)
        feed.count({"dropped": 2}, "batch")
        return monitor.check_alerts(T0 + 3600)

    [event] = sum(at_once([lambda monitor=monitor: consume(monitor) for monitor in replicas]), [])
    assert replicas[0].alert_events() == [event] and replicas[1].window().n_positive == 20
    assert Feed(replicas[2]).counts() == {"dropped": 2}


def test_one_replica_leads_until_it_resigns_or_ends(replicas):
    feeds = [Feed(monitor) for monitor in replicas]
    assert [feed.leads("webhook") for feed in feeds * 2] == [True, False, False, False] * 2
    feeds[0].resign("webhook")
    assert feeds[1].leads("webhook") and feeds[2].leads("kafka")
    replicas[1].close()
    deadline = time.monotonic() + 20
    while not feeds[3].leads("webhook"):
        assert time.monotonic() < deadline


def test_the_password_is_in_no_error(postgres, replicas):
    place = f"127.0.0.1:{postgres.port}"
    assert repr(replicas[0]) == f"<Monitor of 'postgresql://monitor@{place}/postgres'>"
    for url in [
        postgres.url.replace("s3cr3t", "s3cr3t!"),
        postgres.url + "_missing",
        Path(postgres.url + "_missing"),
        postgres.url + "?sslmode=s3cr3t%2Fp%40ss&nonsense=1",
        postgres.url.replace("postgresql", "mysql"),
        f"postgresql://monitor:{PASSWORD}@{place}/postgres",
        f"postgresql://monitor:s3cr3t%zz@{place}/postgres",
        f"postgresql://{place}/missing?user=monitor&password=s3cr3t",
        "host=127.0.0.1 password=s3cr3t",
    ]:
        with pytest.raises((StoreError, InputError)) as raised:
            Monitor(url)
        assert "s3cr3t" not in "".join(traceback.format_exception(raised.value))
        assert raised.value.__context__ is None
    with pytest.raises(InputError, match="a database's URL: are"):
        replicas[0].backup(postgres.url)
