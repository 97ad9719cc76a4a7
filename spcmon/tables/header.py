"""Where a table starts below its titles, and which row names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from spcmon.errors import InputError
from spcmon.tables.dates import is_dated, is_time_of_day
from spcmon.tables.numbers import NUMBER, common_unit
from spcmon.tables.sheet import MOST_COLUMNS, Row, columns_of
from spcmon.tables.vocabulary import STATE, UNIT, is_role

EMPTY, FIGURE, TIME, WORD = " ", "9", "t", "a"


@lru_cache(maxsize=1 << 16)
def kind_of(cell: str) -> str:
    if not cell:
        return EMPTY
    if len(cell) > 64:
        return WORD
    if NUMBER.fullmatch(cell):
        return FIGURE
    if is_time_of_day(cell) or is_dated(cell):
        return TIME
    return FIGURE if common_unit([cell]) else WORD


@dataclass(frozen=True)
class Header:
    start: int  # the first data row
    names: Row
    units: Row


def find_header(rows: Sequence[Row], line: int | None, place: str) -> Header | None:
    """None if no row holds data. `line` is the user's word on the header: from 1, or 0 for none."""
    if max(map(len, rows), default=0) > MOST_COLUMNS:
        problem = f"it has more than {MOST_COLUMNS:,} columns"
        raise InputError(place, problem, "save it with a row for each time, or split it")
    skip = line or 0
    kinds = ["".join(map(kind_of, row)).rstrip() for row in rows]
    shape = _shape(kinds[skip:])
    if shape is None:
        return None
    start = skip + _first_data_row(rows[skip:], kinds[skip:], shape)
    width = len(shape)
    if line is None and start == 0 and _is_numbered(rows):
        return Header(1, rows[0], [])
    above = [] if line == 0 else _rows_above(rows[max(skip - 1, 0) : start], shape)
    names = (
        rows[line - 1]
        if line
        else max(reversed(above), key=lambda row: _merit(row, width), default=[])
    )
    if not names:
        return Header(start, [""] * max(map(len, kinds[start:])), [])
    at = above.index(names) if names in above else -1
    units = next((row for row in above[at + 1 :] if _is_units(row)), [])
    names = _told_apart(names, above[at - 1] if at > 0 else [])
    return Header(start, names, [unit.strip("[]() ") for unit in units])


def _shape(kinds: Sequence[str]) -> str | None:
    """What each column holds, judged from the later rows, which are past any titles."""
    valued = [kind for kind in kinds if FIGURE in kind]
    if not valued:
        return None
    later = valued[len(valued) // 2 :][-200:]
    width = sorted(map(len, later))[len(later) // 2]
    usual = ""
    for column in zip(*(kind.ljust(width)[:width] for kind in later), strict=True):
        counts = {kind: column.count(kind) for kind in (FIGURE, TIME, WORD)}
        usual += max(counts, key=counts.__getitem__) if any(counts.values()) else EMPTY
    return usual


def _first_data_row(rows: Sequence[Row], kinds: Sequence[str], shape: str) -> int:
    def pairs(row: int) -> set[tuple[str, str]]:
        return set(zip(shape, kinds[row].ljust(len(shape)), strict=False))

    def is_clean(row: int) -> bool:
        found = pairs(row)
        wrong = {(FIGURE, WORD), (FIGURE, TIME), (TIME, WORD), (TIME, FIGURE), (TIME, EMPTY)}
        return (FIGURE, FIGURE) in found and not found & wrong

    def is_data(row: int) -> bool:
        """Also a row with text states or gaps."""
        found = pairs(row)
        if TIME in shape:
            return (
                (TIME, TIME) in found
                and not found & {(TIME, WORD), (FIGURE, TIME)}
                and len(rows[row]) > 1
            )
        values = [cell for kind, cell in zip(shape, rows[row], strict=False) if kind == FIGURE]
        words = [cell for cell in values if kind_of(cell) == WORD]
        return bool(words) and all(map(STATE.fullmatch, words)) and row > 0

    def names_columns(row: int) -> bool:
        full = WORD * sum(kind != EMPTY for kind in shape) in kinds[row].replace(EMPTY, "")
        return full and not any(map(STATE.fullmatch, rows[row])) and not is_data(row)

    everywhere = range(len(rows))
    start = next(filter(is_clean, everywhere), next(r for r in everywhere if FIGURE in kinds[r]))
    # Details such as "Serial,1234" can pass for data, but then the header is still to come.
    later = next(filter(names_columns, everywhere[start:60]), None)
    if later is not None and rows[later] not in rows[:start]:
        set_apart = not kinds[later - 1] or len(rows[start]) < len(shape)
        if set_apart or (
            len(shape) > 1 and later - start < 10 and not any(map(names_columns, range(start)))
        ):
            start = next(filter(is_clean, everywhere[later:]), start)
    for row in reversed(range(start)):
        mixed = TIME not in shape and (FIGURE, FIGURE) in pairs(row)
        if is_data(row) or (
            mixed
            and row > 0
            and len(rows[row]) >= len(shape)
            and any(map(names_columns, range(row)))
        ):
            start = row
        elif kinds[row]:
            break
    return start


def _is_numbered(rows: Sequence[Row]) -> bool:
    """pandas names columns 0, 1, 2 unless it is told otherwise."""
    first = rows[0][1:] if rows[0][:1] == [""] else rows[0]
    whole = all(cell.isdigit() for row in rows[1:20] for cell in row)
    return first == [str(number) for number in range(len(first))] and not whole


def _rows_above(rows: Sequence[Row], shape: str) -> list[Row]:
    """The block of rows over the data in which each could be a header."""
    used = [column for column, kind in enumerate(shape) if kind != EMPTY]
    block: list[Row] = []
    for row in reversed(rows):
        if row and all(re.fullmatch(r"[-=_:`~ ]*|`{3}\w*", cell) for cell in row) and any(row):
            continue
        if not any(row) and block:
            break
        if any(row):
            block.insert(0, [re.sub(r"^(#|%|//) ?(?=\w)", "", row[0]), *row[1:]])
    block = block[-8:]

    def is_full(row: Row) -> bool:
        filled = sum(column < len(row) and bool(row[column]) for column in used)
        return filled >= min(2, len(used)) or (len(used) == 2 and len(row) == 2 and not row[0])

    return block if any(map(is_full, block)) else []


def _is_units(row: Row) -> bool:
    cells = list(filter(None, row))
    return 2 * sum(UNIT.fullmatch(cell) is not None for cell in cells) >= max(len(cells), 1)


def _merit(row: Row, width: int) -> tuple[bool, bool, int, int]:
    """Names fill the row, are not units, differ from each other, and include words like "time"."""
    cells = list(filter(None, row[:width]))
    words = {cell for cell in cells if kind_of(cell) == WORD}
    full = 2 * len(cells) > width or len(cells) == width - 1
    return full, not _is_units(row), min(sum(map(is_role, cells)), 1), len(words)


def _told_apart(names: Row, groups: Row) -> Row:
    """A name that repeats takes that of the group over it, if there is a row of groups."""
    counts, group, told = Counter(names), "", []
    for name, over in zip(names, columns_of([groups], len(names)), strict=True):
        group = over[0] or group
        grouped = name and counts[name] > 1 and len(set(groups) - {""}) > 1
        told.append(f"{group} {name}".strip() if grouped else name)
    return [" ".join(name.split()) for name in told]
