"""Best trees, and what counts as a tree."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fenchel as fy
from tests.structures.spanning import all_trees, is_tree, planted

roots = pytest.mark.parametrize("single_root", [True, False])


def best_score_by_flows(scores, single_root):
    """The linear program in which the root sends each word its own unit of flow along the chosen arcs."""
    words = len(scores)
    arcs = [(word, head) for word, head in np.ndindex(scores.shape) if head != word + 1]
    enters, leaves = (
        np.array([[arc[side] == word + side for arc in arcs] for word in range(words)]) for side in (0, 1)
    )
    balance = np.kron(np.eye(words), 1.0 * enters - leaves)
    choices = np.vstack([enters, *[[head == 0 for _, head in arcs]] * single_root])
    solution = linprog(
        np.pad([-scores[arc] for arc in arcs], (0, words * len(arcs))),
        A_ub=np.hstack([-np.tile(np.eye(len(arcs)), (words, 1)), np.eye(words * len(arcs))]),
        b_ub=np.zeros(words * len(arcs)),
        A_eq=np.block(
            [[choices, np.zeros((len(choices), balance.shape[1]))], [np.zeros((words**2, len(arcs))), balance]]
        ),
        b_eq=np.append(np.ones(len(choices)), np.eye(words)),
    )
    return -solution.fun


@roots
@pytest.mark.parametrize("words", range(1, 6))
def test_best_tree_matches_enumeration_with_ties_and_forbidden_arcs(words, single_root):
    generator, trees = np.random.default_rng(words), fy.Tree(single_root=single_root)
    scores = np.round([planted(generator, words, spread) for spread in [0, 3, 5000] * 100])
    scores[generator.random(scores.shape) < 0.7 * generator.random((300, 1, 1))] = -np.inf
    best = scores[:, np.arange(words), all_trees(words, single_root)].sum(axis=2).max(axis=1)
    heads = trees.decode(scores)
    np.testing.assert_array_equal(fy.MAP(trees).conjugate(scores), best)
    assert all(is_tree(each, single_root) for each in heads[best > -np.inf])
    assert (heads[best == -np.inf] == -1).all()


@roots
def test_padded_sentences_match_a_linear_program(single_root):
    generator, lengths = np.random.default_rng(0), [13, 12, 9, 8]
    scores = np.full((4, 14, 15), np.nan)
    for example, length in enumerate(lengths):
        scores[example, :length, : length + 1] = planted(generator, length, 3) + np.where(
            np.eye(length, length + 1, 1), np.nan, 0
        )
    expected = [best_score_by_flows(each[:n, : n + 1], single_root) for each, n in zip(scores, lengths, strict=True)]
    np.testing.assert_allclose(fy.MAP(fy.Tree(lengths, single_root=single_root)).conjugate(scores), expected)


@roots
def test_cycles_nested_as_deep_as_the_sentence(single_root):
    word, head = np.arange(1, 201)[:, None], np.arange(201)
    scores = np.select([head == word - 1, head == word + 1], [0, 5], -np.inf)
    np.testing.assert_array_equal(fy.Tree(single_root=single_root).decode(scores), np.arange(200))


@roots
def test_label_losses_match_enumeration(single_root):
    trees, structure = all_trees(4, single_root), fy.Tree(single_root=single_root)
    scores = np.broadcast_to(planted(np.random.default_rng(0), 4, 3), (len(trees), 4, 5))
    totals, wrong = scores[0, np.arange(4), trees].sum(axis=1), (trees[:, None] != trees).sum(axis=2)
    hinge, log_z = (totals + 2 * wrong).max(axis=1) - totals, np.logaddexp.reduce(totals)
    for target in (trees, structure.encode(trees, scores)):
        np.testing.assert_allclose(fy.MAP(structure).loss(scores, target, cost=2.0), hinge, atol=1e-12)
        np.testing.assert_allclose(fy.Gibbs(structure).loss(scores, target), log_z - totals)


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([0, 3, 2, -100], "heads of example 1 form a cycle through word 2"),
        ([0, 2, 1, -100], "heads of example 1 form a cycle through word 2"),
        ([2, 3, 1, -100], "heads of example 1 form a cycle through word 1"),
        ([0, 0, 1, -100], "one word to the root, got 2 for example 1"),
        ([0, 4, 1, 1], "heads from 0 to 3, got 4 for word 2 of example 1"),
        ([0, 1, -1, 1], "heads from 0 to 3, got -1 for word 3 of example 1"),
    ],
)
def test_heads_that_are_no_tree_are_refused(heads, message):
    trees, scores, target = fy.Tree([4, 3]), np.zeros((2, 4, 5)), [[0, 1, 1, 1], heads]
    with pytest.raises(ValueError, match=message):
        fy.Gibbs(trees).loss(scores, target)
    with pytest.raises(ValueError, match=message):
        trees.encode(target, scores)


@pytest.mark.parametrize(
    ("arcs", "single_root", "message"),
    [
        (np.eye(4)[[0, 3, 2]], True, "example 0 has a cycle"),
        (np.eye(4)[[0, 0, 1]], True, "sum to 1 over the root's column, but example 0 has a sum of 2"),
        ([[0.25, 0, 0.75], [0.25, 0.75, 0]], False, "at least 1 over the root's column"),
        ([[1, 0, 0], [0, 0.5, 0]], True, "each word's heads, but example 0 has a sum of 0.5"),
        ([[1.5, 0, -0.5], [-0.5, 1.5, 0]], True, r"lie in \[0, 1\]"),
    ],
)
def test_points_outside_the_hull_are_refused(arcs, single_root, message):
    with pytest.raises(ValueError, match=message):
        fy.MAP(fy.Tree(single_root=single_root)).loss(np.zeros_like(arcs), arcs)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"\[..., n, n \+ 1\], got \(2, 4, 4\).*scores\[..., 1:, :\]"):
        fy.Tree().decode(np.zeros((2, 4, 4)))
    with pytest.raises(ValueError, match="lengths must lie between 0 and 3, got 4 for example 1"):
        fy.Gibbs(fy.Tree([3, 4])).sample(np.zeros((2, 3, 4)), 1)
    with pytest.raises(TypeError, match="single_root"):
        fy.Tree(single_root="no")
    with pytest.raises(NotImplementedError, match="SparseMAP"):
        fy.SmoothedDP(fy.Tree(), fy.Gini())


@pytest.mark.parametrize("words", [0, 2])
def test_sentences_without_words(words):
    trees, scores = fy.Tree([0, 0]), np.full((2, words, words + 1), np.nan)
    for regularizer in (fy.MAP(trees), fy.Gibbs(trees)):
        np.testing.assert_array_equal(regularizer.loss(scores, np.full((2, words), -100)), [0, 0])
        np.testing.assert_array_equal(regularizer.loss(scores, regularizer.predict(scores)), [0, 0])
    np.testing.assert_array_equal(fy.Gibbs(trees).sample(scores, 3), np.full((3, 2, words), -1))
