"""Products with the Jacobian diag(s) - s sᵀ / Σ s that every separable entropy has."""

from typing import Any

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, inline, kernel, subroutine
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import scratch
from fenchel.cpu.simplex.columns import read_panel, strips_for, write_panel
from fenchel.cpu.simplex.storage import fetch_wide, store_in_row
from fenchel.ops.operation import Array

# Only in longer rows do enough wide vectors miss the support to pay for asking.
_LONGEST_UNMARKED_ROW = 1024
# The processor's own fetching stops at the end of each page.
_AHEAD = 512


@subroutine
def _room_for(p: Array) -> tuple[Array, Array]:
    """For a row's weights, and for marks on those of its wide vectors that touch the support."""
    return scratch(p, p.shape[1] + simd.lanes(p)), scratch(p, p.shape[1] // (simd.WIDE * simd.lanes(p)))


@inline
def _product(s: Vector, tangent: Vector, mean: Vector, scale: float) -> Vector:
    return simd.where(s <= 0, 0, s * (tangent - mean) * scale)


@inline
def _weighted(s: Vector, tangent: Vector) -> Vector:
    # Off the support the tangent is not read: it may be the infinite slope of a logarithm.
    return simd.where(s > 0, s * tangent, 0)


@borrowing
def _product_rows(
    start: int,
    stop: int,
    p: Array,
    tangent: Array,
    parameters: Array,
    scale: float,
    out: Array,
    room: tuple[Array, Array],
    weight: Any,
) -> None:
    """Write `scale` times the product to `out`, with s = weight(p, the row's parameter, or the only one).

    One loop writes a row and weighs the next, since memory is fastest when reads and writes flow evenly.
    """
    (s, is_live), width, classes = room, simd.lanes(p), p.shape[1]
    step, is_marked, mean = simd.WIDE * width, classes > _LONGEST_UNMARKED_ROW, simd.cast(p, 0)
    wide = classes - classes % step
    for row in range(start, stop + 1):
        written, weighed = (row - 1) * classes, row * classes
        parameter = simd.splat(p, parameters[min(row, len(parameters) - 1)])
        weights = weighted = simd.splat(p, 0)
        for at in range(0, wide, step):
            if row > start:
                several = simd.widen(simd.splat(p, 0))
                if not is_marked or is_live[at // step]:
                    several = _product(simd.load_wide(s, at), simd.load_wide(tangent, written + at), mean, scale)
                simd.store_wide(out, written + at, several)
            if row < stop:
                several = simd.load_wide(p, weighed + at)
                if not is_marked:
                    fetch_wide(p, weighed + at + _AHEAD)
                    fetch_wide(tangent, weighed + at + _AHEAD)
                    fetch_wide(out, written + at + _AHEAD)
                if is_marked:
                    is_live[at // step] = simd.any_lane(several != 0)
                if not is_marked or is_live[at // step]:
                    several = weight(several, simd.widen(parameter))
                    simd.store_wide(s, at, several)
                    weights += simd.fold(several)
                    weighted += simd.fold(_weighted(several, simd.load_wide(tangent, weighed + at)))
        for at in range(wide, classes, width):
            if row > start:
                one = _product(simd.load(s, at), simd.load_part(tangent, written + at, classes - at, 0), mean, scale)
                store_in_row(out, written + at, stop * classes, one)
            if row < stop:
                one = weight(simd.load_part(p, weighed + at, classes - at, 0), parameter)
                simd.store(s, at, one)
                weights += one
                weighted += _weighted(one, simd.load_part(tangent, weighed + at, classes - at, 0))
        mean = simd.total(weighted) / simd.total(weights)


@borrowing
def _product_columns(
    start: int,
    stop: int,
    p: Array,
    tangent: Array,
    parameters: Array,
    scale: float,
    out: Array,
    room: tuple[Array, Array],
    weight: Any,
) -> None:
    """As `_product_rows`, for the panels of `columns`."""
    (s, t), width, parameter = room, simd.lanes(p), simd.splat(p, parameters[0])
    for panel in range(start, stop):
        read_panel(p, panel, s)
        for strip in range(read_panel(tangent, panel, t)):
            weights = weighted = simd.splat(p, 0)
            for at in range(0, p.shape[1] * width, width):
                one = weight(simd.load(s, (strip, at)), parameter)
                simd.store(s, (strip, at), one)
                weights += one
                weighted += _weighted(one, simd.load(t, (strip, at)))
            mean = weighted / weights
            for at in range(0, p.shape[1] * width, width):
                simd.store(s, (strip, at), _product(simd.load(s, (strip, at)), simd.load(t, (strip, at)), mean, scale))
        write_panel(s, panel, out)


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
    _product_rows(start, stop, p, tangent, exponents, scale, out, _room_for(p), _identity)


@kernel
def entmax15_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_rows(start, stop, p, tangent, exponents, scale, out, _room_for(p), _root)


@kernel
def sparsemax_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_rows(start, stop, p, tangent, exponents, scale, out, _room_for(p), _indicator)


@kernel
def entmax_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_rows(start, stop, p, tangent, exponents, scale, out, _room_for(p), _power)


@kernel
def softmax_product_columns(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_columns(start, stop, p, tangent, exponents, scale, out, (strips_for(p), strips_for(p)), _identity)


@kernel
def entmax15_product_columns(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_columns(start, stop, p, tangent, exponents, scale, out, (strips_for(p), strips_for(p)), _root)


@kernel
def sparsemax_product_columns(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_columns(start, stop, p, tangent, exponents, scale, out, (strips_for(p), strips_for(p)), _indicator)


@kernel
def entmax_product_columns(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    _product_columns(start, stop, p, tangent, exponents, scale, out, (strips_for(p), strips_for(p)), _power)
