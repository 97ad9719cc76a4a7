"""The compiled loop that admits samples: their order, their quality, and the points they make.

It runs until something rare happens, such as a new channel or the start of a fault, and then
hands back to Python, which finds the state exactly as that sample left it.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spcmon.compiled import inline, kernel, loop, unsigned
from spcmon.patterns.recogniser import Points
from spcmon.records import HOUR, NO_TIME, SECOND, Flags, Floats, Indexes, Ints

# Its size is a multiple of 8: padding would be saved with whatever it happened to hold.
ROW = np.dtype(
    [
        # From the settings and the tags.
        ("valid_low", "<f8"),
        ("valid_high", "<f8"),
        ("spec_low", "<f8"),
        ("spec_high", "<f8"),
        ("stale_after", "<f8"),  # 0 to learn it
        ("period", "<i8"),  # of resampling, or 0
        ("settled_at", "<i8"),
        # Order and pace.
        ("rows", "<i8"),
        ("time", "<i8"),  # of the latest sample
        ("value", "<f8"),
        ("interval", "<f8"),  # the usual step between timestamps
        ("longest", "<f8"),  # the longest recent one
        ("before_leap", "<i8"),  # the last timestamp before an unusually long step
        ("heard", "<i8"),  # the clock when the latest sample came
        ("pause", "<f8"),  # the longest recent wait for a sample
        # Faults.
        ("bad_row", "<i8"),  # the count of rows when the latest was not usable
        ("worst", "<f8"),  # the value furthest out of specification in this episode
        ("reading", "<f8"),  # a tag's, with text as a number that stands for it
        # The resampling period that is being filled.
        ("bucket", "<i8"),
        ("bucket_sum", "<f8"),
        ("bucket_row", "<i8"),
        ("bucket_time", "<i8"),
        ("bucket_size", "<i4"),
        ("track", "<i4"),  # -1 while the channel is not watched
        ("source", "<i4"),  # -1 until it is heard
        ("clear_after", "<i4"),
        ("bad", "<i4"),  # good samples still needed to end the episode of bad data
        ("outside", "<i4"),  # and samples within specification
        ("relapses", "<i4"),  # episodes of bad data in quick succession
        ("side", "i1"),  # of the specification: 1 above, -1 below
        ("doubt", "i1"),  # samples for which the latest leap may yet prove a wrong timestamp
        ("ahead", "i1"),  # timestamps from the future in a row
        ("repeats", "i1"),  # of a tag's reading in a row, up to PERIODIC
        ("grace", "i1"),  # samples that may yet come before a missing tag is a fault
        ("stale", "i1"),
        ("is_tag", "?"),
        ("on_change", "?"),
        ("stopped", "?"),
        ("settling", "?"),
        ("fed", "?"),  # the track has had a point since its last break
        ("spare", "?"),
    ],
    align=True,
)
Table: TypeAlias = NDArray[np.void]
Row: TypeAlias = Any  # one record of a Table

# In place of a channel's index.
UNSEEN = -1
# In place of a sample's row, and the first two in place of a channel's index too.
IGNORED, TOO_MANY, LATE, DUPLICATE, FUTURE = -2, -3, -4, -5, -6
# How far a source's timestamps are checked.
AS_RECORDED, UNREPEATING, MAY_REPEAT = 0, 1, 2
# Why the loop handed back.
FINISHED, NEW_CHANNEL, REVIEW, FULL = 0, 1, 2, 3

CLOCK_SKEW = 300 * SECOND  # a timestamp may be this far ahead of the clock
FIRST_SKEW = 86_400 * SECOND  # and this far, until the channel's pace is known
NEW_CLOCK = 3  # so many timestamps from the future in a row are a clock that was set
LEAST_GAP = 600 * SECOND  # no shorter gap breaks a window
LEAST_SILENCE = 30 * SECOND
FIRST_SILENCE = 900 * SECOND  # until the channel's pace is known
RELAPSE = 50  # bad data that returns within so many off-delays is a relapse
MOST_RELAPSES = 8  # each after the first doubles the off-delay
PERIODIC = 10  # a tag that repeats its reading this often does not report only on change


@kernel
def patience(row: Row) -> float:
    """How long a channel may be silent before it is stale."""
    if row.stale_after > 0:
        return float(row.stale_after)
    if row.on_change or (row.is_tag and row.rows > 0 and row.repeats < PERIODIC):
        return np.inf
    if row.rows < 2:
        return float(FIRST_SILENCE)
    return float(max(LEAST_SILENCE, 5 * row.interval, 2 * row.pause))


@inline
def _summer_time_ends(row: Row, time: int) -> bool:
    """Whether local times in no stated zone step from the end of an hour back to its start."""
    slack = 2 * row.interval
    return bool(time % HOUR < slack <= HOUR / 2 and HOUR - slack < row.time - time < HOUR)


@inline
def _refusal(row: Row, time: int, value: float, clock: int, checks: int) -> int:
    """Why a sample is turned away for its timestamp, or 0."""
    if clock != NO_TIME and time > clock + CLOCK_SKEW:
        skew = max(CLOCK_SKEW, 10 * row.interval) if row.interval > 0 else FIRST_SKEW
        if time - max(clock, row.time) > skew and row.ahead < NEW_CLOCK - 1:
            row.ahead += 1
            return FUTURE
    row.ahead = 0
    if time > row.time:
        return 0
    if time == row.time:
        same = value == row.value or (value != value and row.value != row.value)
        return DUPLICATE if same and checks == MAY_REPEAT else 0
    # An earlier timestamp is late, unless it is the latest one that was wrong.
    leap_was_wrong = row.doubt > 0 and time > row.before_leap
    clock_was_fast = clock != NO_TIME and abs(time - clock) <= CLOCK_SKEW < row.time - clock
    return 0 if leap_was_wrong or clock_was_fast or _summer_time_ends(row, time) else LATE


@inline
def _follows_gap(row: Row, time: int) -> bool:
    """Learns the channel's pace, and says whether this step is far beyond it."""
    if time == NO_TIME or time == row.time:
        return False
    if row.time == NO_TIME:
        row.before_leap, row.doubt = NO_TIME, 1
        return False
    step = float(time - row.time)
    if time < row.time:
        row.doubt, row.longest = 0, 0.0
        if row.rows <= 2:  # all that it knew of the pace was wrong
            row.interval = 0.0
        return False
    if step > 3 * row.interval:
        row.before_leap, row.doubt = row.time, NEW_CLOCK
    elif row.doubt > 0:
        row.doubt -= 1
    gap = step > LEAST_GAP and row.interval > 0 and step > max(50 * row.interval, 2 * row.longest)
    if row.interval > 0:
        row.interval += (min(step, 8 * row.interval) - row.interval) / 16
    else:
        row.interval = step
    row.longest = max(step, row.longest * 0.998)
    return bool(gap and not row.on_change)


