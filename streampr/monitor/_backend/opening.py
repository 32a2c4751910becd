"""Which back end a name means."""

from __future__ import annotations

import os
import re

from ..._errors import InputValueError
from .protocol import Backend
from .sqlite import Sqlite

# SQLAlchemy names a driver, and pathlib leaves one slash of two.
_POSTGRES = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://?", re.IGNORECASE)


def is_file(name: str | os.PathLike[str] | None) -> bool:
    return name is not None and not _POSTGRES.match(os.fsdecode(name))


def open_backend(name: str | os.PathLike[str] | None, read_only: bool) -> Backend:
    text = "" if name is None else os.fsdecode(name)
    if scheme := _POSTGRES.match(text):
        from .postgres import Postgres

        return Postgres("postgresql://" + text[scheme.end() :].strip(), read_only)
    if re.search(r"^[\w+]{2,}://|\bpassword=", text):  # and so must not be shown
        raise InputValueError("the database must be a file's name, or a URL that begins with postgresql://")
    return Sqlite(name, read_only)
