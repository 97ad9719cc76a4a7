"""Attaches the monitor to a streamz `Stream` of the user's own."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from streamz import Stream

from spcmon.config.load import load_config
from spcmon.config.plant import Config
from spcmon.engine.engine import Engine
from spcmon.engine.inputs import Input
from spcmon.errors import InputError
from spcmon.patterns.model import Model
from spcmon.records import NO_TIME, Batch, Ints
from spcmon.runtime.graph import wire


def attach(
    stream: Stream,
    config: str | PathLike[str] | None = None,
    *,
    baseline: int | None = None,
    arl0: float | None = None,
    min_effect: float | None = None,
) -> Stream:
    """A stream of the `AlarmEvent`s that the items of `stream` cause. Nothing is stored.

    An item is a DataFrame or a dict, wide (a column for each channel) or long (`channel` and
    `value`), with times in a `time` column, in a DatetimeIndex, or not at all. It may also be a
    bare number, or any input of the engine, such as a `Tick`.

    >>> readings = Stream()
    >>> printing = attach(readings, baseline=500).sink(print)
    >>> readings.emit({"time": "2026-03-02 06:00", "bore": 25.003})
    """
    plant = Config() if config is None else load_config(Path(config))
    settings = plant.settings(True, baseline, arl0, min_effect)
    engine = Engine(settings, Model.read(plant.model) if plant.model else None)

    def as_input(item: object) -> Input:
        if isinstance(item, int | float | np.number):
            item = {"value": item}
        if isinstance(item, Mapping):
            item = pd.DataFrame([item])
        if isinstance(item, pd.DataFrame):
            item = _batch(item, plant.timezone)
        if isinstance(item, Batch):
            return engine.settings.tags_first(item)
        return item  # type: ignore[return-value]  # the engine refuses what is no input

    return wire(stream.map(as_input), engine).map(lambda step: step.alarms).flatten()


def _batch(frame: pd.DataFrame, timezone: str) -> Batch:
    times = _times(frame, timezone)
    if {"channel", "value"} <= set(frame.columns):
        channels, names = pd.factorize(frame["channel"].astype(str).fillna(""))
        cells = frame["value"].to_numpy()
    else:
        wide = frame.drop(columns="time") if "time" in frame else frame
        names, cells = wide.columns, wide.to_numpy().ravel()
        channels, times = np.tile(np.arange(len(names)), len(wide)), np.repeat(times, len(names))
    words = {}
    if cells.dtype == object:
        words = {at: cell for at, cell in enumerate(cells) if isinstance(cell, str)}
        cells = pd.to_numeric(cells, errors="coerce")
    values, good = cells.astype(np.float64), np.ones(len(cells), np.bool_)
    return Batch(tuple(map(str, names)), channels.astype(np.int32), times, values, good, words)


def _times(frame: pd.DataFrame, timezone: str) -> Ints:
    given = frame.get("time", frame.index)
    if "time" not in frame and not isinstance(given, pd.DatetimeIndex):
        return np.full(len(frame), NO_TIME)
    try:
        if pd.api.types.is_numeric_dtype(given):
            stamps = pd.DatetimeIndex(pd.to_datetime(given, unit="s", utc=True))
        else:
            stamps = pd.DatetimeIndex(pd.to_datetime(given, format="ISO8601"))
        if stamps.tz is None:
            summer = np.ones(len(stamps), np.bool_)
            stamps = stamps.tz_localize(timezone, ambiguous=summer, nonexistent="shift_forward")
        return stamps.tz_convert(None).as_unit("us").to_numpy().view(np.int64)
    except (ValueError, OverflowError):
        remedy = "give datetimes, ISO 8601 text, or seconds since 1970"
        raise InputError("the stream", "a time cannot be read", remedy) from None
