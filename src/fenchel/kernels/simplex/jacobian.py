"""Products with the Jacobian diag(s) - s sᵀ / Σ s that every separable entropy has."""

from typing import Any

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector
from fenchel.kernels.simplex.rows import store_in_row

# Rows are weighed this many scores at a time, so that no row waits for its own sums.
_BLOCK_SCORES = 1024


@inline
def _weigh(p: Array, tangent: Array, row: int, parameter: Vector, weight: Any, s: Array, slot: int) -> float:
    """Write a row's weights to `s[slot]`, and return the mean of its tangent under them."""
    width, classes = simd.lanes(p), p.shape[1]
    weights = weighted = simd.splat(p, 0)
    wide = classes - classes % (simd.WIDE * width)
    # Off the support the tangent is not read: it may be the infinite slope of a logarithm.
    for at in range(0, wide, simd.WIDE * width):
        several = weight(simd.load_wide(p, (row, at)), simd.widen(parameter))
        simd.store_wide(s, (slot, at), several)
        weights += simd.fold(several)
        weighted += simd.fold(simd.where(several > 0, several * simd.load_wide(tangent, (row, at)), 0))
    for at in range(wide, classes, width):
        one = weight(simd.load_part(p, (row, at), classes - at, 0), parameter)
        simd.store(s, (slot, at), one)
        weights += one
        weighted += simd.where(one > 0, one * simd.load_part(tangent, (row, at), classes - at, 0), 0)
    mean: float = simd.total(weighted) / simd.total(weights)
    return mean


@inline
def _product(s: Vector, tangent: Vector, mean: float, scale: float) -> Vector:
    return simd.where(s <= 0, 0, s * (tangent - mean) * scale)


@inline
def product_rows(
    start: int, stop: int, p: Array, tangent: Array, parameters: Array, scale: float, out: Array, weight: Any
) -> None:
    """Write `scale` times the product to `out`, with s = weight(p, the row's parameter)."""
    width, classes = simd.lanes(p), p.shape[1]
    whole, together = classes - classes % width, max(1, _BLOCK_SCORES // max(classes, width))
    s, means = np.empty((together, whole + width), p.dtype), np.empty(together, p.dtype)
    for first in range(start, stop, together):
        for row in range(first, min(first + together, stop)):
            means[row - first] = _weigh(p, tangent, row, simd.splat(p, parameters[row]), weight, s, row - first)
        for row in range(first, min(first + together, stop)):
            slot, mean = row - first, means[row - first]
            for at in range(0, whole, width):
                simd.store(
                    out, (row, at), _product(simd.load(s, (slot, at)), simd.load(tangent, (row, at)), mean, scale)
                )
            if whole < classes:
                last = simd.load_part(tangent, (row, whole), classes - whole, 0)
                product = _product(simd.load(s, (slot, whole)), last, mean, scale)
                store_in_row(out, row * classes + whole, stop * classes, product)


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
