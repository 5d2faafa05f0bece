"""The smoothed dynamic programs on a grid. The context is the row and the column lengths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fenchel.kernels.alignment.operators import GINI, SHANNON
from fenchel.kernels.alignment.polytope import AlignmentPaths
from fenchel.kernels.alignment.program import Program
from fenchel.kernels.masks import softened, undrowned
from fenchel.kernels.primitive import Array, Arrays, Primitive, Result, Routine, Shape, Solution


@dataclass(frozen=True)
class _SmoothedAlignment(Primitive):
    strength: float
    band: int | None

    operator: ClassVar[int]

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        def solve(grids: Array) -> tuple[Array, Array]:
            solution = Program(self.operator, self.strength, self.band).solve(_inputs(grids), context, want_gradient)
            return solution.gradient[2] if want_gradient else np.empty(0), solution.value

        masses, value = undrowned(solve, scores[0], _checked_cells(self.band, scores[0], context), self.strength)
        return Solution(value, (masses,) if want_gradient else ())

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        grids = softened(scores[0], _checked_cells(self.band, scores[0], context), self.strength)
        program = Program(self.operator, self.strength, self.band)
        return program.hvp(_inputs(grids), context, _inputs(tangents[0]))[2:]


@dataclass(frozen=True)
class GibbsAlignment(_SmoothedAlignment):
    """strength · log Σ exp(a path's score / strength), for scores `[n, m]`."""

    operator: ClassVar[int] = SHANNON


@dataclass(frozen=True)
class GiniAlignment(_SmoothedAlignment):
    """The same recursion with each max smoothed by Gini's entropy."""

    operator: ClassVar[int] = GINI


@dataclass(frozen=True)
class SampleAlignments(Routine):
    """From scores, lengths and seeds to `count` boolean paths per example."""

    strength: float
    band: int | None
    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return (Result((self.count, *shapes[0]), "bool"),)

    def run(self, *arrays: Array) -> Arrays:
        scores, lengths, seeds = arrays[0], arrays[1:3], arrays[3]
        grids = softened(scores, _checked_cells(self.band, scores, lengths), self.strength)
        return (Program(SHANNON, self.strength, self.band).sample(_inputs(grids), lengths, seeds, self.count),)


def _checked_cells(band: int | None, grids: Array, lengths: Arrays) -> Callable[[], Array]:
    """Check the lengths, and return a function that marks the cells that are not padding."""
    paths, shape = AlignmentPaths(band), grids.shape[1:]
    paths.check_context([shape], lengths)
    return lambda: paths.live(np.arange, shape, lengths)


def _inputs(grids: Array) -> Arrays:
    """The grids behind two series without features."""
    rows, n, m = grids.shape
    return np.empty((rows, n, 0), grids.dtype), np.empty((rows, m, 0), grids.dtype), grids
