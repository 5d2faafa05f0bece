"""Moving vectors to and from arrays. Every access honours `NUMBA_BOUNDSCHECK`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.np.arrayobj import populate_array

from fenchel.cpu.runtime.simd import bfloat16
from fenchel.cpu.runtime.simd.layout import (
    BFLOAT16,
    INT32,
    VectorType,
    as_vector,
    broadcast,
    call_llvm,
    instruction,
    shuffle,
    suffix,
    vector_like,
)


class Place:
    """The element of a C-contiguous array that two neighbouring arguments, array and index, name."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any, first: int = 0) -> None:
        self.context, self.builder = context, builder
        array_type, index_type = signature.args[first : first + 2]
        self.array = context.make_array(array_type)(context, builder, values[first])
        self.vector = context.get_value_type(vector_like(array_type))
        self.alignment, self.is_narrow = array_type.dtype.bitwidth // 8, array_type.dtype == BFLOAT16
        index = values[first + 1]
        if isinstance(index_type, types.BaseTuple):
            self.offset = cgutils.intp_t(0)
            sizes = cgutils.unpack_tuple(builder, self.array.shape)
            for size, entry, kind in zip(sizes, cgutils.unpack_tuple(builder, index), index_type, strict=True):
                entry = context.cast(builder, entry, kind, types.intp)
                self.offset = builder.add(builder.mul(self.offset, size), entry)
        else:
            self.offset = context.cast(builder, index, index_type, types.intp)

    def pointer(self, count: Any, skip: Any = None) -> Any:
        """Point at `count` elements that start `skip` past this place."""
        builder = self.builder
        start = self.offset if skip is None else builder.add(self.offset, skip)
        if self.context.enable_boundscheck:
            count = cgutils.intp_t(count) if isinstance(count, int) else count
            with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
                for end in (start, builder.add(start, builder.sub(count, count.type(1)))):
                    cgutils.do_boundscheck(self.context, builder, end, self.array.nitems)
        return builder.gep(self.array.data, [start])

    @property
    def stored(self) -> Any:
        """The type of a vector in memory."""
        return bfloat16.bits_type(self.vector.count) if self.is_narrow else self.vector

    def encoded(self, vector: Any) -> Any:
        return bfloat16.rounded(self.builder, vector) if self.is_narrow else vector

    def vector_pointer(self, count: Any, skip: Any = None) -> Any:
        return self.builder.bitcast(self.pointer(count, skip), self.stored.as_pointer())

    def load(self, skip: Any = None) -> Any:
        pointer = self.vector_pointer(self.vector.count, skip)
        loaded = self.builder.load(pointer, align=self.alignment, typ=self.stored)
        return bfloat16.widened(self.builder, loaded) if self.is_narrow else loaded

    def store(self, vector: Any, skip: Any = None) -> None:
        self.builder.store(self.encoded(vector), self.vector_pointer(self.vector.count, skip), align=self.alignment)

    def leading_lanes(self, count: Any) -> tuple[Any, Any]:
        """A pointer and a mask for the first `count` lanes, or for all if there are fewer."""
        builder, width = self.builder, self.vector.count
        count = builder.select(builder.icmp_signed("<", count, count.type(width)), count, count.type(width))
        integer = ir.IntType(8 * max(self.alignment, 4))
        numbers = ir.Constant(ir.VectorType(integer, width), list(range(width)))
        limit = broadcast(builder, builder.trunc(count, integer), width)
        return self.vector_pointer(count), builder.icmp_signed("<", numbers, limit)


def element_vector(array: Any) -> VectorType:
    if not (isinstance(array, types.Array) and array.layout == "C" and array.dtype in {*types.real_domain, BFLOAT16}):
        raise TypeError(f"vectors need a C-contiguous float array, got {array}")
    return vector_like(array)


@instruction
def load(typing: Any, array: Any, index: Any) -> Any:
    """`load(array, index)`: the vector that starts there."""
    return element_vector(array)(array, index), lambda *arguments: Place(*arguments).load()


@instruction
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store(array, index, vector)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        Place(context, builder, signature, values).store(values[2])

    return types.void(array, index, element_vector(array)), generate


