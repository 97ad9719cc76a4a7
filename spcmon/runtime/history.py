"""Replays a span of a monitor's own journal, as it was or under other settings. It only reads."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

import numpy as np

from spcmon.charts.history import group_key
from spcmon.config.load import load_config
from spcmon.config.plant import Config
from spcmon.engine.engine import Engine
from spcmon.engine.inputs import Input, NewModel
from spcmon.engine.settings import Settings
from spcmon.engine.step import Status, Step
from spcmon.errors import InputError
from spcmon.patterns.model import Model
from spcmon.records import Alarm, Batch, Flags, Ints, Tick
from spcmon.report.outcome import Gathering, Outcome
from spcmon.report.stored import zone_of
from spcmon.report.summary import counted
from spcmon.runtime.choices import Choices, Span
from spcmon.runtime.graph import Graph
from spcmon.runtime.setup import NO_MODEL
from spcmon.store import charts, stretch
from spcmon.store.journal import Journal
from spcmon.store.reader import Reader
from spcmon.store.samples import Samples


class History:
    """A span of the journal, described as a recorded run is. Samples count by their own times."""

    timed, repeats_an_hour = True, False

    def __init__(self, reader: Reader, plant: Config, span: Span) -> None:
        self._reader, self._plant, self._journal = reader, plant, reader.journal()
        self.place, self.title = reader.database.name, plant.name or Path(reader.database.name).name
        self.understood = "the monitor's journal"
        self.files: list[Path] = []
        self.left_out: dict[str, str] = {}
        self.zone: tzinfo | None = zone_of(reader, plant)
        self._start, self._end = span.times(self.zone)
        held = stretch.stretches_of(reader.database, self._start, self._end, self._journal.end)
        self._origin, cut = stretch.starting_point(reader.database, held[0].start, self._start)
        self._stretches = [range(max(each.start, self._origin), each.stop) for each in held]
        self._survey()
        self.notes = ["retention has deleted the journal before this span"] * cut
        around = reader.alarms(start=self._start, end=self._start)
        if standing := sum(not self._raised_within(stored.alarm) for stored in around):
            self.notes.append(f"{counted(standing, 'alarm')} from outside the span stood in it too")

    def _survey(self) -> None:
        """Finds the span's channels, with their first rows, and its place in the journal."""
        first_rows: dict[int, int] = {}
        places, times, self.size = list[int](), list[int](), 0
        for samples in self._samples():
            places += samples.position[[0, -1]].tolist()
            self.size += len(samples)
            for channel in np.unique(samples.channel).tolist():
                first_rows.setdefault(channel, -1)
            if len(taken := samples.accepted()):
                times += int(taken.time.min()), int(taken.time.max())
                channels, at = np.unique(taken.channel, return_index=True)
                rows = zip(channels.tolist(), taken.row[at].tolist(), strict=True)
                first_rows |= {channel: row for channel, row in rows if first_rows[channel] < 0}
        if not times:
            remedy = "choose another span with --from and --to"
            raise InputError(self.place, "it holds no samples from that time", remedy)
        self._first, self._last, self.span = places[0], places[-1], (min(times), max(times))
        ids = sorted(first_rows)
        self.names = tuple(self._journal.names[channel] for channel in ids)
        self._first_rows = {
            name: max(first_rows[channel], 0) for name, channel in zip(self.names, ids, strict=True)
        }
        self._unheeded = [channel for channel in ids if first_rows[channel] < 0]
        self._numbers = np.zeros(len(self._journal.names), np.int32)
        self._numbers[ids] = range(len(ids))

    def _samples(self) -> Iterator[Samples]:
        for positions in self._stretches:
            for samples in Journal(self._reader.database, positions.stop).samples(positions.start):
                if (wanted := self._within(samples.time) & ~samples.is_tick).any():
                    yield samples[wanted]

    def _within(self, times: Ints) -> Flags:
        return (times >= self._start) & (times <= self._end)

    def _raised_within(self, alarm: Alarm) -> bool:
        return alarm.time is None or self._start <= alarm.time <= self._end

    def _renumbered(self, batch: Batch) -> Batch:
        return replace(batch, names=self.names, channel=self._numbers[batch.channel])

    def batches(self) -> Iterator[Batch]:
        """The span's samples as they came, less the late and repeated ones."""
        for samples in self._samples():
            kept = samples[(samples.row >= 0) | np.isin(samples.channel, self._unheeded)]
            yield self._renumbered(kept.batch(self._journal.names))

    def watch(self, choices: Choices, progress: Callable[[float], None]) -> Outcome:
        """Goes on past the span until its alarms have ended, so they are as the store has them."""
        engine = self._restore()
        graph, trial = Graph(engine), _Trial(choices, self._model_in_force())
        earlier, gathering, standing, clock = Step(Tick(0)), None, set[object](), 0
        alarms: dict[object, Alarm] = {}
        self._recall(earlier, engine.settings)
        for position, item in self._inputs():
            if position == self._first:
                for change in trial.take_over(engine.settings):
                    _carry(graph.feed(change), earlier)
                gathering = Gathering(engine.settings, self.names)
                gathering.add(earlier)
            elif position > self._last and clock > self._end and not standing:
                break
            clock = item.time if isinstance(item, Tick) else clock
            for step in map(graph.feed, trial.instead_of(item, engine.settings)):
                for alarm in (e.alarm for e in step.alarms if self._raised_within(e.alarm)):
                    alarms[alarm.key] = alarm
                    (standing.add if alarm.end_row is None else standing.discard)(alarm.key)
                if gathering is None:
                    _carry(step, earlier)
                elif position <= self._last:
                    gathering.add(self._spanned(step))
            progress(min((position - self._origin) / (self._last + 1 - self._origin), 1))
        assert gathering
        outcome = gathering.outcome(self, trial.causes or self._plant.causes, engine.model)
        outcome.episodes, outcome.first_rows = list(alarms.values()), self._first_rows
        files = dict.fromkeys(map(Path, filter(None, (*trial.files, self._plant.model))))
        outcome.inputs = [path for path in files if path.is_file()]
        return outcome

    def _restore(self) -> Engine:
        if not self._origin:
            return Engine()
        found = Journal(self._reader.database, self._origin).snapshot()
        if found is None or found[0] != self._origin:
            raise self._deleted()
        return Engine.restore(found[1])

    def _model_in_force(self) -> Input:
        return stretch.model_before(self._reader.database, self._first) or NO_MODEL

    def _recall(self, earlier: Step, settings: Settings) -> None:
        """Baselines from before the snapshot are in the store's tables, and in no step."""
        if not self._origin:
            return
        reader, rows = self._reader, self._first_rows
        earlier.baselines = [b for b in reader.baselines() if b.row < rows.get(b.channel, 0)]
        earlier.statuses = [
            Status(b.channel, "watched", b.context, "", b.row, b.time) for b in earlier.baselines
        ]
        for key in (*map(group_key, settings.groups), *(n for n in rows if settings.of(n).chart)):
            versions = charts.read_baselines(reader.database, key)
            earlier.limits += [each for each in versions if (each.time or 0) < self._start]

    def _inputs(self) -> Iterator[tuple[int, Input]]:
        """With their positions. A batch is cut where the span begins and where it ends."""
        position = self._origin
        for item in self._journal.inputs(position):
            if not isinstance(item, Batch):
                yield position, item
                position += 1
                continue
            edges = (self._first - position, self._last + 1 - position)
            cuts = [edge for edge in edges if 0 < edge < len(item)]
            for part in np.split(np.arange(len(item)), cuts):
                yield position, item.select(part) if cuts else item
                position += len(part)
        if position != self._journal.end:
            raise self._deleted()

    def _spanned(self, step: Step) -> Step:
        wanted = np.flatnonzero(self._within(step.samples.time))
        samples = self._renumbered(step.samples.select(wanted))
        return replace(step, samples=samples, rows=step.rows[wanted], alarms=[])

    def _deleted(self) -> InputError:
        problem = "retention deleted a part of the journal while it was read"
        return InputError(self.place, problem, "try again")


