"""The private operator that runs any routine on tensors, without derivatives."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from fenchel.backends.protocol import Tensor, Tensors
from fenchel.kernels.primitive import Recipe, Routine, holds_callable
from fenchel.kernels.routines import execute

_DTYPES = {"index": torch.int64, "bool": torch.bool, "int32": torch.int32}


def launch(routine: Routine, arrays: Sequence[Tensor]) -> Tensors:
    """Run a routine where its tensors live, or else by one round trip to the host."""
    device = arrays[0].device
    if device.type == "cpu":
        return tuple(_through_operator(routine, arrays, raises=True))
    outputs = _through_operator(routine, [array.cpu() for array in arrays], raises=False)
    return tuple(output.to(device) for output in outputs)


def _through_operator(routine: Routine, arrays: Sequence[Tensor], *, raises: bool) -> list[Tensor]:
    description = routine.describe()
    if holds_callable(description):
        return _on_host(routine, arrays, raises)
    outputs: list[Tensor] = _operator(_to_name(description), arrays, raises)
    return outputs


_to_name = functools.lru_cache(maxsize=256)(json.dumps)


@functools.lru_cache(maxsize=256)
def _from_name(name: str) -> Routine:
    routine: Routine = Recipe.rebuild(json.loads(name))
    return routine


def _on_host(routine: Routine, arrays: Sequence[Tensor], raises: bool) -> list[Tensor]:
    inputs = [array.numpy(force=True) for array in arrays]
    outputs = execute(routine, inputs, threads=torch.get_num_threads(), raises=raises)
    return [torch.from_numpy(output) for output in outputs]


def _shapes_only(name: str, arrays: Sequence[Tensor], raises: bool) -> list[Tensor]:
    first = arrays[0]
    results = _from_name(name).results([tuple(array.shape[1:]) for array in arrays])
    return [first.new_empty((first.shape[0], *shape), dtype=_DTYPES.get(kind)) for shape, kind in results]


_torch_library: Any = torch.library
_library = _torch_library.Library("fenchel", "DEF")
_library.define("_run(str routine, Tensor[] arrays, bool raises) -> Tensor[]")
_library.impl("_run", lambda name, arrays, raises: _on_host(_from_name(name), arrays, raises), "CPU")
_torch_library.register_fake("fenchel::_run", _shapes_only, lib=_library)
_operator = torch.ops.fenchel._run.default
