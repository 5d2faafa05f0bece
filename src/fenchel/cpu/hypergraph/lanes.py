"""The log-partition and its gradient for a *group* of examples, one in each lane, with no exponential on any edge.

A place holds three vectors: the mantissa and the whole binary exponent of its weight, and its flow. So a weight keeps
the dtype's relative precision at any size. A forbidden score only gets a very low exponent. An example in which that
could show, or whose exponents would round, is given NaN and left to the sweeps in log space.
"""

import math

import numpy as np

from fenchel.cpu.hypergraph.plan import (
    EDGE_STRIDE,
    EDGES,
    FIRST_PATCH,
    FIRST_SCORE,
    NO_TERM,
    STOP_PATCH,
    TABLE,
    TERMS,
    WORDS,
    Plan,
    enter,
    place_at,
    position_of,
)
from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, kernel
from fenchel.cpu.runtime.simd import Mask, Vector, aligned
from fenchel.cpu.runtime.simd.exponents import exponent_of, mantissa_of, nearest_whole, power_of_fraction, power_of_two
from fenchel.ops.operation import Array

VECTORS = 3
_EXPONENT, _FLOW = 1, 2
# The most terms that may differ between the edges of an item.
MOST_VARYING = 3


@borrowing
def _forbidden(like: Array) -> float:
    """The exponent of -inf: as low as whole numbers are sure to be exact."""
    return float(-1 / simd.epsilon(like))


@borrowing
def negligible(like: Array) -> float:
    """Shares and flows below 2 to this power are dropped, so that no product of two is denormal."""
    return -60.0 if simd.epsilon(like) > 1e-10 else -500.0


@borrowing
def _get(chart: Array, place: int, part: int) -> Vector:
    return simd.load(chart, (VECTORS * place + part) * simd.lanes(chart))


@borrowing
def _set(chart: Array, place: int, part: int, vector: Vector) -> None:
    simd.store(chart, (VECTORS * place + part) * simd.lanes(chart), vector)


@borrowing
def _add_flow(chart: Array, place: int, flow: Vector) -> None:
    _set(chart, place, _FLOW, _get(chart, place, _FLOW) + flow)


@borrowing
def _start(chart: Array, place: int, mantissa: Vector, exponent: Vector) -> None:
    _set(chart, place, 0, mantissa)
    _set(chart, place, _EXPONENT, exponent)
    _set(chart, place, _FLOW, simd.splat(chart, 0.0))


@borrowing
def _transpose_in(rows: Array, first: int, count: int, column: int, block: Array, chart: Array, part: int) -> None:
    lanes = simd.lanes(chart)
    for lane in range(count):
        simd.store(block, lane * lanes, simd.load_part(rows, (first + lane, column), rows.shape[1] - column, 0.0))
    simd.transpose_block(block, 0, lanes, chart, (VECTORS * (FIRST_SCORE + column) + part) * lanes, VECTORS * lanes)


@borrowing
def _load(
    plan: Plan, leaves: tuple[Array, Array], first: int, count: int, strength: float, chart: Array, block: Array
) -> Vector:
    """Begin the chart, and return each example's highest exponent."""
    (scores, factors), lanes, one = leaves, simd.lanes(chart), simd.splat(chart, 1.0)
    unit, top = strength * math.log(2), one
    unit_error, least, scale = unit - simd.cast(chart, unit), _forbidden(chart) * unit, 1 / unit
    for column in range(0, scores.shape[1], lanes):
        if len(factors):
            _transpose_in(factors, first, count, column, block, chart, _FLOW)
        _transpose_in(scores, first, count, column, block, chart, 0)
        for place in range(FIRST_SCORE + column, FIRST_SCORE + column + lanes):
            score = simd.maximum(least, _get(chart, place, 0))
            whole = nearest_whole(score * scale)
            top = simd.maximum(whole, top)
            # A product that is used only once fuses with its subtraction, so a large score loses no digits here.
            mantissa = power_of_fraction((score - whole * unit - whole * unit_error) * scale)
            _start(chart, place, mantissa * _get(chart, place, _FLOW) if len(factors) else mantissa, whole)
    for place in range(plan.first_item, plan.size):
        _start(chart, place, one, one * _forbidden(chart))
    _start(chart, 0, one, one - one)
    _start(chart, 1, one, one * _forbidden(chart))
    return top


@borrowing
def _store(chart: Array, block: Array, first: int, count: int, gradient: Array) -> None:
    lanes, width = simd.lanes(chart), gradient.shape[1]
    for column in range(0, width, lanes):
        simd.transpose_block(
            chart, (VECTORS * (FIRST_SCORE + column) + _FLOW) * lanes, VECTORS * lanes, block, 0, lanes
        )
        for lane in range(count):
            if column + lanes <= width:
                simd.store(gradient, (first + lane, column), simd.load(block, lane * lanes))
            else:
                simd.store_part(gradient, (first + lane, column), width - column, simd.load(block, lane * lanes))


