"""The primal problem by SciPy's L-BFGS-B."""

import numpy as np
from scipy import optimize

from fenchel.estimators.linear.coordinates import rescaled, whitened
from fenchel.estimators.linear.problem import Fit, Problem, Stopping
from fenchel.kernels.primitive import Array


class _Objective:
    """The objective per unit of weight, as a function of one flat vector.

    Under an L1 penalty the vector holds the positive parts of the point, then the negative parts:
    the objective is smooth in those, and their bounds give exact zeros.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.coordinates = rescaled(problem) if problem.l1 else whitened(problem)
        self.shape = (problem.features.shape[1] + 1, problem.targets.outputs)
        self.size = self.shape[0] * self.shape[1] * (2 if problem.l1 else 1)
        self.value, self.vector, self.gradient = np.inf, np.zeros(0), np.zeros(0)

    def model(self, vector: Array) -> tuple[Array, Array]:
        parts = vector.reshape(-1, *self.shape)
        return self.coordinates.model(parts[0] - parts[1] if self.problem.l1 else parts[0])

    def __call__(self, vector: Array) -> tuple[float, Array]:
        problem = self.problem
        coef, intercept = self.model(vector)
        value, slopes = problem.loss(problem.scores(coef, intercept))
        coef_gradient, intercept_gradient = problem.pull_back(slopes)
        value += problem.l2 / 2 * float(np.vdot(coef, coef))
        coef *= problem.l2
        coef += coef_gradient
        gradient = self.coordinates.gradient(coef, intercept_gradient)
        if problem.l1:
            gradient = np.stack([gradient, -gradient])
            prices = problem.l1 * self.coordinates.basis
            gradient[:, :-1] += prices
            value += float(np.sum(vector.reshape(gradient.shape)[:, :-1] * prices))
        gradient /= problem.total_weight
        self.value, self.vector, self.gradient = value, vector, gradient.ravel()
        return value / problem.total_weight, self.gradient

    def residual(self) -> float:
        """The largest entry of the last projected gradient."""
        projected = np.minimum(self.gradient, self.vector) if self.problem.l1 else self.gradient
        return float(max(projected.max(), -projected.min()))


def solve(problem: Problem, stopping: Stopping) -> Fit:
    objective = _Objective(problem)
    iterations = 0

    def count(_: Array) -> None:
        nonlocal iterations
        iterations += 1
        stopping.report(iterations, objective.value, objective.residual())

    def descend(function: object, start: Array) -> Array:
        left = stopping.max_iter - iterations
        options = {"maxiter": left, "maxfun": 50 * left, "maxls": 50, "gtol": stopping.tol, "ftol": 0}
        bounds = optimize.Bounds(0, np.inf) if problem.l1 else None
        end: Array = optimize.minimize(
            function, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=count, options=options
        ).x
        if not np.array_equal(end, objective.vector):
            objective(end)
        return end

    vector = descend(objective, np.zeros(objective.size))
    residual = objective.residual()
    if residual > stopping.tol and iterations < stopping.max_iter:
        # Rounding hides the last gains from the line search, but not from the gradient. So near the
        # optimum the objective is quadratic, and the trapezoid rule gives its change exactly.
        anchor, anchor_gradient = vector, objective.gradient

        def change(trial: Array) -> tuple[float, Array]:
            gradient = objective(trial)[1]
            return float((gradient + anchor_gradient) @ (trial - anchor)) / 2, gradient

        polished = descend(change, anchor)
        if objective.residual() < residual:
            vector, residual = polished, objective.residual()
    return Fit(*objective.model(vector), iterations, residual)
