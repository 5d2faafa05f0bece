"""The walk over scores `[examples, classes, columns]`, in which each column is one prediction.

Neighbouring columns already lie as `layout` puts short rows, one in each lane. A strip is a vector's
width of columns. Memory is read and written by panels of several strips, since one line in each page is slow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, inline, subroutine
from fenchel.cpu.runtime.simd.aligned import scratch
from fenchel.cpu.runtime.threads import over_rows
from fenchel.cpu.simplex.candidates import pad
from fenchel.cpu.simplex.rows import SHORTEST_GROUPED_ROW, finite_scale, shift_to_peak
from fenchel.cpu.simplex.storage import store_in_row
from fenchel.ops.operation import Array

# A multiple of any lane count.
_PANEL = 64
# The processor foresees no access that skips most of a page.
_ROWS_AHEAD = 8


def panel_count(source: Array) -> int:
    """The panels of all examples are numbered in one sequence."""
    return len(source) * -(-int(source.shape[2]) // _PANEL)


def over_panels(kernel: Callable[..., None], nanoseconds: float, source: Array, *arguments: Any) -> None:
    """Call `kernel(start, stop, source, *arguments)` on ranges of panels. `nanoseconds` is its rough time per entry."""
    over_rows(kernel, panel_count(source), nanoseconds * source.size / panel_count(source), source, *arguments)


@subroutine
def strips_for(source: Array) -> Array:
    """Room for each strip of a panel and its padding, and for one more."""
    width = simd.lanes(source)
    strips: Array = scratch(source, (_PANEL // width + 1, (source.shape[1] + simd.WIDE + 1) * width))
    return strips


@inline
def _locate(source: Array, panel: int) -> tuple[int, int]:
    """Where a panel begins, and how many columns it has."""
    _, classes, columns = source.shape
    example, across = divmod(panel, (columns + _PANEL - 1) // _PANEL)
    return example * classes * columns + across * _PANEL, min(_PANEL, columns - across * _PANEL)


@borrowing
def read_panel(source: Array, panel: int, strips: Array) -> int:
    """Copy a panel to `strips`, and return how many it fills."""
    width, (begin, size), (_, classes, columns) = simd.lanes(source), _locate(source, panel), source.shape
    count: int = (size + width - 1) // width
    for row in range(classes):
        at = begin + row * columns
        for strip in range(count):
            simd.prefetch(source, at + strip * width + _ROWS_AHEAD * columns)
            vector = simd.load_part(source, at + strip * width, size - strip * width, 0)
            simd.store(strips, (strip, row * width), vector)
    return count


@borrowing
def write_panel(strips: Array, panel: int, out: Array) -> None:
    width, (begin, size), (_, classes, columns) = simd.lanes(out), _locate(out, panel), out.shape
    for row in range(classes):
        at = begin + row * columns
        for strip in range((size + width - 1) // width):
            simd.prefetch(out, at + strip * width + _ROWS_AHEAD * columns)
            store_in_row(out, at + strip * width, at + size, simd.load(strips, (strip, row * width)))


@inline
def _maxima_of_fours(work: Array, count: int, target: Array) -> int:
    width = simd.lanes(work)
    for at in range(0, count * width, 4 * width):
        low = simd.maximum(simd.load(work, at), simd.load(work, at + width))
        high = simd.maximum(simd.load(work, at + 2 * width), simd.load(work, at + 3 * width))
        simd.store(target, at // 4, simd.maximum(low, high))
    return pad(target, (count + 3) // 4 * width)


@borrowing
def solve_columns(
    start: int,
    stop: int,
    scores: Array,
    settings: Array,
    values: Array,
    out: Array,
    strips: Array,
    bound: Any,
    solve: Any,
    probability: Any,
) -> None:
    """Fill `out` with predictions, and `values` with each panel's sum of conjugates.

    `settings` holds the parameter and the scale. The functions are those of `solve_rows`.
    """
    width, classes, spare = simd.lanes(scores), scores.shape[1], strips[-1]
    parameter, scale = simd.splat(scores, settings[0]), finite_scale(simd.splat(scores, settings[1]))
    for panel in range(start, stop):
        size, values[panel] = _locate(scores, panel)[1], 0
        for strip in range(read_panel(scores, panel, strips)):
            work, threshold = strips[strip], simd.splat(scores, -1)
            peak = shift_to_peak(work, pad(work, classes * width), False, scale)
            if bound is not None and classes >= SHORTEST_GROUPED_ROW:
                threshold = bound(spare, _maxima_of_fours(work, classes, spare), False, parameter)
            first, second, value = solve(work, classes, False, parameter, threshold)
            value = peak + simd.where(peak > -np.inf, value, 0)
            values[panel] += simd.total(simd.where(simd.lane_numbers(scores) < size - strip * width, value, 0))
            found = simd.widen(first), simd.widen(second), simd.widen(parameter)
            top, blank = simd.widen(peak), simd.widen(simd.where(peak == -np.inf, 0, peak))
            for at in range(0, classes * width, simd.WIDE * width):
                p = probability(simd.load_wide(work, at), *found)
                simd.store_wide(work, at, simd.where(top > -np.inf, p, blank))
        write_panel(strips, panel, out)
