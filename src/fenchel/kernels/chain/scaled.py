"""The fast path for Gibbs with one transition matrix: forward-backward in scaled probabilities.

With e and E the exponentials of the centred scores, a_t = e_t ∘ (a_{t-1} E) / Σ a_{t-1}, and the
marginals are a_t ∘ b_t. Nothing underflows, because every positive number is raised to a floor; so
zeros are exactly what is forbidden. Raising an entry of a_t by δ overstates the partition function
by a share of at most δ b_t. An example where that could show is left to the log-space kernel.

Reference: Rabiner, A Tutorial on Hidden Markov Models, 1989, section V.A, for the scaling.
"""

import math

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.chain.operators import inverse
from fenchel.kernels.chain.rows import (
    add_matrix,
    fill_row,
    load_matrix,
    load_unary,
    padded_rows,
    plus_times,
    product,
    row_peak,
    store_unary,
)
from fenchel.kernels.compiler import inline, kernel, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector

# A product of three floors is still a normal number.
_FLOOR = 1e-100
_LOG_FLOOR = math.log(_FLOOR)
_LARGEST_SAFE_B = 1e70
# Smaller probabilities may be made of floors alone.
_NEGLIGIBLE = 1e-80
# The counts are summed over this many steps at a time, which then stay in the cache.
_BLOCK = 24


@inline
def _floored(x: Vector) -> Vector:
    return simd.where(x > 0, simd.maximum(x, _FLOOR), 0)


@inline
def _flushed(probability: Vector) -> Vector:
    return simd.where(probability > _NEGLIGIBLE, probability, 0)


@subroutine
def _exponentiate(scores: Array, rows: int, peak: float, scale: float, out: Array) -> bool:
    """Return whether any entry was floored."""
    lowest = simd.splat(out, 0)
    for at in range(0, rows * out.shape[1], simd.lanes(out)):
        score = simd.load(scores, at)
        x = simd.where(score > -np.inf, (score - peak) * scale, 0)
        lowest = simd.minimum(x, lowest)
        simd.store(out, at, simd.where(score > -np.inf, simd.exp(simd.maximum(x, _LOG_FLOOR)), 0))
    return bool(simd.smallest(lowest) < _LOG_FLOOR)


@subroutine
def _prepare(transition: Array, scale: float, scores: Array, matrix: Array, transposed: Array) -> tuple[float, bool]:
    """Fill E and its transpose. Return the peak (NaN for a NaN or +inf) and whether any entry was floored."""
    if not load_matrix(transition, 1, scores):
        return np.nan, False
    peak = -np.inf
    for source in range(len(scores)):
        peak = max(peak, row_peak(scores, source))
    is_floored = _exponentiate(scores, len(scores), peak, scale, matrix)
    for source in range(len(matrix)):
        for target in range(len(matrix)):
            transposed[target, source] = matrix[source, target]
    return peak, is_floored


@subroutine
def _forward(e: Array, matrix: Array, steps: int, a: Array, inverse_sums: Array) -> tuple[float, bool]:
    """Fill a. Return the log of the product of its rows' sums, and whether any entry was floored."""
    width = a.shape[1]
    logarithm, factor, rescale = 0.0, 1.0, 1.0
    is_floored = simd.splat(a, 0) > 0
    for step in range(steps):
        fill_row(a, step, 0.0 if step else 1.0)
        if step:
            product(a, ((step - 1) * width, 1, len(matrix)), matrix, 0, a, step, plus_times)
        total = simd.splat(a, 0)
        for at in range(step * width, (step + 1) * width, simd.lanes(a)):
            # Rescaling one step late lets the division overlap the product above.
            entries = simd.load(a, at) * (simd.load(e, at) * rescale)
            raised = _floored(entries)
            is_floored |= raised > entries
            simd.store(a, at, raised)
            total += raised
        mass = simd.total(total)
        if mass == 0:
            return -np.inf, False
        inverse_sums[step] = rescale = 1 / mass
        factor *= mass
        if not _FLOOR < factor < 1 / _FLOOR:
            logarithm, factor = logarithm + math.log(factor), 1.0
    return logarithm + math.log(factor), simd.any_lane(is_floored)


