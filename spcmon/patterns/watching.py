"""The loop over points: condition, window, binarise, and test against the normal template.

A window that fails vigilance opens an episode and empties the windows. The episode stands for as
long as they keep failing again, at the pace that the fault has shown, and is looked at now and
then. So a fault of any size clears soon after it has gone.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spcmon.compiled import inline, loop, prefetch
from spcmon.patterns import baselines, effect, gauge, noise, statistics
from spcmon.patterns.looks import CLOSELY, LONGEST, REVERSAL, look_at
from spcmon.patterns.statistics import DISTANCE, PACE, RUN
from spcmon.patterns.tracks import BUSY_BYTES, GROWING, RECENT, Pool, Recent, Track
from spcmon.records import NO_TIME, Floats, Indexes, Ints

CALM = 3  # an episode ends only while no evidence is building up beyond this step
PENDING = 8
RESTING = 3.5  # standard deviations from the centre
LEAST_PACE = 16.0
CACHED = 200  # tracks that stay in the processor's cache
# Values are clipped, and so are their distances in standard deviations, to keep squares finite.
LARGEST, FURTHEST = 1e100, 1e6


class Columns(NamedTuple):
    track: Indexes
    row: Ints
    time: Ints
    value: Floats


@inline
def _remember(track: Track, index: int, recent: Recent, value: float, row: int, time: int) -> float:
    """Keeps a reading, and returns its distance from the centre."""
    slot, reach = track.count % RECENT, FURTHEST * track.sigma
    centred = min(max(value - track.centre, -reach), reach)
    if track.resolution:
        centred += track.resolution * gauge.dither(track.count)
    recent.value[slot, index] = track.centre + centred
    recent.row[slot, index], recent.time[slot, index] = row, time
    track.count += 1
    return float(centred)


@inline
def _measure(
    track: Track, index: int, recent: Recent, centred: float, values: NDArray[np.float32]
) -> None:
    """Conditions the latest reading, and brings every statistic up to date."""
    values[DISTANCE] = min((centred / track.sigma) ** 2, FURTHEST)
    values[RUN] = track.run >= track.stuck_run
    residual = centred
    for lag in range(track.order):
        past = recent.value[(track.count - 2 - lag) % RECENT, index]
        residual -= track.ar[lag] * (past - track.centre)
    score = noise.normal_score(track, residual / track.noise)
    statistics.advance(track, score, 1 - 2 * (track.count & 1), values)


@inline
def _relapse(track: Track, values: NDArray[np.float32]) -> None:
    """Opens an episode, or keeps one standing."""
    if track.in_episode:
        wait = track.count - track.relapsed
        track.usual_wait += (wait - track.usual_wait) / 2
        track.pace = max(wait, track.pace * (1 - min(wait, 50) / 150))
    else:
        track.usual_wait = PACE[statistics.strongest(track, values)]
        track.in_episode, track.pace = True, max(track.usual_wait, LEAST_PACE)
        track.began, track.onset, track.next_look = track.count - 1, -1, 0
        track.best_evidence, track.direction, track.reversed = -np.inf, 0, False
    if (track.last_value - track.centre) * track.direction >= 0:
        track.against, track.against_from = 0, track.count
    else:
        track.against += 1
    track.relapsed, track.pending_until = track.count, 0
    if track.run == track.stuck_run or track.against == REVERSAL:
        track.next_look = 0


@inline
def _test(track: Track, index: int, recent: Recent, values: NDArray[np.float32]) -> None:
    if statistics.resonates(track, values, track.episode_cut if track.in_episode else track.cut):
        if track.count < track.pending_until and effect.matters(track, index, recent):
            _relapse(track, values)
        return
    if not track.min_effect or gauge.is_stuck(track) or effect.matters(track, index, recent):
        _relapse(track, values)
    elif track.order and not track.in_episode:
        # The filter shows a step in one reading, which is too few to tell its size.
        track.pending_until = track.count + PENDING
    if track.origin == GROWING:
        # The change began some time ago, and must not become part of normal.
        track.pooled = track.fitted
    statistics.forget(track)


@inline
def _rest(track: Track, centred: float, values: NDArray[np.float32]) -> None:
    """A sensor that reports on change repeats its value. Only its distance then says anything."""
    statistics.forget(track)
    for k in range(len(values)):
        values[k] = 0
    if abs(centred) > max(RESTING * track.sigma, effect.least(track) * track.sigma):
        _relapse(track, values)


@inline
def _is_over(track: Track, values: NDArray[np.float32]) -> bool:
    quiet, patience = track.count - track.relapsed, 16 + 1.5 * track.pace
    if quiet <= patience:
        return bool(track.reversed)
    return bool(quiet > 1.5 * patience or statistics.resonates(track, values, CALM))


@inline
def _is_look_due(track: Track, closely: bool) -> bool:
    """Whether it is time for a look, and the fault still seems to be there to look at."""
    quiet, young = track.count - track.relapsed, track.count - track.began < LONGEST // 2
    lively = quiet == 0 or (young and not track.faded and quiet <= 2 + 2.5 * track.usual_wait)
    if closely and quiet % CLOSELY == CLOSELY - 1:
        return True
    return bool(lively and track.count >= track.next_look)


@inline
def _mark(look: Any, points: Columns, position: int) -> None:
    """Begins a look. Unless it is then filled in, it says that the episode ends here."""
    look.position, look.track, look.ends, look.span = position, points.track[position], True, 0
    look.row, look.time = points.row[position], points.time[position]


@loop
def watch(
    tracks: Any,
    recent: Recent,
    pool: Pool,
    points: Columns,
    start: int,
    closely: bool,
    values: NDArray[np.float32],
    looks: Any,
    fits: Any,
) -> tuple[int, int, int]:
    """Takes points from `start` until they end, or `looks`, `fits` or the pool is full.

    `values` is room for each statistic. Returns the next position, and the numbers of looks and
    of fits that it wrote.
    """
    looked = fitted = 0
    for position in range(start, len(points.track)):
        index = points.track[position]
        if index < 0:
            continue
        if looked == len(looks) or fitted + 2 > len(fits):
            return position, looked, fitted
        if len(tracks) > CACHED and position + 2 < len(points.track):
            for offset in range(0, BUSY_BYTES, 64):
                prefetch(tracks[max(points.track[position + 2], 0)], offset)
        track, row, time = tracks[index], points.row[position], points.time[position]

        if np.isnan(points.value[position]):
            _mark(looks[looked], points, position)
            looked += track.in_episode
            statistics.forget(track)
            track.in_episode, track.last_value, track.last_time = False, np.nan, NO_TIME
            track.window_from, track.pending_until = track.count + track.order, 0
            continue

        value = min(max(points.value[position], -LARGEST), LARGEST)
        if track.collecting and baselines.is_ready(track, time):
            fitted += baselines.fit(track, index, pool, recent, position, fits[fitted])
        if track.collecting and not baselines.collect(track, pool, value, time):
            return position, looked, fitted
        track.last_time = time

        if gauge.is_fresh(track, value, row, time) and track.watched:
            centred = _remember(track, index, recent, value, row, time)
            if track.count > track.window_from and gauge.is_resting(track):
                _rest(track, centred, values)
            elif track.count > track.window_from:
                _measure(track, index, recent, centred, values)
                _test(track, index, recent, values)
            if track.in_episode and _is_over(track, values):
                calm_from = (track.relapsed + track.count) // 2
                track.window_from = track.against_from if track.reversed else calm_from
                track.in_episode = False
                _mark(looks[looked], points, position)
                looked += 1
            elif track.in_episode and _is_look_due(track, closely):
                _mark(looks[looked], points, position)
                look_at(track, index, recent, closely, looks[looked])
                looked += looks[looked].grown or closely

        if track.collecting and not track.in_episode and baselines.is_due(track):
            fitted += baselines.fit(track, index, pool, recent, position, fits[fitted])
    return len(points.track), looked, fitted
