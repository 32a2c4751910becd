"""The accumulators' options: checked, and in one spelling, so that equal options give equal bytes."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Set
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import MAX_BINS, MAX_PINS, MIN_BINS, require

Label = int | float | str
NanPolicy = Literal["raise", "omit"]

DEFAULT_MAX_BINS = 65_536
_MAX_LABEL_LENGTH = 10_000
_MAX_CLASSES_LENGTH = 5_000_000


class Options(NamedTuple):
    """The fields are the constructors' keywords."""

    max_bins: int | None
    pinned_thresholds: tuple[float, ...]
    pos_label: Label | None
    ignore_index: Label | None
    nan_policy: NanPolicy
    adaptive: bool = False

    def header(self) -> dict[str, Any]:
        """As stored. Format 1 has no ``adaptive``, so it is left out unless it is set."""
        return {name: value for name, value in self._asdict().items() if name != "adaptive" or value}


def whole_number(value: Any, name: str, least: int, most: int | None = None) -> int:
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # such as a tensor's sum
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputTypeError(f"{name} is {value!r}: it must be a whole number")
    if int(value) < least or (most is not None and int(value) > most):
        span = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise InputValueError(f"{name} is {value!r}: it must be {span}")
    return int(value)


def real_number(value: Any, name: str) -> float:
    if not isinstance(value, str | bytes | complex) and getattr(value, "ndim", 0) == 0:
        try:
            return float(value)
        except OverflowError:
            raise InputValueError(f"{name} is too large for a float") from None
        except (TypeError, ValueError):
            pass
    raise InputTypeError(f"{name} is {value!r}: it must be a number")


def plain_label(value: Any) -> Any:
    """NumPy scalars and members of text enums as plain Python values, and True and 1.0 as 1."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        # NumPy would compare by str(value), which for an enum is the member's name.
        return str.__str__(value)
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return int(value) if whole else value


def _label(value: Any, name: str) -> Label | None:
    value = plain_label(value)
    if not isinstance(value, int | float | str | None):
        raise InputTypeError(f"{name} is {value!r}: it must be a number, a boolean or a string")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputValueError(f"{name} is {value!r}: it must be finite (nan_policy='omit' skips NaN labels)")
    if isinstance(value, str) and len(value) > _MAX_LABEL_LENGTH:
        raise InputValueError(f"{name} is longer than {_MAX_LABEL_LENGTH:,} characters")
    return value


def checked_pins(values: Any) -> tuple[float, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputTypeError(
            f"pinned_thresholds is {values!r}: it must be a sequence of numbers, such as [0.5]"
        )
    pins = [real_number(value, "a pinned threshold") + 0.0 for value in islice(values, MAX_PINS + 1)]
    if len(pins) > MAX_PINS:
        raise InputValueError(f"pinned_thresholds has more than {MAX_PINS:,} values")
    for pin in pins:
        if not math.isfinite(pin):
            raise InputValueError(f"pinned_thresholds holds {pin}: every pin must be finite")
    return tuple(sorted(set(pins)))


def checked_classes(values: Any, most: int) -> tuple[Label, ...]:
    """The labels of a multiclass stream's columns, in their order."""
    if isinstance(values, str | bytes | Set) or not isinstance(values, Iterable):
        raise InputTypeError(f"classes is {values!r:.80}: it must be a sequence, such as ['cat', 'dog']")
    classes: Any = tuple(_label(value, "a class") for value in islice(values, most + 1))
    if None in classes:
        raise InputTypeError("classes holds None: a class is a number or a string")
    if len(set(classes)) < len(classes):
        raise InputValueError(f"classes has {Counter(classes).most_common(1)[0][0]!r:.80} twice")
    if not 2 <= len(classes) <= most:
        raise InputValueError(f"classes has {len(classes):,} names: it needs from 2 to {most:,}")
    if sum(len(str(name)) for name in classes) > _MAX_CLASSES_LENGTH:
        raise InputValueError(
            f"the names in classes have more than {_MAX_CLASSES_LENGTH:,} characters in all"
        )
    return classes


def checked_options(
    max_bins: Any,
    pinned_thresholds: Any,
    pos_label: Any,
    ignore_index: Any,
    nan_policy: Any,
    adaptive: Any = False,
) -> Options:
    if not isinstance(adaptive, bool | np.bool_):
        raise InputTypeError(f"adaptive is {adaptive!r:.80}: it must be True or False")
    if nan_policy not in ("raise", "omit"):
        raise InputValueError(f"nan_policy is {nan_policy!r}: it must be 'raise' or 'omit'")
    options = Options(
        None if max_bins is None else whole_number(max_bins, "max_bins", MIN_BINS, MAX_BINS),
        checked_pins(pinned_thresholds),
        _label(pos_label, "pos_label"),
        _label(ignore_index, "ignore_index"),
        nan_policy,
        bool(adaptive),
    )
    if options.pos_label is not None and options.pos_label == options.ignore_index:
        raise InputValueError(
            f"pos_label and ignore_index are both {pos_label!r}: every positive would be ignored"
        )
    return options


def stored_options(header: dict[str, Any], *others: str) -> Options:
    """The options in a stored header, which must have just those and these other fields."""
    if header.get("squares") is True:  # which only marks the version
        others = (*others, "squares")
    fields = {name: value for name, value in header.items() if name not in others}
    complete = header.keys() | {"adaptive"} == {*Options._fields, *others}
    require(complete and fields.get("adaptive", True) is True, "its header has the wrong fields")
    return checked_options(**fields)
