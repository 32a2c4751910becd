"""river: average precision as a metric, for ``progressive_val_score``, ``Rolling`` and ``TimeRolling``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ._accumulators import PRAccumulator, from_bytes, from_states, labels_of, options_of, state_of
from ._errors import InputValueError
from ._histogram import MIN_BINS, State, grid, merge_states, subtract
from ._input import DEFAULT_MAX_BINS, Label, NanPolicy
from ._optional import needs

with needs("streampr.river", package="river"):
    from river import base, metrics

__all__ = ["AveragePrecision"]

_PICKLE_VERSION = 1


class _Withdrawal:
    """A state and the rows taken from it. A row costs one search, where ``subtract`` visits every bin."""

    def __init__(self, state: State, heaviest: float) -> None:
        self._state = state
        self._pins = state.points
        self._left = state.negative.copy(), state.positive.copy()
        self._squares: list[Any] = [0, 0]
        self._omitted = 0
        #: The largest total that the sums have been part of, which sets how far they may have rounded.
        self.heaviest = max(heaviest, state.total())
        self._rounding = 1e-13 * self.heaviest if state.fractional or self.heaviest > 2**53 else 0.0

    def take(self, positive: bool, score: float, weight: float) -> bool:
        """Whether the row was there. If not, nothing changes."""
        keys, left = self._state.keys, self._left[positive]
        key = grid.bin_keys(grid.to_ordinals([score]), self._state.level, self._pins)[0]
        place = keys.searchsorted(key)
        if place == len(keys) or keys[place] != key:
            return False
        rest = left[place] - weight
        if rest < -self._rounding:
            return False
        left[place] = rest if rest > self._rounding else 0.0
        self._squares[positive] += 1 if weight == 1 else Fraction(weight) ** 2
        return True

    def take_omitted(self) -> bool:
        found = self._omitted < self._state.omitted
        self._omitted += found
        return found

    def is_rounding(self, weight: float) -> bool:
        return weight <= self._rounding

    def rest(self) -> State:
        state = self._state
        negative, positive = state.negative - self._left[0], state.positive - self._left[1]
        taken = state._replace(
            positive=positive,
            negative=negative,
            fractional=bool((np.concatenate(self._left) % 1).any()),
            omitted=self._omitted,
            squares=None,
            negative_squares=Fraction(self._squares[0]),
            positive_squares=Fraction(self._squares[1]),
        )
        return subtract(state, taken)


class AveragePrecision(metrics.base.BinaryMetric):
    """Average precision of a classifier's probabilities or an anomaly detector's scores, as a river metric.

    It also works inside ``utils.Rolling`` and ``utils.TimeRolling``.

    Args:
        pos_val: The positive label, unless the labels are booleans, {0, 1} or {-1, 1}.
        max_bins, pinned_thresholds, ignore_index, nan_policy, adaptive: As for ``PRAccumulator``.

    Examples:
        >>> from streampr.river import AveragePrecision
        >>> metric = AveragePrecision()
        >>> for label, score in [(True, 0.9), (False, 0.6), (True, 0.3)]:
        ...     metric.update(label, score)
        >>> round(metric.get(), 3)
        0.833
    """

    def __init__(
        self,
        *,
        pos_val: Label = True,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pinned_thresholds: Sequence[float] = (),
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        adaptive: bool = False,
    ) -> None:
        self._rows = PRAccumulator(
            max_bins=max_bins,
            pinned_thresholds=pinned_thresholds,
            pos_label=None if pos_val is True else pos_val,
            ignore_index=ignore_index,
            nan_policy=nan_policy,
            adaptive=adaptive,
        )
        self._start(pos_val)

    def _start(self, pos_val: Any) -> None:
        # river's clone() reads the constructor's arguments back from attributes.
        self.pos_val = pos_val
        options = options_of(self._rows)
        self.max_bins, self.adaptive = options.max_bins, options.adaptive
        self.ignore_index, self.nan_policy = options.ignore_index, options.nan_policy
        self.pinned_thresholds = list(options.pinned_thresholds)  # clone() fails on an empty tuple
        # Between a revert and the next query, the earlier rows are here and only the later ones in _rows.
        self._earlier: _Withdrawal | None = None
        self._heaviest = 0.0
        self._checker = self._like_rows(State(MIN_BINS))

    def _like_rows(self, state: State) -> PRAccumulator:
        return from_states(PRAccumulator, [state], options_of(self._rows), labels_of(self._rows))

    def _score(self, y_pred: Any) -> Any:
        """A classifier leaves out the classes that it has not yet seen."""
        is_table = type(y_pred) is not float and isinstance(y_pred, Mapping)
        return y_pred.get(self.pos_val, 0.0) if is_table else y_pred

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Add a row. ``y_pred`` is a score or the dict of ``predict_proba_one``, and ``w`` its weight."""
        self._rows.update(y_true, self._score(y_pred), None if type(w) is float and w == 1 else w)

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Remove a row that ``update`` added. Any other row raises an error, and changes nothing."""
        score = self._score(y_pred)
        omitted = self._is_omitted(y_true, score, w)
        if not omitted and (w == 0 or (self.ignore_index is not None and y_true == self.ignore_index)):
            return

        def take(earlier: _Withdrawal) -> bool:
            if omitted:
                return earlier.take_omitted()
            return earlier.take(bool(y_true == self.pos_val), float(score), float(w))

        if self._earlier is not None and take(self._earlier):
            return
        earlier = _Withdrawal(state_of(self._settled()), self._heaviest)
        if not take(earlier) and (omitted or not earlier.is_rounding(w)):
            raise InputValueError(
                f"cannot revert y_true={y_true!r}, y_pred={score!r}, w={w!r}: no such row is held"
            )
        later = self._like_rows(State(self.max_bins, tuple(self.pinned_thresholds), adaptive=self.adaptive))
        self._earlier, self._rows, self._heaviest = earlier, later, earlier.heaviest

    def _is_omitted(self, y_true: Any, score: Any, w: float) -> bool:
        """Applies the input rules of ``update`` to a row, and tells whether it is one that they omit."""
        if labels_of(self._checker).negative != labels_of(self._rows).negative:
            self._checker = self._like_rows(State(MIN_BINS))
        before = self._checker.n_omitted if self.nan_policy == "omit" else None
        self._checker.update(y_true, score, None if type(w) is float and w == 1 else w)
        return before is not None and self._checker.n_omitted > before

    def _settled(self) -> PRAccumulator:
        if self._earlier is not None:
            total = self._like_rows(merge_states([self._earlier.rest(), state_of(self._rows)]))
            self._earlier, self._rows = None, total
        return self._rows

    def get(self) -> float:
        """The average precision. NaN, with a warning, until there is a positive."""
        return self._settled().average_precision()

    @property
    def accumulator(self) -> PRAccumulator:
        """A copy of the rows now held, for bounds, curves and merging."""
        return self._settled().copy()

    @property
    def requires_labels(self) -> bool:
        """False, so that river passes scores and not predicted labels."""
        return False

    def works_with(self, model: Any) -> bool:
        """Whether ``model`` is a classifier or an anomaly detector."""
        return isinstance(model, base.Classifier) or hasattr(model, "score_one")

    def __getstate__(self) -> tuple[Any, ...]:
        return _PICKLE_VERSION, self.pos_val, self._settled().to_bytes(), self._heaviest

    def __setstate__(self, stored: tuple[Any, ...]) -> None:
        if stored[0] != _PICKLE_VERSION:
            raise InputValueError(f"this pickle has format {stored[0]!r}: upgrade streampr to read it")
        self._rows = from_bytes(stored[2])
        self._start(stored[1])
        self._heaviest = stored[3]
