"""The JAX backend. See `Backend` for what each function does."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fenchel.backends.jax.internals import Tracer
from fenchel.backends.jax.namespace import NUMPY
from fenchel.backends.jax.pieces import in_pieces as in_pieces
from fenchel.backends.jax.primitive import enter
from fenchel.backends.jax.sharding import batch_shape as batch_shape
from fenchel.backends.protocol import LinearLosses, Tensor, Tensors
from fenchel.ops.operation import Primitive, Routine
from fenchel.ops.registry import HOST, places
from fenchel.ops.routines import Solve
from fenchel.ops.sizes import is_fixed

NAME = "jax"
xp: Any = NUMPY
stop_gradient: Any = jax.lax.stop_gradient


def are_ready(values: Sequence[Any]) -> bool:
    dtypes = {value.dtype if isinstance(value, jax.Array) else None for value in values}
    return dtypes in ({np.dtype(np.float32)}, {np.dtype(np.float64)})


def is_beside(value: Any, like: Tensor) -> bool:
    return isinstance(value, jax.Array) and kind(value) != "other"


def adopt(value: Any, like: Tensor = None) -> Tensor:
    if isinstance(value, jax.Array):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "iu":
        # Without 64-bit mode a huge label would wrap around, perhaps to a valid one.
        limits = np.iinfo(jnp.result_type(int))
        array = array.clip(limits.min if array.dtype.kind == "i" else 0, min(limits.max, np.iinfo(array.dtype).max))
    return jnp.asarray(array)


def device(array: Tensor) -> Any:
    return None


def kind(array: Tensor) -> str:
    kinds = [("b", jnp.bool_), ("i", jnp.integer), ("f", jnp.floating)]
    return next((name for name, family in kinds if jnp.issubdtype(array.dtype, family)), "other")


def default_float() -> Any:
    return jnp.result_type(float)


def index_dtype() -> Any:
    return jnp.result_type(int)


def widest_float(like: Tensor) -> Any:
    return jnp.result_type(float)


def is_compiling() -> bool:
    return False


def has_open_sizes(arrays: Sequence[Tensor]) -> bool:
    return not is_fixed(*[size for array in arrays for size in array.shape])


def hides_float64() -> bool:
    return jnp.result_type(float) != np.float64 and places(jax.default_backend() == "cpu") is HOST


def peek(array: Tensor) -> Any:
    if isinstance(array, Tracer) or not array.is_fully_addressable:
        return None
    return np.asarray(array) if next(iter(array.devices())).platform == "cpu" else None


def is_on_cpu(array: Tensor) -> bool:
    # A traced array has no device.
    return bool(jax.default_backend() == "cpu")


def is_constant(array: Tensor) -> bool:
    return not isinstance(array, Tracer)


def is_packed(array: Tensor) -> bool:
    return False


def accepts(primitive: Primitive, arrays: Sequence[Tensor]) -> bool:
    return False


def keeps_half(scores: Any, is_loss: bool) -> bool:
    return False


def layer_in_half(inputs: Any, weight: Any) -> Tensors | None:
    return None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return inputs @ weight.T + bias


def linear_losses() -> LinearLosses | None:
    return None


def move_axis(array: Tensor, source: int, destination: int) -> Tensor:
    return jnp.moveaxis(array, source, destination)


def quiet() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()


def seed_words(seed: Any, like: Tensor) -> Tensor:
    if seed is None:
        raise ValueError("seed must be an int or a key for JAX arrays, since JAX has no global generator; got None")
    if seed.ndim == 0 and kind(seed) == "i":
        seed = seed.astype(int)
        return jnp.stack([seed, seed >> 31]) & (2**31 - 1)
    return jax.random.randint(seed, (2,), 0, 2**31 - 1)


def run(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    return enter(routine, [stop_gradient(array) for array in arrays])


def conjugate(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensor:
    return enter(Solve(primitive, len(scores), True, False), [*scores, *context])[0]


def predict(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensors:
    return enter(Solve(primitive, len(scores), False, True), [*scores, *context])[: len(scores)]


def predict_rows(kind: Any, fields: tuple[Any, ...], scores: Any) -> Tensor | None:
    # Only a batch keeps the split over devices.
    return None


def class_loss(scores: Any, target: Any, alpha: float, ignore_index: int, reduction: str) -> Tensor | None:
    return None
