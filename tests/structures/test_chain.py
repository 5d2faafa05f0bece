"""The chain's layouts and messages, and the inputs that other CRF libraries get wrong."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fenchel as fy
from tests.structures.tag_sequences import flat, recursion, shannon_max

INF, NAN = math.inf, math.nan
REGULARIZERS = [fy.MAP, fy.Gibbs, lambda chain: fy.SmoothedDP(chain, fy.Gini())]


def loss_and_gradients(unary, transition, tags, *, dtype=torch.float32, **chain):
    scores = tuple(torch.as_tensor(part, dtype=dtype).requires_grad_() for part in (unary, transition))
    loss = fy.Gibbs(fy.Chain(**chain)).loss(scores, tags)
    return loss.detach(), *torch.autograd.grad(loss.sum(), scores)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def test_only_one_path_is_allowed():
    for result in loss_and_gradients([[0, -INF], [0, 0]], [[0, -INF], [0, 0]], [0, 0]):
        assert_array_equal(result, 0)


def test_a_forbidden_tag():
    loss, unary, _ = loss_and_gradients([[0, 0], [0, -INF]], np.zeros((2, 2)), [0, 0])
    assert_allclose(loss, math.log(2))
    assert_array_equal(unary, [[-0.5, 0.5], [0, 0]])


def test_a_forbidden_transition():
    assert_allclose(loss_and_gradients(np.zeros((2, 2)), [[0, -INF], [0, 0]], [0, 0])[0], math.log(3))


def test_nan_in_the_padding():
    loss, unary, transition = loss_and_gradients([[0, 0], [NAN, NAN]], np.zeros((2, 2)), [0, -100], lengths=1)
    assert_allclose(loss, math.log(2))
    assert_array_equal(flat(unary, transition), [-0.5, 0.5, 0, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("mask", [[1, 0, 1, 1, 0, 1], [0, 1, 1, 1, 1, 0], [0, 0, 0, 0, 1, 0]])
@pytest.mark.parametrize("dtype", [bool, np.int64, np.uint8, np.float32])
def test_a_mask_is_the_kept_positions_alone(mask, dtype):
    unary, transition, tags, kept = normal(6, 3), normal(3, 3), np.array([0, 2, 1, 1, 0, 2]), np.flatnonzero(mask)
    loss, *gradients = loss_and_gradients(unary, transition, tags, mask=np.array(mask, dtype))
    alone = loss_and_gradients(unary[kept], transition, tags[kept])
    assert loss == alone[0]
    assert_array_equal(flat(gradients[0][kept], gradients[1]), flat(*alone[1:]))


def test_an_empty_sequence_and_none_of_the_full_length():
    loss, unary, _ = loss_and_gradients(np.zeros((2, 4, 3)), np.zeros((3, 3)), np.zeros((2, 4), int), lengths=[0, 2])
    assert_allclose(loss, [0, 2 * math.log(3)], rtol=1e-6)
    assert not unary[0].any()


@pytest.mark.parametrize("tags", [np.arange(5000) % 5, np.zeros(5000, int)], ids=["varied", "constant"])
def test_a_long_confident_chain_keeps_its_small_loss_and_gradients(tags):
    gold = np.eye(5)[tags]
    unary, transition = (normal(5000, 5) + 20 * gold).astype(np.float32), normal(5, 5).astype(np.float32)
    value, marginals = recursion(unary, transition[None], np.ones(5000), shannon_max)
    vertex = flat(gold, gold[:-1].T @ gold[1:])
    loss, *gradients = loss_and_gradients(unary, transition, tags)
    assert_allclose(loss, value - vertex @ flat(unary, transition), atol=1e-6)
    assert_allclose(flat(*gradients), marginals - vertex, atol=1e-6)


def test_bfloat16_is_the_float32_result():
    scores, tags = [torch.tensor(part).bfloat16() for part in (normal(512, 5), normal(5, 5))], np.arange(512) % 5
    narrow = loss_and_gradients(*[part.clone() for part in scores], tags, dtype=torch.bfloat16)
    wide = loss_and_gradients(*scores, tags)
    assert narrow[0].dtype == torch.float32
    for found, expected in zip(narrow, wide, strict=True):
        assert torch.equal(found, expected.to(found.dtype))


def test_equal_scores_decode_to_one_real_path():
    # Mixing tied paths position by position would repeat a tag, which is forbidden here.
    tags = fy.Chain().decode((np.zeros((9, 3)), np.where(np.eye(3) > 0, -INF, 0)))
    assert (tags >= 0).all()
    assert (tags[1:] != tags[:-1]).all()


@pytest.mark.parametrize("build", REGULARIZERS)
@pytest.mark.parametrize("offset", [1e8, np.finfo(np.float32).min])
def test_an_offset_on_a_whole_position_changes_no_prediction(build, offset):
    unary, transition = normal(4, 3).astype(np.float32), normal(3, 3).astype(np.float32)
    unary[1:3] = 0
    expected = flat(*build(fy.Chain()).predict((unary, transition)))
    unary[1:3] = offset
    assert_array_equal(flat(*build(fy.Chain()).predict((unary, transition))), expected)


@pytest.mark.parametrize("build", REGULARIZERS)
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("poison", [NAN, INF])
def test_nan_shows_even_behind_a_dead_end(build, steps, poison):
    unary, transition = normal(3, 4, 2), normal(3, steps, 2, 2)
    unary[:, 0] = -INF
    unary[0, 3, 1] = transition[1, -1, 0, 1] = poison
    assert_array_equal(build(fy.Chain()).conjugate((unary, transition)), [NAN, NAN, -INF])
    tags, values = fy.Chain().kbest((unary, transition), 2)
    assert_array_equal(tags, -1)
    assert_array_equal(values[:, 1], [NAN, NAN, -INF])


@pytest.mark.parametrize(
    ("shape", "counts"),
    [
        ((3, 3), (2, 5, 3, 3)),
        ((1, 1, 1, 3, 3), (2, 5, 1, 3, 3)),
        ((2, 1, 1, 3, 3), (2, 5, 1, 3, 3)),
        ((1, 5, 3, 3, 3), (2, 5, 3, 3, 3)),
    ],
)
def test_transitions_broadcast_and_counts_have_the_batch_shape(shape, counts):
    scores, omega = (normal(2, 5, 4, 3), normal(*shape)), fy.Gibbs(fy.Chain([4, 3, 2, 1, 0]))
    found, full = omega.predict(scores), omega.predict((scores[0], np.broadcast_to(scores[1], (2, 5, 3, 3, 3))))
    assert found[1].shape == counts
    assert_allclose(found[0], full[0], atol=1e-14)
    assert_allclose(found[1].reshape(2, 5, -1, 3, 3).sum(axis=2), full[1].sum(axis=2), atol=1e-14)
    tags, best = omega.structure.decode(scores), fy.MAP(omega.structure)
    assert_array_equal(omega.loss(scores, omega.structure.encode(tags, scores)), omega.loss(scores, tags))
    assert_array_equal(best.penalty(found), np.zeros((2, 5)))
    assert_allclose(omega.kl(scores, scores), 0, atol=1e-13)


@pytest.mark.parametrize("build", REGULARIZERS)
@pytest.mark.parametrize(("length", "shape"), [(0, (3, 3)), (0, (2, 0, 3, 3)), (1, (3, 3)), (1, (2, 0, 3, 3))])
def test_chains_without_a_step(build, length, shape):
    scores, omega = (np.tile([0.0, 99.0, 0.0], (2, length, 1)), np.full(shape, NAN)), build(fy.Chain())
    assert_allclose(omega.loss(scores, np.zeros((2, length), int)), 99 * length)
    assert_allclose(omega.loss(scores, fy.MAP(fy.Chain()).predict(scores)), 0, atol=1e-12)
    assert_array_equal(fy.Chain().kbest(scores, 2)[1], [[99, 0] if length else [0, -INF]] * 2)


def test_lengths_and_mask_together_and_tags_as_a_tuple():
    omega = fy.Gibbs(fy.Chain(1, mask=[[1, 1], [0, 1]]))
    assert_allclose(omega.loss((np.zeros((2, 2, 3)), np.zeros((3, 3))), ((0, 1), (2, 2))), [math.log(3), 0])


SCORES = np.zeros((2, 4, 3)), np.zeros((3, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fy.Chain().decode(SCORES[0]), TypeError, r"pair \(unary, transition\), got ndarray"),
        (lambda: fy.Chain().decode((np.zeros(3), SCORES[1])), ValueError, r"unary part, must be .* got \(3,\)"),
        (lambda: fy.Chain().decode((SCORES[0], np.zeros((2, 3, 3)))), ValueError, r"\(2, 3, 3, 3\).* got \(2, 3, 3\)"),
        (
            lambda: fy.Chain().decode((SCORES[0], np.zeros((2, 4, 3, 3)))),
            ValueError,
            r"transition.* got \(2, 4, 3, 3\)",
        ),
        (
            lambda: fy.Chain().decode((SCORES[0], np.zeros((2, 3, 1, 3)))),
            ValueError,
            r"transition.* got \(2, 3, 1, 3\)",
        ),
        (lambda: fy.Chain([4, 5]).decode(SCORES), ValueError, "lengths .* got 5 for example 1"),
        (lambda: fy.Chain(-1).decode(SCORES), ValueError, "lengths .* got -1"),
        (lambda: fy.Chain([1.0, 2.0]).decode(SCORES), TypeError, "lengths must be integers"),
        (lambda: fy.Chain(mask=[1, 1, 1]).decode(SCORES), ValueError, r"mask must broadcast to shape \(2, 4\)"),
        (lambda: fy.Chain(mask=[0, 0, -1e4, -INF]).decode(SCORES), ValueError, "mask must hold only 1 .* got -10000 "),
        (lambda: fy.Chain().kbest(SCORES, -1), ValueError, "k must be at least 0"),
        (lambda: fy.MAP(fy.Chain()).loss(SCORES, [[0] * 4, [0, 0, 3, 0]]), ValueError, "3 at position 2 of example 1"),
        (lambda: fy.MAP(fy.Chain()).penalty((SCORES[0], np.zeros((2, 3, 3)))), ValueError, "must sum to 1"),
        (lambda: fy.MAP(fy.Chain()).penalty((SCORES[0] + 1 / 3, np.ones((2, 3, 3)))), ValueError, "must add up to"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
