"""The objective that every solver minimises, and what a solver returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fenchel.estimators.linear.targets import Targets
from fenchel.kernels.primitive import Array, Primitive
from fenchel.kernels.routines import Solve, execute
from fenchel.kernels.simplex.classes import ClassLoss
from fenchel.regularizers.entropy import Entropy
from fenchel.regularizers.one_vs_all import OneVsAll

# A dense array or a CSR matrix, one row per example.
Features: TypeAlias = Any

_BLOCK_ENTRIES = 2**19
_LEAST_BLOCK_ROWS = 512
# Its exponential is below the rounding of 1.
_ABSENT_SCORE = -40.0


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
        """Ω of each choice's target, shaped like the weights. It is zero at a label."""
        truth = self.targets.truth
        return np.zeros(truth.shape) if truth.ndim == 2 else np.asarray(self.entropy.penalty(truth))

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.targets.weights != 1).any())

    @cached_property
    def _closed_form(self) -> Primitive | None:
        """A faster route for two-way labels, if the entropy has one. It sums them, so cannot weigh them."""
        applies = self.targets.options == 2 and self.targets.truth.ndim == 2 and not self._is_weighted
        return OneVsAll(self.entropy)._closed_form if applies else None

    def first_intercept(self) -> Array:
        """Zero, but far down for a class that never occurs: under Shannon a solver would only creep there."""
        scores = (self.targets.masses() == 0) * (_ABSENT_SCORE * self.entropy.strength * self.fit_intercept)
        return np.array(scores[:, 1] - scores[:, 0] if self.targets.options == 2 else scores[0], np.float64)

    def blocks(self) -> Iterator[tuple[slice, Features]]:
        """Runs of rows that stay in the cache, and their features. Sparse ones come whole."""
        if sparse.issparse(self.features):
            yield slice(None), self.features
            return
        size = max(_BLOCK_ENTRIES // (self.features.shape[1] + self.targets.outputs), _LEAST_BLOCK_ROWS)
        for start in range(0, len(self.features), size):
            yield slice(start, start + size), self.features[start : start + size]

    def gradient(self, coef: Array, intercept: Array, dtype: type) -> tuple[float, Array, Array]:
        """The objective without its L1 term, and the gradients in W and b. Products with X are taken in `dtype`."""
        value, coef_gradient, intercept_gradient = self.l2 / 2 * np.vdot(coef, coef), self.l2 * coef, 0 * intercept
        coef, intercept = coef.astype(dtype, copy=False), intercept.astype(dtype, copy=False)
        for rows, block in self.blocks():
            features = block.astype(dtype, copy=False)
            scores = features @ coef
            scores += intercept
            loss, slopes = self.loss(scores, rows)
            value += loss
            coef_gradient += features.T @ slopes
            intercept_gradient += np.ones(len(slopes), dtype) @ slopes
        return float(value), coef_gradient, intercept_gradient

    def loss(self, scores: Array, rows: slice = slice(None)) -> tuple[float, Array]:
        """The weighted sum of the losses of these rows, and its gradient in their scores."""
        truth, weights, is_paired = self.targets.truth[rows], self.targets.weights[rows], self.targets.options == 2
        if (closed_form := self._closed_form) is not None:
            # A label's loss is the conjugate of the wrong option's lead.
            signs = (1 - 2 * truth).astype(scores.dtype)
            solution = closed_form.solve((np.multiply(scores, signs, order="C").reshape(1, -1),), (), True)
            return float(solution.value[0]), solution.gradient[0].reshape(scores.shape) * signs
        choices = with_first_option(scores).reshape(-1, 2) if is_paired else scores
        if truth.ndim == 2:
            losses, slopes, *_ = execute(Solve(ClassLoss(self.entropy._primitive), 1, True), [choices, truth.ravel()])
        else:
            choices = choices - choices.max(axis=1, keepdims=True)
            conjugates, slopes, *_ = execute(Solve(self.entropy._primitive, 1, True), [choices])
            losses = conjugates + self.target_penalties[rows, 0] - np.einsum("ij,ij->i", choices, truth[:, 0])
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
