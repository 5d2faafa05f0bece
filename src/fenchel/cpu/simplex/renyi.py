"""The Rényi prediction for β < 1.

With x = (score - peak)(1 - β) / (β · strength) and r = 1 / (β - 1), p ∝ (1 + z)^r for z = -x / D, where D in
[1 / k, 1] solves D - ⟨x, p⟩ = 1.
"""

from typing import Any

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, kernel
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.simplex.heavy import tail_power
from fenchel.cpu.simplex.layout import across, room_for
from fenchel.cpu.simplex.root import MOST_STEPS, advance_compiled
from fenchel.cpu.simplex.rows import solve_rows
from fenchel.cpu.simplex.softmax import BLOCK
from fenchel.ops.operation import Array


@inline
def _sums(work: Array, count: int, inverse: Vector, r: Vector) -> tuple[Vector, Vector, Vector]:
    """The sums of the weights times 1, z and z / (1 + z)."""
    mass = spread = share = simd.splat(work, 0)
    for block in range(0, count, BLOCK):
        block_mass = block_spread = simd.splat(work, 0)
        for at in range(block, min(block + BLOCK, count), simd.WIDE):
            weight, z = tail_power(-simd.load_wide(work, at * simd.lanes(work)) * simd.widen(inverse), simd.widen(r))
            block_mass += simd.fold(weight)
            block_spread += simd.fold(weight * z)
            share += simd.fold(weight * z / (1 + z))
        mass += block_mass
        spread += block_spread
    return mass, spread, share


@inline
def _solve(work: Array, count: int, is_one_row: bool, r: Vector, _: Vector) -> tuple[Vector, Vector, Vector]:
    """Return 1 / D, the normaliser, and the conjugate over the strength. The unknown is log D."""
    unknown = zero = simd.splat(work, 0)
    least = -np.log(1.0 + count * (simd.lanes(work) if is_one_row else 1))
    bracket = (zero + least, zero, zero + np.inf, zero + np.inf)
    inverse, mass, mean, is_open = zero + 1, zero, zero, zero == zero
    for _ in range(MOST_STEPS):
        mass, spread, share = _sums(work, count, inverse, r)
        mass = across(mass, is_one_row)
        mean, share = across(spread, is_one_row) / mass, across(share, is_one_row) / mass
        miss = unknown + simd.log1p(mean)
        slope = 1 - r * (mean / (1 + mean) - share) - mean / (1 + mean)
        following, bracket = advance_compiled(simd.where, unknown, miss, slope, bracket)
        rounding = 4 * simd.epsilon(work) * (1 - unknown)
        is_open &= (abs(miss) > rounding) & (bracket[2] > rounding / 4)
        if not simd.any_lane(is_open):
            break
        unknown = simd.where(is_open, following, unknown)
        inverse = simd.exp(-unknown)
    return inverse, 1 / mass, (r + 1) * mean / inverse + simd.log(mass) - r * simd.log1p(mean)


@inline
def _probability(x: Vector, inverse: Vector, normaliser: Vector, r: Vector) -> Vector:
    return tail_power(-x * inverse, r)[0] * normaliser


@kernel
def renyi_rows(
    start: int, stop: int, scores: Array, settings: Array, strength: float, summary: Array, out: Array, rounded: Any
) -> None:
    room = room_for(out)
    solve_rows(start, stop, scores, settings, strength, summary, out, rounded, room, None, _solve, _probability)