@inline
def _hear(row: Row, clock: int, listening_since: int) -> None:
    """Learns how long the channel pauses. One outage can only double its patience."""
    if clock == row.heard:
        return
    if row.rows > 1 and row.heard != NO_TIME:
        waited = clock - max(row.heard, listening_since)
        row.pause = max(row.pause * 0.99, min(waited, patience(row)))
    row.heard = clock


@inline
def _tag_changes(row: Row, reading: float, good: bool) -> bool:
    if good and reading != reading:
        return False  # an empty cell is no news
    if not good:
        reading = np.inf
    if reading != row.reading:
        row.reading = reading
        if row.repeats < PERIODIC:
            row.repeats = 0
        return True
    row.repeats = min(row.repeats + 1, PERIODIC)
    return False


@inline
def _off_delay(row: Row) -> int:
    return int(row.clear_after << max(row.relapses - 1, 0))


@inline
def _quality_changes(row: Row, usable: bool) -> bool:
    """Bad data that keeps coming back takes ever longer to clear, so that it does not chatter."""
    if not usable:
        begins = bool(row.bad == 0)
        if begins:
            soon = row.bad_row > 0 and row.rows - row.bad_row < RELAPSE * _off_delay(row)
            row.relapses = min(row.relapses + 1, MOST_RELAPSES) if soon else 0
        row.bad, row.bad_row = _off_delay(row), row.rows
        return begins
    if row.bad > 0:
        row.bad -= 1
        return bool(row.bad == 0)
    return False


