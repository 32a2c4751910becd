"""What the join asks of a database: for each id its label, and a record for each score that it has got."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import Damage
from .formats import DETAIL, DETAILED, RECORD, STAMP_BITS, make_details, model_of, read_records

NO_LABEL = -1
NO_TIME = -np.inf


class LabelRows(NamedTuple):
    values: NDArray[np.int16]  # a place among the task's labels, or NO_LABEL
    times: NDArray[np.float64]
    weights: NDArray[np.float64]

    @classmethod
    def plain(cls, values: NDArray[Any]) -> LabelRows:
        return cls(values.astype(np.int16), np.full(len(values), NO_TIME), np.ones(len(values)))

    def take(self, rows: NDArray[Any]) -> LabelRows:
        return LabelRows(self.values[rows], self.times[rows], self.weights[rows])

    def details(self) -> NDArray[Any] | None:
        """None if marks alone can hold these labels."""
        is_plain = self.values.max() < 2 and self.times.max() == NO_TIME and (self.weights == 1).all()
        return None if is_plain else make_details(*self)


class Found(NamedTuple):
    labels: LabelRows  # for each id
    records: NDArray[Any]
    owners: NDArray[np.int64]  # for each record, the place of its id

    @property
    def numbers(self) -> NDArray[np.int64]:
        return model_of(self.records["tile"])

    @property
    def arrivals(self) -> NDArray[np.int64]:
        return (self.records["stamp"] & STAMP_BITS).astype(np.int64) >> 2

    @property
    def dtypes(self) -> NDArray[np.uint8]:
        return self.records["stamp"].astype(np.uint8) & np.uint8(3)

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return self.labels.values != NO_LABEL

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        return self.has(slice(None))

    def has(self, records: NDArray[np.bool_] | slice) -> NDArray[np.bool_]:
        """For each id, whether one of these records is its own."""
        return np.bincount(self.owners[records], minlength=len(self.labels.values)) > 0


def read_numbers(text: str | None) -> NDArray[np.int64]:
    return np.fromstring(text or "", np.int64, sep=",")


def _has_no_controls(text: str) -> bool:
    return bool(np.frombuffer(text.encode(), np.uint8).min() >= 0x20)


class Waiting(ABC):
    """The rows of some distinct ids in ascending order, which are all numbers or all text.

    ``add_predictions`` and ``set_labels`` follow a ``look_up``, and tell which rows they wrote. They leave
    out those that another transaction has changed since, and lock them, so that a second attempt succeeds.
    """

    def __init__(self, ids: NDArray[Any]) -> None:
        self.ids = ids
        self._kind = "text" if ids.dtype == object else "number"

    @cached_property
    def json(self) -> str:
        ids = self.ids.tolist()
        if self._kind == "text":
            text = '","'.join(ids)
            if text.count('"') == 2 * len(ids) - 2 and "\\" not in text and _has_no_controls(text):
                return f'["{text}"]'
        return json.dumps(ids, separators=(",", ":"), ensure_ascii=False, check_circular=False)

    def only(self, chosen: NDArray[np.bool_]) -> Waiting:
        return self if chosen.all() else self._subset(chosen)

    def _found(
        self, marks: NDArray[np.int64], details: bytes, sizes: NDArray[np.int64], data: bytes
    ) -> Found:
        """``marks`` holds an id's place above two bits of mark, and ``sizes`` above 16 bits of size."""
        records, owners = read_records(data), (sizes >> 16).repeat((sizes & 0xFFFF) // RECORD.itemsize)
        labels = LabelRows.plain(np.full(len(self.ids), NO_LABEL))
        if len(owners) != len(records):
            raise Damage("a waiting prediction is malformed")
        if len(marks):
            more, rows = read_records(details, DETAIL), marks[marks & 3 == DETAILED] >> 2
            if len(more) != len(rows) or not (marks & 3).all():
                raise Damage("a waiting label is malformed")
            labels.values[marks >> 2] = (marks & 3) - 1
            labels.values[rows] = more["stamp"] & STAMP_BITS
            labels.times[rows], labels.weights[rows] = more["time"], more["weight"]
        return Found(labels, records, owners)

    @abstractmethod
    def _subset(self, chosen: NDArray[np.bool_]) -> Waiting: ...

    @abstractmethod
    def look_up(self) -> Found: ...

    @abstractmethod
    def add_predictions(self, records: NDArray[Any], arrival: int) -> NDArray[np.bool_]:
        """``records`` has equally many for each id."""

    @abstractmethod
    def set_labels(self, labels: LabelRows, arrival: int) -> NDArray[np.bool_]: ...

    @abstractmethod
    def count_changed_by(self, arrival: int) -> int: ...

    # For exclusive transactions

    @abstractmethod
    def expire(self, found: Found, through: int) -> int:
        """Delete the ids that no arrival after ``through`` has changed. Returns the orphans among them."""

    @abstractmethod
    def replace_records(self, records: list[bytes]) -> None: ...

    @abstractmethod
    def delete(self) -> None: ...
