"""The stored formats of docs/reference/monitor-format.md. No number or layout here may ever change.

A *tile* holds the rows of one model and one combination of slices (a *slot*) in one pane, or in one *block*
of panes. Its key is one integer, ordered by model, slot and time. An *entry* is one thing that happened to
one row.
"""

from __future__ import annotations

import enum
import json
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._histogram import ScoreDtype
from .errors import Damage

SCHEMA_VERSION = 2
#: Model numbers. A multiclass model has one for each class, in a row.
MAX_MODELS = 1_000
#: The slot of the roll-up over all slices, and that of the combinations past the cap.
ALL_SLOTS, OVERFLOW_SLOT = 0, 1
#: Slots with few rows keep them in *shared* tiles, 256 slots to a tile. These have the slots from here on.
FIRST_SHARED = 0xF000

_MODEL_SHIFT, _SLOT_SHIFT = 53, 37
_BLOCK = 1 << 36
_ORIGIN = 1 << 35
_TIME_BITS = _BLOCK - 1
_SLOT_BITS = (1 << _MODEL_SHIFT) - (1 << _SLOT_SHIFT)
FIRST_PANE, LAST_PANE = -_ORIGIN, _ORIGIN - 1


# Keys of tiles. Each function takes integers or arrays of them.


def pane_key(model: Any, slot: Any, pane: Any) -> Any:
    return model << _MODEL_SHIFT | slot << _SLOT_SHIFT | pane + _ORIGIN


def block_key(model: Any, slot: Any, block: Any) -> Any:
    return pane_key(model, slot, block) | _BLOCK


def model_of(key: Any) -> Any:
    return key >> _MODEL_SHIFT


def slot_of(key: Any) -> Any:
    return (key & _SLOT_BITS) >> _SLOT_SHIFT


def time_of(key: Any) -> Any:
    """The number of the pane or block, counted from the epoch."""
    return (key & _TIME_BITS) - _ORIGIN


def with_slot(key: Any, slot: Any) -> Any:
    return key & ~_SLOT_BITS | slot << _SLOT_SHIFT


def shared_slot(slot: Any) -> Any:
    return FIRST_SHARED + (slot >> 8)


# Parts of tiles


class Kind(enum.IntEnum):
    """In each pair, adding 1 for a positive label gives the second."""

    NEGATIVE = 0  # the label of a row that was scored earlier
    POSITIVE = 1
    SCORED_NEGATIVE = 2  # a row that came with its label
    SCORED_POSITIVE = 3
    TO_NEGATIVE = 4  # a changed label
    TO_POSITIVE = 5
    CONFIRMED = 6  # the label of an assumed negative
    OVERTURNED = 7
    SCORED = 8
    ASSUMED = 9
    EXPIRED = 10
    OMITTED = 11
    RETRACTED_NEGATIVE = 12  # a label that is taken back, where it or its successor has a weight
    RETRACTED_POSITIVE = 13


#: An entry's code is its kind, plus its score's place in DTYPES times DTYPE_STEP.
DTYPES: tuple[ScoreDtype, ...] = "float16", "bfloat16", "float32", "float64"
DTYPE_STEP = 16

PLAIN, WEIGHTED, FOLDED = 0, 1, 2
#: Added to the form of a part of a shared tile, whose entries end with the low byte of their slot.
SHARED = 3
ENTRY = {
    PLAIN: np.dtype([("score", "<f8"), ("code", "u1")]),
    WEIGHTED: np.dtype([("score", "<f8"), ("code", "u1"), ("weight", "<f8")]),
    SHARED + PLAIN: np.dtype([("entry", "V9"), ("slot", "u1")]),
    SHARED + WEIGHTED: np.dtype([("entry", "V17"), ("slot", "u1")]),
}
#: A folded record of the journal begins with its tile and the number of its binning.
JOURNAL_HEAD = struct.Struct("<qI")
#: A folded part begins with the entries of each of the first twelve kinds, and its first state's bytes.
FOLDED_KINDS, FOLDED_HEAD = 12, struct.Struct("<12qI")


def make_entries(kinds: Any, scores: Any, dtypes: Any, weights: Any = None) -> Any:
    entries = np.empty(len(scores), ENTRY[PLAIN if weights is None else WEIGHTED])
    entries["score"], entries["code"] = scores, kinds + dtypes * DTYPE_STEP
    if weights is not None:
        entries["weight"] = weights
    return entries


