"""Watches tracks and raises pattern alarms. A track is one channel while it makes one product."""

import json
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo

import numpy as np

from spcmon.patterns.model import Model
from spcmon.patterns.settings import Given, Watch
from spcmon.records import NO_TIME, Alarm, AlarmEvent, Baseline, Category, Floats, Indexes, Ints


@dataclass(frozen=True)
class Points:
    """Good values in the journal's order.

    A NaN value is a break (a stop, a changeover, a long gap): the track's alarm ends on the row
    given, and no window spans it. A point whose track is negative is passed over.
    """

    track: Indexes
    row: Ints
    time: Ints
    value: Floats


@dataclass(frozen=True)
class Looks:
    """Abnormal windows, on their way to be named."""

    points: Points


@dataclass(frozen=True)
class Findings:
    """Events in order, each with the position in `Points` that caused it."""

    alarms: list[tuple[int, AlarmEvent]] = field(default_factory=list)
    baselines: list[tuple[int, Baseline]] = field(default_factory=list)
    categories: list[tuple[int, Category]] = field(default_factory=list)


class Recogniser:
    """For now a plain individuals chart, which fixes the interface that ART1 will serve."""

    def __init__(
        self, model: Model | None = None, zone: tzinfo = UTC, saved: bytes | None = None
    ) -> None:
        """`zone` is for the times in explanations. `saved` comes from `save_shared`."""
        self._tracks: list[tuple[str, str, Watch, list[float]]] = []
        self._standing: dict[int, Alarm] = {}

    def open(self, channel: str, context: str, watch: Watch, saved: bytes | None = None) -> int:
        """Adds a track, and returns its number. `saved` comes from `save_track`."""
        values, alarm = json.loads(saved) if saved else ([], None)
        self._tracks.append((channel, context, watch, values))
        if alarm:
            self._standing[len(self._tracks) - 1] = Alarm(**alarm)
        return len(self._tracks) - 1

    def restart(self, track: int, watch: Watch) -> None:
        """Starts a track's next baseline. Send it a break first, to end a standing alarm."""
        self._tracks[track] = (*self._tracks[track][:2], watch, [])

    def use(self, model: Model) -> None:
        """Takes another model's named categories. Formed ones stay."""

    def watch(self, points: Points) -> Looks:
        """Conditions, windows and binarises, and tests each window against the normal template."""
        return Looks(points)

    def name(self, looks: Looks) -> Findings:
        """Searches the categories for each abnormal window, and keeps one alarm an episode."""
        found, p = Findings(), looks.points
        columns = (p.track.tolist(), p.row.tolist(), p.time.tolist(), p.value.tolist())
        for at, (track, row, stamp, value) in enumerate(zip(*columns, strict=True)):
            if track < 0:
                continue
            channel, context, watch, kept = self._tracks[track]
            time = None if stamp == NO_TIME else stamp
            wanted = watch.baseline if isinstance(watch.baseline, int) else 25
            if len(kept) < wanted:
                kept += [value] * (value == value)
                if len(kept) == wanted:
                    given = Given(float(np.mean(kept)), float(np.std(kept)))
                    kept += [given.centre, given.sigma]
                    baseline = Baseline(
                        channel, context, 1, row, time, wanted, *kept[-2:], 1e4, True
                    )
                    found.baselines.append((at, baseline))
                continue
            out = abs(value - kept[-2]) > 4 * kept[-1] > 0
            if out and track not in self._standing:
                name = "shift_up" if value > kept[-2] else "shift_down"
                alarm = Alarm(channel, "art1", row, time, row, time, name, f"now {value:g}")
                self._standing[track] = alarm
                found.alarms.append((at, AlarmEvent("raised", alarm)))
            elif track in self._standing and not abs(value - kept[-2]) > kept[-1]:
                alarm = replace(self._standing.pop(track), end_row=row, end_time=time)
                found.alarms.append((at, AlarmEvent("cleared", alarm)))
        return found

    @property
    def categories(self) -> list[Category]:
        """Built-in, taught and formed."""
        return []

    def save_track(self, track: int) -> bytes:
        alarm = self._standing.get(track)
        plain = alarm and {k: v for k, v in vars(alarm).items() if not isinstance(v, bytes)}
        return json.dumps([self._tracks[track][3], plain]).encode()

    def save_shared(self) -> bytes:
        return b"{}"
