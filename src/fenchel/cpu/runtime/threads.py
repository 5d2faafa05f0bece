"""Running serial kernels over ranges of rows, on the framework's threads or on one lazy pool of our own.

Numba's own threading is not used: its OpenMP layer kills forked `DataLoader` workers, and its
other layer aborts when two threads call it.
"""

import contextlib
import functools
import itertools
import math
import os
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# The least work in a range, in nanoseconds and as a share of a thread's: with the GIL taken for each, and without.
_LOCKED_RANGE, _FREE_RANGE = (2e5, 1 / 4), (2e4, 1 / 32)
# A plan holds the address of `Team.parallel`, its number of threads, the number of ranges, and then their edges.
PLAN_PARALLEL, PLAN_THREADS, PLAN_RANGES, PLAN_EDGES = range(4)


class Team(NamedTuple):
    """`share(work, helpers)` calls `work` on this thread and on up to that many others, and waits for them."""

    share: Callable[[Callable[[], None], int], None]
    # The least work that is worth one more thread.
    nanoseconds_per_thread: float
    # `matmul(left, right, out)` by the BLAS that uses these threads. Another would compete with them for the cores.
    matmul: Callable[[Any, Any, Any], Any] = np.matmul
    # The address of OpenMP's `GOMP_parallel`, through which kernels share their ranges themselves; or 0.
    parallel: int = 0


# How many threads the caller's framework may use, and whose; without a team, those of our pool.
Threads: TypeAlias = tuple[int, Team | None]
# None stands for the process's own limit, and our pool.
lent_threads: ContextVar[Threads | None] = ContextVar("lent_threads", default=None)

_pool: ThreadPoolExecutor | None = None


def over_rows(
    kernel: Callable[..., Any], rows: int, nanoseconds_per_row: float, *arguments: Any, step: int = 1
) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that cover `rows`, in parallel if that pays.

    Ranges start at multiples of `step`. A row's result must not depend on which range it is in.
    """
    nanoseconds, steps, (limit, team) = rows * nanoseconds_per_row, -(-rows // step), lent_threads.get() or (0, None)
    team = team or _OWN_TEAM
    threads = min(steps, int(nanoseconds / team.nanoseconds_per_thread))
    if threads > 1:
        threads = min(threads, limit or _process_limit())
    if threads <= 1:
        if rows:
            kernel(0, rows, *arguments)
        return
    is_free = team.parallel and getattr(kernel, "takes_plan", False)
    shortest, share = _FREE_RANGE if is_free else _LOCKED_RANGE
    least = min(max(shortest / nanoseconds, share / threads), 1 / threads)
    edges = _edges(rows, step, threads, math.ceil(least * steps))
    if is_free:
        plan = array("q", (team.parallel, limit, len(edges) - 1, *edges))
        kernel(-plan.buffer_info()[0], rows, *arguments)
        return
    ranges = iter(list(itertools.pairwise(edges)))

    def drain() -> None:
        for start, stop in ranges:
            kernel(start, stop, *arguments)

    team.share(drain, threads - 1)


@functools.lru_cache(256)
def _edges(rows: int, step: int, threads: int, least: int) -> tuple[int, ...]:
    """Ranges that shrink to `least` steps, so that they are few and the threads still end together."""
    left, edges = -(-rows // step), [0]
    while left > 0:
        size = max(least, left // (2 * threads))
        left -= size
        edges.append(min(edges[-1] + size * step, rows))
    return tuple(edges)


def matmul(left: Any, right: Any, out: Any) -> Any:
    """Fill `out` with the product of two matrices, and return it."""
    ((lent_threads.get() or (0, None))[1] or _OWN_TEAM).matmul(left, right, out)
    return out


def _share_with_pool(work: Callable[[], None], helpers: int) -> None:
    # A cancelled task stays queued until a thread wakes, and must not keep the call's arrays alive.
    futures, lent = [], [work]
    # At interpreter shutdown the pool takes no more work, and this thread does it all.
    with contextlib.suppress(RuntimeError):
        for _ in range(helpers):
            futures.append(_shared_pool().submit(lambda: lent[0]()))
    try:
        work()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
        lent.clear()


_OWN_TEAM = Team(_share_with_pool, 4e5)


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
