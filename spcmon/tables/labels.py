"""A table of labels: which pattern each channel shows, from row to row."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from spcmon.errors import InputError, suggestion
from spcmon.patterns.model import check_name
from spcmon.tables.columns import listed
from spcmon.tables.numbers import OTHER, read_numbers
from spcmon.tables.side import read_side_table

if TYPE_CHECKING:
    import pandas as pd

Labels: TypeAlias = "Path | pd.DataFrame"

COLUMNS = ("channel", "start_row", "end_row", "pattern")
MOST_ERRORS = 20


@dataclass(frozen=True)
class Label:
    place: str  # file and line
    channel: str
    start: int
    end: int  # included
    pattern: str


def _row(text: str, column: str, place: str) -> int:
    """Only one way of reading 1,200 gives a whole number. Both do for 1,000."""
    cell = text.strip()
    numbers = [read_numbers(pa.array([cell]), mark)[0] for mark in OTHER if not cell.isdecimal()]
    rows = {row for row in numbers or [float(cell)] if 0 <= row < 1e15 and row.is_integer()}
    if len(rows) != 1:
        remedy = "give a whole row number in plain digits, counted from 0"
        raise InputError(place, f"{column} is {text!r}", remedy)
    return int(rows.pop())


def _label(place: str, cells: dict[str, str], rows: dict[str, int]) -> Label:
    channel = cells["channel"]
    if channel not in rows:
        alike = [name for name in rows if name.casefold() == channel.casefold()]
        if len(alike) != 1:
            remedy = suggestion(channel, rows, f"use one of {listed(list(rows), 12)}")
            raise InputError(place, f'the run has no channel "{channel}"', remedy)
        channel = alike[0]
    start, end = (_row(cells[column], column, place) for column in COLUMNS[1:3])
    if end < start:
        raise InputError(place, f"it ends on row {end}, before row {start}", "swap the two")
    if end >= rows[channel]:
        problem = f'it ends on row {end}, and the last row of "{channel}" is {rows[channel] - 1}'
        raise InputError(place, problem, "count rows from 0, without the header")
    return Label(place, channel, start, end, check_name(cells["pattern"], place))


def label_cells(labels: Labels) -> dict[str, dict[str, str]]:
    """Each line's cells, by its place."""
    if isinstance(labels, Path):
        place, table = str(labels), read_side_table(labels, COLUMNS)
    else:
        place, table = "labels", _frame_cells(labels)
    if not table:
        raise InputError(place, "it has no labels", f"add a line with {', '.join(COLUMNS)}")
    return {f"{place}:{line}": cells for line, cells in table}


def _frame_cells(frame: "pd.DataFrame") -> list[tuple[int, dict[str, str]]]:
    """Columns that have only numbers for names are taken in order."""
    named = frame.rename(columns=dict(enumerate(COLUMNS)))
    if missing := [name for name in COLUMNS if name not in named and len(frame)]:
        problem = f"it has no column {', '.join(missing)}"
        raise InputError("labels", problem, f"give it {', '.join(COLUMNS)}")
    rows = named.reindex(columns=COLUMNS).astype("str").fillna("").to_numpy().tolist()
    return [(at, dict(zip(COLUMNS, row, strict=True))) for at, row in enumerate(rows)]


def checked_labels(table: dict[str, dict[str, str]], rows: dict[str, int]) -> list[Label]:
    """`rows` has the length of each channel. Reports every error at once."""
    labels, errors = [], []
    for place, cells in table.items():
        try:
            labels.append(_label(place, cells, rows))
        except InputError as error:
            errors.append(error)
            if len(errors) == MOST_ERRORS:
                break
    if errors:
        raise ExceptionGroup("the labels cannot be used", errors)
    return labels