@instruction
def load_part(typing: Any, array: Any, index: Any, count: Any, fill: Any) -> Any:
    """`load_part(array, index, count, fill)`: read at most `count` lanes and fill the rest."""
    kind = element_vector(array)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = Place(context, builder, signature, values)
        pointer, mask = place.leading_lanes(values[2])
        filling = as_vector(context, builder, values[3], fill, kind)
        if not place.is_narrow:
            return _masked_load(place, pointer, mask, filling)
        # AVX2 would read each 16-bit lane by itself, so that is left for the array's end.
        result = cgutils.alloca_once(builder, place.vector)
        end = builder.add(place.offset, cgutils.intp_t(kind.count))
        with builder.if_else(builder.icmp_signed("<=", end, place.array.nitems), likely=True) as (inside, outside):
            with inside:
                builder.store(place.load(), result)
            with outside:
                builder.store(bfloat16.widened(builder, _masked_load(place, pointer, mask, place.stored(None))), result)
        return builder.select(mask, builder.load(result), filling)

    return kind(array, index, types.intp, fill), generate


def _masked_load(place: Place, pointer: Any, mask: Any, filling: Any) -> Any:
    arguments = [pointer, INT32(place.alignment), mask, filling]
    return call_llvm(place.builder, f"llvm.masked.load.{suffix(place.stored)}.p0", place.stored, arguments)


@instruction
def store_part(typing: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """`store_part(array, index, count, vector)`: write at most `count` lanes. Slow on some CPUs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = Place(context, builder, signature, values)
        pointer, mask = place.leading_lanes(values[2])
        arguments = [place.encoded(values[3]), pointer, INT32(place.alignment), mask]
        call_llvm(builder, f"llvm.masked.store.{suffix(place.stored)}.p0", ir.VoidType(), arguments)

    return types.void(array, index, types.intp, element_vector(array)), generate


@instruction
def gather(typing: Any, array: Any, index: Any, stride: Any) -> Any:
    """`gather(array, index, stride)`: a vector of elements that lie `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = Place(context, builder, signature, values)
        vector = ir.Constant(place.vector, ir.Undefined)
        for number in range(place.vector.count):
            pointer = place.pointer(1, builder.mul(values[2], cgutils.intp_t(number)))
            vector = builder.insert_element(vector, builder.load(pointer), INT32(number))
        return vector

    return element_vector(array)(array, index, types.intp), generate


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Swap ever smaller off-diagonal blocks: each round exchanges one bit of row and column."""
    width = len(rows)
    block = width // 2
    while block:
        low = [at - block + width if at & block else at for at in range(width)]
        high = [at + width if at & block else at + block for at in range(width)]
        rows = [
            shuffle(builder, rows[at & ~block], rows[at | block], high if at & block else low) for at in range(width)
        ]
        block //= 2
    return rows


@instruction
def transpose_block(
    typing: Any, source: Any, source_index: Any, source_stride: Any, target: Any, target_index: Any, target_stride: Any
) -> Any:
    """Copy a lanes-by-lanes block, transposed. Each stride is the distance between a side's rows."""
    width = element_vector(source).count
    if element_vector(target).count != width:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        reader, writer = (Place(context, builder, signature, values, first) for first in (0, 3))
        rows = [reader.load(builder.mul(values[2], cgutils.intp_t(row))) for row in range(width)]
        for row, vector in enumerate(_transposed(builder, rows)):
            writer.store(vector, builder.mul(values[5], cgutils.intp_t(row)))

    return types.void(source, source_index, types.intp, target, target_index, types.intp), generate


@instruction
def flat(typing: Any, array: Any) -> Any:
    """`flat(array)`: a view with one axis. Numba compiles a function again for each rank, and `ravel` too."""
    element_vector(array)
    kind = array.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view, size = context.make_array(kind)(context, builder), source.itemsize
        populate_array(view, source.data, [source.nitems], [size], size, source.meminfo)
        return impl_ret_borrowed(context, builder, kind, view._getvalue())

    return kind(array), generate


@instruction
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)`: start to fetch that cache line. It is a hint, so any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = Place(context, builder, signature, values)
        pointer = builder.bitcast(builder.gep(place.array.data, [place.offset]), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, INT32(0), INT32(3), INT32(1)])

    return types.void(array, index), generate
