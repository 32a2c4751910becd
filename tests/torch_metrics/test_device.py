"""The path that GPU tensors take, on a simulated device and on a real one if it is there."""

import itertools
import sys

import numpy as np
import pytest

from benchmarks import streams
from streampr import MulticlassPRAccumulator, MultilabelPRAccumulator, PRAccumulator, load
from streampr._histogram import dtypes, grid
from tests.support import need

torch = need("torch")

from streampr._accumulators.device import HOST_COUNTED, _Draft  # noqa: E402
from streampr._histogram.device_table import DeviceGrid  # noqa: E402

PINS = (0.0, 0.1, 0.5, 0.7, 0.9999, 1.0, -2.5, 1e-40, 1e-60, 1e39, -1e39)
SIZES = (1, 7, 200, 0, 700, 33, 4000, 300, 300, 900, 2)


def stream(name, n, seed=0):
    return [torch.from_numpy(array) for array in streams.make(name, n, seed)]


def moved(tensors, device):
    if device.type == "mps" and any(tensor.dtype == torch.float64 for tensor in tensors):
        pytest.skip("this GPU has no float64")
    return [tensor.to(device) for tensor in tensors]


def both_ways(make, tensors, device, sizes=SIZES):
    """An accumulator that got the rows on the device, in uneven batches, and one that got them on the CPU."""
    ours, expected = make(), make()
    expected.update(*tensors)
    tensors, start = moved(tensors, device), 0
    for size in itertools.cycle(sizes):
        ours.update(*(tensor[start : start + size] for tensor in tensors))
        start += size
        if start >= len(tensors[0]):
            return ours, expected


def assert_same_bytes(make, tensors, device, sizes=SIZES):
    ours, expected = both_ways(make, tensors, device, sizes)
    assert ours.to_bytes() == expected.to_bytes()


@pytest.fixture
def host_rows(monkeypatch):
    """The rows that travelled to the host to be counted there."""
    counted, original = [], _Draft._add_on_host

    def spy(self, batch, start, stop):
        counted.append(stop - start)
        original(self, batch, start, stop)

    monkeypatch.setattr(_Draft, "_add_on_host", spy)
    return counted


def awkward_scores(n):
    rng = np.random.default_rng(1)
    anything = rng.integers(0, 2**32, n, dtype=np.uint32)
    round_numbers = anything >> (shift := rng.integers(0, 24, n, dtype=np.uint32)) << shift
    near_one = np.uint32(0x3F80_0000) - (anything >> rng.integers(8, 32, n, dtype=np.uint32))
    subnormal = anything & np.uint32(0x80FF_FFFF)
    with np.errstate(over="ignore"):
        marks = np.array([*PINS, np.inf, -np.inf, -0.0, 3.4028235e38, -3.4028235e38], np.float32)
        marks = np.concatenate([marks, grid.to_scores(dtypes.pin_points(PINS)).astype(np.float32)])
    beside = (marks.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.uint32).ravel()
    scores = np.concatenate([anything, round_numbers, near_one, subnormal, beside]).view(np.float32)
    return rng.permutation(scores[~np.isnan(scores)])


# The same bytes


@pytest.mark.parametrize("pins", [(), PINS])
def test_a_stand_in_shares_its_scores_bin_at_every_level(device, pins):
    scores = awkward_scores(3000)
    for level in range(grid.MAX_LEVEL + 1):
        bits = DeviceGrid([level], pins, device).stand_ins(torch.from_numpy(scores)[:, None].to(device))
        keys = [
            grid.bin_keys(grid.to_ordinals(values), level, dtypes.pin_points(pins))
            for values in (bits.cpu().numpy().view(np.float32)[:, 0], scores)
        ]
        np.testing.assert_array_equal(*keys, err_msg=f"level {level}")


@pytest.mark.parametrize("name", streams.STREAMS)
def test_every_stream_gives_the_bytes_of_the_cpu(device, small_buffer, host_rows, name):
    assert_same_bytes(lambda: PRAccumulator(max_bins=200), stream(name, 9000), device)
    assert sum(host_rows) <= 600 or device.type == "mps"


@pytest.mark.parametrize("max_bins", [64, 1000, None])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_awkward_scores_of_every_dtype_with_pins(device, small_buffer, dtype, max_bins):
    scores = torch.from_numpy(awkward_scores(1500)).to(dtype)
    labels = torch.arange(len(scores)) % 3 == 0
    assert_same_bytes(
        lambda: PRAccumulator(max_bins=max_bins, pinned_thresholds=PINS), [labels, scores], device
    )


