"""The C kernel, built from ``_native/``. ``_histogram/store.py`` gives the contract of a store."""

from typing import Any

from numpy.typing import NDArray

from ._histogram import store
from ._histogram.grid import Floats, Keys

def Store(columns: int, max_bins: int, pins: Keys, hold: bool = False, /) -> store.Store: ...
def set_cores(cores: int, /) -> None: ...
def step_ap(
    level: int,
    keys: Keys,
    positive: Floats,
    negative: Floats,
    pins: Keys,
    weighing: tuple[float, float, float, bool] = ...,
    /,
) -> tuple[float, ...]: ...
def bins_at_level(ascending: Floats, level: int, /) -> int: ...
def moments(
    level: int, keys: Keys, positive: Floats, negative: Floats, pins: Keys, /
) -> tuple[float, ...]: ...
def match(
    detection_edges: Keys,
    truth_edges: Keys,
    detection_classes: Keys,
    truth_classes: Keys,
    detection_boxes: Floats,
    truth_boxes: Floats,
    ious: Floats,
    scores: Floats,
    thresholds: Floats,
    caps: Keys,
    crowds: NDArray[Any],
    ignored: NDArray[Any],
    hits: Keys,
    fates: NDArray[Any],
    outcomes: NDArray[Any],
    by_boxes: bool,
    classes: int,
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
def sum_parts(values: Floats, sums: Floats, /) -> None: ...
def coco_ap(
    edges: Keys,
    keys: Keys,
    positive: Floats,
    negative: Floats,
    false_edges: Keys,
    false_keys: Keys,
    false_positive: Floats,
    false_negative: Floats,
    needed: Floats,
    sums: Floats,
    /,
) -> None: ...
