"""From messages to calls on a monitor."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from .. import from_bytes
from .._errors import InputError, InputValueError
from .._histogram import FormatError, envelope
from .._wire import LabelledRows, LateLabels, Message, Predictions, Scored, States
from ..monitor import Feed, Monitor

_MAX_HEADER = 1 << 20
_MAX_CLASSES = 1_000
#: The monitor's errors begin with its arguments, which messages have under these names.
_FIELDS = {"y_true": "label", "y_score": "score", "sample_weight": "weight", "ids": "id"}


def _scores(message: Scored) -> Any:
    if message.dtype == "float64":
        return message.score
    try:
        with np.errstate(over="ignore"):
            return np.array(message.score, message.dtype)
    except ValueError:
        raise InputValueError("'score' has rows of different lengths") from None


def _truth(message: LateLabels | LabelledRows, monitor: Monitor) -> Any:
    if message.pos_label is None:
        return message.label
    if message.classes is not None:
        raise InputValueError("pos_label is for two classes, and does not go with classes")
    return Feed(monitor).decided(message.label, len(message), message.pos_label)


def _accumulator(state: bytes) -> Any:
    """Its header is checked first: a few bytes can stand for a class, or for a list, that costs far more."""
    try:
        header, _ = envelope.unpack(state, _MAX_HEADER)
        if header.get("kind") not in ("binary", "multiclass"):
            raise InputValueError("'state' must be a PRAccumulator's or a MulticlassPRAccumulator's")
        if isinstance(classes := header.get("columns"), int) and classes > _MAX_CLASSES:
            raise InputValueError(f"'state' has {classes:,} classes: the limit is {_MAX_CLASSES:,}")
        return from_bytes(state)
    except FormatError as error:
        raise InputValueError(f"'state' cannot be read: {error}") from None


def apply(message: Message, monitor: Monitor) -> int:
    """Write the message, and return how many of its rows changed something."""
    try:
        return _write(message, monitor)
    except InputError as error:
        argument, _, rest = str(error).partition(" ")
        if argument not in _FIELDS:
            raise
        raise InputValueError(f"{_FIELDS[argument]!r} {rest}") from None


def _write(message: Message, monitor: Monitor) -> int:
    names = ("time", "model", "slices", "task", "classes", "batch_id")
    options = {name: getattr(message, name) for name in names if name in message.__struct_fields__}
    if isinstance(message, Predictions):
        return monitor.log_predictions(message.id, _scores(message), **options)
    if isinstance(message, LateLabels):
        return monitor.log_labels(
            message.id, _truth(message, monitor), sample_weight=message.weight, **options
        )
    if isinstance(message, LabelledRows):
        return monitor.update(_truth(message, monitor), _scores(message), message.weight, **options)
    assert isinstance(message, States)
    return int(monitor.add(_accumulator(message.state), **options) > 0)


def apply_each(messages: Sequence[Message], monitor: Monitor) -> dict[int, InputError]:
    """Write many small messages in few calls, inside a transaction. Returns the faults of those refused."""
    faults: dict[int, InputError] = {}

    def write(run: list[int]) -> None:
        """If they are refused together, halve them until the bad ones stand alone."""
        try:
            # A failed attempt at several must leave no trace, not even in the counters of refusals.
            with Feed(monitor).transaction() if len(run) > 1 else nullcontext():
                apply(_joined([messages[index] for index in run]), monitor)
        except InputError as fault:
            if len(run) == 1:
                faults[run[0]] = fault
            else:
                write(run[: len(run) // 2])
                write(run[len(run) // 2 :])

    streams: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, message in enumerate(messages):
        owner = getattr(message, "model", None) or getattr(message, "task", "")
        streams[isinstance(message, LateLabels), message.kind, owner].append(index)
    # Labels go last, since a prediction may tell their classes.
    for _, stream in sorted(streams.items()):
        for _, run in itertools.groupby(stream, lambda index: _likeness(messages[index])):
            write(list(run))
    return faults


def _likeness(message: Message) -> Any:
    """Messages that are alike in this can be joined. One with a ``batch_id`` stays by itself."""
    fields = asdict(message)
    if not message.per_row or fields.get("batch_id") is not None:
        return id(message)
    for name in (*message.per_row, "time"):
        fields[name] = fields[name] is None
    fields["slices"] = fields.get("slices", {}).keys()
    return fields


def _joined(messages: list[Any]) -> Message:
    first = messages[0]
    if len(messages) == 1:
        return first

    lengths = list(map(len, messages))

    def join(columns: list[Any]) -> list[Any]:
        values: list[Any] = []
        for column, rows in zip(columns, lengths, strict=True):
            values += column if isinstance(column, list) else [column] * rows
        return values

    names = [name for name in (*first.per_row, "time") if getattr(first, name) is not None]
    fields: dict[str, Any] = {name: join([getattr(m, name) for m in messages]) for name in names}
    if isinstance(first, Scored):
        fields["slices"] = {name: join([m.slices[name] for m in messages]) for name in first.slices}
    return replace(first, **fields)
