"""The distribution's quantities on `OneOfK`, where SciPy has them in closed form."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import fenchel as fy

GIBBS = fy.Gibbs(fy.OneOfK(), strength=2.0)
SCORES, OTHER = (
    np.array([[1.0, -2.0, 0.5, -np.inf], [3.0, 0.0, 0.0, 1.0]]),
    np.array([[0.0, 1, 2, 3], [1, 0, 0, -np.inf]]),
)
P, Q = special.softmax(SCORES / 2, axis=1), special.softmax(OTHER / 2, axis=1)


def test_entropy_and_divergence():
    np.testing.assert_allclose(GIBBS.entropy(SCORES + 1e6), stats.entropy(P, axis=1))
    np.testing.assert_allclose(GIBBS.kl(SCORES, OTHER), stats.entropy(P, Q, axis=1))
    assert GIBBS.kl([0.0, -1e4], [0.0, -np.inf]) == np.inf


def test_entropy_and_divergence_are_differentiable():
    scores, other = (torch.tensor(each[:1, :3], requires_grad=True) for each in (SCORES, OTHER))
    assert torch.autograd.gradcheck(lambda x, y: GIBBS.entropy(x) + GIBBS.kl(x, y), (scores, other))


def test_partial_loss():
    allowed = np.array([[False, False, False, True], [True, True, False, False]])
    np.testing.assert_allclose(GIBBS.partial_loss(SCORES, allowed), [np.inf, -2 * np.log(P[1, :2].sum())])


def test_samples_follow_the_distribution_and_the_seed():
    draws = GIBBS.sample(SCORES, 4000, seed=5)
    np.testing.assert_allclose(np.eye(4)[draws].mean(axis=0), P, atol=0.03)
    assert (draws[:, 0] != 3).all()
    np.testing.assert_array_equal(GIBBS.sample(torch.tensor(SCORES), 4000, seed=torch.tensor(5)), draws)
    assert (GIBBS.sample(SCORES, 4000) != GIBBS.sample(SCORES, 4000)).any()
    np.testing.assert_array_equal(GIBBS.sample([[np.nan, 0], [-np.inf, -np.inf]], 2), -1)
    with pytest.raises(TypeError, match="seed"):
        GIBBS.sample(SCORES, 1, seed=0.5)


def test_no_seed_draws_from_the_global_generator_of_torch():
    draws = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws.append(GIBBS.sample(torch.tensor(SCORES), 50).tolist())
    assert draws[0] == draws[1] != draws[2]
