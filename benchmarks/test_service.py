"""The real service on loopback: readers beside writers, overload, and the rows a second of each set-up.

Every load is bounded in requests and in time. STREAMPR_BENCHMARK_SCALE=0.1 runs a tenth of the rows.
"""

import base64
import http.client
import itertools
import json
import os
import re
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import streampr
from benchmarks import streams
from benchmarks.figures import race
from streampr.monitor import Monitor
from tests.postgres import PostgresServer
from tests.server.harness import DAY, MARCH, eventually, serving, started
from tests.server.kafka_cluster import Cluster

SCALE = float(os.environ.get("STREAMPR_BENCHMARK_SCALE", "1"))
COUNTRIES = np.array(["DE", "FR", "US", "GB", "BR", "IN", "JP", "MX", "NG", "SE"])
END = MARCH + 90 * DAY


def caller(service):
    """Lighter than httpx, since it shares the machine with the service."""
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=120)

    def call(path, body=None, expected=200):
        connection.request(
            "POST" if body else "GET", f"/v1/{path}", body, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        response.read()
        assert response.status in (expected, 429), response.status
        return response.status

    return call


def as_body(**fields):
    return json.dumps(fields, default=np.ndarray.tolist).encode()


def mean_seconds(work, seconds=3):
    times, end = [], time.monotonic() + seconds
    while len(times) < 3 or (time.monotonic() < end and len(times) < 2000):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        time.sleep(0.01)
    return statistics.mean(times), max(times)


@contextmanager
def under_load(service, threads, path, body=None):
    done = threading.Event()

    def repeat():
        call, end = caller(service), time.monotonic() + 60
        for _ in range(100_000):
            if done.is_set() or time.monotonic() > end:
                break
            call(path, body)

    with ThreadPoolExecutor(threads) as pool:
        loads = [pool.submit(repeat) for _ in range(threads)]
        time.sleep(0.3)
        try:
            yield
        finally:
            done.set()
        for load in loads:
            load.result()


@pytest.fixture(scope="module", params=["SQLite", "PostgreSQL"])
def filled(request, tmp_path_factory):
    """Ninety days of hourly panes in ten slices."""
    folder, rows = tmp_path_factory.mktemp("service"), int(2_000_000 * SCALE)
    y, score = streams.make("calibrated", rows)
    with ExitStack() as stack:
        on_file = request.param == "SQLite"
        database = folder / "m.db" if on_file else stack.enter_context(PostgresServer(fsync=True)).url
        with Monitor(database) as monitor:
            times = np.linspace(MARCH, END, rows, endpoint=False)
            monitor.update(y, score, time=times, slices={"country": np.resize(COUNTRIES, rows)})
            monitor.upkeep()
        service = stack.enter_context(started(folder, "serve", "--db", database))
        service.name = request.param
        yield service


def test_a_write_beside_a_long_history(benchmark, report, filled):
    call, body = caller(filled), as_body(label=1, score=0.5, time=END - 1)
    idle, _ = mean_seconds(lambda: call("rows", body), 2)
    with under_load(filled, 1, f"history?end={END}&last=90d"):
        busy, worst = benchmark.pedantic(mean_seconds, [lambda: call("rows", body)], rounds=1)
    detail = f"{busy * 1e3:.1f} ms against {idle * 1e3:.1f} ms; at worst {worst * 1e3:.0f} ms"
    report(
        f"{filled.name}: a one-row POST beside a 90-day hourly history",
        busy / idle,
        "× idle",
        at_most=5,
        detail=detail,
    )


@pytest.mark.parametrize("rows", [1, 1000, 10_000])
def test_a_query_beside_24_writers(benchmark, report, filled, rows):
    y, score = streams.make("calibrated", rows)
    body = as_body(label=y, score=score, time=END + 1, slices={"country": np.resize(COUNTRIES, rows)})
    call, path = caller(filled), f"history?end={END - DAY}&last=1d"
    idle, _ = mean_seconds(lambda: call(path), 1)
    with under_load(filled, 24, "rows", body):
        busy, worst = benchmark.pedantic(mean_seconds, [lambda: call(path)], rounds=1)
    detail = f"{busy * 1e3:.0f} ms against {idle * 1e3:.0f} ms; at worst {worst * 1e3:.0f} ms"
    report(
        f"{filled.name}: a one-day history beside 24 writers of {rows:,} rows",
        busy / idle,
        "× idle",
        at_most=5,
        detail=detail,
    )


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
def test_memory_under_overload(benchmark, report, tmp_path):
    def peak(writers):
        with ThreadPoolExecutor(writers) as pool:
            statuses = list(pool.map(lambda _: caller(service)("predictions", body), range(writers)))
        status = Path(f"/proc/{service.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024, statuses.count(429)

    body = as_body(
        id=[f"{row:0120}" for row in range(100_000)], score=np.random.default_rng(0).random(100_000)
    )
    with serving(tmp_path, fresh=True) as service:
        (few, _), (many, refused) = peak(4), benchmark.pedantic(peak, [200], rounds=1)
    detail = f"{many:.0f} MiB against {few:.0f} MiB with four; {refused} got 429"
    report(
        f"peak memory with 200 senders of {len(body) >> 20} MiB at once", many / few, "× four", detail=detail
    )


def test_a_body_of_nested_lists(benchmark, report, tmp_path):
    body = b'{"id":1,"score":[' + b",".join([b"[" * 50 + b"]" * 50] * 166_000) + b"]}"
    spaces = b'{"id":[],"score":[]}'.ljust(len(body))
    with serving(tmp_path) as service:
        call = caller(service)
        ours, peer = race(
            benchmark, lambda: call("predictions", body, 422), lambda: call("predictions", spaces)
        )
    report(
        "refusing 16 MiB of nested lists",
        ours / peer,
        "× 16 MiB of spaces",
        at_most=1,
        detail=f"{ours * 1e3:.0f} ms",
    )


def batches(kind, rows, size):
    y, score = streams.make("calibrated", size)
    about = {"time": MARCH, "slices": {"country": np.resize(COUNTRIES, size)}}
    rng = np.random.default_rng(0)
    for first in range(0, rows, size):
        ids = (
            np.arange(first, first + size)
            if kind == "counted"
            else re.findall(".{32}", rng.bytes(16 * size).hex())
        )
        yield as_body(id=ids, score=score, **about), as_body(id=ids, label=y)


@pytest.mark.parametrize(("ids", "size"), [("counted", 1), ("counted", 5000), ("random", 5000)])
@pytest.mark.parametrize("replicas", [0, 2], ids=["sqlite", "postgresql"])
def test_rows_a_second(benchmark, report, tmp_path, replicas, ids, size):
    """A row is a prediction and, once all have come, its label."""
    rows = 600 if size == 1 else max(int(400_000 * SCALE), size)
    bodies = list(zip(*batches(ids, rows, size), strict=True))
    with ExitStack() as stack:
        database = stack.enter_context(PostgresServer(fsync=True)).url if replicas else tmp_path / "m.db"
        folders = [tmp_path / str(number) for number in range(replicas or 1)]
        services = [
            stack.enter_context(started(each.mkdir() or each, "serve", "--db", database)) for each in folders
        ]
        calls = [caller(service) for service in itertools.islice(itertools.cycle(services), 4)]

        def send():
            start = time.perf_counter()
            for path, some in zip(("predictions", "labels"), bodies, strict=True):
                with ThreadPoolExecutor(4) as pool:
                    list(pool.map(lambda n: [calls[n](path, body) for body in some[n::4]], range(4)))  # noqa: B023
            return time.perf_counter() - start

        seconds = benchmark.pedantic(send, rounds=1)
        assert services[0].get("window")["n_labelled"] == rows
    where = f"{replicas} replicas on PostgreSQL" if replicas else "SQLite"
    report(f"joined rows over HTTP, {where}, {ids} ids, batches of {size:,}", rows / seconds, "rows/s")


def test_kafka_messages_a_second(benchmark, report, tmp_path):
    rows = int(100_000 * SCALE)
    y, score = (column.tolist() for column in streams.make("calibrated", rows))
    with Cluster() as cluster:
        cluster.send(
            "p", ({"id": n, "score": score[n], "slices": {"country": COUNTRIES[n % 10]}} for n in range(rows))
        )
        cluster.send("l", ({"id": n, "label": y[n]} for n in range(rows)))
        with serving(tmp_path, cluster.config) as service:
            start = time.perf_counter()

            def counted():
                time.sleep(0.2)
                counters = service.get("status")["counters"]
                return counters["predictions"] == counters["labels"] == rows

            benchmark.pedantic(eventually, [counted], rounds=1)
            seconds = time.perf_counter() - start
    report("joined rows from Kafka, SQLite, counted ids, a message for each", rows / seconds, "rows/s")


def test_states_a_second(benchmark, report, tmp_path):
    shard = streampr.PRAccumulator(max_bins=4096)
    shard.update(*streams.make("calibrated", 1_000_000))
    state = base64.b64encode(shard.to_bytes()).decode()
    places = itertools.product(range(20), COUNTRIES.tolist())
    bodies = [
        as_body(state=state, time=MARCH + n * 900, slices={"country": c}, batch_id=f"{n}{c}")
        for n, c in places
    ]
    with serving(tmp_path) as service:
        call, start = caller(service), time.perf_counter()
        benchmark.pedantic(lambda: [call("states", body) for body in bodies], rounds=1)
        seconds = time.perf_counter() - start
        assert service.get("window")["n_labelled"] == len(bodies) * 1_000_000
    report(
        "states over HTTP, SQLite", len(bodies) / seconds, "states/s", detail=f"{len(state) >> 10} KiB each"
    )
