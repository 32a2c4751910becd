"""The metrics and functions return what torchmetrics does, but for what docs/reference/torch.md lists."""

import inspect
import math
import re
import typing
import warnings

import pytest

from streampr import InputError, UndefinedMetricWarning
from tests.oracle import average_precision_score
from tests.support import need

torch = need("torch")
theirs = need("torchmetrics.classification")
ours = need("streampr.torch")

T = torch.tensor
TASKS = ("Binary", "Multiclass", "Multilabel")
#: Older releases lack the equal error rate, and give other numbers where no point meets a limit.
IS_RECENT = hasattr(theirs, "EER")
WRAPPERS = [name[6:] for name in ours.__all__ if name.startswith("Binary") and hasattr(theirs, name)]
NAMES = [task + name for name in WRAPPERS for task in TASKS]
POINTS = [name for name in WRAPPERS if "At" in name]


def function_of(name):
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def limit_of(name, value=0.5):
    return {"min_" + function_of(name).rpartition("_")[2]: value} if "At" in name else {}


def assert_equal(mine, peer):
    torch.testing.assert_close(mine, peer, rtol=0, atol=1e-6, equal_nan=True)


def batch(name, extra=(), seed=0, ignored=None):
    """Probabilities with ties, in the shapes of this metric's task."""
    generator = torch.Generator().manual_seed(seed)
    columns = () if name.startswith("Binary") else (3,)
    preds = torch.randint(0, 64, (40, *columns, *extra), generator=generator) / 63
    multiclass = name.startswith("Multiclass")
    target = torch.randint(
        0, 2 + multiclass, (40, *extra) if multiclass else preds.shape, generator=generator
    )
    truth = torch.nn.functional.one_hot(target).movedim(-1, 1) if multiclass else target
    preds = torch.where(truth.bool(), preds.sqrt().mul(63).round() / 63, preds)
    preds[:4] = 1.0  # something reaches every threshold
    if ignored is not None:
        target[5::7] = ignored
    return preds, target


def build(module, name, **options):
    return getattr(module, name)(*(() if name.startswith("Binary") else (3,)), **limit_of(name) | options)


CASES = [
    ("BinaryAveragePrecision", {}),
    ("MulticlassPrecisionRecallCurve", {"average": "micro"}),
    *(("MulticlassAveragePrecision", {"average": how}) for how in ("macro", "weighted", "none", None)),
    *(("MultilabelAveragePrecision", {"average": how}) for how in ("micro", "macro", "weighted", "none")),
    *(
        (name, {"thresholds": thresholds, **options})
        for thresholds in (None, 11, [0.7, 0.1, 0.1, 1.0], T([0.25, 0.5], dtype=torch.float64))
        for name, options in (
            ("BinaryPrecisionRecallCurve", {}),
            ("MulticlassPrecisionRecallCurve", {}),
            ("MultilabelPrecisionRecallCurve", {}),
        )
    ),
]


MORE_CASES = [
    *(("BinaryAUROC", {"max_fpr": most}) for most in (None, 0.05, 0.5, 1.0)),
    *(("MulticlassAUROC", {"average": how}) for how in ("macro", "weighted", "none", None)),
    *(("MultilabelAUROC", {"average": how}) for how in ("micro", "macro", "weighted", "none")),
    *((name, {"average": how}) for name in ("MulticlassROC", "MulticlassEER") for how in ("micro", "macro")),
    ("MulticlassEER", {"average": "macro", "thresholds": 11}),
    *(
        (task + name, {"thresholds": thresholds, **limit_of(name, least)})
        for name in ("ROC", "EER", *POINTS)
        for task in TASKS
        for thresholds, least in ((None, 0.6), (11, 0.8), ([0.7, 0.1, 0.1, 1.0], 0.3))
    ),
]
MORE_CASES = [case for case in MORE_CASES if case[0] in NAMES and (IS_RECENT or "At" not in case[0])]


