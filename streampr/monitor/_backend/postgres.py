"""A PostgreSQL database: connections, transactions of several writers, and what its failures mean.

Every writing transaction holds one advisory lock, the *gate*: shared, or else exclusively. It also holds the
lowest *lane* that is free. No message here has the password in it, nor any exception that it is chained to.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..._errors import InputValueError
from ..._histogram import FormatError
from ..._optional import needs
from .errors import Conflict, Damage, StoreDamagedError, StoreError, StoreFullError
from .formats import SCHEMA_VERSION
from .postgres_tables import OWN_TABLES, SCHEMA, PostgresSession, lock_key
from .protocol import Backend, Session
from .sqlite import Sqlite

with needs("a monitor on PostgreSQL", extra="postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

#: The most connections that one monitor reads on, and as many that it writes on.
_CONNECTIONS = 8
_DEFAULTS = {"connect_timeout": 10, "application_name": "streampr", "keepalives_idle": 30}
# Every statement here has an index to follow, but a fast-growing table's statistics say otherwise.
_SET_UP = """SET jit = off; SET enable_seqscan = off; SET enable_mergejoin = off; SET enable_hashjoin = off;
    SET enable_bitmapscan = off; SET tcp_keepalives_idle = 30; SET extra_float_digits = 3"""
_FREE_LANE = "SELECT n FROM generate_series(1, 1000) n WHERE pg_try_advisory_xact_lock({}, n) LIMIT 1"


def _parameters(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        # An unescaped password would be taken for these, and shown.
        if "@" not in "".join(str(given.get(name, "")) for name in ("host", "port", "dbname")):
            return given
    raise InputValueError(
        "the database's URL cannot be read: write postgresql://user:password@host:port/database, "
        "with special characters escaped (%40 for @, %2F for /, %25 for %)"
    )


class Postgres(Backend):
    is_shared = True

    def __init__(self, url: str, read_only: bool) -> None:
        given = _parameters(url)
        user, host, port, database = (given.get(name) for name in ("user", "host", "port", "dbname"))
        place = f"{user}@" * bool(user) + (host or "") + f":{port}" * bool(port)
        super().__init__(f"postgresql://{place}/{database or ''}", read_only)
        self._given = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        self._idle: list[psycopg.Connection[Any]] = []
        self._room = {write: threading.Semaphore(_CONNECTIONS) for write in (False, True)}
        self._leading: dict[str, psycopg.Connection[Any]] = {}
        self._leading_lock = threading.Lock()
        try:
            with self._connection(False, "BEGIN ISOLATION LEVEL READ COMMITTED") as (connection, _):
                self._space = self._find_tables(connection)
        except BaseException:
            self.close()
            raise

    def _find_tables(self, connection: psycopg.Connection[Any]) -> int:
        """Make them if they are missing. Returns a number that keeps this monitor's locks from another's."""

        def value(sql: str) -> Any:
            return (connection.execute(sql).fetchone() or [None])[0]

        if value("SHOW server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{self.name} must have the encoding UTF8")
        connection.execute(f"SELECT pg_advisory_xact_lock({lock_key('schema')})")
        find = """SELECT oid::int FROM pg_class WHERE relname = 'streampr_version'
            AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"""
        if value(find) is None:
            if self.read_only:
                raise StoreError(f"{self.name} holds no monitor")
            connection.execute(SCHEMA)
        if (version := value("SELECT version FROM streampr_version")) != SCHEMA_VERSION:
            raise StoreError(
                f"{self.name} has schema version {version}, and this release reads {SCHEMA_VERSION}: "
                "upgrade streampr"
            )
        return value(find)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._given)
        connection.execute(_SET_UP)
        return connection

    def _disconnect(self) -> None:
        for connection in (*self._idle, *self._leading.values()):
            connection.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, Damage, FormatError) as error:
            explained = self._explain(error)
        else:
            return
        try:
            raise explained
        finally:
            explained.__context__ = None  # psycopg's errors keep the connection, with its parameters

    def _explain(self, error: Exception) -> StoreError:
        text, state = " ".join(str(error).split()), getattr(error, "sqlstate", None) or ""
        for secret in filter(None, map(self._given.get, ("password", "sslpassword"))):
            text = text.replace(str(secret), "***")
        if not isinstance(error, psycopg.Error) or state.startswith("XX"):
            return StoreDamagedError(f"{self.name} is damaged ({text}): restore a backup")
        if state in ("40P01", "40001", "55P03"):
            return Conflict(f"{self.name} undid this call in favour of another ({text}): repeat it")
        if state == "53100":
            return StoreFullError(f"{self.name}: the disk is full ({text}). Make room, then repeat the call")
        return StoreError(
            f"{self.name} cannot be used ({text}). If the connection was lost, the call may have been "
            "counted or not: repeating it is safe with ids or a batch_id"
        )

    def _begin(self, sql: str) -> tuple[psycopg.Connection[Any], psycopg.Cursor[Any]]:
        """On a connection that lives. An idle one may have ended with a restart of the server."""
        while True:
            try:
                connection, is_new = self._idle.pop(), False
            except IndexError:
                connection, is_new = self._connect(), True
            try:
                return connection, connection.execute(sql, prepare=False)
            except BaseException:
                was_lost = connection.broken
                connection.close()
                if is_new or not was_lost:
                    raise

    @contextmanager
    def _connection(self, write: bool, begin: str, patience: float | None = None) -> Iterator[Any]:
        """A connection, and the result of the last statement of ``begin``."""
        self.check_usable(write)
        if not self._room[write].acquire(timeout=patience):
            raise Conflict(f"{self.name} is being written to")
        try:
            with self._translated():
                connection, cursor = self._begin(begin)
                try:
                    while cursor.nextset():
                        pass
                    yield connection, cursor
                    if connection.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
                        raise StoreError("an earlier failure has undone this transaction")
                    connection.commit()
                except BaseException:
                    try:
                        connection.rollback()
                    except psycopg.Error:
                        connection.close()
                    raise
                finally:
                    is_idle = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
                    self._idle.append(connection) if is_idle and not self._closed else connection.close()
        finally:
            self._room[write].release()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._connection(False, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as (connection, _):
            yield PostgresSession(connection, self._space, self._translated, exclusive=False, lane=0)

    @contextmanager
    def writing(self, exclusive: bool = False, patience: float | None = None) -> Iterator[Session]:
        gate = f"SELECT pg_advisory_xact_lock{'' if exclusive else '_shared'}({self._space}, 0)"
        if patience is not None:
            limit = max(int(patience * 1000), 1)
            gate = f"SET LOCAL lock_timeout = {limit}; {gate}; SET LOCAL lock_timeout TO DEFAULT"
        begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {gate}; {_FREE_LANE.format(self._space)}"
        with self._connection(True, begin, patience) as (connection, cursor):
            yield PostgresSession(connection, self._space, self._translated, exclusive, cursor.fetchone()[0])

    def compact(self) -> None:
        # Rows that an older snapshot can still see would be copied along.
        oldest = """SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid()
            AND backend_type = 'client backend' AND age(backend_xmin) >= age(%s::xid)"""
        with self._connection(True, "SELECT pg_current_xact_id()::xid::text") as (connection, cursor):
            present = cursor.fetchone()
            for _ in range(300):
                if not connection.execute(oldest, present).fetchone()[0]:
                    break
                connection.execute("SELECT pg_sleep(0.1)")
            else:
                raise StoreError(f"a long transaction keeps old rows of {self.name} in use: repeat compact()")
            for table in OWN_TABLES:
                connection.execute(f"VACUUM FULL streampr_{table}", prepare=False)

    def leads(self, name: str) -> bool:
        """The lock is a connection's own, and so ends with it."""
        self.check_usable(write=True)
        with self._leading_lock, self._translated():
            if name in self._leading:
                with suppress(psycopg.Error):
                    return bool(self._leading[name].execute("SELECT 1"))
                self._leading.pop(name).close()
            connection, cursor = self._begin(
                f"SELECT pg_try_advisory_lock({self._space}, {lock_key('leads ' + name)})"
            )
            if cursor.fetchone() == (True,):
                self._leading[name] = connection
            else:
                self._idle.append(connection)
            return name in self._leading

    def resign(self, name: str) -> None:
        with self._leading_lock:
            if connection := self._leading.pop(name, None):
                with suppress(psycopg.Error):
                    connection.execute("SELECT pg_advisory_unlock_all()")
                connection.close()

    def is_small(self) -> bool:
        return False

    def copy_to(self, path: str) -> None:
        copy = Sqlite(path, read_only=False)
        try:
            with self.reading() as source, copy.writing() as target:
                target.replace_with(source)
        finally:
            copy.close()
            os.unlink(f"{path}-lock")
