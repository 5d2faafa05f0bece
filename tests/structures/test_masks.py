"""Finite masks that no output avoids: the outputs with the fewest of them compete on their other scores."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special

import fenchel as fy
from tests.structures.paths import graph_paths, grid_paths
from tests.structures.spanning import all_matchings, all_trees

EDGES = list(itertools.combinations(range(5), 2))
# A structure and its vertices; a row and a column of padding follow where there are two axes.
SUMMABLE = {
    "one root": (fy.Tree(4), np.eye(5)[all_trees(4, True)]),
    "many roots": (fy.Tree(4, single_root=False), np.eye(5)[all_trees(4, False)]),
    "alignment": (fy.Alignment(4, 5, band=1), grid_paths(4, 5, 1)),
    "dag": (fy.Dag(EDGES), graph_paths(EDGES)),
}
CASES = SUMMABLE | {
    f"matching {n} x {m}": (fy.Matching(n, m), 1.0 * (all_matchings(n, m)[:, :, None] == np.arange(m)))
    for n, m in [(5, 5), (5, 4)]
}
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def rows(array):
    return np.reshape(np.asarray(array), (len(array), -1))


def masked(vertices, dtype):
    """Scores, the padded vertices, and their totals without the masks; -inf unless they use the fewest."""
    vertices = np.pad(vertices, [(0, 0), (0, 1), (0, 1)]) if vertices.ndim == 3 else vertices
    generator, shape = np.random.default_rng(0), (60, *vertices.shape[1:])
    scores, is_masked = generator.normal(size=shape).astype(dtype), generator.random(shape) < 0.6
    counts, totals = (rows(each) @ rows(vertices).T for each in (is_masked, scores * ~is_masked))
    scores[is_masked] = np.finfo(dtype).min
    scores[:, ~vertices.any(axis=0)] = 1e30
    assert counts.min(axis=1).any()
    return scores, vertices, np.where(counts == counts.min(axis=1, keepdims=True), totals, -np.inf)


@dtypes
@pytest.mark.parametrize("name", CASES)
def test_best_output(name, dtype):
    structure, vertices = CASES[name]
    scores, vertices, totals = masked(vertices, dtype)
    best = fy.MAP(structure).predict(scores)
    is_chosen = (best[:, None] == vertices).reshape(*totals.shape, -1).all(axis=2)
    assert_allclose(totals[is_chosen], totals.max(axis=1), atol=1e-9)


@dtypes
@pytest.mark.parametrize("name", SUMMABLE)
def test_marginals_their_derivative_and_samples(name, dtype):
    structure, vertices = SUMMABLE[name]
    scores, vertices, totals = masked(vertices, dtype)
    gibbs, weights, flat = fy.Gibbs(structure, strength=2), special.softmax(totals / 2, axis=1), rows(vertices)
    tangents = np.random.default_rng(1).normal(size=scores.shape).astype(dtype)
    leads = rows(tangents) @ flat.T
    leads -= (weights * leads).sum(axis=1, keepdims=True)
    marginals, motion = torch.func.jvp(gibbs.predict, (torch.tensor(scores),), (torch.tensor(tangents),))
    assert_allclose(rows(marginals), weights @ flat, atol=1e-6)
    assert_allclose(rows(motion), weights * leads @ flat / 2, atol=1e-6)
    draws = gibbs.sample(scores, 1000, seed=0)
    frequencies = structure.encode(draws, np.broadcast_to(scores, (1000, *scores.shape))).mean(axis=0)
    assert_allclose(rows(frequencies), weights @ flat, atol=0.08)
