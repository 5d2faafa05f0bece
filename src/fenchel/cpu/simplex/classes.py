"""The simplex as a polytope, the base of its conjugates' kernels, and their loss for class labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fenchel.cpu.kernel import PrimitiveKernel, RoutineKernel, kernel_for
from fenchel.cpu.polytope import BestVertexKernel, PolytopeKernel
from fenchel.cpu.runtime.compiler import kernel
from fenchel.cpu.runtime.random import stream, uniform
from fenchel.ops.masks import per_example
from fenchel.ops.operation import Array, Arrays, Shape, Solution, refuse
from fenchel.ops.polytope import BestVertex
from fenchel.ops.registry import implements
from fenchel.ops.simplex import Argmax, Classes, ClassLoss, LossGradient, SampleClasses


@implements("cpu", Classes)
class ClassesKernel(PolytopeKernel):
    op: Classes

    def check_labels(self, labels: Array, shapes: Sequence[Shape], context: Arrays, exempt: Array) -> None:
        (classes,) = shapes[0]
        refuse(
            ((labels < 0) | (labels >= classes)) & ~exempt,
            lambda example: (
                f"target must be a class from 0 to {classes - 1}, got {labels[example]} for example {example}"
            ),
        )

    def best(self, scores: Arrays, context: Arrays) -> tuple[Array, Array]:
        rows, classes = scores[0].shape
        if classes == 0:
            return np.full(rows, -1), np.full(rows, -np.inf)
        # NumPy's argmax stops at the first NaN.
        labels = scores[0].argmax(axis=1)
        value = scores[0][np.arange(rows), labels].astype(np.float64)
        value[value == np.inf] = np.nan
        return np.where(np.isfinite(value), labels, -1), value

    def parts(self, labels: Array, shapes: Sequence[Shape], context: Arrays) -> Arrays:
        return (labels.reshape(-1, 1),)


CLASSES = ClassesKernel(Classes())


class SimplexKernel(PrimitiveKernel):
    """A subclass supplies `solve_shifted` and `hvp`."""

    def solve_shifted(self, scores: Arrays, want_gradient: bool) -> tuple[Array, Solution]:
        """Each row's largest score as float64, and the solution for the scores less that peak.

        The peak is -inf where nothing is allowed and NaN for a NaN or +inf score; the solution's
        value is finite there, and its gradient is zero or NaN.
        """
        raise NotImplementedError

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        peak, solution = self.solve_shifted(scores, want_gradient)
        return Solution(peak + solution.value, solution.gradient)

    def predict(self, scores: Arrays, context: Arrays) -> Solution:
        return self.solve_shifted(scores, True)[1]


class SimplexLossKernel(PrimitiveKernel):
    def __init__(self, op: Any) -> None:
        self.op = op
        self.conjugate: SimplexKernel = kernel_for(op.conjugate)


@implements("cpu", Argmax)
class ArgmaxKernel(SimplexKernel):
    op: Argmax

    def solve_shifted(self, scores: Arrays, want_gradient: bool) -> tuple[Array, Solution]:
        solution = BestVertexKernel(BestVertex(Classes())).solve(scores, (), want_gradient)
        return solution.value, solution._replace(value=np.zeros_like(solution.value))

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        return (gradient[0] * 0,)


def ignored_rows(labels: Array, ignore_index: int | None) -> Array:
    return np.zeros(len(labels), bool) if ignore_index is None else labels == ignore_index


def settled(loss: Array, derivatives: Arrays) -> Arrays:
    """Zero the rows whose target is forbidden, and spoil those with a NaN."""
    for array in derivatives:
        array[loss == np.inf], array[np.isnan(loss)] = 0, np.nan
    return derivatives


@implements("cpu", ClassLoss)
class ClassLossKernel(SimplexLossKernel):
    op: ClassLoss

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        peak, solution = self.conjugate.solve_shifted(scores, want_gradient)
        p = solution.gradient[0] if want_gradient else scores[0][:0]
        loss, lead = self._losses(scores[0], context[-1], peak, solution.value, p)
        for array in solution.gradient[1:]:
            array[lead == np.inf] = 0
        return Solution(loss, solution.gradient)

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        # Adding the target back to the gradient would lose a small probability of its class.
        peak, solution = self.conjugate.solve_shifted(scores, True)
        products = self.conjugate.hvp(scores, (), solution.gradient, solution.state, tangents)
        return settled(self._losses(scores[0], context[-1], peak, solution.value, scores[0][:0])[1], products)

    def _losses(self, scores: Array, labels: Array, peak: Array, value: Array, p: Array) -> Arrays:
        ignored, loss, lead = ignored_rows(labels, self.op.ignore_index), np.empty(len(labels)), np.empty(len(labels))
        if not _subtract_classes(scores, labels, ignored, peak, value, p, loss, lead):
            CLASSES.check_labels(labels, [scores.shape[1:]], (), ignored)
        return loss, lead


@kernel
def _subtract_classes(
    scores: Array, labels: Array, ignored: Array, peak: Array, value: Array, p: Array, loss: Array, lead: Array
) -> bool:
    """Fill `loss`, and turn `p` into its gradient unless that is empty. Returns False if a label is no class.

    `lead` is how far the peak is above the target's score: inf if that is forbidden or ignored, NaN with the peak.
    """
    classes = scores.shape[1]
    for row in range(len(labels)):
        if not (ignored[row] or 0 <= labels[row] < classes):
            return False
        own = row * classes + labels[row]
        lead[row] = gap = np.inf if ignored[row] or peak[row] == -np.inf else peak[row] - scores.flat[own]
        total = value[row] + gap if gap < np.inf else gap
        loss[row] = 0.0 if ignored[row] or total < 0 else total
        if len(p) and gap != np.inf:
            p.flat[own] -= 1
        elif len(p):
            for at in range(row * classes, (row + 1) * classes):
                p.flat[at] = 0
    return True


@implements("cpu", LossGradient)
class LossGradientKernel(RoutineKernel):
    op: LossGradient

    def run(self, *arrays: Array) -> Arrays:
        gradient = (
            kernel_for(self.op.primitive).solve(arrays[: self.op.arity], arrays[self.op.arity : -1], True).gradient
        )
        return tuple([np.multiply(part, per_example(arrays[-1], part), out=part) for part in gradient])


@implements("cpu", SampleClasses)
class SampleClassesKernel(RoutineKernel):
    op: SampleClasses

    def run(self, *arrays: Array) -> Arrays:
        scores, seeds = arrays
        peak = CLASSES.best((scores,), ())[1]
        draws = np.full((len(scores), self.op.count), -1)
        _draw(np.cumsum(np.exp((scores - peak[:, None]) / self.op.strength), axis=1), peak, seeds, draws)
        return (draws,)


@kernel
def _draw(cumulative: Array, peak: Array, seeds: Array, draws: Array) -> None:
    for row in range(len(draws)):
        for draw in range(draws.shape[1] if np.isfinite(peak[row]) else 0):
            level = uniform(stream(seeds, row, draw), 0) * cumulative[row, -1]
            low, high = 0, cumulative.shape[1] - 1
            while low < high:
                middle = (low + high) // 2
                if cumulative[row, middle] < level:
                    low = middle + 1
                else:
                    high = middle
            draws[row, draw] = low
