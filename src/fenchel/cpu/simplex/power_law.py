"""Sparse predictions p ∝ d^r, with d = max(x - τ, 0) and τ such that (Σ d^r)^b (Σ d^(r+1))^c = 1.

The norm entropies have this form, and so has Tsallis. Only x = (score - peak) · scale above -1 can
be in the support; those few are gathered and solved in float64, lying as `layout` describes.

Where r < 1 and b > 0, the smallest supported probability is lost in the rounding of τ. Then the
support is found first, by pivoting, and the unknown is that probability rather than τ.
"""

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, inline, kernel
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import scratch
from fenchel.cpu.simplex.layout import LONGEST_TRANSPOSED_ROW, across
from fenchel.cpu.simplex.root import MOST_STEPS, advance_compiled
from fenchel.cpu.simplex.storage import store_in_row
from fenchel.ops.operation import Array

# Each row's r, then b and c.
Law = tuple[Vector, float, float]
# The gathered x, which is -inf elsewhere; their columns; and how many each row has.
Gathered = tuple[Array, Array, Array]


@inline
def _peak(scores: Array, row: int) -> float:
    classes, top = scores.shape[1], simd.splat(scores, -np.inf)
    for at in range(0, classes, simd.lanes(scores)):
        score = simd.load_part(scores, (row, at), classes - at, -np.inf)
        top = simd.maximum(top, simd.where(score == score, score, np.inf))
    return np.float64(simd.largest(top)) if simd.largest(top) < np.inf else np.nan


@inline
def _gather(scores: Array, row: int, peak: float, scale: float, gathered: Gathered, lane: int) -> None:
    (x, columns, counts), classes, floor = gathered, scores.shape[1], peak - 1 / scale
    count = 0
    for first in range(0, classes if peak > -np.inf else 0, 64):
        # One loop over a whole word of bits is mispredicted less often than one for each vector.
        near = np.uint64(0)
        for at in range(first, min(first + 64, classes), simd.lanes(scores)):
            is_near = simd.load_part(scores, (row, at), classes - at, np.nan) >= floor
            near |= np.uint64(simd.bits(is_near)) << np.uint64(at - first)
        while near:
            column = first + simd.lowest_bit(np.int64(near))
            near &= near - np.uint64(1)
            shifted = (scores[row, column] - peak) * scale
            if shifted > -1:
                x[count * len(counts) + lane], columns[count * len(counts) + lane] = shifted, column
                count += 1
    counts[lane] = count


@inline
def _drop(gathered: Gathered, outside: Vector) -> None:
    """Keep only the x above `outside`."""
    x, columns, counts = gathered
    for lane in range(len(counts)):
        kept, limit = 0, simd.lane(outside, lane)
        for slot in range(counts[lane]):
            source, target = slot * len(counts) + lane, kept * len(counts) + lane
            shifted, x[source] = x[source], -np.inf
            x[target], columns[target] = shifted if shifted > limit else -np.inf, columns[source]
            kept += shifted > limit
        counts[lane] = kept


@inline
def _extent(counts: Array) -> int:
    """How far the gathered x reach."""
    longest = 0
    for lane in range(len(counts)):
        longest = max(longest, counts[lane])
    return longest * len(counts)


@inline
def _weigh(
    gathered: Gathered, edge: Vector, lift: Vector, edge_power: Vector, law: Law, is_steep: bool, weights: Array
) -> tuple[Vector, Vector, Vector, Vector]:
    """Evaluate where the scores at `edge` have d = lift and d^r = edge_power, and fill `weights`.

    Returns the left side of the equation, the slope of its logarithm in log(lift), and the sums of
    u^r and u^(r+1) for u = d / max d.
    """
    (x, _, counts), (r, b, c) = gathered, law
    top = simd.maximum(lift - edge, 1e-300)
    inverse, top_power = 1 / top, simd.power(top, r) if is_steep else top
    edge_weight = simd.widen(simd.where(edge < 0, edge_power / top_power, 1))
    mass = moment = moving = simd.splat(x, 0)
    for at in range(0, _extent(counts), simd.WIDE * simd.lanes(x)):
        gap = simd.load_wide(x, at) - simd.widen(edge)
        d = gap + simd.widen(lift)
        u = simd.maximum(d * simd.widen(inverse), 0)
        weight = simd.where(gap == 0, edge_weight, simd.power(u, simd.widen(r)))
        simd.store_wide(weights, at, weight)
        mass += simd.fold(weight)
        moment += simd.fold(weight * u)
        if b:
            moving += simd.fold(weight * simd.where(gap == 0, 1, simd.where(u > 0, simd.widen(lift) / d, 0)))
    mass, moment = across(mass, len(counts) == 1), across(moment, len(counts) == 1)
    side = top * simd.power(moment, simd.splat(x, c)) if c else top_power
    slope = b * r * across(moving, len(counts) == 1) / mass + c * (r + 1) * mass / moment * lift * inverse
    return side * mass if b else side, slope, mass, moment


@inline
def _pivot(gathered: Gathered, outside: Vector, inside: Vector) -> Vector:
    """An x strictly between the two, next to their middle; -inf if there is none."""
    (x, _, counts), middle = gathered, (outside + inside) / 2
    above, below = inside, outside
    for at in range(0, _extent(counts), simd.lanes(x)):
        shifted = simd.load(x, at)
        above = simd.minimum(above, simd.where(shifted > middle, shifted, inside))
        below = simd.maximum(below, simd.where((shifted <= middle) & (shifted < inside), shifted, outside))
    if len(counts) == 1:
        above, below = simd.splat(x, simd.smallest(above)), simd.splat(x, simd.largest(below))
    return simd.where(above < inside, above, simd.where(below > outside, below, -np.inf))


