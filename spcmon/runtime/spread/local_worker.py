"""The process behind one of `--jobs`. It is given the scheduler's address and a scratch folder.

Dask's own way to start one would run the caller's script again, as multiprocessing does.
"""

import asyncio
import gc
import os
import sys
import threading

from distributed import Worker

LOOPBACK = "127.0.0.1"


def _end_with_parent() -> None:
    """The pipe closes however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


async def _serve(scheduler: str, scratch: str) -> None:
    async with Worker(
        scheduler,
        host=LOOPBACK,
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        nthreads=1,
        memory_limit=0,  # the replay keeps its own data on disk
        local_directory=scratch,
    ) as worker:
        await worker.finished()


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(100_000)
    asyncio.run(_serve(*sys.argv[1:]))
