"""Running any routine on tensors, without derivatives: by the implementation that the registry picks."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from fenchel.backends.protocol import Tensor, Tensors
from fenchel.backends.torch import openmp, trust
from fenchel.backends.torch.devices import HALVES, blank_results, on_device, widened_in_pieces
from fenchel.backends.torch.internals import (
    are_transforms_active,
    dispatch_modes,
    function_modes,
    in_memory,
    is_jit_tracing,
    is_zero,
    unwrapped,
)
from fenchel.cpu.driver import execute
from fenchel.ops.operation import Array, Operation, Routine, holds_callable
from fenchel.ops.registry import HOST, PORTABLE, Choice, choose, places

PLAIN = frozenset([torch.Tensor, torch.nn.Parameter])
_notes: list[list[str]] = []


@contextlib.contextmanager
def noting_places() -> Iterator[list[str]]:
    """The place that runs each call on a device meanwhile, from any thread: a card's backward pass has its own."""
    used: list[str] = []
    _notes.append(used)
    try:
        yield used
    finally:
        _notes.pop()


def launch(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    """Run a routine where its tensors live, or else by one round trip to the host."""
    first = arrays[0]
    candidates = places(first.is_cpu, first.is_cuda and trust.has_triton())
    is_plain = PLAIN.issuperset(map(type, arrays))
    # The operator's dispatch costs more than a small kernel.
    if candidates is HOST and is_plain and not _is_recorded():
        return _on_host(routine, arrays, True)
    if is_jit_tracing() and torch.onnx.is_in_onnx_export():
        raise NotImplementedError("fenchel exports to ONNX only with dynamo=True, the default of torch.onnx.export")
    choice = choose(candidates, routine, arrays)
    # A trace would miss a Triton kernel or a call to NumPy, and would unroll a form's loop anew for each length.
    is_missed = not choice if first.is_meta else _is_recorded() and not (choice and choice.place == "portable")
    if (is_missed or not is_plain) and not holds_callable(description := routine.describe()):
        return tuple((_staying if choice else _travelling)(_to_name(description), arrays))
    return _launch_chosen(choice, candidates, routine, arrays)


def _launch_chosen(choice: Choice | None, candidates: Any, routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    outputs = None
    if choice and choice.place == "gpu" and (outputs := trust.attempt(choice, routine, arrays)) is None:
        choice = choose(PORTABLE, routine, arrays)
    for used in _notes:
        used.append(choice.place if choice else "cpu")
    if outputs is not None:
        return outputs
    if choice:
        return on_device(choice, routine, arrays)
    return _on_host(routine, arrays, candidates is HOST)


def _is_recorded() -> bool:
    """Whether something watches the tensor operations, and would miss a call to NumPy."""
    return bool(dispatch_modes() or function_modes() or is_jit_tracing())


def is_readable(array: Tensor) -> bool:
    """Whether Python may branch on its values: no device would be waited for, and no trace would keep the branch."""
    if torch.compiler.is_compiling() or _is_recorded() or are_transforms_active():
        return False
    return type(array) in PLAIN and places(array.is_cpu) is HOST


def peek(array: Tensor) -> Any:
    return borrowed(unwrapped(array)) if is_readable(array) else None


def borrowed(array: Tensor) -> Any:
    """A NumPy view. `numpy()` would fix the storage's size for good, and FSDP frees a parameter's between calls."""
    if array.is_cpu and array.is_floating_point():
        return from_dlpack(to_dlpack(in_memory(array) if is_zero(array) or array.is_neg() else array)).numpy()
    return array.numpy(force=True)


def run_on_host(routine: Routine, arrays: Sequence[Array]) -> Sequence[Array]:
    return execute(routine, arrays, threads=(torch.get_num_threads(), openmp.team))


def _on_host(routine: Routine, arrays: Sequence[Tensor], raises: bool) -> Tensors:
    threads, first = (torch.get_num_threads(), openmp.team), arrays[0]
    if first.dtype in HALVES:
        return widened_in_pieces(lambda wide: _on_host(routine, wide, raises), routine, arrays)
    outputs = execute(routine, tuple(map(borrowed, arrays)), threads=threads, raises=raises)
    tensors = tuple(map(torch.from_numpy, outputs))
    return tensors if first.is_cpu else tuple([tensor.to(first.device) for tensor in tensors])


_to_name = functools.lru_cache(maxsize=256)(json.dumps)


@functools.lru_cache(maxsize=256)
def _from_name(name: str) -> Routine:
    routine: Routine = Operation.rebuild(json.loads(name))
    return routine


def _run(name: str, arrays: Sequence[Tensor]) -> list[Tensor]:
    routine, candidates = _from_name(name), places(arrays[0].is_cpu, arrays[0].is_cuda and trust.has_triton())
    return list(_launch_chosen(choose(candidates, routine, arrays), candidates, routine, arrays))


def _shapes_only(name: str, arrays: Sequence[Tensor]) -> list[Tensor]:
    return blank_results(_from_name(name), arrays)


def _define(name: str, *tags: Any) -> Any:
    _library.define(f"{name}(str routine, Tensor[] arrays) -> Tensor[]", tags=tags)
    _library.impl(name, _run, "CompositeExplicitAutograd")
    _torch_library.register_fake(f"fenchel::{name}", _shapes_only, lib=_library)
    return getattr(torch.ops.fenchel, name).default


_torch_library: Any = torch.library
_library = _torch_library.Library("fenchel", "DEF")
# The same operator twice, since a CUDA graph can hold a portable form but not a round trip.
_travelling = _define("_run", torch.Tag.cudagraph_unsafe)
_staying = _define("_run_on_device")
