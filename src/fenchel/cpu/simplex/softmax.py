"""Softmax: entmax at α = 1."""

from typing import Any

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, kernel
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.simplex.columns import solve_columns, strips_for
from fenchel.cpu.simplex.layout import across, room_for
from fenchel.cpu.simplex.rows import solve_rows
from fenchel.ops.operation import Array

# Sums run in blocks of this many vectors, so that long rows round no worse than short ones.
BLOCK = 64


@inline
def _normalise(work: Array, count: int, is_one_row: bool, _: Vector, __: Vector) -> tuple[Vector, Vector, Vector]:
    mass = simd.splat(work, 0)
    for block in range(0, count, BLOCK):
        part = simd.splat(work, 0)
        for at in range(block, min(block + BLOCK, count), simd.WIDE):
            part += simd.fold(simd.exp(simd.load_wide(work, at * simd.lanes(work))))
        mass += part
    mass = across(mass, is_one_row)
    return 1 / mass, mass, simd.log(mass)


@inline
def _probability(x: Vector, inverse_mass: Vector, _: Vector, __: Vector) -> Vector:
    return simd.exp(x) * inverse_mass


@kernel
def softmax_rows(
    start: int, stop: int, scores: Array, settings: Array, strength: float, summary: Array, out: Array, rounded: Any
) -> None:
    room = room_for(out)
    solve_rows(start, stop, scores, settings, strength, summary, out, rounded, room, None, _normalise, _probability)


@kernel
def softmax_columns(start: int, stop: int, scores: Array, settings: Array, values: Array, out: Array) -> None:
    solve_columns(start, stop, scores, settings, values, out, strips_for(scores), None, _normalise, _probability)
