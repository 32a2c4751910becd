"""The bytes of ranking and rolling accumulators: released fixtures, damage and crafted states."""

import contextlib
import json
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

import streampr
from streampr import RankingAccumulator, RollingPRAccumulator
from streampr._histogram import envelope
from tests.support import ROOT


def ranking():
    acc = RankingAccumulator(ks=(1, 2))
    acc.update([1, 0, 1], [0.9, 0.6, 0.3], n_relevant=4)
    acc.update([0, 1], [2, 1])
    acc.update([0], [1])
    return acc


def rolling_rows():
    acc = RollingPRAccumulator(3, pos_label="y", nan_policy="omit")
    acc.update(["n", "y", "n"], np.array([0.95, 0.9, np.nan], np.float16))
    acc.update(["n", "y"], [0.6, 0.3], [2, 1])
    return acc


def rolling_panes():
    acc, row = RollingPRAccumulator(128_000), np.arange(130_500)
    acc.update(row % 2, (row % 4 == 1) + 0.0)
    return acc


MAKERS = {"ranking-v1": ranking, "rolling-rows-v1": rolling_rows, "rolling-panes-v1": rolling_panes}
EACH = pytest.mark.parametrize("name", MAKERS)


def opened(name):
    return streampr.load(ROOT / "tests" / "fixtures" / f"{name}.spr")


def test_the_fixtures_hold_their_values():
    summary = opened("ranking-v1").summary()
    assert summary["mean_average_precision"] == pytest.approx(11 / 24)
    assert (summary["recall_at"], summary["n_queries_without_relevant"]) == ({"1": 0.125, "2": 0.625}, 1)
    rows = opened("rolling-rows-v1")
    assert (rows.window().average_precision(), rows.n_omitted) == (pytest.approx(0.75), 1)
    rows.update("n", 0.1)
    assert rows.window().average_precision() == pytest.approx(1 / 3)
    panes = opened("rolling-panes-v1")
    assert (panes.n_rows, panes.window().average_precision()) == (126_500, pytest.approx(0.75))


@EACH
def test_todays_bytes_and_pickles_equal_the_fixture(name):
    assert pickle.loads(pickle.dumps(MAKERS[name]())) == opened(name)


@EACH
def test_every_cut_of_the_body_is_refused_even_with_a_sound_checksum(name):
    header, body = MAKERS[name]()._encode()
    header["kind"] = name.partition("-")[0]
    for damaged in (*(body[:cut] for cut in range(0, len(body), len(body) // 70 + 1)), body + b"\0"):
        with pytest.raises(ValueError, match="damaged"):
            streampr.from_bytes(envelope.pack(header, damaged))


@EACH
@pytest.mark.filterwarnings("error")
def test_altered_states_are_refused_or_usable(name):
    header, body = MAKERS[name]()._encode()
    header["kind"] = name.partition("-")[0]
    rng, refused = np.random.default_rng(0), 0
    states = [
        ({**header, key: value}, body) for key in header for value in (None, -1, 1.5, "x", [[]], {}, 10**30)
    ]
    for _ in range(60 if "panes" in name else 200):
        altered = bytearray(body)
        altered[rng.integers(min(len(body), 450))] = rng.choice([0, 1, 0x7F, 0xFF, rng.integers(256)])
        states.append((header, bytes(altered)))
    for state in states:
        acc = None
        with contextlib.suppress(envelope.FormatError):
            acc = streampr.from_bytes(envelope.pack(*state))
        refused += acc is None
        if acc is not None:
            summary = json.loads(json.dumps(acc.summary(), allow_nan=False))
            assert 0 <= (summary.get("mean_average_precision", summary.get("average_precision")) or 0) <= 1
            assert streampr.from_bytes(acc.to_bytes()) == acc
    assert 30 < refused < len(states)


@pytest.mark.parametrize(
    ("size", "body"),
    [
        (100_000, struct.pack("<Q", 2**60)),
        (100_000, struct.pack("<Q", 100_000)),
        (2**53, struct.pack("<BQ", 63, 2**46)),
    ],
)
def test_stated_sizes_are_not_believed(size, body):
    data = envelope.pack({**RollingPRAccumulator(size)._encode()[0], "kind": "rolling"}, body)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            streampr.from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()
