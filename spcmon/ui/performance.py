"""How well the alarm system serves its operators, by the measures of ISA-18.2."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spcmon.records import Ints
from spcmon.ui.clock import DAY, MINUTE

INTERVAL = 10 * MINUTE
FLOOD_BEGINS, FLOOD_ENDS = 10, 5  # above, and then below, so many alarms in an interval
CHATTER = 3  # annunciations in a minute
STALE = DAY

Point = tuple[str, str]  # a channel and a detector


@dataclass(frozen=True)
class Performance:
    starts: Ints  # of the intervals
    counts: Ints
    floods: int
    chattering: list[Point]
    most_frequent: list[tuple[Point, int]]

    @property
    def total(self) -> int:
        return int(self.counts.sum())


def measure(annunciations: Sequence[tuple[int, Point]], start: int, end: int) -> Performance:
    """Of the annunciations from `start` to `end`, in intervals that follow the clock."""
    inside = sorted((time, point) for time, point in annunciations if start <= time <= end)
    starts = np.arange(start // INTERVAL, end // INTERVAL + 1) * INTERVAL
    times = np.array([time for time, _ in inside], np.int64)
    counts = np.bincount((times - starts[0]) // INTERVAL, minlength=len(starts))
    by_point: dict[Point, list[int]] = defaultdict(list)
    for time, point in inside:
        by_point[point].append(time)
    chattering = [
        point
        for point, own in by_point.items()
        if any(last - first <= MINUTE for first, last in zip(own, own[CHATTER - 1 :], strict=False))
    ]
    most_frequent = Counter(point for _, point in inside).most_common(10)
    return Performance(starts, counts, _floods(counts), chattering, most_frequent)


def _floods(counts: Ints) -> int:
    floods, flooding = 0, False
    for count in counts.tolist():
        floods += not flooding and count > FLOOD_BEGINS
        flooding = count >= FLOOD_ENDS if flooding else count > FLOOD_BEGINS
    return floods
