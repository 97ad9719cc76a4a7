"""The loop over points: condition, window, binarise, and test against the normal template.

A window that fails vigilance opens an episode and empties the windows. The episode stands for as
long as they keep failing again, at the pace that the fault has shown, and is looked at now and
then. So a fault of any size clears soon after it has gone.
"""

from typing import Any, NamedTuple

import numpy as np

from spcmon.compiled import inline, loop, part, prefetch, unsigned
from spcmon.patterns import baselines, effect, gauge, naming, noise, statistics
from spcmon.patterns.causes import CYCLE, TREND_DOWN
from spcmon.patterns.classifier import Network
from spcmon.patterns.statistics import PACE
from spcmon.patterns.tracks import BUSY_BYTES, GROWING, LINE, LOOK_BACK, Pool, Recent, Track, slot
from spcmon.records import NO_TIME, Floats, Indexes, Ints

CALM = 3  # an episode ends only while no evidence is building up beyond this step
REVERSAL = 12  # relapses on the other side that end a shift or trend too old to be half a cycle
PENDING = 8
RESTING = 3.5  # standard deviations from the centre
LEAST_PACE = 16.0
FITS_A_POINT = 3  # at most
AHEAD = 3  # points
CACHED = 200  # tracks that stay in the processor's cache
# Values are clipped, and so are their distances in standard deviations, to keep squares finite.
LARGEST, FURTHEST = 1e100, 1e6


class Points(NamedTuple):
    """Good values in the journal's order.

    A NaN value is a break (a stop, a changeover, a long gap): the track's alarm ends on the row
    given, and no window spans it. A point whose track is negative is passed over.
    """

    track: Indexes
    row: Ints
    time: Ints
    value: Floats


@inline
def _remember(track: Track, recent: Recent, value: float, row: int, time: int) -> float:
    """Keeps a reading, and returns its distance from the centre."""
    reading, reach = recent[slot(track.count)], FURTHEST * track.sigma
    centred = _within(value - track.centre, reach)
    if track.resolution:
        centred += track.resolution * gauge.dither(track.count)
    reading.value, reading.row, reading.time = track.centre + centred, row, time
    track.count += 1
    return centred


@inline
def _within(value: float, reach: float) -> float:
    return min(max(value, -reach), reach)


@inline
def _measure(track: Track, recent: Recent, centred: float) -> int:
    """Conditions the latest reading, and returns the most bits that a statistic then lights."""
    track.distance = min((centred / track.sigma) ** 2, FURTHEST)
    residual = centred
    for lag in range(track.order):
        residual -= track.ar[lag] * (recent[slot(track.count - 2 - lag)].value - track.centre)
    score = noise.normal_score(track, residual / track.noise)
    return statistics.advance(track, score, 1 - 2 * (track.count & 1))


@part
def _relapse(track: Track) -> None:
    """Opens an episode, or keeps one standing."""
    if track.in_episode:
        wait = track.count - track.relapsed
        track.usual_wait += (wait - track.usual_wait) / 2
        track.pace = max(wait, track.pace * (1 - min(wait, 50) / 150))
    else:
        track.usual_wait = PACE[statistics.strongest(track)]
        track.in_episode, track.pace = True, max(track.usual_wait, LEAST_PACE)
        track.began, track.direction, track.reversed = track.count - 1, 0, False
        naming.start(track)
    if (track.last_value - track.centre) * track.direction >= 0:
        track.against, track.against_from = 0, track.count
    else:
        track.against += 1
    track.relapsed, track.pending_until = track.count, 0
    old = track.count - track.began > LOOK_BACK
    track.reversed |= track.against >= REVERSAL and old and track.naming.account != CYCLE


@inline
def _test(track: Track, recent: Recent, lit: int) -> None:
    if statistics.resonates(lit, track.episode_cut if track.in_episode else track.cut):
        if track.count < track.pending_until and effect.matters(track, recent):
            _relapse(track)
        return
    if not track.min_effect or gauge.is_stuck(track) or effect.matters(track, recent):
        _relapse(track)
    elif track.order and not track.in_episode:
        # The filter shows a step in one reading, which is too few to tell its size.
        track.pending_until = track.count + PENDING
    if track.origin == GROWING:
        # The change began some time ago, and must not become part of normal.
        track.pooled = track.fitted
    statistics.forget(track)


