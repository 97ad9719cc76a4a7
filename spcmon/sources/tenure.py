"""How a source's thread and a worker's loop agree on who has a partition."""

from dataclasses import dataclass
from typing import Any

from spcmon.sources.protocol import Positions


@dataclass(eq=False)
class Tenure:
    """One spell for which a worker has a partition. Each field is set once, by one side."""

    name: str
    positions: Positions | None = None  # by the worker, once it has restored the partition's state
    ousted: bool = False  # by the worker, when the store says that another has taken it
    ended: bool = False  # by the source, when the group has taken it back


@dataclass(frozen=True)
class Parcel:
    """The receipt of a delivery from one partition."""

    tenure: Tenure
    offsets: Any
