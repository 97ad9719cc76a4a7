"""The engine's state as bytes: one blob for what is shared, and one for each channel.

A blob is a version, then parts that each follow their length: JSON, rows and the recogniser's own.
"""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter

from spcmon.alarms.annunciator import Lamp
from spcmon.engine.channels import Facts
from spcmon.engine.silence import Subjects
from spcmon.engine.tracks import Track
from spcmon.errors import InputError

VERSION = 1
_NUMBER = struct.Struct("<I")


@dataclass(frozen=True)
class Snapshot:
    shared: bytes
    channels: Mapping[str, bytes]


@dataclass(frozen=True)
class SharedHead:
    clock: int
    subjects: Subjects
    lamps: list[Lamp]


@dataclass(frozen=True)
class ChannelHead:
    facts: Facts
    lamps: list[Lamp]
    tracks: list[Track]
    current: str | None  # the context whose track is being fed


SHARED_HEAD = TypeAdapter(SharedHead)
CHANNEL_HEAD = TypeAdapter(ChannelHead)


def pack(parts: Iterable[bytes]) -> bytes:
    return b"".join([_NUMBER.pack(VERSION), *(_NUMBER.pack(len(part)) + part for part in parts)])


def unpack(blob: bytes) -> list[bytes]:
    """Raises ValueError or struct.error if the blob is cut short."""
    if (version := _NUMBER.unpack_from(blob)[0]) != VERSION:
        raise InputError(
            "saved state",
            f"it is of version {version}, and this spcmon reads version {VERSION}",
            "use the spcmon that saved it",
        )
    parts, end = [], _NUMBER.size
    while end < len(blob):
        start = end + _NUMBER.size
        end = start + _NUMBER.unpack_from(blob, end)[0]
        parts.append(bytes(blob[start:end]))
    if end > len(blob):
        raise ValueError("a part is cut short")
    return parts
