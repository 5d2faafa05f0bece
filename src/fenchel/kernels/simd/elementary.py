"""Vector exponentials and logarithms, good to about two units in the last place.

Denormals are slow, so `exp` flushes results below the smallest normal number to zero, and `log`
tells denormal arguments apart only roughly.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from fenchel.kernels.simd.layout import constant, instruction

# ln 2 in two parts; the first has so few bits that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058277e-4


class _Emitter:
    """Writes arithmetic on one vector type; a Python number stands for a constant vector."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.real = builder, vector
        self.single = isinstance(vector.element, ir.FloatType)
        self.limits: Any = np.finfo(np.float32 if self.single else np.float64)
        self.integer = ir.VectorType(ir.IntType(self.limits.bits), vector.count)
        self.mantissa = constant(self.integer, self.limits.nmant)
        # Adding this rounds to a whole number, which then stands in the low bits.
        self.rounder = 1.5 * 2.0**self.limits.nmant

    def lift(self, value: Any) -> Any:
        return constant(self.real, float(value)) if isinstance(value, int | float) else value

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(self.lift(left), self.lift(right), flags=["contract"])

    def times(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(self.lift(left), self.lift(right), flags=["contract"])

    def choose(self, left: Any, relation: str, right: Any, chosen: Any, other: Any) -> Any:
        holds = self.builder.fcmp_ordered(relation, left, self.lift(right))
        return self.builder.select(holds, self.lift(chosen), self.lift(other))

    def bits(self, value: Any) -> Any:
        return self.builder.bitcast(self.lift(value), self.integer)

    def polynomial(self, x: Any, coefficients: Sequence[float]) -> Any:
        result = self.lift(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.add(self.times(result, x), coefficient)
        return result

    def exp_parts(self, x: Any) -> tuple[Any, Any, Any]:
        """Return 2^n, r and (e^r - 1) / r, where x = n ln 2 + r. Out of range, 2^n is 0 or inf."""
        bias = self.limits.maxexp - 1
        x = self.choose(x, "<", -bias * math.log(2), -bias * math.log(2), x)
        x = self.choose(x, ">", (bias + 1) * math.log(2), (bias + 1) * math.log(2), x)
        biased = self.add(self.times(x, 1 / math.log(2)), self.rounder + bias)
        exponent = self.add(biased, -self.rounder - bias)
        rest = self.add(self.times(exponent, -_LN2_LOW), self.add(self.times(exponent, -_LN2_HIGH), x))
        power = self.builder.bitcast(self.builder.shl(self.bits(biased), self.mantissa), self.real)
        series = [1 / math.factorial(order) for order in range(1, 8 if self.single else 14)]
        return power, rest, self.polynomial(rest, series)

    def exp(self, x: Any) -> Any:
        # Just above the cut, 2^n is normal but its product with e^r is not.
        floor = math.log(self.limits.tiny)
        power, rest, ratio = self.exp_parts(self.choose(x, "<", floor, -math.inf, x))
        return self.times(self.add(self.times(ratio, rest), 1), power)

    def expm1(self, x: Any) -> Any:
        power, rest, ratio = self.exp_parts(x)
        result = self.add(self.times(self.times(ratio, rest), power), self.add(power, -1))
        return self.choose(power, "==", math.inf, power, result)

    def log(self, x: Any, x_less_one: Any = None) -> Any:
        """Write x = 2^n (1 + f) with 1 + f within a factor √2 of 1, and sum the series of atanh."""
        builder = self.builder
        whole = builder.ashr(builder.sub(self.bits(x), self.bits(math.sqrt(0.5))), self.mantissa)
        reduced = builder.bitcast(builder.sub(self.bits(x), builder.shl(whole, self.mantissa)), self.real)
        exponent = builder.sitofp(builder.trunc(whole, ir.VectorType(ir.IntType(32), self.real.count)), self.real)
        fraction = self.add(reduced, -1)
        if x_less_one is not None:
            fraction = self.choose(exponent, "==", 0, x_less_one, fraction)
        ratio = builder.fdiv(fraction, self.add(fraction, 2))
        series = [2 / order for order in range(1, 10 if self.single else 22, 2)]
        result = self.times(self.polynomial(self.times(ratio, ratio), series), ratio)
        result = self.add(self.times(exponent, math.log(2)), result)
        result = self.choose(x, "<", math.inf, result, x)
        return self.choose(x, ">", 0, result, self.choose(x, "==", 0, -math.inf, math.nan))

    def log1p(self, x: Any) -> Any:
        return self.log(self.add(x, 1), x)


def _define(emit: Callable[[_Emitter, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(_Emitter(builder, values[0].type), values[0])

    return instruction(lambda typing, vector: (vector(vector), generate))


exp = _define(_Emitter.exp)
expm1 = _define(_Emitter.expm1)
log = _define(_Emitter.log)
log1p = _define(_Emitter.log1p)


@instruction
def log_near_one(typing: Any, x: Any, x_less_one: Any) -> Any:
    """`log_near_one(x, x - 1)`: precise both near 0 and near 1, if each argument is."""
    return x(x, x), lambda _, builder, __, values: _Emitter(builder, values[0].type).log(*values)
