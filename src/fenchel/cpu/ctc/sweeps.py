"""CTC's log-partition, marginals and best path, in float64 and log space, with the labels in the vector lanes.

Lane i holds the blank before label i, and that label. The blank is entered from itself and from label i - 1. Label i is
entered from itself and from the same two, or from the blank alone if it repeats its neighbour. So a lane takes two sums
of two terms, and the `table` keeps one share for each: a number per frame and state.
"""

import math

import numpy as np

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import inline, kernel, subroutine
from fenchel.cpu.runtime.simd import Vector
from fenchel.cpu.runtime.simd.aligned import rows_like, scratch, whole_vectors
from fenchel.ops.operation import Array

# Below any mass that counts.
_TRACE = 1e-300


@kernel
def solve_rows(
    start: int,
    stop: int,
    scores: Array,
    context: tuple[Array, Array, Array],
    settings: tuple[int, float, float],
    table_size: int,
    values: Array,
    gradient: Array,
    paths: Array,
) -> None:
    """`settings` are the blank, the strength and the largest negligible mass.

    Unless `paths` is empty, sums are maxima. A table is only for them or for a gradient, and else has size 0.
    """
    (all_labels, lengths, label_lengths), (blank, strength, negligible) = context, settings
    work = rows_like(values, 5, all_labels.shape[1] + 1 + 2 * simd.lanes(values))
    table = scratch(values, table_size)
    for example in range(start, stop):
        frames, labels = scores[example, : lengths[example]], all_labels[example, : label_lengths[example]]
        if not _is_sound(frames.reshape(frames.size)):
            values[example] = np.nan
        elif len(labels) > len(frames):
            values[example] = -np.inf
        else:
            values[example] = strength * _forward(frames, labels, blank, 1 / strength, len(paths) > 0, work, table)
        if len(gradient) and math.isfinite(values[example]):
            _backward(gradient[example, : len(frames)], labels, blank, negligible, work, table)
        if len(paths) and math.isfinite(values[example]):
            _trace_back(paths[example, : len(frames)], labels, blank, work, table)


@inline
def _is_sound(scores: Array) -> bool:
    is_sound = True
    for at in range(len(scores)):
        is_sound &= scores[at] < np.inf
    return is_sound


@inline
def _window(frame: int, length: int, count: int, width: int) -> tuple[int, int]:
    """The lanes that a path can have reached at this frame, and from which it can still finish."""
    return max(0, count - (length - frame)) & -width, min(count, frame) + 1


@inline
def _merge(one: Vector, other: Vector, is_hard: bool) -> tuple[Vector, Vector]:
    """log(exp(one) + exp(other)), and the smaller share of that sum, which is negative if it is that of `one`."""
    if is_hard:
        return simd.maximum(one, other), simd.where(one >= other, 0, -_TRACE)
    ratio = simd.exp(simd.maximum(-abs(one - other), -np.inf))
    share = ratio / (1 + ratio)
    return simd.maximum(one, other) + simd.log1p(ratio), simd.where(one >= other, share, -_TRACE - share)


@inline
def _split(mass: Vector, share: Vector) -> tuple[Vector, Vector]:
    """What goes back to the two terms of a merge. Each part keeps its digits, however small it is."""
    less = mass * abs(share)
    return simd.where(share < 0, less, mass - less), simd.where(share < 0, mass - less, less)


