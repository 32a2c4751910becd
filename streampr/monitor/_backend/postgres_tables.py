"""The tables of a PostgreSQL database, and its waiting rows.

An id's label and records share a row, so that a prediction and its label meet in one upsert, taken in the
order of the ids. It changes a row only if its last arrival is still the one that the writer looked up.
"""

from __future__ import annotations

import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .formats import DETAIL, DETAILED, SCHEMA_VERSION
from .protocol import SEALED, Session
from .waiting import Found, LabelRows, Waiting, read_numbers

_COLUMNS = {
    "notes": 'kind text COLLATE "C", key text COLLATE "C", data bytea NOT NULL, PRIMARY KEY (kind, key)',
    "logs": "kind text, id bigint, data bytea NOT NULL, PRIMARY KEY (kind, id)",
    # Writers may both add a pane: without a key, neither waits for the other.
    "panes": "model bigint, pane bigint, data bytea NOT NULL",
    "journal": "first_pane bigint, last_pane bigint, form bigint, data bytea NOT NULL",
    "parts": "cell bigint, layout bigint, form bigint, entries integer, data bytea NOT NULL",
    "arrivals": "arrival bigint PRIMARY KEY, time double precision NOT NULL, data bytea NOT NULL",
    "batches": 'model bigint, id text COLLATE "C", last_pane bigint, data bytea, PRIMARY KEY (model, id)',
    **{
        f"waiting_by_{kind}": f"""id {key} PRIMARY KEY, arrival bigint NOT NULL, previous bigint,
            mark smallint, records bytea, details bytea"""
        for kind, key in (("number", "bigint"), ("text", 'text COLLATE "C"'))
    },
}
OWN_TABLES = tuple(_COLUMNS)
SCHEMA = ";".join(
    [
        *(f"CREATE TABLE streampr_{table} ({columns})" for table, columns in _COLUMNS.items()),
        "CREATE INDEX ON streampr_parts (cell, entries)",
        "CREATE SEQUENCE streampr_arrival OWNED BY streampr_arrivals.arrival",
        # Compression would cost time and save little.
        *(f"ALTER TABLE streampr_{table} ALTER data SET STORAGE EXTERNAL" for table in SEALED),
        # Room on its page lets a label replace its row without touching the index. Statistics would keep ids.
        *(
            f"ALTER TABLE streampr_waiting_by_{kind} SET (fillfactor = 70), ALTER id SET STATISTICS 0"
            for kind in ("number", "text")
        ),
        "ALTER TABLE streampr_arrivals ALTER data SET STATISTICS 0",
        "ALTER TABLE streampr_logs ALTER data SET STATISTICS 0",
        f"CREATE TABLE streampr_version AS SELECT {SCHEMA_VERSION} AS version",
    ]
)
_TABLE = re.compile(rf"\b(FROM|INTO|UPDATE|COPY) ({'|'.join(OWN_TABLES)})\b")
_cursors = itertools.count()


def lock_key(name: str) -> int:
    """Above the gate's and the lanes'."""
    return zlib.crc32(name.encode()) >> 2 | 1 << 30


def _literal(numbers: list[int]) -> str:
    return "{" + json.dumps(numbers, separators=(",", ":"))[1:-1] + "}"


@lru_cache(maxsize=256)
def _spelt(sql: str) -> str:
    return _TABLE.sub(r"\1 streampr_\2", sql).replace("?", "%s")


