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


def _query(folder: str, scores: list[str], labels: list[str], group: str | None) -> str:
    left, right = ("'" + os.path.join(folder, name).replace("'", "''") + "'" for name in "sl")
    of_scores = ", ".join([f"count({scores[0]}) AS n", *(f"any_value({name}) AS {name}" for name in scores)])
    conflict = " OR ".join(f"min({name}) <> max({name})" for name in labels)
    of_labels = ", ".join([f"{conflict} AS conflict", *(f"min({name}) AS {name}" for name in labels)])
    if group:
        rows = f"""(SELECT id, {of_scores} FROM read_parquet({left}) GROUP BY id, {group})
            FULL JOIN (SELECT id, {of_labels} FROM read_parquet({right}) GROUP BY id) USING (id)"""
    else:  # One pass in place of three.
        rows = f"""(SELECT id, {of_scores}, {of_labels}
            FROM read_parquet([{left}, {right}], union_by_name = true) GROUP BY id)"""
    return f"""SELECT CASE WHEN n > 1 THEN {_TWO_SCORES} WHEN conflict THEN {_TWO_LABELS}
        WHEN conflict IS NULL THEN {_NO_LABEL} WHEN n = 1 THEN {_MATCHED} ELSE {_NO_SCORE} END AS fate,
        CASE WHEN fate <> {_MATCHED} THEN id END AS stray, {", ".join(scores + labels)} FROM {rows}"""


@contextmanager
def _engine(duckdb: Any, config: dict[str, Any]) -> Iterator[Any]:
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
        import duckdb
    import pyarrow.compute as pc

    names = {column: f"c{number}" for number, column in enumerate([*scores.columns, *labels.columns])}
    counts = np.zeros(5, int)
    firsts: dict[Any, Any] = {}
    with tempfile.TemporaryDirectory(prefix="streampr-") as folder:
        paths = os.path.join(folder, "s"), os.path.join(folder, "l")
        dtypes = _spool(scores, names, paths[0]) | _spool(labels, names, paths[1])
        memory = max((120 + 8 * len(names)) << 20, sum(map(os.path.getsize, paths)) // 16)
        config: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        config |= {"temp_directory": folder, "memory_limit": f"{memory}B", "threads": 2}
        left, right = ([names[column] for column in side.columns] for side in (scores, labels))
        query = _query(folder, left, right, names[group] if group and group in scores.columns else None)
        with _engine(duckdb, config | {"preserve_insertion_order": False}) as engine:
            for batch in engine.sql(query).to_arrow_reader(1 << 16):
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
