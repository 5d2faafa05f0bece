"""The distribution over trees, against enumeration and against determinants in high precision."""

import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import special, stats

import fenchel as fy
from tests.structures.spanning import all_trees, is_tree, planted

roots = pytest.mark.parametrize("single_root", [True, False])


def gibbs(single_root, lengths=None, strength=1.0):
    return fy.Gibbs(fy.Tree(lengths, single_root=single_root), strength=strength)


def hard_batch(words, spread, count=60, seed=0):
    """Planted and plain scores; a third of the examples have forbidden arcs, some of them too many."""
    generator = np.random.default_rng([seed, words, spread])
    scores = np.array([planted(generator, words, spread) for _ in range(count)])
    scores[::4] = spread * generator.normal(size=scores[::4].shape)
    scores[::3][generator.random(scores[::3].shape) < 0.4] = -np.inf
    return scores


def enumerated(scores, single_root):
    """log Z, each tree's log-probability, and the trees' vertices."""
    words = scores.shape[1]
    trees = all_trees(words, single_root)
    totals = scores[:, np.arange(words), trees].sum(axis=2)
    log_z = special.logsumexp(totals, axis=1)
    return log_z, totals - np.where(np.isfinite(log_z), log_z, 0)[:, None], np.eye(words + 1)[trees]


def hessian_product(regularizer, scores, tangents):
    scores = torch.tensor(scores, requires_grad=True)
    return torch.autograd.grad(regularizer.predict(scores), scores, torch.tensor(tangents))[0].numpy()


def by_determinant(scores, single_root, digits):
    """log Z and the marginals from the Laplacian and its inverse (Koo et al., 2007)."""
    words = len(scores)
    # Only the subtractions need the many digits.
    weights = [[mpmath.exp(float(score)) for score in row] for row in scores]
    with mpmath.workdps(digits):

        def cells(word, head):
            if head == 0:
                return [(word, 0 if single_root else word, 1)]
            pair = [(word, word, 1), (word, head - 1, -1)] if head != word + 1 else []
            return [cell for cell in pair if cell[1] or not single_root]

        laplacian, marginals = mpmath.zeros(words), np.zeros(scores.shape)
        for word, head in np.ndindex(scores.shape):
            for row, column, sign in cells(word, head):
                laplacian[row, column] += sign * weights[word][head]
        inverse = laplacian**-1
        for word, head in np.ndindex(scores.shape):
            marginals[word, head] = weights[word][head] * sum(s * inverse[c, r] for r, c, s in cells(word, head))
        return float(mpmath.log(mpmath.det(laplacian))), marginals


@roots
@pytest.mark.parametrize("spread", [1, 30, 150, 300, 700, 5000])
@pytest.mark.parametrize("words", [1, 2, 3, 5])
def test_values_and_derivatives_match_enumeration(words, spread, single_root):
    scores, regularizer = hard_batch(words, spread), gibbs(single_root, strength=0.5)
    log_z, log_p, vertices = enumerated(scores / 0.5, single_root)
    marginals = np.tensordot(np.exp(log_p), vertices, 1)
    np.testing.assert_allclose(regularizer.conjugate(scores), 0.5 * log_z, rtol=1e-13, atol=1e-13 * spread)
    np.testing.assert_allclose(regularizer.predict(scores), marginals, rtol=0, atol=1e-14 * (spread + 10))

    tangents = np.random.default_rng(1).normal(size=scores.shape)
    lead = np.einsum("bwh,twh->bt", tangents, vertices) - (tangents * marginals).sum(axis=(1, 2))[:, None]
    expected = np.tensordot(np.exp(log_p) * lead, vertices, 1) / 0.5
    tangents[np.isinf(scores) | np.eye(words, words + 1, 1, dtype=bool)] = np.nan
    np.testing.assert_allclose(hessian_product(regularizer, scores, tangents), expected, atol=1e-13 * (spread + 10))


