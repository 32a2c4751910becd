"""The SQLite file: its one writer, its readers, and what its failures mean."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..._errors import InputValueError
from ..._histogram import FormatError
from .errors import Conflict, Damage, StoreDamagedError, StoreError, StoreFullError, StoreLockedError
from .formats import SCHEMA_VERSION
from .locks import DATABASE_BYTES, INDEX_BYTES, FileLock, keep_in_use
from .protocol import Backend, Session
from .sqlite_tables import APPLICATION_ID, SCHEMA, SqliteSession

MEMORY = ":memory:"
_PRAGMAS = "cache_size = -32000", "synchronous = FULL", "fullfsync = ON", "secure_delete = OFF"
#: The WAL is copied into the file when it has this many pages. Large calls with scattered ids each rewrite
#: many of the same pages, so after one it may grow longer. A commit is on disk either way.
_WAL_PAGES, _BULK_WAL_PAGES, _BULK_ROWS = 1_000, 16_000, 1_000


def _patiently(lock: Callable[..., Any], *arguments: Any, seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return lock(*arguments)
        time.sleep(0.01)
    return lock(*arguments)


class Sqlite(Backend):
    def __init__(self, path: str | os.PathLike[str] | None, read_only: bool, is_backup: bool = False) -> None:
        super().__init__(MEMORY if path is None else os.fsdecode(path), read_only)
        self._path = None if self.name == MEMORY else os.path.realpath(self.name)
        self._turn, self._is_backup = threading.RLock(), is_backup
        self._writer: sqlite3.Connection | None = None
        self._readers: list[sqlite3.Connection] = []
        self._lock: FileLock | None = None
        self._in_use: dict[str, FileLock | None] = {}
        if not self.name:
            raise InputValueError("path is empty: pass a file name, or None for a monitor in memory")
        if sqlite3.sqlite_version_info < (3, 24):
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}: a monitor needs 3.24 or later"
            )
        if self._path and os.path.isdir(self._path):
            raise StoreError(f"{self.name} is a folder: pass the name of a file")
        if self._path and not os.path.isdir(os.path.dirname(self._path)):
            raise StoreError(f"{self.name} cannot be opened: its folder does not exist")
        if read_only and not (self._path and os.path.exists(self._path)):
            raise StoreError(f"{self.name} does not exist")
        try:
            with self._translated(OSError):
                self._open_reader() if read_only else self._open_writer()
        except BaseException:
            self.close()
            raise

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{Path(self._path).as_uri()}?mode={mode}" if self._path else MEMORY
        return sqlite3.connect(uri, timeout=5.0, isolation_level=None, check_same_thread=False, uri=True)

    def _keep_in_use(self) -> None:
        for suffix, shared in (("", DATABASE_BYTES), ("-shm", INDEX_BYTES)):
            if self._path and not self._in_use.get(suffix):
                self._in_use[suffix] = _patiently(keep_in_use, self._path + suffix, shared, seconds=5)

    def _open_reader(self) -> None:
        with self.reading() as session:
            if not self._version(session):
                raise StoreDamagedError(f"{self.name} is empty: no monitor has written to it")

    def _open_writer(self) -> None:
        # The lock comes before the file, which a refused writer must not touch. Where there is no lock yet
        # there is no other writer, and another program's file is refused before anything lies beside it.
        lock = f"{self._path}-lock"
        if self._path and os.path.exists(lock):
            self._lock = _patiently(FileLock, lock, seconds=0.2)
        self._writer = self._connect("rwc")
        session = SqliteSession(self._writer)
        self._version(session)
        if self._path:
            self._lock = self._lock or _patiently(FileLock, lock, seconds=0.2)
            if session.value("PRAGMA journal_mode = WAL") != "wal":
                raise StoreError(f"{self.name} cannot use SQLite's WAL mode: put it on a local disk")
        for pragma in (*_PRAGMAS, "journal_size_limit = 100000000"):
            session.execute(f"PRAGMA {pragma}")
        if not self._version(session):
            self._writer.executescript(SCHEMA)
        self._keep_in_use()

    def _version(self, session: Session) -> int:
        """0 for an empty file."""
        application, version = session.value("PRAGMA application_id"), session.value("PRAGMA user_version")
        if not (application or version or session.value("SELECT count(*) FROM sqlite_master")):
            return 0
        if application != APPLICATION_ID or version < 1:
            raise StoreDamagedError(f"{self.name} is a SQLite database, but not a streampr monitor's")
        if version > SCHEMA_VERSION:
            raise StoreError(
                f"{self.name} has schema version {version}, and this release reads up to {SCHEMA_VERSION}: "
                "upgrade streampr"
            )
        return version

    @staticmethod
    def set_aside(path: str | os.PathLike[str]) -> bool:
        """Rename a damaged file and its WAL. False if nothing shows that it ever was a monitor's."""
        path = os.path.realpath(path)
        with open(path, "rb") as file:
            if file.read(72)[68:] != APPLICATION_ID.to_bytes(4, "big") and not os.path.exists(f"{path}-lock"):
                return False
        try:
            lock = FileLock(f"{path}-lock")
        except BlockingIOError:
            raise StoreLockedError(f"{path} is in use by another writer: close that one") from None
        aside = f"{path}.damaged-{time.time_ns() // 1_000_000}"
        for suffix in ("-shm", "-wal", ""):
            with suppress(FileNotFoundError):
                os.replace(path + suffix, aside + suffix)
        lock.release()
        return True

    def _disconnect(self) -> None:
        # The last connection, which moves the WAL into the file, is the writer's. Its lock goes after it.
        with self._turn:
            self._in_use.clear()
            for connection in filter(None, (*self._readers, self._writer)):
                with suppress(sqlite3.Error):
                    connection.close()
            if self._lock:
                self._lock.release()

    @contextmanager
    def _translated(self, also: type[Exception] = Damage) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (sqlite3.Error, Damage, FormatError, UnicodeDecodeError, also) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StoreError:
        # Python 3.10 gives no error code, but SQLite's words for each are fixed.
        text = str(error)
        if "is locked" in text:
            return StoreLockedError(
                f"{self.name} is in use by another writer: close that one, send the rows to it, "
                "or open this one with read_only=True"
            )
        if "disk is full" in text or "disk I/O error" in text:
            return StoreFullError(
                f"{self.name}: the disk is full, over its quota or failing ({text}). This call changed "
                "nothing and earlier ones are safe: make room, then repeat it"
            )
        if "json_each" in text:
            return StoreError(f"this Python's SQLite, {sqlite3.sqlite_version}, lacks the JSON functions")
        refused = "unable to open", "readonly", "permission", "too big"
        if isinstance(error, OSError) or any(words in text for words in refused):
            return StoreError(f"{self.name} cannot be used ({text}): check its and its folder's permissions")
        return StoreDamagedError(
            f"{self.name} is damaged or is not a streampr monitor's database ({text}): "
            "restore a backup, or replay the rows into a new file"
        )

    def _must_leave_no_files(self) -> bool:
        """SQLite would make a WAL and its index, which here it cannot, or the owner could not write to."""
        path = self._path or ""
        if not self.read_only or os.path.exists(path + "-wal"):
            return False
        is_owner = not hasattr(os, "geteuid") or os.geteuid() in (0, os.stat(path).st_uid)
        places = path, os.path.dirname(path)
        may_write = all(os.access(each, os.W_OK) and os.stat(each).st_mode & 0o222 for each in places)
        return self._is_backup or not (is_owner and may_write)

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        if self._path is None and self._writer:
            with self._turn:
                yield self._writer
        elif self._path and self._must_leave_no_files():
            self._keep_in_use()
            changed = os.stat(self._path).st_mtime_ns
            try:
                with closing(self._connect("ro&immutable=1")) as connection:
                    yield connection
            finally:
                if os.stat(self._path).st_mtime_ns != changed:
                    raise StoreError(f"a writer opened {self.name} during this query: repeat it")
        else:
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._connect("ro")
            try:
                yield connection
                self._keep_in_use()
            finally:
                connection.close() if self._closed else self._readers.append(connection)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        self.check_usable(write=False)
        with self._translated(), self._reader() as connection, SqliteSession(connection).begun("") as session:
            yield session

    @contextmanager
    def _in_turn(self, patience: float | None = None) -> Iterator[SqliteSession]:
        self.check_usable(write=True)
        if not self._turn.acquire(timeout=-1 if patience is None else patience):
            raise Conflict(f"{self.name} is being written to")
        try:
            self.check_usable(write=True)
            assert self._writer
            with self._translated():
                yield SqliteSession(self._writer)
        finally:
            self._turn.release()

    @contextmanager
    def writing(self, exclusive: bool = False, patience: float | None = None) -> Iterator[Session]:
        with self._in_turn(patience) as session, session.begun("IMMEDIATE"):
            before = session.changes()
            yield session
            is_bulk = session.changes() - before >= _BULK_ROWS
            session.execute(f"PRAGMA wal_autocheckpoint = {_BULK_WAL_PAGES if is_bulk else _WAL_PAGES}")

    def compact(self) -> None:
        with self._in_turn() as session:
            session.execute("VACUUM")
            if all(session.value("PRAGMA wal_checkpoint(TRUNCATE)") == 1 for _ in range(6)):
                raise StoreError(f"a long query keeps old pages of {self.name} in use: repeat compact()")

    def is_small(self) -> bool:
        with self.reading() as session:
            return session.value("PRAGMA page_count") * session.value("PRAGMA page_size") <= 8_000_000

    def copy_to(self, path: str) -> None:
        self.check_usable(write=False)
        try:
            with self._reader() as connection, closing(sqlite3.connect(path)) as copy:
                connection.backup(copy)
        except sqlite3.Error as error:
            raise StoreError(f"{self.name} could not be copied to {path}: {error}") from error
