"""The standard charts, as scores: a chart signals where its score passes its limit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from spcmon.charts import settings
from spcmon.charts.panels import plot_run
from spcmon.charts.standard import Standard
from spcmon.charts.subgroups import gather_run
from spcmon.records import Floats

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
    individuals = settings.Chart("i")
    plots = plot_run(individuals, Standard(0, 1), gather_run(individuals, z))
    return np.asarray(plots[0]["signals"] > 0, np.float64)


@dataclass(frozen=True)
class ScoredChart:
    name: str
    score: Callable[[Floats], Floats]
    tunable: bool = True

    def limit_for(self, arl0: float) -> float:
        """The limit that gives so many points per false alarm, on seeded white noise."""
        scores = self.score(np.random.default_rng(0).standard_normal(_SIMULATED))
        peaks = scores.reshape(-1, _BLOCK).max(axis=1)
        return float(np.quantile(peaks, np.exp(-_BLOCK / arl0)))


CHARTS = (
    ScoredChart("Shewhart", shewhart),
    ScoredChart("Nelson rules", nelson, tunable=False),
    ScoredChart("EWMA", ewma),
    ScoredChart("CUSUM", cusum),
)
