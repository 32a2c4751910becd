"""Joins predictions to labels by id, in any order and beyond memory.

The checked rows of each side go to a temporary file, and DuckDB brings together those of each id.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from .._optional import needs
from . import arrow, spelling
from .columns import FileColumn
from .reader import Chunk, FileReader

_MATCHED, _NO_LABEL, _NO_SCORE, _TWO_SCORES, _TWO_LABELS = range(5)
_JOIN = f"""
    SELECT CASE WHEN s.twice THEN {_TWO_SCORES} WHEN l.twice THEN {_TWO_LABELS}
        WHEN l.id IS NULL THEN {_NO_LABEL} WHEN s.id IS NULL THEN {_NO_SCORE} ELSE {_MATCHED} END AS fate,
        CASE WHEN fate <> {_MATCHED} THEN coalesce(s.id, l.id) END AS stray, {{columns}}
    FROM {{scores}} AS s FULL JOIN {{labels}} AS l ON s.id = l.id
"""
_BATCH_ROWS, _MOST_HASHES = 1 << 16, 1 << 24
_PLAIN = {"compression": "none", "use_dictionary": False, "write_statistics": False}


class Side(NamedTuple):
    reader: FileReader
    key: FileColumn
    columns: Sequence[FileColumn]


def _spool(side: Side, names: dict[FileColumn, str], path: str) -> dict[FileColumn, Any]:
    """Returns each column's dtype. Floats are stored widened, as files may differ."""
    from pyarrow.parquet import ParquetWriter

    dtypes: dict[FileColumn, Any] = {}
    with ExitStack() as stack:
        writer = None
        for chunk in filter(len, side.reader.read([*side.columns, side.key])):
            arrays = {"id": chunk[side.key]}
            for column in side.columns:
                if isinstance(cells := chunk[column], np.ndarray):
                    dtypes[column] = np.result_type(dtypes.get(column, cells.dtype), cells.dtype)
                    cells = arrow.from_numpy(cells.astype(float) if cells.dtype.kind == "f" else cells)
                arrays[names[column]] = cells
            batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
            writer = writer or stack.enter_context(ParquetWriter(path, batch.schema, **_PLAIN))
            writer.write_batch(batch)
    return dtypes


def _is_unique(engine: Any, file: str, rows: int) -> bool:
    """Whether sorted hashes show that no id comes twice, which takes a tenth of the time of grouping."""
    if rows > _MOST_HASHES:
        return False
    hashes, at = np.empty(rows, np.uint64), 0
    for batch in engine.sql(f"SELECT hash(id) FROM {file}").to_arrow_reader(_BATCH_ROWS):
        hashes[at : (at := at + len(batch))] = arrow.values(batch[0])
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())


def _once(engine: Any, path: str, rows: int, columns: list[str], keys: str, twice: str) -> str:
    """SQL for one row of each key, which says whether the others make it ambiguous."""
    file = "read_parquet('{}')".format(path.replace("'", "''"))
    if _is_unique(engine, file, rows):
        return f"(SELECT *, false AS twice FROM {file})"
    values = ", ".join(f"min({name}) AS {name}" for name in columns if name not in keys.split())
    return f"(SELECT {keys}, {values}, {twice} AS twice FROM {file} GROUP BY {keys})"


@contextmanager
def _engine(folder: str, memory: int) -> Iterator[Any]:
    import duckdb

    config: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 2}
    config |= {"temp_directory": folder, "memory_limit": f"{memory}B", "preserve_insertion_order": False}
    try:
        with duckdb.connect(config=config) as engine:
            yield engine
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(f"the join ran out of room in {tempfile.gettempdir()} or in memory: {error}") from None


def join(scores: Side, labels: Side, group: FileColumn | None, unmatched: dict[str, int]) -> Generator[Chunk]:
    """The rows that are on both sides; ``unmatched`` gets the counts of the others.

    A label may come again if it is the same. An id may be scored once in each ``group``.
    """
    with needs("--labels", extra="cli"):
        import duckdb  # noqa: F401
    import pyarrow.compute as pc

    names = {column: f"c{number}" for number, column in enumerate([*scores.columns, *labels.columns])}
    counts = np.zeros(5, int)
    firsts: dict[Any, Any] = {}
    with tempfile.TemporaryDirectory(prefix="streampr-") as folder:
        paths = os.path.join(folder, "s"), os.path.join(folder, "l")
        dtypes = _spool(scores, names, paths[0]) | _spool(labels, names, paths[1])
        memory = max((120 + 8 * len(names)) << 20, sum(map(os.path.getsize, paths)) // 16)
        left, right = ([names[column] for column in side.columns] for side in (scores, labels))
        keys = f"id, {names[group]}" if group and group in scores.columns else "id"
        differ = " OR ".join(f"min({name}) <> max({name})" for name in right)
        with _engine(folder, memory) as engine:
            query = _JOIN.format(
                columns=", ".join(names.values()),
                scores=_once(engine, paths[0], scores.reader.rows, left, keys, "count(*) > 1"),
                labels=_once(engine, paths[1], labels.reader.rows, right, "id", differ),
            )
            for batch in engine.sql(query).to_arrow_reader(_BATCH_ROWS):
                fates = arrow.values(batch["fate"])
                counts += (found := np.bincount(fates, minlength=5))
                for fate in np.flatnonzero(found[1:]) + 1:
                    first = pc.min(arrow.kept(batch["stray"], fates == fate)).as_py()
                    firsts[fate] = min(firsts.get(fate, first), first)
                if found[_MATCHED]:
                    values = {column: batch[name] for column, name in names.items()}
                    values |= {c: arrow.values(values[c]).astype(dtype) for c, dtype in dtypes.items()}
                    yield Chunk({c: arrow.kept(cells, fates == _MATCHED) for c, cells in values.items()})

    def some(fate: int) -> str:
        ids = "1 id," if counts[fate] == 1 else f"{counts[fate]:,} ids, such as"
        return f"{ids} {spelling.quoted(str(firsts[fate]))},"

    ours, theirs = scores.reader.source, labels.reader.source
    if counts[_TWO_SCORES]:
        raise InputValueError(
            f"{ours} has {some(_TWO_SCORES)} in more than one row: check --id, remove the duplicates, "
            "or give --by the column that tells them apart"
        )
    if counts[_TWO_LABELS]:
        raise InputValueError(f"{theirs} has {some(_TWO_LABELS)} in rows that differ: remove the duplicates")
    strays = [f"{ours} has {some(_NO_LABEL)} with no label"] if counts[_NO_LABEL] else []
    strays += [f"{theirs} has {some(_NO_SCORE)} with no score"] if counts[_NO_SCORE] else []
    if not counts[_MATCHED]:
        raise InputValueError(f"no id is in both files: {'; '.join(strays)}. Ids are compared as text")
    if strays:
        scores.reader.note(f"{counts[_MATCHED]:,} rows match, and the rest is left out: {'; '.join(strays)}")
    unmatched.update(n_unmatched_scores=int(counts[_NO_LABEL]), n_unmatched_labels=int(counts[_NO_SCORE]))
