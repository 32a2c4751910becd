"""Loads files into a monitor, directly or through a running service. Loading them again changes nothing."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._files import (
    Chunk,
    FileColumn,
    FileReader,
    GroupColumn,
    IdColumn,
    LabelColumn,
    ScoreColumn,
    TimeColumn,
    WeightColumn,
)
from .._server import TOKEN_VARIABLE, Config, apply
from .._wire import Endpoint, LabelledRows, LateLabels, Message, Predictions, encode
from ..monitor import Feed, StoreLockedError

_BATCH_ROWS = 10_000


class Destination(NamedTuple):
    options: dict[str, Any]
    #: Takes a message, and returns the number of rows that changed something.
    write: Callable[[Message], int]


class Recipe(NamedTuple):
    """The names of the columns to read, and what holds for every row."""

    id: str | None
    score: str | None
    label: str | None
    time: str | None
    weight: str | None
    model_column: str | None
    slices: dict[str, str]
    model: str
    pos_label: str | None


@contextmanager
def into_database(path: str, config: Config) -> Iterator[Destination]:
    """One transaction: after an error, the database is as it was."""
    try:
        monitor = config.open_monitor(path)
    except StoreLockedError:
        raise ValueError(
            f"{path} is in use by another writer: if that is a service, give its --url"
        ) from None
    with monitor, Feed(monitor).transaction():
        yield Destination(monitor.options, lambda message: apply(message, monitor))


@contextmanager
def into_service(url: str, config: Config) -> Iterator[Destination]:
    token = config.token()
    service = Endpoint(url, "--url", {"Authorization": f"Bearer {token}"} if token else {}, timeout=300)
    sent = 0

    def ask(route: str, body: bytes | None, wanted: str) -> Any:
        response, answer = service.fetch("POST" if body else "GET", f"/v1/{route}", body)
        status = response.status_code
        try:
            reply = json.loads(answer)[wanted if status == 200 else "error"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{url} is not a streampr service: it answered with status {status}") from None
        if status == 401:
            raise ValueError(f"the service needs its token: set {TOKEN_VARIABLE} to it")
        if status != 200:
            raise ValueError(f"the service refused: {reply}")
        return reply

    def write(message: Message) -> int:
        nonlocal sent
        changed = ask(message.kind, encode(message), "changed")
        sent += len(message)
        return changed

    try:
        yield Destination(ask("status", None, "options"), write)
    except (ValueError, OSError) as error:
        if not sent:
            raise
        raise ValueError(
            f"{error}. The {sent:,} rows already sent are kept, and a second run will not count them twice"
        ) from None


def load(reader: FileReader, recipe: Recipe, target: Destination) -> dict[str, dict[str, int]]:
    """For each kind of message, the rows read and those of them that changed something."""
    if recipe.pos_label is None and target.options["pos_label"] is not None:
        recipe = recipe._replace(pos_label=str(target.options["pos_label"]))
    totals: dict[str, dict[str, int]] = {}
    ignore_index = target.options["ignore_index"]
    for kind, fields in _messages(reader, recipe, ignore_index):
        if "label" in fields and ignore_index == 0:
            fields["label"] = np.where(fields["label"], 1, -1)  # the monitor would skip False
        total = totals.setdefault(kind.kind, {"received": 0, "changed": 0})
        total["changed"] += target.write(kind(**fields))
        total["received"] += len(fields[kind.per_row[0]])
    return totals


def _messages(
    reader: FileReader, recipe: Recipe, ignore_index: Any
) -> Iterator[tuple[type[Message], dict[str, Any]]]:
    readers: dict[str, Any] = {
        "id": IdColumn,
        "score": ScoreColumn,
        "label": lambda name: LabelColumn(
            name, recipe.pos_label, ignored=ignore_index, allow_empty=bool(recipe.id)
        ),
        "time": TimeColumn,
        "weight": WeightColumn,
        "model_column": GroupColumn,
    }
    columns = {field: make(name) for field, make in readers.items() if (name := getattr(recipe, field))}
    slices = {name: GroupColumn(column) for name, column in recipe.slices.items()}
    seen: Counter[str] = Counter()
    for chunk in reader.read([*columns.values(), *slices.values()]):
        values, groups = _arrays(chunk, columns), _arrays(chunk, slices)
        models = values.pop("model_column", None)
        labels = values.pop("label") if recipe.id and recipe.label else None
        for model, rows in _batches(len(chunk), models, recipe.model) if recipe.score else ():
            if not recipe.id and not len(rows := rows[values["label"][rows] >= 0]):
                continue
            fields = {field: array[rows] for field, array in values.items()}
            sliced = {name: array[rows] for name, array in groups.items()}
            if not recipe.id:
                fields["label"] = fields["label"] > 0
                # Rows without ids are known by their content. Equal batches in one run are numbered.
                digest = _digest(model, [*fields.items(), *sorted(sliced.items())])
                seen[digest] += 1
                fields["batch_id"] = f"backfill-{digest}-{seen[digest]}"
                fields["pos_label"] = True
            yield Predictions if recipe.id else LabelledRows, {**fields, "model": model, "slices": sliced}
        if labels is not None:
            for rows in _split(np.flatnonzero(labels >= 0)):
                yield LateLabels, {"id": values["id"][rows], "label": labels[rows] > 0, "pos_label": True}


def _arrays(chunk: Chunk, columns: Mapping[str, FileColumn]) -> dict[str, Any]:
    arrays = {}
    for field, column in columns.items():
        array = chunk[column]
        if isinstance(column, GroupColumn):
            array = column.texts(array)
        elif isinstance(column, TimeColumn):
            array = array.astype("datetime64[us]").astype(np.int64) / 1e6
        arrays[field] = array
    return arrays


def _split(rows: Any) -> list[Any]:
    return [rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS)]


def _batches(size: int, models: Any, model: str) -> Iterator[tuple[str, Any]]:
    for name in [model] if models is None else dict.fromkeys(models):
        for rows in _split(np.arange(size) if models is None else np.flatnonzero(models == name)):
            yield name, rows


def _digest(model: str, columns: Iterable[tuple[str, Any]]) -> str:
    digest = hashlib.sha256(json.dumps(model).encode())
    for name, array in columns:
        data = json.dumps(array.tolist()).encode() if array.dtype == object else array.astype("<f8").tobytes()
        digest.update(json.dumps(name).encode() + data)
    return digest.hexdigest()[:32]
