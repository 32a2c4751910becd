"""Batches that the C kernel checks itself give the bytes that the input rules and the NumPy kernel give."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

from streampr import MulticlassPRAccumulator, MultilabelPRAccumulator, PRAccumulator
from streampr._accumulators import batch_step_ap, blank, counts_of, many, step_ap_of
from streampr._input import Batch
from streampr._measures import step_ap
from tests.support import need

OPTIONS = {"max_bins": 200, "ignore_index": 100, "nan_policy": "omit"}
SCORE_TYPES = ["f2", "f4", "f8", "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8"]
LABEL_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"]


@pytest.fixture
def both(use_kernel, monkeypatch):
    """``both(make, feed)`` asserts equal bytes, and returns how many portions the input rules had to read."""

    def compare(make, feed, feed_reference=None):
        use_kernel("numpy")
        (feed_reference or feed)(expected := make())
        use_kernel("c")
        reads, read = [], Batch.read
        with monkeypatch.context() as patch:
            patch.setattr(Batch, "read", lambda *args, **kwargs: reads.append(1) or read(*args, **kwargs))
            feed(ours := make())
        assert ours.to_bytes() == expected.to_bytes()
        return len(reads)

    return compare


def rows(task, n, columns=1, scores="f4", labels="i8", seed=0):
    """With ignored labels, and NaN in ignored rows and in others."""
    rng = np.random.default_rng(seed)
    shape = (n,) if task == "binary" else (n, columns)
    y = rng.integers(0, columns, n) if task == "multiclass" else rng.integers(0, 2, shape)
    y[rng.random(y.shape) < 0.1] = 100
    s = rng.normal(size=shape)
    if np.dtype(scores).kind == "f":
        s[rng.random(shape) < 0.05 / columns] = np.nan
    else:
        s = (s * 1e9).astype(np.int64) if scores != "?" else s > 0
    return y.astype(labels), s.astype(scores)


def maker(task, columns, **options):
    kinds = {"multiclass": MulticlassPRAccumulator, "multilabel": MultilabelPRAccumulator}
    options = {**OPTIONS, **options}
    return lambda: PRAccumulator(**options) if task == "binary" else kinds[task](columns, **options)


def in_batches(*arrays, cuts=(300, 301, 1500)):
    def feed(accumulator):
        for batch in zip(*(np.split(array, cuts) for array in arrays), strict=True):
            accumulator.update(*batch)

    return feed


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_every_type_of_score_and_label(both, task):
    for scores, labels in zip(SCORE_TYPES, LABEL_TYPES * 2, strict=False):
        feed = in_batches(*rows(task, 2000, 5, scores, labels))
        assert both(maker(task, 5), feed) <= 1, (scores, labels)


@pytest.mark.torch
def test_every_float16_and_bfloat16(both):
    torch, ml_dtypes = need("torch"), need("ml_dtypes")
    bits, labels = np.arange(2**16, dtype=np.uint16), np.arange(2**16) % 2
    tensor = torch.from_numpy(bits.view(np.int16))
    for scores in (bits.view("f2"), bits.view(ml_dtypes.bfloat16), tensor.view(torch.bfloat16)):

        def feed(accumulator, scores=scores):
            accumulator.update(labels[:2], scores[:2])
            accumulator.update(labels, scores)

        assert both(maker("binary", 1, max_bins=None), feed) <= 1


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("columns", [2, 16, 37])
def test_every_layout_and_whole_weights(both, task, columns):
    layouts = [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda array: np.ascontiguousarray(array[::-1])[::-1],
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    ]
    weights = np.random.default_rng(0).integers(0, 4, 2000)
    for index, layout in enumerate(layouts):
        y, s = rows(task, 2000, columns, ["f4", "f8", "f2", "f4"][index])
        given = [layouts[index // 2](y), layout(s), weights.astype(["i8", "f4"][index // 2])]
        assert both(maker(task, columns), in_batches(*given[: 2 + index % 2])) <= 1


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_fractional_weights_agree_up_to_rounding(use_kernel, task):
    feed, found = in_batches(*rows(task, 2000, 5), np.random.default_rng(0).random(2000)), []
    for kernel in ("c", "numpy"):
        use_kernel(kernel)
        feed(accumulator := maker(task, 5)())
        found.append([(each.average_precision(), *each.average_precision_ci()) for each in accumulator])
    np.testing.assert_allclose(*found, rtol=1e-11)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_rows_that_do_not_count_leave_no_dtype(both, task):
    y, s = rows(task, 50, 3)

    def feed(accumulator):
        accumulator.update(y, s.astype("f2"))
        accumulator.update(np.full_like(y, 100), s.astype("f8"))
        accumulator.update(y, np.full(s.shape, np.nan))
        accumulator.update(y, s.astype("f8"), np.zeros(50))
        assert accumulator.score_dtype == np.float16

    both(maker(task, 3), feed)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("n", [700, 3_000_000])
def test_a_bad_last_row_changes_nothing(use_kernel, task, n):
    use_kernel("c")
    shape = (n,) if task == "binary" else (n, 3)
    y, s = np.zeros(n if task == "multiclass" else shape, np.int8), np.ones(shape, np.float16)
    accumulator = maker(task, 3, nan_policy="raise")()
    accumulator.update(y[:9], s[:9])
    before = accumulator.to_bytes()
    for array, value, message in ((y, 7, "y_true is 7"), (s, np.nan, "y_score is NaN"))[n > 1000 :]:
        array.flat[-1] = value
        with pytest.raises(ValueError, match=f"{message}.* at row {n - 1}"):
            accumulator.update(y, s)
        array.flat[-1] = 0
    assert accumulator.to_bytes() == before


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("labels", ["i8", "i1"])
def test_every_odd_row_is_seen_once_a_table_counts(both, labels, weighted):
    rng = np.random.default_rng(0)
    y, s = rng.integers(0, 2, 9216).astype(labels), rng.random(9216, np.float32)
    weights = [rng.integers(1, 4, len(y)).astype(float)] * weighted
    strangers = [2, -1] + [256, 257, 2**16, 2**31, 2**32, 2**32 + 1, -(2**63)] * (labels == "i8")

    def changed(array, value):
        array = array.copy()
        array[rng.integers(len(array))] = value
        return array

    refused = [(changed(y, each), s, *weights) for each in strangers]
    refused += [(y, s, changed(*weights, each)) for each in (-1, np.inf) * weighted]
    taken = [(y, changed(s, each), *weights) for each in (np.nan, -np.nan, np.inf, -0.0)]
    taken += [(changed(y, 100), s, *weights)]
    taken += [(y, s, changed(*weights, each)) for each in (0, np.nan) * weighted]

    def feed(accumulator):
        for batch in [(y, s, *weights)] * 3 + taken:
            accumulator.update(*batch)
        for batch in refused:
            with pytest.raises(ValueError, match=r"label|weight"):
                accumulator.update(*batch)

    both(maker("binary", 1), feed)


def test_whole_weights_count_once_when_their_squares_outgrow_a_float(both):
    rng = np.random.default_rng(0)
    batch = rng.integers(0, 2, 10_000), rng.random(10_000, np.float32), np.full(10_000, 280_001)
    both(maker("binary", 1), lambda accumulator: [accumulator.update(*batch) for _ in range(12)])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_long_integers_are_counted_exactly_or_refused(both, task):
    y, s = rows(task, 40, 2, "i8")
    y[:], s = 1, s >> 12
    for extreme in (
        2**24 - 1,
        2**24 + 1,
        -(2**24),
        -(2**24) - 1,
        2**51 - 1,
        2**51,
        -(2**51),
        -(2**51) - 1,
        2**53,
        -(2**63),
    ):
        s.flat[-1] = extreme
        both(maker(task, 2), in_batches(y, s, cuts=[9]))
    s.flat[-1] = 2**53 + 1
    with pytest.raises(ValueError, match="cannot hold it exactly"):
        in_batches(y, s, cuts=[9])(maker(task, 2)())


def test_a_first_batch_teaches_the_negative_label_only_by_rows_that_count(kernel):
    for first in (([1, 0], [0.5, 0.5], [1.0, 0.0]), ([1, 0], [0.5, np.nan])):
        accumulator = PRAccumulator(nan_policy="omit")
        accumulator.update(*map(np.array, first))
        accumulator.update(np.array([-1]), np.array([0.1]))
        assert accumulator.n_negative == 1
    accumulator = PRAccumulator()
    accumulator.update(np.array([1, 0]), np.array([0.5, 0.5]))
    with pytest.raises(ValueError, match="a third label"):
        accumulator.update(np.array([-1]), np.array([0.1]))


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("threads", ["1", "2"])
def test_short_batches_that_are_put_off(both, monkeypatch, task, threads):
    """Enough of them to fill the room twice, with changes of dtype, copies and queries between."""
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    y, s = rows(task, 9000, 150)
    cuts = np.cumsum([1, 1, 3, 40, 100, 127, 120] * 20 + [300, 300])

    def feed(accumulator):
        for step, (labels, scores) in enumerate(zip(np.split(y, cuts), np.split(s, cuts), strict=True)):
            accumulator.update(labels, scores.astype("f8" if step in (3, 4, 139) else "f4"))
            assert step != 8 or accumulator.copy().n_omitted

    def feed_whole(accumulator):
        accumulator.update(y, s.astype("f8"))

    assert both(maker(task, 150), feed, feed_whole) <= 3


# Tensors


@pytest.mark.torch
def test_tensors_are_read_as_torch_reads_them(both):
    torch = need("torch")
    y, s = map(torch.from_numpy, rows("binary", 600))
    plain = [s, s.clone().requires_grad_(), s.bfloat16(), s.repeat(2)[7:607], s[:1].expand(600), s[:, None]]
    negated = torch.complex(s, s).conj().imag
    for scores in [*plain, torch.nn.Parameter(s), negated, s.to(torch.float8_e4m3fn)]:

        def feed(accumulator, scores=scores):
            for _ in range(3):
                accumulator.update(y, scores)

        reads = both(maker("binary", 1), feed)
        assert reads <= 1 or not any(scores is each for each in plain)
    with pytest.raises(TypeError):
        maker("binary", 1)().update(y, s.to_sparse())


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("places", [(30, 40), (3,), (1, 1)])
@pytest.mark.torch
def test_classes_on_the_second_axis(both, task, places):
    torch = need("torch")
    y, s = map(torch.from_numpy, rows(task, 6 * np.prod(places), 19))
    s, weights = s.bfloat16(), torch.arange(len(s)) % 3

    def shaped(tensor, layout):
        tensor = tensor.reshape(6, *places, *tensor.shape[1:])
        return layout(tensor.movedim(-1, 1) if tensor.ndim > 1 + len(places) else tensor)

    def cropped(tensor):
        return torch.cat([tensor, tensor], -1)[..., : places[-1]]

    for layout in (torch.Tensor.contiguous, lambda tensor: tensor, cropped):

        def feed(accumulator, layout=layout):
            for given in ((y, s), (y, s), (y, s, weights)):
                many.update_channels(accumulator, *(shaped(each, layout) for each in given))

        def feed_rows(accumulator):
            for given in ((y, s), (y, s), (y, s, weights)):
                accumulator.update(*given)

        assert both(maker(task, 19), feed, feed_rows) <= (task == "multilabel") or layout is cropped


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("max_bins", [200, None])
def test_long_columns_of_16_bit_scores(both, task, max_bins):
    y, s = rows(task, 2**16, 3, "f2")
    s[:, 0] = np.arange(2**16, dtype=np.uint16).view("f2")
    y[:2000], s[:2000, 1:] = 1, -0.0
    s = np.asfortranarray(s)

    def feed(accumulator):
        for rows in (slice(9), slice(None), slice(9), slice(100, None)):
            accumulator.update(y[rows], s[rows])

    assert both(maker(task, 3, max_bins=max_bins, pinned_thresholds=[0.3]), feed) <= 1


# Measures


@pytest.mark.parametrize("max_bins", [64, None])
def test_the_kernel_measures_what_a_state_gives_to_the_bit(max_bins):
    y, s = rows("multilabel", 3000, 6)
    y[:, 0], s[:, 1], s[:, 2] = 0, s[:, 1].round(1), np.nan
    labels = maker("multilabel", 6, max_bins=max_bins, pinned_thresholds=[0.3])()
    labels.update(y, s)
    table = many.class_table(labels)
    np.testing.assert_array_equal(table.ap.T, [step_ap.step_ap(counts_of(labels, c)) for c in range(6)])
    assert table.omitted == [each.n_omitted for each in labels]


def test_the_value_of_a_batch_alone(use_kernel):
    use_kernel("c")
    y, s = rows("binary", 900)
    whole, expected = maker("binary", 1)(), maker("binary", 1)()
    assert batch_step_ap(whole, y, s) is None
    whole.update(y[:300], s[:300])
    before, alone = whole.to_bytes(), blank(whole)
    for accumulator in (alone, expected):
        accumulator.update(y[300:], s[300:])
    assert alone == expected
    assert batch_step_ap(whole, y[300:], s[300:]) == step_ap_of(expected)
    assert whole.to_bytes() == before


# Threads


def large_batches():
    y, s = rows("binary", 2**21 + 5)
    return [
        (maker("binary", 1, pinned_thresholds=[0.1]), (y, s)),
        (maker("multiclass", 40), rows("multiclass", 5000, 40)),
        (maker("multilabel", 3), rows("multilabel", 50_000, 3)),
    ]


def fed_twice(make, batch):
    accumulator = make()
    accumulator.update(*(each[:3000] for each in batch))
    accumulator.update(*batch)
    return accumulator.average_precision(), accumulator.to_bytes()


def test_threads_change_no_byte_and_survive_a_fork(use_kernel, monkeypatch):
    use_kernel("c")
    cases = large_batches()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = [fed_twice(*case) for case in cases]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert [fed_twice(*case) for case in cases] == expected
    if hasattr(os, "fork"):
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit([fed_twice(*case) for case in cases] != expected)
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda *args, **kwargs: None)  # JAX warns of every fork
            child.start()
        child.join(120)
        assert child.exitcode == 0


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="counts threads as Linux shows them")
@pytest.mark.parametrize(
    ("allowed", "n", "used"), [("1", 2**22, False), ("2", 2**16, False), ("2", 2**22, True)]
)
def test_threads_start_only_where_allowed_and_worth_it(use_kernel, monkeypatch, allowed, n, used):
    use_kernel("c")
    monkeypatch.setenv("OMP_NUM_THREADS", allowed)
    y, s = np.arange(n) % 2 == 0, np.ones(n, np.float32)
    accumulator, done = PRAccumulator(), threading.Event()
    seen, before = set(), set(os.listdir("/proc/self/task"))

    def watch():
        while not done.is_set():
            seen.update(os.listdir("/proc/self/task"))

    (watcher := threading.Thread(target=watch)).start()
    for _ in range(200 if used else 10):
        accumulator.update(y, s)
        if helpers := seen - before - {str(watcher.native_id)}:
            break
    done.set()
    watcher.join()
    assert bool(helpers) == used
