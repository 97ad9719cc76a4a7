"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from spcmon.errors import InputError
from spcmon.tables.bulk import MOST_CELLS, check_size, too_large
from spcmon.tables.columns import listed
from spcmon.tables.files import File
from spcmon.tables.header import Header, find_header
from spcmon.tables.numbers import EITHER
from spcmon.tables.sheet import (
    HEAD_ROWS,
    Plain,
    Row,
    Sheet,
    chunk_rows,
    columns_of,
    head_rows,
    numbered,
)

WORKBOOK = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # how the files begin


def workbook_rows(file: File) -> dict[str, list[list[object]]]:
    """The cells of each sheet that can be seen, or of the one that the user names."""
    check_size(file.path)
    try:
        with file.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            shown = [
                s.name
                for s in book.sheets_metadata
                if "Hidden" not in str(s.visible) and "WorkSheet" in str(s.typ)
            ]
            if wanted := file.hints.sheet:
                named = [name for name in book.sheet_names if name.casefold() == wanted.casefold()]
                placed = book.sheet_names[int(wanted[:9]) - 1 :][:1] if wanted.isdecimal() else []
                shown = named or placed
                if not shown:
                    remedy = f"give --sheet one of {listed(book.sheet_names, 12)}"
                    raise InputError(file.place, f'it has no sheet "{wanted}"', remedy)
            return dict(_sheets(book, shown, file.place))
    except CalamineError as error:
        problem = f"it is not a workbook that can be opened ({error})"
        raise InputError(
            file.place, problem, "save it again without a password, or as CSV"
        ) from None


def _sheets(
    book: CalamineWorkbook, names: list[str], place: str
) -> Iterator[tuple[str, list[list[Any]]]]:
    cells = 0
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        last_row, last_column = sheet.end or (0, 0)
        if (cells := cells + (last_row + 1) * (last_column + 1)) > MOST_CELLS:
            raise too_large(place, f"its sheets span more than {MOST_CELLS:,} cells")
        yield name, sheet.to_python(skip_empty_area=False)


def texts(row: list[object]) -> Row:
    return [_text(cell) for cell in row]


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(cell, float) and (cell.is_integer() and abs(cell) < 1e16):
        return str(int(cell))
    text = str(cell).strip()
    # A fourth decimal keeps 1.234 from being taken for text with a mark between thousands.
    return f"{text}0" if isinstance(cell, float) and EITHER.fullmatch(text) else text


def workbook_sheet(file: File) -> Sheet | None:
    found: dict[str, tuple[list[list[object]], Header]] = {}
    for name, cells in workbook_rows(file).items():
        top = [
            texts(row)
            for row in cells[: min(HEAD_ROWS, 60 + head_rows(len(cells[0]) if cells else 1))]
        ]
        if header := find_header(top, file.hints.header, file.place):
            found[name] = cells, header
    sizes = {name: len(cells) - header.start for name, (cells, header) in found.items()}
    # A few figures on a cover sheet are no rival to a long table.
    rivals = [name for name, size in sizes.items() if size > 25 or 2 * size > max(sizes.values())]
    if len(rivals) > 1:
        raise InputError(
            file.place,
            f"several sheets hold numbers: {listed(rivals, 12)}",
            "choose one with --sheet",
        )
    if not rivals:
        return None
    cells, header = found[rivals[0]]
    width = max(len(header.names), len(cells[0]))
    names = header.names + [""] * (width - len(header.names))

    rows = [row for row in cells[header.start :] if any(map(_text, row))]

    def tables(plain: Plain) -> Iterator[pa.Table]:
        numeric, step = set(plain.columns if plain.mark == "." else ()), chunk_rows(width)
        for start in range(0, len(rows), step):
            columns = enumerate(columns_of(rows[start : start + step], width))
            yield numbered([_array(column, number in numeric) for number, column in columns])

    head = columns_of(list(map(texts, rows[: head_rows(width)])), width)
    return Sheet(file.place, f'sheet "{rivals[0]}"', names, head, tables, header.units)


def _array(cells: list[Any], numeric: bool) -> pa.Array:
    """Numbers need not go by way of text, which takes longer than opening the workbook."""
    if numeric and all(type(cell) is float or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(texts(cells), pa.string())
