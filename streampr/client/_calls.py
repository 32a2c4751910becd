"""A logging call, frozen at once in the caller's thread, and later joined with its like into messages.

Values are only spelt here, as the monitor would spell them. Whether they are right is for it to say.
"""

from __future__ import annotations

import numbers
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from time import time as now
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._input import Source, checked_classes, column_names, find_nulls, in_order
from .._wire import LateLabels, Message, States
from ..monitor import as_name, as_text, column, event_times, read_ids, slice_names
from ._splitting import part_id

#: A message has at most so many rows, and so many scores.
MESSAGE_ROWS = 10_000
_MESSAGE_SCORES = 200_000
# In bytes: a call's tuples, and a value as a Python object or in JSON.
_CALL_SIZE, _OBJECT_SIZE, _NUMBER_SIZE = 500, 64, 24
_DTYPES = {np.float16: "float16", np.float32: "float32"}
_NUMBERS = {float, int, np.float64, *_DTYPES}
_SINGLES = {*_NUMBERS, str, bool, type(None), np.int64, np.int32, np.bool_, uuid.UUID, datetime, date}

Speller = Callable[[list[Any]], list[Any]]
OnFault = Callable[[Exception], None]


class Form(NamedTuple):
    """What calls must share to go into one message."""

    kind: type[Message]
    #: The names of the columns, and then of the slices.
    columns: tuple[str, ...]
    slices: tuple[Any, ...]
    #: The scores in a row, if it has a list of them.
    width: int | None
    #: The fields that have one value for the whole message.
    fields: tuple[tuple[str, Any], ...]


class Call(NamedTuple):
    form: Form
    #: For each column and slice: a list or an array with a value a row, or else one value for all.
    values: tuple[Any, ...]
    rows: int
    size: int


