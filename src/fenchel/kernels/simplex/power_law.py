"""Sparse predictions p ∝ d^r, with d = max(x - τ, 0) and τ such that (Σ d^r)^b (Σ d^(r+1))^c = 1.

The norm entropies have this form, and so has Tsallis. Only x = (score - peak) · scale above -1 can
be in the support; those few are gathered and solved in float64.

Where r < 1 and b > 0, the smallest supported probability is lost in the rounding of τ. Then the
support is found first, by pivoting, and the unknown is that probability rather than τ.
"""

import math

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.random import uniform
from fenchel.kernels.simplex.root import MOST_STEPS, advance_compiled, scalar_where

# r, b and c.
Law = tuple[float, float, float]


@inline
def _peak(scores: Array, row: int) -> float:
    classes, top = scores.shape[1], simd.splat(scores, -np.inf)
    for at in range(0, classes, simd.lanes(scores)):
        score = simd.load_part(scores, (row, at), classes - at, -np.inf)
        top = simd.maximum(top, simd.where(score == score, score, np.inf))
    return np.float64(simd.largest(top)) if simd.largest(top) < np.inf else np.nan


@inline
def _gather(scores: Array, row: int, peak: float, scale: float, x: Array, columns: Array) -> int:
    classes, count = scores.shape[1], 0
    for at in range(0, classes, simd.lanes(scores)):
        near = simd.bits(simd.load_part(scores, (row, at), classes - at, np.nan) >= peak - 1 / scale)
        while near:
            columns[count] = at + simd.lowest_bit(near)
            x[count] = (scores[row, columns[count]] - peak) * scale
            count += x[count] > -1
            near &= near - 1
    return count


@subroutine
def _weigh(
    x: Array, count: int, edge: float, lift: float, edge_power: float, law: Law, weights: Array
) -> tuple[float, float, float, float]:
    """Evaluate where the scores at `edge` have d = lift and d^r = edge_power, and fill `weights`.

    Returns the left side of the equation, the slope of its logarithm in log(lift), and the sums of
    u^r and u^(r+1) for u = d / max d.
    """
    r, b, c = law
    top = lift - edge
    top_power = top**r if r < 1 else 1.0
    edge_weight = edge_power / top_power if edge < 0 else 1.0
    mass = moment = moving = simd.splat(x, 0)
    for at in range(0, count, simd.lanes(x)):
        gap = simd.load_part(x, at, count - at, -2) - edge
        u = simd.maximum((gap + lift) * (1 / top), 0)
        weight = simd.where(gap == 0, edge_weight, simd.power(u, simd.splat(x, r)))
        simd.store(weights, at, weight)
        mass += weight
        moment += weight * u
        moving += weight * simd.where(gap == 0, 1, simd.where(u > 0, lift / (gap + lift), 0))
    total, second = simd.total(mass), simd.total(moment)
    side = (total if b else 1.0) * (top * second**c if c else top_power if r < 1 else top)
    slope = b * r * simd.total(moving) / total + c * (r + 1) * total / second * lift / top
    return side, slope, total, second


@inline
def _support_edge(x: Array, columns: Array, count: int, law: Law, weights: Array) -> tuple[float, int, float]:
    """The smallest x in the support, the support's size, and the mass left for that x. The rest are dropped."""
    inside, outside, left = 0.0, -1.0, 1.0
    for attempt in range(count + 1):
        kept = undecided = 0
        for at in range(count):
            x[kept], columns[kept] = x[at], columns[at]
            weights[undecided] = x[at]
            undecided += outside < x[at] < inside
            kept += x[at] > outside
        count = kept
        if undecided == 0:
            break
        pivot = weights[int(uniform(np.uint64(0), attempt) * undecided)]
        side = _weigh(x, count, pivot, 0.0, 0.0, law, weights)[0]
        if side < 1:
            inside, left = pivot, 1 - side
        else:
            outside = pivot
    return inside, count, left


@kernel
def power_law_rows(start: int, stop: int, scores: Array, laws: Array, summary: Array, out: Array) -> None:
    """Fill `summary` with the peak, ⟨x, p⟩, Σ u^r and Σ u^(r+1), and `out` with p unless it is empty.

    `laws` has a row of r, b, c and scale for each row of scores, or one for all; b is 0 or 1.
    """
    classes = scores.shape[1]
    x, weights, columns = np.empty(classes + 1), np.empty(classes + 8), np.empty(classes + 1, np.int64)
    for row in range(start, stop):
        own = min(row, len(laws) - 1)
        law, peak = (laws[own, 0], laws[own, 1], laws[own, 2]), _peak(scores, row)
        summary[0, row] = peak
        if not peak > -np.inf:
            for column in range(classes if len(out) else 0):
                out[row, column] = 0 if peak == -np.inf else np.nan
            continue
        count, is_steep = _gather(scores, row, peak, laws[own, 3], x, columns), law[0] < 1 and law[1] > 0
        edge, count, left = _support_edge(x, columns, count, law, weights) if is_steep else (0.0, count, 1.0)
        total = second = float(count)
        if count == 1 or (is_steep and edge == 0):
            for at in range(count):
                weights[at] = 1
        else:
            stretch, unknown = (1 / law[0], min(left, 1 / count)) if is_steep else (1.0, 1.0)
            bracket = (0.0, 1.0, 2.0, 2.0)
            for _ in range(MOST_STEPS):
                lift = unknown**stretch if is_steep else unknown
                side, slope, total, second = _weigh(x, count, edge, lift, unknown, law, weights)
                slope *= side * stretch / unknown
                unknown, bracket = advance_compiled(scalar_where, unknown, side - 1, slope, bracket)
                if math.fabs(side - 1) <= simd.epsilon(scores) / 4 + 4e-16 or bracket[2] <= 2e-16 * unknown:
                    break
        for column in range(classes if len(out) else 0):
            out[row, column] = 0
        expected = 0.0
        for at in range(count):
            expected += weights[at] * x[at]
            if len(out):
                out[row, columns[at]] = weights[at] / total
        summary[1, row], summary[2, row], summary[3, row] = expected / total, total, second
