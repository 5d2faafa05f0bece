"""Derivatives and `vmap` rules, written once for every primitive.

`torch.library.custom_op` would be shorter, but under it `torch.func.grad` raises and forward mode
silently gives zeros.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from fenchel.backends.protocol import TOO_DEEP, Tensor, Tensors
from fenchel.backends.torch.devices import HALVES
from fenchel.backends.torch.internals import (
    are_transforms_active,
    bare_apply,
    forward_transforms,
    in_forward_mode,
    is_legacy_batched,
    is_watched,
    is_zero,
    keeps_graph,
    unwrapped,
)
from fenchel.backends.torch.operator import launch
from fenchel.ops.masks import per_example
from fenchel.ops.routines import HessianProduct, Solve
from fenchel.ops.simplex import ClassLoss, LossGradient, TargetLoss

_requires_grad = operator.attrgetter("requires_grad")


class _Run(torch.autograd.Function):
    """A routine without derivatives. Subclasses add theirs and inherit the `vmap` rule."""

    @staticmethod
    def forward(*arguments: Any) -> Tensors:
        return launch(arguments[0], arguments[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        ctx.mark_non_differentiable(*output)

    @classmethod
    def call(cls, routine: Any, *arrays: Tensor) -> Tensors:
        """`apply`, without the steps that this call does not need: they take longer than a small kernel."""
        apply: Callable[..., Tensors] = cls.apply
        if not are_transforms_active():
            arrays = tuple(map(unwrapped, arrays))
            if not ((torch.is_grad_enabled() and any(map(_requires_grad, arrays))) or in_forward_mode()):
                return cls.forward(routine, *arrays)
            apply = bare_apply(cls)
        return apply(routine, *arrays)

    @classmethod
    def vmap(cls, info: Any, dims: Any, routine: Any, *arrays: Tensor) -> Any:
        mapped = [
            array.expand(info.batch_size, *array.shape) if dim is None else array.movedim(dim, 0)
            for array, dim in zip(arrays, dims[1:], strict=True)
        ]
        outputs = cls.call(routine, *(array.flatten(0, 1) for array in mapped))
        return tuple(output.unflatten(0, mapped[0].shape[:2]) for output in outputs), (0,) * len(outputs)


def _save(ctx: Any, routine: Any, *tensors: Tensor) -> None:
    ctx.routine = routine
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _per_input(ctx: Any, gradients: Sequence[Tensor]) -> Tensors:
    """Leading tensors' gradients, padded with None for the routine and the other inputs."""
    return (None, *gradients, *[None] * (len(ctx.needs_input_grad) - 1 - len(gradients)))


def is_last_plain_pass(cotangent: Tensor) -> bool:
    """Whether this backward pass frees its graph, and is neither differentiated nor batched."""
    return type(cotangent) is torch.Tensor and not (
        keeps_graph()
        or torch.is_grad_enabled()
        or in_forward_mode()
        or are_transforms_active()
        or is_legacy_batched(cotangent)
    )


def may_read_cotangent(cotangent: Tensor) -> bool:
    """Whether, in such a pass, Python may also take the cotangent's value: it is in memory, and no trace keeps it."""
    return is_last_plain_pass(cotangent) and not (is_zero(cotangent) or is_watched())


def may_have_derivative(array: Tensor) -> bool:
    return bool(array.requires_grad or in_forward_mode() or are_transforms_active())


def _refuse_nested_forward_mode() -> None:
    """torch runs a `jvp` rule with forward mode off, so an outer `jvp` would see zeros."""
    if forward_transforms() > 1:
        raise NotImplementedError("fenchel has no forward-over-forward derivatives; use torch.func.hessian")


def _is_half_loss(primitive: Any, scores: Tensor) -> bool:
    """Whether the gradient is left to the backward pass, for the reason that `LossGradient` gives."""
    return scores.dtype in HALVES and isinstance(primitive, ClassLoss | TargetLoss)


def _wide(array: Tensor) -> Tensor:
    return array.float() if array.dtype in HALVES else array


