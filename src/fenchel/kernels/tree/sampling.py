"""Exact draws from the Gibbs distribution over trees, in bounded time.

Wilson's loop-erased walks (1996) are fast, but a dominant cycle traps them. Their tree is independent
of the cycles they erase, and so of their running time: giving up after a fixed number of steps adds
no bias. The heads are then drawn one by one, in O(n³) whatever the scores. For a single root, its
child is drawn first, from the marginals.

Node 0 is the root, and `arcs[m, h]` is the log-weight of head h for word m.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel, subroutine
from fenchel.kernels.primitive import Array, Arrays, Result, Routine, Shape
from fenchel.kernels.random import stream, uniform
from fenchel.kernels.threads import over_rows
from fenchel.kernels.tree.gibbs import MatrixTree
from fenchel.kernels.tree.polytope import read_arcs


@dataclass(frozen=True)
class SampleTrees(Routine):
    """From scores, lengths and seeds to the heads of `count` trees."""

    single_root: bool
    strength: float
    count: int

    def results(self, shapes: Sequence[Shape]) -> tuple[Result, ...]:
        return (Result((self.count, shapes[0][0]), "index"),)

    def run(self, *arrays: Array) -> Arrays:
        partition, lengths, seeds = MatrixTree(self.single_root, self.strength), arrays[1], arrays[2]
        scores = partition.softened(arrays[0], lengths).astype(np.float64, copy=False)
        rows, words, _ = scores.shape
        solution = partition.solve((scores,), (lengths,), self.single_root)
        lengths = np.where(np.isfinite(solution.value), lengths, 0)
        root_sums = np.cumsum(solution.gradient[0][:, :, 0], axis=1) if self.single_root else np.empty((0, 0))
        draws = np.full((rows, self.count, words), -1)
        nanoseconds = words * (10 * words + 50 * self.count)
        over_rows(_draw, rows, nanoseconds, scores, lengths, seeds, self.strength, root_sums, draws)
        return (draws,)


@kernel
def _draw(
    start: int, stop: int, scores: Array, lengths: Array, seeds: Array, strength: float, root_sums: Array, draws: Array
) -> None:
    nodes, single_root = scores.shape[2], len(root_sums) > 0
    width = nodes + -nodes % (simd.WIDE * simd.lanes(0.0))
    arcs, sums, heads = np.empty((nodes, width)), np.empty((nodes, width)), np.empty(nodes, np.int64)
    for example in range(start, stop):
        length = lengths[example]
        arcs[:] = -np.inf
        read_arcs(scores, example, length, arcs[1:])
        for word in range(1, length + 1):
            if single_root:
                arcs[word, 0] = -np.inf
            peak = _peak(arcs[word], length)
            for head in range(length + 1):
                arcs[word, head] = (arcs[word, head] - peak) / strength
            _accumulate(arcs[word], length, sums[word])
        for draw in range(draws.shape[1] if length else 0):
            key = stream(seeds, example, draw)
            child = 1 + _pick(root_sums[example], length - 1, uniform(key, 0)) if single_root else 0
            if not _walk(sums, length, child, key, heads):
                _draw_in_turn(arcs, length, child, key, heads)
            for word in range(length):
                draws[example, draw, word] = heads[word + 1]


@subroutine
def _walk(sums: Array, length: int, child: int, key: np.uint64, heads: Array) -> bool:
    """Wilson's algorithm, with `child` already under the root. Return whether it finished in time."""
    is_attached = np.zeros(length + 1, np.bool_)
    is_attached[0], is_attached[child], heads[child] = True, True, 0
    # The first numbers of the stream are kept for `_draw_in_turn`, which costs several times this limit.
    step, limit = length, 8 * length + length**3 // 16
    for first in range(1, length + 1):
        word = first
        while not is_attached[word]:
            step += 1
            if step > limit:
                return False
            heads[word] = _pick(sums[word], length, uniform(key, step))
            word = heads[word]
        word = first
        while not is_attached[word]:
            is_attached[word] = True
            word = heads[word]
    return True


