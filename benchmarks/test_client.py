"""What logging one row costs a service, against Python's own logging through a queue."""

import logging
import logging.handlers
import queue
import time

import numpy as np

from benchmarks.figures import race
from streampr.client import Client
from tests.server.harness import serving

ROWS = 5_000


def test_one_row_against_logging_to_a_queue(benchmark, report, tmp_path):
    records = queue.SimpleQueue()
    logger = logging.Logger("peer", logging.INFO)
    logger.addHandler(logging.handlers.QueueHandler(records))
    scores, numbers = np.random.default_rng(0).random(ROWS).tolist(), iter(range(10**9))

    def log():
        for score in scores:
            logger.info("%s %s %s %s", f"request-{next(numbers)}", score, "v2", "DE")

    with serving(tmp_path) as service, Client(service.url, spool=tmp_path / "spool") as client:

        def ours():
            for score in scores:
                client.log_predictions(
                    f"request-{next(numbers)}", score, model="v2", slices={"country": "DE"}
                )

        mine, theirs = race(benchmark, ours, log)
        assert client.flush(60)
        start = time.process_time()
        for _ in range(4):
            ours()
        assert client.flush(60) and client.counters()["sent"] == 9 * ROWS
        whole = (time.process_time() - start) / 4
    unit = "× the time of logging.info to a QueueHandler"
    report(
        "Client.log_predictions of one row",
        mine / theirs,
        unit,
        at_most=1,
        detail=f"{mine / ROWS * 1e6:.1f} µs",
    )
    report(
        "the same with its spooling and sending",
        whole / theirs,
        unit,
        detail=f"{whole / ROWS * 1e6:.1f} µs of CPU",
    )
