"""The PyTorch backend. See `Backend` for what each function does."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fenchel.backends.protocol import LinearLosses, Tensor, Tensors
from fenchel.backends.torch import arrays as array_api
from fenchel.backends.torch.axes import is_packed as is_packed
from fenchel.backends.torch.axes import move_axis as move_axis
from fenchel.backends.torch.class_loss import class_loss as class_loss
from fenchel.backends.torch.derivatives import ENTRIES, may_have_derivative
from fenchel.backends.torch.linear_loss import is_plain_autograd
from fenchel.backends.torch.linear_loss import layer_in_half as layer_in_half
from fenchel.backends.torch.linear_loss import linear as linear
from fenchel.backends.torch.operator import peek as peek
from fenchel.backends.torch.pieces import in_pieces as in_pieces
from fenchel.backends.torch.rows import keeps_half as keeps_half
from fenchel.backends.torch.rows import predict_rows as predict_rows
from fenchel.backends.torch.trust import has_triton
from fenchel.ops.operation import Operation, Primitive, Routine, Shape
from fenchel.ops.registry import is_native, places
from fenchel.ops.routines import Solve

NAME = "torch"
xp: Any = array_api


def are_ready(values: Sequence[Any]) -> bool:
    first = values[0]
    for value in values[1:]:
        if not isinstance(value, torch.Tensor) or value.dtype != first.dtype or value.device != first.device:
            return False
    return first.dtype in (torch.float32, torch.float64)


def is_beside(value: Any, like: Tensor) -> bool:
    return isinstance(value, torch.Tensor) and value.device == like.device and not value.dtype.is_complex


def adopt(value: Any, like: Tensor = None) -> Tensor:
    if not isinstance(value, torch.Tensor):
        # The copy admits read-only arrays and negative strides, which torch refuses.
        value = torch.as_tensor(np.array(value), device="cpu")
    return value if like is None or value.device == like.device else _moved(value, like.device)


def _moved(value: Tensor, target: torch.device) -> Tensor:
    if value.dtype == torch.float64 and target.type == "mps":
        value = value.float()
    return value.to(target, non_blocking=target.type == "cuda")


def device(array: Tensor) -> Any:
    return array.device


def batch_shape(scores: Sequence[Tensor], shape: Shape) -> Shape:
    return tuple(shape)


def kind(array: Tensor) -> str:
    if array.dtype == torch.bool:
        return "b"
    return "f" if array.dtype.is_floating_point else "c" if array.dtype.is_complex else "i"


def default_float() -> Any:
    return torch.get_default_dtype()


def index_dtype() -> Any:
    return torch.int64


def widest_float(like: Tensor) -> Any:
    return torch.float32 if like.device.type == "mps" else torch.float64


def is_compiling() -> bool:
    return torch.compiler.is_compiling()


def has_open_sizes(arrays: Sequence[Tensor]) -> bool:
    return torch.compiler.is_exporting()


def hides_float64() -> bool:
    return False


def stop_gradient(array: Tensor) -> Tensor:
    return array.detach()


def is_on_cpu(array: Tensor) -> bool:
    return bool(array.is_cpu)


def is_constant(array: Tensor) -> bool:
    return not may_have_derivative(array)


def accepts(primitive: Primitive, arrays: Sequence[Tensor]) -> bool:
    if torch.compiler.is_compiling():
        return False
    return is_native(
        places(arrays[0].is_cpu, arrays[0].is_cuda and has_triton()), Solve(primitive, 1, True, True), arrays
    )


def quiet() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()


def seed_words(seed: Any, like: Tensor) -> Tensor:
    # A tensor, since `compile` and `checkpoint` must see the draw.
    if seed is None:
        return torch.randint(2**31, (2,), device=like.device)
    seed = seed.long()
    return torch.stack([seed, seed >> 31]) & (2**31 - 1)


def run(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    return _enter("run", routine, (), [array.detach() for array in arrays])


def conjugate(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensor:
    return _enter("conjugate", primitive, scores, context)[0]


def predict(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensors:
    return _enter("predict", primitive, scores, context)[: len(scores)]


def linear_losses() -> LinearLosses | None:
    return _linear_losses if is_plain_autograd() and not torch.compiler.is_exporting() else None


def _linear_losses(routine: Routine, layer: Tensors, context: Tensors) -> Tensors:
    return _enter("linear_losses", routine, layer, context)


def _enter(entry: str, operation: Operation, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensors:
    if torch.compiler.is_compiling():
        # Imported here because it loads torch's compiler, which takes seconds.
        from fenchel.backends.torch.graph import enter_graph

        return enter_graph(entry, operation, scores, context)
    return ENTRIES[entry](operation, len(scores), *scores, *context)
