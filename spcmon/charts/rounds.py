"""Lines up the samples of a group's channels into rounds, with one value from each."""

import numpy as np

from spcmon.charts.subgroups import Records
from spcmon.compiled import inline, kernel
from spcmon.records import NO_TIME, Floats, Ints

LATEST = np.dtype(
    [
        ("value", "<f8"),
        ("row", "<i8"),
        ("moment", "<f8"),  # its latest time, or its row where there are no times
        ("step", "<f8"),
        ("pace", "<f8"),  # the shorter of its last two steps, so that one lost sample is no pace
        ("unused", "<i8"),  # 1 until its latest value has been in a round
    ]
)


def latest(count: int) -> Records:
    """A row for each channel, of what it last gave."""
    table = np.zeros(count, LATEST)
    table["moment"] = np.nan
    table["step"] = table["pace"] = np.inf
    return table


@inline
def _belong_together(table: Records) -> bool:
    """Whether the values lie within one step of the slowest channel, so that none is left over."""
    first, last, slowest = np.inf, -np.inf, 0.0
    for channel in table:
        first, last = min(first, channel.moment), max(last, channel.moment)
        slowest = max(slowest, channel.pace if channel.pace < np.inf else 0.0)
    return last == first or last - first < slowest


@kernel
def _line_up(
    table: Records,
    positions: Ints,
    columns: Ints,
    rows: Ints,
    times: Ints,
    values: Floats,
    ends: Ints,
    end_times: Ints,
    round_rows: Ints,
    round_values: Floats,
) -> int:
    made = waiting = 0
    for channel in table:
        waiting += channel.unused
    for number, at in enumerate(positions):
        channel = table[columns[number]]
        moment = float(rows[at] if times[at] == NO_TIME else times[at])
        if moment > channel.moment:
            step = moment - channel.moment
            channel.pace, channel.step = min(step, channel.step), step
        waiting += 1 - channel.unused
        channel.value, channel.row, channel.moment, channel.unused = values[at], rows[at], moment, 1
        if waiting == len(table) and _belong_together(table):
            for column in range(len(table)):
                round_rows[made, column] = table[column].row
                round_values[made, column] = table[column].value
                table[column].unused = 0
            ends[made], end_times[made], waiting = at, times[at], 0
            made += 1
    return made


def line_up(
    table: Records, positions: Ints, columns: Ints, rows: Ints, times: Ints, values: Floats
) -> tuple[Ints, Ints, Ints, Floats]:
    """Takes the samples at `positions`, whose places in the group are `columns`.

    For each round that they complete, it gives the position and the time of the sample that did
    so, and each channel's row and value.
    """
    shape = len(columns) // len(table) + 1, len(table)
    ends, end_times = np.empty(shape[0], np.int64), np.empty(shape[0], np.int64)
    found_rows, found = np.empty(shape, np.int64), np.empty(shape)
    made = _line_up(
        table, positions, columns, rows, times, values, ends, end_times, found_rows, found
    )
    return ends[:made], end_times[:made], found_rows[:made], found[:made]
