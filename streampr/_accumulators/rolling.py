"""``RollingPRAccumulator``: the latest rows of a stream, however they were batched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputValueError
from .._histogram import MAX_OMITTED, SKIPPED, Reader, Rows, ScoreDtype
from .._input import (
    DEFAULT_MAX_BINS,
    BinaryLabels,
    Label,
    NanPolicy,
    Rules,
    checked_options,
    stored_options,
    whole_number,
)
from .base import from_histogram
from .binary import PRAccumulator
from .guarded import Guarded
from .latest import empty_window, max_row_weight, take
from .locks import new_lock
from .notebook import Displayed
from .sliding import Sliding

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_SIZE = 2**53
_MOST_PLAIN_ROWS = 1 << 16
_PLAIN: dict[Any, ScoreDtype] = {np.dtype(np.float32): "float32", np.dtype(np.float64): "float64"}


class RollingPRAccumulator(Displayed, Guarded):
    """The AP and curves of only the latest rows of a stream. `window()` gives them as a `PRAccumulator`.

    Skipped rows and rows of weight 0 take no place in the window. Since the order of the rows matters,
    there is no `merge`. For windows of time, use `streampr.monitor.Monitor`.

    Args:
        size: The number of rows in the window. Up to 100,000 it is kept exactly. A larger window drops its
            oldest rows 1/64 of `size` at a time, so it may be short by up to that many.
        max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy: As for `PRAccumulator`.

    Examples:
        >>> from streampr import RollingPRAccumulator
        >>> latest = RollingPRAccumulator(3)
        >>> latest.update([1, 0, 1], [0.9, 0.8, 0.7])
        >>> latest.update(0, 0.1)  # the first row leaves the window
        >>> latest.window().average_precision()
        0.5
    """

    _KIND = "rolling"

    def __init__(
        self,
        size: int,
        *,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pinned_thresholds: Sequence[float] = (),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
    ) -> None:
        self._size = whole_number(size, "size", 1, MAX_SIZE)
        self._options = checked_options(max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy)
        self._lock = new_lock()
        self.reset()

    def reset(self) -> None:
        """Remove all rows and keep the options."""
        window, labels = empty_window(self._size, self._options), BinaryLabels(self._options.pos_label)
        with self._lock:
            self._sliding, self._window, self._labels, self._omitted = Sliding(), window, labels, 0

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows, oldest first, or a single row. Arguments as in `PRAccumulator.update`."""
        with self._lock:
            if sample_weight is None and self._is_plain_row(y_true, y_score):
                self._window = self._window.added_one(y_true == self._labels.positive, y_score)
                return
            if sample_weight is None and (plain := self._as_plain_rows(y_true, y_score)):
                self._window = self._window.added(plain)
                return
            batch = Rules(self._options).batch(y_true, y_score, sample_weight)
            window, labels, omitted = self._window, self._labels.copy(), self._omitted
            for start, stop in batch.portions():
                rows = batch.read(labels, start, stop)
                omitted += 0 if rows.omitted is None else int(rows.omitted[0])
                if rows.codes.max() == SKIPPED:
                    rows = take(rows, rows.codes[:, 0] != SKIPPED)
                if len(rows.codes):
                    self._check_weights(rows)
                    window = window.added(rows)
            self._window, self._labels, self._omitted = window, labels, omitted

    def _is_plain_row(self, label: Any, score: Any) -> bool:
        """Whether this is one Python float with a known label, to which no input rule applies."""
        return (
            type(score) is float
            and score == score
            and type(label) in (bool, int, str)
            and label in (self._labels.positive, self._labels.negative)
            and label != self._options.ignore_index
        )

    def _as_plain_rows(self, labels: Any, scores: Any) -> Rows | None:
        """The same for two short arrays."""
        if not (
            type(labels) is type(scores) is np.ndarray and labels.shape == scores.shape == (scores.size,)
        ):
            return None
        known, dtype = self._labels.as_numbers(self._options.ignore_index), _PLAIN.get(scores.dtype)
        if not (known and dtype and labels.dtype.kind in "biu" and 0 < len(scores) <= _MOST_PLAIN_ROWS):
            return None
        positive = labels == known[0]
        if np.count_nonzero(positive | (labels == known[1])) < len(labels) or math.isnan(
            scores[scores.argmax()]
        ):
            return None
        return Rows(positive.view(np.uint8)[:, None], scores[:, None], dtype)

    def _check_weights(self, rows: Rows) -> None:
        if rows.weights is not None and rows.weights.max() > max_row_weight(self._size):
            raise InputValueError(
                f"sample_weight holds {rows.weights.max():g}: a window of such rows would overflow, "
                f"so scale the weights to {max_row_weight(self._size):.3g} or less"
            )

    def window(self) -> PRAccumulator:
        """A `PRAccumulator` of the rows that are in the window now. Later updates do not change it."""
        with self._lock:
            return from_histogram(PRAccumulator, self._sliding.histogram(self._window), self._options)

    @property
    def size(self) -> int:
        """The most rows that the window holds."""
        return self._size

    @property
    def n_rows(self) -> int:
        """The number of rows in the window now."""
        return self._window.n_rows

    @property
    def n_omitted(self) -> int:
        """The number of rows that `nan_policy="omit"` has skipped in the whole stream."""
        return self._omitted

    @property
    def nbytes(self) -> int:
        """The memory in use, in bytes."""
        with self._lock:
            return self._window.nbytes + self._sliding.nbytes

    def summary(self) -> dict[str, Any]:
        """The window's `PRAccumulator.summary`, with `size`, `n_rows` and the whole stream's `n_omitted`."""
        with self._lock:
            window, own = (
                self.window(),
                {"n_omitted": self._omitted, "size": self._size, "n_rows": self.n_rows},
            )
        return {**window.summary(), **own}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: the latest {self.n_rows:,} rows, of at most {self._size:,}>"

    def _identity(self) -> object:
        return self._encode(plain=True)

    def _encode(self, plain: bool = False) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            header, body = self._window.encode(plain)
            return {"size": self._size, "omitted": self._omitted, **header}, body

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        options = stored_options(header, "size", "omitted")
        accumulator = cls(header["size"], **options.header())
        accumulator._omitted = whole_number(header["omitted"], "its count of omitted rows", 0, MAX_OMITTED)
        accumulator._window = accumulator._window.decoded(body)
        return accumulator
