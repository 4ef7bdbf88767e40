"""Large NumPy loops, spread over threads. One core moves a fraction of what memory and the bus can."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")

THREADS = min(8, os.cpu_count() or 1)
_LEAST_BYTES_PER_THREAD = 1 << 20


@cache
def _executor(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "hfkernels")


def map_slices(work: Callable[[slice], Result], count: int, item_bytes: int) -> list[Result]:
    """Call `work` on slices that cover `range(count)`. None is still running when this returns or raises."""
    parts = min(THREADS, count * item_bytes // _LEAST_BYTES_PER_THREAD)
    if parts <= 1:
        return [work(slice(0, count))]
    step = -(-count // parts)
    first, *rest = (slice(start, min(start + step, count)) for start in range(0, count, step))
    futures = [_executor(os.getpid()).submit(work, part) for part in rest]
    try:
        return [work(first), *(future.result() for future in futures)]
    finally:
        wait(futures)
