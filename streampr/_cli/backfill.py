"""Loads files into a monitor, directly or through a running service. Loading them again changes nothing."""

from __future__ import annotations

import argparse
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputValueError
from .._files import (
    Chunk,
    ClassColumn,
    FileColumn,
    FileReader,
    GroupColumn,
    IdColumn,
    LabelColumn,
    ScoreColumn,
    TimeColumn,
    WeightColumn,
)
from .._server import Config, apply
from .._wire import MAX_SCORES, LabelledRows, LateLabels, Message, Predictions
from ..monitor import Feed
from . import operations

_BATCH_ROWS = 10_000


class Destination(NamedTuple):
    options: dict[str, Any]
    #: Takes a message, and returns the number of rows that changed something.
    write: Callable[[Message], int]


class Recipe(NamedTuple):
    """The names of the columns to read, and what holds for every row."""

    id: str | None
    scores: list[str]
    classes: list[str] | None
    label: str | None
    time: str | None
    weight: str | None
    label_time: str | None
    task: str
    model_column: str | None
    slices: dict[str, str]
    model: str
    pos_label: str | None


@contextmanager
def into_database(path: str, config: Config) -> Iterator[Destination]:
    """One transaction: after an error, the database is as it was."""
    with operations.advising_url():
        monitor = config.open_monitor(path)
    with monitor, Feed(monitor).transaction():
        yield Destination(monitor.options, lambda message: apply(message, monitor))


@contextmanager
def into_service(args: argparse.Namespace) -> Iterator[Destination]:
    sent = 0

    def write(message: Message) -> int:
        nonlocal sent
        changed = service.apply(message)
        sent += len(message)
        return changed

    try:
        with operations.remote(args) as service:
            yield Destination(service.options, write)
    except (ValueError, OSError) as error:
        if not sent:
            raise
        raise InputValueError(
            f"{error}. The {sent:,} rows already sent are kept, and a second run will not count them twice"
        ) from None


def load(reader: FileReader, recipe: Recipe, target: Destination) -> dict[str, dict[str, int]]:
    """For each kind of message, the rows read and those of them that changed something."""
    if recipe.pos_label is None and target.options["pos_label"] is not None:
        recipe = recipe._replace(pos_label=str(target.options["pos_label"]))
    totals: dict[str, dict[str, int]] = {}
    ignore_index = target.options["ignore_index"]
    for kind, fields in _messages(reader, recipe, ignore_index):
        if recipe.classes:
            fields["classes"] = recipe.classes
        if "label" in fields and recipe.classes:
            fields["label"] = np.array(recipe.classes, object)[fields["label"]]
        elif "label" in fields:
            positive = fields["label"] > 0
            # With an ignore_index of 0, the monitor would skip False.
            fields.update(label=np.where(positive, 1, -1) if ignore_index == 0 else positive, pos_label=True)
        total, message = totals.setdefault(kind.kind, {"received": 0, "changed": 0}), kind(**fields)
        total["changed"] += target.write(message)
        total["received"] += len(message)
    return totals


def _columns(recipe: Recipe, ignore_index: Any) -> dict[str, FileColumn]:
    def labels(name: str) -> FileColumn:
        optional: Any = {"ignored": ignore_index, "allow_empty": bool(recipe.id)}
        if recipe.classes:
            return ClassColumn(name, recipe.classes, **optional)
        return LabelColumn(name, recipe.pos_label, **optional)

    readers: dict[str, Any] = {
        "id": IdColumn,
        "label": labels,
        "time": TimeColumn,
        "weight": lambda name: WeightColumn(name, allow_empty=bool(recipe.id)),
        "label_time": lambda name: TimeColumn(name, allow_empty=True),
        "model_column": GroupColumn,
    }
    return {field: make(name) for field, make in readers.items() if (name := getattr(recipe, field))}


def _messages(
    reader: FileReader, recipe: Recipe, ignore_index: Any
) -> Iterator[tuple[type[Message], dict[str, Any]]]:
    """Their labels are still the file reader's codes, of which a negative one is no label."""
    columns, scores = _columns(recipe, ignore_index), [ScoreColumn(name) for name in recipe.scores]
    slices = {name: GroupColumn(column) for name, column in recipe.slices.items()}
    # A score takes about 20 bytes of a request.
    size = min(_BATCH_ROWS, MAX_SCORES // 2 // max(len(scores), 1))
    seen: Counter[str] = Counter()
    for chunk in reader.read([*scores, *columns.values(), *slices.values()]):
        values, groups = _arrays(chunk, columns), _arrays(chunk, slices)
        models = values.pop("model_column", None)
        names = {"label": "label", "weight": "weight", "label_time": "time"} if recipe.id else {}
        late = {field: values.pop(name) for name, field in names.items() if name in values}
        if scores:
            score = np.column_stack([chunk[each] for each in scores]) if recipe.classes else chunk[scores[0]]
            values = {"score": score, **values}
        for model, rows in _batches(len(chunk), models, recipe.model, size) if scores else ():
            if not recipe.id and not len(rows := rows[values["label"][rows] >= 0]):
                continue
            fields = {field: array[rows] for field, array in values.items()}
            sliced = {name: array[rows] for name, array in groups.items()}
            if recipe.id:
                fields["task"] = recipe.task
            else:
                # Rows without ids are known by their content. Equal batches in one run are numbered.
                digest = _digest(model, [*fields.items(), *sorted(sliced.items())])
                seen[digest] += 1
                fields["batch_id"] = f"backfill-{digest}-{seen[digest]}"
            fields.update(model=model, slices=sliced, dtype=score.dtype.name)
            yield Predictions if recipe.id else LabelledRows, fields
        for rows in _split(np.flatnonzero(late["label"] >= 0), size) if late else ():
            fields = {field: array[rows] for field, array in late.items()}
            yield LateLabels, {**fields, "id": values["id"][rows], "task": recipe.task}


def _arrays(chunk: Chunk, columns: Mapping[str, FileColumn]) -> dict[str, Any]:
    arrays = {}
    for field, column in columns.items():
        array = chunk[column]
        if isinstance(column, GroupColumn):
            array = column.texts(array)
        elif isinstance(column, TimeColumn):
            seconds = array.astype("datetime64[us]").astype(np.int64) / 1e6
            array = np.where(np.isnat(array), np.nan, seconds)
        arrays[field] = array
    return arrays


def _split(rows: Any, size: int) -> list[Any]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _batches(n_rows: int, models: Any, model: str, size: int) -> Iterator[tuple[str, Any]]:
    for name in [model] if models is None else dict.fromkeys(models):
        for rows in _split(np.arange(n_rows) if models is None else np.flatnonzero(models == name), size):
            yield name, rows


def _digest(model: str, columns: Iterable[tuple[str, Any]]) -> str:
    digest = hashlib.sha256(json.dumps(model).encode())
    for name, array in columns:
        data = json.dumps(array.tolist()).encode() if array.dtype == object else array.astype("<f8").tobytes()
        digest.update(json.dumps(name).encode() + data)
    return digest.hexdigest()[:32]