@subroutine
def _forward(
    frames: Array, labels: Array, blank: int, sharpness: float, is_hard: bool, work: Array, table: Array
) -> float:
    """The value over the strength. Lane i of `spoken` lies a vector further on, so that it has a lane -1."""
    blanks, spoken, entered, gains, is_new = work[0], work[1], work[2], work[3], work[4]
    width, count = simd.lanes(work), len(labels)
    plane = whole_vectors(work, count + 1)
    for lane in range(work.shape[1]):
        blanks[lane] = spoken[lane] = gains[lane] = -np.inf
        is_new[lane] = 0 < lane < count and labels[lane] != labels[lane - 1]
    blanks[0] = 0
    for frame in range(len(frames)):
        (first, stop), row = _window(frame, len(frames), count, width), 2 * plane * frame
        for lane in range(first, min(stop, count)):
            gains[np.uintp(lane)] = frames[frame, np.uintp(labels[np.uintp(lane)])] * sharpness
        # In two loops, since the processor overlaps short chains of operations better than long ones.
        for lane in range(first, stop, width):
            value, share = _merge(simd.load(blanks, lane), simd.load(spoken, width + lane - 1), is_hard)
            simd.store(entered, lane, value)
            if len(table):
                simd.store(table, row + lane, share)
        for lane in range(first, stop, width):
            either = simd.load(entered, lane)
            source = simd.where(simd.load(is_new, lane) > 0, either, simd.load(blanks, lane))
            value, share = _merge(simd.load(spoken, width + lane), source, is_hard)
            simd.store(spoken, width + lane, value + simd.load(gains, lane))
            simd.store(blanks, lane, either + frames[frame, blank] * sharpness)
            if len(table):
                simd.store(table, row + plane + lane, share)
    value, share = _merge(simd.splat(work, blanks[count]), simd.splat(work, spoken[width + count - 1]), is_hard)
    simd.store(entered, 0, share)
    return float(simd.lane(value, 0))


@subroutine
def _backward(marginals: Array, labels: Array, blank: int, negligible: float, work: Array, table: Array) -> None:
    """Run the shares backwards from the last one, which `_forward` leaves in `work`."""
    blanks, spoken, passed, line, is_new = work[0], work[1], work[2], work[3], work[4]
    width, count = simd.lanes(work), len(labels)
    plane = whole_vectors(work, count + 1)
    on_blank, on_label = _split(simd.splat(work, 1), simd.load(passed, 0))
    for lane in range(work.shape[1]):
        blanks[lane] = spoken[lane] = 0
    blanks[count], spoken[width + count - 1] = simd.lane(on_blank, 0), simd.lane(on_label, 0)
    for frame in range(len(marginals) - 1, -1, -1):
        (first, stop), row = _window(frame, len(marginals), count, width), 2 * plane * frame
        silence = simd.splat(work, 0)
        for lane in range(first, stop, width):
            on_blank, on_label = simd.load(blanks, lane), simd.load(spoken, width + lane)
            on_blank = simd.where(on_blank > negligible, on_blank, 0)
            on_label = simd.where(on_label > negligible, on_label, 0)
            silence += on_blank
            simd.store(line, lane, on_label)
            staying, moving = _split(on_label, simd.load(table, row + plane + lane))
            skipping = simd.load(is_new, lane) * moving
            waiting, leaving = _split(on_blank + skipping, simd.load(table, row + lane))
            simd.store(spoken, width + lane, staying)
            simd.store(blanks, lane, waiting + (moving - skipping))
            simd.store(passed, lane, leaving)
        marginals[frame, blank] = simd.total(silence)
        for lane in range(first, min(stop, count)):
            marginals[frame, np.uintp(labels[np.uintp(lane)])] += line[np.uintp(lane)]
        for lane in range(first, stop, width):
            simd.store(spoken, width + lane - 1, simd.load(spoken, width + lane - 1) + simd.load(passed, lane))


@subroutine
def _trace_back(path: Array, labels: Array, blank: int, work: Array, table: Array) -> None:
    """Follow the larger term of each merge. Label i has the place of the blank after it, in lane i + 1."""
    lane, is_label, plane = len(labels), work[2, 0] < 0, whole_vectors(work, len(labels) + 1)
    for frame in range(len(path) - 1, -1, -1):
        row = 2 * plane * frame
        path[frame] = labels[lane - 1] if is_label else blank
        if not is_label:
            is_label = table[row + lane] < 0
        elif table[row + plane + lane - 1] < 0:
            lane -= 1
            is_label = work[4, lane] > 0 and table[row + lane] < 0
