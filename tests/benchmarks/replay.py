"""`spcmon replay` on ten million values, against a process that only calls pandas.read_csv.

python -m tests.benchmarks.replay [SHAPE ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

VALUES = 10_000_000
CHANNELS = {"narrow": 10, "medium": 100, "wide": 10_000, "german": 10, "long": 100}
# Peak memory in MB, where the system tells it. A child's own rusage would count its parent's.
PEAK = """
import atexit, pathlib, re
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(
    int(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]) // 1024 if status.exists() else "?"))
"""


def write(shape, path):
    channels = CHANNELS[shape]
    values = np.random.default_rng(0).normal(100, 2, (VALUES // channels, channels)).round(4)
    values[-len(values) // 10 :, 0] += 10
    times = pd.date_range("2026-03-13", periods=len(values), freq="s", unit="s")
    names = [f"sensor {number}" for number in range(channels)]
    columns = {"time": times, **dict(zip(names, values.T, strict=True))}
    if shape == "long":
        columns = {
            "time": times.repeat(channels),
            "tag": names * len(values),
            "value": values.ravel(),
        }
    elif shape == "german":
        columns["time"] = times.strftime("%d-%m-%Y %H:%M:%S")
    options = pyarrow.csv.WriteOptions(
        delimiter=";" if shape == "german" else ",", quoting_style="none"
    )
    pyarrow.csv.write_csv(pa.table(columns), path, options)
    if shape == "german":
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b".-", b",.")))


def measure(code, *arguments, repeats=2):
    """The best time on the clock and on the processors, and the peak memory."""
    command, times = [sys.executable, "-c", PEAK + code, *map(str, arguments)], []
    for _ in range(repeats):
        start = time.perf_counter(), sum(os.times()[2:4])
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        times.append((time.perf_counter() - start[0], sum(os.times()[2:4]) - start[1]))
    return *np.min(times, axis=0), printed.split()[-1]


def main():
    for shape in sys.argv[1:] or CHANNELS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.csv")
            write(shape, path)
            dialect = "sep=';', decimal=','" if shape == "german" else ""
            replay = ("from spcmon.cli import main; main()", "replay", path, "--out", folder)
            results = {
                "pandas": measure(f"import pandas; pandas.read_csv({str(path)!r}, {dialect})"),
                "reader": measure(
                    f"import spcmon.tables as t; sum(map(len, t.read_run({str(path)!r}).batches()))"
                ),
                "replay": measure(*replay, "--no-report"),
                "with report": measure(*replay, repeats=1),
            }
            size = Path(folder, "report.html").stat().st_size / 1e6
        print(f"{shape}: the report is {size:.1f} MB")
        for name, (clock, processor, peak) in results.items():
            ratios = np.divide((clock, processor), results["pandas"][:2])
            print(
                f"  {name:12}{clock:5.1f} s ({ratios[0]:.1f}x),"
                f" processor {processor:.1f} s ({ratios[1]:.1f}x), {peak} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
