"""Ids, names and slice values: checked, and in one spelling whatever type they came in."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._input import Source, find_nulls

MAX_NAME_LENGTH = 256
MAX_SLICE_NAMES = 16
_ID_LIMIT = 2**63
_PLAIN_NUMBER = re.compile("0|-?[1-9][0-9]{0,18}")
_SOME_NUMBER = re.compile("\0-?[0-9]+\0")
_SURROGATE = re.compile("[\ud800-\udfff]")

#: Of int64, or of objects that are all text.
IdArray = NDArray[Any]
#: Pairs of a slice name and its value, by name. A missing value has no pair.
Combination = tuple[tuple[str, str], ...]
#: Slice names and their values, as the caller gives them and once checked.
Filter = Mapping[str, Any] | None
Where = dict[str, tuple[str, ...]]


class RowIds(NamedTuple):
    """Each row's id is in the one array or the other."""

    is_text: NDArray[np.bool_]
    numbers: IdArray
    texts: IdArray

    @classmethod
    def of(cls, ids: IdArray) -> RowIds:
        return cls(np.full(len(ids), ids.dtype == object), ids, ids)


class Slices(NamedTuple):
    combinations: list[Combination]
    rows: NDArray[np.intp]  # each row's place in the list


def column(value: Any, name: str, rows: int | None = None) -> list[Any] | NDArray[Any]:
    """The values in one dimension: as many as ``rows``, or one if ``value`` is a scalar."""
    if isinstance(value, str | bytes):
        return [value]
    values: list[Any] | NDArray[Any]
    if isinstance(value, list | tuple | range):
        values = list(value)
    elif "arrow.uuid" in str(getattr(value, "type", None) or getattr(value, "dtype", "")) and hasattr(
        value, "__len__"
    ):
        values = value.to_pylist() if hasattr(value, "to_pylist") else list(value)
        values = [UUID(bytes=each) if isinstance(each, bytes) else each for each in values]
    elif hasattr(getattr(getattr(value, "dtype", None), "categories", None), "closed"):
        # A column from pandas.cut. As an array, its whole numbers would turn into floats beside a null.
        texts = [*map(str, value.dtype.categories), None]
        values = [texts[code] for code in getattr(value, "cat", value).codes.tolist()]
    else:
        source = Source(value, name)
        if sum(length != 1 for length in source.shape) > 1:
            raise InputValueError(f"{name} has shape {source.shape}: it needs one value for each row")
        values = source.read(0, source.size)
        if source.masked and (masked := source.masked(0, source.size)).any():
            values = values.astype(object)
            values[masked] = None
        if not source.shape:
            return values
    if rows is not None and len(values) != rows:
        raise InputValueError(
            f"{name} has {len(values):,} values for {rows:,} rows: it needs one for each row"
        )
    return values


def listed(values: list[Any] | NDArray[Any]) -> list[Any]:
    if isinstance(values, list):
        return values
    return values.astype("datetime64[us]").tolist() if values.dtype.kind == "M" else values.tolist()


def as_text(value: Any, name: str, place: str = "") -> str:
    """Empty for a null. Whole numbers read the same whether they came as integers, floats or text."""
    if isinstance(value, np.generic):
        value = listed(np.array([value]))[0]
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        text = str.__str__(value)
    elif find_nulls(np.fromiter([value], object)) is not None:
        text = ""
    elif isinstance(value, bool):
        text = "true" if value else "false"
    elif isinstance(value, numbers.Real | Decimal):
        number: Any = value
        if not abs(number) < 1e200:
            raise InputValueError(f"{name} is too large a number{place}")
        text = str(int(number) if number == int(number) else number)
    elif isinstance(value, UUID | date) or type(value).__name__ == "Interval":
        text = str(value).removesuffix(" 00:00:00")
    else:
        raise InputTypeError(f"{name} is {value!r:.80}{place}: it must be text or a number")
    if len(text) > MAX_NAME_LENGTH:
        raise InputValueError(f"{name} is {text[:40]!r}...{place}: the limit is {MAX_NAME_LENGTH} characters")
    if "\0" in text or _SURROGATE.search(text):
        raise InputValueError(f"{name} is {text!r:.80}{place}: it holds a NUL or is not valid Unicode")
    return text


def as_name(value: Any, name: str, place: str = "") -> str:
    text = as_text(value, name, place)
    if not text:
        raise InputValueError(f"{name} is {value!r}{place}: it must not be empty or null")
    return text


def _number_if_plain(text: str) -> int | str:
    """Whole numbers are stored as such, which is smaller and faster. "007" stays text."""
    return number if _PLAIN_NUMBER.fullmatch(text) and abs(number := int(text)) < _ID_LIMIT else text


def is_uuid(value: bytes) -> bool:
    """Whether these are 16 bytes that are no text, as Parquet and databases hold a UUID."""
    if len(value) != 16:
        return False
    is_valid = b"\0" not in value and value.decode(errors="ignore").encode() == value
    return not is_valid or (min(value) < 0x20 and not value.isascii())


def _one_id(value: Any, row: int) -> int | str:
    place = f" at row {row}"
    if isinstance(value, bytes) and is_uuid(value):
        value = UUID(bytes=value)
    if isinstance(value, bool | np.bool_):
        raise InputTypeError(
            f"ids is {value!r}{place}: an id is a whole number or text; are the arguments swapped?"
        )
    if isinstance(value, float | np.floating) and value == value:
        if not float(value).is_integer():
            raise InputValueError(
                f"ids is {value}{place}: an id is a whole number or text; are the arguments swapped?"
            )
        if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise InputValueError(
                f"ids is the float {value}{place}, which may have been rounded: pass integers or text"
            )
    return _number_if_plain(as_name(value, "ids", place))


