"""log Z of trees by eliminating words without a subtraction, as in `kernels.tree.elimination`, in log space.

With k words left, the log-weights are `[example, k, k + 1]`, indexed by word and head. The last word
leaves: each other arc gains the route through it, whose share of the arc's new weight is kept. The
marginals follow by undoing the steps and splitting each arc's probability by that share.
"""

from typing import Any, NamedTuple

from fenchel.portable.form import Tensor, Tensors, finite_or_zero, numbers


class Step(NamedTuple):
    """`order` is the exchange of two nodes that made the leaving word the last, if there was one."""

    order: Tensor | None
    # Each head's part of the word's pivot `[example, 1, k]`, and the routes' shares `[example, k - 1, k]`.
    parts: Tensor
    shares: Tensor


def eliminate(xp: Any, weights: Tensor, single_root: bool, keep_steps: bool) -> tuple[Tensor, list[Step]]:
    """log Z, which is NaN or -inf if there is no tree, and the steps. Self-loops must be -inf."""
    words, pivots, steps = weights.shape[1], [], []
    nodes = numbers(xp, words + 1, weights)
    no_loops = xp.log(xp.astype(nodes[1:, None] != nodes, weights.dtype))
    no_root = xp.log(xp.astype(nodes != 0, weights.dtype))
    for k in range(words, 0, -1):
        order, skips_root = None, single_root and k > 1
        if skips_root:
            # A word that no other can head must leave last, to take the single root.
            word = xp.argmax(xp.max(weights[:, :, 1:], axis=2), axis=1, keepdims=True) + 1
            order = xp.concat([xp.where(nodes[:k] == word, nodes[k], nodes[:k]), word], axis=1)
            weights = _reordered(xp, weights, order)
        row, entries, rest = _split(weights)
        heads = row + no_root[:k] if skips_root else row
        log_parts = xp.log_softmax(heads, 2)
        pivots.append(xp.max(heads, axis=2, keepdims=True) - xp.max(log_parts, axis=2, keepdims=True))
        routes = entries + (row - pivots[-1] if skips_root else log_parts) + no_loops[: k - 1, :k]
        weights = xp.logaddexp(rest, routes)
        if keep_steps:
            steps.append(Step(order, xp.exp(log_parts), finite_or_zero(xp, xp.sigmoid(routes - rest))))
    return xp.sum(xp.concat(pivots, axis=1), axis=(1, 2)), steps


def marginals(xp: Any, steps: list[Step]) -> Tensor:
    result = steps[-1].shares
    for step in reversed(steps):
        flows = result * step.shares
        result = _undone(xp, step, result, flows, step.parts)
    return xp.clip(result, 0, 1)


def motion(xp: Any, steps: list[Step], tangent: Tensor) -> Tensor:
    """The derivative of the marginals along a finite tangent."""
    moves = []
    for step in steps:
        row, entries, rest = _split(_reordered(xp, tangent, step.order))
        exits = row - xp.sum(step.parts * row, axis=2, keepdims=True)
        gain = step.shares * (entries + exits - rest)
        moves.append((step.parts * exits, (1 - step.shares) * gain))
        tangent = rest + gain
    result = moved = steps[-1].shares
    for step, (parts, shares) in zip(reversed(steps), reversed(moves), strict=True):
        flows = result * step.shares
        own = parts * (1 - xp.sum(flows, axis=(1, 2), keepdims=True))
        moved = _undone(xp, step, moved, xp.addcmul(moved * step.shares, result, shares), own)
        result = _undone(xp, step, result, flows, step.parts)
    return moved


def _split(arcs: Tensor) -> Tensors:
    """The last word's heads, its dependents, and the arcs among the rest."""
    return arcs[:, -1:, :-1], arcs[:, :-1, -1:], arcs[:, :-1, :-1]


def _undone(xp: Any, step: Step, mass: Tensor, flows: Tensor, own: Tensor) -> Tensor:
    """The arcs' mass with the word back: the `flows` pass through it, and its pivot hands out `own`.

    Each route was divided by the pivot, so it takes back from that what it carries.
    """
    exits = xp.sum(flows, axis=1, keepdims=True)
    row = xp.addcmul(exits + own, step.parts, xp.sum(exits, axis=2, keepdims=True), value=-1)
    column = xp.concat([xp.sum(flows, axis=2, keepdims=True), xp.zeros_like(row[:, :, :1])], axis=1)
    return _reordered(xp, xp.concat([xp.concat([mass - flows, row], axis=1), column], axis=2), step.order)


def _reordered(xp: Any, arcs: Tensor, order: Tensor | None) -> Tensor:
    if order is None:
        return arcs
    arcs = xp.gather(arcs, 1, xp.broadcast_to(order[:, 1:, None] - 1, arcs.shape))
    return xp.gather(arcs, 2, xp.broadcast_to(order[:, None], arcs.shape))
