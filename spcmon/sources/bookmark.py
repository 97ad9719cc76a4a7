"""A place in a file that can be found again after the file is renamed, copied or rewritten."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from spcmon.sources.protocol import Positions

SAMPLED = 4096
LATE = "/late"  # after a file's name, the part of the position with the channels found in its rows


def checksum(file: BinaryIO, offset: int) -> int:
    """Of the file's first bytes and those just before `offset`."""
    file.seek(0)
    top = file.read(min(offset, SAMPLED))
    file.seek(max(offset - SAMPLED, 0))
    return zlib.crc32(file.read(min(offset, SAMPLED)), zlib.crc32(top))


@dataclass
class Bookmark:
    """Goes by content, since inodes are used again, and network shares have none to trust."""

    offset: int = 0
    checksum: int = 0
    head: int = 0  # how many bytes the table's form was understood from
    time: int | None = None  # of the last row read, or else of the first
    state: Any = None  # what the reader carries from row to row
    skipping: bool = False  # `offset` lies in a line that is too long
    ended: bool = False  # a later file has taken over
    unended: bool = False  # the last row was read without its line break
    newest: list[int] | None = None  # in a file that grows at its top: sums of the last rows read
    size: int = 0  # of such a file, when they were

    @classmethod
    def stored(cls, positions: Positions) -> dict[str, "Bookmark"]:
        """By the name of the file."""
        marks = {name: cls(**mark) for name, mark in positions.items() if "/" not in name}
        for name, mark in marks.items():
            mark.state = mark.state and mark.state | {"late": positions.get(name + LATE, [])}
        return marks

    def parts(self, name: str, earlier_state: Any = None) -> Positions:
        """What to store. The channels may be many and seldom change, so they are kept apart."""
        parts: dict[str, Any] = {
            name: vars(self) | {"state": self.state and self.state | {"late": []}}
        }
        if self.state and self.state["late"] is not (earlier_state and earlier_state["late"]):
            parts[name + LATE] = self.state["late"]
        return parts

    @property
    def begun(self) -> bool:
        return bool(self.offset or self.newest)

    def is_in(self, path: Path) -> bool:
        try:
            with path.open("rb") as file:
                return checksum(file, self.offset) == self.checksum
        except (FileNotFoundError, IsADirectoryError):
            return False
