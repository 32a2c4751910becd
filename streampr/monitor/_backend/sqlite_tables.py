"""The tables of a SQLite file, and its waiting rows: for each id its label, and a record for each model.

Whole-number ids and text ids have tables of their own, since SQLite finds the former twice as fast that way.
Labels lie apart from predictions: they come in any order, and a narrow table has fewer pages to rewrite.
Each call is one statement over a JSON list, since a Python tuple for each id would cost more than finding it.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Damage, StoreError
from .formats import RECORD, SCHEMA_VERSION, read_records
from .protocol import NO_LABEL, Found, Session, Waiting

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


class SqliteSession(Session):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Any = ()) -> Any:
        return self._connection.execute(sql, parameters)

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            self._connection.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)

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

    def part_sizes(self, tiles: list[int]) -> dict[int, Sequence[int]]:
        sql = "SELECT cell, count(*), sum(entries) FROM json_each(?) CROSS JOIN parts ON cell = value"
        return {tile: sizes for tile, *sizes in self.execute(f"{sql} GROUP BY cell", (json.dumps(tiles),))}

    def verify(self) -> None:
        if (verdict := self.value("PRAGMA integrity_check(1)")) != "ok":
            raise Damage(" ".join(verdict.split()))
        super().verify()


def _numbers(text: str | None) -> NDArray[np.int64]:
    return np.fromstring(text or "", np.int64, sep=",")


class _SqliteWaiting(Waiting):
    def __init__(self, session: Session, ids: NDArray[Any]) -> None:
        super().__init__(session, ids)
        self._execute = session.execute
        self._predictions, self._labels = f"predictions_by_{self._kind}", f"labels_by_{self._kind}"

    def _gather(self, columns: str, table: str) -> tuple[Any, ...]:
        # Ids that rise with time, as most do, are shown to be new by one probe.
        ends = self.ids[[0, -1]].tolist()
        any_there = self._session.value(f"SELECT 1 FROM {table} WHERE id BETWEEN ? AND ? LIMIT 1", *ends)
        sql = f"SELECT {columns} FROM json_each(?) CROSS JOIN {table} ON {table}.id = value"
        return self._execute(sql, (self.json if any_there else "[]",)).fetchall()[0]

    def look_up(self) -> Found:
        # An id's place and the size of its records, or its label, travel as one number.
        (marks,) = self._gather("group_concat((key << 2) | (mark & 3))", self._labels)
        sizes, digits = self._gather(
            "group_concat((key << 16) | length(records)), group_concat(hex(records), '')", self._predictions
        )
        records = read_records(bytes.fromhex(digits or ""))
        labels = np.full(len(self.ids), NO_LABEL, np.int8)
        marks, sizes = _numbers(marks), _numbers(sizes)
        labels[marks >> 2] = (marks & 3) - 1
        owners = np.repeat(sizes >> 16, (sizes & 0xFFFF) // RECORD.itemsize)
        if len(owners) != len(records) or not np.isin(marks & 3, (1, 2)).all():
            raise Damage("a waiting row is malformed")
        return Found(labels, records, owners)

    def add_predictions(self, records: NDArray[Any], arrival: int) -> None:
        size = records.nbytes // len(self.ids)
        self._execute(
            f"""INSERT INTO {self._predictions}
                SELECT value, ?, substr(?, key * {size} + 1, {size}) FROM json_each(?) WHERE true
                ON CONFLICT (id) DO UPDATE
                SET arrival = excluded.arrival, records = CAST(records || excluded.records AS BLOB)""",
            (arrival, records.tobytes(), self.json),
        )

    def set_labels(self, labels: NDArray[np.uint8], arrival: int) -> None:
        """A mark is four times the arrival, plus 1 or 2: no single damaged bit turns a label round."""
        self._execute(
            f"REPLACE INTO {self._labels} SELECT value, ? + (substr(?, key + 1, 1) = x'01') "
            "FROM json_each(?)",
            (4 * arrival + 1, labels.tobytes(), self.json),
        )

    def expire(self, found: Found, through: int) -> int:
        these = "id IN (SELECT value FROM json_each(:ids))"
        old_labels = f"DELETE FROM {self._labels} AS l WHERE {these} AND mark >> 2 <= :through"
        unscored = f"NOT EXISTS (SELECT 1 FROM {self._predictions} WHERE id = l.id)"
        parameters = {"ids": self.json, "through": through}
        labelled, scored, orphans = found.labels != NO_LABEL, found.is_scored, 0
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