def _shared(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that are given, spelt."""
    spelt: dict[str, Any] = {}
    for name, value in fields.items():
        if value is None and name in ("classes", "batch_id"):
            continue
        if name == "classes":
            spelt[name] = checked_classes(value, _MESSAGE_SCORES)
        else:
            spelt[name] = value if type(value) is str and 0 < len(value) < 64 else as_name(value, name)
    return spelt


def count_rows(first: Any) -> int:
    """For a call that could not be frozen."""
    try:
        return 1 if isinstance(first, str | bytes) else max(len(first), 1)
    except TypeError:
        return 1


def _copied(value: Any, argument: str) -> Any:
    values = column(value, argument)
    if not hasattr(value, "__len__") or isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0:
        return values[0]
    if isinstance(values, list) and values and np.ndim(values[0]):  # such as [[1], [0]]
        return column(np.array(values), argument)
    return values.copy()


def _scores(value: Any, rows: int, classes: Any) -> tuple[Any, str | None, int | None]:
    """A copy of the scores, their dtype if it is narrow, and their number in a row if it is not one."""
    if type(value) in _NUMBERS and rows == 1:
        return value, _DTYPES.get(type(value)), None
    if classes:
        value = in_order(value, classes, "y_score")
    elif len(names := column_names(value) or ()) > 1 and names != list(range(len(names))):
        raise InputValueError(
            "y_score is a frame: give classes= with it, so that its columns pair up by name"
        )
    source = Source(value, "y_score")
    if source.size != rows and not (source.shape and rows in (1, source.shape[0])):
        raise InputValueError(f"y_score has shape {source.shape} for {rows:,} rows")
    scores = np.array(source.read(0, source.size))
    dtype = _DTYPES.get(scores.dtype.type)
    if source.masked:
        scores = np.where(source.masked(0, source.size), np.array(None), scores)
    return (
        (scores, dtype, None)
        if source.size == rows
        else (scores.reshape(rows, -1), dtype, len(scores) // rows)
    )


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.size * max(value.itemsize, _NUMBER_SIZE)
    cells = value.flat if isinstance(value, np.ndarray) else value if isinstance(value, list) else (value,)
    return sum(_OBJECT_SIZE + len(cell) if isinstance(cell, str | bytes) else _OBJECT_SIZE for cell in cells)


def freeze(kind: type[Message], columns: dict[str, Any], slices: Any, fields: dict[str, Any]) -> Call:
    """A copy that the caller cannot change any more. The first column gives the number of rows."""
    if slices is not None and type(slices) is not dict and not isinstance(slices, Mapping):
        raise InputTypeError(f"slices is a {type(slices).__name__}: pass a dict such as {{'country': 'DE'}}")
    fields = _shared(fields)
    if kind is States:
        if not hasattr(accumulator := columns["state"], "to_bytes") or isinstance(accumulator, int):
            raise InputTypeError(f"accumulator is a {type(accumulator).__name__}: pass a PRAccumulator")
        columns["state"] = accumulator.to_bytes()
    if columns["time"] is None:
        columns["time"] = now()
    if columns.get("weight", 1) is None:
        del columns["weight"]
    names, values = (*columns, *(slices or ())), [*columns.values(), *(slices.values() if slices else ())]
    place = names.index("score") if "score" in columns else -1
    rows, width, size = 1, None, _CALL_SIZE + _OBJECT_SIZE * len(values)
    for index, value in enumerate(values):
        if index == place:
            value, dtype, width = _scores(value, rows, fields.get("classes"))
            if dtype:
                fields["dtype"] = dtype
        elif type(value) not in _SINGLES:
            value = _copied(value, str(names[index]))
        if type(value) is str:
            size += len(value)
        elif type(value) not in _SINGLES:
            size += _size(value)
            if isinstance(value, list | np.ndarray):
                rows = rows if index else len(value)
                if len(value) != rows:
                    raise InputValueError(f"{names[index]} has {len(value):,} values for {rows:,} rows")
        values[index] = value
    if kind is LateLabels and rows != 1 and not isinstance(values[1], list | np.ndarray):
        raise InputValueError(f"y_true has one value for {rows:,} ids")
    form = Form(kind, names[: len(columns)], names[len(columns) :], width, tuple(fields.items()))
    return Call(form, tuple(values), rows, size + rows * _NUMBER_SIZE * len(values) * (rows > 1))


def _is_null(value: Any) -> bool:
    return find_nulls(np.fromiter([value], object)) is not None


def _number(value: Any) -> Any:
    if isinstance(value, numbers.Integral) and float(value) != int(value):
        raise InputValueError(f"a score or weight is {value}, which float64 cannot hold exactly")
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return float(value)
    if _is_null(value):
        return None
    raise InputTypeError(f"a score, label or weight is {value!r:.80}, which is not a number")


def _label(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | bytes):
        return as_text(value, "y_true")
    return value if type(value) in (bool, int) else _number(value)


def _times(values: list[Any]) -> list[float]:
    stamps = np.array(values) if set(map(type, values)) == {np.datetime64} else values
    return event_times(stamps, len(values), now()).tolist()


def _ids(values: list[Any]) -> list[Any]:
    ids = read_ids(values)
    return np.where(ids.is_text, ids.texts.astype(object), ids.numbers.astype(object)).tolist()


def _each(spell: Callable[[Any], Any], *plain: type) -> Speller:
    return lambda values: [value if type(value) in plain else spell(value) for value in values]


def _slice_values(values: list[Any]) -> list[str]:
    if set(map(type, values)) != {str}:
        return [as_text(value, "a slice's value") for value in values]
    for value in set(values):
        as_text(value, "a slice's value")
    return values


_SPELLERS: dict[str, Speller] = {
    "id": _ids,
    "time": _times,
    "score": _each(_number, float),
    "scores": lambda rows: list(map(_SPELLERS["score"], rows)),
    "weight": _each(_number, float),
    "label": _each(_label, bool, int),
    "state": list,
}


def _spelt(spell: Speller, values: list[Any], faults: dict[int, Exception], start: int = 0) -> list[Any]:
    """The values that cannot be spelt are found by halving, and noted by their row."""
    try:
        return spell(values)
    except Exception as error:  # whatever the caller's objects raise
        if len(values) == 1:
            faults.setdefault(start, error)
            return [None]
    half = len(values) // 2
    return _spelt(spell, values[:half], faults, start) + _spelt(spell, values[half:], faults, start + half)


def _cells(value: Any, start: int, stop: int, keep_type: bool) -> list[Any]:
    if isinstance(value, np.ndarray):
        return (
            list(value[start:stop]) if keep_type and value.dtype.kind in "fM" else value[start:stop].tolist()
        )
    return value[start:stop] if isinstance(value, list) else [value] * (stop - start)


def _joined(form: Form, calls: Sequence[Call]) -> Iterator[list[list[Any]]]:
    """The columns of each message."""
    limit = max(min(MESSAGE_ROWS, _MESSAGE_SCORES // (form.width or 1)), 1)
    # The type tells a time from a number, and whether an id can have been rounded.
    typed = [name in ("id", "time") for name in form.columns] + [True] * len(form.slices)
    columns: list[list[Any]] = [[] for _ in typed]
    for call in calls:
        start = 0
        while start < call.rows:
            stop = min(call.rows, start + limit - len(columns[0]))
            for cells, value, keep_type in zip(columns, call.values, typed, strict=True):
                if call.rows == 1 and type(value) in _SINGLES:
                    cells.append(value)
                else:
                    cells += _cells(value, start, stop, keep_type)
            if len(columns[0]) == limit:
                yield columns
                columns = [[] for _ in typed]
            start = stop
    if columns[0]:
        yield columns


def group(calls: Sequence[Call]) -> list[list[Call]]:
    """Those that can share messages. A state, or a call that names its batch, keeps to itself."""
    alike = defaultdict(list)
    for index, call in enumerate(calls):
        named = call.form.kind is States or "batch_id" in dict(call.form.fields)
        alike[index if named else call.form].append(call)
    return list(alike.values())


def as_messages(calls: Sequence[Call], on_fault: OnFault) -> Iterator[Message]:
    """The rows of calls of one form. ``on_fault`` hears of each row that is left out."""
    form = calls[0].form
    fields, names = dict(form.fields), slice_names(form.slices, "slices")
    batch_id = fields.pop("batch_id", None) or uuid.uuid4().hex
    spellers = [_SPELLERS["scores" if form.width and name == "score" else name] for name in form.columns]
    spellers += [_slice_values] * len(names)
    for index, columns in enumerate(_joined(form, calls)):
        faults: dict[int, Exception] = {}
        columns = [_spelt(spell, values, faults) for spell, values in zip(spellers, columns, strict=True)]
        if faults:
            columns = [[value for row, value in enumerate(values) if row not in faults] for values in columns]
            for error in faults.values():
                on_fault(error)
        if not columns[0]:
            continue
        if "batch_id" in form.kind.__struct_fields__:
            fields["batch_id"] = part_id(batch_id, str(index)) if index else batch_id
        if form.kind is States:
            columns = [values[0] for values in columns]
        if names:
            fields["slices"] = dict(zip(names, columns[len(form.columns) :], strict=True))
        yield form.kind(**dict(zip(form.columns, columns, strict=False)), **fields)
