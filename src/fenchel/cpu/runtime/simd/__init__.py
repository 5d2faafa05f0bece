"""Explicit SIMD vectors for kernels.

A vector holds `lanes(array)` floats of the array's dtype. It has `+ - * /`, `abs` and comparisons,
which give masks with `& | ~`. A scalar that meets a vector takes the vector's dtype. An `index` is
a flat offset into a C-contiguous array of any rank, or a tuple with one entry per axis. Loads and stores
also take arrays of bfloat16.

A wide vector is `WIDE` registers that every operation handles in turns. The processor cannot look
far enough ahead to overlap long chains such as `exp(log(x))` by itself; this makes them overlap.
"""

from fenchel.cpu.runtime.simd.arithmetic import (
    all_lanes,
    any_lane,
    bits,
    cast,
    count,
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
from fenchel.cpu.runtime.simd.elementary import exp, expm1, log, log1p, power, power_near_one
from fenchel.cpu.runtime.simd.layout import WIDE, Mask, Vector, epsilon, lanes
from fenchel.cpu.runtime.simd.memory import flat, gather, load, load_part, prefetch, store, store_part, transpose_block
from fenchel.cpu.runtime.simd.packing import store_chosen
from fenchel.cpu.runtime.simd.wide import fold, load_wide, store_wide, widen

__all__ = [
    "WIDE",
    "Mask",
    "Vector",
    "all_lanes",
    "any_lane",
    "bits",
    "cast",
    "count",
    "epsilon",
    "exp",
    "expm1",
    "flat",
    "fold",
    "gather",
    "lane",
    "lane_numbers",
    "lanes",
    "largest",
    "load",
    "load_part",
    "load_wide",
    "log",
    "log1p",
    "lowest_bit",
    "maximum",
    "minimum",
    "power",
    "power_near_one",
    "prefetch",
    "smallest",
    "splat",
    "sqrt",
    "store",
    "store_chosen",
    "store_part",
    "store_wide",
    "total",
    "transpose_block",
    "where",
    "widen",
]
