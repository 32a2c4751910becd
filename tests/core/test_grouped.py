"""``GroupedPRAccumulator``, and the keyed rows beneath it."""

import enum
import itertools
import json
import pickle
import sys
from decimal import Decimal

import numpy as np
import pytest

import streampr
from streampr import GroupedPRAccumulator, PRAccumulator, UndefinedMetricWarning
from streampr._histogram import Histogram, Rows, codec
from streampr._input import groups as numbering
from tests import oracle
from tests.core.generators import resealed
from tests.support import ROOT, need

Y, S = [1, 0, 1, 0, 0, 1], [0.9, 0.8, 0.7, 0.4, 0.3, 0.2]


def stream(n, n_groups, seed=0):
    """The groups differ widely in size."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.4
    return (
        y.astype(int),
        (rng.normal(size=n) + y).astype(np.float32),
        (rng.random(n) ** 3 * n_groups).astype(int),
    )


def grouped(y, s, group, weights=None, **options):
    accumulator = GroupedPRAccumulator(**options)
    accumulator.update(y, s, weights, group=group)
    return accumulator


def test_every_average_is_scikit_learns(kernel):
    y, s, g = stream(3000, 12)
    for weights in (None, np.random.default_rng(0).random(3000)):
        groups, w = grouped(y, s, g, weights), np.ones(3000) if weights is None else weights
        each = {
            k: oracle.average_precision_score(y[g == k], s[g == k], sample_weight=w[g == k])
            for k in range(12)
        }
        assert groups.average_precision(None) == pytest.approx(each, abs=1e-12)
        for average, expected in {
            "macro": np.mean(list(each.values())),
            "weighted": np.average(list(each.values()), weights=np.bincount(g, w * y)),
            "micro": oracle.average_precision_score(y, s, sample_weight=w),
        }.items():
            assert groups.average_precision(average) == pytest.approx(expected, abs=1e-12)


def test_bounds_hold_at_a_tiny_budget(kernel):
    y, s, g = stream(20_000, 5)
    groups, exact = grouped(y, s, g, max_bins=64), grouped(y, s, g, max_bins=None)
    assert not groups.is_exact and exact.is_exact
    for average in ("macro", "weighted", "micro"):
        lower, upper = groups.average_precision_bounds(average)
        assert lower < exact.average_precision(average) < upper
    for key, (lower, upper) in groups.average_precision_bounds(None).items():
        assert lower < exact[key].average_precision() < upper


@pytest.mark.parametrize("scale", [None, 1, 2**40])
def test_a_group_has_the_bytes_of_its_rows_alone(kernel, scale):
    """Also where groups differ in dtype, in weights and in what was left out."""
    options = {"max_bins": 100, "pinned_thresholds": [0.5], "ignore_index": 9, "nan_policy": "omit"}
    groups, alone = GroupedPRAccumulator(**options), {}
    for seed, (n, dtype) in enumerate(
        [(40_000, "f4"), (300, "f4"), (300, "f2"), (1, "f4"), (50, "f8"), (7, "i4")]
    ):
        y, s, g = stream(n, 20, seed)
        y[3::11], s[5::13], g = 9, np.nan if dtype != "i4" else 0, g + 4 * seed
        weights = None if scale is None or seed == 1 else np.arange(n) % 3 * np.where(g == 5, 0.5, scale)
        groups.update(y, s.astype(dtype), weights, group=g)
        for key in np.unique(g).tolist():
            rows = g == key
            single = alone.setdefault(key, PRAccumulator(**options))
            single.update(y[rows], s.astype(dtype)[rows], None if weights is None else weights[rows])
    assert groups.keys() == sorted(alone)
    assert groups.n_omitted == sum(each.n_omitted for each in alone.values())
    for loaded in (groups, pickle.loads(pickle.dumps(groups))):
        assert {key: each.to_bytes() for key, each in loaded.items()} == {
            key: each.to_bytes() for key, each in alone.items()
        }


@pytest.mark.parametrize("names", [np.arange(-20, 20), np.arange(40) * 2**57, np.arange(40).astype(str)])
def test_order_batching_sharding_and_kernel_leave_no_trace(use_kernel, names):
    y, s, g = stream(300_000 if names[0] == -20 else 5000, 40)
    use_kernel("c")
    expected = grouped(y, s, names[g], max_bins=64)
    for kernel in ("c", "numpy"):
        use_kernel(kernel)
        shards = [GroupedPRAccumulator(max_bins=bins) for bins in (64, 200, None)]
        for index, rows in enumerate(np.array_split(np.argsort(-g), 20)):
            shards[index % 3].update(y[rows], s[rows], group=names[g[rows]])
        total = sum(shards[::-1])
        assert total.to_bytes() == expected.to_bytes()
    use_kernel("c")
    assert total.copy().merge(GroupedPRAccumulator()).summary() == expected.summary()


@pytest.mark.torch
def test_containers_and_spellings_of_a_group():
    pd, pl, pa, torch = need("pandas"), need("polars"), need("pyarrow"), need("torch")
    ids, text = [7, 7, 2, 2, 7, 2], ["é", "é", "B", "B", "é", "B"]
    Name = enum.Enum("Name", {"A": "é", "C": "B"}, type=str)
    for plain, others in (
        (ids, [np.array(ids, kind) for kind in ("i1", "u8", "f4", ">i4", object)]),
        (
            ids,
            [
                torch.tensor(ids),
                pd.Series(ids, dtype="Int64"),
                list(map(Decimal, ids)),
                np.array(ids)[:, None],
            ],
        ),
        (
            text,
            [np.array(text), [each.encode() for each in text], list(map(Name, text)), pd.Categorical(text)],
        ),
        (text, [pd.Series(text), pl.Series(text, dtype=pl.Categorical), pa.array(text).dictionary_encode()]),
    ):
        for group in others:
            assert grouped(Y, S, group).to_bytes() == grouped(Y, S, plain).to_bytes()
    assert grouped(Y, S, "DE") == grouped(Y, S, ["DE"] * 6)
    assert grouped(1, 0.5, 3).keys() == [3]
    assert grouped(np.reshape(Y, (2, 3)), np.reshape(S, (2, 3)), np.reshape(ids, (2, 3))) == grouped(
        Y, S, ids
    )
    odd = [1, "1", "", 2**64 - 1, "\ud83d\ude00", "a\0"]
    assert streampr.from_bytes(grouped(Y, S, odd).to_bytes()).keys() == [1, 2**64 - 1, "", "1", "a\0", odd[4]]
    extremes = np.array([2**63 - 1, -(2**63), 0] * 2)
    assert grouped(Y, S, extremes).keys() == [-(2**63), 0, 2**63 - 1]
    assert grouped(Y, S, extremes.astype(np.uint64)).keys() == [0, 2**63 - 1, 2**63]


def test_it_reads_like_a_dict():
    groups = grouped(Y + Y, S + S, ["DE"] * 6 + [4] * 6)
    assert (len(groups), list(groups), dict(groups).keys()) == (2, [4, "DE"], {4, "DE"})
    assert all(key in groups for key in ("DE", 4, np.int8(4), 4.0))
    assert not any(key in groups for key in ("4", None, [4], np.nan))
    groups["DE"].update(0, 1.0)
    assert groups["DE"].average_precision() == pytest.approx(13 / 18)
    with pytest.raises(KeyError, match="no group 'FR'"):
        groups["FR"]
    twin = groups.copy()
    groups.reset()
    assert groups == GroupedPRAccumulator() != twin and len(twin) == 2
    groups.update(Y, S, group=np.full(6, 9))
    assert groups.keys() == [9]


@pytest.mark.parametrize(
    "group",
    [["a", None, "a"], [1, np.nan, 1], np.array([1, np.nan, 1]), np.array(["a", np.nan, "a"], object)],
)
def test_a_null_group_follows_nan_policy(kernel, group):
    with pytest.raises(ValueError, match="group is NaN or null at row 1"):
        grouped(Y[:3], S[:3], group)
    groups = pickle.loads(pickle.dumps(grouped(Y[:3], S[:3], group, nan_policy="omit")))
    assert (len(groups), groups.n_omitted, groups.average_precision()) == (1, 1, 1)
    assert (groups + groups).summary()["n_omitted"] == 2
    assert grouped(Y[:3], S[:3], group, ignore_index=0).n_omitted == 0


def test_a_masked_group_skips_its_row():
    groups = grouped(Y[:3], S[:3], np.ma.array([1, 0.5, 1], mask=[0, 1, 0]))
    assert groups == grouped([1, 1], [0.9, 0.7], 1)


@pytest.mark.parametrize(
    ("y", "s", "group", "error", "message"),
    [
        ([1, 0], [0.1, np.nan], np.array([1, 5]), ValueError, "y_score is NaN or null at row 1"),
        ([1, 2], [0.1, 0.2], np.array([1, 1]), ValueError, "a third label"),
        ([1, 0], [0.1, 0.2], [5, 0.5], ValueError, "group is 0.5 at row 1"),
        ([1, 0], [0.1, 0.2], [5, np.inf], ValueError, "group is inf at row 1"),
        ([1, 0], [0.1, 0.2], [5, 2.0**60], ValueError, "may have been rounded"),
        ([1, 0], [0.1, 0.2], [5, 2**200], ValueError, "more than 128 bits at row 1"),
        ([1, 0], [0.1, 0.2], ["a", "b" * 10_001], ValueError, "longer than 10,000 characters at row 1"),
        ([1, 0], [0.1, 0.2], ["a", {}], TypeError, "group is {} at row 1"),
        ([1, 0], [0.1, 0.2], np.array([1, 2], "M8[ns]"), TypeError, "group has dtype datetime64"),
        ([1, 0], [0.1, 0.2], np.array([1, 1, 1]), ValueError, r"group has shape \(3,\)"),
        ([1, 0], [0.1, 0.2], [1], ValueError, r"group has shape \(1,\)"),
        ([1, 0], [0.1, 0.2], None, ValueError, "group is NaN or null"),
    ],
)
def test_a_bad_batch_changes_nothing(kernel, y, s, group, error, message):
    groups, expected = grouped(Y, S, np.ones(6, int)), grouped(Y, S, 1)
    with pytest.raises(error, match=message) as caught:
        groups.update(np.array(y), np.array(s), group=group)
    assert isinstance(caught.value, streampr.InputError)
    for each in (groups, expected):
        assert each.keys() == [1]
        each.update(Y, S, group=np.array([6, 5, 6, 5, 1, 1]))
    assert groups == expected


def test_a_bad_row_in_a_later_portion_changes_nothing(kernel):
    y, s, g = stream(300_000, 9)
    groups, s[-1] = grouped(Y, S, 3), np.nan
    with pytest.raises(ValueError, match="row 299999"):
        groups.update(y, s, group=g)
    assert groups == grouped(Y, S, 3)


def test_ctrl_c_at_any_line_leaves_a_batch_and_its_groups_whole_or_absent(kernel):
    def interrupt(frame, event, argument):
        if next(lines) == stop:
            raise KeyboardInterrupt
        return interrupt

    first, second = np.arange(6) // 3, np.arange(6) // 2 + 1
    absent, whole = grouped(Y, S, first), grouped(Y + Y, S + S, [*first, *second])
    tracer, outcomes = sys.gettrace(), set()
    for stop in range(0, 10_000, 7):  # noqa: B007
        groups, lines = absent.copy(), itertools.count()
        try:
            sys.settrace(interrupt)
            groups.update(Y, S, group=second)
            break
        except KeyboardInterrupt:
            outcomes.add(len(groups))
        finally:
            sys.settrace(tracer)
        if len(groups) == 2:
            groups.update(Y[::-1], S[::-1], group=second[::-1])
        assert groups == whole
    assert outcomes == {2, 4}


def test_too_many_groups_are_refused(monkeypatch):
    monkeypatch.setattr(numbering, "MAX_GROUPS", 8)
    groups = grouped(Y, S, np.arange(6))
    with pytest.raises(ValueError, match="more than 8 groups"):
        groups.update(Y, S, group=np.arange(3, 9))
    with pytest.raises(ValueError, match="more than 8 groups"):
        groups.merge(grouped(Y, S, np.arange(3, 9)))
    assert groups == grouped(Y, S, np.arange(6))


def test_what_cannot_merge():
    with pytest.raises(TypeError, match="cannot merge a PRAccumulator"):
        GroupedPRAccumulator().merge(PRAccumulator())
    with pytest.raises(ValueError, match="different pinned_thresholds"):
        GroupedPRAccumulator().merge(GroupedPRAccumulator(pinned_thresholds=[0.5]))


def test_groups_without_positives(kernel):
    groups = grouped([*Y, 0], [*S, 0.5], ["a"] * 6 + ["<b>"])
    with pytest.warns(UndefinedMetricWarning, match="groups without positives .*: <b>") as caught:
        assert groups.average_precision() == pytest.approx(13 / 18)
    assert caught[0].filename == __file__
    summary = json.loads(json.dumps(groups.summary(), allow_nan=False))
    assert (summary["n_groups"], summary["groups"]) == (2, ["<b>", "a"])
    assert summary["group_average_precision"] == [None, pytest.approx(13 / 18)]
    assert (summary["group_n_positive"], summary["group_n_negative"]) == ([0, 3], [1, 3])
    assert repr(groups) == "<GroupedPRAccumulator: 2 groups, macro AP 0.722222>"
    assert "Average precision, macro" in groups._repr_html_() and "Groups" in groups._repr_html_()
    empty = GroupedPRAccumulator()
    empty.update([], [], group=[])
    assert empty.summary()["average_precision"] is None and "undefined" in repr(empty)
    with pytest.warns(UndefinedMetricWarning, match="no positives"):
        assert empty.average_precision(None) == {}


def test_a_small_group_takes_about_a_kilobyte(use_kernel):
    use_kernel("c")
    y, s, _ = stream(60_000, 1)
    groups = grouped(y, s, np.arange(60_000) % 3000)
    assert groups.nbytes < 3000 * 1024
    groups.average_precision("weighted")
    assert groups.nbytes < 3000 * 1024


def test_damaged_bytes_are_refused():
    data = grouped(Y, S, [1, 2, 3, "a", "b", "c"]).to_bytes()
    for old, new in (
        (b"[1,2", b"[2,1"),
        (b"[1,2", b"[1,1"),
        (b"[1,2,3", b"[1.5,3"),
        (b"[1,2,3", b"[[1],3"),
        (b'"c"', b'"\xff"'),
    ):
        with pytest.raises(ValueError, match="damaged"):
            streampr.from_bytes(resealed(data.replace(old, new)))


def test_a_keyed_row_may_have_a_score_for_several_columns(kernel):
    rng = np.random.default_rng(0)
    codes, scores = rng.integers(0, 3, (500, 3), np.uint8), rng.random((500, 3))
    weights, first = rng.integers(1, 4, 500).astype(float), rng.integers(0, 4, 500) * 3
    keyed = Histogram(64, columns=0)
    keyed.add(Rows(codes, scores, "float64", weights, columns=first))
    assert (keyed.columns, keyed.adds) == (12, 1)
    for start in range(0, 12, 3):
        dense, rows = Histogram(64, columns=3), first == start
        dense.add(Rows(codes[rows], scores[rows], "float64", weights[rows]))
        for column in range(3):
            assert codec.encode(keyed.state(start + column)) == codec.encode(dense.state(column))


def stored_example():
    """Plain arithmetic, which unlike a random generator is the same in every version of NumPy."""
    index = np.arange(900)
    labels, scores = index * 31 % 17 > 9, index * 7919 % 1499 / 1024
    groups = GroupedPRAccumulator(max_bins=64, pinned_thresholds=[0.7], nan_policy="omit")
    groups.update(labels, scores.astype(np.float32), group=[["DE", "日本", -3, None][i % 4] for i in index])
    groups.update(Y, S, [1, 2, 3, 1, 2, 3], group=2**64)
    groups.update(1, np.nan, group="")
    return groups


def test_a_version_2_state_equals_its_rows(kernel):
    path = ROOT / "tests" / "fixtures" / "grouped-v2.spr"
    loaded = streampr.load(path)
    assert loaded.keys() == [-3, 2**64, "", "DE", "日本"] and loaded.n_omitted == 226
    assert loaded == stored_example() and stored_example().to_bytes() == path.read_bytes()
