"""What the mathematics promises, for every regularizer on every structure."""

import numpy as np
import pytest
import torch
from scipy.optimize import nnls

import fenchel as fy
from tests.contract.problem import BATCH, assert_close, inner, joined, only, parts, tensors

pytestmark = pytest.mark.usefixtures("path")
STEP = 1e-6


def slope(function, scores, direction):
    """The central difference of a function that returns a list of arrays."""
    above, below = (
        parts(function(*[score + sign * STEP * step for score, step in zip(scores, direction, strict=True)]))
        for sign in (1, -1)
    )
    return [(high - low) / (2 * STEP) for high, low in zip(above, below, strict=True)]


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def test_prediction_is_the_gradient_of_the_conjugate(problem):
    scores, direction = tensors(problem.scores()), tensors(problem.scores(1))
    assert_close(inner(problem.predict(*scores), direction), slope(problem.conjugate, scores, direction), 1e-6)


@only(lambda problem: not problem.is_on_box)
def test_prediction_is_a_mixture_of_vertices(problem):
    prediction = problem.predict(*tensors(problem.scores()))
    for example in range(BATCH):
        corners = np.array([[*flat(vertex), 1] for vertex in problem.space.vertices(example)])
        assert nnls(corners.T, [*flat([part[example].numpy() for part in prediction]), 1])[1] < 1e-7


def test_loss_is_not_negative_and_its_gradient_is_the_residual(problem):
    scores = tensors(problem.scores(), grad=True)
    loss = problem.loss(*scores)
    residual = [mine - theirs for mine, theirs in zip(problem.predict(*scores), tensors(problem.vertex()), strict=True)]
    assert (loss >= 0).all()
    assert_close(torch.autograd.grad(loss.sum(), scores), residual)


@only(lambda problem: not problem.family.stochastic)
def test_loss_follows_its_definition(problem):
    scores, vertex = tensors(problem.scores()), tensors(problem.vertex())
    penalty = problem.build().penalty(joined(vertex)) if problem.family.has_penalty else 0
    assert_close(problem.loss(*scores), problem.conjugate(*scores) + penalty - inner(scores, vertex))


def test_labels_and_their_vertex_are_the_same_target(problem):
    scores = tensors(problem.scores())
    assert_close(problem.results(scores, joined(tensors(problem.vertex()))), problem.results(scores))


@only(lambda problem: not isinstance(problem.build(), fy.Euclidean))
def test_cost_charges_each_wrong_part(problem):
    scores, vertex = tensors(problem.scores()), tensors(problem.vertex())[0]
    charged = scores[0] + 0.7 * (1 - (2 if problem.is_on_box else 1) * vertex)
    assert_close(problem.loss(*scores, cost=0.7), problem.loss(charged, *scores[1:]))


@only(lambda problem: not problem.family.stochastic)
def test_backward_pass_matches_finite_differences(problem):
    scores, direction = tensors(problem.scores(), grad=True), tensors(problem.scores(1))
    product = torch.autograd.grad(problem.predict(*scores), scores, direction)
    assert_close(product, slope(problem.predict, scores, direction), 1e-5)


@only(lambda problem: problem.family.has_penalty)
def test_loss_is_zero_at_the_prediction(problem):
    scores = tensors(problem.scores())
    assert_close(problem.loss(*scores, target=joined(problem.predict(*scores))), 0)


@only(lambda problem: problem.family.has_penalty)
def test_bregman_divergence_lies_between_zero_and_the_loss(problem):
    scores, vertex = tensors(problem.scores()), joined(tensors(problem.vertex()))
    divergence = problem.build().bregman(vertex, joined(problem.predict(*scores)))
    assert (divergence >= 0).all()
    assert (divergence <= problem.loss(*scores) + 1e-7).all()
    assert_close(problem.build().bregman(vertex, vertex), 0)


@only(lambda problem: problem.family.has_penalty)
def test_soft_targets_are_differentiable(problem):
    scores = tensors(problem.scores())
    ends = [[part / 20 for part in tensors(problem.scores(seed))] for seed in (2, 3)]
    ends = zip(*(problem.predict(*each) for each in ends), strict=True)
    lines = [(low, high - low) for low, high in ends]

    def loss(share):
        return problem.loss(*scores, target=joined([low + share * step for low, step in lines])).sum()

    assert torch.autograd.gradcheck(loss, torch.tensor(0.4, dtype=torch.float64, requires_grad=True))


@only(lambda problem: not problem.family.has_penalty)
def test_without_a_penalty_targets_are_vertices(problem):
    scores = problem.scores()
    # Nothing can tell a vertex of a user's own set from a mixture.
    if not isinstance(problem.space.build(), fy.Oracle):
        with pytest.raises(ValueError, match="vertex"):
            problem.loss(*scores, target=joined(problem.predict(*[score / 20 for score in scores])))
    with pytest.raises(NotImplementedError, match="SparseMAP"):
        problem.build().penalty(joined(problem.vertex()))


def test_decode_finds_the_best_vertex(space):
    structure, rng = space.build(), np.random.default_rng(0)
    for scale in (0, 1, 3000):
        scores = [scale * rng.normal(size=(BATCH, *shape)) for shape in space.shapes]
        like = joined(tensors(scores))
        found = parts(structure.encode(structure.decode(like), like))
        for example in range(BATCH):
            corners = np.array([flat(vertex) for vertex in space.vertices(example)])
            mine, own_scores = (flat([np.asarray(part[example]) for part in each]) for each in (found, scores))
            assert (corners == mine).all(axis=1).any()
            assert_close(mine @ own_scores, (corners @ own_scores).max())
