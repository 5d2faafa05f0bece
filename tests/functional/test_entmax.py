import math

import entmax as peer
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fenchel as fy
from fenchel.backends import numpy as backend
from fenchel.ops.routines import Solve
from fenchel.ops.simplex import ColumnEntmax
from tests.regularizers import reference

ALPHAS = [1, 1.0001, 1.3, 1.5, 2, 3, 10, 1000]
INF = math.inf


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


def test_a_fully_masked_row_gives_zeros():
    scores = tensor([[1, 0], [-INF, -INF]])
    p = fy.sparsemax(scores)
    assert p.tolist() == [[1, 0], [0, 0]]
    assert torch.autograd.grad(p[:, 0].sum(), scores)[0].tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("learned", [False, True])
def test_extreme_scores(alpha, learned):
    limits = torch.finfo(torch.float32)
    scores = tensor([[1e8, 0], [-1e9, -1e9], [limits.min, limits.min], [limits.max, limits.min], [math.nan, 0]])
    p = fy.entmax(scores, torch.tensor(float(alpha)) if learned else alpha)
    assert_close(p, torch.tensor([[1, 0], [0.5, 0.5], [0.5, 0.5], [1, 0], [math.nan] * 2]), equal_nan=True)
    assert torch.autograd.grad(p[:4].sum(), scores)[0][:4].abs().max() == 0


def test_known_values():
    assert_close(fy.entmax(tensor([1, 0]), 1), tensor([0.7310586, 0.2689414]), rtol=0, atol=1e-7)
    np.testing.assert_allclose(fy.entmax([0.11, 0], 10), [0.9988839, 0.0011161], atol=1e-7)
    assert fy.sparsemax(tensor([[1, 2], [0, 0]]), dim=0).tolist() == [[1, 1], [0, 0]]
    assert fy.entmax([1.0, 1.0, 0.0], INF).tolist() == [1, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("alpha", "slope"), [(1.0001, 0.3163927), (1.000001, 0.3163703), (1, 0.3163701)])
def test_derivative_in_alpha_near_one(alpha, slope, dtype):
    alpha = tensor(alpha, dtype)
    (found,) = torch.autograd.grad(fy.entmax(tensor([1, 0, -1], dtype), alpha)[0], alpha)
    assert found.item() == pytest.approx(slope, abs=5e-7)


@pytest.mark.parametrize("alpha", [1, 1.2, 2, 2.7])
@pytest.mark.parametrize("target", [1, [0.5, 0.25, 0.25, 0]])
def test_derivative_of_the_loss_in_alpha_matches_sixty_digits(alpha, target):
    scores, mp = [0.5, 0.25, -0.125, -9.0], reference.mp
    point = [mp.mpf(each) for each in (np.eye(4)[target] if target == 1 else target)]

    def loss(alpha):
        p = reference.entmax(scores, alpha)
        return mp.fdot(p, scores) + reference.tsallis_entropy(p, alpha) - reference.tsallis_entropy(point, alpha)

    learned, step = tensor(alpha, torch.float64), mp.mpf("1e-12")
    (found,) = torch.autograd.grad(fy.entmax_loss(tensor(scores, torch.float64), target, learned), learned)
    assert found.item() == pytest.approx(float((loss(alpha + 2 * step) - loss(alpha + step)) / step), abs=1e-8)


def test_array_alphas_have_derivatives_in_both_modes():
    scores, alpha = (normal(2, 5, 3, dtype=torch.float64) / 2).requires_grad_(), tensor([1.2, 1.8, 2.6], torch.float64)
    labels = torch.tensor([[0, 1, 2], [3, -100, 4]])
    assert torch.autograd.gradcheck(lambda x, a: fy.entmax(x, a, dim=1), (scores, alpha), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x, a: fy.entmax_loss(x, labels, a), (scores, alpha))
    assert_close(fy.entmax(scores, alpha, dim=1)[..., 1], fy.entmax(scores[..., 1], 1.8))


@pytest.mark.parametrize("alpha", [0.0, INF, [1.5, 1.5, 1.5], [[1.5]] * 3])
def test_bad_array_alphas_are_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        fy.entmax(normal(2, 3), torch.tensor(alpha))


def test_a_bad_dim_is_refused():
    with pytest.raises(ValueError, match="dim"):
        fy.entmax(normal(2, 3), dim=2)


def test_the_second_derivative_of_a_prediction_raises():
    scores = tensor([1, 0.5, -5])
    (first,) = torch.autograd.grad(fy.entmax(scores)[0], scores, create_graph=True)
    with pytest.raises(NotImplementedError):
        torch.autograd.grad(first[0], scores)


