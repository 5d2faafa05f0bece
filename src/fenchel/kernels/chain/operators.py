"""The smoothed max operators, on one step of a chain.

For each target tag, z is the candidates' distance below their peak, over the strength. One number
per target, its *normaliser*, turns z into local probabilities: exp(z) times it under Shannon's
entropy, and max(z less it, 0) under Gini's.
"""

from typing import NamedTuple

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.chain.rows import padded_rows
from fenchel.kernels.compiler import inline, subroutine
from fenchel.kernels.primitive import Array
from fenchel.kernels.simd import Vector

_LARGEST = float(np.finfo(np.float64).max)


class Smoothing(NamedTuple):
    is_gini: bool
    strength: float
    scale: float
    # A row per step.
    normalisers: Array
    # The local probabilities of one step, `[from, to]`.
    local: Array


@inline
def inverse(strength: float) -> float:
    # Finite, so that a distance of 0 stays 0.
    return min(1 / strength, _LARGEST)


@subroutine
def new_smoothing(length: int, tags: int, is_gini: bool, strength: float) -> Smoothing:
    normalisers, local = padded_rows(length + 1, tags, 0.0), padded_rows(tags, tags, 0.0)
    return Smoothing(is_gini, strength, inverse(strength), normalisers, local)


@inline
def _finite_peak(peaks: Array, step: int, target: int) -> Vector:
    peak = simd.load(peaks, (step, target))
    return simd.where(peak > -np.inf, peak, 0)


@inline
def _shannon(z: Array, count: int) -> tuple[Vector, Vector]:
    mass = simd.splat(z, 0)
    for at in range(count):
        mass += simd.exp(simd.load(z, at * simd.lanes(z)))
    mass = simd.maximum(mass, 1)
    return 1 / mass, simd.log(mass)


@inline
def _gini(z: Array, count: int) -> tuple[Vector, Vector]:
    """Michelot's iteration: the threshold climbs from -1 until the support stops shrinking."""
    threshold = last_size = simd.splat(z, -1)
    while True:
        size = mass = squares = simd.splat(z, 0)
        for at in range(count):
            probability = simd.maximum(simd.load(z, at * simd.lanes(z)) - threshold, 0)
            size += simd.where(probability > 0, 1, 0)
            mass += probability
            squares += probability * probability
        if simd.all_lanes(size == last_size):
            return threshold, threshold + 0.5 * (1 + squares)
        threshold += simd.maximum(mass - 1, 0) / simd.maximum(size, 1)
        last_size = size


@subroutine
def smooth(values: Array, step: int, matrix: Array, peaks: Array, more: tuple[Smoothing]) -> None:
    """Add the operator's excess over the peaks to a step's values, and keep its normalisers."""
    is_gini, strength, scale, normalisers, z = more[0]
    # A candidate this far below the peak has probability 0.
    cut = -1.0 if is_gini else -np.inf
    for target in range(0, matrix.shape[1], simd.lanes(matrix)):
        peak, count = _finite_peak(peaks, step, target), 0
        for source in range(len(matrix)):
            distance = (values[step - 1, source] + simd.load(matrix, (source, target)) - peak) * scale
            simd.store(z, count * simd.lanes(z), distance)
            count += simd.any_lane(distance > cut)
        normaliser, excess = _gini(z, count) if is_gini else _shannon(z, count)
        simd.store(normalisers, (step, target), normaliser)
        simd.store(values, (step, target), simd.load(values, (step, target)) + strength * excess)


@subroutine
def local_probabilities(values: Array, step: int, matrix: Array, peaks: Array, smoothing: Smoothing) -> None:
    """Fill `smoothing.local` for a step. The candidates repeat the forward pass's to the last bit."""
    is_gini, _, scale, normalisers, local = smoothing
    for target in range(0, matrix.shape[1], simd.lanes(matrix)):
        peak, normaliser = _finite_peak(peaks, step, target), simd.load(normalisers, (step, target))
        for source in range(len(matrix)):
            distance = (values[step - 1, source] + simd.load(matrix, (source, target)) - peak) * scale
            probability = simd.maximum(distance - normaliser, 0) if is_gini else simd.exp(distance) * normaliser
            simd.store(local, (source, target), probability)


@inline
def curvature(probability: Vector, is_gini: bool) -> Vector:
    """The s in the local probabilities' Jacobian, diag(s) - ssᵀ/Σs."""
    return simd.where(probability > 0, 1, 0) if is_gini else probability
