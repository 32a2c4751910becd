"""The C kernel, built from ``_native/``. ``_histogram/store.py`` gives the contract of a store."""

from typing import Any

from numpy.typing import NDArray

from ._histogram import store
from ._histogram.grid import Floats, Keys

def Store(columns: int, max_bins: int, pins: Keys, hold: bool = False, /) -> store.Store: ...
def set_cores(cores: int, /) -> None: ...
def step_ap(
    level: int, keys: Keys, positive: Floats, negative: Floats, pins: Keys, /
) -> tuple[float, ...]: ...
def moments(
    level: int, keys: Keys, positive: Floats, negative: Floats, pins: Keys, /
) -> tuple[float, ...]: ...
def match(
    detections: Keys,
    truths: Keys,
    ious: Floats,
    thresholds: Floats,
    ignored: NDArray[Any],
    crowds: NDArray[Any],
    outcomes: NDArray[Any],
    /,
) -> None: ...
def measure_queries(
    codes: NDArray[Any],
    scores: NDArray[Any],
    grades: Floats,
    edges: Keys,
    unretrieved: Floats,
    unretrieved_edges: NDArray[Any],
    ks: Floats,
    discounts: Floats,
    counts: Keys,
    values: Floats,
    /,
) -> None: ...
def close_pairs(
    detections: Floats,
    truths: Floats,
    order: Keys,
    first: Keys,
    counts: Keys,
    sorted_truths: Keys,
    found: Floats,
    crowds: NDArray[Any],
    least: float,
    /,
) -> int: ...
def coco_ap(
    keys: Keys,
    positive: Floats,
    negative: Floats,
    false_keys: Keys,
    false_positive: Floats,
    false_negative: Floats,
    lengths: Keys,
    needed: Floats,
    sums: Floats,
    /,
) -> None: ...
