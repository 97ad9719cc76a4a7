"""Which columns give the channel, the quality and the values."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from spcmon.errors import InputError
from spcmon.tables import vocabulary as words
from spcmon.tables.clock import Hand
from spcmon.tables.columns import Column, called, columns_in
from spcmon.tables.dates import is_dated
from spcmon.tables.header import FIGURE, TIME, WORD
from spcmon.tables.hints import Hints, matches
from spcmon.tables.quality import GOOD, Quality
from spcmon.tables.sheet import Sheet
from spcmon.tables.tags import QUALITY_CODE
from spcmon.tables.timing import find_time


@dataclass
class Roles:
    """One table. Trend exports put several side by side, each with its own time."""

    hands: tuple[Hand, ...]
    values: list[Column]  # also text and empty columns, in which a number may yet come
    witness: Hand | None = None  # a second time, in numbers, which can settle day and month
    namer: Column | None = None  # in a long table, the column that names each row's channel
    unit: Column | None = None
    one_value: bool = False  # each row has one, in the column for its type
    quality: list[tuple[Quality, Column | None]] = field(default_factory=list)  # None: the row's


def assign_roles(sheet: Sheet, hints: Hints) -> tuple[list[Roles], dict[str, str]]:
    """The tables in a sheet, and why each other column is left out."""
    columns, place = columns_in(sheet), sheet.place
    if paired := _side_by_side(columns, hints):
        return paired, {}
    namer = (
        called(columns, hints.channel_column, "--channel-column", place)
        if hints.channel_column
        else None
    )
    value = None
    if hints.value_column:
        value = called(columns, hints.value_column, "--value-column", place)
    free = [column for column in columns if column not in (namer, value)]

    hands, other_times = find_time(free, hints, place)
    timing = [columns[number] for hand in hands for number in hand.columns]
    free = [column for column in free if column not in timing and column not in other_times]
    left_out = {
        c.name: "a second time" if hands else "a time that is not used" for c in other_times
    }
    witness = next((hand for hand in other_times.values() if hand and hand.kind == "number"), None)

    codes = _quality_columns(free, hints)
    judges = _judges(codes, free, hints, place)
    free = [column for column in free if column not in codes and column not in judges]
    left_out |= {column.name: QUALITY_CODE for column in codes if column not in judges}
    quality = [
        (Quality.of(c.number, c.key, c.cells, hints.good_quality, c.place_in(place)), owner)
        for c, owner in judges.items()
    ]

    if namer is None and hints.layout != "wide":
        namer = _find_namer(free, timing, stated=hints.layout == "long", valued=value is not None)
    if hints.layout == "long" and namer is None:
        raise InputError(place, "no column seems to name the channels", "give --channel-column")
    roles = Roles(hands, [c for c in free if c is not namer], witness, namer, quality=quality)
    left_out |= _choose_values(roles, value, hints)
    return [roles], left_out


def _side_by_side(columns: list[Column], hints: Hints) -> list[Roles]:
    used = [column for column in columns if column.filled]
    if hints.time_column or len(used) < 4 or len(used) % 2:
        return []
    pairs = list(zip(used[::2], used[1::2], strict=True))
    if not all(t.kind == TIME and any(map(is_dated, t.filled)) for t, _ in pairs):
        return []
    if not all(value.kind == FIGURE and not value.why_no_sensor() for _, value in pairs):
        return []
    return [Roles((Hand(t.number, "stamp"),), [v]) for t, v in pairs if hints.allows(v.name)]


def _choose_values(roles: Roles, stated: Column | None, hints: Hints) -> dict[str, str]:
    """Narrows `roles.values`, and says why each column of numbers went."""
    figures = [column for column in roles.values if column.kind == FIGURE]
    named = [stated] if stated else []
    if roles.namer:
        roles.unit = next((c for c in roles.values if c.is_called(words.UNIT_COLUMN)), None)
        named = named or [column for column in roles.values if column.is_called(words.VALUE)]
    if named:
        by_type = all(re.match("int|float|double", column.key) for column in named)
        roles.values = named if by_type else [max(named, key=figures.__contains__)]
        roles.one_value = True
        return {column.name: "not the value" for column in figures if column not in roles.values}
    reasons = {
        c: why for c in figures if not hints.insists_on(c.name) and (why := c.why_no_sensor())
    }
    if len(reasons) == len(roles.values) == 1:  # there is nothing else that it could be about
        reasons = {}
    roles.values = [c for c in (figures if roles.namer else roles.values) if c not in reasons]
    if roles.namer:
        roles.one_value = len(roles.values) == 1
    else:
        reasons |= {
            c: "text" for c in roles.values if c.is_for_notes and not hints.insists_on(c.name)
        }
        roles.values = [c for c in roles.values if c not in reasons and hints.allows(c.name)]
    return {column.name: why for column, why in reasons.items()}


def _quality_columns(columns: list[Column], hints: Hints) -> dict[Column, Column | None]:
    """Each with the one column that it speaks of, or None if it speaks of the whole row."""
    by_key = {column.key: column for column in columns}
    keys = Counter(column.key for column in columns)
    is_long = all(any(c.is_called(role) for c in columns) for role in (words.TAG, words.VALUE))
    found: dict[Column, Column | None] = {}
    for before, column in zip([None, *columns], columns, strict=False):
        stem = words.QUALITY_OF.fullmatch(column.key)
        owner = stem and (by_key.get(stem["of"] or stem["for"]) or by_key.get(f"{stem['of']}value"))
        named = any(map(column.is_called, words.QUALITY)) or (owner and "qual" in column.key)
        if is_long and column.key == "status":  # FactoryTalk writes a letter there, or nothing
            named = column.kind == FIGURE or any(map(GOOD.fullmatch, set(column.filled)))
        possible = named or owner or column.is_called(words.STATUS) or not column.key
        if not possible or hints.insists_on(column.name):
            continue
        worded = any(re.match(r"(?i)good|bad$", cell) for cell in set(column.filled))
        coded = column.key and (
            2 * column.cells.count("192") > len(column.filled) or hints.good_quality
        )
        figures = column.kinds[FIGURE] > 0
        if (figures and column.is_whole and (named or coded)) or (
            not figures and (named or worded)
        ):
            found[column] = owner or (before if column.key and keys[column.key] > 1 else None)
    return found


def _judges(
    codes: dict[Column, Column | None], columns: list[Column], hints: Hints, place: str
) -> dict[Column, Column | None]:
    """Of several that speak of the whole row, only the most telling is heard."""
    if hints.quality_column:
        if hints.quality_column.casefold() == "none":
            return {}
        return {called(columns, hints.quality_column, "--quality-column", place): None}
    codes = {c: owner for c, owner in codes.items() if not matches(c.name, hints.ignore)}
    general = [column for column, owner in codes.items() if owner is None]
    best = max(general, key=lambda column: list(map(column.is_called, words.QUALITY)), default=None)
    return {column: owner for column, owner in codes.items() if owner or column is best}


def _find_namer(
    columns: list[Column], timing: list[Column], stated: bool, valued: bool
) -> Column | None:
    """A long table names its channels in a column. A wide one may name a product or a shift."""
    valued = valued or any(column.is_called(words.VALUE) for column in columns)
    figures = [c for c in columns if c.kind == FIGURE and not c.why_no_sensor()]
    lone = len(figures) <= 1
    others = [
        c for c in columns if not (c.is_called(words.VALUE) or c.is_called(words.UNIT_COLUMN))
    ]
    texts = [c for c in others if c.kind == WORD and 2 * len(c.filled) > len(c.cells)]
    numbered = [
        c for c in others if (c.is_called(words.TAG) or c.is_called(words.LABEL)) and c.is_whole
    ]
    for column in texts + numbered:
        if column.is_called(words.TAG) and (valued or (lone and column in texts)):
            return column
    times = list(zip(*(column.cells for column in timing), strict=True))
    shared_times = len(set(times)) < 0.8 * len(times)
    for column in texts + numbered:
        if column.is_for_notes and not column.is_called(words.LABEL):
            continue
        repeats = 2 * len(set(column.filled)) <= len(column.filled)
        labels = column.is_called(words.LABEL) and valued and column in texts
        tells_apart = len(set(zip(times, column.cells, strict=False))) >= 0.95 * len(times)
        if shared_times and tells_apart and (repeats or labels):
            return column
        if repeats and lone and (labels or not column.key or _parts_levels(column, figures)):
            return column
    return texts[0] if stated and texts else None


def _parts_levels(labels: Column, figures: list[Column]) -> bool:
    """Whether labels take turns row by row, each with values of a size of its own."""
    turns = sum(first != second for first, second in pairwise(labels.cells))
    if not figures or 2 * turns < len(labels.cells):
        return False
    values, groups = figures[0].by_row, np.array(labels.cells)
    each = [values[(groups == label) & np.isfinite(values)] for label in set(labels.filled)]
    spans = [(some.min(), some.max()) for some in each if len(some) > 2]
    return len(spans) > 1 and bool(max(low for low, _ in spans) > min(high for _, high in spans))
