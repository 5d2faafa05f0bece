"""The regularizers on a box whose prediction the pairwise kernel computes label by label."""

from dataclasses import dataclass

import numpy as np

from fenchel.kernels.primitive import Array, Recipe


@dataclass(frozen=True)
class BoxLink(Recipe):
    """A regularizer on [low, high]^k whose prediction is a function of (θ + shift) / curvature."""

    low: float
    high: float
    curvature: float
    shift: float

    def respond(self, scores: Array) -> tuple[Array, Array]:
        """The prediction, and the diagonal of its Jacobian."""
        raise NotImplementedError


@dataclass(frozen=True)
class ClippedLink(BoxLink):
    """Ω(p) = Σ curvature · p² / 2 - shift · p, so the function clips. A score of -inf gives 0."""

    def respond(self, scores: Array) -> tuple[Array, Array]:
        free = (scores + self.shift) / self.curvature
        prediction = np.where(scores == -np.inf, 0, np.clip(free, self.low, self.high))
        return prediction, ((free > self.low) & (free < self.high)) / self.curvature


@dataclass(frozen=True)
class LogisticLink(BoxLink):
    """Ω(p) = curvature · Σ p log p + (1 - p) log(1 - p) on [0, 1] with no shift: the sigmoid."""

    def respond(self, scores: Array) -> tuple[Array, Array]:
        odds = np.exp(-np.abs(scores) / self.curvature)
        return np.where(scores > 0, 1, odds) / (1 + odds), odds / (1 + odds) ** 2 / self.curvature
