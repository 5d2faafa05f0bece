"""The scores of one example's cells, and their derivatives, an antidiagonal at a time.

The score of cell (i, j) is grid[i, j] - ‖x[i] - y[j]‖². An alignment has series without features, and
soft-DTW an empty grid. A `pair` holds both series with one row per feature, x in order and then y
reversed, so that along an antidiagonal both advance by one. A `line` holds an antidiagonal of a grid,
by row number.
"""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector


@subroutine
def new_pair(x: Array, y: Array) -> Array:
    """Room for any example of a batch. A vector may run past the end of either series."""
    return np.empty((x.shape[2], x.shape[1] + y.shape[1] + 2 * simd.lanes(x)), x.dtype)


@inline
def y_shift(pair: Array, rows: int, columns: int, diagonal: int) -> int:
    """What to add to a row number on `diagonal` to find that cell's y in the pair."""
    return rows + simd.lanes(pair) + columns - 1 - diagonal


@subroutine
def pack(x: Array, y: Array, rows: int, columns: int, pair: Array) -> bool:
    """Fill the pair, and return whether all is finite."""
    width, features = simd.lanes(pair), len(pair)
    zero, poison = simd.splat(pair, 0), simd.splat(pair, 0)
    last = y_shift(pair, rows, columns, 0)
    for feature in range(features):
        for row in range(0, rows - width + 1, width):
            simd.store(pair, (feature, row), simd.gather(x, (row, feature), features))
        for row in range(rows - rows % width, rows):
            pair[feature, row] = x[row, feature]
        for column in range(width - 1, columns, width):
            simd.store(pair, (feature, last - column), simd.gather(y, (column, feature), -features))
        for column in range(columns - columns % width, columns):
            pair[feature, last - column] = y[column, feature]
        simd.store(pair, (feature, rows), zero)
        simd.store(pair, (feature, last + 1), zero)
        for at in range(0, last + 1, width):
            poison += simd.load(pair, (feature, at)) * 0
    return simd.all_lanes(poison == 0)


@subroutine
def unpack(pulls: Array, rows: int, columns: int, x: Array, y: Array) -> None:
    """Write out the derivatives in x and y of the squared distances that `pull` summed."""
    last = y_shift(pulls, rows, columns, 0)
    for feature in range(len(pulls)):
        source, x_feature, y_feature = pulls[feature], x[:, feature], y[:, feature]
        for row in range(rows):
            x_feature[row] = source[row] + source[row]
        for column in range(columns):
            value = source[np.uintp(last - column)]
            y_feature[column] = value + value


@inline
def difference(pair: Array, feature: int, row: int, shift: int) -> Vector:
    return simd.load(pair, (feature, row)) - simd.load(pair, (feature, row + shift))


@inline
def inner(pair: Array, other: Array, row: int, shift: int) -> Vector:
    """⟨x[i] - y[j], x′[i] - y′[j]⟩ for the vector of cells from `row` on."""
    total = simd.splat(pair, 0)
    for feature in range(len(pair)):
        total += difference(pair, feature, row, shift) * difference(other, feature, row, shift)
    return total


@inline
def pull(pair: Array, mass: Vector, row: int, shift: int, pulls: Array) -> None:
    """Add mass · (x[i] - y[j]) to x's place in `pulls`, and take it from y's."""
    for feature in range(len(pair)):
        step = difference(pair, feature, row, shift)
        simd.store(pulls, (feature, row), simd.load(pulls, (feature, row)) + mass * step)
        simd.store(pulls, (feature, row + shift), simd.load(pulls, (feature, row + shift)) - mass * step)


@inline
def read_line(grid: Array, diagonal: int, first: int, stop: int, line: Array) -> bool:
    """Return whether the line is free of NaN and +inf."""
    is_number = True
    for row in range(first, stop if len(grid) else first):
        line[row] = grid[row, diagonal - row]
        is_number &= line[row] < np.inf
    return is_number


@inline
def write_line(line: Array, diagonal: int, first: int, stop: int, grid: Array) -> None:
    for row in range(first, stop if len(grid) else first):
        grid[row, diagonal - row] = line[row]
