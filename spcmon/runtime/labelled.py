"""A recorded run with a table of labels: which pattern each channel shows, from row to row."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pyarrow as pa

from spcmon.errors import InputError
from spcmon.patterns.model import NORMAL, check_name
from spcmon.patterns.teaching import LEAD_IN, Example
from spcmon.patterns.tracks import FEWEST, FULL
from spcmon.records import Floats
from spcmon.tables.numbers import OTHER, read_numbers
from spcmon.tables.run import Run
from spcmon.tables.side import read_side_table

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
            close = get_close_matches(channel, rows, 1)
            remedy = f'did you mean "{close[0]}"?' if close else "use a column or tag of the run"
            raise InputError(place, f'the run has no channel "{channel}"', remedy)
        channel = alike[0]
    start, end = (_row(cells[column], column, place) for column in COLUMNS[1:3])
    if end < start:
        raise InputError(place, f"it ends on row {end}, before row {start}", "swap the two")
    if end >= rows[channel]:
        problem = f'it ends on row {end}, and the last row of "{channel}" is {rows[channel] - 1}'
        raise InputError(place, problem, "count rows from 0, without the header")
    return Label(place, channel, start, end, check_name(cells["pattern"], place))


def values_of(run: Run, channels: Iterable[str]) -> dict[str, Floats]:
    """Each of these channels' values by row, with NaN for a bad one."""
    wanted = set(channels)
    parts: dict[int, list[Floats]] = {at: [] for at, n in enumerate(run.names) if n in wanted}
    for batch in run.batches():
        values = np.where(batch.good & np.isfinite(batch.value), batch.value, np.nan)
        order = np.argsort(batch.channel, kind="stable")
        ends = np.searchsorted(batch.channel[order], np.arange(len(run.names) + 1))
        for at, found in parts.items():
            found.append(values[order[ends[at] : ends[at + 1]]])
    return {run.names[at]: np.concatenate([np.empty(0), *found]) for at, found in parts.items()}


def read_labels(path: Path, run: Run) -> tuple[list[Label], dict[str, Floats]]:
    """The labels, and the values of the channels that they name. Reports every error at once."""
    table = read_side_table(path, COLUMNS)
    if not table:
        raise InputError(path, "it has no labels", f"add a line with {', '.join(COLUMNS)}")
    named = {cells["channel"].casefold() for _, cells in table}
    values = values_of(run, (name for name in run.names if name.casefold() in named))
    rows = {name: len(values.get(name, ())) for name in run.names}
    labels, errors = [], []
    for line, cells in table:
        try:
            labels.append(_label(f"{path}:{line}", cells, rows))
        except InputError as error:
            errors.append(error)
            if len(errors) == MOST_ERRORS:
                break
    if errors:
        raise ExceptionGroup("the labels cannot be used", errors)
    return labels, values


def _good(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def examples_of(
    labels: list[Label], values: dict[str, Floats], baseline: int | None
) -> list[Example]:
    """Each label with its channel's baseline.

    That is the first `baseline` good values or, by default, up to 500 that no label covers
    before this one begins. Where the baseline takes in a label, the example is what is left.
    """
    usable = {channel: ~np.isnan(signal) for channel, signal in values.items()}
    for label in sorted(labels, key=lambda label: label.pattern == NORMAL) if not baseline else ():
        rest, span = usable[label.channel], slice(label.start, label.end + 1)
        if label.pattern != NORMAL or rest.sum() - rest[span].sum() >= FEWEST:
            rest[span] = False
    examples = []
    for label in labels:
        signal, rows = (
            values[label.channel],
            np.flatnonzero(usable[label.channel])[: baseline or FULL],
        )
        if baseline is None:
            rows = rows[: max(int(np.searchsorted(rows, label.start)), FEWEST)]
        if len(rows) < (baseline or FEWEST):
            problem = f'"{label.channel}" has {len(rows)} good values for its baseline'
            raise InputError(label.place, problem, f"it needs {baseline or FEWEST}")
        if np.ptp(signal[rows]) == 0:
            problem = f'the baseline of "{label.channel}" has no spread'
            raise InputError(label.place, problem, "give a longer --baseline")
        start = max(label.start, int(rows[-1]) + 1) if baseline else label.start
        lead_in = _good(signal[max(start - LEAD_IN, 0) : start])
        stretch = _good(signal[start : label.end + 1])
        examples.append(Example(label.pattern, label.channel, signal[rows], lead_in, stretch))
    return examples
