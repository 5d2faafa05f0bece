"""The loss and its gradient with examples in the lanes: the recursion of `chain.scaled`, without its special cases.

Forbidden scores get the floor too. Each raised number adds a share of at most floor · b to the partition function,
so where b is small enough, all that floors make is flushed to zero with the negligible probabilities. Any other
example is left pending, and so is one with a NaN or without a finite loss.
"""

import math
from typing import Any

import numpy as np

from fenchel.cpu.chain.products import plus_times
from fenchel.cpu.crf.lanes import fold_tags, lane_count, list_places, read_rows, vectors, whole_tiles, write_rows
from fenchel.cpu.crf.precision import LOWEST_ROUNDED
from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import borrowing, inline, kernel, variable
from fenchel.cpu.runtime.simd import Mask, Vector
from fenchel.cpu.runtime.simd.exponents import nearest_whole, power_of_fraction, power_of_two
from fenchel.cpu.runtime.simd.layout import VECTOR_BYTES
from fenchel.cpu.runtime.threads import over_rows
from fenchel.ops.operation import Array, Arrays

# A product of three floors is still a normal float64.
_FLOOR = 1e-98
_LOG_FLOOR = math.log(_FLOOR)
_BITS_PER_NAT = 1 / math.log(2)
# By the bytes of the results' dtype: smaller probabilities become 0.
_NEGLIGIBLE = {4: float(np.finfo(np.float32).tiny), 8: 1e-80}
# So many steps stay in the cache, and their counts meet the target's before they grow large.
_BLOCK = 32
# So many tiles of counts fit in the registers, of which AVX-512 has 32.
_TILES = VECTOR_BYTES // 32
# Tiles and wide vectors read at most so many vectors past the last step.
_SLACK = 8
_NARROW, _WIDE = np.dtype(np.float32), np.dtype(np.float64)


