import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fenchel as fy
from tests.structures.paths import derivatives, gibbs, gini_max, grid_paths, grid_program, soft_max

SIZES = [(1, 1, None), (1, 5, 0), (6, 1, None), (4, 5, None), (5, 5, 0), (7, 3, 1), (3, 6, 0), (6, 6, 1)]


@pytest.mark.parametrize("scale", [1, 30, 5000])
@pytest.mark.parametrize(("n", "m", "band"), SIZES)
def test_gibbs_and_map_match_enumeration(n, m, band, scale):
    rng, paths = np.random.default_rng(n * m), grid_paths(n, m, band)
    # Whole multiples of the scale leave several paths in contention.
    scores = scale * rng.integers(-1, 2, (n, m)) + rng.normal(size=(n, m))
    scores[(paths[rng.integers(len(paths))] == 0) & (rng.random((n, m)) < 0.2)] = -np.inf
    value, marginals, hessian = gibbs(paths, scores, 0.7)
    structure, tangent = fy.Alignment(band=band), rng.normal(size=(n, m))
    ours = derivatives(fy.Gibbs(structure, strength=0.7).conjugate, [torch.tensor(scores)], [torch.tensor(tangent)])
    for mine, theirs in zip(ours, (value, marginals, (hessian @ tangent.ravel()).reshape(n, m)), strict=True):
        assert_allclose(mine, theirs, rtol=1e-9, atol=1e-10)
    best = paths[np.where(paths > 0, scores, 0).sum(axis=(1, 2)).argmax()]
    assert (structure.decode(scores) == best).all()


@pytest.mark.parametrize(("entropy", "smooth"), [(fy.Shannon, soft_max), (fy.Gini, gini_max)])
@pytest.mark.parametrize(("n", "m", "band"), [(19, 11, None), (12, 21, 2)])
def test_smoothed_programs_match_the_plain_recursion(entropy, smooth, n, m, band):
    scores, tangent = torch.randn(2, n, m, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ours = derivatives(fy.SmoothedDP(fy.Alignment(band=band), entropy(strength=2.0)).conjugate, [scores], [tangent])
    theirs = derivatives(lambda each: grid_program(each, smooth, 2.0, band), [scores], [tangent])
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-11)
    assert torch.equal(ours[1] == 0, theirs[1] == 0)


@pytest.mark.parametrize("band", [None, 30])
def test_mass_follows_corridors_that_lie_far_apart(band):
    # The backward sweep skips what no mass reaches, and must lose none of these paths.
    paths = np.zeros((3, 70, 90))
    for path, seed in zip(paths, range(3), strict=True):
        path[:] = fy.Alignment(band=band).decode(np.random.default_rng(seed).normal(-0.3, size=(70, 90)))
    scores = torch.tensor(np.where(paths.any(axis=0), 0, -np.inf))
    # A cell's marginal is the paths into it, times the paths out of it, over all paths.
    counts = np.zeros((2, 71, 91))
    for table, allowed in zip(counts, (paths.any(axis=0), paths.any(axis=0)[::-1, ::-1]), strict=True):
        table[0, 0] = 1
        for i, j in np.argwhere(allowed):
            table[i + 1, j + 1] = table[i, j] + table[i, j + 1] + table[i + 1, j]
    expected = counts[0, 1:, 1:] * counts[1, :0:-1, :0:-1] / counts[0, -1, -1]
    assert_allclose(fy.Gibbs(fy.Alignment(band=band)).predict(scores), expected, rtol=1e-10)


def test_zero_scores_count_the_delannoy_paths():
    assert np.exp(fy.Gibbs(fy.Alignment()).conjugate(np.zeros((11, 11)))) == pytest.approx(8097453)


def test_long_float32_loss_keeps_its_small_value():
    path = np.eye(300, dtype=bool)
    scores = np.where(path, 1000, -1012).astype(np.float32)
    # Each of the 2 x 299 cells beside the diagonal is a detour with weight exp(-12).
    scores[np.eye(300, k=1, dtype=bool) | np.eye(300, k=-1, dtype=bool)] = -12
    scores[0, 1] = -np.inf
    loss = fy.Gibbs(fy.Alignment(band=0)).loss(scores, path), fy.Gibbs(fy.Alignment()).loss(scores, path)
    assert loss[0] == 0
    assert loss[1] == pytest.approx(597 * np.exp(-12), rel=1e-3)


@pytest.mark.parametrize(("n", "m", "band"), [(3, 4, None), (6, 6, 1)])
def test_samples_follow_the_distribution(n, m, band):
    paths, scores = grid_paths(n, m, band), np.random.default_rng(0).normal(size=(n, m))
    scores[1, 2] = -np.inf
    draws = fy.Gibbs(fy.Alignment(band=band), strength=2.0).sample(scores, 10000, seed=0)
    assert {each.tobytes() for each in draws} <= {each.tobytes() for each in paths.astype(bool)}
    assert not draws[:, 1, 2].any()
    assert_allclose(draws.mean(axis=0), gibbs(paths, scores, 2.0)[1], atol=0.02)


@pytest.mark.parametrize("build", [fy.MAP, fy.Gibbs, lambda structure: fy.SmoothedDP(structure, fy.Gini())])
def test_empty_blocked_and_nan_examples(build):
    scores = np.zeros((5, 3, 3))
    scores[:2], scores[2, 1], scores[3, 0, 2] = np.nan, -np.inf, np.inf
    structure = fy.Alignment([0, 3, 3, 3, 1], [3, 0, 3, 3, 3])
    assert_allclose(build(structure).conjugate(scores), [0, 0, -np.inf, np.nan, 0])
    assert_allclose(build(structure).predict(scores).sum(axis=(1, 2)), [0, 0, 0, np.nan, 3])
    assert structure.decode(scores).sum(axis=(1, 2)).tolist() == [0, 0, 0, 0, 3]
    assert build(fy.Alignment()).conjugate(np.zeros((2, 0, 4))).tolist() == [0, 0]


@pytest.mark.parametrize("band", [None, 0])
def test_exactly_the_paths_are_accepted_as_targets(band):
    paths, loss = grid_paths(2, 4, band), fy.MAP(fy.Alignment(band=band)).loss
    live, accepted = paths.any(axis=0), set()
    for number in range(256):
        cells = (number >> np.arange(8) & 1).reshape(2, 4) * live > 0
        try:
            loss(np.zeros((2, 4)), cells)
        except ValueError:
            continue
        accepted.add(cells.tobytes())
    assert accepted == {path.tobytes() for path in paths.astype(bool)}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (np.eye(3) / 2, "first and the last cell"),
        (np.diag([1, 0.5, 1]), "at least 1 in each row"),
        (np.ones((3, 3)), "at most 1 on each antidiagonal"),
        (np.diag([1, 0, 1]).astype(bool), "not one in row 1"),
    ],
)
def test_bad_targets_are_explained(target, message):
    with pytest.raises(ValueError, match=message):
        fy.MAP(fy.Alignment()).loss(np.zeros((3, 3)), target)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="band must be at least 0"):
        fy.Alignment(band=-1)
    with pytest.raises(TypeError, match="band must be an integer"):
        fy.Alignment(band=0.1)
    with pytest.raises(ValueError, match="column_lengths must lie between 0 and 3, got 4"):
        fy.Gibbs(fy.Alignment(2, 4)).predict(np.zeros((2, 3)))
    with pytest.raises(ValueError, match=r"scores must have shape \[..., n, m\]"):
        fy.Alignment().decode([1.0])
