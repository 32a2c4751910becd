"""The monitor against plain inserts and against scikit-learn, and its growth with waiting rows and slices.

STREAMPR_BENCHMARK_SCALE=0.1 runs a tenth of the rows.
"""

import itertools
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from benchmarks import streams
from benchmarks.figures import race
from streampr.monitor import Monitor
from tests.postgres import PostgresServer

SCALE = float(os.environ.get("STREAMPR_BENCHMARK_SCALE", "1"))
BATCH = 10_000
DAY = 86_400
START = 1_700_000_000 // DAY * DAY + 7 * 3600
COUNTRIES = np.array(["DE", "FR", "US", "GB", "BR", "IN", "JP", "MX", "NG", "SE"], object)


def batches(rows):
    return [slice(start, start + BATCH) for start in range(0, rows, BATCH)]


def random_ids(rng, rows):
    digits = rng.bytes(16 * rows).hex()
    return [digits[at : at + 32] for at in range(0, len(digits), 32)]


class Stream:
    """Thirty days of predictions in ten slices, and then their labels."""

    def __init__(self, ids_are, shuffled, rows):
        self.rows, rng = max(int(rows * SCALE), BATCH), np.random.default_rng(0)
        y, score = streams.make("calibrated", rows := self.rows)
        times = START + np.linspace(0, 30 * DAY, rows, endpoint=False)
        ids = np.arange(rows) if ids_are == "integer" else np.array(random_ids(rng, rows), object)
        order = rng.permutation(rows) if shuffled else np.arange(rows)
        self.predictions = ids, score, times, rng.choice(COUNTRIES, rows)
        self.labels = ids[order], y[order].view(np.uint8)
        self.work = f"predictions and labels, {ids_are} ids, labels {'shuffled' if shuffled else 'in order'}"

    def log(self, database, **options):
        with Monitor(database, **options) as monitor:
            for at in batches(self.rows):
                ids, score, times, country = (column[at] for column in self.predictions)
                monitor.log_predictions(ids, score, time=times, slices={"country": country})
            for at in batches(self.rows):
                monitor.log_labels(*(column[at] for column in self.labels))
            monitor.upkeep()  # so that no work is left for later
            assert monitor.counters()["waiting_predictions"] == 0

    def tuples(self):
        for table, columns in (("predictions", self.predictions), ("labels", self.labels)):
            for at in batches(self.rows):
                yield table, zip(*(column[at].tolist() for column in columns), strict=True)

    def detail(self, seconds):
        return f"{self.rows / seconds:,.0f} joined rows/s; {self.rows:,} rows, 30 days, 10 slices"


each_stream = pytest.mark.parametrize(
    ("ids_are", "shuffled", "rows"),
    [("integer", False, 1_000_000), ("integer", True, 500_000), ("random text", True, 300_000)],
)


