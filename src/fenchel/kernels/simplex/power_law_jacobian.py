"""Products with the Jacobian of a prediction p ∝ d^r whose τ solves (Σ d^r)^b (Σ d^(r+1))^c = 1.

With t = p / max p, g = t^(1/r) and w = t / g, a tangent v moves τ by the mean of v under the weights
b r w + c (r + 1) t Σ t / ⟨t, g⟩, and moves p in proportion to w (v - mean) - p ⟨w, v - mean⟩.
"""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.compiler import inline, kernel
from fenchel.kernels.primitive import Array
from fenchel.kernels.simplex.rows import store_in_row


@inline
def _fetch(p: Array, tangent: Array, row: int, work: Array) -> float:
    """Copy a row to `work[0]`, and its tangent on the support to `work[1]`. Returns max p, or NaN."""
    top = poison = simd.splat(p, 0)
    for at in range(0, p.shape[1], simd.lanes(p)):
        probability = simd.load_part(p, (row, at), p.shape[1] - at, 0)
        simd.store(work, (0, at), probability)
        simd.store(
            work, (1, at), simd.where(probability > 0, simd.load_part(tangent, (row, at), p.shape[1] - at, 0), 0)
        )
        top, poison = simd.maximum(top, probability), poison + probability
    return float(simd.largest(top) + 0 * simd.total(poison))


@kernel
def power_law_product_rows(start: int, stop: int, p: Array, tangent: Array, laws: Array, out: Array) -> None:
    """`laws` is as for `power_law_rows`."""
    width, classes = simd.lanes(p), p.shape[1]
    step = simd.WIDE * width
    work = np.zeros((3, (classes + step - 1) // step * step), p.dtype)
    limit = 1e30 if p.itemsize == 4 else 1e300
    for row in range(start, stop):
        own = min(row, len(laws) - 1)
        r, b, c = laws[own, 0], laws[own, 1], laws[own, 2]
        top = _fetch(p, tangent, row, work)
        if not top > 0:
            for column in range(classes):
                out[row, column] = top
            continue
        moment = heaviest = base = weights = weighted = expected = simd.splat(p, 0)
        for at in range(0, classes, step):
            t = simd.load_wide(work, (0, at)) * (1 / top)
            g = simd.maximum(simd.power(t, simd.splat(t, 1 / r)), 1 / limit)
            simd.store_wide(work, (2, at), t / g)
            moment += simd.fold(t * g)
        # The heaviest weight may swamp the rest, so its tangent is subtracted before any sum.
        for at in range(0, classes, width):
            w = simd.load(work, (2, at))
            base, heaviest = simd.where(w > heaviest, simd.load(work, (1, at)), base), simd.maximum(w, heaviest)
        pivot = simd.largest(simd.where(heaviest == simd.largest(heaviest), base, -np.inf))
        for at in range(0, classes, width):
            w, lead = simd.load(work, (2, at)), simd.load(work, (1, at)) - pivot
            weights += w
            weighted += w * lead
            expected += simd.load(work, (0, at)) * lead
        degree, inner = b * r + c * (r + 1), np.float64(simd.total(moment))
        uniform = 1 / (top * top * inner)
        divisor = max(b * r * simd.total(weights) + c * (r + 1) * uniform, degree * uniform)
        mean = (b * r * simd.total(weighted) + c * (r + 1) * uniform * simd.total(expected)) / divisor
        drift = simd.total(weighted) - mean * simd.total(weights) if c else 0.0
        growth = np.exp((1 - 1 / r + (1 + 1 / r) * c / degree) * np.log(top) + c / degree * np.log(inner))
        factor = min(abs(r) * laws[own, 3] * growth, 1e8 * limit)
        for at in range(0, classes, width):
            probability, lead = simd.load(work, (0, at)), simd.load(work, (1, at)) - pivot
            product = (simd.load(work, (2, at)) * (lead - mean) - probability * drift) * factor
            store_in_row(out, row * classes + at, stop * classes, simd.where(probability > 0, product, 0))
