"""The centre and sigma that a baseline's subgroups give, by a named estimator."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from spcmon.charts.constants import c4, constants
from spcmon.charts.settings import OF_ITEMS, Chart
from spcmon.charts.subgroups import Records
from spcmon.records import Flags, Floats

MEAN_MOVING_RANGE = 2 / math.sqrt(math.pi)  # d2 for two values
MEDIAN_MOVING_RANGE = math.sqrt(2) * NormalDist().inv_cdf(0.75)

FORMULAS = {
    "moving-range": "the mean moving range / d2",
    "median-moving-range": "the median moving range / d4",
    "overall": "the standard deviation of all values / c4",
    "range": "the mean of R / d2",
    "range-mvlue": "the mean of R / d2, weighted for least variance",
    "sd": "the mean of S / c4",
    "sd-mvlue": "the mean of S / c4, weighted for least variance",
    "pooled": "the pooled standard deviation / c4",
    "binomial": "the binomial distribution",
    "poisson": "the Poisson distribution",
    "laney": "the binomial or Poisson distribution, times the spread of the z scores",
    "given": "a stated value",
}


class UnchartableError(ValueError):
    """A baseline that gives no limits. The message says why."""


@dataclass(frozen=True)
class Standard:
    """The mean and the sigma of one value, or of the count in one item or unit."""

    centre: float
    sigma: float
    estimator: str = "given"
    sigma_z: float | None = None  # by how much Laney's charts widen the limits


def estimate(chart: Chart, subgroups: Records, kept: Flags) -> Standard:
    """Uses the `kept` subgroups. No moving range reaches to one that is left out."""
    if kept.sum() < 2:
        raise UnchartableError("it has fewer than two points")
    adjacent = kept[1:] & kept[:-1] & ~subgroups["fresh"][1:]
    if chart.counts:
        return _of_counts(chart, subgroups, kept, adjacent)
    every_mean = np.ascontiguousarray(subgroups["mean"])
    means, sizes = every_mean[kept], subgroups["size"][kept] if chart.subgroup else None
    centre = float(means[0] + np.average(means - means[0], weights=sizes))
    if chart.subgroup:
        sigma = sigma_within(chart.sigma_from, subgroups[kept & (subgroups["size"] > 1)])
    elif chart.sigma_from == "overall":
        sigma = float(means.std(ddof=1)) / c4(float(len(means)))
    else:
        sigma = _from_moving_ranges(every_mean, adjacent, chart.sigma_from)
    if not sigma > 4 * np.spacing(abs(centre)):
        if np.ptp(means) == 0:
            raise UnchartableError(f"its values are all {centre:.10g}, so there is no spread")
        among = "within its subgroups" if chart.subgroup else "from one value to the next"
        raise UnchartableError(f"there is no spread {among}, going by {FORMULAS[chart.sigma_from]}")
    return Standard(centre, sigma, chart.sigma_from)


def given(chart: Chart, centre: float, sigma: float | None) -> Standard:
    """A stated standard. The centre of counts is their rate, and implies their sigma."""
    if chart.counts and (sigma is None or not chart.type.startswith("laney")):
        return Standard(centre, _sigma_of_rate(chart, centre))
    if sigma is None or not 0 < sigma < math.inf:
        raise UnchartableError("a stated centre needs a sigma above 0")
    return Standard(centre, sigma)


def sigma_within(estimator: str, subgroups: Records) -> float:
    sizes = subgroups["size"]
    if not len(sizes):
        raise UnchartableError("no subgroup has more than one value")
    if estimator == "pooled":
        variance = np.average(subgroups["sd"] ** 2, weights=sizes - 1)
        return math.sqrt(variance) / c4(float((sizes - 1).sum() + 1))
    if estimator.startswith("range"):
        mean, deviation, _ = constants(sizes)
        spreads = subgroups["range"]
    else:
        distinct, back = np.unique(sizes, return_inverse=True)
        mean = np.array([c4(size) for size in distinct.tolist()])[back]
        spreads, deviation = subgroups["sd"], np.sqrt(1 - mean**2)
    weights = (mean / deviation) ** 2 if estimator.endswith("mvlue") else None
    return float(np.average(spreads / mean, weights=weights))


def _from_moving_ranges(values: Floats, adjacent: Flags, estimator: str) -> float:
    ranges = np.abs(np.diff(values))[adjacent]
    if not len(ranges):
        raise UnchartableError("no two of its points follow one another")
    if estimator == "median-moving-range":
        return float(np.median(ranges)) / MEDIAN_MOVING_RANGE
    return float(ranges.mean()) / MEAN_MOVING_RANGE


def _sigma_of_rate(chart: Chart, rate: float) -> float:
    variance = rate * (1 - rate) if chart.type in OF_ITEMS else rate
    if not variance > 0:
        found = "every item is defective" if rate == 1 else f"its rate of defects is {rate:g}"
        raise UnchartableError(f"{found}, so there is no spread")
    return math.sqrt(variance)


def dispersion(standard: Standard, subgroups: Records) -> float:
    """How many times as much counts vary as their limits assume."""
    scores = _z_scores(subgroups, standard.centre, standard.sigma)
    return float(np.abs(np.diff(scores)).mean() / MEAN_MOVING_RANGE)


def _z_scores(subgroups: Records, rate: float, sigma: float) -> Floats:
    totals, sizes = subgroups["mean"], subgroups["size"]
    return np.asarray((totals / sizes - rate) * np.sqrt(sizes) / sigma)


def _of_counts(chart: Chart, subgroups: Records, kept: Flags, adjacent: Flags) -> Standard:
    totals, sizes = subgroups["mean"], subgroups["size"]
    rate = float(totals[kept].sum() / sizes[kept].sum())
    sigma = _sigma_of_rate(chart, rate)
    if not chart.type.startswith("laney"):
        return Standard(rate, sigma, "binomial" if chart.type in OF_ITEMS else "poisson")
    sigma_z = _from_moving_ranges(_z_scores(subgroups, rate, sigma), adjacent, "moving-range")
    if sigma_z < 1e-9:
        raise UnchartableError(f"every rate is {rate:.10g}, so there is no spread")
    return Standard(rate, sigma * sigma_z, "laney", sigma_z)