def test_many_nearly_equal_bfloat16_scores():
    scores = (normal(2, 32000) / 1000).bfloat16()
    assert_close(fy.entmax(scores), peer.entmax15(scores.double()).bfloat16(), rtol=2**-7, atol=1e-9)
    assert torch.equal(fy.entmax(scores), fy.entmax(scores.float()).bfloat16())


@pytest.mark.parametrize("alpha", [1, 1.3, 1.5, 2, 2.5])
@pytest.mark.parametrize(
    "shape", [(37, 1), (37, 3), (1, 8), (19, 17), (33, 131), (5, 512), (3, 513), (2, 4099)], ids=str
)
def test_every_width_matches_the_peer(alpha, shape):
    scores, cotangent = normal(2, *shape)
    wide = scores.double().requires_grad_()
    exact = wide.softmax(-1) if alpha == 1 else peer.entmax_bisect(wide, alpha, n_iter=70)
    p = fy.entmax(scores.requires_grad_(), alpha)
    assert_close(p, exact.float(), rtol=0, atol=1e-6)
    expected = torch.autograd.grad(exact, wide, cotangent.double())[0].float()
    assert_close(torch.autograd.grad(p, scores, cotangent)[0], expected, rtol=1e-4, atol=2e-5)
    assert torch.equal(fy.entmax(scores[-1], alpha), p[-1])


@pytest.mark.parametrize("alpha", [1.5, 3])
def test_an_infinite_cotangent_off_the_support_is_not_read(alpha):
    scores = tensor([0.1, 0, -9])
    p = fy.entmax(scores, alpha)
    expected = torch.autograd.grad(p, scores, torch.tensor([1, 2, 0.0]), retain_graph=True)
    assert_close(torch.autograd.grad(p, scores, torch.tensor([1, 2, INF])), expected)


@pytest.mark.parametrize("alpha", [1.3, 1.5, 2])
@pytest.mark.parametrize("classes", [63, 64, 97, 512, 513, 2100])
@pytest.mark.parametrize("dim", [-1, 0])
def test_hard_rows_are_exact_beside_each_other(alpha, classes, dim):
    scores, cotangent = normal(2, 21, classes)
    scores[:4] *= torch.tensor([[1e-4], [0.01], [30], [0]])
    scores[4] = 1e6 + (4 * scores[4]).round() / 8
    scores[5], scores[6] = scores[5].sort().values, scores[6].sort(descending=True).values
    scores[7, 3:] = scores[8, :-1] = scores[9, ::2] = scores[-4] = -INF
    # The largest scores all fall in one group.
    scores[10, ::32] += 5
    scores[-3, 0], scores[-2, -1], scores[-1, 40] = math.nan, math.nan, INF
    wide = scores[:-4].double().requires_grad_()
    finite = wide.clamp(min=-1e3)
    # Bisection ends on either side of a score that ties with the threshold, where sparsemax's derivative jumps.
    exact = peer.sparsemax(finite) if alpha == 2 else peer.entmax_bisect(finite, alpha, n_iter=70)
    blank = torch.tensor([[0], [math.nan], [math.nan], [math.nan]]).expand(-1, classes)
    p = fy.entmax(scores.requires_grad_().movedim(-1, dim).contiguous(), alpha, dim).movedim(dim, -1)
    assert_close(p, torch.cat([exact.float(), blank]), rtol=0, atol=1e-6, equal_nan=True)
    expected = torch.cat([torch.autograd.grad(exact, wide, cotangent[:-4].double())[0].float(), blank])
    assert_close(torch.autograd.grad(p, scores, cotangent)[0], expected, rtol=1e-4, atol=2e-5, equal_nan=True)
    together = fy.entmax(scores, alpha)
    assert all(torch.equal(fy.entmax(scores[row], alpha), together[row]) for row in range(18))


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((131, 300), 0), ((3, 5, 2500), 1), ((2, 48, 20, 19), -3), ((531, 150), 0), ((150, 19, 3, 5), -3)],
    ids=str,
)
def test_a_large_array_may_have_its_classes_on_any_axis(shape, dim):
    scores, direction = normal(2, *shape)
    ours, theirs = (lambda x: fy.entmax(x, 1, dim)), (lambda x: x.softmax(dim))
    assert ours(scores).is_contiguous()
    assert_close(*(torch.func.jvp(each, (scores,), (direction,)) for each in (ours, theirs)))
    assert_close(*(torch.func.vmap(each)(torch.stack([scores, direction])) for each in (ours, theirs)))
    scores.requires_grad_()
    assert_close(*(torch.autograd.grad(each(scores), scores, direction) for each in (ours, theirs)))


