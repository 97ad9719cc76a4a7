"""Holds the samples that await compaction packed, and ready to be taken out by channel."""

import numpy as np

from spcmon.records import Ints
from spcmon.store.samples import Samples, run_starts

LAYER = 150_000  # samples that are sorted and packed together
PART = 1000  # of these, about so many have to be unpacked for one channel's
MOST_LOOSE = 200


class Pile:
    def __init__(self) -> None:
        self._layers: list[_Layer] = []
        self._loose: list[Samples] = []

    def add(self, samples: Samples) -> None:
        self._loose.append(samples)
        if sum(map(len, self._loose)) >= LAYER:
            self.settle()
        elif len(self._loose) > MOST_LOOSE:
            self._loose = [Samples.join(self._loose)]

    def settle(self) -> None:
        """Packs what was added last, which pays before many calls of `of`."""
        if loose := Samples.join(self._loose):
            self._layers.append(_Layer(loose))
        self._loose = []

    def of(self, channels: Ints) -> Samples:
        """The samples of these channels, each one's together and in the order of the journal."""
        near = Samples.unpack(*(part for layer in self._layers for part in layer.near(channels)))
        found = (
            some[np.flatnonzero(np.isin(some.channel, channels))] for some in (near, *self._loose)
        )
        return Samples.join(found).by_channel()


class _Layer:
    def __init__(self, samples: Samples) -> None:
        samples = samples.by_channel()
        starts = run_starts(samples.channel)
        starts = starts[run_starts(starts // PART)]
        self._firsts, self._parts = samples.channel[starts], samples.pack_parts(starts)

    def near(self, channels: Ints) -> list[bytes]:
        """The parts that may hold samples of these channels."""
        places = np.unique(self._firsts.searchsorted(channels, "right") - 1)
        return [self._parts[at] for at in places.tolist() if at >= 0]
