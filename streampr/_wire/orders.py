"""The messages by which an operator changes a monitor. Their fields are the keywords of its methods."""

from typing import Annotated

from msgspec import Meta

from .messages import Ids, Message, Name, SliceValues, Time

Where = Annotated[
    dict[str, SliceValues] | None,
    Meta(description="an object that gives each slice name a value, or a list of values"),
]


class Deletion(Message, kw_only=True):
    """Remove the rows that match every field given. Without `model`, those of every model."""

    kind = "delete"

    model: Annotated[str | None, Meta(description="a string")] = None
    where: Where = None
    start: Time = None
    end: Time = None


class Forgetting(Message, kw_only=True):
    """Remove ids and keep their counts. The next compaction erases them from the files."""

    kind = "forget"
    per_row = ("id",)

    id: Ids


class Silencing(Message, kw_only=True):
    """Stop a rule's alert events for a while. The rule is still checked."""

    kind = "silences"

    rule: Name
    duration: Annotated[float | str, Meta(description="seconds, or a duration such as '2h'")]
    where: Where = None
    comment: Name = ""
