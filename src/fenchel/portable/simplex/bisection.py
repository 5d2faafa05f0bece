"""Bisection of all rows at once. Its number of steps does not depend on the data."""

import math
from collections.abc import Callable
from typing import Any

from fenchel.portable.form import Tensor, numbers


def support_edge(xp: Any, scores: Tensor, scale: Any, is_supported: Callable[[Tensor], Tensor]) -> Tensor:
    """The lowest supported score, `[rows, 1]`. The test gets how far each scaled score is above a candidate."""
    ordered, classes = xp.sort(scores, axis=1, descending=True, stable=False), scores.shape[1]
    position = xp.broadcast_to(numbers(xp, 1, scores), (scores.shape[0], 1))
    for bit in reversed(range((classes - 1).bit_length())):
        trial = xp.clip(position + 2**bit, max=classes - 1)
        gap = xp.clip((scores - xp.gather(ordered, 1, trial)) * scale, min=0)
        position = xp.where(is_supported(gap), trial, position)
    return xp.gather(ordered, 1, position)


def negative_root(xp: Any, like: Tensor, reach: float, is_above: Callable[[Tensor], Tensor]) -> Tensor:
    """The point of [-reach, 0] where `is_above` turns true, for each entry of `like`."""
    root = xp.zeros_like(like)
    for step in range(1, 2 + math.ceil(math.log2(reach / xp.finfo(like.dtype).eps))):
        trial = root - reach / 2**step
        root = xp.where(is_above(trial), trial, root)
    return root
