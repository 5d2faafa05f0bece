"""Train a chain CRF with JAX and optax: `python -m examples.jax_tagger`.

The tags of the made-up sentences change rarely and the features are noisy, so a model that learns
the transitions beats one that reads each position alone.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import fenchel as fy

TAGS, LONGEST = 4, 30
Weights = dict[str, jax.Array]


def make_sentences(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features `[count, LONGEST, TAGS]`, tags and lengths."""
    rng = np.random.default_rng(seed)
    tags = (rng.integers(TAGS, size=(count, 1)) + np.cumsum(rng.random((count, LONGEST)) < 0.15, axis=1)) % TAGS
    features = np.eye(TAGS)[tags] + rng.normal(size=(count, LONGEST, TAGS)) * 0.8
    return features, tags, rng.integers(5, LONGEST + 1, size=count)


def scores(weights: Weights, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    return features @ weights["emission"], weights["transition"]


def mean_loss(weights: Weights, features: jax.Array, tags: jax.Array, lengths: jax.Array) -> jax.Array:
    # A structure is cheap to build, and its lengths may be traced.
    return fy.Gibbs(fy.Chain(lengths)).loss(scores(weights, features), tags).mean()


def train(steps: int = 150) -> Weights:
    optimizer = optax.adam(0.1)

    @jax.jit
    def step(weights: Weights, state: optax.OptState, *batch: jax.Array) -> tuple[Weights, optax.OptState]:
        updates, state = optimizer.update(jax.grad(mean_loss)(weights, *batch), state)
        return optax.apply_updates(weights, updates), state

    weights = {"emission": jnp.zeros((TAGS, TAGS)), "transition": jnp.zeros((TAGS, TAGS))}
    state = optimizer.init(weights)
    for number in range(steps):
        weights, state = step(weights, state, *make_sentences(32, seed=number + 1))
    return weights


def main() -> None:
    features, tags, lengths = make_sentences(500, seed=0)
    is_word = np.arange(LONGEST) < lengths[:, None]
    decoded = fy.Chain(lengths).decode(scores(train(), jnp.asarray(features)))
    for name, predicted in [("each position alone", features.argmax(-1)), ("chain CRF", np.asarray(decoded))]:
        print(f"{name}: {(predicted == tags)[is_word].mean():.1%} of held-out tags")


if __name__ == "__main__":
    main()
