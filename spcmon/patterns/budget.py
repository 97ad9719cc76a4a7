"""Turns a false-alarm budget into the normal template, allowing for what the baseline leaves open.

A baseline's centre, spread and filter are estimates, and sensors wander. An error that is small
beside one point adds up over a long window, so each statistic is made to ignore that much.
The constants are calibrated by simulation, and tests/patterns/test_budget.py holds them to it.
"""

import numpy as np

from spcmon.compiled import kernel
from spcmon.patterns import statistics
from spcmon.patterns.noise import moments
from spcmon.patterns.statistics import (
    ABSOLUTE,
    ALTERNATING,
    COST,
    DISTANCE,
    HANDICAP,
    PLAIN,
    RUN,
    SQUARE,
    SUMS,
    TONE_OFFSET,
    TONE_SCALE,
    TONES,
)
from spcmon.patterns.tracks import Track
from spcmon.records import Floats

WITHOUT_TIMES = 10_000.0  # the budget in points, where it is a time and there are no times
MOST_POINTS = 1e12
SHORTEST_STUCK_RUN = 8
EPISODE_CUT = 8  # a fault that is known to be there needs only this much evidence to stay


@kernel
def points_per_alarm(track: Track) -> float:
    if track.budget_points:
        return float(track.budget_points)
    points = track.budget_time / track.interval if track.interval else WITHOUT_TIMES
    return float(min(max(points, track.least_budget), MOST_POINTS))


@kernel
def _wander(scores: Floats) -> float:
    """The spread of slow movement that the filter missed, from the means of long blocks."""
    variance = 0.0
    for length in (12, 24, 48):
        blocks = len(scores) // length
        if blocks >= 4:
            means = np.zeros(blocks)
            for at in range(blocks * length):
                means[at // length] += scores[at] / length
            by_chance = (1 + 1.5 * np.sqrt(2 / (blocks - 1))) / length
            variance = max(variance, moments(means)[1] ** 2 - by_chance)
    return float(np.sqrt(variance))


@kernel
def _persistence(track: Track) -> float:
    """Readings that say as much about the mean as one independent reading would."""
    rest = 1.0
    for lag in range(track.order):
        rest -= track.ar[lag]
    return float(max((track.noise / track.sigma / max(rest, 1e-6)) ** 2, 1.0))


@kernel
def set_cut(track: Track) -> None:
    """Sets the normal template and each statistic's scale."""
    readings = track.readings
    needed = np.log(max(points_per_alarm(track) * track.readings_a_point, 20.0))
    track.cut = int(np.ceil(needed)) - 1
    track.episode_cut = min(track.cut, EPISODE_CUT)
    track.head_start = track.cut + 1 - needed

    doubt = needed / readings
    persistence = _persistence(track)
    filtered = min(np.log(persistence), 1.0)
    horizon = max(needed - 6.9, 0.0)
    offset = doubt * (1.0 + 3.0 * filtered) + (1.5 + 0.2 * horizon) * track.wander
    offset += horizon * (0.01 + 0.03 * filtered)
    wider = 1 + doubt * (0.7 + 0.5 * filtered) + horizon * (0.003 + 0.01 * filtered)
    narrower = wider**-2

    # Each sum tests against the in-control process that looks most like its own fault.
    for k in range(SUMS):
        if PLAIN[k] or ALTERNATING[k]:
            size = abs(PLAIN[k] + ALTERNATING[k])
            track.cost[k] = COST[k] * wider + size * (offset if PLAIN[k] else doubt)
            track.scale[k] = 1 / wider
        else:
            variance = narrower**2 if SQUARE[k] < 0 and not ABSOLUTE[k] else wider**2 + offset**2
            drift = SQUARE[k] * (variance - 1) + ABSOLUTE[k] * 0.8 * (np.sqrt(variance) - 1)
            track.cost[k] = COST[k] + abs(drift)
            track.scale[k] = 1 / wider if SQUARE[k] > 0 else 1.0
    for k in range(TONES):
        power = needed + HANDICAP[SUMS + k]
        coloured = wider + doubt * (0.3 + 0.1 * track.order) + 0.002 * horizon
        amplitude = np.sqrt(power) * coloured + offset * TONE_OFFSET[k]
        track.scale[SUMS + k] = TONE_SCALE[k] * power / amplitude**2

    for k in range(DISTANCE):
        track.scale[k] /= 1 + track.widening[k]

    # The filter hides a lasting offset on a slow signal, so the plain distance is watched too,
    # at Student's limit for the few independent readings that such a baseline holds.
    independent = readings / persistence
    limit = (independent + 1) * np.expm1(min(2 * (needed + 1) / independent, 30.0))
    tails = max(track.tail_slope[0], track.tail_slope[1]) ** 2
    track.scale[DISTANCE] = needed / limit / tails**2 if persistence > 1.5 else 0.0
    track.stuck_run = max(SHORTEST_STUCK_RUN, int(1.5 * track.run_scale * (needed + 3)))
    track.scale[RUN] = 0.0 if track.on_change else needed / (track.stuck_run - 0.5) ** 2


@kernel
def admit_baseline(track: Track, scores: Floats) -> None:
    """Sets the cut, wider for each statistic that the baseline's own scores light beyond chance.

    That covers what the noise model lacks, such as a season or bursts of noise.
    """
    track.wander, track.widening[:] = _wander(scores), 0
    set_cut(track)
    peaks = np.zeros(DISTANCE)
    statistics.forget(track)
    for at, score in enumerate(scores):
        statistics.advance(track, score, 1 - 2 * (at & 1))
        for k in range(DISTANCE):
            peaks[k] = max(peaks[k], track.value[k])
    for k in range(DISTANCE):
        by_chance = np.log(len(scores) + 1) + 1 + HANDICAP[k]
        excess = peaks[k] * track.scale[k] / by_chance - 1
        track.widening[k] = 2 * max(excess, 0.0)
    set_cut(track)
