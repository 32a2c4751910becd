"""A stored accumulator whose copies keep the guard against a third label, which its bytes do not hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._input import BinaryLabels
from .stored import Stored

if TYPE_CHECKING:
    from threading import RLock

    from typing_extensions import Self


class Guarded(Stored):
    _lock: RLock
    _labels: BinaryLabels

    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        with self._lock:
            twin = super().copy()
            twin._labels = self._labels.copy()
        return twin
