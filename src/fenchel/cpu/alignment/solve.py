"""The value and the gradient of a batch of grids, as `cells` defines their scores."""

from typing import Any, TypeAlias

import numpy as np

from fenchel.cpu.alignment.cells import pack, unpack
from fenchel.cpu.alignment.ends import plain_value, scaled_last, scaled_value
from fenchel.cpu.alignment.operators import NEGLIGIBLE, plain_step, scaled_negligible, scaled_step
from fenchel.cpu.alignment.sweeps import Size, backward, forward, routed_neighbours, usual_neighbours
from fenchel.cpu.runtime.compiler import borrowing, kernel, subroutine, variable
from fenchel.ops.alignment import ALL_STEPS
from fenchel.ops.operation import Array, Arrays

# The operator, gamma, the band, the route, and what `new_room` gives.
Settings: TypeAlias = tuple[int, float, int, int, tuple[Arrays, Arrays, Arrays]]


@subroutine
def plain_forward(operator: int, gamma: float, size: Size, pair: Array, grid: Array, work: Arrays) -> tuple[float, int]:
    # The usual route gets a copy of its own, from which the compiler drops all tests of the route.
    if size[3] == ALL_STEPS:
        usual = size[0], size[1], size[2], variable(ALL_STEPS)
        return forward(plain_step, usual_neighbours, plain_value, operator, gamma, usual, pair, grid, work)
    return forward(plain_step, routed_neighbours, plain_value, operator, gamma, size, pair, grid, work)


@subroutine
def _scaled_forward(
    operator: int, gamma: float, size: Size, pair: Array, grid: Array, work: Arrays
) -> tuple[float, int]:
    usual = size[0], size[1], size[2], variable(ALL_STEPS)
    return forward(scaled_step, usual_neighbours, scaled_last, operator, gamma, usual, pair, grid, work)


@subroutine
def _routed_forward(
    operator: int, gamma: float, size: Size, pair: Array, grid: Array, work: Arrays
) -> tuple[float, int]:
    return forward(scaled_step, routed_neighbours, scaled_value, operator, gamma, size, pair, grid, work)


@borrowing
def _solve(
    sweep: Any,
    negligible: float,
    start: int,
    stop: int,
    settings: Settings,
    inputs: Arrays,
    lengths: Arrays,
    out: Arrays,
) -> None:
    (operator, gamma, band, route, room), (x, y, grids), (value, x_pulls, y_pulls, masses) = settings, inputs, out
    (pair, pulls, _), work, _ = room
    for example in range(start, stop):
        rows, columns = lengths[0][example], lengths[1][example]
        size = rows, columns, band + lengths[2][example], route
        if rows == 0 or columns == 0:
            value[example] = 0
        elif not pack(x[example], y[example], rows, columns, pair):
            value[example] = np.nan
        else:
            value[example], end = sweep(operator, gamma, size, pair, grids[example], work)
            if len(work[3]) and np.isfinite(value[example]):
                pulls[:] = 0
                backward(size, pair, work, end, negligible, pulls, masses[example])
                unpack(pulls, rows, columns, x_pulls[example], y_pulls[example])


@kernel
def plain_rows(start: int, stop: int, settings: Settings, inputs: Arrays, lengths: Arrays, out: Arrays) -> None:
    """For float64 `inputs` (x, y, grids). `out` starts at zero: the value, and with a table the gradient.

    The gradient in the series has the opposite sign: it is that of the costs.
    """
    _solve(plain_forward, NEGLIGIBLE, start, stop, settings, inputs, lengths, out)


@kernel
def scaled_rows(start: int, stop: int, settings: Settings, inputs: Arrays, lengths: Arrays, out: Arrays) -> None:
    """The same for Shannon's operator on series alone and `ALL_STEPS`, in either dtype. NaN asks for `plain_rows`."""
    _solve(_scaled_forward, scaled_negligible(inputs[0]), start, stop, settings, inputs, lengths, out)


@kernel
def routed_rows(start: int, stop: int, settings: Settings, inputs: Arrays, lengths: Arrays, out: Arrays) -> None:
    """`scaled_rows` for the other routes, apart so that a first call on the usual one compiles less."""
    _solve(_routed_forward, scaled_negligible(inputs[0]), start, stop, settings, inputs, lengths, out)
