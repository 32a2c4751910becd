"""One librdkafka consumer that joins no group, with its failures in words that name their cause."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._errors import InputValueError
from .._optional import needs
from .config import expand

with needs("the Kafka source", extra="kafka"):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

_MAX_RECORDS = 5_000
_TIMEOUT = 5.0
_DEFAULTS = {"group.id": "streampr", "client.id": "streampr", "enable.metrics.push": False}
#: Counting once, and telling a quiet partition from a failing one, depend on these.
_FIXED = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "error"}

_log = logging.getLogger("streampr.kafka")
# librdkafka repeats each failure to connect many times a second. The task reports it once.
_log.addFilter(lambda record: not record.getMessage().startswith("FAIL "))


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


class Fetched(NamedTuple):
    """What one partition gave. ``error`` ends its records: any that follow may lie beyond a hole."""

    records: list[Any]
    error: Any = None

    @property
    def is_out_of_range(self) -> bool:
        return self.error is not None and self.error.name() == "_AUTO_OFFSET_RESET"


class Broker:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        for key in _FIXED.keys() & settings.keys():
            raise InputValueError(f"{key} cannot be set in [kafka.client]: the database keeps the offsets")
        given = {key: expand(value) if isinstance(value, str) else value for key, value in settings.items()}
        #: The fullest account of a failed connection, since this was last set to None.
        self.trouble: str | None = None
        try:
            self._consumer: Any = Consumer(
                {**_DEFAULTS, **given, **_FIXED, "logger": _log, "error_cb": self._note}
            )
        except KafkaException as error:
            raise InputValueError(f"[kafka.client]: {error.args[0].str()}") from None

    def close(self) -> None:
        self._consumer.close()

    def _note(self, error: Any) -> None:
        if error.name() != "_ALL_BROKERS_DOWN":
            cause = re.sub(r" \(after \d+ms in state .*", "", error.str())
            self.trouble = max(self.trouble or "", cause, key=len)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            # The true cause, such as a refused password or certificate, comes only while polling.
            self._consumer.unassign()
            self._consumer.poll(0)
            cause, self.trouble = self.trouble, None
            raise ConnectionError(error.args[0].str() + (f": {cause}" if cause else "")) from None

    def partitions(self, topics: Iterable[str]) -> tuple[set[Partition], list[str]]:
        """Those that exist, and what the cluster itself knows to be wrong."""
        partitions, faults = set(), []
        for name in topics:
            with self._explained():
                topic = self._consumer.list_topics(name, _TIMEOUT).topics[name]
            partitions |= {Partition(name, number) for number in topic.partitions}
            faults += [f"no such topic: {name} ({topic.error.str()})"] if topic.error else []
            faults += [
                f"{name}/{each.id}: it has no leader" for each in topic.partitions.values() if each.leader < 0
            ]
        return partitions, faults

    def assign(self, starts: Mapping[Partition, int | None]) -> None:
        """Read from each offset, or from the oldest record."""
        places = [
            TopicPartition(*partition, offset or OFFSET_BEGINNING) for partition, offset in starts.items()
        ]
        with self._explained():
            self._consumer.assign(places)

    def drop(self, partition: Partition) -> None:
        """Stop reading it until the next ``assign``."""
        with self._explained():
            self._consumer.incremental_unassign([TopicPartition(*partition)])

    def fetch(self) -> dict[Partition, Fetched]:
        """A partition that has reached its end is there too, with no records."""
        fetched: dict[Partition, Fetched] = {}
        with self._explained():
            for record in self._consumer.consume(_MAX_RECORDS, 0.2):
                error = record.error()
                if error and (record.topic() is None or error.fatal()):
                    raise KafkaException(error)
                partition = Partition(record.topic(), record.partition())
                so_far = fetched.setdefault(partition, Fetched([]))
                if so_far.error is None and not error:
                    so_far.records.append(record)
                elif so_far.error is None and error.name() != "_PARTITION_EOF":
                    fetched[partition] = so_far._replace(error=error)
        return fetched

    def resumption(self, partition: Partition, offset: int, error: Any) -> int:
        """Where to go on when the broker does not have ``offset`` as we knew it. Itself, if unknown."""
        try:
            edges = self._consumer.get_watermark_offsets(TopicPartition(*partition), _TIMEOUT)
        except KafkaException:
            edges = None
        if edges is None:
            return offset
        # After a change of leader, the log may have been cut and then have grown past our offset again.
        if cut := re.search(r"truncation detected .* end offset is (\d+)", error.str()):
            offset = min(offset, int(cut[1]))
        return min(max(offset, edges[0]), edges[1])

    def lag(self, counted: Mapping[Partition, int | None]) -> dict[Partition, int]:
        """How many offsets the broker holds beyond these, as of its last answer."""
        lags = {}
        with self._explained():
            # The position also passes the marks of transactions, which are no records.
            for place in self._consumer.position([TopicPartition(*partition) for partition in counted]):
                partition = Partition(place.topic, place.partition)
                first, end = self._consumer.get_watermark_offsets(place, cached=True)
                if end >= 0:
                    lags[partition] = max(end - max(first, counted[partition] or 0, place.offset), 0)
        return lags
