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
from fenchel.kernels.simplex.rows import across, group_maxima, keep_above, solve_rows
from fenchel.kernels.simplex.softmax import BLOCK

Triple = tuple[Vector, Vector, Vector]
Terms = tuple[Vector, Vector, Vector, Vector]

# Far more than any input needs: each pass short of the root sheds a share of the candidates.
_MOST_PASSES = 200
_WARM_PASSES = 3


@inline
def _gap(x: Vector, high: Vector, low: Vector) -> Vector:
    return simd.maximum(x - high - low, 0)


# Each `_*_terms` gives p, p / d, p · d and p / d² (or 0): the mass, its slope, the value and the bend.
@inline
def _linear_terms(x: Vector, high: Vector, low: Vector, _: Vector) -> Terms:
    d = _gap(x, high, low)
    return d, simd.where(d > 0, 1, 0), d * d, simd.splat(d, 0)


@inline
def _square_terms(x: Vector, high: Vector, low: Vector, _: Vector) -> Terms:
    d = _gap(x, high, low)
    return d * d, d, d * d * d, simd.splat(d, 0)


@inline
def _power_terms(x: Vector, high: Vector, low: Vector, excess: Vector) -> Terms:
    d = _gap(x, high, low)
    p = simd.power_near_one(d, 1 / excess, x - (high + 1) - low)
    inverse = 1 / simd.maximum(d, 1e-18)
    return p, p * inverse, p * d, p * inverse * inverse


@inline
def _sums(work: Array, first: int, count: int, high: Vector, low: Vector, excess: Vector, terms: Any) -> Terms:
    width = simd.lanes(work)
    settings = simd.widen(high), simd.widen(low), simd.widen(excess)
    mass = slope = power = bend = simd.splat(work, 0)
    for block in range(first, first + count, BLOCK):
        block_mass = block_power = simd.splat(work, 0)
        for at in range(block * width, min(block + BLOCK, first + count) * width, simd.WIDE * width):
            p, ratio, product, second_ratio = terms(simd.load_wide(work, at), *settings)
            block_mass += simd.fold(p)
            block_power += simd.fold(product)
            slope += simd.fold(ratio)
            bend += simd.fold(second_ratio)
        mass += block_mass
        power += block_power
    return mass, slope, power, bend


# Each `_*_step` gives 1 - 1 / norm from the mass, and the largest step after which τ is exact.
@inline
def _linear_step(mass: Vector, excess: Vector, classes: float) -> tuple[Vector, Vector]:
    return (mass - 1) / mass, simd.splat(mass, simd.epsilon(mass) / classes)


@inline
def _square_step(mass: Vector, excess: Vector, classes: float) -> tuple[Vector, Vector]:
    return (mass - 1) / (mass + simd.sqrt(mass)), simd.sqrt(simd.splat(mass, simd.epsilon(mass) / classes))


@inline
def _power_step(mass: Vector, excess: Vector, classes: float) -> tuple[Vector, Vector]:
    last = simd.power(simd.splat(mass, simd.epsilon(mass)), simd.maximum(excess, 0.5))
    last *= 2.5 * simd.power(simd.splat(mass, 1 / classes), excess)
    return -simd.expm1(-excess * simd.log(mass)), excess * last


@inline
def _climb(work: Array, count: int, is_one_row: bool, excess: Vector, terms: Any, step: Any, has_bend: bool) -> Triple:
    """Return τ as `high` and `low`, and the conjugate over the strength."""
    rounding = simd.epsilon(work)
    classes = float(max(1, count * simd.lanes(work) if is_one_row else count))
    high, low, value = simd.splat(work, -1), simd.splat(work, 0), simd.splat(work, 0)
    floor, is_open = high, high == high
    # The root for some of the scores is a lower bound, and a close one if they are the largest.
    is_warmed = not is_one_row and count >= 32
    first_maximum, maxima = group_maxima(work, count) if is_warmed else (0, 0)
    for number in range((has_bend - _WARM_PASSES) * is_warmed, _MOST_PASSES):
        if is_one_row:
            count = keep_above(work, count, floor)
        first, size = (first_maximum, maxima) if number < 0 else (0, count)
        mass, slope, power, bend = _sums(work, first, size, high, low, excess, terms)
        mass, slope = across(mass, is_one_row), across(slope, is_one_row)
        share, last_step = step(mass, excess, classes)
        # A long step could overshoot by its rounding, and leave nothing above the threshold.
        rise = simd.where(is_open & (mass > 0), share * mass / slope * simd.where(share > 0.99, 0.999, 1), 0)
        # The dual objective, which is flat at the root, less the gain of this step.
        dual = (high + 1 + low - rise * (mass - 1) / 2) / excess + (across(power, is_one_row) - 1) / (1 + excess)
        value = simd.where(is_open, dual, value)
        if number >= 0:
            is_open &= (abs(rise) > last_step) & (abs(mass - 1) > 8 * rounding)
        floor = simd.where(is_open, high + 0.99 * rise + 4 * rounding * high, 2)
        if has_bend and number < 2:
            # Halley's correction saves a pass. It may overshoot, so it stays short of τ = 0.
            curvature = (1 / excess - 1) * (across(bend, is_one_row) / slope - slope / mass)
            correction = simd.minimum(simd.maximum(rise * curvature / 2, 0), 0.5)
            further = simd.minimum(rise * correction / (1 - correction), -(high + rise) / 2)
            rise += simd.where(is_open & (excess < 0.7), further, 0)
        moved = high + (low + rise)
        high, low = moved, (high - moved) + (low + rise)
        if not simd.any_lane(is_open):
            break
    return high, low, value


@inline
def _solve_linear(work: Array, count: int, is_one_row: bool, excess: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, _linear_terms, _linear_step, False)


@inline
def _solve_square(work: Array, count: int, is_one_row: bool, excess: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, _square_terms, _square_step, False)


@inline
def _solve_power(work: Array, count: int, is_one_row: bool, excess: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, _power_terms, _power_step, True)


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
