"""Vector operations on the exponent bits of float32, for numbers that carry their own exponent."""

from typing import Any

from llvmlite import ir

from fenchel.kernels.simd.layout import INT32, call_llvm, constant, instruction, suffix

_MANTISSA_BITS, _BIAS = 23, 127


def _on_bits(emit: Any) -> Any:
    """Define a unary operation by `emit(builder, x, integers)`, the last being the type of x's bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, values[0], ir.VectorType(INT32, values[0].type.count))

    return instruction(lambda typing, vector: (vector(vector), generate) if vector.dtype.bitwidth == 32 else None)


@_on_bits
def nearest_whole(builder: Any, x: Any, integers: Any) -> Any:
    return call_llvm(builder, f"llvm.rint.{suffix(x.type)}", x.type, [x])


@_on_bits
def power_of_two(builder: Any, x: Any, integers: Any) -> Any:
    """2^x for a whole x from -126 to 127."""
    # The sum is exact, and has the biased exponent in its low bits.
    biased = builder.bitcast(builder.fadd(x, constant(x.type, 2.0**_MANTISSA_BITS + _BIAS)), integers)
    return builder.bitcast(builder.shl(biased, constant(integers, _MANTISSA_BITS)), x.type)


@_on_bits
def exponent_of(builder: Any, x: Any, integers: Any) -> Any:
    """floor(log2 x) for a positive x."""
    biased = builder.lshr(builder.bitcast(x, integers), constant(integers, _MANTISSA_BITS))
    return builder.sitofp(builder.sub(biased, constant(integers, _BIAS)), x.type)


@_on_bits
def mantissa_of(builder: Any, x: Any, integers: Any) -> Any:
    """x / 2^exponent_of(x), from 1 to 2."""
    fraction = builder.and_(builder.bitcast(x, integers), constant(integers, 2**_MANTISSA_BITS - 1))
    return builder.bitcast(builder.or_(fraction, constant(integers, _BIAS << _MANTISSA_BITS)), x.type)