@roots
@pytest.mark.parametrize("spread", [1, 40, 200, 1000])
def test_longer_sentences_match_high_precision(spread, single_root):
    generator = np.random.default_rng(spread)
    for words in (8, 11):
        scores, tangents = planted(generator, words, spread), generator.normal(size=(words, words + 1))
        digits, regularizer = 50 + 2 * spread, gibbs(single_root)
        log_z, marginals = by_determinant(scores, single_root, digits)
        assert regularizer.conjugate(scores) == pytest.approx(log_z, rel=1e-13)
        np.testing.assert_allclose(regularizer.predict(scores), marginals, rtol=0, atol=1e-11)
        difference = regularizer.predict(scores + 1e-4 * tangents) - regularizer.predict(scores - 1e-4 * tangents)
        np.testing.assert_allclose(hessian_product(regularizer, scores, tangents), difference / 2e-4, atol=1e-7)


@roots
@pytest.mark.parametrize("spread", [1, 40, 3000])
def test_entropy_kl_and_partial_trees_match_enumeration(spread, single_root):
    scores, regularizer, generator = hard_batch(4, spread), gibbs(single_root), np.random.default_rng(2)
    other, allowed = hard_batch(4, spread, seed=1)[::-1], generator.random(scores.shape) < 0.6
    (log_z, log_p, _), log_q = enumerated(scores, single_root), enumerated(other, single_root)[1]
    np.testing.assert_allclose(regularizer.entropy(scores), special.entr(np.exp(log_p)).sum(axis=1), atol=1e-7)
    with np.errstate(invalid="ignore"):
        terms = np.where(log_p == -np.inf, 0, np.where(log_q == -np.inf, np.inf, np.exp(log_p) * (log_p - log_q)))
        part = enumerated(np.where(allowed, scores, -np.inf), single_root)[0]
        partial = np.where(part == -np.inf, np.inf, log_z - part)
    np.testing.assert_allclose(regularizer.kl(scores, other), terms.sum(axis=1), atol=1e-7)
    np.testing.assert_allclose(regularizer.partial_loss(scores, allowed), partial, atol=1e-9)


@roots
def test_counts_follow_cayleys_formula(single_root):
    lengths = np.array([0, 1, 2, 7, 8, 15, 16, 17, 200])
    counts = [n ** (n - 1) if single_root else (n + 1) ** (n - 1) for n in lengths[1:].tolist()]
    log_z = gibbs(single_root, lengths).conjugate(np.zeros((len(lengths), 200, 201)))
    np.testing.assert_allclose(log_z, [0, *map(math.log, counts)], rtol=1e-13)


def test_two_words_heading_each_other():
    scores = np.float32([[0, 0, 37], [0, 37, 0]])
    assert gibbs(False).conjugate(scores) == pytest.approx(37.693147)
    np.testing.assert_allclose(gibbs(False).predict(scores), [[0.5, 0, 0.5], [0.5, 0.5, 0]], atol=1e-7)


def test_dominant_cycle_beside_a_single_root():
    scores = np.zeros((3, 4), np.float32)
    scores[1, 3] = scores[2, 2] = 40
    assert gibbs(True).conjugate(scores) == pytest.approx(41.7917595)
    np.testing.assert_allclose(gibbs(True).predict(scores)[:, 0], 1 / 3, rtol=1e-6)


def test_scores_far_from_zero():
    assert gibbs(True).conjugate(np.full((2, 3), -20, np.float32)) == pytest.approx(-39.306853)
    assert gibbs(True).conjugate(np.float32([[100, 0]])) == 100


@roots
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("backwards", ["one step", "any step"])
def test_long_chain_whose_only_tree_underflows(backwards, flipped, single_root):
    word, head = np.arange(1, 201)[:, None], np.arange(201)
    scores = np.where(head == word - 1, 0, -np.inf).astype(np.float32)
    scores[(head == word + 1) if backwards == "one step" else (head > word)] = 5 if backwards == "one step" else 0
    if flipped:
        scores = np.concatenate([scores[::-1, :1], scores[::-1, :0:-1]], axis=1)
    only = fy.Tree().decode(scores)
    assert gibbs(single_root).conjugate(scores) == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(gibbs(single_root).predict(scores), np.eye(201)[only], atol=1e-7)
    assert (gibbs(single_root).sample(scores, 1, seed=0) == only).all()


@roots
def test_an_example_without_a_tree_leaves_the_others_alone(single_root):
    scores = np.zeros((4, 3, 4), np.float32)
    scores[1, :, 0] = scores[2, 1:, :2] = -np.inf
    scores[3, 0, 2] = np.nan
    regularizer, count = gibbs(single_root), 9 if single_root else 16
    np.testing.assert_allclose(regularizer.conjugate(scores), [np.log(count), -np.inf, -np.inf, np.nan], rtol=1e-6)
    assert not regularizer.predict(scores)[1:3].any()
    assert (regularizer.sample(scores, 2, seed=0)[:, 1:] == -1).all()


