"""The one JAX primitive that runs every routine, with its derivatives and its `vmap` rule.

A `custom_jvp` over a callback would fail `grad`, and a `custom_vjp` would fail `jvp`; a primitive
with a transpose rule passes both.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad as autodiff
from jax.interpreters import batching, mlir

from fenchel.backends.jax.launch import eagerly, on_accelerator, on_cpu, result_types
from fenchel.backends.protocol import TOO_DEEP, Tensor, Tensors
from fenchel.kernels.primitive import Routine
from fenchel.kernels.routines import HessianProduct, Solve

ad: Any = autodiff


def enter(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    is_transformed = any(isinstance(array, jax.core.Tracer) for array in arrays)
    return tuple(_bind(routine, *arrays) if is_transformed else eagerly(*arrays, routine=routine, raises=True))


def _bind(routine: Routine, *arrays: Tensor) -> list[Tensor]:
    return list(_primitive.bind(*arrays, routine=routine))


def _jvp(primals: Tensors, tangents: Tensors, *, routine: Any) -> tuple[list[Tensor], list[Tensor]]:
    arity = routine.arity
    moves = [ad.instantiate_zeros(tangent) for tangent in tangents[:arity]]
    if isinstance(routine, HessianProduct):
        if not all(isinstance(tangent, ad.Zero) for tangent in tangents[arity:]):
            raise NotImplementedError(TOO_DEEP)
        return _bind(routine, *primals), _bind(routine, *moves, *primals[arity:])
    value, *kept = _bind(Solve(routine.primitive, arity, True, routine.want_value), *primals)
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
_primitive.def_impl(eagerly)
_primitive.def_abstract_eval(result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batched
mlir.register_lowering(_primitive, mlir.lower_fun(on_accelerator, multiple_results=True))
mlir.register_lowering(_primitive, mlir.lower_fun(on_cpu, multiple_results=True), platform="cpu")
