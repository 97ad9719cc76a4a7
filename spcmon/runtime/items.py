"""Turns what a Python program has at hand into an input of the engine."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from spcmon.engine.inputs import Input
from spcmon.errors import InputError
from spcmon.records import NO_TIME, Batch, Ints

_STRAY_TIMES = "the stream", "a column holds times", 'call it "time", or drop it'


def as_input(item: object, timezone: str) -> Input:
    """A number is a sample of the channel `value`, and a dict is one row of a table.

    A table is wide (a column for each channel) or long (`channel` and `value`), with times in a
    `time` column, in a DatetimeIndex, or not at all. Those that state no offset are in `timezone`.
    """
    if isinstance(item, int | float | np.number):
        item = {"value": item}
    if isinstance(item, Mapping):
        return _of_row(dict(item), timezone)
    if isinstance(item, pd.DataFrame):
        return _of_table(item, timezone)
    if isinstance(item, Input):
        return item
    problem = f"a {type(item).__name__} holds no samples"
    raise InputError("the stream", problem, "give a number, a dict or a DataFrame")


def _of_row(row: dict[Any, Any], timezone: str) -> Batch:
    """As a table of one row, which would take many times as long to make as to watch."""
    time = row.pop("time", None)
    stamp = NO_TIME if pd.isna(time) else _stamps(time, isinstance(time, Real), timezone)
    if {"channel", "value"} <= row.keys():
        row = {"" if pd.isna(row["channel"]) else row["channel"]: row["value"]}
    if any(isinstance(cell, datetime | np.datetime64) for cell in row.values()):
        raise InputError(*_STRAY_TIMES)
    cells = np.fromiter(row.values(), object, len(row))
    return _batch(row, np.arange(len(row)), np.full(len(row), stamp), cells)


def _of_table(frame: pd.DataFrame, timezone: str) -> Batch:
    times = np.full(len(frame), NO_TIME)
    if "time" in frame or isinstance(frame.index, pd.DatetimeIndex):
        given = pd.Index(frame.get("time", frame.index))
        times = _stamps(given, pd.api.types.is_numeric_dtype(given), timezone)
    frame = frame.drop(columns="time", errors="ignore")
    if {"channel", "value"} <= set(frame.columns):
        channels, names = pd.factorize(frame["channel"].astype(str).fillna(""))
        return _batch(names, channels, times, frame["value"].to_numpy())
    if len(frame.select_dtypes(["datetime", "datetimetz"]).columns):
        raise InputError(*_STRAY_TIMES)
    width = len(frame.columns)
    channels = np.tile(np.arange(width), len(frame))
    return _batch(frame.columns, channels, np.repeat(times, width), frame.to_numpy().ravel())


def _batch(names: Iterable[object], channels: Ints, times: Ints, cells: Any) -> Batch:
    words = {}
    if cells.dtype == object:
        words = {at: cell for at, cell in enumerate(cells) if isinstance(cell, str)}
        cells = pd.to_numeric(cells, errors="coerce")
    values, good = cells.astype(np.float64), np.ones(len(cells), np.bool_)
    return Batch(tuple(map(str, names)), channels.astype(np.int32), times, values, good, words)


def _stamps(given: Any, in_seconds: bool, timezone: str) -> Any:
    """Of one time, or of an index of them. An hour that comes twice is taken as summer time."""
    try:
        if in_seconds:
            stamps = pd.to_datetime(given, unit="s", utc=True)
        else:
            stamps = pd.to_datetime(given, format="ISO8601")
        if stamps.tz is None:
            stamps = stamps.tz_localize(timezone, ambiguous=True, nonexistent="shift_forward")
        return stamps.tz_convert(None).as_unit("us").to_numpy().view(np.int64)
    except (ValueError, OverflowError, TypeError):
        remedy = "give datetimes, ISO 8601 text, or seconds since 1970"
        raise InputError("the stream", "a time cannot be read", remedy) from None