@pytest.mark.parametrize(
    ("dtype", "values", "options"),
    [
        (torch.int64, (1, 0, -100), {"ignore_index": -100}),
        (torch.int8, (1, -1), {}),
        (torch.uint8, (1, 0, 255), {"ignore_index": 255}),
        (torch.uint8, (7, 156), {"pos_label": 7, "ignore_index": -100}),
        (torch.float16, (1, 2048), {"pos_label": 1, "ignore_index": 2049}),
        (torch.bfloat16, (1, 0), {}),
        (torch.float32, (1, 0, np.nan), {"nan_policy": "omit"}),
        (torch.bool, (1, 0), {"pos_label": 0, "ignore_index": 2}),
        (torch.int32, (1,), {}),
        (torch.int32, (-1,), {"ignore_index": -1}),
    ],
)
def test_label_codes(device, small_buffer, host_rows, dtype, values, options):
    labels = torch.from_numpy(np.random.default_rng(0).choice(values, 5000)).to(dtype)
    labels[:300] = values[0]  # so that it is the device that meets the first negative
    tensors = [labels, stream("logits", 5000)[1]]
    assert_same_bytes(lambda: PRAccumulator(max_bins=64, **options), tensors, device)
    assert sum(host_rows) <= 200 or device.type == "mps"


def many_class_case(kind, weighted):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(3000, 5, generator=generator) * torch.tensor([1, 1e-3, 30, 1, 1])
    scores[:, 3] = scores[:, 3].sigmoid()
    scores[:, 4] = scores[:, 4].round()
    scores[torch.rand(3000, 5, generator=generator) < 0.01] = torch.nan
    labels = torch.randint(
        -1, *((5, (3000,)) if kind is MulticlassPRAccumulator else (2, (3000, 5))), generator=generator
    )
    weights = torch.randint(0, 9, (3000,), generator=generator).float()
    weights[::97] = torch.nan
    return [labels, scores, weights][: 2 + weighted]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [MulticlassPRAccumulator, MultilabelPRAccumulator])
def test_many_classes_with_a_level_each(device, small_buffer, host_rows, kind, weighted):
    options = {"max_bins": 64, "ignore_index": -1, "nan_policy": "omit", "pinned_thresholds": [0.3]}
    assert_same_bytes(lambda: kind(5, **options), many_class_case(kind, weighted), device)
    assert sum(host_rows) <= 200 or device.type == "mps"


def test_classes_stay_apart_where_numpy_counts_in_32_bits(device, small_buffer, monkeypatch):
    """NumPy 1 on Windows makes int32 of Python's integers."""
    arange = np.arange
    monkeypatch.setattr(np, "arange", lambda *ends, dtype=np.int32: arange(*ends, dtype=dtype))
    tensors = many_class_case(MulticlassPRAccumulator, weighted=False)
    options = {"max_bins": 64, "ignore_index": -1, "nan_policy": "omit"}
    assert_same_bytes(lambda: MulticlassPRAccumulator(5, **options), tensors, device)


def test_narrow_class_numbers_do_not_wrap(device, small_buffer):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(0, 256, (60,), generator=generator).to(torch.uint8)
    tensors = [labels, torch.rand(60, 300, generator=generator)]
    assert_same_bytes(lambda: MulticlassPRAccumulator(300, max_bins=64), tensors, device, sizes=[60])


@pytest.mark.parametrize("scale", [1, 2**30, 2.0**400])
def test_whole_weights_are_exact(device, small_buffer, scale):
    weights = torch.randint(0, 5, (5000,), generator=torch.Generator().manual_seed(0))
    weights = weights.double() * scale if isinstance(scale, float) else weights * scale
    assert_same_bytes(lambda: PRAccumulator(max_bins=64), [*stream("calibrated", 5000), weights], device)


def test_fractional_weights_agree_up_to_rounding(device, small_buffer):
    tensors = [*stream("calibrated", 5000), torch.rand(5000, generator=torch.Generator().manual_seed(0))]
    ours, expected = (acc._state() for acc in both_ways(lambda: PRAccumulator(max_bins=64), tensors, device))
    assert ours.fractional and np.array_equal(ours.keys, expected.keys)
    for field in ("positive", "negative", "positive_squares", "negative_squares"):
        np.testing.assert_allclose(
            *(np.array(getattr(s, field), float) for s in (ours, expected)), rtol=1e-12
        )


