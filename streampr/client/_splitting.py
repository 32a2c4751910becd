"""Parting a message that the service has refused, so that its bad rows end up alone.

The service applies all of a message or none, so the parts may be sent in its place. Their batch ids follow
from the message, and the first keeps the message's own: whoever repeats the batch still counts nothing twice.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from .._wire import Message


def part_id(batch_id: str, part: str) -> str:
    return blake2b(f"{batch_id}\0{part}".encode(), digest_size=16).hexdigest()


def _part(message: Message, rows: Sequence[int], is_first: bool) -> Message:
    def taken(column: Any) -> Any:
        return [column[row] for row in rows] if isinstance(column, list) else column

    fields = {name: taken(getattr(message, name)) for name in {*message.per_row, "time"}}
    if slices := getattr(message, "slices", None):
        fields["slices"] = {name: taken(column) for name, column in slices.items()}
    if not is_first and (batch_id := getattr(message, "batch_id", None)):
        fields["batch_id"] = part_id(batch_id, repr(list(rows)))
    return replace(message, **fields)


def _parts(message: Message, others: Sequence[int], suspects: Sequence[int] = ()) -> list[Message]:
    half = (len(others) + 1) // 2
    shares = [rows for rows in (others[:half], others[half:], suspects) if rows]
    return [_part(message, rows, not index) for index, rows in enumerate(shares)] if len(shares) > 1 else []


def halves(message: Message) -> list[Message]:
    """None for a single row."""
    return _parts(message, range(len(message)))


def named_rows(refusal: str) -> list[int]:
    return list(map(int, re.findall(r"\bat row (\d{1,9})", refusal)))


def around_fault(message: Message, refusal: str) -> list[Message]:
    """The rows that share the refused value in one part, and the rest in two. None if there is no rest.

    Each part is judged afresh, so a misread refusal costs requests, and no good row. If it names no row, the
    first goes alone, which shows whether the fault is the whole message's.
    """
    named = [row for row in named_rows(refusal) if row < len(message)]
    if not named:
        return _parts(message, range(1, len(message)), [0])
    field = refusal.partition(" ")[0].strip("'")
    column = getattr(message, field) if field in message.per_row else None
    values = list(map(repr, column if isinstance(column, list) else range(len(message))))
    suspects = [row for row, value in enumerate(values) if value == values[named[-1]]]
    return _parts(message, sorted(set(range(len(values))).difference(suspects)), suspects)
