"""Turns a false-alarm budget into the normal template, allowing for what the baseline leaves open.

A baseline's centre, spread and filter are estimates, and sensors wander. An error that is small
beside one point adds up over a long window, so each statistic is made to ignore that much.
The constants are calibrated on simulated noise and on public plant data, and
tests/benchmarks/recognition.py measures the result.
"""

import numpy as np

from spcmon.compiled import inline, kernel, part
from spcmon.patterns import statistics
from spcmon.patterns.magnitudes import EVIDENCE_AT, height_of
from spcmon.patterns.noise import moments
from spcmon.patterns.normal_parameters import STEADY_SHARE_OF_BUDGET
from spcmon.patterns.statistics import (
    ABSOLUTE,
    ALTERNATING,
    COST,
    DISTANCE,
    GAIN,
    HANDICAP,
    MEMORY,
    PLAIN,
    SQUARE,
    SUMS,
    TONE_OFFSET,
    TONE_SCALE,
    TONES,
)
from spcmon.patterns.tracks import FULL_BASELINE, LEARNED, Track
from spcmon.records import Floats

WITHOUT_TIMES = 10_000.0  # the budget in points, where it is a time and there are no times
LEAST_BUDGET, MOST_BUDGET = 20, 1e12
WALK_MARGIN = 4  # for a walk that was unusually still during its baseline
STANDING_EVIDENCE = 8.5  # a fault that is known to be there needs only this much evidence to stay


@kernel
def points_per_alarm(track: Track) -> float:
    if track.budget_points:
        return float(track.budget_points)
    points = track.budget_time / track.interval if track.interval else WITHOUT_TIMES
    return float(min(max(points, track.least_budget), MOST_BUDGET))


@inline
def readings_per_alarm(track: Track) -> float:
    return float(max(points_per_alarm(track) * track.readings_a_point, LEAST_BUDGET))


@inline
def _log_budget(track: Track) -> float:
    share = STEADY_SHARE_OF_BUDGET if track.origin == LEARNED else 1.0
    return float(np.log(readings_per_alarm(track) / share))


@inline
def needed_evidence(track: Track) -> float:
    """The log of the budget, and a little more beyond 1,000 points, where the handicaps fit."""
    asked = _log_budget(track)
    return float(asked + min(max(asked - 6.9, 0.0) / 7, 0.3))