@subroutine
def _backward(e: Array, transposed: Array, steps: int, a: Array, inverse_sums: Array, b: Array) -> float:
    """Leave the marginals in `b`, and in `e` what the counts need. Return the largest entry of b."""
    width, largest = a.shape[1], simd.splat(a, 0)
    fill_row(b, steps - 1, inverse_sums[steps - 1])
    for step in range(steps - 1, -1, -1):
        rescale = inverse_sums[max(step - 1, 0)]
        for at in range(step * width, (step + 1) * width, simd.lanes(a)):
            # Only a tag that can be reached has a bounded b.
            entries = simd.where(simd.load(a, at) > 0, _floored(simd.load(b, at)), 0)
            largest = simd.maximum(entries, largest)
            simd.store(e, at, entries * (simd.load(e, at) * rescale))
            simd.store(b, at, _flushed(entries * simd.load(a, at)))
        if step:
            fill_row(b, step - 1, 0.0)
            product(e, (step * width, 1, len(transposed)), transposed, 0, b, step - 1, plus_times)
    return float(simd.largest(largest))


@subroutine
def _count(a: Array, e: Array, matrix: Array, steps: int, counts: Array) -> None:
    """The expected transition counts, E ∘ Σ a_{t-1} e_tᵀ, with e as `_backward` leaves it."""
    width = a.shape[1]
    for source in range(len(counts)):
        fill_row(counts, source, 0.0)
    for step in range(1, steps, _BLOCK):
        for source in range(len(counts)):
            span = ((step - 1) * width + source, width, min(_BLOCK, steps - step))
            product(a, span, e, step, counts, source, plus_times)
    for at in range(0, counts.size, simd.lanes(counts)):
        simd.store(counts, at, _flushed(simd.load(counts, at) * simd.load(matrix, at)))


@subroutine
def _is_same(transition: Array, example: int, other: int) -> bool:
    first, second, is_same = transition[example].ravel(), transition[other].ravel(), True
    for at in range(len(first)):
        is_same &= first[at] == second[at]
    return is_same


@kernel
def scaled_rows(
    start: int,
    stop: int,
    unary: Array,
    transition: Array,
    mask: Array,
    strength: float,
    pending: Array,
    value: Array,
    marginals: Array,
    counts: Array,
) -> None:
    """Solve the examples that it can, and clear their `pending`. The outputs are as for `smoothed_rows`."""
    length, tags = unary.shape[1:]
    positions, inverse_sums, scale = np.empty(length, np.int64), np.empty(length), inverse(strength)
    e, a, b = padded_rows(length, tags, 0.0), padded_rows(length, tags, 0.0), padded_rows(length, tags, 0.0)
    scores, matrix = padded_rows(tags, tags, -np.inf), padded_rows(tags, tags, 0.0)
    transposed, sums = padded_rows(tags, tags, 0.0), padded_rows(tags, tags, 0.0)
    peak, is_matrix_floored = 0.0, False
    for example in range(start, stop):
        if example == start or not _is_same(transition, example, example - 1):
            peak, is_matrix_floored = _prepare(transition[example], scale, scores, matrix, transposed)
        steps, peaks = load_unary(unary[example], mask[example], positions, e)
        value[example], pending[example] = peaks + (steps - 1) * peak if steps > 1 else peaks, False
        if steps == 0 or not value[example] > -np.inf:
            continue
        is_unary_floored = _exponentiate(e, steps, 0.0, scale, e)
        logarithm, is_floored = _forward(e, matrix, steps, a, inverse_sums)
        value[example] += strength * logarithm
        is_floored |= is_unary_floored | is_matrix_floored
        if logarithm == -np.inf or not (is_floored or len(marginals)):
            continue
        if _backward(e, transposed, steps, a, inverse_sums, b) > _LARGEST_SAFE_B and is_floored:
            pending[example] = True
        elif len(marginals):
            store_unary(b, positions, steps, marginals[example])
            _count(a, e, matrix, steps, sums)
            add_matrix(sums, 1, counts[example])
