"""The outer layer of every stored state: magic, version, a JSON header, a body and a checksum.

docs/reference/state-format.md gives the layout.
"""

from __future__ import annotations

import struct
import zlib
from typing import Any

MAGIC = b"\x89SPR\r\n"
VERSION = 2
_PREFIX = struct.Struct("<6sHQI")  # magic, version, total length, header length
_MAX_HEADER = 1 << 26


class FormatError(ValueError):
    """Bytes that are not a sound streampr state."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(f"damaged streampr state: {problem}")


def pack(header: dict[str, Any], body: bytes, version: int = 1) -> bytes:
    import json  # only now, which keeps `import streampr` quick

    text = json.dumps(header, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
    length = _PREFIX.size + len(text) + len(body) + 4
    content = _PREFIX.pack(MAGIC, version, length, len(text)) + text + body
    return content + struct.pack("<I", zlib.crc32(content))


def check_magic(start: bytes) -> None:
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise FormatError("not a streampr state: expected the bytes that to_bytes() or save() wrote")


def unpack(data: bytes, max_header: int = _MAX_HEADER) -> tuple[dict[str, Any], Reader]:
    import json

    check_magic(data)
    require(len(data) >= _PREFIX.size + 4, f"it is cut short at {len(data)} bytes")
    _, version, length, header_length = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise FormatError(
            f"this streampr state has format version {version}, and this release reads up to {VERSION}: "
            "upgrade streampr"
        )
    require(version > 0, "its version is 0")
    require(length == len(data), f"it has {len(data)} bytes and should have {length}")
    content = memoryview(data)[:-4]
    require(struct.pack("<I", zlib.crc32(content)) == data[-4:], "its checksum does not match")
    require(header_length <= max_header, "its header is too long")
    reader = Reader(content[_PREFIX.size :])
    text = bytes(reader.take(header_length))
    try:
        header = json.loads(text)
    except (ValueError, RecursionError):
        header = None
    require(isinstance(header, dict), "its header is not a JSON object")
    return header, reader


class Reader:
    """Hands out a body piece by piece, so that no stated size is believed beyond the bytes at hand."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)

    @property
    def remaining(self) -> int:
        return len(self._data)

    def take(self, size: int) -> memoryview:
        require(0 <= size <= len(self._data), "it states more content than it holds")
        piece, self._data = self._data[:size], self._data[size:]
        return piece

    def skip(self, piece: bytes) -> bool:
        """Take ``piece`` if it comes next."""
        return self._data[: len(piece)] == piece and bool(self.take(len(piece)))

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))

    def finish(self) -> None:
        require(not self.remaining, "it has bytes left over")
