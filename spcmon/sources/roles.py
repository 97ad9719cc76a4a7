"""Which column of a historian's table does what."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from spcmon.errors import InputError
from spcmon.sources.settings import SqlSettings
from spcmon.tables import vocabulary
from spcmon.tables.hints import matches

NUMBERS = (sa.Integer, sa.Numeric, sa.Float, sa.types.NullType)  # a view's may have no type
LABELS = (vocabulary.COUNTER, vocabulary.IDENTIFIER, vocabulary.LIMIT)


@dataclass(frozen=True)
class Roles:
    schema: str | None
    table: str
    cursor: str
    unique: bool  # no two rows share a cursor value
    time: str | None
    channel: str | None  # None in a wide table
    quality: str | None
    values: tuple[str, ...]

    @cached_property
    def selected(self) -> list[str]:
        """The cursor comes first."""
        named = (self.cursor, self.time, self.channel, self.quality, *self.values)
        return list(dict.fromkeys(filter(None, named)))

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each column is in a row."""
        return {name: at for at, name in enumerate(self.selected)}

    def channel_of(self, row: Any) -> str:
        channel = row[self.places[self.channel]] if self.channel else None
        return "" if channel is None else str(channel).strip()


def find_roles(inspector: sa.Inspector, settings: SqlSettings) -> Roles:
    read, place = settings.read, f'table "{settings.table}"'
    prefix, _, table = settings.table.rpartition(".")
    schema = prefix or None
    if not inspector.has_table(table, schema):
        raise InputError(place, "the database has no such table", "check its name and schema")
    types = {column["name"]: column["type"] for column in inspector.get_columns(table, schema)}

    def column(given: str | None, *usual: re.Pattern[str]) -> str | None:
        if given is None:
            fitting = (n for role in usual for n in types if role.fullmatch(vocabulary.key(n)))
            return next(fitting, None)
        found = next((name for name in types if name.casefold() == given.casefold()), None)
        if found is None and given != "none":
            raise InputError(place, f'it has no column "{given}"', f"use one of {', '.join(types)}")
        return found

    stamps = [name for name, kind in types.items() if isinstance(kind, sa.DateTime)]
    alone = stamps[0] if len(stamps) == 1 else None
    time = column(read.time_column or alone, vocabulary.TIME)
    if time is None and stamps and read.time_column is None:
        raise InputError(place, "several columns hold times", "name one under read.time_column")
    keys = inspector.get_pk_constraint(table, schema)["constrained_columns"]
    serial = keys[0] if len(keys) == 1 and isinstance(types[keys[0]], sa.Integer) else None
    if (cursor := column(settings.cursor or serial or time)) is None:
        raise InputError(place, "it has no integer key and no time", "name a column under cursor")
    value = column(read.value_column, vocabulary.VALUE)
    channel = column(read.channel_column, vocabulary.TAG)
    if value and not channel and read.channel_column is None:
        texts = (name for name, kind in types.items() if isinstance(kind, sa.String))
        channel = next((n for n in texts if vocabulary.LABEL.fullmatch(vocabulary.key(n))), None)
    quality = column(read.quality_column, *vocabulary.QUALITY)

    def is_channel(name: str) -> bool:
        if read.columns or matches(name, read.keep):
            return matches(name, read.columns + read.keep)
        labels = any(role.fullmatch(vocabulary.key(name)) for role in LABELS)
        return isinstance(types[name], NUMBERS) and not labels

    if channel and not value:
        raise InputError(place, "it has channels but no value", "name that under read.value_column")
    others = [name for name in types if name not in (cursor, time, quality)]
    values = (value,) if channel and value else tuple(filter(is_channel, others))
    if not values:
        raise InputError(place, "no column holds numbers", "name them under read.columns")
    return Roles(schema, table, cursor, keys == [cursor], time, channel, quality, values)
