"""Narrowing a row down to the few scores that can be in its support."""

from typing import Any

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, variable
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.simplex.storage import fetch_wide
from fenchel.ops.operation import Array


@inline
def group_maxima(scores: Array, row: int, span: int, target: Array, end: int) -> int:
    """Append two vectors of maxima for each `span` scores to `target`, and return its new end."""
    width, classes = simd.lanes(scores), scores.shape[1]
    at, left = row * classes, classes % (2 * width)
    paired = at + classes - left
    even = odd = simd.splat(scores, -np.inf)
    if left:
        even = simd.load_part(scores, paired, left, -np.inf)
        odd = simd.load_part(scores, paired + width, left - width, -np.inf)
    while at < paired:
        stop = min(at + span, paired)
        while at < stop:
            even, odd = simd.maximum(simd.load(scores, at), even), simd.maximum(simd.load(scores, at + width), odd)
            at += 2 * width
        simd.store(target, end, even)
        simd.store(target, end + width, odd)
        even = odd = simd.splat(scores, -np.inf)
        end += 2 * width
    return end


@inline
def _append(score: Vector, floor: Vector, target: Array, end: int) -> int:
    kept: int = simd.store_chosen(target, end, ~(score < floor), score)
    return end + kept


@inline
def sift(
    source: Array, begin: int, size: int, floor: Vector, target: Array, end: int, is_long: Any, wanted: Array
) -> int:
    """Append those of `size` scores that are not below `floor` to `target`, and return its new end.

    A vector of -inf follows them. NaN is kept. Most of a long row is skipped; for a short row, the same
    places of `wanted` are fetched meanwhile.
    """
    width = simd.lanes(source)
    at, stop, wide = begin, begin + size, begin + size - size % (simd.WIDE * width)
    while at < wide:
        if len(wanted) and not is_long:
            fetch_wide(wanted, at)
        if not (is_long and simd.all_lanes(simd.load_wide(source, at) < simd.widen(floor))):
            for offset in (0, 2 * width):
                end = _append(simd.load(source, at + offset), floor, target, end)
                end = _append(simd.load(source, at + offset + width), floor, target, end)
        at += simd.WIDE * width
    while at < stop:
        simd.prefetch(wanted, at if len(wanted) else 0)
        end = _append(simd.load_part(source, at, stop - at, -np.inf), floor, target, end)
        at += width
    simd.store(target, end, simd.splat(source, -np.inf))
    return end


@inline
def pad(work: Array, end: int) -> int:
    """Let loops over `work` end on a whole wide vector, and return how many vectors reach to `end`."""
    simd.store_wide(work, end, simd.widen(simd.splat(work, -np.inf)))
    count: int = (end + simd.lanes(work) - 1) // simd.lanes(work)
    return count


@inline
def keep_above(work: Array, count: int, floor: Vector) -> int:
    """Drop what lies below `floor` from one row's `count` vectors, and return how many are left."""
    first, is_long = variable(0), np.bool_(False)
    return pad(work, sift(work, first, count * simd.lanes(work), floor, work, first, is_long, work))