@pytest.mark.parametrize(("extra", "ignore_index"), [((), None), ((2, 3), 255)])
@pytest.mark.parametrize(("name", "options"), CASES + MORE_CASES, ids=str)
def test_forward_and_compute_match_torchmetrics(name, options, extra, ignore_index):
    pair = [build(module, name, ignore_index=ignore_index, **options) for module in (ours, theirs)]
    for seed in range(2):
        assert_equal(*(metric(*batch(name, extra, seed, ignore_index)) for metric in pair))
    for metric in pair:
        metric.update(*batch(name, extra, 3, ignore_index))
    assert_equal(*(metric.compute() for metric in pair))
    assert pair[0].update_count == 3


@pytest.mark.parametrize("name", NAMES)
def test_wrappers_and_functions_match_torchmetrics(name):
    task = next(task for task in TASKS if name.startswith(task))
    wrapper, rows = name.removeprefix(task), batch(name, ignored=-1)
    options = {"ignore_index": -1, **limit_of(name)}
    anything = {"task": task.lower(), "num_classes": 3, "num_labels": 3, **options}
    metric = getattr(ours, wrapper)(**anything)
    assert type(metric) is getattr(ours, name)
    expected = getattr(need("torchmetrics.functional.classification"), function_of(wrapper))(
        *rows, **anything
    )
    sizes = () if task == "Binary" else (3,)
    values = [
        metric(*rows),
        getattr(ours.functional, function_of(wrapper))(*rows, **anything),
        getattr(ours.functional, function_of(name))(*rows, *sizes, **options),
    ]
    assert_equal(values, [expected if IS_RECENT or "At" not in name else values[0]] * 3)


@pytest.mark.parametrize("name", POINTS * IS_RECENT)
def test_limits_that_are_met_exactly_or_by_no_point(name):
    generator = torch.Generator().manual_seed(0)
    preds, target = torch.randint(0, 9, (20, 8), generator=generator) / 9, torch.arange(160).view(8, 20).T % 2
    function = function_of("Multilabel" + name)
    for thresholds in (None, [0.3, 0.6]):
        for least in (0.0, 0.4, 0.5, 0.7, 1.0):
            modules = ours.functional, need("torchmetrics.functional.classification")
            assert_equal(*(getattr(each, function)(preds, target, 8, least, thresholds) for each in modules))


@pytest.mark.parametrize("name", NAMES)
def test_a_weight_counts_as_so_many_rows(name):
    (preds, target), weights = batch(name, (2,)), torch.arange(40) % 3
    expected = build(ours, name)(preds.repeat_interleave(weights, 0), target.repeat_interleave(weights, 0))
    for given in (weights, weights[:, None].expand(40, 2) / 4):
        assert_equal(build(ours, name)(preds, target, sample_weight=given), expected)
    with pytest.raises(InputError, match="sample_weight"):
        build(ours, name).update(preds, target, weights[:2].expand(40, 2).T)


def test_a_function_is_exact_on_any_number_of_rows_and_keeps_every_axis():
    preds = torch.linspace(0, 1, 70_000)
    assert len(ours.functional.binary_roc(preds, torch.arange(70_000) % 2)[0]) == 70_001
    weights = T([1.0, 3, 1])
    value = ours.functional.multilabel_auroc(
        T([[0.9], [0.6], [0.3]]), T([[1], [0], [1]]), 1, None, sample_weight=weights
    )
    assert value.tolist() == [0.5]


def test_a_wrapper_names_what_is_wrong():
    with pytest.raises(InputError, match="needs num_classes"):
        ours.AUROC("multiclass")
    with pytest.raises(InputError, match="task is 'regression'"):
        ours.AUROC("regression")
    with pytest.warns(UserWarning, match="max_fpr is ignored"):
        ours.AUROC("multilabel", num_labels=2, max_fpr=0.1)


def test_micro_averages_that_torchmetrics_classes_lack():
    preds, target = batch("Multiclass")
    cells = preds.flatten(), torch.nn.functional.one_hot(target).flatten()
    for mine, binary in (
        (ours.MulticlassAveragePrecision(3, "micro"), theirs.BinaryAveragePrecision()),
        (ours.MulticlassPrecisionRecallCurve(3, 11, "micro"), theirs.BinaryPrecisionRecallCurve(11)),
    ):
        torch.testing.assert_close(mine(preds, target), binary(*cells))


