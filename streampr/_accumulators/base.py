"""What the binary, multiclass and multilabel accumulators share: taking rows, merging and storing."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Histogram, Reader, ScoreDtype, State, codec, dtypes, require
from .._input import BinaryLabels, Label, Options, Rules, Task, checked_classes, for_kernel, stored_options
from .._measures import Bounded, by_column
from .intake import Intake
from .locks import new_lock
from .stored import Stored

if TYPE_CHECKING:
    from typing_extensions import Self

    from .device import DeviceBuffer

Accumulator = TypeVar("Accumulator", bound="HistogramAccumulator")


class Mergeable(Stored):
    """``+`` and ``sum()`` for a class that has ``merge``."""

    def merge(self, other: Self) -> Self:
        raise NotImplementedError

    def _check_same_type(self, other: object) -> None:
        if not isinstance(other, Stored) or other._KIND != self._KIND:
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Stored) else NotImplemented

    def __radd__(self, other: int) -> Self:
        return self.copy() if isinstance(other, int) and other == 0 else NotImplemented


def check_same(name: str, mine: object, theirs: object) -> None:
    """For what two accumulators must share in order to merge."""
    if mine != theirs:
        raise InputValueError(
            f"cannot merge accumulators with different {name}: {mine!r:.500} and {theirs!r:.500}"
        )


def new_histogram(options: Options, columns: int = 1) -> Histogram:
    return Histogram(options.max_bins, options.pinned_thresholds, columns, options.adaptive)


class HistogramAccumulator(Mergeable):
    """Every change is one call on the histogram or one assignment of it, made under the lock.

    The one exception is ``try_add_unlocked``, whose contract keeps it out of the way of the lock's holder.
    """

    _TASK: ClassVar[Task] = "binary"
    #: The rows that are still on a GPU, once any have come.
    _device: DeviceBuffer | None = None

    def _start(
        self,
        options: Options,
        histogram: Histogram,
        labels: BinaryLabels | None = None,
        classes: tuple[Label, ...] | None = None,
    ) -> None:
        self._lock = new_lock()
        self._options = options
        columns = 1 if self._TASK == "binary" else histogram.columns
        self._intake = Intake(Rules(options, self._TASK, columns, classes), histogram, labels)

    @property
    def _histogram(self) -> Histogram:
        return self._intake.histogram

    def _settle(self) -> None:
        """Bring in what a device holds, and raise, once, for the batches that it had to drop."""
        if self._device is not None:
            self._device.settle(self._intake)

    def _states(self) -> list[State]:
        with self._lock:
            self._settle()
            return self._histogram.states()

    def _state(self, column: int = 0, near: float = np.nan) -> State:
        with self._lock:
            self._settle()
            return self._histogram.state(column, near)

    def _dtype(self) -> ScoreDtype | None:
        return self._state().dtype

    # Taking rows

    def _update(self, y_true: Any, y_score: Any, sample_weight: Any) -> None:
        """The caller holds the lock, and the histogram's ``try_add`` has declined."""
        intake, torch = self._intake, sys.modules.get("torch")
        if torch and isinstance(y_score, torch.Tensor):
            if y_score.is_cpu:
                arguments = map(for_kernel, (y_true, y_score, sample_weight))
                if intake.offer(intake.histogram.try_add, *arguments, weighted=sample_weight is not None):
                    return
            elif not intake.rules.classes:
                if self._device is None:
                    from .device import DeviceBuffer

                    self._device = DeviceBuffer(self._histogram)
                if self._device.try_add(intake, y_true, y_score, sample_weight):
                    return
        intake.add(intake.rules.batch(y_true, y_score, sample_weight))

    # The whole state

    def reset(self) -> None:
        """Remove all rows and keep the options, as for a new epoch."""
        with self._lock:
            self._intake = Intake(
                self._intake.rules, new_histogram(options_of(self), self._intake.rules.columns)
            )
            self._device = None

    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        with self._lock:
            self._settle()
            return self._around(self._histogram.copy())

    def _around(self, histogram: Histogram) -> Self:
        intake = self._intake
        return from_histogram(type(self), histogram, self._options, intake.labels, intake.rules.classes)

    def merge(self, other: Self) -> Self:
        """Add the rows of `other` to this accumulator, and return it. `a + b` makes a new one instead.

        Both must be of one type, with the same classes, `pinned_thresholds` and `pos_label`. The result has
        the smaller `max_bins`, and is adaptive if either is. `other` does not change.
        """
        self._check_mergeable(other)
        # One lock at a time, so that a.merge(b) and b.merge(a) cannot wait for each other.
        self._absorb(other._states())
        return self

    def _check_mergeable(self, other: Self) -> None:
        self._check_same_type(other)
        mine, theirs = self._intake.rules, other._intake.rules
        check_same("classes", mine.classes or theirs.classes, theirs.classes or mine.classes)
        check_same("class counts", mine.columns, theirs.columns)
        check_same("pinned_thresholds", self._histogram.pins, other._histogram.pins)
        check_same("pos_label", self._options.pos_label, other._options.pos_label)

    def _absorb(self, states: Sequence[State]) -> None:
        with self._lock:
            self._intake.histogram = Histogram.merged([self._states(), states])

    def _identity(self) -> tuple[dict[str, Any], bytes]:
        return self._stored(plain=True)

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        header, body = self._stored(plain=False)
        classes = self._intake.rules.classes
        return {**header, "classes": classes} if classes else header, body

    def _stored(self, plain: bool) -> tuple[dict[str, Any], bytes]:
        """With ``plain``, only what does not depend on the order of the rows."""
        with self._lock:
            states, options = self._states(), options_of(self)
        header, body = encode_states(states, options, plain)
        return {"columns": len(states), **header}, body

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        named = cls._KIND == "multiclass" and "classes" in header
        classes = checked_classes(header.pop("classes"), body.remaining) if named else None
        options, columns = stored_options(header, "columns"), header["columns"]
        require(type(columns) is int and cls._allows(columns, options), "its class count is impossible")
        require(classes is None or len(classes) == columns, "its class names do not fit its class count")
        states = decode_states(body, options, columns)
        shared = {(state.dtype, state.fractional) for state in states}
        require(len(shared) == 1, "its classes disagree on the dtype or the weights")
        require(cls._KIND == "binary" or not any(state.missed for state in states), "it has missed positives")
        return from_states(cls, states, options, classes=classes)

    @classmethod
    def _allows(cls, columns: int, options: Options) -> bool:
        raise NotImplementedError

    # Properties

    @property
    def max_bins(self) -> int | None:
        """The most bins that are kept, per class or group. `None` means no limit."""
        return self._histogram.max_bins

    @property
    def pinned_thresholds(self) -> tuple[float, ...]:
        """The thresholds at which counts stay exact, in ascending order."""
        return self._histogram.pins

    @property
    def adaptive(self) -> bool:
        """Whether extra bins are put where scores crowd together."""
        return self._histogram.adaptive

    @property
    def nbytes(self) -> int:
        """The memory in use, in bytes, including any on a GPU."""
        with self._lock:
            return self._histogram.nbytes + (self._device.nbytes if self._device else 0)

    @property
    def n_bins(self) -> int:
        """The number of bins in use, over all classes or groups."""
        with self._lock:
            return sum(len(self._state(column).keys) for column in range(self._histogram.columns))

    @property
    def is_exact(self) -> bool:
        """Whether every score has a bin of its own, so that all results are exact."""
        with self._lock:
            return not any(self._state(column).is_open().any() for column in range(self._histogram.columns))

    @property
    def score_dtype(self) -> np.dtype[Any] | str | None:
        """The narrowest dtype that holds all the scores: a NumPy dtype, `"bfloat16"`, or `None` if empty."""
        dtype = self._dtype()
        return dtype if dtype in (None, "bfloat16") else np.dtype(dtype)


