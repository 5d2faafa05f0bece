"""The forward recursion of a chain, under any maximum.

Tables are indexed `[from, step, to, example]`, and what belongs to positions `[tag, position, example]`.
Step s leads from position s to s + 1; one that takes no transition passes the values on. Weights are
found for a block of steps at a time, which spreads their launches and keeps the memory linear in the tags.
"""

import itertools
from typing import Any

from fenchel.portable.chain.paths import carried, entered, is_out_of_range
from fenchel.portable.form import Tensor, Tensors, peak_of, scaled
from fenchel.portable.operators import Max

# A block has about this many transitions per example, but at least this many steps.
_BLOCK_SIZE, _FEWEST_STEPS = 2**12, 4


def by_position(xp: Any, unary: Tensor) -> Tensor:
    return _laid_out(xp, unary, (2, 1, 0))


def by_step(xp: Any, transition: Tensor) -> Tensor:
    return _laid_out(xp, transition, (2, 1, 3, 0))


def in_block(table: Tensor, block: slice) -> Tensor:
    """A table with one matrix stands for all steps."""
    return table if table.shape[1] == 1 else table[:, block]


def _laid_out(xp: Any, array: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The array with its axes permuted in memory too, since results inherit their operands' layout."""
    array = xp.permute_dims(array, axes)
    return array.reshape((-1,)).reshape(array.shape)


class Trellis:
    """`values` holds each tag's value at each position over the strength, less that position's largest."""

    def __init__(self, maximum: Max, strength: float, scores: Tensors, mask: Tensor) -> None:
        self.maximum, self.strength, self.mask = maximum, strength, mask
        self.xp = xp = maximum.xp
        unary, transition = scores
        unary_peak, step_peak, is_entered = peak_of(xp, unary, 2), peak_of(xp, transition, (2, 3)), entered(xp, mask)
        # NaN for an example with a NaN or +inf, whose values then mean nothing.
        self.offset = xp.sum(xp.where(mask, unary_peak[:, :, 0], 0), axis=1)
        self.offset = self.offset + xp.sum(xp.where(is_entered, step_peak[:, :, 0, 0], 0), axis=1)
        self.is_entered = _laid_out(xp, is_entered, (1, 0))[:, None]
        transition = scaled(transition - step_peak, 1 / strength)
        self.transition = by_step(xp, xp.nan_to_num(transition, -xp.inf, None, -xp.inf))
        steps, size = unary.shape[1] - 1, max(_BLOCK_SIZE // unary.shape[2] ** 2, _FEWEST_STEPS)
        self.blocks = [slice(start, min(start + size, steps)) for start in range(0, steps, size)]
        self._advance(by_position(xp, xp.where(mask[:, :, None], scaled(unary - unary_peak, 1 / strength), 0)))

    def _advance(self, unary: Tensor) -> None:
        xp, values, self.shifts, self._found = self.xp, [unary[:, 0]], [], []
        for (table, is_entered), gain in zip(self.steps(), xp.unstack(unary[:, 1:], axis=1), strict=True):
            value, *found = self.maximum.solve(values[-1][:, None] + table)
            value = xp.where(is_entered, value, values[-1]) + gain
            self._found.append(found)
            self.shifts.append(xp.max(value, axis=0))
            values.append(value - self.shifts[-1])
        self.values = xp.stack(values, axis=1)

    def steps(self) -> list[Tensors]:
        """Each step's table, and whether each example takes it."""
        tables, taken = self.xp.unstack(self.transition, axis=1), self.xp.unstack(self.is_entered)
        return list(zip(itertools.cycle(tables), taken, strict=False))

    def weights(self, block: slice) -> Tensor:
        """How each tag's probability is shared among the tags before it, where a transition is taken."""
        found = [self.xp.stack(each) for each in zip(*self._found[block], strict=True)]
        return self.maximum.weights(self.values[:, block, None] + in_block(self.transition, block), *found)

    def conjugate(self) -> Tensor:
        xp = self.xp
        value = xp.sum(xp.stack([*self.shifts, self.maximum.value(self.values[:, -1])]), axis=0)
        # Where no tag is reachable, the shift is -inf and all that follows NaN.
        value = self.offset + scaled(xp.nan_to_num(value, -xp.inf, xp.inf, -xp.inf), self.strength)
        return xp.where(xp.any(self.mask, axis=1), value, 0)

    def loss(self, tags: Tensor) -> Tensor:
        """The conjugate less the tags' score, as the sum of the losses of the choices along their path.

        Those are never negative, so a long chain cancels nothing.
        """
        xp, (count, length, rows) = self.xp, self.values.shape
        path = carried(xp, tags, self.mask, count).T[None]
        tables = xp.broadcast_to(self.transition, (count, length - 1, count, rows))
        into = xp.gather(tables, 2, xp.broadcast_to(path[:, 1:, None], (count, length - 1, 1, rows)))[:, :, 0]
        candidates = xp.concat([self.values[:, :-1] + into, self.values[:, -1:]], axis=1)
        losses = self.maximum.loss(candidates, xp.gather(candidates, 0, path)[0])
        is_choice = xp.concat([self.is_entered[:, 0], xp.any(self.mask, axis=1)[None]])
        loss = scaled(xp.nan_to_num(xp.sum(xp.where(is_choice, losses, 0), axis=0), xp.inf, xp.inf), self.strength)
        return xp.where(xp.isnan(self.offset) | is_out_of_range(xp, tags, self.mask, count), xp.nan, loss)
