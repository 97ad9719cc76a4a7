"""Snapshots, compaction and retention, done in slices between commits."""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta

from spcmon.engine.engine import Engine
from spcmon.records import HOUR, SECOND
from spcmon.store import compaction
from spcmon.store.database import StoreError
from spcmon.store.retention import expire
from spcmon.store.snapshots import last_snapshot, save_snapshot
from spcmon.store.writer import Writer

SLICE = 0.01  # seconds for which a sample may have to wait
LEAST_SEGMENT = 250_000  # inputs; with many channels, as many as make chunks of CHUNK samples
CHUNK = 64
SEGMENTS_PER_SNAPSHOT = 16  # taking one holds up the loop, and recovery replays all that follows
REST = 20  # times as long as a snapshot took, before a short retention calls for another

log = logging.getLogger(__name__)


class Upkeep:
    """Call it only right after a commit, when the engine and the journal are at one position."""

    def __init__(self, writer: Writer, engine: Engine, now: int) -> None:
        self._writer, self._engine, self._database = writer, engine, writer.database
        self._compacted = writer.position - compaction.uncompacted(self._database)
        self._saved_at, self._saved = last_snapshot(self._database) or (0, now)
        self._kept = (last_snapshot(self._database, kept=True) or (0, 0))[1]
        self._chores: Iterator[None] | None = None
        self._effort = 0  # the processor time that the last snapshot held up the loop for
        self._age: int | None = None  # the retention that was last applied
        self._began_at, self._next_round, self._resting = writer.position, now, now

    @property
    def busy(self) -> bool:
        return self._chores is not None

    def work(self, now: int, retention: timedelta | None) -> None:
        position = self._writer.position
        full = position - self._compacted >= self._segment
        waiting = 0 < (self._resting if full else self._next_round) - now <= HOUR
        if self._chores is None and not waiting:
            self._chores, self._began_at = self._round(now, retention), position
            self._next_round = now + SECOND
        # A backlog waits for the chores rather than outrun them, which would take ever more memory.
        outrun = position - self._began_at > self._segment // 2
        deadline = time.monotonic() + SLICE
        try:
            for _ in self._chores or ():
                if not outrun and time.monotonic() > deadline:
                    return
        except StoreError as error:
            log.warning("Upkeep of the store is put off for a minute: %s", error)
            self._resting = self._next_round = now + 60 * SECOND
        self._chores = None

    def finish(self, now: int) -> None:
        """Leaves nothing to replay, so the next start is quick and may be of a newer version."""
        self._chores = None
        for chore in (self._save(now, kept=True), self._compact(self._writer.position)):
            for _ in chore:
                pass

    @property
    def _segment(self) -> int:
        return max(LEAST_SEGMENT, CHUNK * self._writer.channels)

    def _round(self, now: int, retention: timedelta | None) -> Iterator[None]:
        """A kept snapshot and a segment end together, which is where retention can later cut."""
        position = self._writer.position
        age = round(retention.total_seconds() * SECOND) if retention else None
        apart = max(age // 8, REST * self._effort) if age else 24 * HOUR
        milestone = abs(now - self._kept) >= min(apart, 24 * HOUR)
        much = position - self._saved_at >= SEGMENTS_PER_SNAPSHOT * self._segment
        if milestone or much or abs(now - self._saved) >= HOUR:
            yield from self._save(now, kept=milestone)
        if milestone or position - self._compacted >= self._segment:
            yield from self._compact(position)
        if age and (milestone or age != self._age):
            yield from expire(self._database, now - age)
        self._age = age
        compaction.merge_small_blocks(self._database)

    def _save(self, now: int, *, kept: bool) -> Iterator[None]:
        position, began = self._writer.position, time.thread_time()
        writing = save_snapshot(self._database, position, now, self._engine, kept=kept)
        self._effort = round((time.thread_time() - began) * SECOND)
        yield from writing
        self._saved_at, self._saved, self._kept = position, now, now if kept else self._kept

    def _compact(self, position: int) -> Iterator[None]:
        yield from compaction.compact(self._database, position)
        self._compacted = position
