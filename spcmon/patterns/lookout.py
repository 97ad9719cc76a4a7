"""Holds every track's state, and runs the compiled loop over it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spcmon.patterns import baselines, watching
from spcmon.patterns.budget import MOST_POINTS, points_per_alarm, set_cut
from spcmon.patterns.looks import LOOK
from spcmon.patterns.settings import Earlier, Every, Given, Span, Watch
from spcmon.patterns.statistics import STATISTICS
from spcmon.patterns.tracks import (
    FEWEST,
    FIRST,
    FULL,
    GIVEN,
    GROWING,
    LOOK_BACK,
    MAX_ORDER,
    RECENT,
    SPAN,
    TRACK,
    Pool,
    Recent,
)
from spcmon.records import NO_TIME, SECOND, Floats, Indexes, Ints

WEEK = 7 * 24 * 3600
LEAST_DEFAULT_BUDGET = 1000
LEAST_BUDGET = 20
LARGEST_SPAN = 1_000_000  # points
_AT_A_TIME = 1024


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
    """What a batch of points showed: LOOK and FIT records, each with its position in the batch."""

    points: Points
    looks: Any
    fits: Any


def _new_pool(size: int) -> Pool:
    return Pool(np.zeros(size), np.zeros(size, np.float32), np.zeros(1, np.int64))


def _joined(parts: list[Any]) -> Any:
    """Joining records is slow even for one part, which is all that most batches have."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _tuning(watch: Watch) -> dict[str, Any]:
    """A track's fields for the settings that can change while its baseline stays."""
    budget = watch.budget or Every(WEEK)
    if isinstance(budget, Every):
        points, time = 0.0, budget.seconds * SECOND * budget.channels
    else:
        points, time = min(max(budget, LEAST_BUDGET), MOST_POINTS), 0.0
    return {
        "budget_time": time,
        "budget_points": points,
        "least_budget": LEAST_BUDGET if watch.budget else LEAST_DEFAULT_BUDGET,
        "min_effect": watch.min_effect,
        "effect_in_units": watch.effect_in_units,
        "on_change": watch.on_change,
    }


