"""Explicit SIMD vectors for kernels.

A vector holds `lanes(array)` floats of the array's dtype. It has `+ - * /`, `abs` and comparisons,
which give masks with `& | ~`. A scalar that meets a vector takes the vector's dtype. An `index` is
a flat offset into a C-contiguous array of any rank, or a tuple with one entry per axis.
"""

from fenchel.kernels.simd.arithmetic import (
    all_lanes,
    any_lane,
    bits,
    cast,
    lane,
    lane_numbers,
    largest,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    splat,
    sqrt,
    total,
    where,
)
from fenchel.kernels.simd.elementary import exp, expm1, log, log1p, log_near_one
from fenchel.kernels.simd.layout import Mask, Vector, epsilon, lanes
from fenchel.kernels.simd.memory import gather, load, load_part, store, store_part, transpose_block

__all__ = [
    "Mask",
    "Vector",
    "all_lanes",
    "any_lane",
    "bits",
    "cast",
    "epsilon",
    "exp",
    "expm1",
    "gather",
    "lane",
    "lane_numbers",
    "lanes",
    "largest",
    "load",
    "load_part",
    "log",
    "log1p",
    "log_near_one",
    "lowest_bit",
    "maximum",
    "minimum",
    "smallest",
    "splat",
    "sqrt",
    "store",
    "store_part",
    "total",
    "transpose_block",
    "where",
]
