"""SparseMAP against enumeration, a generic QP solver and finite differences."""

import cvxpy
import numpy as np
import pytest
import torch

import fenchel as fy
from tests.regularizers.polytopes import SMALL, flatten

small = pytest.mark.parametrize("small", SMALL, ids=str)
close = np.testing.assert_allclose


def predict(small, scores, **options):
    return flatten(fy.SparseMAP(small.structure, **options).predict(small.unflatten(scores)))


def backward(small, scores, cotangent):
    scores = torch.tensor(scores, requires_grad=True)
    point = fy.SparseMAP(small.structure).predict(small.unflatten(scores))
    return torch.autograd.grad(point, scores, small.unflatten(torch.tensor(cotangent)))[0].numpy()


def duality_gaps(small, scores, points):
    residual = np.where(np.isinf(scores), -1e6, scores)
    residual[:, : small.squared] -= points[:, : small.squared]
    return (residual @ small.vertices.T).max(axis=1) - (residual * points).sum(axis=1)


def tied_scores(small, count):
    """Zeros, then scores on a coarse grid, some with forbidden parts."""
    rng = np.random.default_rng(0)
    scores = rng.integers(-2, 3, (count, small.size)) * rng.choice([0.125, 0.25, 1], (count, 1))
    scores[0], scores[::2, small.squared :] = 0, 0
    scores[rng.random(scores.shape) < rng.random((count, 1)) - 0.3] = 0
    if small.name != "OraclePermutations":
        scores[1:][rng.random(scores[1:].shape) < rng.choice([0, 0.3], (count - 1, 1))] = -np.inf
    return scores[(np.isinf(scores) @ small.vertices.T == 0).any(axis=1)]


@small
def test_matches_a_generic_qp_solver(small):
    rng, strength = np.random.default_rng(0), 0.7
    for scale in (0.1, 1.0):
        scores, weights = scale * rng.normal(size=(1, small.size)), cvxpy.Variable(len(small.vertices), nonneg=True)
        point = small.vertices.T @ weights
        objective = scores[0] @ point - strength / 2 * cvxpy.sum_squares(point[: small.squared])
        problem = cvxpy.Problem(cvxpy.Maximize(objective), [cvxpy.sum(weights) == 1])
        problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        close(predict(small, scores, strength=strength)[0], point.value, atol=1e-5)
        conjugate = fy.SparseMAP(small.structure, strength=strength).conjugate(small.unflatten(scores))
        close(conjugate, problem.value, atol=1e-8)


@small
def test_no_vertex_improves_the_prediction(small):
    scales = np.logspace(-9, 2, 100)[:, None]
    scores = np.concatenate([scales * np.random.default_rng(0).normal(size=(100, small.size)), tied_scores(small, 100)])
    close(duality_gaps(small, scores, predict(small, scores)), 0, atol=1e-11)


@small
def test_backward_pass_matches_finite_differences(small):
    rng = np.random.default_rng(0)
    scores, direction = rng.normal(size=(2, 40, small.size))
    scores *= np.logspace(-1.5, 0.5, 40)[:, None]
    expected = (predict(small, scores + 1e-7 * direction) - predict(small, scores - 1e-7 * direction)) / 2e-7
    close(backward(small, scores, direction), expected, atol=1e-5)


@small
def test_backward_pass_at_ties(small):
    scores = tied_scores(small, 150)
    direction = np.random.default_rng(1).normal(size=scores.shape)
    # Tied transitions leave the counts open, so only the marginals have a derivative.
    direction[:, small.squared :] = 0
    above, here, below = (predict(small, scores + step * direction)[:, : small.squared] for step in (1e-4, 0, -1e-4))
    is_smooth = np.abs(above - 2 * here + below).max(axis=1) < 1e-10
    product = backward(small, scores, direction)
    assert is_smooth.sum() > 10
    close(product[is_smooth, : small.squared], (above - below)[is_smooth] / 2e-4, atol=1e-7)
    # At a kink it is still a projection.
    close((product * (direction - product))[:, : small.squared].sum(axis=1), 0, atol=1e-10)


@small
def test_support_mixes_to_the_prediction(small):
    scores = np.logspace(-1, 1, 6)[:, None] * np.random.default_rng(0).normal(size=(6, small.size))
    like = small.unflatten(scores)
    decoded, weights = fy.SparseMAP(small.structure).support(like)
    vertices = np.stack([flatten(small.structure.encode(each, like)) for each in decoded.swapaxes(0, 1)], axis=1)
    close(np.einsum("bs,bsd->bd", weights, vertices), predict(small, scores), atol=1e-12)
    close(weights.sum(axis=1), 1)
    assert (np.diff(weights) <= 0).all()
    assert weights[:, -1].max() > 0 == weights.min()
    assert all((small.vertices == vertex).all(axis=1).any() for vertex in vertices[weights > 0])
    assert not vertices[weights == 0].any()


@small
def test_support_weights_are_differentiable(small):
    # Which vertices are mixed can jump, so finite differences are taken of the mixture.
    scores, direction = np.random.default_rng(1).normal(size=(2, 4, small.size))
    expected = (predict(small, scores + 1e-7 * direction) - predict(small, scores - 1e-7 * direction)) / 2e-7
    like, flat = small.unflatten(scores), torch.tensor(scores, requires_grad=True)
    decoded, weights = fy.SparseMAP(small.structure).support(small.unflatten(flat))
    vertices = np.stack([flatten(small.structure.encode(each, like)) for each in decoded.numpy().swapaxes(0, 1)], 1)
    cotangent = torch.tensor(np.einsum("bsd,bd->bs", vertices, direction), requires_grad=True)
    (gradient,) = torch.autograd.grad(weights, flat, cotangent, create_graph=True)
    close(gradient.detach(), expected, atol=1e-6)
    (motion,) = torch.autograd.grad(gradient, cotangent, torch.tensor(direction))
    close(np.einsum("bs,bsd->bd", motion, vertices), expected, atol=1e-6)


@small
def test_stopping_short_warns_and_is_feasible(small):
    scores = 0.01 * np.random.default_rng(0).normal(size=(2, small.size))
    with pytest.warns(fy.ConvergenceWarning, match="2 of 2 examples.*max_iter"):
        point = predict(small, scores, max_iter=1)
    with pytest.warns(fy.ConvergenceWarning):
        decoded, weights = fy.SparseMAP(small.structure, max_iter=1).support(small.unflatten(scores))
    vertices = [flatten(small.structure.encode(each, small.unflatten(scores))) for each in decoded.swapaxes(0, 1)]
    close(weights.sum(axis=1), 1)
    close(np.einsum("bs,sbd->bd", weights, vertices), point)


@small
def test_tol_bounds_the_duality_gap(small):
    scores = 0.1 * np.random.default_rng(0).normal(size=(20, small.size))
    gaps = 0.5 * duality_gaps(small, scores / 0.5, predict(small, scores, strength=0.5, tol=0.2))
    assert 1e-3 < gaps.max() <= 0.2
