"""Loads files into a monitor, directly or through a running service. Loading them again changes nothing."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._files.columns import Column, Groups, Ids, Scores, Weights
from .._files.labels import _BAD, _MISSING, Labels
from .._files.reader import Chunk, Reader
from .._files.times import Times
from ..monitor import Feed, StoreLockedError
from .config import TOKEN_VARIABLE, Config
from .messages import LateLabels, Message, Predictions, Rows
from .outbound import checked_url, fetch

_BATCH_ROWS = 10_000


class Target(NamedTuple):
    options: dict[str, Any]
    #: Takes the kind and the fields of one message, and returns the number of rows that changed something.
    write: Callable[[type[Message], dict[str, Any]], int]


class Layout(NamedTuple):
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


class _Labels(Labels):
    """1, 0, or -1 for a row without a label: the monitor's ignored one, or with ids an empty cell."""

    def __init__(self, name: str, layout: Layout, ignore_index: Any) -> None:
        super().__init__(name, layout.pos_label, optional=True)
        self._has_ids = layout.id is not None
        self._ignored = None if ignore_index is None else self._key(str(ignore_index))
        if self._ignored == self._positive:
            self._ignored = None

    def check_sample(self, source: str, sample: Sequence[str]) -> None:
        super().check_sample(source, [text for text in sample if self._key(text) != self._ignored])

    def _learn(self, counts: Counter[str]) -> None:
        super()._learn(Counter({text: n for text, n in counts.items() if self._key(text) != self._ignored}))

    def _code(self, text: str) -> int:
        if self._key(text) == self._ignored:
            return _MISSING
        code = super()._code(text)
        return _BAD if code == _MISSING and not self._has_ids else code


@contextmanager
def into_database(path: str, config: Config) -> Iterator[Target]:
    """One transaction: after an error, the database is as it was."""
    try:
        monitor = config.open_monitor(path)
    except StoreLockedError:
        raise ValueError(
            f"{path} is in use by another writer: if that is a service, give its --url"
        ) from None
    with monitor, Feed(monitor).transaction():
        yield Target(monitor.options, lambda kind, fields: kind.model_construct(**fields).apply(monitor))


@contextmanager
def into_service(url: str, config: Config) -> Iterator[Target]:
    base, token = checked_url(url, "--url").rstrip("/"), config.token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    sent = 0

    def ask(route: str, body: bytes | None, wanted: str) -> Any:
        status, answer = fetch(f"{base}/v1/{route}", body, headers, timeout=300)
        try:
            reply = json.loads(answer)[wanted if status == 200 else "error"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{base} is not a streampr service: it answered with status {status}") from None
        if status == 401:
            raise ValueError(f"the service needs its token: set {TOKEN_VARIABLE} to it")
        if status != 200:
            raise ValueError(f"the service refused: {reply}")
        return reply

    def write(kind: type[Message], fields: dict[str, Any]) -> int:
        nonlocal sent
        body = json.dumps(fields, default=np.ndarray.tolist, ensure_ascii=False, separators=(",", ":"))
        changed = ask(kind.kind, body.encode(), "changed")
        sent += len(fields[kind.per_row[0]])
        return changed

    try:
        yield Target(ask("status", None, "options"), write)
    except (ValueError, OSError) as error:
        if not sent:
            raise
        raise ValueError(
            f"{error}. The {sent:,} rows already sent are kept, and a second run will not count them twice"
        ) from None


def load(reader: Reader, layout: Layout, target: Target) -> dict[str, dict[str, int]]:
    """For each kind of message, the rows read and those of them that changed something."""
    if layout.pos_label is None and target.options["pos_label"] is not None:
        layout = layout._replace(pos_label=str(target.options["pos_label"]))
    totals: dict[str, dict[str, int]] = {}
    ignore_index = target.options["ignore_index"]
    for kind, fields in _messages(reader, layout, ignore_index):
        if "label" in fields and ignore_index == 0:
            fields["label"] = np.where(fields["label"], 1, -1)  # the monitor would skip False
        total = totals.setdefault(kind.kind, {"received": 0, "changed": 0})
        total["changed"] += target.write(kind, fields)
        total["received"] += len(fields[kind.per_row[0]])
    return totals


def _messages(
    reader: Reader, layout: Layout, ignore_index: Any
) -> Iterator[tuple[type[Message], dict[str, Any]]]:
    readers: dict[str, Any] = {
        "id": Ids,
        "score": Scores,
        "label": lambda name: _Labels(name, layout, ignore_index),
        "time": Times,
        "weight": Weights,
        "model_column": Groups,
    }
    columns = {field: make(name) for field, make in readers.items() if (name := getattr(layout, field))}
    slices = {name: Groups(column) for name, column in layout.slices.items()}
    seen: Counter[str] = Counter()
    for chunk in reader.read([*columns.values(), *slices.values()]):
        values, groups = _arrays(chunk, columns), _arrays(chunk, slices)
        models = values.pop("model_column", None)
        labels = values.pop("label") if layout.id and layout.label else None
        for model, rows in _batches(len(chunk), models, layout.model) if layout.score else ():
            if not layout.id and not len(rows := rows[values["label"][rows] >= 0]):
                continue
            fields = {field: array[rows] for field, array in values.items()}
            sliced = {name: array[rows] for name, array in groups.items()}
            if not layout.id:
                fields["label"] = fields["label"] > 0
                # Rows without ids are known by their content. Equal batches in one run are numbered.
                digest = _digest(model, [*fields.items(), *sorted(sliced.items())])
                seen[digest] += 1
                fields["batch_id"] = f"backfill-{digest}-{seen[digest]}"
                fields["pos_label"] = True
            yield Predictions if layout.id else Rows, {**fields, "model": model, "slices": sliced}
        if labels is not None:
            for rows in _split(np.flatnonzero(labels >= 0)):
                yield LateLabels, {"id": values["id"][rows], "label": labels[rows] > 0, "pos_label": True}


def _arrays(chunk: Chunk, columns: Mapping[str, Column]) -> dict[str, Any]:
    arrays = {}
    for field, column in columns.items():
        array = chunk[column]
        if isinstance(column, Groups):
            array = column.texts(array)
        elif isinstance(column, Times):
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
