"""`Backend.class_loss` for PyTorch, in plain eager code on the host.

The general way's batch, its reduction and their backward passes take as long as the kernel does on a million scores.
"""

from typing import Any

import numpy as np
import torch

from fenchel.backends.protocol import Tensor, Tensors
from fenchel.backends.torch.derivatives import ENTRIES, may_read_cotangent
from fenchel.backends.torch.internals import bare_apply, in_forward_mode, unwrapped, use_bare_backward
from fenchel.backends.torch.operator import borrowed, is_readable, run_on_host
from fenchel.ops.masks import per_example
from fenchel.ops.routines import Solve
from fenchel.ops.simplex import ClassLoss, Entmax


def class_loss(scores: Tensor, target: Any, alpha: float, ignore_index: int, reduction: str) -> Tensor | None:
    if not is_readable(scores) or in_forward_mode() or scores.dtype not in (torch.float32, torch.float64):
        return None
    if not (type(target) is torch.Tensor and target.is_cpu and target.dtype == torch.int64):
        return None
    if scores.ndim != 2 or target.shape != scores.shape[:1] or not scores.numel():
        return None
    want_gradient = scores.requires_grad and torch.is_grad_enabled()
    solve = Solve(ClassLoss(Entmax(alpha, 1.0), ignore_index), 1, True, want_gradient)
    return _apply(unwrapped(scores), unwrapped(target), solve, reduction)


class _ReducedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, target: Tensor, solve: Any, reduction: str) -> Tensor:
        labels = target.numpy(force=True)
        losses, *gradient = run_on_host(solve, (borrowed(scores), labels))
        ctx.save_for_backward(scores, target, *map(torch.from_numpy, gradient))
        ctx.set_materialize_grads(False)
        ctx.primitive = solve.primitive
        kept = int(np.count_nonzero(labels != solve.primitive.ignore_index))
        ctx.divisor = max(kept, 1) if reduction == "mean" else 1
        if reduction == "none":
            return torch.from_numpy(losses)
        # In the general way's order, so that both round alike.
        return torch.from_numpy(losses).div_(ctx.divisor).sum()

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        (scores, target, gradient), (cotangent,) = ctx.saved_tensors, cotangents
        if cotangent is None:
            return None, None, None, None
        is_last = may_read_cotangent(cotangent)
        if is_last and not cotangent.ndim:
            factor = cotangent.tolist() / ctx.divisor
            return gradient if factor == 1 else gradient.mul_(factor), None, None, None
        if torch.is_grad_enabled() or in_forward_mode():
            gradient = ENTRIES["predict"](ctx.primitive, 1, scores, target)[0]
        factors = per_example(cotangent, gradient) if cotangent.ndim else cotangent / ctx.divisor
        return gradient.mul_(factors) if is_last else gradient * factors, None, None, None


_apply = bare_apply(_ReducedLoss)
use_bare_backward(_ReducedLoss)
