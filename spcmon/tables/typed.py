"""Tables whose cells have types: DataFrames, Parquet and JSON Lines."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spcmon.errors import InputError
from spcmon.tables.files import File
from spcmon.tables.sheet import (
    CHUNK_CELLS,
    MOST_COLUMNS,
    Plain,
    Row,
    Sheet,
    check_filled,
    columns_of,
    head_of,
    head_rows,
    tables_of,
)

if TYPE_CHECKING:
    import pandas as pd

_DEEPEST = 8


def frame_sheet(frame: "pd.DataFrame") -> Sheet | None:
    import pandas as pd

    frame = pd.DataFrame(frame)  # which takes a Series or an array too
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.set_axis(frame.index.to_timestamp())
    if any(frame.index.names) or frame.index.dtype.kind in "mMO":
        frame = frame.reset_index(allow_duplicates=True)
    names = [
        ".".join(map(str, name)).strip(".") if isinstance(name, tuple) else str(name)
        for name in frame
    ]
    columns = [
        column.astype("str") if column.dtype.kind not in "biufmM" else column
        for _, column in frame.items()
    ]
    arrays = [
        pa.array(column.to_numpy() if isinstance(column.dtype, pd.SparseDtype) else column)
        for column in columns
    ]
    names, table = _readable(pa.table(arrays, names))
    if not len(table):
        return None
    rows = max(20, CHUNK_CELLS // len(names))

    def tables(_: Plain) -> Iterator[pa.Table]:
        return (table.slice(start, rows) for start in range(0, len(table), rows))

    return Sheet(
        "the DataFrame", "a DataFrame", names, head_of(table), tables, mark=".", typed=True
    )


def parquet_sheet(file: File) -> Sheet | None:
    import pyarrow.parquet

    def parts() -> Iterator[tuple[Row, pa.Table]]:
        try:
            with pyarrow.parquet.ParquetFile(file.path) as parquet:
                done, total = 0, parquet.metadata.num_rows
                rows = max(20, CHUNK_CELLS // max(parquet.metadata.num_columns, 1))
                for batch in parquet.iter_batches(rows):
                    done += len(batch)
                    file.advance(done / max(total, 1))
                    yield _readable(pa.Table.from_batches([batch]))
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(
                file.place, f"it is damaged Parquet ({error})", "export it again"
            ) from None

    for names, first in parts():
        names = ["" if name.startswith("__index_level_") else name for name in names]
        return Sheet(
            file.place,
            "Parquet",
            names,
            head_of(first),
            lambda _: (table for _, table in parts()),
            mark=".",
            typed=True,
        )
    return None


def _readable(table: pa.Table) -> tuple[Row, pa.Table]:
    """Keeps numbers and times, makes text of other plain cells, and drops lists and bytes."""
    names, columns, kinds = [], [], pa.types
    table = table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if kinds.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType):
            continue
        if kinds.is_duration(kind):
            name, column = (
                "elapsed (us)" if name == "index" else f"{name} (us)",
                column.cast(pa.duration("us"), safe=False).cast(pa.int64()),
            )
        elif kinds.is_decimal(kind) or kind == pa.float16():
            column = column.cast(pa.float64())
        elif not (kinds.is_integer(kind) or kinds.is_floating(kind) or kinds.is_timestamp(kind)):
            column = column.cast(pa.string())
        names.append(name.strip())
        columns.append(column)
    return names, pa.table(columns, list(map(str, range(len(columns)))))


def json_sheet(file: File) -> Sheet | None:
    """A key may first come on any line, so the file is read once just for its keys."""
    keys: dict[str, None] = {}
    written = 0
    for count, record in enumerate(_records(file), 1):
        keys.update(dict.fromkeys(record))
        written += len(record)
        check_filled(count * len(keys), written, file.place)
        if len(keys) > MOST_COLUMNS:
            raise InputError(file.place, f"it has more than {MOST_COLUMNS:,} keys", "split it")
    names = list(keys)

    def rows() -> Iterator[Row]:
        return ([record.get(name, "") for name in names] for record in _records(file))

    if not names:
        return None
    head = columns_of(list(islice(rows(), head_rows(len(names)))), len(names))
    return Sheet(
        file.place,
        "JSON Lines",
        names,
        head,
        lambda _: tables_of(rows(), len(names)),
        mark=".",
        typed=True,
    )


def _records(file: File) -> Iterator[dict[str, str]]:
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                problem = f'"{line[:40]}" is not a JSON object'
                raise InputError(
                    f"{file.place}:{number}", problem, "put one whole object on each line"
                )
            yield dict(_flattened(record, "", 0))


def _flattened(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEEPEST:
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, str | bool):
            yield _encodable(prefix + key), _encodable(str(value).strip())
        elif value is None:
            yield _encodable(prefix + key), ""


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()
