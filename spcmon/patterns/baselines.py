"""Collects a track's in-control points, and makes its baseline from them."""

from typing import Any

import numpy as np

from spcmon.compiled import inline, part
from spcmon.patterns import budget, gauge, noise, statistics
from spcmon.patterns.tracks import (
    FIRST_BASELINE,
    FULL_BASELINE,
    GIVEN,
    GROWING,
    MAX_ORDER,
    SPAN,
    Pool,
    Recent,
    Track,
    slot,
)
from spcmon.records import NO_TIME, Floats

GROWTH = 1.67  # from each version of it to the next
FEWEST_IN_SPAN = 10  # a span with fewer points gives way to a growing baseline
YOUNG = 100  # a growing baseline below this may prove to be a warm-up, and be replaced
DRIFTING = 3.5  # the t statistic of a slope
LONG_WAIT = 50  # times the baseline's interval
GIVEN_READINGS = 2000.0  # a given baseline is trusted as much as one of so many
GIVEN_RUN_SCALE = 3.0  # nothing is known of the gauge

FIT = np.dtype(
    [
        ("position", "i8"),
        ("track", "i8"),
        ("version", "i8"),
        ("points", "i8"),
        ("centre", "f8"),
        ("sigma", "f8"),
        ("arl0", "f8"),
        ("frozen", "?"),
        ("drifts", "?"),
        ("outliers", "i8"),
    ],
    align=True,
)


@inline
def is_ready(track: Track, time: int) -> bool:
    """Whether the first baseline can be made before a point at this time is taken."""
    if track.watched:
        return False
    if track.origin == SPAN and (time > track.span_end or time == NO_TIME):
        if track.pooled >= FEWEST_IN_SPAN:
            return True
        track.origin, track.wanted = GROWING, FULL_BASELINE
    return bool(track.origin == GIVEN or track.pooled >= track.wanted)


@inline
def is_due(track: Track) -> bool:
    """Whether enough points have been pooled for the next baseline."""
    if track.on_trial:
        return bool(track.pooled >= track.fitted + max(YOUNG, 3 * track.fitted))
    if track.origin == GROWING:
        return bool(
            track.pooled >= min(max(FIRST_BASELINE, int(GROWTH * track.fitted)), FULL_BASELINE)
        )
    return bool(track.pooled >= track.wanted)


@inline
def collect(track: Track, pool: Pool, value: float, time: int) -> bool:
    """Pools a point, if it belongs to the baseline. False if the pool has no room for it."""
    early = track.origin == SPAN and time < track.span_start
    if early or track.in_episode or track.pooled >= track.wanted:
        return True
    if track.pooled == track.pool_room and not _make_room(track, pool):
        return False
    timed = time != NO_TIME and track.last_time != NO_TIME
    pool.value[track.pool_start + track.pooled] = value
    pool.wait[track.pool_start + track.pooled] = time - track.last_time if timed else np.nan
    track.pooled += 1
    return True


@inline
def _make_room(track: Track, pool: Pool) -> bool:
    """Moves a track's full stretch of the pool to a larger one, if the pool has it to give."""
    start, room = pool.used[0], min(max(2 * track.pool_room, FULL_BASELINE), track.wanted)
    if start + room > len(pool.value):
        return False
    for at in range(track.pooled):
        pool.value[start + at] = pool.value[track.pool_start + at]
        pool.wait[start + at] = pool.wait[track.pool_start + at]
    track.pool_start, track.pool_room, pool.used[0] = start, room, start + room
    return True


