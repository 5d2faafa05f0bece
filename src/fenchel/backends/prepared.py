"""Predictions on the host that are made ready once, since preparing a call can take longer than its kernel."""

import functools
from typing import Any

import numpy as np

from fenchel.ops.operation import Shape
from fenchel.ops.registry import find
from fenchel.ops.routines import Prepared


@functools.lru_cache(maxsize=256)
def prepared(kind: Any, fields: tuple[Any, ...], shape: Shape, itemsize: int) -> Any:
    """The implementation of `Prepared(kind(*fields))` for floats of this shape and size; None if there is none."""
    routine, like = Prepared(kind(*fields)), np.broadcast_to(np.empty((), f"f{itemsize}"), shape)
    implementation = find("cpu", routine, (like,))
    return implementation and implementation(routine, like)
