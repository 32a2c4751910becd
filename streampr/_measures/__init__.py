"""The measures layer: pure functions of counts. Each module is a family of them, and loads on first use."""

from .counts import Counts
from .results import Curve, Interval, OperatingPoint, UndefinedMetricWarning, defined, warn_undefined
from .step_ap import Bounded

__all__ = [
    "Bounded",
    "Counts",
    "Curve",
    "Interval",
    "OperatingPoint",
    "UndefinedMetricWarning",
    "areas",
    "ascending",
    "averages",
    "band",
    "confidence",
    "curve",
    "defined",
    "drift",
    "estimate",
    "exact",
    "prevalence",
    "ranking",
    "roc",
    "shortfall",
    "step_ap",
    "summary",
    "thresholds",
    "warn_undefined",
    "width",
]
