"""Rows of samples, which take less than half the room that they would in a `Batch`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spcmon.records import Batch, Flags, Floats, Indexes, Ints

MOST_SAMPLES = 600_000  # in one batch


@dataclass(frozen=True)
class Block:
    time: Ints  # by row
    channel: Indexes  # these three broadcast to rows by columns
    value: Floats
    good: Flags
    word_at: Ints  # into the flattened values
    word: Indexes  # into `vocabulary`
    vocabulary: NDArray[np.str_]

    def rows(self, wanted: Ints) -> "Block":
        """These rows, in this order."""
        count, width = self.value.shape
        moved = np.full(count, -1)
        moved[wanted] = np.arange(len(wanted))
        row, column = np.divmod(self.word_at, width)
        kept = moved[row] >= 0
        return Block(
            self.time[wanted],
            self.channel[wanted] if len(self.channel) == count else self.channel,
            self.value[wanted],
            self.good[wanted] if len(self.good) == count else self.good,
            (moved[row] * width + column)[kept],
            self.word[kept],
            self.vocabulary,
        )

    def parts(self) -> Iterator["Block"]:
        """The engine takes 150 bytes for each sample of a batch, and a wide block has millions."""
        count = -(-self.value.size // MOST_SAMPLES)
        if count <= 1:
            return iter([self])
        return map(self.rows, np.array_split(np.arange(len(self.time)), count))

    def batch(self, names: tuple[str, ...], renumber: Indexes) -> Batch:
        """A channel that is renumbered -1 is left out."""
        shape, numbers = self.value.shape, renumber[self.channel]
        channel = np.broadcast_to(numbers, shape).flatten()
        time, value = np.repeat(self.time, shape[1]), self.value.ravel()
        good = np.broadcast_to(self.good, shape).flatten()
        at, word = self.word_at, self.word
        if (numbers < 0).any():
            kept = channel >= 0
            channel, time, value, good = channel[kept], time[kept], value[kept], good[kept]
            at, word = (np.cumsum(kept) - 1)[at[kept[at]]], word[kept[at]]
        vocabulary = self.vocabulary.tolist()
        said = dict(zip(at.tolist(), map(vocabulary.__getitem__, word.tolist()), strict=True))
        return Batch(names, channel, time, value, good, said)
