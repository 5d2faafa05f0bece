"""The walk over rows that every prediction on the simplex shares.

A prediction is `probability(x, first, second, parameter)` for x = (score - peak) · scale and two
numbers per row that `solve(work, count, is_one_row, parameter, start)` finds, with the value. `work`
holds `count` vectors of x, as `layout` describes.

A sparse prediction is zero where x is below a threshold of at least -1. The threshold for some of the
scores is lower than that for all, and close to it if they are the largest. So `bound(work, count,
is_one_row, parameter)` first sees the maxima of groups of scores, and returns a `start` below their
threshold; `solve` then sees only the scores above that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, inline
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.threads import over_rows
from fenchel.cpu.simplex.candidates import pad
from fenchel.cpu.simplex.layout import LONGEST_TRANSPOSED_ROW, lay_out, spread, transpose
from fenchel.cpu.simplex.storage import aligned_empty, fetch_burst, fetch_wide, store_in_row
from fenchel.ops.operation import Array, Solution

# A transposed row has this many groups, unless it is too short to gain from them.
_GROUPS = 32
SHORTEST_GROUPED_ROW = 64
# A long row has groups of this many scores.
_GROUP_SIZE = 32
# A multiple of any lane count.
ROW_STEP = 16
# A row takes about as long as if it had so many more scores.
ROW_OVERHEAD = 32


def solve_all_rows(
    kernel: Callable[..., None],
    scores: Array,
    parameter: Any,
    scale: Any,
    strength: float,
    want_gradient: bool,
    nanoseconds: float,
) -> tuple[Array, Solution]:
    """Run a kernel that wraps `solve_rows`. `nanoseconds` is its rough time per score.

    `parameter` and `scale` are both numbers, or both have one entry per row. The value is multiplied by `strength`.
    """
    rows, classes = scores.shape
    settings, summary = np.array((parameter, scale), scores.dtype).reshape(2, -1), np.empty((2, rows))
    out = aligned_empty((rows if want_gradient else 0, classes), scores.dtype)
    nanoseconds *= classes + ROW_OVERHEAD
    over_rows(kernel, rows, nanoseconds, scores, settings, strength, summary, out, None, step=ROW_STEP)
    return summary[0], Solution(summary[1], (out,) if want_gradient else ())


@inline
def finite_scale(scale: Vector) -> Vector:
    """A factor for scores. One that overflowed would turn a zero into NaN."""
    return simd.minimum(scale, 1e38 if simd.epsilon(scale) > 1e-10 else 1e308)


@inline
def _parameter_and_scale(settings: Array, row: int, rows: int) -> tuple[Vector, Vector]:
    if rows == 1 or settings.shape[1] == 1:
        own = min(row, settings.shape[1] - 1)
        return simd.splat(settings, settings[0, own]), finite_scale(simd.splat(settings, settings[1, own]))
    return simd.load_part(settings, (0, row), rows, 1), finite_scale(simd.load_part(settings, (1, row), rows, 1))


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
def shift_to_peak(work: Array, count: int, is_one_row: bool, scale: Vector) -> Vector:
    """Turn the scores in `work` into x, and return their peaks."""
    peak = _peak(work, count, is_one_row)
    for at in range(0, count * simd.lanes(work), simd.lanes(work)):
        simd.store(work, at, _shifted(simd.load(work, at), peak, scale))
    return peak


@inline
def _write_row(
    scores: Array, row: int, ahead: int, peak: Vector, scale: Vector, found: Any, probability: Any, out: Array, end: int
) -> None:
    """Write a row's prediction, and fetch the scores that lie `ahead` meanwhile. See `store_in_row` for `end`."""
    width, classes = simd.lanes(scores), scores.shape[1]
    at, stop = row * classes, (row + 1) * classes
    wide = stop - classes % (simd.WIDE * width)
    widened = simd.widen(found[0]), simd.widen(found[1]), simd.widen(found[2])
    while at < wide:
        fetch_wide(scores, at + ahead)
        several = _shifted(simd.load_wide(scores, at), simd.widen(peak), simd.widen(scale))
        simd.store_wide(out, at, probability(several, *widened))
        at += simd.WIDE * width
    while at < stop:
        simd.prefetch(scores, at + ahead)
        x = _shifted(simd.load_part(scores, at, stop - at, -np.inf), peak, scale)
        store_in_row(out, at, end, probability(x, *found))
        at += width