class PostgresSession(Session):
    _PARTS_FOR_EACH = "unnest(?::bigint[]) AS value, LATERAL (SELECT * FROM parts WHERE {} OFFSET 0) AS parts"

    def __init__(
        self,
        connection: Any,
        space: int,
        translated: Callable[[], AbstractContextManager[None]],
        exclusive: bool,
        lane: int,
    ) -> None:
        self._connection, self._space, self._translated = connection, space, translated
        self.exclusive, self.lane = exclusive, lane

    def execute(self, sql: str, parameters: Any = ()) -> Any:
        return self._connection.execute(_spelt(sql), parameters, binary=True)

    def scan(self, sql: str, parameters: Any = ()) -> Iterator[Any]:
        with self._connection.cursor(f"scan_{next(_cursors)}", binary=True) as cursor:
            cursor.execute(_spelt(sql), parameters)
            count = 64
            while rows := cursor.fetchmany(count):
                yield from rows
                if len(rows) < count:
                    break
                size = sum(len(value) for row in rows for value in row if isinstance(value, bytes))
                count = min(4 * count, 4096, max(count * 4_000_000 // (size + 1), 16))

    def _listed(self, numbers: list[int]) -> str:
        return _literal(numbers)

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:  # in one round trip
            self.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows[0])
        elif rows:
            names = {
                "bigint": "int8",
                "integer": "int4",
                "double": "float8",
                "text": "text",
                "bytea": "bytea",
            }
            types = [names[word] for word in re.findall(rf" ({'|'.join(names)})\b", _COLUMNS[table])]
            with self._connection.cursor().copy(_spelt(f"COPY {table} FROM STDIN (FORMAT BINARY)")) as copy:
                copy.set_types(types)
                for row in rows:
                    copy.write_row(row)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        with self._translated(), self._connection.transaction():
            yield

    def lock(self, name: str, wait: bool = True) -> bool:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        return (
            self.exclusive
            or self.value(f"SELECT {function}(?::int, ?::int)", self._space, lock_key(name)) is not False
        )

    def take_journal(self) -> list[tuple[int, memoryview]]:
        return self._journal_records(self.execute("DELETE FROM journal RETURNING *"))

    def _new_arrival(self, after: int) -> int:
        return self.value("SELECT nextval('streampr_arrival')")

    def skip_arrivals(self, through: int) -> None:
        self.execute(
            "SELECT setval('streampr_arrival', greatest(nextval('streampr_arrival'), ?))", (through,)
        )

    def waiting(self, ids: NDArray[Any]) -> Waiting:
        return _PostgresWaiting(self, ids, np.zeros(len(ids), np.int64))

    def count_changed_after(self, arrival: int) -> int:
        sql = "SELECT count(*) FROM waiting_by_{} WHERE arrival > ?"
        return sum(self.value(sql.format(kind), arrival) for kind in ("number", "text"))

    def dump(self, table: str) -> Iterator[Any]:
        what, _, kind = table.partition("_by_")
        sql = {
            "predictions": f"SELECT id, arrival, records FROM waiting_by_{kind} WHERE records IS NOT NULL",
            "labels": f"SELECT id, 4 * arrival + mark, details FROM waiting_by_{kind} WHERE mark IS NOT NULL",
        }
        return self.scan(sql.get(what, f"SELECT * FROM {table}"))

    def clear(self) -> None:
        # Unlike TRUNCATE, this leaves readers their snapshots.
        for table in OWN_TABLES:
            self.execute(f"DELETE FROM {table}")

    def load(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        what, _, kind = table.partition("_by_")
        if not kind:
            self.insert(table, rows)
            return
        key = "text" if kind == "text" else "bigint"
        given = f"unnest(%b::{key}[], %b::bigint[], %b::bytea[]) AS g (id, n, data)"
        values = "n, 0, NULL, data, NULL" if what == "predictions" else "n >> 2, 0, n & 3, NULL, data"
        self.execute(
            f"""INSERT INTO waiting_by_{kind} AS w SELECT id, {values} FROM {given} ON CONFLICT (id) DO UPDATE
                SET arrival = greatest(w.arrival, excluded.arrival),
                mark = excluded.mark, details = excluded.details""",
            [list(column) for column in zip(*rows, strict=True)],
        )


class _PostgresWaiting(Waiting):
    def __init__(self, session: Session, ids: NDArray[Any], versions: NDArray[np.int64]) -> None:
        """``versions`` has each id's last arrival as it was looked up, or 0."""
        super().__init__(ids)
        self._session, self._versions, self._table = session, versions, f"waiting_by_{self._kind}"
        self._array = "?::text[]" if self._kind == "text" else "?::bigint[]"

    def _subset(self, chosen: NDArray[np.bool_]) -> Waiting:
        return _PostgresWaiting(self._session, self.ids[chosen], self._versions[chosen])

    @cached_property
    def _ids(self) -> str:
        """As an array's literal, which is JSON's but for the brackets and some escapes."""
        if "\\" not in self.json:
            return f"{{{self.json[1:-1]}}}"
        escaped = (key.replace("\\", "\\\\").replace('"', '\\"') for key in self.ids.tolist())
        return '{"' + '","'.join(escaped) + '"}'

    def _gather(self, columns: str) -> tuple[Any, ...]:
        """Over the rows of these ids, each with its ``place`` among them, counted from 1."""
        first, last = self.ids[[0, -1]].tolist()
        if self._kind == "number" and last - first < 4 * len(self.ids):
            # One walk along the index costs less than a descent for each id.
            places = np.zeros(last - first + 1, np.int32)
            places[self.ids - first] = np.arange(1, len(self.ids) + 1)
            rows = f"""(SELECT *, (?::int[])[id - ?::bigint + 1]::bigint AS place FROM {self._table}
                WHERE id BETWEEN ? AND ? OFFSET 0) AS found WHERE place > 0"""
            parameters: tuple[Any, ...] = _literal(places.tolist()), first, first, last
        else:
            # Ids that rise with time, as most do, are shown to be new by one probe.
            rows = f"""unnest({self._array}) WITH ORDINALITY AS given (key, place),
                LATERAL (SELECT * FROM {self._table} WHERE id = key OFFSET 0) AS found
                WHERE EXISTS (SELECT 1 FROM {self._table} WHERE id BETWEEN ? AND ?)"""
            parameters = self._ids, first, last
        return self._session.execute(f"SELECT {columns} FROM {rows}", parameters).fetchone()

    def look_up(self) -> Found:
        head = "place - 1 << 18 | (coalesce(length(records), 0) << 2) | coalesce(mark, 0)"
        columns = f"int8send({head}) || int8send(arrival)", "details", "records"
        gathered = self._gather(", ".join(f"string_agg({column}, '')" for column in columns))
        heads, details, records = (each or b"" for each in gathered)
        packed, arrivals = np.frombuffer(heads, ">i8").astype(np.int64).reshape(-1, 2).T
        self._versions[:] = 0
        self._versions[packed >> 18] = arrivals
        marks = (packed >> 18 << 2 | packed & 3)[packed & 3 > 0]
        return self._found(marks, details, packed >> 2, records)

    def _upsert(self, arrival: int, values: str, data: NDArray[Any], changes: str) -> NDArray[np.bool_]:
        versions = _literal(self._versions.tolist() if self._versions.any() else [])
        written = self._session.execute(
            f"""INSERT INTO {self._table} AS w SELECT id, ?, coalesce(version, 0), {values}
                FROM unnest({self._array}, ?::bigint[]) WITH ORDINALITY AS given (id, version, place)
                ON CONFLICT (id) DO UPDATE SET arrival = excluded.arrival, {changes}
                WHERE w.arrival = excluded.previous""",
            (arrival, data.tobytes(), self._ids, versions),
        ).rowcount
        mask = np.full(len(self.ids), written == len(self.ids))
        if 0 < written < len(self.ids):
            (places,) = self._gather(f"string_agg(place::text, ',') FILTER (WHERE arrival = {arrival})")
            mask[read_numbers(places) - 1] = True
        return mask

    def add_predictions(self, records: NDArray[Any], arrival: int) -> NDArray[np.bool_]:
        values = f"NULL, {_piece(records.nbytes // len(self.ids))}, NULL"
        return self._upsert(arrival, values, records, "records = coalesce(w.records, '') || excluded.records")

    def set_labels(self, labels: LabelRows, arrival: int) -> NDArray[np.bool_]:
        changes = "mark = excluded.mark, details = excluded.details"
        if (details := labels.details()) is not None:
            return self._upsert(arrival, f"{DETAILED}, NULL, {_piece(DETAIL.itemsize)}", details, changes)
        values = "1 + get_byte(?::bytea, place::int - 1), NULL, NULL"
        return self._upsert(arrival, values, labels.values.astype(np.uint8), changes)

    def count_changed_by(self, arrival: int) -> int:
        return self._gather(f"count(*) FILTER (WHERE arrival = {arrival})")[0]

    def expire(self, found: Found, through: int) -> int:
        gone = f"DELETE FROM {self._table} WHERE id = ANY ({self._array}) AND arrival <= ? RETURNING records"
        sql = f"WITH gone AS ({gone}) SELECT count(*) FROM gone WHERE records IS NULL"
        return self._session.value(sql, self._ids, through)

    def replace_records(self, records: list[bytes]) -> None:
        self._session.execute(
            f"""INSERT INTO {self._table} (id, arrival, records)
                SELECT id, 0, nullif(records, '')
                FROM unnest({self._array}, %b::bytea[]) AS given (id, records)
                ON CONFLICT (id) DO UPDATE SET records = excluded.records""",
            (self._ids, records),
        )
        sql = f"DELETE FROM {self._table} WHERE id = ANY ({self._array}) AND records IS NULL AND mark IS NULL"
        self._session.execute(sql, (self._ids,))

    def delete(self) -> None:
        self._session.execute(f"DELETE FROM {self._table} WHERE id = ANY ({self._array})", (self._ids,))


def _piece(size: int) -> str:
    return f"substring(?::bytea, (place::int - 1) * {size} + 1, {size})"
