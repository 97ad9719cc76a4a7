"""What a feed lends to each connection that it makes."""

from collections.abc import Callable
from dataclasses import dataclass

from spcmon.sources.collector import Collector
from spcmon.sources.protocol import Delivery, Stored


@dataclass(frozen=True)
class Link:
    collector: Collector
    positions: Stored  # where to go on from
    store: Callable[[Delivery | None], None]  # returns once it and all before it are committed
    probing: bool  # leave nothing behind, and take nothing from a running monitor
