"""Saves the engine's state, so that recovery replays only the journal that follows it."""

from collections.abc import Iterator

import sqlalchemy as sa

from spcmon.engine.engine import Engine
from spcmon.store import schema
from spcmon.store.compression import compress
from spcmon.store.database import Database

_heads, _parts = schema.snapshots.c, schema.snapshot_pages.c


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
    for page, data in enumerate(snapshot.pages):
        row = {"position": position, "page": page, "data": data}
        with database.monitoring() as connection:
            schema.put(connection, schema.snapshot_pages, [row])
        yield
    head = {"position": position, "stored": now, "kept": kept, "data": snapshot.shared}
    with database.monitoring() as connection:
        connection.execute(schema.snapshots.delete().where(~_heads.kept))
        schema.put(connection, schema.snapshots, [head])
    yield from sweep(database)


def sweep(database: Database) -> Iterator[None]:
    """Deletes the pages of snapshots that were replaced, expired or never finished."""
    for position in _headless(database):
        own = _parts.position == position
        one = _parts.page.in_(sa.select(_parts.page).where(own).limit(1))
        delete, deleted = schema.snapshot_pages.delete().where(own, one), 1
        while deleted:
            with database.monitoring() as connection:
                deleted = connection.execute(delete).rowcount
            yield


def _headless(database: Database) -> set[int]:
    """Hops from position to position, as DISTINCT would read every page of every snapshot."""
    positions, position = set(), -1
    following = sa.select(sa.func.min(_parts.position)).where(_parts.position > sa.bindparam("at"))
    with database.reading() as connection:
        while (position := connection.scalar(following, {"at": position})) is not None:
            positions.add(position)
        return positions.difference(connection.scalars(sa.select(_heads.position)))