@part
def _interval(waits: Any) -> float:
    """The mean time between points, without the pauses. Coarse timestamps may repeat."""
    longer, count = np.empty(len(waits)), 0
    for wait in waits:
        if wait > 0:
            longer[count] = wait
            count += 1
    if not count:
        return 0.0
    pause = 20 * gauge.ordered(longer[:count])[(count - 1) // 2]
    total = points = 0.0
    for wait in waits:
        if 0 <= wait <= pause:
            total, points = total + wait, points + 1
    return total / points


@part
def _drifts(values: Floats) -> bool:
    """Whether values slope further than their own slow movement explains."""
    n = len(values)
    (mean, slope), middle, spread = noise.line(values), (n - 1) / 2, n * (n * n - 1) / 12
    squares = lagged = before = 0.0
    for t in range(n):
        rest = values[t] - mean - slope * (t - middle)
        squares, lagged, before = squares + rest**2, lagged + rest * before, rest
    carried = min(max(lagged / squares + 2 / n, 0.0), 0.999) if squares else 0.0
    return bool(slope**2 * spread > DRIFTING**2 * squares / n * (1 + carried) / (1 - carried))


@inline
def _drop_first(track: Track, points: int) -> None:
    track.pool_start, track.pool_room = track.pool_start + points, track.pool_room - points
    track.pooled -= points


@part
def _may_grow(track: Track, values: Floats) -> bool:
    """Whether a growing baseline may be made from the pool as this leaves it.

    Points that make it slope are dropped, so a drift is not learned. But the first points of all
    are often an idle line or a warm-up, and give way to a longer stretch that is steady.
    """
    if not track.watched:
        idle = int(gauge.runs_of(values)[1][0])
        if track.started or 2 * idle < len(values):
            return True
        track.started = True
        _drop_first(track, idle)
        return False
    on_trial, track.on_trial = track.on_trial, False
    if not _drifts(values):
        return True
    later = values[track.fitted :]
    if on_trial and noise.moments(later)[1] > 0 and not _drifts(later):
        _drop_first(track, track.fitted)
        return True
    track.on_trial = track.fitted < YOUNG and not on_trial
    if not track.on_trial:
        track.pooled = track.fitted
    return False


@part
def _learn(track: Track, values: Floats) -> Floats:
    """Fits gauge, centre, filter, scores and cut. Returns the readings as they were filtered."""
    levels, lengths = gauge.runs_of(values)
    track.hold = gauge.hold_of(levels, lengths)
    every = gauge.readings_of(levels, lengths, track.hold, len(values))
    track.readings_a_point = len(every) / len(values)
    track.run_scale = gauge.run_scale_of(lengths)

    centred = noise.without_outliers(every).copy()
    track.outliers = len(every) - len(centred)
    track.centre, track.sigma, _, _ = noise.moments(centred)
    track.resolution = gauge.resolution_of(centred) if track.hold != gauge.NEVER else 0.0
    for at in range(len(centred)):
        centred[at] += track.resolution * gauge.dither(-2 - at) - track.centre

    track.plain_sigma, track.sigma = track.sigma, np.hypot(track.sigma, track.resolution / 12**0.5)

    noise.fit_filter(track, centred)
    scores = noise.whiten(track, centred)
    if not track.resolution:  # on a coarse gauge, a rare step is no outlier
        scores = noise.without_outliers(scores)
    mean, sd, _, _ = noise.moments(scores) if len(scores) > 1 else (0.0, track.sigma, 0.0, 0.0)
    unbiased = np.sqrt((len(centred) + track.order) / len(scores))
    track.noise = max(np.hypot(mean, sd) * unbiased, 1e-3 * track.sigma)
    noise.fit_scores(track, scores)
    for side in range(2):
        track.tail_slope[side] = max(track.tail_slope[side], track.resolution / track.noise / 1.5)
    for at in range(len(scores)):
        scores[at] = noise.normal_score(track, scores[at] / track.noise)
    track.readings = len(centred)
    budget.admit_baseline(track, scores)
    return centred


@part
def _accept_given(track: Track) -> None:
    """Watches by the centre and sigma that the track was given, as white normal noise."""
    track.hold, track.run_scale, track.readings = 1, GIVEN_RUN_SCALE, GIVEN_READINGS
    track.noise = track.plain_sigma = track.sigma
    noise.assume_normal(track, track.readings)
    budget.set_cut(track)


@part
def fit(track: Track, pool: Pool, recent: Recent, report: Any) -> bool:
    """Makes the baseline from the pooled points. Tells whether it has filled in `report`."""
    values = pool.value[track.pool_start : track.pool_start + track.pooled]
    varies = track.origin != GIVEN and noise.moments(values)[1] > 0
    if varies and track.origin == GROWING and not _may_grow(track, values):
        return False
    stretch = slice(track.pool_start, track.pool_start + track.pooled)
    values = pool.value[stretch]
    report.points, report.drifts = len(values), False
    if track.origin == GIVEN:
        track.interval = _interval(pool.wait[stretch])
        _accept_given(track)
    elif not varies:
        track.pooled, track.centre = 0, values[0]
        if track.refused:
            return False
        track.refused = True
    else:
        report.drifts = _drifts(values)
        track.interval = _interval(pool.wait[stretch]) or track.interval
        track.fitted = track.pooled
        centred = _learn(track, values)
        if not track.watched:
            for lag in range(1, MAX_ORDER + 1):
                past = centred[-min(lag, len(centred))]
                recent[slot(track.count - lag)].value = track.centre + past
            statistics.forget(track)
    if track.sigma:
        track.watched = True
        track.collecting = track.origin in (GROWING, GIVEN) and track.pooled < track.wanted
    _publish(track, report)
    return True


@inline
def _publish(track: Track, report: Any) -> None:
    timed = track.watched and track.interval > 0
    track.long_wait = min(LONG_WAIT * track.interval, gauge.NEVER) if timed else gauge.NEVER
    track.version += 1
    report.version, report.centre, report.sigma = track.version, track.centre, track.plain_sigma
    report.frozen, report.outliers = not track.collecting, track.outliers
    report.arl0 = budget.points_per_alarm(track)


@part
def count_long_wait(track: Track, time: int, report: Any) -> bool:
    """Learns the pace again if the baseline's was that of a backlog, whose arrival times bunch.

    Tells whether it has filled in `report`.
    """
    if not track.budget_time or time == NO_TIME or track.last_time == NO_TIME:
        return False
    if track.long_waits == 0:
        track.long_waits_from = track.last_time
    track.long_waits += 1
    if track.long_waits < FIRST_BASELINE:
        return False
    track.interval, track.long_waits = (time - track.long_waits_from) / FIRST_BASELINE, 0
    budget.set_cut(track)
    report.points, report.drifts = track.fitted or track.pooled, False
    _publish(track, report)
    return True
