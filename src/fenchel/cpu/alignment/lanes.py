"""Plain DTW without a gradient, with a pair of series in each lane of a wide vector.

The grid is swept by rows, which wastes no lanes in a narrow band. Sums round as those of `sweeps` do.
"""

import numpy as np

from fenchel.cpu.alignment.band import reach
from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, kernel, variable
from fenchel.cpu.runtime.simd.aligned import rows_like
from fenchel.cpu.runtime.simd.layout import VECTOR_BYTES, WIDE
from fenchel.ops.operation import Array, Arrays

LANES = WIDE * VECTOR_BYTES // 8
# Where the lanes would visit this many cells for each one that counts, `sweeps` is faster.
MOST_WASTE = 4


@borrowing
def _pack(series: Array, example: int, length: int, lane: int, packed: Array) -> bool:
    """Return whether all is finite, with room for any difference to be."""
    source, is_finite = series[example].flat, True
    for at in range(length * series.shape[2]):
        packed[np.uintp(at * LANES + lane)] = source[at]
        is_finite &= source[at] * 2 * 0 == 0
    return is_finite


@borrowing
def _sweep_row(row: int, first: int, stop: int, features: int, is_ragged: bool, work: Arrays) -> None:
    """Turn the costs of the row above into this one's. Entry j + 1 is for column j."""
    xs, ys, costs, reaches = work
    corner, left = simd.load_wide(costs, first * LANES), simd.widen(simd.splat(costs, np.inf))
    simd.store_wide(costs, 0, left)
    for column in range(first, stop):
        above = simd.load_wide(costs, (column + 1) * LANES)
        best, corner = simd.minimum(simd.minimum(above, corner), left), above
        distance, at = simd.splat(above, 0), 0
        while at < features * LANES:
            gap = simd.load_wide(xs, row * features * LANES + at) - simd.load_wide(ys, column * features * LANES + at)
            distance += gap * gap
            at += LANES
        left = best + distance
        if is_ragged:
            in_band = (simd.load_wide(reaches, 0) >= row - column) & (simd.load_wide(reaches, LANES) >= column - row)
            left = simd.where(in_band, left, np.inf)
        simd.store_wide(costs, (column + 1) * LANES, left)


@kernel
def hard_rows(start: int, stop: int, band: int, inputs: Arrays, lengths: Arrays, value: Array) -> None:
    """Minus the DTW of float64 series. A value that is not finite asks for `plain_rows`."""
    (x, y), (ns, ms, widening) = inputs, lengths
    # Both series, a row of the grid, and each lane's reach below and above. Unused lanes must hold no slow denormals.
    one, point = variable(1), x.shape[2] * LANES
    xs, ys = rows_like(x, one, x.shape[1] * point)[0], rows_like(x, one, y.shape[1] * point)[0]
    costs, reaches = rows_like(x, one, (y.shape[1] + 1) * LANES)[0], rows_like(x, one, 2 * LANES)[0]
    work = xs, ys, costs, reaches
    for first in range(start, stop, LANES):
        count, rows, columns, below, above, shortest, useful = min(LANES, stop - first), 0, 0, 0, 0, x.shape[1], 0.0
        for lane in range(count):
            n, m = ns[first + lane], ms[first + lane]
            low, high = reach(n, m, band + widening[first + lane])
            reaches[lane], reaches[LANES + lane] = low, high
            value[first + lane] = 0
            if n and m:
                rows, columns, below, above = max(rows, n), max(columns, m), max(below, low), max(above, high)
                shortest, useful = min(shortest, n), useful + n * min(m, low + high + 1)
                if not (_pack(x, first + lane, n, lane, xs) and _pack(y, first + lane, m, lane, ys)):
                    value[first + lane] = np.nan
        if 1.0 * LANES * rows * min(columns, below + above + 1) > MOST_WASTE * useful:
            value[first : first + count] = np.nan
            continue
        is_ragged = False
        for lane in range(count):
            is_ragged |= reaches[lane] < min(below, rows - 1) or reaches[LANES + lane] < min(above, columns - 1)
        costs[: (columns + 1) * LANES] = np.inf
        costs[:LANES] = 0.0
        for row in range(rows):
            _sweep_row(row, max(0, row - below), min(columns, row + above + 1), x.shape[2], is_ragged, work)
            for lane in range(count if row + 1 >= shortest else 0):
                if ns[first + lane] == row + 1 and ms[first + lane]:
                    value[first + lane] -= costs[ms[first + lane] * LANES + lane]
