"""Saves the engine's state, so that recovery replays only the journal that follows it."""

import zlib
from collections.abc import Iterator

import sqlalchemy as sa

from spcmon.store import schema
from spcmon.store.database import Database

AT_ONCE = 200  # channels written or deleted in one transaction

_heads, _parts = schema.snapshots.c, schema.channel_snapshots.c


def last_snapshot(database: Database, *, kept: bool = False) -> tuple[int, int] | None:
    """Its position and when it was taken."""
    query = sa.select(_heads.position, _heads.stored).order_by(_heads.position.desc()).limit(1)
    with database.reading() as connection:
        row = connection.execute(query.where(_heads.kept) if kept else query).first()
    return None if row is None else (row.position, row.stored)


def save_snapshot(
    database: Database, position: int, now: int, shared: bytes, channels: dict[str, bytes], *,
    kept: bool,
) -> Iterator[None]:  # fmt: skip
    """Writes a little at a time, and empties `channels`. The snapshot counts once its head is in.

    It replaces the one before, unless that was to be `kept` as a start for replays and retention.
    """
    while channels:
        some = [channels.popitem() for _ in range(min(AT_ONCE, len(channels)))]
        rows = [
            {"position": position, "channel": name, "data": zlib.compress(state, 1)}
            for name, state in some
        ]
        with database.monitoring() as connection:
            schema.put(connection, schema.channel_snapshots, rows)
        yield
    head = {"position": position, "stored": now, "kept": kept, "data": zlib.compress(shared, 1)}
    with database.monitoring() as connection:
        connection.execute(schema.snapshots.delete().where(~_heads.kept))
        schema.put(connection, schema.snapshots, [head])
    yield from sweep(database)


def sweep(database: Database) -> Iterator[None]:
    """Deletes the channels of snapshots that were replaced, expired or never finished."""
    with database.reading() as connection:
        headless = sa.select(_parts.position).except_(sa.select(_heads.position))
        positions = connection.scalars(headless).all()
    for position in positions:
        own = _parts.position == position
        some = _parts.channel.in_(sa.select(_parts.channel).where(own).limit(AT_ONCE))
        deleted = AT_ONCE
        while deleted:
            with database.monitoring() as connection:
                deleted = connection.execute(
                    schema.channel_snapshots.delete().where(own, some)
                ).rowcount
            yield
