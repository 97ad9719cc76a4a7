"""Refuses a workbook that would not fit in memory, before its library takes all there is."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import IO

from spcmon.errors import InputError

MOST_CELLS = 25_000_000  # from A1 to the last row and column with a value, as all are held
MOST_BYTES = 1_500_000_000  # unpacked

_DIMENSION = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_FILLED = re.compile(rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]{0,200}>')


def too_large(place: str | Path, problem: str) -> InputError:
    return InputError(place, problem, "delete any stray cell far from the table, or save it as CSV")


def check_size(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                    with archive.open(name) as sheet:
                        _check_extent(path, sheet)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        _check_bytes(path, path.stat().st_size)  # an old .xls, or damage that is reported next


def _check_bytes(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise too_large(path, f"it unpacks to more than {MOST_BYTES / 1e9:g} GB")


def _check_extent(path: Path, sheet: IO[bytes]) -> None:
    """A sheet's stated extent takes in cells that are only formatted, so a large one is checked."""
    head = sheet.read(1 << 16)
    stated = _DIMENSION.search(head)
    if stated and _column_number(stated[1]) * int(stated[2]) <= MOST_CELLS:
        return
    rows = columns = 0
    for piece in _pieces(head, sheet):
        if cells := _FILLED.findall(piece):
            columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
            rows = max(rows, int(cells[-1][1]))
        if rows * columns > MOST_CELLS:
            raise too_large(path, f"a sheet spans more than {MOST_CELLS:,} cells")


def _pieces(head: bytes, sheet: IO[bytes]) -> Iterator[bytes]:
    """They overlap, so that no tag is missed for being cut."""
    while head:
        more = sheet.read(1 << 20)
        yield head + more[:256]
        head = more


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0)
