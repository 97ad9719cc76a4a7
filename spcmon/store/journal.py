"""Reads the journal back: every input in the order in which the engine was given it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import sqlalchemy as sa

from spcmon.engine.inputs import Entry, Input, from_json
from spcmon.engine.snapshot import Snapshot
from spcmon.records import Tick
from spcmon.store import schema
from spcmon.store.compression import decompress
from spcmon.store.database import Database
from spcmon.store.samples import Samples, run_starts

LARGEST_BATCH = 100_000
BLOCKS_AT_ONCE = 10
CHUNKS_AT_ONCE = 100_000  # bytes of them


def read_names(connection: sa.Connection, known: int = 0) -> tuple[str, ...]:
    """The names of channels and sources by id, after the first `known`."""
    query = sa.select(schema.names.c.name).where(schema.names.c.id >= known)
    return tuple(connection.scalars(query.order_by(schema.names.c.id)))


def read_blocks(
    connection: sa.Connection, *where: sa.ColumnElement[bool], limit: int | None = BLOCKS_AT_ONCE
) -> Samples:
    """The first of the samples that have not been compacted yet."""
    query = sa.select(schema.blocks.c.data).where(*where).order_by(schema.blocks.c.position)
    return Samples.unpack(*connection.scalars(query.limit(limit)))


def write_block(connection: sa.Connection, samples: Samples) -> None:
    first, last = samples.position[[0, -1]].tolist()
    block = {"position": first, "end": last + 1, "count": len(samples), "data": samples.pack()}
    schema.put(connection, schema.blocks, [block])


class Journal:
    """The journal up to `end`. Each stretch is read in a short transaction of its own, because a
    long one would make SQLite's log grow; compaction in between moves samples but loses none.
    """

    def __init__(self, database: Database, end: int) -> None:
        self._database, self.end = database, end
        with database.reading() as connection:
            self.names = read_names(connection)

    def snapshot(self) -> tuple[int, Snapshot] | None:
        """The last snapshot, and its position."""
        heads, parts = schema.snapshots.c, schema.snapshot_pages.c
        query = sa.select(heads.position, heads.data).order_by(heads.position.desc()).limit(1)
        with self._database.reading() as connection:
            head = connection.execute(query.where(heads.position <= self.end)).first()
            if head is None:
                return None
            own = sa.select(parts.data).where(parts.position == head.position)
            pages = connection.scalars(own.order_by(parts.page)).all()
        return head.position, Snapshot(decompress(head.data), map(decompress, pages))

    def samples(self, start: int = 0) -> Iterator[Samples]:
        """The samples from the position `start` on, in order, a stretch at a time."""
        while start < self.end:
            with self._database.reading() as connection:
                stretch, end = _stretch(connection, start)
            for found in stretch:
                first, last = np.searchsorted(found.position, [start, min(end, self.end)])
                yield found[first:last]
            start = end

    def inputs(self, start: int = 0) -> Iterator[Input]:
        """What the engine was given from the position `start` on, in batches of any size."""
        entries = self._entries(start)
        at, entry = next(entries)
        for samples in self.samples(start):
            for run in _runs(samples):
                while entry is not None and at < run.position[0]:
                    yield entry
                    at, entry = next(entries)
                if run.is_tick[0]:
                    yield from map(Tick, run.time.tolist())
                else:
                    yield run.batch(self.names, self.names[run.source[0]])
        while entry is not None:
            yield entry
            at, entry = next(entries)

    def _entries(self, start: int) -> Iterator[tuple[int, Entry | None]]:
        table = schema.inputs.c
        query = sa.select(table.position, table.body).order_by(table.position).limit(10_000)
        while True:
            with self._database.reading() as connection:
                wanted = table.position.between(start, self.end - 1)
                rows = connection.execute(query.where(wanted)).all()
            if not rows:
                break
            yield from ((position, from_json(body)) for position, body in rows)
            start = rows[-1].position + 1
        yield self.end, None


def _stretch(connection: sa.Connection, start: int) -> tuple[Iterable[Samples], int]:
    """The segment that holds `start`, or else some blocks after all segments, and its end."""
    segments, chunks = schema.segments.c, schema.chunks.c
    query = sa.select(schema.segments).where(segments.end > start).order_by(segments.position)
    if segment := connection.execute(query.limit(1)).first():
        own = sa.select(chunks.data).where(chunks.segment == segment.position)
        packed = connection.scalars(own).all()
        cuts = run_starts(np.cumsum([*map(len, packed)]) // CHUNKS_AT_ONCE)
        parts = (Samples.unpack(*packed[a:b]) for a, b in pairwise([*cuts, len(packed)]))
        return Samples.in_order(parts, range(segment.position, segment.end)), segment.end
    found = read_blocks(connection, schema.blocks.c.end > start)
    return [found], int(found.position[-1]) + 1 if found else np.iinfo(np.int64).max


def _runs(samples: Samples) -> Iterator[Samples]:
    """Cuts where the source changes, or where another kind of input came between."""
    position, source = samples.position, samples.source
    cut = (np.diff(position) != 1) | (np.diff(source) != 0) | (position[1:] % LARGEST_BATCH == 0)
    cut |= np.diff(samples.is_tick)
    edges = [0, *(np.flatnonzero(cut) + 1).tolist(), len(samples)]
    return (samples[start:end] for start, end in pairwise(edges) if end > start)
