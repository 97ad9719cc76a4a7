"""A look at an episode: the record that the compiled loop writes, and Python's view of it."""

from collections.abc import Iterator
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from spcmon.art.bits import Words
from spcmon.patterns import code
from spcmon.patterns.window import ACCOUNT, KINDS

SKETCH = 96  # readings kept to show a category's shape


class Look(NamedTuple):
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
    accounts: bytes  # an ACCOUNT for each built-in pattern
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
        return _ACCOUNT.unpack_from(self.accounts, pattern * _ACCOUNT.size)


def _struct(record: Any) -> Struct:
    """The same layout with its arrays as bytes. It is read several times faster so."""
    fields = (record[name] for name in record.names)
    layout = "".join(f"{field.itemsize}s" if field.shape else field.char for field in fields)
    return Struct(layout + "x" * (record.itemsize - Struct(layout).size))


_ARRAYS = {"accounts": (ACCOUNT, KINDS), "bits": ("u8", code.WORDS), "sketch": ("f4", SKETCH)}
LOOK = np.dtype(
    [(name, _ARRAYS.get(name, kind)) for name, kind in Look.__annotations__.items()], align=True
)
_LOOK, _ACCOUNT = _struct(LOOK), _struct(ACCOUNT)


def read(records: Any) -> Iterator[Look]:
    return map(Look._make, _LOOK.iter_unpack(records.view(np.uint8)))