def test_dtypes_weights_devices_and_queries_may_alternate(device, small_buffer):
    rng = np.random.default_rng(0)
    ours, expected = PRAccumulator(max_bins=128), PRAccumulator(max_bins=128)
    for seed in range(40):
        labels, scores = stream("drift", int(rng.choice([3, 400, 2000])), seed)
        scores = scores.to([torch.float16, torch.bfloat16, torch.float32][rng.integers(3)])
        tensors = [labels, scores, labels + 2][: rng.integers(2, 4)]
        expected.update(*tensors)
        ours.update(*(tensor.to(device if rng.random() < 0.9 else "cpu") for tensor in tensors))
        if rng.random() < 0.1:
            assert ours == expected
    assert ours == expected


def test_shapes_strides_and_gradients(device, small_buffer):
    labels, scores = stream("calibrated", 4800)
    ours, expected = PRAccumulator(max_bins=64), PRAccumulator(max_bins=64)
    views = [
        lambda y, s: (y[:600].view(20, 30).T, s[:600].view(30, 20)),
        lambda y, s: (y[:50], s[:50, None]),
        lambda y, s: (y.view(4, 30, 40), s.view(40, 30, 4).permute(2, 1, 0)),
        lambda y, s: (y[::2], s[1::2]),
        lambda y, s: (y[5], s[5]),
        lambda y, s: (y[:9], s[:9].clone().requires_grad_() * 2),
        lambda y, s: (y[:9], (s[:9] * 100).long()),
        lambda y, s: (y[:9].cpu(), s[:9]),
        lambda y, s: ([0, 1, 1], s[:3]),
        lambda y, s: (y[:9], s[:9].cpu()),
    ]
    for view in views:
        expected.update(*view(labels, scores))
        ours.update(*view(labels.to(device), scores.to(device)))
    assert ours == expected


def test_the_caller_may_reuse_its_buffer(device):
    acc, labels, scores = PRAccumulator(), *moved([torch.tensor([1, 0]), torch.tensor([0.9, 0.6])], device)
    acc.update(labels, scores)
    scores.copy_(torch.tensor([0.3, 0.7]).to(device))
    acc.update(labels, scores)
    assert acc.average_precision() == pytest.approx(3 / 4)


def test_deterministic_mode_and_autocast(device, small_buffer):
    tensors = many_class_case(MulticlassPRAccumulator, weighted=True)
    options = {"max_bins": 64, "ignore_index": -1, "nan_policy": "omit"}
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast(device.type if device.type == "cuda" else "cpu"):
            assert_same_bytes(lambda: MulticlassPRAccumulator(5, **options), tensors, device)
    finally:
        torch.use_deterministic_algorithms(False)


def test_at_full_size(device):
    tensors = stream("confident", 2**22 + 2**20)
    assert_same_bytes(PRAccumulator, tensors, device, sizes=[2**18, 2**18, 2**22 + 2**19])


# What it costs


def test_a_buffered_update_is_one_copy_an_argument_and_never_waits(simulator):
    from streampr.torch import MulticlassAveragePrecision, MultilabelPrecisionRecallCurve

    labels, scores = (torch.rand(256, 4) < 0.5).long().to("meta"), torch.randn(256, 4).to("meta")
    classes, weights = labels[:, 0], scores.abs()
    acc = PRAccumulator(ignore_index=-1, nan_policy="omit")
    metrics = [MulticlassAveragePrecision(4, from_logits=flag) for flag in (None, True)]
    curve = MultilabelPrecisionRecallCurve(4, thresholds=11)
    simulator.clear()
    for _ in range(100):
        acc.update(labels, scores, weights)
    assert simulator.operations == [torch.ops.aten.clone.default] * 300
    for metric in metrics:
        metric.update(scores, classes)
    curve.update(scores, labels)
    assert simulator.waits == []
    assert acc.n_positive > 0 and simulator.waits


