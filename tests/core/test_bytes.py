"""The byte format: round trips, damage, crafted states and files."""

import os
import pickle
import struct
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import streampr
from streampr import MulticlassPRAccumulator, MultilabelPRAccumulator, PRAccumulator
from streampr._histogram import codec, envelope
from tests.core.generators import WEIGHTS, filled, random_options, random_rows, resealed


def samples():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(200, 2)), rng.integers(0, 2, (200, 2))
    multiclass, multilabel = MulticlassPRAccumulator(2, max_bins=64), MultilabelPRAccumulator(2)
    multiclass.update(labels[:, 0], scores.astype(np.float32))
    multilabel.update(labels[:5], scores[:5], rng.random(5))
    binary = filled(labels, scores, rng.integers(0, 900, (200, 2)), max_bins=64, pinned_thresholds=[0.7])
    return [PRAccumulator(), binary, multiclass, multilabel]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_a_loaded_state_is_the_same_and_carries_on(kernel, weights):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = random_rows(rng, 500, weights)
        original = filled(*rows, **random_options(rng, rows[1]), ignore_index=-100, nan_policy="omit")
        loaded = pickle.loads(pickle.dumps(original))
        assert loaded == original and loaded.summary() == original.summary()
        for accumulator in (loaded, original):
            accumulator.update([1, -100, 0], [0.5, 0.6, np.nan])
        assert loaded.curve().tp.tolist() == original.curve().tp.tolist() and loaded.n_omitted == 1


@pytest.mark.parametrize("accumulator", samples())
def test_every_truncation_and_bit_flip_is_refused(accumulator):
    data = accumulator.to_bytes()
    damaged = [data[:length] for length in range(len(data))] + [data + b"\0"]
    for bit in range(8 * len(data)):
        damaged.append(data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :])
    for bad in damaged:
        with pytest.raises(ValueError, match="streampr state"):
            streampr.from_bytes(bad)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("accumulator", samples())
def test_a_crafted_state_is_refused_or_sound(accumulator):
    rng, data, loaded, peak = np.random.default_rng(0), accumulator.to_bytes(), 0, 0
    body = 20 + struct.unpack_from("<I", data, 16)[0]
    for _ in range(250):
        crafted, at = bytearray(data), rng.integers(rng.choice([16, body]), len(data) - 4)
        crafted[at : at + rng.choice([0, 1, 1, 1, 8])] = rng.bytes(rng.choice([0, 1, 1, 1, 8]))
        tracemalloc.start()
        try:
            state = streampr.from_bytes(resealed(bytes(crafted)))
        except ValueError:
            continue
        finally:
            peak = max(peak, tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        loaded += 1
        assert streampr.from_bytes(state.to_bytes()) == state
        for part in [state] if isinstance(state, PRAccumulator) else state:
            summary, thresholds = part.summary(), part.curve().thresholds
            assert (thresholds[1:] < thresholds[:-1]).all()
            if part.n_positive:
                assert 0 <= summary["average_precision_lower"] <= summary["average_precision_upper"] <= 1
    assert loaded and peak < 2**22


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"keys": s.keys[[0, 0]]}, "out of order"),
        (lambda s: {"keys": s.keys + 1}, "not on the grid"),
        (lambda s: {"level": 50}, "not on the grid"),
        (lambda s: {"level": 63}, "level"),
        (lambda s: {"dtype": None}, "no dtype"),
        (lambda s: {"negative": np.zeros(2)}, "empty"),
        (lambda s: {"positive": np.array([-0.5, 1]), "fractional": True}, "negative"),
        (lambda s: {"positive": np.array([np.nan, 1]), "fractional": True}, "not finite"),
        (lambda s: {"positive_squares": Fraction(9)}, "squared weights"),
        (lambda s: {"missed": -1.0}, "out of range"),
    ],
)
def test_an_impossible_histogram_is_refused(change, message):
    accumulator = filled([0, 1], np.float32([0.1, 0.3]))
    header, state = {"kind": "binary", **accumulator._encode()[0]}, accumulator._state()
    with pytest.raises(ValueError, match=message):
        streampr.from_bytes(envelope.pack(header, codec.encode(state._replace(**change(state)))))


def test_a_later_format_asks_for_an_upgrade():
    data = PRAccumulator().to_bytes()
    with pytest.raises(ValueError, match="version 3.*upgrade"):
        streampr.from_bytes(resealed(data[:6] + b"\3\0" + data[8:]))


@pytest.mark.parametrize("draw", ["random", "normal"])
def test_a_full_exact_state_fits_half_a_megabyte(draw):
    rng = np.random.default_rng(0)
    accumulator = filled(rng.random(65_536) < 0.5, getattr(rng, draw)(size=65_536))
    assert accumulator.is_exact and len(accumulator.to_bytes()) <= 512 * 1024


def test_save_replaces_a_file_whole_or_not_at_all(tmp_path, monkeypatch):
    path, first = tmp_path / "state", filled([1], [0.5])
    first.save(path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space.*state"):
        PRAccumulator().save(path)
    assert streampr.load(path) == first and os.listdir(tmp_path) == ["state"]


def test_save_keeps_a_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    filled([1], [0.5]).save(link)
    assert (
        link.is_symlink() and target.stat().st_mode & 0o777 == 0o600 and streampr.load(target).n_positive == 1
    )


def test_load_names_the_file_that_is_no_state(tmp_path):
    (tmp_path / "scores.csv").write_text("label,score\n")
    with pytest.raises(ValueError, match="scores.csv: not a streampr state"):
        streampr.load(tmp_path / "scores.csv")
    with pytest.raises(TypeError, match="streampr.load"):
        streampr.from_bytes("scores.csv")
