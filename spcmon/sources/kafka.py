"""Kafka. The store's offsets decide where reading goes on; the group's follow them."""

import logging
import time
from collections import deque
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from spcmon.sources.collector import FULL
from spcmon.sources.link import Link
from spcmon.sources.payloads import Decoder
from spcmon.sources.protocol import TIMEOUT, WAIT, Delivery
from spcmon.sources.settings import KafkaSettings

PROBED = 10  # how many of a partition's last messages a probe reads
FATAL = (KafkaError._ALL_BROKERS_DOWN, KafkaError._AUTHENTICATION)

log = logging.getLogger(__name__)


class KafkaSource:
    def __init__(self, settings: KafkaSettings, link: Link) -> None:
        self._settings, self._link, self._collector = settings, link, link.collector
        self._decoder = Decoder(settings.payload, link.collector)
        self._consumer: Any = None
        self._stored: deque[list[TopicPartition]] = deque()  # offsets that may be committed
        self._next: dict[tuple[str, int], int] = {}  # of the partitions read since a delivery
        self._times: dict[tuple[str, int], tuple[int, int]] = {}  # the last stamp, and its repeats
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
            self._consumer.assign(partitions)
        else:
            self._consumer.subscribe(
                list(self._settings.topics), on_assign=self._on_assign, on_revoke=self._release
            )

    def read(self) -> Delivery | None:
        self._commit()
        wait, behind = WAIT, True
        for _ in range(FULL):
            if (message := self._consumer.poll(wait)) is None:
                behind = False
                break
            self._take(message)
            wait = 0
            if len(self._collector) >= FULL:
                break
        if self._problem:
            raise ConnectionError(self._problem)
        return self._deliver(behind)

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
            "group.id": settings.group,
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

    def _on_assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        try:
            self._resume(consumer, partitions)
        except Exception as error:  # the library would pass it on as something that nothing catches
            self._problem = str(error)

    def _resume(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        positions = self._link.positions()
        partitions = consumer.committed(partitions, TIMEOUT) if partitions else []
        for part in partitions:
            key, name = (part.topic, part.partition), f"{part.topic}/{part.partition}"
            first, end = consumer.get_watermark_offsets(part, TIMEOUT)
            offset, stamp, repeats = positions.get(name, (part.offset, 0, 0))
            if offset < 0:
                offset = first if self._settings.start == "beginning" else end
            elif offset < first:
                self._collector.gap(f"{name}: {first - offset:,} messages were deleted unread")
            elif offset > end:
                self._collector.gap(f"{name} has become shorter, and is read from its beginning")
            part.offset = offset if first <= offset <= end else first
            self._times[key] = stamp, repeats
            self._collector.positions[name] = [part.offset, stamp, repeats]
        incremental = self._settings.options.get("group.protocol") == "consumer" or (
            self._settings.options.get("partition.assignment.strategy") == "cooperative-sticky"
        )
        (consumer.incremental_assign if incremental else consumer.assign)(partitions)

    def _release(self, _consumer: Any, _partitions: list[TopicPartition]) -> None:
        """The next owner starts from the store, so all that was read must be there first."""
        self._link.store(None if self._closing or self._problem else self._deliver(behind=False))
        self._commit()

    def _take(self, message: Any) -> None:
        if error := message.error():
            raise ConnectionError(error.str())
        topic = message.topic()
        key = topic, message.partition()
        self._next[key] = message.offset() + 1
        # Messages of one millisecond are set a microsecond apart, alike on every reading.
        stamp, (last, repeats) = message.timestamp()[1], self._times.get(key, (0, 0))
        repeats = repeats + 1 if stamp == last else 0
        self._times[key] = stamp, repeats
        name = message.key()
        name = (
            name.decode(errors="replace") if name and self._settings.keys_name_channels else topic
        )
        if (payload := message.value()) and self._decoder.fits(name, payload):
            moment = 1000 * stamp + repeats if stamp > 0 else self._collector.arrival()
            self._decoder.decode(name, payload, moment)

    def _deliver(self, behind: bool) -> Delivery | None:
        moved, self._next = self._next, {}
        for (topic, number), offset in moved.items():
            self._collector.positions[f"{topic}/{number}"] = [offset, *self._times[topic, number]]
        offsets = [TopicPartition(*key, offset) for key, offset in moved.items()]
        return self._collector.deliver(behind=behind, receipt=offsets)

    def _commit(self) -> None:
        latest: dict[tuple[str, int], TopicPartition] = {}
        while self._stored:
            latest |= {(part.topic, part.partition): part for part in self._stored.popleft()}
        if latest:
            self._consumer.commit(offsets=list(latest.values()), asynchronous=True)
