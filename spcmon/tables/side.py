"""A small table of text that goes with a run, such as labels."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from spcmon.errors import InputError
from spcmon.tables.delimited import split
from spcmon.tables.files import File, find_files
from spcmon.tables.hints import SEPARATORS, Hints
from spcmon.tables.sheet import Row
from spcmon.tables.spreadsheet import WORKBOOK, texts, workbook_rows
from spcmon.tables.vocabulary import key, tidy

MOST_ROWS = 1_000_000
_TITLE_ROWS = 100


def read_side_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells, under the names asked for. "Start Row" is start_row."""
    file = File(find_files(path)[0], Hints())
    if file.start().startswith(WORKBOOK):
        tables = [[texts(row) for row in cells] for cells in workbook_rows(file).values()]
    else:
        lines = list(islice(file.lines(), MOST_ROWS + 1))
        if len(lines) > MOST_ROWS:
            raise InputError(path, f"it has more than {MOST_ROWS:,} rows", "split it")
        top = lines[:_TITLE_ROWS]
        tried = {mark: [split(line, mark) for line in top] for mark in SEPARATORS.values()}
        mark = max(tried, key=lambda mark: _header(tried[mark], required)[0])
        tables = [[split(line, mark) for line in lines]]
    rows = max(tables, key=lambda rows: _header(rows, required)[0], default=[])
    at = _header(rows, required)[1]
    keys = [key(name) for name in rows[at]] if rows else []
    if missing := [name for name in required if key(name) not in keys]:
        problem = (
            f"it has no column {', '.join(missing)}" if any(map(any, rows)) else "the file is empty"
        )
        raise InputError(path, problem, f"give it a header with {', '.join(required)}")
    columns = {name: keys.index(key(name)) for name in (*required, *optional) if key(name) in keys}
    found = []
    for line, row in enumerate(rows[at + 1 :], at + 2):
        if any(row[len(keys) :]):
            remedy = "put quotes around a cell that holds the separator"
            raise InputError(f"{path}:{line}", "this row has more cells than the header", remedy)
        if any(row) and row != rows[at] and not row[0].startswith("```"):
            cells = {name: tidy((row[column:] or [""])[0]) for name, column in columns.items()}
            found.append((line, dict.fromkeys(optional, "") | cells))
    return found


def _header(rows: Sequence[Row], required: Sequence[str]) -> tuple[int, int]:
    """How many of the names the likeliest row holds, and which row that is."""
    wanted = set(map(key, required))
    counts = [
        len(wanted.intersection(key(cell[:200]) for cell in row)) for row in rows[:_TITLE_ROWS]
    ] or [0]
    return max(counts), counts.index(max(counts))
