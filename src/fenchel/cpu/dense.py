"""Dense products, a tile of registers at a time.

One side of each product is short, such as a head's features or a grammar's symbols. BLAS spends a third of its time
there on packing and clearing the long side, and its threads would ignore the framework's limit.

The right factor is copied to `panels`, a square of `_SIDE` at a time: strips of two vectors' width, one after another.
"""

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, kernel, subroutine, variable
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import scratch
from fenchel.ops.operation import Array

# Six rows of two vectors, and their factors, fill the 16 registers of AVX2.
_TILE_ROWS = 6
_SIDE = 128
# The keys whose weights are copied at a time: a multiple of `_TILE_ROWS` and of any lane count.
_KEYS = 336
# So few rows do not repay transposing the keys.
_FEW_ROWS = 4

# Where a matrix starts in a flat array, and the distance between its rows.
Place = tuple[int, int]
# A row of a strip.
Pair = tuple[Vector, Vector]


@borrowing
def dot(rows: Array, row: int, table: Array, key: int, size: int) -> float:
    """Of the `size` numbers from two flat offsets."""
    width, total = simd.lanes(table), simd.splat(table, 0)
    wide = size - size % (simd.WIDE * width)
    for at in range(0, wide, simd.WIDE * width):
        total += simd.fold(simd.load_wide(rows, row + at) * simd.load_wide(table, key + at))
    for at in range(wide, size, width):
        total += simd.load_part(rows, row + at, size - at, 0) * simd.load_part(table, key + at, size - at, 0)
    found: float = simd.total(total)
    return found


@subroutine
def _pack(source: Array, place: Place, depth: int, columns: int, strip: int, panels: Array) -> None:
    """Copy a matrix `[depth, columns]` into strips of that width. Zeros follow the last column."""
    width = simd.lanes(source)
    for left in range(0, columns, strip):
        for step in range(depth):
            origin, target = place[0] + step * place[1] + left, left * depth + step * strip
            whole = min(strip, columns - columns % width - left)
            for at in range(0, whole, width):
                simd.store(panels, target + at, simd.load(source, origin + at))
            for at in range(whole, min(strip, whole + 2 * width), width):
                simd.store(panels, target + at, simd.load_part(source, origin + at, columns - left - at, 0))


@subroutine
def _pack_transposed(source: Array, place: Place, depth: int, columns: int, panels: Array) -> None:
    """The same from a matrix `[columns, depth]`."""
    width = simd.lanes(source)
    strip = 2 * width
    for column in range(0, columns + -columns % strip, width):
        origin, target = place[0] + column * place[1], (column - column % strip) * depth + column % strip
        whole = depth - depth % width if column + width <= columns else 0
        for step in range(0, whole, width):
            simd.transpose_block(source, origin + step, place[1], panels, target + step * strip, strip)
        for step in range(whole, depth):
            for lane in range(width):
                is_inside = column + lane < columns
                panels[target + step * strip + lane] = source[origin + lane * place[1] + step] if is_inside else 0


@borrowing
def _added(sums: Pair, left: Array, at: int, first: Vector, second: Vector) -> Pair:
    # An unsigned index spares the test for a negative one.
    factor = left[np.uint64(at)]
    return sums[0] + first * factor, sums[1] + second * factor


@borrowing
def _tile(
    left: Array, at: int, pitch: int, stride: int, last: int, panels: Array, begin: int, end: int
) -> tuple[Pair, ...]:
    """Rows 0 to `last` of `left` times the strip from `begin` to `end`. Further rows repeat the last."""
    width, zero = simd.lanes(left), simd.splat(left, 0)
    a = b = c = d = e = f = zero, zero
    for own in range(begin, end, 2 * width):
        first, second = simd.load(panels, own), simd.load(panels, own + width)
        a = _added(a, left, at, first, second)
        b = _added(b, left, at + min(1, last) * pitch, first, second)
        c = _added(c, left, at + min(2, last) * pitch, first, second)
        d = _added(d, left, at + min(3, last) * pitch, first, second)
        e = _added(e, left, at + min(4, last) * pitch, first, second)
        f = _added(f, left, at + min(5, last) * pitch, first, second)
        at += stride
    return a, b, c, d, e, f


@borrowing
def _put(out: Array, at: int, sums: Pair, adds: bool) -> None:
    (first, second), middle = sums, at + simd.lanes(out)
    if adds:
        first, second = first + simd.load(out, at), second + simd.load(out, middle)
    simd.store(out, at, first)
    simd.store(out, middle, second)


@borrowing
def _load_part(array: Array, at: int, count: int) -> Pair:
    width = simd.lanes(array)
    return simd.load_part(array, at, count, 0), simd.load_part(array, at + width, count - width, 0)


@borrowing
def _put_part(out: Array, at: int, count: int, sums: Pair, adds: bool) -> None:
    width, before = simd.lanes(out), _load_part(out, at, count * adds)
    simd.store_part(out, at, count, sums[0] + before[0])
    simd.store_part(out, at + width, count - width, sums[1] + before[1])


