"""One example's scores as the recursions want them: float64, with rows padded to whole vectors.

A *step* numbers the positions that the mask keeps. Tags lie in the lanes.
"""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, subroutine
from fenchel.kernels.primitive import Array

_CACHE_LINE = 64


@subroutine
def padded_rows(rows: int, tags: int, fill: float) -> Array:
    width = -(-tags // simd.lanes(fill)) * simd.lanes(fill)
    # A vector that straddles two cache lines loads at half the rate.
    flat = np.empty(rows * width + _CACHE_LINE // 8)
    for at in range(0, len(flat), simd.lanes(flat)):
        simd.store(flat, at, simd.splat(flat, fill))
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
def copy_steps(unary: Array, positions: Array, steps: int, rows: Array) -> None:
    """Copy each step's row of `unary` `[T, K]`, padded with -inf."""
    tags, last_vector = unary.shape[1], rows.shape[1] - simd.lanes(rows)
    for step in range(steps):
        position = positions[step]
        simd.store(rows, (step, last_vector), simd.splat(rows, -np.inf))
        for tag in range(tags):
            rows[step, tag] = unary[position, tag]


@subroutine
def load_unary(unary: Array, mask: Array, positions: Array, rows: Array) -> tuple[int, float]:
    """Copy the kept positions' scores, centred. Return the number of steps and the sum of the peaks."""
    steps, peaks = np.int64(0), 0.0
    for position in range(len(mask)):
        positions[steps] = position
        steps += mask[position]
    copy_steps(unary, positions, steps, rows)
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
def fill_row(rows: Array, row: int, value: float) -> None:
    for tag in range(0, rows.shape[1], simd.lanes(rows)):
        simd.store(rows, (row, tag), simd.splat(rows, value))


@subroutine
def exponentiate(rows: Array, size: int) -> None:
    """Replace the first `size` entries, a whole number of vectors, by their exponentials."""
    whole = size - size % (simd.WIDE * simd.lanes(rows))
    for at in range(0, whole, simd.WIDE * simd.lanes(rows)):
        simd.store_wide(rows, at, simd.exp(simd.load_wide(rows, at)))
    for at in range(whole, size, simd.lanes(rows)):
        simd.store(rows, at, simd.exp(simd.load(rows, at)))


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
def store_matrix(matrix: Array, position: int, out: Array) -> None:
    """Copy a matrix to the one in `out` `[1 or T-1, K, K]` that leads into a position."""
    index = slot(out, position)
    for source in range(len(matrix)):
        for target in range(len(matrix)):
            out[index, source, target] = _rounded(out, matrix[source, target])
