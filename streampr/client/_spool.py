"""Parcels as files in a folder that several processes share. docs/reference/monitor-format.md has the layout.

A file is written whole or not at all, and never changed. A lock keeps two processes from sending it at
once, but nothing depends on that: the monitor counts a message once, however often it comes.
"""

from __future__ import annotations

import os
import re
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from .._accumulators import write_atomically
from .._wire import MAX_BODY_BYTES

if sys.platform != "win32":
    import fcntl

MAGIC = b"\x89SPQ\r\n"
VERSION = 1
_PREFIX = struct.Struct("<6sHI")  # magic, version, checksum of the rest
_NAME = re.compile(r"([0-9a-f]{16}-[0-9a-f]{12})-([0-9a-f]{8})-([0-9]{1,9})-([0-9]{1,9})\.spool")
_CONTENT = re.compile(rb"([a-z]{1,20})\n(.*)", re.DOTALL)
#: What the smallest file takes of a disk.
_BLOCK = 4096
_ABANDONED_SECONDS = 3600


class Parcel(NamedTuple):
    """One request: the last part of its route, and its body."""

    kind: str
    body: bytes


class Ticket(NamedTuple):
    """A parcel's name and size. They sort by age, and the parts of a parcel keep its ``family``."""

    family: str
    part: str
    rows: int
    size: int

    @classmethod
    def of(cls, parcel: Parcel, rows: int, family: str | None = None) -> Ticket:
        family = family or f"{time.time_ns():016x}-{os.urandom(6).hex()}"
        return cls(family, os.urandom(4).hex(), rows, len(parcel.body))


class DamagedError(ValueError):
    """A file that no client wrote as it is."""


class NewerVersionError(ValueError):
    """A file that a later release may be about to send."""


def pack(parcel: Parcel) -> bytes:
    content = parcel.kind.encode() + b"\n" + parcel.body
    return _PREFIX.pack(MAGIC, VERSION, zlib.crc32(content)) + content


def unpack(data: bytes) -> Parcel:
    if len(data) < _PREFIX.size or not data.startswith(MAGIC):
        raise DamagedError("it is not a spool file")
    _, version, checksum = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise NewerVersionError(f"it has version {version}, and this release reads up to {VERSION}")
    content = _CONTENT.fullmatch(data, _PREFIX.size)
    if not (version and content and zlib.crc32(content[0]) == checksum):
        raise DamagedError("its checksum does not match")
    return Parcel(content[1].decode(), content[2])


def _lock(descriptor: int) -> None:
    """Unlike ``flock``, this lock does not pass to a child that is forked while it is held."""
    if sys.platform != "win32":
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise FileNotFoundError from None
        except OSError:  # a file system without locks
            pass


class Spool:
    def __init__(self, folder: str, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._used, self._next_count = 0, 0.0

    def prepare(self) -> None:
        """Make the folder, and clear away what a process was writing when it died."""
        os.makedirs(self.folder, 0o700, exist_ok=True)
        for entry in os.scandir(self.folder):
            if entry.name.startswith(".streampr-") and entry.name.endswith(".tmp"):
                with suppress(OSError):
                    if entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        os.unlink(entry)

    def _path(self, ticket: Ticket) -> str:
        return os.path.join(self.folder, "-".join(map(str, ticket)) + ".spool")

    def tickets(self) -> list[Ticket]:
        try:
            names = map(_NAME.fullmatch, os.listdir(self.folder))
        except OSError:
            return []
        return [Ticket(name[1], name[2], int(name[3]), int(name[4])) for name in names if name]

    def put(self, ticket: Ticket, parcel: Parcel, limited: bool) -> None:
        """Raises ``OSError`` if there is no room."""
        if (start := time.monotonic()) >= self._next_count:
            self._used = sum(max(each.size, _BLOCK) for each in self.tickets())
            # However many files there are, listing them takes a hundredth of the time.
            self._next_count = start + 100 * (time.monotonic() - start)
        if limited and self._used + max(ticket.size, _BLOCK) > self._max_bytes:
            raise OSError(f"it has reached max_spool_bytes, {self._max_bytes:,}")
        os.makedirs(self.folder, 0o700, exist_ok=True)
        write_atomically(self._path(ticket), pack(parcel))
        self._used += max(ticket.size, _BLOCK)

    @contextmanager
    def claim(self, ticket: Ticket) -> Iterator[Parcel]:
        """Raises ``FileNotFoundError`` if another process has the parcel, or has sent it."""
        with open(self._path(ticket), "r+b") as file:
            _lock(file.fileno())
            if not os.fstat(file.fileno()).st_nlink:
                raise FileNotFoundError
            data = file.read(MAX_BODY_BYTES + _BLOCK)
            if sys.platform == "win32":  # which removes no file that is open
                file.close()
            yield unpack(data)

    def remove(self, ticket: Ticket, damaged: bool = False) -> None:
        """A damaged file is kept under another name, for a person to look at."""
        path = self._path(ticket)
        if damaged:
            os.replace(path, path + ".damaged")
        else:
            os.unlink(path)
