"""One call's `v`, laid out in rows and bound to its coupling."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from fenchel.backends.batch import Batch
from fenchel.backends.protocol import Tensor, Tensors
from fenchel.backends.select import as_floats, framework_of


@dataclass(frozen=True)
class Energy:
    """Φ(v, p) = ⟨linear, p⟩ + interaction(p) for points `[rows, k]`.

    The batch's first scores are that linear part, where `-inf` forbids; the others are the rest of `v`.
    """

    batch: Batch
    interaction: Callable[[Tensor], Tensor]


def members(v: Any) -> list[Any]:
    return list(v) if isinstance(v, tuple) else [v]


def scores_among(v: Any) -> list[int]:
    """The members of a user's `v` that are computed with as floats: not its masks, indices and numbers."""
    return [
        index
        for index, part in enumerate(members(v))
        if part is v or (part.is_floating_point() if torch.is_tensor(part) else getattr(part, "ndim", 0) > 0)
    ]


def with_members(v: Any, changed: dict[int, Any]) -> Any:
    """`v` with some members replaced. A named tuple stays one."""
    parts = [changed.get(index, part) for index, part in enumerate(members(v))]
    return parts[0] if not isinstance(v, tuple) else v._make(parts) if hasattr(v, "_make") else tuple(parts)


def as_tensors(named: dict[str, Any]) -> tuple[Tensors, Any]:
    """The values as tensors in the dtype to compute in, and the dtype that predictions return in."""
    for name, value in named.items():
        if framework_of(value) == "jax":
            raise TypeError(f"{name} is a jax array, but fenchel.energy works on torch tensors")
    _, arrays, dtype = as_floats(named)
    if framework_of(arrays[0]) == "numpy":
        arrays, dtype = tuple(torch.tensor(array.copy()) for array in arrays), getattr(torch, dtype.name)
    return tuple(_differentiable(array) for array in arrays), dtype


def _differentiable(tensor: Tensor) -> Tensor:
    """The solver takes gradients even for a caller in inference mode."""
    return tensor.clone() if tensor.is_inference() else tensor


@contextmanager
def solver_modes() -> Iterator[None]:
    """Leave autocast, whose rounding no solver could converge under, and turn inference mode into `no_grad`."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        for device in ("cpu", "cuda", "mps", "xpu"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


def flatten(v: Any, layout: dict[str, str]) -> Batch:
    """The batch of a built-in coupling's `v`, given each member's name and a letter for each of its own axes."""
    shapes = ", ".join(f"{name} [..., {', '.join(axes)}]" for name, axes in layout.items())
    if len(layout) > 1 and not (isinstance(v, tuple | list) and len(v) == len(layout)):
        found = f"{len(v)} members" if isinstance(v, tuple | list) else type(v).__name__
        raise TypeError(f"v must be a tuple ({shapes}), got {found}")
    if len(layout) == 1 and isinstance(v, tuple) and any(map(torch.is_tensor, v)):
        raise TypeError(f"v must be one tensor, {shapes}, got a tuple")
    arrays, dtype = as_tensors(dict(zip(layout, v if len(layout) > 1 else [v], strict=True)))
    splits = [array.ndim - len(axes) for array, axes in zip(arrays, layout.values(), strict=True)]
    leading = [array.shape[:split] for array, split in zip(arrays, splits, strict=True)]
    tails = [array.shape[split:] for array, split in zip(arrays, splits, strict=True)]
    sizes = {pair for axes, tail in zip(layout.values(), tails, strict=True) for pair in zip(axes, tail, strict=False)}
    shape = _broadcast(leading)
    if min(splits) < 0 or len(sizes) != len(dict(sizes)) or shape is None:
        found = " and ".join(str(tuple(array.shape)) for array in arrays)
        raise ValueError(f"v must hold {shapes}, with batch axes that broadcast, got {found}")
    if len(set(leading)) > 1:
        arrays = tuple(array.expand(*shape, *tail) for array, tail in zip(arrays, tails, strict=True))
    return Batch.of(arrays, shape, dtype)


def _broadcast(shapes: list[torch.Size]) -> tuple[int, ...] | None:
    try:
        return tuple(shapes[0] if len(set(shapes)) == 1 else torch.broadcast_shapes(*shapes))  # type: ignore[no-untyped-call]
    except RuntimeError:
        return None


def bind_callable(coupling: Callable[..., Tensor], size: int, v: Any) -> Energy:
    """A user's coupling sees `v` and p in the caller's batch shape. Masks, indices and numbers in `v` stay."""
    if isinstance(v, list) and any(map(torch.is_tensor, v)):
        v = tuple(v)
    parts, floating = members(v), scores_among(v)
    if not floating:
        raise TypeError("v must be a tensor, or a tuple with a floating tensor in it")
    arrays, dtype = as_tensors({"v" if parts[index] is v else f"v[{index}]": parts[index] for index in floating})
    tensors = {index: _differentiable(part) for index, part in enumerate(parts) if torch.is_tensor(part)}
    v = with_members(v, tensors | dict(zip(floating, arrays, strict=True)))
    shape = _batch_shape(lambda point: coupling(v, point), arrays, size)
    rows = math.prod(shape)
    batch = Batch((arrays[0].new_zeros(()).expand(rows, size),), (), shape, dtype)
    return Energy(batch, lambda point: coupling(v, point.reshape(*shape, size)).reshape(rows).to(point.dtype))


@torch.no_grad()
def _batch_shape(energy: Callable[[Tensor], Tensor], arrays: Tensors, size: int) -> tuple[int, ...]:
    """The leading axes for which the coupling maps points `[..., size]` to energies `[...]`.

    They are all but the last axis of the member with the fewest, unless the coupling says otherwise:
    `v` may hold a matrix for each example, or something that all examples share.
    """
    likely = sorted((tuple(array.shape[:-1]) for array in arrays), key=len)
    others = sorted((tuple(array.shape[:end]) for array in arrays for end in range(1, array.ndim - 1)), key=len)
    failures: list[Exception] = []
    for shape in dict.fromkeys(likely + others):
        try:
            output = energy(arrays[0].new_full((*shape, size), 1 / size))
        except (RuntimeError, IndexError, ValueError) as error:
            error.add_note(f"raised by the coupling for p of shape {(*shape, size)}; is size={size} right?")
            failures.append(error)
            continue
        if not (torch.is_tensor(output) and output.is_floating_point()):
            found = output.dtype if torch.is_tensor(output) else type(output).__name__
            raise TypeError(f"coupling must return a floating tensor, got {found}")
        if output.shape == shape:
            return shape
        failures.append(
            ValueError(
                f"coupling must return one energy per example, of shape {shape} for p of shape {(*shape, size)}, "
                f"got shape {tuple(output.shape)}"
            )
        )
    raise failures[0]
