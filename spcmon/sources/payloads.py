"""From a message's bytes to samples, whichever transport brought it: a bare value, or JSON."""

import codecs
import json
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from spcmon.errors import InputError
from spcmon.sources.collector import LONGEST_NAME, LONGEST_TEXT, Collector
from spcmon.sources.moments import Moments
from spcmon.sources.parts import Payload, steps
from spcmon.tables.hints import matches
from spcmon.tables.quality import Quality

DEEPEST = 32
MOST_MEASURED = 200_000  # names that are remembered to have held a number
ABSENT = object()
PARTS = {  # the usual keys, the more telling first
    "channel": ("channel", "tag", "tagname", "tag_name"),
    # A label is a name that counts only under its topic.
    "label": ("name", "sensor", "sensor_id", "metric", "device", "device_id", "machine", "id"),
    "value": ("value", "val"),
    "time": ("timestamp", "time", "ts", "datetime", "timestamp_ms"),
    "quality": ("quality", "statuscode"),
}
SHORT = {"value": "v", "time": "t", "quality": "q"}  # alone, these may be volts and temperature
Path = tuple[str | int, ...]


class Paths(NamedTuple):
    channel: Path | None
    label: Path | None
    value: Path | None
    time: Path | None
    quality: Path | None


class Decoder:
    def __init__(self, payload: Payload, collector: Collector) -> None:
        self._payload, self._collector = payload, collector
        self.moments = Moments(payload.timezone)
        self._records = steps(payload.records or "$")
        self._values = {name: steps(path) for name, path in payload.values.items()}
        self._given = {
            part: None if path == "none" else steps(path)
            for part in ("channel", "value", "time", "quality")
            if (path := getattr(payload, part))
        }
        self._paths = lru_cache(64)(self._find_paths)
        self._measured: set[str] = set()

    def fits(self, topic: str, data: bytes | bytearray) -> bool:
        if len(data) > self._payload.max_bytes:
            problem = (
                f"it has {len(data):,} bytes; payload.max_bytes is {self._payload.max_bytes:,}"
            )
            self._collector.reject("oversized", topic, problem, data)
        return len(data) <= self._payload.max_bytes

    def decode(self, topic: str, data: bytes | bytearray, time: int) -> None:
        """`topic` names what the message does not name, and `time` dates what it does not date."""
        try:
            document = _parse(data)
            if type(document) not in (dict, list):
                self._collector.add(topic, time, document)
                return
            if self._records and isinstance(document, dict):  # a time beside the records is theirs
                stamp = _follow(document, self._paths(tuple(document)).time)
                time = time if stamp is ABSENT else self.moments.read(stamp, topic)
            records = _follow(document, self._records)
            if not self._walk(records, topic, time, True, 0):
                raise ValueError("it holds no number" if records is not ABSENT else "no records")
        except ValueError as error:
            self._collector.reject("malformed", topic, str(error), data)

    def _find_paths(self, keys: tuple[str, ...]) -> Paths:
        spelt = {key.lower(): key for key in keys}
        found: dict[str, Path | None] = {
            part: next(((spelt[key],) for key in usual if key in spelt), None)
            for part, usual in PARTS.items()
        }
        if "v" in spelt and spelt.keys() <= {*SHORT.values(), "ts", "id", "tag", "name"}:
            found |= {part: (spelt[key],) for part, key in SHORT.items() if key in spelt}
        return Paths(**found | self._given)

    def _walk(self, node: Any, name: str, time: int, good: bool, depth: int) -> int:
        """Take the samples at and below `node`, and say how many were taken or rejected."""
        if depth > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        if len(name) > LONGEST_NAME:
            raise ValueError(f"its keys make a name of more than {LONGEST_NAME} characters")
        if isinstance(node, dict):
            return self._record(node, name, time, good, depth)
        if isinstance(node, list):
            return sum(
                self._item(at, item, name, time, good, depth) for at, item in enumerate(node)
            )
        if node is ABSENT or not self._is_reading(name, node):
            return 0
        self._collector.add(name, time, node, good)
        return 1

    def _item(self, at: int, item: Any, name: str, time: int, good: bool, depth: int) -> int:
        """One bad record does not cost a list its others."""
        try:
            if isinstance(item, dict):  # without times of their own, records keep their order
                return self._record(item, name, time + at * (depth == 0), good, depth + 1)
            if depth == 0:
                return self._walk(item, name, time + at, good, 1)
            return self._walk(item, _join(name, at), time, good, depth + 1)
        except ValueError as error:
            self._collector.reject("malformed", name, str(error), item)
            return 1

    def _record(self, record: dict[str, Any], name: str, time: int, good: bool, depth: int) -> int:
        paths = self._paths(tuple(record))
        channel, label, value, stamp, quality = (_follow(record, path) for path in paths)
        if "channel" in self._given and channel is ABSENT:
            raise ValueError(f"there is nothing at {self._payload.channel}")
        if type(channel) in (str, int):
            name = str(channel)
        elif type(label) is str or (type(label) is int and paths.label != ("id",)):  # no row number
            name = name if str(label) in name.split("/") else _join(name, label)
        if stamp is not ABSENT:
            time = self.moments.read(stamp, name)
        elif self._given.get("time") and not self._records:
            raise ValueError(f"there is nothing at {self._payload.time}")
        if quality is not ABSENT and quality is not None:
            good = self._is_good(name, paths.quality, quality)
        if self._values:
            found = {key: _follow(record, path) for key, path in self._values.items()}
            for key, each in found.items():
                if each is not ABSENT:
                    self._collector.add(_join(name, key), time, each, good)
            return sum(each is not ABSENT for each in found.values())
        if value is not ABSENT and not isinstance(value, dict | list):
            self._collector.add(name, time, value, good)
            return 1
        if "value" in self._given:
            raise ValueError(f"there is no single value at {self._payload.value}")
        taken = {path[0] for path in paths._replace(value=None) if path and len(path) == 1}
        return sum(
            self._walk(
                child, name if _is_sample_list(child) else _join(name, key), time, good, depth + 1
            )
            for key, child in record.items()
            if key not in taken
        )

    def _is_reading(self, name: str, value: object) -> bool:
        """A unit or remark is no channel, but "ERR" in place of a measurement is a bad sample."""
        if name in self._measured:
            return True
        if type(value) in (int, float) or (isinstance(value, str) and _is_number(value)):
            if len(self._measured) < MOST_MEASURED:
                self._measured.add(name)
            return True
        return matches(name, self._payload.keep)

    def _is_good(self, name: str, path: Path | None, quality: object) -> bool:
        key = str(path[-1]).lower() if path else ""
        verdict = judge(key, str(quality)[:LONGEST_TEXT], self._payload.good_quality)
        if verdict is None:
            problem = f"quality {quality!r} is taken as bad; say with good_quality what is good"
            self._collector.reject("malformed", name, problem)
        return bool(verdict)


