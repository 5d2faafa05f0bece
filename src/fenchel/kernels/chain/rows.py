"""One example's scores as the recursions want them: float64, with rows padded to whole vectors.

A *step* numbers the positions that the mask keeps. Tags lie in the lanes.
"""

from typing import Any

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector

_CACHE_LINE = 64


@subroutine
def padded_rows(rows: int, tags: int, fill: float) -> Array:
    width = -(-tags // simd.lanes(fill)) * simd.lanes(fill)
    # A vector that straddles two cache lines loads at half the rate.
    flat = np.empty(rows * width + _CACHE_LINE // 8)
    for at in range(len(flat)):
        flat[at] = fill
    skip = -np.int64(flat.ctypes.data) % _CACHE_LINE // 8
    return flat[skip : skip + rows * width].reshape((rows, width))


@inline
def slot(transition: Array, position: int) -> int:
    """Which of an example's transition matrices leads into a position."""
    return position - 1 if len(transition) > 1 else 0


@inline
def row_peak(rows: Array, row: int) -> float:
    """A row's largest entry, or NaN if it holds a NaN or +inf."""
    peak = simd.splat(rows, -np.inf)
    is_clean = peak == peak
    for tag in range(0, rows.shape[1], simd.lanes(rows)):
        entries = simd.load(rows, (row, tag))
        peak = simd.maximum(entries, peak)
        is_clean &= entries < np.inf
    largest: float = simd.largest(peak)
    return largest if simd.all_lanes(is_clean) else np.nan


@inline
def centre(rows: Array, row: int) -> float:
    """Subtract a row's peak from it, unless the whole row is forbidden, and return the peak."""
    peak = row_peak(rows, row)
    shift = peak if peak > -np.inf else 0.0
    for tag in range(0, rows.shape[1], simd.lanes(rows)):
        simd.store(rows, (row, tag), simd.load(rows, (row, tag)) - shift)
    return peak


@subroutine
def load_unary(unary: Array, mask: Array, positions: Array, rows: Array) -> tuple[int, float]:
    """Copy the kept positions' scores, centred. Return the number of steps and the sum of the peaks."""
    steps, tags, peaks = 0, unary.shape[1], 0.0
    for position in range(len(mask)):
        if mask[position]:
            positions[steps] = position
            for tag in range(tags):
                rows[steps, tag] = unary[position, tag]
            for tag in range(tags, rows.shape[1]):
                rows[steps, tag] = -np.inf
            steps += 1
    for step in range(steps):
        peaks += centre(rows, step)
    return steps, peaks


@subroutine
def load_matrix(transition: Array, position: int, matrix: Array) -> bool:
    """Copy the transitions into a position, and return whether they are free of NaN and +inf."""
    index, is_clean = slot(transition, position), True
    for source in range(len(matrix)):
        for target in range(len(matrix)):
            score = transition[index, source, target]
            matrix[source, target] = score
            is_clean &= score < np.inf
    return is_clean


@inline
def max_plus(best: Vector, left: Vector, right: Vector) -> Vector:
    return simd.maximum(left + right, best)


@inline
def plus_times(total: Vector, left: Vector, right: Vector) -> Vector:
    return total + left * right


@inline
def _columns(vector: Array, span: Any, matrix: Array, at: int, out: Array, to: int, fold: Any, count: int) -> None:
    """`product` for `count` vectors of columns, held in registers. `count` is a constant once inlined."""
    start, stride, length = span
    width = simd.lanes(out)
    a = b = c = d = e = simd.load(out, to)
    if count > 1:
        b = simd.load(out, to + width)
    if count > 2:
        c = simd.load(out, to + 2 * width)
    if count > 3:
        d = simd.load(out, to + 3 * width)
    if count > 4:
        e = simd.load(out, to + 4 * width)
    for row in range(length):
        entry = simd.splat(out, vector.flat[start + row * stride])
        a = fold(a, entry, simd.load(matrix, at))
        if count > 1:
            b = fold(b, entry, simd.load(matrix, at + width))
        if count > 2:
            c = fold(c, entry, simd.load(matrix, at + 2 * width))
        if count > 3:
            d = fold(d, entry, simd.load(matrix, at + 3 * width))
        if count > 4:
            e = fold(e, entry, simd.load(matrix, at + 4 * width))
        at += matrix.shape[1]
    simd.store(out, to, a)
    if count > 1:
        simd.store(out, to + width, b)
    if count > 2:
        simd.store(out, to + 2 * width, c)
    if count > 3:
        simd.store(out, to + 3 * width, d)
    if count > 4:
        simd.store(out, to + 4 * width, e)


@inline
def product(vector: Array, span: Any, matrix: Array, first_row: int, out: Array, out_row: int, fold: Any) -> None:
    """Fold a vector-matrix product into a row of `out`, with `max_plus` or `plus_times`.

    `span` is the flat start, the stride and the length of the vector within its array. It meets the
    matrix's rows from `first_row` on.
    """
    width, columns = simd.lanes(out), matrix.shape[1]
    for column in range(0, columns, 5 * width):
        at, to, left = first_row * columns + column, out_row * out.shape[1] + column, columns - column
        if left >= 5 * width:
            _columns(vector, span, matrix, at, out, to, fold, 5)
        elif left == 4 * width:
            _columns(vector, span, matrix, at, out, to, fold, 4)
        elif left == 3 * width:
            _columns(vector, span, matrix, at, out, to, fold, 3)
        elif left == 2 * width:
            _columns(vector, span, matrix, at, out, to, fold, 2)
        else:
            _columns(vector, span, matrix, at, out, to, fold, 1)


@inline
def fill_row(rows: Array, row: int, value: float) -> None:
    for tag in range(0, rows.shape[1], simd.lanes(rows)):
        simd.store(rows, (row, tag), simd.splat(rows, value))


@inline
def _rounded(like: Array, value: float) -> float:
    # Denormals would slow down whatever reads the result.
    return 0.0 if abs(value) < np.finfo(like.dtype).tiny else value


@subroutine
def store_unary(rows: Array, positions: Array, steps: int, out: Array) -> None:
    """Copy a row per step to its position in `out` `[T, K]`."""
    for step in range(steps):
        position = positions[step]
        for tag in range(out.shape[1]):
            out[position, tag] = _rounded(out, rows[step, tag])


@subroutine
def add_matrix(matrix: Array, position: int, out: Array) -> None:
    """Add a matrix to the one in `out` `[1 or T-1, K, K]` that leads into a position."""
    index = slot(out, position)
    for source in range(len(matrix)):
        for target in range(len(matrix)):
            out[index, source, target] += _rounded(out, matrix[source, target])