@inline
def _support_edge(gathered: Gathered, law: Law, weights: Array) -> tuple[Vector, Vector]:
    """The smallest x in the support, and the mass left for that x. The rest are dropped."""
    zero = simd.splat(weights, 0)
    inside, outside, left = zero, zero - 1, zero + 1
    while True:
        pivot = _pivot(gathered, outside, inside)
        is_open = pivot > -np.inf
        if len(gathered[2]) == 1 or not simd.any_lane(is_open):
            _drop(gathered, outside)
        if not simd.any_lane(is_open):
            return inside, left
        side = _weigh(gathered, simd.maximum(pivot, -1), zero, zero, law, True, weights)[0]
        is_inside = is_open & (side < 1)
        inside, left = simd.where(is_inside, pivot, inside), simd.where(is_inside, 1 - side, left)
        outside = simd.where(is_open & ~is_inside, pivot, outside)


@borrowing
def _solve(gathered: Gathered, law: Law, is_steep: bool, tolerance: float, weights: Array) -> tuple[Vector, Vector]:
    """Fill `weights`, and return the sums of `_weigh` at the root."""
    x, _, counts = gathered
    zero = simd.splat(x, 0)
    edge, unknown, stretch, is_open = zero, zero + 1, zero + 1, zero == zero
    if is_steep:
        edge, left = _support_edge(gathered, law, weights)
        size = zero
        for at in range(0, _extent(counts), simd.lanes(x)):
            size += simd.where(simd.load(x, at) > -1, 1, 0)
        # Ties for the peak share the mass evenly.
        is_open, stretch = edge < 0, 1 / law[0]
        unknown = simd.where(is_open, simd.minimum(left, 1 / across(size, len(counts) == 1)), 1)
    bracket, mass, moment = (zero, zero + 1, zero + 2, zero + 2), zero, zero
    for _ in range(MOST_STEPS):
        lift = simd.power(unknown, stretch) if is_steep else unknown
        side, slope, mass, moment = _weigh(gathered, edge, lift, unknown, law, is_steep, weights)
        slope *= side * stretch / unknown
        following, bracket = advance_compiled(simd.where, unknown, side - 1, slope, bracket)
        is_open &= (mass > 0) & (abs(side - 1) > tolerance) & (bracket[2] > 2e-16 * following)
        if not simd.any_lane(is_open):
            break
        unknown = simd.where(is_open, following, unknown)
    return mass, moment


@borrowing
def _scatter(gathered: Gathered, lane: int, weights: Array, mass: float, peak: float, out: Array, row: int) -> float:
    """Write a row's p to `out` unless that is empty, and return ⟨x, p⟩."""
    (x, columns, counts), expected, inverse = gathered, 0.0, 1 / mass
    end = (row + 1) * out.shape[1]
    for at in range(row * out.shape[1], end if len(out) else 0, simd.lanes(out)):
        store_in_row(out, at, end, simd.splat(out, 0 if peak == peak else np.nan))
    for slot in range(counts[lane]):
        at = slot * len(counts) + lane
        expected += weights[at] * inverse * x[at]
        x[at] = -np.inf
        if len(out):
            out[row, columns[at]] = weights[at] / mass
    return expected


@kernel
def power_law_rows(start: int, stop: int, scores: Array, laws: Array, summary: Array, out: Array) -> None:
    """Fill `summary` with the peak, ⟨x, p⟩, Σ u^r and Σ u^(r+1), and `out` with p unless it is empty.

    `laws` has a row of r, b, c and scale for each row of scores, or one for all. Rows share b, which is 0
    or 1, and c, and whether r < 1.
    """
    width, classes = simd.lanes(laws), scores.shape[1]
    together = 1 if classes > LONGEST_TRANSPOSED_ROW else width
    size, is_steep = classes * together + simd.WIDE * width, laws[0, 0] < 1 and laws[0, 1] > 0
    x, weights, counts = scratch(laws, size), scratch(laws, size), np.empty(together, np.int64)
    gathered = x, np.empty(size, np.int64), counts
    for at in range(size):
        x[at] = -np.inf
    for first in range(start, stop, together):
        r = simd.splat(laws, laws[min(first, len(laws) - 1), 0])
        for lane in range(together):
            row, counts[lane] = first + lane, 0
            if row < stop:
                own, summary[0, row] = min(row, len(laws) - 1), _peak(scores, row)
                r = simd.where(simd.lane_numbers(laws) == lane, laws[own, 0], r)
                _gather(scores, row, summary[0, row], laws[own, 3], gathered, lane)
        law, tolerance = (r, laws[0, 1], laws[0, 2]), simd.epsilon(scores) / 4 + 4e-16
        mass, moment = _solve(gathered, law, is_steep, tolerance, weights)
        for row in range(first, min(first + together, stop)):
            lane = row - first
            summary[1, row] = _scatter(gathered, lane, weights, simd.lane(mass, lane), summary[0, row], out, row)
            if counts[lane]:
                summary[2, row], summary[3, row] = simd.lane(mass, lane), simd.lane(moment, lane)