@subroutine
def _draw_in_turn(free_arcs: Array, length: int, child: int, key: np.uint64, heads: Array) -> None:
    """Draw each head given the earlier ones: its weight times the chance to walk on to the root, not back.

    `hits[level, b, h]` is the log-probability that a walk from h meets b before the root and the other
    words of the current block of 2^level. Halving the blocks shares that work among the words.
    """
    arcs, levels = free_arcs.copy(), 0
    while 1 << levels < length:
        levels += 1
    hits, row = np.empty((levels + 1, length + 1, arcs.shape[1])), np.empty(arcs.shape[1])
    hits[levels] = -np.inf
    for node in range(length + 1):
        hits[levels, node, node] = 0
    arcs[child] = -np.inf
    arcs[child, 0] = 0
    for word in range(1, length + 1):
        for level in range(levels - 1, -1, -1):
            if (word - 1) % (1 << level) == 0:
                _halve(arcs, heads, length, hits[level + 1], hits[level], word, 1 << level)
        _add(arcs[word], hits[0, 0], length, row)
        _accumulate(row, length, row)
        heads[word] = _pick(row, length, uniform(key, word))


@subroutine
def _halve(arcs: Array, heads: Array, length: int, whole: Array, half: Array, first: int, size: int) -> None:
    """Make the hits of the `size` words from `first` out of those of the enclosing block, `low` to `high`."""
    exits, row, wide = np.empty(half.shape[1]), np.empty(half.shape[1]), simd.WIDE * simd.lanes(half)
    low = first - (first - 1) % (2 * size)
    high = min(low + 2 * size - 1, length)
    for slot in range(low - 1, high + 1):
        node = slot if slot >= low else 0
        for at in range(0, length + 1, wide):
            simd.store_wide(half, (node, at), simd.load_wide(whole, (node, at)))
    while low < first or high >= first + size:
        word, low, high = (low, low + 1, high) if low < first else (high, low, high - 1)
        exits[:] = -np.inf
        for slot in range(low - 1, high + 1):
            node = slot if slot >= low else 0
            if word < first:
                exits[node] = half[node, heads[word]]
            else:
                _add(arcs[word], half[node], length, row)
                exits[node] = _log_sum(row, length)
        log_pivot = _log_sum(exits, length)
        for slot in range(low - 1, high + 1):
            node = slot if slot >= low else 0
            for at in range(0, length + 1 if exits[node] > -np.inf else 0, wide):
                direct = simd.load_wide(half, (node, at))
                route = simd.load_wide(half, (word, at)) + (exits[node] - log_pivot)
                both = simd.maximum(direct, route) + simd.log1p(simd.exp(-abs(direct - route)))
                simd.store_wide(half, (node, at), simd.where(route > -np.inf, both, direct))


@inline
def _add(left: Array, right: Array, last: int, row: Array) -> None:
    for at in range(0, last + 1, simd.lanes(row)):
        simd.store(row, at, simd.load(left, at) + simd.load(right, at))


@inline
def _peak(row: Array, last: int) -> float:
    """The largest entry of a row padded with -inf, or 0 if all are -inf."""
    peaks = simd.splat(row, -np.inf)
    for at in range(0, last + 1, simd.lanes(row)):
        peaks = simd.maximum(peaks, simd.load(row, at))
    peak = float(simd.largest(peaks))
    return peak if peak > -np.inf else 0.0


@inline
def _log_sum(row: Array, last: int) -> float:
    peak, sums = _peak(row, last), simd.splat(row, 0.0)
    for at in range(0, last + 1, simd.lanes(row)):
        sums += simd.exp(simd.load(row, at) - peak)
    return float(peak + np.log(simd.total(sums)))


@subroutine
def _accumulate(row: Array, last: int, sums: Array) -> None:
    """Running sums of the weights whose logarithms are `row`, up to a factor."""
    peak = _peak(row, last)
    for at in range(0, last + 1, simd.lanes(row)):
        simd.store(sums, at, simd.exp(simd.load(row, at) - peak))
    for at in range(last):
        sums[at + 1] += sums[at]


@inline
def _pick(sums: Array, last: int, fraction: float) -> int:
    """The first of `sums[:last + 1]` to reach that fraction of the last."""
    low, high, level = 0, last, fraction * sums[last]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sums[middle] < level else (low, middle)
    return low