class _Conjugate(_Run):
    """The value of a `Solve`. Its other outputs are only kept for the backward pass."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        solve, *arrays = inputs
        ctx.mark_non_differentiable(*output[1:])
        ctx.input_count, ctx.output_count = len(arrays), len(output)
        _save(ctx, solve, *arrays, *output[1 : 1 + solve.arity])

    @staticmethod
    def gradient(ctx: Any, saved: Tensors) -> Tensors:
        if ctx.routine.want_gradient and not (torch.is_grad_enabled() or in_forward_mode()):
            return saved[ctx.input_count :]
        return _predict(ctx.routine.primitive, ctx.routine.arity, *saved[: ctx.input_count])[: ctx.routine.arity]

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        if cotangents[0] is None:
            return _per_input(ctx, ())
        primitive, saved = ctx.routine.primitive, ctx.saved_tensors
        if _is_half_loss(primitive, saved[0]) and not (
            torch.is_grad_enabled() or in_forward_mode() or is_legacy_batched(cotangents[0])
        ):
            return _per_input(ctx, _Run.call(LossGradient(primitive, ctx.routine.arity), *saved, cotangents[0]))
        parts = zip(_Conjugate.gradient(ctx, saved), ctx.needs_input_grad[1:], strict=False)
        # The saved gradient is as large as the scores, and ours to overwrite in a graph's last pass.
        multiply = torch.Tensor.mul_ if is_last_plain_pass(cotangents[0]) else torch.mul
        scaled = [multiply(part, per_example(cotangents[0], part)) if needed else None for part, needed in parts]
        return _per_input(ctx, scaled)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensors:
        _refuse_nested_forward_mode()
        slopes = [
            # A tangent at padding or at a forbidden score may be NaN, and is not read.
            (part * _wide(tangent).where(tangent.isfinite() | (part != 0), 0)).unsqueeze(-1).flatten(1).sum(1)
            for part, tangent in zip(_Conjugate.gradient(ctx, ctx.saved_tensors), tangents[1:], strict=False)
            if tangent is not None
        ]
        return (sum(slopes), *[None] * (ctx.output_count - 1))


class _Predict(_Run):
    """The gradient of a `Solve`, then its state."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        solve, *arrays = inputs
        ctx.mark_non_differentiable(*output[solve.arity :])
        ctx.output_count = len(output)
        product = HessianProduct(solve.primitive, solve.arity, len(arrays) - solve.arity)
        _save(ctx, product, *arrays[0 if solve.primitive.hvp_reads_scores else solve.arity :], *output)

    @staticmethod
    def product(ctx: Any, tangents: Tensors) -> Tensors:
        saved: Tensors = ctx.saved_tensors
        parts = zip(saved[-ctx.output_count :], tangents[: ctx.routine.arity], strict=False)
        filled = [torch.zeros_like(part) if tangent is None else tangent for part, tangent in parts]
        return multiplied(ctx.routine, filled, saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        absent = all(cotangent is None for cotangent in cotangents)
        return _per_input(ctx, () if absent else _Predict.product(ctx, cotangents))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensors:
        _refuse_nested_forward_mode()
        return (*_Predict.product(ctx, tangents[1:]), *[None] * (ctx.output_count - ctx.routine.arity))


class _HessianProduct(_Run):
    """Linear and symmetric in the tangents, so it is its own derivative in both modes."""

    @staticmethod
    def forward(*arguments: Any) -> Tensors:
        if any(map(is_legacy_batched, arguments[1 : 1 + arguments[0].arity])):
            raise NotImplementedError(
                "fenchel's predictions support neither vectorize=True nor is_grads_batched=True; "
                "use torch.func.jacrev, jacfwd, hessian or vmap"
            )
        return launch(arguments[0], arguments[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        _save(ctx, inputs[0], *inputs[1 + inputs[0].arity :])
        ctx.shapes = [part.shape for part in output]

    @staticmethod
    def again(ctx: Any, tangents: Tensors) -> Tensors:
        saved: Tensors = ctx.saved_tensors
        like = next(each for each in saved if each.is_floating_point())
        parts = zip(ctx.shapes, tangents, strict=False)
        filled = [like.new_zeros(shape) if tangent is None else tangent for shape, tangent in parts]
        return _HessianProduct.call(ctx.routine, *filled, *saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Tensors:
        # The zeros are never used: they wake `_Opaque` if the saved tensors' gradients are wanted.
        needed = zip(ctx.saved_tensors, ctx.needs_input_grad[1 + ctx.routine.arity :], strict=True)
        deeper = [torch.zeros_like(each) if is_needed else None for each, is_needed in needed]
        return (None, *_HessianProduct.again(ctx, cotangents), *deeper)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensors:
        if any(tangent is not None for tangent in tangents[1 + ctx.routine.arity :]):
            raise NotImplementedError(TOO_DEEP)
        return _HessianProduct.again(ctx, tangents[1:])


class _Opaque(_Run):
    """An identity whose derivative raises, so that a missing order is an error and not a zero."""

    @staticmethod
    def forward(*arguments: Any) -> Tensors:
        return (arguments[1].view_as(arguments[1]),)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> NoReturn:
        raise NotImplementedError(TOO_DEEP)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> NoReturn:
        raise NotImplementedError(TOO_DEEP)


def multiplied(routine: HessianProduct, tangents: Sequence[Tensor], saved: Sequence[Tensor]) -> Tensors:
    """A prediction's derivative, which is differentiable in the tangents alone."""
    if torch.is_grad_enabled():
        saved = [_Opaque.call(None, each)[0] if each.is_floating_point() else each for each in saved]
    return _HessianProduct.call(routine, *tangents, *saved)


def _run(routine: Any, arity: int, *arrays: Tensor) -> Tensors:
    return _Run.call(routine, *arrays)


def _conjugate(primitive: Any, arity: int, *arrays: Tensor) -> Tensors:
    # Only a guess: a gradient that turns out to be needed is computed then.
    want_gradient = torch.is_grad_enabled() and any(map(_requires_grad, arrays[:arity]))
    want_gradient = want_gradient and not (arrays[0].itemsize == 2 and _is_half_loss(primitive, arrays[0]))
    return _Conjugate.call(Solve(primitive, arity, True, want_gradient), *arrays)


def _predict(primitive: Any, arity: int, *arrays: Tensor) -> Tensors:
    return _Predict.call(Solve(primitive, arity, False, True), *arrays)


# Each takes an operation, the number of score arrays, then the scores and the context.
ENTRIES: dict[str, Callable[..., Tensors]] = {"run": _run, "conjugate": _conjugate, "predict": _predict}
