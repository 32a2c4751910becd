"""The histogram layer: grid, counting kernels, merge and byte format. It knows nothing of precision."""

from .codes import NEGATIVE, OMITTED, POSITIVE, SKIPPED
from .dtypes import SCORE_DTYPES, ScoreDtype
from .envelope import FormatError, Reader, require
from .grid import Floats, Keys
from .histogram import Histogram, Rows, merge_states
from .kernel import KERNEL, WHY_NUMPY
from .state import MAX_BINS, MAX_OMITTED, MAX_PINS, MAX_WEIGHT, MIN_BINS, Squares, State, check_total
from .subtract import subtract

__all__ = [
    "KERNEL",
    "MAX_BINS",
    "MAX_OMITTED",
    "MAX_PINS",
    "MAX_WEIGHT",
    "MIN_BINS",
    "NEGATIVE",
    "OMITTED",
    "POSITIVE",
    "SCORE_DTYPES",
    "SKIPPED",
    "WHY_NUMPY",
    "Floats",
    "FormatError",
    "Histogram",
    "Keys",
    "Reader",
    "Rows",
    "ScoreDtype",
    "Squares",
    "State",
    "check_total",
    "codec",
    "device_table",
    "dtypes",
    "envelope",
    "grid",
    "merge_states",
    "require",
    "stack",
    "store",
    "subtract",
]
