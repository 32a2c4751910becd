"""Backups, which are SQLite files: writing one of any database, and restoring one into any."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .._errors import InputValueError
from ._backend import Backend, Session, Sqlite, StoreDamagedError, is_file, open_backend
from ._storage import Storage

Name = str | os.PathLike[str]


def _file(path: Name) -> str:
    if not is_file(path):
        raise InputValueError("a backup is a file, and this is a database's URL: are the two swapped?")
    return os.fsdecode(path)


def write_backup(backend: Backend, path: Name) -> None:
    if os.path.lexists(target := os.path.abspath(_file(path))):
        raise FileExistsError(f"{os.fsdecode(path)} already exists: a backup never overwrites a file")
    temporary = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        backend.copy_to(temporary)
        os.replace(temporary, target)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _open(stack: ExitStack, backend: Backend) -> Storage:
    storage = Storage(backend)
    stack.callback(storage.backend.close)
    storage.open({}, (), time.time())
    return storage


def _verify(storage: Storage) -> bool:
    """Returns whether it is of schema 1."""
    with storage.snapshot(None) as view:
        view.verify()
        return view.catalog.accounts.is_old


@contextmanager
def opened_backup(path: Name) -> Iterator[Session]:
    """Verified, and of today's schema. The file stays as it is."""
    with ExitStack() as stack:
        if _verify(storage := _open(stack, Sqlite(_file(path), read_only=True, is_backup=True))):
            copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "upgraded.db")
            storage.backend.copy_to(copy)
            storage = _open(stack, Sqlite(copy, read_only=False))
        yield stack.enter_context(storage.backend.reading())


def restore(backup: Name, database: Name) -> None:
    """Replace what the database holds, all at once. A damaged file is renamed, and a new one made."""
    exists = is_file(database) and os.path.exists(database)
    if exists and os.path.exists(backup) and os.path.samefile(backup, database):
        raise InputValueError(f"{os.fsdecode(backup)} is the database itself: restore a backup of it")
    with opened_backup(backup) as source, ExitStack() as stack:
        try:
            storage = _open(stack, open_backend(database, read_only=False))
            if exists:
                _verify(storage)
        except StoreDamagedError:
            stack.close()
            if not exists or not Sqlite.set_aside(database):
                raise
            storage = _open(stack, open_backend(database, read_only=False))
        storage.replace_with(source, time.time())
