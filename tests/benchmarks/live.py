"""Many channels at 1 Hz through a real monitor and SQLite store, on one core.

An alarm is stored in the transaction that stores its sample. So the time from sample to stored
alarm is taken for every sample: from when it was due to be sent until an HTTP source has
answered that it is stored. The backlog that comes first is handed over in Python.
"""

import argparse
import gc
import http.client
import logging
import os
import socket
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson
import psutil

from spcmon.config.plant import Config
from spcmon.records import SECOND, Batch
from spcmon.runtime.monitor import Monitor
from spcmon.runtime.recovery import recover
from spcmon.sources.protocol import now
from spcmon.store.reader import Reader

BATCHES_A_SECOND = 10
FAULT_ROWS = 100
SOURCE, TOKEN = "plant", "sesame"


class Plant:
    """Noise with three decimals. After the baseline, 1 % of the samples are in a shift."""

    def __init__(self, channels, origin):
        self.names = tuple(f"line{n // 100}/sensor{n % 100}" for n in range(channels))
        self.origin, self.random = origin, np.random.default_rng(0)
        self.phase = self.random.integers(100 * FAULT_ROWS, size=channels)

    def batch(self, rows, channels):
        row, channel = np.repeat(rows, len(channels)), np.tile(channels, len(rows))
        shifted = (row > 520) & ((row + self.phase[channel]) % (100 * FAULT_ROWS) < FAULT_ROWS)
        value = (50 + self.random.normal(size=len(row)) + 4 * shifted).round(3)
        return Batch(self.names, channel, self.origin + row * SECOND, value, row >= 0, {}, SOURCE)


def timed(what, work):
    began = time.perf_counter()
    result = work()
    print(f"{what}: {1000 * (time.perf_counter() - began):,.0f} ms", flush=True)
    return result


def catch_up(monitor, plant, rows):
    everything, began = np.arange(len(plant.names)), time.perf_counter()
    for some in np.array_split(np.arange(rows), max(1, rows * len(everything) // 20_000)):
        monitor.submit(plant.batch(some, everything))
    monitor.submit(plant.batch(some[:0], everything), wait=True)
    rate = rows * len(everything) / (time.perf_counter() - began)
    print(f"A backlog of {rows * len(everything):,} samples: {rate:,.0f} a second", flush=True)


def message(batch):
    values = zip(batch.channel.tolist(), batch.value.tolist(), strict=True)
    return orjson.dumps({"time": int(batch.time[0])} | {batch.names[n]: v for n, v in values})


def post(port, body):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/", body, {"Authorization": f"Bearer {TOKEN}"})
        return orjson.loads(connection.getresponse().read())["stored"]


def keep_pace(monitor, plant, first_row, seconds):
    pace = min(BATCHES_A_SECOND, len(plant.names))
    groups = np.array_split(np.arange(len(plant.names)), pace)
    alarms, delays = len(monitor.reader.alarms()), []
    began, worked = time.perf_counter(), time.process_time()
    for number in range(seconds * pace):
        second, group = divmod(number, pace)
        body = message(plant.batch([first_row + second], groups[group]))
        due = began + number / pace
        time.sleep(max(0, due - time.perf_counter()))
        assert post(monitor.config.sources[0].port, body) == len(groups[group])
        delays.append(1000 * (time.perf_counter() - due))
    p50, p99, worst = np.percentile(delays, [50, 99, 100])
    print(f"{seconds} s at 1 Hz, with {len(monitor.reader.alarms()) - alarms:,} alarms raised")
    print(f"Sample to commit: median {p50:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms")
    print(f"  which came {np.argmax(delays) / pace:.0f} s in")
    print(f"Share of the core: {(time.process_time() - worked) / seconds:.0%}")


def peak_memory():
    if peak := getattr(psutil.Process().memory_info(), "peak_wset", None):
        return peak
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)


def read(store, names):
    with Reader.open(store) as reader:
        for look in ("first", "next"):
            timed(
                f"All channels and values, {look} look",
                lambda: (reader.channels(), reader.readings(names)),
            )
        timed("100 sparklines", lambda: reader.recent(names[:100]))
        found = timed("One channel's history", lambda: reader.samples(names[0], detail=2000))
        print(f"  of {found.row[-1] + 1:,} samples")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=10_000)
    parser.add_argument("--history", type=int, default=900, help="rows that come as a backlog")
    parser.add_argument("--seconds", type=int, default=270)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    logging.disable(logging.WARNING)
    plant = Plant(options.channels, now() - options.history * SECOND)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "plant.db")
        with socket.create_server(("127.0.0.1", 0)) as free:
            source = {"type": "http", "name": SOURCE, "port": free.getsockname()[1]}
        config = Config.model_validate({"store": store, "sources": [source | {"token": TOKEN}]})
        with Monitor(config) as monitor, monitor.running():
            gc.freeze()  # as `spcmon run` does
            catch_up(monitor, plant, options.history)
            keep_pace(monitor, plant, options.history, options.seconds)
            print(f"Peak memory: {peak_memory() / 1e6:,.0f} MB")
            read(store, plant.names)
            timed("Recovery as after a kill", lambda: recover(monitor.reader.journal()))
        samples = options.channels * (options.history + options.seconds)
        print(f"Store, with snapshots: {store.stat().st_size / samples:.1f} bytes a sample")


if __name__ == "__main__":
    main()
