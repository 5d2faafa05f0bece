"""SparseMAP on long, huge, empty and broken input."""

import jax
import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import fenchel as fy
from tests.contract.problem import assert_close, joined, parts, tensors

LADDER = [(node, node + step) for node in range(100) for step in (1, 2, 3) if node + step <= 100]
LONG = {
    "OneOfK": (fy.OneOfK(), [(3000,)], 0.01),
    "Chain": (fy.Chain(), [(100, 10), (1, 10, 10)], 1),
    "ChainManyTags": (fy.Chain(), [(3, 70), (2, 70, 70)], 0.02),
    "Alignment": (fy.Alignment(), [(100, 100)], 1),
    "Dag": (fy.Dag(LADDER), [(len(LADDER),)], 0.3),
    "Tree": (fy.Tree(), [(100, 101)], 1),
    "TreeSmallScores": (fy.Tree(single_root=False), [(15, 16)], 0.02),
    "Matching": (fy.Matching(), [(100, 100)], 1),
    "MatchingSmallScores": (fy.Matching(), [(15, 17)], 0.02),
}


def backward(structure, scores, cotangents):
    scores = tensors(scores, grad=True)
    return torch.autograd.grad(parts(fy.SparseMAP(structure).predict(joined(scores))), scores, tensors(cotangents))


@pytest.mark.parametrize(("structure", "shapes", "scale"), LONG.values(), ids=LONG)
def test_long_examples(structure, shapes, scale):
    rng, sparsemap = np.random.default_rng(0), fy.SparseMAP(structure)
    scores, direction = ([size * rng.normal(size=(1, *shape)) for shape in shapes] for size in (scale, 1))
    point = parts(sparsemap.predict(joined(scores)))
    # This loss at the residual is the duality gap, and it checks that its target is feasible.
    assert fy.MAP(structure).loss(joined([scores[0] - point[0], *scores[1:]]), joined(point)) < 1e-9
    moved = parts(sparsemap.predict(joined([each + 1e-7 * step for each, step in zip(scores, direction, strict=True)])))
    expected = [(after - before) / 1e-7 for after, before in zip(moved, point, strict=True)]
    assert_close(backward(structure, scores, direction), expected, 1e-4)


def test_a_large_support_does_not_depend_on_the_batch():
    scores = np.random.default_rng(0).normal(size=(4, 15, 15)) * np.reshape([0.02, 1, 0.05, 1], (4, 1, 1))
    sparsemap = fy.SparseMAP(fy.Matching())
    assert_close(sparsemap.predict(scores), np.stack([sparsemap.predict(each) for each in scores]), 0)
    columns, weights = sparsemap.support(scores)
    assert weights.shape[1] > 128
    assert_close(np.einsum("bs,bsij->bij", weights, np.eye(15)[columns]), sparsemap.predict(scores), 1e-12)


def test_chain_of_zeros():
    unary = torch.zeros(2, 2, requires_grad=True)
    fy.SparseMAP(fy.Chain()).predict((unary, torch.zeros(2, 2)))[0][0, 0].backward()
    assert_close(unary.grad, np.array([[0.5, -0.5], [0, 0]]))


def test_a_chain_without_transitions_is_sparsemax():
    unary, cotangent = np.random.default_rng(0).normal(size=(2, 3, 40, 6))
    scores, zeros = torch.tensor(unary, requires_grad=True), np.zeros((3, 1, 6, 6))
    expected = fy.sparsemax(scores)
    assert_close(fy.SparseMAP(fy.Chain()).predict((unary, zeros))[0], expected, 1e-10)
    gradient = torch.autograd.grad(expected, scores, torch.tensor(cotangent))
    assert_close(backward(fy.Chain(), [unary, zeros], [cotangent, zeros])[0], gradient, 1e-10)


def test_large_faces_at_zero_scores():
    cotangent = np.random.default_rng(0).normal(size=(60, 61))
    square = cotangent[:, 1:]
    expected = square - square.mean(axis=0) - square.mean(axis=1, keepdims=True) + square.mean()
    assert_close(backward(fy.Matching(), [0 * square], [square]), expected, 1e-10)
    is_arc = ~np.eye(20, 21, 1, dtype=bool)
    arcs = cotangent[:20, :21] * is_arc
    expected = (arcs - arcs.sum(axis=1, keepdims=True) / 20) * is_arc
    assert_close(backward(fy.Tree(single_root=False), [0 * arcs], [arcs]), expected, 1e-10)


def test_matching_with_forbidden_pairs():
    scores = torch.tensor([[0.0, 0.0, -np.inf], [0.0, 0.0, -np.inf], [5.0, 0.0, 0.0]])
    assert_close(fy.SparseMAP(fy.Matching()).predict(scores), np.array([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]), 0)


@pytest.mark.parametrize("scale", [1e8, 1e30])
def test_matching_with_huge_scores(scale):
    scores = (scale * np.random.default_rng(0).normal(size=(6, 6))).astype(np.float32)
    expected = np.eye(6)[linear_sum_assignment(scores, maximize=True)[1]]
    assert_close(fy.SparseMAP(fy.Matching()).predict(scores), expected, 0)
    assert_close(fy.SparseMAP(fy.Matching()).predict(np.full((4, 4), scale, np.float32)), 0.25)


@pytest.mark.parametrize("structure", [fy.OneOfK(), fy.Tree(), fy.Matching()], ids=repr)
def test_a_huge_offset_changes_nothing(structure):
    scores = np.random.default_rng(0).integers(-8, 8, (5, 6)) / 8
    sparsemap, offsets = fy.SparseMAP(structure), 2.0**45 * np.array([[1], [-1], [0], [1], [3]])
    assert_close(sparsemap.predict(scores + offsets), sparsemap.predict(scores), 1e-12)


