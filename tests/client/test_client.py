"""The client against the real service, and against servers on loopback that misbehave."""

import datetime
import http.server
import inspect
import json
import logging
import pickle
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr import InputError
from streampr.monitor import Monitor
from tests.measures import samples
from tests.server.harness import MARCH, ODD_NAMES, eventually, free_port, in_process, scored_rows
from tests.support import need

Client = need("streampr.client").Client
filled = partial(samples.filled, max_bins=4096)


@pytest.fixture(scope="module")
def service():
    with in_process() as running:
        yield running


@pytest.fixture
def client(service):
    with Client(service.url) as opened:
        yield opened


def window(service, model, **params):
    return streampr.from_bytes(service.http.get("/v1/state", params={"model": model, **params}).content)


def drops(client):
    return {reason: rows for reason, rows in client.counters()["drops"].items() if rows}


@contextmanager
def scripted(answer):
    """A server that answers ``answer(path, body)``: a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, headers, body = answer(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def passed_on(service, path, body):
    response = service.http.post(path, content=body, headers={"Content-Type": "application/json"})
    return response.status_code, {}, response.content


def test_the_service_counts_what_a_monitor_would(service, client):
    y, scores = scored_rows(12_000)
    ids, day = np.arange(12_000) + 10**6, datetime.datetime(2024, 3, 1)
    countries = pd.Series(np.resize(np.array([*ODD_NAMES, None], object), 12_000), dtype="category")
    monitor = Monitor()
    for target in (client, monitor):
        narrow, times = (
            scores.astype(np.float32),
            np.datetime64("2024-03-01") + ids % 50 * np.timedelta64(1, "h"),
        )
        target.log_labels(pd.Series(ids[:100]).astype(str), y[:100].astype(bool))
        target.log_predictions(
            ids, narrow, time=times, model="same", slices={"country": countries, "tier": 1}
        )
        narrow[:] = 0
        target.log_labels(ids.astype(float), y.tolist(), sample_weight=1 + ids % 3)
        target.log_predictions(
            uuid.UUID(int=1), np.float32(np.inf), time=day, model="same", slices={"tier": 1.0}
        )
        target.log_labels(str(uuid.UUID(int=1)), np.True_)
        target.update([1, 0], np.float16([0.7, 0.1]), [2, 0], time="2024-03-01T01:30:00+01:00", model="same")
        target.add(filled([1, 0], np.float32([0.25, 0.75])), time=MARCH, model="same", slices={"tier": 1})
    assert client.flush(60) and client.counters()["sent"] == 24_105 and not drops(client)
    assert window(service, "same").to_bytes() == monitor.window(model="same").to_bytes()
    for name, value in (("tier", "1"), ("country", ODD_NAMES[2])):
        expected = monitor.window(MARCH, MARCH + 3600, model="same", where={name: value})
        assert window(service, "same", start=MARCH, end=MARCH + 3600, **{f"where[{name}]": value}) == expected


def test_many_classes_and_tasks(service, client):
    shared = {"task": "pets", "classes": ["cat", "dog", "eel"]}
    client.log_predictions("a", [0.7, 0.2, 0.1], model="classes", **shared)
    client.log_predictions(
        ["b", "c"], np.array([[0.1, 0.8, 0.1], [0.2, 0.3, 0.5]]), model="classes", **shared
    )
    client.log_labels(["a", "b", "c"], ["cat", "dog", "yak"], **shared)
    assert client.flush(60) and drops(client) == {"bad_row": 1}
    assert window(service, "classes").n_positive.tolist() == [1, 1, 0]


def test_a_frames_columns_meet_their_classes_by_name(service, client):
    frame = pd.DataFrame({"dog": [0.1, 0.9], "cat": [0.9, 0.1]})
    client.update(["cat", "dog"], frame, model="frames", classes=["cat", "dog"])
    client.update(["cat", "dog"], frame, model="frames")
    assert client.flush(60) and drops(client) == {"bad_row": 2}
    assert window(service, "frames").average_precision() == 1


def test_it_takes_the_monitors_arguments(service, client):
    for name in ("log_predictions", "log_labels", "update", "add"):
        ours, theirs = (
            inspect.signature(getattr(each, name)).parameters.values() for each in (Client, Monitor)
        )
        assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]
    about = {"model": "forms", "task": "forms", "slices": {"label": "a", "weight": "b", "score": "c"}}
    client.log_predictions([1, 2], [[0.9], [0.1]], **about)
    client.log_labels([1, 2], [[1], [0]], sample_weight=3, task="forms")
    client.log_labels([1, 2], 0, task="forms")
    assert client.flush(60) and drops(client) == {"bad_row": 2}
    assert window(service, "forms", **{"where[label]": "a"}) == filled([1, 0], [0.9, 0.1], [3, 3])


def test_threads_log_single_rows_and_a_correction_wins(service, client):
    def work(number):
        client.log_predictions(f"t{number}", number / 2000, model="threads", task="threads")
        client.log_labels(f"t{number}", 0, task="threads")
        if number % 4 == 0:
            client.log_labels(f"t{number}", 1, sample_weight=1, task="threads")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(2000)))
    assert client.flush(60) and client.counters()["queued"] == 0
    assert window(service, "threads") == filled(np.arange(2000) % 4 == 0, np.arange(2000) / 2000)


def test_bad_rows_are_dropped_alone_counted_and_logged_once(service, client, caplog):
    caplog.set_level(logging.INFO)
    y, scores = (column.tolist() for column in scored_rows(3000))
    times, tiers = [MARCH] * 3000, ["a"] * 3000
    y[100:400], y[5], scores[6], scores[7] = ["yes"] * 300, object(), float("nan"), "high"
    times[8], times[9], tiers[10], tiers[11] = MARCH * 1000, "soon", "\ud800", "x" * 1000
    for _ in range(2):
        client.update(y, scores, time=times, model="bad", slices={"tier": tiers}, batch_id="twice")
    client.update([1, 0], [0.5], model="bad")
    client.update(1, 0.5, model=["bad"])
    client.update(1, 0.5, model="bad", slices={"": 1})
    client.log_predictions([None, True, 0.5, ""], [0.1] * 4, model="bad")
    client.add("no accumulator")
    assert client.flush(60) and drops(client) == {"bad_row": 2 * 307 + 9}
    kept = [row for row in range(3000) if not (5 <= row <= 11 or 100 <= row < 400)]
    assert window(service, "bad") == filled([y[row] for row in kept], [scores[row] for row in kept])
    assert [record.name for record in caplog.records if record.threadName.startswith("streampr")] == [
        "streampr.client"
    ]
    (line,) = (line for line in service.http.get("/metrics").text.splitlines() if 'reason="bad_row"' in line)
    assert float(line.split()[1]) >= 623


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("y_true", [2, 0.5, 10**30, None, "at row 1", b"\xff", [1, 1], pd.NA]),
        ("y_score", [None, 10**400, 2**60 + 1, 1j, "0.5", {}]),
        ("sample_weight", [-1, np.inf, None, 1e308]),
        ("time", [None, pd.NaT, -1e12, np.inf, True]),
    ],
)
def test_any_bad_value_costs_one_row(service, client, argument, values):
    for value in values:
        for row in range(5):
            good = {"y_true": row % 2, "y_score": 0.5, "sample_weight": 1, "time": [MARCH]}
            client.update(**good | ({argument: [value]} if row == 3 else {}), model=argument)
        assert client.flush(60)
    counters = client.counters()
    assert (counters["sent"], counters["dropped"]) == (4 * len(values), len(values))


def test_a_fault_of_a_whole_batch_takes_few_requests(service):
    requests = []
    with (
        scripted(lambda *request: requests.append(1) or passed_on(service, *request)) as url,
        Client(url) as client,
    ):
        client.update(1, 0.5, model="binary")
        client.update([0] * 2000, np.ones((2000, 2)), model="binary", classes=[0, 1])
        assert client.flush(60) and drops(client) == {"refused": 2000} and len(requests) < 30


def test_lost_answers_and_a_strict_proxy_change_no_count(service):
    requests = []

    def answer(path, body):
        requests.append(path)
        if len(body) > 5000:
            return 413, {}, b"<html>too large</html>"
        result = passed_on(service, path, body)
        return (502, {}, b"") if requests.count(path) % 5 == 0 else result

    y, scores = scored_rows(300)
    with scripted(answer) as url, Client(url) as client:
        client.update(y, scores, model="lossy")
        for _ in range(5):
            client.add(filled(y, scores), model="lossy")
        assert client.flush(60) and client.counters()["sent"] == 305
    assert window(service, "lossy") == sum([filled(y, scores)] * 6)


@pytest.mark.parametrize("status", [200, 302, 400, 401, 404, 422, 500, 503])
def test_an_answer_that_is_not_the_services_verdict_loses_nothing(service, status, caplog):
    failures = [(status, {}, b"<html>")]
    with (
        scripted(lambda *request: failures.pop() if failures else passed_on(service, *request)) as url,
        Client(url) as client,
    ):
        client.update(1, 0.5, model=f"status {status}")
        assert client.flush(60) and not failures
    assert window(service, f"status {status}").n_positive == 1 and f"answered {status}" in caplog.text


def test_retry_after_is_honoured_and_times_are_those_of_the_call():
    requests = []

    def answer(path, body):
        requests.append((time.time(), json.loads(body)["time"]))
        return (429, {"Retry-After": "1"}, b"{}") if len(requests) == 1 else (200, {}, b'{"received": 1}')

    with scripted(answer) as url, Client(url) as client:
        before = time.time()
        client.log_predictions(1, 0.5)
        after = time.time()
        eventually(lambda: client.flush(0.05))
    (first, stamps), (second, same) = requests
    assert second - first >= 1 and stamps == same and before <= stamps[0] <= after


def test_a_request_that_always_fails_holds_up_no_other(service):
    with scripted(
        lambda path, body: (500, {}, b"") if b"poison" in body else passed_on(service, path, body)
    ) as url:
        client = Client(url)
        client.update(1, 0.5, model="poison")
        client.update(1, 0.5, model="behind")
        eventually(lambda: not client.flush(0.05) and client.counters()["sent"])
        assert not client.close(0) and drops(client) == {"closed": 1}


def test_a_silent_service_blocks_nobody_and_memory_stays_bounded():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", max_bytes=300_000)
        client.log_labels(0, 1)
        assert not client.flush(0.05)
        tracemalloc.start()
        for number in range(4000):
            client.log_predictions(f"{number:0200}", 0.5, slices={"country": "DE"})
        # Other threads allocate too.
        ours = [tracemalloc.Filter(True, f"*{folder}*") for folder in ("client", "_wire", "_columns")]
        held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)
        tracemalloc.stop()
        counters = client.counters()
        assert 100_000 < held < 1_000_000 and counters["queued"] + counters["drops"]["queue_full"] == 4001
        assert not client.close(0)
    client.log_labels(1, 1)
    assert client.counters()["dropped"] == 4002 and client.counters()["queued"] == 0


def test_a_full_spool_overflows_into_memory(tmp_path):
    client = Client(
        f"http://127.0.0.1:{free_port()}", spool=tmp_path, max_spool_bytes=10_000, max_bytes=20_000
    )

    def overflows():
        client.update([1] * 50, [0.5] * 50)
        client.flush(0.01)
        return drops(client)

    assert eventually(overflows).keys() == {"spool_full"}
    assert not client.close(0) and drops(client)["closed"] and len(list(tmp_path.iterdir())) == 2


def test_a_wrong_set_up_is_refused_at_once(tmp_path, client):
    for arguments in (["monitor:8000"], [None], ["http://a", "new\nline"]):
        with pytest.raises(InputError):
            Client(*arguments)
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        Client("http://127.0.0.1", spool=tmp_path / "file")
    with pytest.raises(TypeError, match="one in each process"):
        pickle.dumps(client)


FORKS = """
import multiprocessing, sys
from streampr.client import Client

assert not {"fastapi", "pydantic", "pyarrow", "starlette"} & sys.modules.keys()
client = Client(sys.argv[1], flush_interval=600)
client.update(0, 0.5, model="forks")

def work(rows):
    client.update([1] * rows, [0.5] * rows, model="forks")

workers = [multiprocessing.get_context("fork").Process(target=work, args=[rows]) for rows in (1, 10)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_workers_send_their_own_rows_and_all_are_sent_at_exit(service):
    subprocess.run([sys.executable, "-c", FORKS, service.url], check=True, timeout=100)
    found = window(service, "forks")
    assert (found.n_positive, found.n_negative) == (11, 1)