@inline
def _copy(source: Array, begin: int, size: int, end: int, target: Array) -> None:
    """Copy `size` numbers, or those before `end`, and fetch the next places meanwhile."""
    at, stop, step = begin, min(begin + size, end), simd.WIDE * simd.lanes(source)
    while at + step <= stop:
        fetch_wide(target, at + size)
        simd.store_wide(target, at, simd.load_wide(source, at))
        at += step
    while at < stop:
        store_in_row(target, at, end, simd.load_part(source, at, stop - at, 0))
        at += simd.lanes(source)


@borrowing
def solve_rows(
    start: int,
    stop: int,
    scores: Array,
    settings: Array,
    strength: float,
    summary: Array,
    out: Array,
    rounded: Array | None,
    room: tuple[Array, Array],
    bound: Any,
    solve: Any,
    probability: Any,
) -> None:
    """Fill `summary` with peaks and values, and `out` with predictions unless it is empty.

    `rounded` gets the predictions too, in bfloat16. `bound` is None for a dense prediction.
    """
    width, classes = simd.lanes(scores), scores.shape[1]
    (work, lists), is_one_row = room, classes > LONGEST_TRANSPOSED_ROW
    together = 1 if is_one_row else width
    ahead = together * classes
    is_grouped = bound is not None and classes >= SHORTEST_GROUPED_ROW
    span = 2 * width * (_GROUP_SIZE if is_one_row else (classes + _GROUPS - 1) // _GROUPS)
    for row in range(start, stop, together):
        rows = min(together, stop - row)
        parameter, scale = _parameter_and_scale(settings, row, rows)
        threshold, floor, is_rough = simd.splat(scores, -1), simd.splat(scores, -np.inf), is_grouped
        fetched = row * classes + ahead
        # The groups' maxima and then the candidates take one path, so that it is compiled once.
        while True:
            # Whole blocks read into the following rows, which is harmless while there are any.
            if is_grouped or is_one_row or (row + width) * classes + width > scores.size:
                count = lay_out(scores, row, rows, span * is_rough, floor, lists, work, out)
            else:
                transpose(simd.flat(scores), row * classes, classes, classes, work)
                count = pad(work, classes * width)
            fetched = fetch_burst(scores, fetched)
            peak = shift_to_peak(work, count, is_one_row, scale)
            fetched = fetch_burst(scores, fetched)
            if not is_rough:
                break
            if bound is not None:
                threshold = bound(work, count, is_one_row, parameter)
            floor, is_rough = peak + threshold * (1 + 8 * simd.epsilon(scores)) / scale, False
        first, second, value = solve(work, count, is_one_row, parameter, threshold)
        value = simd.where(peak > -np.inf, value, 0)
        for lane in range(rows):
            summary[0, row + lane], summary[1, row + lane] = simd.lane(peak, lane), simd.lane(value, lane) * strength
        for lane in range(rows if len(out) else 0):
            top = simd.lane(peak, lane)
            if top > -np.inf:
                found = spread(first, lane), spread(second, lane), spread(parameter, lane)
                shift, factor = spread(peak, lane), spread(scale, lane)
                _write_row(scores, row + lane, ahead, shift, factor, found, probability, out, stop * classes)
            else:
                for column in range(classes):
                    out[row + lane, column] = 0 if top == -np.inf else np.nan
        if rounded is not None:
            _copy(out, row * classes, ahead, stop * classes, rounded)
