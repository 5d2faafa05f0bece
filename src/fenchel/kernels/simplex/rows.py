"""The walk over rows that every prediction on the simplex shares.

A prediction is `probability(x, first, second, parameter)` for x = (score - peak) · scale and two
numbers per row that `solve(work, count, is_one_row, parameter)` finds, with the value. `work` holds
`count` vectors of x. Short rows lie there transposed, one in each lane, so that a root-finder's scalar
step serves a whole register of rows; a long row fills all lanes, and `across` then joins them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline
from fenchel.kernels.primitive import Array, Solution
from fenchel.kernels.simd import Vector
from fenchel.kernels.threads import over_rows

_LONGEST_TRANSPOSED_ROW = 512
# `work` has room for this many more vectors after its padding.
_SPARE = _LONGEST_TRANSPOSED_ROW // simd.WIDE + simd.WIDE
# A multiple of any lane count.
_ROW_STEP = 16


def solve_all_rows(
    kernel: Callable[..., None], scores: Array, parameter: Any, scale: Any, want_gradient: bool, nanoseconds: float
) -> tuple[Array, Solution]:
    """Run a kernel that wraps `solve_rows`. `nanoseconds` is its rough time per score."""
    rows, classes = scores.shape
    settings = np.empty((2, rows), scores.dtype)
    settings[0], settings[1] = parameter, scale
    summary = np.empty((2, rows), scores.dtype)
    out = np.empty((rows if want_gradient else 0, classes), scores.dtype)
    over_rows(kernel, rows, nanoseconds * (classes + 8), scores, settings, summary, out, step=_ROW_STEP)
    summary = summary.astype(np.float64)
    return summary[0], Solution(summary[1], (out,) if want_gradient else ())


@inline
def across(vector: Vector, is_one_row: bool) -> Vector:
    """Each row's sum, in its lanes."""
    return simd.splat(vector, simd.total(vector)) if is_one_row else vector


@inline
def keep_above(work: Array, count: int, threshold: Vector) -> int:
    """Drop the vectors that lie wholly below `threshold`, and return how many are left."""
    width: int = simd.lanes(work)
    end = 0
    for at in range(0, count * width, width):
        x = simd.load(work, at)
        simd.store(work, end, x)
        end += width * simd.any_lane(x >= threshold)
    _pad(work, end)
    return end // width


@inline
def group_maxima(work: Array, count: int) -> tuple[int, int]:
    """For transposed rows, put the largest of every four scores in the spare room; return where, and how many."""
    width, first, groups = simd.lanes(work), count + simd.WIDE, (count + 3) // 4
    for group in range(groups):
        at = 4 * group * width
        low = simd.maximum(simd.load(work, at), simd.load(work, at + width))
        high = simd.maximum(simd.load(work, at + 2 * width), simd.load(work, at + 3 * width))
        simd.store(work, (first + group) * width, simd.maximum(low, high))
    _pad(work, (first + groups) * width)
    return first, groups


@inline
def _pad(work: Array, end: int) -> None:
    """Let loops over `work` end on a whole wide vector."""
    simd.store_wide(work, end, simd.widen(simd.splat(work, -np.inf)))


@inline
def _transpose(scores: Array, row: int, work: Array) -> None:
    width, classes = simd.lanes(scores), scores.shape[1]
    # Whole blocks read into the following rows, which is harmless while there are any.
    if (row + width) * classes + width <= scores.size:
        for column in range(0, classes, width):
            simd.transpose_block(scores, row * classes + column, classes, work, column * width, width)
    else:
        for lane in range(width):
            source = min(row + lane, len(scores) - 1)
            for column in range(classes):
                work[column * width + lane] = scores[source, column]


@inline
def _copy(scores: Array, row: int, work: Array) -> None:
    width, classes = simd.lanes(scores), scores.shape[1]
    whole = classes - classes % width
    for at in range(0, whole, width):
        simd.store(work, at, simd.load(scores, (row, at)))
    simd.store(work, whole, simd.load_part(scores, (row, whole), classes - whole, -np.inf))


