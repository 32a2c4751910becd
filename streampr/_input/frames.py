"""Data frames of pandas, Polars and Arrow, whose columns pair up by name where the names allow it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import InputValueError


def column_names(value: Any) -> list[Any] | None:
    if type(value).__module__.startswith("pyarrow"):
        return getattr(value, "column_names", None)
    return list(value.columns) if hasattr(type(value), "columns") else None


def in_order(value: Any, names: Sequence[Any], name: str) -> Any:
    """``value`` with its columns in the order of ``names``, if it is a frame with just those."""
    own = column_names(value)
    if own is None or own == list(names) or len(own) != len(names) or set(own) != set(names):
        return value
    if type(getattr(value, "columns", None)).__name__ == "RangeIndex":
        raise InputValueError(
            f"{name} has pandas' default column numbers, and the classes are {list(names)!r:.200}: to say "
            "which is which, name its columns, or pass an array to pair them by position"
        )
    places = {column: place for place, column in enumerate(own)}
    if len(places) < len(own):
        raise InputValueError(
            f"{name} has columns {own!r:.200} and y_true {names!r:.200}: with a name repeated they "
            "cannot be paired, so put them in one order"
        )
    order = [places[column] for column in names]
    return value.iloc[:, order] if hasattr(value, "iloc") else value.select([own[place] for place in order])
