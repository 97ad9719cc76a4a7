"""Which columns give the time, the tag, the quality and the values. Every such guess is here."""

import re
from dataclasses import dataclass, field

import numpy as np

from spcmon.errors import InputError
from spcmon.tables import vocabulary as words
from spcmon.tables.clock import SCALES, Hand, Scale, calendar_scale
from spcmon.tables.columns import Column, called, columns_in
from spcmon.tables.dates import is_dated, is_time_of_day
from spcmon.tables.header import EMPTY, FIGURE, TIME, WORD
from spcmon.tables.hints import Hints, matches
from spcmon.tables.quality import BAD, GOOD, Quality
from spcmon.tables.sheet import Sheet

_TIME_UNITS = {
    "ns": "ns", "us": "us|[µμ]s", "ms": "ms|msec|milliseconds?", "s": "s|secs?|seconds?|sek",
    "min": "min|minutes?", "h": "h|hrs?|hours?", "d": "d|days?",
}  # fmt: skip


@dataclass
class Roles:
    """One table. Trend exports put several side by side, each with its own time."""

    hands: tuple[Hand, ...]
    values: list[Column]  # also text and empty columns, in which a number may yet come
    tag: Column | None = None
    unit: Column | None = None
    one_value: bool = False  # the values are one channel's, in the column for their type
    quality: list[tuple[Quality, Column | None]] = field(default_factory=list)  # None: of all


def assign_roles(sheet: Sheet, hints: Hints) -> tuple[list[Roles], dict[str, str]]:
    """The tables in a sheet, and why each other column is left out."""
    columns = columns_in(sheet)
    tag, value = (
        called(columns, name, option, sheet.place) if name else None
        for name, option in (
            (hints.tag_column, "--tag-column"),
            (hints.value_column, "--value-column"),
        )
    )
    if paired := _side_by_side(columns, hints):
        return paired, {}
    hands, left_out = _find_time([c for c in columns if c not in (tag, value)], hints, sheet.place)
    timing = {number for hand in hands for number in (hand.column, *hand.rest)}
    free = [c for c in columns if c.number not in timing and c.name not in left_out]
    quality = _find_quality(
        [c for c in free if c not in (tag, value)], hints, sheet.place, left_out
    )
    codes = {judge.column for judge, _ in quality}
    free = [c for c in free if c.number not in codes and c.name not in left_out]
    if hints.layout != "wide":
        times = list(zip(*(columns[number].cells for number in sorted(timing)), strict=True))
        tag = tag or _find_tag(free, times, hints.layout == "long" or value is not None)
    if hints.layout == "long" and tag is None:
        raise InputError(sheet.place, "no column seems to name the tags", "give --tag-column")
    roles = Roles(hands, [c for c in free if c is not tag], tag, quality=quality)
    named = [value] if value else [c for c in roles.values if tag and c.is_called(words.VALUE)]
    if tag:
        roles.unit = next((c for c in free if c.is_called(words.UNIT_COLUMN)), None)
    if named:
        left_out |= {
            c.name: "not the value" for c in roles.values if c not in named and c.kind == FIGURE
        }
        typed = all(re.match("int|float|double", c.key) for c in named)
        roles.values, roles.one_value = named if typed else named[:1], True
    elif tag:
        roles.values = [c for c in roles.values if c.kind == FIGURE] or roles.values
    reasons = {
        c.name: why
        for c in roles.values
        if not named and not hints.insists_on(c.name) and (why := c.why_no_sensor())
    }
    if (
        any(c.kind == FIGURE and c.name not in reasons for c in roles.values)
        or not reasons
        or any(c.kind == EMPTY and c.key for c in roles.values)
    ):
        left_out |= reasons
    roles.values = [
        c for c in roles.values if c.name not in left_out and (tag or hints.allows(c.name))
    ]
    roles.one_value |= tag is not None and len(roles.values) == 1
    return [roles], left_out


def _side_by_side(columns: list[Column], hints: Hints) -> list[Roles]:
    used = [column for column in columns if column.filled]
    if hints.time_column or len(used) < 4 or len(used) % 2:
        return []
    pairs = list(zip(used[::2], used[1::2], strict=True))
    if not all(t.kind == TIME and is_dated(t.filled[0]) and v.kind == FIGURE for t, v in pairs):
        return []
    return [Roles((Hand(t.number, "stamp"),), [v]) for t, v in pairs if hints.allows(v.name)]