def test_a_gpu_sees_no_sync_in_a_buffered_update():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    acc, tensors = PRAccumulator(), moved(stream("calibrated", 256), torch.device("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(1000):
            acc.update(*tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert acc.n_positive + acc.n_negative == 256_000


def test_only_bins_travel_and_device_memory_is_bounded(simulator):
    labels, scores = moved(stream("calibrated", 2**22 + 2**20), torch.device("meta"))
    labels, acc = labels.long(), PRAccumulator(max_bins=4096)
    simulator.clear()
    before = simulator.live_bytes
    acc.update(labels, scores)
    assert acc.n_positive + acc.n_negative == len(scores)
    assert simulator.bytes_to_host < 100 * 4096
    assert simulator.peak_bytes - before < 128 * 2**20
    assert simulator.live_bytes - before < 1024


def test_tiny_batches_do_not_pile_up(simulator, monkeypatch):
    monkeypatch.setattr("streampr._accumulators.device.BUFFER_BATCHES", 50)
    acc, tensors = PRAccumulator(), moved(stream("calibrated", 2), torch.device("meta"))
    empty = acc.nbytes
    for _ in range(50):
        acc.update(*tensors)
    assert acc.nbytes == empty + 50 * 10
    simulator.clear()
    acc.update(*tensors)
    assert simulator.waits and len(acc._device._pending) == 1


@pytest.mark.parametrize("weighted", [False, True])
def test_a_device_without_float64(simulator, small_buffer, host_rows, weighted):
    simulator.has_float64 = False
    options = {"max_bins": 64, "ignore_index": -1, "nan_policy": "omit", "pinned_thresholds": PINS}
    tensors = many_class_case(MultilabelPRAccumulator, weighted)
    assert_same_bytes(lambda: MultilabelPRAccumulator(5, **options), tensors, torch.device("meta"))
    assert sum(host_rows) == 3000 if weighted else sum(host_rows) <= 200


def test_apples_gpus_and_adaptive_bins_are_counted_on_the_host(
    simulator, small_buffer, host_rows, monkeypatch
):
    tensors = stream("cluster", 3000)
    ours, expected = both_ways(
        lambda: PRAccumulator(max_bins=64, adaptive=True), tensors, torch.device("meta")
    )
    assert ours == expected and sum(host_rows) == 3000
    assert HOST_COUNTED == ("mps",)
    monkeypatch.setattr("streampr._accumulators.device.HOST_COUNTED", ("meta",))
    assert_same_bytes(lambda: PRAccumulator(max_bins=64), tensors, torch.device("meta"))
    assert sum(host_rows) == 6000


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("part", [0, 1])
def test_wrong_sums_of_a_device_are_found_and_redone(simulator, small_buffer, monkeypatch, weighted, part):
    def faulty(*args, **kwargs):
        """With the last key or count too large, or the last row put in the first place."""
        found = [each.cpu().clone() for each in unique(*args, **kwargs)]
        found[part][-1:] = 0 if part and "return_inverse" in kwargs else found[part][-1:] + 1
        return [each.to("meta") for each in found]

    unique = torch.unique
    monkeypatch.setattr(torch, "unique", faulty)
    options = {"max_bins": 64, "ignore_index": -1, "nan_policy": "omit"}
    tensors = many_class_case(MulticlassPRAccumulator, weighted)
    with pytest.warns(RuntimeWarning, match="added rows up wrongly"):
        assert_same_bytes(lambda: MulticlassPRAccumulator(5, **options), tensors, torch.device("meta"))


def test_a_device_that_lacks_an_operation(simulator, small_buffer):
    def refuse_unique(func):
        if "unique" in str(func):
            raise NotImplementedError(func)

    simulator.before = refuse_unique
    assert_same_bytes(lambda: PRAccumulator(max_bins=64), stream("logits", 5000), torch.device("meta"))


def test_cpu_tensors_do_not_load_the_device_path(monkeypatch):
    monkeypatch.setitem(sys.modules, "streampr._accumulators.device", None)
    acc = PRAccumulator()
    acc.update(torch.ones(2), torch.ones(2))
    assert acc.n_positive == 2
    with pytest.raises(ImportError):
        acc.update(torch.ones(2, device="meta"), torch.ones(2, device="meta"))


# Bad input


def test_wrong_shapes_and_dtypes_raise_at_once(device):
    labels, scores = moved(stream("calibrated", 6), device)
    acc = PRAccumulator()
    acc.update(labels, scores)
    with pytest.raises(ValueError, match=r"shape \(6,\) and y_score has shape \(5,\)"):
        acc.update(labels, scores[:5])
    with pytest.raises(ValueError, match="positive class's column"):
        acc.update(labels[:3], scores.view(3, 2))
    with pytest.raises(TypeError, match="complex64"):
        acc.update(labels, scores.to(torch.complex64))
    with pytest.raises(ValueError, match=r"must be \(n, 3\)"):
        MulticlassPRAccumulator(3).update(labels[:3], scores.view(3, 2))
    assert acc.n_positive + acc.n_negative == 6


@pytest.mark.parametrize("size", [3, 500, 1600])
@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        (0, 2, "y_true is 2.0 at row {}: a third label"),
        (0, -1, "y_true is -1.0 at row {}: a third label"),
        (0, np.nan, "y_true is NaN or null at row {}"),
        (1, np.nan, "y_score is NaN or null at row {}"),
        (2, -1, "sample_weight is -1.0 at row {}"),
        (2, np.inf, "sample_weight is inf at row {}"),
    ],
)
def test_a_bad_batch_is_dropped_whole_and_reported_once(device, small_buffer, size, argument, value, message):
    ours, expected = PRAccumulator(max_bins=64), PRAccumulator(max_bins=64)
    for number in range(1, 6):
        labels, scores = stream("calibrated", size, seed=number)
        tensors = [labels.float(), scores, torch.ones(size)]
        tensors[0][0] = 0
        if number == 4:
            tensors[argument][-1] = value
            tensors[1] *= 1e6  # would coarsen the histogram, had it left any trace
        else:
            expected.update(*tensors)
        ours.update(*moved(tensors, device))
    with pytest.raises(
        ValueError, match=f"update 4 on {device} was dropped whole: {message.format(size - 1)}"
    ):
        ours.average_precision()
    assert ours == expected


def test_a_class_out_of_range_and_later_drops(device, small_buffer):
    acc = MulticlassPRAccumulator(3, max_bins=64)
    scores = torch.rand(600, 3).to(device)
    for last in (2, 3, 2, -1, 7):
        acc.update(torch.tensor([0] * 599 + [last]).to(device), scores)
    with pytest.raises(
        ValueError, match=r"update 2 .* is 3 at row 599: .*\(2 later updates were dropped too\)"
    ):
        acc.average_precision()
    assert acc.n_positive.tolist() == [1198, 0, 2]


@pytest.mark.parametrize(
    "use",
    [
        lambda acc, path: acc.summary(),
        lambda acc, path: acc.n_bins,
        lambda acc, path: acc.copy(),
        lambda acc, path: acc.save(path),
        lambda acc, path: acc.merge(PRAccumulator()),
        lambda acc, path: PRAccumulator().merge(acc),
        lambda acc, path: acc + PRAccumulator(),
    ],
)
def test_every_query_merge_and_save_reports_a_drop(device, tmp_path, use):
    acc, path = PRAccumulator(), tmp_path / "state"
    acc.update(*moved([torch.tensor([1, 0, 1]), torch.tensor([0.9, 0.6, 0.3])], device))
    acc.update(*moved([torch.tensor([1, 0, 1]), torch.tensor([torch.nan, 0.6, 0.3])], device))
    with pytest.raises(ValueError, match="update 2"):
        use(acc, path)
    assert not path.exists()
    use(acc, path)
    acc.save(path)
    assert load(path).average_precision() == pytest.approx(5 / 6)


def test_reset_forgets_buffered_rows_and_drops(device):
    acc = PRAccumulator()
    for score in (0.5, torch.nan):
        acc.update(*moved([torch.tensor([1]), torch.tensor([score])], device))
    acc.reset()
    assert acc == PRAccumulator()


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failure_at_any_operation_loses_and_doubles_nothing(simulator, small_buffer, failure):
    small, large = stream("logits", 700), stream("calibrated", 3500)
    with_large, without = PRAccumulator(max_bins=64), PRAccumulator(max_bins=64)
    for acc, batches in ((with_large, [small, small, large]), (without, [small, small])):
        for batch in batches:
            acc.update(*batch)
    small, large = (moved(batch, torch.device("meta")) for batch in (small, large))
    for countdown in itertools.count(0, 23):
        acc = PRAccumulator(max_bins=64)
        acc.update(*small)
        acc.update(*small)
        ticks = itertools.count(countdown, -1)

        def fail_once(func, ticks=ticks):
            if not next(ticks):
                raise failure

        simulator.before, expected = fail_once, without
        try:
            acc.update(*large)
            expected = with_large
            acc.to_bytes()
            break
        except failure:
            assert acc == expected
        finally:
            simulator.before = lambda func: None
    assert countdown > 100 and acc == with_large
