"""The records of naming: a track's state, and what the compiled loop reports of each look."""

from collections.abc import Iterator
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from spcmon.art.bits import Words
from spcmon.patterns import encoding

SKETCH = 96  # readings kept to show a category's shape

# A track's naming state, which `naming.start` resets for each episode. Positions count readings.
NAMING = np.dtype(
    [
        ("first", "i8"),  # no window reaches further back
        ("opened", "i8"),  # the first abnormal reading, which no onset is later than
        ("onset", "i8"),  # at the last look, or -1 before the first
        ("looked", "i8"),  # when the last look was taken
        ("next_look", "i8"),
        ("held_until", "i8"),  # the episode may be harmless, and raises no alarm before this
        ("harmless", "i8"),  # the age up to which the harmless template of the last look applies
        ("pattern", "i8"),  # the built-in one that resonated at the last look, or -1
        ("memory", "f8"),  # the normal correlation between one reading and the next
        ("noise", "f8"),  # what that correlation leaves, in standard deviations
        # The test for the fault's end: the fault's latest level and variance, and the evidence.
        ("level", "f8"),
        ("variance", "f8"),
        ("ended", "f8"),
        ("previous", "f8"),  # the reading before, in standard deviations from the centre
        ("dropped", "?"),  # a shift or trend has fallen back abruptly, perhaps beyond the centre
        ("filtered", "?"),  # the test reads residuals
        ("alarmed", "?"),
        ("settled", "?"),  # the name is final
        ("excused", "?"),  # the episode raises no alarm unless it shows itself to be a fault
        ("dormant", "?"),  # a harmless pattern has stopped, and nothing abnormal has followed
        ("named_fault", "?"),  # the episode has a site's own name, which is not a harmless one
    ],
    align=True,
)

# The shapes that are fitted to every window.
STEP, RAMP, WAVE, ALTERNATION, SCATTER, TWO_LEVELS, IMPULSE, RUN = range(8)
SHAPES = 8

# One shape's fit. `size` is in standard deviations, and `detail` is a ramp's slope or a wave's
# period. `onset` is an index into the window, and `row` and `time` are that reading's.
PATTERN_FIT = np.dtype(
    [("onset", "i8"), ("size", "f8"), ("detail", "f8"), ("row", "i8"), ("time", "i8")]
)

# What a look means for the episode's alarm.
ALARM = 0  # raise it, or rename it
HOLD = 1  # it may be harmless; raise it if it ends or is released
RELEASE = 2  # raise it by the look that was held; nothing after `outcome` is filled in
HARMLESS = 3  # raise none, and clear one that stands


class EncodedWindow(NamedTuple):
    """One look at an episode: its window's code, and what the search made of it."""

    position: int  # of the point in its batch
    track: int
    row: int
    time: int
    span: int  # readings since the episode began
    outcome: int
    built_in: int  # the best built-in template that resonates, as a row of the network, or -1
    second: int  # another built-in pattern that comes close to it, or -1
    named: int  # the best template of a category that the site has named, or -1
    match: float  # of the named template if there is one, and otherwise of the built-in one
    age: int  # readings since the onset
    value: float
    sigma: float
    interval: float
    rows_a_reading: float
    lowest: float
    highest: float
    fits: bytes  # a PATTERN_FIT for each shape
    bits: bytes
    sketch: bytes
    is_local: bool  # the centre is the level just before the fault, and not that of a baseline
    ends: bool  # the episode is over, and nothing after `span` is filled in

    @property
    def words(self) -> Words:
        return np.frombuffer(self.bits, np.uint64).copy()

    @property
    def shape(self) -> tuple[float, ...]:
        """The latest readings since the onset."""
        readings = np.frombuffer(self.sketch, np.float32)[: self.age]
        return tuple(round(value, 2) for value in readings.tolist())

    def fit(self, shape: int) -> tuple[Any, ...]:
        return _PATTERN_FIT.unpack_from(self.fits, shape * _PATTERN_FIT.size)


def _struct(record: Any) -> Struct:
    """The same layout with its arrays as bytes. It is read several times faster so."""
    fields = (record[name] for name in record.names)
    layout = "".join(f"{field.itemsize}s" if field.shape else field.char for field in fields)
    return Struct(layout + "x" * (record.itemsize - Struct(layout).size))


_ARRAYS = {"fits": (PATTERN_FIT, SHAPES), "bits": ("u8", encoding.WORDS), "sketch": ("f4", SKETCH)}
ENCODED_WINDOW = np.dtype(
    [(name, _ARRAYS.get(name, kind)) for name, kind in EncodedWindow.__annotations__.items()],
    align=True,
)
_ENCODED_WINDOW, _PATTERN_FIT = _struct(ENCODED_WINDOW), _struct(PATTERN_FIT)


def read(records: Any) -> Iterator[EncodedWindow]:
    return map(EncodedWindow._make, _ENCODED_WINDOW.iter_unpack(records.view(np.uint8)))
