"""Lines up the samples of a group's sensors into rounds, with one value from each."""

import numpy as np

from spcmon.charts.subgroups import Records
from spcmon.compiled import inline, kernel
from spcmon.records import NO_TIME, Floats, Ints

SENSOR = np.dtype(
    [
        ("value", "<f8"),
        ("row", "<i8"),
        ("moment", "<f8"),  # its latest time, or its row where there are no times
        ("step", "<f8"),
        ("pace", "<f8"),  # the shorter of its last two steps, so that one lost sample is no pace
        ("unused", "<i8"),  # 1 until its latest value has been in a round
    ]
)


def sensors(count: int) -> Records:
    table = np.zeros(count, SENSOR)
    table["moment"] = np.nan
    table["step"] = table["pace"] = np.inf
    return table


@inline
def _belong_together(table: Records) -> bool:
    """Whether the values lie within one step of the slowest sensor, so that none is left over."""
    first, last, slowest = np.inf, -np.inf, 0.0
    for sensor in table:
        first, last = min(first, sensor.moment), max(last, sensor.moment)
        slowest = max(slowest, sensor.pace if sensor.pace < np.inf else 0.0)
    return last == first or last - first < slowest


@kernel
def _line_up(
    table: Records,
    columns: Ints,
    rows: Ints,
    times: Ints,
    values: Floats,
    ends: Ints,
    round_rows: Ints,
    round_values: Floats,
) -> int:
    made = waiting = 0
    for sensor in table:
        waiting += sensor.unused
    for at in range(len(columns)):
        sensor = table[columns[at]]
        moment = float(rows[at] if times[at] == NO_TIME else times[at])
        if moment > sensor.moment:
            step = moment - sensor.moment
            sensor.pace, sensor.step = min(step, sensor.step), step
        waiting += 1 - sensor.unused
        sensor.value, sensor.row, sensor.moment, sensor.unused = values[at], rows[at], moment, 1
        if waiting == len(table) and _belong_together(table):
            for column in range(len(table)):
                round_rows[made, column] = table[column].row
                round_values[made, column] = table[column].value
                table[column].unused = 0
            ends[made], waiting = at, 0
            made += 1
    return made


def line_up(
    table: Records, columns: Ints, rows: Ints, times: Ints, values: Floats
) -> tuple[Ints, Ints, Floats]:
    """For each round that these samples complete: which did so, and each sensor's row and value."""
    most = len(columns) // len(table) + 1
    ends, found_rows = np.empty(most, np.int64), np.empty((most, len(table)), np.int64)
    found = np.empty((most, len(table)))
    made = _line_up(table, columns, rows, times, values, ends, found_rows, found)
    return ends[:made], found_rows[:made], found[:made]
