"""Paths become streams of bytes: folders are listed, and compression is undone whatever the file's name."""

from __future__ import annotations

import errno
import glob
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

from .._errors import InputValueError
from .._histogram import envelope
from .spelling import Note, listed

_DATA_NAME = re.compile(
    r"(\.(csv|tsv|tab|jsonl|ndjson|json|parquet|pq)|^part-[\d-]+)(\.(gz|gzip|zst|zstd|bz2|xz))?$", re.I
)
_CODECS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd", rb"BZh\d1AY": "bz2"}
_COMPLAINTS = (OSError, ValueError, EOFError, NotImplementedError, lzma.LZMAError, zlib.error, BadZipFile)
_OTHER_FORMATS = {
    rb".{257}ustar[\0 ]": "a tar archive: unpack it",
    rb"\x80[\x02-\x05][\x95\]}(c]": "a pickle, which could run any code: save it as Parquet, CSV or .npy",
    re.escape(envelope.MAGIC): "a saved streampr state: use streampr show",
}
ZIP = (b"PK\3\4", b"PK\5\6")
#: The unpacked size of a zip's one file, which is streamed, and of a workbook or .npz, which is not.
MAX_ZIPPED_BYTES, MAX_HELD_BYTES = 16 << 30, 1 << 30


class InputFile(NamedTuple):
    path: str
    #: Columns that folders such as ``country=DE`` give to the whole file.
    partition: dict[str, str]

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    @property
    def is_regular(self) -> bool:
        return self.path != "-" and os.path.isfile(self.path)


def find_files(paths: Sequence[str], note: Note) -> list[InputFile]:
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


@contextmanager
def explained(source: str, form: str, *others: type[Exception]) -> Iterator[None]:
    """A library's complaint about a file as the file's fault."""
    complaints: tuple[type[Exception], ...] = (*_COMPLAINTS, *others)
    try:
        yield
    except complaints as error:
        if not form or isinstance(error, InputValueError):
            raise
        complaint = str(error).strip()
        raise InputValueError(f"{source} is cut short or damaged: {form} says: {complaint}") from None


class Stream(io.RawIOBase):
    """Bytes whose start can be looked at before they are read. ``read`` is short only at the end."""

    #: How much has been read, if a library reads the file by itself.
    share: float | None = None

    def __init__(self, file: InputFile, stack: ExitStack, stored: Any, data: Any, codec: str = "") -> None:
        self.source, self._file, self._stack = file.name, file, stack
        self._stored, self._data, self._codec = stored, data, codec
        self._path = file.path if file.is_regular and not codec else None
        self._held = b""
        self._held = self.start = self.read(4096)

    def unpacked(self, data: Any, codec: str) -> Stream:
        return Stream(self._file, self._stack, self._stored, self._stack.enter_context(data), codec)

    def done(self, size: int) -> float:
        """The stored bytes read so far, of a regular file of this size."""
        return self._stored.tell() if self.share is None else self.share * size

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data, self._held = self._held[:size], self._held[size:]
        with explained(self.source, self._codec):
            return data + self._data.read(size - len(data)) if len(data) < size else data

    def path(self) -> str:
        """For formats whose index is at the end. A pipe or a packed file is copied to a temporary one."""
        if self._path is None:
            self._path = os.path.join(self._stack.enter_context(tempfile.TemporaryDirectory()), "input")
            with open(self._path, "wb") as copy:
                shutil.copyfileobj(self, copy)
        return self._path

    def on_disk(self) -> Any:
        import pyarrow as pa

        return self._stack.enter_context(pa.OSFile(os.fsencode(self.path())))


def archive(stream: Stream) -> tuple[ZipFile, list[str]]:
    """The archive and its files, without those that macOS and editors add."""
    with explained(stream.source, "zip"):
        found = ZipFile(stream.on_disk())
    names = [name for name in found.namelist() if not re.search(r"/$|(^|/)(\.[^./]|__MACOSX/)", name)]
    limit = MAX_ZIPPED_BYTES if len(names) == 1 and not names[0].endswith(".npy") else MAX_HELD_BYTES
    if sum(member.file_size for member in found.infolist()) > limit:
        raise InputValueError(f"{stream.source} unpacks to more than its limit, {limit >> 30} GiB")
    if any(member.flag_bits & 1 for member in found.infolist()):
        raise InputValueError(f"{stream.source} has a password: unpack it")
    return found, names


@contextmanager
def open_stream(file: InputFile) -> Iterator[Stream]:
    if (stdin := file.path == "-") and sys.stdin is None:
        raise InputValueError("standard input is closed")
    with nullcontext(sys.stdin.buffer) if stdin else open(file.path, "rb") as stored, ExitStack() as stack:
        stream = Stream(file, stack, stored, stored)
        if stream.start.startswith(ZIP):
            found, names = archive(stream)
            if len(names) == 1 and not names[0].endswith(".npy"):
                with explained(file.name, "zip"):
                    stream = stream.unpacked(found.open(names[0]), "zip")
        if codec := next((codec for magic, codec in _CODECS.items() if re.match(magic, stream.start)), None):
            import pyarrow as pa

            stream = stream.unpacked(pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec), codec)
        elif stream.start.startswith(b"\xfd7zXZ\0"):
            stream = stream.unpacked(lzma.LZMAFile(stream), "xz")  # type: ignore[arg-type]  # noqa: SIM115
        for magic, what in _OTHER_FORMATS.items():
            if re.match(magic, stream.start, re.S):
                raise InputValueError(f"{file.name} is {what}")
        yield stream
