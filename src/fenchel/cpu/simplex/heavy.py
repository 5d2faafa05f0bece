"""Entmax for 0 < α < 1, whose tails are heavier than softmax's.

With e = 1 - α and x = e (score - peak) / strength, the prediction is (1 + z)^(-1/e) for z = lift - x. The power -e of
its sum is concave in the lift, so from 0 Newton's method ascends to the root. The parameter is α / e, from which both α
and e follow to full precision.
"""

from typing import Any

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, kernel
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.simplex.layout import across, room_for
from fenchel.cpu.simplex.root import MOST_STEPS
from fenchel.cpu.simplex.rows import solve_rows
from fenchel.cpu.simplex.softmax import BLOCK
from fenchel.ops.operation import Array


@inline
def tail_power(z: Vector, exponent: Vector) -> tuple[Vector, Vector]:
    """(1 + z)^exponent and z; zeros for a forbidden score, whose z is infinite."""
    is_allowed = z < np.inf
    z = simd.where(is_allowed, z, 0)
    return simd.where(is_allowed, simd.power_near_one(1 + z, exponent, z), 0), z


@inline
def _sums(work: Array, count: int, lift: Vector, odds: Vector) -> tuple[Vector, Vector, Vector]:
    """The sums of p, of p / (1 + z) and of p^α - p. The last has terms whose p underflows."""
    mass = slope = surplus = simd.splat(work, 0)
    for block in range(0, count, BLOCK):
        block_mass = block_surplus = simd.splat(work, 0)
        for at in range(block, min(block + BLOCK, count), simd.WIDE):
            raised, z = tail_power(simd.widen(lift) - simd.load_wide(work, at * simd.lanes(work)), simd.widen(-odds))
            inverse = 1 / (1 + z)
            p = raised * inverse
            block_mass += simd.fold(p)
            block_surplus += simd.fold(raised * (z * inverse))
            slope += simd.fold(p * inverse)
        mass += block_mass
        surplus += block_surplus
    return mass, slope, surplus


@inline
def _solve(work: Array, count: int, is_one_row: bool, odds: Vector, _: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the lift, the normaliser, and the conjugate over the strength."""
    lift = mass = surplus = simd.splat(work, 0)
    is_open = lift == lift
    for _ in range(MOST_STEPS):
        mass, slope, surplus = _sums(work, count, lift, odds)
        mass = across(mass, is_one_row)
        step = simd.expm1(simd.log(mass) / (1 + odds)) * mass / across(slope, is_one_row)
        is_open &= (mass - 1 > 2 * simd.epsilon(work)) & (step > simd.epsilon(work) * lift)
        if not simd.any_lane(is_open):
            break
        lift = simd.where(is_open, lift + step, lift)
    return lift, 1 / mass, (lift + across(surplus, is_one_row) / odds) * (1 + odds)


@inline
def _probability(x: Vector, lift: Vector, normaliser: Vector, odds: Vector) -> Vector:
    return tail_power(lift - x, -1 - odds)[0] * normaliser


@kernel
def heavy_rows(
    start: int, stop: int, scores: Array, settings: Array, strength: float, summary: Array, out: Array, rounded: Any
) -> None:
    room = room_for(out)
    solve_rows(start, stop, scores, settings, strength, summary, out, rounded, room, None, _solve, _probability)
