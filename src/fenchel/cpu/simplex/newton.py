"""Entmax for 1 < α ≤ 2, by Newton's method on the threshold. Nothing is sorted.

With e = α - 1 and x = e · (score - peak) / strength, p = d^(1/e) where d = max(x - τ, 0). The
1/e-norm of d is convex in τ, so from a start below the root Newton's method climbs to it. τ is kept
as a sum `high + low`: thousands of tied scores may lie within one rounding error of it.
"""

from typing import Any

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, kernel
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.simplex.candidates import keep_above
from fenchel.cpu.simplex.columns import solve_columns, strips_for
from fenchel.cpu.simplex.layout import across, room_for
from fenchel.cpu.simplex.moments import halley_gain, nearly_root
from fenchel.cpu.simplex.rows import solve_rows
from fenchel.cpu.simplex.softmax import BLOCK
from fenchel.ops.operation import Array

Triple = tuple[Vector, Vector, Vector]
Terms = tuple[Vector, Vector, Vector, Vector]

# Far more than any input needs: each pass short of the root sheds a share of the candidates.
_MOST_PASSES = 200
_ROUGH_PASSES = 3
# Fewer are not worth sifting again.
_FEW_VECTORS = 16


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
def _whole_terms(x: Vector, high: Vector, _: Vector, exponent: Vector) -> Terms:
    """Only the first two, for an exponent of 1, 2, 3 or 5."""
    d = simd.maximum(x - high, 0)
    factor = simd.where(exponent > 3, d * d, simd.where(exponent > 1, d, simd.where(d > 0, 1, 0)))
    ratio = factor * simd.where(exponent > 2, factor, 1)
    return ratio * d, ratio, d, d


@inline
def _sums(work: Array, count: int, high: Vector, low: Vector, excess: Vector, terms: Any) -> Terms:
    width = simd.lanes(work)
    settings = simd.widen(high), simd.widen(low), simd.widen(excess)
    mass = slope = power = bend = simd.splat(work, 0)
    for block in range(0, count, BLOCK):
        block_mass = block_power = simd.splat(work, 0)
        for at in range(block * width, min(block + BLOCK, count) * width, simd.WIDE * width):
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
def _linear_step(mass: Vector, excess: Vector, classes: Vector) -> tuple[Vector, Vector]:
    return (mass - 1) / mass, simd.epsilon(mass) / classes


@inline
def _square_step(mass: Vector, excess: Vector, classes: Vector) -> tuple[Vector, Vector]:
    return (mass - 1) / (mass + simd.sqrt(mass)), simd.sqrt(simd.epsilon(mass) / classes)


@inline
def _power_step(mass: Vector, excess: Vector, classes: Vector) -> tuple[Vector, Vector]:
    # Below an excess of 1/2 the last step is Halley's, whose error is of third order.
    last = simd.power(simd.splat(mass, simd.epsilon(mass)), simd.maximum(excess, 1 / 3))
    last *= 2.5 * simd.power(1 / classes, excess)
    return -simd.expm1(-excess * simd.log(mass)), excess * last


@inline
def _short_of(high: Vector, rise: Vector) -> Vector:
    """A point below the root, however Newton's step from `high` was rounded."""
    return simd.maximum(high + 0.99 * rise + 4 * simd.epsilon(high) * high, -1)


@inline
def _bound(work: Array, count: int, is_one_row: bool, excess: Vector, terms: Any, step: Any) -> Vector:
    """A few steps towards τ, which stay below it."""
    high, zero = simd.splat(work, -1), simd.splat(work, 0)
    for _ in range(_ROUGH_PASSES):
        mass, slope, _, _ = _sums(work, count, high, zero, excess, terms)
        mass, slope = across(mass, is_one_row), across(slope, is_one_row)
        high = _short_of(high, step(mass, excess, zero)[0] * (mass / slope))
    return high