def _plain_numbers(values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iuf" or not len(values):
        return False
    limit = 2 ** (np.finfo(values.dtype).nmant + 1) if values.dtype.kind == "f" else _ID_LIMIT
    in_range = -limit < values.min().item() and values.max().item() < min(limit, _ID_LIMIT)
    return in_range and (values.dtype.kind != "f" or bool((values == np.floor(values)).all()))


def _joined_if_storable(texts: list[str]) -> str | None:
    """With a NUL before and after each."""
    text = "\0".join(["", *texts, ""])
    fits = max(map(len, texts)) <= MAX_NAME_LENGTH and text.count("\0") == len(texts) + 1
    return text if fits and (text.isascii() or not _SURROGATE.search(text)) else None


def _as_texts(values: list[Any], name: str) -> list[str]:
    types = set(map(type, values))
    if types == {int} and max(map(abs, values)) < _ID_LIMIT:
        return list(map(str, values))
    is_ready = types == {str} and _joined_if_storable(values)
    return values if is_ready else [as_text(value, name) for value in values]


def read_ids(value: Any) -> RowIds:
    values = column(value, "ids")
    if isinstance(values, np.ndarray) and _plain_numbers(values):
        return RowIds.of(values.astype(np.int64))
    # Floats keep their width, which tells whether they can have been rounded.
    ids = list(values) if isinstance(values, np.ndarray) and values.dtype.kind == "f" else listed(values)
    types = set(map(type, ids))
    if types == {int} and min(ids) > -_ID_LIMIT and max(ids) < _ID_LIMIT:
        return RowIds.of(np.array(ids, np.int64))
    if types == {str} and all(ids) and (text := _joined_if_storable(ids)):
        if not _SOME_NUMBER.search(text):
            return RowIds.of(np.fromiter(ids, object, len(ids)))
        ids = list(map(_number_if_plain, ids))
    else:
        ids = [_one_id(each, row) for row, each in enumerate(ids)]
    is_text, mixed = np.array([isinstance(each, str) for each in ids], bool), np.array(ids, object)
    return RowIds(is_text, np.where(is_text, 0, mixed).astype(np.int64), mixed)


def slice_names(names: Any, argument: str) -> tuple[str, ...]:
    names = names if isinstance(names, list | tuple) else [names]
    if len(names) > MAX_SLICE_NAMES:
        raise InputValueError(f"{argument} has {len(names):,} slice names: the limit is {MAX_SLICE_NAMES}")
    checked = tuple(as_name(name, f"a name in {argument}") for name in names)
    if len(set(checked)) < len(checked):
        raise InputValueError(f"{argument} has a slice name twice: {checked!r}")
    return checked


def _spelt_if_bool(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | np.bool_) else value


def _places(values: list[Any]) -> dict[Any, int]:
    return dict(zip(dict.fromkeys(values), itertools.count()))


def read_slices(slices: Any, rows: int) -> Slices:
    if slices is not None and not isinstance(slices, Mapping):
        raise InputTypeError(
            f"slices is a {type(slices).__name__}: pass a dict such as {{'country': countries}}"
        )
    found = Slices([()], np.zeros(rows, np.intp))
    given = dict(zip(slice_names(list(slices or ()), "slices"), (slices or {}).values(), strict=True))
    for name in sorted(given):
        argument = f"slices[{name!r}]"
        values = listed(given_values := column(given[name], argument, rows))
        if not rows:
            continue
        try:
            places = _places(values)
            # True equals 1 in a dict, but reads differently.
            may_mix = isinstance(given_values, list) or given_values.dtype == object
            if may_mix and (0 in places or 1 in places) and len(set(map(type, values))) > 1:
                places = _places(values := [_spelt_if_bool(value) for value in values])
            texts = _as_texts(list(places), argument)
        except (TypeError, ValueError):
            for row, value in enumerate(values):
                as_text(value, argument, f" at row {row}")
            raise
        codes = found.rows * len(texts) + np.fromiter(map(places.__getitem__, values), np.intp, len(values))
        combinations: list[Combination] = [((name, text),) if text else () for text in texts]
        if len(found.combinations) > 1:
            pairs, codes = np.unique(codes, return_inverse=True)
            before, added = (each.tolist() for each in np.divmod(pairs, len(texts)))
            combinations = [
                found.combinations[old] + combinations[new] for old, new in zip(before, added, strict=True)
            ]
        elif found.combinations[0]:
            combinations = [found.combinations[0] + each for each in combinations]
        found = Slices(combinations, codes)
    return found


def read_where(where: Any) -> Where:
    if where is not None and not isinstance(where, Mapping):
        raise InputTypeError(f"where is {where!r:.80}: pass a dict such as {{'country': 'DE'}}")
    checked = {}
    for name, values in zip(slice_names(list(where or ()), "where"), (where or {}).values(), strict=True):
        argument = f"where[{name!r}]"
        values = column(list(values) if isinstance(values, set | frozenset) else values, argument)
        checked[name] = tuple(sorted({as_text(value, argument) for value in listed(values)}))
    return checked
