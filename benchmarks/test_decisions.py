"""Comparing two models: how often the interval holds the truth, how wide it is, and what it costs."""

import warnings

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from benchmarks.figures import race
from benchmarks.streams import make
from streampr import PairedPRAccumulator, PRAccumulator
from tests.decisions.population import Population, compared, paired

METRICS = ("average_precision", "roc_auc", "precision", "recall", "f1")


def plain(y, scores, unit, rng):
    return paired(y, scores)


def by_unit(y, scores, unit, rng):
    return paired(y, scores, unit=unit)


def sampled(y, scores, unit, rng):
    """Every row that the old model flags is labelled, and a tenth of the rest."""
    weights = np.where(scores["old"] > 1, 1, 10 * (rng.random(len(y)) < 0.1))
    return paired(y, scores, weights)


def in_tiny_shards(y, scores, unit, rng):
    """Shards of ten rows, which all start at row 0, merged in a tree."""
    parts = [
        paired(y[start : start + 10], {name: each[start : start + 10] for name, each in scores.items()})
        for start in range(0, len(y), 10)
    ]
    while len(parts) > 1:
        parts = [
            first.merge(*rest) if rest else first
            for first, *rest in (parts[i : i + 2] for i in range(0, len(parts), 2))
        ]
    return parts[0]


def binned(y, scores, unit, rng):
    return paired(y, scores, max_bins=4096)


AP, EQUAL = METRICS[:1], (1.5, 1.5)
#: The population, how it is counted, the metrics and the number of samples.
CASES = {
    "50 positives, correlation 0": (Population(50, 0), plain, METRICS, 1000),
    "50 positives, correlation 0.9": (Population(50, 0.9), plain, METRICS, 1000),
    "50 positives, correlation 0.995": (Population(50, 0.995), plain, METRICS, 1000),
    "500 positives, correlation 0.995": (Population(500, 0.995), plain, AP, 600),
    "3,000 positives, 4,096 bins": (Population(3000, 0.9, prevalence=0.3), binned, AP, 600),
    "1,000 positives in units of 20 rows": (Population(1000, 0.8, 20, prevalence=0.3), by_unit, AP, 600),
    "1,000 positives, sampled labels": (Population(1000, 0.8, prevalence=0.3), sampled, AP, 600),
    "50 positives in shards of 10 rows": (Population(50, 0.9, prevalence=0.3), in_tiny_shards, AP, 400),
    "equal models, 50 positives": (Population(50, 0.9, 1, EQUAL), plain, AP, 600),
    "equal models, units of 20 rows": (Population(1000, 0.8, 20, EQUAL, 0.3), by_unit, AP, 600),
    "50 positives, strong models": (Population(50, 0.9, 1, (3.0, 3.2)), plain, METRICS[:2], 1000),
}


@pytest.mark.parametrize("case", CASES)
def test_coverage_and_width(report, case):
    """The true width is that of the middle 95% of a normal distribution with the differences' spread."""
    population, count, metrics, samples = CASES[case]
    rng, found = np.random.default_rng(list(CASES).index(case)), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(samples):
            pair = count(*population.draw(rng), rng)
            results = (compared(pair, metric) for metric in metrics)
            found.append([(result.difference, result.lower, result.upper) for result in results])
    for metric, (differences, lower, upper) in zip(metrics, np.transpose(found, (1, 2, 0)), strict=True):
        truth = population.truth(metric)
        covered = 100 * np.mean((lower <= truth) & (truth <= upper))
        if not truth:
            report(f"false verdicts in {metric}: {case}", 100 - covered, "%", at_most=7)
        else:
            width = np.mean(upper - lower) / (2 * 1.96 * differences.std())
            report(f"coverage of {metric}: {case}", covered, "%", 93, 97, f"{samples:,} samples")
            report(f"width of {metric}: {case}", width, "× the true one", 0.85, 1.15)
        assert covered > 90


@pytest.mark.parametrize(
    ("rows", "size", "units"), [(2**23, 65_536, False), (2**23, 65_536, True), (2**20, 256, False)]
)
def test_cost_against_two_plain_accumulators(benchmark, report, rows, size, units):
    y, old = make("calibrated", rows)
    new = np.float32(old ** np.random.default_rng(1).uniform(0.8, 1.2, rows))
    users = np.random.default_rng(2).integers(10**6, size=rows)
    batches = [
        (y[i : i + size], old[i : i + size], new[i : i + size], users[i : i + size])
        for i in range(0, rows, size)
    ]
    differences = []

    def ours():
        pair = PairedPRAccumulator(["old", "new"])
        for labels, a, b, unit in batches:
            pair.update(labels, {"old": a, "new": b}, unit=unit if units else None)
        differences.append(pair.compare("old", "new").difference)

    def apart():
        first, second = PRAccumulator(), PRAccumulator()
        for labels, a, b, _ in batches:
            first.update(labels, a)
            second.update(labels, b)
        differences.append(second.average_precision() - first.average_precision())

    mine, theirs = race(benchmark, ours, apart, rounds=3)
    assert len(set(differences)) == 1
    work = f"comparison of {rows:,} rows in batches of {size:,}{', with units' * units}"
    report(
        work,
        mine / theirs,
        "× the time of two accumulators",
        at_most=3,
        detail=f"{mine / rows * 1e9:.0f} ns a row",
    )


@pytest.mark.parametrize("rows", [2_000, 20_000, 200_000])
def test_speed_against_a_paired_bootstrap(benchmark, report, rows):
    """Ten resamples are timed, and stand for 1,000."""
    rng = np.random.default_rng(0)
    y, scores, _ = Population(rows // 10, 0.9).draw(rng)

    def resample():
        for chosen in rng.integers(rows, size=(10, rows)):
            for each in scores.values():
                average_precision_score(y[chosen], each[chosen])

    mine, theirs = race(benchmark, lambda: compared(paired(y, scores)), resample, rounds=3)
    work = f"comparison of {rows:,} rows against 1,000 paired resamples with scikit-learn"
    report(work, 100 * theirs / mine, "× as fast", at_least=100, detail=f"{mine * 1e3:.0f} ms")
