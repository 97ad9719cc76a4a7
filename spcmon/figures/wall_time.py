"""Times for Plotly, which knows no zones."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PROBES = 25  # moments of a span at which the zone is asked for its offset


@dataclass(frozen=True)
class TimeAxis:
    """Runs on the plant's clock as it is set at the end of a span, so no hour is drawn twice."""

    zone: tzinfo
    last: datetime
    changes: bool  # whether the clocks were changed within the span

    @classmethod
    def over(cls, start: int, end: int, zone: tzinfo) -> Self:
        probes = [
            (_EPOCH + timedelta(microseconds=at)).astimezone(zone)
            for at in (*np.linspace(start, end, _PROBES, endpoint=False).tolist(), int(end))
        ]
        return cls(zone, probes[-1], len({probe.utcoffset() for probe in probes}) > 1)

    @property
    def offset(self) -> str:
        """What makes a place on the axis an unambiguous ISO 8601 time."""
        return f"{self.last:%z}"

    @property
    def look(self) -> dict[str, Any]:
        """With nothing that makes Plotly measure the labels.

        It remembers each one's size at every place that it has been, and on a live chart they
        never stop moving.
        """
        words = f"The clocks changed in this span. The whole axis is in {self.last.tzname()}."
        title = {"text": words} if self.changes else {"standoff": None}
        unmeasured = {"automargin": False, "tickangle": 0, "ticklabeloverflow": "allow"}
        return {"type": "date", "title": title, "nticks": 8, **unmeasured}

    @property
    def room(self) -> int:
        """The margin that the labels and the title need."""
        return 72 if self.changes else 46

    def place(self, times: ArrayLike) -> list[str]:
        shifted = _stamps(times) + np.timedelta64(self.last.utcoffset() or timedelta())
        return list(np.datetime_as_string(shifted, "ms").tolist())

    def as_read(self, times: ArrayLike) -> list[str]:
        """What the plant's clocks showed at those times."""
        local = pd.DatetimeIndex(_stamps(times), tz="UTC").tz_convert(self.zone)
        return list(local.strftime("%Y-%m-%d %H:%M:%S %Z"))


def _stamps(times: ArrayLike) -> Any:
    return np.asarray(times, np.int64).astype("M8[us]")
