"""The best path of a chain: the recursion under the plain maximum."""

from typing import Any

import numpy as np

from fenchel.kernels.chain.recursion import Tables, forward, new_tables
from fenchel.kernels.chain.rows import slot
from fenchel.kernels.compiler import inline, kernel, subroutine
from fenchel.kernels.primitive import Array


@inline
def no_smoothing(values: Array, step: int, matrix: Array, peaks: Array, more: Any) -> None:
    pass


@inline
def reach(transition: Array, values: Array, step: int, source: int, position: int, target: int) -> float:
    """The value of `source` at a step plus its transition to `target` at the next kept `position`.

    After the last step there is no transition, and `target` is -1.
    """
    value: float = values[step, source]
    return value if target < 0 else value + transition[slot(transition, position), source, target]


@subroutine
def trace_back(transition: Array, tables: Tables, steps: int, position: int, target: int, tags: Array) -> None:
    """Write the best tags of the first `steps` steps, given that `target` follows them at `position`."""
    positions, values = tables.positions, tables.values
    for step in range(steps - 1, -1, -1):
        best, winner = -np.inf, 0
        for source in range(transition.shape[1]):
            value = reach(transition, values, step, source, position, target)
            if value > best:
                best, winner = value, source
        position, target = positions[step], winner
        tags[position] = winner


@subroutine
def viterbi(unary: Array, transition: Array, mask: Array, tables: Tables, tags: Array) -> float:
    """Write one example's best path to `tags` `[T]` and return its score, without allocating.

    `unary` is `[T, K]`, `transition` `[1 or T-1, K, K]`, `mask` `[T]`, and `tables` come from
    `new_tables(T, K)`. Tags are -1 where the mask is false, and everywhere if the score is -inf or NaN.
    """
    for position in range(len(tags)):
        tags[position] = -1
    steps, value = forward(unary, transition, mask, tables, no_smoothing)
    if not value > -np.inf:
        return value
    trace_back(transition, tables, steps, 0, -1, tags)
    # Summed in the order of a target's score, so that the loss of the best path is exactly 0.
    positions, score = tables.positions, 0.0
    for step in range(steps):
        score += unary[positions[step], tags[positions[step]]]
    for step in range(1, steps):
        score += transition[slot(transition, positions[step]), tags[positions[step - 1]], tags[positions[step]]]
    return score


@kernel
def viterbi_rows(
    start: int, stop: int, unary: Array, transition: Array, mask: Array, tags: Array, scores: Array
) -> None:
    tables = new_tables(unary.shape[1], unary.shape[2])
    for example in range(start, stop):
        scores[example] = viterbi(unary[example], transition[example], mask[example], tables, tags[example])
