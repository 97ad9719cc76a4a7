"""What was understood from the head of a table, and how that turns its rows into samples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spcmon.errors import InputError
from spcmon.records import NO_TIME, Batch, Flags, Indexes, Ints
from spcmon.tables import vocabulary as words
from spcmon.tables.clock import Clock, carry_down
from spcmon.tables.columns import listed
from spcmon.tables.delimited import DAMAGED
from spcmon.tables.header import FIGURE
from spcmon.tables.hints import Hints
from spcmon.tables.numbers import as_text
from spcmon.tables.roles import Roles, assign_roles
from spcmon.tables.sheet import Plain, Sheet, table_of
from spcmon.tables.values import Cells, Values

MOST_CHANNELS = 200_000


@dataclass(frozen=True)
class Block:
    """Rows of samples. It takes less than half the room of the same samples in a `Batch`."""

    time: Ints  # by row
    channel: Indexes  # these three broadcast to rows by columns
    value: np.ndarray
    good: Flags
    word_at: Ints  # into the flattened values
    word: Indexes  # into `vocabulary`
    vocabulary: np.ndarray

    def reversed(self) -> "Block":
        rows, width = self.value.shape
        at = (rows - 1 - self.word_at // width) * width + self.word_at % width
        parts = (self.time, self.channel, self.value, self.good)
        return Block(*(part[::-1] for part in parts), at, self.word, self.vocabulary)

    def batch(self, names: tuple[str, ...], renumber: Indexes) -> Batch:
        """A channel that is renumbered -1 is left out."""
        shape, channel = self.value.shape, renumber[self.channel]
        wanted = np.broadcast_to(channel >= 0, shape)
        flat = [
            np.broadcast_to(part, shape).ravel()
            for part in (channel, self.time[:, None], self.value, self.good)
        ]
        at, word = self.word_at, self.word
        if channel.size and channel.min() < 0:
            kept = wanted.ravel()
            flat = [part[kept] for part in flat]
            at, word = (np.cumsum(kept) - 1)[at[kept[at]]], word[kept[at]]
        flat = [np.require(part, requirements="CW") for part in flat]
        said = dict(zip(at.tolist(), self.vocabulary[word].tolist(), strict=True))
        return Batch(names, flat[0], flat[1], flat[2], flat[3], said)


@dataclass
class Ledger:
    """What the tables of one run have shown so far."""

    numbers: dict[str, int] = field(default_factory=dict)  # of channels, by name
    measured: set[int] = field(default_factory=set)  # channels that have held a number
    expected: set[int] = field(default_factory=set)  # channels even if they never do
    refused: set[str] = field(default_factory=set)  # names that the user's choice left out
    units: dict[str, str] = field(default_factory=dict)
    rows: int = 0
    oddities: Counter[str] = field(default_factory=Counter)  # rows, by what was odd
    examples: dict[str, str] = field(default_factory=dict)

    def number(self, name: str, place: str) -> int:
        if name not in self.numbers and len(self.numbers) >= MOST_CHANNELS:
            problem = f"it names more than {MOST_CHANNELS:,} channels"
            raise InputError(
                place, problem, "check the --tag-column, or choose some with --columns"
            )
        return self.numbers.setdefault(name, len(self.numbers))

    @property
    def late(self) -> set[int]:
        return self.measured - self.expected

    def channels(self, hints: Hints) -> dict[str, int]:
        real = self.measured | self.expected
        return {n: at for n, at in self.numbers.items() if at in real or hints.insists_on(n)}

    def renumber(self, names: tuple[str, ...]) -> Indexes:
        """From the numbers here to positions in `names`. The entry at -1 is -1 too."""
        positions = np.full(len(self.numbers) + 1, -1, np.int32)
        positions[[self.numbers[name] for name in names]] = range(len(names))
        return positions

    def note(self, oddity: str, rows: Flags, table: pa.Table, place: str) -> None:
        if rows.any():
            self.oddities[oddity] += int(rows.sum())
            cells = [
                as_text(column)[0].as_py() for column in table.slice(rows.argmax(), 1).columns[:4]
            ]
            self.examples.setdefault(oddity, f'"{" | ".join(filter(None, cells))[:70]}" in {place}')

    @property
    def notes(self) -> list[str]:
        return [
            f"{count:,} row{'s' * (count != 1)} {oddity}, such as {self.examples[oddity]}"
            for oddity, count in self.oddities.items()
        ]


UNTIMED = "with no readable time, counted as bad"


class Layout:
    """Made from the head of a sheet. Give `blocks` the sheet's tables in the file's order."""

    def __init__(self, sheet: Sheet, hints: Hints, ledger: Ledger) -> None:
        self._sheet = sheet
        roles, self.left_out = assign_roles(sheet, hints)
        self.parts = [_Part(each, sheet, hints, ledger) for each in roles if each.values]
        ledger.units |= sheet.tag_units
        ledger.refused.update(name for name in sheet.names if name and not hints.allows(name))

    def settle_dates(self) -> None:
        """Raises `UnclearDatesError` if the head leaves open whether day or month comes first."""
        for part in self.parts:
            part.settle_dates()

    @property
    def zone(self) -> tzinfo | None:
        """The zone of the times read so far, if they state one."""
        return self.parts[0].clock.zone if self.parts and self.parts[0].clock else None

    @property
    def plain(self) -> Plain:
        each = [part.values.plain for part in self.parts] or [Plain()]
        columns = [
            column for plain in each if plain.mark == each[0].mark for column in plain.columns
        ]
        return Plain(columns, each[0].mark)

    def blocks(self, table: pa.Table) -> Iterator[Block]:
        for part in self.parts:
            block = part.block(table)
            if len(block.time):
                yield block

    @property
    def understood(self) -> str:
        said = [self._sheet.kind]
        if not any(self._sheet.names):
            said.append("no header")
        if self.parts and not self._sheet.own_layout:
            said += self.parts[0].understood(own_times=len(self.parts) > 1)
        return ", ".join(said)


class _Part:
    def __init__(self, roles: Roles, sheet: Sheet, hints: Hints, ledger: Ledger) -> None:
        self._roles, self._sheet, self._hints, self._ledger = roles, sheet, hints, ledger
        self.values = Values(roles.values, sheet, hints)
        self.clock = Clock(roles.hands, hints, sheet.place) if roles.hands else None
        self._tags: dict[str, list[int]] = {}
        if self.clock:
            timing = [sheet.head[number] for number in self.clock.columns]
            valued = [any(row) for row in zip(*(c.cells for c in roles.values[:20]), strict=True)]
            gaps = max(
                sum(v and not t for v, t in zip(valued, cells, strict=True)) for cells in timing
            )
            self.clock.carries_down = 3 * gaps >= len(valued) and gaps > 1
        if roles.tag is None:
            numbers = [ledger.number(column.name, sheet.place) for column in roles.values]
            self._channels = np.array([numbers], np.int32)
            for number, column, unit in zip(numbers, roles.values, self.values.units, strict=True):
                ledger.units[column.name] = column.unit or unit.strip()
                if column.kind == FIGURE:
                    ledger.expected.add(number)

    def settle_dates(self) -> None:
        if self.clock:
            wanted = set(self.clock.columns)
            blank = [""] * len(self._sheet.head[0])
            last = max(wanted) + 1
            self.clock.settle(
                table_of([self._sheet.head[n] if n in wanted else blank for n in range(last)])
            )

    def understood(self, own_times: bool) -> list[str]:
        roles, names = self._roles, self._sheet.names
        said = ["decimal comma"] * (self.values.mark == ",")
        if roles.tag:
            said.append(f'a row for each value with its tag in "{roles.tag.name}"')
        if self.clock is None:
            said.append("no times")
        elif own_times:
            said.append("a time column for each channel")
        else:
            columns = " + ".join(
                f'"{names[n]}"' if names[n] else f"column {n + 1}" for n in self.clock.columns
            )
            said.append(f"time from {columns}{self.clock.spelling}")
        if roles.quality:
            judge = roles.quality[0][0]
            columns = listed([f'"{names[q.column] or q.column + 1}"' for q, _ in roles.quality], 2)
            said.append(f"quality from {columns}" + (f" ({judge.scheme})" if judge.scheme else ""))
        return said

    def block(self, table: pa.Table) -> Block:
        cells = self.values.read(table)
        channel = self._tag_channels(table) if self._roles.tag else self._channels
        good = self._good(table)
        if self._roles.one_value and cells.value.shape[1] > 1:
            cells = Cells(
                np.fmax.reduce(cells.value, axis=1, keepdims=True),
                cells.word_at[:0],
                cells.word[:0],
            )
        time = np.full(len(table), NO_TIME)
        if self.clock:
            time = self.clock.read(table, channel[:, 0] if self._roles.tag else None)
        keep = self._is_data(table, time, cells, channel)
        untimed = keep & (time == NO_TIME)
        if self.clock and untimed.any():
            self._ledger.note(UNTIMED, untimed, table, self._sheet.place)
            known = time != NO_TIME
            before = self.clock.recent.get("last", int(time[known.argmax()]))
            time, good = carry_down(time, known, before), good & ~untimed[:, None]
        if self.clock and keep.any() and time[keep][-1] != NO_TIME:
            self.clock.recent["last"] = int(time[keep][-1])
        said = pc.dictionary_encode(cells.word)
        at, word, value = cells.word_at, np.asarray(said.indices), cells.value
        if not keep.all():
            row, column = np.divmod(at, value.shape[1])
            at, word = (
                ((np.cumsum(keep) - 1)[row] * value.shape[1] + column)[keep[row]],
                word[keep[row]],
            )
            time, value = time[keep], value[keep]
            channel = channel[keep] if self._roles.tag else channel
            good = good[keep] if len(good) == len(keep) else good
        self._ledger.rows += len(time)
        if not self._roles.tag:
            self._ledger.measured.update(channel[0, ~np.isnan(value).all(axis=0)].tolist())
        return Block(
            time, channel, value, good, at, word, np.array(said.dictionary.to_pylist(), str)
        )

    def _good(self, table: pa.Table) -> Flags:
        good = np.ones((1, 1), bool)
        for judge, owner in self._roles.quality:
            whose = np.array([owner in (None, column) for column in self._roles.values])
            good = good & (
                judge.read(table)[:, None] | ~(whose[:1] if self._roles.one_value else whose)
            )
        return good

    def _tag_channels(self, table: pa.Table) -> Indexes:
        """Rows by columns, and -1 where a row is no tag's."""
        roles, ledger = self._roles, self._ledger
        assert roles.tag
        tags = pc.dictionary_encode(as_text(table.column(roles.tag.number)))
        at, distinct = np.asarray(tags.indices), tags.dictionary.to_pylist()
        suffixes = [""] if roles.one_value else [f".{column.name}" for column in roles.values]
        fresh = [number for number, tag in enumerate(distinct) if tag not in self._tags]
        first_rows = np.unique(at, return_index=True)[1] if fresh and roles.unit else None
        for number in fresh:
            tag = distinct[number]
            real = tag not in ("", roles.tag.name) and not words.MARKER.fullmatch(tag)
            names = [tag + suffix for suffix in suffixes]
            self._tags[tag] = [
                ledger.number(n, self._sheet.place) if real and self._hints.allows(n) else -1
                for n in names
            ]
            ledger.refused.update(name for name in names if real and name not in ledger.numbers)
            if first_rows is not None and roles.unit:
                unit = table.column(roles.unit.number)[first_rows[number]].as_py()
                ledger.units[tag] = str(unit or "").strip()
        if "" in distinct:
            nameless = (at == distinct.index("")) & np.array(
                pc.not_equal(as_text(table.column(roles.values[0].number)), "")
            )
            ledger.note("with no tag, left out", nameless, table, self._sheet.place)
        return np.array([self._tags[tag] for tag in distinct], np.int32).reshape(-1, len(suffixes))[
            at
        ]

    def _is_data(self, table: pa.Table, time: Ints, cells: Cells, channel: Indexes) -> Flags:
        """Not blank rows, repeated headers, footers or totals."""
        place, ledger, width = self._sheet.place, self._ledger, cells.value.shape[1]
        keep = np.broadcast_to((channel >= 0).any(axis=1), len(table)).copy()
        damaged = np.zeros(len(table), bool)
        damaged[cells.word_at[np.array(pc.equal(cells.word, DAMAGED))] // width] = True
        ledger.note("with too many or too few cells, counted as bad", damaged & keep, table, place)
        odd = (time == NO_TIME) & keep
        if odd.any() and not self._sheet.typed:
            numbered = ~np.isnan(cells.value).all(axis=1) | damaged
            stated = np.zeros(len(table), bool)
            if not self.clock:
                is_state = pc.match_substring_regex(cells.word, f"^(?:{words.STATE.pattern})$")
                stated[cells.word_at[np.array(is_state)] // width] = True
            remarks = odd & ~numbered & ~stated
            keep &= ~self._are_remarks(table, remarks, cells)
            totals = odd & numbered & self._are_totals(table)
            ledger.note("of totals left out", totals, table, place)
            keep &= ~totals
        if self._roles.tag:
            seen = channel[keep][~np.isnan(cells.value[keep])]
            ledger.measured.update(np.flatnonzero(np.bincount(seen[seen >= 0])).tolist())
        return keep

    def _are_remarks(self, table: pa.Table, rows: Flags, cells: Cells) -> Flags:
        """Of these rows without a time or a number, those that are no sample."""
        if not rows.any():
            return rows
        names, width = self._sheet.names, cells.value.shape[1]
        worded = np.zeros(len(table), bool)
        worded[cells.word_at // width] = True
        remarks = rows.copy() if self.clock or table.num_columns > 1 else rows & False
        suspects = np.flatnonzero(rows & worded)[:1000]
        columns = [as_text(column).to_pylist() for column in table.take(suspects).columns]
        for row, said in zip(suspects, zip(*columns, strict=True), strict=True):
            moved = {cell for cell, name in zip(said, names, strict=True) if cell != name} & set(
                names
            )
            if len(moved - {""}) > 1:
                problem = (
                    f"a second header, {listed(list(said))}, puts the columns in another order"
                )
                raise InputError(self._sheet.place, problem, "save each part as a file of its own")
            if not self.clock:  # Text in every column, or the only one, stands for readings.
                repeated = list(said) == names or said[0].startswith("```")
                remarks[row] = repeated or (len(said) > 1 and not any(said[1:]))
        return remarks

    def _are_totals(self, table: pa.Table) -> Flags:
        totals = np.zeros(len(table), bool)
        for column in table.columns[:3]:
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                totals |= np.array(
                    pc.match_substring_regex(as_text(column), f"^(?:{words.SUMMARY.pattern})$")
                )
        return totals
