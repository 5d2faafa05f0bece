"""A quick error for work that cannot fit in memory, in place of swapping or being killed."""

import contextlib
import math
import os
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _memory_limit() -> float:
    """The machine's memory or the container's share of it, in bytes; inf where the system does not say."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


# Read once, so that a traced function can check against it.
_LIMIT = _memory_limit()


def fits(size: float) -> bool:
    """Whether `size` bytes fit in memory."""
    return size <= _LIMIT


def too_large(what: str, size: float, advice: str) -> MemoryError:
    """The error to raise for `what`, whose `size` in bytes does not fit."""
    return MemoryError(f"{what} needs {size / 1e9:,.1f} GB, but this machine has {_LIMIT / 1e9:,.1f} GB; {advice}")
