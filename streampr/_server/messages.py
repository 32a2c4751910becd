"""The three kinds of message that bring rows in, the same over HTTP, from Kafka and from a backfill.

Each is a JSON object of columns, and a column of one row may be a bare value. Only the form is checked
here: the rules for the values are the monitor's.
"""

from __future__ import annotations

import reprlib
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError
from pydantic_core import from_json

from .._input import BinaryLabels
from ..monitor import Monitor
from ..monitor._columns import MAX_SLICE_NAMES
from ..monitor._rows import Decided, read_labels

MAX_BODY_BYTES = 16 << 20
MAX_ROWS = 100_000
TOO_LARGE = f"the body is larger than {MAX_BODY_BYTES >> 20} MiB: send the rows in smaller batches"


def _column(kind: Any, meaning: str) -> Any:
    return Annotated[
        Annotated[kind, Tag("one")]
        | Annotated[list[kind], Field(max_length=MAX_ROWS, fail_fast=True), Tag("many")],
        Discriminator(lambda value: "many" if isinstance(value, list) else "one"),
        Field(description=f"{meaning}, or a list with one for each row"),
    ]


Ids: Any = _column(str | int, "a string or an integer")
Numbers: Any = _column(float | None, "a number")
Labels: Any = _column(bool | int | float | str | None, "a boolean, a number or a string")
Times: Any = _column(float | str | None, "epoch seconds or an ISO 8601 string")
SliceValues: Any = _column(str | bool | int | float | None, "a string, a number or a boolean")


def as_list(column: Any) -> list[Any]:
    return column if isinstance(column, list) else [column]


class Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    #: The name of its route, and of its list of topics in the config file.
    kind: ClassVar[str]
    #: The columns that need a value for each row. The first is never left out.
    per_row: ClassVar[tuple[str, ...]]

    def __len__(self) -> int:
        return len(getattr(self, self.per_row[0]))

    def apply(self, monitor: Monitor) -> int:
        """Write the rows, and return how many changed something."""
        raise NotImplementedError


class Scored(Message):
    score: Numbers
    time: Times = None
    model: str = Field("default", description="a string")
    slices: dict[str, SliceValues] = Field(
        {}, description="an object that gives each slice name one value, or a list with one for each row"
    )


class Labelled(Message):
    label: Labels
    pos_label: bool | int | str | None = Field(
        None, description="a boolean, an integer or a string: the positive label, in place of the monitor's"
    )

    def truth(self, monitor: Monitor) -> Any:
        if self.pos_label is None:
            return self.label
        options = monitor._settings.accumulator
        if options.ignore_index == self.pos_label:
            options = options._replace(ignore_index=None)
        return Decided(read_labels(self.label, len(self), options, BinaryLabels(self.pos_label)).codes)


class Predictions(Scored):
    """Scores whose labels come separately."""

    kind = "predictions"
    per_row = ("id", "score")

    id: Ids

    def apply(self, monitor: Monitor) -> int:
        return monitor.log_predictions(
            self.id, self.score, time=self.time, model=self.model, slices=self.slices
        )


class LateLabels(Labelled):
    """Labels for the predictions with the same ids, of every model."""

    model_config = ConfigDict(title="Labels")
    kind = "labels"
    per_row = ("id", "label")

    id: Ids

    def apply(self, monitor: Monitor) -> int:
        return monitor.log_labels(self.id, self.truth(monitor))


class Rows(Scored, Labelled):
    """Scores that come with their labels."""

    kind = "rows"
    per_row = ("score", "label", "weight")

    weight: Numbers = None
    batch_id: str | None = Field(None, description="a string that names the batch, so that it counts once")

    def apply(self, monitor: Monitor) -> int:
        return monitor.update(
            self.truth(monitor),
            self.score,
            self.weight,
            time=self.time,
            model=self.model,
            slices=self.slices,
            batch_id=self.batch_id,
        )


KINDS: dict[str, type[Message]] = {kind.kind: kind for kind in (Predictions, LateLabels, Rows)}


def parse(kind: type[Message], body: bytes) -> Message:
    """The message in ``body``, with a list in each per-row column; or a ValueError that names one fault."""
    if len(body) > MAX_BODY_BYTES:
        raise ValueError(TOO_LARGE)
    try:
        message = kind.model_validate(_fields(kind, body))
    except ValidationError as error:
        raise ValueError(_explain(kind, error)) from None
    for name in kind.per_row:
        column = getattr(message, name)
        if column is None and not kind.model_fields[name].is_required():
            continue
        setattr(message, name, as_list(column))
        _check_length(message, name, as_list(column))
    if isinstance(message, Scored):
        for name, column in [("time", message.time), *message.slices.items()]:
            if isinstance(column, list):
                _check_length(message, name, column)
    return message


def _check_length(message: Message, name: str, column: list[Any]) -> None:
    if len(column) != len(message):
        raise ValueError(
            f"{message.per_row[0]!r} has {len(message):,} values and {name!r:.80} has {len(column):,}: "
            "they need one for each row"
        )


def _fields(kind: type[Message], body: bytes) -> dict[str, Any]:
    """Keys are checked here, since pydantic would describe each of a million wrong ones."""
    try:
        fields = from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ValueError(f"the body is not JSON: {error}") from None
    known = kind.model_fields
    if not isinstance(fields, dict):
        raise ValueError(f"the body must be one JSON object of columns, with the fields {', '.join(known)}")
    for name in fields:
        if name not in known:
            raise ValueError(f"{name!r:.80} is not a field of {kind.kind}, which has {', '.join(known)}")
    if isinstance(slices := fields.get("slices"), dict) and len(slices) > MAX_SLICE_NAMES:
        raise ValueError(f"'slices' has {len(slices):,} names: the limit is {MAX_SLICE_NAMES}")
    return fields


def _explain(kind: type[Message], error: ValidationError) -> str:
    fault = error.errors(include_url=False)[0]
    name = str(fault["loc"][0])
    if fault["type"] == "missing":
        return f"the field {name!r} is missing"
    if fault["type"] == "too_long":
        return f"{name!r} has more than {MAX_ROWS:,} values: send the rows in smaller batches"
    place = "".join(f" at row {part}" for part in fault["loc"] if isinstance(part, int))
    value = reprlib.repr(fault["input"])
    return f"{name!r} has {value:.80}{place}: it must be {kind.model_fields[name].description}"
