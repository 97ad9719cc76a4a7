"""Lets a second core prepare the next chunk while the first works on this one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Chunk = TypeVar("Chunk")


def one_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The same chunks and exceptions, in the same order. No chunk may be None."""
    if pa.cpu_count() == 1:  # as on a worker that has been given one core
        yield from chunks
        return
    with ThreadPoolExecutor(1, "read-ahead") as thread:
        coming = thread.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = thread.submit(next, chunks, None)
            yield chunk
