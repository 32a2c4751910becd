"""The contract of a counting kernel, and the choice between the C one and the NumPy one.

A store holds one histogram for each column. Every call is all or nothing. Its owner holds a lock.

- A checked label is a *code*: NEGATIVE, POSITIVE, SKIPPED, or OMITTED for a skipped row that is counted.
- A column's *marks* have a bit for each of ``SCORE_DTYPES`` that it has seen, and then FRACTIONAL.
- A *held* column stays exact beyond its budget, until its owner releases it with extra grid points.
- From its first weighted row, a column has a coarse companion with the same rows' squared weights.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .grid import Floats, Keys
from .kernel import NATIVE

#: A level, and buffers of keys, positives and negatives.
Bins = tuple[int, Any, Any, Any]

#: What ``measure`` gives for a column. The first three are its step AP, and only ``omitted`` means
#: anything unless ``unweighted`` is set.
MEASURES = np.dtype(
    [(name, "f8") for name in ("estimate", "lower", "upper", "positive", "negative")]
    + [("omitted", "u8"), ("exact", "?"), ("unweighted", "?"), ("padding", "V6")]
)


class Store(Protocol):
    #: The owner's record, which ``add`` replaces in the same step as it counts.
    ledger: Any
    #: Something that the owner has worked out from the content. Any change sets it to None.
    memo: Any

    @property
    def nbytes(self) -> int: ...

    @property
    def tries(self) -> int:
        """How often a ``try_add`` has counted."""

    def grow(self, columns: int) -> None:
        """Add empty columns, unless there are this many."""

    # Checked rows

    def add(
        self, codes: NDArray[np.uint8], scores: NDArray[Any], weights: Floats | None, marks: int, ledger: Any
    ) -> None:
        """Count ``(n, columns)`` codes and float scores, with ``(n,)`` weights, and mark every column."""

    def add_keyed(
        self,
        codes: NDArray[np.uint8],
        scores: NDArray[Any],
        weights: Floats | None,
        columns: NDArray[Any],
        mark: int,
        squared: bool,
        ledger: Any,
    ) -> None:
        """Count ``(n,)`` rows that each name their column, in int32 or int64.

        A column in which some count gets ``mark``, FRACTIONAL if due, and with ``squared`` their squares.
        """

    # Unchecked rows. These methods count them if all are admitted, and otherwise change nothing.

    def admit(self, task: str, positive: int, negative: int, ignored: int, omits: bool) -> None:
        """Say what shapes and labels batches have, and whether a NaN score omits its row.

        Rows labelled ``ignored`` are left out, unless that is the positive label.
        """

    def try_add(self, y_true: Any, y_score: Any, weights: Any) -> bool:
        """It declines a column's first fractional weights, and everything while a column is ``over``."""

    def try_add_unlocked(self, y_true: Any, y_score: Any, weights: Any) -> bool:
        """``try_add`` for a caller without the owner's lock, which costs more than counting a few rows.

        It declines any work that another thread could interrupt. It also declines from a query or a
        ``copy`` until the next ``try_add`` that counts: the lock's holder may be about to read again,
        or to replace this store by one made from what it saw.
        """

    def try_add_channels(self, y_true: Any, y_score: Any, weights: Any) -> bool:
        """``try_add`` for scores of shape ``(n, columns, ...)``."""

    def try_add_keyed(
        self, y_true: Any, y_score: Any, keys: Any, first: int = 0, table: Any = None, /
    ) -> bool:
        """``try_add`` for binary rows whose keys are their columns.

        With an int32 ``table`` a row's column is ``table[key - first]`` instead, which must not be 0.
        Its last entry stands for all keys beyond it.
        """

    # One column

    def absorb(
        self,
        column: int,
        level: int,
        keys: Keys,
        positive: Floats,
        negative: Floats,
        squared: bool = False,
        /,
    ) -> None:
        """Add sorted bins of the given level to the counts or, with ``squared``, to the companion."""

    def exchange(self, *codes_and_scores: NDArray[Any]) -> int | None:
        """Take unweighted float64 rows out of the first column, and put in others of a dtype it has seen.

        It gives the level, which never falls; or None if this kernel has no quicker way than counting afresh.
        """

    def note(self, column: int, marks: int, omitted: int, positive: float, negative: float) -> None:
        """Add to what ``read`` gives beside bins and points."""

    def release(self, column: int, points: Keys) -> None:
        """End the hold of an exact column, and give it these ascending grid points."""

    def read(
        self, column: int, near: float = ..., /
    ) -> tuple[Bins, Bins | None, Any, int, int, float, float]:
        """Settle, and give the bins; the companion's; a buffer of the column's own points; its marks; its
        omitted rows; and each class's sum of squared weights, but for the weights given to ``add``.

        Bins that are more than three away from the score ``near``, unless it is NaN, may come summed up.
        """

    def sample(self, column: int, size: int, /) -> tuple[tuple[Any, int], ...] | None:
        """For the positives and the negatives, a buffer of the ordinals of up to ``size`` evenly spaced rows,
        and the number of all. None unless this kernel has a quicker way to them than ``read``.
        """

    # All columns

    def over(self) -> list[int]:
        """The held columns that are known to be beyond their budget. Of a settled one it is known."""

    def measure(self) -> bytes | None:
        """``MEASURES`` for each column, if this kernel has a quicker way to them than ``read``."""

    def copy(self) -> Store: ...

    def blank(self) -> Store:
        """A copy without rows."""


native = NATIVE

#: Takes the number of columns, the bin budget (0 for none), the pins' grid points, and whether to hold.
new_store: Callable[[int, int, Keys, bool], Store]
if native:
    new_store = native.Store
else:
    from .numpy_store import NumpyStore

    new_store = NumpyStore
