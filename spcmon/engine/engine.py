"""The engine: inputs in, steps out, with no clock, I/O or thread.

The same inputs in the same order give the same results, wherever they are cut into batches and
wherever the engine is saved and restored.
"""

import struct
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from spcmon.alarms.annunciator import Annunciator, RefusedError
from spcmon.alarms.lifecycle import AlarmCommand, Priority
from spcmon.charts.history import group_key
from spcmon.charts.settings import TYPES
from spcmon.engine import adoption
from spcmon.engine.admit import ROW
from spcmon.engine.channels import Channel, Channels
from spcmon.engine.charting import Charting
from spcmon.engine.grouping import Grouping
from spcmon.engine.inputs import (
    Adopt,
    Condition,
    Exclude,
    Input,
    NewModel,
    PutCategories,
    Rebaseline,
    Resume,
    ReviewCategory,
    Teach,
    from_json,
    to_json,
)
from spcmon.engine.intake import Intake
from spcmon.engine.settings import SHORTEST_BASELINE, Settings
from spcmon.engine.silence import Silence, Subjects
from spcmon.engine.snapshot import (
    PAGE,
    PAGE_HEAD,
    SHARED_HEAD,
    PageHead,
    SharedHead,
    Snapshot,
    pack,
    unpack,
)
from spcmon.engine.step import Step
from spcmon.engine.tracks import Track, Tracks
from spcmon.engine.work import Work
from spcmon.errors import InputError
from spcmon.patterns.model import Model, check_name
from spcmon.patterns.recogniser import Findings
from spcmon.patterns.settings import Earlier, Given
from spcmon.patterns.teaching import Example
from spcmon.records import LARGEST, Batch, Category, Tick

DETECTORS = ("art1", "data", "specification", *TYPES)


