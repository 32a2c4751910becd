"""Locks on files that last until they are dropped, or their process ends.

SQLite's own are POSIX record locks, which a process loses when it closes any descriptor of the file, as it
does in copying the folder. These belong to one descriptor instead.
"""

from __future__ import annotations

import os
import struct
import sys
import weakref

#: The bytes that a SQLite connection read-locks while it is open: of the database, and of its WAL index.
DATABASE_BYTES, INDEX_BYTES = (0x4000_0002, 510), (128, 1)

_held: weakref.WeakValueDictionary[tuple[int, int], FileLock] = weakref.WeakValueDictionary()


class FileLock:
    """On some bytes for reading, or else on the whole file for writing. It raises rather than waits."""

    def __init__(self, path: str, shared: tuple[int, int] | None = None) -> None:
        file = os.open(path, os.O_RDONLY if shared else os.O_RDWR | os.O_CREAT, 0o644)
        self.release = weakref.finalize(self, os.close, file)
        try:
            if sys.platform == "win32":
                import msvcrt

                os.lseek(file, DATABASE_BYTES[0], os.SEEK_SET)
                msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                if sys.platform == "linux":
                    kind = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
                    fcntl.fcntl(
                        file, fcntl.F_OFD_SETLK, struct.pack("hhqqq", kind, 0, *(shared or (0, 0)), 0)
                    )
                else:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self.release()
            raise BlockingIOError(f"{path} is locked") from None
        _held[_identity(path)] = self


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def keep_in_use(path: str, shared: tuple[int, int]) -> FileLock | None:
    """Double SQLite's lock, so that no other process takes itself for the last and deletes the WAL.

    A process has one for a file, since closing a second would end its connections' locks. Only Linux can.
    """
    if sys.platform != "linux" or not os.path.exists(path):
        return None
    held = _held.get(_identity(path))
    return held if held and held.release.alive else FileLock(path, shared)


def _release_inherited() -> None:
    for lock in list(_held.values()):
        lock.release()
    _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_inherited)
