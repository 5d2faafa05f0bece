"""The log-partition of dependency trees, with its marginals and their derivative."""

import numpy as np

from fenchel.cpu.kernel import PrimitiveKernel
from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, kernel, subroutine
from fenchel.cpu.runtime.threads import over_rows
from fenchel.cpu.tree.elimination import WEIGHTS, eliminate, eliminate_logs, normalise, swap
from fenchel.cpu.tree.marginals import (
    MARGINAL_PLANES,
    PRODUCT_PLANES,
    RATES,
    TANGENTS,
    differentiate,
    find_rates,
    rates_to_marginals,
)
from fenchel.cpu.tree.polytope import read_arcs
from fenchel.ops.operation import Array, Arrays, Solution
from fenchel.ops.polytope import check_lengths
from fenchel.ops.registry import implements
from fenchel.ops.tree import MatrixTree


@implements("cpu", MatrixTree)
class MatrixTreeKernel(PrimitiveKernel):
    op: MatrixTree

    def solve(self, scores: Arrays, context: Arrays, want_gradient: bool) -> Solution:
        check_lengths("lengths", context[0], scores[0].shape[1])
        marginals = np.empty(scores[0].shape if want_gradient else (0, 0, 0), scores[0].dtype)
        return Solution(self._run(scores[0], context[0], marginals, None), (marginals,) if want_gradient else ())

    def hvp(self, scores: Arrays, context: Arrays, gradient: Arrays, state: Arrays, tangents: Arrays) -> Arrays:
        products = np.empty_like(scores[0])
        self._run(scores[0], context[0], products, tangents[0])
        return (products,)

    def _run(self, scores: Array, lengths: Array, output: Array, tangents: Array | None) -> Array:
        """Solve with plain weights, then in log space wherever that gave NaN. Return the values."""
        value, examples, words = np.empty(len(scores)), np.arange(len(scores)), scores.shape[1]
        arguments = (scores, lengths, self.op.single_root, self.op.strength, value, output, tangents)
        over_rows(_solve, len(examples), 4 * words**2 + 0.1 * words**3, examples, None, *arguments)
        examples = examples[np.isnan(value)]
        over_rows(_solve, len(examples), 12 * words**2 + 0.5 * words**3, examples, True, *arguments)
        return value


@inline
def _workspace(planes: int, words: int) -> Arrays:
    """The matrices, and for each position the one it was swapped with before its word left."""
    width = words + 1 + -(words + 1) % (simd.WIDE * simd.lanes(0.0))
    return np.zeros((planes, width, width)), np.empty(words + 1, np.int64)


@subroutine
def _conjugate(work: Array, swaps: Array, length: int, single_root: bool, strength: float, logs: bool | None) -> float:
    taken, last = normalise(work, length, single_root, strength)
    if not taken > -np.inf:
        return -np.inf
    if logs is None:
        return taken + strength * eliminate(work, swaps, length, single_root, last)
    return taken + strength * eliminate_logs(work, swaps, length, single_root)


@kernel
def _solve(
    start: int,
    stop: int,
    examples: Array,
    logs: bool | None,
    scores: Array,
    lengths: Array,
    single_root: bool,
    strength: float,
    value: Array,
    output: Array,
    tangents: Array | None,
) -> None:
    """Fill `value`, and `output` unless it is empty: with the marginals, or their derivative along `tangents`."""
    work, swaps = _workspace(MARGINAL_PLANES if tangents is None else PRODUCT_PLANES, scores.shape[1])
    for example in examples[start:stop]:
        length = lengths[example]
        is_number = read_arcs(scores, example, length, work[WEIGHTS, 1:])
        value[example] = _conjugate(work, swaps, length, single_root, strength, logs) if is_number else np.nan
        if len(output):
            output[example] = 0 if is_number else np.nan
        if len(output) and np.isfinite(value[example]):
            find_rates(work, length, single_root, logs)
            if tangents is None:
                rates_to_marginals(work, length)
                _write(work, RATES, swaps, length, output[example])
            else:
                _read_tangents(tangents[example], strength, swaps, length, work)
                differentiate(work, length, single_root, logs)
                _write(work, TANGENTS, swaps, length, output[example])


@inline
def _read_tangents(tangents: Array, strength: float, swaps: Array, length: int, work: Array) -> None:
    """Copy the tangents in, with the words in the order of the elimination."""
    for word in range(length):
        for head in range(length + 1):
            work[TANGENTS, word + 1, head] = tangents[word, head] / strength
    for word in range(length, 0, -1):
        swap(work, TANGENTS, length, word, swaps[word])


@inline
def _write(work: Array, plane: int, swaps: Array, length: int, output: Array) -> None:
    """Copy a plane out, with the words back in their own order."""
    for word in range(1, length + 1):
        swap(work, plane, length, word, swaps[word])
    for word in range(length):
        for head in range(length + 1):
            output[word, head] = work[plane, word + 1, head]
