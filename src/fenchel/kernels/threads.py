"""One lazy thread pool that runs serial kernels over ranges of rows.

Numba's own threading is not used: its OpenMP layer kills forked `DataLoader` workers, and its
other layer aborts when two threads call it.
"""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

# Handing work to a thread costs about a tenth of this.
_SERIAL_NANOSECONDS = 1e6
_RANGES_PER_THREAD = 4

# The backend sets this to what the caller's framework may use; None is the process's own limit.
thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)

_pool: ThreadPoolExecutor | None = None


def over_rows(
    kernel: Callable[..., Any], rows: int, nanoseconds_per_row: float, *arguments: Any, step: int = 1
) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that cover `rows`, in parallel if that pays.

    Ranges start at multiples of `step`. A row's result must not depend on which range it is in.
    """
    nanoseconds = rows * nanoseconds_per_row
    steps = -(-rows // step)
    threads = 1 if nanoseconds < _SERIAL_NANOSECONDS else min(steps, thread_limit.get() or _process_limit())
    if threads <= 1:
        if rows:
            kernel(0, rows, *arguments)
        return
    ranges = min(threads * _RANGES_PER_THREAD, max(threads, int(nanoseconds / _SERIAL_NANOSECONDS)))
    size = step * -(-steps // ranges)
    starts = iter(range(0, rows, size))

    def drain() -> None:
        for start in starts:
            kernel(start, min(start + size, rows), *arguments)

    helpers = []
    # At interpreter shutdown the pool takes no more work, and this thread does it all.
    with contextlib.suppress(RuntimeError):
        for _ in range(threads - 1):
            helpers.append(_shared_pool().submit(drain))
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def _process_limit() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(cores, int(asked)) if asked.isdigit() else cores


def _shared_pool() -> ThreadPoolExecutor:
    global _pool
    if _pool is None:
        _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fenchel")
    return _pool


def _drop_pool() -> None:
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_drop_pool)
