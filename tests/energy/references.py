"""Regularizers beside their cvxpy forms, and seeded problems for each coupling."""

import math

import cvxpy as cp
import numpy as np
import torch

import fenchel as fy
from fenchel import energy

K = 4


def _simplex(p):
    return [p >= 0, cp.sum(p) == 1]


def _box(p, low=0, high=1):
    return [p >= low, p <= high]


# Each regularizer, and from a cvxpy variable to its Ω and its constraints.
REGULARIZERS = {
    "box-gini": (fy.OneVsAll(fy.Gini(strength=0.7)), lambda p: (0.7 * (cp.sum_squares(p) - cp.sum(p)), _box(p))),
    "box-shannon": (
        fy.OneVsAll(fy.Shannon(strength=0.8)),
        lambda p: (-0.8 * cp.sum(cp.entr(p) + cp.entr(1 - p)), _box(p)),
    ),
    "box-1.5": (fy.OneVsAll(fy.Tsallis(1.5)), lambda p: (cp.sum(p**1.5 + (1 - p) ** 1.5 - 1) / 0.75, _box(p))),
    "box-1.25": (fy.OneVsAll(fy.Tsallis(1.25)), lambda p: (cp.sum(p**1.25 + (1 - p) ** 1.25 - 1) * 3.2, _box(p))),
    "box-zero": (fy.OneVsAll(fy.Tsallis(math.inf)), lambda p: (0, _box(p))),
    "cube": (fy.Euclidean(-0.5, 1.5, strength=1.3), lambda p: (0.65 * cp.sum_squares(p), _box(p, -0.5, 1.5))),
    "orthant": (fy.Euclidean(0), lambda p: (cp.sum_squares(p) / 2, [p >= 0])),
    "space": (fy.Euclidean(strength=2), lambda p: (cp.sum_squares(p), [])),
    "gini": (fy.Gini(strength=2), lambda p: (cp.sum_squares(p) - 1, _simplex(p))),
    "shannon": (fy.Shannon(), lambda p: (-cp.sum(cp.entr(p)), _simplex(p))),
    "1.5": (fy.Tsallis(1.5), lambda p: ((cp.sum(p**1.5) - 1) / 0.75, _simplex(p))),
    "norm": (fy.SquaredNormEntropy(1.5), lambda p: ((cp.square(cp.pnorm(p, 1.5)) - 1) / 2, _simplex(p))),
    "zero": (fy.Tsallis(math.inf), lambda p: (0, _simplex(p))),
}
COUPLINGS = ("bilinear", "quadratic", "pairwise", "callable", "spen", "relu")


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def pairwise(v, p):
    return (v[0] * p).sum(-1) - (v[1] * p[..., None]).sum(-2).square().sum(-1) / 2


def spen(seed=0, **options):
    prior = energy.SPEN(K, 6, **options).double()
    with torch.no_grad():
        for offset, parameter in enumerate(prior.parameters()):
            parameter.copy_(normal(*parameter.shape, seed=seed + offset + 10))
        prior.output.weight += 4 * prior.concave
        prior.hidden.bias *= 0.3
    return prior


def build(regularizer, coupling, rows=3, seed=0, **options):
    """A `Generalized`, a v for it, and from a row and a cvxpy variable to Φ."""
    regularizer = REGULARIZERS[regularizer][0] if isinstance(regularizer, str) else regularizer
    u, A = normal(rows, K, seed=seed), normal(rows, K, 2, seed=seed + 1)

    def low_rank(row, p):
        return u[row].numpy() @ p - cp.sum_squares(A[row].numpy().T @ p) / 2

    if coupling == "bilinear":
        U = normal(K, K, seed=seed + 2)
        return (
            energy.Generalized(regularizer, energy.Bilinear(U), **options),
            u,
            lambda row, p: (u @ U)[row].numpy() @ p,
        )
    if coupling == "quadratic":
        skew = normal(rows, K, K, seed=seed + 2)
        return energy.Generalized(regularizer, energy.Quadratic(), **options), (skew - skew.mT - A @ A.mT, u), low_rank
    if coupling == "pairwise":
        return energy.Generalized(regularizer, energy.Pairwise(), **options), (u, A), low_rank
    if coupling == "callable":
        return energy.Generalized(regularizer, pairwise, size=K, **options), (u, A), low_rank
    prior = spen(seed, activation="relu" if coupling == "relu" else "softplus")
    weight, bias, raw = (each.detach().numpy() for each in prior.parameters())
    output, activation = np.logaddexp(0, raw[0]) / 6, cp.pos if coupling == "relu" else cp.logistic
    omega = energy.Generalized(regularizer, prior, **options)
    return omega, u, lambda row, p: u[row].numpy() @ p - output @ activation(weight @ p + bias)


def maximise(regularizer, phi, row):
    """cvxpy's maximum and maximiser."""
    p = cp.Variable(K)
    penalty, constraints = REGULARIZERS[regularizer][1](p)
    problem = cp.Problem(cp.Maximize(phi(row, p) - penalty), constraints)
    # Its own evaluation of the objective can meet a power of -1e-10.
    with np.errstate(invalid="ignore"):
        problem.solve(cp.CLARABEL)
    return problem.solution.opt_val, p.value


def interior(rows=3, seed=5):
    """Points inside every set above."""
    return normal(rows, K, seed=seed).softmax(-1)


def leaves(v):
    return v if isinstance(v, tuple) else (v,)


def like(v, parts):
    return tuple(parts) if isinstance(v, tuple) else parts[0]


def mapped(function, v):
    return like(v, [function(part) for part in leaves(v)])
