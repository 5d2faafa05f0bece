"""The CRF layer's loss and decoding in plain eager code on the host.

The general way joins the parameters in a table, spreads that over the batch and reduces the losses. Those tensor
operations and their backward passes take longer than the kernel.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from fenchel.backends.batch import WHOLE
from fenchel.backends.protocol import Tensor, Tensors
from fenchel.backends.torch.derivatives import ENTRIES, may_read_cotangent
from fenchel.backends.torch.internals import bare_apply, in_forward_mode, unwrapped, use_bare_backward
from fenchel.backends.torch.operator import PLAIN, borrowed, is_readable, run_on_host
from fenchel.ops.crf import END, START, CrfDecode, CrfLoss
from fenchel.ops.masks import per_example
from fenchel.ops.operation import Array
from fenchel.ops.routines import Solve

_INTEGERS = (torch.bool, torch.int64, torch.int32, torch.uint8)
_NO_GRADIENTS = (None,) * 5


def is_direct(scores: Tensors, allowed: Tensor | None, mask: Any, *tags: Any) -> bool:
    """Whether the arguments need no conversion. The scores are emissions, transitions, start and end scores."""
    emissions = scores[0]
    if not is_readable(emissions) or in_forward_mode() or emissions.ndim != 3:
        return False
    (rows, length, count), dtype = emissions.shape, emissions.dtype
    if not (length and 0 < rows * count * count <= WHOLE and dtype in (torch.float32, torch.float64)):
        return False
    for each, shape in zip(scores[1:], ((count, count), (count,), (count,)), strict=True):
        if not (type(each) in PLAIN and each.is_cpu and each.dtype == dtype and each.shape == shape):
            return False
    for each in tags if mask is None else (mask, *tags):
        if not (type(each) in PLAIN and each.is_cpu and each.dtype in _INTEGERS and each.shape == (rows, length)):
            return False
    is_partial = bool(tags) and tags[0].dtype == torch.bool
    return not is_partial and (allowed is None or (type(allowed) in PLAIN and allowed.is_cpu))


def direct_paths(scores: Tensors, allowed: Tensor | None, mask: Tensor | None) -> Tensor:
    arrays = _arrays([unwrapped(each) for each in scores], allowed, mask)
    return torch.from_numpy(run_on_host(CrfDecode(), arrays[:3])[0])


def direct_loss(
    scheme: str | None, share: float | None, scores: Tensors, allowed: Tensor | None, mask: Tensor | None, tags: Tensor
) -> Tensor:
    """The sum of the losses times `share`; or without one, each example's."""
    want_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in scores)
    return _apply(*map(unwrapped, scores), allowed, mask, tags, _routine(scheme, want_gradient), share)


@cache
def _routine(scheme: str | None, want_gradient: bool) -> Solve:
    return Solve(CrfLoss(scheme), 2, True, want_gradient)


def _arrays(scores: Sequence[Tensor], allowed: Tensor | None, mask: Tensor | None) -> list[Array]:
    """The emissions, the one table, the mask, and with constraints what they forbid."""
    emissions, transitions, start, end = scores
    emissions = borrowed(emissions)
    table = torch.vstack((transitions, start, end)).numpy(force=True)[None]
    arrays = [emissions, table, np.ones(emissions.shape[:2], bool) if mask is None else unwrapped(mask).numpy()]
    if allowed is not None:
        arrays.append(np.logical_not(unwrapped(allowed).numpy())[None])
        table[arrays[-1]] = -np.inf
    return arrays


class _DirectLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *scores, allowed, mask, tags, solve, share = arguments
        arrays = _arrays(scores, allowed, mask)
        emissions, table, kept, *forbidden = arrays
        # A table that all examples share gets the sum of their gradients.
        tables = table.repeat(len(kept), 0) if share is None and solve.want_gradient else table
        losses, *gradient = run_on_host(solve, (emissions, tables, kept, unwrapped(tags).numpy(), *forbidden))
        if gradient:
            # One small table is not worth a tensor. Where finite masks were softened, each example had its own.
            ctx.pooled = None if share is None else _pooled(gradient.pop())
            ctx.save_for_backward(scores[0], mask, tags, *map(torch.from_numpy, gradient))
            # The parameters and the buffer may change before the backward pass, so their values are kept apart.
            ctx.parameters, ctx.table, ctx.forbidden = scores[1:], table, forbidden
            ctx.primitive, ctx.share = solve.primitive, share
        total = losses if share is None else np.array(sum(losses.tolist()) * share, losses.dtype)
        return torch.from_numpy(total)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        (emissions, mask, tags, unary, *tables), pooled, (cotangent,) = ctx.saved_tensors, ctx.pooled, cotangents
        is_last = may_read_cotangent(cotangent)
        if is_last and pooled is not None:
            # `item` and a tensor's slices take several times as long.
            if (factor := cotangent.tolist() * ctx.share) != 1:
                unary.mul_(factor)
                torch.from_numpy(pooled).mul_(factor)
            for forbidden in ctx.forbidden:
                pooled[forbidden[0]] = 0
            return unary, *map(torch.from_numpy, (pooled[:START], pooled[START], pooled[END])), *_NO_GRADIENTS
        table = tables[0] if pooled is None else torch.from_numpy(pooled)[None]
        if not is_last and (torch.is_grad_enabled() or in_forward_mode()):
            unary, table = _differentiable_gradient(ctx, emissions, mask, tags)
        factors = per_example(cotangent, table) if ctx.share is None else cotangent * ctx.share
        unary, table = unary.mul_(factors) if is_last else unary * factors, (table * factors).sum(0)
        for forbidden in ctx.forbidden:
            table = table.masked_fill(torch.from_numpy(forbidden[0]), 0)
        return unary, table[:START], table[START], table[END], *_NO_GRADIENTS


def _pooled(tables: Array) -> Array:
    total: Array = tables[0] if len(tables) == 1 else tables.sum(0, np.float64).astype(tables.dtype)
    return total


def _differentiable_gradient(ctx: Any, emissions: Tensor, mask: Tensor | None, tags: Tensor) -> Tensors:
    table, forbidden = torch.vstack(ctx.parameters)[None], [torch.from_numpy(each) for each in ctx.forbidden]
    table.detach().copy_(torch.from_numpy(ctx.table))
    table = table.masked_fill(forbidden[0], -torch.inf) if forbidden else table
    table, *forbidden = (each.expand(len(emissions), -1, -1) for each in (table, *forbidden))
    mask = torch.ones_like(tags, dtype=torch.bool) if mask is None else mask
    return ENTRIES["predict"](ctx.primitive, 2, emissions, table, mask, tags, *forbidden)[:2]


_apply = bare_apply(_DirectLoss)
use_bare_backward(_DirectLoss)
