"""Soft-DTW as a primitive of the two series. The context is their lengths."""

from dataclasses import dataclass

import numpy as np

from fenchel.kernels.alignment.operators import HARD, SHANNON
from fenchel.kernels.alignment.program import Program
from fenchel.kernels.polytope import check_lengths
from fenchel.kernels.primitive import Arrays, Primitive, Solution


@dataclass(frozen=True)
class SoftDtw(Primitive):
    """The soft minimum of the paths' costs, for scores x `[n, d]` and y `[m, d]`; DTW at `gamma` 0.

    A third score array `[n, m]`, if there is one, is added to the squared distances, so that the
    gradient in it is the expected alignment. A pair with an empty series has value 0, and one with
    an entry that is not finite has NaN.
    """

    gamma: float
    band: int | None

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        solution = self._program(scores, context).solve(_inputs(scores), context, want_gradient)
        return Solution(0 - solution.value, solution.gradient[: len(scores)])

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        return self._program(scores, context).hvp(_inputs(scores), context, _inputs(tangents))[: len(scores)]

    def _program(self, scores: Arrays, context: Arrays) -> Program:
        check_lengths("x_lengths", context[0], scores[0].shape[1])
        check_lengths("y_lengths", context[1], scores[1].shape[1])
        return Program(SHANNON if self.gamma else HARD, self.gamma, self.band)


def _inputs(arrays: Arrays) -> Arrays:
    x, y, *costs = arrays
    return x, y, -costs[0] if costs else np.empty((len(x), 0, 0), x.dtype)