def _carry(step: Step, earlier: Step) -> None:
    """Keeps what is still in force when the span begins."""
    earlier.baselines += step.baselines
    earlier.statuses += step.statuses
    earlier.limits += step.limits


class _Trial:
    """Other settings take over where the span begins, as if the config had been reloaded then."""

    def __init__(self, choices: Choices, model: Input) -> None:
        self._choices, self._model_before, self._begun = choices, model, False
        plant = load_config(Path(choices.config)) if choices.config else None
        self._settings, self.causes = plant and plant.settings(), plant and plant.causes
        path = choices.model or (plant.model if plant else None)
        self.files = choices.config, path
        self._model = NewModel(Model.read(Path(path)).to_json()) if path else plant and NO_MODEL

    def take_over(self, settings: Settings) -> Iterator[Input]:
        self._begun = True
        if (tried := self._tried(settings)) != settings:
            yield tried
        if self._model and self._model != self._model_before:
            yield self._model

    def instead_of(self, item: Input, in_force: Settings) -> list[Input]:
        if self._begun and isinstance(item, Settings) and (tried := self._tried(item)) != item:
            return [] if tried == in_force else [tried]
        return [] if self._begun and self._model and isinstance(item, NewModel) else [item]

    def _tried(self, own: Settings) -> Settings:
        """The sources stay the monitor's, for they decide which samples count as repeats."""
        if self._settings:
            own = replace(self._settings, sources=own.sources, unrepeating=own.unrepeating)
        return own.rewatched(lambda watch: replace(watch, **self._choices.overrides))
