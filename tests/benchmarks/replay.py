"""`spcmon replay` as a whole process, against one that only reads the same file with pandas."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import spcmon
from tests.benchmarks.rows import Row
from tests.benchmarks.timing import SPCMON, child, children, side_by_side

VALUES = 10_000_000
VALUES_A_PART = 2_000_000


@dataclass(frozen=True)
class Shape:
    name: str
    channels: int
    timed: bool = True
    long: bool = False
    german: bool = False
    flawed: bool = False  # 3 cells in 10,000 are empty or text


USUAL = [Shape("10 columns", 10), Shape("100 tags, a row a value", 100, long=True)]
OTHERS = [
    Shape("1 column, no times", 1, timed=False),
    Shape("1 column", 1),
    Shape("10 columns, no times", 10, timed=False),
    Shape("10 columns, decimal commas", 10, german=True),
    Shape("10 columns, some bad cells", 10, flawed=True),
    Shape("1,000 columns", 1000),
    Shape("10,000 columns", 10_000),
]


def parts(shape, count):
    """Normal readings, a second apart. The first channel shifts for the last 1 % of the run."""
    random, total = np.random.default_rng(0), count // shape.channels
    names = [f"sensor {number}" for number in range(shape.channels)]
    step = VALUES_A_PART // shape.channels
    for start in range(0, total, step):
        rows = np.arange(start, min(start + step, total))
        values = random.normal(100, 2, (len(rows), shape.channels)).round(4)
        values[rows >= 0.99 * total, 0] += 10
        times = np.datetime64("2026-03-13T00:00:00") + rows
        if shape.long:
            tags = pa.array(names).take(np.tile(range(shape.channels), len(rows)))
            columns = {"time": times.repeat(shape.channels), "tag": tags, "value": values.ravel()}
        else:
            cells = [with_flaws(each, random) if shape.flawed else each for each in values.T]
            stamps = pc.strftime(times, "%d-%m-%Y %H:%M:%S") if shape.german else times
            columns = ({"time": stamps} if shape.timed else {}) | dict(
                zip(names, cells, strict=True)
            )
        yield pa.table(columns)


def with_flaws(values, random):
    luck, text = random.random(len(values)), pa.array(values).cast(pa.string())
    return pc.if_else(luck < 2e-4, "", pc.if_else(luck < 3e-4, "Bad", text))


def write(shape, count, path):
    dialect = {"delimiter": ";" if shape.german else ",", "quoting_style": "none"}
    with path.open("wb") as file:
        for table in parts(shape, count):
            options = pyarrow.csv.WriteOptions(include_header=not file.tell(), **dialect)
            pyarrow.csv.write_csv(table, sink := pa.BufferOutputStream(), options)
            text = sink.getvalue().to_pybytes()
            file.write(text.translate(bytes.maketrans(b".-", b",.")) if shape.german else text)


def reading(path, reader="read_csv", options=""):
    return sys.executable, "-c", f"import pandas; pandas.{reader}({str(path)!r}, {options})"


def replaying(path, *options):
    return *SPCMON, "replay", path, "--out", path.with_name("out"), *options


def large_files(folder, full):
    path = folder / "run.csv"
    for shape in USUAL + OTHERS * full:
        write(shape, VALUES, path)
        peer = reading(path, options="sep=';', decimal=','" * shape.german)
        ours, theirs = children(replaying(path, "--no-report"), peer, rounds=3 if full else 2)
        work = f"10 million values: {shape.name}"
        yield Row(work, ours.seconds, "s", "pandas.read_csv", theirs.seconds, at_most=3)
        if full:
            write(shape, 10 * VALUES, path)
            large = child(*replaying(path, "--no-report"))
            yield Row("100 million", large.seconds, "s", "10 million", ours.seconds, at_most=11)
            yield Row("Its memory", large.megabytes, "MB", at_most=1000)


def other_formats(folder):
    frame = pa.concat_tables(parts(USUAL[0], VALUES)).to_pandas()
    frame.to_parquet(folder / "run.parquet")
    frame[:100_000].to_json(folder / "run.jsonl", orient="records", lines=True, date_format="iso")
    frame[:50_000].to_excel(folder / "run.xlsx", index=False)
    for work, name, reader, options in (
        ("10 million values in Parquet", "run.parquet", "read_parquet", ""),
        ("1 million in JSON Lines", "run.jsonl", "read_json", "lines=True"),
        ("500,000 in Excel", "run.xlsx", "read_excel", "engine='calamine'"),
    ):
        path = folder / name
        ours, theirs = children(replaying(path, "--no-report"), reading(path, reader, options))
        yield Row(work, ours.seconds, "s", f"pandas.{reader}", theirs.seconds)
    for rows in (1000, len(frame)):
        [taken] = side_by_side(lambda rows=rows: spcmon.replay(frame[:rows]).alarms)
        yield Row(f"`spcmon.replay` of a DataFrame of {rows:,} rows, processor time", taken, "s")


def measure(full):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(USUAL[0], 10_000, small := folder / "small.csv")
        child(*replaying(small))  # compiles, if need be
        reported, helped = children(replaying(small), (*SPCMON, "--help"))
        yield Row("1,000 rows, with the report", reported.seconds, "s", at_most=3)
        yield Row("`spcmon --help`", helped.seconds, "s", at_most=0.3)
        yield from large_files(folder, full)
        if full:
            yield from other_formats(folder)
