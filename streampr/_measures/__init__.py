"""The measures layer: pure functions of counts. Each module is a family of them, and loads on first use."""

from .counts import Counts
from .results import (
    METRIC_WORDS,
    Comparison,
    Curve,
    Interval,
    OperatingPoint,
    UndefinedMetricWarning,
    defined,
    warn_undefined,
)
from .step_ap import Bounded

__all__ = [
    "METRIC_WORDS",
    "Bounded",
    "Comparison",
    "Counts",
    "Curve",
    "Interval",
    "OperatingPoint",
    "UndefinedMetricWarning",
    "areas",
    "ascending",
    "averages",
    "band",
    "by_column",
    "comparison",
    "confidence",
    "curve",
    "defined",
    "drift",
    "estimate",
    "exact",
    "jackknife",
    "prevalence",
    "ranking",
    "roc",
    "shortfall",
    "step_ap",
    "summary",
    "thresholds",
    "warn_undefined",
    "width",
    "width",
]