@pytest.mark.parametrize("thresholds", [None, 7])
def test_the_macro_curve_matches_torchmetrics(thresholds):
    preds, target = batch("Multiclass")
    preds = (preds + torch.nn.functional.one_hot(target) * 0.3).clamp(max=1)
    name, options = "MulticlassPrecisionRecallCurve", {"average": "macro", "thresholds": thresholds}
    curves = [build(module, name, **options)(preds, target) for module in (ours, theirs)]
    torch.testing.assert_close(*curves, rtol=1e-3, atol=1e-3)


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    kept = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "normalization"]
    return [(p.name, p.default) for p in kept]


@pytest.mark.parametrize("name", NAMES + WRAPPERS)
def test_signatures_and_class_constants_match(name):
    mine, peer = (getattr(module, name) for module in (ours, theirs))
    method = "__new__" if name in WRAPPERS else "__init__"
    assert mine.__doc__ and positional(getattr(mine, method)) == positional(getattr(peer, method))
    for constant in ("higher_is_better", "is_differentiable", "full_state_update", "plot_legend_name"):
        assert name in WRAPPERS or getattr(mine, constant) == getattr(peer, constant)
    modules = ours.functional, need("torchmetrics.functional.classification")
    mine, peer = (getattr(module, function_of(name)) for module in modules)
    assert mine.__doc__ and positional(mine) == positional(peer) and typing.get_type_hints(mine)


@pytest.mark.parametrize("name", [name for name in NAMES if re.search("Average|Curve|BinaryRecall", name)])
def test_gpu_tensors_give_the_same_state_and_results_on_the_device(device, name):
    preds, target = batch(name, (2, 3), ignored=-1)
    here, there = build(ours, name, ignore_index=-1), build(ours, name, ignore_index=-1).to(device)
    for metric in (here, there):
        metric.update(preds.to(metric.device), target.to(metric.device))
    steps = [metric(preds[:20].to(metric.device), target[:20].to(metric.device)) for metric in (here, there)]
    assert here.accumulator == there.accumulator
    for expected, got in (steps, (here.compute(), there.compute())):
        pairs = zip(*map(torch.utils._pytree.tree_leaves, (expected, got)), strict=True)
        assert all(b.device == device and torch.equal(a, b.cpu()) for a, b in pairs)


@pytest.mark.parametrize(
    ("batches", "options", "expected"),
    [
        ([([3.0, -2.0], [1, 0]), ([0.98], [0])], {}, 1),
        ([([30.0, 25.0, 20.0], [1, 0, 0])], {}, 1),
        ([(T([9, 8, 7], dtype=torch.bfloat16), [1, 0, 0])], {}, 1),
        ([([4e-5, 3e-5, 2e-5, 1e-5], [1, 1, 0, 0])], {"thresholds": 200}, 1),
        ([(torch.arange(50_000) / 50_000, torch.arange(50_000) % 2)], {"thresholds": 50_000}, 0.500121),
        ([([0.7, 0.2], [1, 1])], {}, 1),
        ([([math.inf, math.inf, 0], [1, 0, 1])], {}, 7 / 12),
        ([([math.inf, math.inf, 0], [0, 1, 1])], {}, 7 / 12),
        ([([0.4, 0.5], [-1, -1]), ([0.9, 0.6, 0.3], [1, 0, 1])], {"ignore_index": -1}, 5 / 6),
        ([([0.9, 0.6, 0.3], [1, -1, 1])], {}, 5 / 6),
        ([([0.9, 0.6, 0.3], [2, 1, 2])], {"pos_label": 2}, 5 / 6),
        ([([0.9, 0.6, 0.3], [1.0, 0.0, 1.0])], {}, 5 / 6),
        ([([[0.9], [0.6], [0.3]], [True, False, True])], {}, 5 / 6),
        ([([0.9, math.nan, 0.6, 0.3], [1, 0, 0, 1])], {"nan_policy": "omit"}, 5 / 6),
        ([([0.5] * 4, [1, 0, 0, 0])], {}, 1 / 4),
        ([([], []), ([0.9, 0.6, 0.3], [1, 0, 1])], {}, 5 / 6),
    ],
)
def test_faults_met_in_other_libraries(batches, options, expected):
    metric = ours.BinaryAveragePrecision(**options)
    for preds, target in batches:
        metric.update(torch.as_tensor(preds), torch.as_tensor(target))
    assert metric.compute().item() == pytest.approx(expected, abs=1e-6)


