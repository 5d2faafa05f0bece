"""How rows lie in the `work` array of a solver.

Short rows lie there transposed, one in each lane, so that a root-finder's scalar step serves a whole
register of rows; a long row fills all lanes, and `across` then joins them.
"""

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, subroutine, variable
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import scratch
from fenchel.cpu.simplex.candidates import group_maxima, pad, sift
from fenchel.ops.operation import Array

LONGEST_TRANSPOSED_ROW = 512


@subroutine
def room_for(out: Array) -> tuple[Array, Array]:
    """The `work` and the `lists` of `lay_out`."""
    width, classes = simd.lanes(out), out.shape[1]
    size = classes + -classes % width + width
    if classes > LONGEST_TRANSPOSED_ROW:
        return scratch(out, size + simd.WIDE * width), scratch(out, 0)
    lists = scratch(out, size * width)
    for at in range(0, len(lists), width):
        simd.store(lists, at, simd.splat(lists, -np.inf))
    return scratch(out, (size + simd.WIDE) * width), lists


@inline
def across(vector: Vector, is_one_row: bool) -> Vector:
    """Each row's sum, in its lanes."""
    return simd.splat(vector, simd.total(vector)) if is_one_row else vector


@inline
def spread(vector: Vector, lane: int) -> Vector:
    return simd.splat(vector, simd.lane(vector, lane))


@inline
def transpose(source: Array, begin: int, stride: int, columns: int, work: Array) -> None:
    width = simd.lanes(source)
    for column in range(0, columns, width):
        simd.transpose_block(source, begin + column, stride, work, column * width, width)


@inline
def lay_out(scores: Array, row: int, rows: int, span: int, floor: Vector, lists: Array, work: Array, out: Array) -> int:
    """Fill `work` with the rows' maxima over each `span`, or without one with their scores from `floor` up.

    Returns the count of vectors. Short rows pass through `lists`, which holds only -inf between calls.
    """
    width, classes = simd.lanes(scores), scores.shape[1]
    is_one_row, stride, longest = len(lists) == 0, len(lists) // width, variable(0)
    target = work if is_one_row else lists
    for lane in range(rows):
        if span:
            end = group_maxima(scores, row + lane, span, target, lane * stride)
        else:
            begin, own = (row + lane) * classes, spread(floor, lane)
            end = sift(simd.flat(scores), begin, classes, own, target, lane * stride, is_one_row, simd.flat(out))
        longest = max(longest, end - lane * stride)
    if is_one_row:
        return pad(work, longest)
    transpose(lists, variable(0), stride, longest, work)
    for column in range(0, longest, width):
        for lane in range(width):
            simd.store(lists, lane * stride + column, simd.splat(lists, -np.inf))
    return pad(work, longest * width)
