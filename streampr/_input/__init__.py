"""The one way from any container to checked rows, and the checks of options and arguments.

``Rules(...).batch(y_true, y_score, weights)`` checks the shapes, and its ``read`` the values. Whatever is
refused here raises an ``InputError``.
"""

from .._histogram import OMITTED
from .arrays import Source, find_nulls, for_kernel
from .batch import Batch, Rules, Task
from .compared import checked_thresholds
from .frames import column_names, in_order
from .labels import BinaryLabels
from .options import (
    DEFAULT_MAX_BINS,
    Label,
    NanPolicy,
    Options,
    checked_classes,
    checked_options,
    checked_pins,
    real_number,
    stored_options,
    whole_number,
)
from .portion import Mask

__all__ = [
    "DEFAULT_MAX_BINS",
    "OMITTED",
    "Batch",
    "BinaryLabels",
    "Label",
    "Mask",
    "NanPolicy",
    "Options",
    "Rules",
    "Source",
    "Task",
    "arguments",
    "boxes",
    "checked_classes",
    "checked_options",
    "checked_pins",
    "column_names",
    "checked_thresholds",
    "find_nulls",
    "for_kernel",
    "groups",
    "in_order",
    "queries",
    "real_number",
    "stored_options",
    "tensors",
    "whole_number",
]
