"""``PairedPRAccumulator`` as an accumulator: its input, units, merges, bytes and plot."""

import gc
import signal
import struct
import uuid
import zlib
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import streampr
from streampr import InputError, PairedPRAccumulator, plot
from streampr._accumulators import dealing
from streampr._input import Source
from tests.decisions.population import Population, compared, paired
from tests.measures.samples import filled
from tests.support import ROOT

Y, SCORES, UNITS = Population(600, 0.8, 5).draw(np.random.default_rng(0))


def share(rows, unit=True, **options):
    scores = {name: each[rows] for name, each in SCORES.items()}
    return paired(Y[rows], scores, unit=UNITS[rows] if unit else None, **options)


def groups(units):
    source = Source(units, "unit")
    return dealing.groups_of_units(source, 0, source.size)[0].tolist()


def test_each_model_is_the_plain_accumulator_of_its_rows(kernel):
    scores = {
        "a": SCORES["old"].astype(np.float32),
        "b": SCORES["new"].tolist(),
        "c": SCORES["new"].astype(int),
    }
    labels, weights = np.where(Y, "yes", "no"), UNITS % 3
    options = {"max_bins": 200, "pinned_thresholds": [0.7], "pos_label": "yes"}
    pair = paired(labels, scores, weights, **options)
    assert list(pair) == ["a", "b", "c"] and "b" in pair and "d" not in pair
    for name, each in scores.items():
        assert pair[name].to_bytes() == filled(labels, each, weights, **options).to_bytes()
    pair["a"].reset()
    summary = pair.summary()
    assert summary["models"]["a"] == pair["a"].summary() and pair["a"].n_positive
    assert [each["names"] for each in summary["comparisons"]] == [["a", "b"], ["a", "c"]]
    with pytest.raises(KeyError):
        pair["d"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_gives_its_columns_by_name(frame):
    pair, rows = (
        PairedPRAccumulator(["old", "new"]),
        frame({"y": Y, "new": SCORES["new"], "old": SCORES["old"]}),
    )
    pair.update(rows["y"], rows)
    assert pair == paired(Y, SCORES)


def test_a_row_counts_for_every_model_or_for_none(kernel):
    old = np.ma.array([0.9, 0.8, np.nan, 0.6, 0.5, 0.4, 0.3], mask=[0, 0, 0, 0, 0, 1, 0])
    scores = {"old": old, "new": [0.1, None, 0.3, 0.4, 0.5, 0.6, 0.7]}
    pair = paired(
        [1, 1, 1, 0, 9, 1, 1], scores, unit=[1, 2, 3, 4, None, 6, None], nan_policy="omit", ignore_index=9
    )
    for name, kept in (("old", [0.9, 0.6]), ("new", [0.4, 0.1])):
        assert pair[name].curve().thresholds.tolist() == kept and pair[name].n_omitted == 3


GOOD = {"y_true": [1, 0], "y_score": {"old": [1, 2], "new": [3, 4]}}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"y_score": {"old": [1, 2], "new": [3, np.nan]}}, r"y_score\['new'\] is NaN or null at row 1"),
        ({"y_score": {"old": [1, 2], "new": [3]}}, r"y_score\['new'\] has shape \(1,\)"),
        ({"y_score": {"old": [1, 2]}}, r"has \['old'\], and the models are \['old', 'new'\]"),
        ({"y_score": {"old": [1, 2], "new": [1, 2], "newer": [1, 2]}}, "the models are"),
        ({"y_score": [[1, 2], [3, 4]]}, "pass a dict of scores"),
        ({"y_true": [1, -1]}, "third label"),
        ({"sample_weight": [1e307, 1e307]}, "scale them down"),
        ({"unit": [1, 2, 3]}, r"unit has shape \(3,\)"),
        ({"unit": ["a", None]}, "unit is NaN or null at row 1"),
        ({"unit": np.array([1, 0.5])}, "unit is 0.5 at row 1"),
        ({"unit": ["a", {}]}, "unit is {} at row 1"),
        ({"unit": np.array(["2025-01-01"] * 2, "datetime64[ns]")}, "whole number or text"),
    ],
)
def test_a_bad_batch_changes_nothing(bad, message):
    pair = paired(*GOOD.values())
    with pytest.raises(InputError, match=message):
        pair.update(**GOOD | bad)
    assert pair.to_bytes() == paired(*GOOD.values()).to_bytes()


