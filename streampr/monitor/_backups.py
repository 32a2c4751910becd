"""Restoring a backup, which is a SQLite file, into any database."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .._errors import InputValueError
from ._arrivals import verify
from ._backend import Session, Sqlite, StoreDamagedError, is_file, open_backend
from ._settings import checked_settings
from ._storage import Storage

Name = str | os.PathLike[str]


def _open(stack: ExitStack, name: Name, read_only: bool) -> Storage:
    storage = Storage(open_backend(name, read_only))
    stack.callback(storage.backend.close)
    storage.open(lambda stored: checked_settings(stored, {}), time.time())
    return storage


def _verify(storage: Storage) -> bool:
    """Returns whether it is of schema 1."""
    with storage.snapshot(None) as view:
        verify(view.session, view.catalog.horizons.expired_through)
        return view.catalog.accounts.is_old


@contextmanager
def opened_backup(path: Name) -> Iterator[Session]:
    """Verified, and of today's schema. The file stays as it is."""
    with ExitStack() as stack:
        if _verify(storage := _open(stack, path, read_only=True)):
            copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "upgraded.db")
            storage.backend.copy_to(copy)
            storage = _open(stack, copy, read_only=False)
        yield stack.enter_context(storage.backend.reading())


def restore(backup: Name, database: Name) -> None:
    """Replace what the database holds, all at once. A damaged file is renamed, and a new one made."""
    exists = is_file(database) and os.path.exists(database)
    if exists and os.path.exists(backup) and os.path.samefile(backup, database):
        raise InputValueError(f"{os.fsdecode(backup)} is the database itself: restore a backup of it")
    with opened_backup(backup) as source, ExitStack() as stack:
        try:
            storage = _open(stack, database, read_only=False)
            if exists:
                _verify(storage)
        except StoreDamagedError:
            stack.close()
            if not exists or not Sqlite.set_aside(database):
                raise
            storage = _open(stack, database, read_only=False)
        storage.replace_with(source, time.time())
