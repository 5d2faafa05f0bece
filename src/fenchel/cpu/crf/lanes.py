"""A group of examples, one in each lane, that share a transition matrix.

A *step* numbers an example's kept positions, and after them its skipped ones. `places[step, lane]` is that position's
number in the whole batch. Lanes beyond the last example repeat it. Scratch has a row for each vector.
"""

from typing import Any

from llvmlite import ir
from numba import types

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, subroutine
from fenchel.cpu.runtime.simd.aligned import scratch
from fenchel.cpu.runtime.simd.layout import VECTOR_BYTES, instruction
from fenchel.cpu.runtime.simd.memory import Place
from fenchel.ops.operation import Array

# The sums that a product keeps in registers.
TILE = 9


def whole_tiles(tags: int) -> int:
    return -(-tags // TILE) * TILE


def lane_count(dtype: Any) -> int:
    return VECTOR_BYTES // int(dtype.itemsize)


@subroutine
def vectors(like: Array, count: int) -> Array:
    """Scratch for so many vectors, one to a row."""
    rows: Array = scratch(like, (count, simd.lanes(like)))
    return rows


@borrowing
def list_places(kept: Array, example: int, lane: int, places: Array) -> int:
    """Fill a lane of `places`, and return how many positions are kept."""
    length = kept.shape[1]
    steps, skipped = 0, length - 1
    for place in range(example * length, (example + 1) * length):
        is_kept = kept.flat[place]
        places.flat[(steps if is_kept else skipped) * places.shape[1] + lane] = place
        steps, skipped = steps + is_kept, skipped - 1 + is_kept
    return steps


def _block_copy(is_read: bool) -> Any:
    """Define `copy(rows, tag, places, at, block, start, tags)`, between a square block and a piece of each lane's row.

    It is a loop over the lanes, unrolled.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, places, block = (Place(context, builder, signature, values, first) for first in (0, 2, 4))
        width, number = block.vector.count, values[6].type
        rows.vector = ir.VectorType(rows.vector.element, width)
        starts = [builder.mul(builder.load(places.pointer(1, number(lane))), values[6]) for lane in range(width)]
        if is_read:
            for lane, vector in enumerate([rows.load(start) for start in starts]):
                block.store(builder.fpext(vector, block.vector), number(lane * width))
        else:
            for start, vector in [(start, block.load(number(lane * width))) for lane, start in enumerate(starts)]:
                rows.store(builder.fptrunc(vector, rows.vector), start)

    def copy(typing: Any, rows: Any, tag: Any, places: Any, at: Any, block: Any, start: Any, tags: Any) -> Any:
        return types.void(rows, tag, places, at, block, start, types.intp), generate

    return instruction(copy)


_read_block, _write_block = _block_copy(True), _block_copy(False)


@borrowing
def read_rows(source: Array, places: Array, step: int, tags: int, target: Array, row: int) -> None:
    """Copy the rows of `tags` numbers that `places[step]` names into the lanes of `target`, from `row` on."""
    width = simd.lanes(target)
    if tags < width:
        for at in range(tags * width):
            target.flat[row * width + at] = source.flat[places.flat[step * width + at % width] * tags + at // width]
        return
    for block in range(0, tags, width):
        # The last block overlaps the one before it.
        tag = block if block + width < tags else tags - width
        at = (row + tag) * width
        _read_block(source, tag, places, step * width, target, at, tags)
        simd.transpose_block(target, at, width, target, at, width)


@borrowing
def write_rows(source: Array, row: int, places: Array, step: int, tags: int, spare: Array, target: Array) -> None:
    """The reverse of `read_rows`. `spare` holds a vector for each lane."""
    width = simd.lanes(source)
    if tags < width:
        for at in range(tags * width):
            target.flat[places.flat[step * width + at % width] * tags + at // width] = source.flat[row * width + at]
        return
    for block in range(0, tags, width):
        tag = block if block + width < tags else tags - width
        simd.transpose_block(source, (row + tag) * width, width, spare, 0, width)
        _write_block(target, tag, places, step * width, spare, 0, tags)


@borrowing
def fold_tags(rows: Array, row: int, tags: int, matrix: Array, out: Array, fold: Any, empty: float) -> None:
    """out[j] = the fold over i of `rows[row + i]` and `matrix[i, j]`. The matrix's rows are whole tiles."""
    width, columns = simd.lanes(out), matrix.shape[1]
    # Tiles of one less may waste less.
    is_full = -tags % TILE <= -tags % (TILE - 1)
    for column in range(0, tags, TILE - 1 + is_full):
        last = simd.splat(out, empty)
        low = high = last, last, last, last
        for source in range(tags if is_full else 0):
            x, at = simd.load(rows, (row + source) * width), source * columns + column
            low, high = _four(low, matrix, at, x, fold), _four(high, matrix, at + 4, x, fold)
            last = fold(last, matrix.flat[at + 8], x)
        for source in range(0 if is_full else tags):
            x, at = simd.load(rows, (row + source) * width), source * columns + column
            low, high = _four(low, matrix, at, x, fold), _four(high, matrix, at + 4, x, fold)
        _store_three(out, column * width, low[0], low[1], low[2])
        _store_three(out, (column + 3) * width, low[3], high[0], high[1])
        _store_three(out, (column + 6) * width, high[2], high[3], last)


@borrowing
def _four(sums: Any, matrix: Array, at: int, x: simd.Vector, fold: Any) -> Any:
    (a, b, c, d), m = sums, matrix.flat
    return fold(a, m[at], x), fold(b, m[at + 1], x), fold(c, m[at + 2], x), fold(d, m[at + 3], x)


@borrowing
def _store_three(out: Array, at: int, first: simd.Vector, second: simd.Vector, third: simd.Vector) -> None:
    simd.store(out, at, first)
    simd.store(out, at + simd.lanes(out), second)
    simd.store(out, at + 2 * simd.lanes(out), third)
