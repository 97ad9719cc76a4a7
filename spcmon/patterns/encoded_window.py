"""A look at an episode: the record that the compiled loop writes, and Python's view of it."""

from collections.abc import Iterator
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from spcmon.art.bits import Words
from spcmon.patterns import encoding
from spcmon.patterns.causes import KINDS

SKETCH = 96  # readings kept to show a category's shape

# A track's naming state, which `naming.start` resets for each episode.
NAMING = np.dtype(
    [
        ("next_look", "i8"),  # the reading at which the window is next classified
        ("faded", "?"),  # at the last look, so the next waits for an abnormal reading
        ("named_fault", "?"),  # the episode has a site's own name, which is not a harmless one
        ("account", "i8"),  # the pattern that led at the last look that counted
        ("best_evidence", "f8"),
    ],
    align=True,
)

# One pattern's account of a window. `evidence` is the log of its Bayes factor against the
# baseline, `onset` an index into the window, and `size` in baseline standard deviations.
# `detail` is a trend's slope, a cycle's period or a spike's width. `row` and `time` are the
# onset's, and the row is -1 where the fault began before the window.
PATTERN_FIT = np.dtype(
    [
        ("evidence", "f8"),
        ("onset", "i8"),
        ("size", "f8"),
        ("detail", "f8"),
        ("row", "i8"),
        ("time", "i8"),
    ]
)


class EncodedWindow(NamedTuple):
    position: int  # of the point in its batch
    track: int
    row: int
    time: int
    span: int  # readings since the episode began
    leader: int
    age: int  # readings since the leader's onset
    value: float
    sigma: float
    interval: float
    rows_a_reading: float
    lowest: float
    highest: float
    accounts: bytes  # an PATTERN_FIT for each built-in pattern
    bits: bytes
    sketch: bytes
    ends: bool  # the episode is over, and nothing after `span` is filled in
    grown: bool  # the fault shows at least as clearly as at any earlier look
    relapsed: bool  # the normal template failed on this very point

    @property
    def words(self) -> Words:
        return np.frombuffer(self.bits, np.uint64).copy()

    @property
    def shape(self) -> tuple[float, ...]:
        """The latest readings since the leader's onset."""
        readings = np.frombuffer(self.sketch, np.float32)[: self.age]
        return tuple(round(value, 2) for value in readings.tolist())

    def account(self, pattern: int) -> tuple[Any, ...]:
        return _PATTERN_FIT.unpack_from(self.accounts, pattern * _PATTERN_FIT.size)


def _struct(record: Any) -> Struct:
    """The same layout with its arrays as bytes. It is read several times faster so."""
    fields = (record[name] for name in record.names)
    layout = "".join(f"{field.itemsize}s" if field.shape else field.char for field in fields)
    return Struct(layout + "x" * (record.itemsize - Struct(layout).size))


_ARRAYS = {
    "accounts": (PATTERN_FIT, KINDS),
    "bits": ("u8", encoding.WORDS),
    "sketch": ("f4", SKETCH),
}
ENCODED_WINDOW = np.dtype(
    [(name, _ARRAYS.get(name, kind)) for name, kind in EncodedWindow.__annotations__.items()],
    align=True,
)
_LOOK, _PATTERN_FIT = _struct(ENCODED_WINDOW), _struct(PATTERN_FIT)


def read(records: Any) -> Iterator[EncodedWindow]:
    return map(EncodedWindow._make, _LOOK.iter_unpack(records.view(np.uint8)))
