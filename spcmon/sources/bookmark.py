"""A place in a file that can be found again after the file is renamed, copied or rewritten."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

SAMPLED = 4096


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

    @property
    def begun(self) -> bool:
        return bool(self.offset or self.newest)

    def is_in(self, path: Path) -> bool:
        try:
            with path.open("rb") as file:
                return checksum(file, self.offset) == self.checksum
        except (FileNotFoundError, IsADirectoryError):
            return False
