"""Scratch that starts on a cache line. A vector that straddles two lines moves at half the rate."""

import numpy as np

from fenchel.cpu.runtime.compiler import inline, subroutine
from fenchel.cpu.runtime.simd.layout import lanes
from fenchel.ops.operation import Array

CACHE_LINE = 64


@inline
def whole_vectors(like: Array, count: int) -> int:
    """`count` rounded up to a multiple of the lanes."""
    width: int = lanes(like)
    return (count + width - 1) & -width


@inline
def from_line_start(flat: Array) -> Array:
    """All but one cache line's worth of an array."""
    skip = -np.int64(flat.ctypes.data) % CACHE_LINE // flat.itemsize
    return flat[skip : skip + len(flat) - CACHE_LINE // flat.itemsize]


@inline
def scratch(like: Array, size: int) -> Array:
    """Aligned room for `size` numbers of the dtype of `like`."""
    return from_line_start(np.empty(size + CACHE_LINE // like.itemsize, like.dtype))


@subroutine
def scratch_rows(like: Array, rows: int, columns: int) -> Array:
    return scratch(like, rows * columns).reshape((rows, columns))


@subroutine
def rows_like(like: Array, rows: int, count: int) -> Array:
    """Zeros in the dtype of `like`, with each row rounded up to whole vectors."""
    width = whole_vectors(like, count)
    return from_line_start(np.zeros(rows * width + CACHE_LINE // like.itemsize, like.dtype)).reshape((rows, width))
