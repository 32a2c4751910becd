"""The public accumulator classes, and the few functions by which adapters reach what users do not."""

from .base import Mergeable, from_states, labels_of, options_of, settle, state_of, states_of
from .binary import PRAccumulator, counts_of
from .stored import CLASSES, find_class, from_bytes, load, write_atomically

__all__ = [
    "CLASSES",
    "Mergeable",
    "PRAccumulator",
    "counts_of",
    "find_class",
    "from_bytes",
    "from_states",
    "labels_of",
    "load",
    "many",
    "options_of",
    "settle",
    "state_of",
    "states_of",
    "write_atomically",
]