@each_stream
def test_predictions_and_labels(benchmark, report, tmp_path, ids_are, shuffled, rows):
    stream, paths = Stream(ids_are, shuffled, rows), (tmp_path / f"{n}.db" for n in itertools.count())

    def plain():
        key, kind = ("INTEGER", "") if ids_are == "integer" else ("TEXT", "WITHOUT ROWID")
        with closing(sqlite3.connect(next(paths))) as db:
            db.executescript(
                f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -32000;
                PRAGMA secure_delete = OFF;
                CREATE TABLE predictions (id {key} PRIMARY KEY, score REAL, time REAL, country TEXT) {kind};
                CREATE TABLE labels (id {key} PRIMARY KEY, label INTEGER) {kind};"""
            )
            for table, values in stream.tuples():
                with db:
                    db.executemany(
                        f"INSERT INTO {table} VALUES (?, ?{', ?, ?' * (table != 'labels')})", values
                    )

    mine, peer = race(benchmark, lambda: stream.log(next(paths)), plain, rounds=2)
    unit, target = "× plain SQLite inserts", 0.5 if ids_are == "integer" else 1
    report(f"monitor: {stream.work}", peer / mine, unit, at_least=target, detail=stream.detail(mine))


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer(fsync=True) as server:
        yield server


@each_stream
def test_postgres(benchmark, report, postgres, ids_are, shuffled, rows):
    stream, key = Stream(ids_are, shuffled, rows // 2), "int8" if ids_are == "integer" else "text"
    tables = {
        "predictions": {"id": key, "score": "float8", "time": "float8", "country": "text"},
        "labels": {"id": key, "label": "int2"},
    }

    def plain():
        with postgres.psycopg.connect(postgres.new_url()) as db:
            for table, types in tables.items():
                columns = ", ".join(map(" ".join, types.items()))
                db.execute(f"CREATE TABLE {table} ({columns}, PRIMARY KEY (id))")
                db.execute(f"CREATE TEMP TABLE new_{table} ({columns}) ON COMMIT DELETE ROWS")
            for table, values in stream.tuples():
                with db.cursor().copy(f"COPY new_{table} FROM STDIN (FORMAT BINARY)") as copy:
                    copy.set_types(list(tables[table].values()))
                    for row in values:
                        copy.write_row(row)
                action = "UPDATE SET label = excluded.label" if table == "labels" else "NOTHING"
                db.execute(f"INSERT INTO {table} SELECT * FROM new_{table} ON CONFLICT (id) DO {action}")
                db.commit()

    mine, peer = race(benchmark, lambda: stream.log(postgres.new_url()), plain, rounds=2)
    unit = "× plain COPY and upsert"
    report(
        f"monitor on PostgreSQL: {stream.work}", peer / mine, unit, at_least=0.5, detail=stream.detail(mine)
    )


@pytest.mark.parametrize("joined", [False, True])
def test_many_slices(benchmark, report, tmp_path, joined):
    stream, paths = Stream("integer", False, 1_000_000), (tmp_path / f"{n}.db" for n in itertools.count())
    ids, score, times, _ = stream.predictions

    def among(count):
        shops = np.array([f"shop-{n}" for n in range(count)], object)
        shop = np.random.default_rng(0).choice(shops, stream.rows)

        def log():
            if joined:
                stream.predictions = ids, score, times, shop
                return stream.log(next(paths), max_slices=count)
            with Monitor(next(paths), max_slices=count) as monitor:
                for at in batches(stream.rows):
                    monitor.update(stream.labels[1][at], score[at], time=times[at], slices={"shop": shop[at]})
                monitor.upkeep()

        return log

    many, few = race(benchmark, among(10_000), among(10), rounds=2)
    report(
        f"monitor: cost of a {'joined' if joined else 'labelled'} row among 10,000 slices",
        many / few,
        "× that among ten",
        at_most=4,
        detail=f"{many:.2f} and {few:.2f} s for {stream.rows:,} rows over 30 days",
    )


def test_a_month(benchmark, report, tmp_path):
    from sklearn.metrics import average_precision_score  # kept out of the process that grow() measures

    rows = int(10_000_000 * SCALE)
    y, score = streams.make("calibrated", rows)
    times = START + np.linspace(0, 30 * DAY, rows, endpoint=False)
    country = np.random.default_rng(0).choice(COUNTRIES, rows)
    with Monitor(tmp_path / "month.db") as monitor:
        for at in batches(rows):
            monitor.update(y[at], score[at], time=times[at], slices={"country": country[at]})
    results = {}

    def ours():
        # Opened afresh, and starting in the middle of a day: nothing is cached or aligned.
        with Monitor(tmp_path / "month.db") as monitor:
            results["ours"] = monitor.window(START, START + 30 * DAY).average_precision()

    mine, peer = race(
        benchmark, ours, lambda: results.update(exact=average_precision_score(y, score)), rounds=3
    )
    error = abs(results["ours"] - results["exact"])
    assert error < 1e-4
    size = (tmp_path / "month.db").stat().st_size
    report(
        f"monitor: AP of a 30-day window over {rows:,} rows",
        peer / mine,
        "× scikit-learn",
        at_least=20,
        detail=f"{mine * 1e3:.0f} ms with opening the {size / 1e6:.0f} MB file; 10 slices; error {error:.0e}",
    )


def grow(path, ids_are, rows):
    """In a process of its own: memory and cost a row when a tenth of the rows wait, and when all do."""
    import resource

    rng, costs, marks = np.random.default_rng(0), [], []
    with Monitor(path) as monitor:
        for start in range(0, rows, BATCH):
            ids = np.arange(start, start + BATCH) if ids_are == "integer" else random_ids(rng, BATCH)
            if ids_are != "integer" and rows // 10 <= start < rows - rows // 25:
                # Between the two measurements each batch keeps to a 256th of the ids, which saves minutes.
                ids = [f"{start // BATCH % 256:02x}{each[2:]}" for each in ids]
            score, began = rng.random(BATCH), time.perf_counter()
            monitor.log_predictions(ids, score, time=START + start // 10)
            costs.append((time.perf_counter() - began) / BATCH)
            if start + BATCH in (rows // 10, rows):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                if os.path.exists("/proc/self/status"):  # on Linux the other figure starts at the parent's
                    with open("/proc/self/status") as status:
                        peak = 1024 * next(
                            int(line.split()[1]) for line in status if line.startswith("VmHWM")
                        )
                marks.append((peak, np.mean(costs[-rows // BATCH // 25 :])))
        assert monitor.counters()["waiting_predictions"] == rows
    print(json.dumps([*marks, os.path.getsize(path) / rows]))


@pytest.mark.parametrize("ids_are", ["integer", "random text"])
def test_waiting_rows(benchmark, report, tmp_path, ids_are):
    rows = int(10_000_000 * SCALE)
    code = f"from benchmarks.test_monitor import grow; grow{str(tmp_path / 'waiting.db'), ids_are, rows}"
    root = os.path.dirname(os.path.dirname(__file__))
    output = benchmark.pedantic(
        lambda: subprocess.check_output([sys.executable, "-c", code], cwd=root), rounds=1
    )
    (tmp_path / "waiting.db").unlink()
    (memory, cost), (last_memory, last_cost), size = json.loads(output)
    work = f"from {rows // 10:,} to {rows:,} waiting predictions, {ids_are} ids"
    detail = f"{memory / 1e6:.0f} MB, then {last_memory / 1e6:.0f} MB"
    report(f"monitor: peak process memory {work}", last_memory / memory, "×", at_most=1.1, detail=detail)
    detail = f"{cost * 1e6:.1f} µs, then {last_cost * 1e6:.1f} µs; {size:.0f} bytes a row on disk"
    report(f"monitor: cost a row {work}", last_cost / cost, "×", at_most=2, detail=detail)
