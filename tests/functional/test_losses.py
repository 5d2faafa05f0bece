import math

import entmax as peer
import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

import fenchel as fy

INF = math.inf
WEIGHT = torch.tensor([0.5, 2.0, 0.0, 1.0], dtype=torch.float64)


def draw(shape):
    generator = torch.Generator().manual_seed(0)
    scores, other = torch.randn(2, *shape, generator=generator, dtype=torch.float64)
    axis = int(len(shape) > 1)
    labels = other.argmax(axis)
    if axis:
        labels.view(-1)[1] = -100
    return scores.requires_grad_(), labels, other.softmax(axis)


@pytest.mark.parametrize("shape", [(4,), (6, 4), (3, 4, 5), (2, 4, 2, 4)], ids=str)
@pytest.mark.parametrize("is_soft", [False, True])
def test_at_alpha_one_it_is_cross_entropy(shape, is_soft):
    scores, labels, probabilities = draw(shape)
    target = probabilities if is_soft else labels
    for weight in (None, WEIGHT + 0.1, WEIGHT if len(shape) > 1 else None):
        for reduction in ("mean", "sum", "none"):
            for smoothing in (0.0, 0.2, 1.0):
                options = {"weight": weight, "reduction": reduction, "label_smoothing": smoothing}
                ours, theirs = fy.entmax_loss(scores, target, 1, **options), cross_entropy(scores, target, **options)
                assert ours.shape == theirs.shape
                assert_close(*(torch.autograd.grad(each.sum(), scores) for each in (ours, theirs)))
                if not is_soft and not smoothing:
                    assert_close(ours, theirs)


@pytest.mark.parametrize("weight", [None, WEIGHT + 0.1])
def test_smoothing_spreads_over_the_allowed_classes_and_reaches_zero(weight):
    point = torch.tensor([0.8, 0.1, 0.0, 0.1], dtype=torch.float64) * (1 if weight is None else weight)
    share, point = point.sum(), point / point.sum()
    options = {"weight": weight, "label_smoothing": 0.3, "reduction": "sum"}
    scores = torch.where(point > 0, point, -INF)
    assert fy.sparsemax_loss(scores, 0, **options) == pytest.approx(0, abs=1e-12)
    moved = scores + torch.tensor([-0.02, 0.01, 0.0, 0.01])
    for target in (0, [1.0, 0, 0, 0]):
        assert_close(fy.sparsemax_loss(moved, target, **options), share * 0.0003)


@pytest.mark.parametrize("alpha", [1.3, 1.5, 2, 3])
@pytest.mark.parametrize("classes", [5, 32, 1100])
@pytest.mark.parametrize(("is_soft", "smoothing"), [(False, 0.1), (False, 1.0), (True, 0.0), (True, 0.1)])
def test_a_target_that_is_no_vertex_follows_the_definition(alpha, classes, is_soft, smoothing):
    scores, _, soft = draw((3, classes))
    soft[:, 2], labels = 0, torch.tensor([0, classes - 1, 3])
    point = soft / soft.sum(1, keepdim=True) if is_soft else one_hot(labels, classes).double()
    is_allowed = torch.ones(3, classes, dtype=torch.bool)
    is_allowed[1:, 2] = False
    y = (1 - smoothing) * point + smoothing * is_allowed.double() / is_allowed.sum(1, keepdim=True)
    p = peer.entmax_bisect(scores.where(is_allowed, -1e3), alpha, n_iter=70)
    expected = ((p - y) * scores + (y**alpha - p**alpha) / (alpha * (alpha - 1))).sum(1)
    direction = torch.arange(classes).cos().double().expand(3, -1)
    for dtype, tolerance in [(torch.float32, 2e-6), (torch.float64, 1e-9)]:
        masked = scores.where(is_allowed, -INF).to(dtype)
        losses = fy.entmax_loss(
            masked, point if is_soft else labels, alpha, reduction="none", label_smoothing=smoothing
        )
        (gradient,) = torch.autograd.grad(losses.sum(), scores, create_graph=True)
        assert_close((losses.double(), gradient), (expected, p - y), rtol=tolerance, atol=tolerance)
    assert_close(*(torch.autograd.grad(each, scores, direction) for each in (gradient, p)))


def test_a_distribution_that_is_learned_gets_its_gradient():
    scores, _, other = draw((3, 4))
    for smoothing in (0.0, 0.2):
        assert torch.autograd.gradcheck(
            lambda x, y, share=smoothing: fy.entmax_loss(x, y.softmax(1), label_smoothing=share),
            (scores, other.requires_grad_()),
            check_forward_ad=True,
        )


def test_known_values():
    assert fy.sparsemax_loss(torch.tensor([0, 0, -INF]), 0) == 0.25
    for scores in (torch.tensor([1e6 + 1, 1e6]), torch.tensor([101, 100], dtype=torch.bfloat16)):
        for target in (0, [1.0, 0.0]):
            assert fy.entmax_loss(scores, target).item() == pytest.approx(0.0616559, abs=2e-7)
    assert fy.sparsemax_loss(torch.tensor([1e30, 1e30]), 0) == 0.25


