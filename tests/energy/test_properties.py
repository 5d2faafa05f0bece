"""The theory of generalized conjugates, on seeded random problems."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import fenchel as fy
from fenchel import energy
from tests.energy.references import K, build, interior, leaves, like, normal

ROWS = 40
CONCAVE = ["bilinear", "quadratic", "pairwise", "spen"]
# Each regularizer's strong convexity in the Euclidean norm.
CONVEXITY = {"box-gini": 1.4, "box-shannon": 3.2, "cube": 1.3, "gini": 2, "shannon": 1}
SLACK = 1e-8


@pytest.fixture(autouse=True)
def _without_graphs():
    with torch.no_grad():
        yield


def slope(omega, v, p):
    with torch.enable_grad():
        p = p.clone().requires_grad_()
        return torch.autograd.grad(omega.coupling(v, p).sum(), p)[0]


@pytest.mark.parametrize("coupling", CONCAVE)
@pytest.mark.parametrize("regularizer", CONVEXITY)
def test_the_bounds_on_the_loss(regularizer, coupling):
    (omega, v, _), y = build(regularizer, coupling, ROWS), interior(ROWS)
    loss, best = omega.loss(v, y), omega.predict(v)
    assert (omega.conjugate(v) + omega.regularizer.penalty(y) >= omega.coupling(v, y)).all()
    assert (loss > 0).all()
    assert (loss >= CONVEXITY[regularizer] / 2 * (y - best).square().sum(-1) - SLACK).all()
    assert (loss <= omega.regularizer.loss(slope(omega, v, y), y) + SLACK).all()
    at_best = omega.loss(v, best)
    assert ((at_best >= 0) & (at_best < 1e-12)).all()


def test_the_loss_is_lipschitz_in_the_distance_to_the_prediction():
    (omega, (u, A), _), y = build("box-gini", "pairwise", ROWS), interior(ROWS)
    # On the unit box ‖p‖ ≤ √k, and the slope of Ω is at most 0.7 in each entry.
    lipschitz = u.norm(dim=-1) + (torch.linalg.matrix_norm(A, 2) ** 2 + 0.7) * K**0.5
    assert (omega.loss((u, A), y) <= lipschitz * (y - omega.predict((u, A))).norm(dim=-1)).all()


@pytest.mark.parametrize("coupling", ["quadratic", "spen"])
@pytest.mark.parametrize("regularizer", ["box-gini", "shannon"])
def test_a_coupling_linear_in_v_has_a_convex_conjugate_and_a_convex_loss(regularizer, coupling):
    (omega, first, _), second = build(regularizer, coupling, ROWS), build(regularizer, coupling, ROWS, seed=7)[1]
    middle = like(first, [(a + b) / 2 for a, b in zip(leaves(first), leaves(second), strict=True)])
    for function in (omega.conjugate, lambda v: omega.loss(v, interior(ROWS))):
        assert (2 * function(middle) <= function(first) + function(second) + SLACK).all()


def test_a_coupling_convex_in_v_makes_the_loss_a_difference_of_convex_functions():
    def coupling(v, p):
        return (v.exp() * p - p**2).sum(-1)

    omega, y = energy.Generalized(fy.OneVsAll(fy.Gini()), coupling, size=K), interior(ROWS)
    first, second = normal(ROWS, K), normal(ROWS, K, seed=1)
    for part in (lambda v: omega.loss(v, y) + coupling(v, y), lambda v: coupling(v, y)):
        assert (2 * part((first + second) / 2) <= part(first) + part(second) + SLACK).all()


@pytest.mark.parametrize("coupling", CONCAVE)
def test_a_larger_regularizer_or_a_smaller_set_gives_less(coupling):
    (weak, v, _), strong = (
        build(fy.Euclidean(-1, 2), coupling, ROWS),
        build(fy.Euclidean(-1, 2, strength=2), coupling)[0],
    )
    assert (weak.conjugate(v) >= strong.conjugate(v) - SLACK).all()
    narrow = build(fy.Euclidean(0, 1), coupling)[0]
    assert (narrow.loss(v, interior(ROWS)) <= weak.loss(v, interior(ROWS)) + SLACK).all()


@pytest.mark.parametrize("regularizer", CONVEXITY)
def test_a_smooth_coupling_gives_a_lipschitz_prediction_and_a_smooth_conjugate(regularizer):
    def coupling(v, p):
        return -torch.nn.functional.softplus(p - v).sum(-1)

    # Its Hessian in (v_j, p_j) is at most a quarter of [[1, -1], [-1, 1]].
    beta, gamma = 0.5, CONVEXITY[regularizer]
    omega = energy.Generalized(build(regularizer, "pairwise")[0].regularizer, coupling, size=K)
    v = torch.stack([normal(ROWS, K), normal(ROWS, K) + normal(ROWS, K, seed=1) / 3]).requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(omega.conjugate(v).sum(), v)
    distance = v.diff(dim=0).norm(dim=-1)
    assert (omega.predict(v).diff(dim=0).norm(dim=-1) <= beta / gamma * distance).all()
    assert (gradient.diff(dim=0).norm(dim=-1) <= (beta + beta**2 / gamma) * distance).all()


@pytest.mark.parametrize("coupling", CONCAVE)
@pytest.mark.parametrize("regularizer", ["box-gini", "space"])
def test_the_biconjugate_is_tight_where_v_can_tilt_freely(regularizer, coupling):
    (omega, start, _), p, other = build(regularizer, coupling, 2, seed=3), interior(2), interior(2, seed=6)
    assert_close(omega.biconjugate(p, start=start), omega.regularizer.penalty(p), atol=1e-8, rtol=0)
    assert (omega.bregman(p, other, start=start) > 0).all()


def test_the_biconjugate_is_the_tightest_bound_of_its_form():
    # With Φ = v (p_1 + p_2), the bounds of that form depend on the sum alone.
    omega, p = energy.Generalized(fy.Euclidean(), energy.Bilinear([[1.0, 1.0]])), normal(ROWS, 2)
    bound = omega.biconjugate(p, start=torch.zeros(ROWS, 1, dtype=torch.float64))
    assert_close(bound, p.sum(-1) ** 2 / 4)
    assert (bound <= omega.regularizer.penalty(p)).all()
    for v in normal(5, 1, seed=1):
        assert (bound >= v * p.sum(-1) - omega.conjugate(v) - SLACK).all()


@pytest.mark.parametrize("coupling", [energy.Bilinear(), lambda v, p: (v * p).sum(-1)], ids=["built-in", "callable"])
def test_the_bilinear_divergence_is_the_ordinary_one(coupling):
    omega, p, other = energy.Generalized(fy.Shannon(), coupling, size=K), interior(), interior(seed=6)
    assert_close(omega.bregman(p, other, start=0 * p), (p * (p / other).log()).sum(-1))
    assert_close(omega.biconjugate(p, start=0 * p), (p * p.log()).sum(-1))


def test_the_divergence_is_the_loss_at_the_input_that_predicts_the_other_point():
    omega, v, _ = build("box-shannon", "spen")
    other, p, q = omega.predict(v), interior(), interior(seed=6)

    def divergence(point):
        return omega.bregman(point, other, start=0 * v)

    assert_close(divergence(p), omega.loss(v, p))
    assert_close(divergence(other), torch.zeros(3, dtype=torch.float64))
    assert (2 * divergence((p + q) / 2) < divergence(p) + divergence(q)).all()
    # Its twin between two inputs.
    rival = normal(3, K, seed=4)
    twin = omega.conjugate(rival) - omega.coupling(rival, other) - omega.conjugate(v) + omega.coupling(v, other)
    assert_close(twin, omega.loss(rival, other))


def test_the_searched_quantities_have_right_derivatives_or_raise():
    (omega, v, _), p, other = (
        build("box-shannon", "spen"),
        interior().requires_grad_(),
        interior(seed=6).requires_grad_(),
    )
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(omega.biconjugate(p, start=v).sum(), p, create_graph=True)
        assert_close(gradient, 0.8 * p.logit())
        with pytest.raises(NotImplementedError, match="only a first"):
            torch.autograd.grad(gradient.sum(), p)
        divergence = omega.bregman(p, other, start=v).sum()
        expected = 0.8 * (p.logit() - other.logit()) - slope(omega, v, p.detach()) + slope(omega, v, other.detach())
        assert_close(torch.autograd.grad(divergence, p, retain_graph=True)[0], expected)
        with pytest.raises(NotImplementedError, match="first point only"):
            torch.autograd.grad(divergence, other)


VERTICES = torch.tensor(list(itertools.product([0.0, 1.0], repeat=K)), dtype=torch.float64)


@pytest.mark.parametrize("seed", range(3))
def test_the_decoder_minimises_the_expected_task_loss(seed):
    V, b, p = normal(K, K, seed=seed), normal(K, seed=seed + 5), normal(ROWS, K, seed=seed + 9).sigmoid()
    risks = p @ V.T + b
    assert (energy.calibrated_decode(p, V, b) == VERTICES[(risks @ VERTICES.T).argmin(-1)]).all()
    assert (energy.calibrated_decode(p, V, b, fy.OneOfK()) == risks.argmin(-1)).all()
    assert (energy.calibrated_decode(p, -2, 1) == (p > 0.5)).all()
    matchings = torch.tensor(list(itertools.permutations(range(2))))
    costs = risks.reshape(ROWS, 2, 2)[:, torch.arange(2), matchings].sum(-1)
    assert (energy.calibrated_decode(p.reshape(ROWS, 2, 2), V, b, fy.Matching()) == matchings[costs.argmin(-1)]).all()


def test_the_decoder_takes_a_chains_prediction():
    marginals = normal(3, 5, K).softmax(-1), torch.full((3, K, K), 4 / K**2)
    only_tags = torch.diag(torch.cat([-torch.ones(5 * K), torch.zeros(K * K)]))
    assert (energy.calibrated_decode(marginals, only_tags, 0, fy.Chain()) == marginals[0].argmax(-1)).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("regularizer", ["box-gini", "box-shannon"])
def test_the_calibration_bound(regularizer, seed):
    U, V, b = normal(6, K, seed=seed), normal(K, K, seed=seed + 3), normal(K, seed=seed + 6) / 2
    omega = energy.Generalized(build(regularizer, "pairwise")[0].regularizer, energy.Bilinear(U))
    v, truth = normal(200, 6, seed=seed + 9), (2 * normal(200, len(VERTICES), seed=seed + 12)).softmax(-1)
    mean = truth @ VERTICES
    costs = mean @ V.T + b
    decoded = energy.calibrated_decode(omega.predict(v), V, b)
    excess_task = (decoded * costs).sum(-1) - (costs @ VERTICES.T).amin(-1)
    risk = (omega.loss(v[:, None].expand(-1, len(VERTICES), -1), VERTICES.expand(200, -1, -1)) * truth).sum(-1)
    # U has full column rank, so the least risk is reached by predicting the mean.
    least = truth @ omega.regularizer.penalty(VERTICES) - omega.regularizer.penalty(mean)
    sigma, smoothness = (VERTICES @ V).norm(dim=-1).max(), torch.linalg.matrix_norm(U, 2) ** 2 / CONVEXITY[regularizer]
    assert excess_task.max() > 0
    assert (excess_task**2 / (8 * sigma**2 * smoothness) <= risk - least).all()
