"""Sparkplug B: births name the metrics, data may give aliases only, and a node counts to 255."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from spcmon.sources.collector import LONGEST_NAME, Collector
from spcmon.sources.protocol import LAST_TIME, Positions

NAMESPACE = "spBv1.0/"
HOUSEKEEPING = ("bdSeq", "Node Control/", "Device Control/", "Properties/")
SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # Int8 to Int64, which travel in unsigned fields
BOOLEAN = 11
GOOD_QUALITY = 192
MOST_OWNERS = 20_000  # nodes and devices
ASK_EVERY = 60.0

# The fields of the specification's schema that are read here. A list is a repeated field.
VALUES = {"int": "uint32", "long": "uint64", "float": "float", "double": "double"}
VALUES |= {"boolean": "bool", "string": "string"}
SCHEMA: dict[str, dict[int, tuple[str, str | list[str]]]] = {
    "Payload": {1: ("timestamp", "uint64"), 2: ("metrics", ["Metric"]), 3: ("seq", "uint64")},
    "Metric": {
        1: ("name", "string"),
        2: ("alias", "uint64"),
        3: ("timestamp", "uint64"),
        4: ("datatype", "uint32"),
        7: ("is_null", "bool"),
        9: ("properties", "Properties"),
        **{at: (f"{name}_value", kind) for at, (name, kind) in enumerate(VALUES.items(), 10)},
    },
    "Properties": {1: ("keys", ["string"]), 2: ("values", ["Property"])},
    "Property": {3: ("int_value", "uint32")},
}


@cache
def payload_class() -> Any:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto")
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in fields.items():
            field = message.field.add(name=field_name, number=number)
            if isinstance(kind, list):
                field.label, kind = field_type.LABEL_REPEATED, kind[0]
            if kind in SCHEMA:
                field.type_name = kind
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
            if name == "Metric" and field_name.endswith("_value"):
                field.oneof_index = 0
        if name == "Metric":
            message.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


class Sparkplug:
    """A channel is `group/node/metric` or `group/node/device/metric`.

    Births and sequence numbers are kept among the source's positions, and so outlast a restart.
    """

    def __init__(
        self, collector: Collector, positions: Positions, publish: Callable[[str, bytes], None]
    ) -> None:
        self._collector, self._publish = collector, publish
        self._kept = {part: at for part, at in positions.items() if part.startswith(NAMESPACE)}
        self._metrics: dict[str, dict[int | str, tuple[str, int]]] = {}  # by alias and by name
        self._asked: dict[str, float] = {}

    def decode(self, topic: str, data: bytes) -> None:
        levels = topic.split("/")
        if len(levels) not in (4, 5) or levels[2][1:] not in ("BIRTH", "DATA", "DEATH"):
            return  # commands, and the states of other hosts
        if len(topic) > LONGEST_NAME:
            self._collector.reject("oversized", topic, "the topic is too long to name a channel")
            return
        _, group, kind, *path = levels
        node, owner = f"{group}/{path[0]}", "/".join([group, *path])
        try:
            payload = payload_class().FromString(data)
        except DecodeError:
            self._collector.reject("malformed", topic, "this is not a Sparkplug B payload", data)
            return
        if kind == "NDEATH":
            if self._kept.get(f"{NAMESPACE}session/{node}") in (None, _session(payload)):
                self._bury(node)  # otherwise it is the late will of an earlier connection
            return
        self._count(node, payload, first=kind == "NBIRTH")
        if kind == "DDEATH":
            self._bury(owner)
            return
        if kind.endswith("BIRTH"):
            born = [
                [metric.name, metric.alias if metric.HasField("alias") else None, metric.datatype]
                for metric in payload.metrics
                if isinstance(metric.name, str)  # protobuf gives bytes for what is not UTF-8
            ]
            self._keep(f"birth/{owner}", born)
            self._metrics.pop(owner, None)
        self._take(topic, node, owner, payload)

    def _keep(self, part: str, value: object) -> None:
        part = NAMESPACE + part
        if part in self._kept or len(self._kept) < 3 * MOST_OWNERS:
            self._kept[part] = self._collector.positions[part] = value

    def _count(self, node: str, payload: Any, first: bool) -> None:
        last = self._kept.get(f"{NAMESPACE}seq/{node}")
        if first:
            self._keep(f"session/{node}", _session(payload))
        if not payload.HasField("seq"):
            return
        if not first and last is not None and (missed := (payload.seq - last - 1) % 256):
            self._collector.gap(
                f"{node}: message {payload.seq} followed {last}, so at least {missed} went missing"
            )
            self._ask_for_birth(node)  # a missed change would otherwise never be made up for
        self._keep(f"seq/{node}", payload.seq)

    def _bury(self, owner: str) -> None:
        """Metrics report on change, so only a bad sample keeps the dead from looking normal."""
        self._collector.gap(f"{owner} went offline")
        moment, births = self._collector.arrival(), f"{NAMESPACE}birth/"
        for part, born in self._kept.items():
            if f"{part}/".startswith(f"{births}{owner}/"):
                for name, _, _ in born:
                    if not name.startswith(HOUSEKEEPING):
                        channel = f"{part.removeprefix(births)}/{name}"
                        self._collector.add(channel, moment, None, good=False)

    def _known(self, owner: str) -> dict[int | str, tuple[str, int]]:
        if owner not in self._metrics and (born := self._kept.get(f"{NAMESPACE}birth/{owner}")):
            self._metrics[owner] = {
                key: (name, datatype)
                for name, alias, datatype in born
                for key in (name, alias)
                if key is not None
            }
        return self._metrics.get(owner, {})

    def _take(self, topic: str, node: str, owner: str, payload: Any) -> None:
        known, collector = self._known(owner), self._collector
        for metric in payload.metrics:
            key = metric.name or metric.alias
            name, datatype = known.get(key, (metric.name, metric.datatype))
            moment = 1000 * (metric.timestamp or payload.timestamp) or collector.arrival()
            field = metric.WhichOneof("value")
            if not name or not isinstance(name, str):
                collector.reject("malformed", topic, f"no birth message has named metric {key!r}")
                self._ask_for_birth(node)
            elif name.startswith(HOUSEKEEPING):
                continue
            elif moment > LAST_TIME:
                collector.reject("malformed", topic, f"{name}: the time is not in milliseconds")
            elif metric.is_null:
                collector.add(f"{owner}/{name}", moment, None, good=False)
            elif field is None:
                collector.reject("malformed", topic, f"{name} is neither a number nor text")
            else:
                value = getattr(metric, field)
                if (bits := SIGNED_BITS.get(datatype)) and isinstance(value, int):
                    value = (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
                collector.add(f"{owner}/{name}", moment, value, _is_good(metric))

    def _ask_for_birth(self, node: str) -> None:
        moment = time.monotonic()
        if moment - self._asked.get(node, -ASK_EVERY) < ASK_EVERY:
            return
        if len(self._asked) >= MOST_OWNERS:
            self._asked.clear()
        self._asked[node] = moment
        request = payload_class()(timestamp=self._collector.arrival() // 1000)
        request.metrics.add(name="Node Control/Rebirth", datatype=BOOLEAN, boolean_value=True)
        self._publish(NAMESPACE + node.replace("/", "/NCMD/"), request.SerializeToString())


def _session(payload: Any) -> int | None:
    numbers = (m.long_value or m.int_value for m in payload.metrics if m.name == "bdSeq")
    return next(numbers, None)


def _is_good(metric: Any) -> bool:
    if not metric.HasField("properties"):
        return True
    pairs = zip(metric.properties.keys, metric.properties.values, strict=False)
    return all(value.int_value == GOOD_QUALITY for key, value in pairs if key == "Quality")
