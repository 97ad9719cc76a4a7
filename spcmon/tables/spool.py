"""Keeps a parsed run on disk, and gives it back in time order in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spcmon.errors import InputError
from spcmon.records import Batch
from spcmon.tables.block import Block

WINDOW = 1 << 19  # samples in memory at a time while sorting
_IN_MEMORY = 1 << 24
_FENCE_EVERY = 256
_PARTS = ("time", "value", "channel", "good")  # of a Batch
_SAMPLE = np.dtype(
    [
        ("time", "i8"),
        ("value", "f8"),
        ("channel", "i4"),
        ("word", "i4"),
        ("file", "i4"),
        ("good", "?"),
    ],
    align=True,
)


@dataclass(frozen=True)
class Slot:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, prefix="spcmon-")  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def put(self, array: NDArray[Any]) -> Slot:
        slot = Slot(self._file.seek(0, 2), array.shape, array.dtype)
        try:
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        except OSError as error:
            problem = f"the run cannot be kept there while it is read ({error.strerror})"
            raise InputError(
                tempfile.gettempdir(), problem, "free some room, or set TMPDIR"
            ) from None
        return slot

    def get(self, slot: Slot, rows: range | None = None) -> NDArray[Any]:
        """`rows` is for arrays of one dimension."""
        array = np.empty(slot.shape if rows is None else len(rows), slot.dtype)
        self._file.seek(slot.offset + (rows.start if rows else 0) * slot.dtype.itemsize)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array

    def put_block(self, block: Block) -> list[Slot]:
        return [self.put(getattr(block, part.name)) for part in fields(Block)]

    def get_block(self, slots: list[Slot]) -> Block:
        return Block(*map(self.get, slots))


class Sorted:
    """An external merge sort by time. Samples of one time keep the order in which they came."""

    def __init__(self, batches: Iterable[tuple[int, Batch]], spool: Spool) -> None:
        """Each batch comes with the number of its file."""
        self._spool, self._runs, fences = spool, list[Slot](), []
        self._words: dict[str, int] = {}
        for file, batch in batches:
            samples = np.empty(len(batch), _SAMPLE)
            for name in _PARTS:
                samples[name] = getattr(batch, name)
            samples["file"], samples["word"] = file, -1
            codes = [self._words.setdefault(w, len(self._words)) for w in batch.words.values()]
            samples["word"][list(batch.words)] = codes
            samples = _by_time(samples)
            self._runs.append(spool.put(samples))
            fences.append(samples["time"][::_FENCE_EVERY].copy())
        step = max(1, WINDOW // _FENCE_EVERY)
        bounds = np.unique(np.sort(np.concatenate(fences))[step::step])
        self._cuts = [
            [0, *np.searchsorted(spool.get(run)["time"], bounds).tolist(), run.shape[0]]
            for run in self._runs
        ]
        self.repeats = 0  # samples that two files share, counted by the latest `batches`

    def batches(self, names: tuple[str, ...]) -> Iterator[Batch]:
        words, self.repeats = list(self._words), 0
        for window in range(len(self._cuts[0]) - 1):
            spans = [range(*cuts[window : window + 2]) for cuts in self._cuts]
            parts = [
                self._spool.get(run, span)
                for run, span in zip(self._runs, spans, strict=True)
                if span
            ]
            if parts:
                # As bytes, because numpy would join records field by field.
                joined = np.concatenate([part.view(np.uint8) for part in parts])
                samples = self._once(_by_time(joined.view(_SAMPLE)))
                at = np.flatnonzero(samples["word"] >= 0)
                said = {
                    int(n): words[code] for n, code in zip(at, samples["word"][at], strict=True)
                }
                time, value, channel, good = (samples[name].copy() for name in _PARTS)
                yield Batch(names, channel, time, value, good, said)

    def _once(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Exports that overlap hold the same samples twice."""
        if np.ptp(samples["file"]) == 0:
            return samples
        keys: Sequence[NDArray[Any]] = [
            samples["value"].view("i8"),
            samples["channel"],
            samples["time"],
        ]
        order = np.lexsort(keys)
        fresh = np.ones(len(samples), bool)
        fresh[1:] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
        files = samples["file"][order]
        first_file = files[fresh][np.cumsum(fresh) - 1]
        repeated = order[files != first_file]
        self.repeats += len(repeated)
        return np.delete(samples, repeated)


def _by_time(samples: NDArray[Any]) -> NDArray[Any]:
    time = samples["time"].copy()
    return samples if np.all(time[:-1] <= time[1:]) else samples.take(time.argsort(kind="stable"))
