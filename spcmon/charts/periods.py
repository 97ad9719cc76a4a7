"""Periods go by the plant's clock, so that a day or a shift starts when the plant's does."""

from datetime import datetime, tzinfo

import numpy as np

from spcmon.records import NO_TIME, SECOND, Ints

_QUARTER = 900  # seconds; clocks change on the quarter hour
_FURTHEST = 200 * 365 * 96  # quarters from 1970, beyond which the offset is taken to stay


def wall_times(times: Ints, zone: tzinfo) -> Ints:
    """What the clocks showed, as if that were UTC."""
    each = (times // (_QUARTER * SECOND)).clip(0, _FURTHEST)
    quarters, back = np.unique(each, return_inverse=True)
    shown = (datetime.fromtimestamp(quarter * _QUARTER, zone) for quarter in quarters.tolist())
    offsets = np.array([moment.utcoffset() for moment in shown], "m8[us]").view(np.int64)
    return np.where(times == NO_TIME, NO_TIME, times + offsets[back])
