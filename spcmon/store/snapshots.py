"""Saves the engine's state, so that recovery replays only the journal that follows it."""

import json
from collections.abc import Iterator
from itertools import islice

import sqlalchemy as sa

from spcmon.engine.engine import Engine
from spcmon.store import schema
from spcmon.store.compression import compress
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
    database: Database, position: int, now: int, engine: Engine, *, kept: bool
) -> Iterator[None]:
    """Saves the state at once, and writes it by and by. The snapshot counts once its head is in.

    It replaces the one before, unless that was to be `kept` as a start for replays and retention.
    """
    snapshot = engine.save(encode=compress)
    channels = iter(snapshot.channels.items())
    while some := list(islice(channels, AT_ONCE)):
        rows = [
            {"position": position, "channel": json.dumps(name), "data": state}
            for name, state in some
        ]
        with database.monitoring() as connection:
            schema.put(connection, schema.channel_snapshots, rows)
        yield
    head = {"position": position, "stored": now, "kept": kept, "data": snapshot.shared}
    with database.monitoring() as connection:
        connection.execute(schema.snapshots.delete().where(~_heads.kept))
        schema.put(connection, schema.snapshots, [head])
    yield from sweep(database)


def sweep(database: Database) -> Iterator[None]:
    """Deletes the channels of snapshots that were replaced, expired or never finished."""
    for position in _headless(database):
        own = _parts.position == position
        some = _parts.channel.in_(sa.select(_parts.channel).where(own).limit(AT_ONCE))
        delete, deleted = schema.channel_snapshots.delete().where(own, some), AT_ONCE
        while deleted:
            with database.monitoring() as connection:
                deleted = connection.execute(delete).rowcount
            yield


def _headless(database: Database) -> set[int]:
    """Hops from position to position, as DISTINCT would read every channel of every snapshot."""
    positions, position = set(), -1
    following = sa.select(sa.func.min(_parts.position)).where(_parts.position > sa.bindparam("at"))
    with database.reading() as connection:
        while (position := connection.scalar(following, {"at": position})) is not None:
            positions.add(position)
        return positions.difference(connection.scalars(sa.select(_heads.position)))
