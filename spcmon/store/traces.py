"""Finds the samples of single channels, among the compacted chunks and the newest blocks."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import sqlalchemy as sa

from spcmon.store import schema
from spcmon.store.entries import Readings
from spcmon.store.journal import read_blocks, read_names
from spcmon.store.samples import NOTHING, Samples

_chunks = schema.chunks.c
_EXTREMES = _chunks["low_row", "high_row", "low_time", "high_time", "low", "high"]


class Traces:
    """Keeps the samples that await compaction in memory, so each block is read only once."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._compacted = self._seen = -1
        self._fresh: list[Samples] = []
        self._latest = NOTHING

    def refresh(self, connection: sa.Connection) -> None:
        known = len(self._ids)
        self._ids.update({name: i for i, name in enumerate(read_names(connection, known), known)})
        compacted = connection.scalar(sa.select(schema.latest.c.end)) or 0
        if compacted != self._compacted:
            data = connection.scalar(sa.select(schema.latest.c.data))
            self._latest = Samples.unpack(data) if data else NOTHING
            self._compacted, self._seen, self._fresh = compacted, -1, []
        # Small blocks get merged, so the one that holds the last sample seen may have grown.
        blocks = schema.blocks.c
        new = read_blocks(connection, blocks.end > self._seen + 1)
        if new := new[new.position > self._seen]:
            self._seen = int(new.position[-1])
            self._latest = Samples.join([self._latest, new]).latest()
            self._fresh.append(new.accepted())
        if len(self._fresh) > 200:
            self._fresh = [Samples.join(self._fresh)]

    def readings(self, channels: Sequence[str]) -> Readings:
        index = np.full(len(self._ids) + 1, len(self._latest))
        index[self._latest.channel] = np.arange(len(self._latest))
        wanted = np.array([self._ids.get(name, -1) for name in channels], np.int64)
        none = Samples.points(np.array([-1]), np.array([0]), np.array([np.nan]))
        found = Samples.join([self._latest, none])[index[wanted]]
        return Readings(
            found.row, found.time, found.value, found.good & (found.row >= 0), found.own_words()
        )

    def recent(
        self, connection: sa.Connection, channels: Sequence[str], count: int
    ) -> dict[str, Samples]:
        ids = [self._ids.get(name, -1) for name in channels]
        fresh = self._fresh_of(ids).by_channel()
        return {
            name: _last(connection, self._chunks_of(id_), fresh.of_channels(id_, id_ + 1), count)
            for name, id_ in zip(channels, ids, strict=True)
        }

    def between(
        self,
        connection: sa.Connection,
        channel: str,
        span: tuple[int, int],
        by: Literal["time", "row"],
        detail: int | None,
    ) -> Samples:
        id_, (start, end) = self._ids.get(channel, -1), span
        first, last = _chunks[f"first_{by}"], _chunks[f"last_{by}"]
        touching = sa.and_(self._chunks_of(id_), last >= start, first <= end)
        small: sa.ColumnElement[bool] = sa.false()
        if detail:
            extent = sa.select(sa.func.min(first), sa.func.max(last)).where(touching)
            low, high = connection.execute(extent).one()
            width = (min(high, end) - max(low, start)) // detail if low is not None else 0
            small = sa.and_(first >= start, last <= end, last - first < width, _chunks.bad == 0)
        data = sa.case((small, None), else_=_chunks.data).label("data")
        rows = connection.execute(sa.select(*_EXTREMES, data).where(touching)).all()
        found = Samples.join(
            [
                _extremes([row[:-1] for row in rows if row.data is None]),
                *(Samples.unpack(row.data) for row in rows if row.data is not None),
                self._fresh_of([id_]),
            ]
        )
        place = found.time if by == "time" else found.row
        inside = np.flatnonzero((found.row >= 0) & (place >= start) & (place <= end))
        return found[inside[np.unique(found.row[inside], return_index=True)[1]]]

    def _chunks_of(self, id_: int) -> sa.ColumnElement[bool]:
        """Without those of a segment that is still being written."""
        finished = _chunks.segment + 0 < self._compacted  # + 0 keeps the planner off that index
        return sa.and_(_chunks.channel == id_, finished)

    def _fresh_of(self, ids: Sequence[int]) -> Samples:
        wanted = np.zeros(len(self._ids) + 1, np.bool_)
        wanted[list(ids)] = True
        return Samples.join(part[np.flatnonzero(wanted[part.channel])] for part in self._fresh)


def _last(
    connection: sa.Connection, own: sa.ColumnElement[bool], found: Samples, count: int
) -> Samples:
    if len(found) < count:
        query = sa.select(_chunks.data).where(own)
        newest_first = query.where(_chunks.last_time.is_not(None)).order_by(
            _chunks.last_time.desc(), _chunks.first_time.desc(), _chunks.segment.desc()
        )
        with connection.execute(newest_first.limit(count)) as rows:
            for (data,) in rows:
                found = Samples.join([Samples.unpack(data).accepted(), found])
                if len(found) >= count:
                    break
    return found[-count:]


def _extremes(rows: Sequence[Sequence[Any]]) -> Samples:
    row, time, value = ([cell for row in rows for cell in row[at : at + 2]] for at in (0, 2, 4))
    return Samples.points(np.array(row, np.int64), np.array(time, np.int64), np.array(value))