@lru_cache(1024)
def judge(key: str, quality: str, good: tuple[str, ...]) -> bool | None:
    """None where the code means good in one scheme and bad in another."""
    if not good and quality in ("True", "False"):
        return quality == "True"
    try:
        return Quality.of(0, key, [quality], good, key).is_good(quality)
    except InputError:
        return None


def _parse(data: bytes | bytearray) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        problem = f"this is not JSON: {error.msg}"
    try:
        text = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\0").decode().strip()
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8 text") from None
    if text.startswith(("{", "[")):
        try:  # Python and JavaScript senders write NaN, which JSON has no word for
            return orjson.loads(orjson.dumps(json.loads(text)))
        except (ValueError, RecursionError, TypeError):
            raise ValueError(problem) from None
    if not 0 < len(text) <= LONGEST_TEXT or not text.isprintable():
        raise ValueError("this is neither a number, a short text nor JSON")
    return text


def _follow(node: Any, path: Path | None) -> Any:
    if path is None:
        return ABSENT
    for step in path:
        if isinstance(node, dict):
            node = node.get(step, ABSENT)
        elif isinstance(node, list) and isinstance(step, int) and step < len(node):
            node = node[step]
        else:
            return ABSENT
    return node


def _is_sample_list(node: object) -> bool:
    """Records that name themselves need not be named after the key that holds them as well."""
    if not (isinstance(node, list) and node and isinstance(node[0], dict)):
        return False
    return any(key.lower() in PARTS["label"] for key in node[0])


def _is_number(text: str) -> bool:
    return text.strip().removeprefix("-").replace(".", "", 1).isdecimal()


def _join(name: str, key: object) -> str:
    return f"{name}/{key}" if name else str(key)
