"""Paths become streams of bytes: folders are listed, and compression is undone whatever the file's name."""

from __future__ import annotations

import errno
import glob
import io
import lzma
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from .._errors import InputValueError
from .._histogram import envelope
from .spelling import listed
from .table import Note

_DATA_NAME = re.compile(
    r"(\.(csv|tsv|tab|jsonl|ndjson|json|parquet|pq)|^part-[\d-]+)(\.(gz|gzip|zst|zstd|bz2|xz))?$", re.I
)
_CODECS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd", rb"BZh\d1AY": "bz2"}
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive: save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"ARROW1": "an Arrow (Feather) file: save it as Parquet",
    b"\x93NUMPY": "a NumPy array: save it as CSV, or pass it to a PRAccumulator in Python",
    envelope.MAGIC: "a saved streampr state: use streampr show",
}


class InputFile(NamedTuple):
    path: str
    #: Columns that folders such as ``country=DE`` give to the whole file.
    partition: dict[str, str]

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path


def find_sources(paths: Sequence[str], note: Note) -> list[InputFile]:
    sources = []
    for given in paths:
        # Windows shells leave patterns to the program.
        matches = [given] if given == "-" or os.path.exists(given) else sorted(glob.glob(given))
        if not matches:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), given)
        for path in matches:
            sources += _list_folder(path, note) if os.path.isdir(path) else [InputFile(path, {})]
    seen = set()
    for source in sources:
        if (real := os.path.realpath(source.path)) in seen:
            raise InputValueError(f"{source.name} is given twice, so its rows would count twice")
        seen.add(real)
    return sources


def _list_folder(root: str, note: Note) -> list[InputFile]:
    def fail(error: OSError) -> None:
        raise error

    sources, others = [], []
    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        if "_delta_log" in subfolders:
            raise InputValueError(
                f"{folder} is a Delta table, whose files include deleted rows: export it first"
            )
        # Spark, Hive and editors keep their own files under such names.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "_")))
        steps = (step.partition("=") for step in os.path.relpath(folder, root).split(os.sep))
        partition = {
            unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in steps
            if equals
        }
        for name in sorted(name for name in files if not name.startswith((".", "_"))):
            if _DATA_NAME.search(name):
                sources.append(InputFile(os.path.join(folder, name), partition))
            else:
                others.append(name)
    if not sources:
        raise InputValueError(
            f"{root} holds no .csv, .tsv, .jsonl or .parquet file: name the files themselves"
        )
    if others:
        note(f"{root}: left out {listed(others)}, not named as CSV, TSV, JSON Lines or Parquet")
    return sources


class Stream(io.RawIOBase):
    """Bytes whose start can be looked at before they are read. ``read`` is short only at the end."""

    def __init__(self, file: Any, name: str, codec: str | None = None) -> None:
        self._file, self._name, self.codec = file, name, codec
        self._held = b""
        self._held = self.start = self.read(4096)
        #: The stream of the file as it is stored, whose ``position`` measures progress.
        self.stored = self

    position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self._held:
            data, self._held = self._held[:size], self._held[size:]
            return data + self.read(size - len(data)) if len(data) < size else data
        try:
            data = self._file.read(size)
        except (OSError, EOFError, lzma.LZMAError) as error:
            if not self.codec:
                raise
            raise InputValueError(
                f"{self._name} is cut short or damaged: {self.codec} says: {error}"
            ) from None
        self.position += len(data)
        return data


@contextmanager
def open_stream(source: InputFile) -> Iterator[Stream]:
    with ExitStack() as stack:
        if source.path != "-":
            file: Any = stack.enter_context(open(source.path, "rb"))
        elif sys.stdin is None:
            raise InputValueError("standard input is closed")
        else:
            file = sys.stdin.buffer
        stream = stored = Stream(file, source.name)
        for magic, codec in _CODECS.items():
            if re.match(magic, stored.start):
                unpacked = pa.CompressedInputStream(pa.PythonFile(stored, "r"), codec)
                stream = Stream(stack.enter_context(unpacked), source.name, codec)
        if stored.start.startswith(b"\xfd7zXZ\0"):
            stream = Stream(stack.enter_context(lzma.open(stored)), source.name, "xz")  # type: ignore[call-overload]
        stream.stored = stored
        for magic, what in _OTHER_FORMATS.items():
            if stream.start.startswith(magic):
                raise InputValueError(f"{source.name} is {what}")
        if stream.start[257:263] in (b"ustar\0", b"ustar "):
            raise InputValueError(f"{source.name} is a tar archive: unpack it")
        yield stream
