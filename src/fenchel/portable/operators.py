"""The smoothed maxima of dynamic programs, at strength 1, over candidates on the first axis.

With the batch on the last axis, a reduction over the first reads whole rows at a time. Candidates are
finite or -inf; where all are -inf, so is the value, and the weights are zero.
"""

import functools
from dataclasses import dataclass
from typing import Any

from fenchel.portable.form import Tensor, finite_or_zero, numbers
from fenchel.portable.simplex.jacobian import product
from fenchel.portable.simplex.sorted import DEEPEST, sparsemax

# Up to this many candidates, comparing all pairs is faster than a sort.
_MOST_PAIRED = 24


@dataclass(frozen=True)
class Max:
    """The plain maximum, and what a subclass overrides to smooth it."""

    xp: Any

    def value(self, candidates: Tensor) -> Tensor:
        return self.xp.max(candidates, axis=0)

    def weights(self, candidates: Tensor) -> Tensor:
        """The value's gradient."""
        xp = self.xp
        order = numbers(xp, candidates.shape[0], candidates).reshape((-1, *[1] * (candidates.ndim - 1)))
        return xp.astype((order == xp.argmax(candidates, axis=0)) & (candidates > -xp.inf), candidates.dtype)

    def motion(self, weights: Tensor, tangent: Tensor) -> Tensor:
        """The derivative of the weights along a finite tangent."""
        return self.xp.zeros_like(weights)

    def loss(self, candidates: Tensor, chosen: Tensor) -> Tensor:
        """The value less one of the candidates, without the rounding of either; NaN if all are -inf."""
        peak = self.xp.max(candidates, axis=0)
        return (peak - chosen) + self._lift(candidates - peak)

    def _lift(self, shifted: Tensor) -> Tensor:
        """The value of candidates whose largest is 0."""
        return self.value(shifted)


class Softmax(Max):
    def value(self, candidates: Tensor) -> Tensor:
        xp = self.xp
        if candidates.shape[0] <= 3:
            return functools.reduce(xp.logaddexp, candidates)
        # PyTorch's `logsumexp` takes more launches than this.
        value = xp.max(candidates, axis=0) - xp.max(xp.log_softmax(candidates, 0), axis=0)
        return xp.nan_to_num(value, -xp.inf, xp.inf, -xp.inf)

    def weights(self, candidates: Tensor) -> Tensor:
        return finite_or_zero(self.xp, self.xp.softmax(candidates, 0))

    def motion(self, weights: Tensor, tangent: Tensor) -> Tensor:
        return product(self.xp, weights, tangent, 0)

    def _lift(self, shifted: Tensor) -> Tensor:
        # Thousands of losses below the rounding of 1 may add up, so the largest candidate stays out of the sum.
        xp, is_peak = self.xp, shifted == 0
        others = xp.sum(xp.where(is_peak, 0, xp.exp(shifted)), axis=0)
        return xp.log1p(others + (xp.sum(is_peak, axis=0) - 1))


class Sparsemax(Max):
    def value(self, candidates: Tensor) -> Tensor:
        xp, peak = self.xp, self.xp.max(candidates, axis=0)
        p = self._project(peak - candidates)
        # The threshold is the peak less the largest weight, and the value is (‖p‖² + 1) / 2 above it.
        lift = (xp.sum(p * p, axis=0) + 1) / 2 - xp.max(p, axis=0)
        return peak + finite_or_zero(xp, lift)

    def weights(self, candidates: Tensor) -> Tensor:
        return finite_or_zero(self.xp, self._project(self.xp.max(candidates, axis=0) - candidates))

    def motion(self, weights: Tensor, tangent: Tensor) -> Tensor:
        return product(self.xp, self.xp.sign(weights), tangent, 0)

    def _project(self, depth: Tensor) -> Tensor:
        xp, count = self.xp, depth.shape[0]
        depth = xp.clip(depth, max=DEEPEST)
        if count > _MOST_PAIRED:
            return sparsemax(xp, depth.reshape((count, -1)).T).T.reshape(depth.shape)
        # A candidate is supported if, with the threshold at it, the others' mass is below 1.
        is_inside = xp.sign(xp.clip(1 - xp.sum(xp.clip(depth - depth[:, None], min=0), axis=0), min=0))
        level = (xp.sum(is_inside * depth, axis=0) + 1) / xp.sum(is_inside, axis=0)
        return xp.clip(level - depth, min=0)
