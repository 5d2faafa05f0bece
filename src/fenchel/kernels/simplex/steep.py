"""Entmax for α > 2, where the smallest supported probability is lost in the rounding of τ.

With e = α - 1 and x = e · (score - peak) / strength, the support is found first, by pivoting. Then
Newton's method solves for its smallest probability s: each other is (x - x_least + s^e)^(1/e), which
is convex in s. All of it runs in float64.
"""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.random import uniform
from fenchel.kernels.simd import Vector

_MOST_STEPS = 200


@inline
def _probability(gap: Vector, least: float, excess: float) -> Vector:
    above = simd.exp(simd.log(gap + least**excess) / excess)
    return simd.where(gap > 0, above, simd.where(gap == 0, least, 0))


@subroutine
def _mass(x: Array, count: int, edge: float, least: float, excess: float) -> tuple[float, float]:
    """The total probability if the scores at `edge` get `least`, and `least` times its slope in that."""
    mass = slope = simd.splat(x, 0)
    lift = least**excess
    for at in range(0, count, simd.lanes(x)):
        gap = simd.load_part(x, at, count - at, -np.inf) - edge
        p = _probability(gap, least, excess)
        mass += p
        slope += simd.where(gap > 0, p * lift / (gap + lift), p)
    return simd.total(mass), simd.total(slope)


@subroutine
def _support_edge(x: Array, count: int, excess: float) -> tuple[float, int]:
    """The smallest x in the support, and the support's size. The rest are dropped from `x`."""
    inside, outside = 0.0, -1.0
    for attempt in range(count + 1):
        kept = undecided = 0
        for at in range(count):
            x[kept] = x[at]
            undecided += outside < x[at] < inside
            kept += x[at] > outside
        count = kept
        if undecided == 0:
            break
        skip, pivot = int(uniform(np.uint64(0), attempt) * undecided), 0.0
        for at in range(count):
            if x[at] < inside:
                pivot = x[at] if skip == 0 else pivot
                skip -= 1
        if _mass(x, count, pivot, 0.0, excess)[0] < 1:
            inside = pivot
        else:
            outside = pivot
    return inside, count


@kernel
def steep_rows(start: int, stop: int, scores: Array, settings: Array, summary: Array, out: Array) -> None:
    """As `solve_rows`, with float64 `settings` and `summary`."""
    classes = scores.shape[1]
    x, shifted = np.empty(classes), np.empty(classes)
    for row in range(start, stop):
        excess, scale, peak = settings[0, row], settings[1, row], -np.inf
        for column in range(classes):
            score = np.float64(scores[row, column])
            peak = np.nan if not score < np.inf else score if score > peak else peak
        summary[0, row], summary[1, row] = peak, 0.0
        for column in range(classes if len(out) else 0):
            out[row, column] = np.nan if np.isnan(peak) else 0.0
        if not peak > -np.inf:
            continue
        for column in range(classes):
            x[column] = shifted[column] = (scores[row, column] - peak) * scale
        edge, count = _support_edge(x, classes, excess)
        least = 1 / count
        for _ in range(_MOST_STEPS):
            mass, slope = _mass(x, count, edge, least, excess)
            lower = least * (1 - (mass - 1) / slope)
            if not 0 < lower < least:
                break
            least = lower
        expected = 0.0
        for column in range(classes):
            if shifted[column] >= edge:
                p = simd.lane(_probability(simd.splat(x, shifted[column] - edge), least, excess), 0)
                expected += p * shifted[column]
                if len(out):
                    out[row, column] = p
        summary[1, row] = ((1 + edge - least**excess) / excess + expected) / (1 + excess)


@kernel
def steep_product_rows(
    start: int, stop: int, p: Array, tangent: Array, exponents: Array, scale: float, out: Array
) -> None:
    """As `product_rows`, for weights p^exponent that span so wide a range that the largest swamps the rest."""
    for row in range(start, stop):
        pivot, least = -1, np.inf
        for column in range(p.shape[1]):
            out[row, column] = 0 * p[row, column]
            if 0 < p[row, column] < least:
                pivot, least = column, np.float64(p[row, column])
        if pivot < 0:
            continue
        base, exponent = np.float64(tangent[row, pivot]), np.float64(exponents[row])
        weights = weighted = others = 0.0
        for column in range(p.shape[1]):
            if p[row, column] > 0:
                weight = (p[row, column] / least) ** exponent
                weights += weight
                weighted += weight * (tangent[row, column] - base)
        for column in range(p.shape[1]):
            lead = tangent[row, column] - base - weighted / weights
            if p[row, column] > 0 and column != pivot and lead != 0:
                product = scale * np.float64(p[row, column]) ** exponent * lead
                out[row, column] = product
                others += product
        out[row, pivot] = -others