@subroutine
def _multiply(
    left: Array,
    place: Place,
    stride: int,
    panels: Array,
    sizes: tuple[int, int, int],
    out: Array,
    to: Place,
    adds: bool,
) -> None:
    """`sizes` are the rows, the depth and the columns. A row of `left` has its entries `stride` apart."""
    (rows, depth, columns), strip, pitch = sizes, 2 * simd.lanes(left), to[1]
    for top in range(0, rows, _TILE_ROWS):
        count, at = min(_TILE_ROWS, rows - top), place[0] + top * place[1]
        for column in range(0, columns, strip):
            sums = _tile(left, at, place[1], stride, count - 1, panels, column * depth, (column + strip) * depth)
            target = to[0] + top * pitch + column
            if count == _TILE_ROWS and column + strip <= columns:
                _put(out, target, sums[0], adds)
                _put(out, target + pitch, sums[1], adds)
                _put(out, target + 2 * pitch, sums[2], adds)
                _put(out, target + 3 * pitch, sums[3], adds)
                _put(out, target + 4 * pitch, sums[4], adds)
                _put(out, target + 5 * pitch, sums[5], adds)
            else:
                for row in range(count):
                    _put_part(out, target + row * pitch, columns - column, sums[row], adds)


@kernel
def dense_dots(rows: Array, table: Array, out: Array) -> None:
    (heads, height, size), keys, features = out.shape, table.shape[1], table.shape[2]
    left, right, flat, panels = rows.ravel(), table.ravel(), out.ravel(), scratch(table, _SIDE * _SIDE)
    for head in range(heads):
        top, base = head * height, head * keys
        if height <= _FEW_ROWS:
            for key in range(size):
                for row in range(top, top + height):
                    flat[row * size + key] = dot(left, row * features, right, (base + key) * features, features)
            continue
        for key in range(0, size, _SIDE):
            for first in range(0, features, _SIDE):
                sizes = height, min(_SIDE, features - first), min(_SIDE, size - key)
                _pack_transposed(right, ((base + key) * features + first, features), sizes[1], sizes[2], panels)
                place, to = (top * features + first, features), (top * size + key, size)
                _multiply(left, place, variable(1), panels, sizes, flat, to, first > 0)


@subroutine
def _mix_row(weights: Array, row: int, size: int, table: Array, place: Place, out: Array, to: int) -> None:
    """One row alone does not repay a copy of the values."""
    (start, features), zero = place, simd.splat(table, 0)
    for first in range(0, size, _SIDE):
        for at in range(0, features, 2 * simd.lanes(table)):
            sums = zero, zero
            for key in range(first, min(first + _SIDE, size)):
                sums = _added(sums, weights, row + key, *_load_part(table, start + key * features + at, features - at))
            _put_part(out, to + at, features - at, sums, first > 0)


@kernel
def dense_mix(weights: Array, table: Array, out: Array) -> None:
    (heads, height, size), keys, features = weights.shape, table.shape[1], table.shape[2]
    left, right, flat, panels = weights.ravel(), table.ravel(), out.ravel(), scratch(table, _SIDE * _SIDE)
    for head in range(heads):
        top, base = head * height, head * keys
        if height == 1:
            _mix_row(left, top * size, size, right, (base * features, features), flat, top * features)
            continue
        for key in range(0, size, _SIDE):
            for first in range(0, features, _SIDE):
                sizes = height, min(_SIDE, size - key), min(_SIDE, features - first)
                strip = variable(2 * simd.lanes(table))
                _pack(right, ((base + key) * features + first, features), sizes[1], sizes[2], strip, panels)
                place, to = (top * size + key, size), (top * features + first, features)
                _multiply(left, place, variable(1), panels, sizes, flat, to, key > 0)


@kernel
def dense_spread(weights: Array, rows: Array, table: Array) -> None:
    (heads, height, size), keys, features = weights.shape, table.shape[1], table.shape[2]
    left, right, flat, strip = weights.ravel(), rows.ravel(), table.ravel(), variable(2 * simd.lanes(table))
    # Rows of weights often lie a power of two apart, and would then evict one another from the cache.
    copied, pitch, panels = scratch(table, _SIDE * _KEYS), variable(_KEYS), scratch(table, _SIDE * strip)
    for head in range(heads):
        for top in range(head * height, (head + 1) * height, _SIDE):
            for key in range(0, size, _KEYS):
                depth, count = min(_SIDE, (head + 1) * height - top), min(_KEYS, size - key)
                _pack(left, (top * size + key, size), depth, count, pitch, copied)
                for first in range(0, features, strip):
                    sizes, to = (count, depth, min(strip, features - first)), (head * keys + key) * features + first
                    _pack(right, (top * features + first, features), depth, sizes[2], strip, panels)
                    _multiply(copied, (variable(0), variable(1)), pitch, panels, sizes, flat, (to, features), np.True_)  # type: ignore[arg-type]
