"""What can be computed on a chain besides its best path."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fenchel.kernels.chain.hessian import hessian_rows
from fenchel.kernels.chain.kbest import kbest_rows
from fenchel.kernels.chain.paths import nanoseconds
from fenchel.kernels.chain.sampling import sample_rows
from fenchel.kernels.chain.scaled import scaled_rows
from fenchel.kernels.chain.smoothed import smoothed_rows
from fenchel.kernels.primitive import Array, Arrays, Primitive, Result, Routine, Shape, Solution
from fenchel.kernels.threads import over_rows


@dataclass(frozen=True)
class _SmoothedChain(Primitive):
    """The recursion under a smoothed max. `hvp` runs it again, so nothing is kept for it."""

    strength: float

    is_gini: ClassVar[bool]

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        (unary, transition), rows, strength = scores, len(scores[0]), float(self.strength)
        value, pending = np.empty(rows), np.ones(rows, bool)
        gradient = _zeros(scores, rows if want_gradient else 0)
        outputs = (pending, value, *gradient)
        if not self.is_gini and transition.shape[1] == 1:
            over_rows(scaled_rows, rows, nanoseconds(unary, 0.25), *scores, *context, strength, *outputs)
        if pending.any():
            time = nanoseconds(unary, 2) * pending.mean()
            over_rows(smoothed_rows, rows, time, *scores, *context, self.is_gini, strength, *outputs)
        return Solution(value, _spread_nan(value, gradient) if want_gradient else ())

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        rows, operator = len(scores[0]), (self.is_gini, float(self.strength))
        value, products = np.empty(rows), _zeros(scores, rows)
        time = nanoseconds(scores[0], 4)
        over_rows(hessian_rows, rows, time, *scores, *context, *operator, *tangents, value, *products)
        return _spread_nan(value, products)


def _zeros(scores: Arrays, rows: int) -> Arrays:
    unary, transition = scores
    # Counts over a whole chain are large, and a loss subtracts the target's from them before they are rounded.
    dtype = np.float64 if transition.shape[1] == 1 else transition.dtype
    return np.zeros((rows, *unary.shape[1:]), unary.dtype), np.zeros((rows, *transition.shape[1:]), dtype)


def _spread_nan(value: Array, arrays: Arrays) -> Arrays:
    is_nan = np.isnan(value)
    for array in arrays if is_nan.any() else ():
        array[is_nan] = np.nan
    return arrays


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
