"""Random calls, restarts and waits, with every answer compared to a dict of rows."""

import math
from collections import Counter

import numpy as np
import pytest

from streampr.monitor import _panes, _retention, _taking, _tiles
from tests.monitor.common import DAY, HOUR, T0, counted, on_both

PANE, TIMEOUT = 6 * HOUR, 10 * DAY


class Model:
    """The rules of the join, row by row."""

    def __init__(self, negative_after):
        self.negative_after, self.retention, self.horizon = negative_after, None, -math.inf
        self.rows, self.ids, self.counters = [], {}, Counter()

    def wait(self, now):
        for row in self.rows:
            if row["label"] is None and row["live"] and now - row["arrived"] >= self.negative_after:
                row.update(label=0, assumed=True)
                self.counters["assumed_negatives"] += 1
            if row["live"] and now - row["arrived"] >= TIMEOUT:
                row["live"] = False
                self.counters["expired_predictions"] += row["label"] is None
        for key, held in list(self.ids.items()):
            if now - held["changed"] >= TIMEOUT:
                self.counters["expired_labels"] += not self.ids.pop(key)["rows"]

    def retain(self):
        if self.retention and self.kept():
            self.horizon = max(
                self.horizon, max(row["time"] for row in self.kept()) // PANE * PANE - self.retention
            )
        for row in self.rows:
            row["kept"] &= row["time"] >= self.horizon

    def kept(self):
        return [row for row in self.rows if row["kept"]]

    def add(self, now, key, label=None, **row):
        row.update(label=label, arrived=now, live=True, kept=True, weight=1, assumed=False)
        if row["time"] < self.horizon:
            self.counters["too_old_rows"] += 1
            return
        if key is not None:
            held = self.ids.setdefault(str(key), {"label": None, "weight": 1, "rows": {}})
            if row["model"] in held["rows"]:
                self.counters["repeated_predictions"] += 1
                return
            held["rows"][row["model"]], held["changed"], row["label"] = row, now, held["label"]
            row["weight"] = held["weight"]
        self.rows.append(row)

    def label(self, now, labels):
        for key, (label, weight) in labels.items():
            held = self.ids.setdefault(key, {"label": None, "weight": 1, "rows": {}})
            weight = weight or held["weight"]
            if (held["label"], held["weight"]) != (label, weight):
                held.update(label=label, weight=weight, changed=now)
                for row in held["rows"].values():
                    if row["live"]:
                        row.update(label=label, weight=weight, assumed=False)

    def delete(self, model, values, start, end):
        def is_doomed(row):
            return row["model"] == model and row["c"] in values and start <= row["time"] < end

        count = sum(map(is_doomed, self.kept()))
        self.rows = [row for row in self.rows if not is_doomed(row)]
        for key, held in list(self.ids.items()):
            held["rows"] = {name: row for name, row in held["rows"].items() if not is_doomed(row)}
            if not held["rows"] and held["label"] is None:
                del self.ids[key]
        return count

    def forget(self, keys):
        found = [self.ids.pop(key) for key in keys if key in self.ids]
        for row in (row for held in found for row in held["rows"].values()):
            self.counters["expired_predictions"] += row["live"] and row["label"] is None
            row["live"] = False
        return len(found)


def compare(monitor, model, rng):
    name = str(rng.choice(["a", "b"]))
    start = T0 + PANE * int(rng.integers(0, 60))
    end = start + PANE * int(rng.integers(1, 60))
    where = [None, {"c": "x"}, {"c": ["y", ""]}][rng.integers(3)]
    rows = [row for row in model.kept() if row["model"] == name]
    if not any(row["c"] for row in rows):
        where = None
    rows = [row for row in rows if not where or row["c"] in np.atleast_1d(where["c"])]

    def check(report, rows):
        rows = [row for row in rows if report["start"] <= row["time"] < report["end"]]
        labelled = [row for row in rows if row["label"] is not None]
        y, score = [row["label"] for row in labelled], [row["score"] for row in labelled]
        expected = counted(
            y, score, [row["weight"] for row in labelled], max_bins=64, pinned_thresholds=[0.7]
        )
        assert (report["n_positive"], report["n_negative"]) == (expected.n_positive, expected.n_negative)
        assert monitor.options["adaptive"] or expected.summary().items() <= report.items()
        assert report["n_unlabelled"] == len(rows) - len(labelled)
        assert report["n_waiting"] == sum(row["live"] and row["label"] is None for row in rows)
        assert report["n_assumed_negative"] == sum(row["assumed"] for row in rows)
        return expected

    query = {"start": start, "end": end, "model": name, "where": where}
    assert check(monitor.report(**query), rows) == monitor.window(**query)
    for report in monitor.history(**query, every=PANE * int(rng.choice([4, 9, 25]))):
        check(report, rows)
    if any(row["c"] for row in rows):
        reports = monitor.by_slice("c", **query)
        assert {each["slice"]["c"] for each in reports} == {
            row["c"] for row in rows if start <= row["time"] < end
        }
        for report in reports:
            check(report, [row for row in rows if row["c"] == report["slice"]["c"]])
    counters = monitor.counters()
    assert model.counters.items() <= counters.items()
    assert counters["orphan_labels"] == sum(not held["rows"] for held in model.ids.values())
    assert counters["waiting_predictions"] == sum(row["live"] and row["label"] is None for row in model.rows)


