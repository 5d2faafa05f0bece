"""The NumPy backend. See `Backend` for what each function does."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from fenchel.backends.linear_loss import spread_losses
from fenchel.backends.pieces import in_turn
from fenchel.backends.prepared import prepared
from fenchel.backends.protocol import LinearLosses, PieceFunction, Tensor, Tensors
from fenchel.cpu.driver import execute
from fenchel.ops.linear_loss import LinearLoss, Predictions
from fenchel.ops.operation import Operation, Primitive, Routine, Shape
from fenchel.ops.registry import HOST, find, is_native
from fenchel.ops.routines import Solve

NAME = "numpy"
xp: Any = np

_COMPUTED = (np.dtype(np.float32), np.dtype(np.float64))
_NARROW = (np.dtype(np.float16), np.dtype(np.float32))


def are_ready(values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is not np.ndarray or value.dtype not in _COMPUTED or value.dtype != values[0].dtype:
            return False
    return True


def is_beside(value: Any, like: Tensor) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def adopt(value: Any, like: Tensor = None) -> Tensor:
    return np.asarray(value)


def device(array: Tensor) -> Any:
    return None


def batch_shape(scores: Sequence[Tensor], shape: Shape) -> Shape:
    return tuple(shape)


def kind(array: Tensor) -> str:
    return "i" if array.dtype.kind == "u" else str(array.dtype.kind)


def default_float() -> Any:
    return np.float64


def index_dtype() -> Any:
    return np.int64


def widest_float(like: Tensor) -> Any:
    return np.float64


def is_compiling() -> bool:
    return False


def has_open_sizes(arrays: Sequence[Tensor]) -> bool:
    return False


def hides_float64() -> bool:
    return False


def peek(array: Tensor) -> Any:
    return array


def is_on_cpu(array: Tensor) -> bool:
    return True


def in_pieces(function: PieceFunction, shared: Tensors, rows: Tensors, size: int) -> Tensors:
    return in_turn(np, function, shared, rows, size)


def stop_gradient(array: Tensor) -> Tensor:
    return array


def is_constant(array: Tensor) -> bool:
    return True


def is_packed(array: Tensor) -> bool:
    return bool(array.flags.c_contiguous)


def accepts(primitive: Primitive, arrays: Sequence[Tensor]) -> bool:
    return is_native(HOST, primitive, arrays)


def keeps_half(scores: Any, is_loss: bool) -> bool:
    return False


def layer_in_half(inputs: Any, weight: Any) -> Tensors | None:
    if type(inputs) is type(weight) is np.ndarray and weight.dtype == np.float16 and inputs.dtype in _NARROW:
        return inputs.astype(np.float32, copy=False), weight
    return None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return inputs @ weight.T + bias


def linear_losses() -> LinearLosses | None:
    return _linear_losses


def _linear_losses(routine: LinearLoss, layer: Tensors, context: Tensors) -> Tensors:
    routine = dataclasses.replace(routine, half="float16" if layer[1].dtype == np.float16 else None)
    losses, *kept = [each[0] for each in execute(routine, [each[None] for each in (*layer, context[0])])]
    return (losses, *[spread_losses(np, Predictions(*kept), layer, each)[0] for each in context[1:]])


def move_axis(array: Tensor, source: int, destination: int) -> Tensor:
    return np.moveaxis(array, source, destination)


def quiet() -> AbstractContextManager[Any]:
    return np.errstate(all="ignore")


def seed_words(seed: Any, like: Tensor) -> Tensor:
    if seed is None:
        return np.random.default_rng().integers(2**31, size=2)
    return (np.asarray(seed).astype(np.int64) >> np.array([0, 31])) & (2**31 - 1)


def run(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    return tuple(execute(routine, arrays))


def in_place(operation: Operation) -> Callable[..., None]:
    """An operation of a solver, as a function of that solver's arrays."""
    function: Callable[..., None] = find("cpu", operation)(operation).run
    return function


def conjugate(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensor:
    return execute(Solve(primitive, len(scores), True, False), [*scores, *context])[0]


def predict(primitive: Primitive, scores: Sequence[Tensor], context: Sequence[Tensor]) -> Tensors:
    return tuple(execute(Solve(primitive, len(scores), False, True), [*scores, *context])[: len(scores)])


def predict_rows(kind: Any, fields: tuple[Any, ...], scores: Any) -> Tensor | None:
    if not (are_ready((scores,)) and scores.ndim and scores.shape[-1]):
        return None
    if ready := prepared(kind, fields, scores.shape, scores.itemsize):
        return ready.predict(scores) if ready.is_small else ready.predict(scores, None)[0]
    return predict(kind(*fields), (scores.reshape(-1, scores.shape[-1]),), ())[0].reshape(scores.shape)


def class_loss(scores: Any, target: Any, alpha: float, ignore_index: int, reduction: str) -> Tensor | None:
    return None
