"""Precision-recall, ROC, threshold and comparison plots, drawn with matplotlib.

Each function takes an accumulator or `{name: accumulator}`, draws on `ax` or on a new figure, and returns
the axes. Each class, group or model of an accumulator gets a curve, and a rolling one gives its window.
"""

from .._optional import needs

with needs("streampr.plot", extra="plot"):
    import matplotlib  # noqa: F401

from ._curves import pr_curve, roc_curve, threshold_curve
from ._differences import comparison

__all__ = ["comparison", "pr_curve", "roc_curve", "threshold_curve"]