def test_the_caller_may_reuse_its_buffer():
    metric, preds = ours.BinaryAveragePrecision(), T([0.9, 0.6])
    metric.update(preds, T([1, 0]))
    metric.update(preds.copy_(T([0.3, 0.7])), T([1, 0]))
    assert metric.compute() == 3 / 4


def test_a_score_at_the_threshold_is_positive_and_none_above_it_is_nan():
    metric = ours.BinaryPrecisionRecallCurve(thresholds=[0.5, 0.8])
    precision, recall, _ = metric(T([0.75, 0.5, 0.25]), T([1, 1, 0]))
    torch.testing.assert_close((precision, recall), (T([1, math.nan, 1]), T([1.0, 0, 0])), equal_nan=True)


def test_thresholds_stay_exact_when_the_histogram_is_coarse():
    generator = torch.Generator().manual_seed(0)
    preds = torch.rand(20_000, generator=generator)
    target = (torch.rand(20_000, generator=generator) < preds).long()
    metric = ours.BinaryPrecisionRecallCurve(thresholds=200, max_bins=64)
    metric.update(preds, target)
    assert not metric.accumulator.is_exact
    got, expected = metric.compute(), theirs.BinaryPrecisionRecallCurve(thresholds=200)(preds, target)
    torch.testing.assert_close([each[:199] for each in got], [each[:199] for each in expected])


def test_curves_keep_the_scale_and_dtype_of_the_scores():
    preds = T([9, -8, 7], dtype=torch.bfloat16)
    precision, _, thresholds = ours.BinaryPrecisionRecallCurve()(preds, T([1, 0, 1]))
    torch.testing.assert_close((precision, thresholds), (T([2 / 3, 1, 1, 1]), preds.sort().values))
    assert ours.BinaryPrecisionRecallCurve(thresholds=[-9, 8])(preds, T([1, 0, 1]))[1].tolist() == [1, 0.5, 0]


@pytest.mark.parametrize("name", ["BinaryPrecisionRecallCurve", "MultilabelPrecisionRecallCurve"])
def test_logits_against_thresholds_for_probabilities_warn_once(name):
    metric, (preds, target) = build(ours, name, thresholds=5), batch(name)
    metric.update(preds * 8 - 4, target)
    with pytest.warns(UserWarning, match=r"preds.sigmoid\(\)") as caught:
        metric.compute()
        metric.compute()
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
@pytest.mark.parametrize("updated", [False, True])
@pytest.mark.parametrize(
    ("name", "options"), [*CASES, ("MulticlassPrecisionRecallCurve", {"average": "macro"})], ids=str
)
def test_no_positives_is_nan_with_a_warning(name, options, updated):
    metric, (preds, target) = build(ours, name, ignore_index=-1, **options), batch(name)
    if updated:
        metric.update(preds[:0], target[:0])
        with pytest.warns(UndefinedMetricWarning):
            metric(preds, torch.full_like(target, -1 if name.startswith("Multiclass") else 0))
    with pytest.warns(UndefinedMetricWarning):
        result = metric.compute()
    if "Average" in name:
        assert result.isnan().all()
    else:
        recalls = result[1] if isinstance(result[1], list) else [result[1]]
        assert all(torch.atleast_1d(recall)[..., :-1].isnan().all() for recall in recalls)


