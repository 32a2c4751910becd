"""Which rows are positive, and the guard against labels that fit neither class."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from typing import Any, NoReturn, TypeGuard

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .options import Label, plain_label
from .portion import Mask, Portion, equals

_SWAPPED = "labels are classes, not scores; are y_true and y_score swapped?"


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and not value.is_integer()


def _is_small(label: Any) -> TypeGuard[int]:
    """An integer that a float32 holds."""
    return isinstance(label, int) and abs(label) < 2**24


class BinaryLabels:
    """Remembers the stream's negative label in order to refuse a third. It is no part of the state."""

    __slots__ = ("_pos_label", "negative", "positive")

    def __init__(self, pos_label: Label | None, negative: Any = None) -> None:
        self._pos_label = pos_label
        self.positive: Label = 1 if pos_label is None else pos_label
        self.negative = negative

    def copy(self) -> BinaryLabels:
        return BinaryLabels(self._pos_label, self.negative)

    def as_numbers(self, ignore_index: Label | None) -> tuple[int, int, int] | None:
        """The positive, negative and ignored label, if the first two are small integers and not ignored.

        The positive stands in for a negative that has not come yet, and for any other ``ignore_index``.
        """
        positive, negative = self.positive, self.positive if self.negative is None else self.negative
        if not (_is_small(positive) and _is_small(negative)) or ignore_index in (positive, negative):
            return None
        return positive, negative, ignore_index if _is_small(ignore_index) else positive

    def find_positives(self, portion: Portion) -> Mask:
        labels = portion.labels
        positive = equals(labels, self.positive)
        others = portion.counted(~positive)
        if others.any():
            if self.negative is None:
                self.negative = self._first_negative(*portion.first(others, labels))
            strangers = others & ~equals(labels, self.negative)
            if strangers.any():
                self._refuse(*portion.first(strangers, labels))
        return positive

    def _first_negative(self, value: Any, place: str) -> Any:
        value = plain_label(value)
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if not isinstance(value, numbers.Number | str):
            raise InputTypeError(
                f"y_true is {value!r:.80} at {place}: labels are numbers, booleans or strings"
            )
        if self._pos_label is None:
            if value not in (0, -1):
                self._refuse(value, place)
        elif isinstance(value, str) != isinstance(self._pos_label, str):
            raise InputValueError(
                f"y_true is {value!r:.80} at {place}, but pos_label is {self._pos_label!r}: "
                "one is text and the other a number, so no row would be positive"
            )
        return value

    def _refuse(self, value: Any, place: str) -> NoReturn:
        if _is_fraction(value):
            remedy = _SWAPPED
        elif self.negative is None:
            remedy = (
                "labels other than booleans, {0, 1} or {-1, 1} need pos_label to say which is positive "
                "(or ignore_index, to skip rows with this label)"
            )
        else:
            remedy = (
                f"a third label, beside the positive {self.positive!r} and the negative "
                f"{self.negative!r:.80}. Pass ignore_index to skip such rows, or check pos_label"
            )
        raise InputValueError(f"y_true is {value!r:.80} at {place}: {remedy}")


def find_classes(portion: Portion, num_classes: int, names: tuple[Label, ...] | None) -> Mask:
    """For labels that are class numbers, or else these names, which cell of each row is the positive one."""
    labels = numbered = portion.labels
    expected = f"labels are class numbers, 0 to {num_classes - 1}"
    if names:
        numbered, expected = _numbered(labels, names), f"the classes are {list(names)!r:.200}"
    elif labels.dtype.kind in "UST":
        raise InputTypeError(f"y_true has dtype {labels.dtype}: {expected}, unless classes=[...] names them")
    positive = np.asarray(numbered == np.arange(num_classes), bool)
    strangers = portion.counted(~np.asarray(positive.any(axis=1, keepdims=True)))
    if strangers.any():
        value, place = portion.first(strangers, labels)
        remedy = f"{expected}; pass ignore_index to skip other rows"
        if isinstance(value, str) and not names:
            remedy = f"{expected}, unless classes=[...] names them"
        raise InputValueError(
            f"y_true is {value!r:.80} at {place}: {_SWAPPED if _is_fraction(value) else remedy}"
        )
    return positive


def _numbered(labels: NDArray[Any], names: tuple[Label, ...]) -> NDArray[np.int64]:
    """Each label's place among the names, or -1."""
    places: dict[Any, int] = {name: place for place, name in enumerate(names)}
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="replace")
    found = (
        places.get(label, -1) if isinstance(label, Hashable) else -1 for label in labels.ravel().tolist()
    )
    return np.fromiter(found, np.int64, labels.size).reshape(labels.shape)
