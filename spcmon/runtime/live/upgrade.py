"""The first start on a journal that an older version of spcmon judged.

It ends with a snapshot and a commit, so no later recovery replays what the older version judged.
The snapshot is of a position that only the commit reaches. A crash before that changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from spcmon.alarms.annunciator import Lamp
from spcmon.engine.engine import Engine
from spcmon.engine.inputs import FreezeNormal, Input, Resume
from spcmon.engine.step import Step
from spcmon.engine.upgrade import StoredState, TrackKey
from spcmon.patterns.episodes import DETECTOR
from spcmon.records import Baseline, Batch
from spcmon.runtime.graph import Graph
from spcmon.runtime.live.recorder import Recorder
from spcmon.runtime.live.recovery import restore
from spcmon.runtime.live.upgrade_categories import restore_categories
from spcmon.store.entries import Audit
from spcmon.store.reader import Reader
from spcmon.store.snapshots import save_snapshot
from spcmon.store.writer import Writer


def upgrade(writer: Writer, now: int) -> Recorder:
    """Recovers an engine, which keeps the stored alarms and the approved baselines."""
    stored, approvers = _read(writer.reader), writer.reader.approvers()
    approved = [b for key, b in stored.baselines.items() if (*key, b.version) in approvers]
    engine, replayed = _replay(writer.reader, approved, now)
    restore_categories(engine, writer.reader, set(stored.channels))
    step = engine.take_over(stored, replayed, Resume(now))
    recorder = Recorder(Graph(engine), writer)
    recorder.note(step, now)
    for baseline in step.baselines:
        old = stored.baselines.get(key := (baseline.channel, baseline.product))
        if old and baseline.frozen and (who := approvers.get((*key, old.version))):
            writer.record_approval(baseline, who)
    writer.audit(Audit(now, "", "upgrade"), now)
    writer.mark_upgraded()
    for _ in save_snapshot(writer.database, writer.position, now, engine, kept=True):
        pass
    writer.commit(now)
    return recorder


def _replay(
    reader: Reader, approved: list[Baseline], now: int
) -> tuple[Engine, dict[TrackKey, Baseline]]:
    """Like recovery, but approved baselines are frozen. Also gives each track's last baseline."""
    journal, latest = reader.journal(), dict[TrackKey, Baseline]()
    start, engine = restore(journal)

    def keep(step: Step) -> None:
        latest.update(((each.channel, each.product), each) for each in step.baselines)

    # One that was completed after the snapshot is learned again, up to the same sample.
    waiting = defaultdict[str, list[Baseline]](list)
    for baseline in approved:
        if baseline.row < engine.rows(baseline.channel):
            keep(engine.feed(FreezeNormal((baseline.channel,), "", now)))
        else:
            waiting[baseline.channel].append(baseline)
    for item in journal.inputs(start):
        for part, completed in _cut(item, waiting):
            keep(engine.feed(part))
            if completed:
                keep(engine.feed(FreezeNormal((completed,), "", now)))
    return engine, latest


def _cut(item: Input, waiting: Mapping[str, list[Baseline]]) -> Iterator[tuple[Input, str | None]]:
    """Cuts a batch after each sample that completed a baseline, and names that sample's channel."""
    if not (isinstance(item, Batch) and waiting):
        yield item, None
        return
    times, start = [each.time for baselines in waiting.values() for each in baselines], 0
    for at in np.flatnonzero(np.isin(item.time, np.array(times))).tolist():
        name = item.names[item.channel[at]]
        if any(baseline.time == item.time[at] for baseline in waiting.get(name, ())):
            yield item.select(np.arange(start, at + 1)), name
            start = at + 1
    if start < len(item):
        yield item.select(np.arange(start, len(item))), None


def _read(reader: Reader) -> StoredState:
    own = {name for name, shard in reader.homes().items() if shard == reader.database.shard}
    alarms = (stored.alarm for stored in reader.alarms(open_only=True))
    standing = {a.key: a for a in alarms if a.end_row is None and a.channel in own}
    settings = reader.settings()
    lamps = [
        Lamp(
            *(each.channel, each.detector, each.priority, each.state, each.row),
            standing=(each.channel, each.detector, each.row) in standing,
            until=each.until,
            suppressed_by=settings.of(each.channel).suppressed_by
            if each.state == "suppressed"
            else None,
        )
        for each in reader.states()
        if each.channel in own
    ]
    return StoredState(
        own,
        {alarm.channel: alarm for alarm in standing.values() if alarm.detector == DETECTOR},
        lamps,
        {(b.channel, b.product): b for b in reader.baselines() if b.channel in own},
    )
