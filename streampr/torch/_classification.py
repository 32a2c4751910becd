"""What every classification metric does: it takes options and batches, and warns of doubtful values."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from .._accumulators import blank, many, options_of, settle, state_of
from .._errors import InputValueError
from .._histogram import Floats, State, grid
from .._input import Mask, checked_pins
from .._measures import warn_undefined
from .._outputs import checked_from_logits
from ._arguments import as_pins, checked_zero_division
from ._metric import AccumulatorMetric

Tensors = tuple[Tensor, Tensor, Tensor | None]

#: Binning that may have moved a value by more than this is worth a warning.
_WIDE = 0.01


def _is_outside(state: State) -> bool:
    return bool(len(state.keys)) and (state.keys[0] < 0 or state.keys[-1] > grid.ONE)


def _has_saturated(state: State) -> bool:
    """Whether a positive and a negative tie at a probability of 0 or 1."""
    ends = [end for end, key in ((0, 0), (-1, grid.ONE)) if len(state.keys) and state.keys[end] == key]
    return any(state.positive[end] and state.negative[end] for end in ends)


class ClassificationMetric(AccumulatorMetric):
    """A task gives ``_new_accumulator`` and ``_rows``, and a measure ``compute`` and the settings below.

    A constructor only spells out torchmetrics' signature, and passes its ``locals()`` to ``_start``.
    """

    #: The keywords that go to the accumulator as they are.
    _OPTIONS = ("max_bins", "adaptive", "nan_policy", "pos_label")  # type: tuple[str, ...]
    _IS_BINARY = False
    #: Whether ``thresholds`` are the points to report or choose among. Otherwise they are ignored.
    _USES_THRESHOLDS = True
    #: Whether the result holds a threshold that the caller is going to apply to scores.
    _CHOOSES_THRESHOLD = False
    _AVERAGES = (None, "micro", "macro")  # type: tuple[str | None, ...]

    def _new_accumulator(self, given: dict[str, Any], **options: Any) -> Any:
        raise NotImplementedError

    def _start(self, given: dict[str, Any]) -> None:
        keywords, thresholds, average = given["kwargs"], given["thresholds"], given.get("average")
        if average not in self._AVERAGES:
            raise InputValueError(f"average is {average!r}: it must be one of {self._AVERAGES}")
        pins = as_pins(thresholds) if self._USES_THRESHOLDS else []
        zero_division = checked_zero_division(keywords.pop("zero_division", None))
        from_logits = checked_from_logits(keywords.pop("from_logits", given.get("from_logits")))
        empty = self._new_accumulator(
            given,
            pinned_thresholds={*pins, *checked_pins(keywords.pop("pinned_thresholds", ()))},
            ignore_index=given["ignore_index"],
            **{name: keywords.pop(name) for name in self._OPTIONS if name in keywords},
        )
        AccumulatorMetric.__init__(self, empty, **keywords)
        self.ignore_index, self.validate_args = given["ignore_index"], given["validate_args"]
        self.zero_division, self.from_logits = zero_division, from_logits
        self.average: str | None = average
        self._pins: Floats | None = np.array(pins) if pins else None
        self._pin_dtype = thresholds.dtype if isinstance(thresholds, Tensor) else None
        #: What to say, once, if a score lies outside [0, 1], and if probabilities tie at 0 or 1.
        self._range_warning: str | None = None
        self._tie_warning = from_logits is True
        #: Whether the rows may call for one of those warnings.
        self._is_suspect = True
        inside = pins and min(pins) >= 0 and max(pins) <= 1
        if from_logits is None and (inside or (self._CHOOSES_THRESHOLD and not pins)):
            self._range_warning = (
                "they count as they are, and thresholds are on their scale. For thresholds on probabilities "
                "pass from_logits=True or preds.sigmoid(); from_logits=False keeps the scores"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        later = dict.fromkeys(("zero_division", "from_logits", "average", "_pins", "_pin_dtype"))
        warns = {"_tie_warning": state.get("from_logits") is True, "_is_suspect": True}
        super().__setstate__({**later, **warns, **state})

    def _has_own_update(self) -> bool:
        """False in a user's subclass that has replaced it."""
        return type(self).update is ClassificationMetric.update

    def _recipe(self) -> Any:
        cls = type(self)
        if not self._has_own_update() or cls.forward is not AccumulatorMetric.forward:
            return None  # a subclass may do anything to a batch
        return cls._rows, self._columns(), options_of(self.accumulator), self.from_logits

    def _columns(self) -> int:
        return 1 if self._IS_BINARY else len(self.accumulator)

    def _states(self) -> Iterator[State]:
        """One class at a time, so that they need not all be in memory."""
        return (state_of(self.accumulator, column) for column in range(self._columns()))

    def _is_empty(self) -> bool:
        if self._IS_BINARY:
            return False  # one column is soon compared
        table = many.class_table(self.accumulator)
        return not (table.n_positive.any() or table.n_negative.any() or any(table.omitted))

    # Taking rows

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add a batch. If it raises an error, none of the batch has been added.

        Args:
            preds: Scores: ``(N, ...)`` for a binary task, otherwise ``(N, C, ...)``.
            target: Class numbers ``(N, ...)`` for a multiclass task, otherwise labels shaped like ``preds``.
            sample_weight: A weight for each sample, ``(N,)``, or for each position in it, ``(N, ...)``.
        """
        if self._IS_BINARY and sample_weight is None and not self.from_logits:
            self.accumulator.update(target, preds)  # in small batches, every further call shows
        else:
            self._add(*self._rows(preds, target, sample_weight))

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> Tensors:
        """The labels, scores and weights to count."""
        raise NotImplementedError

    def _add(self, target: Tensor, scores: Tensor, weights: Tensor | None) -> None:
        many.update_channels(self.accumulator, target, scores, weights)

    def _blank(self) -> Any:
        return blank(self.accumulator)

    def _counter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None]:
        if not self._has_own_update() or self.dist_sync_on_step:
            return super()._counter(args, kwargs)
        return functools.partial(self._add, *self._rows(*args, **kwargs))

    # Warnings and undefined values

    def _review(self) -> None:
        settle(self.accumulator)
        # Reading every class would cost a step more than all the rest, so only an epoch's first one does.
        if self._is_suspect and not (self._is_step and self._update_count):
            if self._range_warning and any(map(_is_outside, self._states())):
                self._warn_of_range()
            if self._tie_warning and any(map(_has_saturated, self._states())):
                self._tie_warning = False
                warnings.warn(
                    f"{type(self).__name__} has positives and negatives whose probabilities rounded to 0 or "
                    "1, and so tie, as in torchmetrics: pass from_logits='log_odds' to tell them apart",
                    stacklevel=6,
                )

    def _warn_of_range(self) -> None:
        message, self._range_warning = self._range_warning, None
        warnings.warn(f"{type(self).__name__} got scores outside [0, 1]: {message}", stacklevel=6)

    def _warn_of_undefined(self, undefined: Mask, measure: str, needs: str, usual: int = 0) -> None:
        """``undefined`` has an entry for each class. ``usual`` is the number to suggest in place of NaN."""
        if self.zero_division is not None or not undefined.any():
            return
        remedy = f"zero_division={usual} gives {usual} instead, which a tracker or early stopping can compare"
        if undefined.all():
            warn_undefined(f"{measure} is undefined without {needs}; returning NaN. {remedy}", 7)
        elif not self._is_step:  # most batches lack some class, and a list of them would be new at every step
            absent = np.flatnonzero(undefined).tolist()
            names = ", ".join(map(str, absent[:20])) + f" and {len(absent) - 20} more" * (len(absent) > 20)
            message = f"classes without {needs} have {measure} NaN and stay out of the macro mean: {names}"
            warn_undefined(f"{message}. {remedy}", 7)

    def _warn_of_width(self, width: float, measure: str) -> None:
        if width > _WIDE and not self._is_step:
            warnings.warn(
                f"{type(self).__name__} may be off: so many rows share bins that the bounds on {measure} are "
                f"{width:.1g} wide. Pass adaptive=True, or raise max_bins",
                stacklevel=6,
            )

    def _filled(self, values: Any) -> Any:
        if self.zero_division is None:
            return values
        return np.where(np.isnan(values), self.zero_division, values)