def _find_time(
    columns: list[Column], hints: Hints, place: str
) -> tuple[tuple[Hand, ...], dict[str, str]]:
    """The hands of the clock, and the other columns that tell a time."""
    free = [c for c in columns if not hints.insists_on(c.name) or c.kind == TIME]
    found = {c: hand for c in free if (hand := _as_hand(c, hints))}
    if [name.casefold() for name in hints.time_column] == ["none"]:
        return (), dict.fromkeys((c.name for c in found), "a time")
    chosen = [called(columns, name, "--time-column", place) for name in hints.time_column]
    hands = [_as_hand(c, hints, stated=True) for c in chosen] or _best_hands(found, free)
    used = {number for hand in hands if hand for number in (hand.column, *hand.rest)}
    left_out = {c.name: "a second time" for c in found if c.number not in used}
    for column in free:
        if column.number not in used and column not in found and column.filled:
            if column.kind == FIGURE and column.is_called(words.TIME) and _rises(column):
                left_out[column.name] = "a time in no stated unit"
            elif column.kind == WORD and column.is_called(words.TIME) and not used:
                _refuse_odd_times(column, place)
    if None in hands:
        problem = f'the numbers in "{chosen[hands.index(None)].name}" are no usual kind of time'
        raise InputError(place, problem, f"give --time-format one of {', '.join(SCALES)}")
    return tuple(filter(None, hands)), left_out


def _refuse_odd_times(column: Column, place: str) -> None:
    if len(re.findall(r"\d", column.filled[0])) >= 6:
        problem = f'times like "{column.filled[0][:40]}" in "{column.name}" cannot be read'
        raise InputError(place, problem, "give --time-format, or --time-column none")


def _rises(column: Column) -> bool:
    return column.is_ordered and (len(column.numbers) < 2 or np.ptp(column.numbers) > 0)


def _as_hand(column: Column, hints: Hints, stated: bool = False) -> Hand | None:
    named = stated or column.is_called(words.TIME)
    scale = SCALES.get(hints.time_format or "")
    if named and hints.time_format and not scale and column.filled:
        alone = not is_time_of_day(column.filled[0]) or len(hints.time_column) < 2
        return Hand(column.number, "stamp" if alone else "time of day")
    if column.kind == TIME:
        clocks = sum(map(is_time_of_day, column.filled[:50]))
        return Hand(
            column.number, "time of day" if 2 * clocks > len(column.filled[:50]) else "stamp"
        )
    if column.kind != FIGURE:
        return Hand(column.number, "stamp") if stated else None
    hinted = re.search("time|stamp|date|epoch|zeit", column.key) or (
        not column.key and column.number < 2
    )
    if not (named or hinted) or not len(column.numbers):
        return None
    if named and all(
        re.fullmatch(r"(19|20)\d{6}(\d{6})?", c) and is_dated(c[:8]) for c in column.filled
    ):
        return Hand(column.number, "stamp")
    scale = (scale if named else None) or _scale_of(column, named, stated)
    return scale and Hand(column.number, "number", scale, column.mark or ".")


def _scale_of(column: Column, named: bool, stated: bool) -> Scale | None:
    unit = column.unit.lower() or re.split(r"[\W_]", column.name.lower())[-1]
    given = next((SCALES[k] for k, names in _TIME_UNITS.items() if re.fullmatch(names, unit)), None)
    scale = calendar_scale(*np.percentile(column.numbers, [5, 95]))
    if scale is SCALES["excel"]:  # 45,000 could as well be a reading, or seconds
        sure = (named and _rises(column)) or (
            _rises(column) and not column.is_whole and len(column.numbers) > 8
        )
        scale = scale if stated or (sure and given in (None, SCALES["d"])) else None
    elif scale and not (named or _rises(column)):
        scale = None
    return scale or (given if stated or (named and _rises(column)) else None)


def _best_hands(found: dict[Column, Hand], free: list[Column]) -> list[Hand | None]:
    """A full stamp, or else a date and a time of day; written times before numbers."""

    def merit(column: Column) -> tuple[bool, ...]:
        hand = found[column]
        dated = hand.kind == "stamp" or (hand.kind == "number" and column.numbers.min() > 3e4)
        full = 2 * len(column.filled) > len(column.cells)
        return (
            dated,
            column.is_called(words.TIME),
            full,
            len(set(column.filled)) > 1,
            hand.kind == "stamp",
        )

    def named(pattern: re.Pattern[str]) -> Column | None:
        return next((c for c in free if c.is_called(pattern) and c.is_whole), None)

    year, month, day = map(named, words.CALENDAR)
    best = max(found, key=merit, default=None)
    if year and month and day and not (best and merit(best)[0]):
        hands = [Hand(year.number, "calendar", rest=(month.number, day.number))]
    elif best:
        hands = [found[best]]
        if not merit(best)[0]:
            return [found[best]] if best.is_called(words.TIME) or _is_a_clock(best) else []
    else:
        return []
    whole_days = hands[0].kind == "calendar" or (
        best is not None and _is_whole_days(best, hands[0])
    )
    clock = next((hand for hand in found.values() if hand.kind == "time of day"), None)
    fraction = next(
        (
            c
            for c in free
            if c.is_called(words.TIME)
            and c.kind == FIGURE
            and len(c.numbers)
            and 0 <= c.numbers.min() <= c.numbers.max() < 1
        ),
        None,
    )
    if whole_days and (clock or fraction):
        hands.append(clock or Hand(fraction.number, "number", SCALES["d"], fraction.mark or "."))
    elif whole_days:
        parts = {unit: named(pattern) for unit, pattern in words.CLOCK.items()}
        hands += [
            Hand(c.number, "number", SCALES[unit]) for unit, c in parts.items() if c and parts["h"]
        ]
    milliseconds = named(words.MILLISECONDS)
    if milliseconds and milliseconds.numbers.max() < 1000 and hands[0].kind != "number":
        hands.append(Hand(milliseconds.number, "number", SCALES["ms"]))
    return list(hands)


