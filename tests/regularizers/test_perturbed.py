"""The perturbed optimizer against closed forms and a plain simulation over all vertices."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy import special, stats

import fenchel as fy
from tests.regularizers.polytopes import SMALL, chain, flatten

close = np.testing.assert_allclose


def jacobian(regularizer, scores):
    return torch.autograd.functional.jacobian(regularizer.predict, torch.tensor(scores)).numpy()


def test_gumbel_noise_tends_to_softmax():
    scores, strength = np.array([0.5, -np.inf, -0.3, 0.0]), 0.5
    perturbed = fy.Perturbed(fy.OneOfK(), strength=strength, samples=100_000, seed=0)
    softmax, conjugate = special.softmax(scores / strength), strength * special.logsumexp(scores / strength)
    close(perturbed.predict(scores), softmax, atol=0.006)
    close(perturbed.conjugate(scores), conjugate, atol=0.008)
    close(perturbed.loss(scores, 2), conjugate - scores[2], atol=0.01)
    close(jacobian(perturbed, scores), (np.diag(softmax) - np.outer(softmax, softmax)) / strength, atol=0.012)


def test_normal_noise_tends_to_probit():
    scores, spread = np.array([0.6, 0.0]), 2 * np.sqrt(2)
    perturbed = fy.Perturbed(fy.OneOfK(), strength=2, samples=100_000, noise="normal", seed=0)
    close(perturbed.predict(scores)[0], stats.norm.cdf(0.6 / spread), atol=0.006)
    close(jacobian(perturbed, scores)[0], stats.norm.pdf(0.6 / spread) / spread * np.array([1, -1]), atol=0.003)


@pytest.mark.parametrize("samples", [1, 2, 5])
def test_the_derivative_is_unbiased_with_few_samples(samples):
    scores = torch.tensor([1.0, 0.0, -1.0]).repeat(50_000, 1).requires_grad_()
    fy.Perturbed(fy.OneOfK(), samples=samples, seed=0).predict(scores)[:, 0].sum().backward()
    softmax = special.softmax([1.0, 0.0, -1.0])
    close(scores.grad.mean(0), softmax[0] * (np.eye(3)[0] - softmax), atol=0.012)


@pytest.mark.parametrize("small", [each for each in SMALL if each.name != "ChainShared"], ids=str)
def test_matches_a_plain_simulation(small):
    rng, samples = np.random.default_rng(0), 3000
    scores = rng.normal(size=(1, small.size))
    values = (scores + rng.normal(size=(samples, small.size))) @ small.vertices.T
    best = small.vertices[values.argmax(axis=1)]
    perturbed = fy.Perturbed(small.structure, samples=samples, noise="normal", seed=0)
    # Five standard errors of the difference.
    unit = 5 * np.sqrt(2 / samples)
    close(flatten(perturbed.predict(small.unflatten(scores)))[0], best.mean(axis=0), atol=unit * best.std(axis=0).max())
    leads = values.max(axis=1) - values[:, 0]
    loss = perturbed.loss(small.unflatten(scores), small.unflatten(small.vertices[:1]))
    close(loss, leads.mean(), atol=unit * leads.std())


def test_shared_transitions_get_fresh_noise_at_each_step():
    rng, small = np.random.default_rng(0), chain("", 4, 2, 3)
    unary, transition = torch.tensor(rng.normal(size=(4, 2))), torch.tensor(rng.normal(size=(2, 2)), requires_grad=True)
    perturbed = fy.Perturbed(fy.Chain(), samples=20_000, seed=0)
    results = []
    for steps in (transition, transition.expand(3, 2, 2)):
        marginals, counts = perturbed.predict((unary, steps))
        results.append([counts.detach().reshape(-1, 2, 2).sum(0), *torch.autograd.grad(marginals[1, 0], transition)])
    close(*results, atol=1e-12)
    scores = flatten((unary[None], transition.detach().expand(1, 3, 2, 2)))
    values = (scores + rng.gumbel(size=(20_000, small.size)) - np.euler_gamma) @ small.vertices.T
    close(perturbed.conjugate((unary, transition)).item(), values.max(axis=1).mean(), atol=0.12)


def test_loss_is_never_negative():
    losses = fy.Perturbed(fy.OneOfK(), samples=1, seed=0).loss(np.tile([3.0, 0.0], (1000, 1)), np.zeros(1000, int))
    # Exactly 0 whenever the target wins, which it does with the softmax probability.
    close((losses == 0).mean(), special.expit(3), atol=0.025)
    assert losses.min() == 0


def test_seeds():
    scores = torch.zeros(2, 50)

    def draw(seed):
        return fy.Perturbed(fy.OneOfK(), seed=seed).predict(scores)

    assert torch.equal(draw(3), draw(torch.tensor(3)))
    assert not torch.equal(draw(3), draw(4))
    assert not torch.equal(*draw(3))
    torch.manual_seed(0)
    first, second = draw(None), draw(None)
    torch.manual_seed(0)
    assert torch.equal(draw(None), first)
    assert not torch.equal(first, second)


def test_memory_does_not_grow_with_the_samples():
    perturbed, scores = fy.Perturbed(fy.OneOfK(), samples=2000, seed=0), np.zeros((2, 5000))
    fy.Perturbed(fy.OneOfK(), samples=1).predict(scores)
    tracemalloc.start()
    point = perturbed.predict(scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    close(point.sum(axis=1), 1)
    # Blocks that repeated their noise would keep choosing the same few classes.
    close((point > 0).mean(), 1 - np.exp(-2000 / 5000), atol=0.02)


def test_a_bad_target_is_named_by_its_example():
    with pytest.raises(ValueError, match="example 2"):
        fy.Perturbed(fy.OneOfK()).loss(np.zeros((3, 4)), [0, 1, 4])


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"strength": -1}),
        (ValueError, {"samples": 0}),
        (TypeError, {"samples": 1e3}),
        (ValueError, {"noise": "uniform"}),
        (TypeError, {"seed": 0.5}),
    ],
)
def test_bad_options(error, options):
    with pytest.raises(error, match=next(iter(options))):
        fy.Perturbed(fy.Tree(), **options)
