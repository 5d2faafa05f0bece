"""Entmax for 1 < α ≤ 2, by Newton's method on the threshold. Nothing is sorted.

With e = α - 1 and x = e · (score - peak) / strength, p = d^(1/e) where d = max(x - τ, 0). The
1/e-norm of d is convex in τ, so from τ = -1 Newton's method climbs to the root from below. τ is kept
as a sum `high + low`: thousands of tied scores may lie within one rounding error of it.
"""

from typing import Any

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector
from fenchel.kernels.simplex.rows import UNROLL, across, keep_above, solve_rows
from fenchel.kernels.simplex.softmax import BLOCK

Triple = tuple[Vector, Vector, Vector]

# Far more than any input needs: each pass short of the root sheds a share of the candidates.
_MOST_PASSES = 200


@inline
def _gap(x: Vector, high: Vector, low: Vector) -> Vector:
    return simd.maximum(x - high - low, 0)


# Each `_*_terms` gives p, p / d and p · d: their sums are the mass, its slope and the value.
@inline
def _linear_terms(x: Vector, high: Vector, low: Vector, _: Vector) -> Triple:
    d = _gap(x, high, low)
    return d, simd.where(d > 0, 1, 0), d * d


@inline
def _square_terms(x: Vector, high: Vector, low: Vector, _: Vector) -> Triple:
    d = _gap(x, high, low)
    return d * d, d, d * d * d


@inline
def _power_terms(x: Vector, high: Vector, low: Vector, excess: Vector) -> Triple:
    d = _gap(x, high, low)
    p = simd.exp(simd.log_near_one(d, x - (high + 1) - low) * (1 / excess))
    return p, simd.where(d > 0, p / d, 0), p * d


@inline
def _plus(left: Triple, right: Triple) -> Triple:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


@inline
def _sums(work: Array, count: int, high: Vector, low: Vector, excess: Vector, terms: Any) -> Triple:
    """Sum cheap terms in independent chains, which hides the latency of the additions."""
    width, zero = simd.lanes(work), simd.splat(work, 0)
    sums = (zero, zero, zero)
    for block in range(0, count * width, BLOCK * width):
        a = b = c = d = (zero, zero, zero)
        for at in range(block, min(block + BLOCK * width, count * width), UNROLL * width):
            a = _plus(a, terms(simd.load(work, at), high, low, excess))
            b = _plus(b, terms(simd.load(work, at + width), high, low, excess))
            c = _plus(c, terms(simd.load(work, at + 2 * width), high, low, excess))
            d = _plus(d, terms(simd.load(work, at + 3 * width), high, low, excess))
        sums = _plus(sums, _plus(_plus(a, b), _plus(c, d)))
    return sums


@inline
def _ordered_sums(work: Array, count: int, high: Vector, low: Vector, excess: Vector, terms: Any) -> Triple:
    """Sum in one compensated chain, so that dropping a vector of zeros changes no row's rounding."""
    mass = slope = power = lost = simd.splat(work, 0)
    for at in range(count):
        p, ratio, product = terms(simd.load(work, at * simd.lanes(work)), high, low, excess)
        grown = mass + p
        lost += (simd.maximum(mass, p) - grown) + simd.minimum(mass, p)
        mass, slope, power = grown, slope + ratio, power + p - product
    return mass + lost, slope, mass + lost - power


# Each `_*_step` gives 1 - 1 / norm from the mass, and the largest step after which τ is exact.
@inline
def _linear_step(mass: Vector, excess: Vector, error: float) -> tuple[Vector, Vector]:
    return (mass - 1) / mass, simd.splat(mass, error)


@inline
def _square_step(mass: Vector, excess: Vector, error: float) -> tuple[Vector, Vector]:
    return (mass - 1) / (mass + simd.sqrt(mass)), simd.sqrt(simd.splat(mass, error))


@inline
def _power_step(mass: Vector, excess: Vector, error: float) -> tuple[Vector, Vector]:
    last = simd.exp(simd.log(simd.splat(mass, error)) * simd.maximum(excess, 0.5))
    return -simd.expm1(-excess * simd.log(mass)), excess * last


@inline
def _climb(
    work: Array, count: int, is_one_row: bool, excess: Vector, prunes: bool, terms: Any, sums: Any, step: Any
) -> Triple:
    """Return τ as `high` and `low`, and the conjugate over the strength."""
    rounding = simd.epsilon(work)
    error = rounding / max(1, count * simd.lanes(work) if is_one_row else count)
    high, low, value = simd.splat(work, -1), simd.splat(work, 0), simd.splat(work, 0)
    floor, is_open = high, high == high
    for _ in range(_MOST_PASSES):
        if prunes:
            count = keep_above(work, count, floor)
        mass, slope, power = sums(work, count, high, low, excess, terms)
        mass, slope = across(mass, is_one_row), across(slope, is_one_row)
        share, last_step = step(mass, excess, error)
        # A long step could overshoot by its rounding, and leave nothing above the threshold.
        rise = simd.where(is_open & (mass > 0), share * mass / slope * simd.where(share > 0.99, 0.999, 1), 0)
        # The dual objective, which is flat at the root, less the gain of this step.
        dual = (high + 1 + low - rise * (mass - 1) / 2) / excess + (across(power, is_one_row) - 1) / (1 + excess)
        value = simd.where(is_open, dual, value)
        is_open &= (abs(rise) > last_step) & (abs(mass - 1) > 8 * rounding)
        floor = simd.where(is_open, high + 0.99 * rise + 4 * rounding * high, 2)
        moved = high + (low + rise)
        high, low = moved, (high - moved) + (low + rise)
        if not simd.any_lane(is_open):
            break
    return high, low, value


@inline
def _solve_linear(work: Array, count: int, is_one_row: bool, excess: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, is_one_row, _linear_terms, _sums, _linear_step)


@inline
def _solve_square(work: Array, count: int, is_one_row: bool, excess: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, is_one_row, _square_terms, _sums, _square_step)


@inline
def _solve_power(work: Array, count: int, is_one_row: bool, excess: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, True, _power_terms, _ordered_sums, _power_step)


@inline
def _linear(x: Vector, high: Vector, low: Vector, excess: Vector) -> Vector:
    return _linear_terms(x, high, low, excess)[0]


@inline
def _square(x: Vector, high: Vector, low: Vector, excess: Vector) -> Vector:
    return _square_terms(x, high, low, excess)[0]


@inline
def _power(x: Vector, high: Vector, low: Vector, excess: Vector) -> Vector:
    return _power_terms(x, high, low, excess)[0]


@kernel
def sparsemax_rows(start: int, stop: int, scores: Array, settings: Array, summary: Array, out: Array) -> None:
    solve_rows(start, stop, scores, settings, summary, out, _solve_linear, _linear)


@kernel
def entmax15_rows(start: int, stop: int, scores: Array, settings: Array, summary: Array, out: Array) -> None:
    solve_rows(start, stop, scores, settings, summary, out, _solve_square, _square)


@kernel
def entmax_rows(start: int, stop: int, scores: Array, settings: Array, summary: Array, out: Array) -> None:
    solve_rows(start, stop, scores, settings, summary, out, _solve_power, _power)
