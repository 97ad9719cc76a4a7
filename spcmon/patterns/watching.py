"""The loop over points: condition, window, binarise, and test against the normal template.

A window that fails vigilance opens an episode and empties the windows. The episode stands for as
long as they keep failing again, at the pace that the fault has shown, and is looked at now and
then. So a fault of any size clears soon after it has gone.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spcmon.compiled import inline, loop, prefetch
from spcmon.patterns import baselines, gauge, noise, statistics
from spcmon.patterns.looks import LONGEST, look_at
from spcmon.patterns.statistics import DISTANCE, PACE, RUN, STATISTICS
from spcmon.patterns.tracks import BUSY_BYTES, GROWING, RECENT, Pool, Recent, Track
from spcmon.records import NO_TIME, Floats, Indexes, Ints

CALM = 3  # an episode ends only while no evidence is building up beyond this step
CACHED = 200  # tracks that stay in the processor's cache
LEAST_PACE = 16.0
LARGEST = 1e6  # readings are clipped to so many standard deviations, to keep sums finite


class Columns(NamedTuple):
    track: Indexes
    row: Ints
    time: Ints
    value: Floats


@inline
def _is_worth_an_alarm(track: Track, index: int, recent: Recent) -> bool:
    """Whether the latest readings, over any of several spans, show a change of `min_effect`.

    The effect is the root mean square that the fault adds, which for a shift is its distance
    from the centre, or the share of the spread that it takes away. An estimate must reach
    `min_effect`, and be surely not far below it.
    """
    least = track.min_effect / (track.sigma if track.effect_in_units else 1.0)
    since = track.relapsed if track.in_episode else track.window_from
    total = squares = 0.0
    span = 1
    for points in range(1, min(track.count - since, LONGEST // 2) + 1):
        z = (recent.value[(track.count - points) % RECENT, index] - track.centre) / track.sigma
        total, squares = total + z, squares + z * z
        if points < span and points < track.count - since:
            continue
        span += 1 + span // 2
        doubt = (2.5 if track.in_episode else 4.0) / np.sqrt(points)
        enough = (0.8 if track.in_episode else 1.0) * least
        level, rms = abs(total) / points, np.sqrt(squares / points)
        if (
            level >= max(enough, 0.6 * least + doubt)
            or rms >= max(np.hypot(1, enough), np.hypot(1, 0.6 * least) + doubt)
            or 1 - rms >= max(enough, 0.6 * least + doubt * rms)
        ):
            return True
    return False


@inline
def _relapse(track: Track, values: NDArray[np.float32]) -> None:
    """Opens an episode, or keeps one standing."""
    if track.in_episode:
        wait = track.count - track.relapsed
        track.usual_wait += (wait - track.usual_wait) / 2
        track.pace = max(wait, track.pace * (1 - min(wait, 50) / 150))
    else:
        strongest = 0
        for k in range(STATISTICS):
            if statistics.evidence(track, values, k) > statistics.evidence(
                track, values, strongest
            ):
                strongest = k
        track.in_episode, track.pace = True, max(PACE[strongest], LEAST_PACE)
        track.usual_wait = PACE[strongest]
        track.began, track.onset, track.next_look = track.count - 1, -1, 0
        track.best_evidence = -np.inf
        if track.origin == GROWING:
            # The fault began some time ago, and must not become part of normal.
            track.pooled = track.fitted
    track.relapsed = track.count
    if track.run == track.stuck_run:
        track.next_look = 0


@inline
def _patience(track: Track) -> float:
    return float(16 + 1.5 * track.pace)


@inline
def _is_lively(track: Track, quiet: int) -> bool:
    """Whether the fault still seems to be there, so that a look could tell more of it."""
    young = track.count - track.began < LONGEST // 2
    return bool(quiet == 0 or (young and quiet <= 2 + 2.5 * track.usual_wait))


@inline
def _stamp(look: Any, position: int, index: int, row: int, time: int) -> None:
    look.position, look.track, look.row, look.time, look.ends = position, index, row, time, True
    look.span = 0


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

    `values` is room for each statistic. Returns the next position, and the numbers of looks and of fits that it wrote.
    """
    looked = fitted = 0
    for position in range(start, len(points.track)):
        index = points.track[position]
        if index < 0:
            continue
        if looked == len(looks) or fitted + 2 > len(fits):
            return position, looked, fitted
        track = tracks[index]
        if len(tracks) > CACHED and position + 2 < len(points.track):
            for offset in range(0, BUSY_BYTES, 64):
                prefetch(tracks[max(points.track[position + 2], 0)], offset)
        value, row, time = points.value[position], points.row[position], points.time[position]

        if value != value:
            if track.in_episode:
                _stamp(looks[looked], position, index, row, time)
                looked += 1
            statistics.forget(track)
            track.in_episode, track.last_value, track.last_time = False, np.nan, NO_TIME
            track.window_from = track.count + track.order
            continue

        if track.collecting and baselines.is_ready(track, time):
            fitted += baselines.fit(track, index, pool, recent, position, fits[fitted])
        if track.collecting and not baselines.collect(track, pool, value, time):
            return position, looked, fitted
        track.last_time = time

        if gauge.is_fresh(track, value, row, time) and track.watched:
            slot = track.count % RECENT
            reach = LARGEST * track.sigma
            centred = min(max(value - track.centre, -reach), reach)
            if track.resolution:
                centred += track.resolution * gauge.dither(track.count)
            recent.value[slot, index] = track.centre + centred
            recent.row[slot, index], recent.time[slot, index] = row, time
            residual = centred
            for lag in range(track.order):
                residual -= track.ar[lag] * (
                    recent.value[(track.count - 1 - lag) % RECENT, index] - track.centre
                )
            track.count += 1
            if track.count > track.window_from:
                score = noise.normal_score(track, residual / track.noise)
                statistics.advance(track, score, 1 - 2 * (track.count & 1), values)
                values[DISTANCE] = min((centred / track.sigma) ** 2, LARGEST)
                values[RUN] = track.run >= track.stuck_run

                cut = track.episode_cut if track.in_episode else track.cut
                if not statistics.resonates(track, values, cut):
                    if (
                        not track.min_effect
                        or gauge.is_stuck(track)
                        or _is_worth_an_alarm(track, index, recent)
                    ):
                        _relapse(track, values)
                    elif track.origin == GROWING:
                        track.pooled = track.fitted
                    statistics.forget(track)

                if track.in_episode:
                    quiet = track.count - track.relapsed
                    if quiet > _patience(track) and (
                        statistics.resonates(track, values, CALM) or quiet > 1.5 * _patience(track)
                    ):
                        track.in_episode, track.window_from = False, track.relapsed + quiet // 2
                        _stamp(looks[looked], position, index, row, time)
                        looked += 1
                    elif track.count >= track.next_look and (closely or _is_lively(track, quiet)):
                        _stamp(looks[looked], position, index, row, time)
                        looks[looked].relapsed = quiet == 0
                        look_at(track, index, recent, closely, looks[looked])
                        looked += looks[looked].grown or closely

        if track.collecting and not track.in_episode and baselines.is_due(track):
            fitted += baselines.fit(track, index, pool, recent, position, fits[fitted])
    return len(points.track), looked, fitted
