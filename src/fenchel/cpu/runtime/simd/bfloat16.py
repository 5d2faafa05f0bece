"""Arrays of int16 hold bfloat16, a float32's upper half. Loads widen it to float32, and stores round."""

from typing import Any

from llvmlite import ir

from fenchel.cpu.runtime.simd.layout import INT32, constant

_NAN = 0x7FC00000


def bits_type(count: int) -> Any:
    return ir.VectorType(ir.IntType(16), count)


def widened(builder: Any, bits: Any) -> Any:
    words = ir.VectorType(INT32, bits.type.count)
    shifted = builder.shl(builder.zext(bits, words), constant(words, 16))
    return builder.bitcast(shifted, ir.VectorType(ir.FloatType(), words.count))


def rounded(builder: Any, vector: Any) -> Any:
    """To the nearest, and ties to even."""
    words = ir.VectorType(INT32, vector.type.count)
    bits, half = builder.bitcast(vector, words), constant(words, 16)
    is_odd = builder.and_(builder.lshr(bits, half), constant(words, 1))
    raised = builder.add(builder.add(bits, constant(words, 0x7FFF)), is_odd)
    raised = builder.select(builder.fcmp_unordered("uno", vector, vector), constant(words, _NAN), raised)
    return builder.trunc(builder.lshr(raised, half), bits_type(words.count))
