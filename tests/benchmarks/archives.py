"""`spcmon replay --jobs N` with its report, as whole processes: 40 channels, 1 % in faults."""

import filecmp
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.benchmarks.rows import Row
from tests.benchmarks.timing import SPCMON, child

CHANNELS, ROWS = 40, 50_000  # of one run
RUNS = {False: 5, True: 120}  # so many take 1.8 GB, and the workers 1.9 GB more


def run(number):
    """Such tables follow each other in time. Each channel has a shift in every 5,000 rows."""
    names = [f"sensor {channel}" for channel in range(CHANNELS)]
    phases = np.random.default_rng(0).integers(0, 5000, CHANNELS)
    row = np.arange(number * ROWS, (number + 1) * ROWS)
    faulty = ((row + phases[:, None]) % 5000 < 50) & (row >= 500)
    values = (np.random.default_rng(1 + number).normal(100, 2, faulty.shape) + 6 * faulty).round(3)
    times = np.datetime64("2026-03-02T00:00:00") + row
    return pa.table({"time": times, **dict(zip(names, values, strict=True))})


def write_many(folder, count):
    def write(number):
        pyarrow.csv.write_csv(run(number), folder / f"run{number}.csv")

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, range(count)))


def write_one(folder, count):
    with pyarrow.csv.CSVWriter(folder / "run.csv", run(0).schema) as writer:
        for number in range(count):
            writer.write_table(run(number))


def replay(folder, out, *options):
    return child(*SPCMON, "replay", folder / "*", "--baseline", 500, "--out", out, *options)


def measure(full):
    count = RUNS[full]
    size = f"{count * ROWS * CHANNELS / 1e6:,.0f} million values"
    shapes = {f"{count} files": write_many} | ({} if full else {"One file": write_one})
    for title, write in shapes.items():
        with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as results:
            folder, outs = Path(data), [Path(results, name) for name in ("plain", "one", "two")]
            write_many(Path(results), 1)
            replay(Path(results), outs[0], "--jobs", 1)  # so that nothing is left to compile
            write(folder, count)
            plain = replay(folder, outs[0])
            one, two = (replay(folder, outs[jobs], "--jobs", jobs) for jobs in (1, 2))
            for out in outs[1:]:
                for name in ("alarms.csv", "channels.csv"):
                    assert filecmp.cmp(outs[0] / name, out / name, shallow=False)
        work, goal = f"{title}, {size}", 1.6 if full else None  # it is for a job of a minute
        yield Row(f"{work}, 1 worker", one.seconds, "s", "2 workers", two.seconds, at_least=goal)
        yield Row(f"{work}, no workers", plain.seconds, "s", "2 workers", two.seconds)
        yield Row("Processor time with 2 workers", two.processor, "s", "1 worker", one.processor)
        yield Row("Memory of the client and 2 workers", two.megabytes, "MB")
