"""The JAX backend. See `Backend` for what each function does.

One JAX primitive runs every routine. A `custom_jvp` over a callback would fail `grad`, and a
`custom_vjp` would fail `jvp`; a primitive with a transpose rule passes both.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir

from fenchel.backends.protocol import Tensor, Tensors
from fenchel.kernels.primitive import Primitive, Routine
from fenchel.kernels.routines import HessianProduct, Solve, execute

xp: Any = jnp
stop_gradient: Any = jax.lax.stop_gradient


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


def widest_float(like: Tensor) -> Any:
    return jnp.result_type(float)


def quiet() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()


def seed_words(seed: Any, like: Tensor) -> Tensor:
    if seed is None:
        raise ValueError("seed must be an int or a key for JAX arrays, since JAX has no global generator; got None")
    if np.ndim(seed) == 0 and kind(adopt(seed)) == "i":
        seed = adopt(seed).astype(int)
        return jnp.stack([seed, seed >> 31]) & (2**31 - 1)
    return jax.random.randint(seed, (2,), 0, 2**31 - 1)


def run(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    return _enter(routine, [stop_gradient(array) for array in arrays])


def conjugate(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensor:
    return _enter(Solve(primitive, len(scores), False), [*scores, *context])[0]


def predict(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensors:
    return _enter(Solve(primitive, len(scores), True), [*scores, *context])[1 : 1 + len(scores)]


def _enter(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    is_transformed = any(isinstance(array, jax.core.Tracer) for array in arrays)
    return tuple(_bind(routine, *arrays) if is_transformed else _eagerly(*arrays, routine=routine, raises=True))


def _bind(routine: Routine, *arrays: Tensor) -> list[Tensor]:
    return list(_primitive.bind(*arrays, routine=routine))


def _result_types(*arrays: Tensor, routine: Routine) -> list[Any]:
    dtypes = {"real": arrays[0].dtype, "index": jnp.result_type(int), "bool": jnp.bool_, "int32": jnp.int32}
    results = routine.results([array.shape[1:] for array in arrays])
    return [jax.core.ShapedArray((arrays[0].shape[0], *shape), np.dtype(dtypes[kind])) for shape, kind in results]


def _on_host(routine: Routine, arrays: Sequence[Tensor], types: list[Any], raises: bool) -> list[Tensor]:
    outputs = execute(routine, [np.asarray(array) for array in arrays], raises=raises)
    return [output.astype(wanted.dtype, copy=False) for output, wanted in zip(outputs, types, strict=True)]


def _eagerly(*arrays: Tensor, routine: Routine, raises: bool = False) -> list[Tensor]:
    devices = arrays[0].devices() if isinstance(arrays[0], jax.Array) and arrays[0].committed else ()
    outputs = _on_host(routine, arrays, _result_types(*arrays, routine=routine), raises)
    return list(jax.device_put(outputs, next(iter(devices)) if len(devices) == 1 else None))


def _by_callback(*arrays: Tensor, routine: Routine) -> list[Tensor]:
    types = _result_types(*arrays, routine=routine)
    return list(jax.pure_callback(lambda *values: _on_host(routine, values, types, False), types, *arrays))


def _in_place(*arrays: Tensor, routine: Routine) -> list[Tensor]:
    """On the CPU, read XLA's buffers directly: `pure_callback` copies for longer than a kernel runs."""

    def fill(_: Any, buffers: Tensors, *values: Tensor) -> None:
        outputs = execute(routine, [np.asarray(value) for value in values], raises=False)
        for buffer, output in zip(buffers, outputs, strict=True):
            np.asarray(buffer)[...] = output

    return list(buffer_callback(fill, _result_types(*arrays, routine=routine))(*arrays))


def _jvp(primals: Tensors, tangents: Tensors, *, routine: Any) -> tuple[list[Tensor], list[Tensor]]:
    arity = routine.arity
    moves = [ad.instantiate_zeros(tangent) for tangent in tangents[:arity]]
    if isinstance(routine, HessianProduct):
        if not all(isinstance(tangent, ad.Zero) for tangent in tangents[arity:]):
            raise NotImplementedError(
                "fenchel differentiates predictions once, and conjugates and losses twice; this derivative is deeper"
            )
        return _bind(routine, *primals), _bind(routine, *moves, *primals[arity:])
    value, *kept = _bind(Solve(routine.primitive, arity, True), *primals)
    slope = sum(
        # A tangent at padding or at a forbidden score may be NaN, and is not read.
        (part * jnp.where(jnp.isfinite(score) | jnp.isnan(part), move, 0)).sum(tuple(range(1, part.ndim)))
        for score, part, move in zip(primals, kept, moves, strict=False)
    )
    if not routine.want_gradient:
        return [value], [slope]
    product = HessianProduct(routine.primitive, arity, len(primals) - arity)
    motion = _bind(product, *moves, *primals[0 if routine.primitive.hvp_reads_scores else arity :], *kept)
    return [value, *kept], [slope, *motion, *[ad.Zero(jax.typeof(each).to_tangent_aval()) for each in kept[arity:]]]


def _transpose(cotangents: Tensors, *arrays: Tensor, routine: Any) -> list[Tensor]:
    """Only a Hessian product is ever transposed, and it is symmetric."""
    products = _bind(routine, *map(ad.instantiate_zeros, cotangents), *arrays[routine.arity :])
    return [products[at] if ad.is_undefined_primal(array) else None for at, array in enumerate(arrays)]


def _batched(arrays: Tensors, axes: Sequence[int | None], *, routine: Routine) -> tuple[list[Tensor], list[int]]:
    """Fold the mapped axis into the batch."""
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    mapped = [
        jnp.broadcast_to(array, (size, *array.shape)) if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    ]
    rows = mapped[0].shape[1]
    outputs = _bind(routine, *[array.reshape(size * rows, *array.shape[2:]) for array in mapped])
    return [output.reshape(size, rows, *output.shape[1:]) for output in outputs], [0] * len(outputs)


_primitive: Any = JaxPrimitive("fenchel")
_primitive.multiple_results = True
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batched
mlir.register_lowering(_primitive, mlir.lower_fun(_by_callback, multiple_results=True))
mlir.register_lowering(_primitive, mlir.lower_fun(_in_place, multiple_results=True), platform="cpu")
