"""Scratch that starts on a cache line. A vector that straddles two lines moves at half the rate."""

import mmap
import sys
from typing import Any

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from fenchel.cpu.runtime.compiler import inline, subroutine
from fenchel.cpu.runtime.simd.layout import INT32, call_llvm, instruction, lanes, vector_like
from fenchel.ops.operation import Array

CACHE_LINE = 64
_HUGE_BYTES, _MADV_HUGEPAGE = 2**22, 14


@inline
def whole_vectors(like: Array, count: int) -> int:
    """`count` rounded up to a multiple of the lanes."""
    width: int = lanes(like)
    return (count + width - 1) & -width


@instruction
def scratch(typing: Any, like: Any, shape: Any) -> Any:
    """`scratch(like, shape)`: as `np.empty` in the dtype of `like`, for which Numba would compile three functions."""
    sizes = types.UniTuple(types.intp, len(shape)) if isinstance(shape, types.BaseTuple) else types.intp
    kind = types.Array(vector_like(like).dtype, getattr(sizes, "count", 1), "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        extents = [values[1]] if sizes == types.intp else cgutils.unpack_tuple(builder, values[1])
        strides = [cgutils.intp_t(kind.dtype.bitwidth // 8)]
        for extent in reversed(extents):
            strides.insert(0, builder.mul(strides[0], extent))
        owner = context.nrt.meminfo_alloc_aligned(builder, strides[0], CACHE_LINE)
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(context.nrt.meminfo_data(builder, owner), array.data.type)
        if sys.platform == "linux":
            _ask_for_huge_pages(builder, data, strides[0])
        populate_array(array, data, extents, strides[1:], strides[-1], owner)
        return array._getvalue()

    return kind(like, sizes), generate


def _ask_for_huge_pages(builder: Any, data: Any, size: Any) -> None:
    """As NumPy does. Large blocks come fresh from the system each time, and small pages can outlast the kernel."""
    with builder.if_then(builder.icmp_signed(">=", size, size.type(_HUGE_BYTES)), likely=False):
        start = builder.and_(builder.ptrtoint(data, size.type), size.type(-mmap.PAGESIZE))
        call_llvm(builder, "madvise", INT32, [builder.inttoptr(start, cgutils.voidptr_t), size, INT32(_MADV_HUGEPAGE)])


@subroutine
def rows_like(like: Array, rows: int, count: int) -> Array:
    """Zeros in the dtype of `like`, with each row rounded up to whole vectors."""
    zeros: Array = scratch(like, (rows, whole_vectors(like, count)))
    for at in range(zeros.size):
        zeros.flat[at] = 0
    return zeros