def test_absent_classes_stay_out_of_the_mean_and_warn_only_at_compute():
    metric = ours.MulticlassAveragePrecision(3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert metric(T([[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]]), T([0, 1])) == 1
    with pytest.warns(UndefinedMetricWarning, match="macro mean: 2"):
        assert metric.compute() == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_from_logits(dtype):
    generator = torch.Generator().manual_seed(0)
    target = torch.randint(0, 3, (300,), generator=generator)
    truth = torch.nn.functional.one_hot(target)
    logits = (torch.randn(300, 3, generator=generator) + truth + torch.randn(300, 1, generator=generator)).to(
        dtype
    )
    raw, soft = (average_precision_score(truth, s) for s in (logits.float(), logits.float().softmax(1)))
    assert soft - raw > 0.01
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for flag, expected in ((True, soft), (False, raw)):
            metric = ours.MulticlassAveragePrecision(3, from_logits=flag)
            assert metric(logits, target).item() == pytest.approx(expected)
        ours.MulticlassAveragePrecision(3)(logits.softmax(1), target)
    metric = ours.MulticlassAveragePrecision(3)
    with pytest.warns(UserWarning, match="from_logits") as caught:
        metric.update(logits, target)
        assert len(caught) == 1
        metric.reset()
        metric(logits, target)
        assert metric.compute().item() == pytest.approx(raw)
    assert len(caught) == 1


def test_on_a_gpu_the_warning_and_the_error_come_with_compute(device):
    metric = ours.MulticlassAveragePrecision(2)
    for target in ([0, 1], [0, 2]):
        metric.update(T([[3.0, -1], [0, 2]]).to(device), T(target).to(device))
    with pytest.raises(ValueError, match="update 2 .* target is 2 at row 1"):
        metric.compute()
    with pytest.warns(UserWarning, match="from_logits"):
        assert metric.compute() == 1


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize(
    ("name", "preds", "target", "message"),
    [
        ("BinaryAveragePrecision", [math.nan, 0.6], [1, 0], "preds is NaN or null at row 0"),
        ("BinaryAveragePrecision", [0.9, 0.6], [1, 2], "target is 2 at row 1.*ignore_index"),
        ("BinaryAveragePrecision", [0.9, 0.6], [1, -1], "target is -1 at row 1: a third label"),
        ("BinaryAveragePrecision", [1, 0], [0.9, 0.6], "are target and preds swapped"),
        ("BinaryAveragePrecision", [[0.1, 0.9]] * 3, [1, 0, 1], r"preds\[:, 1\]"),
        ("MulticlassAveragePrecision", [[0.1, 0.9]], [1], r"\(1, 2\).*must be \(N, 3, ...\)"),
        ("MulticlassAveragePrecision", [0.1, 0.2, 0.7], [1, 0, 2], r"must be \(N, 3, ...\)"),
        ("MulticlassAveragePrecision", [[0.1, 0.2, 0.7]], [[0, 0, 1]], r"and \(N, ...\)"),
        ("MulticlassPrecisionRecallCurve", [[0.1, 0.2, 0.7]], [3], "target is 3 at row 0"),
        ("MultilabelAveragePrecision", [[0.1, 0.2, 0.7]], [1], r"\(N, 3, ...\) both"),
        ("MultilabelPrecisionRecallCurve", [[0.1, 0.2, 0.7]], [[0, 1, 2]], "row 0, column 2"),
    ],
)
def test_bad_input_changes_nothing(name, preds, target, message, call):
    metric = build(ours, name, validate_args=False)
    metric.update(*batch(name))
    before = metric.accumulator.copy()
    with pytest.raises(ValueError, match=message):
        getattr(metric, call)(T(preds), T(target))
    assert metric.accumulator == before and metric.update_count == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("BinaryPrecisionRecallCurve", {"thresholds": 1}, "thresholds is 1"),
        ("BinaryPrecisionRecallCurve", {"thresholds": 10**12}, "from 2 to 1,000"),
        ("BinaryPrecisionRecallCurve", {"thresholds": 0.5}, "thresholds is 0.5"),
        ("BinaryPrecisionRecallCurve", {"thresholds": []}, r"thresholds is \[\]"),
        ("BinaryPrecisionRecallCurve", {"thresholds": [math.nan]}, "finite"),
        ("BinaryPrecisionRecallCurve", {"thresholds": torch.zeros(2, 2)}, "must be a number"),
        ("BinaryAveragePrecision", {"max_bin": 100}, "max_bin"),
        ("BinaryAveragePrecision", {"normalization": "tanh"}, "normalization"),
        ("MulticlassAveragePrecision", {"average": "mean"}, "average is 'mean'"),
        ("MulticlassAveragePrecision", {"from_logits": "yes"}, "from_logits"),
        ("BinaryAUROC", {"max_fpr": 0}, "max_fpr is 0"),
        ("BinaryAUROC", {"zero_division": "warn"}, "zero_division is 'warn'"),
        ("BinaryAUROC", {"zero_division": 2}, "zero_division is 2"),
        ("BinaryROC", {"pinned_thresholds": 0.5}, "pinned_thresholds is 0.5"),
        ("MultilabelRecallAtFixedPrecision", {"min_precision": 90}, "min_precision is 90"),
        ("MulticlassPrecisionRecallCurve", {"average": "weighted"}, "average is 'weighted'"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError if "max_bin" in options else InputError, match=message):
        build(ours, name, **options)


@pytest.mark.parametrize(
    "name", [name for name in NAMES if re.search("Binary[APR]|Multi.*(Curve|[^U]ROC)", name)]
)
def test_plot_draws_what_torchmetrics_draws(name):
    axes = [need("matplotlib.figure").Figure().subplots() for _ in range(2)]
    for module, ax in zip((ours, theirs), axes, strict=True):
        metric = build(module, name)
        metric.update(*batch(name))
        metric.plot(ax=ax, **({"score": True} if re.search("Curve|[^U]ROC", name) else {}))
    lines = [[torch.as_tensor(line.get_xydata()).float() for line in ax.lines] for ax in axes]
    assert lines[0]
    torch.testing.assert_close(*lines)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_8_bit_scores(dtype):
    metric = ours.BinaryAveragePrecision()
    metric.update(T([2, 0.5, 0.25]).to(dtype), T([1, 0, 1]))
    assert metric.compute() == pytest.approx(5 / 6)


@pytest.mark.filterwarnings("ignore:No (positive|negative) samples")
@pytest.mark.parametrize(
    "name", [name for name in NAMES if "Multiclass" not in name or "AUROC" in name] * IS_RECENT
)
def test_the_zero_division_that_the_warning_names_gives_torchmetrics_number(name):
    preds, target = batch(name)
    if "Multiclass" in name:
        target[target == 2] = 0
    else:
        target[(..., 2)[: target.ndim]] = 0
    metric, peer = build(ours, name), build(theirs, name)
    metric.update(preds, target)
    with pytest.warns(UndefinedMetricWarning, match="zero_division=") as caught:
        metric.compute()
    number = int(re.search(r"zero_division=(\d)", str(caught[0].message))[1])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mine = build(ours, name, zero_division=number)(preds, target)
    if name == "MultilabelPrecisionRecallCurve":
        assert mine[1][2][:-1].eq(1).all()
    else:
        assert_equal(*((value[0] if "At" in name else value) for value in (mine, peer(preds, target))))


def test_zero_division_counts_in_a_macro_mean_and_mends_a_tracker():
    rows = T([[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]]), T([0, 1])
    for how, expected in (("macro", 2.5 / 3), ("weighted", 1)):
        assert ours.MulticlassAveragePrecision(3, how, zero_division=0.5)(*rows) == pytest.approx(expected)
    tracker = need("torchmetrics.wrappers").MetricTracker(ours.BinaryAveragePrecision(zero_division=0), True)
    for target in ([1, 0, 1, 0, 0, 1], [0] * 6):
        tracker.increment()
        step = tracker(T([0.9, 0.8, 0.7, 0.4, 0.3, 0.2]), T(target))
    assert step == 0 and tracker.best_metric() == pytest.approx(13 / 18)


@pytest.mark.parametrize("call", ["forward", "compute", "function"])
def test_a_saturated_softmax_warns_and_log_odds_does_not_tie(call):
    rows = T([[30.0, 0, 0], [20, 0, 0], [0, 0, 5]]), T([0, 1, 2])

    def value(from_logits):
        if call == "function":
            return ours.functional.multiclass_average_precision(*rows, 3, None, from_logits=from_logits)[0]
        metric = ours.MulticlassAveragePrecision(3, None, from_logits=from_logits)
        return (metric(*rows) if call == "forward" else metric.update(*rows) or metric.compute())[0]

    with pytest.warns(UserWarning, match="from_logits='log_odds'"):
        assert value(True) == 0.5
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert value("log_odds") == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("from_logits", [True, "log_odds"])
def test_infinite_logits_give_their_limit(device, from_logits):
    preds = T([[math.inf, 0, 0], [1, 2, 0], [-math.inf, 0, 3], [math.inf, 0, math.inf], [-math.inf] * 3])
    for place in ("cpu", device):
        metric = ours.MulticlassAUROC(3, None, from_logits=from_logits, nan_policy="omit")
        metric.update(preds.to(place), T([0, 1, 2, 0, 1]).to(place))
        assert metric.compute().tolist() == [1, 1, 1] and metric.accumulator.n_omitted == 0


@pytest.mark.parametrize("name", ["BinaryROC", "MultilabelPrecisionAtFixedRecall", "MulticlassAUROC"])
def test_from_logits_gives_torchmetrics_thresholds_for_logits(name):
    preds, target = batch(name)
    peer = build(theirs, name)(preds * 8 - 4, target)
    assert_equal(build(ours, name, from_logits=True)(preds * 8 - 4, target), peer)


def test_a_threshold_chosen_among_logits_is_a_logit_and_says_so():
    with pytest.warns(UserWarning, match="from_logits=True"):
        assert ours.BinaryRecallAtFixedPrecision(1.0)(T([4.0, 2, -1]), T([1, 1, 0])) == (1, 2)
    assert ours.BinaryROC()(T([4.0, -1]), T([1, 0]))[2].tolist() == [math.inf, 4, -1]


def test_pinned_thresholds_stay_exact_and_change_no_result():
    preds, target = torch.linspace(0, 1, 5_000), torch.arange(5_000) % 2
    metric = ours.BinaryROC([0.25], pinned_thresholds=[0.123], max_bins=64)
    assert metric(preds, target)[2] == 0.25
    assert metric.accumulator.at(0.123).exact and metric.accumulator.pinned_thresholds == (0.123, 0.25)


def test_adaptive_bins_narrow_the_bounds_of_a_shared_fallback_score():
    generator = torch.Generator().manual_seed(0)
    preds = torch.rand(20_000, generator=generator).masked_fill_(torch.arange(20_000) % 2 == 0, 0.3)
    target = torch.rand(20_000, generator=generator) < preds
    widths = []
    for adaptive in (False, True):
        metric = ours.AveragePrecision("binary", max_bins=512, adaptive=adaptive)
        metric.reset()
        for rows in zip(preds.split(2_000), target.split(2_000), strict=True):
            metric(*rows)
        lower, upper = metric.accumulator.average_precision_bounds()
        widths.append(upper - lower)
    assert widths[1] < widths[0] / 5


@pytest.mark.parametrize("name", ["MulticlassAUROC", "MultilabelAUROC"])
@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
def test_the_accumulators_own_roc_auc_agrees_and_its_bounds_hold(name, average):
    preds, target = batch(name, (20,))
    preds = preds + torch.rand(preds.shape, generator=torch.Generator().manual_seed(0)) / 100
    exact, coarse = (
        build(ours, name, average=average, max_bins=most, from_logits=False) for most in (None, 64)
    )
    value = exact(preds, target).numpy()
    coarse.update(preds, target)
    lower, upper = coarse.accumulator.roc_auc_bounds(average)
    assert exact.accumulator.roc_auc(average) == pytest.approx(value)
    assert ((lower < value) & (value < upper)).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("BinaryAveragePrecision", {}),
        ("BinaryAUROC", {"max_fpr": 0.1}),
        ("BinaryEER", {}),
        ("BinaryRecallAtFixedPrecision", {}),
    ],
)
def test_a_value_that_binning_may_have_spoilt_warns(name, options):
    generator = torch.Generator().manual_seed(0)
    chances = torch.rand(6_000, generator=generator)
    target = torch.rand(6_000, generator=generator) < chances
    preds = torch.where(torch.arange(6_000) % 5 == 0, chances, 0.9 + chances * 1e-4)
    coarse, exact = (build(ours, name, max_bins=most, **options) for most in (256, None))
    for metric in (coarse, exact):
        metric.update(preds, target)
    with pytest.warns(UserWarning, match="adaptive=True") as caught:
        found = coarse.compute()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        right = exact.compute()
    width = float(re.search(r"are (\S+) wide", str(caught[0].message))[1])
    assert "At" in name or abs(found - right) < width
