"""Smoothed chains: the marginals and their derivative, by running the local weights backwards."""

from dataclasses import dataclass
from typing import Any

from fenchel.kernels.chain.primitives import ChainGibbs, ChainGini
from fenchel.kernels.primitive import Solution
from fenchel.portable.chain.paths import carried
from fenchel.portable.chain.trellis import Trellis, by_position, by_step, in_block
from fenchel.portable.form import Form, Tensor, Tensors, one_hot, scaled, settled, where_read
from fenchel.portable.operators import Max, Softmax, Sparsemax


@dataclass(frozen=True)
class SmoothedChainForm(Form[ChainGibbs | ChainGini]):
    maximum: Max

    def solve(self, scores: Tensors, context: Tensors, want_gradient: bool) -> Solution:
        trellis = Trellis(self.maximum, self.primitive.strength, scores, context[0])
        return Solution(trellis.conjugate(), self._marginals(trellis, None) if want_gradient else ())

    def loss(self, scores: Tensors, context: Tensors, labels: Tensor, want_gradient: bool) -> Solution:
        xp, trellis = self.xp, Trellis(self.maximum, self.primitive.strength, scores, context[0])
        if not want_gradient:
            return Solution(trellis.loss(labels))
        target = by_position(xp, one_hot(xp, carried(xp, labels, context[0], scores[0].shape[2]), scores[0]))
        return Solution(trellis.loss(labels), self._marginals(trellis, target))

    def _marginals(self, trellis: Trellis, target: Tensor | None) -> Tensors:
        """Less the one-hot `target`, which is taken from each step before the counts grow large."""
        xp, counts = self.xp, []
        marginals = [self.maximum.weights(trellis.values[:, -1:])]
        for block in reversed(trellis.blocks):
            weights = trellis.weights(block)
            here = _retreat(trellis, block, weights, marginals[-1][:, 0])
            # Rounding would otherwise build up along the chain.
            here = here / xp.sum(here, axis=0)
            marginals.append(here[:, :-1])
            pairs = weights * _as_targets(trellis, here[:, 1:], block)
            if target is not None:
                into = _as_targets(trellis, target[:, 1:][:, block], block)
                pairs = xp.addcmul(pairs, target[:, block, None], into, value=-1)
            counts.append(_counted(trellis, pairs))
        unary = xp.concat(marginals[::-1], axis=1)
        return _as_scores(trellis, unary if target is None else unary - target, counts[::-1])

    def hvp(self, scores: Tensors, context: Tensors, gradient: Tensors, state: Tensors, tangents: Tensors) -> Tensors:
        xp, maximum = self.xp, self.maximum
        trellis = Trellis(maximum, self.primitive.strength, scores, context[0])
        unary, transition = (scaled(each, 1 / trellis.strength) for each in where_read(xp, gradient, tangents))
        transition = by_step(xp, transition)
        slopes = self._slopes(trellis, by_position(xp, unary), transition)
        marginal = maximum.weights(trellis.values[:, -1])
        motions, counts = [maximum.motion(marginal, slopes[:, -1])[:, None]], []
        for block in reversed(trellis.blocks):
            weights = trellis.weights(block)
            here = _retreat(trellis, block, weights, marginal)
            moved = maximum.motion(weights, slopes[:, block, None] + in_block(transition, block))
            moved = moved * _as_targets(trellis, here[:, 1:], block)
            motion = _retreat(trellis, block, weights, motions[-1][:, 0], xp.sum(moved, axis=2))
            marginal = here[:, 0]
            motions.append(motion[:, :-1])
            counts.append(_counted(trellis, xp.addcmul(moved, weights, _as_targets(trellis, motion[:, 1:], block))))
        return settled(xp, trellis.conjugate(), _as_scores(trellis, xp.concat(motions[::-1], axis=1), counts[::-1]))

    def _slopes(self, trellis: Trellis, unary: Tensor, transition: Tensor) -> Tensor:
        """The derivative of the values along the tangents, less a constant at each position."""
        xp, slopes = self.xp, [unary[:, 0]]
        for block in trellis.blocks:
            weights = trellis.weights(block)
            gains = xp.sum(weights * in_block(transition, block), axis=0) * trellis.is_entered[block]
            gains = gains + xp.moveaxis(unary[:, 1:][:, block], 0, 1)
            steps = zip(
                xp.unstack(weights, axis=1), xp.unstack(gains), xp.unstack(trellis.is_entered[block]), strict=True
            )
            for shares, gain, is_entered in steps:
                slopes.append(xp.where(is_entered, xp.sum(shares * slopes[-1][:, None], axis=0), slopes[-1]) + gain)
            slopes[-1] = slopes[-1] - xp.sum(self.maximum.weights(trellis.values[:, block.stop]) * slopes[-1], axis=0)
        return xp.stack(slopes, axis=1)


def gibbs_chain(xp: Any, primitive: ChainGibbs) -> SmoothedChainForm:
    return SmoothedChainForm(xp, primitive, Softmax(xp))


def gini_chain(xp: Any, primitive: ChainGini) -> SmoothedChainForm:
    return SmoothedChainForm(xp, primitive, Sparsemax(xp))


def _retreat(trellis: Trellis, block: slice, weights: Tensor, last: Tensor, sources: Tensor | None = None) -> Tensor:
    """Pass mass from a block's last position to all its positions, adding `sources` on the way."""
    xp, masses = trellis.xp, [last]
    steps = zip(xp.unstack(weights, axis=1), xp.unstack(trellis.is_entered[block]), strict=True)
    for step, (shares, is_entered) in reversed(list(enumerate(steps))):
        mass = xp.where(is_entered, xp.sum(shares * masses[-1], axis=1), masses[-1])
        masses.append(mass if sources is None else mass + sources[:, step])
    return xp.stack(masses[::-1], axis=1)


def _as_targets(trellis: Trellis, masses: Tensor, block: slice) -> Tensor:
    """The masses after a block's steps, as `[step, to, example]` and zero where no transition is taken."""
    return trellis.is_entered[block] * trellis.xp.moveaxis(masses, 0, 1)


def _counted(trellis: Trellis, pairs: Tensor) -> Tensor:
    return trellis.xp.sum(pairs, axis=1, keepdims=True) if trellis.transition.shape[1] == 1 else pairs


def _as_scores(trellis: Trellis, unary: Tensor, counts: list[Tensor]) -> Tensors:
    """From the recursion's layout, and the counts of each block, to that of the scores."""
    xp = trellis.xp
    total = _counted(trellis, xp.concat(counts, axis=1)) if counts else xp.zeros_like(trellis.transition)
    return xp.permute_dims(unary, (2, 1, 0)) * trellis.mask[:, :, None], xp.permute_dims(total, (3, 1, 0, 2))
