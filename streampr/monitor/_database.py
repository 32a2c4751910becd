"""The SQLite file: its schema, its one writer, transactions, checksums and what its failures mean.

A commit is synced to disk before it returns. The caller holds a lock.
"""

from __future__ import annotations

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from .._histogram import FormatError

APPLICATION_ID = 0x5350_524D  # "SPRM"
SCHEMA_VERSION = 1
_LOG_LENGTH = 10_000

_SCHEMA = f"""
BEGIN;
CREATE TABLE notes (kind TEXT, key TEXT, data BLOB NOT NULL, UNIQUE (kind, key));
CREATE TABLE logs (kind TEXT, id INTEGER, data BLOB NOT NULL, UNIQUE (kind, id));
CREATE TABLE panes (model INTEGER, pane INTEGER, data BLOB, PRIMARY KEY (model, pane)) WITHOUT ROWID;
CREATE TABLE journal (first_pane INTEGER, last_pane INTEGER, form INTEGER, data BLOB NOT NULL);
CREATE TABLE parts (cell INTEGER, layout INTEGER, form INTEGER, entries INTEGER, data BLOB NOT NULL);
CREATE INDEX parts_by_cell ON parts (cell, entries);
CREATE TABLE predictions_by_number (id INTEGER PRIMARY KEY, arrival INTEGER, records BLOB NOT NULL);
CREATE TABLE predictions_by_text (id TEXT PRIMARY KEY, arrival INTEGER, records BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE labels_by_number (id INTEGER PRIMARY KEY, mark INTEGER NOT NULL);
CREATE TABLE labels_by_text (id TEXT PRIMARY KEY, mark INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE arrivals (arrival INTEGER PRIMARY KEY, time REAL NOT NULL, data BLOB NOT NULL);
CREATE TABLE batches (
    model INTEGER, id TEXT, last_pane INTEGER, data BLOB, PRIMARY KEY (model, id)
) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class StoreError(OSError):
    """A monitor's file cannot be used. Every call that has returned is still in it."""


class StoreLockedError(StoreError):
    """Another monitor is writing to the file."""


class StoreFullError(StoreError):
    """The disk took no more. The call changed nothing, and can be repeated once there is room."""


class StoreDamagedError(StoreError):
    """The file is damaged, or is not a monitor's."""


class Damage(Exception):
    """Content that cannot have been written so. It reaches the user as ``StoreDamagedError``."""


def _checksum(data: bytes | memoryview, context: tuple[Any, ...]) -> bytes:
    return zlib.crc32(data, zlib.crc32(" ".join(map(str, context)).encode())).to_bytes(4, "little")


def seal(data: bytes | memoryview, *context: Any) -> bytes:
    """The data and a checksum, which also covers the row's other columns. SQLite keeps none itself."""
    return b"".join((data, _checksum(data, context)))


def unseal(sealed: Any, *context: Any) -> memoryview:
    if not isinstance(sealed, bytes) or _checksum(data := memoryview(sealed)[:-4], context) != sealed[-4:]:
        raise Damage("a checksum does not match")
    return data


