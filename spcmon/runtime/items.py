"""Turns what a Python program has at hand into an input of the engine."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from spcmon.engine.inputs import Input
from spcmon.errors import InputError
from spcmon.records import NO_TIME, Batch, Ints


def as_input(item: object, timezone: str) -> Input:
    """A number is a sample of the channel `value`, and a dict is one row of a table.

    A table is wide (a column for each channel) or long (`channel` and `value`), with times in a
    `time` column, in a DatetimeIndex, or not at all. Those that state no offset are in `timezone`.
    """
    if isinstance(item, int | float | np.number):
        item = {"value": item}
    if isinstance(item, Mapping):
        item = pd.DataFrame([item])
    if isinstance(item, pd.DataFrame):
        return _batch(item, timezone)
    if isinstance(item, Input):
        return item
    problem = f"a {type(item).__name__} holds no samples"
    raise InputError("the stream", problem, "give a number, a dict or a DataFrame")


def _batch(frame: pd.DataFrame, timezone: str) -> Batch:
    times = _times(frame, timezone)
    frame = frame.drop(columns="time", errors="ignore")
    if {"channel", "value"} <= set(frame.columns):
        channels, names = pd.factorize(frame["channel"].astype(str).fillna(""))
        cells = frame["value"].to_numpy()
    else:
        if len(frame.select_dtypes(["datetime", "datetimetz"]).columns):
            raise InputError("the stream", "a column holds times", 'call it "time", or drop it')
        names, cells = frame.columns, frame.to_numpy().ravel()
        channels, times = np.tile(np.arange(len(names)), len(frame)), np.repeat(times, len(names))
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
