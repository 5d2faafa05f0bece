"""Products with the Jacobian diag(s) - s sᵀ / Σ s that every separable entropy has."""

from typing import Any

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector
from fenchel.kernels.simplex.rows import store_in_row


@inline
def _product(s: Vector, tangent: Vector, mean: Vector, scale: float) -> Vector:
    # Off the support the tangent is not read: it may be the infinite slope of a logarithm.
    return simd.where(s > 0, s * (tangent - mean) * scale, s)


@inline
def product_rows(
    start: int, stop: int, p: Array, tangent: Array, parameters: Array, scale: float, out: Array, weight: Any
) -> None:
    """Write `scale` times the product to `out`, with s = weight(p, the row's parameter)."""
    width, classes = simd.lanes(p), p.shape[1]
    tail = classes % width
    for row in range(start, stop):
        begin, parameter = row * classes, simd.splat(p, parameters[row])
        whole = begin + classes - tail
        weights = weighted = last = last_tangent = simd.splat(p, 0)
        if tail:
            last_tangent = simd.load_part(tangent, whole, tail, 0)
            weights = last = weight(simd.load_part(p, whole, tail, 0), parameter)
            weighted = simd.where(last > 0, last * last_tangent, 0)
        wide = begin + classes - classes % (simd.WIDE * width)
        for at in range(begin, wide, simd.WIDE * width):
            several = weight(simd.load_wide(p, at), simd.widen(parameter))
            simd.store_wide(out, at, several)
            weights += simd.fold(several)
            weighted += simd.fold(simd.where(several > 0, several * simd.load_wide(tangent, at), 0))
        for at in range(wide, whole, width):
            s = weight(simd.load(p, at), parameter)
            simd.store(out, at, s)
            weights += s
            weighted += simd.where(s > 0, s * simd.load(tangent, at), 0)
        mean = simd.splat(p, simd.total(weighted) / simd.total(weights))
        for at in range(begin, whole, width):
            simd.store(out, at, _product(simd.load(out, at), simd.load(tangent, at), mean, scale))
        if tail:
            store_in_row(out, whole, stop * classes, _product(last, last_tangent, mean, scale))


@inline
def _identity(p: Vector, _: Vector) -> Vector:
    return p


@inline
def _root(p: Vector, _: Vector) -> Vector:
    return simd.sqrt(p)


@inline
def _indicator(p: Vector, _: Vector) -> Vector:
    return simd.where(p > 0, 1, p)


@inline
def _power(p: Vector, exponent: Vector) -> Vector:
    return simd.where(p > 0, simd.power(p, exponent), p)


@kernel
def softmax_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    product_rows(start, stop, p, tangent, exponents, scale, out, _identity)


@kernel
def entmax15_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    product_rows(start, stop, p, tangent, exponents, scale, out, _root)


@kernel
def sparsemax_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    product_rows(start, stop, p, tangent, exponents, scale, out, _indicator)


@kernel
def entmax_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    product_rows(start, stop, p, tangent, exponents, scale, out, _power)
