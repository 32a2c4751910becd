"""The three tasks: each one's accumulator, and how torchmetrics' shapes and logits become its rows."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Unpack

from .. import MulticlassPRAccumulator, MultilabelPRAccumulator
from .._accumulators import PRAccumulator, blank, many, options_of, settle, state_of
from .._errors import InputTypeError, InputValueError
from .._histogram import MAX_PINS, Floats, State, grid
from .._input import Label, Mask, NanPolicy, checked_pins, real_number, whole_number
from .._measures import warn_undefined
from .._outputs import FromLogits, checked_from_logits, log_odds
from ._metric import AccumulatorMetric

Thresholds = int | Sequence[float] | Tensor | None
_Batch = tuple[Tensor, Tensor, Tensor | None]

#: The keywords that go to the accumulator as they are. A multiclass one lacks the first.
_OPTIONS = ("pos_label", "max_bins", "adaptive", "nan_policy")
#: Binning that may have moved a value by more than this is worth a warning.
_WIDE = 0.01


class CommonKeywords(TypedDict, total=False):
    """Those of streampr, and then those of ``torchmetrics.Metric``."""

    zero_division: float | None
    pinned_thresholds: Sequence[float]
    max_bins: int | None
    adaptive: bool
    nan_policy: NanPolicy
    pos_label: Label | None
    dist_sync_on_step: bool
    sync_on_compute: bool
    process_group: Any
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_on_cpu: bool
    compute_with_cache: bool


class Keywords(CommonKeywords, total=False):
    from_logits: FromLogits


def _as_pins(thresholds: Thresholds) -> list[float]:
    """In the order given, which is the order of the results."""
    if thresholds is None:
        return []
    if isinstance(thresholds, int | np.integer):
        count = whole_number(thresholds, "thresholds", 2, MAX_PINS)
        return torch.linspace(0, 1, count, dtype=torch.float32, device="cpu").tolist()
    values = thresholds.tolist() if isinstance(thresholds, Tensor | np.ndarray) else thresholds
    if not isinstance(values, list | tuple) or not 0 < len(values) <= MAX_PINS:
        raise InputValueError(
            f"thresholds is {thresholds!r:.80}: it must be a count, or a list or 1-D tensor of 1 to "
            f"{MAX_PINS:,} numbers. None gives the whole curve, also in bounded memory"
        )
    checked_pins(values)
    return [float(value) for value in values]


def _checked_zero_division(value: Any) -> float | None:
    if value is not None and (real_number(value, "zero_division") < 0 or value > 1):
        raise InputValueError(f"zero_division is {value!r}: it must be from 0 to 1, NaN or None")
    return None if value is None else float(value)


def _is_outside(state: State) -> bool:
    return bool(len(state.keys)) and (state.keys[0] < 0 or state.keys[-1] > grid.ONE)


def _has_saturated(state: State) -> bool:
    """Whether a positive and a negative tie at a probability of 0 or 1."""
    ends = [end for end, key in ((0, 0), (-1, grid.ONE)) if len(state.keys) and state.keys[end] == key]
    return any(state.positive[end] and state.negative[end] for end in ends)


def _widened(logits: Tensor) -> Tensor:
    """In half precision, probabilities would tie that the logits tell apart."""
    logits = logits.detach() if logits.requires_grad else logits
    return logits if logits.dtype in (torch.float32, torch.float64) else logits.float()


class ClassificationMetric(AccumulatorMetric):
    """A task gives ``__init__`` and ``_rows``, and a measure ``compute`` and the settings below."""

    #: Whether ``thresholds`` are the points to report or choose among. Otherwise they are ignored.
    _USES_THRESHOLDS = True
    #: Whether the result holds a threshold that the caller is going to apply to scores.
    _CHOOSES_THRESHOLD = False
    _AVERAGES = (None, "micro", "macro")  # type: tuple[str | None, ...]

    def _start(
        self,
        make: Callable[..., Any],
        thresholds: Thresholds,
        ignore_index: int | None,
        validate_args: bool,
        keywords: Any,
    ) -> None:
        pins = _as_pins(thresholds) if self._USES_THRESHOLDS else []
        zero_division = _checked_zero_division(keywords.pop("zero_division", None))
        from_logits = checked_from_logits(keywords.pop("from_logits", None))
        names = _OPTIONS[isinstance(self, MulticlassTask) :]
        empty = make(
            pinned_thresholds={*pins, *checked_pins(keywords.pop("pinned_thresholds", ()))},
            ignore_index=ignore_index,
            **{name: keywords.pop(name) for name in names if name in keywords},
        )
        AccumulatorMetric.__init__(self, empty, **keywords)
        self.ignore_index, self.validate_args = ignore_index, validate_args
        self.zero_division, self.from_logits = zero_division, from_logits
        self.average: str | None = None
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

    def _set_average(self, average: str | None) -> None:
        if average not in self._AVERAGES:
            raise InputValueError(f"average is {average!r}: it must be one of {self._AVERAGES}")
        self.average = average

    def _recipe(self) -> Any:
        cls = type(self)
        if cls.update not in OWN_UPDATES or cls.forward is not AccumulatorMetric.forward:
            return None  # a subclass may do anything to a batch
        return cls._rows, self._columns(), options_of(self.accumulator), self.from_logits

    def _columns(self) -> int:
        return 1 if isinstance(self, BinaryTask) else len(self.accumulator)

    def _states(self) -> Iterator[State]:
        """One class at a time, so that they need not all be in memory."""
        return (state_of(self.accumulator, column) for column in range(self._columns()))

    def _is_empty(self) -> bool:
        if isinstance(self, BinaryTask):
            return False  # one column is soon compared
        table = many.class_table(self.accumulator)
        return not (table.n_positive.any() or table.n_negative.any() or any(table.omitted))

    # Taking rows

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add a batch: all of it or, on an error, none.

        Args:
            preds: Scores: ``(N, ...)`` for a binary task, otherwise ``(N, C, ...)``.
            target: Class numbers ``(N, ...)`` for a multiclass task, otherwise labels shaped as ``preds``.
            sample_weight: A weight for each sample, ``(N,)``, or for each place in it, ``(N, ...)``.
        """
        self._add(*self._rows(preds, target, sample_weight))

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> _Batch:
        """The labels, scores and weights to count."""
        raise NotImplementedError

    def _add(self, target: Tensor, scores: Tensor, weights: Tensor | None) -> None:
        many.update_channels(self.accumulator, target, scores, weights)

    def _blank(self) -> Any:
        return blank(self.accumulator)

    def _counter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None]:
        if type(self).update not in OWN_UPDATES or self.dist_sync_on_step:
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


