"""The tables of a SQLite file, and its waiting rows: for each id its label, and a record for each model.

Whole-number ids and text ids have tables of their own, since SQLite finds the former twice as fast that way.
Labels lie apart from predictions: they come in any order, and a narrow table has fewer pages to rewrite.
A look-up is one statement over a JSON list, since a Python tuple for each id costs more than finding it.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Damage, StoreError
from .formats import DETAILED, SCHEMA_VERSION
from .protocol import TABLES, Session
from .waiting import Found, LabelRows, Waiting, read_numbers

APPLICATION_ID = 0x5350_524D  # "SPRM"
SCHEMA = f"""
BEGIN;
CREATE TABLE notes (kind TEXT, key TEXT, data BLOB NOT NULL, UNIQUE (kind, key));
CREATE TABLE logs (kind TEXT, id INTEGER, data BLOB NOT NULL, UNIQUE (kind, id));
CREATE TABLE panes (model INTEGER, pane INTEGER, data BLOB, PRIMARY KEY (model, pane)) WITHOUT ROWID;
CREATE TABLE journal (first_pane INTEGER, last_pane INTEGER, form INTEGER, data BLOB NOT NULL);
CREATE TABLE parts (cell INTEGER, layout INTEGER, form INTEGER, entries INTEGER, data BLOB NOT NULL);
CREATE INDEX parts_by_cell ON parts (cell, entries);
CREATE TABLE predictions_by_number (id INTEGER PRIMARY KEY, arrival INTEGER, records BLOB NOT NULL);
CREATE TABLE predictions_by_text (id TEXT PRIMARY KEY, arrival INTEGER, records BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE labels_by_number (id INTEGER PRIMARY KEY, mark INTEGER NOT NULL, details BLOB);
CREATE TABLE labels_by_text (id TEXT PRIMARY KEY, mark INTEGER NOT NULL, details BLOB) WITHOUT ROWID;
CREATE TABLE arrivals (arrival INTEGER PRIMARY KEY, time REAL NOT NULL, data BLOB NOT NULL);
CREATE TABLE batches (
    model INTEGER, id TEXT, last_pane INTEGER, data BLOB, PRIMARY KEY (model, id)
) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_APPEND = "records = CAST(records || excluded.records AS BLOB)"
#: Before version 3.32 a statement takes 999 values.
_ROWS_A_STATEMENT = 250


class SqliteSession(Session):
    _PARTS_FOR_EACH = "json_each(?) CROSS JOIN parts ON {}"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Any = ()) -> Any:
        return self._connection.execute(sql, parameters)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            self.execute_many(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)

    def changes(self) -> int:
        """The rows that the connection has written so far."""
        return self._connection.total_changes

    def _listed(self, numbers: list[int]) -> str:
        return json.dumps(numbers)

    def dump(self, table: str) -> Iterator[Any]:
        return self.execute(f"SELECT * FROM {table}")

    def clear(self) -> None:
        for table in TABLES:
            self.execute(f"DELETE FROM {table}")

    def _check_open(self) -> None:
        if not self._connection.in_transaction:
            raise StoreError("an earlier failure has undone this transaction")

    @contextmanager
    def begun(self, mode: str) -> Iterator[Session]:
        try:
            self._connection.rollback()  # in case Ctrl-C cut the last one's undoing short
            self.execute(f"BEGIN {mode}")
            yield self
            self._check_open()
            self.execute("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self._check_open()
        self.execute("SAVEPOINT call")
        try:
            yield
            self._check_open()
            self.execute("RELEASE call")
        except BaseException:
            try:
                self.execute("ROLLBACK TO call")
                self.execute("RELEASE call")
            except sqlite3.Error:
                self._connection.rollback()
            raise

    def waiting(self, ids: NDArray[Any]) -> Waiting:
        return _SqliteWaiting(self, ids)

    def count_changed_after(self, arrival: int) -> int:
        tables = "predictions_by_{} WHERE arrival > ?", "labels_by_{} WHERE mark >> 2 > ?"
        chosen = (table.format(kind) for table in tables for kind in ("number", "text"))
        return sum(self.value(f"SELECT count(*) FROM {rows}", arrival) for rows in chosen)

    def upgrade_tables(self) -> None:
        if self.value("PRAGMA user_version") == 1:
            for kind in ("number", "text"):
                self.execute(f"ALTER TABLE labels_by_{kind} ADD COLUMN details BLOB")
            self.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def respell(self, pairs: list[tuple[str, str]]) -> None:
        """Move what waits under the first text id of each pair to the second, beside what that has."""
        for table, columns, merged in (
            ("labels_by_text", "mark, details", "mark = max(mark, excluded.mark)"),
            (
                "predictions_by_text",
                "arrival, records",
                f"arrival = max(arrival, excluded.arrival), {_APPEND}",
            ),
        ):
            sql = f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE id = ?"
            moves = [(new, old) for old, new in pairs]
            self.execute_many(f"{sql} ON CONFLICT (id) DO UPDATE SET {merged}", moves)
            self.execute_many(f"DELETE FROM {table} WHERE id = ?", [pair[:1] for pair in pairs])

    def verify(self) -> None:
        if (verdict := self.value("PRAGMA integrity_check(1)")) != "ok":
            raise Damage(" ".join(verdict.split()))
        super().verify()


def _blobs(records: NDArray[Any], rows: int) -> list[Any]:
    """For bytes, unlike a bytearray, sqlite3 would first look for an adapter."""
    return list(map(bytearray, records.view(f"V{records.nbytes // rows}").tolist()))


class _SqliteWaiting(Waiting):
    def __init__(self, session: SqliteSession, ids: NDArray[Any], lacking: Collection[str] = ()) -> None:
        """``lacking`` are the tables that are known to hold none of these ids."""
        super().__init__(ids)
        self._lacking = lacking
        self._session, self._execute = session, session.execute
        self._predictions, self._labels = f"predictions_by_{self._kind}", f"labels_by_{self._kind}"

    def _subset(self, chosen: NDArray[np.bool_]) -> Waiting:
        return _SqliteWaiting(self._session, self.ids[chosen], self._lacking)

    def _gather(self, columns: str, table: str) -> tuple[Any, ...]:
        # Ids that rise with time, as most do, are shown to be new by one probe.
        ends = self.ids[[0, -1]].tolist()
        any_there = self._session.value(f"SELECT 1 FROM {table} WHERE id BETWEEN ? AND ? LIMIT 1", *ends)
        sql = f"SELECT {columns} FROM json_each(?) CROSS JOIN {table} ON {table}.id = value"
        return self._execute(sql, (self.json if any_there else "[]",)).fetchall()[0]

    def look_up(self) -> Found:
        # An id's place and the size of its records, or its label, travel as one number.
        mark = "group_concat((key << 2) | (mark & 3))"
        marks, details = read_numbers(*self._gather(mark, self._labels)), ""
        if (marks & 3 == DETAILED).any():  # which is never so in schema 1, where the column is missing
            text, details = self._gather(f"{mark}, group_concat(hex(details), '')", self._labels)
            marks = read_numbers(text)
        sizes, digits = self._gather(
            "group_concat((key << 16) | length(records)), group_concat(hex(records), '')", self._predictions
        )
        self._lacking = [self._labels] * (not len(marks)) + [self._predictions] * (not sizes)
        return self._found(marks, bytes.fromhex(details), read_numbers(sizes), bytes.fromhex(digits or ""))

    def _write(self, table: str, row: str, columns: list[list[Any]], changes: str) -> NDArray[np.bool_]:
        """``row`` has a parameter for the id and for each column. ``changes`` are for ids that are there.

        SQLite first copies every page that a statement changes to a temporary file, unless the statement
        cannot fail: it calls no function, and ignores conflicts.
        """
        tail = "" if table in self._lacking else f"ON CONFLICT (id) DO UPDATE SET {changes}"
        width = 1 + len(columns)
        values: list[Any] = [None] * (width * len(self.ids))
        for place, column in enumerate([self.ids.tolist(), *columns]):
            values[place::width] = column
        start = 0
        for rows in (_ROWS_A_STATEMENT, 10, 1):  # few sizes, so that each is compiled once
            size = rows * width
            if starts := range(start, len(values) - size + 1, size):
                sql = f"INSERT OR IGNORE INTO {table} VALUES {', '.join([row] * rows)} {tail}"
                self._session.execute_many(sql, [values[at : at + size] for at in starts])
                start = starts[-1] + size
        self._lacking = ()
        return np.ones(len(self.ids), bool)

    def add_predictions(self, records: NDArray[Any], arrival: int) -> NDArray[np.bool_]:
        columns = [[arrival] * len(self.ids), _blobs(records, len(self.ids))]
        return self._write(self._predictions, "(?, ?, ?)", columns, f"arrival = excluded.arrival, {_APPEND}")

    def set_labels(self, labels: LabelRows, arrival: int) -> NDArray[np.bool_]:
        """Here a mark also holds four times the arrival."""
        changes, rows = "mark = excluded.mark, details = excluded.details", len(self.ids)
        if (details := labels.details()) is None:
            marks = labels.values.astype(np.int64) + (4 * arrival + 1)
            return self._write(self._labels, "(?, ?, NULL)", [marks.tolist()], changes)
        columns = [[4 * arrival + DETAILED] * rows, _blobs(details, rows)]
        return self._write(self._labels, "(?, ?, ?)", columns, changes)

    def replace_records(self, records: list[bytes]) -> None:
        pairs = list(zip(records, self.ids.tolist(), strict=True))
        rows = f"FROM {self._predictions} WHERE id = ?"
        many, emptied = self._session.execute_many, [(key,) for data, key in pairs if not data]
        many(f"UPDATE {self._predictions} SET records = ? WHERE id = ?", [pair for pair in pairs if pair[0]])
        # A label that stays alone must last as long as the log names its id.
        later = f"max(mark, 4 * (SELECT arrival {rows}) + (mark & 3))"
        many(f"UPDATE {self._labels} SET mark = {later} WHERE id = ?", [key * 2 for key in emptied])
        many(f"DELETE {rows}", emptied)

    def delete(self) -> None:
        for table in (self._predictions, self._labels):
            self._execute(f"DELETE FROM {table} WHERE id IN (SELECT value FROM json_each(?))", (self.json,))

    def expire(self, found: Found, through: int) -> int:
        these = "id IN (SELECT value FROM json_each(:ids))"
        old_labels = f"DELETE FROM {self._labels} AS l WHERE {these} AND mark >> 2 <= :through"
        unscored = f"NOT EXISTS (SELECT 1 FROM {self._predictions} WHERE id = l.id)"
        parameters = {"ids": self.json, "through": through}
        labelled, scored, orphans = found.is_labelled, found.is_scored, 0
        if (labelled & ~scored).any():
            orphans = self._execute(f"{old_labels} AND {unscored}", parameters).rowcount
        self._execute(
            f"""DELETE FROM {self._predictions} AS p WHERE {these} AND arrival <= :through
                AND NOT EXISTS (SELECT 1 FROM {self._labels} WHERE id = p.id AND mark >> 2 > :through)""",
            parameters,
        )
        if (labelled & scored).any():
            self._execute(f"{old_labels} AND {unscored}", parameters)
        return orphans

    def count_changed_by(self, arrival: int) -> int:
        (predictions,) = self._gather(f"total(arrival = {arrival})", self._predictions)
        return int(predictions + self._gather(f"total(mark >> 2 = {arrival})", self._labels)[0])