class Lookout:
    def __init__(self) -> None:
        self._tracks = np.zeros(1, TRACK)
        self._recent = Recent(*(np.zeros((RECENT, 1), kind) for kind in ("f8", "u4", "i8")))
        self._pool = _new_pool(0)
        self._count = 0
        self._values = np.zeros(STATISTICS, np.float32)
        self._looks, self._fits = np.zeros(_AT_A_TIME, LOOK), np.zeros(_AT_A_TIME, baselines.FIT)

    def add(self) -> int:
        if self._count == len(self._tracks):
            more = max(self._count // 4, 8)
            self._tracks = np.concatenate([self._tracks, np.zeros(more, TRACK)])
            self._recent = Recent._make(np.pad(part, ((0, 0), (0, more))) for part in self._recent)
        self._count += 1
        return self._count - 1

    def start(self, index: int, watch: Watch) -> None:
        """Forgets all that a track has seen, and begins its next baseline."""
        version = self._tracks["version"][index]
        self._tracks[index] = np.zeros((), TRACK)
        track = self._tracks[index]
        fields = _tuning(watch) | {
            "version": version,
            "collecting": True,
            "hold": 1,
            "last_value": np.nan,
            "last_time": NO_TIME,
            "readings_a_point": 1,
        }
        match watch.baseline:
            case None:
                fields |= {"origin": GROWING, "wanted": FULL}
            case Span(start, end):
                fields |= {"origin": SPAN, "wanted": LARGEST_SPAN}
                fields |= {"span_start": start, "span_end": end}
            case Given(centre, sigma):
                # Points are still collected, if a budget in time must learn the sampling rate.
                fields |= {"origin": GIVEN, "centre": centre, "sigma": sigma}
                fields["wanted"] = FEWEST if fields["budget_time"] else 0
            case Earlier(values, interval):
                fields |= {"origin": FIRST, "wanted": len(values), "interval": interval or 0}
            case points:
                fields |= {"origin": FIRST, "wanted": points}
        for name, value in fields.items():
            track[name] = value
        if isinstance(watch.baseline, Earlier):
            self._fill_pool(index, np.array(watch.baseline.values), np.nan)

    def retune(self, index: int, watch: Watch) -> None:
        """Changes the budget and the like, and keeps the baseline."""
        track = self._tracks[index]
        changes = {name: value for name, value in _tuning(watch).items() if track[name] != value}
        for name, value in changes.items():
            track[name] = value
        if changes and track["watched"]:
            set_cut(track)

    def budget(self, index: int) -> tuple[int, float] | None:
        """The version of the baseline in use, and its points per false alarm."""
        track = self._tracks[index]
        return (int(track["version"]), points_per_alarm(track)) if track["watched"] else None

    def watch(self, points: Points, closely: bool) -> Looks:
        position, looks, fits = 0, [], []
        columns = watching.Columns(*map(np.ascontiguousarray, vars(points).values()))
        while True:
            position, looked, fitted = watching.watch(
                self._tracks, self._recent, self._pool, columns, position, closely,
                self._values, self._looks, self._fits,
            )  # fmt: skip
            looks.append(self._looks[:looked].copy())
            fits.append(self._fits[:fitted].copy())
            if position == len(points.track):
                break
            if max(looked, fitted + 1) < _AT_A_TIME:
                self._repack(self._room_wanted())
        if any(map(len, fits)) and 4 * self._room_in_use() < len(self._pool.value):
            self._repack(0)
        return Looks(points, _joined(looks), _joined(fits))

    def _room_in_use(self) -> int:
        return int(self._tracks["pool_room"].sum(where=self._tracks["collecting"]))

    def _room_wanted(self) -> int:
        """Enough for every track that may soon outgrow its stretch, and for a few more tracks."""
        tracks = self._tracks
        rooms, wanted = tracks["pool_room"], tracks["wanted"]
        growing = tracks["collecting"] & (rooms < wanted)
        next_rooms = np.minimum(np.maximum(2 * rooms, FULL), wanted)
        return int(next_rooms.sum(where=growing)) + self._room_in_use() // 8

    def _repack(self, spare: int) -> None:
        """Moves the stretches that are still in use to a new pool, with room to grow."""
        tracks, old = self._tracks, self._pool
        tracks["pool_room"][~tracks["collecting"]] = 0
        rooms = tracks["pool_room"]
        starts = np.cumsum(rooms) - rooms
        self._pool = _new_pool(rooms.sum() + spare)
        self._pool.used[0] = rooms.sum()
        for index in np.flatnonzero(rooms):
            was, now, length = tracks["pool_start"][index], starts[index], tracks["pooled"][index]
            self._pool.value[now : now + length] = old.value[was : was + length]
            self._pool.wait[now : now + length] = old.wait[was : was + length]
        tracks["pool_start"] = starts

    def _fill_pool(self, index: int, values: Any, waits: Any) -> None:
        self._tracks["pool_room"][index] = 0
        if self._pool.used[0] + len(values) > len(self._pool.value):
            self._repack(len(values) + self._room_in_use() // 2)
        track, start = self._tracks[index], int(self._pool.used[0])
        track["pool_start"], track["pool_room"], track["pooled"] = start, len(values), len(values)
        self._pool.used[0] += len(values)
        self._pool.value[start : start + len(values)] = values
        self._pool.wait[start : start + len(values)] = waits

    @staticmethod
    def _slots(track: Any) -> Any:
        """Those of the recent readings that a later window can reach."""
        reach = (
            RECENT if track["in_episode"] or track["min_effect"] else 2 * LOOK_BACK + MAX_ORDER + 1
        )
        kept = min(reach, track["count"] + MAX_ORDER) if track["watched"] else 0
        return np.arange(track["count"] - kept, track["count"]) % RECENT

    def save(self, index: int) -> bytes:
        record = self._tracks[index : index + 1].copy()
        track, slots = record[0], self._slots(record[0])
        pooled = slice(
            track["pool_start"], track["pool_start"] + track["pooled"] * track["collecting"]
        )
        parts = [
            record,
            *(part[slots, index] for part in self._recent),
            self._pool.value[pooled],
            self._pool.wait[pooled],
        ]
        return b"".join(part.tobytes() for part in parts)

    def restore(self, index: int, saved: bytes) -> None:
        self._tracks[index] = np.frombuffer(saved, TRACK, 1)[0]
        track, at = self._tracks[index], TRACK.itemsize
        slots = self._slots(track)
        for part in self._recent:
            part[slots, index] = np.frombuffer(saved, part.dtype, len(slots), at)
            at += part.itemsize * len(slots)
        pooled = int(track["pooled"] * track["collecting"])
        values = np.frombuffer(saved, np.float64, pooled, at)
        self._fill_pool(index, values, np.frombuffer(saved, np.float32, pooled, at + values.nbytes))
