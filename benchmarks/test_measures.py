"""The confidence interval's coverage, and the speed of streampr.sklearn and of the ranking measures."""

from itertools import islice

import numpy as np
import pytest
import sklearn.metrics

import streampr.sklearn
from benchmarks.figures import race
from benchmarks.streams import make
from streampr import GroupedPRAccumulator, PRAccumulator, RankingAccumulator, RollingPRAccumulator
from tests import oracle
from tests.measures.populations import coverage, true_ap

ROWS = 10_000_000


def report_coverage(benchmark, report, work, arguments, samples, targets=None, **options):
    covered = benchmark.pedantic(coverage, (*arguments, samples), options, rounds=1)
    detail = f"AP {true_ap(*arguments[1:], options.get('found', 1.0)):.2f}; {samples:,} samples"
    report(f"95% interval covers AP: {work}", 100 * covered, "%", detail=detail, **(targets or {}))
    return covered


@pytest.mark.parametrize("positives", [300, 3_000])
@pytest.mark.parametrize(("prevalence", "separation"), [(0.5, 1.0), (0.5, 2.5), (0.01, 2.0), (0.01, 3.0)])
def test_interval_coverage(benchmark, report, positives, prevalence, separation):
    work = f"{positives:,} positives at {prevalence:.0%} prevalence"
    samples = 1_000 if positives / prevalence > 100_000 else 4_000
    targets = {"at_least": 92, "at_most": 97}
    covered = report_coverage(benchmark, report, work, (positives, prevalence, separation), samples, targets)
    assert 0.92 <= covered <= 0.97


@pytest.mark.parametrize(
    ("work", "arguments", "options"),
    [
        ("300 positives at 1% prevalence, a weak model", (300, 0.01, 1.0), {}),
        ("10 positives at 1% prevalence", (10, 0.01, 2.0), {}),
        ("30 positives at 1% prevalence", (30, 0.01, 2.0), {}),
        ("30 positives at 50% prevalence", (30, 0.5, 1.0), {}),
        ("600 positives with exponential weights", (600, 0.1, 2.0), {"weighted": True}),
        ("300 positives, a fifth of them missed", (300, 0.1, 2.0), {"found": 0.8}),
    ],
)
def test_interval_coverage_in_other_cases(benchmark, report, work, arguments, options):
    assert report_coverage(benchmark, report, work, arguments, 2_000, **options) >= 0.9


@pytest.mark.parametrize(
    ("stream", "dtype", "weighted"),
    [("calibrated", "float32", False), ("calibrated", "float64", False), ("calibrated", "float32", True)],
)
def test_stand_in_speed(benchmark, report, stream, dtype, weighted):
    y, scores = make(stream, ROWS)
    rng = np.random.default_rng(1)
    if dtype == "float64":
        scores = scores + rng.random(ROWS) * 1e-8  # every score distinct
    y, weights = y.astype(np.int64), rng.random(ROWS) if weighted else None
    values = {}

    def run(module):
        return lambda: values.update(
            {module: module.average_precision_score(y, scores, sample_weight=weights)}
        )

    ours, theirs = race(benchmark, run(streampr.sklearn), run(sklearn.metrics), rounds=3)
    assert values[streampr.sklearn] == pytest.approx(
        oracle.average_precision_score(y, scores, sample_weight=weights), abs=1e-11
    )
    report(
        f"streampr.sklearn.average_precision_score, {ROWS:,} {dtype} rows{', weighted' * weighted}",
        theirs / ours,
        "× scikit-learn",
        at_least=None if weighted else 3,
        detail=f"{ours:.2f} s against {theirs:.2f} s",
    )


@pytest.mark.parametrize("stream", ["calibrated", "logits", "rare"])
@pytest.mark.parametrize("batch", [1, 256])
def test_rolling_window(benchmark, report, stream, batch):
    """The mean of many steps, since some of them recount the window."""
    size, steps, rounds = 100_000, 100, 5
    y, scores = make(stream, size + steps * rounds * batch)
    rolling, plain = RollingPRAccumulator(size), PRAccumulator()

    def stepper(accumulator, latest):
        accumulator.update(y[:size], scores[:size])
        latest().average_precision()
        starts = iter(range(size, len(y), batch))

        def run():
            for start in islice(starts, steps):
                accumulator.update(y[start : start + batch], scores[start : start + batch])
                latest().average_precision()

        return run

    ours, theirs = race(
        benchmark, stepper(rolling, rolling.window), stepper(plain, lambda: plain), rounds=rounds
    )
    fresh = PRAccumulator()
    fresh.update(y[-size:], scores[-size:])
    assert rolling.window() == fresh
    work = f"a batch of {batch} from `{stream}`, then AP of a rolling window of {size:,}"
    detail = f"{ours / steps * 1e3:.2f} ms"
    report(work, ours / theirs, "× the time of a plain accumulator", at_most=2, detail=detail)


def test_weighted_groups(benchmark, report):
    groups, rows = 200, 100
    y, scores = make("calibrated", groups * rows)
    weights, group = np.random.default_rng(0).uniform(0.5, 2, len(y)), np.arange(groups).repeat(rows)
    values = {}

    def ours():
        acc = GroupedPRAccumulator()
        acc.update(y, scores, weights, group=group)
        values["ours"] = acc.average_precision()

    def theirs():
        parts = zip(*(each.reshape(groups, rows) for each in (y, scores, weights)), strict=True)
        values["theirs"] = np.mean(
            [oracle.average_precision_score(*each, sample_weight=w) for *each, w in parts]
        )

    mine, peer = race(benchmark, ours, theirs, rounds=3)
    assert values["ours"] == pytest.approx(values["theirs"], abs=1e-12)
    work = f"AP of {groups} groups of {rows} weighted rows"
    report(work, peer / mine, "× scikit-learn", detail=f"{mine / groups * 1e3:.2f} ms a group")


def test_ranking_speed(benchmark, report):
    y, scores = (array.reshape(1_000, 1_000) for array in make("logits", 1_000_000))
    values = {}

    def ours():
        acc = RankingAccumulator()
        for query in zip(y, scores, strict=True):
            acc.update(*query)
        values["ours"] = acc.mean_average_precision()

    def theirs():
        return np.mean(list(map(sklearn.metrics.average_precision_score, y, scores)))

    mine, peer = race(benchmark, ours, theirs, rounds=3)
    exact = np.mean(list(map(oracle.average_precision_score, y, scores)))
    assert values["ours"] == pytest.approx(exact, abs=1e-12)
    detail = f"{mine * 1000:.0f} µs a query for all its measures; scikit-learn gives AP only"
    report("RankingAccumulator, 1,000 documents a query", peer / mine, "× scikit-learn", detail=detail)
