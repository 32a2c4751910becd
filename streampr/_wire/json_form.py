"""Messages and answers as JSON. Reading a body costs time and memory like those of a full, good message.

Messages may spell ``NaN`` and ``Infinity`` as Python does. msgspec does not, so ``json`` takes those.
"""

from __future__ import annotations

import functools
import json
import math
import re
import reprlib
from typing import Any, TypeVar, get_type_hints

import msgspec
import numpy as np

from .._errors import InputValueError
from .messages import MAX_ROWS, MAX_SCORES, Message, Scored

MAX_BODY_BYTES = 16 << 20
TOO_LARGE = f"the body is larger than {MAX_BODY_BYTES >> 20} MiB: send the rows in smaller batches"
#: A body of up to this size can do no harm.
_PIECE = 1 << 18
#: Each mark outside strings, how many of it no good message reaches, and what more of them means.
_MARKS = {
    b":": (1_000, "keys: a message has a few fields, and at most 16 slice names"),
    b"[": (
        MAX_ROWS + 1_000,
        f"lists: a column has one value, or one list of scores, for each of at most {MAX_ROWS:,} rows",
    ),
    b"{": (1_000, "objects: a message is one JSON object of columns"),
    b",": (32 * MAX_ROWS, f"values: send at most {MAX_ROWS:,} rows in a batch"),
}

M = TypeVar("M", bound=Message)
_hints = functools.cache(get_type_hints)


def encode(message: Message) -> bytes:
    """Its columns may be NumPy arrays."""
    body = msgspec.json.encode(message, enc_hook=lambda array: array.tolist())
    if b"null" not in body:  # which is also how msgspec spells an infinity
        return body
    fields = msgspec.to_builtins(message, enc_hook=lambda array: array.tolist())
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def decode(kind: type[M], body: bytes) -> M:
    """The message in ``body``, with a list in each per-row column; or an error that names one fault."""
    if len(body) > MAX_BODY_BYTES:
        raise InputValueError(TOO_LARGE)
    if len(body) > _PIECE:
        _check_marks(body)
    try:
        message = msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = _decode_slowly(kind, body)
    if kind.per_row:
        _line_up(message)
    return message


def _line_up(message: Message) -> None:
    if isinstance(message, Scored) and isinstance(score := message.score, list) and score:
        # Beside a bare id or label, a flat list can only be the scores of one row's classes.
        other = getattr(message, "id" if "id" in message.per_row else "label")
        if message.classes and not isinstance(other, list) and not isinstance(score[0], list):
            message.score = score = [score]
        if isinstance(score[0], list) and len(score) * len(score[0]) > MAX_SCORES:
            raise InputValueError(
                f"'score' has more than {MAX_SCORES:,} numbers: send the rows in smaller batches"
            )
    columns = []
    for name in message.per_row:
        column = getattr(message, name)
        if not isinstance(column, list) and (column is not None or name != "weight"):
            setattr(message, name, column := [column])
        columns.append((name, column))
    columns += ("time", getattr(message, "time", None)), *getattr(message, "slices", {}).items()
    rows = len(message)
    for name, column in columns:
        if isinstance(column, list) and len(column) != rows:
            raise InputValueError(
                f"{message.per_row[0]!r} has {rows:,} values and {name!r:.80} has {len(column):,}: "
                "they need one for each row"
            )


def _check_marks(body: bytes) -> None:
    """Three bytes of JSON can become a hundred in memory, so count what a parser would build."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    counts, in_string = dict.fromkeys(_MARKS, 0), False
    for start in range(0, len(body), _PIECE):
        text = np.frombuffer(body[start : start + _PIECE], np.uint8)
        outside = np.logical_xor.accumulate(text == ord('"')) == in_string
        in_string = not outside[-1]
        for mark, (limit, meaning) in _MARKS.items():
            counts[mark] += int(np.count_nonzero(outside & (text == ord(mark))))
            if counts[mark] > limit:
                raise InputValueError(f"the body has more than {limit:,} {meaning}")


def _decode_slowly(kind: type[M], body: bytes) -> M:
    try:
        fields = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputValueError(f"the body is not JSON: {error}") from None
    known = ", ".join(kind.__struct_fields__)
    if not isinstance(fields, dict):
        raise InputValueError(f"the body must be one JSON object of columns, with the fields {known}")
    for name in fields.keys() - kind.__struct_fields__:
        raise InputValueError(f"{name!r:.80} is not a field of {kind.kind}, which has {known}")
    try:
        message = msgspec.convert(fields, kind)
        msgspec.json.encode(fields)  # ``json`` reads a lone surrogate, which nothing could store or send on
    except UnicodeEncodeError as error:
        raise InputValueError(f"the body has {error.object!r:.80}, which is not valid Unicode") from None
    except msgspec.ValidationError as error:
        raise InputValueError(_explain(kind, fields, str(error))) from None
    return message


def _explain(kind: type[Message], fields: dict[str, Any], fault: str) -> str:
    if missing := re.search(r"required field `(\w+)`", fault):
        return f"the field {missing[1]!r} is missing"
    if not (place := re.search(r"`\$\.(\w+)(?:\[\.\.\.\])?(?:\[(\d+)\])?", fault)):
        return fault
    name, row, value = place[1], place[2], fields[place[1]]
    if f"length <= {MAX_ROWS}" in fault:
        return f"{name!r} has more than {MAX_ROWS:,} values: send the rows in smaller batches"
    shown = reprlib.repr(value[int(row)] if row and isinstance(value, list) else value)
    meaning = _hints(kind, include_extras=True)[name].__metadata__[0].description
    return f"{name!r} has {shown:.80}{f' at row {row}' if row else ''}: it must be {meaning}"


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if not math.isinf(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist()) if np.isinf(value).any() else value.tolist()
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    # An error may quote a path that is not UTF-8.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def strict_json(answer: Any) -> bytes:
    """For any parser: NaN becomes null, and an infinity a string.

    No other thread runs during the encoding, for which ``json`` would take ten times as long.
    """
    return msgspec.json.encode(_plain(answer))
