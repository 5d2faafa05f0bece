"""The calls that skip the general way in eager PyTorch treat unusual tensors as it does."""

import pytest
import torch
from torch.autograd import grad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fenchel as fy

LABELS = torch.arange(90) % 3
LAYER = fy.nn.CRF(100).requires_grad_(False)
CALLS = {
    "entmax": fy.entmax,
    "entmax_loss": lambda scores: fy.entmax_loss(scores, LABELS),
    "CRF": lambda scores: LAYER(scores[None], LABELS[None]),
}


def draw():
    return torch.randn(90, 100, generator=torch.Generator().manual_seed(0), requires_grad=True)


@pytest.mark.parametrize("name", CALLS)
def test_a_cotangent_that_is_only_noted_as_zero_gives_zeros(name):
    scores = draw()
    assert torch.equal(grad(CALLS[name](scores).sgn().sum(), scores)[0], torch.zeros(90, 100))


@pytest.mark.parametrize("name", ["entmax_loss", "CRF"])
def test_a_trace_of_the_backward_pass_alone_reads_its_cotangent(name):
    scores = draw()
    loss, expected = CALLS[name](scores), 3 * grad(CALLS[name](scores), scores)[0]
    traced = make_fx(lambda cotangent: grad(loss, scores, cotangent)[0])(torch.tensor(1.0))
    assert_close(traced(torch.tensor(3.0)), expected)


@pytest.mark.parametrize("name", CALLS)
def test_the_scores_can_still_be_resized(name):
    scores = draw().detach()
    CALLS[name](scores)
    assert scores.resize_(20_000).shape == (20_000,)


class Blocked(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.sum())
    backward = staticmethod(lambda ctx, cotangent: None)


@pytest.mark.parametrize("name", ["entmax", "entmax_loss"])
def test_no_cotangent_gives_no_gradient(name):
    scores = draw()
    Blocked.apply(CALLS[name](scores)).backward()
    assert scores.grad is None
