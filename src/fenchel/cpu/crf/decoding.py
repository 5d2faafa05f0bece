"""Viterbi with examples in the lanes. It leaves those that have a NaN, no path or huge scores pending."""

from typing import Any

import numpy as np

from fenchel.cpu.chain.products import max_plus
from fenchel.cpu.chain.viterbi import MANY_TAGS, MODERATE
from fenchel.cpu.crf.lanes import fold_tags, lane_count, list_places, read_rows, vectors, whole_tiles
from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, kernel, variable
from fenchel.cpu.runtime.simd import Mask, Vector
from fenchel.cpu.runtime.threads import over_rows
from fenchel.ops.crf import END, START
from fenchel.ops.masks import DROWNING
from fenchel.ops.operation import Array


def find_paths(unary: Array, table: Array, kept: Array, pending: Array, out: Array) -> None:
    """Write the best tags under the one table to `out`, and clear the flags of the examples that they are right for."""
    rows, length, tags = unary.shape
    dtype = unary.dtype if tags >= MANY_TAGS else np.dtype(np.float64)
    limit = MODERATE if dtype.itemsize == 4 else -DROWNING
    if not table.max() < limit:
        return
    matrix = np.zeros((tags + 1, whole_tiles(tags)), dtype)
    matrix[:, :tags] = table[:END]
    # The scores of the ways into each tag, and into the end.
    into = np.concatenate([table[:START].T, table[END:]])
    nanoseconds = length * (10 + tags * (1 + 0.05 * tags))
    arguments = unary, kept, matrix, np.ascontiguousarray(into), limit, pending, out
    over_rows(_decode_groups, rows, nanoseconds, *arguments, step=lane_count(dtype))


@borrowing
def _forward(
    unary: Array, matrix: Array, places: Array, lengths: Vector, longest: int, limit: float, scratch: Any
) -> Mask:
    """Fill `values`, each step's less the peak of the step before, and return the lanes that stay moderate."""
    (values, best), width, tags = scratch, simd.lanes(matrix), unary.shape[2]
    shift, is_moderate = simd.splat(matrix, 0), lengths == lengths
    for tag in range(tags):
        simd.store(best, tag * width, simd.splat(matrix, matrix.flat[tags * matrix.shape[1] + tag]))
    for step in range(longest):
        row, peak, is_clean = step * tags, simd.splat(matrix, -np.inf), is_moderate
        read_rows(unary, places, step, tags, values, row)
        for tag in range(tags):
            value = simd.load(values, (row + tag) * width) + (simd.load(best, tag * width) - shift)
            simd.store(values, (row + tag) * width, value)
            peak, is_clean = simd.maximum(value, peak), is_clean & (value == value)
        shift, is_moderate = peak, is_clean & (abs(peak) < limit) | (lengths <= step) & is_moderate
        fold_tags(values, row, tags, matrix, best, max_plus, -np.inf)
    return is_moderate


@borrowing
def _trace_back(
    into: Array, places: Array, lengths: Vector, longest: int, limit: float, scratch: Any, out: Array
) -> Mask:
    """Write the tags, and return the lanes whose path stays moderate. The last row of `places` holds the next tags."""
    (values, ways), tags, length = scratch, into.shape[1], out.shape[1]
    width, is_moderate = simd.lanes(values), lengths == lengths
    for lane in range(width):
        places.flat[length * width + lane] = tags
    for step in range(length - 1, -1, -1):
        best, chosen, number = simd.splat(values, -np.inf), simd.splat(values, 0), simd.splat(values, 0)
        if step < longest:
            read_rows(into, places, length, tags, ways, variable(0))
            for tag in range(tags):
                value = simd.load(values, (step * tags + tag) * width) + simd.load(ways, tag * width)
                chosen, best, number = simd.where(value > best, number, chosen), simd.maximum(value, best), number + 1
        is_moderate &= (best > -limit) | (lengths <= step)
        simd.store(ways, 0, simd.where(lengths > step, chosen, -1))
        for lane in range(width):
            out.flat[places.flat[step * width + lane]] = tag = int(ways.flat[lane])
            places.flat[length * width + lane] = tags if tag < 0 else tag
    return is_moderate


@kernel
def _decode_groups(
    start: int,
    stop: int,
    unary: Array,
    kept: Array,
    matrix: Array,
    into: Array,
    limit: float,
    pending: Array,
    out: Array,
) -> None:
    width, (_, length, tags), counts = simd.lanes(matrix), unary.shape, vectors(matrix, variable(1))
    scratch = vectors(matrix, length * tags), vectors(matrix, matrix.shape[1])
    places = np.empty((length + 1, width), np.int64)
    for first in range(start, stop, width):
        longest = variable(0)
        for lane in range(width):
            counts.flat[lane] = steps = list_places(
                kept, first + lane if first + lane < stop else stop - 1, lane, places
            )
            longest = steps if steps > longest else longest
        lengths = simd.load(counts, 0)
        is_moderate = _forward(unary, matrix, places, lengths, longest, limit, scratch)
        doubtful = simd.bits(~(is_moderate & _trace_back(into, places, lengths, longest, limit, scratch, out)))
        for lane in range(width if first + width < stop else stop - first):
            pending[first + lane] = doubtful >> lane & 1 > 0