@borrowing
def _enter_alike(plan: Plan, waves: Array, first: int, waiting: int, stage: int, sizes: Array) -> tuple[int, int]:
    """Enter a stage for some `waiting` lanes, whose waves differ only in their heads. Return it, and the other lanes.

    `sizes` gets a vector for each axis of the heads, and the wave the largest of each.
    """
    lanes, patches, alike = simd.lanes(sizes), plan.patches, waiting
    wave = enter(plan, waves, first + simd.lowest_bit(waiting), stage)
    for axis in range(3):
        simd.store(sizes, axis * lanes, simd.splat(sizes, waves[wave + axis]))
    for at in range(waves[wave + FIRST_PATCH], waves[wave + STOP_PATCH]):
        slot, offset = patches[at, 0], patches[at, 1] + plan.stages[stage, 1] * patches[at, 3]
        for lane in range(lanes if patches[at, 2] else 0):
            if waiting >> lane & 1:
                own = plan.numbers[offset + (first + lane) * patches[at, 2]]
                if slot < wave + 3:
                    sizes[(slot - wave) * lanes + lane], waves[slot] = own, max(waves[slot], own)
                elif own != waves[slot]:
                    alike &= ~(1 << lane)
    for lane in range(lanes if alike + 1 != 1 << lanes else 0):
        if not alike >> lane & 1:
            sizes[lane] = 0
    return wave, waiting & ~alike


@borrowing
def _varying(waves: Array, wave: int) -> tuple[int, int, int]:
    """The terms that differ between edges, and then `NO_TERM`."""
    a = b = c = NO_TERM + 0 * wave
    for term in range(wave + 2 * WORDS, wave + (2 + waves[wave + TERMS]) * WORDS, WORDS):
        if waves[term + EDGE_STRIDE]:
            a, b, c = term, a, b
    return a, b, c


@borrowing
def _shared(waves: Array, numbers: Array, wave: int, head: tuple[int, int, int], chart: Array, flow: Vector) -> Vector:
    """Add `flow` to the terms that all edges share, and return the mantissa and exponent of their product."""
    mantissa, exponent = simd.splat(chart, 1.0), simd.splat(chart, 0.0)
    for term in range(wave + 2 * WORDS, wave + (2 + waves[wave + TERMS]) * WORDS, WORDS):
        if not waves[term + EDGE_STRIDE]:
            place = place_at(waves, numbers, term, position_of(waves, term, head))
            mantissa, exponent = mantissa * _get(chart, place, 0), exponent + _get(chart, place, _EXPONENT)
            _add_flow(chart, place, flow)
    return mantissa, exponent


@borrowing
def _list_edges(
    waves: Array,
    numbers: Array,
    terms: tuple[int, int, int],
    head: tuple[int, int, int],
    chart: Array,
    edges: Array,
    count: int,
    products: Array,
) -> Vector:
    """Fill in each edge's three places, and the mantissa and exponent of their product. Return the highest exponent."""
    (a, b, c), lanes, peak = terms, simd.lanes(chart), simd.splat(chart, -np.inf)
    at_a, at_b, at_c = position_of(waves, a, head), position_of(waves, b, head), position_of(waves, c, head)
    step_a, step_b, step_c = waves[a + EDGE_STRIDE], waves[b + EDGE_STRIDE], waves[c + EDGE_STRIDE]
    is_direct = max(waves[a + TABLE], waves[b + TABLE], waves[c + TABLE]) < 0
    for edge in range(count):
        x, y, z = at_a, at_b, at_c
        if not is_direct:
            x, y, z = place_at(waves, numbers, a, x), place_at(waves, numbers, b, y), place_at(waves, numbers, c, z)
        mantissa = _get(chart, x, 0) * _get(chart, y, 0)
        exponent = _get(chart, x, _EXPONENT) + _get(chart, y, _EXPONENT)
        edges[np.uint64(3 * edge)], edges[np.uint64(3 * edge + 1)] = x, y
        if c != NO_TERM:
            edges[np.uint64(3 * edge + 2)] = z
            mantissa, exponent = mantissa * _get(chart, z, 0), exponent + _get(chart, z, _EXPONENT)
        simd.store(products, 2 * edge * lanes, mantissa)
        simd.store(products, (2 * edge + 1) * lanes, exponent)
        peak, at_a, at_b, at_c = simd.maximum(exponent, peak), at_a + step_a, at_b + step_b, at_c + step_c
    return peak


@borrowing
def _weight(products: Array, edge: int, unit: Vector) -> Vector:
    """An edge's weight over 2 to the power `unit`. NaN stays."""
    gap = simd.load(products, (2 * edge + 1) * simd.lanes(products)) - unit
    power = simd.where(gap > negligible(products), power_of_two(gap), 0.0)
    return simd.load(products, 2 * edge * simd.lanes(products)) * power