@pytest.mark.parametrize("shape", [(0, 3, 16), (2, 0, 16), (2, 1, 17), (3, 70, 131)], ids=str)
@pytest.mark.parametrize("dtype", [np.int64, np.float16, np.float64])
def test_columns_keep_the_rules_for_dtypes_and_empty_axes(shape, dtype):
    scores = (2 * normal(*shape)).numpy().astype(dtype)
    expected = peer.entmax15(torch.from_numpy(scores).double(), 1).numpy() if scores.size else scores
    p = fy.entmax(scores, dim=1)
    assert (p.shape, p.dtype) == (shape, np.float64 if dtype == np.int64 else dtype)
    np.testing.assert_allclose(p, expected, rtol=0, atol=8 * np.finfo(p.dtype).eps)


def test_the_value_of_columns_is_the_sum_of_their_conjugates():
    scores = normal(2, 5, 70)
    value = backend.run(Solve(ColumnEntmax(1.0), 1, True, True), [scores.numpy()])[0]
    np.testing.assert_allclose(value, scores.double().logsumexp(1).sum(1), rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("classes", [8, 128, 2000])
@pytest.mark.parametrize("steps", [8, 256])
def test_a_score_that_ties_with_sparsemaxs_threshold_gets_an_exact_zero(dtype, classes, steps):
    scores = (4 * normal(500, classes, dtype=dtype)).round() / steps
    assert torch.equal(fy.sparsemax(scores) > 0, peer.sparsemax(scores.double()) > 0)


@pytest.mark.parametrize("alpha", [1.2, 1.3, 1.45])
@pytest.mark.parametrize("classes", [128, 3000])
def test_a_crowd_of_ties_at_the_edge_of_the_support_gets_its_share(alpha, classes):
    """A guess at the threshold may pass them all."""
    shares = torch.logspace(-9, -0.5, 18, dtype=torch.float64)[:, None]
    expected = torch.cat([1 - shares, (shares / (classes - 1)).expand(-1, classes - 1)], 1)
    scores = expected ** (alpha - 1) / (alpha - 1)
    assert_close(fy.entmax(scores, alpha), expected, rtol=1e-9, atol=0)
    assert_close(fy.entmax(scores.float(), alpha), expected.float(), rtol=2e-6, atol=1e-6 / classes)


@pytest.mark.parametrize("shape", [(3, 400, 131), (2, 70001)])
def test_a_large_array_in_bfloat16_gives_the_rounded_results_of_float32(shape):
    scores, cotangent = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    scores[0, ..., :9], scores.view(-1)[-1] = -torch.inf, torch.nan
    narrow, wide = scores.requires_grad_(), scores.detach().float().requires_grad_()
    p, exact = fy.entmax(narrow), fy.entmax(wide)
    expected = exact.bfloat16(), torch.autograd.grad(exact, wide, cotangent.float())[0].bfloat16()
    for create_graph in (True, False):
        (slope,) = torch.autograd.grad(p, narrow, cotangent, create_graph=create_graph)
        assert_close((p, slope), expected, rtol=0, atol=0, equal_nan=True)
        if create_graph:
            with pytest.raises(NotImplementedError, match="derivative"):
                torch.autograd.grad(slope.sum(), narrow, retain_graph=True)


@pytest.mark.parametrize("alpha", [1, 1.3, 2])
@pytest.mark.parametrize("classes", [5, 48, 128, 600])
def test_every_width_and_alpha_in_bfloat16_rounds_the_results_of_float32(alpha, classes):
    scores, cotangent = normal(2, 9000 // classes + 3, classes).bfloat16()
    scores[1], scores[2, 1:] = -INF, -INF
    narrow, wide = scores.requires_grad_(), scores.detach().float().requires_grad_()
    p, exact = fy.entmax(narrow, alpha), fy.entmax(wide, alpha)
    assert torch.equal(p, exact.bfloat16())
    expected = torch.autograd.grad(exact, wide, cotangent.float())[0].bfloat16()
    assert torch.equal(torch.autograd.grad(p, narrow, cotangent)[0], expected)


def test_a_large_strided_array_has_the_peers_derivatives():
    scores, cotangent = normal(2, 131, 9, 11).double().permute(0, 3, 2, 1)
    scores, cotangent = scores.requires_grad_(), cotangent.requires_grad_()
    p, exact = fy.entmax(scores), peer.entmax15(scores)
    assert_close(p, exact)
    assert_close(torch.from_numpy(fy.entmax(scores.detach().numpy())), exact)
    for create_graph in (False, True):
        ours, theirs = (
            torch.autograd.grad(each, scores, cotangent, retain_graph=True, create_graph=create_graph)[0]
            for each in (p, exact)
        )
        assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(each[..., 0].sum(), cotangent, retain_graph=True) for each in (ours, theirs)))
    with pytest.raises(NotImplementedError, match="derivative"):
        torch.autograd.grad(ours.sum(), scores)