@inline
def _conformity_changes(row: Row, value: float) -> bool:
    side = 1 if value > row.spec_high else -1 if value < row.spec_low else 0
    if side != 0:
        begins = bool(side != row.side)
        if begins or side * value > side * row.worst:
            row.worst = value
        row.side, row.outside = side, row.clear_after
        return begins
    if row.outside > 0:
        row.outside -= 1
        if row.outside == 0:
            row.side = 0
            return True
    return False


@inline
def _hold_changes(row: Row, time: int) -> bool:
    if row.settling and (time >= row.settled_at or time == NO_TIME):
        row.settling = False
        return True
    if row.grace > 0:
        row.grace -= 1
        return bool(row.grace == 0)
    return False


@loop
def admit(
    table: Table,
    lookup: Indexes,
    channels: Indexes,
    times: Ints,
    values: Floats,
    goods: Flags,
    rows: Ints,
    usable: Flags,
    points: Points,
    start: int,
    end: int,
    count: int,
    source: int,
    checks: int,
    clock: int,
    listening_since: int,
) -> tuple[int, int, int]:
    """Fills `rows` and `usable` from `start` to `end`, and adds to the `count` points so far.

    Returns why it handed back, at which sample, and the new count. After REVIEW that sample is
    done; after NEW_CHANNEL and FULL it is not.
    """
    for position in range(start, end):
        at = unsigned(position)
        index = lookup[unsigned(channels[at])]
        if index == UNSEEN:
            return NEW_CHANNEL, position, count
        if index < 0:
            rows[at] = index
            continue
        if count + 2 > len(points.value):
            return FULL, position, count
        row, time, value = table[unsigned(index)], times[at], values[at]
        if checks != AS_RECORDED and time != NO_TIME:
            refusal = _refusal(row, time, value, clock, checks)
            if refusal != 0:
                rows[at] = refusal
                continue

        if _follows_gap(row, time) and row.fed:
            count = _add(points, count, row.track, row.rows - 1, row.time, np.nan)
            row.fed, row.bucket_size = False, 0
        _hear(row, clock, listening_since)
        review = row.stale != 0 or row.source != source
        row.stale, row.source, row.value = 0, source, value
        if time != NO_TIME:
            row.time = time
        number = rows[at] = row.rows
        row.rows += 1

        good = usable[at] = goods[at] and row.valid_low <= value <= row.valid_high
        if row.is_tag:
            review |= _tag_changes(row, value, goods[at])
        elif not row.stopped:
            review |= _hold_changes(row, time)
            review |= _quality_changes(row, good)
            if good:
                review |= _conformity_changes(row, value)

        if good and row.track >= 0 and not row.settling:
            ready = True
            if row.period > 0 and time != NO_TIME:
                ready, number, time, value = _resample(row, number, time, value)
            if ready:
                count = _add(points, count, row.track, number, time, value)
                row.fed = True
        if review:
            return REVIEW, position, count
    return FINISHED, end, count


@inline
def _resample(row: Row, number: int, time: int, value: float) -> tuple[bool, int, int, float]:
    """Whether this sample opens a new period, and the last row, time and mean of the old one."""
    bucket = time // row.period
    closes = row.bucket_size > 0 and bucket != row.bucket
    closed = closes, row.bucket_row, row.bucket_time, row.bucket_sum / max(row.bucket_size, 1)
    if closes or row.bucket_size == 0:
        row.bucket, row.bucket_sum, row.bucket_size = bucket, 0.0, 0
    row.bucket_sum += value
    row.bucket_size += 1
    row.bucket_row, row.bucket_time = number, time
    return closed


@inline
def _add(points: Points, count: int, track: int, row: int, time: int, value: float) -> int:
    at = unsigned(count)
    points.track[at], points.row[at], points.time[at], points.value[at] = track, row, time, value
    return count + 1
