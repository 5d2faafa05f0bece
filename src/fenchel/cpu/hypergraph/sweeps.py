"""The recursion on one example, in float64: values upwards, flows downwards, and the derivatives of both.

An item's *flow* is how often a derivation uses it on average, so the flows of the scores are the gradient. Along a
tangent, a value changes by its *motion* and a flow by its *change*. No edge is stored: each sweep weighs them anew.
"""

from typing import NamedTuple

import numpy as np

from fenchel.cpu.hypergraph.plan import EDGES, FIRST_SCORE, Plan, enter
from fenchel.cpu.hypergraph.tiles import MAX, SHANNON, Tile, collect, fetch_items, peak_of, put_items, spread, weigh
from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, kernel, subroutine
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import CACHE_LINE, scratch, whole_vectors
from fenchel.ops.operation import Array

# The planes after the values. A sweep that is to be traced keeps each item's number in place of its flow.
FLOWS, MOTIONS, CHANGES = 1, 2, 3
NUMBERS = FLOWS


class Work(NamedTuple):
    """One thread's memory. `plane` is the distance between the chart's planes."""

    chart: Array
    plane: int
    waves: Array
    weights: Array
    slopes: Array
    # For each stage, how many items come before it.
    firsts: Array


@subroutine
def new_work(plan: Plan, planes: int) -> Work:
    room = (plan.most_edges + 1) * CACHE_LINE // 8
    weights, slopes, waves = scratch(0.0, room), scratch(0.0, room), np.empty(len(plan.waves), np.int64)
    for at in range(len(waves)):
        waves[at] = plan.waves[at]
    plane = whole_vectors(weights, plan.size) + simd.lanes(weights)
    return Work(scratch(0.0, planes * plane), plane, waves, weights, slopes, np.empty(len(plan.stages), np.int64))


@borrowing
def fill(chart: Array, start: int, stop: int, value: float) -> None:
    """Both ends are whole vectors."""
    for at in range(start, stop, simd.lanes(chart)):
        simd.store(chart, at, simd.splat(chart, value))


@borrowing
def _copy(source: Array, row: int, chart: Array, start: int) -> None:
    for at in range(source.shape[1]):
        chart[np.uint64(start + at)] = source[row, np.uint64(at)]


@borrowing
def load_scores(plan: Plan, work: Work, scores: tuple[Array, Array], row: int) -> None:
    chart = work.chart
    fill(chart, plan.first_item & -simd.lanes(chart), work.plane, -np.inf)
    chart[0], chart[1] = 0.0, -np.inf
    _copy(scores[0], row, chart, FIRST_SCORE)
    _copy(scores[1], row, chart, FIRST_SCORE)


@borrowing
def _mean_slope(work: Work, edges: int, by_weight: bool) -> Vector:
    """Over the edges that have a weight. The others' slopes may be NaN."""
    lanes, total, count = simd.lanes(work.chart), simd.splat(work.chart, 0.0), simd.splat(work.chart, 0.0)
    for edge in range(1, edges + 1):
        weight = simd.load(work.weights, edge * lanes)
        share = weight if by_weight else simd.where(weight > 0.0, 1.0, 0.0)
        total, count = (
            total + simd.where(weight > 0.0, share * simd.load(work.slopes, edge * lanes), 0.0),
            count + share,
        )
    return total / count


@borrowing
def forward(plan: Plan, work: Work, example: int, mode: int, strength: float, extra: int) -> float:
    """Fill the values, and the plane `extra` if that is `NUMBERS` or `MOTIONS`. Return the goal's value, or NaN."""
    chart, waves, lanes, number = work.chart, work.waves, simd.lanes(work.chart), 0
    for stage in range(len(plan.stages)):
        wave = enter(plan, waves, example, stage)
        edges, width, work.firsts[stage] = waves[wave + EDGES], waves[wave + 2], number
        for i in range(waves[wave] if edges > 0 else 0):
            for j in range(waves[wave + 1]):
                for k in range(0, width, lanes):
                    tile = Tile(waves, plan.numbers, wave, (i, j, k), min(lanes, width - k))
                    collect(tile, chart, 0, work.weights)
                    value, is_number = peak_of(tile, work.weights)
                    if not is_number:
                        return np.nan
                    if mode != MAX:
                        total, lift = weigh(work.weights, edges, value, mode, strength)
                        value += strength * (simd.log(total) if mode == SHANNON else lift)
                    put_items(tile, value + simd.load(work.weights, 0), chart, 0)
                    if extra:
                        other = simd.lane_numbers(chart) + number
                        if extra == MOTIONS:
                            collect(tile, chart, MOTIONS * work.plane, work.slopes)
                            other = _mean_slope(work, edges, True) + simd.load(work.slopes, 0)
                        put_items(tile, other, chart, extra * work.plane)
                    number += tile.count
    goal: float = chart[plan.goals[example]]
    return goal if goal < np.inf else np.nan


