"""The C kernel, built from ``_native/``. ``_histogram/store.py`` gives the contract of a store."""

from ._histogram import store
from ._histogram.grid import Floats, Keys

def Store(columns: int, max_bins: int, pins: Keys, hold: bool = False, /) -> store.Store: ...
def set_cores(cores: int, /) -> None: ...
def step_ap(
    level: int, keys: Keys, positive: Floats, negative: Floats, pins: Keys, /
) -> tuple[float, ...]: ...