@pytest.mark.parametrize("structure", [fy.OneOfK(), fy.Tree(), fy.Matching(), fy.Alignment()], ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_lowest_float_acts_as_a_mask(structure, dtype):
    scores, sparsemap = np.random.default_rng(0).normal(size=(5, 6)).astype(dtype), fy.SparseMAP(structure)
    is_masked = np.eye(5, 6, 2, dtype=bool) | np.eye(5, 6, -2, dtype=bool)
    results = [sparsemap.predict(np.where(is_masked, low, scores)) for low in (np.finfo(dtype).min, -np.inf)]
    assert_close(*results)


def test_a_chain_whose_sums_overflow_is_feasible_or_nan():
    rng = np.random.default_rng(0)
    scores = tuple(1.7e308 * rng.choice([-1, 0, 0.5, 1], (3000, *shape)) for shape in [(4, 3), (3, 3, 3)])
    sums = fy.SparseMAP(fy.Chain()).predict(scores)[0].sum(axis=2)
    # Where every path sums to -inf, nothing is allowed.
    assert (np.isclose(sums, 1).all(axis=1) | np.isnan(sums).all(axis=1) | (sums == 0).all(axis=1)).all()


def test_support_of_examples_without_a_solution():
    scores = torch.tensor([[1.0, 0.5], [-np.inf, -np.inf], [np.nan, 0.0]], requires_grad=True)
    classes, weights = fy.SparseMAP(fy.OneOfK()).support(scores)
    assert classes.tolist() == [[0, 1], [-1, -1], [-1, -1]]
    assert_close(weights, np.array([[0.75, 0.25], [0, 0], [np.nan, np.nan]]))
    assert_close(torch.autograd.grad(weights[:, 0].sum(), scores), np.array([[0.5, -0.5], [0, 0], [np.nan, np.nan]]))
    assert [each.shape for each in fy.SparseMAP(fy.Tree()).support(np.zeros((0, 2, 3)))] == [(0, 1, 2), (0, 1)]


def test_support_in_jax():
    scores, sparsemap = jax.numpy.array([[1.0, 0.0], [0.0, 0.0]]), fy.SparseMAP(fy.Matching())
    assert sparsemap.support(scores)[0].tolist() == [[0, 1], [1, 0]]
    assert_close(jax.grad(lambda each: sparsemap.support(each)[1][0])(scores), np.array([[1, -1], [-1, 1]]) / 4)


def test_threads_change_nothing():
    scores, results = torch.randn(16, 20, 20, generator=torch.Generator().manual_seed(0)) / 10, []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(
            [fy.SparseMAP(fy.Matching()).predict(scores), fy.Perturbed(fy.Matching(), seed=0).predict(scores)]
        )
    assert_close(*results, 0)


EMPTY = [
    (fy.Chain([0]), [(3, 2), (1, 2, 2)]),
    (fy.Chain(), [(0, 2), (1, 2, 2)]),
    (fy.Alignment([0], [2]), [(2, 2)]),
    (fy.Alignment(), [(2, 0)]),
    (fy.Tree([0]), [(2, 3)]),
    (fy.Tree(), [(0, 1)]),
    (fy.Matching([2], [0]), [(2, 2)]),
    (fy.Matching(), [(0, 3)]),
    (fy.Matching(), [(3, 0)]),
]


@pytest.mark.parametrize(("structure", "shapes"), EMPTY)
@pytest.mark.parametrize("family", [fy.SparseMAP, fy.Perturbed])
def test_length_zero(family, structure, shapes):
    scores, regularizer = tensors([np.ones((1, *shape)) for shape in shapes], grad=True), family(structure)
    point = parts(regularizer.predict(joined(scores)))
    results = [
        regularizer.conjugate(joined(scores)),
        regularizer.loss(joined(scores), structure.decode(joined(scores))),
    ]
    assert not any(each.any() for each in [*results, *point, *torch.autograd.grad(point, scores, scores)])
    if family is fy.SparseMAP:
        assert regularizer.support(joined(scores))[1].tolist() == [[1]]


def test_loss_is_zero_beyond_the_margin():
    heads = np.array([2, 0, 2, 3])
    scores, sparsemap = 1.5 * np.eye(5)[heads], fy.SparseMAP(fy.Tree())
    assert sparsemap.loss(scores, heads) == 0 == sparsemap.loss(scores, heads, cost=0.5)
    assert sparsemap.loss(scores, heads, cost=0.6) > 0


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"strength": 0}),
        (ValueError, {"tol": -1e-3}),
        (TypeError, {"tol": "tight"}),
        (ValueError, {"max_iter": 0}),
        (TypeError, {"max_iter": 2.5}),
    ],
)
def test_bad_options(error, options):
    with pytest.raises(error, match=next(iter(options))):
        fy.SparseMAP(fy.Tree(), **options)


def test_as_the_inference_of_a_crf_layer():
    torch.manual_seed(0)
    crf = fy.nn.CRF.from_labels(["O", "B-X", "I-X"], inference=fy.SparseMAP, cost=0.5).double()
    emissions, tags = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True), [[1, 2, 0, 1], [0, 1, 2, -100]]
    assert torch.autograd.gradcheck(lambda each: (crf(each, torch.tensor(tags)), crf.marginals(each)), emissions)
    assert (crf.marginals(emissions)[:, 0, 2] == 0).all()
