"""One of several writers to a database: it makes its share of the calls, and prints each one's number."""

import sys
import time

import numpy as np

from streampr.monitor import Monitor, StoreDamagedError, StoreError, _tiles

ROWS, WRITERS, ROUNDS = 2400, 4, 12
OPTIONS = {"max_bins": None}


def rows():
    rng = np.random.default_rng(0)
    score = rng.random(ROWS).round(3)
    ids = np.array([key if key % 3 else f"k{key}" for key in range(ROWS)], object)
    return ids, rng.random(ROWS) < score, score, 1.7e9 + rng.random(ROWS) * 3e5, rng.integers(0, 40, ROWS)


def calls(writer):
    """In a round all writers have the same ids: as two models' scores, labels, and older wrong labels."""
    ids, y, score, times, shop = rows()
    rng = np.random.default_rng(writer)
    for turn, some in enumerate(np.split(np.random.default_rng(9).permutation(ROWS), ROUNDS)):
        for job in (writer + turn) % 4, rng.integers(4):
            at = rng.permutation(np.concatenate([some, some[:20]]))
            if job < 2:
                origin = {"time": times[at], "slices": {"shop": shop[at]}, "model": f"v{job}"}
                yield Monitor.log_predictions, (ids[at], score[at]), origin
            else:
                yield Monitor.log_labels, (ids[at], y[at] ^ (job == 2) & (at % 5 == 0)), {"time": 1.7e9 + job}
        yield Monitor.update, (y[some], score[some]), {"time": times[some], "model": "v2", "batch_id": turn}


def persist(call):
    while True:
        try:
            return call()
        except StoreDamagedError:
            raise
        except StoreError:
            time.sleep(0.05)


def main(url, writer, done):
    _tiles._JOURNAL_ENTRIES = 1500
    monitor = persist(lambda: Monitor(url, **OPTIONS))
    for number, (method, columns, options) in enumerate(calls(int(writer)), 1):
        if number > int(done):
            persist(lambda: method(monitor, *columns, **options))  # noqa: B023
            print(number, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
