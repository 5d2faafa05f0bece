"""What can be computed on a chain besides its best path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fenchel.kernels.chain.hessian import hessian_rows
from fenchel.kernels.chain.kbest import kbest_rows
from fenchel.kernels.chain.paths import nanoseconds
from fenchel.kernels.chain.sampling import sample_rows
from fenchel.kernels.chain.scaled import scaled_rows
from fenchel.kernels.chain.scaled_hessian import scaled_hessian_rows
from fenchel.kernels.chain.smoothed import smoothed_rows
from fenchel.kernels.primitive import Array, Arrays, Primitive, Result, Routine, Shape, Solution
from fenchel.kernels.threads import over_rows

Kernel = Callable[..., None]


@dataclass(frozen=True)
class _SmoothedChain(Primitive):
    """The recursion under a smoothed max. `hvp` runs it again, so nothing is kept for it."""

    strength: float

    is_gini: ClassVar[bool]

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        value, gradient = self._run(scaled_rows, smoothed_rows, (*scores, *context), len(scores[0]) * want_gradient, 1)
        return Solution(value, gradient if want_gradient else ())

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        return self._run(scaled_hessian_rows, hessian_rows, (*scores, *context, *tangents), len(scores[0]), 3)[1]

    def _run(self, fast: Kernel, exact: Kernel, inputs: Arrays, output_rows: int, work: float) -> tuple[Array, Arrays]:
        """The values, and outputs like the scores: by the fast kernel where it applies, else by the exact one."""
        unary, transition = inputs[:2]
        rows, strength, is_shared = len(unary), float(self.strength), transition.shape[1] == 1
        value, pending = np.empty(rows), np.ones(rows, bool)
        outputs = (
            np.zeros((output_rows, *unary.shape[1:]), unary.dtype),
            # Counts over a whole chain are large, and a loss subtracts the target's before they are rounded.
            np.zeros((output_rows, *transition.shape[1:]), np.float64 if is_shared else unary.dtype),
        )
        if is_shared and not self.is_gini:
            over_rows(fast, rows, work * nanoseconds(unary, 0.25), *inputs, strength, pending, value, *outputs)
        if pending.any():
            time = work * nanoseconds(unary, 2) * pending.mean()
            over_rows(exact, rows, time, *inputs, self.is_gini, strength, pending, value, *outputs)
        is_nan = np.isnan(value)
        for output in outputs if output_rows and is_nan.any() else ():
            output[is_nan] = np.nan
        return value, outputs


@dataclass(frozen=True)
class ChainGibbs(_SmoothedChain):
    """The log-partition function: the recursion smoothed by Shannon's entropy."""

    is_gini: ClassVar[bool] = False


@dataclass(frozen=True)
class ChainGini(_SmoothedChain):
    """The recursion smoothed by Gini's entropy."""

    is_gini: ClassVar[bool] = True


@dataclass(frozen=True)
class SampleChains(Routine):
    """From scores, mask and seeds to `count` paths drawn from the Gibbs distribution."""

    strength: float
    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return (Result((self.count, shapes[0][0]), "index"),)

    def run(self, *arrays: Array) -> Arrays:
        rows, length, tags = arrays[0].shape
        draws = np.full((rows, self.count, length), -1, np.int64)
        time = nanoseconds(arrays[0], 1 + 4 * self.count / tags)
        over_rows(sample_rows, rows, time, *arrays, float(self.strength), draws)
        return (draws,)


@dataclass(frozen=True)
class BestChains(Routine):
    """From scores and mask to the `count` best paths and their scores, padded with -1 and -inf."""

    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return Result((self.count, shapes[0][0]), "index"), Result((self.count,), "real")

    def run(self, *arrays: Array) -> Arrays:
        rows, length, tags = arrays[0].shape
        paths = np.full((rows, self.count, length), -1, np.int64)
        scores = np.full((rows, self.count), -np.inf, arrays[0].dtype)
        if self.count:
            over_rows(kbest_rows, rows, nanoseconds(arrays[0], 0.1 + 2 * self.count / tags), *arrays, paths, scores)
        return paths, scores
