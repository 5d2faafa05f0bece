"""Running the grid kernels on a batch: their dtypes, their memory and their threads."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fenchel import capacity
from fenchel.cpu.alignment import lanes
from fenchel.cpu.alignment.hessian import product_rows
from fenchel.cpu.alignment.operators import HARD, SHANNON
from fenchel.cpu.alignment.room import new_room
from fenchel.cpu.alignment.sampling import sample_rows
from fenchel.cpu.alignment.solve import plain_rows, routed_rows, scaled_rows
from fenchel.cpu.runtime.simd.layout import VECTOR_BYTES
from fenchel.cpu.runtime.threads import over_rows
from fenchel.ops.alignment import ALL_STEPS, AlignmentPaths, radius
from fenchel.ops.operation import Array, Arrays, Solution, in_float64

_MOST_THREADS = os.cpu_count() or 1


class Program(NamedTuple):
    """The recursion for `inputs` (x, y, grids), whose cells score grid[i, j] - ‖x[i] - y[j]‖².

    The series may have no features, or the grids no cells. `lengths` are checked already; a third
    array there widens each example's band. Derivatives in the series have the opposite sign: they are
    those of the costs.
    """

    operator: int
    gamma: float
    paths: AlignmentPaths

    def solve(self, inputs: Arrays, lengths: Arrays, want_gradient: bool) -> Solution:
        is_usual = self.paths.route == ALL_STEPS
        fills_lanes = is_usual and not want_gradient and len(inputs[0]) * lanes.MOST_WASTE >= lanes.LANES
        if inputs[2].size or not (self.operator == SHANNON or (self.operator == HARD and fills_lanes)):
            return self._solve_in_float64(plain_rows, inputs, lengths, int(want_gradient))
        value, *gradient = out = _zeros(inputs, want_gradient)
        if self.operator == HARD:
            self._solve_in_lanes(in_float64(inputs[:2]), lengths, value)
        else:
            self._launch(scaled_rows if is_usual else routed_rows, inputs, lengths, int(want_gradient), out)
        if (again := ~np.isfinite(value)).any():
            inputs, lengths = tuple(array[again] for array in inputs), tuple(array[again] for array in lengths)
            exact = self._solve_in_float64(plain_rows, inputs, lengths, int(want_gradient))
            for whole, part in zip(out, (exact.value, *exact.gradient), strict=False):
                whole[again] = part
        return Solution(value, tuple(gradient) if want_gradient else ())

    def hvp(self, inputs: Arrays, lengths: Arrays, tangents: Arrays) -> Arrays:
        return self._solve_in_float64(product_rows, (*inputs, *tangents), lengths, 2).gradient

    def sample(self, inputs: Arrays, lengths: Arrays, seeds: Array, count: int) -> Array:
        paths = np.zeros((len(seeds), count, *inputs[2].shape[1:]), bool)
        self._launch(sample_rows, in_float64(inputs), lengths, 1, seeds, paths)
        return paths

    def _solve_in_float64(self, rows: Callable[..., None], inputs: Arrays, lengths: Arrays, tables: int) -> Solution:
        wide = in_float64(inputs)
        value, *gradient = out = _zeros(wide[:3], tables > 0)
        self._launch(rows, wide, lengths, tables, out)
        for array in gradient:
            array[np.isnan(value)] = np.nan
        return Solution(value, tuple(array.astype(inputs[0].dtype, copy=False) for array in gradient if tables))

    def _launch(self, rows: Callable[..., None], inputs: Arrays, lengths: Arrays, tables: int, *out: Any) -> None:
        """Run a kernel that needs this many `tables` per thread."""
        x, shape = inputs[0], (inputs[0].shape[1], inputs[1].shape[1])
        band, lengths, cells = self._extent(inputs, lengths)
        # Each antidiagonal is rounded up to whole vectors.
        table_length = 3 * (int(cells) + sum(shape) * (VECTOR_BYTES // x.itemsize)) if tables else 0
        per_thread, shared = tables * table_length * x.itemsize, 2 * sum(array.nbytes for array in inputs)
        if not capacity.fits(per_thread + shared):
            what = f"keeping the table of a {shape[0]:,} x {shape[1]:,} alignment"
            raise capacity.too_large(what, per_thread + shared, _advice(self.paths))
        is_scaled = rows in (scaled_rows, routed_rows)
        nanoseconds = cells * (1 + tables) * (x.itemsize * (0.15 + x.shape[2] / 100) if is_scaled else 6)
        # Work that seems free stays on one thread, and so needs one table.
        if not capacity.fits(per_thread * min(len(x), _MOST_THREADS) + shared):
            nanoseconds = 0

        def run(start: int, stop: int) -> None:
            room = new_room(x, inputs[1], self.paths.route, tables, table_length)
            rows(start, stop, (self.operator, float(self.gamma), band, self.paths.route, room), inputs, lengths, *out)

        over_rows(run, len(x), nanoseconds)

    def _solve_in_lanes(self, series: Arrays, lengths: Arrays, value: Array) -> None:
        band, lengths, cells = self._extent(series, lengths)
        nanoseconds = cells * (0.15 + series[0].shape[2] / 20)
        over_rows(lanes.hard_rows, len(value), nanoseconds, band, series, lengths, value, step=lanes.LANES)

    def _extent(self, inputs: Arrays, lengths: Arrays) -> tuple[int, Arrays, float]:
        """The band and the lengths as kernels take them, and the most cells of an example."""
        shape = inputs[0].shape[1], inputs[1].shape[1]
        band = radius(self.paths.band, shape)
        widening = np.clip(lengths[2], 0, max(shape)) if len(lengths) > 2 else np.zeros(len(lengths[0]), np.int64)
        return band, (lengths[0], lengths[1], widening), _most_cells(lengths[0], lengths[1], widening + band)


def _advice(paths: AlignmentPaths) -> str:
    if paths.subsequence:
        return "search the longer series in overlapping windows"
    band = "a `band`" if paths.band is None else f"a narrower `band` than {paths.band}"
    return f"pass {band} to keep only the cells near the diagonal"


def _zeros(inputs: Arrays, want_gradient: bool) -> Arrays:
    shapes = [array.shape if want_gradient else (len(array), 0, 0) for array in inputs]
    return np.zeros(len(inputs[0])), *(np.zeros(shape, inputs[0].dtype) for shape in shapes)


def _most_cells(rows: Array, columns: Array, bands: Array) -> float:
    """The most cells that its band leaves to one example. It cuts two equal triangles off the grid."""
    side = np.maximum(np.minimum(rows, columns) - bands, 1.0)
    return float((rows * columns - side * (side - 1)).max(initial=0))