@inline
def _peak(work: Array, count: int, is_one_row: bool) -> Vector:
    """Each row's largest score, or NaN if it holds a NaN or +inf."""
    width = simd.lanes(work)
    even = odd = simd.splat(work, -np.inf)
    is_clean = even == even
    for at in range(0, count * width, 2 * width):
        first, second = simd.load(work, at), simd.load(work, at + width)
        even, odd = simd.maximum(first, even), simd.maximum(second, odd)
        is_clean &= (first == first) & (second == second)
    peak = simd.where(is_clean, simd.maximum(even, odd), np.inf)
    if is_one_row:
        peak = simd.splat(work, simd.largest(peak))
    return simd.where(peak < np.inf, peak, np.nan)


@inline
def _shifted(score: Vector, peak: Vector, scale: Vector) -> Vector:
    # The maximum keeps the product from fusing with later sums, so that both passes round alike.
    return simd.maximum((score - peak) * scale, -np.inf)


@inline
def _spread(vector: Vector, lane: int) -> Vector:
    return simd.splat(vector, simd.lane(vector, lane))


@inline
def _fetch_wide(array: Array, at: int) -> None:
    for offset in range(0, simd.WIDE * simd.lanes(array), 64 // array.itemsize):
        simd.prefetch(array, at + offset)


@inline
def store_in_row(out: Array, at: int, end: int, vector: Vector) -> None:
    """Store a row's last vector. It spills into the next row, written later, but never past `end`."""
    if at + simd.lanes(out) <= end:
        simd.store(out, at, vector)
    else:
        simd.store_part(out, at, end - at, vector)


@inline
def solve_rows(
    start: int, stop: int, scores: Array, settings: Array, summary: Array, out: Array, solve: Any, probability: Any
) -> None:
    """Fill `summary` with peaks and values, and `out` with predictions unless it is empty."""
    width, classes = simd.lanes(scores), scores.shape[1]
    is_one_row = classes > _LONGEST_TRANSPOSED_ROW
    count, together = ((classes + width - 1) // width, 1) if is_one_row else (classes, width)
    work = np.empty((count + width + simd.WIDE + _SPARE) * width, scores.dtype)
    for row in range(start, stop, together):
        rows = min(together, stop - row)
        parameter, scale = simd.load_part(settings, (0, row), rows, 1), simd.load_part(settings, (1, row), rows, 1)
        # A scale that overflowed would turn the peak's own zero into NaN.
        scale = simd.minimum(scale, 1e38 if scores.itemsize == 4 else 1e308)
        if is_one_row:
            parameter, scale = _spread(parameter, 0), _spread(scale, 0)
            _copy(scores, row, work)
        else:
            _transpose(scores, row, work)
        _pad(work, count * width)
        peak = _peak(work, count, is_one_row)
        for at in range(0, count * width, width):
            simd.store(work, at, _shifted(simd.load(work, at), peak, scale))
        first, second, value = solve(work, count, is_one_row, parameter)
        simd.store_part(summary, (0, row), rows, peak)
        simd.store_part(summary, (1, row), rows, value)
        for lane in range(rows if len(out) else 0):
            begin, top = (row + lane) * classes, simd.lane(peak, lane)
            if not top > -np.inf:
                for column in range(classes):
                    out[row + lane, column] = 0 if top == -np.inf else np.nan
                continue
            shift, factor = _spread(peak, lane), _spread(scale, lane)
            found = _spread(first, lane), _spread(second, lane), _spread(parameter, lane)
            whole, wide = begin + classes - classes % width, begin + classes - classes % (simd.WIDE * width)
            widened = simd.widen(found[0]), simd.widen(found[1]), simd.widen(found[2])
            for at in range(begin, wide, simd.WIDE * width):
                _fetch_wide(scores, at + width * classes * (not is_one_row))
                several = _shifted(simd.load_wide(scores, at), simd.widen(shift), simd.widen(factor))
                simd.store_wide(out, at, probability(several, *widened))
            for at in range(wide, whole, width):
                simd.store(out, at, probability(_shifted(simd.load(scores, at), shift, factor), *found))
            if classes % width:
                x = _shifted(simd.load_part(scores, whole, classes % width, -np.inf), shift, factor)
                store_in_row(out, whole, stop * classes, probability(x, *found))