def test_it_matches_the_peer():
    scores, labels = draw((6, 4))[0], torch.arange(6) % 4
    assert_close(fy.entmax_loss(scores, labels, reduction="none"), peer.entmax15_loss(scores, labels))
    assert_close(fy.sparsemax_loss(scores, one_hot(labels), reduction="none"), peer.sparsemax_loss(scores, labels))


def test_the_hessian_is_the_jacobian_of_the_prediction():
    hessian = torch.func.hessian(lambda x: fy.sparsemax_loss(x, 2))(torch.tensor([1, 0.5, -5]))
    assert hessian.tolist() == [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]]


@pytest.mark.parametrize("weight", [None, torch.tensor([1.0, 3.0])])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_ignored_and_forbidden_targets(weight, smoothing):
    scores = torch.tensor([[math.nan, INF], [0, -INF], [-INF, -INF], [math.nan, 0]], requires_grad=True)
    options = {"weight": weight, "label_smoothing": smoothing}
    losses = fy.entmax_loss(scores, [-100, 1, 0, 1], reduction="none", **options)
    assert_close(losses, torch.tensor([0, INF, INF, math.nan]), equal_nan=True)
    assert torch.autograd.grad(losses[:3].sum(), scores)[0][:3].abs().max() == 0
    mean = fy.entmax_loss(scores, [1, 1, 1, 1], ignore_index=1, **options)
    assert mean == 0
    assert torch.autograd.grad(mean, scores)[0].abs().max() == 0
    assert fy.entmax_loss(scores[:0], torch.zeros(0, dtype=torch.long), **options) == 0


def test_a_large_half_precision_distribution_is_accepted():
    scores = torch.randn(2, 32000, generator=torch.Generator().manual_seed(0))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert fy.entmax_loss(scores, scores.softmax(1).to(dtype), 1) == pytest.approx(0, abs=1e-2)


@pytest.mark.parametrize(
    ("target", "options", "name"),
    [
        ([0, 4], {}, "got 4 for example 1"),
        ([-1, 0], {"label_smoothing": 0.1, "weight": WEIGHT}, "got -1"),
        ([0.0, 1.0], {}, "target must hold integers"),
        ([0, 1, 2], {}, "target must have shape"),
        ([[0.5] * 4] * 2, {}, "sum to 1"),
        ([0, 1], {"weight": [1.0, 2.0]}, "weight"),
        ([0, 1], {"weight": -WEIGHT}, "weight"),
        ([0, 1], {"reduction": "avg"}, "reduction"),
        ([0, 1], {"label_smoothing": 1.5}, "label_smoothing"),
        ([0, 1], {"ignore_index": 0.5}, "ignore_index"),
    ],
)
def test_bad_arguments_are_named(target, options, name):
    with pytest.raises((TypeError, ValueError), match=name):
        fy.entmax_loss(torch.zeros(2, 4), target, **options)


@pytest.mark.parametrize("target", [[0], [[1.0, 0.0]]], ids=["class", "distribution"])
@pytest.mark.parametrize(
    ("weight", "smoothing", "expected"), [(None, 1, INF), ([1, 2], 1, INF), ([1, 2], 0.1, INF), ([0, 1], 0, 0)]
)
def test_nothing_allowed_is_a_forbidden_target_under_every_option(target, weight, smoothing, expected):
    scores = torch.full((1, 2), -INF, requires_grad=True)
    loss = fy.entmax_loss(scores, target, weight=weight, label_smoothing=smoothing)
    assert loss == expected
    assert torch.autograd.grad(loss, scores)[0].tolist() == [[0, 0]]


def test_without_examples_or_classes_the_loss_is_zero():
    assert fy.entmax_loss(torch.zeros(0, 3), []) == 0
    assert fy.Gini().loss(torch.zeros(0, 3), []).shape == (0,)
    assert fy.entmax_loss(torch.zeros(2, 0), [-100, -100], label_smoothing=0.1) == 0


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_repeated_batched_and_second_backward_passes_are_cross_entropys(reduction):
    scores, labels, _ = draw((6, 4))
    results = []
    for loss in (
        fy.entmax_loss(scores, labels, 1, reduction=reduction),
        cross_entropy(scores, labels, reduction=reduction),
    ):
        cotangents = torch.linspace(-1, 2, 2 * loss.numel(), dtype=torch.float64).reshape(2, *loss.shape)
        (batched,) = torch.autograd.grad(loss, scores, cotangents, retain_graph=True, is_grads_batched=True)
        (first,) = torch.autograd.grad(loss, scores, cotangents[1], create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), scores, retain_graph=True)
        results.append((loss, batched, first, second, *torch.autograd.grad(loss, scores, cotangents[1])))
    assert_close(*results)