@inline
def _rest(track: Track, centred: float) -> None:
    """A sensor that reports on change repeats its value. Only its distance then says anything."""
    statistics.forget(track)
    track.distance = 0
    if abs(centred) > max(RESTING * track.sigma, effect.least(track) * track.sigma):
        _relapse(track)


@inline
def _is_over(track: Track, lit: int) -> bool:
    quiet, patience = track.count - track.relapsed, 16 + 1.5 * track.pace
    if quiet <= patience:
        return bool(track.reversed)
    return bool(quiet > 1.5 * patience or statistics.resonates(lit, CALM))


@inline
def _mark(look: Any, points: Points, position: int) -> None:
    """Begins a look. Unless it is then filled in, it says that the episode ends here."""
    look.position, look.track, look.ends, look.span = position, points.track[position], True, 0
    look.row, look.time = points.row[position], points.time[position]


@inline
def _report(fit: Any, points: Points, position: int) -> Any:
    fit.position, fit.track = position, points.track[position]
    return fit


@inline
def _take_break(track: Track) -> None:
    statistics.forget(track)
    track.in_episode, track.last_value, track.last_time = False, np.nan, NO_TIME
    track.window_from, track.pending_until = track.count + track.order, 0


@inline
def _close(track: Track) -> None:
    calm_from = (track.relapsed + track.count) // 2
    track.window_from = track.against_from if track.reversed else calm_from
    track.in_episode = False


@inline
def _fetch_ahead(tracks: Any, recents: Any, points: Points, position: int) -> None:
    """Has the state of the next points' tracks on its way, as many tracks outgrow the cache."""
    later = unsigned(max(points.track[unsigned(position + AHEAD)], 0))
    sooner = unsigned(max(points.track[unsigned(position + 1)], 0))
    for offset in range(0, BUSY_BYTES, LINE):
        prefetch(tracks[later], offset)
    prefetch(recents[sooner, slot(tracks[sooner].count)], 16)


@loop
def watch(
    tracks: Any,
    recents: Any,
    pool: Pool,
    points: Points,
    start: int,
    network: Network,
    looks: Any,
    fits: Any,
) -> tuple[int, int, int]:
    """Takes points from `start` until they end, or `looks`, `fits` or the pool is full.

    Returns the next position, and the numbers of looks and of fits that it wrote.
    """
    looked = fitted = 0
    fetch_until = len(points.track) - AHEAD if len(tracks) > CACHED else 0
    for position in range(start, len(points.track)):
        at = unsigned(position)
        index = points.track[at]
        if index < 0:
            continue
        if looked == len(looks) or fitted + FITS_A_POINT > len(fits):
            return position, looked, fitted
        if position < fetch_until:
            _fetch_ahead(tracks, recents, points, position)
        track, recent = tracks[unsigned(index)], recents[unsigned(index)]
        value, row, time = points.value[at], points.row[at], points.time[at]

        if not abs(value) <= LARGEST:
            if np.isnan(value):
                _mark(looks[looked], points, position)
                looked += track.in_episode
                _take_break(track)
                continue
            value = _within(value, LARGEST)
        if track.collecting:
            if baselines.is_ready(track, time):
                fit = _report(fits[fitted], points, position)
                fitted += baselines.fit(track, pool, recent, fit)
            if track.collecting and not baselines.collect(track, pool, value, time):
                return position, looked, fitted
        if time - track.last_time > track.long_wait:
            fit = _report(fits[fitted], points, position)
            fitted += baselines.count_long_wait(track, time, fit)
        else:
            track.long_waits = 0
        track.last_time = time

        if gauge.is_fresh(track, value, row, time) and track.watched:
            centred, lit = _remember(track, recent, value, row, time), 0
            if track.count > track.window_from and gauge.is_resting(track):
                _rest(track, centred)
            elif track.count > track.window_from:
                lit = _measure(track, recent, centred)
                _test(track, recent, lit)
            if track.in_episode and _is_over(track, lit):
                _close(track)
                _mark(looks[looked], points, position)
                looked += 1
            elif track.in_episode and naming.is_due(track, network):
                _mark(looks[looked], points, position)
                looked += naming.classify(track, recent, network, looks[looked])
                pattern = track.naming.account
                track.direction = (1 - 2 * (pattern & 1)) * (0 <= pattern <= TREND_DOWN)

        if track.collecting and not track.in_episode and baselines.is_due(track):
            fitted += baselines.fit(track, pool, recent, _report(fits[fitted], points, position))
    return len(points.track), looked, fitted
