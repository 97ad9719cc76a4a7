"""Turns what a Python program has at hand into an input of the engine."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from spcmon.engine.inputs import Input
from spcmon.errors import InputError
from spcmon.records import NO_TIME, Batch, Ints

_MOMENT = datetime | np.datetime64


def as_input(item: object, timezone: str) -> Input:
    """A number is a sample of the channel `value`, and a dict is one row of a table.

    A table is wide (a column for each channel) or long (`channel` and `value`). Its times are in
    a column that is called `time` or holds datetimes, or in its index. Those that state no offset
    are in `timezone`. A Series is one row if text labels its values, and otherwise one channel.
    """
    if isinstance(item, int | float | np.number):
        item = {"value": item}
    if isinstance(item, np.ndarray) and item.ndim in (1, 2):
        item = pd.Series(item) if item.ndim == 1 else pd.DataFrame(item)
    if isinstance(item, pd.Series):
        if item.index.inferred_type != "string":
            item = item.to_frame("value" if item.name is None else item.name)
        else:
            item = ({"time": item.name} if isinstance(item.name, _MOMENT) else {}) | item.to_dict()
    if isinstance(item, Mapping):
        return _of_row(dict(item), timezone)
    if isinstance(item, pd.DataFrame):
        return _of_table(item, timezone)
    if isinstance(item, Input):
        return item
    problem = f"an item of type {type(item).__name__} holds no samples"
    raise InputError("the stream", problem, "give a number, a dict, a Series or a DataFrame")


def _of_row(row: dict[Any, Any], timezone: str) -> Batch:
    """As a table of one row, which would take many times as long to make as to watch."""
    dated = [name for name, cell in row.items() if isinstance(cell, _MOMENT)]
    time = row.pop(_time_column(row, dated), None)
    stamp = NO_TIME if pd.isna(time) else _stamps(time, isinstance(time, Real), timezone)
    if {"channel", "value"} <= row.keys():
        row = {"" if pd.isna(row["channel"]) else row["channel"]: row["value"]}
    cells = np.fromiter(row.values(), object, len(row))
    return _batch(row, np.arange(len(row)), np.full(len(row), stamp), cells)


def _of_table(frame: pd.DataFrame, timezone: str) -> Batch:
    times = np.full(len(frame), NO_TIME)
    column = _time_column(frame, [name for name, kind in frame.dtypes.items() if kind.kind == "M"])
    if column in frame or frame.index.dtype.kind == "M":
        given = pd.Index(frame.get(column, frame.index))
        times = _stamps(given, pd.api.types.is_numeric_dtype(given), timezone)
    frame = frame.drop(columns=[column], errors="ignore")
    if {"channel", "value"} <= set(frame.columns):
        channels, names = pd.factorize(frame["channel"].astype(str).fillna(""))
        return _batch(names, channels, times, frame["value"].to_numpy())
    width = len(frame.columns)
    channels = np.tile(np.arange(width), len(frame))
    return _batch(frame.columns, channels, np.repeat(times, width), frame.to_numpy().ravel())


def _time_column(columns: Container[Any], dated: list[Any]) -> Any:
    """`dated` are those that hold datetimes, which in a wide table would pass for channels."""
    column = dated[0] if dated and "time" not in columns else "time"
    is_long = "channel" in columns and "value" in columns
    if set(dated) - {column} and not (is_long and column == "time"):
        remedy = 'call one "time", and drop the others'
        raise InputError("the stream", "several columns hold times", remedy)
    return column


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
