"""Vector-matrix products on padded rows, in the max-plus and the ordinary semiring."""

from typing import Any

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector

# The flat index of a vector's first entry, and the distance between its entries.
Walk = tuple[int, int]


@inline
def _max_plus(best: Vector, entry: float, row: Vector) -> Vector:
    return simd.maximum(entry + row, best)


@inline
def _plus_times(total: Vector, entry: float, row: Vector) -> Vector:
    return total + entry * row


@inline
def _fold_rows(
    vector: Array, walk: Walk, matrix: Array, rows: Walk, count: int, out: Array, to: int, fold: Any
) -> None:
    """Fold `count` rows of the matrix, each with an entry of the vector, into `out` from index `to` on.

    Up to eight registers of columns go at once, which hides each one's latency. Where the columns do
    not fill a block, its last registers overlap the first and compute the same.
    """
    (entry, stride), (top, down), width = walk, rows, simd.lanes(out)
    for column in range(0, out.shape[1], 2 * simd.WIDE * width):
        left, at, here = (out.shape[1] - column) // width, top + column, to + column
        if left > simd.WIDE + 1:
            gap = min(left - simd.WIDE, simd.WIDE) * width
            first, second = simd.load_wide(out, here), simd.load_wide(out, here + gap)
            for row in range(count):
                scalar, start = vector.flat[entry + row * stride], at + row * down
                first = fold(first, scalar, simd.load_wide(matrix, start))
                second = fold(second, scalar, simd.load_wide(matrix, start + gap))
            simd.store_wide(out, here, first)
            simd.store_wide(out, here + gap, second)
        elif left >= simd.WIDE:
            gap = (left - 1) * width
            first, last = simd.load_wide(out, here), simd.load(out, here + gap)
            for row in range(count):
                scalar, start = vector.flat[entry + row * stride], at + row * down
                first = fold(first, scalar, simd.load_wide(matrix, start))
                last = fold(last, scalar, simd.load(matrix, start + gap))
            simd.store_wide(out, here, first)
            simd.store(out, here + gap, last)
        else:
            half, gap = left // 2 * width, (left - 1) * width
            low, middle, last = simd.load(out, here), simd.load(out, here + half), simd.load(out, here + gap)
            for row in range(count):
                scalar, start = vector.flat[entry + row * stride], at + row * down
                low = fold(low, scalar, simd.load(matrix, start))
                middle = fold(middle, scalar, simd.load(matrix, start + half))
                last = fold(last, scalar, simd.load(matrix, start + gap))
            simd.store(out, here, low)
            simd.store(out, here + half, middle)
            simd.store(out, here + gap, last)


@inline
def _zigzag(rows: Array, row: int, matrix: Array) -> tuple[Walk, Walk]:
    """Odd rows meet the matrix bottom up, starting with the part that the step before left in the cache."""
    width, last = rows.shape[1], len(matrix) - 1
    if row % 2:
        return (row * width + last, -1), (last * width, -width)
    return (row * width, 1), (0, width)


@inline
def max_product(rows: Array, row: int, matrix: Array, out: Array, out_row: int) -> None:
    """out[out_row, j] = max(out[out_row, j], rows[row, i] + matrix[i, j] over all i)."""
    walk, lines = _zigzag(rows, row, matrix)
    _fold_rows(rows, walk, matrix, lines, len(matrix), out, out_row * out.shape[1], _max_plus)


@subroutine
def add_product(rows: Array, row: int, matrix: Array, out: Array, out_row: int) -> None:
    """out[out_row] += rows[row] @ matrix."""
    walk, lines = _zigzag(rows, row, matrix)
    _fold_rows(rows, walk, matrix, lines, len(matrix), out, out_row * out.shape[1], _plus_times)


@inline
def _add_strip(
    before: Array, after: Array, steps: tuple[int, int], column: int, out: Array, load: Any, store: Any
) -> None:
    """Two rows of `out` share each load of `after`; a third would spill. An odd last row pairs with itself."""
    width = out.shape[1]
    for first in range(0, len(out), 2):
        second = min(first + 1, len(out) - 1)
        top, bottom = load(out, (first, column)), load(out, (second, column))
        for at in range(steps[0] * width, steps[1] * width, width):
            entries, source = load(after, at + column), np.uint64(at - width)
            top += before.flat[source + np.uint64(first)] * entries
            bottom += before.flat[source + np.uint64(second)] * entries
        store(out, (first, column), top)
        store(out, (second, column), bottom)


@subroutine
def add_outer_products(before: Array, after: Array, steps: int, out: Array) -> None:
    """out += Σ over the steps t of the outer product of before[t-1] and after[t]."""
    width, lanes = out.shape[1], simd.lanes(out)
    # So many steps at a time stay in the cache.
    wide, block = width - width % (simd.WIDE * lanes), max(16, 2048 // width)
    for step in range(1, steps, block):
        some = (step, min(step + block, steps))
        for column in range(0, wide, simd.WIDE * lanes):
            _add_strip(before, after, some, column, out, simd.load_wide, simd.store_wide)
        for column in range(wide, width, lanes):
            _add_strip(before, after, some, column, out, simd.load, simd.store)
