"""The state of a track, which is one channel while it makes one product.

Kernels see a track as a record with the fields below. `count` numbers its fresh readings, and
every other position here is such a count.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spcmon.compiled import inline, unsigned
from spcmon.patterns.encoded_window import NAMING
from spcmon.patterns.statistics import STATISTICS, SUMS, TONES
from spcmon.records import Floats, Ints

Track: TypeAlias = Any

MAX_ORDER = 16  # of the autoregressive model
KNOTS = 9  # of the map from residuals to normal scores
RECENT = 512  # readings kept, a power of two
LOOK_BACK = 128  # readings before an alarm in which its onset is sought

# Where a baseline comes from.
GROWING, FIRST, SPAN, GIVEN = range(4)
FIRST_BASELINE, FULL_BASELINE = 25, 500  # points in a growing baseline

LINE = 64  # bytes that the processor fetches at a time

# Whole vectors come first, so that none straddles two lines.
_EVERY_POINT = [
    ("real", "f4", (TONES,)),
    ("imaginary", "f4", (TONES,)),
    ("sums", "f4", (SUMS,)),
    ("cost", "f4", (SUMS,)),
    ("scale", "f4", (STATISTICS,)),
    ("distance", "f4"),  # of the latest reading from the centre, in variances
    ("head_start", "f4"),  # makes the budget fall on a whole step
    ("cut", "i2"),  # the normal template, as an index into TEMPLATES
    ("episode_cut", "i2"),
    ("collecting", "?"),
    ("watched", "?"),
    ("in_episode", "?"),
    ("bent", "?"),  # the residuals are not normal, so `knots` apply
    ("count", "i8"),
    ("pending_until", "i8"),  # a failure too small for an alarm is weighed again until then
    ("window_from", "i8"),  # no window reaches further back
    ("last_value", "f8"),
    ("last_time", "i8"),
    ("long_wait", "i8"),  # between points: so long that `interval` may be wrong
    ("run", "i8"),  # of equal values
    ("run_row", "i8"),
    ("run_time", "i8"),
    ("stuck_run", "i8"),
    ("resolution", "f8"),  # the step of a coarse gauge, or 0
    ("centre", "f8"),
    ("sigma", "f8"),  # with the spread of a coarse gauge's step in it
    ("noise", "f8"),  # the residuals' standard deviation, in the channel's units
    ("order", "i2"),
    ("long_waits", "i2"),  # in a row
    ("knots", "f4", (KNOTS,)),
    ("slopes", "f4", (KNOTS - 1,)),  # from each knot to the next
    ("tail_slope", "f4", (2,)),
    ("tail_bend", "f4", (2,)),
    ("ar", "f8", (MAX_ORDER,)),
]
_SETTINGS = [
    ("origin", "i8"),
    ("wanted", "i8"),  # points in the whole baseline
    ("span_start", "i8"),
    ("span_end", "i8"),
    ("budget_points", "f8"),  # or 0, where the budget is a time
    ("budget_time", "f8"),
    ("least_budget", "f8"),
    ("min_effect", "f8"),
    ("effect_in_units", "?"),
    ("on_change", "?"),
]
_BASELINE = [
    ("pool_start", "i8"),
    ("pool_room", "i8"),
    ("pooled", "i8"),
    ("fitted", "i8"),  # pooled points that the present baseline was made from
    ("version", "i8"),
    ("refused", "?"),  # it has been reported that the values are all equal
    ("started", "?"),  # a run of equal values at the start has been dropped
    ("on_trial", "?"),  # a longer stretch is being pooled, which may replace the first
    ("hold", "i8"),  # a repeated value is a fresh reading once in so many points
    ("plain_sigma", "f8"),
    ("outliers", "i8"),
    ("readings", "f8"),  # fresh ones in the baseline
    ("wander", "f8"),  # slow movement that the filter misses, in normal scores
    ("run_scale", "f8"),  # of the lengths of runs of equal values
    ("widening", "f4", (SUMS + TONES,)),  # of each statistic's limit, to admit the baseline
    ("interval", "f8"),  # between points, or 0
    ("long_waits_from", "i8"),
    ("readings_a_point", "f8"),
]
_EPISODE = [
    ("began", "i8"),
    ("onset", "i8"),  # as `naming` estimates it, or -1 before the first look
    ("relapsed", "i8"),  # when the normal template last failed
    ("pace", "f8"),  # the longest recent wait for that
    ("usual_wait", "f8"),
    ("direction", "i8"),  # of a shift or trend: 1 up, -1 down; otherwise 0
    ("against", "i8"),  # relapses in a row on the other side of the centre
    ("against_from", "i8"),
    ("reversed", "?"),  # those are another fault
    ("naming", NAMING),
]
_FIELDS = [*_EVERY_POINT, *_SETTINGS, *_BASELINE, *_EPISODE]
# An odd number of lines, so that the tracks' busy parts spread over the whole cache.
_SPARE = (LINE - np.dtype(_FIELDS, align=True).itemsize) % (2 * LINE)
TRACK = np.dtype([*_FIELDS, ("spare", "u1", (_SPARE,))], align=True)
BUSY_BYTES = int(TRACK.fields["ar"][1]) + 8  # type: ignore[index]

# `row` is the low bits, which with the present row give the whole.
READING = np.dtype([("value", "f8"), ("time", "i8"), ("row", "u4")])
Recent: TypeAlias = Any  # a track's latest RECENT readings, each at `slot(count)`


@inline
def slot(count: int) -> Any:
    return unsigned(count & (RECENT - 1))


class Pool(NamedTuple):
    """The points of baselines that are still being collected. Each track has a stretch of it."""

    value: Floats
    wait: NDArray[np.float32]  # since the point before, or NaN
    used: Ints  # one number: where the free part begins
