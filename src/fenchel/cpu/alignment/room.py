"""One thread's scratch for the grid kernels. NumPy makes it, since Numba is slow to compile allocations."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fenchel.cpu.runtime.simd.aligned import CACHE_LINE
from fenchel.cpu.runtime.simd.layout import VECTOR_BYTES
from fenchel.ops.alignment import ALL_STEPS, SUBSEQUENCE
from fenchel.ops.operation import Array, Arrays


def _aligned_arrays(sizes: Sequence[int], dtype: Any, make: Any = np.zeros) -> Arrays:
    """Flat arrays, one after another from the start of a cache line."""
    flat = make(sum(sizes) + CACHE_LINE, dtype)
    edges = itertools.accumulate(sizes, initial=-flat.ctypes.data % CACHE_LINE // flat.itemsize)
    return tuple([flat[start:stop] for start, stop in itertools.pairwise(edges)])


def new_room(x: Array, y: Array, route: int, tables: int, table_length: int) -> tuple[Arrays, Arrays, Arrays]:
    """Room for any example of a batch: three pairs as in `cells`, the work of `sweeps`, and a second ring and table.

    The third pair and the second ring and table are only for kernels with two `tables`.
    """
    lanes, features, is_second = VECTOR_BYTES // x.itemsize, x.shape[2], tables > 1
    # Vectors may run past the end of either series.
    line = -(-x.shape[1] // lanes) * lanes + 3 * lanes
    width, ring = line + -(-y.shape[1] // lanes) * lanes, line * (9 if route == ALL_STEPS else 15)
    sizes = (features * width * (2 + is_second), ring, line, line, ring * is_second)
    pairs, *planes, second_ring = _aligned_arrays(sizes, x.dtype)
    pairs = pairs.reshape(2 + is_second, features, width)
    # NumPy asks for huge pages and Numba does not; small ones would take longer than the sweeps.
    table, second_table = _aligned_arrays((table_length, table_length * is_second), x.dtype, np.empty)
    ends = np.zeros((2, y.shape[1] if route & SUBSEQUENCE else 1))
    return (pairs[0], pairs[1], pairs[-1]), (*planes, table, ends), (second_ring, second_table)
