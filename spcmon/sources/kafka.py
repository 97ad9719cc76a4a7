"""Kafka. The store's offsets decide where reading goes on; the group's follow them."""

import logging
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from spcmon.sources.collector import FULL, Collector
from spcmon.sources.link import Link
from spcmon.sources.payloads import Decoder
from spcmon.sources.protocol import TIMEOUT, WAIT, Delivery, Positions
from spcmon.sources.settings import KafkaSettings

PROBED = 10  # how many of a partition's last messages a probe reads
FATAL = (KafkaError._ALL_BROKERS_DOWN, KafkaError._AUTHENTICATION)

Key: TypeAlias = tuple[str, int]  # a topic and the number of a partition

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Partition:
    """How far one has been read, and where its samples go."""

    collector: Collector
    decoder: Decoder
    stamp: int = 0  # of its last message
    repeats: int = 0  # of that stamp
    next: int | None = None  # the offset, if it has moved since the last delivery


def name_of(key: Key) -> str:
    return f"{key[0]}/{key[1]}"


class KafkaSource:
    assignor = "range,roundrobin"  # the library's own

    def __init__(self, settings: KafkaSettings, link: Link) -> None:
        self._settings, self._link, self._collector = settings, link, link.collector
        self._decoder = Decoder(settings.payload, link.collector)
        self._consumer: Any = None
        self._stored: deque[list[TopicPartition]] = deque()  # offsets that may be committed
        self._reading: dict[Key, Partition] = {}
        self._detail: str | None = None
        self._problem: str | None = None
        self._closing = False

    def open(self) -> None:
        self._consumer = Consumer(self._options(), logger=log)
        partitions = [part for topic in self._settings.topics for part in self._partitions(topic)]
        if self._link.probing:  # joining the group would take partitions from the monitor
            for part in partitions:
                first, end = self._consumer.get_watermark_offsets(part, TIMEOUT)
                part.offset = max(first, end - PROBED)
                reading = Partition(self._collector, self._decoder)
                self._reading[part.topic, part.partition] = reading
            self._consumer.assign(partitions)
        else:
            # Partitions that are lost go to `on_revoke` too.
            self._consumer.subscribe(
                list(self._settings.topics), on_assign=self._on_assign, on_revoke=self._release
            )

    def read(self) -> Delivery | None:
        return self._deliver(behind=self._poll())

    def acknowledge(self, delivery: Delivery) -> None:
        if delivery.receipt:
            self._stored.append(delivery.receipt)

    def close(self) -> None:
        if self._consumer is not None:
            self._closing = True
            try:
                self._commit()
            finally:
                self._consumer.close()

    def _options(self) -> dict[str, Any]:
        settings = self._settings
        options: dict[str, Any] = {
            "client.id": "spcmon",
            "queued.max.messages.kbytes": 16_384,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
            "log_level": 2,  # errors reach the user as the reason for a disconnection
        }
        if settings.options.get("group.protocol") != "consumer":  # where the broker decides this
            options["session.timeout.ms"] = 10_000  # until a killed monitor loses its partitions
            options["partition.assignment.strategy"] = self.assignor
        security = "ssl" if settings.tls else "plaintext"
        if settings.tls:
            tls = settings.tls
            files = {"ca": tls.ca, "certificate": tls.certificate, "key": tls.key}
            options |= {f"ssl.{role}.location": str(path) for role, path in files.items() if path}
        if settings.username:
            security = f"sasl_{security}"
            options["sasl.mechanism"] = settings.mechanism
            options["sasl.username"] = settings.username
            options["sasl.password"] = settings.password and settings.password.get_secret_value()
        return {
            **options,
            "security.protocol": security,
            **settings.options,
            "bootstrap.servers": ",".join(settings.brokers),
            "group.id": settings.consumer_group,
            "enable.auto.commit": False,
            "auto.offset.reset": "error",  # so that `_resume` sees the gap and reports it
            "error_cb": self._on_error,
        }

    def _partitions(self, topic: str) -> list[TopicPartition]:
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                found = self._consumer.list_topics(topic, timeout=1).topics[topic]
                break
            except KafkaException:
                self._consumer.poll(0)  # which calls `_on_error`
                if self._problem or time.monotonic() > deadline:
                    raise ConnectionError(self._problem or "no broker answers") from None
        if found.error:
            raise ConnectionError(f'topic "{topic}": {found.error.str()}')
        return [TopicPartition(topic, number) for number in found.partitions]

    def _on_error(self, error: KafkaError) -> None:
        if error.fatal() or error.code() in FATAL:
            self._problem = self._problem or self._detail or error.str()
        elif not self._problem:
            self._detail = error.str().partition(" (after ")[0]

    def _on_assign(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        try:
            self._resume(partitions)
        except Exception as error:  # the library would pass it on as something that nothing catches
            self._problem = str(error)

    def _resume(self, partitions: list[TopicPartition]) -> None:
        positions = self._link.positions()
        partitions = self._consumer.committed(partitions, TIMEOUT) if partitions else []
        for part in partitions:
            reading = self._locate(part, positions, self._collector, self._decoder)
            self._reading[part.topic, part.partition] = reading
        self._assign(partitions)

    def _locate(
        self, part: TopicPartition, positions: Positions, collector: Collector, decoder: Decoder
    ) -> Partition:
        """Changes the offset of `part` from the group's to the one at which reading goes on."""
        name = name_of((part.topic, part.partition))
        first, end = self._consumer.get_watermark_offsets(part, TIMEOUT)
        offset, stamp, repeats = positions.get(name, (part.offset, 0, 0))
        if offset < 0:
            offset = first if self._settings.start == "beginning" else end
        elif offset < first:
            collector.gap(f"{name}: {first - offset:,} messages were deleted unread")
        elif offset > end:
            collector.gap(f"{name} has become shorter, and is read from its beginning")
        part.offset = offset if first <= offset <= end else first
        collector.positions[name] = [part.offset, stamp, repeats]
        return Partition(collector, decoder, stamp, repeats)

    def _assign(self, partitions: list[TopicPartition]) -> None:
        options = self._options()
        assignor = options.get("partition.assignment.strategy")
        if options.get("group.protocol") == "consumer" or assignor == "cooperative-sticky":
            self._consumer.incremental_assign(partitions)
        else:
            self._consumer.assign(partitions)

    def _release(self, _consumer: Any, _partitions: list[TopicPartition]) -> None:
        """The next owner starts from the store, so all that was read must be there first."""
        self._link.store(None if self._closing or self._problem else self._deliver(behind=False))
        self._commit()

    def _poll(self) -> bool:
        """Gathers what has come, and says whether more is waiting."""
        self._commit()
        wait, behind = WAIT, True
        for _ in range(FULL):
            if (message := self._consumer.poll(wait)) is None:
                behind = False
                break
            if error := message.error():
                raise ConnectionError(error.str())
            wait = 0
            if part := self._reading.get((message.topic(), message.partition())):
                self._take(message, part)
                if len(part.collector) >= FULL:
                    break
        if self._problem:
            raise ConnectionError(self._problem)
        return behind

    def _take(self, message: Any, part: Partition) -> None:
        part.next = message.offset() + 1
        # Messages of one millisecond are set a microsecond apart, alike on every reading.
        stamp = message.timestamp()[1]
        part.stamp, part.repeats = stamp, part.repeats + 1 if stamp == part.stamp else 0
        key = message.key() if self._settings.keys_name_channels else None
        name = key.decode(errors="replace") if key else message.topic()
        if (payload := message.value()) and part.decoder.fits(name, payload):
            moment = 1000 * stamp + part.repeats if stamp > 0 else part.collector.arrival()
            part.decoder.decode(name, payload, moment)

    def _moved(self, keys: Iterable[Key]) -> list[TopicPartition]:
        """Notes for the next delivery how far partitions have been read, and returns that."""
        offsets = []
        for key in keys:
            if (part := self._reading[key]).next is not None:
                part.collector.positions[name_of(key)] = [part.next, part.stamp, part.repeats]
                offsets.append(TopicPartition(*key, part.next))
                part.next = None
        return offsets

    def _deliver(self, behind: bool) -> Delivery | None:
        return self._collector.deliver(behind=behind, receipt=self._moved(self._reading))

    def _commit(self) -> None:
        latest: dict[tuple[str, int], TopicPartition] = {}
        while self._stored:
            latest |= {(part.topic, part.partition): part for part in self._stored.popleft()}
        if latest:
            self._consumer.commit(offsets=list(latest.values()), asynchronous=True)
