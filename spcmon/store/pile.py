"""Holds the samples that await compaction in half the memory, to be taken out by channel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spcmon.records import Ints
from spcmon.store.samples import CHANNEL, Samples

LAYER = 250_000  # samples that are sorted and narrowed together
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
        """Sorts what was added last, which pays before many calls of `of`."""
        if loose := Samples.join(self._loose):
            self._layers.append(_Layer(loose))
        self._loose = []

    def of(self, channels: Ints) -> Samples:
        """The samples of these channels, each one's together and in the order of the journal."""
        channels = np.unique(channels)
        layered = (layer.of(channels) for layer in self._layers)
        loose = (part[np.flatnonzero(np.isin(part.channel, channels))] for part in self._loose)
        return Samples.join([*layered, *loose]).by_channel()


class _Layer:
    """Each column is kept as its distance from its least number, in the narrowest type for that."""

    def __init__(self, samples: Samples) -> None:
        table, self._words = samples.by_channel().table, samples.words
        self._least = table.min(axis=1, keepdims=True)
        self._columns = list(_narrowed((table - self._least).view(np.uint64)))
        self._most = table[CHANNEL, -1]

    def of(self, channels: Ints) -> Samples:
        own, least = self._columns[CHANNEL], self._least[CHANNEL]
        wanted = (channels[(channels >= least) & (channels <= self._most)] - least).astype(
            own.dtype
        )
        starts, ends = own.searchsorted(wanted), own.searchsorted(wanted, "right")
        sizes = ends - starts
        which = np.repeat(ends - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        table = np.array([column[which] for column in self._columns], np.uint64)
        return Samples(table.view(np.int64) + self._least, self._words)


def _narrowed(table: NDArray[np.uint64]) -> Iterator[NDArray[Any]]:
    return (column.astype(np.min_scalar_type(column.max())) for column in table)
