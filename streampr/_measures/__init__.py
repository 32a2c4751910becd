"""The measures layer: pure functions of counts. Each module is a family of them, and loads on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from .counts import Counts
from .results import (
    METRIC_WORDS,
    Interval,
    UndefinedMetricWarning,
    defined,
    unpickled,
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
    "coco",
    "matching",
    "means",
    "comparison",
    "causes",
    "confidence",
    "curve",
    "defined",
    "drift",
    "estimate",
    "exact",
    "jackknife",
    "prevalence",
    "ranges",
    "ranking",
    "roc",
    "selection",
    "shortfall",
    "spreads",
    "step_ap",
    "summaries",
    "summary",
    "thresholds",
    "unpickled",
    "warn_undefined",
    "width",
]

if TYPE_CHECKING:
    from . import areas, confidence, curve, prevalence, roc, summary, thresholds
    from .records import Comparison, Curve, OperatingPoint
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name[0].isupper():
            return getattr(importlib.import_module(".records", __name__), name)
        return importlib.import_module(f".{name}", __name__)