@borrowing
def _visit(
    waves: Array,
    numbers: Array,
    wave: int,
    terms: tuple[int, int, int],
    head: tuple[int, int, int],
    is_live: Mask,
    scratch: tuple[Array, Array, Array],
    is_backward: bool,
) -> Mask:
    """Write an item, and return the lanes where it is NaN; or hand on its flow."""
    (chart, edges, products), count = scratch, waves[wave + EDGES]
    item = place_at(waves, numbers, wave + WORDS, position_of(waves, wave + WORDS, head))
    flow = _get(chart, item, _FLOW)
    is_flowing = is_live & (flow > 2.0 ** negligible(chart))
    if not simd.any_lane(is_flowing if is_backward else is_live):
        return is_flowing
    mantissa, exponent = _shared(waves, numbers, wave, head, chart, simd.where(is_flowing, flow, 0.0))
    peak = _list_edges(waves, numbers, terms, head, chart, edges, count, products)
    if is_backward:
        unit, factor = _get(chart, item, _EXPONENT) - exponent, flow * mantissa / _get(chart, item, 0)
        for edge in range(count if terms[0] != NO_TERM else 0):
            share = simd.where(is_flowing, _weight(products, edge, unit) * factor, 0.0)
            _add_flow(chart, edges[np.uint64(3 * edge)], share)
            if terms[1] != NO_TERM:
                _add_flow(chart, edges[np.uint64(3 * edge + 1)], share)
            if terms[2] != NO_TERM:
                _add_flow(chart, edges[np.uint64(3 * edge + 2)], share)
        return is_flowing
    total = simd.splat(chart, 0.0)
    for edge in range(count):
        total += _weight(products, edge, peak)
    total *= mantissa
    _set(chart, item, 0, simd.where(is_live, mantissa_of(total), _get(chart, item, 0)))
    _set(
        chart, item, _EXPONENT, simd.where(is_live, exponent + peak + exponent_of(total), _get(chart, item, _EXPONENT))
    )
    return is_live & ~(total < np.inf)


@borrowing
def _sweep(
    plan: Plan,
    waves: Array,
    first: int,
    count: int,
    sizes: Array,
    scratch: tuple[Array, Array, Array],
    is_backward: bool,
) -> int:
    """One pass over the stages. On the way up it returns a bit for each lane that met a NaN."""
    lanes, stages, spoiled = simd.lanes(sizes), len(plan.stages), simd.splat(sizes, 0.0) > 0.0
    for turn in range(stages):
        waiting = (1 << count) - 1
        while waiting:
            wave, waiting = _enter_alike(plan, waves, first, waiting, stages - 1 - turn if is_backward else turn, sizes)
            terms = _varying(waves, wave)
            for i in range(waves[wave] if waves[wave + EDGES] > 0 else 0):
                for j in range(waves[wave + 1]):
                    is_row = (simd.load(sizes, 0) > i) & (simd.load(sizes, lanes) > j)
                    for k in range(waves[wave + 2]):
                        is_live = is_row & (simd.load(sizes, 2 * lanes) > k)
                        spoiled |= _visit(waves, plan.numbers, wave, terms, (i, j, k), is_live, scratch, is_backward)
    return int(simd.bits(spoiled))


@kernel
def solve_groups(
    start: int,
    stop: int,
    plan: Plan,
    leaves: tuple[Array, Array],
    strength: float,
    parts: float,
    values: Array,
    gradient: Array,
) -> None:
    """The values, and the gradient unless that has no rows. No derivation takes more than `parts` scores.

    `leaves` are the scores and, unless they have no rows, modest factors on their weights.
    """
    lanes, waves = simd.lanes(gradient), plan.waves.copy()
    ends = (3 + lanes) * lanes, (3 + lanes + 2 * plan.most_edges) * lanes
    memory = aligned.scratch(gradient, ends[1] + VECTORS * (plan.size + lanes) * lanes)
    sizes, block, chart = memory[: 3 * lanes], memory[3 * lanes : ends[0]], memory[ends[1] :]
    scratch = chart, np.empty(3 * plan.most_edges, np.int64), memory[ends[0] : ends[1]]
    for at in range(len(block)):
        block[at] = 0
    for first in range(start, stop, lanes):
        count, reach = min(lanes, stop - first), -_forbidden(chart) / 4
        top = _load(plan, leaves, first, count, strength, chart, block)
        for turn in range(1 + (len(gradient) > 0)):
            spoiled = _sweep(plan, waves, first, count, sizes, scratch, turn > 0)
            for lane in range(0 if turn else count):
                goal = VECTORS * plan.goals[first + lane] * lanes + lane
                exponent = float(chart[goal + _EXPONENT * lanes])
                is_sure = exponent > -reach and simd.lane(top, lane) * parts < reach and not spoiled >> lane & 1
                value = strength * (exponent * math.log(2) + math.log(np.float64(chart[goal])))
                values[first + lane], chart[goal + _FLOW * lanes] = value if is_sure else np.nan, is_sure
        if len(gradient):
            _store(chart, block, first, count, gradient)
