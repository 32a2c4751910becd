"""What the binary, multiclass and multilabel accumulators share: taking rows, merging and storing."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import Histogram, Reader, State, codec, require
from .._input import BinaryLabels, Label, Options, Rules, Task, checked_classes, checked_options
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

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Stored) else NotImplemented

    def __radd__(self, other: int) -> Self:
        return self.copy() if isinstance(other, int) and other == 0 else NotImplemented


class HistogramAccumulator(Mergeable):
    """Every change is one call on the histogram or one assignment of it, made under the lock.

    The one exception is ``try_add_unlocked``, whose contract keeps it out of the way of the lock's holder.
    """

    _KIND: ClassVar[Task]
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
        self._intake = Intake(Rules(options, self._KIND, histogram.columns, classes), histogram, labels)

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

    def _state(self, column: int = 0) -> State:
        with self._lock:
            self._settle()
            return self._histogram.state(column)

    # Taking rows

    def _update(self, y_true: Any, y_score: Any, sample_weight: Any) -> None:
        torch = sys.modules.get("torch")
        if torch and isinstance(y_score, torch.Tensor) and self._try_tensors(y_true, y_score, sample_weight):
            return
        self._intake.add(self._intake.rules.batch(y_true, y_score, sample_weight))

    def _try_tensors(self, y_true: Any, y_score: Any, sample_weight: Any) -> bool:
        """Take torch tensors by a shorter way than ``Source``, or change nothing and return False."""
        if not y_score.is_cpu and not self._intake.rules.classes:
            if self._device is None:
                from .device import DeviceBuffer

                self._device = DeviceBuffer(self._histogram)
            return self._device.try_add(self._intake, y_true, y_score, sample_weight)
        if self._KIND != "binary":
            return False
        try:
            labels = y_true if type(y_true) is np.ndarray else y_true.numpy()
            scores = (y_score.detach() if y_score.requires_grad else y_score).numpy()
            weights = None if sample_weight is None else sample_weight.numpy()
        except (AttributeError, TypeError, RuntimeError):  # not a tensor, or one that NumPy cannot view
            return False
        return self._histogram.try_add(labels, scores, weights)

    # The whole state

    def reset(self) -> None:
        """Forget every row and keep the options."""
        with self._lock:
            old = self._histogram
            self._intake = Intake(self._intake.rules, Histogram(old.max_bins, old.pins, old.columns))
            self._device = None

    def copy(self) -> Self:
        """An independent accumulator with the same options and state."""
        twin = type(self).__new__(type(self))
        with self._lock:
            self._settle()
            twin._start(
                self._options, self._histogram.copy(), self._intake.labels, self._intake.rules.classes
            )
        return twin

    def merge(self, other: Self) -> Self:
        """Add the rows of ``other``, which stays as it is, and return this accumulator.

        The smaller ``max_bins`` is kept. Class, class count, pins, ``pos_label`` and the names of
        classes, if both have them, must match.
        """
        if not isinstance(other, HistogramAccumulator) or other._KIND != self._KIND:
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        names = self._intake.rules.classes, other._intake.rules.classes
        for name, mine, theirs in (
            ("classes", names[0] or names[1], names[1] or names[0]),
            ("class counts", self._histogram.columns, other._histogram.columns),
            ("pinned_thresholds", self._histogram.pins, other._histogram.pins),
            ("pos_label", self._options.pos_label, other._options.pos_label),
        ):
            if mine != theirs:
                raise InputValueError(
                    f"cannot merge accumulators with different {name}: {mine!r:.500} and {theirs!r:.500}"
                )
        # One lock at a time, so that a.merge(b) and b.merge(a) cannot wait for each other.
        self._absorb(other._states())
        return self

    def _absorb(self, states: Sequence[State]) -> None:
        with self._lock:
            self._intake.histogram = Histogram.merged([self._states(), states])

    def _identity(self) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            states, options = self._states(), options_of(self)
        return {"columns": len(states), **options._asdict()}, b"".join(map(codec.encode, states))

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        header, body = self._identity()
        classes = self._intake.rules.classes
        return {**header, "classes": classes} if classes else header, body

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        named = cls._KIND == "multiclass" and "classes" in header
        classes = checked_classes(header.pop("classes"), body.remaining) if named else None
        require(header.keys() == {"columns", *Options._fields}, "its header has the wrong fields")
        options = checked_options(*(header[field] for field in Options._fields))
        columns = header["columns"]
        require(type(columns) is int and cls._allows(columns, options), "its class count is impossible")
        require(classes is None or len(classes) == columns, "its class names do not fit its class count")
        states = [codec.decode(body, options.max_bins, options.pinned_thresholds) for _ in range(columns)]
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
        """The budget of bins, for each class. None never coarsens."""
        return self._histogram.max_bins

    @property
    def pinned_thresholds(self) -> tuple[float, ...]:
        """The thresholds at which counts stay exact, ascending."""
        return self._histogram.pins

    @property
    def nbytes(self) -> int:
        """The memory held for bins, buffered rows and working tables, on the host and on a GPU."""
        with self._lock:
            return self._histogram.nbytes + (self._device.nbytes if self._device else 0)

    @property
    def n_bins(self) -> int:
        """The bins in use."""
        with self._lock:
            return sum(len(self._state(column).keys) for column in range(self._histogram.columns))

    @property
    def is_exact(self) -> bool:
        """Whether every bin holds a single score, so that every result is that of the raw rows."""
        with self._lock:
            return not any(self._state(column).is_open().any() for column in range(self._histogram.columns))

    @property
    def score_dtype(self) -> np.dtype[Any] | str | None:
        """The join of the counted scores' dtypes: a NumPy dtype, ``"bfloat16"``, or None before any row."""
        dtype = self._state().dtype
        return dtype if dtype in (None, "bfloat16") else np.dtype(dtype)


# What adapters may know of these accumulators, beyond what users do.


def from_states(
    cls: type[Accumulator],
    states: Sequence[State],
    options: Options | None = None,
    labels: BinaryLabels | None = None,
    classes: tuple[Label, ...] | None = None,
) -> Accumulator:
    """An accumulator with a state for each column. The states' budget and pins take precedence."""
    accumulator = cls.__new__(cls)
    options = options or Options(None, (), None, None, "raise")
    accumulator._start(options, Histogram.merged([states]), labels, classes)
    return accumulator


def state_of(accumulator: HistogramAccumulator, column: int = 0) -> State:
    return accumulator._state(column)


def states_of(accumulator: HistogramAccumulator) -> list[State]:
    return accumulator._states()


def options_of(accumulator: HistogramAccumulator) -> Options:
    """With the budget and the pins as merges have left them."""
    histogram = accumulator._histogram
    return accumulator._options._replace(max_bins=histogram.max_bins, pinned_thresholds=histogram.pins)


def labels_of(accumulator: HistogramAccumulator) -> BinaryLabels:
    """A copy of the guard against a third label, which knows the negative one once it has come."""
    return accumulator._intake.labels.copy()


def settle(accumulator: HistogramAccumulator) -> None:
    """Bring in what a GPU holds, and raise, once, for the batches that it had to drop."""
    with accumulator._lock:
        accumulator._settle()