def test_a_fault_late_in_a_long_batch_changes_nothing():
    pair, scores = paired(*GOOD.values()), np.zeros(600_000)
    with pytest.raises(InputError, match="row 600000"):
        pair.update(np.ones(600_001), {"old": np.append(scores, 0), "new": np.append(scores, np.nan)})
    assert pair == paired(*GOOD.values())


@pytest.mark.parametrize(
    "models", ["ab", ["a"], ["a", "a"], ["a", ""], [1, 2], {"a", "b"}, map(str, range(10**9))]
)
def test_bad_names_are_refused(models):
    with pytest.raises(InputError, match="models"):
        PairedPRAccumulator(models)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_leaves_a_batch_whole_or_absent():
    batch = np.ones(5000), dict.fromkeys("abc", np.arange(5000) % 50.0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that lands in a collector's callback
    try:
        for delay in np.random.default_rng(0).uniform(1e-4, 3e-3, 15):
            pair = PairedPRAccumulator(list("abc"))
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(100_000):
                    pair.update(*batch)
            # Reading bytes checks that all the histograms hold the same rows.
            assert streampr.from_bytes(pair.to_bytes())["c"].n_positive % 5000 == 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        gc.enable()


def test_a_unit_has_one_group_in_any_container():
    numbers = [-100, -1, 0, 7, 127]
    for column in (
        *(np.array(numbers, dtype) for dtype in ("i1", ">i4", "f2", "f8", object, "U", "S")),
        [-100.0, "-1", np.False_, Decimal(7), np.uint8(127)],
        pd.Series(numbers, dtype="Int16"),
        pd.Series(numbers, dtype="category"),
        pl.Series(numbers).cast(pl.String),
        pa.chunked_array([numbers[:2], numbers[2:]]),
    ):
        assert groups(column) == groups(numbers)
    texts = ["ann", "Bø", "", str(uuid.UUID(int=5))]
    for column in (np.array(texts), [*texts[:3], uuid.UUID(int=5)], pa.array(texts).dictionary_encode()):
        assert groups(column) == groups(texts) == groups([text.encode() for text in texts])
    assert groups(np.array([2**64 - 1, 2**53 + 1], np.uint64)) == groups(pa.array([-1, 2**53 + 1, None]))[:2]
    # Stored states rely on these.
    assert groups(numbers) + groups(texts) == [0, 3, 0, 7, 23, 12, 16, 0, 5]


@pytest.mark.parametrize("step", [1, 2, 32, 1000, 2**16, 2**32])
def test_regular_units_and_rows_spread_evenly(step):
    dealt = [groups(np.arange(6400) * step), groups([f"user-{index * step}" for index in range(6400)])]
    if step <= 1000:
        dealt.append(dealing.groups_of_rows(5, 6400 * step)[::step])
    for each in dealt:
        assert np.abs(np.bincount(each, minlength=32) - 200).max() < 60


def test_batching_is_invisible(kernel):
    y, scores = np.arange(70_000) % 3 == 0, {"old": np.arange(70_000) % 11, "new": np.arange(70_000) % 7}
    pair = PairedPRAccumulator(["old", "new"])
    for rows in (slice(0, 1), slice(1, 1), slice(1, 65_000), slice(65_000, None)):
        pair.update(y[rows], {name: each[rows] for name, each in scores.items()})
    assert pair.to_bytes() == paired(y, scores).to_bytes()


def test_with_units_any_sharding_gives_the_same_bytes(kernel):
    order = np.random.default_rng(0).permutation(len(Y))
    parts = [share(rows, max_bins=100) for rows in np.split(order, [1, 1, 4000])]
    swapped = PairedPRAccumulator(["new", "old"]).merge(parts.pop())
    assert sum([*parts, swapped]).to_bytes() == share(slice(None), max_bins=100).to_bytes()


def test_tiny_shards_without_units_fill_every_group():
    parts = [share(slice(start, start + 2), unit=False) for start in range(0, 256, 2)]
    for part in parts:
        part.update([1], {"old": [0], "new": [0]})
    in_a_line = sum(parts)
    while len(parts) > 1:
        parts = [first + second for first, second in zip(parts[::2], parts[1::2], strict=True)]
    for total in (in_a_line, parts[0]):
        assert total.summary()["comparisons"][0]["note"] is None
    assert in_a_line["old"] == parts[0]["old"]


def test_what_cannot_merge_is_refused():
    pair = PairedPRAccumulator(["a", "b"])
    for other, message in [
        (PairedPRAccumulator(["a", "c"]), "different models"),
        (PairedPRAccumulator(["a", "b"], pinned_thresholds=[1]), "different pinned_thresholds"),
        (PairedPRAccumulator(["a", "b"], pos_label=0), "different pos_label"),
        (streampr.PRAccumulator(), "cannot merge a PRAccumulator"),
    ]:
        with pytest.raises(InputError, match=message):
            pair.merge(other)


def test_copies_are_independent_and_reset_keeps_the_options():
    pair = share(slice(None), unit=False, max_bins=100)
    twin, stored = pair.copy(), streampr.from_bytes(pair.to_bytes())
    pair.reset()
    assert pair == PairedPRAccumulator(["old", "new"], max_bins=100) != twin
    for each in (twin, stored):
        each.update(*GOOD.values())
    assert twin.to_bytes() == stored.to_bytes()


def as_in_the_fixture():
    index = np.arange(600)
    y = np.where(index * 31 % 17 < 5, "y", "n")
    scores = {"old": np.float32(index * 7919 % 599 / 599), "new": index * 211 % 601 / 601 + (y == "y") / 4}
    pair = PairedPRAccumulator(["old", "new"], max_bins=64, pinned_thresholds=[0.7], pos_label="y")
    pair.update(y, scores, unit=[f"user {number % 150}" for number in index])
    pair.update(y, scores, 1 + index % 3)
    return pair


def test_the_first_stored_pair_equals_its_rows(kernel):
    loaded = streampr.load(ROOT / "tests" / "fixtures" / "paired-v2.spr")
    assert loaded.to_bytes() == as_in_the_fixture().to_bytes()


def test_damage_behind_a_good_checksum_is_refused_or_harmless():
    data, rng = (
        paired(Y[:40] | (UNITS[:40] % 2 > 0), {name: s[:40] for name, s in SCORES.items()}).to_bytes(),
        np.random.default_rng(0),
    )
    refused = 0
    for place in rng.integers(20, len(data) - 4, 60):
        damaged = bytearray(data[:-4])
        damaged[place] ^= 1 << rng.integers(8)
        try:
            pair = streampr.from_bytes(bytes(damaged) + struct.pack("<I", zlib.crc32(damaged)))
        except ValueError as error:
            refused += "streampr state" in str(error)
        else:
            assert pair.summary()["comparisons"]
    assert refused > 30


def test_the_plot_draws_each_interval_and_marks_doubt():
    pair = paired(Y, SCORES | {"$bad_": -SCORES["old"]}, unit=UNITS)
    ax = plot.comparison(pair, ax=Figure().subplots())
    for row, name in enumerate(["new", "$bad_"]):
        result, line = pair.compare("old", name), ax.lines[1 + 2 * row]
        assert line.get_xydata().tolist() == [[result.lower, row], [result.upper, row]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["new", r"\$bad_"]
    assert ax.get_xlabel() == "AP minus that of old, with 95% interval" and line.get_linestyle() == "-"
    with pytest.warns(UserWarning):
        ax = plot.comparison(share(slice(200)), baseline="new", metric="roc_auc", ax=Figure().subplots())
    assert ax.lines[1].get_linestyle() == ":"
    legend = plot.pr_curve(pair, ax=Figure().subplots(), threshold=None).get_legend()
    assert legend.get_texts()[1].get_text() == f"new: AP {compared(pair).values[1]:.3f}"
