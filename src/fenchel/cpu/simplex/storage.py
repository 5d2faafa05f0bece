"""How kernels over rows treat memory. A vector that straddles two cache lines costs twice as much."""

import ctypes
import math
from typing import Any

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import CACHE_LINE
from fenchel.cpu.runtime.simd.layout import VECTOR_BYTES
from fenchel.ops.operation import Array, Shape

_BURST_LINES = 24
# For fewer entries, finding the address takes longer than it saves.
_WORTH_ALIGNING = 2**14


def aligned_empty(shape: Shape, dtype: Any) -> Array:
    """A kernel's output. NumPy aligns its own arrays to only a quarter of a line."""
    size = math.prod(shape)
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    roomy = np.empty(size * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, roomy, -ctypes.addressof(ctypes.c_char.from_buffer(roomy.data)) % CACHE_LINE)


@inline
def fetch_wide(array: Array, at: int) -> None:
    """Start to fetch the wide vector there, so that memory works while the processor does."""
    for offset in range(0, simd.WIDE * simd.lanes(array), simd.lanes(array) * CACHE_LINE // VECTOR_BYTES):
        simd.prefetch(array, at + offset)


@inline
def fetch_burst(array: Array, at: int) -> int:
    """Start to fetch as many lines as can be under way at once, and return where they end."""
    for _ in range(_BURST_LINES * CACHE_LINE // (simd.WIDE * VECTOR_BYTES)):
        fetch_wide(array, at)
        at += simd.WIDE * simd.lanes(array)
    return at


@inline
def store_in_row(out: Array, at: int, end: int, vector: Vector) -> None:
    """Store a row's last vector. It spills into the next row, written later, but never past `end`."""
    if at + simd.lanes(out) <= end:
        simd.store(out, at, vector)
    else:
        simd.store_part(out, at, end - at, vector)
