"""Adaptive bins on every stream, and the confidence interval for sampled labels."""

import numpy as np
import pytest

from benchmarks import streams
from benchmarks.figures import race
from benchmarks.sampled import Review
from streampr import MultilabelPRAccumulator, PRAccumulator

ROWS, BATCH = 2_000_000, 65_536


def boosted_trees():
    """LightGBM on six skewed categories, whose common combinations are heavy ties."""
    import lightgbm

    rng = np.random.default_rng(0)
    features = np.minimum(rng.zipf(1.7, (ROWS, 6)), 50) - 1
    labels = rng.logistic(size=ROWS) < rng.normal(0, 0.7, (6, 50))[np.arange(6), features].sum(axis=1) - 1
    data = lightgbm.Dataset(features[:200_000], labels[:200_000], categorical_feature=list(range(6)))
    model = lightgbm.train({"objective": "binary", "verbose": -1, "seed": 0}, data, 60)
    distinct, places = np.unique(features @ 50 ** np.arange(6), return_inverse=True)
    return labels, model.predict(distinct[:, None] // 50 ** np.arange(6) % 50)[places]


@pytest.fixture(scope="module")
def data():
    made = {name: streams.make(name, ROWS) for name in streams.STREAMS}
    labels, scores = made["calibrated"]
    return {**made, "clipped": (labels, scores.clip(0.1, 0.9)), "boosted trees": boosted_trees()}


def counted(labels, scores, batch=BATCH, **options):
    accumulator = PRAccumulator(**options)
    for start in range(0, len(labels), batch):
        accumulator.update(labels[start : start + batch], scores[start : start + batch])
    accumulator.average_precision()
    return accumulator


@pytest.mark.parametrize(("max_bins", "error", "width"), [(65_536, 5e-5, 1e-3), (4096, 2e-3, 1e-2)])
def test_error_and_width(report, data, max_bins, error, width):
    errors, widths = {}, {}
    for name, (labels, scores) in data.items():
        truth = counted(labels, scores, max_bins=None).average_precision()
        shards = np.array_split(np.random.default_rng(0).permutation(ROWS), 16)
        options = {"max_bins": max_bins, "adaptive": True}
        for how, accumulator in (
            ("one stream", counted(labels, scores, **options)),
            ("batches of 256", counted(labels, scores, 256, **options)),
            ("16 shards", sum(counted(labels[each], scores[each], 4096, **options) for each in shards)),
        ):
            lower, upper = accumulator.average_precision_bounds()
            assert lower <= truth <= upper
            errors[name, how], widths[name, how] = abs(accumulator.average_precision() - truth), upper - lower
    cluster = {key: widths.pop(key) for key in list(widths) if key[0] == "cluster"}
    for what, found, limit in (
        ("error", errors, error),
        ("width", widths, width),
        ("width on `cluster`", cluster, 1e-2),
    ):
        worst = max(found, key=found.get)
        report(
            f"adaptive, {max_bins:,} bins: worst {what}",
            found[worst],
            "",
            at_most=limit,
            detail=", ".join(worst),
        )


@pytest.mark.parametrize("max_bins", [65_536, 4096])
def test_time(benchmark, report, data, max_bins):
    works = [
        lambda rows=rows, adaptive=adaptive: counted(*rows, max_bins=max_bins, adaptive=adaptive)
        for rows in data.values()
        for adaptive in (True, False)
    ]
    times = race(benchmark, *works)
    ratios = dict(zip(data, np.divide(times[::2], times[1::2]), strict=True))
    worst = max(ratios, key=ratios.get)
    detail = f"`{worst}`; median {np.median(list(ratios.values())):.2f}"
    report(f"adaptive, {max_bins:,} bins: worst time", ratios[worst], "× plain", at_most=1.5, detail=detail)


def test_labels_with_few_bins(report):
    """The budget that 16,384 labels get by default, with about ten positives each."""
    rng, labels = np.random.default_rng(0), 200
    y = rng.random((200_000, labels)) < 5e-5
    scores = 1 / (1 + np.exp(9 - 1.5 * (rng.standard_normal(y.shape, np.float32) + np.float32(3.5) * y)))
    results = []
    for options in ({"max_bins": None}, {"max_bins": 256}, {"max_bins": 256, "adaptive": True}):
        accumulator = MultilabelPRAccumulator(labels, **options)
        for start in range(0, len(y), 2048):
            accumulator.update(y[start : start + 2048], scores[start : start + 2048])
        results.append(accumulator.average_precision(None))
    plain, adaptive = (np.nanmax(np.abs(each - results[0])) for each in results[1:])
    report(
        "256 bins, 10 positives: worst error of 200 labels, adaptive",
        adaptive,
        "",
        detail=f"{plain:.2g} without",
    )


@pytest.mark.parametrize(
    "review",
    [
        Review(20_000, 0.01, 2.5, 2),
        Review(100_000, 0.01, 2.1, 2.5),
        Review(200_000, 0.01, 3, 2),
        Review(20_000, 0.2, 1.5, 1.6),
        Review(1_000_000, 0.01, 2.1, 2.7),
    ],
)
def test_sampled_labels(report, review):
    rng, results = np.random.default_rng(0), []
    for _ in range(1500):
        accumulator = PRAccumulator()
        accumulator.update(*review.draw(rng))
        results.append((accumulator.average_precision(), *accumulator.average_precision_ci()))
    estimates, lower, upper = np.array(results).T
    truth, name = (
        review.average_precision(),
        f"1% audit, {review.rows:,} rows, {review.prevalence:.0%} positive",
    )
    report(
        f"{name}: coverage", 100 * np.mean((lower <= truth) & (truth <= upper)), "%", at_least=92, at_most=97
    )
    report(
        f"{name}: width",
        np.mean(upper - lower) / (3.92 * estimates.std()),
        "× the true one",
        at_least=0.85,
        at_most=1.15,
    )
