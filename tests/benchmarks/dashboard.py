"""The dashboard as a viewer meets it, in Chromium, on a plant of many channels at 1 Hz.

python -m tests.benchmarks.dashboard [--channels 1000] [--minutes 10] [PART ...]
"""

import argparse
import itertools
import json
import logging
import multiprocessing
import shutil
import statistics
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
from playwright.sync_api import sync_playwright

from spcmon.records import SECOND, Batch
from spcmon.sources.protocol import now
from spcmon.ui.process import Dashboard
from tests.ui.rig import BASELINE, callback_body, running_plant

LONG = 1_000_000
VIEWERS = 20
PAUSE = 0.2  # as in assets/live.js
X_START = (
    "document.querySelector('#zoomable .js-plotly-plot')?.data?.find(t => t.name == 'value').x[0]"
)


class Feeder:
    """Gives every channel a row at a time. One further channel has a million points."""

    def __init__(self, plant, channels):
        self.plant, self.random = plant, np.random.default_rng(0)
        self.names = tuple(f"line {i // 50}/sensor {i % 50}" for i in range(channels))
        self.time = now() - (BASELINE + 100) * SECOND
        times = now() - SECOND * np.arange(LONG, 0, -1)
        self._submit(("long",), np.zeros(LONG, np.int32), times)
        for _ in range(10):
            self.rows((BASELINE + 100) // 10, SECOND)

    def rows(self, count, step):
        times = self.time + step * np.arange(1, count + 1)
        self.time = int(times[-1])
        channels = np.tile(np.arange(len(self.names), dtype=np.int32), count)
        self._submit(self.names, channels, times.repeat(len(self.names)))

    def _submit(self, names, channels, times):
        values, good = self.random.normal(10, 1, len(times)), np.ones(len(times), bool)
        self.plant.monitor.submit(Batch(names, channels, times, values, good), wait=True)

    @contextmanager
    def live(self):
        done = threading.Event()

        def feed():
            while not done.wait(1):
                self.rows(1, now() - self.time)

        thread = threading.Thread(target=feed)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def report(what, seconds):
    print(f"{what:<48} median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


def timed(page, url, condition):
    began = time.perf_counter()
    page.evaluate("url => spcmon.go(url)", url)
    page.wait_for_function(f"() => {condition}")
    return time.perf_counter() - began


def speed(page, feeder, url):
    plant, delays = feeder.plant, []
    page.goto(url)
    page.locator(".tile").first.wait_for()
    for trial in range(10):
        name = f"fault {trial}."
        plant.healthy(name)
        time.sleep(0.5 + 0.07 * trial)
        began = time.perf_counter()
        plant.send(name, plant.noise(40) + 6)
        page.wait_for_function(
            "name => document.querySelector('.banner').textContent.includes(name)", arg=name
        )
        delays.append(time.perf_counter() - began)
    report("From the sample to its alarm on the overview", delays)

    chart = "/channel?name=long&window=30+days"
    report("The first chart, after the overview", [timed(page, chart, X_START)])
    visitor = page.context.browser.new_page()
    time.sleep(2)
    began = time.perf_counter()
    visitor.goto(urljoin(url, chart))
    visitor.wait_for_function(f"() => {X_START}")
    report("A chart as the first page, nothing cached", [time.perf_counter() - began])
    visitor.close()
    overviews, charts, zooms = [], [], []
    for trial in range(5):
        overviews.append(timed(page, f"/?page={trial}", "document.querySelector('.tile')"))
        time.sleep(2)  # or the chart would come from the server's memory
        charts.append(timed(page, chart, X_START))
        start, end = (
            np.datetime64(now() - (LONG - 3600 * (trial + 1)) * SECOND, "us"),
            np.datetime64("now"),
        )
        zooms.append(
            timed(page, f"{chart}&from={start}&to={end}", f"{X_START} >= '{start.astype('M8[s]')}'")
        )
    report("Opening the overview", overviews)
    report("Opening a chart of a million points", charts)
    report("Zooming to nearly all of them", zooms)


def watch(url, ready, answers):
    """Twenty viewers' requests, without their browsers, which run on other computers."""

    def viewer(page):
        answer = {"held": {}}
        while True:
            question = {"url": page, "theme": "light", "scale": 1, "held": answer["held"]}
            body = json.dumps(callback_body("question", "answer", question)).encode()
            kind = {"Content-Type": "application/json"}
            request = urllib.request.Request(f"{url}_dash-update-component", body, kind)
            with urllib.request.urlopen(request) as response:
                answer = json.load(response)["response"]["answer"]["data"]
            answers.value += 1
            ready.set()
            time.sleep(PAUSE)
            urllib.request.urlopen(urljoin(url, answer["news"])).close()

    pages = ["/", "/andon", "/alarms", "/station", "/channel?name=line+0/sensor+1"]
    for page in itertools.islice(itertools.cycle(pages), VIEWERS):
        threading.Thread(target=viewer, args=(page,)).start()


def intake(feeder, url, seconds=4):
    def rate():
        """Samples in a second of the clock, and in one of the monitor's processor time."""
        began, used, rows = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() - began < seconds:
            feeder.rows(20, 1)
            rows += 20
        spent = time.perf_counter() - began, time.process_time() - used
        return rows * len(feeder.names) / np.array(spent)

    context, alone, watched, refreshes = multiprocessing.get_context("spawn"), [], [], []
    for _ in range(3):
        alone.append(rate())
        ready, answers = context.Event(), context.Value("i")
        viewers = context.Process(target=watch, args=(url, ready, answers), daemon=True)
        viewers.start()
        ready.wait()
        watched.append(rate())
        refreshes.append(VIEWERS * seconds / answers.value)
        viewers.kill()
        viewers.join()
    rates, shares = np.median(alone, axis=0), np.median(np.divide(watched, alone), axis=0)
    for by, usual, share in zip(("the clock", "processor time"), rates, shares, strict=True):
        print(f"Intake by {by}: {usual:,.0f} samples/s alone, {share:.0%} with {VIEWERS} viewers")
    report("Between a viewer's refreshes meanwhile", refreshes)


def memory(page, url, minutes):
    page.goto(f"{url}station?line=Line+0")
    page.locator(".js-plotly-plot").wait_for()
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")
    chunks = []
    tools.on("HeapProfiler.addHeapSnapshotChunk", lambda event: chunks.append(event["chunk"]))
    began = time.monotonic()
    for minute in range(2, minutes + 1, 2):
        page.wait_for_timeout(1000 * max(0, began + 60 * minute - time.monotonic()))
        tools.send("HeapProfiler.collectGarbage")
        seen = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        chunks.clear()
        tools.send("HeapProfiler.takeHeapSnapshot")
        code, data = code_and_data(json.loads("".join(chunks)))
        print(
            f"Minute {minute}: heap {seen['JSHeapUsedSize'] / 1e6:.1f} MB; compiled code"
            f" {code / 1e6:.2f} MB, data {data / 1e6:.2f} MB; {seen['Nodes']:.0f} nodes"
        )


def code_and_data(snapshot):
    """Bytes of compiled code, which grows as functions become hot, and of the scripts' values."""
    meta = snapshot["snapshot"]["meta"]
    columns = np.reshape(snapshot["nodes"], (-1, len(meta["node_fields"]))).T
    nodes = dict(zip(meta["node_fields"], columns, strict=True))
    kinds, sizes = np.array(meta["node_types"][0])[nodes["type"]], nodes["self_size"]
    return sizes[kinds == "code"].sum(), sizes[~np.isin(kinds, ["code", "native"])].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "intake", "memory"])
    parser.add_argument("--channels", type=int, default=1000)
    parser.add_argument("--minutes", type=int, default=10)
    asked = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    lines = {f"Line {i}": {"channels": [f"line {i}/*"]} for i in range(-(-asked.channels // 50))}
    with (
        tempfile.TemporaryDirectory() as folder,
        running_plant(Path(folder), lines=lines) as plant,
        Dashboard(plant.config) as dashboard,
        sync_playwright() as playwright,
    ):
        dashboard.start(plant.monitor.store)
        feeder = Feeder(plant, asked.channels)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        with feeder.live():
            if "speed" in asked.parts:
                speed(page, feeder, dashboard.url)
            if "memory" in asked.parts:
                memory(page, dashboard.url, asked.minutes)
        browser.close()
        if "intake" in asked.parts:
            intake(feeder, dashboard.url)


if __name__ == "__main__":
    main()