@inline
def _count_above(work: Array, count: int, is_one_row: bool, threshold: Vector) -> Vector:
    found = simd.splat(work, 0)
    for at in range(0, count * simd.lanes(work), simd.WIDE * simd.lanes(work)):
        found += simd.fold(simd.where(simd.load_wide(work, at) >= simd.widen(threshold), 1, 0))
    return simd.maximum(across(found, is_one_row), 1)


@inline
def _onto_tie(work: Array, count: int, is_one_row: bool, high: Vector, low: Vector) -> tuple[Vector, Vector]:
    """Raise sparsemax's τ to a score that only its rounding lies below, so that a tie gets an exact zero."""
    edge, size = simd.splat(work, 0), simd.splat(work, 0)
    for at in range(0, count * simd.lanes(work), simd.lanes(work)):
        x = simd.load(work, at)
        is_inside = _gap(x, high, low) > 0
        edge, size = simd.minimum(edge, simd.where(is_inside, x, 0)), size + simd.where(is_inside, 1, 0)
    if is_one_row:
        edge = simd.splat(work, simd.smallest(edge))
    is_tie = (edge < 0) & (_gap(edge, high, low) * across(size, is_one_row) <= 2 * simd.epsilon(work))
    return simd.where(is_tie, edge, high), simd.where(is_tie, 0, low)


@inline
def _climb(
    work: Array, count: int, is_one_row: bool, excess: Vector, high: Vector, terms: Any, step: Any, guess: Any
) -> tuple[Triple, int]:
    """From a `high` below the root, find τ as `high` and `low`, and the conjugate over the strength.

    Also returns how many vectors are left in `work`. Only `terms` with a bend have a `guess` at τ.
    """
    rounding, classes = simd.epsilon(work), _count_above(work, count, is_one_row, high)
    if guess is not None:
        high = guess(work, count, is_one_row, excess, high)
    low = value = simd.splat(work, 0)
    is_open, over_excess, over_alpha = low == 0, 1 / excess, 1 / (1 + excess)
    for number in range(_MOST_PASSES):
        mass, slope, power, bend = _sums(work, count, high, low, excess, terms)
        mass, slope = across(mass, is_one_row), across(slope, is_one_row)
        share, last_step = step(mass, excess, classes)
        # A long step could overshoot by its rounding, and leave nothing above the threshold.
        rise = simd.where(is_open & (mass > 0), share * (mass / slope) * simd.where(share > 0.99, 0.999, 1), 0)
        # The dual objective, which is flat at the root, less the gain of this step.
        dual = (high + 1 + low - rise * (mass - 1) / 2) * over_excess + (across(power, is_one_row) - 1) * over_alpha
        value = simd.where(is_open, dual, value)
        is_moving = is_open & (mass > 0)
        is_open &= (abs(rise) > last_step) & (abs(mass - 1) > 8 * rounding)
        if is_one_row and count > _FEW_VECTORS and simd.any_lane(mass > 2):
            count = keep_above(work, count, _short_of(high, rise))
        if guess is not None:
            # Halley's correction saves a pass. It may overshoot, so it stays short of τ = 0, and is soon given up.
            gain = halley_gain(rise, over_excess, across(bend, is_one_row) / slope, slope / mass)
            is_early = is_open & (excess < (0.7 if number < 2 else 0)) & (rise > 0)
            is_last = is_moving & ~is_open & (excess < 0.5)
            rise += simd.where(is_early | is_last, simd.minimum(simd.maximum(rise * gain, 0), -(high + rise) / 2), 0)
        moved = high + (low + rise)
        high, low = moved, (high - moved) + (low + rise)
        if not simd.any_lane(is_open):
            break
    return (high, low, value), count


@inline
def _bound_linear(work: Array, count: int, is_one_row: bool, excess: Vector) -> Vector:
    return _bound(work, count, is_one_row, excess, _linear_terms, _linear_step)


@inline
def _solve_linear(work: Array, count: int, is_one_row: bool, excess: Vector, start: Vector) -> Triple:
    (high, low, value), left = _climb(work, count, is_one_row, excess, start, _linear_terms, _linear_step, None)
    high, low = _onto_tie(work, left, is_one_row, high, low)
    return high, low, value


