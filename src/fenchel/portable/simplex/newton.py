"""Entmax for any other α, by Newton's method with a number of steps that is enough for every input."""

import functools
import itertools
from typing import Any

from fenchel.portable.form import Tensor
from fenchel.portable.simplex.bisection import support_edge


@functools.lru_cache(maxsize=1024)
def newton_steps(start: float, slopes: float, rounding: float) -> int:
    """How many steps bring a convex function from `start` to `rounding`, if its slope varies `slopes`-fold.

    A step that multiplies the slope by r multiplies the function by at most 1 - r. The worst case
    spreads the change of slope evenly over the steps.
    """
    return next(steps for steps in itertools.count(1) if start * (1 - slopes ** (-1 / steps)) ** steps <= rounding)


def gentle_entmax(xp: Any, x: Tensor, excess: Any, largest_excess: float) -> Tensor:
    """For 0 < `excess` = α - 1 < 1, a number or `[rows, 1]`, and x = excess · (score - peak) / strength.

    The prediction is (u + x)^(1 / excess). Its `excess`-th power sum is a norm, convex in u, so from
    u = 1 Newton's method descends to the root. Written as a multiple of (1 + x / u)^(1 / excess), it
    stays exact as α nears 1.
    """
    rounding, slopes = float(xp.finfo(x.dtype).eps), x.shape[1] ** largest_excess
    power, negated = 1 / excess - 1, -excess

    def terms(level: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        relative = xp.clip(x / level, min=-1)
        slope = xp.exp(xp.log1p(relative) * power)
        weight = xp.addcmul(slope, slope, relative)
        mass = xp.sum(weight, axis=1, keepdims=True)
        return weight, slope, mass, mass / xp.sum(slope, axis=1, keepdims=True)

    level = xp.ones_like(x[:, :1])
    for _ in range(newton_steps(slopes - 1, slopes, rounding) - 1):
        _, _, mass, share = terms(level)
        level = xp.lerp(level, mass**negated, share)
    # Many tied scores may lie within a rounding error of the threshold. So the last step starts from
    # a level that surely includes them, and moves the probabilities themselves.
    level = xp.clip(level * (1 + 4 * rounding), max=1)
    weight, slope, mass, share = terms(level)
    # Near α = 1 that step changes nothing, and its exponent would magnify the rounding.
    exponent = min(power + 1, 8) if isinstance(power, float) else xp.clip(power + 1, max=8)
    surplus = (level / mass**negated) ** exponent - 1
    return xp.clip(xp.addcmul(weight, surplus, weight - slope * share), min=0) / mass


def steep_entmax(xp: Any, scores: Tensor, excess: Any, scale: Any) -> Tensor:
    """For `excess` = α - 1 > 1 and `scale` = excess / strength, each a number or `[rows, 1]`.

    The support is found first. Newton's method then solves for its smallest probability s, which the
    threshold's rounding would lose: each other is (gap + s^excess)^(1 / excess), convex in s.
    """
    limits, power = xp.finfo(scores.dtype), 1 / excess
    edge = support_edge(xp, scores, scale, lambda gap: xp.sum(gap**power, axis=1, keepdims=True) < 1)
    gap = (scores - edge) * scale
    is_above, is_inside = gap > limits.smallest_normal, gap >= 0
    count = xp.sum(is_inside, axis=1, keepdims=True, dtype=scores.dtype)
    ties = count - xp.sum(is_above, axis=1, keepdims=True, dtype=scores.dtype)
    above, distance = xp.where(is_above, gap, xp.inf), xp.clip(gap, min=0)
    least, falling, rising = 1 / count, power - 1, excess - 1
    for _ in range(newton_steps(1, scores.shape[1], float(limits.eps))):
        growth = least**rising
        slopes = xp.addcmul(above, growth, least) ** falling
        missing = 1 - xp.sum(slopes * distance, axis=1, keepdims=True)
        least = xp.clip(missing / xp.addcmul(ties, growth, xp.sum(slopes, axis=1, keepdims=True)), min=0)
    return xp.where(is_above, (gap + least**excess) ** power, is_inside * least)
