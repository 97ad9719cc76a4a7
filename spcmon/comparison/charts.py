"""The standard charts, as scores: a chart signals where its score passes its limit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from spcmon.records import Flags, Floats

WEIGHT, SLACK = 0.2, 0.5
_SIMULATED, _BLOCK = 2_000_000, 200  # points


def shewhart(z: Floats) -> Floats:
    return np.abs(z)


def ewma(z: Floats) -> Floats:
    """In the average's own standard deviations."""
    return np.asarray(np.abs(lfilter([np.sqrt(WEIGHT * (2 - WEIGHT))], [1, WEIGHT - 1], z)))


def cusum(z: Floats) -> Floats:
    sums = np.cumsum([z - SLACK, -z - SLACK], axis=1)
    return np.asarray((sums - np.minimum.accumulate(np.minimum(sums, 0), axis=1)).max(axis=0))


def nelson(z: Floats) -> Floats:
    """1 where any of the eight rules is broken."""

    def some(marks: Flags, count: int, of: int) -> Flags:
        recent = sliding_window_view(np.pad(marks, (of - 1, 0)), of)
        return np.asarray(marks & (recent.sum(axis=1) >= count))

    steps = np.sign(np.diff(z, prepend=z[0]))
    turns = steps * np.roll(steps, 1) < 0
    broken = [some(turns, 12, 12), some(np.abs(z) <= 1, 15, 15), some(np.abs(z) > 1, 8, 8)]
    for side in (1, -1):
        broken += [side * z > 3, some(side * z > 0, 9, 9), some(side * steps > 0, 5, 5)]
        broken += [some(side * z > 2, 2, 3), some(side * z > 1, 4, 5)]
    return np.asarray(np.any(broken, axis=0), np.float64)


@dataclass(frozen=True)
class Chart:
    name: str
    score: Callable[[Floats], Floats]
    tunable: bool = True

    def limit_for(self, arl0: float) -> float:
        """The limit that gives so many points per false alarm, on seeded white noise."""
        scores = self.score(np.random.default_rng(0).standard_normal(_SIMULATED))
        peaks = scores.reshape(-1, _BLOCK).max(axis=1)
        return float(np.quantile(peaks, np.exp(-_BLOCK / arl0)))


CHARTS = (
    Chart("Shewhart", shewhart),
    Chart("Nelson rules", nelson, tunable=False),
    Chart("EWMA", ewma),
    Chart("CUSUM", cusum),
)