@inline
def _bound_square(work: Array, count: int, is_one_row: bool, excess: Vector) -> Vector:
    return _bound(work, count, is_one_row, excess, _square_terms, _square_step)


@inline
def _solve_square(work: Array, count: int, is_one_row: bool, excess: Vector, start: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, start, _square_terms, _square_step, None)[0]


@inline
def _bound_power(work: Array, count: int, is_one_row: bool, excess: Vector) -> Vector:
    """As `_bound`, from sums of whole powers, which take a quarter of the time.

    M(q) = Σ d^q is log-convex in q. So for a whole n ≤ q and the ratio R = M(n) / M(n - 1), M(q) is at least
    M(n) R^(q - n), and M(q) / M(q - 1) at least R. Both only shorten Newton's step.
    """
    high, zero, exponent = simd.splat(work, -1), simd.splat(work, 0), 1 / excess
    whole = simd.where(exponent < 3, simd.where(exponent < 2, 1, 2), simd.where(exponent < 5, 3, 5))
    for _ in range(_ROUGH_PASSES - 1):
        mass, slope, _, _ = _sums(work, count, high, zero, whole, _whole_terms)
        mass = across(mass, is_one_row)
        ratio = mass / across(slope, is_one_row)
        share = 1 - 8 * simd.epsilon(work) - simd.power(mass, -excess) * simd.power(ratio, whole * excess - 1)
        high = _short_of(high, simd.maximum(share * ratio, 0))
    return high


@inline
def _solve_power(work: Array, count: int, is_one_row: bool, excess: Vector, start: Vector) -> Triple:
    return _climb(work, count, is_one_row, excess, start, _power_terms, _power_step, nearly_root)[0]


@inline
def _linear(x: Vector, high: Vector, low: Vector, excess: Vector) -> Vector:
    return _linear_terms(x, high, low, excess)[0]


@inline
def _square(x: Vector, high: Vector, low: Vector, excess: Vector) -> Vector:
    return _square_terms(x, high, low, excess)[0]


@inline
def _power(x: Vector, high: Vector, low: Vector, excess: Vector) -> Vector:
    d = _gap(x, high, low)
    return _power_terms(x, high, low, excess)[0] if simd.any_lane(d > 0) else d


@kernel
def sparsemax_rows(
    start: int, stop: int, scores: Array, settings: Array, strength: float, summary: Array, out: Array, rounded: Any
) -> None:
    room = room_for(out)
    solve_rows(
        start, stop, scores, settings, strength, summary, out, rounded, room, _bound_linear, _solve_linear, _linear
    )


@kernel
def entmax15_rows(
    start: int, stop: int, scores: Array, settings: Array, strength: float, summary: Array, out: Array, rounded: Any
) -> None:
    room = room_for(out)
    solve_rows(
        start, stop, scores, settings, strength, summary, out, rounded, room, _bound_square, _solve_square, _square
    )


@kernel
def entmax_rows(
    start: int, stop: int, scores: Array, settings: Array, strength: float, summary: Array, out: Array, rounded: Any
) -> None:
    room = room_for(out)
    solve_rows(start, stop, scores, settings, strength, summary, out, rounded, room, _bound_power, _solve_power, _power)


@kernel
def sparsemax_columns(start: int, stop: int, scores: Array, settings: Array, values: Array, out: Array) -> None:
    solve_columns(start, stop, scores, settings, values, out, strips_for(scores), _bound_linear, _solve_linear, _linear)


@kernel
def entmax15_columns(start: int, stop: int, scores: Array, settings: Array, values: Array, out: Array) -> None:
    solve_columns(start, stop, scores, settings, values, out, strips_for(scores), _bound_square, _solve_square, _square)


@kernel
def entmax_columns(start: int, stop: int, scores: Array, settings: Array, values: Array, out: Array) -> None:
    solve_columns(start, stop, scores, settings, values, out, strips_for(scores), _bound_power, _solve_power, _power)