def _spread(weights: Any, places: Sequence[int]) -> Any:
    """A weight for each sample as one for each place in it."""
    if isinstance(weights, Tensor) and len(places) > 1 and weights.shape == places[:1]:
        return weights.reshape(-1, *[1] * (len(places) - 1)).expand(places)
    return weights


def _check_shapes(preds: Any, target: Any, classes: int, one_label: bool) -> None:
    if not (isinstance(preds, Tensor) and isinstance(target, Tensor)):
        name, value = ("target", target) if isinstance(preds, Tensor) else ("preds", preds)
        raise InputTypeError(f"{name} is a {type(value).__name__}: pass a tensor")
    shape = tuple(preds.shape)
    if shape[1:2] != (classes,) or target.shape != (shape[:1] + shape[2:] if one_label else shape):
        raise InputValueError(
            f"preds has shape {shape} and target has shape {tuple(target.shape)}: they must be "
            f"(N, {classes}, ...) {'and (N, ...)' if one_label else 'both'}"
        )


def _row_weights(weights: Any, preds: Tensor) -> Any:
    if weights is None or preds.ndim == 2:
        return weights
    places = preds.shape[:1] + preds.shape[2:]
    weights = _spread(weights, places)
    if not isinstance(weights, Tensor) or weights.shape != places:
        raise InputValueError(f"sample_weight must be a tensor of shape ({places[0]},) or {tuple(places)}")
    return weights


