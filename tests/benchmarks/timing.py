"""Ways to time work, in this process and in another."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

SPCMON = (sys.executable, "-m", "spcmon")
LOOK_EVERY = 0.01  # seconds between two readings of a child's memory
LOOKS_A_CENSUS = 25  # listing its own children is dearer, so it is done less often


def seconds(work, clock=time.process_time):
    began = clock()
    work()
    return clock() - began


def side_by_side(*works, rounds=3, clock=time.process_time):
    """The least seconds that each work took. They take turns, so that all meet the same load."""
    taken = [[seconds(work, clock) for work in works] for _ in range(rounds)]
    return [min(times) for times in zip(*taken, strict=True)]


@dataclass(frozen=True)
class Cost:
    """What a process took from start to exit, with the processes that it started."""

    seconds: float
    processor: float
    megabytes: float


def child(*command, **popen):
    """Runs a command to its end. A failure raises an error that holds the command's output."""
    with tempfile.TemporaryFile() as output:
        used, began = _children_time(), time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **popen)
        peak = _peak_until_exit(process)
        cost = Cost(time.perf_counter() - began, _children_time() - used, peak / 1e6)
        if process.returncode:
            output.seek(0)
            said = output.read().decode(errors="replace")
            raise subprocess.SubprocessError(f"{command} ended with {process.returncode}:\n{said}")
    return cost


def children(*commands, rounds=3, **popen):
    """The quickest run of each command. They take turns, as in `side_by_side`."""
    costs = [[child(*command, **popen) for command in commands] for _ in range(rounds)]
    return [min(runs, key=lambda cost: cost.seconds) for runs in zip(*costs, strict=True)]


def _children_time():
    times = os.times()
    return times.children_user + times.children_system


def _peak_until_exit(process):
    # Sampled, because the kernel's own peak for a child starts at that of its parent.
    peak, looks, family = 0, 0, [process]
    while process.poll() is None:
        looks += 1
        with suppress(psutil.NoSuchProcess):
            if looks % LOOKS_A_CENSUS == 0:
                family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(LOOK_EVERY)
    return peak
