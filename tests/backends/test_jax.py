"""What the contract suite leaves out: the functions, traced lengths, keys and mixed frameworks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import fenchel as fy
from tests import processes
from tests.contract.problem import assert_close

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 3, 4, 5)).astype(np.float32)
LENGTHS, LABELS = np.array([4, 2, 3]), np.array([[0, 1, -100, 3, 2]] * 3)


def chain(x, y, n):
    return fy.Gibbs(fy.Chain(n)), (x, y[0].T @ y[0])


# Each takes two differentiable arrays and lengths.
CALLS = {
    "entmax": lambda x, y, n: fy.entmax(x, 1 + y[:, :1] ** 2, dim=1) * y + fy.sparsemax(x) * y,
    "entmax_loss": lambda x, y, n: fy.entmax_loss(x, LABELS, weight=[1.0, 2, 3, 4], label_smoothing=0.1),
    "soft target": lambda x, y, n: fy.sparsemax_loss(x, fy.entmax(y, 1, dim=1)),
    "soft_dtw": lambda x, y, n: fy.soft_dtw(x, y, x_lengths=n, band=1, divergence=True),
    "soft_dtw_alignment": lambda x, y, n: fy.soft_dtw_alignment(x, y, 3.0, y_lengths=n) * x[..., :4],
    "chain entropy": lambda x, y, n: fy.Gibbs.entropy(*chain(x, y, n)),
    "chain kbest": lambda x, y, n: fy.Chain(n).kbest(chain(x, y, n)[1], 3)[1],
    "tree kl": lambda x, y, n: fy.Gibbs(fy.Tree(n)).kl(x, y),
    "partial alignment": lambda x, y, n: fy.Gibbs(fy.Alignment(n)).partial_loss(x, np.eye(4, 5, 1) == 0),
    "matching": lambda x, y, n: fy.SparseMAP(fy.Matching(n, n)).predict(x) * y,
}


@pytest.mark.parametrize("name", CALLS)
def test_functions_with_traced_lengths_match_torch(name):
    def total(x, y, lengths):
        return CALLS[name](x, y, lengths).sum()

    x, y = (torch.tensor(each, requires_grad=True) for each in (X, Y))
    expected = total(x, y, LENGTHS)
    gradients = torch.autograd.grad(expected, (x, y), materialize_grads=True)
    # Without `jit` each operation compiles on its own, which is too slow for every call.
    for transform in (jax.jit, lambda function: function)[: 2 if name == "matching" else 1]:
        value, found = transform(jax.value_and_grad(total, (0, 1)))(*map(jnp.asarray, (X, Y, LENGTHS)))
        assert_close([value, *found], [expected, *gradients], 1e-4)


def test_vmap_over_examples_and_their_lengths():
    found = jax.vmap(lambda x, n: fy.Tree(n).decode(x))(jnp.asarray(X), jnp.asarray(LENGTHS))
    np.testing.assert_array_equal(found, fy.Tree(LENGTHS).decode(X))


def test_a_bad_length_is_nan_under_jit():
    found = jax.jit(lambda x, n: fy.Gibbs(fy.Tree(n)).conjugate(x))(X, jnp.array([4, 9, 3]))
    assert np.isnan(found).tolist() == [False, True, False]


def test_seeds():
    gibbs, scores = fy.Gibbs(fy.OneOfK()), jnp.asarray(X)
    draw = jax.jit(lambda seed: gibbs.sample(scores, 20, seed=seed))
    np.testing.assert_array_equal(draw(7), gibbs.sample(X, 20, seed=7))
    np.testing.assert_array_equal(draw(jax.random.key(1)), draw(jax.random.PRNGKey(1)))
    assert (draw(jax.random.key(1)) != draw(jax.random.key(2))).any()
    with pytest.raises(ValueError, match="seed"):
        gibbs.sample(scores, 1)


def test_dtypes_and_empty_batches():
    half = jnp.asarray(X, jnp.bfloat16)
    assert (fy.entmax(half).dtype, fy.Gini().conjugate(half).dtype) == (jnp.bfloat16, jnp.float32)
    assert fy.sparsemax(jnp.array([1, 0])).dtype == jnp.float32
    assert jax.jit(fy.entmax)(jnp.zeros((0, 3))).shape == (0, 3)
    with pytest.raises(ValueError, match="target"):
        fy.entmax_loss(jnp.zeros((1, 3)), np.array([2**32]))


def test_large_float64_calls_keep_their_precision():
    scores = RNG.normal(size=(2000, 100))
    with jax.enable_x64():
        np.testing.assert_array_equal(jax.jit(lambda x: fy.entmax(x @ jnp.eye(100)))(scores), fy.entmax(scores))


def test_a_missing_order_raises():
    with pytest.raises(NotImplementedError, match="deeper"):
        jax.hessian(lambda x: fy.entmax(x)[0])(jnp.array([1, 0.5, -5]))


def test_two_frameworks_in_one_call_are_named():
    with pytest.raises(TypeError, match=r"jax.*torch"):
        fy.soft_dtw(torch.tensor(X), jnp.asarray(Y))
    with pytest.raises(TypeError, match=r"torch.*jax"):
        fy.Gini().loss(jnp.asarray(X), torch.tensor(Y).softmax(-1))
    assert_close(
        fy.entmax_loss(jnp.asarray(X), torch.tensor(LABELS)), fy.entmax_loss(torch.tensor(X), jnp.asarray(LABELS)), 1e-6
    )


def test_without_torch_and_on_sharded_arrays():
    script = """
import jax, numpy as np, fenchel as fy

sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
scores = jax.device_put(np.float32([[1, 0.5, -1], [0, 3, 0]]), sharding)
print(jax.jit(jax.grad(lambda x: fy.sparsemax_loss(x, [0, 0], reduction="sum")))(scores).tolist())
"""
    output = processes.run(processes.without("torch", "array_api_compat") + script, JAX_NUM_CPU_DEVICES=2)
    assert output == "[[-0.25, 0.25, 0.0], [-1.0, 1.0, 0.0]]"


@pytest.mark.parametrize("adopt", [np.asarray, torch.tensor])
def test_a_seed_draws_the_same_for_scores_of_any_framework(adopt):
    sample = fy.Gibbs(fy.OneOfK()).sample
    for seed in (jax.random.key(1), jax.random.PRNGKey(2), np.int64(2**40 + 1), torch.tensor(2**40 + 2)):
        np.testing.assert_array_equal(sample(adopt(X), 5, seed=seed), sample(jnp.asarray(X), 5, seed=seed))
    with pytest.raises(TypeError, match="seed"):
        sample(adopt(X), 5, seed=np.array([0, 1], np.uint32))
