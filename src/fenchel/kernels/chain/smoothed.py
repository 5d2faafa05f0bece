"""The smoothed recursion in log space, which is exact for any scores, and its gradient."""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.chain.operators import Smoothing, local_probabilities, new_smoothing, smooth
from fenchel.kernels.chain.recursion import Tables, forward, new_tables
from fenchel.kernels.chain.rows import fill_row, load_matrix, padded_rows, store_matrix, store_unary
from fenchel.kernels.compiler import inline, kernel, subroutine
from fenchel.kernels.primitive import Array


@inline
def revisit(transition: Array, tables: Tables, smoothing: Smoothing, step: int, steps: int) -> None:
    """Rebuild a step's local probabilities after the forward pass."""
    positions, values, peaks, matrix, exit_matrix = tables
    if step < steps and len(transition) > 1:
        load_matrix(transition, positions[step], matrix)
    local_probabilities(values, step, matrix if step < steps else exit_matrix, peaks, smoothing)


@subroutine
def flow_back(flows: Array, marginals: Array, step: int) -> None:
    """Turn local probabilities into the step's transition marginals, and sum those into the step before."""
    for source in range(len(flows)):
        total = simd.splat(flows, 0)
        for target in range(0, flows.shape[1], simd.lanes(flows)):
            flow = simd.load(flows, (source, target)) * simd.load(marginals, (step, target))
            simd.store(flows, (source, target), flow)
            total += flow
        marginals[step - 1, source] = simd.total(total)


@subroutine
def collect(flows: Array, sums: Array, step: int, position: int, out: Array) -> None:
    """Write a step's flows to `out` `[1 or T-1, K, K]`. Shared ones wait in `sums` until step 1, which comes last."""
    for at in range(0, sums.size, simd.lanes(sums)):
        simd.store(sums, at, simd.load(sums, at) + simd.load(flows, at))
    if step == 1 or len(out) > 1:
        store_matrix(sums, position, out)
        for source in range(len(sums)):
            fill_row(sums, source, 0.0)


@kernel
def smoothed_rows(
    start: int,
    stop: int,
    unary: Array,
    transition: Array,
    mask: Array,
    is_gini: bool,
    strength: float,
    pending: Array,
    value: Array,
    marginals: Array,
    counts: Array,
) -> None:
    """Solve the `pending` examples. `marginals` and `counts` are empty, or zero where nothing is written."""
    length, tags = unary.shape[1:]
    tables, smoothing = new_tables(length, tags), new_smoothing(length, tags, is_gini, strength)
    rows, sums = padded_rows(length + 1, tags), padded_rows(tags, tags)
    for example in range(start, stop):
        if not pending[example]:
            continue
        matrices = transition[example]
        steps, value[example] = forward(unary[example], matrices, mask[example], tables, smooth, smoothing)
        if len(marginals) == 0 or not value[example] > -np.inf:
            continue
        fill_row(rows, steps, 0.0)
        rows[steps, 0] = 1
        for step in range(steps, 0, -1):
            revisit(matrices, tables, smoothing, step, steps)
            flow_back(smoothing.local, rows, step)
            if step < steps:
                collect(smoothing.local, sums, step, tables.positions[step], counts[example])
        store_unary(rows, tables.positions, steps, marginals[example])