def form_of(entries: Any) -> int:
    return PLAIN if entries.dtype == ENTRY[PLAIN] else WEIGHTED


def share(slots: Any, entries: Any) -> Any:
    shared = np.empty(len(entries), ENTRY[SHARED + form_of(entries)])
    shared["entry"], shared["slot"] = entries.view(shared.dtype["entry"]), slots & 255
    return shared


def unshare(tiles: Any, form: int, data: bytes | memoryview) -> tuple[Any, Any]:
    """The slot and the entry of each row of a shared part. ``tiles`` is its key, or one for each row."""
    shared = np.frombuffer(data, ENTRY[form])
    slots = (slot_of(tiles) - FIRST_SHARED) << 8 | shared["slot"].astype(np.int64)
    return slots, shared["entry"].copy().view(ENTRY[form - SHARED])


def without_slots(form: int, data: bytes | memoryview) -> tuple[int, bytes]:
    """The form and the entries of a shared part, whichever slots they are of."""
    return form - SHARED, np.frombuffer(data, ENTRY[form])["entry"].tobytes()


# Waiting rows

#: An id of any task but the default one is text: this character, the task's number, a colon and the id.
TASK_MARK = "\uffff"
#: A label's mark is 1 or 2 for a plain 0 or 1, so that no single damaged bit turns it round. Or else it is
#: this, and the label has details: its stamp holds its value below the checksum.
DETAILED = 3
DETAIL = np.dtype([("time", "<f8"), ("weight", "<f8"), ("stamp", "<u8")])

#: From the top, a stamp holds 16 bits of checksum, 46 of the arrival and 2 of the score's dtype.
RECORD = np.dtype([("tile", "<i8"), ("score", "<f8"), ("stamp", "<u8")])
STAMP_BITS = np.uint64(2**48 - 1)
_CHECKED_BITS = np.array([2**64 - 1, 2**64 - 1, STAMP_BITS], np.uint64)
_MIXERS = np.array([0x9E37_79B9_7F4A_7C15, 0xC2B2_AE3D_27D4_EB4F, 0xD6E8_FEB8_6659_FD93], np.uint64)


def _checked_stamps(records: NDArray[Any]) -> NDArray[np.uint64]:
    words = records.view("<u8").reshape(-1, 3) & _CHECKED_BITS
    return words @ _MIXERS & ~STAMP_BITS | words[:, 2]


def make_records(tiles: Any, scores: Any, dtype: int, arrival: int) -> NDArray[Any]:
    records = np.empty(len(tiles), RECORD)
    records["tile"], records["score"], records["stamp"] = tiles, scores, arrival << 2 | dtype
    records["stamp"] = _checked_stamps(records)
    return records


def make_details(values: Any, times: Any, weights: Any) -> NDArray[Any]:
    details = np.empty(len(values), DETAIL)
    details["time"], details["weight"], details["stamp"] = times, weights, values
    details["stamp"] = _checked_stamps(details)
    return details


def read_records(data: bytes, dtype: np.dtype[Any] = RECORD) -> NDArray[Any]:
    records = np.frombuffer(data, dtype, len(data) // RECORD.itemsize)
    if data and (len(data) != records.nbytes or (_checked_stamps(records) != records["stamp"]).any()):
        raise Damage("a waiting row's checksum does not match")
    return records


# Everything else

_JSON = json.JSONEncoder(separators=(",", ":"))


def _checksum(data: bytes | memoryview, context: tuple[Any, ...]) -> bytes:
    return zlib.crc32(data, zlib.crc32(" ".join(map(str, context)).encode())).to_bytes(4, "little")


def seal(data: bytes | memoryview, *context: Any) -> bytes:
    """The data and a checksum, which also covers the row's other columns."""
    return b"".join((data, _checksum(data, context)))


def unseal(sealed: Any, *context: Any) -> memoryview:
    if not isinstance(sealed, bytes) or _checksum(data := memoryview(sealed)[:-4], context) != sealed[-4:]:
        raise Damage("a checksum does not match")
    return data


def to_json(value: Any) -> bytes:
    return _JSON.encode(value).encode()


def from_json(sealed: Any, *context: Any) -> Any:
    return json.loads(bytes(unseal(sealed, *context)))
