"""Baselines that come from the file of an earlier run."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spcmon.calibration.curve import Curve
from spcmon.engine.settings import ChannelSettings, Limits
from spcmon.patterns.settings import Earlier
from spcmon.records import NO_TIME, SECOND, Floats, Ints
from spcmon.tables.hints import Hints

MOST_SAMPLES = 1_000_000  # of one channel that are read
MOST_POINTS = 5_000  # that make a baseline; they are saved with the channel's state


@dataclass(frozen=True)
class Series:
    time: Ints
    value: Floats

    def baseline(self, curve: Curve | None, valid: Limits, resample: float | None) -> Earlier:
        """The first points, made as the engine makes them."""
        value = ChannelSettings(calibration=curve, valid=valid).true_values(self.value)
        time, value = self.time[np.isfinite(value)], value[np.isfinite(value)]
        if len(time) < 2 or time[0] == NO_TIME:
            return Earlier(tuple(value[:MOST_POINTS].tolist()))
        if resample:
            periods, period = np.unique(time // round(resample * SECOND), return_inverse=True)
            value = np.bincount(period, value) / np.bincount(period)
            time = periods * round(resample * SECOND)
        return Earlier(tuple(value[:MOST_POINTS].tolist()), usual_interval(time[:MOST_POINTS]))


def usual_interval(time: Ints) -> float | None:
    """In microseconds. Samples that share a coarse timestamp share its step."""
    stamps = np.unique(time[time != NO_TIME])
    if len(stamps) < 2:
        return None
    return float(np.median(np.diff(stamps))) * len(stamps) / len(time)


def read_series(path: Path, hints: Hints) -> dict[str, Series]:
    """The good samples of each channel of a run."""
    from spcmon.tables.run import read_run  # slow to import

    parts: defaultdict[str, list[Series]] = defaultdict(list)
    with read_run(path, hints) as run:
        counts = Counter[str]()
        for batch in run.batches():
            for name, own in batch.by_channel().items():
                if counts[name] < MOST_SAMPLES:
                    at = own[batch.good[own]]
                    counts[name] += len(at)
                    parts[name].append(Series(batch.time[at], batch.value[at]))
    return {
        name: Series(np.concatenate([p.time for p in own]), np.concatenate([p.value for p in own]))
        for name, own in parts.items()
    }