def find_losses(examples: Array, least_loss: float, inputs: Arrays, outputs: Arrays) -> None:
    """Solve those of the `examples` that the lanes get right, and clear their flags in `pending`.

    With a `least_loss` per step the lanes are float32, and leave any smaller loss pending.
    The inputs are the emissions, the one table, the kept positions and the tags. The outputs are `pending`, the losses,
    the log-partitions and the two gradients, which may be empty. If the table's has one row, it is added to.
    """
    (unary, table, kept, labels), dtype = inputs, _NARROW if least_loss else _WIDE
    _, length, tags = unary.shape
    columns, width = whole_tiles(tags), lane_count(dtype)
    matrix, transposed = np.zeros((tags + 2, columns), dtype), np.zeros((tags, columns), dtype)
    peak, spread = _exponentiate(table, matrix, transposed)
    if not math.isfinite(peak) or (least_loss and spread > -LOWEST_ROUNDED):
        return
    negligible, lowest = _NEGLIGIBLE[unary.itemsize], spread + (LOWEST_ROUNDED if least_loss else _LOG_FLOOR)
    safe = math.inf if least_loss else negligible / (4 * _FLOOR * length * tags)
    limits = peak, lowest, safe, negligible, least_loss
    nanoseconds = length * (20 + tags * (2 + 0.02 * dtype.itemsize * tags))
    (*others, out), is_pooled = outputs, len(outputs[-1]) == 1
    # Each group has a sum of its own, so that threads neither collide nor change the result.
    sums = np.zeros((-(-len(examples) // width) * is_pooled, tags + 2, tags))
    arguments = examples, unary, table, kept, labels, matrix, transposed, limits, *others, sums
    over_rows(_loss_groups, len(examples), nanoseconds, *arguments, table[None][:0] if is_pooled else out, step=width)
    if is_pooled:
        out += np.add.reduce(sums)


@kernel
def _exponentiate(table: Array, matrix: Array, transposed: Array) -> tuple[float, float]:
    """Fill in the weights, and return the table's peak and spread. NaN makes the peak infinite."""
    tags, peak, lowest = table.shape[1], -np.inf, np.inf
    for at in range(table.size):
        score = np.float64(table.flat[at])
        peak = peak if score <= peak else score if score == score else np.inf
        lowest = score if score < lowest else lowest
    weights = np.empty(table.size + simd.lanes(peak))
    for at in range(len(weights)):
        weights[at] = table.flat[at] - peak if at < table.size else 0.0
    for at in range(0, table.size, simd.lanes(weights)):
        simd.store(weights, at, simd.exp(simd.maximum(simd.load(weights, at), _LOG_FLOOR)))
    for source in range(tags + 2):
        for target in range(tags):
            matrix[source, target] = weight = weights[source * tags + target]
            if source < tags:
                transposed[target, source] = weight
    return peak, peak - lowest


@inline
def _weight(x: Vector) -> Vector:
    """exp(x), raised to the floor. NaN stays."""
    if simd.epsilon(x) > 1e-10:
        return simd.exp(x)
    bits = simd.maximum(_LOG_FLOOR, x) * _BITS_PER_NAT
    whole = nearest_whole(bits)
    return power_of_fraction(bits - whole) * power_of_two(whole)


@borrowing
def _clear_after(rows: Array, row: int) -> None:
    """Tiles and wide vectors read past a step's end, where stale memory could hold slow denormals."""
    simd.store_wide(rows, row * simd.lanes(rows), simd.widen(simd.splat(rows, 0)))


@borrowing
def _weigh(unary: Array, places: Array, lengths: Vector, longest: int, e: Array, peaks: Array) -> Vector:
    """Fill e and each step's peak, and return the lowest centred score."""
    width, tags, lowest = simd.lanes(e), unary.shape[2], simd.splat(e, 0)
    for step in range(longest):
        row, peak, is_kept = step * (tags | 1), simd.splat(e, -np.inf), lengths > step
        read_rows(unary, places, step, tags, e, row)
        for tag in range(row, row + tags):
            peak = simd.maximum(simd.load(e, tag * width), peak)
        simd.store(peaks, step * width, peak)
        _clear_after(e, row + tags)
        for tag in range(row, row + tags):
            x = simd.where(is_kept, simd.load(e, tag * width) - peak, 0)
            lowest = simd.minimum(x, lowest)
            simd.store(e, tag * width, x)
    for at in range(0, longest * (tags | 1) * width, simd.WIDE * width):
        simd.store_wide(e, at, _weight(simd.load_wide(e, at)))
    return lowest


@borrowing
def _forward(matrix: Array, longest: int, e: Array, a: Array, r: Array, sums: Array) -> None:
    """Fill a and r, and multiply each e_t by r_{t-1}."""
    width, tags, rescale = simd.lanes(e), len(matrix) - 2, simd.splat(e, 1)
    for tag in range(tags):
        simd.store(sums, tag * width, simd.splat(e, matrix.flat[tags * matrix.shape[1] + tag]))
    for step in range(longest):
        row, total = step * (tags | 1), simd.splat(e, 0)
        simd.store(r, step * width, rescale)
        for tag in range(tags):
            weight = simd.load(e, (row + tag) * width) * rescale
            entry = simd.maximum(_FLOOR, simd.load(sums, tag * width) * weight)
            simd.store(e, (row + tag) * width, weight)
            simd.store(a, (row + tag) * width, entry)
            total += entry
        rescale = 1 / total
        _clear_after(a, row + tags)
        fold_tags(a, row, tags, matrix, sums, plus_times, 0.0)


@borrowing
def _backward(
    matrices: tuple[Array, Array], places: Array, longest: int, scratch: Any, negligible: float, out: Array
) -> Vector:
    """Turn e into w, write the marginals to `out` unless it is empty, and return the largest b.

    `peaks` then holds the probability that each step's tag is wrong, which is more precise than one minus the other.
    """
    (matrix, transposed), (e, a, peaks, _, gold, sums, _, spare, ends) = matrices, scratch
    width, tags, zero = simd.lanes(e), len(transposed), simd.splat(e, 0)
    lengths, largest, gain = simd.load(ends, 0), simd.load(ends, width), zero + 1
    for tag in range(tags):
        simd.store(sums, tag * width, zero)
    for step in range(len(places) - 1, -1, -1):
        row, seed = step * (tags | 1), simd.where(lengths == step + 1, simd.load(ends, width), 0)
        countdown, total, wrong = simd.load(gold, step * width), zero, zero
        for tag in range(tags if step < longest else 0):
            b = simd.load(sums, tag * width) * gain + matrix.flat[(tags + 1) * matrix.shape[1] + tag] * seed
            marginal, largest = simd.load(a, (row + tag) * width) * b, simd.maximum(b, largest)
            simd.store(e, (row + tag) * width, simd.load(e, (row + tag) * width) * b)
            marginal = simd.where(marginal < negligible, 0, marginal)
            simd.store(sums, tag * width, marginal)
            total, wrong, countdown = total + marginal, wrong + simd.where(countdown == 0, 0, marginal), countdown - 1
        simd.store(peaks, step * width, wrong)
        # The marginals sum to 1; restoring that keeps rounding errors from adding up.
        gain = 1 / simd.where(total > 0, total, 1)
        if len(out):
            write_rows(sums, variable(0), places, step, tags, spare, out)
        if step < longest:
            fold_tags(e, row, tags, transposed, sums, plus_times, 0.0)
    return largest


@borrowing
def _plus_outer(tile: Any, before: Array, at: int, x: Vector, y: Vector, z: Vector) -> Any:
    """A tile of 3 x 3 sums, plus the three vectors that start there times (x, y, z)."""
    (a, b, c, d, e, f, g, h, i), width = tile, simd.lanes(before)
    u, v, w = simd.load(before, at), simd.load(before, at + width), simd.load(before, at + 2 * width)
    return a + u * x, b + u * y, c + u * z, d + v * x, e + v * y, f + v * z, g + w * x, h + w * y, i + w * z


@borrowing
def _add_three(matrix: Array, at: int, counts: Array, first: Vector, second: Vector, third: Vector) -> None:
    width = simd.lanes(counts)
    simd.store(counts, at * width, simd.load(counts, at * width) + matrix.flat[at] * first)
    simd.store(counts, (at + 1) * width, simd.load(counts, (at + 1) * width) + matrix.flat[at + 1] * second)
    simd.store(counts, (at + 2) * width, simd.load(counts, (at + 2) * width) + matrix.flat[at + 2] * third)


@borrowing
def _add_tile(matrix: Array, at: int, counts: Array, tile: Any) -> None:
    _add_three(matrix, at, counts, tile[0], tile[1], tile[2])
    _add_three(matrix, at + matrix.shape[1], counts, tile[3], tile[4], tile[5])
    _add_three(matrix, at + 2 * matrix.shape[1], counts, tile[6], tile[7], tile[8])


@borrowing
def _add_counts(matrix: Array, before: Array, after: Array, start: int, stop: int, counts: Array) -> None:
    """counts += E ∘ Σ before_{t-1} after_tᵀ over these steps, in tiles. What lies beyond the tags is never used."""
    width, tags, columns, zero = simd.lanes(counts), len(matrix) - 2, matrix.shape[1], simd.splat(counts, 0)
    stride = (tags | 1) * width
    for source in range(0, tags, 3 * _TILES):
        for target in range(0, tags, 3):
            upper = lower = zero, zero, zero, zero, zero, zero, zero, zero, zero
            for step in range(start, stop):
                left, right = (step - 1) * stride + source * width, step * stride + target * width
                x, y, z = simd.load(after, right), simd.load(after, right + width), simd.load(after, right + 2 * width)
                upper = _plus_outer(upper, before, left, x, y, z)
                lower = _plus_outer(lower, before, left + 3 * width, x, y, z)
            _add_tile(matrix, source * columns + target, counts, upper)
            if _TILES == 2 and source + 3 < tags:
                _add_tile(matrix, (source + 3) * columns + target, counts, lower)


@borrowing
def _count(matrix: Array, longest: int, scratch: Any) -> None:
    """Fill `counts` with the gradient in the transitions."""
    w, a, _, _, gold, _, counts, _, ends = scratch
    width = simd.lanes(a)
    for row in range(len(counts)):
        simd.store(counts, row * width, simd.splat(a, 0))
    for start in range(1, longest, _BLOCK):
        stop = start + _BLOCK if start + _BLOCK < longest else longest
        _add_counts(matrix, a, w, start, stop, counts)
        for lane in range(width):
            steps = int(ends.flat[lane])
            for step in range(start, stop if stop < steps else steps):
                source, target = int(gold.flat[(step - 1) * width + lane]), int(gold.flat[step * width + lane])
                counts.flat[(source * matrix.shape[1] + target) * width + lane] -= 1


@borrowing
def _write_counts(places: Array, scratch: Any, negligible: float, out: Array) -> None:
    """Write each lane's table to the rows of `out` that start at `places[0]`."""
    counts, spare, tags = scratch[6], scratch[7], out.shape[2]
    width, columns = simd.lanes(counts), len(counts) // (tags + 2)
    for row in range(len(counts)):
        entry = simd.load(counts, row * width)
        # A plain choice would become a masked store, which is slow.
        simd.store(counts, row * width, entry - simd.where(abs(entry) < negligible, entry, 0))
    for source in range(tags + 2):
        write_rows(counts, source * columns, places, variable(0), tags, spare, out)
        for lane in range(width):
            places.flat[lane] += 1


@borrowing
def _pool_counts(counts: Array, is_solved: Mask, negligible: float, group: int, out: Array) -> None:
    """Write the sum of the solved lanes' tables."""
    width, tags = simd.lanes(counts), out.shape[2]
    columns = len(counts) // (tags + 2)
    for source in range(tags + 2):
        for target in range(tags):
            entry = simd.load(counts, (source * columns + target) * width)
            total = simd.total(simd.where(is_solved & (abs(entry) >= negligible), entry, 0))
            out.flat[(group * (tags + 2) + source) * tags + target] = total


@borrowing
def _score(unary: Array, table: Array, labels: Array, places: Array, lane: int, steps: int, gold: Array) -> float:
    """The score of a lane's tags, which are copied to `gold`; NaN if one is out of range."""
    width, tags, emitted, moved = simd.lanes(gold), unary.shape[2], 0.0, 0.0
    previous = tags
    for step in range(steps):
        place = places.flat[step * width + lane]
        tag = labels.flat[place]
        if not 0 <= tag < tags:
            return np.nan
        gold.flat[step * width + lane] = tag
        emitted += unary.flat[place * tags + tag]
        moved += table.flat[previous * tags + tag]
        previous = tag
    return emitted + (moved + table.flat[(tags + 1) * tags + previous]) if steps else 0.0


@borrowing
def _log_partition(matrix: Array, lane: int, scratch: Any, peak: float) -> float:
    """Also leaves the factor of the last b in the second row of `ends`."""
    _, a, peaks, r, _, _, _, _, ends = scratch
    width, tags, steps = simd.lanes(a), len(matrix) - 2, int(ends.flat[lane])
    level, logarithm, factor, total = 0.0, 0.0, 1.0, 0.0 if steps else 1.0
    for tag in range(tags if steps else 0):
        total += (
            a.flat[((steps - 1) * (tags | 1) + tag) * width + lane] * matrix.flat[(tags + 1) * matrix.shape[1] + tag]
        )
    for step in range(steps):
        level += peaks.flat[step * width + lane]
        factor *= r.flat[step * width + lane]
        if not _FLOOR < factor < 1 / _FLOOR:
            logarithm, factor = logarithm - math.log(factor), 1.0
    ends.flat[width + lane] = 1 / total
    return level + (steps + (steps > 0)) * peak + (logarithm + math.log(total) - math.log(factor))


@borrowing
def _finish(lane: int, places: Array, scratch: Any, unary_out: Array) -> None:
    """Write the gradient in a lane's own tags, and add that in the start and end scores to `counts`."""
    _, _, wrong, _, gold, _, counts, _, ends = scratch
    width, tags, steps = simd.lanes(gold), unary_out.shape[2], int(ends.flat[lane])
    for at in range(lane, steps * width, width):
        unary_out.flat[places.flat[at] * tags + int(gold.flat[at])] = 0 - wrong.flat[at]
    first, last = places.flat[lane], places.flat[(steps - (steps > 0)) * width + lane]
    columns = len(counts) // (tags + 2)
    for tag in range(tags):
        counts.flat[(tags * columns + tag) * width + lane] = unary_out.flat[first * tags + tag]
        counts.flat[((tags + 1) * columns + tag) * width + lane] = unary_out.flat[last * tags + tag]


@kernel
def _loss_groups(
    start: int,
    stop: int,
    examples: Array,
    unary: Array,
    table: Array,
    kept: Array,
    labels: Array,
    matrix: Array,
    transposed: Array,
    limits: tuple[float, float, float, float, float],
    pending: Array,
    loss: Array,
    level: Array,
    unary_out: Array,
    pooled: Array,
    out: Array,
) -> None:
    (peak, lowest, safe, negligible, least_loss), (_, length, tags), width = limits, unary.shape, simd.lanes(matrix)
    # An odd number of vectors for each step spreads the steps over the cache's sets.
    e, a = vectors(matrix, length * (tags | 1) + _SLACK), vectors(matrix, length * (tags | 1) + _SLACK)
    peaks, r, gold = vectors(matrix, length), vectors(matrix, length), vectors(matrix, length)
    sums, counts = vectors(matrix, matrix.shape[1]), vectors(matrix, matrix.size)
    spare, ends = vectors(matrix, width), vectors(matrix, variable(2))
    scratch, places = (e, a, peaks, r, gold, sums, counts, spare, ends), np.empty((length, width), np.int64)
    for first in range(start, stop, width):
        longest, is_open = variable(0), False
        for lane in range(width):
            example = examples[first + lane if first + lane < stop else stop - 1]
            steps = list_places(kept, example, lane, places)
            loss[example] = score = _score(unary, table, labels, places, lane, steps, gold)
            ends.flat[lane] = steps if score == score else 0
            longest = steps if steps > longest else longest
        is_raised = _weigh(unary, places, simd.load(ends, 0), longest, e, peaks) < lowest
        # In float32, these lanes are lost.
        lost = simd.bits(is_raised) if least_loss else 0
        if lost == (1 << width) - 1:
            continue
        _forward(matrix, longest, e, a, r, sums)
        for lane in range(width):
            value = _log_partition(matrix, lane, scratch, peak)
            if first + lane < stop:
                example = examples[first + lane]
                difference = value - loss[example]
                level[example], loss[example] = value, 0.0 if difference < 0 else difference
                is_right = least_loss * ends.flat[lane] <= loss[example] < np.inf and not lost >> lane & 1
                pending[example], is_open = not is_right, is_open | is_right
        if not (is_open and (len(unary_out) > 0 or simd.any_lane(is_raised))):
            continue
        is_safe = _backward((matrix, transposed), places, longest, scratch, negligible, unary_out) < safe
        unsafe = simd.bits(is_raised & ~is_safe)
        if len(unary_out):
            _count(matrix, longest, scratch)
        for lane in range(width):
            example = examples[first + lane if first + lane < stop else stop - 1]
            pending[example] |= unsafe >> lane & 1 > 0
            spare.flat[lane] = first + lane < stop and not pending[example]
            if len(unary_out):
                _finish(lane, places, scratch, unary_out)
                places.flat[lane] = example * (tags + 2)
        if len(pooled):
            _pool_counts(counts, simd.load(spare, 0) > 0, negligible, first // width, pooled)
        elif len(out):
            _write_counts(places, scratch, negligible, out)
