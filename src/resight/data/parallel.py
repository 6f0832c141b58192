"""Work on many pictures, on every core, a chunk at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from loky import ProcessPoolExecutor, cpu_count

Result = TypeVar("Result")

# Threads serve large photos well, but small ones spend their time in Python, holding its lock.
_WORTH_PROCESSES = 4000
_CHUNK_BYTES = 2**23


def in_chunks(
    work: Callable[[Any, int], Result], items: Any, item_bytes: int, can_pickle: bool
) -> Iterator[Result]:
    """`work(chunk, start)`, in order. Only a few are held, however slowly they are taken."""
    if len(items) < 2:
        yield work(items, 0)
        return
    cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's processes share
    workers = min(cores, 16, len(items)) or 1
    length = max(1, min(512, _CHUNK_BYTES // item_bytes, len(items) // workers))
    # Unlike multiprocessing's, loky's workers neither fork nor run the caller's script again.
    in_processes = can_pickle and len(items) >= _WORTH_PROCESSES
    waiting: deque[Future[Result]] = deque()
    with ProcessPoolExecutor(workers) if in_processes else ThreadPoolExecutor(workers) as executor:
        for start in range(0, len(items), length):
            waiting.append(executor.submit(work, items[start : start + length], start))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
