"""Many classes: one histogram for each, its own rows against the rest, all counted in one kernel call."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats, Histogram
from .._input import (
    DEFAULT_MAX_BINS,
    Label,
    NanPolicy,
    Options,
    checked_classes,
    checked_options,
    for_kernel,
    whole_number,
)
from .._measures import Counts, Interval, averages, by_column, roc, step_ap, warn_undefined, width
from .base import HistogramAccumulator, from_states, new_histogram
from .binary import PRAccumulator
from .notebook import Displayed

MAX_CLASSES = 1_000_000


#: A measure's name, its short name, and what a class must have for it.
_AP = "average precision", "AP", "positives"
_ROC_AUC = "ROC AUC", "ROC AUC", "both positives and negatives"


def tabulate(
    histogram: Histogram, measures: by_column.ColumnMeasures, pooled: Sequence[int] | None
) -> averages.ClassTable:
    """``pooled`` are the columns of the micro average, if that is wanted."""
    ap, positive, negative, omitted, exact = measures
    micro = step_ap.step_ap(Counts(averages.pool(map(histogram.state, pooled)))) if pooled else None
    return averages.ClassTable(ap, positive, negative, omitted.tolist(), bool(exact.all()), micro)


def averaged(
    table: averages.ClassTable,
    average: averages.Average | None,
    names: Sequence[object] | None,
    plural: str = "classes",
    words: tuple[str, str, str] = _AP,
) -> Floats:
    """The estimate and the two bounds, each a number or, for None, an array. It warns of any NaN."""
    if average not in (None, "macro", "micro", "weighted"):
        raise InputValueError(f"average is {average!r}: it must be 'macro', 'micro', 'weighted' or None")
    name, short, needs = words
    result, absent = averages.average(table, average), np.flatnonzero(np.isnan(table.ap[0])).tolist()
    if np.isnan(result[0]).all():
        cause = "there are no positives" if words is _AP else f"none of the {plural} has {needs}"
        warn_undefined(f"{name} is undefined, as {cause}; returning NaN", 5)
    elif absent and average in (None, "macro"):
        shown = ", ".join(f"{names[index] if names else index!s:.80}" for index in absent[:20])
        shown += f" and {len(absent) - 20} more" if absent[20:] else ""
        warn_undefined(
            f"{plural} without {needs} have no {short}, and stay out of the macro mean: {shown}", 5
        )
    return result


class ManyAccumulator(Displayed, HistogramAccumulator):
    def _start_classes(
        self, classes: int, max_bins: Any, *others: Any, names: tuple[Label, ...] | None = None
    ) -> None:
        if isinstance(max_bins, str) and max_bins == "auto":
            max_bins = max(256, min(DEFAULT_MAX_BINS, 2**22 // classes))
        options = checked_options(max_bins, *others)
        if names and options.ignore_index in names:
            raise InputValueError(f"ignore_index is {options.ignore_index!r}, which is one of the classes")
        self._start(options, new_histogram(options, classes), classes=names)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows. Containers and errors are as in `PRAccumulator.update`.

        Args:
            y_true: The class of each row, with shape `(n,)`.
            y_score: A score per row and class, with shape `(n, C)`.
            sample_weight: The weight of each row, with shape `(n,)`.
        """
        with self._lock:
            if not self._intake.histogram.try_add(y_true, y_score, sample_weight):
                self._update(y_true, y_score, sample_weight)

    def __len__(self) -> int:
        return self._histogram.columns

    def __getitem__(self, index: int | str) -> PRAccumulator:
        """A copy of one class against the rest, as a `PRAccumulator`. `index` is its column or its name."""
        names = self._intake.rules.classes
        if isinstance(index, str):
            if not names:
                raise InputTypeError(
                    f"the class is {index!r:.80}, but these classes have no names: pass its number"
                )
            if index not in names:
                raise KeyError(f"there is no class {index!r:.80}: the classes are {list(names)!r:.200}")
            index = names.index(index)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"class {index} is out of range: there are {len(self)}")
        options = self._options if self._KIND == "multilabel" else self._options._replace(ignore_index=None)
        return from_states(PRAccumulator, [self._state(operator.index(index) % len(self))], options)

    def __iter__(self) -> Iterator[PRAccumulator]:
        return (self[index] for index in range(len(self)))

    def _table(self, pooled: bool = False) -> averages.ClassTable:
        with self._lock:
            self._settle()
            return tabulate(
                self._histogram,
                by_column.measure_columns(self._histogram),
                range(len(self)) if pooled else None,
            )

    def _roc_table(self, pooled: bool = False) -> averages.ClassTable:
        with self._lock:
            return averages.tabulate(map(self._state, range(len(self))), pooled, roc.roc_auc)

    def _over_samples(self) -> Floats:
        raise InputValueError("average is 'samples', which only a multilabel accumulator has")

    def _average(self, average: averages.Average | Literal["samples"] | None, of_roc: bool = False) -> Floats:
        if average == "samples":
            if of_roc:
                raise InputValueError("average is 'samples', which ROC AUC does not have")
            return self._over_samples()
        table = (self._roc_table if of_roc else self._table)(average == "micro")
        return averaged(table, average, self._intake.rules.classes, words=_ROC_AUC if of_roc else _AP)

    @overload
    def average_precision(self, average: averages.Average | Literal["samples"] = ...) -> float: ...
    @overload
    def average_precision(self, average: None) -> Floats: ...
    def average_precision(
        self, average: averages.Average | Literal["samples"] | None = "macro"
    ) -> float | Floats:
        """The step AP of each class against the rest, averaged. A class without positives has NaN.

        Args:
            average: `"macro"` is the mean over the classes that have positives, and `"weighted"` weighs
                each by its positives. `"micro"` puts all scores in one ranking. `None` gives an array with
                each class's AP. `"samples"`, for a multilabel accumulator with `ks`, is the mean of each
                row's own AP.
        """
        estimate = self._average(average)[0]
        return estimate if average is None else float(estimate)

    @overload
    def average_precision_bounds(self, average: averages.Average | Literal["samples"] = ...) -> Interval: ...
    @overload
    def average_precision_bounds(self, average: None) -> Any: ...
    def average_precision_bounds(
        self, average: averages.Average | Literal["samples"] | None = "macro"
    ) -> Any:
        """A range that is guaranteed to hold the exact `average_precision(average)`.

        With `average=None`, its `lower` and `upper` are arrays with an entry per class.
        """
        bounds = self._average(average)[1:]
        return Interval(*(bounds if average is None else bounds.tolist()))

    @overload
    def roc_auc(self, average: averages.Average = ...) -> float: ...
    @overload
    def roc_auc(self, average: None) -> Floats: ...
    def roc_auc(self, average: averages.Average | None = "macro") -> float | Floats:
        """The ROC AUC of each class against the rest, averaged as in `average_precision`.

        A class that lacks positives or negatives has NaN, and is left out of the mean.
        """
        estimate = self._average(average, of_roc=True)[0]
        return estimate if average is None else float(estimate)

    @overload
    def roc_auc_bounds(self, average: averages.Average = ...) -> Interval: ...
    @overload
    def roc_auc_bounds(self, average: None) -> Any: ...
    def roc_auc_bounds(self, average: averages.Average | None = "macro") -> Any:
        """A range that is guaranteed to hold the exact `roc_auc(average)`.

        With `average=None`, its `lower` and `upper` are arrays with an entry per class.
        """
        bounds = self._average(average, of_roc=True)[1:]
        return Interval(*(bounds if average is None else bounds.tolist()))

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """The numbers of `summary()` and the macro `roc_auc`, as a flat dict of finite floats for a logger.

        Args:
            prefix: Text to put before every key, such as `"val/"`.
        """
        with self._lock:
            figures, area = super().metrics(prefix), float(averages.average(self._roc_table(), "macro")[0])
        return figures if math.isnan(area) else {**figures, f"{prefix}roc_auc": area}

    def summary(self) -> dict[str, Any]:
        """The main results as a dict that `json.dumps` accepts, with `None` for what is undefined.

        `average_precision` is the macro mean, beside `micro_average_precision` and
        `weighted_average_precision`. Each has its bounds under `_lower` and `_upper`. Keys that start with
        `class_` hold a list with an entry per class.
        """
        table, names = self._table(pooled=True), self._intake.rules.classes
        figures = averages.summary(table, self._KIND == "multiclass")
        figures["bounds_note"] = width.note_for_many(table.ap, names, self.adaptive)
        return {**figures, "classes": list(names)} if names else figures

    @property
    def n_positive(self) -> Floats:
        """The number of positives of each class, or their total weight."""
        return np.array([state.positive.sum() for state in self._states()])

    @property
    def n_negative(self) -> Floats:
        """The number of negatives of each class, or their total weight."""
        return np.array([state.negative.sum() for state in self._states()])

    @property
    def n_omitted(self) -> int:
        """What `nan_policy="omit"` has skipped: whole rows if multiclass, single scores if multilabel."""
        return self._state().omitted if self._KIND == "multiclass" else sum(s.omitted for s in self._states())

    def __repr__(self) -> str:
        macro = float(averages.average(self._table(), "macro")[0])
        shown = "undefined" if math.isnan(macro) else f"{macro:.6g}"
        return f"<{type(self).__name__}: {len(self):,} classes, macro AP {shown}>"


