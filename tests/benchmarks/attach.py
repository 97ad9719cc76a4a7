"""`spcmon.attach` on a streamz graph, for each kind of item, with ten channels."""

import numpy as np
import pandas as pd
from streamz import Stream

import spcmon
from tests.benchmarks.rows import Row
from tests.benchmarks.timing import seconds

BASELINE = 100


def rate(table, items_of):
    """Samples a second, once the baselines are learned."""
    readings = Stream()
    events = spcmon.attach(readings, baseline=BASELINE).sink_to_list()
    readings.emit(table[:BASELINE])
    items = items_of(table[BASELINE:])
    spent = seconds(lambda: [readings.emit(item) for item in items])
    assert len(events) < len(table), "the noise should be in control"
    return (len(table) - BASELINE) * len(table.select_dtypes(float).columns) / spent


def measure(full):
    rows = 1_000_000 if full else 100_000
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 10))).add_prefix("sensor ")
    table["time"] = pd.date_range("2026-03-02", periods=rows, freq="s")
    few, alone = table[: rows // 100], table[: rows // 100]["sensor 0"].to_frame("value")
    yield Row("A number at a time", rate(alone, lambda t: t.value.tolist()), "samples/s")
    yield Row("A dict for each row", rate(few, lambda t: t.to_dict("records")), "samples/s")
    in_frames = rate(table, lambda t: [t[at : at + 1000] for at in range(0, len(t), 1000)])
    yield Row("A DataFrame for each 1,000 rows", in_frames, "samples/s")