@pytest.mark.filterwarnings("ignore:retention has been", "ignore:this call changed")
@pytest.mark.parametrize(
    ("database", "seed"),
    [("postgres" if seed > 7 else "sqlite", seed) for seed in (*range(6), 8, 9)],
    indirect=["database"],
)
def test_every_answer_is_that_of_the_rows(opened, clock, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(_tiles, "_JOURNAL_ENTRIES", [50, 700, 10**6][seed % 3])
    monkeypatch.setattr(_panes, "_SUMS_AT_ONCE", 3)
    monkeypatch.setattr(_panes, "ALLOWANCE", 3000 if seed % 4 == 1 else 10**8)
    monkeypatch.setattr(_tiles, "_FEW", 6)
    monkeypatch.setattr(_tiles, "_MAX_SHARED", 12)
    monkeypatch.setattr(_retention, "_GRACE", 0)
    negative_after = 4 * DAY if seed % 2 else None
    monitor = opened(
        pane=PANE,
        max_bins=64,
        pinned_thresholds=[0.7],
        label_timeout=TIMEOUT,
        negative_after=negative_after,
        adaptive=seed % 3 == 1,
    )
    model = Model(negative_after or math.inf)
    for step in range(70):
        clock.now += int(rng.choice([0, HOUR, 2 * DAY]))
        model.wait(clock.now)
        size, action = int(rng.choice([1, 20, 200])), rng.random()
        ids = [[key, str(key), f"k{key}"][rng.integers(3)] for key in rng.integers(-50, 350, size).tolist()]
        y, score = rng.integers(0, 2, size).tolist(), rng.random(size).round(3).tolist()
        times = (T0 + (step + rng.choice([2, 30]) * rng.random(size)) * PANE).tolist()
        slices, name = rng.choice(["x", "y", ""], size).tolist(), str(rng.choice(["a", "b"]))
        if action < 0.5:
            joined = action < 0.35
            if joined:
                monitor.log_predictions(ids, score, time=times, model=name, slices={"c": slices})
            else:
                monitor.update(y, score, time=times, model=name, slices={"c": slices})
            for key, label, *row in zip(ids, y, score, times, slices, strict=True):
                row = dict(zip(("score", "time", "c"), row, strict=True), model=name)
                model.add(clock.now, key if joined else None, None if joined else label, **row)
        elif action < 0.8:
            weights = rng.choice([1, 1, 3, 50], size).tolist() if action < 0.6 else None
            monitor.log_labels(ids, y, sample_weight=weights)
            model.label(
                clock.now,
                dict(zip(map(str, ids), zip(y, weights or [None] * size, strict=True), strict=True)),
            )
        elif action < 0.82:
            assert monitor.forget(ids) == model.forget(set(map(str, ids)))
        elif action < 0.85 and seed < 4 + 5 * (seed > 7):
            where, start = [None, {"c": "x"}][step % 2], T0 + PANE * int(rng.integers(step + 1))
            if not where or any(row["c"] for row in model.kept()):
                span = start, start + PANE * int(rng.integers(30))
                deleted = monitor.delete(model=name, where=where, start=span[0], end=span[1])
                assert deleted == model.delete(name, ["x"] if where else ["x", "y", ""], *span)
        elif action < 0.92:
            monitor.upkeep()
        else:
            monitor.counters()
            retention = [None, 9 * PANE, 38 * PANE][rng.integers(3)] if seed >= 4 + 5 * (seed > 7) else None
            if (retention or math.inf) > (model.retention or math.inf):
                model.horizon = -math.inf
            monitor, model.retention = opened(retention=retention), retention
        model.retain()
        if step % 5 == 4:
            compare(monitor, model, rng)
    monitor.verify()


@on_both
def test_a_large_call_is_taken_in_slices(opened, monkeypatch):
    monkeypatch.setattr(_taking, "_PORTION", 70)
    monkeypatch.setattr(_tiles, "_JOURNAL_ENTRIES", 100)
    rng = np.random.default_rng(0)
    y, score, ids = rng.random(500) < 0.3, rng.random(500), np.arange(500)
    monitor = opened()
    assert monitor.log_predictions(np.tile(ids, 2), np.concatenate([score, 1 - score])) == 500
    monitor.log_labels(np.tile(ids, 2), np.concatenate([~y, y]))
    assert monitor.window() == counted(y, score)