def encode_states(states: Sequence[State], options: Options, plain: bool) -> tuple[dict[str, Any], bytes]:
    if plain:
        states, options = [state.plain() for state in states], options._replace(adaptive=False)
    # The field is there to make it a state of version 2.
    squared = {"squares": True} if any(state.squares for state in states) else {}
    return options.header() | squared, b"".join(map(codec.encode, states))


def decode_states(body: Reader, options: Options, count: int) -> list[State]:
    states = [codec.decode(body, options.max_bins, options.pinned_thresholds) for _ in range(count)]
    require(all(state.adaptive == options.adaptive for state in states), "only part of it is adaptive")
    return states


# What adapters may know of these accumulators, beyond what users do.


def from_histogram(
    cls: type[Accumulator], histogram: Histogram, options: Options, *known: Any
) -> Accumulator:
    """An accumulator that takes the histogram over. ``known`` are its labels and classes, if any."""
    accumulator = cls.__new__(cls)
    accumulator._start(options, histogram, *known)
    return accumulator


def from_states(
    cls: type[Accumulator],
    states: Sequence[State],
    options: Options | None = None,
    labels: BinaryLabels | None = None,
    classes: tuple[Label, ...] | None = None,
) -> Accumulator:
    """An accumulator with a state for each column. The states' budget, pins and adaptiveness prevail."""
    options = options or Options(None, (), None, None, "raise")
    if len({(state.dtype, state.fractional) for state in states}) > 1:
        dtype = reduce(dtypes.join, [state.dtype for state in states])
        fractional = any(state.fractional for state in states)
        states = [state._replace(dtype=dtype, fractional=fractional) for state in states]
    return from_histogram(cls, Histogram.merged([states]), options, labels, classes)


def state_of(accumulator: HistogramAccumulator, column: int = 0) -> State:
    return accumulator._state(column)


def states_of(accumulator: HistogramAccumulator) -> list[State]:
    return accumulator._states()


def options_of(accumulator: HistogramAccumulator) -> Options:
    """As merges have left them."""
    histogram = accumulator._histogram
    return accumulator._options._replace(
        max_bins=histogram.max_bins, pinned_thresholds=histogram.pins, adaptive=histogram.adaptive
    )


def labels_of(accumulator: HistogramAccumulator) -> BinaryLabels:
    """A copy of the guard against a third label, which knows the negative one once it has come."""
    return accumulator._intake.labels.copy()


def settle(accumulator: HistogramAccumulator) -> None:
    """Bring in what a GPU holds, and raise, once, for the batches that it had to drop."""
    with accumulator._lock:
        accumulator._settle()


def blank(accumulator: Accumulator) -> Accumulator:
    """An empty accumulator with the same options, which knows the negative label if this one does."""
    with accumulator._lock:
        return accumulator._around(accumulator._histogram.blank())


def step_ap_of(accumulator: HistogramAccumulator) -> Bounded:
    """A binary accumulator's step AP with its bounds. Without positives it is NaN, with no warning."""
    with accumulator._lock:
        accumulator._settle()
        return by_column.measure_first(accumulator._intake.histogram)


def batch_step_ap(accumulator: HistogramAccumulator, y_true: Any, y_score: Any) -> Bounded | None:
    """That of a batch alone, which is not added. None unless the kernel takes the batch as it is."""
    with accumulator._lock:
        return by_column.first_of(accumulator._intake.histogram.measure_alone(y_true, y_score, None))
