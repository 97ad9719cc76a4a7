"""Whole commands, at a usual size and at ten times it. `replay` writes its report."""

import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import psutil

from tests.benchmarks import made
from tests.benchmarks.rows import Row
from tests.benchmarks.timing import SPCMON, child
from tests.servers import free_port

USUAL = {
    "rows": 20_000,  # of the simulated plant
    "values": 100_000,
    "channels": 1000,
    "categories": 1000,
    "points": 100,
}
# The arguments, and which of the sizes the job grows with.
JOBS = {
    "simulate new.csv --force --rows {rows}": "rows",
    "init wide.csv --out first.yaml --force": "channels",
    "check plant.yaml": "channels",
    "teach run.csv --labels labels.csv --model taught.json": "rows",
    "teach-group run.csv --config group.yaml --labels group-labels.csv --model g.json": "rows",
    "categories list model.json": "categories",
    "categories freeze model.json 00000001": "categories",
    "users list plant.yaml": "channels",
    "replay run.csv --out report": "rows",
    "what-if run.csv --try-arl0 1000": "rows",
    "sweep run.csv": "rows",
    "chart parts.csv --value bore": "values",
    "chart parts.csv --value bore --type xbar-r --subgroup lot --usl 26 --html c.html": "values",
    "chart parts.csv --type t2 --value bore --value depth --value width --json": "values",
    "calibrate sensor.csv": "points",
    "compare run.csv --labels labels.csv": "rows",
}
SLOW = ("compare",)  # only with --full


def prepare(folder, sizes):
    made.write_run(folder, sizes["rows"])
    made.write_wide(folder / "wide.csv", sizes["channels"])
    made.write_config(folder / "plant.yaml", sizes["channels"])
    made.write_model(folder / "model.json", sizes["categories"])
    made.write_measurements(folder / "parts.csv", sizes["values"])
    made.write_calibration(folder / "sensor.csv", sizes["points"])


def cost(job, folder, sizes):
    for taught in ("taught.json", "g.json"):
        (folder / taught).unlink(missing_ok=True)
    return child(*SPCMON, *job.format(**sizes).split(), cwd=folder)


def title(job, sizes):
    """The command, with the options that set it apart from the others of its name."""
    words, grows = job.split(), JOBS[job]
    telling = ("list", "freeze", "--type", "xbar-r", "t2", "--html", "--json")
    command = " ".join([words[0], *(word for word in words if word in telling)])
    return f"`{command}`, {sizes[grows]:,} {grows}"


def demo_seconds():
    """From the command to the answer of its page."""
    port, began = free_port(), time.perf_counter()
    command = [*SPCMON, "demo", "--no-browser", "--port", str(port)]
    with psutil.Popen(command, stdout=DEVNULL, stderr=sys.stderr) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/"):
                    return time.perf_counter() - began
                time.sleep(0.02)
            raise RuntimeError(f"the demo ended with {process.returncode}")
        finally:
            process.terminate()


def measure(full):
    larger = {name: 10 * size for name, size in USUAL.items()}
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as ten:
        prepare(Path(one), USUAL)
        if full:
            prepare(Path(ten), larger)
        for job in JOBS:
            if not full:
                if not job.startswith(SLOW):
                    yield Row(title(job, USUAL), cost(job, Path(one), USUAL).seconds, "s")
                continue
            # The first of the two runs may have had to compile.
            small = min((cost(job, Path(one), USUAL) for _ in range(2)), key=lambda c: c.seconds)
            large, peer = cost(job, Path(ten), larger), f"{USUAL[JOBS[job]]:,} {JOBS[job]}"
            yield Row(title(job, larger), large.seconds, "s", peer, small.seconds, at_most=10)
            yield Row("Its memory", large.megabytes, "MB", peer, small.megabytes, at_most=10)
    yield Row("`demo`, until its page answers", min(demo_seconds() for _ in range(1 + full)), "s")