class MulticlassPRAccumulator(ManyAccumulator):
    """AP and ROC AUC of a classifier whose rows each belong to one of several classes.

    Each class is measured against all the others. Scores are used as they are: no softmax is applied.
    `acc[i]` or `acc["name"]` gives a copy of one class as a `PRAccumulator`, for its curve and thresholds.

    Args:
        num_classes: The number of classes, C. Labels are then 0 to C - 1.
        classes: For other labels, such as text: the label of each column of scores, like scikit-learn's
            `classes_`. `num_classes` may then be left out.
        max_bins: The most bins per class. `"auto"` is 65,536 for up to 64 classes. More classes share 2**22
            bins, with at least 256 each.
        pinned_thresholds, ignore_index, nan_policy, adaptive: As for `PRAccumulator`. A NaN in any column
            affects the whole row.

    Examples:
        >>> from streampr import MulticlassPRAccumulator
        >>> acc = MulticlassPRAccumulator(classes=["cat", "dog", "fox"])
        >>> scores = [[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.3, 0.6], [0.3, 0.6, 0.1]]
        >>> acc.update(["cat", "dog", "fox", "cat"], scores)
        >>> round(acc.average_precision(), 3)
        0.778
        >>> acc["dog"].average_precision()
        0.5
    """

    _KIND = _TASK = "multiclass"

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        classes: Sequence[Label] | None = None,
        max_bins: int | Literal["auto"] | None = "auto",
        pinned_thresholds: Sequence[float] = (),
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        adaptive: bool = False,
    ) -> None:
        names = None if classes is None else checked_classes(classes, MAX_CLASSES)
        count = whole_number(
            len(names) if names and num_classes is None else num_classes, "num_classes", 2, MAX_CLASSES
        )
        if names and len(names) != count:
            raise InputValueError(f"num_classes is {count:,}, but classes has {len(names):,} names")
        self._start_classes(
            count, max_bins, pinned_thresholds, None, ignore_index, nan_policy, adaptive, names=names
        )

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return len(self)

    @cached_property  # which, unlike a property, lets a subclass have an attribute of this name
    def classes(self) -> tuple[Label, ...]:
        """The label of each column of scores."""
        return self._intake.rules.classes or tuple(range(len(self)))

    @classmethod
    def _allows(cls, columns: int, options: Options) -> bool:
        return 2 <= columns <= MAX_CLASSES and options.pos_label is None


def class_table(accumulator: ManyAccumulator, pooled: bool = False) -> averages.ClassTable:
    """Every class's AP with its bounds, and no warnings."""
    return accumulator._table(pooled)


def update_channels(
    accumulator: ManyAccumulator, y_true: Any, y_score: Any, sample_weight: Any = None
) -> None:
    """``update`` for tensors with the classes on axis 1, which on the CPU are read where they lie.

    Scores, and a multilabel stream's labels, are ``(N, C, ...)``. The others are ``(N, ...)``.
    """
    with accumulator._lock:
        intake, tensors = accumulator._intake, (y_true, y_score, sample_weight)
        attempt, weighted = intake.histogram.try_add_channels, sample_weight is not None
        if y_score.is_cpu and (
            attempt(*tensors) or intake.offer(attempt, *map(for_kernel, tensors), weighted=weighted)
        ):
            return
        if y_score.ndim > 2:
            y_true, y_score = (
                each.movedim(1, -1).flatten(0, -2) if each.ndim == y_score.ndim else each.reshape(-1)
                for each in (y_true, y_score)
            )
            sample_weight = None if sample_weight is None else sample_weight.reshape(-1)
        accumulator.update(y_true, y_score, sample_weight)
