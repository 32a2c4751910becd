"""Where a monitor keeps things: one protocol, its back ends, and the stored formats. All SQL is here."""

from . import formats
from .errors import Conflict, Damage, StoreDamagedError, StoreError, StoreFullError, StoreLockedError
from .opening import is_file, open_backend
from .protocol import Backend, Part, Session
from .sqlite import Sqlite
from .sqlite_tables import SqliteSession
from .waiting import NO_LABEL, NO_TIME, Found, LabelRows, Waiting

__all__ = [
    "NO_LABEL",
    "NO_TIME",
    "Backend",
    "Conflict",
    "Damage",
    "Found",
    "LabelRows",
    "Part",
    "Session",
    "Sqlite",
    "SqliteSession",
    "StoreDamagedError",
    "StoreError",
    "StoreFullError",
    "StoreLockedError",
    "Waiting",
    "formats",
    "is_file",
    "open_backend",
]
