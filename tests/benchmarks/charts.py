"""I-MR with all eight Nelson rules on a million points, beside the `shewhart` package.

`python -m tests.benchmarks.charts [POINTS]`. Times are of the processor, the best of three.
"""

import sys
import time

import numpy as np
import pandas as pd
import shewhart

import spcmon
from spcmon.charts.settings import Chart, Subgrouping
from spcmon.engine.engine import Engine
from spcmon.engine.settings import ChannelSettings, Settings
from spcmon.patterns.settings import Watch
from spcmon.records import NO_TIME, Batch


def seconds(work, tries=3):
    times = []
    for _ in range(tries):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def in_the_engine(chart, values, channels):
    """Nanoseconds a sample in the chart's stage, once the baselines are full."""
    engine, size = Engine(Settings(ChannelSettings(Watch(10, 1e8), chart=chart))), 50_000
    names, spent = tuple(map(str, range(channels))), []
    for part in values[: len(values) // size * size].reshape(-1, size):
        columns = np.arange(size, dtype=np.int32) % channels, np.full(size, NO_TIME), part
        work = engine.admit(Batch(names, *columns, np.ones(size, np.bool_)))
        spent.append(seconds(lambda work=work: engine.chart(work), tries=1))
    return 1e9 * min(spent[-5:]) / size


def main(points=1_000_000):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=points)})
    study = spcmon.chart(table, "i", "x")
    ours = seconds(lambda: spcmon.chart(table, "i", "x"))
    listed = seconds(lambda: spcmon.chart(table, "i", "x").signals)
    theirs = seconds(lambda: shewhart.imr(table, value="x", rules="nelson"), tries=1)
    print(f"{points:,} points, {len(study.signals):,} signals")
    print(f"shewhart.imr                     {theirs:7.3f} s")
    print(f"spcmon.chart                     {ours:7.3f} s  {theirs / ours:4.0f} times as fast")
    print(f"  with its signals as a list     {listed:7.3f} s  {theirs / listed:4.0f} times as fast")
    charts = {"no chart": None, "i": Chart(), "xbar-r of 5": Chart("xbar-r", Subgrouping(5))}
    for name, chart in charts.items():
        costs = [in_the_engine(chart, table.x.to_numpy(), channels) for channels in (1, 10_000)]
        print(f"engine, {name}: {costs[0]:.0f} ns a sample, {costs[1]:.0f} on 10,000 channels")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
