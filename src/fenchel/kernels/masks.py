"""Finite masks, such as `finfo.min`, that no output avoids.

Such a mask enters every running sum, and its rounding drowns the other scores. A mask that is only
just low enough gives the same best output and the same distribution, and drowns nothing.
"""

from collections.abc import Callable

import numpy as np

from fenchel.kernels.primitive import Array

# Above this, float64 still resolves a millionth.
_DROWNING = -1e10
# A weight of exp(-this) underflows.
_NEGLIGIBLE_NATS = 800


def softened(scores: Array, live: Callable[[], Array | bool], strength: float) -> Array:
    """The scores with each example's mask raised, or the same array if there is none.

    A mask is the lowest finite score where `live()` holds, if it lies far below all others. An output
    has at most as many parts as the sum of an example's axes.
    """
    is_low = scores < _DROWNING
    if not (is_low.any() and (scores[is_low] > -np.inf).any()):
        return scores
    axes, counts = tuple(range(1, scores.ndim)), np.isfinite(scores) & live()
    mask = np.where(counts, scores, 0).min(axis=axes, keepdims=True)
    is_mask = counts & (scores == mask)
    largest = np.abs(np.where(counts & ~is_mask, scores, 0)).max(axis=axes, keepdims=True)
    # More than two outputs can differ by in all their other parts.
    gap = sum(scores.shape[1:]) * (3 * largest + _NEGLIGIBLE_NATS * float(strength))
    raised = np.where(gap > 0, -gap, -1)
    is_mask &= (mask < _DROWNING) & (mask < raised)
    return np.where(is_mask, raised, scores) if is_mask.any() else scores


def undrowned(
    solve: Callable[[Array], tuple[Array, Array]], scores: Array, live: Callable[[], Array | bool], strength: float = 0
) -> tuple[Array, Array]:
    """An output and a value from `solve(scores)`. Where the value shows a mask, the output is found again."""
    output, value = solve(scores)
    is_drowned = value < _DROWNING
    if output.size and is_drowned.any():
        raised = softened(scores, lambda: live() & is_drowned.reshape(-1, *[1] * (scores.ndim - 1)), strength)
        if raised is not scores:
            output = solve(raised)[0]
    return output, value
