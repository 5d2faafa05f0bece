"""Sparsemax and 1.5-entmax in closed form, from sorted scores.

`depth` is (α - 1)(peak - score) / strength. With d the distance above the lowest supported score, the
prediction is (d + u)^(1 / (α - 1)). The sums over d are built from the drops between neighbours, so they
have only positive terms, and thousands of nearly tied scores cancel nothing.
"""

from typing import Any

from fenchel.portable.form import Tensor, numbers

# No score this deep is supported. Clipping there removes infinities, and ties make a sort faster.
DEEPEST = 1.01


def sparsemax(xp: Any, depth: Tensor) -> Tensor:
    ordered, _, sums = _distance_sums(xp, depth)
    last, count = _support(xp, sums)
    gap = xp.gather(ordered, 1, last) - depth
    return xp.clip(gap + (1 - xp.gather(sums, 1, last)) / count, min=0)


def entmax15(xp: Any, depth: Tensor) -> Tensor:
    ordered, drops, sums = _distance_sums(xp, depth)
    squares = xp.cumsum(drops * (sums + xp.roll(sums, 1, axis=1)), 1)
    last, count = _support(xp, squares)
    gap = xp.gather(ordered, 1, last) - depth
    linear, missing = xp.gather(sums, 1, last), 1 - xp.gather(squares, 1, last)
    # The root of count · u² + 2 · linear · u = missing, in the form that does not cancel.
    lift = missing / (linear + xp.sqrt(xp.addcmul(linear * linear, missing, count)))
    return xp.square(xp.clip(gap + lift, min=0))


def _distance_sums(xp: Any, depth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted depths, the drop to each, and the sum of the distances to each from those above it."""
    ordered = xp.sort(depth, axis=1, stable=False)
    drops = xp.diff(ordered, axis=1, prepend=ordered[:, :1])
    return ordered, drops, xp.cumsum(drops * numbers(xp, depth.shape[1], depth), 1)


def _support(xp: Any, mass: Tensor) -> tuple[Tensor, Tensor]:
    """The last position where the rising `mass` is below 1, and how many such there are."""
    count = xp.searchsorted(mass, xp.ones_like(mass[:, :1]))
    return xp.clip(count - 1, min=0), count
