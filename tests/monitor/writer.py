"""A process that makes a fixed series of calls, and prints how many have returned.

Given a limit on the size of its files, it lifts the limit when it meets it, and repeats that call.
"""

import sys
from functools import partial

import numpy as np

from streampr.monitor import Monitor, StoreFullError, _tiles

OPTIONS = {"pane": "6h", "max_bins": 128, "pinned_thresholds": [0.7]}


def calls(rows=1000):
    """Predictions, labels that are partly early, labelled rows, and labels given twice in a batch."""
    rng = np.random.default_rng(0)
    for step in range(9):
        ids = np.arange(step * rows, (step + 1) * rows)
        ids = ids if step % 2 else np.char.add("id", ids.astype(str))
        y, score = rng.random(rows) < 0.3, rng.random(rows)
        context = {"time": 1.7e9 + rng.random(rows) * 2e5, "slices": {"c": rng.integers(0, 2, rows)}}
        pair = [
            partial(Monitor.log_predictions, ids=ids, y_score=score, **context),
            partial(Monitor.log_labels, ids=ids[::2], y_true=y[::2]),
        ]
        yield from pair if step % 3 else pair[::-1]
        yield partial(Monitor.update, y_true=y, y_score=score, batch_id=step, **context)
        yield partial(
            Monitor.log_labels, ids=np.tile(ids[1::4], 2), y_true=rng.random(len(ids[1::4]) * 2) < 0.5
        )


def contents(monitor):
    counters = {name: count for name, count in monitor.counters().items() if not name.startswith("repeated")}
    days = [(day["n_positive"], day["n_negative"], day["n_waiting"]) for day in monitor.history(every="1d")]
    return monitor.window(), monitor.window(where={"c": 1}), days, counters


def main(path, limit=None):
    _tiles._JOURNAL_ENTRIES = 3000
    with Monitor(path, **OPTIONS) as monitor:
        if limit:
            import resource

            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), usual[1]))
        for number, call in enumerate(calls(), 1):
            before = limit and contents(monitor)
            try:
                call(monitor)
            except StoreFullError as error:
                print(error)
                assert contents(monitor) == before
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
                call(monitor)
                limit = None
            print(number, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
