"""The scaled path's products in float32, which doubles their speed where there are many tags.

If no entry of E is tiny, each entry of a product is within a factor of the vector's largest term, so
the vector's negligible entries may be dropped however sharp the unary scores are. Each step then
adds one float32 rounding, which is why only short chains of float32 scores come here.
"""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.chain.conversions import load_as, store_rounded
from fenchel.kernels.chain.products import add_product
from fenchel.kernels.chain.rows import fill_row, rows_like
from fenchel.kernels.compiler import subroutine
from fenchel.kernels.primitive import Array

FEWEST_TAGS = 40
MOST_STEPS = 256
# The product of these two is still a normal float32.
_SMALLEST_WEIGHT = 1e-10
_NEGLIGIBLE = 1e-26


@subroutine
def rounded_rows(rows: int, tags: int) -> Array:
    return rows_like(np.empty((0, 0), np.float32), rows, tags)


@subroutine
def round_matrix(matrix: Array, out: Array) -> bool:
    """Copy E, and return whether it is fit for `rounded_product`."""
    is_fit = True
    for source in range(len(matrix)):
        for target in range(len(matrix)):
            out[source, target] = matrix[source, target]
            is_fit &= matrix[source, target] >= _SMALLEST_WEIGHT
    return is_fit


@subroutine
def rounded_product(rows: Array, row: int, size: float, matrix: Array, work: Array, out: Array, to: int) -> None:
    """out[to] = rows[row] @ matrix, where the row's largest entry is about `size` or more. `work` has three rows."""
    shrink = 1 / size
    for tag in range(0, rows.shape[1], simd.lanes(rows)):
        entries = simd.load(rows, (row, tag)) * shrink
        store_rounded(work, (row % 2, tag), simd.where(entries > _NEGLIGIBLE, entries, 0))
    fill_row(work, 2, 0.0)
    add_product(work, row % 2, matrix, work, 2)
    for tag in range(0, out.shape[1], simd.lanes(out)):
        simd.store(out, (to, tag), load_as(work, (2, tag), out) * size)