@part
def _wander(scores: Floats) -> float:
    """The spread of slow movement that the filter missed, from the means of long blocks."""
    variance = 0.0
    for doublings in range(16):
        length = 12 << doublings
        blocks = len(scores) // length
        if blocks >= (4 if length < 50 else 8):
            means = np.zeros(blocks)
            for at in range(blocks * length):
                means[at // length] += scores[at] / length
            by_chance = (1 + 1.5 * np.sqrt(2 / (blocks - 1))) / length
            variance = max(variance, moments(means)[1] ** 2 - by_chance)
    return float(np.sqrt(variance))


@inline
def _persistence(track: Track) -> float:
    """Readings that say as much about the mean as one independent reading would."""
    rest = 1.0
    for lag in range(track.baseline.order):
        rest -= track.baseline.ar[lag]
    return float(max((track.baseline.noise / track.baseline.sigma / max(rest, 1e-6)) ** 2, 1.0))


@inline
def _allowances(track: Track, doubt: float, horizon: float) -> tuple[float, float]:
    """The offset, and the factor on the spread, that an in-control process may well show."""
    persistence, fitted = _persistence(track), np.sqrt(track.baseline.order)
    slow = min(np.log(persistence) / 2.2, 2.0)

    # The baseline is an estimate, and so is each term of its filter.
    offset = doubt * (0.8 + 0.9 * slow + 0.4 * fitted + 0.5 * horizon)
    wider = 1 + doubt * (0.45 + 0.3 * slow + 0.2 * fitted)
    # Wander that shows in the baseline reaches further in a longer run. A little may be chance.
    offset += track.wander * (0.6 + 10 * min(track.wander, 0.2) + 2 * horizon)
    # No real sensor keeps its level and spread exactly for as long as a large budget lasts.
    offset += horizon * (0.15 / persistence**0.3 + 0.04 * slow**2)
    wider += horizon * (0.05 + 0.02 * slow**2)
    if track.origin == LEARNED:
        # Whatever is slower than the baseline is long has not been seen yet.
        unseen = np.log(max(FULL_BASELINE / track.baseline.readings, 1.0))
        offset, wider = offset + 0.15 * unseen, wider + 0.12 * unseen
        # And it has left out its abnormal stretches, which are where wander went furthest.
        offset += 0.7 * track.wander
    return offset, wider


@part
def set_evidence_limit(track: Track) -> None:
    """Sets the evidence that is abnormal, and each statistic's scale."""
    asked, needed = _log_budget(track), needed_evidence(track)
    track.normal.limit[EVIDENCE_AT] = height_of(needed)
    track.normal.standing[EVIDENCE_AT] = height_of(min(needed, STANDING_EVIDENCE))

    doubt = asked * min(0.3 + 0.075 * asked, 1.0) / track.baseline.readings
    beyond = max(asked - 8.5, 0.0) / 3  # 0 up to 5,000 points, and 1 at 100,000
    horizon = min(beyond**2, beyond, 2.0)
    offset, wider = _allowances(track, doubt, horizon)

    # Each sum tests against the in-control process that looks most like its own fault.
    for k in range(SUMS):
        if PLAIN[k] or ALTERNATING[k]:
            allowed = abs(PLAIN[k]) * offset + abs(ALTERNATING[k]) * doubt
            track.cost[k], track.scale[k] = COST[k] * wider + allowed, 1 / wider
        elif ABSOLUTE[k]:
            variance = wider**2 + offset**2
            drift = SQUARE[k] * (variance - 1) + ABSOLUTE[k] * 0.8 * (np.sqrt(variance) - 1)
            track.cost[k], track.scale[k] = COST[k] + abs(drift) + doubt, 1.0
        elif SQUARE[k] > 0:
            variance = wider**2 + offset**2 + 0.02 * horizon / GAIN[k]
            track.cost[k], track.scale[k] = COST[k] + SQUARE[k] * (variance - 1), 1 / wider
        else:
            variance = 1 / (1 + 0.3 * (doubt + wider - 1) + 4 * (wider - 1) ** 2)
            track.cost[k], track.scale[k] = COST[k] + SQUARE[k] * (variance - 1), 1.0
    for k in range(TONES):
        coloured = wider + doubt * (0.3 + 0.4 * np.sqrt(track.baseline.order))
        coloured += (0.25 * horizon + track.wander) * MEMORY[k] / 55
        power = needed + HANDICAP[SUMS + k]
        amplitude = np.sqrt(power) * coloured + offset * TONE_OFFSET[k]
        track.scale[SUMS + k] = TONE_SCALE[k] * power / amplitude**2
    for k in range(DISTANCE):
        track.scale[k] /= 1 + track.widening[k]

    # The filter hides a lasting offset on a slow signal, so the plain distance is watched too,
    # at Student's limit for the few independent readings that such a baseline holds.
    persistence = _persistence(track)
    independent = track.baseline.readings / persistence
    limit = (independent + 1) * np.expm1(min(2 * (needed + 1) / independent, 30.0))
    # Nothing steady strays further than a random walk, which shows a sixth of its variance so far.
    walk = 6 * np.exp(asked) / track.baseline.readings
    limit = min(limit, max(WALK_MARGIN * walk, 100.0))
    tails = max(track.baseline.tail_slope[0], track.baseline.tail_slope[1]) ** 2
    track.scale[DISTANCE] = needed / limit / tails**2 if persistence > 1.5 else 0.0


@part
def admit_baseline(track: Track, scores: Floats) -> None:
    """Sets the limit, wider for each statistic that the baseline's own scores light beyond chance.

    That covers what the noise model lacks, such as a season or bursts of noise.
    """
    peaks, totals = np.zeros(DISTANCE, np.float32), np.zeros(TONES, np.float32)
    track.wander, track.widening[:] = _wander(scores), 0
    set_evidence_limit(track)
    statistics.forget(track)
    for at, score in enumerate(scores):
        statistics.advance(track, score, 1 - 2 * (at & 1))
        for k in range(SUMS):
            peaks[k] = track.sums[k] if track.sums[k] > peaks[k] else peaks[k]
        for k in range(TONES):
            power, peak = statistics.power(track, k), peaks[SUMS + k]
            peaks[SUMS + k] = power if power > peak else peak
            totals[k] += power
    n = len(scores) + 1
    for k in range(DISTANCE):
        by_chance = np.log(n) + 1.3 + HANDICAP[k]
        track.widening[k] = 3 * max(peaks[k] * track.scale[k] / by_chance - 1, 0.0)
    for k in range(TONES):
        excess = totals[k] * TONE_SCALE[k] / n - 1 - 1.5 * np.sqrt(MEMORY[k] / n)
        track.widening[SUMS + k] = max(track.widening[SUMS + k], excess)
    set_evidence_limit(track)
    statistics.forget(track)
