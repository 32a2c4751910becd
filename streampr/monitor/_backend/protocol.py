"""What the monitor asks of a database: a ``Backend`` gives transactions, and a ``Session`` is one of them.

The statements here are the same in every database. A back end adds its connections, locks and waiting rows.
"""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import StoreError
from .formats import ENTRY, FOLDED, STAMP_BITS, from_json, seal, to_json, unseal

NO_LABEL = 2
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

#: A tile's key, the number of its binning, its form and its content.
Part = tuple[int, int, int, bytes | memoryview]


class Found(NamedTuple):
    labels: NDArray[np.int8]  # for each id: 0, 1 or NO_LABEL
    records: NDArray[Any]
    owners: NDArray[np.int64]  # for each record, the place of its id

    @property
    def arrivals(self) -> NDArray[np.int64]:
        return (self.records["stamp"] & STAMP_BITS).astype(np.int64) >> 2

    @property
    def dtypes(self) -> NDArray[np.uint8]:
        return self.records["stamp"].astype(np.uint8) & np.uint8(3)

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        """For each id, whether any model has scored it."""
        return np.bincount(self.owners, minlength=len(self.labels)) > 0


class Waiting(ABC):
    """The rows of some distinct ids in ascending order, which are all numbers or all text."""

    def __init__(self, session: Session, ids: NDArray[Any]) -> None:
        self._session, self.ids = session, ids
        self._kind = "text" if ids.dtype == object else "number"

    @cached_property
    def json(self) -> str:
        return json.dumps(self.ids.tolist(), separators=(",", ":"), ensure_ascii=False, check_circular=False)

    def only(self, chosen: NDArray[np.bool_]) -> Waiting:
        return self if chosen.all() else self._session.waiting(self.ids[chosen])

    @abstractmethod
    def look_up(self) -> Found: ...

    @abstractmethod
    def add_predictions(self, records: NDArray[Any], arrival: int) -> None: ...

    @abstractmethod
    def set_labels(self, labels: NDArray[np.uint8], arrival: int) -> None: ...

    @abstractmethod
    def expire(self, found: Found, through: int) -> int:
        """Delete the ids that no arrival after ``through`` has changed. Returns the orphans among them."""

    @abstractmethod
    def count_changed_by(self, arrival: int) -> int: ...


class Session(ABC):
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
    def part_sizes(self, tiles: list[int]) -> dict[int, Sequence[int]]:
        """The number of parts and of loose entries, for those of the tiles that have any."""

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def verify(self) -> None:
        for table, columns in SEALED.items():
            for row in self.execute(f"SELECT data, {columns} FROM {table}"):
                unseal(*row)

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
        return None if data is None else from_json(data, kind, key)

    def notes(self, kind: str) -> dict[str, Any]:
        rows = self.execute("SELECT key, data FROM notes WHERE kind = ? ORDER BY key", (kind,))
        return {key: from_json(data, kind, key) for key, data in rows}

    def is_new(self) -> bool:
        return not self.value("SELECT 1 FROM notes LIMIT 1")

    # Logs: numbered records, of which the latest are kept

    def append_log(self, kind: str, record: dict[str, Any]) -> dict[str, Any]:
        number = (self.value("SELECT max(id) FROM logs WHERE kind = ?", kind) or 0) + 1
        record = {"id": number, **record}
        self.insert("logs", [(kind, number, seal(to_json(record), kind, number))])
        self.execute("DELETE FROM logs WHERE kind = ? AND id <= ?", (kind, number - _LOG_LENGTH))
        return record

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

    def add_batch(self, model: int, name: str, last_pane: int) -> bool:
        """False if it has come before."""
        row = model, name, last_pane, seal(b"", model, name, last_pane)
        return bool(
            self.execute("INSERT INTO batches VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row).rowcount
        )

    def expire_batches(self, horizon: int) -> None:
        self.execute("DELETE FROM batches WHERE last_pane < ?", (horizon,))

    # The journal, and the parts of tiles

    def append_journal(self, first_pane: int, last_pane: int, form: int, data: bytes) -> None:
        self.insert("journal", [(first_pane, last_pane, form, seal(data, first_pane, last_pane, form))])

    def journal(self, start: int, stop: int) -> list[tuple[int, memoryview]]:
        """The form and content of the records that may touch these panes."""
        rows = self.execute("SELECT * FROM journal WHERE last_pane >= ? AND first_pane < ?", (start, stop))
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

    def parts(self, start: int, stop: int) -> Iterator[Part]:
        sql = "SELECT cell, layout, form, data FROM parts WHERE cell >= ? AND cell < ?"
        for tile, binning, form, data in self.execute(sql, (start, stop)):
            yield tile, binning, form, unseal(data, tile, binning, form)

    def take_parts(self, tile: int, binning: int, form: int) -> list[memoryview]:
        head, alike = (tile, binning, form), "FROM parts WHERE cell = ? AND layout = ? AND form = ?"
        pieces = [unseal(data, *head) for (data,) in self.execute(f"SELECT data {alike}", head)]
        self.execute(f"DELETE {alike}", head)
        return pieces

    def has_parts(self, start: int, stop: int) -> bool:
        return bool(self.value("SELECT 1 FROM parts WHERE cell >= ? AND cell < ? LIMIT 1", start, stop))

    def drop_parts(self, start: int, stop: int) -> None:
        self.execute("DELETE FROM parts WHERE cell >= ? AND cell < ?", (start, stop))

    # The log of the calls that changed waiting rows

    def add_arrival(self, arrival: int, time: float, waiting: Waiting) -> None:
        self.insert("arrivals", [(arrival, time, seal(waiting.json.encode(), arrival, float(time)))])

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
    def writing(self) -> AbstractContextManager[Session]:
        """All or nothing, and on disk when it ends."""

    @abstractmethod
    def is_small(self) -> bool:
        """Whether reading all of it takes a fraction of a second."""

    @abstractmethod
    def copy_to(self, path: str) -> None:
        """Write a snapshot to a new SQLite file."""
