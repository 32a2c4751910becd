"""From messages to calls on a monitor."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from .._wire import LabelledRows, LateLabels, Message, Predictions
from ..monitor import Feed, Monitor


def _truth(message: Any, monitor: Monitor) -> Any:
    if message.pos_label is None:
        return message.label
    return Feed(monitor).decided(message.label, len(message), message.pos_label)


def apply(message: Message, monitor: Monitor) -> int:
    """Write the rows, and return how many changed something."""
    if isinstance(message, LateLabels):
        return monitor.log_labels(message.id, _truth(message, monitor))
    assert isinstance(message, Predictions | LabelledRows)
    place = {"time": message.time, "model": message.model, "slices": message.slices}
    if isinstance(message, Predictions):
        return monitor.log_predictions(message.id, message.score, **place)
    return monitor.update(
        _truth(message, monitor), message.score, message.weight, batch_id=message.batch_id, **place
    )


def shape(message: Any) -> Any:
    """Messages of one kind, model and shape can be joined. One with a ``batch_id`` stays by itself."""
    fields = [getattr(message, name, None) for name in ("pos_label", "weight", "batch_id")]
    slices = getattr(message, "slices", {}).keys()
    return slices, fields[0], fields[1] is None, fields[2] is not None and id(message)


def joined(messages: list[Any]) -> Message:
    first = messages[0]
    if len(messages) == 1:
        return first

    def join(columns: list[Any]) -> list[Any]:
        return [
            value
            for column, message in zip(columns, messages, strict=True)
            for value in (column if isinstance(column, list) else [column] * len(message))
        ]

    names = [name for name in (*first.per_row, "time") if getattr(first, name, None) is not None]
    fields: dict[str, Any] = {name: join([getattr(m, name) for m in messages]) for name in names}
    if hasattr(first, "slices"):
        fields["slices"] = {name: join([m.slices[name] for m in messages]) for name in first.slices}
    return replace(first, **fields)
