"""The Kafka source. Offsets are stored in the same transaction as the counts, so a message counts once.

The database has one writer, so this reader takes every partition itself and joins no consumer group. After
any failure it starts again from the stored offsets. A bad message is set aside, and the rest go on.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from contextlib import nullcontext
from typing import Any, NamedTuple

from .._errors import InputError
from .._optional import needs
from .._wire import KINDS, Message, Scored, decode
from ..monitor import Feed, Monitor
from .config import KafkaSection, expand
from .intake import apply, joined, shape
from .tasks import Task, log

with needs("the Kafka source", extra="kafka"):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

_MAX_MESSAGES = 5_000
_LOOK_FOR_PARTITIONS_EVERY = 10.0
_TIMEOUT = 5.0

_DEFAULTS = {"group.id": "streampr", "client.id": "streampr", "enable.metrics.push": False}
#: Counting once depends on these.
_FIXED = {"enable.auto.commit": False, "enable.partition.eof": False, "auto.offset.reset": "error"}


class Parsed(NamedTuple):
    record: Any
    message: Message


def _position(topic: str, partition: int) -> str:
    return f"kafka/{topic}/{partition}"


class KafkaSource(Task):
    name = "kafka"

    def __init__(self, monitor: Monitor, settings: KafkaSection) -> None:
        super().__init__()
        for key in _FIXED.keys() & settings.client.keys():
            raise ValueError(f"{key} cannot be set in [kafka.client]: the database keeps the offsets")
        given = {key: expand(v) if isinstance(v, str) else v for key, v in settings.client.items()}
        try:
            self._consumer = Consumer({**_DEFAULTS, **given, **_FIXED, "logger": log.getChild("kafka")})
        except KafkaException as error:
            raise ValueError(f"[kafka.client]: {error.args[0].str()}") from None
        self._monitor, self._feed = monitor, Feed(monitor)
        self._kinds = {topic: KINDS[kind] for kind in KINDS for topic in getattr(settings, kind)}
        self._assigned: set[tuple[str, int]] = set()
        self._started_at: dict[tuple[str, int], int] = {}
        self._missing: list[str] = []
        self._looked = -_LOOK_FOR_PARTITIONS_EVERY
        #: For each partition, how many offsets lie beyond the last one counted.
        self.lag: dict[tuple[str, int], int] = {}

    def __exit__(self, *exception: Any) -> None:
        super().__exit__()
        self._consumer.close()

    def step(self) -> float:
        try:
            if not self._assigned or time.monotonic() - self._looked >= _LOOK_FOR_PARTITIONS_EVERY:
                self._assign()
            if records := self._consumer.consume(_MAX_MESSAGES, 0.2):
                self._take(records)
            self._measure_lag()
        except Exception as error:
            self._assigned = set()
            if isinstance(error, KafkaException):
                raise ConnectionError(error.args[0].str()) from None
            raise
        # A missing topic is reported, but does not hold up the others.
        self.warning = f"no such topic: {', '.join(self._missing)}" if self._missing else None
        return 0

    def _assign(self) -> None:
        found = {topic: self._consumer.list_topics(topic, _TIMEOUT).topics[topic] for topic in self._kinds}
        self._looked = time.monotonic()
        self._missing = [f"{topic} ({about.error.str()})" for topic, about in found.items() if about.error]
        partitions = {(topic, number) for topic, about in found.items() for number in about.partitions}
        if not partitions:
            raise ConnectionError(f"no such topic: {', '.join(self._missing)}")
        if partitions != self._assigned:
            stored = self._feed.positions("kafka/")
            self._started_at = {key: stored.get(_position(*key), 0) for key in partitions}
            # An offset of 0 is stored where the reader must start again from whatever is left.
            self._consumer.assign(
                [TopicPartition(*key, offset or OFFSET_BEGINNING) for key, offset in self._started_at.items()]
            )
            self._assigned = partitions

    def _measure_lag(self) -> None:
        lag = {}
        for place in self._consumer.position([TopicPartition(*key) for key in self._assigned]):
            _, end = self._consumer.get_watermark_offsets(place, cached=True)
            if end >= 0:
                key = place.topic, place.partition
                lag[key] = max(end - max(place.offset, self._started_at[key]), 0)
        self.lag = lag

    def _take(self, records: list[Any]) -> None:
        by_model: dict[Any, list[Parsed]] = defaultdict(list)
        refused, lost, offsets = [], [], {}
        for record in records:
            if error := record.error():
                if error.code() != KafkaError._AUTO_OFFSET_RESET:
                    raise KafkaException(error)
                lost.append(record)
                continue
            offsets[record.topic(), record.partition()] = record.offset() + 1
            if record.value() is None:
                continue
            try:
                message = self._parse(record)
            except InputError as fault:
                refused.append((record, fault))
            else:
                by_model[message.kind, getattr(message, "model", None)].append(Parsed(record, message))
        with self._feed.transaction():
            for record, reason in refused:
                self._set_aside(record, reason)
            for parsed in by_model.values():
                for _, run in itertools.groupby(parsed, lambda each: shape(each.message)):
                    self._apply(list(run))
            for key, offset in offsets.items():
                self._feed.set_position(_position(*key), offset)
            for record in lost:
                self._note_gap(record.topic(), record.partition())
        if lost:
            self._assigned = set()

    def _parse(self, record: Any) -> Message:
        message = decode(self._kinds[record.topic()], record.value())
        if isinstance(message, Scored) and message.time is None:
            # The record's own time, unlike the clock, is the same when it is read again.
            _, milliseconds = record.timestamp()
            message.time = milliseconds / 1000 if milliseconds > 0 else time.time()
        return message

    def _apply(self, run: list[Parsed]) -> None:
        """Write the messages in one call. If that is refused, halve them until the bad ones stand alone."""
        try:
            # A failed attempt at several must leave no trace, not even in the counters of refusals.
            with self._feed.transaction() if len(run) > 1 else nullcontext():
                apply(joined([parsed.message for parsed in run]), self._monitor)
        except InputError as fault:
            if len(run) == 1:
                self._set_aside(run[0].record, fault)
            else:
                self._apply(run[: len(run) // 2])
                self._apply(run[len(run) // 2 :])

    def _set_aside(self, record: Any, fault: Exception) -> None:
        place = f"{record.topic()}/{record.partition()}/{record.offset()}"
        self._feed.set_aside("kafka", place, str(fault), record.value())

    def _note_gap(self, topic: str, partition: int) -> None:
        name = _position(topic, partition)
        place = f"{topic}/{partition}/{self._feed.positions(name).get(name, 0)}"
        reason = "the broker no longer has this offset: reading goes on from the oldest message that it has"
        log.warning("kafka %s: %s", place, reason)
        self._feed.set_aside("kafka", place, reason, b"")
        self._feed.set_position(name, 0)
