"""What the monitor asks of a database: a ``Backend`` gives transactions, and a ``Session`` is one of them.

The statements here are the same in every database. A back end adds its connections, locks and waiting rows.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from .errors import StoreError
from .formats import ENTRY, FOLDED, from_json, seal, to_json, unseal
from .waiting import Waiting

_LOG_LENGTH = 10_000
#: The tables with checksums, and the columns that each covers beside ``data``.
SEALED = {
    "notes": "kind, key",
    "logs": "kind, id",
    "journal": "first_pane, last_pane, form",
    "parts": "cell, layout, form",
    "arrivals": "arrival, time",
    "panes": "model, pane",
    "batches": "model, id, last_pane",
}
#: Every table, as a SQLite file has them. That is also how rows go from one database to another.
TABLES = *SEALED, "predictions_by_number", "predictions_by_text", "labels_by_number", "labels_by_text"

#: A tile's key, the number of its binning, its form and its content.
Part = tuple[int, int, int, bytes | memoryview]


class Session(ABC):
    #: Whether no other transaction can be writing.
    exclusive = True
    #: A number that no other open writing transaction has.
    lane = 0
    #: A join of the table of parts with a list of numbers, each of which is called ``value``.
    _PARTS_FOR_EACH: str

    def lock(self, name: str, wait: bool = True) -> bool:
        """Keep other writers from this name until the transaction ends."""
        return True

    def scan(self, sql: str, parameters: Any = ()) -> Iterator[Any]:
        """Rows that may be too many for memory."""
        return self.execute(sql, parameters)

    @abstractmethod
    def _listed(self, numbers: list[int]) -> Any:
        """The parameter of ``_PARTS_FOR_EACH``."""

    @abstractmethod
    def execute(self, sql: str, parameters: Any = ()) -> Any:
        """A cursor. Only a back end calls it."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[Any]:
        """A transaction inside this one, which can be undone alone."""

    @abstractmethod
    def waiting(self, ids: NDArray[Any]) -> Waiting: ...

    @abstractmethod
    def count_changed_after(self, arrival: int) -> int: ...

    @abstractmethod
    def dump(self, table: str) -> Iterator[Any]:
        """The rows of one of ``TABLES``."""

    @abstractmethod
    def clear(self) -> None: ...

    def upgrade_tables(self) -> None:
        """From schema 1, if they are of that."""
        return None

    def load(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        self.insert(table, rows)

    def replace_with(self, source: Session) -> None:
        self.clear()
        for table in TABLES:
            rows = source.dump(table)
            while some := list(islice(rows, 100 if table in ("journal", "parts", "arrivals") else 20_000)):
                self.load(table, some)

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def verify(self) -> None:
        for table, columns in SEALED.items():
            for row in self.scan(f"SELECT data, {columns} FROM {table}"):
                unseal(*row)

    # Notes: small named values

    def put_note(self, kind: str, key: str, value: Any) -> None:
        self.execute(
            "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (kind, key) DO UPDATE SET data = excluded.data",
            (kind, key, seal(to_json(value), kind, key)),
        )

    def add_notes(self, kind: str, values: dict[str, Any]) -> None:
        """Under keys that are new."""
        self.insert("notes", [(kind, key, seal(to_json(value), kind, key)) for key, value in values.items()])

    def drop_note(self, kind: str, key: str) -> None:
        self.execute("DELETE FROM notes WHERE kind = ? AND key = ?", (kind, key))

    def note(self, kind: str, key: str) -> Any:
        data = self.value("SELECT data FROM notes WHERE kind = ? AND key = ?", kind, key)
        return None if data is None else from_json(data, kind, key)

    def notes(self, kind: str) -> dict[str, Any]:
        rows = self.execute("SELECT key, data FROM notes WHERE kind = ? ORDER BY key", (kind,))
        return {key: from_json(data, kind, key) for key, data in rows}

    def is_new(self) -> bool:
        return not self.value("SELECT 1 FROM notes LIMIT 1")

    # Logs: numbered records, of which the latest are kept

    def next_number(self, kind: str) -> int:
        last = self.value("SELECT max(id) FROM logs WHERE kind = ?", kind) or 0
        return max(last + 1, self.note("least number", kind) or 0)

    def append_log(self, kind: str, record: dict[str, Any]) -> dict[str, Any]:
        """Records become visible in the order of their numbers."""
        self.lock(f"log {kind}")
        self.put_record(kind, record := {"id": self.next_number(kind), **record})
        oldest = f"SELECT id FROM logs WHERE kind = ? ORDER BY id DESC LIMIT 1 OFFSET {_LOG_LENGTH}"
        self.execute(f"DELETE FROM logs WHERE kind = ? AND id <= ({oldest})", (kind, kind))
        return record

    def put_record(self, kind: str, record: dict[str, Any]) -> None:
        self.execute(
            "INSERT INTO logs VALUES (?, ?, ?) ON CONFLICT (kind, id) DO UPDATE SET data = excluded.data",
            (kind, record["id"], seal(to_json(record), kind, record["id"])),
        )

    def read_log(self, kind: str, after: int, limit: int, newest_first: bool = False) -> list[dict[str, Any]]:
        order = "DESC" if newest_first else "ASC"
        sql = f"SELECT id, data FROM logs WHERE kind = ? AND id > ? ORDER BY id {order} LIMIT ?"
        return [from_json(data, kind, number) for number, data in self.execute(sql, (kind, after, limit))]

    # Which panes have rows, and which batches have come

    def panes(self) -> Iterator[tuple[int, int]]:
        for model, pane, data in self.execute("SELECT model, pane, data FROM panes"):
            unseal(data, model, pane)
            yield model, pane

    def add_panes(self, model: int, panes: list[int]) -> None:
        self.insert("panes", [(model, pane, seal(b"", model, pane)) for pane in panes])

    def drop_panes(self, model: int, start: int, stop: int) -> None:
        self.execute("DELETE FROM panes WHERE model = ? AND pane >= ? AND pane < ?", (model, start, stop))

    def add_batch(self, model: int, name: str, first_pane: int, last_pane: int) -> bool:
        """False if it has come before."""
        row = model, name, last_pane, seal(to_json(first_pane), model, name, last_pane)
        sql = "INSERT INTO batches VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        return bool(self.execute(sql, row).rowcount)

    def drop_batches(self, model: int, start: int | None, stop: int) -> None:
        """Those that are known to lie wholly in these panes."""
        before = "FROM batches WHERE model = ? AND last_pane < ?"
        if start is None:
            self.execute(f"DELETE {before}", (model, stop))
            return
        for *row, data in self.execute(
            f"SELECT * {before} AND last_pane >= ?", (model, stop, start)
        ).fetchall():
            if unseal(data, *row) and from_json(data, *row) >= start:
                self.execute("DELETE FROM batches WHERE model = ? AND id = ?", row[:2])

    def expire_batches(self, horizon: int) -> None:
        self.execute("DELETE FROM batches WHERE last_pane < ?", (horizon,))

    # The journal, and the parts of tiles

    def append_journal(self, first_pane: int, last_pane: int, form: int, data: bytes) -> None:
        self.insert("journal", [(first_pane, last_pane, form, seal(data, first_pane, last_pane, form))])

    def journal(self, start: int, stop: int) -> list[tuple[int, memoryview]]:
        """The form and content of the records that may touch these panes."""
        rows = self.execute("SELECT * FROM journal WHERE last_pane >= ? AND first_pane < ?", (start, stop))
        return self._journal_records(rows)

    @staticmethod
    def _journal_records(rows: Iterable[Any]) -> list[tuple[int, memoryview]]:
        return [(head[2], unseal(data, *head)) for *head, data in rows]

    def take_journal(self) -> list[tuple[int, memoryview]]:
        records = self.journal(-(2**62), 2**62)
        self.execute("DELETE FROM journal")
        return records

    def add_parts(self, parts: Iterable[Part]) -> None:
        rows = [
            (tile, binning, form, 0 if form == FOLDED else len(data) // ENTRY[form].itemsize)
            + (seal(data, tile, binning, form),)
            for tile, binning, form, data in parts
        ]
        self.insert("parts", rows)

    def _in_ranges(self, columns: str, starts: list[int], width: int) -> tuple[str, Any]:
        rows = self._PARTS_FOR_EACH.format("cell >= value AND cell < value + ?")
        return f"SELECT {columns} FROM {rows}", (self._listed(starts), width)

    def parts(self, starts: list[int], width: int) -> Iterator[Part]:
        """Those of ``width`` tiles from each of the starts."""
        for tile, binning, form, data in self.scan(
            *self._in_ranges("cell, layout, form, data", starts, width)
        ):
            yield tile, binning, form, unseal(data, tile, binning, form)

    def tiles(self, starts: list[int], width: int) -> list[int]:
        return [tile for (tile,) in self.execute(*self._in_ranges("DISTINCT cell", starts, width))]

    def part_sizes(self, tiles: list[int]) -> dict[int, Sequence[int]]:
        """The number of parts and of loose entries, for those of the tiles that have any."""
        sql = f"SELECT cell, count(*), sum(entries) FROM {self._PARTS_FOR_EACH.format('cell = value')}"
        return {tile: sizes for tile, *sizes in self.execute(f"{sql} GROUP BY cell", (self._listed(tiles),))}

    def take_parts(self, tile: int) -> list[Part]:
        rows = self.execute("SELECT cell, layout, form, data FROM parts WHERE cell = ?", (tile,)).fetchall()
        self.execute("DELETE FROM parts WHERE cell = ?", (tile,))
        return [(tile, binning, form, unseal(data, tile, binning, form)) for _, binning, form, data in rows]

    def has_parts(self, start: int, stop: int) -> bool:
        return bool(self.value("SELECT 1 FROM parts WHERE cell >= ? AND cell < ? LIMIT 1", start, stop))

    def drop_parts(self, starts: list[int], width: int) -> None:
        found, parameters = self._in_ranges("cell", starts, width)
        self.execute(f"DELETE FROM parts WHERE cell IN ({found})", parameters)

    # The log of the calls that changed waiting rows

    def last_arrival(self) -> int:
        """0 if the log is empty."""
        return self.value("SELECT max(arrival) FROM arrivals") or 0

    def _new_arrival(self, after: int) -> int:
        return max(self.last_arrival(), after) + 1

    def skip_arrivals(self, through: int) -> None:
        """After rows have been loaded, make sure that no new arrival gets a number up to this."""
        return None

    def add_arrival(self, after: int, time: float, waiting: Waiting) -> int:
        """Returns its number, which is above ``after`` and above that of every arrival committed so far."""
        arrival = self._new_arrival(after)
        data = seal(waiting.json.encode(), arrival, float(time))
        self.execute("INSERT INTO arrivals VALUES (?, ?, ?)", (arrival, float(time), data))
        return arrival

    def rewrite_arrival(self, arrival: int, time: float, ids: list[Any]) -> None:
        data = seal(to_json(ids), arrival, time)
        self.execute("UPDATE arrivals SET data = ? WHERE arrival = ?", (data, arrival))

    def first_arrival_since(self, time: float) -> int | None:
        return self.value(
            "SELECT arrival FROM arrivals WHERE time >= ? ORDER BY arrival LIMIT 1", float(time)
        )

    def next_arrival_time(self, after: int) -> float | None:
        return self.value("SELECT time FROM arrivals WHERE arrival > ? ORDER BY arrival LIMIT 1", after)

    def arrivals(self, after: int) -> Iterator[tuple[int, float, list[Any]]]:
        """The number, time and ids of each, in order. The caller may write in between."""
        sql = "SELECT * FROM arrivals WHERE arrival > ? ORDER BY arrival LIMIT 16"
        while rows := self.execute(sql, (after,)).fetchall():
            for after, time, data in rows:
                yield after, time, from_json(data, after, time)

    def drop_arrivals(self, through: int) -> None:
        self.execute("DELETE FROM arrivals WHERE arrival <= ?", (through,))


class Backend(ABC):
    """A database. Any thread may use it, but only in the process that opened it."""

    #: Whether several transactions can write at once.
    is_shared = False

    def __init__(self, name: str, read_only: bool) -> None:
        self.name, self.read_only = name, read_only
        self._process, self._closed = os.getpid(), False

    def check_usable(self, write: bool) -> None:
        """It takes no lock, since in a forked child one may be held by a thread that is gone."""
        if self._process != os.getpid():
            raise StoreError(f"the monitor of {self.name} was inherited: open it after forking")
        if self._closed:
            raise StoreError(f"the monitor of {self.name} is closed")
        if write and self.read_only:
            raise StoreError(f"{self.name} was opened with read_only=True")

    def close(self) -> None:
        if self._process == os.getpid() and not self._closed:
            self._closed = True
            self._disconnect()

    @abstractmethod
    def _disconnect(self) -> None: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[Session]:
        """A snapshot."""

    @abstractmethod
    def writing(
        self, exclusive: bool = False, patience: float | None = None
    ) -> AbstractContextManager[Session]:
        """All or nothing, and on disk when it ends.

        Unless it is exclusive, others may write meanwhile, and it sees their commits. It raises ``Conflict``
        rather than wait for its turn for more than ``patience`` seconds.
        """

    @abstractmethod
    def compact(self) -> None:
        """Rewrite the tables, so that nothing deleted takes room or can be read."""

    def leads(self, name: str) -> bool:
        """True for one of the database's monitors at a time, until it resigns or ends."""
        return True

    def resign(self, name: str) -> None:
        return None

    @abstractmethod
    def is_small(self) -> bool:
        """Whether reading all of it takes a fraction of a second."""

    @abstractmethod
    def copy_to(self, path: str) -> None:
        """Write a snapshot to a new SQLite file."""
