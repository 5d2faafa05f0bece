"""The primal problem by SciPy's L-BFGS-B."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize, sparse

from fenchel.estimators.linear.coordinates import fitted_to_classes, rescaled
from fenchel.estimators.linear.problem import Fit, Problem, Stopping
from fenchel.kernels.primitive import Array

# Where products with a large dense X dominate, the first steps take them in float32, at twice the speed.
# That ends once a step gains less than this share of the objective.
_COARSE_LEAST_GAIN = 5e-8
_COARSE_LEAST_ENTRIES = 2**20
_COARSE_LEAST_OUTPUTS = 8


class _Objective:
    """The objective per unit of weight, as a function of one flat vector. It remembers its last call.

    Under an L1 penalty the vector holds the positive parts of the point, then the negative parts:
    the objective is smooth in those, and their bounds give exact zeros.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.first_intercept = problem, problem.first_intercept()
        self.coordinates = rescaled(problem) if problem.l1 else fitted_to_classes(problem)
        self.shape = (2 if problem.l1 else 1, problem.features.shape[1] + 1, problem.targets.outputs)
        self.dtype: type = np.float64
        self.value, self.vector, self.gradient = math.inf, np.zeros(0), np.zeros(0)

    def compute_in(self, dtype: type) -> None:
        if dtype is not self.dtype:
            self.dtype, self.vector = dtype, np.zeros(0)

    def model(self, vector: Array) -> tuple[Array, Array]:
        parts = vector.reshape(self.shape)
        coef, intercept = self.coordinates.model(parts[0] - parts[1] if self.problem.l1 else parts[0])
        return coef, intercept + self.first_intercept

    def __call__(self, vector: Array) -> tuple[float, Array]:
        problem = self.problem
        if not np.array_equal(vector, self.vector):
            value, *gradients = problem.gradient(*self.model(vector), self.dtype)
            gradient = self.coordinates.gradient(*gradients)
            if problem.l1:
                gradient, prices = np.stack([gradient, -gradient]), problem.l1 * self.coordinates.basis
                gradient[:, :-1] += prices
                value += float(np.sum(vector.reshape(self.shape)[:, :-1] * prices))
            gradient /= problem.total_weight
            self.value, self.vector, self.gradient = value, vector, gradient.ravel()
        return self.value / problem.total_weight, self.gradient

    def projected_gradient(self) -> Array:
        return np.minimum(self.gradient, self.vector) if self.problem.l1 else self.gradient

    def residual(self) -> float:
        projected = self.projected_gradient()
        return float(max(projected.max(), -projected.min()))

    def suits_float32(self) -> bool:
        """Whether float32 is faster, and can tell the features from their means."""
        features, coordinates = self.problem.features, self.coordinates
        if sparse.issparse(features) or features.size < _COARSE_LEAST_ENTRIES:
            return False
        scales = np.linalg.norm(coordinates.basis, axis=1)
        is_safe = ((abs(coordinates.mean) * scales < 100) & (abs(np.log10(scales)) < 10)).all()
        return bool(is_safe and (features.dtype == np.float32 or self.shape[2] >= _COARSE_LEAST_OUTPUTS))


def solve(problem: Problem, stopping: Stopping) -> Fit:
    objective = _Objective(problem)
    iterations, last_value = 0, math.inf

    def descend(function: Callable[[Array], tuple[float, Array]], start: Array) -> Array:
        objective(start)
        if not objective.residual() > stopping.tol or iterations >= stopping.max_iter:
            return start
        # SciPy's first step has length 1, so measure in units of the softmax's Newton step. A power
        # of two rounds nothing.
        length = np.linalg.norm(objective.projected_gradient()) * problem.targets.options * problem.entropy.strength
        unit = math.ldexp(1, math.frexp(length)[1])

        def scaled(vector: Array) -> tuple[float, Array]:
            value, gradient = function(vector * unit)
            return value / unit**2, gradient / unit

        def count(_: Array) -> None:
            nonlocal iterations, last_value
            iterations += 1
            stopping.report(iterations, objective.value, residual := objective.residual())
            if residual <= stopping.tol:
                raise StopIteration
            gain, last_value = last_value - objective.value, objective.value
            if gain < _COARSE_LEAST_GAIN * last_value:
                objective.compute_in(np.float64)

        left, bounds = stopping.max_iter - iterations, optimize.Bounds(0, np.inf) if problem.l1 else None
        options = {"maxiter": left, "maxfun": 50 * left, "maxls": 30, "gtol": 0, "ftol": 0}
        found = optimize.minimize(
            scaled, start / unit, jac=True, method="L-BFGS-B", bounds=bounds, callback=count, options=options
        )
        objective(found.x * unit)
        return objective.vector

    vector = np.zeros(math.prod(objective.shape))
    if objective.suits_float32():
        objective.compute_in(np.float32)
        vector = descend(objective, vector)
        objective.compute_in(np.float64)
    vector = descend(objective, vector)
    residual, gradient = objective.residual(), objective.gradient

    # Rounding hides the last gains from the line search, but not from the gradient. So near the
    # optimum the objective is quadratic, and the trapezoid rule gives its change exactly.
    def change(trial: Array) -> tuple[float, Array]:
        trial_gradient = objective(trial)[1]
        return float((trial_gradient + gradient) @ (trial - vector)) / 2, trial_gradient

    polished = descend(change, vector)
    best = polished if objective.residual() < residual else vector
    return Fit(*objective.model(best), iterations, min(residual, objective.residual()))
