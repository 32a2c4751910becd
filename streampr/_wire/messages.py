"""The kinds of message that bring rows in, the same over HTTP, from Kafka and from a backfill.

Each is an object of columns, and a column of one row may be a bare value. Only the form is stated here: the
rules for the values are the monitor's.
"""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

MAX_ROWS = 100_000
#: Rows times classes.
MAX_SCORES = 1_000_000
DROP_REASONS = ("bad_row", "queue_full", "spool_full", "spool_damaged", "refused", "closed")


def _column(kind: Any, meaning: str) -> Any:
    many: Any = Annotated[list[kind], Meta(max_length=MAX_ROWS)]
    return Annotated[kind | many, Meta(description=f"{meaning}, or a list with one for each row")]


Ids: Any = _column(str | int, "a string or an integer")
Numbers: Any = _column(float | None, "a number")
Scores: Any = Annotated[
    float | None | Annotated[list[float | None | list[float | None]], Meta(max_length=MAX_ROWS)],
    Meta(
        description="a number, or a list with one for each row; with classes, a list of numbers for each row"
    ),
]
Labels: Any = _column(bool | int | float | str | None, "a boolean, a number or a string")
Times: Any = _column(float | str | None, "epoch seconds or an ISO 8601 string")
SliceValues: Any = _column(str | bool | int | float | None, "a string, a number or a boolean")
Slices = Annotated[
    dict[str, SliceValues],
    Meta(description="an object that gives each slice name one value, or a list with one for each row"),
]
Time = Annotated[float | str | None, Meta(description="epoch seconds or an ISO 8601 string")]
Classes = Annotated[
    list[str | bool | int | float] | None,
    Meta(description="a list of class names, in the order of the scores"),
]
Dtype = Annotated[
    Literal["float64", "float32", "float16"],
    Meta(description="float64, float32 or float16: the type in which the model gave its scores"),
]
Name = Annotated[str, Meta(description="a string")]
PosLabel = Annotated[
    bool | int | str | None,
    Meta(description="a boolean, an integer or a string: the positive label, in place of the monitor's"),
]
BatchId = Annotated[str | None, Meta(description="a string that names the batch, so that it counts once")]


class Message(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    #: The name of its route, and of its list of topics in the config file.
    kind: ClassVar[str]
    #: The columns that need a value for each row. The first is never left out.
    per_row: ClassVar[tuple[str, ...]] = ()

    def __len__(self) -> int:
        return len(getattr(self, self.per_row[0])) if self.per_row else 1


class Scored(Message, kw_only=True):
    score: Scores
    time: Times = None
    model: Name = "default"
    slices: Slices = {}
    classes: Classes = None
    dtype: Dtype = "float64"


class Predictions(Scored, kw_only=True):
    """Scores whose labels come separately."""

    kind = "predictions"
    per_row = ("id", "score")

    id: Ids
    task: Name = "default"


class LateLabels(Message, kw_only=True):
    """Labels for the predictions with the same ids, of every model of the task."""

    kind = "labels"
    per_row = ("id", "label", "weight")

    id: Ids
    label: Labels
    pos_label: PosLabel = None
    weight: Numbers = None
    time: Times = None
    task: Name = "default"
    classes: Classes = None


class LabelledRows(Scored, kw_only=True):
    """Scores that come with their labels."""

    kind = "rows"
    per_row = ("score", "label", "weight")

    label: Labels
    pos_label: PosLabel = None
    weight: Numbers = None
    batch_id: BatchId = None


class States(Message, kw_only=True):
    """An accumulator of rows that were counted elsewhere, all of one pane and one slice."""

    kind = "states"

    state: Annotated[bytes, Meta(description="an accumulator's to_bytes(), in base64")]
    time: Time = None
    model: Name = "default"
    slices: Annotated[
        dict[str, str | bool | int | float | None],
        Meta(description="an object with one value for each slice name"),
    ] = {}
    classes: Classes = None
    batch_id: BatchId = None


class Drops(Message, kw_only=True):
    """The rows that a client has dropped since its last report."""

    kind = "drops"

    drops: Annotated[
        dict[str, Annotated[int, Meta(ge=0, le=10**12)]],
        Meta(description="an object with a number of rows for each reason"),
    ]
    batch_id: BatchId = None


KINDS: dict[str, type[Message]] = {
    kind.kind: kind for kind in (Predictions, LateLabels, LabelledRows, States)
}