@roots
@pytest.mark.parametrize("mask", [-1e9, np.finfo(np.float32).min, np.finfo(np.float64).min])
def test_finite_masks_act_like_minus_infinity(mask, single_root):
    scores = hard_batch(5, 1, count=300)
    log_z, log_p, vertices = enumerated(scores, single_root)
    masked = np.maximum(scores, mask)[np.isfinite(log_z)]
    marginals = np.tensordot(np.exp(log_p), vertices, 1)[np.isfinite(log_z)]
    np.testing.assert_allclose(gibbs(single_root).conjugate(masked), log_z[np.isfinite(log_z)], atol=1e-12)
    np.testing.assert_allclose(gibbs(single_root).predict(masked), marginals, atol=1e-12)


@roots
def test_masks_that_no_tree_avoids_still_give_distributions(single_root):
    generator = np.random.default_rng(0)
    scores = np.where(generator.random((500, 6, 7)) < 0.65, np.finfo(np.float32).min, generator.normal(size=(6, 7)))
    marginals = gibbs(single_root).predict(scores)
    assert marginals.min() >= 0
    np.testing.assert_allclose(marginals.sum(axis=2), 1)
    assert all(is_tree(heads, single_root) for heads in gibbs(single_root).sample(scores, 1, seed=0)[0])


@roots
@pytest.mark.parametrize("scale", [1e8, 1e30, 1e300])
def test_huge_scores_give_the_best_tree(scale, single_root):
    scores, trees = np.random.default_rng(0).normal(size=(8, 30, 31)), fy.Tree(single_root=single_root)
    np.testing.assert_allclose(fy.Gibbs(trees).predict(scale * scores), fy.MAP(trees).predict(scores), atol=1e-12)
    assert (fy.Gibbs(trees).sample(scale * scores, 2, seed=0) == trees.decode(scores)).all()


@roots
def test_results_do_not_depend_on_the_rest_of_the_batch(single_root):
    scores, lengths = hard_batch(13, 400, count=24), np.arange(24) % 14
    scores[5, 0, 0] = np.nan
    together = gibbs(single_root, lengths).predict(scores)
    for example, length in enumerate(lengths):
        alone = gibbs(single_root).predict(scores[example, :length, : length + 1])
        np.testing.assert_array_equal(together[example, :length, : length + 1], alone)


@roots
@pytest.mark.parametrize("spread", [0, 2, 40, 2000])
def test_samples_follow_the_distribution(spread, single_root):
    # At spread 2 some walks finish and some are given up, which must not bias the draws.
    scores, count = hard_batch(5, spread, count=8), 4000
    log_z, log_p, _ = enumerated(scores / 0.8, single_root)
    draws = gibbs(single_root, strength=0.8).sample(scores, count, seed=0)
    codes = all_trees(5, single_root) @ 6 ** np.arange(5)
    for example in np.flatnonzero(np.isfinite(log_z)):
        found = np.bincount(draws[:, example] @ 6 ** np.arange(5), minlength=6**5)[codes]
        expected = count * np.exp(log_p[example])
        assert found[expected > 1e-6].sum() == count
        common = expected > 10
        found, expected = (np.append(each[common], each[~common].sum()) for each in (found, expected))
        statistic = ((found - expected) ** 2 / np.maximum(expected, 1)).sum()
        assert stats.chi2.sf(statistic, len(found)) > 1e-5


@roots
@pytest.mark.parametrize("spread", [0, 100])
def test_samples_of_padded_sentences_have_the_marginals(spread, single_root):
    generator, lengths = np.random.default_rng(0), [19, 11, 1, 0]
    scores = np.array([planted(generator, 19, spread) for _ in lengths])
    regularizer = gibbs(single_root, lengths)
    draws = regularizer.sample(scores, 1500, seed=0)
    assert all(is_tree(heads, single_root) for heads in draws[:100, 0])
    frequencies = (draws[..., None] == np.arange(20)).mean(axis=0)
    np.testing.assert_allclose(frequencies, regularizer.predict(scores), atol=0.06)
