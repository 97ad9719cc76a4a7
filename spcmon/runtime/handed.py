"""Samples that a Python program hands to a monitor."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import tzinfo
from typing import TypeAlias

import numpy as np
import pandas as pd

from spcmon.errors import InputError
from spcmon.records import Batch
from spcmon.sources.protocol import now

Handed: TypeAlias = Batch | pd.DataFrame | Mapping[str, float | str | None]


def as_batch(samples: Handed, zone: tzinfo) -> Batch:
    """A batch of its own, checked on the caller's thread so that a mistake cannot end the loop.

    A mapping is one reading of each channel, taken now. A table has a column for each channel
    and its times in the index, which are in `zone` unless they say otherwise.
    """
    if isinstance(samples, Batch):
        return _checked(samples)
    if isinstance(samples, Mapping):
        cells = np.array([list(samples.values())], object)
        return _from_cells(tuple(map(str, samples)), np.array([now()]), cells)
    if not (isinstance(samples, pd.DataFrame) and isinstance(samples.index, pd.DatetimeIndex)):
        remedy = "give a Batch, a dict of readings, or a DataFrame with a DatetimeIndex"
        raise InputError("samples", f"this {type(samples).__name__} cannot be read", remedy)
    index = samples.index if samples.index.tz else samples.index.tz_localize(zone)
    times = index.tz_convert(None).to_numpy("M8[us]").view(np.int64)
    return _from_cells(tuple(map(str, samples.columns)), times, samples.to_numpy())


def _from_cells(names: tuple[str, ...], times: np.ndarray, cells: np.ndarray) -> Batch:
    cells = cells.ravel()
    value = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    missing = np.flatnonzero(np.isnan(value)).tolist()
    words = {at: cells[at] for at in missing if isinstance(cells[at], str)}
    channel = np.tile(np.arange(len(names), dtype=np.int32), len(times))
    good = np.ones(len(value), np.bool_)
    return Batch(names, channel, np.repeat(times, len(names)), value.copy(), good, words)


def _checked(batch: Batch) -> Batch:
    channel, time = np.array(batch.channel, np.int32), np.array(batch.time, np.int64)
    value, good = np.array(batch.value, np.float64), np.array(batch.good, np.bool_)
    if not channel.shape == time.shape == value.shape == good.shape == (len(batch),):
        raise InputError("samples", "the columns differ in length", "give one entry a sample")
    if ((channel < 0) | (channel >= len(batch.names))).any():
        raise InputError("samples", "a channel has no name", "give positions in `names`")
    return replace(batch, channel=channel, time=time, value=value, good=good)
