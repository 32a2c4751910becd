"""The public accumulator classes, and the few functions by which adapters reach what users do not."""

from .base import (
    Mergeable,
    batch_step_ap,
    blank,
    from_states,
    labels_of,
    options_of,
    settle,
    state_of,
    states_of,
    step_ap_of,
)
from .binary import PRAccumulator, counts_of
from .stored import CLASSES, find_class, from_bytes, load, write_atomically

__all__ = [
    "CLASSES",
    "Mergeable",
    "PRAccumulator",
    "batch_step_ap",
    "blank",
    "counts_of",
    "detection",
    "find_class",
    "from_bytes",
    "from_states",
    "grouped",
    "labels_of",
    "load",
    "many",
    "options_of",
    "retrieval",
    "settle",
    "state_of",
    "states_of",
    "step_ap_of",
    "write_atomically",
]