def _is_whole_days(column: Column, hand: Hand) -> bool:
    if hand.kind == "number":
        return hand.scale is SCALES["excel"] and column.is_whole
    return not any(
        re.search(r"\d:\d\d", cell) and not re.search(r"\b0?0:00(:00)?|12:00:00 AM|T00:00:00", cell)
        for cell in column.filled[:200]
    )


def _is_a_clock(column: Column) -> bool:
    """A duration such as 1:05 is written like a time of day, but goes up and down."""
    steps = list(zip(column.filled, column.filled[1:], strict=False))
    back = sum((len(later), later) < (len(earlier), earlier) for earlier, later in steps)
    return back <= 1 + len(steps) // 10


def _find_quality(
    columns: list[Column], hints: Hints, place: str, left_out: dict[str, str]
) -> list[tuple[Quality, Column | None]]:
    def judge(column: Column) -> Quality:
        where = f'{place}: column "{column.name}"'
        return Quality.of(column.number, column.key, column.cells, hints.good_quality, where)

    by_key = {column.key: column for column in columns}
    general: list[tuple[int, Column]] = []
    particular: list[tuple[Column, Column]] = []
    for at, column in enumerate(columns):
        if hints.insists_on(column.name) or (column.kind == FIGURE and not column.is_whole):
            continue
        verdicts = any(GOOD.fullmatch(c) or BAD.fullmatch(c) for c in set(column.filled))
        verdicts = verdicts and any(re.match("(?i)good|bad", cell) for cell in column.filled)
        coded = column.is_called(words.STATUS) and (
            verdicts or hints.good_quality or "192" in column.cells
        )
        rank = next((n for n, names in enumerate(words.QUALITY) if column.is_called(names)), None)
        stem = re.fullmatch("(.+?)(quality|qual|q|status|statuscode)|(?:quality|q)(.+)", column.key)
        owner = stem and (by_key.get(stem[1] or stem[3]) or by_key.get(f"{stem[1]}value"))
        if rank is not None or coded or (verdicts and not column.key):
            general.append((len(words.QUALITY) if rank is None else rank, column))
            particular += [(column, columns[at - 1])] * (
                at > 0
                and column is not by_key[column.key]
                or len(general) > 1
                and general[-2][1].key == column.key
            )
        elif owner and ("qual" in column.key or verdicts or "192" in column.cells):
            particular.append((column, owner))
        elif owner and column.is_whole:
            left_out[column.name] = "a status code"
    left_out |= {column.name: "a quality code" for _, column in general}
    left_out |= {column.name: "a quality code" for column, _ in particular}
    if (hints.quality_column or "").casefold() == "none":
        return []
    if hints.quality_column:
        chosen = [(called(columns, hints.quality_column, "--quality-column", place), None)]
    elif general and not particular:
        chosen = [(min(general, key=lambda ranked: ranked[0])[1], None)]
    else:
        chosen = particular
    chosen = [pair for pair in chosen if not matches(pair[0].name, hints.ignore)]
    for column, _ in chosen:
        left_out.pop(column.name, None)
    return [(judge(column), owner) for column, owner in chosen]


def _find_tag(columns: list[Column], times: list[tuple[str, ...]], long: bool) -> Column | None:
    """A long table names its channels in a column. A wide one may name a product or a shift."""
    figures = [c for c in columns if c.kind == FIGURE and not c.why_no_sensor()]
    valued = any(column.is_called(words.VALUE) for column in columns)
    texts = [c for c in columns if c.kind == WORD and not c.is_called(words.UNIT_COLUMN)]
    texts = [
        c for c in texts if len(c.filled) >= 0.9 * len(c.cells) and not c.is_called(words.VALUE)
    ]
    for column in sorted(columns, key=lambda column: column.kind != WORD):
        plain = column.kind == WORD or column.is_whole
        if (
            column.is_called(words.TAG)
            and plain
            and (valued or (len(figures) == 1 and column.kind == WORD))
        ):
            return column
    numbered = [
        c for c in columns if c.is_whole and (c.is_called(words.TAG) or c.is_called(words.LABEL))
    ]
    for column in texts + numbered:
        distinct = len(set(column.filled))
        repeats = 2 * distinct <= len(column.filled)
        label = column.is_called(words.LABEL) or column.is_called(words.TAG)
        parted = len(set(zip(times, column.cells, strict=False)))
        tells_apart = parted >= 0.95 * len(times) > 0 and len(set(times)) < 0.8 * len(times)
        if tells_apart and (
            repeats or (label and valued and column in texts and len(set(times)) < 10)
        ):
            return column
        if (
            repeats
            and len(figures) <= 1
            and column in texts
            and ((label and valued) or not column.key)
        ):
            return column
    return texts[0] if long and texts else None
