"""Bytes become pieces of whole lines in UTF-8, each ended by a line feed, whatever was saved."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._errors import InputValueError
from .sources import Stream
from .spelling import Note

PIECE_BYTES = 1 << 20
MAX_LINE_BYTES = 16 << 20

_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}


class Piece(NamedTuple):
    data: bytes
    #: The number of its first line, from 1.
    line: int
    #: Whether the file ends with it.
    last: bool

    def lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))


def _wide_encoding(start: bytes) -> str | None:
    if (marked := json.detect_encoding(start)) in ("utf-16", "utf-32"):
        return marked
    # Without a mark that call looks at the first character alone, and misses a header in Cyrillic.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def decoded(stream: Stream, encoding: str | None) -> Iterator[bytes]:
    """The bytes in UTF-8, if they are in ``encoding`` or in UTF-16 or UTF-32, and else as they are."""
    encoding = encoding or _wide_encoding(stream.start)
    if not encoding and len(re.findall(rb"[\x01-\x08\x0e-\x19]", stream.start)) > max(
        len(stream.start) / 50, 2
    ):
        raise InputValueError(f"{stream.source} is not text, nor Parquet, Feather, NumPy or a workbook")
    reads = iter(lambda: stream.read(PIECE_BYTES), b"")
    try:
        yield from map(str.encode, codecs.iterdecode(reads, encoding)) if encoding else reads
    except UnicodeError as error:
        raise InputValueError(
            f"{stream.source} is cut short, or is not {encoding} text ({error}): check --encoding"
        ) from None


class Text:
    """Iterates once. What is not UTF-8 is Windows-1252."""

    def __init__(self, source: str, reads: Iterator[bytes], note: Note) -> None:
        self.source, self._note = source, note
        self._reads = reads
        #: Whether the last line had no line end, known once the last piece is out.
        self.unfinished = False

    def _clean(self, data: bytes) -> bytes:
        if not data.isascii():
            try:
                data.decode()
            except UnicodeDecodeError:
                self._note(f"{self.source} is not UTF-8: read as Windows-1252 (--encoding names another)")
                data = data.decode(errors="surrogateescape").translate(_WINDOWS_1252).encode()
            # Files that were joined end to end have marks in the middle too.
            data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data.replace(b"\0", b" ") if b"\0" in data else data

    def __iter__(self) -> Iterator[Piece]:
        reads = self._reads
        line, rest = 1, b""
        data = next(reads, b"")
        while data:
            following = next(reads, b"")
            # A carriage return at the very end may be the first half of a line end.
            cut = (data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1) if following else len(data)
            if not cut:
                rest += data
            else:
                whole, rest = self._clean(b"".join([rest, memoryview(data)[:cut]])), data[cut:]
                if not following:
                    whole = whole.removesuffix(b"\x1a")
                    self.unfinished = not whole.endswith(b"\n")
                    whole += b"\n" * self.unfinished
                yield Piece(whole, line, not following)
                line += count_lines(whole)
            if len(rest) > MAX_LINE_BYTES:
                raise InputValueError(
                    f"{self.source}, line {line}: a line may have {MAX_LINE_BYTES >> 20} MiB at most"
                )
            data = following
