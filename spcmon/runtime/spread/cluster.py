"""Connects to a scheduler, or starts one with its workers on this machine."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster
from distributed.comm.addressing import get_address_host_port

from spcmon.errors import InputError
from spcmon.runtime.choices import Workers
from spcmon.runtime.spread import local_worker
from spcmon.runtime.spread.crew import Crew

CONNECT_SECONDS = 5
_LOGS = ("distributed", "distributed.client", "distributed.gc", "tornado.application")
_DASK = {"distributed.admin.large-graph-warning-threshold": "1 PB"}  # a DataFrame is sent whole
_OWN_SCHEDULER = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
}
_OWN_WORKER = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


@contextmanager
def hired(workers: Workers, rehearsal: Callable[[], None]) -> Iterator[Crew]:
    """All that this starts ends with the block. Another's cluster is left as it was found."""
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        stack.enter_context(dask.config.set(_DASK))
        if workers.jobs:
            crew = Crew(*_start(workers.jobs, stack), rehearsal=rehearsal)
        elif isinstance(workers.scheduler, Client):
            crew = Crew(workers.scheduler, rehearsal=rehearsal)
        else:
            client = stack.enter_context(closing(_connect(workers.scheduler)))
            crew = Crew(client, rehearsal=rehearsal)
        try:
            with closing(crew):
                yield crew
        except Exception as error:  # of many kinds, from whatever was under way
            if crew.is_connected:
                raise
            remedy = "see its log, and run the replay again"
            raise InputError("--scheduler", "the scheduler was lost", remedy) from error


def _connect(address: str) -> Client:
    try:
        host, port = get_address_host_port(address)
    except (ValueError, TypeError, NotImplementedError):
        host, port = "", 0
    if not (host and 0 < port < 1 << 16):  # for some such, Dask would start a cluster of its own
        remedy = "give an address such as tcp://scheduler:8786"
        raise InputError("--scheduler", f'"{address}" cannot be used', remedy)
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        problem = f"no Dask scheduler answers at {address}"
        remedy = "check the address, or give --jobs N to use this machine alone"
    except (TypeError, RuntimeError) as error:
        problem, remedy = f"it cannot be reached ({error})", "check Dask's settings for TLS"
    raise InputError("--scheduler", problem, remedy)


def _start(jobs: int, stack: ExitStack) -> tuple[Client, Callable[[], int]]:
    scratch = stack.enter_context(
        tempfile.TemporaryDirectory(prefix="spcmon-", ignore_cleanup_errors=True)
    )
    stack.enter_context(dask.config.set({**_OWN_SCHEDULER, "temporary-directory": scratch}))
    cluster = LocalCluster(
        n_workers=0,
        host=local_worker.LOOPBACK,
        dashboard_address=f"{local_worker.LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=False,  # it would silence the caller's own handlers
    )
    stack.enter_context(closing(cluster))
    client = Client(cluster, set_as_default=False, direct_to_workers=True)
    stack.enter_context(closing(client))
    processes = stack.enter_context(closing(_Processes(jobs, cluster.scheduler_address, scratch)))
    processes.keep_up()
    return client, processes.keep_up


class _Processes:
    def __init__(self, count: int, scheduler: str, scratch: str) -> None:
        self._count, self._log = count, Path(scratch, "workers.log")
        self._command = [sys.executable, "-P", "-m", local_worker.__name__, scheduler, scratch]
        self._running: list[subprocess.Popen[bytes]] = []
        self._spare = count + Crew.MOST_LOSSES

    def keep_up(self) -> int:
        """Starts a process in the place of each that has ended. Returns how many there are."""
        for ended in [process for process in self._running if process.poll() is not None]:
            ended.communicate()
            self._running.remove(ended)
        while len(self._running) < self._count:
            if not self._spare:
                said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                remedy = "check that there is memory for so many, or leave the option out"
                raise InputError("--jobs", f"the workers keep ending ({said})", remedy)
            self._spare -= 1
            self._running.append(self._launch())
        return self._count

    def _launch(self) -> "subprocess.Popen[bytes]":
        environment = os.environ | _OWN_WORKER | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with self._log.open("ab") as log:
            return subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            )

    def close(self) -> None:
        for process in self._running:
            process.kill()  # they hold nothing but files that have no name
        for process in self._running:
            process.communicate()


@contextmanager
def _quiet() -> Iterator[None]:
    """Whatever goes wrong reaches the caller as an error, and Dask would log it too."""
    levels = {log: log.level for log in map(logging.getLogger, _LOGS)}
    for log in levels:
        log.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
