"""Whether the rows of a file run forwards in time, backwards, or neither."""

from dataclasses import dataclass

import numpy as np

from spcmon.records import NO_TIME, Ints
from spcmon.tables.dates import DAY, HOUR


@dataclass
class Order:
    """Of the times seen so far. On a wall clock, the autumn step back is not out of order."""

    wall_clock: bool
    earliest: int = NO_TIME
    latest: int = NO_TIME
    first: int = NO_TIME
    last: int = NO_TIME
    rises: int = 0
    falls: int = 0
    autumn_rises: int = 0  # as a file with the newest row first shows that step
    autumn_falls: int = 0

    def add(self, time: Ints) -> None:
        if self.last == NO_TIME:
            self.earliest = self.first = self.last = int(time[0])
        self.earliest = min(self.earliest, int(time.min()))
        self.latest = max(self.latest, int(time.max()))
        before = np.append(self.last, time[:-1])
        rising, falling = time > before, time < before
        self.rises += int(rising.sum())
        self.falls += int(falling.sum())
        if self.wall_clock and self.rises and self.falls:
            self.autumn_falls += _clock_changes(before, time)
            self.autumn_rises += _clock_changes(time, before)
        self.last = int(time[-1])

    def absorb(self, later: "Order") -> None:
        """Goes on with the rows that follow in the same file."""
        if later.last == NO_TIME:
            return
        self.rises += later.rises
        self.falls += later.falls
        self.autumn_rises += later.autumn_rises
        self.autumn_falls += later.autumn_falls
        self.add(np.array([later.first]))
        self.earliest = min(self.earliest, later.earliest)
        self.latest, self.last = max(self.latest, later.latest), later.last

    @property
    def forwards(self) -> bool:
        return self.falls == self.autumn_falls and (self.rises >= self.falls)

    @property
    def backwards(self) -> bool:
        return not self.forwards and self.rises == self.autumn_rises

    @property
    def clock_changes(self) -> int:
        return self.autumn_falls if self.rises >= self.falls else self.autumn_rises


def _clock_changes(before: Ints, after: Ints) -> int:
    """Steps from late in an hour to early in it, in the small hours of a Sunday in autumn."""
    far_back = before - after >= HOUR // 2
    before, after = before[far_back], after[far_back]
    month = after.astype("M8[us]").astype("M8[M]").astype(int) % 12 + 1
    sunday = (after // DAY) % 7 == 3
    same_hour = (before - 1) // HOUR == after // HOUR
    return int(np.sum(sunday & same_hour & (after % DAY < 4 * HOUR) & np.isin(month, (4, 10, 11))))
