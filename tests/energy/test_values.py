"""Each coupling on each set against a convex solver, and the closed forms."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fenchel as fy
from fenchel import energy
from tests.energy.references import COUPLINGS, REGULARIZERS, K, build, interior, maximise, normal, pairwise, spen


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("regularizer", REGULARIZERS)
def test_against_a_convex_solver(regularizer, coupling):
    omega, v, phi = build(regularizer, coupling, rows=2)
    target = interior(2)
    with torch.no_grad():
        solved, conjugate, loss = omega.solve(v), omega.conjugate(v), omega.loss(v, target)
    assert solved.converged.all()
    assert (solved.residual < 1e-8).all()
    for row in range(2):
        value, point = maximise(regularizer, phi, row)
        assert conjugate[row].item() == pytest.approx(value, abs=1e-6)
        np.testing.assert_allclose(solved.prediction[row], point, atol=3e-4)
    assert_close(loss, conjugate + omega.regularizer.penalty(target) - omega.coupling(v, target), atol=1e-8, rtol=0)


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("regularizer", ["box-gini", "box-zero", "space", "shannon"])
def test_float32_follows_float64(regularizer, coupling):
    omega, v, _ = build(regularizer, coupling, rows=16)
    narrow = tuple(part.float() for part in v) if isinstance(v, tuple) else v.float()
    with torch.no_grad():
        assert_close(omega.predict(narrow), omega.predict(v).float(), atol=3e-4, rtol=0)
        assert_close(omega.loss(narrow, interior(16)), omega.loss(v, interior(16)).float(), atol=1e-4, rtol=1e-5)


def test_the_relu_maximum_lies_on_kinks():
    omega, v, _ = build("box-gini", "relu", rows=16)
    with torch.no_grad():
        assert (omega.coupling.hidden(omega.predict(v)).abs() < 1e-8).any(-1).sum() >= 4


@pytest.mark.parametrize("activation", ["softplus", "relu"])
def test_a_signed_prior_ends_at_a_local_maximum(activation):
    omega = energy.Generalized(fy.OneVsAll(fy.Gini()), spen(concave=False, activation=activation))
    u = normal(8, K)
    with torch.no_grad():
        point, value = omega.predict(u), omega.conjugate(u)
        for seed in range(30):
            near = (point + 1e-3 * normal(8, K, seed=seed)).clamp(0, 1)
            assert (omega.coupling(u, near) - omega.regularizer.penalty(near) <= value + 1e-9).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_bilinear_closed_form(seed):
    U, v, labels = normal(5, K, seed=seed), normal(2, 3, 5, seed=seed + 9), torch.tensor([[0, 1, 2], [3, 2, 1]])
    for coupling in (energy.Bilinear(U), lambda v, p: (v * (p @ U.T)).sum(-1)):
        omega = energy.Generalized(fy.Shannon(), coupling, size=K)
        assert_close(omega.predict(v), (v @ U).softmax(-1))
        assert_close(omega.conjugate(v), (v @ U).logsumexp(-1))
        assert_close(omega(v, labels), torch.nn.functional.cross_entropy((v @ U).mT, labels, reduction="none"))


@pytest.mark.parametrize("seed", range(3))
def test_the_quadratic_closed_form(seed):
    A, b = normal(3, K, K, seed=seed) / 2, normal(3, K, seed=seed + 9)
    point = torch.linalg.solve(3 * torch.eye(K) - (A + A.mT) / 2, b)
    for coupling in (
        energy.Quadratic(),
        lambda v, p: torch.einsum("bi,bij,bj->b", p, v[0], p) / 2 + (v[1] * p).sum(-1),
    ):
        omega = energy.Generalized(fy.Euclidean(strength=3), coupling, size=K)
        assert_close(omega.predict((A, b)), point)
        assert_close(omega.conjugate((A, b)), (b * point).sum(-1) / 2)


@pytest.mark.filterwarnings("ignore::fenchel.errors.ConvergenceWarning")
@pytest.mark.parametrize("regularizer", [fy.OneVsAll(fy.Gini()), fy.Euclidean(0, 1), fy.Gini()], ids=repr)
def test_a_steep_metric_coupling_negates_the_regularizer(regularizer):
    omega, v = energy.Generalized(regularizer, lambda v, p: -3 * (v - p).norm(dim=-1), size=K), interior(6)
    assert_close(omega.conjugate(v), -regularizer.penalty(v))


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
@pytest.mark.parametrize(("labels", "rank"), [(1, 1), (37, 1), (174, 1), (19, 5), (3, 8), (5, 0)])
@pytest.mark.parametrize("regularizer", ["box-gini", "box-shannon", "cube", "gini", "1.5"])
def test_pairwise_closes_its_duality_gap(regularizer, labels, rank, scale):
    regularizer = REGULARIZERS[regularizer][0]
    u, A = scale * normal(8, labels).float(), scale * normal(8, labels, rank, seed=1).float()
    omega = energy.Generalized(regularizer, energy.Pairwise())
    exact = omega.predict((u.double(), A.double()))
    assert_close(omega.predict((u, A)), exact.float(), atol=5e-5, rtol=0)
    z = (A.double() * exact[..., None]).sum(1)
    dual = z.square().sum(-1) / 2 + regularizer.conjugate(u - (A.double() * z[:, None]).sum(-1))
    assert_close(pairwise((u.double(), A.double()), exact) - regularizer.penalty(exact), dual, atol=1e-7, rtol=1e-9)
    assert_close(omega.conjugate((u, A)), dual.float(), atol=1e-4, rtol=1e-5)


# Above α = 2 the prediction is so steep that rounding alone leaves a large residual, and a warning.
STEEP = pytest.param(fy.Tsallis(3.0), marks=pytest.mark.filterwarnings("ignore::fenchel.errors.ConvergenceWarning"))


@pytest.mark.parametrize("regularizer", [fy.Euclidean(), fy.Renyi(0.5), STEEP], ids=repr)
def test_a_stiff_float32_problem_settles_at_its_rounding(regularizer):
    v = 30 * normal(8, 8), 10 * normal(8, 8, 2, seed=1)
    exact = energy.Generalized(regularizer, energy.Pairwise()).predict(v)
    found = energy.Generalized(regularizer, pairwise, size=8).predict((v[0].float(), v[1].float()))
    assert_close(found, exact.float(), atol=1e-3 * exact.abs().max(), rtol=0)


def test_a_small_pairwise_loss_survives_large_scores():
    omega, u = energy.Generalized(fy.OneVsAll(fy.Gini()), energy.Pairwise()), torch.tensor([1e6, -1e6, 0.5])
    assert omega.loss((u, torch.zeros(3, 1)), torch.tensor([1, 0, 1])).item() == 0.0625


def test_a_separable_entropy_needs_no_second_derivative():
    entropy = fy.Separable(lambda p: p * (1 - p) / 2, lambda p: 0.5 - p)
    (omega, v, _), (gini, _, _) = build(entropy, "pairwise"), build(fy.Gini(), "pairwise")
    assert_close(omega.predict(v), gini.predict(v))


def test_a_convex_energy_also_starts_from_the_target():
    def coupling(v, p):
        """A gentle slope up to 0, and a high narrow peak at 1."""
        return (-v * p + 5 * torch.exp(-100 * (p - 1) ** 2)).sum(-1)

    omega, v, target = (
        energy.Generalized(fy.OneVsAll(fy.Gini()), coupling, size=1),
        normal(1) * 0 + 2,
        torch.tensor([0.9]),
    )
    target = target.double()
    from_the_middle = omega.conjugate(v) + omega.regularizer.penalty(target) - coupling(v, target)
    assert from_the_middle < -0.1
    grid = torch.linspace(0, 1, 200_001, dtype=torch.float64)[:, None]
    values = coupling(v, grid) - omega.regularizer.penalty(grid)
    expected = values.max() + omega.regularizer.penalty(target) - coupling(v, target)
    assert_close(omega.loss(v, target), expected)


@pytest.mark.parametrize("coupling", ["bilinear", "quadratic", "pairwise", "callable", "spen", "relu"])
@pytest.mark.parametrize(("regularizer", "zero"), [("box-shannon", "box-zero"), ("1.5", "zero")])
def test_the_losses_for_comparison(regularizer, zero, coupling):
    (omega, v, phi), target = build(regularizer, coupling, rows=2), interior(2)
    energies = np.array([phi(row, target[row].numpy()) for row in range(2)], dtype=object)
    energies = torch.tensor([float(getattr(each, "value", each)) for each in energies], dtype=torch.float64)
    assert_close(energy.energy_loss(omega, v, target), -energies)
    best = torch.tensor([maximise(zero, phi, row)[0] for row in range(2)], dtype=torch.float64)
    assert_close(energy.perceptron_loss(omega, v, target), best - energies, atol=1e-6, rtol=0)
    prediction = omega.predict(v).detach()
    if regularizer == "1.5":
        expected = -(target * prediction.clamp(min=1e-7).log()).sum(-1)
    else:
        expected = torch.nn.functional.binary_cross_entropy(prediction, target, reduction="none").sum(-1)
    assert_close(energy.cross_entropy_loss(omega, v, target), expected)


def test_the_perceptron_has_no_maximum_on_an_unbounded_set():
    omega = energy.Generalized(fy.Euclidean(), energy.Bilinear())
    with pytest.raises(ValueError, match="no maximum"):
        energy.perceptron_loss(omega, torch.ones(2), torch.zeros(2))
    assert energy.perceptron_loss(energy.Generalized(fy.Euclidean(-math.inf, 1), energy.Bilinear()), [2.0], [0]) == 2
