"""The Kafka source. Offsets are stored in the same transaction as the counts, so a message counts once.

One replica reads every partition, and moves an offset only from where it last saw it. A bad message is logged
as rejected. A partition that fails is tried again later from its stored offset, while the others go on.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from .._errors import InputError
from .._wire import KINDS, LateLabels, Message, decode
from ..monitor import Monitor, StoreError
from .broker import Broker, Fetched, Partition
from .config import KafkaSection
from .intake import apply_each
from .tasks import Task, log

#: Seconds between looks for new partitions, and between tries of a failing one.
LOOK_EVERY = 10.0
_OFFSET = "kafka/"


class _Overtaken(Exception):
    """Another replica, or a restore, has moved an offset."""


class KafkaSource(Task):
    name = "kafka"

    def __init__(self, monitor: Monitor, settings: KafkaSection) -> None:
        super().__init__(monitor)
        self._broker = Broker(settings.client)
        self._kinds = {topic: KINDS[kind] for topic, kind in settings.topics()}
        #: The partitions that are being read, and the stored offset of each.
        self._reading: dict[Partition, int | None] = {}
        self._unheard: dict[Partition, float] = {}
        self._failing: dict[Partition, str] = {}
        self._faults: list[str] = []  # as the cluster reports them
        self._next_look = 0.0
        #: For each partition, how many offsets lie beyond the last one counted.
        self.lag: dict[Partition, int] = {}

    def close(self) -> None:
        self._broker.close()

    def stand_by(self) -> None:
        self._broker.assign({})
        self._broker.fetch()  # or its reports would pile up
        self._reading, self._unheard, self._failing, self.lag, self._next_look = {}, {}, {}, {}, 0.0

    def step(self) -> float:
        try:
            if time.monotonic() >= self._next_look:
                self._look()
            fetched = {each: some for each, some in self._broker.fetch().items() if each in self._reading}
            self._take(fetched)
            self.lag = {**self.lag, **self._broker.lag(self._reading)}
        except Exception as error:
            self._reading, self._next_look = {}, 0.0
            if not isinstance(error, _Overtaken):
                raise
            return 0
        faults = [
            *self._faults,
            *(f"{partition}: {reason}" for partition, reason in sorted(self._failing.items())),
        ]
        self.warning = "; ".join(faults[:5] + ["and more"] * (len(faults) > 5)) or None
        return 0

    def _look(self) -> None:
        partitions, self._faults = self._broker.partitions(self._kinds)
        now, stored = time.monotonic(), self.feed.positions(_OFFSET)
        self._next_look = now + LOOK_EVERY
        self._failing = {each: reason for each, reason in self._failing.items() if each in partitions}
        self.lag = {each: lag for each, lag in self.lag.items() if each in partitions}
        starts = {each: stored.get(f"{_OFFSET}{each}") for each in partitions}
        # A sound partition answers a new start at once, with records or with its end.
        self._unheard = {each: since for each, since in self._unheard.items() if each in partitions}
        for partition, since in self._unheard.items():
            if now - since >= LOOK_EVERY and self._idle:
                self._failing.setdefault(partition, self._broker.trouble or "its leader does not answer")
        if starts != self._reading or self._failing or self._broker.trouble:
            self._broker.assign(starts)
            self._reading, self._broker.trouble = starts, None
            self._unheard = {each: self._unheard.get(each, now) for each in partitions}

    @property
    def _idle(self) -> bool:
        """While there is a backlog, a partition may only be waiting for its turn."""
        return all(lag < 50_000 for each, lag in self.lag.items() if each not in self._unheard)

    def _take(self, fetched: dict[Partition, Fetched]) -> None:
        faults: dict[Partition, str] = {}
        try:
            self._count({partition: some.records for partition, some in fetched.items()})
        except (StoreError, _Overtaken):
            raise
        except Exception:
            # A fault of ours. Its message must not be skipped, nor hold up the other partitions.
            for partition, some in fetched.items():
                try:
                    self._count({partition: some.records})
                except (StoreError, _Overtaken):
                    raise
                except Exception as error:
                    faults[partition] = f"an internal error, {error!r:.200}"
                    if faults[partition] != self._failing.get(partition):
                        log.exception("kafka %s cannot be counted", partition)
        for partition, some in fetched.items():
            self._unheard.pop(partition, None)
            if partition in faults or (some.error and not self._resumed(partition, some)):
                self._failing[partition] = faults.get(partition) or some.error.str()
                self._broker.drop(partition)
                del self._reading[partition]
            else:
                self._failing.pop(partition, None)

    def _count(self, records: Mapping[Partition, list[Any]]) -> None:
        ends = {each: some[-1].offset() + 1 for each, some in records.items() if some}
        if not ends:
            return
        sound, refused = [], []
        for partition, some in records.items():
            for record in some:
                try:
                    if record.value() is not None:  # a tombstone
                        sound.append((record, self._decode(partition, record)))
                except InputError as fault:
                    refused.append((record, fault))
        with self.feed.transaction():
            self._advance(ends)
            faults = apply_each([message for _, message in sound], self.monitor)
            for record, reason in [*refused, *((sound[index][0], fault) for index, fault in faults.items())]:
                place = f"{record.topic()}/{record.partition()}/{record.offset()}"
                self.feed.set_aside("kafka", place, str(reason), record.value())
        self._reading.update(ends)

    def _advance(self, offsets: Mapping[Partition, int]) -> None:
        for partition, offset in sorted(offsets.items()):
            if not self.feed.advance(f"{_OFFSET}{partition}", self._reading[partition], offset):
                raise _Overtaken

    def _decode(self, partition: Partition, record: Any) -> Message:
        message: Any = decode(self._kinds[partition.topic], record.value())
        if message.time is None and not isinstance(message, LateLabels):
            # The record's own time, unlike the clock, is the same when it is read again.
            _, milliseconds = record.timestamp()
            message.time = milliseconds / 1000 if milliseconds > 0 else time.time()
        return message

    def _resumed(self, partition: Partition, fetched: Fetched) -> bool:
        """If the broker has dropped or lost messages, report it and move to an offset that it has."""
        wanted = self._reading[partition] or 0
        offset = (
            self._broker.resumption(partition, wanted, fetched.error) if fetched.is_out_of_range else wanted
        )
        if offset == wanted:
            return False
        reason = (
            f"the broker no longer has the offsets from {wanted} to {offset - 1}, which were never counted"
            if offset > wanted
            else f"the broker has lost its offsets from {offset} to {wanted - 1}, which stay counted"
        ) + f": reading continues at {offset}"
        with self.feed.transaction():
            self._advance({partition: offset})
            self.feed.set_aside("kafka", f"{partition}/{wanted}", reason, b"")
        log.warning("kafka %s: %s", partition, reason)
        del self._reading[partition]
        self._next_look = 0.0
        return True
