"""The smoothed recursion in log space, which is exact for any scores, and its gradient."""

import numpy as np

from fenchel.kernels import simd
from fenchel.kernels.chain.operators import Smoothing, local_probabilities, new_smoothing, smooth
from fenchel.kernels.chain.recursion import Tables, forward, new_tables
from fenchel.kernels.chain.rows import add_matrix, fill_row, load_matrix, padded_rows, store_unary
from fenchel.kernels.compiler import kernel, subroutine
from fenchel.kernels.primitive import Array


@subroutine
def smoothed_values(
    unary: Array, transition: Array, mask: Array, tables: Tables, smoothing: Smoothing
) -> tuple[int, float]:
    return forward(unary, transition, mask, tables, smooth, smoothing)


@subroutine
def revisit(transition: Array, tables: Tables, smoothing: Smoothing, step: int, steps: int) -> int:
    """Rebuild a step's local probabilities after the forward pass, and return how many columns they fill."""
    positions, values, peaks, matrix, exit_matrix = tables
    if step == steps:
        local_probabilities(values, step, exit_matrix, peaks, smoothing)
        return int(exit_matrix.shape[1])
    if len(transition) > 1:
        load_matrix(transition, positions[step], matrix)
    local_probabilities(values, step, matrix, peaks, smoothing)
    return int(matrix.shape[1])


@subroutine
def flow_back(flows: Array, columns: int, marginals: Array, step: int) -> None:
    """Turn local probabilities into the step's transition marginals, and sum those into the step before."""
    for source in range(len(flows)):
        total = simd.splat(flows, 0)
        for target in range(0, columns, simd.lanes(flows)):
            flow = simd.load(flows, (source, target)) * simd.load(marginals, (step, target))
            simd.store(flows, (source, target), flow)
            total += flow
        marginals[step - 1, source] = simd.total(total)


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
    rows = padded_rows(length + 1, tags, 0.0)
    for example in range(start, stop):
        if not pending[example]:
            continue
        matrices = transition[example]
        steps, value[example] = smoothed_values(unary[example], matrices, mask[example], tables, smoothing)
        if len(marginals) == 0 or not value[example] > -np.inf:
            continue
        fill_row(rows, steps, 0.0)
        rows[steps, 0] = 1
        for step in range(steps, 0, -1):
            flow_back(smoothing.local, revisit(matrices, tables, smoothing, step, steps), rows, step)
            if step < steps:
                add_matrix(smoothing.local, tables.positions[step], counts[example])
        store_unary(rows, tables.positions, steps, marginals[example])
