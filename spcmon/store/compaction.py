"""Turns the journal's blocks, written across channels, into a compressed chunk for each channel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sa

from spcmon.store import schema
from spcmon.store.database import Database
from spcmon.store.journal import read_blocks, write_block
from spcmon.store.samples import Samples

SMALL_BLOCK = 10_000
MANY_BLOCKS = 200

_blocks = schema.blocks.c


def uncompacted(database: Database) -> int:
    with database.reading() as connection:
        return int(connection.scalar(sa.select(sa.func.sum(_blocks["count"]))) or 0)


def merge_small_blocks(database: Database) -> None:
    """A slow plant commits a few samples at a time, long before it has enough for good chunks."""
    large = sa.select(sa.func.max(_blocks.position)).where(_blocks["count"] >= SMALL_BLOCK)
    with database.reading() as connection:
        after = connection.scalar(large)
        small = _blocks.position > (-1 if after is None else after)
        if connection.execute(sa.select(sa.func.count()).where(small)).scalar_one() < MANY_BLOCKS:
            return
    with database.monitoring() as connection:
        samples = read_blocks(connection, small)
        connection.execute(schema.blocks.delete().where(small))
        write_block(connection, samples)


def compact(database: Database, before: int) -> Iterator[None]:
    """Makes a segment of the blocks before a position. It yields often, to let commits through,
    and changes the store only at its end, in one transaction.
    """
    taken = sa.select(_blocks.data).where(_blocks.end <= before).order_by(_blocks.position)
    with database.reading() as connection:
        packed = connection.scalars(taken).all()
        earlier = connection.scalars(sa.select(schema.latest.c.data)).all()
    blocks = []
    for data in packed:
        blocks.append(Samples.unpack(data))
        yield
    if not (samples := Samples.join(blocks)):
        return
    blocks.clear()
    yield
    start, end = int(samples.position[0]), int(samples.position[-1]) + 1
    latest = Samples.join([*map(Samples.unpack, earlier), samples.latest()]).latest().pack()
    chunks = []
    for own in samples.by_channel():
        chunks.append(_chunk(start, own))
        yield
    with database.monitoring() as connection:
        schema.put(connection, schema.chunks, chunks)
        schema.put(connection, schema.segments, [{"position": start, "end": end}])
        schema.put(connection, schema.latest, [{"id": 0, "end": end, "data": latest}])
        connection.execute(schema.blocks.delete().where(_blocks.end <= end))


def _chunk(segment: int, samples: Samples) -> dict[str, Any]:
    """One channel's samples, with enough of a summary to draw them without unpacking."""
    chunk: dict[str, Any] = dict.fromkeys(_COLUMNS)
    chunk |= {"segment": segment, "channel": int(samples.channel[0]), "data": samples.pack()}
    row, time, value = samples.row, samples.time, samples.value
    accepted, good = np.flatnonzero(row >= 0), np.flatnonzero(samples.good)
    chunk["bad"] = len(accepted) - len(good)
    if len(accepted):
        times = time[accepted]
        chunk |= {"first_row": int(row[accepted[0]]), "last_row": int(row[accepted[-1]])}
        chunk |= {"first_time": int(times.min()), "last_time": int(times.max())}
    if len(good):
        low, high = good[value[good].argmin()], good[value[good].argmax()]
        chunk |= {"low": float(value[low]), "low_row": int(row[low]), "low_time": int(time[low])}
        chunk |= {"high": float(value[high]), "high_row": int(row[high])}
        chunk["high_time"] = int(time[high])
    return chunk


_COLUMNS = schema.chunks.c.keys()