def to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class Database:
    def __init__(self, path: str | os.PathLike[str] | None, read_only: bool) -> None:
        self.name = ":memory:" if path is None else os.fsdecode(path)
        self.read_only = read_only
        self._process = os.getpid()
        self._depth = 0
        self._connections: list[sqlite3.Connection] = []
        if not self.name:
            raise ValueError("path is empty: pass a file name, or None for a monitor in memory")
        if sqlite3.sqlite_version_info < (3, 24):
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}: a monitor needs 3.24 or later"
            )
        try:
            with self._translated():
                self._open()
        except BaseException:
            self.close()
            raise

    def _connect(self, path: str, mode: str, timeout: float) -> sqlite3.Connection:
        uri = path if path == ":memory:" else f"{Path(path).as_uri()}?mode={mode}"
        connection = sqlite3.connect(
            uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        self._connections.append(connection)
        return connection

    def _open(self) -> None:
        on_disk = self.name != ":memory:"
        path = os.path.realpath(self.name) if on_disk else self.name
        if on_disk and os.path.isdir(path):
            raise StoreError(f"{self.name} is a folder: pass the name of a file")
        if on_disk and not os.path.isdir(os.path.dirname(path)):
            raise StoreError(f"{self.name} cannot be opened: its folder does not exist")
        if self.read_only and not (on_disk and os.path.exists(path)):
            raise StoreError(f"{self.name} does not exist, and read_only=True creates no file")
        self._connection = self._connect(path, "ro" if self.read_only else "rwc", 5.0)
        self.execute, self.executemany = self._connection.execute, self._connection.executemany
        # Another program's file is refused before anything is written to it or beside it.
        if self._is_empty() and self.read_only:
            raise StoreDamagedError(f"{self.name} is empty: no monitor has written to it")
        self.execute("PRAGMA cache_size = -32000")
        if self.read_only:
            return
        if on_disk:
            # An open transaction on an empty file is a lock on every system, and ends with the process.
            lock = self._connect(path + "-lock", "rwc", 0.2)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            if self.value("PRAGMA journal_mode = WAL") != "wal":
                raise StoreError(f"{self.name} cannot use SQLite's WAL mode: put it on a local disk")
        for pragma in (
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = OFF",
            "journal_size_limit = 67108864",
        ):
            self.execute(f"PRAGMA {pragma}")
        if self._is_empty():
            self._connection.executescript(_SCHEMA)

    def _is_empty(self) -> bool:
        application, version = self.value("PRAGMA application_id"), self.value("PRAGMA user_version")
        if not (application or version or self.value("SELECT count(*) FROM sqlite_master")):
            return True
        if application != APPLICATION_ID or version < 1:
            raise StoreDamagedError(f"{self.name} is a SQLite database, but not a streampr monitor's")
        if version > SCHEMA_VERSION:
            raise StoreError(
                f"{self.name} has schema version {version}, and this release reads up to {SCHEMA_VERSION}: "
                "upgrade streampr"
            )
        return False

    def close(self) -> None:
        # The file goes first and its lock last.
        while self._connections:
            with suppress(sqlite3.Error):
                self._connections.pop(0).close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, Damage, FormatError, UnicodeDecodeError) as error:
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
        if any(words in text for words in ("unable to open", "readonly", "permission", "too big")):
            return StoreError(f"{self.name} cannot be used ({text}): check its and its folder's permissions")
        return StoreDamagedError(
            f"{self.name} is damaged or is not a streampr monitor's database ({text}): "
            "restore a backup, or replay the rows into a new file"
        )

    def _check_usable(self, write: bool) -> None:
        if not self._connections:
            raise StoreError(f"the monitor of {self.name} is closed")
        if self._process != os.getpid():
            raise StoreError(f"the monitor of {self.name} was inherited: open it after forking")
        if write and self.read_only:
            raise StoreError(f"{self.name} was opened with read_only=True")

    @contextmanager
    def transaction(self, write: bool) -> Iterator[None]:
        """All or nothing. One inside another is undone alone, and commits with the outermost."""
        self._check_usable(write)
        depth = self._depth
        with self._translated():
            if depth and not self._connection.in_transaction:
                raise StoreError(f"{self.name}: an earlier failure has undone this transaction")
            try:
                self._depth = depth + 1
                if not depth:
                    self._connection.rollback()  # in case Ctrl-C cut the last one's undoing short
                self.execute(f"SAVEPOINT s{depth}" if depth else "BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                if not self._connection.in_transaction:
                    raise StoreError(f"{self.name}: an earlier failure has undone this transaction")
                self.execute(f"RELEASE s{depth}" if depth else "COMMIT")
            except BaseException:
                self._undo(depth)
                raise
            finally:
                self._depth = depth

    def _undo(self, depth: int) -> None:
        with suppress(sqlite3.Error):
            if depth:
                self.execute(f"ROLLBACK TO s{depth}")
                self.execute(f"RELEASE s{depth}")
                return
        with suppress(sqlite3.Error):
            self._connection.rollback()

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    # Notes: small named values

    def put_note(self, kind: str, key: str, value: Any) -> None:
        self.execute(
            "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (kind, key) DO UPDATE SET data = excluded.data",
            (kind, key, seal(to_json(value), kind, key)),
        )

    def drop_note(self, kind: str, key: str) -> None:
        self.execute("DELETE FROM notes WHERE kind = ? AND key = ?", (kind, key))

    def note(self, kind: str, key: str) -> Any:
        data = self.value("SELECT data FROM notes WHERE kind = ? AND key = ?", kind, key)
        return None if data is None else json.loads(bytes(unseal(data, kind, key)))

    def notes(self, kind: str) -> dict[str, Any]:
        rows = self.execute("SELECT key, data FROM notes WHERE kind = ? ORDER BY key", (kind,))
        return {key: json.loads(bytes(unseal(data, kind, key))) for key, data in rows}

    # Logs: numbered records, of which the latest are kept

    def append_log(self, kind: str, record: dict[str, Any]) -> dict[str, Any]:
        number = (self.value("SELECT max(id) FROM logs WHERE kind = ?", kind) or 0) + 1
        record = {"id": number, **record}
        self.execute("INSERT INTO logs VALUES (?, ?, ?)", (kind, number, seal(to_json(record), kind, number)))
        self.execute("DELETE FROM logs WHERE kind = ? AND id <= ?", (kind, number - _LOG_LENGTH))
        return record

    def read_log(self, kind: str, after: int, limit: int, newest_first: bool = False) -> list[dict[str, Any]]:
        order = "DESC" if newest_first else "ASC"
        sql = f"SELECT id, data FROM logs WHERE kind = ? AND id > ? ORDER BY id {order} LIMIT ?"
        rows = self.execute(sql, (kind, after, limit))
        return [json.loads(bytes(unseal(data, kind, number))) for number, data in rows]

    # The whole file

    def size(self) -> int:
        return self.value("PRAGMA page_count") * self.value("PRAGMA page_size")

    def verify(self) -> None:
        verdict = self.value("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise Damage(" ".join(verdict.split()))
        for table, columns in (
            ("notes", "kind, key"),
            ("logs", "kind, id"),
            ("journal", "first_pane, last_pane, form"),
            ("parts", "cell, layout, form"),
            ("arrivals", "arrival, time"),
            ("panes", "model, pane"),
            ("batches", "model, id, last_pane"),
        ):
            for row in self.execute(f"SELECT data, {columns} FROM {table}"):
                unseal(*row)

    def backup(self, path: str | os.PathLike[str]) -> None:
        self._check_usable(write=False)
        target = os.path.abspath(os.fsdecode(path))
        if os.path.lexists(target):
            raise FileExistsError(f"{os.fsdecode(path)} exists already: a backup replaces no file")
        temporary = f"{target}.{os.urandom(4).hex()}.tmp"
        try:
            with closing(sqlite3.connect(temporary)) as copy:
                self._connection.backup(copy)
            os.replace(temporary, target)
        except sqlite3.Error as error:
            raise StoreError(f"{self.name} could not be copied to {os.fsdecode(path)}: {error}") from error
        finally:
            with suppress(OSError):
                os.unlink(temporary)
