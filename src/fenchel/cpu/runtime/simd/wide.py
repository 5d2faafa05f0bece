"""Making wide vectors, and getting back from them."""

from typing import Any

from numba import types

from fenchel.cpu.runtime.simd.layout import WIDE, VectorType, instruction, shuffle
from fenchel.cpu.runtime.simd.memory import Place, element_vector


def _wide_place(context: Any, builder: Any, signature: Any, values: Any) -> Place:
    place = Place(context, builder, signature, values)
    place.vector = context.get_value_type(VectorType(element_vector(signature.args[0]).dtype, WIDE))
    return place


@instruction
def load_wide(typing: Any, array: Any, index: Any) -> Any:
    """`load_wide(array, index)`: the `WIDE` vectors that start there, as one."""
    kind = VectorType(element_vector(array).dtype, WIDE)
    return kind(array, index), lambda *arguments: _wide_place(*arguments).load()


@instruction
def store_wide(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store_wide(array, index, vector)`."""
    kind = VectorType(element_vector(array).dtype, WIDE)
    return types.void(array, index, kind), lambda *arguments: _wide_place(*arguments).store(arguments[3][2])


@instruction
def widen(typing: Any, vector: Any) -> Any:
    """`widen(vector)`: `WIDE` copies side by side."""
    order = list(range(vector.count)) * WIDE
    kind = VectorType(vector.dtype, WIDE)
    return kind(vector), lambda _, builder, __, values: shuffle(builder, values[0], values[0], order)


@instruction
def fold(typing: Any, vector: Any) -> Any:
    """`fold(wide)`: the sum of its registers."""
    kind = VectorType(vector.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = values[0]
        while (half := wide.type.count // 2) >= kind.count:
            wide = builder.fadd(*(shuffle(builder, wide, wide, range(at, at + half)) for at in (0, half)))
        return wide

    return kind(vector), generate