class BinaryTask(ClassificationMetric):
    def __init__(
        self,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        normalization: str | None = None,
        **kwargs: Unpack[Keywords],
    ) -> None:
        """
        Args:
            thresholds: None for all. Or up to 1,000 to report at or choose among: a list, a tensor, or a
                count to spread over [0, 1]. Average precision and AUROC need none, and ignore it.
            ignore_index: Rows with this label are skipped.
            validate_args: Ignored: input is always checked.
            normalization: Ignored: scores count as they are, unless ``from_logits=True`` asks for a sigmoid.
            kwargs: ``zero_division``, a number in place of NaN; ``from_logits``; the accumulator's options;
                and the keywords of ``torchmetrics.Metric``.
        """
        if normalization not in (None, "sigmoid", "softmax"):
            raise InputValueError(f"normalization is {normalization!r}: leave it out, as it does nothing")
        self._start(PRAccumulator, thresholds, ignore_index, validate_args, kwargs)

    def update(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add scores and labels of one shape, ``(N, ...)``: all of them or, on an error, none.

        ``sample_weight`` has that shape too, or a weight for each sample, ``(N,)``.
        """
        if sample_weight is None and not self.from_logits:  # in small batches, every call shows
            self.accumulator.update(target, preds)
        else:
            super().update(preds, target, sample_weight)

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> _Batch:
        if self.from_logits is True:
            preds = _widened(torch.as_tensor(preds)).sigmoid()
        return target, preds, None if sample_weight is None else _spread(sample_weight, np.shape(target))

    def _add(self, target: Tensor, scores: Tensor, weights: Tensor | None) -> None:
        self.accumulator.update(target, scores, weights)


class MulticlassTask(ClassificationMetric):
    plot_legend_name = "Class"  # type: str | None

    def __init__(
        self,
        num_classes: int,
        thresholds: Thresholds = None,
        average: Literal["micro", "macro"] | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        *,
        from_logits: FromLogits = None,
        **kwargs: Unpack[CommonKeywords],
    ) -> None:
        """
        Args:
            num_classes: The size of axis 1 of ``preds``.
            average: None for each class against the rest, ``"micro"`` to pool all cells, or ``"macro"`` for
                the mean of the classes' curves.
            from_logits: True applies a softmax, ``"log_odds"`` ranks as one that never rounds would, and
                False takes scores as they are. None does too, and warns once if one lies outside [0, 1].
            thresholds, ignore_index, validate_args, kwargs: As for the binary task.
        """

        def make(**options: Any) -> MulticlassPRAccumulator:
            return MulticlassPRAccumulator(num_classes, **options)

        self._start(make, thresholds, ignore_index, validate_args, {**kwargs, "from_logits": from_logits})
        self._set_average(average)
        self.num_classes: int = self.accumulator.num_classes
        self._is_suspect = False
        if from_logits is None:
            self._range_warning = (
                "they count as they are. Softmax changes the ranking within a class, so pass "
                "from_logits=True to apply it, or from_logits=False to keep the scores"
            )

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> _Batch:
        _check_shapes(preds, target, self.num_classes, one_label=True)
        weights = _row_weights(sample_weight, preds)
        if self.from_logits:
            if preds.ndim > 2:  # along another axis, equal logits need not give equal probabilities
                preds, target = preds.movedim(1, -1).flatten(0, -2), target.reshape(-1)
                weights = None if weights is None else weights.reshape(-1)
            is_exact = self.from_logits == "log_odds"
            preds = torch.from_numpy(log_odds(preds)) if is_exact else self._softmax(_widened(preds))
        elif self._range_warning and preds.is_floating_point() and preds.numel():
            lowest, highest = self._extremes(preds.detach())
            if lowest < 0 or highest > 1:
                self._warn_of_range()
        return target, preds, weights

    def _extremes(self, scores: Tensor) -> tuple[float, float]:
        """NaN on a GPU, where looking would mean waiting. There ``compute`` looks."""
        if scores.is_cpu and scores.element_size() > 1:
            lowest, highest = scores.aminmax()
            return lowest.item(), highest.item()
        self.__dict__["_is_suspect"] = True
        return math.nan, math.nan

    def _softmax(self, logits: Tensor) -> Tensor:
        if logits.is_cpu and logits.numel():
            chances = logits.softmax(dim=1)
            lowest, highest = self._extremes(chances)
            if lowest > 0 and highest < 1:
                return chances
            self.__dict__["_is_suspect"] = True
            if not math.isnan(highest):
                return chances
        # An infinite logit would make NaN of its row. The largest finite one gives the limit.
        self.__dict__["_is_suspect"], largest = True, torch.finfo(logits.dtype).max
        return logits.clamp(-largest, largest).softmax(dim=1)


class MultilabelTask(ClassificationMetric):
    plot_legend_name = "Label"  # type: str | None

    def __init__(
        self,
        num_labels: int,
        thresholds: Thresholds = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Unpack[Keywords],
    ) -> None:
        """
        Args:
            num_labels: The size of axis 1 of ``preds`` and ``target``.
            thresholds, ignore_index, validate_args, kwargs: As for the binary task.
        """

        def make(**options: Any) -> MultilabelPRAccumulator:
            return MultilabelPRAccumulator(num_labels, **options)

        self._start(make, thresholds, ignore_index, validate_args, kwargs)
        self.num_labels: int = self.accumulator.num_labels

    def _rows(self, preds: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> _Batch:
        _check_shapes(preds, target, self.num_labels, one_label=False)
        scores = _widened(preds).sigmoid() if self.from_logits is True else preds
        return target, scores, _row_weights(sample_weight, preds)


OWN_UPDATES = ClassificationMetric.update, BinaryTask.update


def for_task(given: dict[str, Any], binary: Any, multiclass: Any, multilabel: Any) -> Any:
    """The metric that a ``task=`` wrapper stands for. ``given`` holds the wrapper's arguments by name."""
    arguments = {**given, **given["kwargs"]}
    classes = {"binary": binary, "multiclass": multiclass, "multilabel": multilabel}
    task = str(getattr(given["task"], "value", given["task"])).lower()
    if task not in classes:
        raise InputValueError(f"task is {given['task']!r}: pass 'binary', 'multiclass' or 'multilabel'")
    taken = inspect.signature(classes[task].__init__).parameters
    for name in ("num_classes", "num_labels", "average", "max_fpr"):
        value = arguments.get(name)
        if name not in taken:
            if arguments.pop(name, None) is not None and name == "max_fpr":
                warnings.warn(f"max_fpr is ignored with task={task!r}, as in torchmetrics", stacklevel=3)
        elif name.startswith("num_") and value is None:
            raise InputValueError(f"task={task!r} needs {name}")
    return classes[task](**{name: arguments[name] for name in arguments.keys() - {"cls", "task", "kwargs"}})