class Engine:
    def __init__(self, settings: Settings | None = None, model: Model | None = None) -> None:
        settings = settings or Settings()
        self._assemble(settings, Tracks(model, settings.timezone), Subjects())

    def _assemble(self, settings: Settings, tracks: Tracks, subjects: Subjects) -> None:
        self._tracks = tracks
        self._channels = Channels(settings, tracks)
        self._silence = Silence(self._channels, subjects)
        self._intake = Intake(self._channels, self._silence)
        self._charting, self._grouping = Charting(self._channels), Grouping(self._channels)
        self._annunciator = Annunciator()
        self._expecting = False
        self._saved_settings: tuple[Settings, bytes] | None = None

    @property
    def settings(self) -> Settings:
        return self._channels.settings

    @property
    def categories(self) -> list[Category]:
        return self._tracks.recogniser.categories

    @property
    def model(self) -> Model:
        """The taught and formed categories as they stand."""
        return self._tracks.recogniser.model

    @property
    def tracks(self) -> Tracks:
        """What the numbers in `Work.points` stand for."""
        return self._tracks

    @property
    def stages(self) -> tuple[Callable[[Any], Any], ...]:
        """Each takes what the one before returns. An input passes them all before the next."""
        return self.admit, self.chart, self.watch, self.name, self.alarm

    def feed(self, item: Input) -> Step:
        return self.alarm(self.name(self.watch(self.chart(self.admit(item)))))

    def admit(self, item: Input) -> Work:
        """Gives samples their rows, checks order and quality, and follows the tags."""
        work = Work(Step(item), len(item) + 2 if isinstance(item, Batch) else 0)
        if not self._expecting:
            self._expecting = True
            self._channels.expect(work)
        try:
            self._dispatch(item, work)
        except (RefusedError, InputError) as refusal:
            work.step.refusal = str(refusal)
        return work

    def chart(self, work: Work) -> Work:
        """Keeps the groups and the classical charts. A subgroup goes on as one point."""
        self._grouping.follow(work)
        self._charting.follow(work)
        return work

    def watch(self, work: Work) -> Work:
        """Conditions, windows and binarises the points, and keeps the abnormal windows."""
        if work.count:
            work.looks = self._tracks.recogniser.watch(work.points)
        return work

    def name(self, work: Work) -> Work:
        """Finds or forms a category for each abnormal window."""
        if work.looks is not None:
            work.findings = self._tracks.recogniser.name(work.looks)
        work.step.budgets = self._tracks.catch_up()
        return work

    def alarm(self, work: Work) -> Step:
        """Puts the events in order, and takes them through the alarm lifecycle."""
        step = work.step
        step.alarms = work.ordered_events()
        step.baselines = [baseline for _, baseline in work.findings.baselines]
        categories = sorted([*work.formed, *work.findings.categories], key=itemgetter(0))
        step.categories = [category for _, category in categories]
        step.limits = [limits for _, limits in sorted(work.limits, key=itemgetter(0))]
        channels = self._channels.by_name
        for event in step.alarms:
            if event.change != "revised":
                name = event.alarm.channel
                settings = channels[name].settings if name in channels else self.settings.of(name)
                cause = settings.suppressed_by
                step.transitions += self._annunciator.follow(event, self.priority(name), cause)
        return step

    def priority(self, name: str) -> Priority:
        """That of a channel's alarms, or of a subject's such as `[store]`."""
        if channel := self._channels.by_name.get(name):
            return channel.settings.priority
        subjects = self._silence.subjects.by_name.values()
        return next((s.priority for s in subjects if s.latch.channel == name), "high")

    def _dispatch(self, item: Input, work: Work) -> None:
        match item:
            case Batch():
                self._intake.take(item, work)
            case Tick(time):
                work.step.transitions += self._annunciator.expire(time)
                self._silence.tick(time, work)
            case Resume(time):
                self._silence.resume(time)
            case Condition():
                self._silence.report(item, work)
            case AlarmCommand():
                self._obey(item, work)
            case Rebaseline():
                self._rebaseline(item, work)
            case Exclude():
                self._charting.exclude(item, work)
            case Settings():
                self._reload(item, work)
            case Adopt():
                adoption.adopt(item, self._channels, self._annunciator, work)
            case NewModel() | ReviewCategory() | Teach() | PutCategories():
                work.findings = self._change_categories(item)
            case _:
                raise TypeError(f"the engine takes no {type(item).__name__}")

    def _obey(self, command: AlarmCommand, work: Work) -> None:
        subjects = (subject.latch.channel for subject in self._silence.subjects.by_name.values())
        if command.channel not in self._channels.by_name and command.channel not in subjects:
            raise RefusedError(f'there is no channel "{command.channel}"')
        if command.detector not in DETECTORS and not command.detector.startswith(group_key("")):
            raise RefusedError(f'there is no detector "{command.detector}"')
        priority = self.priority(command.channel)
        work.step.transitions.append(self._annunciator.obey(command, priority))

    def _rebaseline(self, command: Rebaseline, work: Work) -> None:
        if not _is_usable(command.baseline):
            raise RefusedError(
                f"a baseline needs {SHORTEST_BASELINE} finite values, or a sigma above 0"
            )
        channels = []
        for name in dict.fromkeys(command.channels):
            channel = self._channels.by_name.get(name)
            if channel is None or channel.facts.context not in channel.tracks:
                raise RefusedError(f'"{name}" is not a channel that is being watched')
            chart = channel.settings.chart
            if isinstance(command.baseline, Earlier) and chart and chart.needs_more_than_values:
                raise RefusedError(f'"{name}" can learn a baseline only from the points to come')
            channels.append(channel)
        for channel in channels:
            self._channels.rebaseline(channel, command.baseline, work)

    def _change_categories(
        self, command: NewModel | ReviewCategory | Teach | PutCategories
    ) -> Findings:
        recogniser = self._tracks.recogniser
        if isinstance(command, NewModel):
            return recogniser.use(Model.from_json(command.text))
        if isinstance(command, PutCategories):
            return recogniser.change(adoption.put_categories(command, recogniser.site.entries))
        if isinstance(command, ReviewCategory):
            return recogniser.review(command.review)
        stretch = (*command.lead_in, *command.values)
        if not (_is_usable(Earlier(command.baseline)) and command.values and _finite(stretch)):
            raise RefusedError(
                f"teaching needs good values, and {SHORTEST_BASELINE} more as a baseline"
            )
        parts = (
            np.array(part, float) for part in (command.baseline, command.lead_in, command.values)
        )
        name = check_name(command.name, command.channel)
        return recogniser.teach(Example(name, command.channel, *parts))

    def _reload(self, settings: Settings, work: Work) -> None:
        gone = set(self.settings.sources) - set(settings.sources)
        self._channels.reload(settings, work)
        self._intake.forget_names()
        self._silence.retire(gone | {"channels"}, work)

    def save(self, encode: Callable[[bytes], bytes] = bytes, page: int = PAGE) -> Snapshot:
        """`encode` is applied to each blob as it is made, so that all are never held in full."""
        channels, subjects = self._channels, self._silence.subjects
        names = {subject.latch.channel for subject in subjects.by_name.values()}
        lamps = [lamp for name in sorted(names) for lamp in self._annunciator.lamps(name)]
        shared = (
            SHARED_HEAD.dump_json(SharedHead(channels.clock, subjects, lamps)),
            self._settings_json,
            self._tracks.recogniser.save_shared(),
            self._grouping.save(),
        )
        pages = (channels.all[at : at + page] for at in range(0, len(channels.all), page))
        return Snapshot(encode(pack(shared)), [encode(self._save_page(each)) for each in pages])

    @property
    def _settings_json(self) -> bytes:
        """Kept, as that of a large plant takes longer to write than a whole step does."""
        if self._saved_settings is None or self._saved_settings[0] is not self.settings:
            self._saved_settings = self.settings, to_json(self.settings).encode()
        return self._saved_settings[1]

    def _save_page(self, channels: list[Channel]) -> bytes:
        head = PageHead([c.name for c in channels], [c.facts for c in channels], [], [], [])
        numbers: list[int] = []
        kinds: dict[tuple[int, int], int] = {}
        for at, channel in enumerate(channels):
            head.lamps.extend(self._annunciator.lamps(channel.name))
            for context, number in channel.tracks.items():
                track = self._tracks[number]
                kind = kinds.setdefault((id(track.watch), id(track.chart)), len(kinds))
                if kind == len(head.kinds):
                    head.kinds.append((track.watch, track.chart))
                head.tracks.append((at, context, kind))
                numbers.append(number)
        rows = self._channels.table[channels[0].index : channels[-1].index + 1]
        charts = pack(map(self._charting.save, numbers))
        tracks = self._tracks.recogniser.save_tracks(numbers)
        return pack([PAGE_HEAD.dump_json(head), rows.tobytes(), charts, tracks])

    @classmethod
    def restore(cls, snapshot: Snapshot) -> "Engine":
        engine = cls.__new__(cls)
        try:
            engine._restore_shared(snapshot.shared)
            for page in snapshot.pages:
                engine._restore_page(page)
            engine._charting.find_tags()
        except InputError:
            raise
        except (ValueError, struct.error) as error:
            raise InputError("saved state", "it is damaged", "restore a backup") from error
        return engine

    def _restore_shared(self, blob: bytes) -> None:
        head_json, settings_json, recogniser, groups = unpack(blob)
        head, settings = SHARED_HEAD.validate_json(head_json), from_json(settings_json)
        assert isinstance(settings, Settings)
        self._assemble(settings, Tracks(None, settings.timezone, recogniser), head.subjects)
        self._grouping = Grouping(self._channels, groups)
        self._channels.clock = head.clock
        for lamp in head.lamps:
            self._annunciator.keep(lamp)

    def _restore_page(self, blob: bytes) -> None:
        head_json, row_bytes, charts, saved = unpack(blob)
        head, first = PAGE_HEAD.validate_json(head_json), len(self._channels.all)
        columns = head.names, head.facts, np.frombuffer(row_bytes, ROW)
        channels = [self._channels.add(*each) for each in zip(*columns, strict=True)]
        tracks = [Track(head.names[at], name, *head.kinds[kind]) for at, name, kind in head.tracks]
        numbers = self._tracks.restore(tracks, saved)
        for track, number, chart in zip(tracks, numbers, unpack(charts), strict=True):
            self._channels.by_name[track.channel].tracks[track.context] = number
            self._charting.restore(number, chart)
        # Numbers of tracks and sources hold only within one engine.
        rows = self._channels.table[first : first + len(channels)]
        fed, heard = (np.flatnonzero(rows[number] >= 0) for number in ("track", "source"))
        rows["track"][fed] = [channels[at].tracks[head.facts[at].context or ""] for at in fed]
        rows["source"][heard] = [self._silence.source(head.facts[at].source).number for at in heard]
        for lamp in head.lamps:
            self._annunciator.keep(lamp)


def _finite(values: tuple[float, ...]) -> bool:
    return bool((np.abs(values) <= LARGEST).all())


def _is_usable(baseline: int | Given | Earlier | None) -> bool:
    match baseline:
        case Given(centre, sigma):
            return _finite((centre, sigma)) and sigma > 0
        case Earlier(values):
            return len(values) >= SHORTEST_BASELINE and _finite(values)
        case _:
            return baseline is None or baseline >= SHORTEST_BASELINE
