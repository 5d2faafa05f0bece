"""`Backend.predict_rows` and `Backend.keeps_half` for PyTorch."""

from typing import Any

import torch
from torch import Tensor as _Tensor
from torch import from_numpy, is_grad_enabled
from torch.compiler import is_compiling

from fenchel.backends.prepared import prepared
from fenchel.backends.protocol import Tensor, Tensors
from fenchel.backends.torch import devices, openmp
from fenchel.backends.torch.derivatives import ENTRIES, multiplied
from fenchel.backends.torch.internals import (
    bare_apply,
    dispatch_modes,
    in_forward_mode,
    in_memory,
    is_legacy_batched,
    is_watched,
    unwrapped,
    use_bare_backward,
    views_parameter,
)
from fenchel.backends.torch.operator import borrowed
from fenchel.backends.torch.trust import has_triton
from fenchel.ops.registry import HOST, places
from fenchel.ops.routines import HessianProduct

_ITEM_SIZES = {torch.float32: 4, torch.float64: 8}


def keeps_half(scores: Tensor, is_loss: bool) -> bool:
    if scores.dtype not in devices.HALVES or not scores.ndim:
        return False
    if is_compiling():
        return bool(scores.is_cuda or (is_loss and scores.is_cpu))
    candidates = places(scores.is_cpu, scores.is_cuda and has_triton())
    return "gpu" in candidates or (is_loss and candidates is HOST and scores.numel() > devices.PIECE)


def predict_rows(kind: Any, fields: tuple[Any, ...], scores: Tensor) -> Tensor | None:
    # The quick view for NumPy would keep FSDP from freeing a parameter.
    if is_compiling() or type(scores) is not _Tensor or views_parameter(scores):
        return None
    shape, size = scores.shape, _ITEM_SIZES.get(scores.dtype)
    if scores.dtype is torch.bfloat16 and shape and shape[-1] and places(scores.is_cpu) is HOST and not is_watched():
        large = prepared(kind, fields, shape, 2)
        # The anchor stands for the scores in the graph, without keeping their memory or minding later changes.
        return large and _apply_large(unwrapped(scores), large, scores.narrow(-1, 0, 0).clone())
    if not (size or keeps_half(scores, False)) or not shape or not shape[-1]:
        return None
    if size and places(scores.is_cpu) is HOST and not is_watched() and (ready := prepared(kind, fields, shape, size)):
        if not ready.is_small:
            return _apply_large(unwrapped(scores), ready, None)
        if scores.requires_grad and is_grad_enabled():
            return _apply(unwrapped(scores), ready)
        return from_numpy(ready.predict(unwrapped(scores).numpy(force=True)))
    if len(shape) == 2:
        return ENTRIES["predict"](kind(*fields), 1, scores)[0]
    return ENTRIES["predict"](kind(*fields), 1, scores.reshape(-1, shape[-1]))[0].reshape(shape)


class _SmallPrediction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, small: Any) -> Tensor:
        array = small.predict(scores.numpy(force=scores.is_neg()))
        # A copy of our own takes less time than unpacking the saved tensor.
        prediction, ctx.kept = from_numpy(array), (small, array.copy())
        ctx.save_for_backward(prediction)
        return prediction

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        (small, array), (tangent,) = ctx.kept, cotangents
        if type(tangent) is _Tensor and not (is_grad_enabled() or dispatch_modes() or in_forward_mode()):
            try:
                return from_numpy(small.multiply(array, tangent.numpy())), None
            except RuntimeError:
                pass  # A batched tangent has no memory of its own.
        return _traced_product(small, ctx.saved_tensors[0], tangent), None


def _numbers(tensor: Tensor) -> Any:
    """NumPy has no bfloat16, and holds its bits as integers."""
    if tensor.dtype is torch.bfloat16:
        return borrowed(in_memory(tensor).contiguous().view(torch.float16)).view("i2")
    return borrowed(tensor.contiguous())


def _tensor(array: Any) -> Tensor:
    return from_numpy(array).view(torch.bfloat16) if array.itemsize == 2 else from_numpy(array)


class _LargePrediction(torch.autograd.Function):
    """In bfloat16, which comes with an anchor, the results are those of converting the whole array to float32."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, large: Any, anchor: Tensor | None) -> Tensor:
        array, wide = large.predict(_numbers(scores), (torch.get_num_threads(), openmp.team))
        prediction, ctx.large = _tensor(array), large
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(prediction if anchor is None else from_numpy(wide), anchor)
        return prediction

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        (wide, anchor), large, (tangent,) = ctx.saved_tensors, ctx.large, cotangents
        if tangent is None:
            return None, None, None
        if type(tangent) is _Tensor and not (is_grad_enabled() or is_watched() or is_legacy_batched(tangent)):
            arrays = wide.numpy(force=True), _numbers(tangent)
            return _tensor(large.multiply(*arrays, (torch.get_num_threads(), openmp.team))), None, None
        # The empty sum ties the prediction to the scores, so that a deeper derivative raises.
        wide = wide if anchor is None else wide + anchor.sum()
        return _traced_product(large, wide, tangent.to(wide.dtype)).to(tangent.dtype), None, None


def _traced_product(ready: Any, prediction: Tensor, tangent: Tensor) -> Tensor:
    """The general way, which transforms and deeper derivatives can follow."""
    product = HessianProduct(ready.op.primitive, 1, 0)
    (motion,) = multiplied(product, [tangent.reshape(ready.flat)], [prediction.reshape(ready.flat)])
    return motion.reshape(tangent.shape)


_apply, _apply_large = bare_apply(_SmallPrediction), bare_apply(_LargePrediction)
use_bare_backward(_SmallPrediction)
use_bare_backward(_LargePrediction)
