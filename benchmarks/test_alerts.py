"""The monitor's answers: seeded simulations and the speed of a long history.

STREAMPR_BENCHMARK_SCALE=0.1 runs a tenth of the alerts' simulations.
"""

import math

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from benchmarks.figures import race
from benchmarks.test_monitor import SCALE
from streampr.monitor import Monitor
from tests.monitor import simulation
from tests.monitor.common import HOUR, T0, counted, rows_with_ap

CASES = {
    "checked once a window, reference of one window": ({}, 200, 20, 600),
    "one row in fifty positive": ({"prevalence": 0.02}, 40, 20, 200),
    "checked twelve times a window": ({"checks": 12}, 50, 20, 100),
    "one of ten slices falls, reference of four windows": (
        {"slices": 10, "reference_windows": 4},
        25,
        12,
        100,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_alerts(benchmark, report, case):
    options, runs, windows, falls = CASES[case]
    runs, falls = math.ceil(runs * SCALE), math.ceil(falls * SCALE)
    steady, caught = benchmark.pedantic(
        lambda: (
            simulation.false_alarms(runs, windows, 1, **options),
            simulation.detections(falls, 2, **options),
        ),
        rounds=1,
    )
    for limit in simulation.LIMITS:
        work = f"alert against a {limit}, {case}"
        detail = f"{runs * windows:,} steady windows"
        report(f"{work}: false alarms", 100 * steady[limit], "% of windows", at_most=1, detail=detail)
        detail = f"{falls} falls from AP 0.8 to 0.7"
        report(f"{work}: caught within two windows", 100 * caught[limit], "%", at_least=90, detail=detail)


#: Positives, the correlation of the two models, panes, and whether the rows have ids.
PAIRINGS = {
    "by 40 panes": (500, 0.9, 40, False),
    "by 6 panes": (500, 0.9, 6, False),
    "by joined rows in one pane": (500, 0.995, 1, True),
    "by joined rows, 50 positives": (50, 0.9, 1, True),
    "unpaired, independent models": (500, 0.0, 1, False),
}


@pytest.mark.parametrize("case", PAIRINGS)
def test_compare(benchmark, report, case):
    runs = 400
    coverage, width = benchmark.pedantic(lambda: simulation.comparisons(runs, *PAIRINGS[case]), rounds=1)
    report(f"compare {case}: coverage", 100 * coverage, "%", at_least=93, at_most=97, detail=f"{runs} runs")
    report(f"compare {case}: width", width, "× the true one", at_least=0.85, at_most=1.15)


@pytest.mark.parametrize(("reference_rows", "spread"), [(1000, 2), (20_000, 2), (5000, 1.3), (5000, 3)])
def test_the_estimates_interval(benchmark, report, reference_rows, spread):
    def covers(rng):
        old, new = rng.normal(-3, 2, reference_rows), rng.normal(-3, spread, 5000)
        y_old, y_new = (rng.random(len(each)) < 1 / (1 + np.exp(-each)) for each in (old, new))
        with Monitor() as monitor:
            monitor.update(y_new, new)
            estimate, found = monitor.estimate(reference=counted(y_old, old)), monitor.report()
        lower, upper = (estimate[f"estimated_average_precision_{end}"] for end in ("lower", "upper"))
        return lower <= found["average_precision"] <= upper

    rng = np.random.default_rng(0)
    coverage = benchmark.pedantic(lambda: np.mean([covers(rng) for _ in range(300)]), rounds=1)
    work = f"the estimate's interval, reference of {reference_rows:,} rows, spread of scores 2 then {spread}"
    report(work, 100 * coverage, "% hold the AP", at_least=92, detail="300 runs")


def test_a_year_of_hourly_history(benchmark, report):
    """The peer has each hour's rows at hand, and is timed on a tenth of them."""
    rng, hours, rows = np.random.default_rng(0), 8760, 300
    y, score = rows_with_ap(rng, 0.8, hours * rows // 10)
    with Monitor() as monitor:
        monitor.update(
            y, score, time=T0 + np.arange(len(y)) * (HOUR / rows), slices={"s": np.arange(len(y)) % 5}
        )
        monitor.upkeep()
        by_hour = list(zip(y.reshape(hours, -1), score.reshape(hours, -1), strict=True))
        ours, peer = race(
            benchmark,
            monitor.history,
            lambda: [average_precision_score(*hour) for hour in by_hour[::10]],
            rounds=2,
        )
    detail = f"{ours:.2f} s for {hours:,} steps of {rows} rows in 5 slices"
    report(
        "a year of hourly reports, against scikit-learn's AP of each hour",
        10 * peer / ours,
        "×",
        detail=detail,
    )
