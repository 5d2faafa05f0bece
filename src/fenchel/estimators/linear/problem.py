"""The objective that every solver minimises, and what a solver returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fenchel.estimators.linear.targets import Targets
from fenchel.kernels.primitive import Array
from fenchel.kernels.routines import Solve, execute
from fenchel.kernels.simplex.classes import ClassLoss
from fenchel.regularizers.entropy import Entropy

# A dense array or a CSR matrix, one row per example.
Features: TypeAlias = Any


@dataclass(frozen=True)
class Problem:
    """Minimise Σ weight · L(x W + b, y) + l2 ‖W‖² / 2 + l1 ‖W‖₁ over W `[features, outputs]` and b."""

    features: Features
    targets: Targets
    entropy: Entropy
    l2: float
    l1: float
    fit_intercept: bool

    @cached_property
    def row_weights(self) -> Array:
        means: Array = self.targets.weights.mean(axis=1)
        return means

    @cached_property
    def total_weight(self) -> float:
        return float(self.row_weights.sum())

    @cached_property
    def target_penalties(self) -> Array:
        """Ω of each choice's target, flat. It is zero at a label."""
        truth = self.targets.truth
        return np.zeros(truth.size) if truth.ndim == 2 else np.asarray(self.entropy.penalty(truth[:, 0]))

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.targets.weights != 1).any())

    def scores(self, coef: Array, intercept: Array) -> Array:
        scores: Array = self.features @ coef.astype(self.features.dtype, copy=False)
        scores += intercept.astype(scores.dtype, copy=False)
        return scores

    def pull_back(self, slopes: Array) -> tuple[Array, Array]:
        """From a gradient in the scores to the gradients in W and b."""
        return (slopes.T @ self.features).T, np.ones(len(slopes), slopes.dtype) @ slopes

    def loss(self, scores: Array) -> tuple[float, Array]:
        """The weighted sum of the losses, and its gradient in the scores."""
        truth, weights, is_paired = self.targets.truth, self.targets.weights, self.targets.options == 2
        choices = with_first_option(scores).reshape(-1, 2) if is_paired else scores
        if truth.ndim == 2:
            losses, slopes, *_ = execute(Solve(ClassLoss(self.entropy._primitive), 1, True), [choices, truth.ravel()])
        else:
            choices = choices - choices.max(axis=1, keepdims=True)
            conjugates, slopes, *_ = execute(Solve(self.entropy._primitive, 1, True), [choices])
            losses = conjugates + self.target_penalties - np.einsum("ij,ij->i", choices, truth[:, 0])
            slopes -= truth[:, 0]
        if is_paired:
            slopes = np.ascontiguousarray(slopes[:, 1]).reshape(scores.shape)
        if self._is_weighted:
            slopes *= weights
        return float(losses @ weights.ravel()), slopes

    def penalty(self, coef: Array) -> float:
        return float(self.l2 / 2 * np.vdot(coef, coef) + (self.l1 * np.abs(coef).sum() if self.l1 else 0))


class Stopping(NamedTuple):
    """When a solver stops. It calls `report(iteration, objective, residual)` as it goes."""

    tol: float
    max_iter: int
    report: Callable[[int, float, float], None]


class Fit(NamedTuple):
    """A solver's W and b. `residual` is what it compares with the tolerance."""

    coef: Array
    intercept: Array
    iterations: int
    residual: float
    dual_coef: Array | None = None


def with_first_option(scores: Array) -> Array:
    """The pairs (0, score), on a new last axis."""
    pairs = np.zeros((*scores.shape, 2), scores.dtype)
    pairs[..., 1] = scores
    return pairs


def soft_threshold(values: Array, threshold: Any) -> Array:
    shrunk: Array = values - np.clip(values, -threshold, threshold)
    return shrunk