@borrowing
def _spread_changes(tile: Tile, work: Work, flow: Vector, scale: Vector, mode: int, strength: float) -> None:
    chart, lanes, edges = work.chart, simd.lanes(work.chart), tile.waves[tile.wave + EDGES]
    collect(tile, chart, MOTIONS * work.plane, work.slopes)
    mean, change = _mean_slope(work, edges, mode == SHANNON), fetch_items(tile, chart, CHANGES * work.plane)
    for edge in range(1, edges + 1):
        weight = simd.load(work.weights, edge * lanes) * scale
        shift = (simd.load(work.slopes, edge * lanes) - mean) * (flow * (1 / strength))
        own = change * weight + (shift * weight if mode == SHANNON else shift)
        simd.store(work.slopes, edge * lanes, simd.where((weight > 0.0) & (flow > 0.0), own, 0.0))
    simd.store(work.slopes, 0, change)
    spread(tile, work.slopes, chart, CHANGES * work.plane)


@borrowing
def _backward(plan: Plan, work: Work, example: int, mode: int, strength: float, wants_changes: bool) -> None:
    chart, waves, lanes, flows = work.chart, work.waves, simd.lanes(work.chart), FLOWS * work.plane
    chart[flows + plan.goals[example]] = 1.0
    for stage in range(len(plan.stages) - 1, -1, -1):
        wave = enter(plan, waves, example, stage)
        edges, width = waves[wave + EDGES], waves[wave + 2]
        for i in range(waves[wave] if edges > 0 else 0):
            for j in range(waves[wave + 1]):
                for k in range(0, width, lanes):
                    tile = Tile(waves, plan.numbers, wave, (i, j, k), min(lanes, width - k))
                    flow = fetch_items(tile, chart, flows)
                    if not simd.any_lane(flow > 0.0):
                        continue
                    collect(tile, chart, 0, work.weights)
                    scale = 1.0 / weigh(work.weights, edges, peak_of(tile, work.weights)[0], mode, strength)[0]
                    if wants_changes:
                        _spread_changes(tile, work, flow, scale, mode, strength)
                    for edge in range(1, edges + 1):
                        share = simd.load(work.weights, edge * lanes) * (scale * flow)
                        simd.store(work.weights, edge * lanes, simd.where(flow > 0.0, share, 0.0))
                    simd.store(work.weights, 0, flow)
                    spread(tile, work.weights, chart, flows)


@kernel
def solve_rows(
    start: int,
    stop: int,
    plan: Plan,
    scores: tuple[Array, Array],
    tangents: Array,
    mode: int,
    strength: float,
    values: Array,
    derivatives: Array,
) -> None:
    """The values; and unless `derivatives` has no rows, the gradient, or with `tangents` the Hessian product."""
    last = CHANGES if len(tangents) else FLOWS if len(derivatives) else 0
    work = new_work(plan, last + 1)
    chart, plane = work.chart, work.plane
    for example in range(start, stop):
        load_scores(plan, work, scores, example)
        fill(chart, plane, (last + 1) * plane, 0.0)
        _copy(tangents, example, chart, MOTIONS * plane + FIRST_SCORE)
        values[example] = value = forward(plan, work, example, mode, strength, MOTIONS * (last == CHANGES))
        if last:
            if value > -np.inf:
                _backward(plan, work, example, mode, strength, last == CHANGES)
            blank = 0.0 if value == value else np.nan
            for at in range(derivatives.shape[1]):
                derivatives[example, np.uint64(at)] = chart[np.uint64(last * plane + FIRST_SCORE + at)] + blank
