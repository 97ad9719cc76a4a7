"""The engine in memory beside river's ADWIN: python -m tests.benchmarks.engine"""

import time
from collections import Counter

import numpy as np
from river.drift import ADWIN

from spcmon.engine.engine import Engine
from spcmon.engine.settings import ChannelSettings, Settings
from spcmon.patterns.settings import Watch
from spcmon.records import SECOND, Batch, Tick
from spcmon.runtime.graph import Graph

BASELINE = 500


def batches(channels, rows, rows_a_batch, share):
    """Noise with a share of its points in shifts of 3 sigma. At 1 %, each lasts 50 points."""
    rng = np.random.default_rng(0)
    names = tuple(f"channel {n}" for n in range(channels))
    phases = rng.integers(0, 5000, channels)
    for start in range(0, rows, rows_a_batch):
        row = np.arange(start, start + rows_a_batch)[:, None]
        faulty = ((row + phases) % 5000 < 5000 * share) & (row >= BASELINE)
        values = (rng.normal(size=faulty.shape) + 3 * faulty).ravel()
        indexes = np.tile(np.arange(channels, dtype=np.int32), rows_a_batch)
        times = np.repeat(row.ravel() * SECOND, channels)
        yield Batch(names, indexes, times, values, np.ones(len(values), np.bool_))


def measure(channels, rows, rows_a_batch, share):
    """Nanoseconds a sample in each stage, once the baselines are learned."""
    engine = Engine(Settings(ChannelSettings(Watch(baseline=BASELINE))))
    spent, samples = Counter(), 0
    for batch in batches(channels, rows, rows_a_batch, share):
        engine.feed(Tick(int(batch.time[-1])))
        warm, carried = batch.time[0] > (BASELINE + 100) * SECOND, batch
        for stage in engine.stages:
            start = time.process_time_ns()
            carried = stage(carried)
            spent[stage.__name__] += warm * (time.process_time_ns() - start)
        samples += warm * len(batch)
    return engine, {stage: total / samples for stage, total in spent.items()}


def adwin():
    detector, values = ADWIN(), np.random.default_rng(0).normal(size=500_000).tolist()
    start = time.process_time_ns()
    for value in values:
        detector.update(value)
    return (time.process_time_ns() - start) / len(values)


def milliseconds(work):
    start = time.process_time()
    work()
    return f"{1000 * (time.process_time() - start):.2f} ms"


def main():
    shapes = {"one long channel": (1, 2_000_000, 50_000), "10,000 channels": (10_000, 1000, 1)}
    for title, shape in shapes.items():
        for state, share in {"in control": 0, "1 % in faults": 0.01, "always in one": 1}.items():
            peer = adwin()
            engine, stages = measure(*shape, share)
            total = sum(stages.values())
            parts = ", ".join(f"{stage} {cost:.0f}" for stage, cost in stages.items())
            print(f"{title}, {state}: {total:.0f} ns a sample ({parts})")
            print(f"  {peer / total:.2f} times the rate of ADWIN, which took {peer:.0f} ns")
    graph, saved = Graph(engine), engine.save()
    print("with 10,000 channels:")
    print("  a tick:", milliseconds(lambda: graph.feed(Tick(1000 * SECOND))))
    print("  saving all:", milliseconds(engine.save))
    print("  restoring all:", milliseconds(lambda: Engine.restore(saved)))


if __name__ == "__main__":
    main()
