"""Accelerated proximal ascent on Φ - Ω, with a step, a line search and momentum for each example."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from fenchel.backends.protocol import Tensor
from fenchel.energy.geometry import Geometry, dot, largest
from fenchel.errors import ConvergenceWarning

# From points `[rows, k]` to Φ and its gradient there, neither with a graph.
Objective = Callable[[Tensor], tuple[Tensor, Tensor]]

_GROWTH = 1.25
# A point this far out has run away.
_HORIZON = 1e15


@dataclass(frozen=True)
class Limits:
    """When a solver stops. None asks for a default that suits the dtype and the solver."""

    tol: float | None = None
    max_iter: int | None = None

    def tolerance(self, like: Tensor) -> float:
        return self.tol or (1e-5 if like.dtype == torch.float32 else 1e-10)

    def iterations(self, default: int = 2000) -> int:
        return default if self.max_iter is None else self.max_iter


class Maximum(NamedTuple):
    """The point found, and Φ - Ω there: `inf` if that has no maximum."""

    point: Tensor
    value: Tensor
    residual: Tensor
    converged: Tensor

    def where(self, keep: Tensor, other: "Maximum") -> "Maximum":
        return Maximum(*_merge(keep, self, other))

    def warn_if_short(self, what: str) -> None:
        short = ~self.converged & self.value.isfinite()
        if short.any():
            message = (
                f"{what} stopped short for {int(short.sum())} of {len(short)} examples, with a residual of up to "
                f"{float(self.residual[short].max()):.2g}; raise max_iter or tol, or make the energy smoother"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)


class _Iterate(NamedTuple):
    scores: Tensor
    point: Tensor
    direction: Tensor
    value: Tensor
    # How much of the value may be rounding.
    noise: Tensor
    residual: Tensor


def _merge(keep: Tensor, kept: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> list[Tensor]:
    masks = {1: keep, 2: keep[:, None]}
    return [torch.where(masks[mine.ndim], mine, theirs) for mine, theirs in zip(kept, others, strict=True)]


def _evaluate(objective: Objective, geometry: Geometry, scores: Tensor) -> _Iterate:
    scores, point = geometry.locate(scores)
    energy, slope = objective(point)
    penalty = geometry.penalty(point)
    size = energy.abs() + penalty.abs() + (slope * point).abs().sum(-1)
    direction, residual = geometry.ascent(scores, point, slope)
    return _Iterate(scores, point, direction, energy - penalty, size * torch.finfo(point.dtype).eps ** 0.75, residual)


@torch.no_grad()
def ascend(objective: Objective, geometry: Geometry, scores: Tensor, limits: Limits) -> Maximum:
    """Climb from the point of `scores`. The value never falls by more than its rounding.

    Each iteration tries one step per example, so no example waits for another's line search. A step
    that fails loses its momentum and is shortened to the curvature that it met.
    """
    tol, epsilon = limits.tolerance(scores), torch.finfo(scores.dtype).eps
    here = _evaluate(objective, geometry, scores)
    step = torch.full_like(here.value, 1 / (geometry.stiffness or 1))
    streak, momentum = torch.zeros_like(step), torch.zeros_like(step)
    drift = turn = torch.zeros_like(scores)
    is_stalled = is_loose = torch.zeros_like(step, dtype=torch.bool)
    for _ in range(limits.iterations()):
        is_active = (here.residual > tol) & here.value.isfinite() & ~is_stalled & ~is_loose
        if not is_active.any():
            break
        # Nesterov's method, written for the points where it takes gradients.
        weight = momentum[:, None]
        shift = torch.addcmul(here.direction, weight, turn).mul_(step[:, None]).addcmul_(weight, drift)
        trial = _evaluate(objective, geometry, torch.where(is_active[:, None], here.scores + shift, here.scores))
        moved, drift, turn = trial.point - here.point, trial.scores - here.scores, trial.direction - here.direction
        before, bend = dot(here.direction, moved), -dot(turn, moved)
        # Near the top the values differ by rounding alone, but the slopes still tell.
        gain = trial.value - here.value
        is_better = (gain > here.noise) | ((gain >= -here.noise) & (2 * before >= bend))
        is_better &= is_active & trial.residual.isfinite()
        is_stalled = is_stalled | (
            is_active & (momentum == 0) & (drift.abs() <= epsilon * here.scores.abs().clamp(min=1e-3)).all(-1)
        )
        safe = torch.where(bend > 0, dot(drift, moved) / bend, math.inf).nan_to_num(0)
        shortest = torch.where(is_better | (momentum > 0), 0.5, 0.1)
        longest = torch.where(is_better, _GROWTH, torch.where(momentum > 0, 0.8, 0.5))
        step = (step * (safe / step).clamp(shortest, longest)).clamp(max=geometry.longest_step)
        streak = (streak + 1) * is_better
        root = (step / safe).clamp(max=1).sqrt()
        momentum = torch.minimum(streak / (streak + 3), (1 - root) / (1 + root)).nan_to_num(0)
        drift, turn = drift.nan_to_num(0, 0, 0), turn.nan_to_num(0, 0, 0)
        here = _Iterate(*_merge(is_better, trial, here))
        if not geometry.is_bounded:
            is_loose = (largest(here.point) > _HORIZON) & (here.residual > tol)
    converged = here.residual <= tol
    if limits.tol is None:
        # The default asks for no more than rounding allows, as long as that is not much.
        converged |= is_stalled & (here.residual <= 3 * math.sqrt(epsilon) * largest(here.point).clamp(min=1))
    is_bad = ~here.value.isfinite() | here.residual.isnan()
    value = here.value.masked_fill(is_bad, math.nan).masked_fill(is_loose, math.inf)
    point, residual = here.point.masked_fill(is_bad[:, None], math.nan), here.residual.masked_fill(is_bad, math.nan)
    return Maximum(point, value, residual, converged & ~is_bad)
